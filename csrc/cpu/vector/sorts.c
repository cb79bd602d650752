/* Sorting short rows side by side, one in each lane. A fixed network of exchanges then needs
 * neither branches nor shuffles. To sort indices, each key ends with its index. */
#include "simd.h"

#include "../cpu.h"
#include "../sorting.h"
#include "copies.h"

enum { MOST_INSERTED = 16, INDEX_BITS = 12 };
_Static_assert(LONGEST_NETWORK_ROW <= 1 << INDEX_BITS, "room for each index");

/* `line` is how many vectors hold one key of every row: one of floats, or two of int64. */
INLINE void exchange(bits *low, bits *high, int line) {
  UNROLLED(v, line) {
    const bits a = low[v], b = high[v], difference = (a ^ b) & (bits)((int64v)a > (int64v)b);
    low[v] = line == 1 ? (bits)min_or_second((float32v)a, (float32v)b) : a ^ difference;
    high[v] = line == 1 ? (bits)max_or_second((float32v)a, (float32v)b) : b ^ difference;
  }
}

/* Batcher's merge exchange, which takes any length. */
INLINE void sort_by_network(bits *keys, int64_t length, int line) {
  int64_t top = 1;
  while (2 * top < length) top *= 2;
  for (int64_t bit = top; bit > 0; bit /= 2)
    for (int64_t span = 2 * top, distance = bit, wanted = 0; span > bit;
         span /= 2, distance = span - bit, wanted = bit)
      /* Each place whose `bit` is as `wanted`. */
      for (int64_t n = 0, place = wanted; place + distance < length;
           n++, place = n + (n & -bit) + wanted)
        exchange(keys + place * line, keys + (place + distance) * line, line);
}

#include "long_sort.h"

/* Each key passes through the first `kept`, and leaves behind what is smaller. */
static void select_by_insertion(bits *keys, int64_t length, int64_t kept) {
  for (int64_t j = 1; j < length; j++) {
    bits item[2] = {keys[2 * j], keys[2 * j + 1]};
    for (int64_t place = 0; place < smaller(j, kept); place++) exchange(keys + 2 * place, item, 2);
    if (j < kept) keys[2 * j] = item[0], keys[2 * j + 1] = item[1];
  }
}

/* Between a value's bits and an integer that compares as it does, in either direction. */
INLINE bits in_order(bits x, og_dtype dtype) {
  if (dtype == OG_FLOAT32) return x ^ (x >> 31 & INT32_MAX);
  if (dtype == OG_FLOAT64) return x ^ (bits)(((int64v)x < 0) & INT64_MAX);
  return dtype == OG_UINT64 ? (bits)((int64v)x ^ INT64_MIN) : x;
}

/* NaN and -0 equal numbers with other bits, so their order in the row would be lost. */
INLINE bits needs_index(bits x, og_dtype dtype) {
  if (dtype == OG_FLOAT32) return ((float32v)x != (float32v)x) | (x == INT32_MIN);
  if (dtype == OG_FLOAT64) return (bits)(((float64v)x != (float64v)x) | ((int64v)x == INT64_MIN));
  return (bits){0};
}

/* From values to keys, and back. Fails if a value needs its index. */
static bool swap_values_and_keys(const sort_request *request, bits *keys, int64_t count,
                                 bool to_keys) {
  const og_dtype dtype = request->dtype;
  const int32 inversion = !request->descending ? 0 : dtype == OG_FLOAT32 ? INT32_MIN : -1;
  bits is_refused = {0};
  for (int64_t v = 0; v < count; v++) {
    const bits x = keys[v];
    is_refused |= needs_index(x, dtype);
    if (dtype == OG_FLOAT32) keys[v] = x ^ inversion;
    else keys[v] = to_keys ? in_order(x, dtype) ^ inversion : in_order(x ^ inversion, dtype);
  }
  return !any_lane(is_refused);
}

