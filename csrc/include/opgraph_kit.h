/* Helpers for backends and kernel libraries, in C11 or C++17. Nothing here is part of the ABI. */
#ifndef OPGRAPH_KIT_H
#define OPGRAPH_KIT_H

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "opgraph.h"

enum { OG_ERROR_BYTES = 2048 };

/* Weak and hidden: one buffer for all the files of a library, and for no other library. */
__attribute__((weak, visibility("hidden"))) __thread char og_error_text[OG_ERROR_BYTES];

/* For the `last_error` slot. */
static inline const char *og_last_error(void) { return og_error_text; }

/* Record the message for og_last_error() and return `status`. */
__attribute__((format(printf, 2, 3))) static inline og_status og_fail(og_status status,
                                                                      const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(og_error_text, sizeof og_error_text, format, arguments);
  va_end(arguments);
  return status;
}

__attribute__((weak, visibility("hidden"))) og_observer og_runtime_observer;

OG_EXPORT __attribute__((weak)) void opgraph_observe(og_observer observer) {
  og_runtime_observer = observer;
}

static inline void og_report(og_activity_kind kind, const void *stream, const void *object,
                             uint64_t bytes) {
  og_activity activity = {sizeof activity, kind, stream, object, bytes};
  if (og_runtime_observer) og_runtime_observer(&activity);
}

/* For the telemetry log: memory, streams and events that the runtime did not ask for. */
static inline void og_report_allocate(const void *pointer, uint64_t bytes) {
  og_report(OG_ALLOCATED, NULL, pointer, bytes);
}

static inline void og_report_release(const void *pointer, uint64_t bytes) {
  og_report(OG_RELEASED, NULL, pointer, bytes);
}

static inline void og_report_launch(const void *stream) { og_report(OG_LAUNCHED, stream, NULL, 0); }

static inline void og_report_record(const void *event, const void *stream) {
  og_report(OG_EVENT_RECORDED, stream, event, 0);
}

static inline void og_report_wait(const void *event, const void *stream) {
  og_report(OG_EVENT_AWAITED, stream, event, 0);
}

static inline void og_report_destroy_event(const void *event) {
  og_report(OG_EVENT_DESTROYED, NULL, event, 0);
}

static inline void og_report_synchronize(const void *stream) {
  og_report(OG_STREAM_AWAITED, stream, NULL, 0);
}

static inline const og_attribute *og_find_attribute(og_attributes attributes, const char *name) {
  for (int64_t i = 0; i < attributes.count; i++)
    if (strcmp(attributes.items[i].name, name) == 0) return &attributes.items[i];
  return NULL;
}

static inline int64_t og_integer(og_attributes attributes, const char *name, int64_t otherwise) {
  const og_attribute *found = og_find_attribute(attributes, name);
  return found && found->integers && found->count ? found->integers[0] : otherwise;
}

/* Also of an integer attribute, since Python callers write 2 for 2.0. */
static inline double og_float(og_attributes attributes, const char *name, double otherwise) {
  const og_attribute *found = og_find_attribute(attributes, name);
  if (!found || !found->count) return otherwise;
  return found->floats ? found->floats[0] : (double)found->integers[0];
}

static inline const char *og_text(og_attributes attributes, const char *name,
                                  const char *otherwise) {
  const og_attribute *found = og_find_attribute(attributes, name);
  return found && found->text ? found->text : otherwise;
}

static inline int og_dtype_size(og_dtype dtype) {
  static const int sizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8}; /* in og_dtype's order */
  return sizes[dtype];
}

static inline int64_t og_element_count(const og_desc *desc) {
  int64_t count = 1;
  for (int32_t axis = 0; axis < desc->rank; axis++) count *= desc->shape[axis];
  return count;
}

typedef og_status (*og_launch_function)(const og_kernel *, void *, og_stream *, int32_t);

static inline og_status og_bind_pointers(const og_kernel *kernel, void **binding,
                                         void *const *pointers) {
  (void)kernel;
  *binding = (void *)pointers;
  return OG_OK;
}

static inline void og_free_kernel(og_kernel *kernel) { free(kernel); }

/* A zeroed struct of `bytes` that starts with an og_kernel. Its binding is the pointer array. */
static inline og_status og_new_kernel(size_t bytes, og_launch_function launch, og_kernel **kernel) {
  og_kernel *made = *kernel = (og_kernel *)calloc(1, bytes);
  if (!made) return og_fail(OG_OUT_OF_MEMORY, "no memory for a kernel");
  made->size = sizeof *made;
  made->bind = og_bind_pointers;
  made->launch = launch;
  made->destroy = og_free_kernel;
  return OG_OK;
}

#endif
