// CNRT's and CNNL's statuses as exceptions, and owners of their handles.
#ifndef OPGRAPH_MLU_FAILURE_H
#define OPGRAPH_MLU_FAILURE_H

#include <cnnl.h>
#include <cnrt.h>

#include <memory>
#include <string>

#include "opgraph_guard.h"

namespace mlu {

using og::Failure;
using og::guarded;

// For clean-up, which has nobody to report to. CNRT keeps a failure until it is read, and a kernel
// launch would then seem to be its cause.
inline void ignore(cnrtRet_t code) {
  if (code != cnrtSuccess) cnrtGetLastError();
}

inline void ignore(cnnlStatus_t) {}

[[noreturn]] inline void fail(const char *call, int code, const char *text, const char *fix,
                              bool is_memory) {
  throw Failure(std::string(call) + " failed with code " + std::to_string(code) + ": " +
                    (text ? text : "unknown") + fix,
                is_memory ? OG_OUT_OF_MEMORY : OG_FAILED);
}

inline void check(cnrtRet_t code, const char *call, const char *fix = "") {
  if (code == cnrtSuccess) return;
  ignore(code);
  fail(call, code, cnrtGetErrorStr(code), fix, code == cnrtErrorNoMem);
}

inline void check(cnnlStatus_t code, const char *call) {
  if (code != CNNL_STATUS_SUCCESS)
    fail(call, code, cnnlGetErrorString(code), "", code == CNNL_STATUS_ALLOC_FAILED);
}

#define CHECKED(call, ...) ::mlu::check(call(__VA_ARGS__), #call)

template <typename Object, typename Status, typename Destroy>
std::shared_ptr<Object> create(const char *name, Status (*make)(Object **), Destroy destroy) {
  Object *object = nullptr;
  check(make(&object), name);
  return {object, [destroy](Object *made) { ignore(destroy(made)); }};
}

#define CREATED(make, destroy) ::mlu::create(#make, make, destroy)

inline std::shared_ptr<void> device_memory(size_t bytes) {
  void *pointer = nullptr;
  CHECKED(cnrtMalloc, &pointer, bytes);
  return {pointer, [](void *made) { ignore(cnrtFree(made)); }};
}

} // namespace mlu

#endif
