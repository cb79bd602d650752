#include "handles.h"

#include <map>

#include "control.h"

namespace standin {
namespace {

// No process maps this address, so following a handle crashes.
constexpr uintptr_t FIRST_HANDLE = uintptr_t{0x5a} << 48;

struct Handles {
  struct Entry {
    std::string kind;
    std::shared_ptr<void> object;
  };
  std::map<const void *, Entry> live;
  uintptr_t next = FIRST_HANDLE;
};

} // namespace

void *add_handle(const char *kind, std::shared_ptr<void> object) {
  Handles &handles = forever<Handles>();
  void *handle = reinterpret_cast<void *>(handles.next);
  handles.next += 16;
  handles.live[handle] = {kind, std::move(object)};
  return handle;
}

std::shared_ptr<void> find_handle(const char *kind, const void *handle) {
  Handles &handles = forever<Handles>();
  if (!handle) violate(Error::null_argument, text("expected a live ", kind, ", found NULL"));
  auto entry = handles.live.find(handle);
  bool live = entry != handles.live.end();
  if (live && entry->second.kind == kind) return entry->second.object;
  auto number = reinterpret_cast<uintptr_t>(handle);
  bool issued = number >= FIRST_HANDLE && number < handles.next;
  std::string found = live     ? "a handle of kind " + entry->second.kind
                      : issued ? "a destroyed handle"
                               : "something that is no handle";
  violate(Error::invalid, text("expected a live ", kind, ", found ", found));
}

bool is_live(const char *kind, const void *handle) {
  const auto &live = forever<Handles>().live;
  auto entry = live.find(handle);
  return entry != live.end() && entry->second.kind == kind;
}

void remove_handle(const void *handle) { forever<Handles>().live.erase(handle); }

std::vector<const void *> handles_of(const char *kind) {
  std::vector<const void *> found;
  for (const auto &[handle, entry] : forever<Handles>().live) {
    if (entry.kind == kind) found.push_back(handle);
  }
  return found;
}

} // namespace standin

const char *standin_live_handles() {
  using namespace standin;
  thread_local std::string kinds;
  locked([] {
    kinds.clear();
    for (const auto &live : forever<Handles>().live) kinds += live.second.kind + "\n";
  });
  return kinds.c_str();
}
