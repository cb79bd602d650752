/* Checking the caller's numpy arrays and reading their addresses, which costs 0.6 us an array in
 * Python. cffi has released the GIL, so this only reads fields, of objects that the calling frame
 * keeps alive in sequences that no other thread can see. */
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/ndarraytypes.h>
#include <stdbool.h>

#include "executor.h"

static PyTypeObject *array_type, *tensor_type;
static Py_ssize_t tensor_array_offset;

void og_set_array_types(uintptr_t array, uintptr_t tensor_slot) {
  array_type = (PyTypeObject *)array;
  tensor_type = PyDescr_TYPE(tensor_slot);
  tensor_array_offset = ((PyMemberDescrObject *)tensor_slot)->d_member->offset;
}

/* The item itself, or the array that a Tensor holds for life. NULL if it is neither. */
static PyArrayObject *array_of(PyObject *item) {
  if (Py_TYPE(item) == tensor_type) item = *(PyObject **)((char *)item + tensor_array_offset);
  return item && Py_TYPE(item) == array_type ? (PyArrayObject *)item : NULL;
}

static bool is_resident(const og_execution *execution, int32_t array) {
  return execution->staging.offsets && execution->staging.offsets[array] == OG_RESIDENT;
}

static bool attach_group(og_execution *execution, PyObject *group, int32_t first, int32_t count,
                         int flags) {
  const og_array_spec *specs = execution->arrays;
  if (PySequence_Fast_GET_SIZE(group) != count) return false;
  for (int32_t i = first; i < first + count; i++) {
    if (is_resident(execution, i)) {
      execution->on_host[i] = execution->slots[OG_FIRST_ARRAY_SLOT + i]; /* to find overlaps */
      continue;
    }
    PyArrayObject *array = array_of(PySequence_Fast_GET_ITEM(group, i - first));
    if (!array) return false;
    if (PyArray_TYPE(array) != specs[i].numpy_type || PyArray_NDIM(array) != specs[i].rank ||
        !PyArray_CHKFLAGS(array, flags) || !PyArray_ISNBO(PyArray_DESCR(array)->byteorder))
      return false;
    for (int32_t axis = 0; axis < specs[i].rank; axis++)
      if (PyArray_DIM(array, axis) != specs[i].shape[axis]) return false;
    execution->on_host[i] = (uintptr_t)PyArray_DATA(array);
  }
  return true;
}

int og_attach(og_execution *execution, uintptr_t read, uintptr_t written) {
  const og_array_spec *specs = execution->arrays;
  const uintptr_t *starts = execution->on_host;
  int32_t reads = execution->read_count, writes = execution->written_count;
  if (!attach_group(execution, (PyObject *)read, 0, reads, NPY_ARRAY_CARRAY_RO) ||
      !attach_group(execution, (PyObject *)written, reads, writes, NPY_ARRAY_CARRAY))
    return OG_MISMATCH;
  for (int32_t i = reads; i < reads + writes; i++)
    for (int32_t j = 0; j < i && specs[i].bytes; j++)
      if (specs[j].bytes && starts[i] < starts[j] + (uintptr_t)specs[j].bytes &&
          starts[j] < starts[i] + (uintptr_t)specs[i].bytes &&
          is_resident(execution, i) == is_resident(execution, j))
        return OG_MISMATCH;
  return OG_OK;
}
