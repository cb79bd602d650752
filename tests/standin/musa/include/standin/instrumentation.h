// mcc has GCC call these on each load and store. They stand in for the sanitizers' own libraries.
#pragma once

#include <string.h>

#include "standin/hooks.h"

#define STANDIN_UNCHECKED __attribute__((no_sanitize("kernel-address", "alignment")))
#define STANDIN_HOOK extern "C" STANDIN_UNCHECKED __attribute__((weak, visibility("hidden")))

// Host code in the same file comes here too, on any thread. Its stack tells it from a kernel.
STANDIN_UNCHECKED __attribute__((always_inline)) inline void standin_check(uintptr_t address,
                                                                           size_t bytes) {
  const standin::Machine &machine = standin_machine;
  if (address - machine.stacks.start < machine.stacks.bytes) return;
  if (uintptr_t(__builtin_frame_address(0)) - machine.stacks.start >= machine.stacks.bytes) return;
  auto [start, size] = machine.allowed[address / standin::CACHE_PAGE_BYTES % standin::CACHED_PAGES];
  if (address - start >= size || bytes > size - (address - start)) standin_access(address, bytes);
}

#define STANDIN_ACCESS(name, bytes, ...)                                         \
  STANDIN_HOOK void __asan_load##name##_noabort(void *address, ##__VA_ARGS__) {  \
    standin_check(uintptr_t(address), bytes);                                    \
  }                                                                              \
  STANDIN_HOOK void __asan_store##name##_noabort(void *address, ##__VA_ARGS__) { \
    standin_check(uintptr_t(address), bytes);                                    \
  }
STANDIN_ACCESS(1, 1)
STANDIN_ACCESS(2, 2)
STANDIN_ACCESS(4, 4)
STANDIN_ACCESS(8, 8)
STANDIN_ACCESS(16, 16)
STANDIN_ACCESS(N, bytes, long bytes)
STANDIN_HOOK void __asan_handle_no_return() {}
STANDIN_HOOK void __asan_before_dynamic_init(const void *) {}
STANDIN_HOOK void __asan_after_dynamic_init() {}

STANDIN_HOOK void __ubsan_handle_type_mismatch_v1(void *description, void *address) {
  struct Site {
    const char *file;
    int line, column;
    const void *type;
    unsigned char alignment_log2;
  } *site = static_cast<Site *>(description);
  standin_misaligned(uintptr_t(address), size_t{1} << site->alignment_log2, site->file, site->line);
}

// GCC instruments these only where it has expanded them.
extern "C" void *memcpy(void *, const void *, size_t) noexcept asm("standin_memcpy");
extern "C" void *memset(void *, int, size_t) noexcept asm("standin_memset");
