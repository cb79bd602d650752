/* The "draw" kernel of ops.Draw, for float32. One pass sums a row's weights in buckets of their
 * leading bits. Only the buckets in which top-k, top-p and the draw end are then sorted. */
#include <math.h>
#include <string.h>

#include "nest.h"
#include "sorting.h"
#include "threads.h"

enum { WEIGHTS, UNIFORM, K, P, TOKEN, SHARE, WORKSPACE };
enum { KEY_BITS = 31, MOST_BUCKET_BITS = 13, WEIGHTS_PER_BUCKET = 8, INFINITY_BITS = 0x7f800000 };

typedef struct {
  og_kernel base;
  int threads, shift;
  int64_t length, lines, buckets, scratch_bytes;
  nest loops;
} draw_kernel;

typedef struct {
  const draw_kernel *kernel;
  void *const *pointers;
} draw_job;

typedef struct {
  int64_t count;
  double mass;
} amount;

typedef struct {
  const draw_kernel *kernel;
  tile_view weights;
  amount *buckets;
  sort_entry *room, *members; /* of `sorted_bucket`, in order */
  int64_t sorted_bucket;
} ranking;

static inline float weight_at(tile_view weights, int64_t index) {
  return *(const float *)(weights.data + index * weights.column);
}

/* It rises as the weight falls. Every NaN gives 0. */
static inline uint32_t key_at(tile_view weights, int64_t index) {
  const uint32_t bits = *(const uint32_t *)(weights.data + index * weights.column) & INT32_MAX;
  return bits > INFINITY_BITS ? 0 : INT32_MAX - bits;
}

/* Returns the sum of all weights. */
static double fill_buckets(const ranking *row) {
  const int64_t length = row->kernel->length;
  const int shift = row->kernel->shift;
  const tile_view weights = row->weights;
  amount *buckets = memset(row->buckets, 0, (size_t)row->kernel->buckets * sizeof(amount));
  for (int64_t i = 0; i < length; i++) {
    amount *bucket = &buckets[key_at(weights, i) >> shift];
    bucket->count++;
    bucket->mass += weight_at(weights, i);
  }
  double mass = 0;
  for (int64_t bucket = 0; bucket < row->kernel->buckets; bucket++) mass += buckets[bucket].mass;
  return mass;
}

static void sort_bucket(ranking *row, int64_t bucket) {
  if (bucket == row->sorted_bucket) return;
  const int64_t members = row->buckets[bucket].count, length = row->kernel->length;
  const int shift = row->kernel->shift;
  const tile_view weights = row->weights;
  sort_entry *room = row->room;
  for (int64_t i = 0, found = 0; found < members && i < length; i++) {
    const uint32_t key = key_at(weights, i);
    if (key >> shift == bucket) room[found++] = (sort_entry){key, i};
  }
  row->members = sort_entries(room, members);
  row->sorted_bucket = bucket;
}

static inline bool stays_below(amount sum, amount limit) {
  return sum.count < limit.count && sum.mass < limit.mass;
}

/* Adds up weights in falling order until either limit is reached, and gives the last one's index.
 * The limit's count is from 1 to the row's length. */
static int64_t advance_to(ranking *row, amount limit, amount *sum) {
  int64_t bucket = 0;
  for (*sum = (amount){0, 0};; bucket++) {
    const amount own = row->buckets[bucket], next = {sum->count + own.count, sum->mass + own.mass};
    if (own.count && !stays_below(next, limit)) break;
    *sum = next;
  }
  sort_bucket(row, bucket);
  const sort_entry *member = row->members, *last = member + row->buckets[bucket].count - 1;
  for (;; member++) {
    sum->count++;
    sum->mass += weight_at(row->weights, member->index);
    /* Rounding may leave the sum just short, which must not lead on to a weight of 0. */
    if (member == last || member[1].key == INT32_MAX || !stays_below(*sum, limit))
      return member->index;
  }
}

static void run_draw_task(const void *argument, int64_t line, int thread) {
  const draw_job *job = argument;
  const draw_kernel *kernel = job->kernel;
  const int64_t rows = nest_rows(&kernel->loops);
  tile_view views[WORKSPACE];
  nest_views(&kernel->loops, job->pointers, line / rows, line % rows, 0, views);
  amount *buckets = (amount *)((char *)job->pointers[WORKSPACE] + thread * kernel->scratch_bytes);
  ranking row = {kernel, views[WEIGHTS], buckets, (sort_entry *)(buckets + kernel->buckets), NULL,
                 -1};
  const int64_t k = *(const int64_t *)views[K].data;
  const float p = *(const float *)views[P].data, uniform = *(const float *)views[UNIFORM].data;

  amount kept = {kernel->length, fill_buckets(&row)}, passed;
  if (k >= 1 && k < kept.count) advance_to(&row, (amount){k, INFINITY}, &kept);
  if (!(p >= 1)) advance_to(&row, (amount){kept.count, p * (float)kept.mass}, &kept);
  const double beyond = nextafter(uniform * (float)kept.mass, INFINITY);
  const amount limit = {kept.count, beyond > kept.mass ? kept.mass : beyond};
  const int64_t token = *(int64_t *)views[TOKEN].data = advance_to(&row, limit, &passed);
  *(float *)views[SHARE].data = weight_at(row.weights, token) / (float)kept.mass;
}

static og_status launch_draw(const og_kernel *kernel, void *binding, og_stream *stream,
                             int32_t step) {
  (void)stream, (void)step;
  const draw_job job = {(const draw_kernel *)kernel, binding};
  run_tasks(run_draw_task, &job, job.kernel->lines, job.kernel->threads);
  return OG_OK;
}

og_status setup_draw(const og_device *device, const og_node *node, og_kernel **made) {
  og_status status = og_new_kernel(sizeof(draw_kernel), launch_draw, made);
  if (status != OG_OK) return status;
  draw_kernel *kernel = (draw_kernel *)*made;
  for (int k = 0; k < WORKSPACE; k++) nest_add(&kernel->loops, &node->descs[k]);
  nest_simplify(&kernel->loops, true);
  kernel->length = nest_columns(&kernel->loops);
  kernel->lines = nest_planes(&kernel->loops) * nest_rows(&kernel->loops);
  int bits = 0;
  while (bits < MOST_BUCKET_BITS && WEIGHTS_PER_BUCKET << bits < kernel->length) bits++;
  kernel->buckets = 1 << bits;
  kernel->shift = KEY_BITS - bits;
  const double cycles = 10 * (double)kernel->lines * (double)kernel->length;
  kernel->threads = (int)smaller(threads_for(device, cycles), kernel->lines);
  kernel->scratch_bytes = round_up(
      kernel->buckets * (int64_t)sizeof(amount) + 2 * kernel->length * (int64_t)sizeof(sort_entry),
      CACHE_LINE);
  kernel->base.workspace_bytes = (uint64_t)(kernel->threads * kernel->scratch_bytes);
  return OG_OK;
}
