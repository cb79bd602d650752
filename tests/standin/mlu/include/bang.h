// Stand-in for BANG C. Only what is called is declared, and only for the chips that have it.
#pragma once

#include "cnrt.h"

// Only stored and converted.
struct half {
  uint16_t bits;
};
struct bfloat16_t {
  uint16_t bits;
};

enum mluMemcpyDirection_t { GDRAM2NRAM, NRAM2GDRAM };

#pragma GCC visibility push(default)

namespace standin {

struct Kernel;

struct Place {
  int task, tasks, core, cluster, clusters;
};
const Place &place();

// One kernel as compiled for one architecture. `library`, `file` and `name` tell kernels apart.
struct Code {
  const void *library;
  const char *file, *name;
  int architecture;
  void (*function)();
  char *nram, *nram_end;
};
bool add_code(const Code &code);
// Gives the running task its NRAM, and returns the same kernel's code for the running chip.
const Code &begin_task(const Code &on_host);

} // namespace standin

void standin_launch(standin::Kernel, cnrtDim3_t, cnrtFunctionType_t, cnrtQueue_t);

// The host's pass sees every intrinsic.
#ifdef __BANG_ARCH__
#define STANDIN_ARCH __BANG_ARCH__
#else
#define STANDIN_ARCH 999
#endif
#define INTRINSIC(name, parameters, ...) void name parameters;
#include "bang_intrinsics.def"
#undef INTRINSIC

#pragma GCC visibility pop

// What follows is for cncc, which names the section that stands for NRAM in each pass.
#ifdef STANDIN_NRAM

#define __mlu_global__
#define __mlu_entry__
#define __mlu_func__ inline
#define __nram__ static __attribute__((section(STANDIN_NRAM), aligned(64)))

#define taskId (::standin::place().task)
#define taskDim (::standin::place().tasks)
#define coreId (::standin::place().core)
#define coreDim 4
#define clusterId (::standin::place().cluster)
#define clusterDim (::standin::place().clusters)
#define __is_mpu() (coreId == 128)

extern "C" __attribute__((visibility("hidden"))) void *__dso_handle;
// The linker defines these, unless the section is empty.
extern char standin_nram[] __asm__("__start_" STANDIN_NRAM) __attribute__((weak));
extern char standin_nram_end[] __asm__("__stop_" STANDIN_NRAM) __attribute__((weak));

namespace standin {
namespace {

// cncc turns `kernel<<<` into `Site<kernel>::enter<<<`. So each device pass registers the kernels
// that are launched, and the host's pass, which is the one that is called, goes through them.
template <auto kernel>
struct Site;

template <class... Parameters, void (*kernel)(Parameters...)>
struct Site<kernel> {
  static Code code() {
    return {&__dso_handle,      __BASE_FILE__, __PRETTY_FUNCTION__, STANDIN_ARCH,
            (void (*)())kernel, standin_nram,  standin_nram_end};
  }

  static inline bool added = add_code(code());

  static void enter(Parameters... values) {
    if (added) reinterpret_cast<decltype(kernel)>(begin_task(code()).function)(values...);
  }
};

} // namespace
} // namespace standin

#endif