static bool sort_values(const sort_request *request, bits *keys) {
  const int64_t count = request->length * (request->dtype == OG_FLOAT32 ? 1 : 2);
  if (!swap_values_and_keys(request, keys, count, true)) return false;
  if (request->dtype == OG_FLOAT32) sort_by_network(keys, request->length, 1);
  else sort_by_network(keys, request->length, 2);
  swap_values_and_keys(request, keys, count, false);
  return true;
}

static bool sort_one_row(const sort_request *request, const tile_view *views, bits *keys) {
  const int64_t length = request->length;
  int64_t count = 2;
  while (count * LANES < length) count *= 2;
  copy_tile(4, 1, length, (tile_view){(char *)keys, 0, 4}, views[0]);
  const float last = request->descending ? -INFINITY : INFINITY;
  for (int64_t j = length; j < count * LANES; j++) ((float *)keys)[j] = last;
  if (!swap_values_and_keys(request, keys, count, true)) return false;
  sort_across_lanes(keys, count);
  swap_values_and_keys(request, keys, count, false);
  const tile_view to = {views[1].data, count * views[1].column, views[1].column};
  const tile_view from = {(char *)keys, 4, VECTOR_BYTES};
  const int64_t full = length / count;
  copy_tile(4, full, count, to, from);
  copy_tile(4, 1, length % count, from_element(to, full, 0), from_element(from, full, 0));
  return true;
}

/* In place, and so from the end. */
static void widen_float32_keys(const sort_request *request, bits *keys) {
  typedef int64 whole_line __attribute__((vector_size(2 * VECTOR_BYTES), aligned(VECTOR_BYTES)));
  const int32 inversion = -request->descending;
  for (int64_t j = request->length - 1; j >= 0; j--) {
    const float32v x = (float32v)keys[j] + 0.0f; /* which turns -0 into 0 */
    const bits key = SELECT(x == x, in_order((bits)x, OG_FLOAT32), (bits){0} + INT32_MAX);
    *(whole_line *)(keys + 2 * j) =
        __builtin_convertvector(key ^ inversion, whole_line) << INDEX_BITS | j;
  }
}

/* Fails unless every integer leaves room for an index. */
static bool widen_integer_keys(const sort_request *request, int64v *keys) {
  const int64 inversion = -request->descending, limit = INT64_C(1) << (63 - INDEX_BITS);
  const int64 offset = request->dtype == OG_UINT64 ? 0 : limit;
  int64v spread = {0};
  for (int64_t v = 0; v < 2 * request->length; v++) {
    const int64v positive = keys[v] + offset;
    spread |= positive;
    keys[v] = ((positive - limit) ^ inversion) << INDEX_BITS | v / 2;
  }
  return !any_lane((bits)((spread & -2 * limit) != 0));
}

static bool sort_indices(const sort_request *request, bits *keys) {
  if (request->dtype == OG_FLOAT32) widen_float32_keys(request, keys);
  else if (request->dtype == OG_FLOAT64 || !widen_integer_keys(request, (int64v *)keys))
    return false;
  if (request->kept <= MOST_INSERTED) select_by_insertion(keys, request->length, request->kept);
  else sort_by_network(keys, request->length, 2);
  for (int64_t v = 0; v < 2 * request->kept; v++) ((int64v *)keys)[v] &= (1 << INDEX_BITS) - 1;
  return true;
}

bool WITH_ISA(sort_together)(const sort_request *request, int64_t rows, const tile_view *views,
                             char *scratch) {
  const int size = og_dtype_size(request->dtype), result_size = request->gives_values ? size : 8;
  if (request->takes_one_row) return sort_one_row(request, views, (bits *)scratch);
  if (rows < LANES) memset(scratch, 0, (size_t)(request->length * LANES * size));
  copy_tile(size, rows, request->length, (tile_view){scratch, size, LANES * size}, views[0]);
  if (!(request->gives_values ? sort_values : sort_indices)(request, (bits *)scratch)) return false;
  copy_tile(result_size, rows, request->kept, views[1],
            (tile_view){scratch, result_size, LANES * result_size});
  return true;
}
