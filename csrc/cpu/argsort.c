/* The "argsort" kernel: the indices of each row's first elements in sorted order, as many as the
 * output is wide. For a few, a heap of that size costs little more than reading the row. */
#include <math.h>
#include <string.h>

#include "nest.h"
#include "sorting.h"
#include "threads.h"

enum { VALUES, ORDER, WORKSPACE };
enum { SKIPPED_RUN = 64, LENGTH_PER_HEAP_ENTRY = 32 };

typedef sort_entry entry; /* whose key compares as the value does */

typedef struct {
  og_kernel base;
  og_dtype dtype;
  uint64_t inversion; /* all ones for a descending order */
  bool uses_heap;
  int threads;
  int64_t length, kept, lines, tasks, scratch_bytes;
  nest loops;
} sort_kernel;

typedef struct {
  const sort_kernel *kernel;
  void *const *pointers;
} sort_job;

static inline uint64_t read_key(const char *from, og_dtype dtype) {
  const uint64_t sign = UINT64_C(1) << 63;
  if (dtype == OG_UINT64) return *(const uint64_t *)from;
  if (dtype == OG_INT64) return *(const uint64_t *)from ^ sign;
  /* Adding 0 turns -0 into 0. */
  if (dtype == OG_FLOAT32) { /* a short key takes fewer passes to sort */
    const float value = *(const float *)from + 0.0f;
    uint32_t word;
    memcpy(&word, &value, sizeof word);
    return isnan(value) ? UINT32_MAX : word ^ (-(word >> 31) | UINT32_C(1) << 31);
  }
  const double value = *(const double *)from + 0.0;
  uint64_t word;
  memcpy(&word, &value, sizeof word);
  return isnan(value) ? UINT64_MAX : word & sign ? ~word : word | sign;
}

static inline bool comes_after(entry a, entry b) {
  return a.key > b.key || (a.key == b.key && a.index > b.index);
}

/* Put `item` at or below `place`, in a heap whose root comes last in the order. */
static void sift_down(entry *heap, int64_t size, int64_t place, entry item) {
  for (int64_t child; (child = 2 * place + 1) < size; place = child) {
    child += child + 1 < size && comes_after(heap[child + 1], heap[child]);
    if (!comes_after(heap[child], item)) break;
    heap[place] = heap[child];
  }
  heap[place] = item;
}

static inline entry read_entry(const sort_kernel *kernel, tile_view values, int64_t index) {
  const uint64_t key = read_key(values.data + index * values.column, kernel->dtype);
  return (entry){key ^ kernel->inversion, index};
}

/* Whether none of a run of floats comes before `bound`. The loop vectorises. */
static inline bool can_skip(const float *run, float bound, bool descending) {
  const float sign = descending ? 1 : -1;
  int32_t behind = 0;
  for (int i = 0; i < SKIPPED_RUN; i++) behind += sign * run[i] <= sign * bound;
  return behind == SKIPPED_RUN;
}

static void sort_line(const sort_kernel *kernel, const tile_view *views, entry *entries) {
  for (int64_t j = 0; j < kernel->length; j++) entries[j] = read_entry(kernel, views[VALUES], j);
  entries = sort_entries(entries, kernel->length);
  for (int64_t j = 0; j < kernel->kept; j++)
    *(int64_t *)(views[ORDER].data + j * views[ORDER].column) = entries[j].index;
}

static void select_from_line(const sort_kernel *kernel, const tile_view *views, entry *heap) {
  const int64_t kept = kernel->kept, length = kernel->length;
  const tile_view values = views[VALUES];
  const float *floats = (const float *)values.data;
  const bool skips = kernel->dtype == OG_FLOAT32 && values.column == sizeof(float);
  for (int64_t j = 0; j < kept; j++)
    sift_down(heap, kept, kept - 1 - j, read_entry(kernel, values, j));
  for (int64_t start = kept; start < length; start += SKIPPED_RUN) {
    const int64_t end = start + SKIPPED_RUN;
    if (skips && end <= length &&
        can_skip(floats + start, floats[heap[0].index], kernel->inversion))
      continue;
    for (int64_t j = start; j < smaller(end, length); j++) {
      const entry item = read_entry(kernel, values, j);
      if (item.key < heap[0].key) sift_down(heap, kept, 0, item);
    }
  }
  for (int64_t size = kept - 1; size >= 0; size--) {
    *(int64_t *)(views[ORDER].data + size * views[ORDER].column) = heap[0].index;
    sift_down(heap, size, 0, heap[size]);
  }
}

static void run_sort_task(const void *argument, int64_t task, int thread) {
  const sort_job *job = argument;
  const sort_kernel *kernel = job->kernel;
  entry *scratch = (entry *)((char *)job->pointers[WORKSPACE] + thread * kernel->scratch_bytes);
  const int64_t rows = nest_rows(&kernel->loops), end = kernel->lines * (task + 1) / kernel->tasks;
  for (int64_t line = kernel->lines * task / kernel->tasks; line < end; line++) {
    tile_view views[2];
    nest_views(&kernel->loops, job->pointers, line / rows, line % rows, 0, views);
    (kernel->uses_heap ? select_from_line : sort_line)(kernel, views, scratch);
  }
}

static og_status launch_sort(const og_kernel *kernel, void *binding, og_stream *stream,
                             int32_t step) {
  (void)stream, (void)step;
  const sort_job job = {(const sort_kernel *)kernel, binding};
  run_tasks(run_sort_task, &job, job.kernel->tasks, job.kernel->threads);
  return OG_OK;
}

og_status setup_argsort(const og_device *device, const og_node *node, og_kernel **made) {
  og_status status = og_new_kernel(sizeof(sort_kernel), launch_sort, made);
  if (status != OG_OK) return status;
  sort_kernel *kernel = (sort_kernel *)*made;
  const og_desc *values = &node->descs[VALUES], *order = &node->descs[ORDER];
  kernel->dtype = values->dtype;
  kernel->inversion = og_integer(node->attributes, "descending", 0) ? UINT64_MAX : 0;
  kernel->length = values->shape[values->rank - 1];
  kernel->kept = order->shape[order->rank - 1];
  nest_add(&kernel->loops, values);
  nest_add(&kernel->loops, order);
  nest_simplify(&kernel->loops, true);
  kernel->lines = nest_planes(&kernel->loops) * nest_rows(&kernel->loops);
  const double cycles = (double)kernel->lines * (double)(5 * kernel->length + 100 * kernel->kept);
  kernel->threads = (int)smaller(threads_for(device, cycles), kernel->lines);
  kernel->tasks = smaller(kernel->lines, 4 * kernel->threads);
  kernel->uses_heap = kernel->kept <= larger(kernel->length / LENGTH_PER_HEAP_ENTRY, 4);
  const int64_t entries = kernel->uses_heap ? kernel->kept : 2 * kernel->length;
  kernel->scratch_bytes = round_up(entries * (int64_t)sizeof(entry), CACHE_LINE);
  kernel->base.workspace_bytes = (uint64_t)(kernel->threads * kernel->scratch_bytes);
  return OG_OK;
}
