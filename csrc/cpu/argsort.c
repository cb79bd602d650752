/* The "argsort" kernel: the indices of each row's first elements in sorted order, as many as the
 * output is wide. For a few, a heap of that size costs little more than reading the row.
 * The "sort" kernel gives the elements themselves. Attributes: "descending", and "axis". */
#include <math.h>
#include <string.h>

#include "nest.h"
#include "sorting.h"
#include "threads.h"

enum { VALUES, ORDER, WORKSPACE };
enum { SKIPPED_RUN = 64, LENGTH_PER_HEAP_ENTRY = 32, LONGEST_SELECTED_TOGETHER = 1024 };

typedef sort_entry entry; /* whose key compares as the value does */

typedef struct {
  og_kernel base;
  sort_request request;
  sort_function *sort_together; /* NULL if the rows are too long or too few for it */
  uint64_t inversion;           /* all ones for a descending order */
  bool uses_heap;
  int threads;
  int64_t group_rows, groups_a_plane, groups, tasks, scratch_bytes;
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
  const uint64_t key = read_key(values.data + index * values.column, kernel->request.dtype);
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
  const sort_request request = kernel->request;
  const tile_view values = views[VALUES], order = views[ORDER];
  for (int64_t j = 0; j < request.length; j++) entries[j] = read_entry(kernel, values, j);
  entries = sort_entries(entries, request.length);
  for (int64_t j = 0; j < request.kept; j++) {
    char *to = order.data + j * order.column;
    const char *value = values.data + entries[j].index * values.column;
    if (!request.gives_values) *(int64_t *)to = entries[j].index;
    else if (request.dtype == OG_FLOAT32) memcpy(to, value, 4);
    else memcpy(to, value, 8);
  }
}

/* The reverse of read_key for 64-bit types, but for NaN and -0. */
static inline uint64_t bits_of_key(uint64_t key, og_dtype dtype) {
  const uint64_t sign = UINT64_C(1) << 63;
  return dtype == OG_UINT64 ? key : dtype == OG_INT64 || key & sign ? key ^ sign : ~key;
}

/* Without indices, a sort moves far less. Fails if a value cannot be told from its key. */
static inline __attribute__((always_inline)) bool sort_keys_alone(const sort_kernel *kernel,
                                                                  const tile_view *views,
                                                                  uint64_t *keys, og_dtype dtype) {
  const int64_t length = kernel->request.length;
  const uint64_t inversion = kernel->inversion;
  const tile_view values = views[VALUES], sorted = views[ORDER];
  uint64_t lost = 0;
  for (int64_t j = 0; j < length; j++) {
    const char *value = values.data + j * values.column;
    const uint64_t key = read_key(value, dtype);
    lost |= bits_of_key(key, dtype) ^ *(const uint64_t *)value;
    keys[j] = key ^ inversion;
  }
  if (lost) return false;
  keys = sort_keys(keys, length);
  for (int64_t j = 0; j < length; j++)
    *(uint64_t *)(sorted.data + j * sorted.column) = bits_of_key(keys[j] ^ inversion, dtype);
  return true;
}

static void sort_values_of_line(const sort_kernel *kernel, const tile_view *views, entry *scratch) {
  const og_dtype dtype = kernel->request.dtype;
  const bool is_done =
      dtype == OG_INT64
          ? sort_keys_alone(kernel, views, (uint64_t *)scratch, OG_INT64)
          : dtype != OG_FLOAT32 && sort_keys_alone(kernel, views, (uint64_t *)scratch, dtype);
  if (!is_done) sort_line(kernel, views, scratch);
}

static inline void offer_to_heap(const sort_kernel *kernel, tile_view values, int64_t start,
                                 int64_t end, entry *heap, og_dtype dtype) {
  const uint64_t inversion = kernel->inversion;
  uint64_t bound = heap[0].key;
  for (int64_t j = start; j < end; j++) {
    const uint64_t key = read_key(values.data + j * values.column, dtype) ^ inversion;
    if (__builtin_expect(key >= bound, 1)) continue;
    sift_down(heap, kernel->request.kept, 0, (entry){key, j});
    bound = heap[0].key;
  }
}

