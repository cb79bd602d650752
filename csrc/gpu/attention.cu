// The "attention" kernel, for one query a row: it reads the keys that the query sees where they
// lie, in pages or not. Attributes: "causal", "window", "scale", and each extra operand's number.
//
// A block takes one head and one part of the keys. A second launch merges the parts, in order.
#include <algorithm>
#include <cmath>

#include "functions.cuh"

namespace gpu {
namespace {

enum { QUERIES, KEYS, VALUES, MASK, BIAS, POSITION, LENGTHS, TABLE, RESULT, ROLES };
// A part leaves its highest score, the sum of its weights, and then its weighted values.
enum { TOP, TOTAL, SUMS };

constexpr int kPartKeys = kMaxThreads;
constexpr int kKeyLanes = 8;        // neighbouring threads, which read one key together
constexpr int kMaxHeadSize = 1024;  // as in attention.py
constexpr int64_t kFar = 1ll << 50; // beyond any key, and far from overflow
constexpr int64_t kHidden = -1;

// With four axes, of which those that it lacks come first. Strides count bytes.
struct Operand {
  char *data;
  int64_t strides[4];
  int dtype, size; // the size is 0 if it is not given
};

struct Attending {
  Operand operands[ROLES];
  float *parts;
  int64_t rows, keys, blocks, window;
  Divider heads, group, part_count, block_size, value_size;
  int size, lane_shift;
  bool is_causal;
  float scale;
};

struct Shared {
  int64_t slots[kPartKeys];                // each key's number in its cache, or kHidden
  float partial[kPartKeys][kKeyLanes + 1]; // the spare column spreads the rows over the banks
  float weights[kPartKeys], scratch[kMaxThreads], query[kMaxHeadSize];
};
static_assert(sizeof(Shared) <= kMaxSharedBytes);

struct Span {
  int64_t first, end;
};

DEVICE char *at(const Operand &x, int64_t a, int64_t b, int64_t c, int64_t d) {
  return x.data + (a * x.strides[0] + b * x.strides[1] + c * x.strides[2] + d * x.strides[3]);
}

DEVICE float load_float(const Operand &x, const char *from) {
  return as_number<float>(load_element<uint32_t>(from, x.dtype, x.size));
}

DEVICE int64_t load_integer(const Operand &x, int64_t row, int64_t column) {
  return int64_t(load_element<uint64_t>(at(x, 0, 0, row, column), x.dtype, x.size));
}

// The keys that only a mask can hide.
DEVICE Span span_of(const Attending &job, int64_t batch) {
  const Operand &given = job.operands[POSITION], &lengths = job.operands[LENGTHS];
  int64_t position = job.keys - 1;
  if (given.size) position = larger(-kFar, smaller(load_integer(given, 0, batch), kFar));
  int64_t end = smaller(job.keys, position + (job.is_causal ? 1 : job.window));
  if (lengths.size) end = smaller(end, load_integer(lengths, 0, batch));
  return {larger(int64_t(0), position - job.window + 1), end};
}

DEVICE bool has_keys(Span span, int64_t part) {
  return larger(span.first, part * kPartKeys) < smaller(span.end, (part + 1) * kPartKeys);
}

DEVICE int64_t slot_of(const Attending &job, int64_t batch, int64_t key) {
  if (!job.operands[TABLE].size) return key;
  const int64_t offset = take_remainder(key, job.block_size);
  const int64_t block = load_integer(job.operands[TABLE], batch, key);
  return larger(int64_t(0), smaller(block, job.blocks - 1)) * job.block_size.divisor + offset;
}

DEVICE const char *entry_of(const Attending &job, int role, int64_t batch, int64_t head,
                            int64_t slot) {
  if (!job.operands[TABLE].size) return at(job.operands[role], batch, head, slot, 0);
  const int64_t offset = take_remainder(slot, job.block_size);
  return at(job.operands[role], slot, offset, head, 0);
}

// Of the threads whose numbers differ by multiples of `survivors`. All of them get the result.
template <typename Combine>
DEVICE float reduced(float *scratch, float own, unsigned survivors, Combine combine) {
  scratch[threadIdx.x] = own;
  for (unsigned half = kMaxThreads / 2; half >= survivors; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) scratch[threadIdx.x] = own = combine(own, scratch[threadIdx.x + half]);
  }
  __syncthreads();
  const float result = scratch[threadIdx.x & (survivors - 1)];
  __syncthreads();
  return result;
}

// exp(score - top), which is 0 and not NaN where all scores are -inf.
DEVICE float weight_of(float score, float top) {
  return math::exp(score - (top == -INFINITY ? 0 : top));
}

DEVICE void multiply_keys(const Attending &job, Shared &shared, int64_t batch, int64_t head) {
  const Operand &keys = job.operands[KEYS];
  const int lane = threadIdx.x % kKeyLanes;
#pragma unroll 1
  for (int key = threadIdx.x / kKeyLanes; key < kPartKeys; key += kMaxThreads / kKeyLanes) {
    if (shared.slots[key] == kHidden) continue;
    const char *entry = entry_of(job, KEYS, batch, head, shared.slots[key]);
    float sum = 0;
    for (int i = lane; i < job.size; i += kKeyLanes)
      sum = math::fma(shared.query[i], load_float(keys, entry + i * keys.strides[3]), sum);
    shared.partial[key][lane] = sum;
  }
}

// Neighbouring threads take neighbouring columns, and the others other keys.
DEVICE void weigh_values(const Attending &job, Shared &shared, int64_t batch, int64_t head,
                         float *sums) {
  const Operand &values = job.operands[VALUES];
  const int lanes = 1 << job.lane_shift, slice = int(threadIdx.x >> job.lane_shift);
#pragma unroll 1
  for (int64_t start = 0; start < job.value_size.divisor; start += lanes) {
    const int64_t column = start + (threadIdx.x & (lanes - 1));
    const bool has_column = column < job.value_size.divisor;
    float sum = 0;
#pragma unroll 4
    for (int key = slice; has_column && key < kPartKeys; key += kMaxThreads >> job.lane_shift) {
      if (shared.slots[key] == kHidden) continue;
      const char *entry = entry_of(job, VALUES, batch, head, shared.slots[key]);
      const float value = load_float(values, entry + column * values.strides[3]);
      sum = math::fma(shared.weights[key], value, sum);
    }
    sum = reduced(shared.scratch, sum, lanes, [](float a, float b) INLINED { return a + b; });
    if (has_column && slice == 0) sums[column] = sum;
  }
}

KERNEL attend_kernel(const Attending job) {
  Shared &shared = *reinterpret_cast<Shared *>(shared_memory);
  const Operand &queries = job.operands[QUERIES], &mask = job.operands[MASK];
  const Operand &bias = job.operands[BIAS];
  int64_t batch = blockIdx.x;
  const int64_t part = take_remainder(batch, job.part_count);
  const int64_t head = take_remainder(batch, job.heads), key_head = quotient(head, job.group);
  const Span span = span_of(job, batch);
  if (!has_keys(span, part)) return;

  const int64_t key = part * kPartKeys + threadIdx.x;
  const bool is_seen =
      key >= span.first && key < span.end && (!mask.size || *at(mask, batch, head, 0, key));
  shared.slots[threadIdx.x] = is_seen ? slot_of(job, batch, key) : kHidden;
  for (int i = threadIdx.x; i < job.size; i += kMaxThreads)
    shared.query[i] = load_float(queries, at(queries, batch, head, 0, i));
  __syncthreads();
  multiply_keys(job, shared, batch, key_head);
  __syncthreads();

  float score = -INFINITY;
  if (is_seen) {
    score = 0;
    EACH(lane, kKeyLanes) score += shared.partial[threadIdx.x][lane];
    score *= job.scale;
    if (bias.size) score += load_float(bias, at(bias, batch, head, 0, key));
  }
  const float top =
      reduced(shared.scratch, score, 1, [](float a, float b) INLINED { return larger(a, b); });
  const float weight = shared.weights[threadIdx.x] = weight_of(score, top);
  const float total =
      reduced(shared.scratch, weight, 1, [](float a, float b) INLINED { return a + b; });
  float *const found = job.parts + blockIdx.x * (SUMS + job.value_size.divisor);
  if (threadIdx.x == 0) found[TOP] = top, found[TOTAL] = total;
  weigh_values(job, shared, batch, key_head, found + SUMS);
}

// A thread for each element of the result.
KERNEL merge_kernel(const Attending job) {
  int64_t row = thread_number();
  const int64_t column = take_remainder(row, job.value_size);
  if (row >= job.rows) return;
  const int64_t stride = SUMS + job.value_size.divisor;
  const float *const parts = job.parts + row * job.part_count.divisor * stride;
  int64_t batch = row;
  const int64_t head = take_remainder(batch, job.heads);
  const Span span = span_of(job, batch);
  float top = -INFINITY, total = 0, sum = 0;
  for (int64_t part = span.first / kPartKeys; has_keys(span, part); part++)
    top = larger(top, parts[part * stride + TOP]);
  for (int64_t part = span.first / kPartKeys; has_keys(span, part); part++) {
    const float *const found = parts + part * stride;
    const float factor = weight_of(found[TOP], top);
    total = math::fma(factor, found[TOTAL], total);
    sum = math::fma(factor, found[SUMS + column], sum);
  }
  const Operand &result = job.operands[RESULT];
  uint32_t word[] = {as_word<uint32_t>(total == 0 ? 0.0f : sum / total)};
  narrow(word, result.dtype);
  store_bits(at(result, batch, head, 0, column), result.size, word[0]);
}

Operand operand_of(const og_desc &desc) {
  Operand operand = {nullptr, {}, desc.dtype, int(og_dtype_size(desc.dtype))};
  for (int axis = 0; axis < desc.rank; axis++)
    if (desc.shape[axis] != 1)
      operand.strides[4 - desc.rank + axis] = desc.strides[axis] * operand.size;
  return operand;
}

class Attention : public Kernel {
 public:
  explicit Attention(const og_node &node) {
    const auto number = [&](const char *name) {
      return int(og_integer(node.attributes, name, -1));
    };
    numbers_ = {QUERIES,
                KEYS,
                VALUES,
                number("mask"),
                number("bias"),
                number("position"),
                number("lengths"),
                number("block_table"),
                node.input_count};
    for (int role = 0; role < ROLES; role++)
      if (numbers_[role] >= 0) job_.operands[role] = operand_of(node.descs[numbers_[role]]);
    const int64_t *const q = node.descs[QUERIES].shape, *const v = node.descs[VALUES].shape;
    if (q[2] != 1 || q[3] > kMaxHeadSize)
      throw Failure("expected one query a row, of a size up to " + std::to_string(kMaxHeadSize));
    const bool is_paged = numbers_[TABLE] >= 0;
    job_.keys = is_paged ? node.descs[numbers_[TABLE]].shape[1] * v[1] : v[2];
    job_.blocks = v[0], job_.block_size = Divider(v[1]);
    job_.rows = q[0] * q[1], job_.size = int(q[3]);
    job_.heads = Divider(q[1]), job_.group = Divider(q[1] / v[is_paged ? 2 : 1]);
    job_.part_count = Divider(std::max<int64_t>(divide_up(job_.keys, kPartKeys), 1));
    job_.value_size = Divider(v[3]);
    job_.lane_shift = log2_up(std::min<int64_t>(v[3], kMaxThreads));
    job_.is_causal = og_integer(node.attributes, "causal", 0);
    job_.window = og_integer(node.attributes, "window", 4 * kFar);
    job_.scale = float(og_float(node.attributes, "scale", 1 / std::sqrt(double(q[3]))));
    reserve(job_.rows * job_.part_count.divisor * (SUMS + v[3]) * int64_t(sizeof(float)));
  }

  void run(void *const *pointers, const Queue &queue) const override {
    Attending job = job_;
    for (int role = 0; role < ROLES; role++)
      if (numbers_[role] >= 0)
        job.operands[role].data = static_cast<char *>(pointers[numbers_[role]]);
    job.parts = static_cast<float *>(pointers[numbers_[RESULT] + 1]);
    const int64_t blocks = job.rows * job.part_count.divisor;
    launch_blocks(attend_kernel, job, queue, blocks, kMaxThreads, sizeof(Shared));
    launch_threads(merge_kernel, job, queue, job.rows * job.value_size.divisor);
  }

 private:
  Attending job_ = {};
  std::vector<int> numbers_; // of each role's operand, or -1
};

} // namespace

std::unique_ptr<Kernel> setup_attention(const Facilities &, const og_node &node) {
  return std::make_unique<Attention>(node);
}

} // namespace gpu
