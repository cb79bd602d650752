// The functions of CNNL, from their table.
#include <cmath>
#include <cstring>

#include "operators.h"

using namespace standin;

namespace {

cnnlStatus_t cnnl_call(const char *name, const Work &body) {
  auto failure =
      call(name, strstr(name, "Destroy") ? OnInjection::finish : OnInjection::skip, body);
  if (!failure) return CNNL_STATUS_SUCCESS;
  recent_error() = failure->message;
  bool is_callers = failure->error == Error::invalid || failure->error == Error::null_argument;
  return is_callers ? CNNL_STATUS_BAD_PARAM : CNNL_STATUS_EXECUTION_FAILED;
}

template <class Pointer, class Object>
void make(Pointer *made, Object object) {
  required(made);
  *made = Pointer(create(object));
}

} // namespace

const char *cnnlGetErrorString(cnnlStatus_t) { return recent_error().c_str(); }

void cnnlGetLibVersion(int *major, int *minor, int *patch) {
  locked([&] { *major = number_setting("cnnl_major", CNNL_MAJOR); });
  *minor = CNNL_MINOR;
  *patch = CNNL_PATCHLEVEL;
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#define T(x) (Argument{x##_desc, x, #x})
#define CALL(name, parameters, ...)                   \
  cnnlStatus_t cnnl##name parameters {                \
    return cnnl_call(__func__, [&] { __VA_ARGS__; }); \
  }
#include "cnnl_calls.def"
#undef CALL
#undef T
#pragma GCC diagnostic pop
