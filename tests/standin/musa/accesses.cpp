// The memory that a kernel may use: its stack, arguments and constants, the shared memory that it
// has declared, and the live allocations of its device.
#include <link.h>

#include <algorithm>
#include <cstring>

#include "kernels.h"

// More than any chip has.
alignas(16) char standin_dynamic_shared[128 << 10];

namespace standin {
namespace {

std::vector<Range> &shared_memory() { return forever<std::vector<Range>>(); }

bool contains(Range range, Range part) {
  size_t offset = part.start - range.start;
  return offset < range.bytes && part.bytes <= range.bytes - offset;
}

void poison(Range range) { memset(reinterpret_cast<void *>(range.start), POISON, range.bytes); }

// The read-only segment of a loaded library that holds `wanted`.
std::optional<Range> constants_around(Range wanted) {
  auto visit = [](dl_phdr_info *library, size_t, void *data) {
    Range &range = *static_cast<Range *>(data);
    for (auto part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; part++) {
      Range segment = {library->dlpi_addr + part->p_vaddr, part->p_memsz};
      bool constant =
          part->p_type == PT_GNU_RELRO || (part->p_type == PT_LOAD && !(part->p_flags & PF_W));
      if (constant && contains(segment, range)) return range = segment, 1;
    }
    return 0;
  };
  return dl_iterate_phdr(visit, &wanted) ? std::optional(wanted) : std::nullopt;
}

// Only the pages at hand are opened, so only they are allowed from now on.
Range device_memory_around(int device, Range wanted) {
  auto [start, bytes] =
      check_device_range(device, reinterpret_cast<void *>(wanted.start), wanted.bytes);
  uintptr_t first = std::max(start, wanted.start & -CACHE_PAGE_BYTES);
  uintptr_t end = std::min(start + bytes, round_up(wanted.start + wanted.bytes, CACHE_PAGE_BYTES));
  reach_device(device, reinterpret_cast<void *>(first), end - first);
  return {first, end - first};
}

Range allowed_around(const Launch &launch, Range wanted) {
  auto address = reinterpret_cast<const void *>(wanted.start);
  if (is_device(address)) return device_memory_around(launch.device, wanted);
  for (Range range : shared_memory()) {
    if (contains(range, wanted)) return range;
  }
  Range arguments = {uintptr_t(launch.arguments.data()),
                     launch.arguments.size() * sizeof launch.arguments[0]};
  for (Range range : {arguments, Range{uintptr_t(&standin_machine), sizeof standin_machine}}) {
    if (contains(range, wanted)) return range;
  }
  if (auto constants = constants_around(wanted)) return *constants;
  violate(Error::kernel_fault,
          text("a kernel uses ", wanted.bytes, " bytes at ", address,
               ", which is neither device memory nor within its shared memory"));
}

void check_if_in_kernel(const void *address, size_t bytes) {
  Range range = {uintptr_t(address), bytes};
  if (bytes && running_launch() && !contains(standin_machine.stacks, range)) {
    standin_access(range.start, bytes);
  }
}

} // namespace

void begin_accesses(const Launch &launch) {
  std::fill_n(standin_machine.allowed, CACHED_PAGES, Range{});
  shared_memory() = {{uintptr_t(standin_dynamic_shared), launch.dynamic_bytes}};
}

void poison_shared_memory() {
  for (Range range : shared_memory()) poison(range);
}

} // namespace standin

using namespace standin;

void standin_access(uintptr_t address, size_t bytes) {
  check_in_kernel(musaErrorIllegalAddress, [address, bytes] {
    standin_machine.allowed[address / CACHE_PAGE_BYTES % CACHED_PAGES] =
        allowed_around(*running_launch(), {address, bytes});
  });
}

void standin_misaligned(uintptr_t address, size_t alignment, const char *file, int line) {
  if (!running_launch()) return;
  check_in_kernel(musaErrorMisalignedAddress, [&] {
    violate(Error::kernel_fault, text(file, ":", line, ": expected a multiple of ", alignment,
                                      ", found the address ", reinterpret_cast<void *>(address)));
  });
}

// A variable counts towards the limit once a thread has passed its declaration.
void standin_share(void *variable, size_t bytes) {
  auto &shared = shared_memory();
  size_t total = bytes;
  for (Range range : shared) {
    if (range.start == uintptr_t(variable)) return;
    total += range.bytes;
  }
  check_in_kernel(musaErrorLaunchOutOfResources,
                  [&] { check_shared_bytes(*running_launch(), total); });
  poison(shared.emplace_back(Range{uintptr_t(variable), bytes}));
}

void *standin_memcpy(void *target, const void *source, size_t bytes) {
  check_if_in_kernel(target, bytes);
  check_if_in_kernel(source, bytes);
  return memcpy(target, source, bytes);
}

void *standin_memset(void *target, int byte, size_t bytes) {
  check_if_in_kernel(target, bytes);
  return memset(target, byte, bytes);
}
