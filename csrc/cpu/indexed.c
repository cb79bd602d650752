/* The "gather" (data, indices -> moved) and "scatter" (data, indices, moved -> data) kernels.
 * Attributes: "axis" of the data; "by_element", if the indices have the moved elements' shape; and
 * "combine", a tile function for a scatter to apply instead of replacing. */
#include <string.h>

#include "indices.h"
#include "program.h"
#include "threads.h"

enum { DATA, INDICES, MOVED, OPERANDS };

typedef struct {
  og_kernel base;
  bool scatters;
  tile_function combine;
  og_dtype index_type;
  int size;
  int threads;
  int64_t limit;       /* the size of the indexed axis */
  int64_t axis_stride; /* in bytes */
  int64_t lines, tasks;
  nest loops;      /* over the moved elements */
  nest index_only; /* over the indices, to check them before anything is written */
} indexed_kernel;

typedef struct {
  const indexed_kernel *kernel;
  void *pointers[OPERANDS];
} indexed_job;

static bool find_bad_index(const indexed_kernel *kernel, void *indices, int64_t *bad) {
  const nest *loops = &kernel->index_only;
  const int64_t planes = nest_planes(loops), columns = nest_columns(loops), limit = kernel->limit;
  const og_dtype type = kernel->index_type;
  for (int64_t plane = 0; plane < planes; plane++) {
    tile_view view;
    nest_views(loops, &indices, plane, 0, 0, &view);
    for (int64_t i = 0; i < nest_rows(loops); i++, view.data += view.row)
      for (int64_t j = 0; j < columns; j++) {
        const int64_t index = read_index(view.data + j * view.column, type);
        if (!is_outside(index, limit)) continue;
        *bad = index;
        return true;
      }
  }
  return false;
}

static inline int64_t offset_of(int64_t index, int64_t limit, int64_t stride) {
  return (index < 0 ? index + limit : index) * stride;
}

static inline char *locate(const indexed_kernel *kernel, char *data, const char *index_at) {
  return data +
         offset_of(read_index(index_at, kernel->index_type), kernel->limit, kernel->axis_stride);
}

/* Inlined with a constant size, which turns memcpy into one instruction. The kernel's fields are
 * read once, as the compiler must assume that any store changes them. */
static inline __attribute__((always_inline)) void move_elements(const indexed_kernel *kernel,
                                                                const tile_view *views,
                                                                int64_t columns, size_t size) {
  const tile_view data = views[DATA], indices = views[INDICES], moved = views[MOVED];
  const int64_t limit = kernel->limit, stride = kernel->axis_stride;
  const og_dtype type = kernel->index_type;
  const bool scatters = kernel->scatters;
  for (int64_t j = 0; j < columns; j++) {
    const int64_t index = read_index(indices.data + j * indices.column, type);
    char *at = data.data + j * data.column + offset_of(index, limit, stride);
    char *other = moved.data + j * moved.column;
    memcpy(scatters ? at : other, scatters ? other : at, size);
  }
}

static void combine_line(const indexed_kernel *kernel, const tile_view *views, int64_t columns) {
  const tile_view data = views[DATA], indices = views[INDICES], moved = views[MOVED];
  const int64_t run = indices.column == 0 && data.column != 0 ? columns : 1;
  for (int64_t j = 0; j < columns; j += run) {
    char *at = locate(kernel, data.data + j * data.column, indices.data + j * indices.column);
    const tile_view target = {at, 0, data.column},
                    update = {moved.data + j * moved.column, 0, moved.column};
    kernel->combine(1, run, (const tile_view *[]){&target, &target, &update});
  }
}

static void move_line(const indexed_kernel *kernel, const tile_view *views, int64_t columns) {
  const tile_view data = views[DATA], indices = views[INDICES], moved = views[MOVED];
  const int size = kernel->size;
  if (indices.column == 0 && data.column == size && moved.column == size) {
    char *at = locate(kernel, data.data, indices.data);
    memcpy(kernel->scatters ? at : moved.data, kernel->scatters ? moved.data : at,
           (size_t)(columns * size));
  } else if (size == 4) move_elements(kernel, views, columns, 4);
  else if (size == 8) move_elements(kernel, views, columns, 8);
  else if (size == 2) move_elements(kernel, views, columns, 2);
  else move_elements(kernel, views, columns, 1);
}

static void run_indexed_task(const void *argument, int64_t task, int thread) {
  (void)thread;
  const indexed_job *job = argument;
  const indexed_kernel *kernel = job->kernel;
  const nest *loops = &kernel->loops;
  const int64_t rows = nest_rows(loops), end = kernel->lines * (task + 1) / kernel->tasks;
  for (int64_t line = kernel->lines * task / kernel->tasks; line < end;) {
    tile_view views[OPERANDS];
    nest_views(loops, job->pointers, line / rows, line % rows, 0, views);
    for (int64_t row = line % rows; row < rows && line < end; row++, line++) {
      (kernel->combine ? combine_line : move_line)(kernel, views, nest_columns(loops));
      for (int k = 0; k < OPERANDS; k++) views[k].data += views[k].row;
    }
  }
}

static og_status launch_indexed(const og_kernel *base, void *binding, og_stream *stream,
                                int32_t step) {
  const indexed_kernel *kernel = (const indexed_kernel *)base;
  void *const *pointers = binding;
  int64_t bad;
  if (find_bad_index(kernel, pointers[INDICES], &bad)) {
    *stream->fault = (og_fault){OG_INDEX_OUT_OF_RANGE, step, bad, kernel->limit};
    return OG_FAULTED;
  }
  const indexed_job job = {kernel, {pointers[DATA], pointers[INDICES], pointers[MOVED]}};
  run_tasks(run_indexed_task, &job, kernel->tasks, kernel->threads);
  return OG_OK;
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
  kernel->scatters = strcmp(node->op, "scatter") == 0;
  if (og_find_attribute(node->attributes, "combine") &&
      !(kernel->combine = named_function(device->isa, node, "combine")))
    return og_fail(OG_FAILED, "expected 'combine' to name a function");
  kernel->index_type = indices->dtype;
  kernel->size = og_dtype_size(data->dtype);
  kernel->limit = data->shape[axis];
  kernel->axis_stride = data->strides[axis] * kernel->size;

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

  const int64_t columns = nest_columns(&kernel->loops);
  kernel->lines = columns ? nest_planes(&kernel->loops) * nest_rows(&kernel->loops) : 0;
  /* A scatter runs in order, so that the last of two equal indices wins. */
  const double cycles = (double)kernel->lines * (20 + (double)(columns * kernel->size) / 8);
  kernel->threads = kernel->scatters ? 1 : threads_for(device, cycles);
  kernel->tasks = kernel->threads < 2 ? 1 : 4 * kernel->threads;
  return OG_OK;
}
