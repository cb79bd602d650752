// Statuses, devices and chips.
#include <cstdio>
#include <set>
#include <utility>

#include "runtime.h"

namespace standin {
namespace {

constexpr std::pair<Error, musaError_t> STATUSES[] = {
    {Error::injected, musaErrorUnknown},
    {Error::unsupported, musaErrorNotSupported},
    {Error::bad_device, musaErrorInvalidDevice},
    {Error::wrong_context, musaErrorInvalidResourceHandle},
    {Error::out_of_memory, musaErrorMemoryAllocation},
    {Error::kernel_fault, musaErrorLaunchFailure},
    {Error::capturing, musaErrorStreamCaptureUnsupported},
    {Error::blocked_by_capture, musaErrorStreamCaptureUnsupported},
    {Error::capture_broken, musaErrorStreamCaptureInvalidated},
};

thread_local int thread_device = 0;
thread_local musaError_t last_error = musaSuccess, described_error = musaSuccess;
thread_local const char *description = "";

musaError_t status_of(const Failure &failure) {
  if (failure.code) return musaError_t(failure.code);
  for (auto [error, status] : STATUSES) {
    if (error == failure.error) return status;
  }
  return musaErrorInvalidValue;
}

void check_driver() {
  if (number_setting("no_driver", 0)) {
    throw Failure{Error::vendor, "no driver is installed", musaErrorInsufficientDriver};
  }
  if (!device_count()) throw Failure{Error::vendor, "no device is present", musaErrorNoDevice};
}

void check_device(int device) {
  if (device < 0 || device >= device_count()) {
    refuse(Error::bad_device, text("no device ", device, " among ", device_count()));
  }
}

musaError_t reported(const std::optional<Failure> &failure) {
  if (!failure) return musaSuccess;
  locked([&] {
    description = forever<std::set<std::string>>().insert(failure->message).first->c_str();
  });
  return last_error = described_error = status_of(*failure);
}

int attribute_value(musaDeviceAttr attribute) {
  switch (attribute) {
    case musaDevAttrMaxThreadsPerBlock: return MAX_THREADS;
    case musaDevAttrMaxSharedMemoryPerBlock: return chip().shared_bytes;
    case musaDevAttrWarpSize: return chip().warp_size;
    case musaDevAttrMultiProcessorCount: return number_setting("multiprocessors", 3);
    case musaDevAttrComputeCapabilityMajor: return chip().capability / 10;
    case musaDevAttrComputeCapabilityMinor: return chip().capability % 10;
  }
  violate(Error::invalid, text("no attribute ", attribute));
}

} // namespace

std::optional<Failure> device_call(const char *name, const Work &body, OnInjection on_injection) {
  std::optional<Failure> failure;
  locked([&] {
    failure = call(name, on_injection, [&] {
      check_driver();
      body();
    });
    seal_device();
  });
  return failure;
}

musaError_t runtime_call(const char *name, const Work &body, OnInjection on_injection) {
  return reported(device_call(name, body, on_injection));
}

void reject(musaError_t status, const std::string &message) {
  violate(Error::vendor, message, status);
}

// Only mp_22 is known to have more shared memory than mp_21.
Chip chip() {
  int capability = std::stoi(setting("chip", "mp_22").substr(3));
  return {capability, capability < 30 ? 128 : 32, size_t(capability == 22 ? 72 : 28) << 10};
}

int current_device() { return thread_device; }

} // namespace standin

using namespace standin;

// It is neither logged nor made to fail, since it only reports what another call did.
musaError_t musaGetLastError() { return std::exchange(last_error, musaSuccess); }

const char *musaGetErrorName(musaError_t error) {
#define NAME(name, number) \
  if (error == number) return "musaError" #name;
  STANDIN_ERRORS(NAME)
  return error ? "unrecognized error code" : "musaSuccess";
}

// The real text is fixed for each status. This one says what happened.
const char *musaGetErrorString(musaError_t error) {
  return error && error == described_error ? description : musaGetErrorName(error);
}

musaError_t musaRuntimeGetVersion(int *version) {
  return reported(call(__func__, OnInjection::skip, [&] { required(version) = MUSART_VERSION; }));
}

musaError_t musaDriverGetVersion(int *version) {
  auto body = [&] { required(version) = number_setting("no_driver", 0) ? 0 : MUSART_VERSION; };
  return reported(call(__func__, OnInjection::skip, body));
}

musaError_t musaGetDeviceCount(int *count) {
  return runtime_call(__func__, [&] { required(count) = device_count(); });
}

musaError_t musaSetDevice(int device) {
  return runtime_call(__func__, [&] {
    check_device(device);
    thread_device = device;
  });
}

musaError_t musaGetDevice(int *device) {
  return runtime_call(__func__, [&] { required(device) = thread_device; });
}

musaError_t musaDeviceGetAttribute(int *value, musaDeviceAttr attribute, int device) {
  return runtime_call(__func__, [&] {
    check_device(device);
    required(value) = attribute_value(attribute);
  });
}

musaError_t musaGetDeviceProperties(musaDeviceProp *properties, int device) {
  return runtime_call(__func__, [&] {
    check_device(device);
    auto &name = required(properties).name;
    snprintf(name, sizeof name, "stand-in %s", chip().architecture().c_str());
  });
}
