/* The "gather" (data, indices -> moved) and "scatter" (data, indices, moved -> data) kernels.
 * Attributes: "axis" of the data; "by_element", if the indices have the moved elements' shape; and
 * "combine", a tile function for a scatter to apply instead of replacing. */
#include "indexed.h"

#include <stdatomic.h>

#include "indices.h"
#include "program.h"
#include "threads.h"

/* Where each column reads from a cache line of its own, narrow strips let later rows reuse them. */
enum { STRIP_COLUMNS = 8192, SCATTERED_STRIP_COLUMNS = 128 };

typedef struct {
  og_kernel base;
  indexing how;
  int threads;
  int64_t strip_columns, strips;
  int64_t lines;      /* the rows of all strips */
  int64_t tied_lines; /* that may write to one place, and so stay in order in one task */
  int64_t tasks;
  nest loops;      /* over the moved elements */
  nest index_only; /* over the indices, to check them before anything is scattered */
} indexed_kernel;

typedef struct {
  const indexed_kernel *kernel;
  void *pointers[OPERANDS];
  atomic_bool *has_failed;
} indexed_job;

/* Negative if and only if an index is out of range. This needs no comparison, so it vectorises. */
static int64_t sign_of_misfits(const int64_t *indices, int64_t count, int64_t limit) {
  uint64_t signs = 0;
  for (int64_t j = 0; j < count; j++)
    signs |= ((uint64_t)indices[j] + limit) | (limit - 1 - (uint64_t)indices[j]);
  return (int64_t)signs;
}

static bool find_bad_index(const indexed_kernel *kernel, void *indices, int64_t *bad) {
  const nest *loops = &kernel->index_only;
  const int64_t planes = nest_planes(loops), columns = nest_columns(loops),
                limit = kernel->how.limit;
  const og_dtype type = kernel->how.index_type;
  for (int64_t plane = 0; plane < planes; plane++) {
    tile_view view;
    nest_views(loops, &indices, plane, 0, 0, &view);
    for (int64_t i = 0; i < nest_rows(loops); i++, view.data += view.row) {
      if (type == OG_INT64 && view.column == 8 &&
          sign_of_misfits((const int64_t *)view.data, columns, limit) >= 0)
        continue;
      for (int64_t j = 0; j < columns; j++) {
        *bad = read_index(view.data + j * view.column, type);
        if (is_outside(*bad, limit)) return true;
      }
    }
  }
  return false;
}

static void run_indexed_task(const void *argument, int64_t task, int thread) {
  (void)thread;
  const indexed_job *job = argument;
  const indexed_kernel *kernel = job->kernel;
  const nest *loops = &kernel->loops;
  const int64_t rows = nest_rows(loops), ties = kernel->lines / kernel->tied_lines;
  const int64_t end = ties * (task + 1) / kernel->tasks * kernel->tied_lines;
  for (int64_t line = ties * task / kernel->tasks * kernel->tied_lines; line < end;) {
    const int64_t strip = line / rows, row = line % rows, count = smaller(rows - row, end - line);
    const int64_t column = strip % kernel->strips * kernel->strip_columns;
    tile_view views[OPERANDS];
    nest_views(loops, job->pointers, strip / kernel->strips, row, column, views);
    if (!move_indexed(&kernel->how, count,
                      smaller(kernel->strip_columns, nest_columns(loops) - column), views))
      atomic_store(job->has_failed, true);
    line += count;
  }
}

/* A gather checks its indices as it goes, if it moves anything. */
static og_status launch_indexed(const og_kernel *base, void *binding, og_stream *stream,
                                int32_t step) {
  const indexed_kernel *kernel = (const indexed_kernel *)base;
  void *const *pointers = binding;
  int64_t bad = 0;
  atomic_bool has_failed = (kernel->how.kind != GATHER || !kernel->lines) &&
                           find_bad_index(kernel, pointers[INDICES], &bad);
  const indexed_job job = {
      kernel, {pointers[DATA], pointers[INDICES], pointers[MOVED]}, &has_failed};
  if (!has_failed) run_tasks(run_indexed_task, &job, kernel->tasks, kernel->threads);
  if (!has_failed) return OG_OK;
  find_bad_index(kernel, pointers[INDICES], &bad);
  *stream->fault = (og_fault){OG_INDEX_OUT_OF_RANGE, step, bad, kernel->how.limit};
  return OG_FAULTED;
}

static og_status launch_small_gather(const og_kernel *base, void *binding, og_stream *stream,
                                     int32_t step) {
  const indexed_kernel *kernel = (const indexed_kernel *)base;
  tile_view views[OPERANDS];
  nest_first_views(&kernel->loops, binding, views);
  const bool is_done =
      move_indexed(&kernel->how, kernel->lines, nest_columns(&kernel->loops), views);
  return is_done ? OG_OK : launch_indexed(base, binding, stream, step);
}

