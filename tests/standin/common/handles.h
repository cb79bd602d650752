// Handles are numbers that are never reused, so a stale one cannot pass for a live one.
// A type that has handles names itself in a static member `kind`.
#pragma once

#include <memory>

#include "calls.h"

namespace standin {

void *add_handle(const char *kind, std::shared_ptr<void> object);
std::shared_ptr<void> find_handle(const char *kind, const void *handle);
bool is_live(const char *kind, const void *handle);
void remove_handle(const void *handle);
std::vector<const void *> handles_of(const char *kind);

template <class T>
void *create(T object) {
  return add_handle(T::kind, std::make_shared<T>(std::move(object)));
}

// A violation unless `handle` is a live T.
template <class T>
std::shared_ptr<T> find(const void *handle) {
  return std::static_pointer_cast<T>(find_handle(T::kind, handle));
}

template <class T>
std::shared_ptr<T> destroy(const void *handle) {
  auto object = find<T>(handle);
  remove_handle(handle);
  return object;
}

// What a pointer argument points to.
template <class T>
T &required(T *pointer) {
  if (!pointer) violate(Error::null_argument, "a required pointer is NULL");
  return *pointer;
}

} // namespace standin
