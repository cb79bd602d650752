// The vendor's objects for the arguments of one call, which live as long as this does.
#ifndef OPGRAPH_ASCEND_ARGUMENTS_H
#define OPGRAPH_ASCEND_ARGUMENTS_H

#include "call.h"
#include "failure.h"

namespace ascend {

// A view's start, as an aligned address and the bytes beyond it.
struct Address {
  void *aligned;
  int64_t shift;
};

class Arguments {
 public:
  // One address for each input, and then for each output.
  Arguments(const Call &call, const std::vector<Address> &addresses);

  aclTensor *in(size_t index) const { return tensors_.at(index).get(); }
  aclTensor *out(size_t index = 0) const { return in(call_.inputs.size() + index); }
  aclDataType out_dtype() const;
  double epsilon() const { return call_.epsilon; }
  double scale() const { return call_.scale; }
  int64_t size_of(size_t input, size_t axis) const { return call_.inputs.at(input).shape.at(axis); }
  int64_t integer(const char *name) const { return call_.integers.at(name).at(0); }
  int8_t cube_math_type() const { return static_cast<int8_t>(integer("cube_math_type")); }
  aclIntArray *array(const char *name) { return array(call_.integers.at(name)); }
  aclIntArray *shape_of(size_t input) { return array(call_.inputs.at(input).shape); }
  aclScalar *one();
  aclScalar *scalar(const char *name, og_dtype dtype);
  aclScalar *element(const char *name) { return scalar(name, call_.inputs.at(0).dtype); }

 private:
  aclIntArray *array(const Integers &values);
  aclScalar *scalar(void *value, og_dtype dtype);

  const Call &call_;
  std::vector<Owned<aclTensor, aclDestroyTensor>> tensors_;
  std::vector<Owned<aclScalar, aclDestroyScalar>> scalars_;
  std::vector<Owned<aclIntArray, aclDestroyIntArray>> arrays_;
};

} // namespace ascend

#endif
