// Choosing the tiles of product.cuh.
#include "domain.h"

namespace gpu {
namespace {

constexpr int kSectorBytes = 32;
constexpr int64_t kSquareLanes = 8;
// The terms that one thread adds in a row. More would gather error.
constexpr int64_t kLongestSlice = 256;

Reading reading_of(const Domain &domain, const ProductArguments &product) {
  const int64_t a_step = product.depth_strides[0], b_step = product.depth_strides[1];
  const bool has_whole_packs = product.depth % kPack == 0 && a_step == 1;
  if (!has_whole_packs || !domain.has_aligned_rows(0) || !domain.has_aligned_rows(1))
    return ELEMENTS;
  if (b_step == 1 && domain.columns.strides[1] % kPack == 0) return DEPTH_PACKS;
  const bool has_packs = domain.has_packs(1) && domain.columns.size % kPack == 0;
  return has_packs && b_step % kPack == 0 ? COLUMN_PACKS : ELEMENTS;
}

// Neighbouring rows form groups if no group then has two matrices of b.
int group_rows_of(const Nest &rows) {
  const Axis &inner = rows.back();
  const bool divides = rows.size() == 1 || inner.size % kGroupRows == 0;
  return inner.size > 1 && inner.strides[1] == 0 && divides ? kGroupRows : 1;
}

} // namespace

// A tile starts as large as a block can hold. Each halving then gives twice the slices, until the
// device has enough blocks or a slice is a single step.
bool tile_product(MapLaunch &launch, const Domain &domain, int registers, int64_t multiprocessors) {
  MapArguments &arguments = launch.arguments;
  ProductArguments &product = arguments.product;
  const int group_rows = group_rows_of(domain.rows);
  const Reading reading = reading_of(domain, product);
  const int64_t rows = arguments.rows, packs = divide_up(arguments.columns, kPack);
  const auto bytes_for = [&](int threads) {
    return shared_bytes_for(std::max(registers, group_rows), threads, sizeof(float));
  };
  int threads = bytes_for(kMaxThreads) <= kMaxSharedBytes ? kMaxThreads : kSmallBlock;
  if (bytes_for(threads) > kMaxSharedBytes || rows * packs == 0) return false;

  const int least_rows = log2_up(group_rows), all_rows = std::max(log2_up(rows), least_rows);
  const int pack_bytes = kPack * og_dtype_size(og_dtype(product.b_dtype));
  const int least_lanes = reading == DEPTH_PACKS ? 0 : log2_up(kSectorBytes / pack_bytes);
  int row_shift = std::min(all_rows, log2_up(threads) - log2_up(std::min(packs, kSquareLanes)));
  int lane_shift = std::min(log2_up(packs), log2_up(threads) - row_shift);
  const auto slices = [&] { return threads * group_rows >> (row_shift + lane_shift); };
  const auto chunks = [&] { return divide_up(packs, 1 << lane_shift); };
  const auto blocks = [&] { return divide_up(rows, 1 << row_shift) * chunks(); };
  const auto is_too_long = [&] { return product.depth > slices() * kLongestSlice; };
  while (is_too_long() || (blocks() < multiprocessors && product.depth > slices() * kPack)) {
    const bool is_tall = (1 << row_shift) >= (kPack << lane_shift) || lane_shift <= least_lanes;
    if (is_tall && row_shift > least_rows) row_shift--;
    else if (lane_shift > least_lanes) lane_shift--;
    else break;
  }
  if (is_too_long()) return false;
  const bool fits_small_block = 1 << (row_shift + lane_shift) <= kSmallBlock;
  if (fits_small_block && 2 * product.depth <= slices() * kPack) threads = kSmallBlock;

  product.group_rows = group_rows, product.row_stride = int32_t(domain.rows.back().strides[0]);
  product.slice_shift = log2_up(slices()), product.reading = reading;
  arguments.lane_shift = lane_shift, arguments.row_shift = row_shift;
  arguments.packs = 1, arguments.tiles_per_chunk = 1, arguments.chunks = Divider(chunks());
  launch.blocks = blocks(), launch.threads = threads, launch.shared_bytes = bytes_for(threads);
  return true;
}

} // namespace gpu
