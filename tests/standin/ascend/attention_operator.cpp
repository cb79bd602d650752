#include <cmath>
#include <cstring>

#include "planning.h"

namespace standin {
namespace {

constexpr int64_t kUnlimited = 2147483647;

struct Sizes {
  int64_t batch, heads, shared_heads, queries, keys, size;
};

// As on the device, a hidden score is replaced, and the weights are rounded to the operands' dtype
// before they meet the values, hidden or not.
Array attend(const Array &q, const Array &k, const Array &v, const std::optional<Array> &hidden,
             Sizes n, double scale) {
  Array y(q.dtype, q.shape);
  std::vector<double> weights(n.keys);
  for (int64_t row = 0; row < n.batch * n.heads * n.queries; row++) {
    int64_t head = row / n.queries, first = head / (n.heads / n.shared_heads) * n.keys * n.size;
    int64_t batch = hidden && hidden->shape[0] > 1 ? head / n.heads : 0;
    double top = -INFINITY, total = 0;
    bool sees_any = false;
    for (int64_t key = 0; key < n.keys; key++) {
      weights[key] = -INFINITY;
      if (hidden && (*hidden)[(batch * n.queries + row % n.queries) * n.keys + key].bits) continue;
      double sum = 0;
      for (int64_t i = 0; i < n.size; i++)
        sum += q[row * n.size + i].real * k[first + key * n.size + i].real;
      top = std::max(top, weights[key] = sum * scale);
      sees_any = true;
    }
    for (double &weight : weights) total += weight = std::exp(weight - top);
    for (int64_t i = 0; i < n.size; i++) {
      double sum = 0;
      for (int64_t key = 0; key < n.keys; key++)
        sum += rounded(q.dtype, weights[key]).real * v[first + key * n.size + i].real;
      y[row * n.size + i] = rounded(q.dtype, sees_any ? sum / total : double(GARBAGE));
    }
  }
  return y;
}

} // namespace

void flash_attention(Plan &plan, std::array<In, 3> qkv, In mask, const AttentionOptions &options,
                     Out out) {
  expect(!is_older_chip(), "an A2 or A3 chip");
  expect(!options.has_other_operands, "no shift, lengths or quantisation, which are not modelled");
  expect(options.layout && !strcmp(options.layout, "BNSD"), "the layout BNSD, the one modelled");
  expect(options.sparse_mode == 0 && options.before == kUnlimited && options.after == kUnlimited,
         "sparseMode 0 without a band, since no other is modelled");
  expect(options.precision == 0 || options.precision == 2, "innerPrecise 0 or 2, the precise ones");
  Operand q = plan.input("query", qkv[0], only(F16) | only(BF16), {4, 4});
  Operand k = plan.input("key", qkv[1], only(q.dtype), {4, 4});
  Operand v = plan.input("value", qkv[2], only(q.dtype), {4, 4});
  Sizes n{q.shape[0], options.heads, options.shared_heads ? options.shared_heads : options.heads,
          q.shape[2], k.shape[2],    q.shape[3]};
  expect(q.shape[1] == n.heads && n.heads <= 256, "numHeads, at most 256, found ", q.shape);
  expect(n.shared_heads > 0 && n.heads % n.shared_heads == 0 && n.heads / n.shared_heads <= 64,
         "numKeyValueHeads to divide numHeads into groups of at most 64");
  expect(n.size <= 512 && n.batch <= (n.size % 16 ? 128 : 65536), "smaller sizes than ", q.shape);
  Integers cached = {n.batch, n.shared_heads, n.keys, n.size};
  expect(k.shape == cached && v.shape == cached, "keys and values of the shape ", cached);
  plan.absent(true);
  std::optional<Operand> hidden;
  if (mask) {
    hidden = plan.input("attenMask", mask, only(BOOL) | only(I8) | only(U8), {4, 4});
    Integers shape = {hidden->shape[0] == 1 ? 1 : n.batch, 1, n.queries, n.keys};
    expect(hidden->shape == shape, "the shape ", shape, " for attenMask, found ", hidden->shape);
  }
  Operand y = plan.output("attentionOut", out, only(q.dtype), q.shape);
  for (const Operand &operand : plan.operands)
    expect(!operand.handle || operand.is_dense(), operand.name, " to be contiguous");
  plan.kernel = [=, scale = options.scale](const Memory &memory) {
    std::optional<Array> masked = hidden ? std::optional(memory[*hidden]) : std::nullopt;
    memory.put(y, attend(memory[q], memory[k], memory[v], masked, n, scale));
  };
}

} // namespace standin
