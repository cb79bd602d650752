// The limits on a launch, and the conversions of 16-bit floats.
#include <cstring>

#include "arrays.h"
#include "kernels.h"

namespace standin {
namespace {

// CUDA's limits, where MUSA's are unconfirmed.
constexpr size_t MAX_PARAMETER_BYTES = 4096;
constexpr dim3 MAX_GRID = {0x7fffffff, 65535, 65535}, MAX_BLOCK = {1024, 1024, 64};

void check_extent(const char *name, dim3 size, dim3 limit) {
  Integers sizes = {size.x, size.y, size.z}, limits = {limit.x, limit.y, limit.z};
  for (int axis = 0; axis < 3; axis++) {
    if (sizes[axis] && sizes[axis] <= limits[axis]) continue;
    reject(musaErrorInvalidConfiguration,
           text("expected a ", name, " from [1, 1, 1] to ", limits, ", found ", sizes));
  }
}

void check_at_most(musaError_t status, const char *what, size_t limit, size_t found) {
  if (found > limit) reject(status, text("expected at most ", limit, " ", what, ", found ", found));
}

void check_launch(const Kernel &kernel, const Launch &launch) {
  std::string architecture = launch.chip.architecture();
  if (!strstr(kernel.architectures, architecture.c_str())) {
    reject(musaErrorNoKernelImageForDevice,
           text("expected code for ", architecture, ", found ", kernel.architectures));
  }
  auto [x, y, z] = launch.block;
  check_extent("grid", launch.grid, MAX_GRID);
  check_extent("block", launch.block, MAX_BLOCK);
  check_at_most(musaErrorInvalidConfiguration, "threads in a block", MAX_THREADS, x * y * z);
  check_at_most(musaErrorInvalidValue, "bytes of parameters", MAX_PARAMETER_BYTES,
                kernel.parameter_bytes);
  check_shared_bytes(launch, launch.dynamic_bytes);
}

View view_of_bits(uint16_t &bits, bool brain) {
  if (const Launch *launch = running_launch(); brain && launch && !launch->chip.has_bfloat16()) {
    check_in_kernel(musaErrorLaunchFailure,
                    [] { violate(Error::kernel_fault, "this chip has no bfloat16"); });
  }
  return {{brain ? BF16 : F16, {}, {}}, reinterpret_cast<uint8_t *>(&bits)};
}

} // namespace

void check_shared_bytes(const Launch &launch, size_t bytes) {
  check_at_most(musaErrorLaunchOutOfResources, "bytes of shared memory", launch.chip.shared_bytes,
                bytes);
}

} // namespace standin

using namespace standin;

void standin_launch(Kernel kernel, dim3 grid, dim3 block, size_t shared_bytes,
                    musaStream_t handle) {
  runtime_call("musaLaunchKernel", [&] {
    auto stream = own_stream(handle);
    Launch launch{kernel.run, {}, grid, block, shared_bytes, stream->device, chip()};
    check_launch(kernel, launch);
    launch.arguments.resize(kernel.bytes / sizeof launch.arguments[0] + 1);
    memcpy(launch.arguments.data(), kernel.arguments, kernel.bytes);
    stream->launch(kernel.name, [launch] { run_grid(launch); });
  });
}

void standin_beyond_launch_bounds(unsigned limit) {
  check_in_kernel(musaErrorLaunchOutOfResources, [&] {
    check_at_most(musaErrorLaunchOutOfResources, "threads, by __launch_bounds__", limit,
                  standin_machine.threads);
  });
}

uint16_t standin_narrow(float value, bool brain) {
  uint16_t bits;
  View view = view_of_bits(bits, brain);
  view.set(0, rounded(view.dtype, value));
  return bits;
}

float standin_widen(uint16_t bits, bool brain) { return view_of_bits(bits, brain).get(0).real; }
