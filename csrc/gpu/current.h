// Making a card the thread's current one, and restoring what was there.
#ifndef OPGRAPH_GPU_CURRENT_H
#define OPGRAPH_GPU_CURRENT_H

#include "failure.h"

#ifndef OG_MUSA
#include <cuda.h>
#endif

namespace gpu {

#ifdef OG_MUSA

inline void *make_current(int index) {
  int current = 0;
  CHECKED(GetDevice, &current);
  if (current != index) CHECKED(SetDevice, index);
  return reinterpret_cast<void *>(intptr_t(current));
}

inline void restore_current(int index, void *previous) {
  const int wanted = int(reinterpret_cast<intptr_t>(previous));
  if (wanted != index) forget(GPU(SetDevice)(wanted));
}

#else

// A fresh thread reports card 0 but has no context, and cudaSetDevice(0) would make one there. So
// the driver's context is what is restored. The runtime finds these calls, so libcuda is not
// linked.
struct Driver {
  template <typename Function>
  static Function *find(const char *name) {
    void *found = nullptr;
#if CUDART_VERSION >= 12050
    CHECKED(GetDriverEntryPointByVersion, name, &found, 12000, cudaEnableDefault, nullptr);
#else
    CHECKED(GetDriverEntryPoint, name, &found, cudaEnableDefault, nullptr);
#endif
    if (!found) throw Failure(std::string("the CUDA driver lacks ") + name);
    return reinterpret_cast<Function *>(found);
  }

  decltype(&cuCtxGetCurrent) get_context = find<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(&cuCtxSetCurrent) set_context = find<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
};

inline const Driver &driver() {
  static const Driver found;
  return found;
}

inline void *make_current(int index) {
  CUcontext current = nullptr;
  if (const CUresult code = driver().get_context(&current))
    throw Failure("cuCtxGetCurrent failed with code " + std::to_string(int(code)));
  CHECKED(SetDevice, index);
  return current;
}

inline void restore_current(int, void *previous) {
  (void)driver().set_context(CUcontext(previous));
}

#endif

} // namespace gpu

#endif
