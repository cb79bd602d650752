/* The "map" kernel: a fused program over tiles of its operands. Copies and reductions are maps.
 * Rows lie along the attribute "axis", which counts from the end and is -1 by default. */
#include <stdlib.h>

#include "program.h"
#include "threads.h"

enum {
  PREFETCHED_BYTES = 256 << 10, /* of one operand: from here on they no longer share L2 */
  UNCACHED_BYTES = 16 << 20,
  STREAM_AHEAD_BYTES = 1536,
  COST_TO_HIDE_PREFETCHES = 8, /* in a lighter chain, those from a cache lose more than they gain */
  EVEN_COLUMNS = 128,          /* a whole number of bundles */
  SCRATCH_BYTES = 16 << 10,    /* leaves half of L1 to the operands */
  TRANSPOSED_SIDE = 32,
  STREAMED_TILE_ELEMENTS = 16 * TILE_ELEMENTS,
  STREAMED_TRANSPOSED_ROWS = 256,
  STRIDED_REDUCTION_ROWS = 1024,
  TINY_PLANE_ELEMENTS = 128,
  FEWEST_WHOLE_ROWS = 3,
  TASKS_PER_THREAD = 16,
  SMALLEST_TASK_CYCLES = 8000,
};

typedef struct {
  og_kernel base;
  program program;
  int threads;
  bool writes_uncached;
  int64_t tile_rows, tile_columns;
  int64_t row_tiles, column_tiles, tiles;
  int64_t tasks;
  int64_t scratch_bytes;
  nest loops;
  instruction code[];
} map_kernel;

typedef struct {
  const map_kernel *kernel;
  void *const *pointers;
} map_job;

static void run_map_task(const void *argument, int64_t task, int thread) {
  const map_job *job = argument;
  const map_kernel *map = job->kernel;
  const nest *loops = &map->loops;
  char *scratch = (char *)job->pointers[loops->operands] + thread * map->scratch_bytes;
  tile_view views[MAX_REGISTERS];
  int64_t tile = map->tiles * task / map->tasks, end = map->tiles * (task + 1) / map->tasks;
  int64_t column = tile % map->column_tiles * map->tile_columns;
  int64_t row = tile / map->column_tiles % map->row_tiles * map->tile_rows;
  nest_plane plane;
  nest_find_plane(loops, tile / map->column_tiles / map->row_tiles, &plane);
  for (; tile < end; tile++) {
    nest_views_in(loops, job->pointers, &plane, row, column, views);
    program_run(&map->program, smaller(map->tile_rows, nest_rows(loops) - row),
                smaller(map->tile_columns, nest_columns(loops) - column), views, scratch);
    if ((column += map->tile_columns) < nest_columns(loops)) continue;
    column = 0;
    if ((row += map->tile_rows) < nest_rows(loops)) continue;
    row = 0;
    nest_next_plane(loops, &plane);
  }
  if (map->writes_uncached) map->program.chains->publish();
}

static og_status launch_map(const og_kernel *kernel, void *binding, og_stream *stream,
                            int32_t step) {
  (void)stream, (void)step;
  const map_job job = {(const map_kernel *)kernel, binding};
  run_tasks(run_map_task, &job, job.kernel->tasks, job.kernel->threads);
  return OG_OK;
}

static og_status launch_one_tile(const og_kernel *kernel, void *binding, og_stream *stream,
                                 int32_t step) {
  (void)stream, (void)step;
  const map_kernel *map = (const map_kernel *)kernel;
  void *const *pointers = binding;
  tile_view views[MAX_REGISTERS];
  nest_first_views(&map->loops, pointers, views);
  program_run(&map->program, map->tile_rows, map->tile_columns, views,
              pointers[map->loops.operands]);
  return OG_OK;
}

/* If an operand's neighbours in memory lie along another axis than the columns, make that axis
 * the rows, so that a tile uses whole cache lines of it. */
