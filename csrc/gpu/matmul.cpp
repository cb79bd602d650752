// The "matmul" kernel: a program whose first two operands meet in a PRODUCT. A small product, and
// one that BLAS lacks, is computed right there. For the others the program loads BLAS's result.
#include <algorithm>
#include <optional>
#include <utility>

#include "blas.h"
#include "program.h"

namespace gpu {
namespace {

enum { A, B, C, MATRICES };

// Up to either of these, a product waits for memory and launches more than for arithmetic.
constexpr int64_t kFewUses = 8; // of each element of b
constexpr int64_t kFewProducts = 1 << 26;

int64_t &from_end(int64_t *values, const og_desc &desc, int position) {
  return values[desc.rank - position];
}

// `desc` without its last or second last axis, which is returned with its stride.
std::pair<int64_t, int64_t> squeeze(og_desc &desc, int position) {
  const int64_t size = std::exchange(from_end(desc.shape, desc, position), 1);
  return {size, from_end(desc.strides, desc, position)};
}

std::optional<Matrices> as_matrices(og_dtype dtype, int64_t rows, int64_t row_stride,
                                    int64_t columns, int64_t column_stride, int64_t batch_stride) {
  for (const bool is_transposed : {false, true}) {
    const int64_t leading = rows == 1 ? columns : row_stride;
    if ((columns == 1 || column_stride == 1) && leading >= columns && batch_stride >= 0 &&
        std::max(leading, rows) <= INT32_MAX)
      return Matrices{dtype, is_transposed, int(leading), batch_stride};
    std::swap(rows, columns), std::swap(row_stride, column_stride);
  }
  return std::nullopt;
}

// Batch axes that share one b join the rows. BLAS then takes one more.
std::optional<Gemm> as_gemm(og_desc a, og_desc b, og_desc c, bool enable_tf32) {
  const auto [depth, a_step] = squeeze(a, 1);
  const auto [columns, b_step] = squeeze(b, 1);
  const int64_t b_row_step = squeeze(b, 2).second, c_step = squeeze(c, 1).second;
  Nest nest = simplified(broadcast({a, b, c}));
  const Axis single = {1, {0, 0, 0}};
  const Axis rows = !nest.empty() && nest.back().strides[B] == 0 ? take_last(nest) : single;
  const Axis batch = nest.empty() ? single : take_last(nest);
  const auto left =
      as_matrices(a.dtype, rows.size, rows.strides[A], depth, a_step, batch.strides[A]);
  const auto right = as_matrices(b.dtype, depth, b_row_step, columns, b_step, batch.strides[B]);
  const auto result =
      as_matrices(c.dtype, rows.size, rows.strides[C], columns, c_step, batch.strides[C]);
  if (!nest.empty() || batch.size > INT32_MAX || !left || !right || !result ||
      result->is_transposed)
    return std::nullopt;
  return Gemm{*left,          *right,       *result,    int(batch.size),
              int(rows.size), int(columns), int(depth), enable_tf32};
}

int64_t bytes_of(const og_desc &desc) {
  return og_element_count(&desc) * og_dtype_size(desc.dtype);
}

// A matrix as BLAS gets it: in place, or dense in the workspace.
struct Form {
  og_desc desc;
  int64_t copied_bytes;
};

// Only a copy can have another dtype.
std::vector<Form> forms_of(og_desc operand, og_dtype dtype, const og_desc &product) {
  std::vector<Form> forms;
  if (std::exchange(operand.dtype, dtype) == dtype) forms.push_back({operand, 0});
  og_desc repeated = product;
  repeated.dtype = operand.dtype;
  for (const int position : {1, 2})
    from_end(repeated.shape, repeated, position) = from_end(operand.shape, operand, position);
  for (const og_desc &copy : {operand, repeated}) forms.push_back({dense(copy), bytes_of(copy)});
  return forms;
}

struct Arrangement {
  Gemm gemm;
  Form forms[MATRICES];
};

// The one that copies the fewest bytes.
std::optional<Arrangement> arrange(const og_desc &a, const og_desc &b,
                                   const std::vector<Form> &results, bool enable_tf32) {
  std::optional<Arrangement> best;
  int64_t fewest = INT64_MAX;
  for (const Form &result : results)
    for (const Form &left : forms_of(a, a.dtype, result.desc))
      for (const Form &right : forms_of(b, a.dtype, result.desc)) {
        const int64_t bytes = left.copied_bytes + right.copied_bytes + result.copied_bytes;
        if (bytes >= fewest) continue;
        if (const auto gemm = as_gemm(left.desc, right.desc, result.desc, enable_tf32))
          best = {*gemm, {left, right, result}}, fewest = bytes;
      }
  return best;
}

class BlasMatmul : public Kernel {
 public:
  BlasMatmul(const Facilities &facilities, const Arrangement &arrangement,
             std::vector<og_desc> descs, int input_count, Program program)
      : blas_(facilities.blas), gemm_(arrangement.gemm), operand_count_(int(descs.size())) {
    for (const int k : {A, B, C}) {
      const Form &form = arrangement.forms[k];
      if (!form.copied_bytes) continue;
      offsets_[k] = reserve(form.copied_bytes);
      const og_dtype dtype = form.desc.dtype;
      if (k == C) {
        descs[A] = descs[B] = form.desc;
        std::replace_if(program.code.begin(), program.code.end(), is_product,
                        transfer(LOAD, dtype, A, product_of(program).result));
        maps_[k].emplace(facilities, descs, input_count, program, program);
      } else {
        const Program copy({transfer(LOAD, descs[k].dtype, 0, 0), transfer(STORE, dtype, 1, 0)}, 1);
        maps_[k].emplace(facilities, std::vector{descs[k], form.desc}, 1, copy, copy);
      }
    }
  }

