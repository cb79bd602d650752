// What every vendor call goes through: the lock, the log, injected failures and violations.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

namespace standin {

using Integers = std::vector<int64_t>;

std::string show(const std::string &words);
std::string show(const char *words);
std::string show(const void *address);
std::string show(const Integers &numbers);
template <class T, std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>, int> = 0>
std::string show(T number) {
  return std::to_string(+number);
}
template <class... Parts>
std::string text(const Parts &...parts) {
  std::string joined;
  ((joined += show(parts)), ...);
  return joined;
}

// Each vendor maps these to its own codes.
enum class Error {
  injected,
  invalid,
  null_argument,
  unsupported,
  not_initialised,
  bad_device,
  no_context,
  wrong_context,
  out_of_memory,
  kernel_fault,
  capturing,
  not_capturing,
  blocked_by_capture,
  capture_broken,
  wrong_thread,
  vendor, // Failure::code says which
};

// Thrown inside a call, and turned into a status at its edge.
struct Failure {
  Error error;
  std::string message;
  int code = 0;
};

// An error that a correct program may meet, such as a full device.
[[noreturn]] void refuse(Error error, const std::string &message);
// A broken rule. It is recorded too, since a caller may ignore a status and a device may not check.
[[noreturn]] void violate(Error error, const std::string &message, int code = 0);

enum class OnInjection {
  skip,  // the call does nothing
  finish // it does its work first, as frees, destroys and syncs do
};

// Runs `body` under the one lock. `name` must outlive the process, as a literal does.
std::optional<Failure> call(const char *name, OnInjection on_injection,
                            const std::function<void()> &body);
// Runs `body` under the lock, unseen by the log and by injection.
void locked(const std::function<void()> &body);
// Throws the kernel fault that a test has asked for, when its turn has come.
std::function<void()> count_launch(const std::string &name, std::function<void()> kernel);

// A switch, as set through the control interface or else by the variable STANDIN_<NAME>.
std::string setting(const std::string &name, const std::string &otherwise = "");
int64_t number_setting(const std::string &name, int64_t otherwise);

// State is never destroyed, because callers release things from their own exit handlers.
template <class T>
T &forever() {
  static T *state = new T();
  return *state;
}

} // namespace standin