static bool face_transposed_operand(nest *loops) {
  const int columns = loops->rank - 1;
  for (int k = 0; k < loops->operands; k++) {
    int nearest = columns;
    for (int axis = 0; axis < columns; axis++) {
      int64_t stride = llabs(loops->strides[axis][k]);
      if (stride && stride < llabs(loops->strides[nearest][k])) nearest = axis;
    }
    if (nearest != columns) {
      nest_move(loops, nearest, columns - 1);
      return true;
    }
  }
  return false;
}

/* Each plane costs a call for each instruction, so a tiny one takes its rows from a longer axis. */
static void lengthen_rows(nest *loops) {
  const int outer = loops->rank - 3;
  if (outer >= 0 && nest_rows(loops) * nest_columns(loops) < TINY_PLANE_ELEMENTS &&
      loops->shape[outer] > nest_rows(loops))
    nest_move(loops, outer, outer + 1);
}

static int64_t element_count(const nest *loops) {
  return nest_planes(loops) * nest_rows(loops) * nest_columns(loops);
}

/* Whether one instruction or one chain does everything. */
static bool takes_one_pass(const map_kernel *map) {
  const int64_t *strides = map->loops.strides[map->loops.rank - 1];
  bool is_chained = program_is_one_chain(&map->program);
  for (int k = 0; k < map->loops.operands; k++) is_chained &= !(strides[k] & ~4);
  return is_chained || map->program.length == 1;
}

/* In one pass, nothing has to stay in L1, so tiles can be larger. They still leave several for
 * each thread. */
static int64_t elements_a_tile(map_kernel *map, int threads) {
  const int64_t share = element_count(&map->loops) / (threads > 1 ? 4 * threads : 1);
  const int64_t scratch = program_reserve(&map->program, 1, TILE_ELEMENTS) / TILE_ELEMENTS;
  const int64_t most = takes_one_pass(map) ? STREAMED_TILE_ELEMENTS * 4 / larger(scratch, 4)
                                           : SCRATCH_BYTES / larger(scratch, 2);
  return larger(smaller(most, share) / TILE_ELEMENTS, 1) * TILE_ELEMENTS;
}

/* A size near `part` that cuts `total` into equal shares for the threads, if the parts are so few
 * that one more for some would show. */
static int64_t even_part(int64_t total, int64_t part, int threads) {
  const int64_t fewest = total / part / threads;
  if (threads < 2 || fewest < 3 || fewest > TASKS_PER_THREAD) return part;
  int64_t best = fewest;
  for (int64_t each = fewest + 1; each <= 2 * fewest; each++)
    if (round_up(total, each * threads) + total / 50 < round_up(total, best * threads)) best = each;
  return divide_up(total, best * threads);
}

static void choose_tiles(map_kernel *map, int threads) {
  const bool transposed = face_transposed_operand(&map->loops);
  if (!transposed) lengthen_rows(&map->loops);
  const int64_t rows = nest_rows(&map->loops), columns = nest_columns(&map->loops);
  const int64_t elements = elements_a_tile(map, threads);
  const int64_t side =
      larger(TRANSPOSED_SIDE, STREAMED_TRANSPOSED_ROWS * elements / STREAMED_TILE_ELEMENTS);
  int64_t width = columns;
  if (!map->program.needs_whole_rows)
    width = smaller(columns, transposed ? elements / larger(smaller(rows, side), 1) /
                                              TRANSPOSED_SIDE * TRANSPOSED_SIDE
                                        : elements);
  /* Equal parts leave no short one at the end of each row. */
  if (!transposed && width < columns)
    width = round_up(divide_up(columns, (columns + width / 2) / width), EVEN_COLUMNS);
  const bool is_flat = !transposed && nest_planes(&map->loops) == 1;
  if (is_flat && rows == 1 && width < columns)
    width = round_up(even_part(columns, width, threads), EVEN_COLUMNS);
  width = smaller(width, columns);
  int64_t height = elements / larger(width, 1);
  /* A row's statistic takes many dependent steps, so several rows take them together. */
  if (map->program.needs_whole_rows && height > 0) height = larger(height, FEWEST_WHOLE_ROWS);
  if (transposed && map->program.needs_whole_rows && !map->program.has_wide_scratch) {
    const int64_t cuts = divide_up(threads, larger(nest_planes(&map->loops), 1));
    height = smaller(STRIDED_REDUCTION_ROWS, round_up(divide_up(rows, cuts), TRANSPOSED_SIDE));
  }
  if (is_flat && width == columns && height > 0) height = even_part(rows, height, threads);
  map->tile_columns = width;
  map->tile_rows = larger(1, smaller(rows, height));
  map->row_tiles = divide_up(rows, map->tile_rows);
  map->column_tiles = width ? divide_up(columns, width) : 1;
  map->tiles = nest_planes(&map->loops) * map->row_tiles * map->column_tiles;
}

