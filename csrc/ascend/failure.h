// ACL's statuses and error text as exceptions.
#ifndef OPGRAPH_ASCEND_FAILURE_H
#define OPGRAPH_ASCEND_FAILURE_H

#include <acl/acl.h>

#include <memory>
#include <string>

#include "opgraph_guard.h"

namespace ascend {

using og::Failure;
using og::guarded;

// Reading the text also clears it, so that it cannot turn up in a later, unrelated failure.
inline std::string take_vendor_text() {
  const char *text = aclGetRecentErrMsg();
  return text && *text ? std::string(": ") + text : "";
}

inline void check(int code, const char *call, const char *suffix = "", const char *fix = "") {
  if (code == ACL_SUCCESS) return;
  bool is_memory = code == ACL_ERROR_RT_MEMORY_ALLOCATION || code == ACL_ERROR_BAD_ALLOC;
  throw Failure(std::string(call) + suffix + " failed with code " + std::to_string(code) +
                    take_vendor_text() + fix,
                is_memory ? OG_OUT_OF_MEMORY : OG_FAILED);
}

#define CHECKED(call, ...) ::ascend::check(call(__VA_ARGS__), #call)

// For clean-up, which has nobody to report to.
inline void ignore(int code) {
  if (code != ACL_SUCCESS) aclGetRecentErrMsg();
}

template <auto destroy>
struct Destroyer {
  template <typename Object>
  void operator()(Object *object) const {
    ignore(destroy(object));
  }
};

template <typename Object, auto destroy>
using Owned = std::unique_ptr<Object, Destroyer<destroy>>;

} // namespace ascend

#endif
