// For C++ backends: failures are exceptions inside, so that destructors clean up, and statuses
// outside. Nothing here is part of the ABI.
#ifndef OPGRAPH_GUARD_H
#define OPGRAPH_GUARD_H

#include <new>
#include <stdexcept>
#include <string>

#include "opgraph_kit.h"

namespace og {

struct Failure : std::runtime_error {
  explicit Failure(const std::string &text, og_status status = OG_FAILED)
      : std::runtime_error(text), status(status) {}
  og_status status;
};

template <typename Body>
og_status guarded(Body body) noexcept {
  try {
    body();
    return OG_OK;
  } catch (const Failure &failure) {
    return og_fail(failure.status, "%s", failure.what());
  } catch (const std::bad_alloc &) {
    return og_fail(OG_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception &error) {
    return og_fail(OG_FAILED, "%s", error.what());
  }
}

} // namespace og

#endif
