// Statuses, devices and their attributes.
#include <utility>

#include "runtime.h"

namespace standin {
namespace {

constexpr std::pair<Error, cnrtRet_t> STATUSES[] = {
    {Error::invalid, cnrtErrorArgsInvalid},
    {Error::null_argument, cnrtErrorArgsInvalid},
    {Error::unsupported, cnrtErrorNotSupport},
    {Error::bad_device, cnrtErrorDeviceInvalid},
    {Error::wrong_context, cnrtErrorInvalidResourceHandle},
    {Error::out_of_memory, cnrtErrorNoMem},
    {Error::capturing, cnrtErrorQueueCaptureUnsupported},
    {Error::blocked_by_capture, cnrtErrorQueueCaptureUnsupported},
    {Error::capture_broken, cnrtErrorQueueCaptureInvalidated},
};

// No figures are public for the 613, so it has those of the 592.
constexpr Chip CHIPS[] = {{290, 512 << 10, 16, 16},
                          {372, 768 << 10, 8, 8},
                          {592, 512 << 10, 12, 8},
                          {613, 512 << 10, 12, 8}};

thread_local int chosen_device = -1;
thread_local cnrtRet_t last_error = cnrtSuccess;

cnrtRet_t status_of(const Failure &failure) {
  for (auto [error, status] : STATUSES) {
    if (error == failure.error) return status;
  }
  return failure.code ? cnrtRet_t(failure.code) : cnrtErrorCndrvFuncCall;
}

void check_any_device() {
  if (!device_count()) throw Failure{Error::vendor, "there is no device", cnrtErrorNoDevice};
}

void check_device(int device) {
  check_any_device();
  if (device < 0 || device >= device_count()) {
    refuse(Error::bad_device, text("no device ", device, " among ", device_count()));
  }
}

int attribute_of(const Chip &chip, cnrtDeviceAttr_t attribute) {
  switch (attribute) {
    case cnrtAttrBF16ComputingSupported:
    case cnrtAttrTF32ComputingSupported: return chip.is_500();
    case cnrtAttrClusterCount: return chip.clusters;
    case cnrtAttrMcorePerCluster: return CORES_PER_CLUSTER;
    case cnrtAttrMaxClusterPerUnionLimitTask: return chip.largest_union;
    case cnrtAttrISAVersion: return chip.architecture;
    case cnrtAttrNramSizePerMcore: return chip.nram_bytes;
    case cnrtAttrTotalMemSize: return device_capacity() >> 20;
  }
  violate(Error::invalid, text("unknown attribute ", attribute));
}

} // namespace

std::string &recent_error() {
  thread_local std::string message;
  return message;
}

cnrtRet_t runtime_call(const char *name, const Work &body, OnInjection on_injection) {
  auto failure = call(name, on_injection, body);
  if (!failure) return cnrtSuccess;
  recent_error() = failure->message;
  return last_error = status_of(*failure);
}

cnrtRet_t finishing_call(const char *name, const Work &body) {
  return runtime_call(name, body, OnInjection::finish);
}

int current_device() {
  if (chosen_device < 0) violate(Error::no_context, "this thread has not called cnrtSetDevice");
  return chosen_device;
}

void expect_current(int device, const char *what) {
  if (device == current_device()) return;
  violate(Error::wrong_context, text("the ", what, " is of device ", device, ", and device ",
                                     chosen_device, " is current"));
}

Chip chip() {
  std::string name = setting("chip", "mtp_592");
  for (Chip known : CHIPS) {
    if (known.name() != name) continue;
    known.clusters = number_setting("clusters", known.clusters);
    while (known.largest_union > known.clusters) known.largest_union /= 2;
    return known;
  }
  violate(Error::invalid, "the stand-in has no chip " + name);
}

} // namespace standin

using namespace standin;

const char *cnrtGetErrorStr(cnrtRet_t) { return recent_error().c_str(); }

// Any failed call leaves its status here, so a launch that succeeds may seem to have failed.
cnrtRet_t cnrtGetLastError() { return std::exchange(last_error, cnrtSuccess); }

cnrtRet_t cnrtGetDeviceCount(unsigned *count) {
  return runtime_call(__func__, [&] {
    check_any_device();
    required(count) = device_count();
  });
}

cnrtRet_t cnrtSetDevice(int device) {
  return runtime_call(__func__, [&] {
    check_device(device);
    chosen_device = device;
  });
}

cnrtRet_t cnrtGetDevice(int *device) {
  return runtime_call(__func__, [&] { required(device) = std::max(chosen_device, 0); });
}

cnrtRet_t cnrtDeviceGetAttribute(int *value, cnrtDeviceAttr_t attribute, int device) {
  return runtime_call(__func__, [&] {
    check_device(device);
    required(value) = attribute_of(chip(), attribute);
  });
}