static movement movement_of(const og_node *node) {
  static const char *const prefixes[] = {[ADD] = "add.", "multiply.", "maximum.", "minimum."};
  const char *combine = og_text(node->attributes, "combine", "");
  for (movement kind = ADD; kind <= MINIMUM; kind++)
    if (strncmp(combine, prefixes[kind], strlen(prefixes[kind])) == 0) return kind;
  return strcmp(node->op, "scatter") == 0 ? REPLACE : GATHER;
}

static void share_work(const og_device *device, indexed_kernel *kernel) {
  const nest *loops = &kernel->loops;
  const int64_t *column = loops->strides[loops->rank - 1], columns = nest_columns(loops);
  const bool gathers = kernel->how.kind == GATHER;
  kernel->strip_columns = !gathers                          ? larger(columns, 1)
                          : column[DATA] && column[INDICES] ? SCATTERED_STRIP_COLUMNS
                                                            : STRIP_COLUMNS;
  kernel->strips = divide_up(columns, kernel->strip_columns);
  const int64_t rows = nest_planes(loops) * nest_rows(loops);
  kernel->lines = rows * kernel->strips;
  if (!kernel->lines) return;
  /* The last of two equal indices wins, so a scatter is only cut along an axis of the data. */
  kernel->tied_lines =
      gathers ? 1 : kernel->lines / (loops->strides[0][DATA] ? loops->shape[0] : 1);
  const double element_cycles = column[INDICES] ? 2 : og_dtype_size(kernel->how.dtype) / 8.0;
  const double cycles = (double)rows * (10 + (double)columns * element_cycles);
  kernel->threads = (int)smaller(threads_for(device, cycles), kernel->lines / kernel->tied_lines);
  kernel->tasks = kernel->threads < 2 ? 1 : 4 * kernel->threads;
  if (gathers && kernel->tasks == 1 && kernel->strips == 1 && nest_planes(loops) == 1)
    kernel->base.launch = launch_small_gather;
}

og_status setup_indexed(const og_device *device, const og_node *node, og_kernel **made) {
  const og_desc *data = &node->descs[DATA], *indices = &node->descs[INDICES];
  const int axis = (int)og_integer(node->attributes, "axis", 0);
  const bool by_element = og_integer(node->attributes, "by_element", 0);
  const int after = data->rank - axis - 1,
            rank = by_element ? data->rank : axis + indices->rank + after;
  if (rank > OG_MAX_RANK) return og_fail(OG_FAILED, "expected at most %d axes", OG_MAX_RANK);
  og_status status = og_new_kernel(sizeof(indexed_kernel), launch_indexed, made);
  if (status != OG_OK) return status;
  indexed_kernel *kernel = (indexed_kernel *)*made;
  kernel->how = (indexing){movement_of(node), NULL,
                           data->dtype,       indices->dtype,
                           data->shape[axis], data->strides[axis] * og_dtype_size(data->dtype)};
  if (og_find_attribute(node->attributes, "combine") &&
      (kernel->how.kind < ADD ||
       !(kernel->how.combine = named_function(device->isa, node, "combine"))))
    return og_fail(OG_FAILED, "expected 'combine' to name a function");

  /* Both are spread over the moved elements' axes, with size 1 on each other's. */
  og_desc spread_data = {.dtype = data->dtype, .rank = rank};
  og_desc spread_indices = {.dtype = indices->dtype, .rank = rank};
  for (int i = 0; i < rank && !by_element; i++) {
    const bool indexed = i >= axis && i < rank - after;
    const int own = indexed ? i - axis : i < axis ? i : i - indices->rank + 1;
    og_desc *spread = indexed ? &spread_indices : &spread_data;
    spread_data.shape[i] = spread_indices.shape[i] = 1;
    spread->shape[i] = (indexed ? indices : data)->shape[own];
    spread->strides[i] = (indexed ? indices : data)->strides[own];
  }
  if (by_element) {
    spread_indices = *indices;
    memcpy(spread_data.shape, indices->shape, sizeof indices->shape);
    memcpy(spread_data.strides, data->strides, sizeof data->strides);
    spread_data.strides[axis] = 0;
  }
  nest_add(&kernel->loops, &spread_data);
  nest_add(&kernel->loops, &spread_indices);
  nest_add(&kernel->loops, &node->descs[MOVED]);
  nest_simplify(&kernel->loops, false);
  og_desc distinct = *indices;
  for (int i = 0; i < distinct.rank; i++)
    if (!distinct.strides[i]) distinct.shape[i] = smaller(distinct.shape[i], 1);
  nest_add(&kernel->index_only, &distinct);
  nest_simplify(&kernel->index_only, false);
  share_work(device, kernel);
  return OG_OK;
}
