/* A bitonic sort of one long row of floats, none of them NaN or -0. Each lane holds a run of its
 * own, so only the last few merges move anything between lanes. Counts are powers of two. */

enum { SORTED_BY_NETWORK = 32, MERGED_IN_CACHE = 16384 / VECTOR_BYTES, STAGES_A_PASS = 3 };

/* The stages from `stride` * 2^(stages - 1) down to `stride`, in registers. */
INLINE void exchange_in_stages(bits *keys, int64_t count, int64_t stride, int stages) {
  for (bits *block = keys; block < keys + count; block += stride << stages)
    for (bits *first = block; first < block + stride; first++) {
      bits held[1 << STAGES_A_PASS];
      UNROLLED(i, 1 << stages) held[i] = first[i * stride];
      UNROLLED(stage, stages)
        UNROLLED(i, 1 << stages) {
          const int distance = 1 << (stages - 1 - stage);
          if (!(i & distance)) exchange(held + i, held + i + distance, 1);
        }
      UNROLLED(i, 1 << stages) first[i * stride] = held[i];
    }
}

/* Sorts each lane of each `run` vectors, which are bitonic. */
static void merge_runs(bits *keys, int64_t count, int64_t run) {
  while (run > 1) {
    const int stages = (__builtin_ctzll((uint64_t)run) - 1) % STAGES_A_PASS + 1;
    run >>= stages;
    if (stages == 3) exchange_in_stages(keys, count, run, 3);
    else if (stages == 2) exchange_in_stages(keys, count, run, 2);
    else exchange_in_stages(keys, count, run, 1);
    if (count <= MERGED_IN_CACHE) continue;
    for (int64_t part = larger(run, MERGED_IN_CACHE), i = 0; i < count; i += part)
      merge_runs(keys + i, part, run);
    return;
  }
}

static void sort_each_lane(bits *keys, int64_t count) {
  if (count <= SORTED_BY_NETWORK) {
    sort_by_network(keys, count, 1);
    return;
  }
  sort_each_lane(keys, count / 2);
  sort_each_lane(keys + count / 2, count / 2);
  for (int64_t i = 0; i < count / 2; i++) exchange(keys + i, keys + count - 1 - i, 1);
  merge_runs(keys, count, count / 2);
}

/* Of each lane of `x` and its partner in `other`, the larger if the lane's number has `bit`. */
INLINE bits exchanged_with(bits x, bits other, int partner, int bit) {
  bits is_upper = {0};
  UNROLLED(lane, LANES) is_upper[lane] = lane & bit ? -1 : 0;
  other = swap_lanes(other, partner);
  exchange(&x, &other, 1);
  return SELECT(is_upper, other, x);
}

/* Afterwards the order goes down the first lane, then down the second, and so on. */
static void sort_across_lanes(bits *keys, int64_t count) {
  sort_each_lane(keys, count);
  UNROLLED(level, __builtin_ctz(LANES)) {
    const int bit = 1 << level;
    for (int64_t i = 0; i < count / 2; i++) {
      bits *ends[] = {keys + i, keys + count - 1 - i}, held[2];
      UNROLLED(k, 2) held[k] = exchanged_with(*ends[k], *ends[1 - k], 2 * bit - 1, bit);
      UNROLLED(k, 2) {
        UNROLLED(step, level)
          held[k] = exchanged_with(held[k], held[k], bit >> (step + 1), bit >> (step + 1));
        *ends[k] = held[k];
      }
    }
    merge_runs(keys, count, count);
  }
}
