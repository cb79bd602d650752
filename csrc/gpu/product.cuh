// A float32 product of which a block computes one tile, with all its threads sharing the depth.
//
// A thread sums a slice of the depth for one pack of columns, in a group of rows that have the same
// b. The slices meet in the threads' first registers, and the program goes on from their total.
#ifndef OPGRAPH_GPU_PRODUCT_CUH
#define OPGRAPH_GPU_PRODUCT_CUH

#include "thread.cuh"

namespace gpu {

// One thread adds up to 8 slices between two barriers.
constexpr int kSlicesShift = 3;

// Of the `count` elements that exist; the others are 0.
template <bool IS_ALIGNED, typename Bits>
DEVICE Pack<Bits> read_pack(const Bits *from, int stride, int count) {
  Pack<Bits> bits = {};
  if constexpr (IS_ALIGNED) {
    if (count > 0) bits = *reinterpret_cast<const Pack<Bits> *>(from);
  } else {
    EACH(i, kPack) if (i < count) bits.at[i] = from[i * stride];
  }
  return bits;
}

// A step takes a pack of the depth. Surplus rows and columns repeat the last one.
template <int ROWS, Reading READING, typename Bits>
DEVICE void sum_slice(const Thread<uint32_t> &thread, int row, int slice, Pack<float> *sums) {
  constexpr int kSteps = READING == ELEMENTS ? 1 : ROWS == 1 ? 4 : 2; // whose loads go out together
  constexpr bool kIsAligned = READING != ELEMENTS;
  const MapArguments &given = thread.given;
  const ProductArguments &product = given.product;
  const int depth = int(product.depth), jump = kPack << product.slice_shift;
  const int a_step = kIsAligned ? 1 : int(product.depth_strides[0]);
  const int b_step = READING == DEPTH_PACKS ? 1 : int(product.depth_strides[1]);
  const int column_step = thread.column_stride(1);
  const int last_row = int(given.rows) - 1 - row;
  const int last_column = int(given.columns) - 1 - thread.column;
  const float *a = static_cast<const float *>(given.operands[0].data) + thread.row_offset(0, row);
  const Bits *b = static_cast<const Bits *>(given.operands[1].data) +
                  (thread.row_offset(1, row) + thread.column * column_step);
#pragma unroll 1
  for (int start = slice * kPack; start < depth; start += kSteps * jump) {
    Pack<float> left[kSteps][ROWS];
    Pack<Bits> right[kSteps][kPack];
    EACH(step, kSteps) {
      const int count = depth - start - step * jump, k = count > 0 ? depth - count : 0;
      EACH(r, ROWS) {
        const float *from = a + (smaller(r, last_row) * product.row_stride + k * a_step);
        left[step][r] = read_pack<kIsAligned>(from, a_step, count);
      }
      EACH(i, kPack) {
        const int beside =
            READING == COLUMN_PACKS ? i * b_step : smaller(i, last_column) * column_step;
        right[step][i] = read_pack<kIsAligned>(b + (k * b_step + beside), b_step, count);
      }
    }
    EACH(step, kSteps) EACH(k, kPack) {
      uint32_t words[kPack];
      EACH(i, kPack) {
        words[i] = READING == COLUMN_PACKS ? right[step][k].at[i] : right[step][i].at[k];
      }
      if constexpr (sizeof(Bits) == 2)
        widen(words, product.b_dtype == OG_FLOAT16 ? OG_FLOAT16 : OG_BFLOAT16);
      EACH(r, ROWS) EACH(i, kPack) {
        sums[r].at[i] = math::fma(left[step][r].at[k], as_number<float>(words[i]), sums[r].at[i]);
      }
    }
  }
}

// Leaves the slices' sums as [slice][row of the tile][lane].
template <int ROWS>
DEVICE void sum_slices(const Thread<uint32_t> &thread, Pack<float> *slices) {
  const MapArguments &given = thread.given;
  const int position = int(threadIdx.x >> given.lane_shift) * ROWS;
  const int slice = position >> given.row_shift;
  const int row = thread.first_row + position - (slice << given.row_shift);
  Pack<float> sums[ROWS] = {};
  const auto sum_as = [&](auto zero) INLINED {
    using Bits = decltype(zero);
    const Reading reading = given.product.reading;
    if (reading == COLUMN_PACKS) sum_slice<ROWS, COLUMN_PACKS, Bits>(thread, row, slice, sums);
    else if (reading == DEPTH_PACKS) sum_slice<ROWS, DEPTH_PACKS, Bits>(thread, row, slice, sums);
    else sum_slice<ROWS, ELEMENTS, Bits>(thread, row, slice, sums);
  };
  if (row < int(given.rows) && thread.column < int(given.columns)) {
    if (given.product.b_dtype == OG_FLOAT32) sum_as(uint32_t(0));
    else sum_as(uint16_t(0));
  }
  EACH(r, ROWS) slices[((position + r) << given.lane_shift) + thread.lane()] = sums[r];
}

// Into register 0 of the tile's threads. The order is fixed, and so is the result.
DEVICE void multiply_together(const Thread<uint32_t> &thread) {
  const MapArguments &given = thread.given;
  Pack<float> *const slices = reinterpret_cast<Pack<float> *>(&thread.held(0, 0)) - threadIdx.x;
  if (given.product.group_rows == 1) sum_slices<1>(thread, slices);
  else sum_slices<kGroupRows>(thread, slices);
#pragma unroll 1
  for (int shift = given.product.slice_shift; shift > 0; shift -= kSlicesShift) {
    __syncthreads();
    const int merged = smaller(shift, kSlicesShift);
    const unsigned survivors = 1u << (given.lane_shift + given.row_shift + shift - merged);
    if (threadIdx.x >= survivors) continue;
    Pack<float> total = {};
    EACH(other, 1 << kSlicesShift) if (other < 1 << merged) {
      const Pack<float> part = slices[threadIdx.x + other * survivors];
      EACH(i, kPack) total.at[i] += part.at[i];
    }
    slices[threadIdx.x] = total;
  }
}

} // namespace gpu

#endif
