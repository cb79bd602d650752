/* Checking the caller's numpy arrays and reading their addresses, which costs 0.6 us an array in
 * Python. cffi has released the GIL, so this only reads fields, of objects that the calling frame
 * keeps alive in sequences that no other thread can see. */
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/ndarraytypes.h>
#include <stdbool.h>

#include "executor.h"

/* With fewer written arrays, trying every pair is quicker than sorting. */
enum { FEWEST_SORTED = 32 };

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

static og_span span_of(const og_execution *execution, int32_t array) {
  const uintptr_t start = execution->on_host[array];
  return (og_span){start, start + (uintptr_t)execution->arrays[array].bytes,
                   is_resident(execution, array), array >= execution->read_count};
}

static bool overlap(og_span a, og_span b) {
  return a.start < b.end && b.start < a.end && a.start < a.end && b.start < b.end &&
         a.is_resident == b.is_resident;
}

static bool any_pair_overlaps(const og_execution *execution, int32_t count) {
  for (int32_t i = execution->read_count; i < count; i++)
    for (int32_t j = 0; j < i; j++)
      if (overlap(span_of(execution, i), span_of(execution, j))) return true;
  return false;
}

static int compare_starts(const void *first, const void *second) {
  const og_span *a = first, *b = second;
  return (a->start > b->start) - (a->start < b->start);
}

/* In order of address, an array can only overlap an earlier one if it does the furthest reaching.
 */
static bool any_neighbour_overlaps(const og_execution *execution, int32_t count) {
  og_span *spans = execution->spans, furthest[2][2] = {0}; /* by is_resident and is_written */
  for (int32_t i = 0; i < count; i++) spans[i] = span_of(execution, i);
  qsort(spans, (size_t)count, sizeof *spans, compare_starts);
  for (const og_span *span = spans; span < spans + count; span++) {
    og_span *earlier = furthest[span->is_resident];
    if (overlap(*span, earlier[true]) || (span->is_written && overlap(*span, earlier[false])))
      return true;
    if (span->end > earlier[span->is_written].end) earlier[span->is_written] = *span;
  }
  return false;
}

int og_attach(og_execution *execution, uintptr_t read, uintptr_t written) {
  int32_t reads = execution->read_count, writes = execution->written_count;
  if (!attach_group(execution, (PyObject *)read, 0, reads, NPY_ARRAY_CARRAY_RO) ||
      !attach_group(execution, (PyObject *)written, reads, writes, NPY_ARRAY_CARRAY))
    return OG_MISMATCH;
  const bool overlaps = writes < FEWEST_SORTED ? any_pair_overlaps(execution, reads + writes)
                                               : any_neighbour_overlaps(execution, reads + writes);
  return overlaps ? OG_MISMATCH : OG_OK;
}
