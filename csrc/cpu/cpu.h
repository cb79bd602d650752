/* What the CPU backend's kernels share. */
#ifndef OPGRAPH_CPU_H
#define OPGRAPH_CPU_H

#include "isa.h"
#include "opgraph.h"

enum { CACHE_LINE = 64 };

struct og_device {
  const cpu_isa *isa;
  int threads;
  int64_t numbers[3];
  og_attribute properties[5];
};

/* Record the message for last_error() and return `status`. */
og_status fail(og_status status, const char *format, ...) __attribute__((format(printf, 2, 3)));

const og_attribute *find_attribute(og_attributes attributes, const char *name);
int64_t integer_attribute(og_attributes attributes, const char *name, int64_t otherwise);
const char *text_attribute(og_attributes attributes, const char *name, const char *otherwise);

int dtype_size(og_dtype dtype);

typedef og_status (*launch_function)(const og_kernel *, void *, og_stream *, int32_t);

/* A zeroed kernel of `bytes` that starts with an og_kernel. Its binding is the pointer array. */
og_status new_kernel(size_t bytes, launch_function launch, og_kernel **kernel);

/* How many threads `cycles` of work is worth. */
int threads_for(const og_device *device, double cycles);

/* Each leaves any kernel that it made in *kernel, even if it fails. */
og_status setup_map(const og_device *device, const og_node *node, og_kernel **kernel);
og_status setup_matmul(const og_device *device, const og_node *node, og_kernel **kernel);
og_status setup_argsort(const og_device *device, const og_node *node, og_kernel **kernel);
og_status setup_indexed(const og_device *device, const og_node *node, og_kernel **kernel);

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

#endif
