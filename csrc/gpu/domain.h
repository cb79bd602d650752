// A program's operands as rows of columns, and the shape of the blocks that cover them.
#ifndef OPGRAPH_GPU_DOMAIN_H
#define OPGRAPH_GPU_DOMAIN_H

#include <cstdlib>

#include "program.h"

namespace gpu {

constexpr int kSmallBlock = 128; // the widest warp
constexpr int kFewRows = 8;

inline void require_at_most(size_t found, int limit, const char *what) {
  if (found > size_t(limit))
    throw Failure("expected at most " + std::to_string(limit) + " " + what +
                  " in a program, found " + std::to_string(found));
}

struct Domain {
  Domain(const std::vector<og_desc> &descs, bool keeps_columns) : rows(broadcast(descs)) {
    if (!keeps_columns && count_of(rows) > 1) rows = simplified(rows);
    columns = take_last(rows);
    rows = simplified(rows);
    if (rows.empty()) rows.push_back({1, std::vector<int64_t>(descs.size())});
    // The stride 0 would stand for one element, which an empty operand lacks.
    for (size_t k = 0; k < descs.size(); k++)
      if (og_element_count(&descs[k]) == 0) columns.strides[k] = 1;
  }

  // Whether some operand's neighbours in memory lie in different rows.
  bool crosses_rows() const {
    for (size_t k = 0; k < columns.strides.size(); k++)
      if (std::abs(columns.strides[k]) > 1 && std::abs(rows.back().strides[k]) == 1)
        return rows.back().size >= kFewRows;
    return false;
  }

  // It leaves room for the threads beyond the edges.
  bool fits_32_bits(const Axis &depth) const {
    constexpr int64_t kLimit = INT32_MAX - (1 << 24);
    for (size_t k = 0; k < columns.strides.size(); k++) {
      int64_t reach = (columns.size - 1) * std::abs(columns.strides[k]);
      for (const Axis &axis : rows) reach += (axis.size - 1) * std::abs(axis.strides[k]);
      if (k < depth.strides.size()) reach += depth.size * std::abs(depth.strides[k]);
      if (reach > kLimit) return false;
    }
    return std::max({count_of(rows), columns.size, depth.size}) <= kLimit;
  }

  void describe(MapArguments &arguments) const {
    arguments.rows = count_of(rows), arguments.columns = columns.size;
    const size_t count = columns.strides.size(), inner = rows.size() - 1;
    require_at_most(count, kMaxOperands, "operands");
    require_at_most(count * inner, kMaxStrides, "strides");
    arguments.inner_axes = int(inner);
    for (size_t k = 0; k < count; k++)
      arguments.operands[k] = {nullptr, columns.strides[k], rows[0].strides[k]};
    for (size_t axis = 0; axis < inner; axis++) {
      arguments.inner_sizes[axis] = Divider(rows[inner - axis].size);
      for (size_t k = 0; k < count; k++)
        arguments.inner_strides[k * inner + axis] = rows[inner - axis].strides[k];
    }
  }

  bool has_aligned_rows(size_t k) const {
    const auto keeps_alignment = [&](const Axis &axis) { return axis.strides[k] % kPack == 0; };
    return std::all_of(rows.begin(), rows.end(), keeps_alignment);
  }

  bool has_packs(size_t k) const { return columns.strides[k] == 1 && has_aligned_rows(k); }

  Nest rows;
  Axis columns;
};

// Shapes the launch of a float32 product for product.cuh, unless its tiles cannot hold it.
bool tile_product(MapLaunch &launch, const Domain &domain, int registers, int64_t multiprocessors);

} // namespace gpu

#endif
