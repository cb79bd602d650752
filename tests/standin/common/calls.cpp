#include "calls.h"

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

#include "control.h"

namespace standin {
namespace {

struct Script {
  std::vector<const char *> calls;
  std::vector<std::string> violations;
  std::map<std::string, std::string> settings;
  std::string failing_name; // empty for any call
  int64_t calls_to_failure = 0;
  int64_t launches_to_fault = 0;
  const char *failed = "";
  const char *current = "";
};

bool is_due(int64_t &countdown) { return countdown > 0 && --countdown == 0; }

template <class Lines>
const char *join(const Lines &lines) {
  thread_local std::string joined;
  locked([&] {
    joined.clear();
    for (const auto &line : lines) joined.append(line).append("\n");
  });
  return joined.c_str();
}

} // namespace

std::string show(const std::string &words) { return words; }
std::string show(const char *words) { return words; }

std::string show(const void *address) {
  char digits[32];
  snprintf(digits, sizeof digits, "%p", address);
  return digits;
}

std::string show(const Integers &numbers) {
  std::string joined;
  for (int64_t number : numbers) joined += text(joined.empty() ? "" : ", ", number);
  return "[" + joined + "]";
}

void refuse(Error error, const std::string &message) { throw Failure{error, message}; }

void violate(Error error, const std::string &message, int code) {
  Script &script = forever<Script>();
  script.violations.push_back(text(script.current, ": ", message));
  throw Failure{error, message, code};
}

void locked(const std::function<void()> &body) {
  std::lock_guard guard(forever<std::recursive_mutex>());
  body();
}

std::optional<Failure> call(const char *name, OnInjection on_injection,
                            const std::function<void()> &body) {
  std::lock_guard guard(forever<std::recursive_mutex>());
  Script &script = forever<Script>();
  script.calls.push_back(script.current = name);
  bool counts = script.failing_name.empty() || script.failing_name == name;
  bool fails = counts && is_due(script.calls_to_failure);
  if (fails) script.failed = name;
  try {
    if (!fails || on_injection == OnInjection::finish) body();
    if (fails) refuse(Error::injected, "injected failure");
  } catch (Failure &failure) {
    failure.message = text(name, ": ", failure.message);
    return failure;
  }
  return std::nullopt;
}

std::function<void()> count_launch(const std::string &name, std::function<void()> kernel) {
  if (!is_due(forever<Script>().launches_to_fault)) return kernel;
  return [name] { refuse(Error::kernel_fault, "injected fault in " + name); };
}

std::string setting(const std::string &name, const std::string &otherwise) {
  const auto &settings = forever<Script>().settings;
  if (auto found = settings.find(name); found != settings.end()) return found->second;
  std::string variable = "STANDIN_";
  for (char letter : name) variable += toupper(letter);
  const char *value = getenv(variable.c_str());
  return value ? value : otherwise;
}

int64_t number_setting(const std::string &name, int64_t otherwise) {
  return std::stoll(setting(name, show(otherwise)));
}

} // namespace standin

using namespace standin;

void standin_reset() {
  locked([] { forever<Script>() = {}; });
}

void standin_set(const char *name, const char *value) {
  locked([&] { forever<Script>().settings[name] = value; });
}

void standin_fail_call(const char *name, int64_t nth) {
  locked([&] {
    Script &script = forever<Script>();
    script.failing_name = name;
    script.calls_to_failure = nth;
    script.failed = "";
  });
}

void standin_fault_kernel(int64_t nth) {
  locked([&] { forever<Script>().launches_to_fault = nth; });
}

void standin_clear_calls() {
  locked([] { forever<Script>().calls.clear(); });
}

const char *standin_failed_call() { return forever<Script>().failed; }
const char *standin_calls() { return join(forever<Script>().calls); }
const char *standin_violations() { return join(forever<Script>().violations); }
