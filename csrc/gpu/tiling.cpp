// Spreading a program's domain over threads, blocks and launches.
#include <algorithm>

#include "domain.h"

namespace gpu {
namespace {

// With four lanes, the threads of a warp use whole sectors both along rows and across them.
constexpr int kCrossingLanes = 4;
constexpr int kRunLanes = 32;
// From here on, decoding fewer instructions is worth more than having more threads.
constexpr int64_t kManyPacks = 1 << 14;
// A chunk of a split row is worth a block from the first of these, and gathers error after the
// second. Every block reads all the parts of its rows, so their number is limited too.
constexpr int64_t kShortestChunk = 4, kLongestChunk = 128, kPartsPerLane = 64, kMostParts = 1024;
constexpr int64_t kBlocksPerMultiprocessor = 4;

// How a block covers its rows.
struct Tiling {
  Tiling(const Domain &domain, const Program &program, size_t word_bytes) {
    require_at_most(program.registers, kMaxRegisters, "registers");
    const int64_t rows = count_of(domain.rows);
    const int64_t row_packs = std::max<int64_t>(divide_up(domain.columns.size, kPack), 1);
    const auto bytes_for = [&](int packs, int threads) {
      return shared_bytes_for(program.registers * packs, threads, word_bytes);
    };
    const bool is_large = row_packs >= kCrossingLanes * kMaxPacks && rows * row_packs >= kManyPacks;
    const bool has_room = bytes_for(kMaxPacks, kSmallBlock) <= kMaxSharedBytes;
    const bool keeps_row = program.has(is_reduction) && row_packs > kMaxThreads &&
                           row_packs <= kMaxThreads * kMaxPacks &&
                           bytes_for(kMaxPacks, kMaxThreads) <= kMaxSharedBytes;
    packs = (is_large || keeps_row) && has_room && !program.has(is_product) ? kMaxPacks : 1;
    threads = rows * row_packs > kSmallBlock ? kMaxThreads : kSmallBlock;
    while (bytes_for(packs, threads) > kMaxSharedBytes) threads /= 2;
    shared_bytes = bytes_for(packs, threads);
    int64_t most_lanes = threads;
    if (domain.crosses_rows())
      most_lanes = std::max<int64_t>(kCrossingLanes, threads >> log2_up(rows));
    else if (!program.has(is_reduction) && rows >= kFewRows)
      most_lanes = std::min(threads, kRunLanes);
    lane_shift = log2_up(std::min(divide_up(row_packs, packs), most_lanes));
    tiles = divide_up(row_packs, packs << lane_shift);
    row_blocks = divide_up(rows, threads >> lane_shift);
  }

