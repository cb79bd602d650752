/* What the CPU backend's kernels share. */
#ifndef OPGRAPH_CPU_H
#define OPGRAPH_CPU_H

#include "isa.h"
#include "opgraph_kit.h"

enum { CACHE_LINE = 64 };

struct og_device {
  const cpu_isa *isa;
  const struct narrow_products *narrow;
  const struct small_products *small;
  int threads;
  int64_t numbers[3];
  char isa_names[80];
  og_attribute properties[5];
};

/* How many threads `cycles` of work is worth. */
int threads_for(const og_device *device, double cycles);

og_status setup_map(const og_device *device, const og_node *node, og_kernel **kernel);
og_status setup_matmul(const og_device *device, const og_node *node, og_kernel **kernel);
og_status setup_convolution(const og_device *device, const og_node *node, og_kernel **kernel);
og_status setup_stencil(const og_device *device, const og_node *node, og_kernel **kernel);
og_status setup_attention(const og_device *device, const og_node *node, og_kernel **kernel);
og_status setup_argsort(const og_device *device, const og_node *node, og_kernel **kernel);
og_status setup_columns(const og_device *device, const og_node *node, og_kernel **kernel);
og_status setup_draw(const og_device *device, const og_node *node, og_kernel **kernel);
og_status setup_grouped_matmul(const og_device *device, const og_node *node, og_kernel **kernel);
og_status setup_copy_rows(const og_device *device, const og_node *node, og_kernel **kernel);
og_status setup_indexed(const og_device *device, const og_node *node, og_kernel **kernel);

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

/* What to leave after each thread's scratch. A processor's prefetcher would otherwise run on into
 * the next thread's, and take its lines. */
static inline int64_t scratch_gap(int threads, int64_t scratch) {
  return threads > 1 && scratch ? 4096 : 0;
}

#endif
