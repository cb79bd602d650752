#include "arguments.h"

namespace ascend {
namespace {

aclDataType acl_dtype(og_dtype dtype) {
  static const aclDataType in_order[] = {ACL_BOOL,  ACL_INT8,   ACL_INT16,  ACL_INT32,  ACL_INT64,
                                         ACL_UINT8, ACL_UINT16, ACL_UINT32, ACL_UINT64, ACL_FLOAT16,
                                         ACL_BF16,  ACL_FLOAT,  ACL_DOUBLE};
  return in_order[dtype];
}

template <typename Owner, typename Object>
Object *keep(std::vector<Owner> &owners, Object *object, const char *creator) {
  if (!object) throw Failure(std::string(creator) + " returned NULL" + take_vendor_text());
  Owner owner(object);
  owners.push_back(std::move(owner));
  return object;
}

aclFormat format_of(const Call &call, const View &view) {
  static const std::map<size_t, aclFormat> by_rank = {
      {2, ACL_FORMAT_NC}, {3, ACL_FORMAT_NCL}, {4, ACL_FORMAT_NCHW}, {5, ACL_FORMAT_NCDHW}};
  auto found = by_rank.find(view.shape.size());
  return call.has_channels && found != by_rank.end() ? found->second : ACL_FORMAT_ND;
}

// A result that ends where its storage does is taken to end its buffer too, and on the 910 and 310P
// kernels then write past it. But it may be one part of a concat, so it declares an element more.
aclTensor *create_tensor(const View &view, aclFormat format, Address address, bool is_written) {
  if (address.shift % view.item_size())
    throw Failure("expected an address that is a multiple of its element's size");
  int64_t offset = address.shift / view.item_size(), reach = offset + 1;
  for (size_t axis = 0; axis < view.shape.size(); axis++)
    reach += (view.shape[axis] - 1) * view.strides[axis];
  Integers storage =
      view.is_dense() && !offset && !is_written ? view.shape : Integers{reach + is_written};
  return aclCreateTensor(view.shape.data(), view.shape.size(), acl_dtype(view.dtype),
                         view.strides.data(), offset, format, storage.data(), storage.size(),
                         address.aligned);
}

} // namespace

Arguments::Arguments(const Call &call, const std::vector<Address> &addresses) : call_(call) {
  for (const auto *views : {&call.inputs, &call.outputs})
    for (const View &view : *views) {
      bool is_written = call.outputs.empty() ? tensors_.empty() : views == &call.outputs;
      keep(tensors_,
           create_tensor(view, format_of(call, view), addresses[tensors_.size()], is_written),
           "aclCreateTensor");
    }
}

aclDataType Arguments::out_dtype() const { return acl_dtype(call_.outputs.at(0).dtype); }

aclIntArray *Arguments::array(const Integers &values) {
  return keep(arrays_, aclCreateIntArray(values.data(), values.size()), "aclCreateIntArray");
}

aclScalar *Arguments::scalar(void *value, og_dtype dtype) {
  return keep(scalars_, aclCreateScalar(value, acl_dtype(dtype)), "aclCreateScalar");
}

// Ascend hosts are little-endian, so a narrower integer is the start of an int64.
aclScalar *Arguments::scalar(const char *name, og_dtype dtype) {
  int64_t value = integer(name);
  return scalar(&value, dtype);
}

// Of the operands' kind: a float factor would take integers through floats.
aclScalar *Arguments::one() {
  float real = 1;
  int64_t whole = 1;
  return call_.inputs.at(0).dtype >= OG_FLOAT16 ? scalar(&real, OG_FLOAT32)
                                                : scalar(&whole, OG_INT64);
}

} // namespace ascend
