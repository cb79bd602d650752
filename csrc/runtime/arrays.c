/* Checking the caller's numpy arrays and reading their addresses, which costs 0.6 us an array in
 * Python. cffi has released the GIL, so this only reads fields, of objects that the calling frame
 * keeps alive in sequences that no other thread can see. */
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/ndarraytypes.h>
#include <stdbool.h>

#include "executor.h"

static PyTypeObject *array_type;

void og_set_array_type(uintptr_t type) { array_type = (PyTypeObject *)type; }

static bool attach_group(PyObject *group, int32_t count, const og_array_spec *specs, int flags,
                         uintptr_t *slots) {
  if (PySequence_Fast_GET_SIZE(group) != count) return false;
  for (int32_t i = 0; i < count; i++) {
    PyObject *item = PySequence_Fast_GET_ITEM(group, i);
    if (Py_TYPE(item) != array_type) return false;
    PyArrayObject *array = (PyArrayObject *)item;
    if (PyArray_TYPE(array) != specs[i].numpy_type || PyArray_NDIM(array) != specs[i].rank ||
        !PyArray_CHKFLAGS(array, flags) || !PyArray_ISNOTSWAPPED(array))
      return false;
    for (int32_t axis = 0; axis < specs[i].rank; axis++)
      if (PyArray_DIM(array, axis) != specs[i].shape[axis]) return false;
    slots[i] = (uintptr_t)PyArray_DATA(array);
  }
  return true;
}

int og_attach(og_execution *execution, uintptr_t read, uintptr_t written) {
  const og_array_spec *specs = execution->arrays;
  uintptr_t *slots = execution->slots + OG_FIRST_ARRAY_SLOT;
  int32_t reads = execution->read_count, writes = execution->written_count;
  if (!attach_group((PyObject *)read, reads, specs, NPY_ARRAY_CARRAY_RO, slots) ||
      !attach_group((PyObject *)written, writes, specs + reads, NPY_ARRAY_CARRAY, slots + reads))
    return OG_MISMATCH;
  for (int32_t i = reads; i < reads + writes; i++)
    for (int32_t j = 0; j < i && specs[i].bytes; j++)
      if (specs[j].bytes && slots[i] < slots[j] + (uintptr_t)specs[j].bytes &&
          slots[j] < slots[i] + (uintptr_t)specs[i].bytes)
        return OG_MISMATCH;
  return OG_OK;
}