static void select_from_line(const sort_kernel *kernel, const tile_view *views, entry *heap) {
  const int64_t kept = kernel->request.kept, length = kernel->request.length;
  const tile_view values = views[VALUES];
  const float *floats = (const float *)values.data;
  const bool skips = kernel->request.dtype == OG_FLOAT32 && values.column == sizeof(float);
  for (int64_t j = 0; j < kept; j++)
    sift_down(heap, kept, kept - 1 - j, read_entry(kernel, values, j));
  for (int64_t start = kept; start < length; start += SKIPPED_RUN) {
    const int64_t end = start + SKIPPED_RUN;
    if (skips && end <= length &&
        can_skip(floats + start, floats[heap[0].index], kernel->inversion))
      continue;
    if (kernel->request.dtype == OG_INT64)
      offer_to_heap(kernel, values, start, smaller(end, length), heap, OG_INT64);
    else offer_to_heap(kernel, values, start, smaller(end, length), heap, kernel->request.dtype);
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
  const int64_t end = kernel->groups * (task + 1) / kernel->tasks;
  for (int64_t group = kernel->groups * task / kernel->tasks; group < end; group++) {
    const int64_t first = group % kernel->groups_a_plane * kernel->group_rows;
    int64_t rows = smaller(kernel->group_rows, nest_rows(&kernel->loops) - first);
    tile_view views[2];
    nest_views(&kernel->loops, job->pointers, group / kernel->groups_a_plane, first, 0, views);
    if (kernel->sort_together &&
        kernel->sort_together(&kernel->request, rows, views, (char *)scratch))
      continue;
    for (; rows--; views[VALUES].data += views[VALUES].row, views[ORDER].data += views[ORDER].row)
      if (kernel->request.gives_values) sort_values_of_line(kernel, views, scratch);
      else (kernel->uses_heap ? select_from_line : sort_line)(kernel, views, scratch);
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
  const int64_t axis = og_integer(node->attributes, "axis", -1);
  const int64_t length = values->shape[values->rank + axis],
                kept = order->shape[order->rank + axis];
  const sort_request request = kernel->request =
      (sort_request){values->dtype,
                     og_integer(node->attributes, "descending", 0),
                     strcmp(node->op, "sort") == 0,
                     length,
                     kept,
                     false};
  kernel->inversion = request.descending ? UINT64_MAX : 0;
  kernel->uses_heap = !request.gives_values && kept <= larger(length / LENGTH_PER_HEAP_ENTRY, 4);
  nest_add(&kernel->loops, values);
  nest_add(&kernel->loops, order);
  nest_run_along(&kernel->loops, axis);
  nest_simplify(&kernel->loops, true);

  const int64_t planes = nest_planes(&kernel->loops), rows = nest_rows(&kernel->loops);
  const int64_t lanes = device->isa->vector_bytes / 4,
                entries = kernel->uses_heap ? kept : 2 * length;
  int64_t scratch_bytes = entries * (int64_t)sizeof(entry);
  kernel->group_rows = 1;
  if (length <= (kernel->uses_heap ? LONGEST_SELECTED_TOGETHER : LONGEST_NETWORK_ROW) &&
      3 * rows >= lanes) {
    kernel->sort_together = device->isa->sort_together;
    kernel->group_rows = lanes;
    scratch_bytes = larger(scratch_bytes, 2 * length * device->isa->vector_bytes);
  } else if (request.gives_values && request.dtype == OG_FLOAT32 && length >= 2 * lanes) {
    kernel->sort_together = device->isa->sort_together;
    kernel->request.takes_one_row = true;
  }
  kernel->groups_a_plane = divide_up(rows, kernel->group_rows);
  kernel->groups = kept ? planes * kernel->groups_a_plane : 0;
  const double cycles = (double)(planes * rows) * (double)(3 * length + 20 * kept);
  kernel->threads = (int)smaller(threads_for(device, cycles), kernel->groups);
  kernel->tasks = smaller(kernel->groups, 4 * kernel->threads);
  kernel->scratch_bytes = round_up(scratch_bytes, CACHE_LINE);
  kernel->base.workspace_bytes = (uint64_t)(kernel->threads * kernel->scratch_bytes);
  return OG_OK;
}