  int packs, threads, lane_shift;
  size_t shared_bytes;
  int64_t tiles, row_blocks;
};

int64_t count_chunks(const Tiling &tiling, const Facilities &facilities) {
  const int64_t tiles = tiling.tiles;
  const int64_t to_fill = kBlocksPerMultiprocessor * facilities.multiprocessors / tiling.row_blocks;
  const int64_t worthwhile = tiles > 2 * kShortestChunk ? tiles / kShortestChunk : 1;
  const int64_t wanted = std::max(std::min(to_fill, worthwhile), divide_up(tiles, kLongestChunk));
  return std::min({wanted, kPartsPerLane << tiling.lane_shift, kMostParts});
}

void load_code(MapLaunch &launch, std::vector<Instruction> code, bool ends_narrow) {
  code.push_back({END, 0, 0, 0, !ends_narrow, 0, 0});
  require_at_most(code.size(), kMaxInstructions, "instructions");
  std::copy(code.begin(), code.end(), launch.arguments.code);
}

} // namespace

Map::Map(const Facilities &facilities, const std::vector<og_desc> &descs, int input_count,
         const Program &program, const Program &swept, const Axis &depth) {
  const bool reduces = program.has(is_reduction);
  const Domain domain(descs, reduces || program.has(is_product));
  MapLaunch launch = {};
  MapArguments &arguments = launch.arguments;
  domain.describe(arguments);
  for (size_t k = 0; k < descs.size(); k++)
    pack_alignments_.push_back(domain.has_packs(k) *
                               std::min(kPack * og_dtype_size(descs[k].dtype), 16));
  arguments.product.depth = depth.size;
  std::copy(depth.strides.begin(), depth.strides.end(), arguments.product.depth_strides);
  launch.is_wide = !domain.fits_32_bits(depth);
  for (const Instruction &line : program.code)
    launch.is_wide |= og_dtype_size(og_dtype(line.dtype)) == 8;
  const size_t word_bytes = launch.is_wide ? 8 : 4;

  const Instruction &first = program.code.front();
  if (is_product(first) && first.extra == OG_FLOAT32 && first.result == 0 && !launch.is_wide) {
    arguments.product.b_dtype = descs[1].dtype;
    if (tile_product(launch, domain, program.registers, facilities.multiprocessors)) {
      load_code(launch, program.code, false);
      launches_.push_back(launch);
      return;
    }
  }

  const bool sweeps = reduces && Tiling(domain, program, word_bytes).tiles > 1;
  const Program &chosen = sweeps ? swept : program;
  const Tiling tiling(domain, chosen, word_bytes);
  if (tiling.row_blocks == 0) return;
  launch.threads = tiling.threads, launch.shared_bytes = tiling.shared_bytes;
  arguments.lane_shift = tiling.lane_shift, arguments.packs = tiling.packs;
  arguments.row_shift = log2_up(tiling.threads) - tiling.lane_shift;
  arguments.tiles_per_chunk =
      reduces ? divide_up(tiling.tiles, count_chunks(tiling, facilities)) : 1;
  const int64_t chunks = divide_up(tiling.tiles, arguments.tiles_per_chunk);
  arguments.chunks = Divider(chunks);
  launch.blocks = tiling.row_blocks * chunks;

  const std::vector<int64_t> &strides = domain.columns.strides;
  const bool ends_narrow =
      std::all_of(strides.begin() + input_count, strides.end(), [](int64_t s) { return s == 0; });
  if (reduces && chunks > 1) {
    arguments.part_count = int32_t(chunks);
    split(chosen.code, launch, ends_narrow);
    reserve(int64_t(launches_.size() - 1) * arguments.rows * chunks * int64_t(word_bytes));
  } else {
    load_code(launch, chosen.code, ends_narrow);
    launches_.push_back(launch);
  }
}

// Blocks cannot wait for each other, so where they share a row each sweep is a launch.
void Map::split(const std::vector<Instruction> &code, const MapLaunch &whole, bool ends_narrow) {
  std::vector<Instruction> known, sweep;
  for (Instruction line : code) {
    sweep.push_back(line);
    if (!is_reduction(line)) continue;
    sweep.back().opcode = REDUCE_TO_PART;
    load_code(launches_.emplace_back(whole), sweep, false);
    line.opcode = REDUCE_THE_PARTS;
    known.push_back(line);
    sweep = known;
  }
  MapLaunch &last = launches_.emplace_back(whole);
  load_code(last, sweep, ends_narrow);
  if (ends_narrow) {
    last.blocks /= whole.arguments.part_count;
    last.arguments.chunks = Divider(1);
  }
}

// Only the addresses can tell which transfers are of aligned packs.
void Map::use_packs(MapArguments &arguments) const {
  const uintptr_t a = uintptr_t(arguments.operands[0].data),
                  b = uintptr_t(arguments.operands[1].data);
  if (a % (kPack * sizeof(float)) ||
      b % (kPack * og_dtype_size(og_dtype(arguments.product.b_dtype))))
    arguments.product.reading = ELEMENTS;
  Instruction *group = nullptr;
  for (Instruction *line = arguments.code; line->opcode != END; line++) {
    if (line->opcode != LOAD && line->opcode != STORE) continue;
    const int alignment = pack_alignments_[line->a];
    if (!alignment || uintptr_t(arguments.operands[line->a].data) % alignment) continue;
    line->opcode = line->opcode == LOAD ? LOAD_PACKS : STORE_PACKS;
    if (line->opcode != LOAD_PACKS) continue;
    if (group && group + group->extra == line && group->c == line->c && group->extra < kLoadsAtOnce)
      group->extra++;
    else group = line;
  }
}

bool Map::multiplies_in_tiles() const {
  return !launches_.empty() && launches_[0].arguments.product.group_rows;
}

void Map::run(void *const *pointers, const Queue &queue) const {
  const size_t count = pack_alignments_.size();
  for (MapLaunch launch : launches_) {
    for (size_t k = 0; k < count; k++) launch.arguments.operands[k].data = pointers[k];
    use_packs(launch.arguments);
    if (workspace_bytes) launch.arguments.parts = pointers[count];
    launch.arguments.fault = queue.fault;
    launch_map(launch, queue);
  }
}

std::unique_ptr<Kernel> setup_map(const Facilities &facilities, const og_node &node) {
  const std::vector<og_desc> descs(node.descs, node.descs + node.input_count + node.output_count);
  return std::make_unique<Map>(facilities, descs, node.input_count, Program(node.attributes, ""),
                               Program(node.attributes, "swept_"));
}

} // namespace gpu
