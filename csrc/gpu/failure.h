// The runtime's statuses as exceptions.
#ifndef OPGRAPH_GPU_FAILURE_H
#define OPGRAPH_GPU_FAILURE_H

#include <memory>
#include <string>

#include "opgraph_guard.h"
#include "vendor.h"

namespace gpu {

using og::Failure;
using og::guarded;

// Also for clean-up, which has nobody to report to. An error that is left in the thread would be
// blamed on its next launch.
inline void forget(GPU(Error_t) code) {
  if (code != GPU(Success)) (void)GPU(GetLastError)();
}

inline void check(GPU(Error_t) code, const char *call, const char *fix = "") {
  if (code == GPU(Success)) return;
  forget(code);
  throw Failure(std::string(call) + " failed with code " + std::to_string(int(code)) + " (" +
                    GPU(GetErrorName)(code) + "): " + GPU(GetErrorString)(code) + fix,
                code == GPU(ErrorMemoryAllocation) ? OG_OUT_OF_MEMORY : OG_FAILED);
}

#define CHECKED(name, ...) ::gpu::check(GPU(name)(__VA_ARGS__), GPU_NAME #name)

template <auto destroy>
struct Destroyer {
  template <typename Object>
  void operator()(Object *object) const {
    forget(destroy(object));
  }
};

template <typename Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

using OwnedMemory = Owned<void *, GPU(Free)>;

inline OwnedMemory allocate(size_t bytes) {
  void *pointer = nullptr;
  CHECKED(Malloc, &pointer, bytes ? bytes : 1);
  return OwnedMemory(pointer);
}

} // namespace gpu

#endif