/* With several passes over a tile, the first would wait for memory and the others leave it idle.
 * One pass is a steady stream, which the hardware follows unless it comes from main memory. */
static void stream_large_operands(map_kernel *map, const og_node *node) {
  const nest *loops = &map->loops;
  const int64_t *rows = loops->strides[loops->rank - 2], *columns = loops->strides[loops->rank - 1];
  const int64_t bytes = element_count(loops) * 4;
  const bool is_one_pass = program_is_one_chain(&map->program);
  const bool is_in_memory = bytes >= UNCACHED_BYTES / 2;
  if (!is_in_memory && (is_one_pass || bytes < PREFETCHED_BYTES)) return;
  for (int k = 0; k < loops->operands; k++) {
    if (columns[k] != 4 || (rows[k] == 0 && nest_rows(loops) > 1)) continue;
    const bool has_long_rows = map->tile_columns >= TILE_ELEMENTS / 4;
    const int64_t next_tile =
        map->column_tiles > 1 ? map->tile_columns * 4 : map->tile_rows * rows[k];
    if (k >= node->input_count && bytes >= UNCACHED_BYTES && has_long_rows &&
        program_write_uncached(&map->program, k))
      map->writes_uncached = true;
    else
      program_prefetch(&map->program, k, is_one_pass ? STREAM_AHEAD_BYTES : next_tile,
                       is_in_memory ? 1 : COST_TO_HIDE_PREFETCHES);
  }
}

og_status setup_map(const og_device *device, const og_node *node, og_kernel **kernel) {
  const int operands = node->input_count + node->output_count;
  if (operands > MAX_OPERANDS)
    return og_fail(OG_FAILED, "expected at most %d operands", MAX_OPERANDS);
  og_status status = og_new_kernel(sizeof(map_kernel) + program_bytes(node), launch_map, kernel);
  if (status != OG_OK) return status;
  map_kernel *map = (map_kernel *)*kernel;
  status = program_load(&map->program, device->isa, node, operands, map->code);
  if (status != OG_OK) return status;
  for (int k = 0; k < operands; k++) nest_add(&map->loops, &node->descs[k]);
  nest_run_along(&map->loops, og_integer(node->attributes, "axis", -1));
  nest_simplify(&map->loops, map->program.needs_whole_rows);
  choose_tiles(map, device->threads);
  stream_large_operands(map, node);

  const double elements = (double)element_count(&map->loops);
  const double cycles = elements / 8 * (map->program.cost + operands);
  map->threads = (int)smaller(threads_for(device, cycles), map->tiles);
  map->tasks = smaller((int64_t)(cycles / SMALLEST_TASK_CYCLES), map->threads * TASKS_PER_THREAD);
  map->tasks = map->threads < 2 ? 1 : smaller(round_up(map->tasks, map->threads), map->tiles);
  map->scratch_bytes = program_reserve(&map->program, map->tile_rows, map->tile_columns);
  map->scratch_bytes += scratch_gap(map->threads, map->scratch_bytes);
  map->base.workspace_bytes = (uint64_t)(map->threads * map->scratch_bytes);
  if (map->tiles == 1 && !map->writes_uncached) map->base.launch = launch_one_tile;
  return OG_OK;
}
