/* The "argsort" kernel: the indices of each row's first elements in sorted order, as many as the
 * output is wide. A heap of that size makes a top-k cost little more than reading the row. */
#include <math.h>
#include <string.h>

#include "nest.h"
#include "threads.h"

enum { VALUES, ORDER, WORKSPACE };

typedef struct {
  uint64_t key; /* compares as the value does */
  int64_t index;
} entry;

typedef struct {
  og_kernel base;
  og_dtype dtype;
  uint64_t inversion; /* all ones for a descending order */
  int threads;
  int64_t length, kept, lines, tasks, heap_bytes;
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
  const double value = (dtype == OG_FLOAT32 ? *(const float *)from : *(const double *)from) + 0.0;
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

static void sort_line(const sort_kernel *kernel, const tile_view *views, entry *heap) {
  const int64_t kept = kernel->kept;
  for (int64_t j = 0; j < kernel->length; j++) {
    const char *from = views[VALUES].data + j * views[VALUES].column;
    const entry item = {read_key(from, kernel->dtype) ^ kernel->inversion, j};
    if (j < kept) sift_down(heap, kept, kept - 1 - j, item);
    else if (item.key < heap[0].key) sift_down(heap, kept, 0, item);
  }
  for (int64_t size = kept - 1; size >= 0; size--) {
    *(int64_t *)(views[ORDER].data + size * views[ORDER].column) = heap[0].index;
    sift_down(heap, size, 0, heap[size]);
  }
}

static void run_sort_task(const void *argument, int64_t task, int thread) {
  const sort_job *job = argument;
  const sort_kernel *kernel = job->kernel;
  entry *heap = (entry *)((char *)job->pointers[WORKSPACE] + thread * kernel->heap_bytes);
  const int64_t rows = nest_rows(&kernel->loops), end = kernel->lines * (task + 1) / kernel->tasks;
  for (int64_t line = kernel->lines * task / kernel->tasks; line < end; line++) {
    tile_view views[2];
    nest_views(&kernel->loops, job->pointers, line / rows, line % rows, 0, views);
    sort_line(kernel, views, heap);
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
  kernel->heap_bytes = round_up(kernel->kept * (int64_t)sizeof(entry), CACHE_LINE);
  kernel->base.workspace_bytes = (uint64_t)(kernel->threads * kernel->heap_bytes);
  return OG_OK;
}