  static Instruction product_of(const Program &program) {
    const auto found = std::find_if(program.code.begin(), program.code.end(), is_product);
    if (found == program.code.end()) throw Failure("expected a product in a matmul's program");
    return *found;
  }

  void run(void *const *pointers, const Queue &queue) const override {
    void *matrices[] = {pointers[A], pointers[B], pointers[operand_count_ - 1]};
    for (const int k : {A, B, C})
      if (maps_[k]) matrices[k] = static_cast<char *>(pointers[operand_count_]) + offsets_[k];
    for (const int k : {A, B}) {
      void *const ends[] = {pointers[k], matrices[k]};
      if (maps_[k]) maps_[k]->run(ends, queue);
    }
    blas_->multiply(gemm_, matrices[A], matrices[B], matrices[C], queue);
    if (!maps_[C]) return;
    void *operands[kMaxOperands];
    std::copy_n(pointers, operand_count_, operands);
    operands[A] = matrices[C];
    maps_[C]->run(operands, queue);
  }

 private:
  Blas *blas_;
  Gemm gemm_;
  int operand_count_;
  std::optional<Map> maps_[MATRICES]; // the copies of a and b, and the epilogue
  int64_t offsets_[MATRICES] = {};
};

} // namespace

std::unique_ptr<Kernel> setup_matmul(const Facilities &facilities, const og_node &node) {
  std::vector<og_desc> descs(node.descs, node.descs + node.input_count + node.output_count);
  const Program program(node.attributes, "");
  og_desc product = dense(descs.back());
  product.dtype = og_dtype(BlasMatmul::product_of(program).dtype);
  const og_desc a = descs[A], b = descs[B];
  std::vector<og_desc> squeezed = descs;
  const auto [depth, a_step] = squeeze(squeezed[A], 1);
  const Axis inner = {depth, {a_step, squeeze(squeezed[B], 2).second}};
  auto own = std::make_unique<Map>(facilities, squeezed, node.input_count, program, program, inner);
  const double products = double(depth) * double(og_element_count(&product));
  const bool is_small = products <= double(std::max(kFewProducts, kFewUses * og_element_count(&b)));
  if (a.dtype < OG_FLOAT16 || depth == 0 || (is_small && own->multiplies_in_tiles())) return own;
  std::vector<Form> results = {{product, bytes_of(product)}};
  if (program.code.size() == 2) results.push_back({descs.back(), 0}); // it only stores
  if (const auto arrangement = arrange(a, b, results, facilities.enable_tf32))
    return std::make_unique<BlasMatmul>(facilities, *arrangement, descs, node.input_count, program);
  if (a.dtype != b.dtype) throw Failure("expected matrices of fewer than 2^31 rows and columns");
  return own;
}

} // namespace gpu
