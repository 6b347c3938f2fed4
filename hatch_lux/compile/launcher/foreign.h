// What the launcher uses of CPython, DLPack and the CUDA driver. All three keep these stable.
// They are declared here so that the build needs no headers, and no C library, for either processor.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// CPython's stable ABI, as of 3.11. It does not hold for free-threaded builds.

typedef ptrdiff_t Py_ssize_t;

typedef struct PyObject {
  Py_ssize_t references;
  struct PyObject *type;
} PyObject;

typedef struct {
  const char *name;
  void *function;
  int flags;
  const char *doc;
} PyMethodDef;

typedef struct {
  PyObject object;
  void *used_by_python[3];
  const char *name;
  const char *doc;
  Py_ssize_t state_bytes;
  PyMethodDef *methods;
  void *slots, *traverse, *clear, *free;
} PyModuleDef;

enum { METH_VARARGS = 1, METH_KEYWORDS = 2, METH_FASTCALL = 0x80 };

extern PyObject _Py_NoneStruct, _Py_TrueStruct, _Py_FalseStruct;
extern PyObject PyFloat_Type, PyLong_Type, PyTuple_Type;
extern PyObject *PyExc_Exception, *PyExc_TypeError, *PyExc_ValueError;

void _Py_Dealloc(PyObject *);
PyObject *Py_BuildValue(const char *format, ...);
int PyArg_ParseTuple(PyObject *, const char *format, ...);
int PyBytes_AsStringAndSize(PyObject *, char **, Py_ssize_t *);
PyObject *PyCFunction_NewEx(PyMethodDef *, PyObject *self, PyObject *module);
void *PyCapsule_GetPointer(PyObject *, const char *name);
PyObject *PyCapsule_New(void *, const char *name, void (*destructor)(PyObject *));
void PyErr_Clear(void);
int PyErr_ExceptionMatches(PyObject *);
PyObject *PyErr_Format(PyObject *, const char *format, ...);
PyObject *PyErr_NoMemory(void);
PyObject *PyErr_Occurred(void);
void PyEval_RestoreThread(void *);
void *PyEval_SaveThread(void);
double PyFloat_AsDouble(PyObject *);
long long PyLong_AsLongLongAndOverflow(PyObject *, int *overflow);
PyObject *PyLong_FromLongLong(long long);
void *PyMem_Calloc(size_t, size_t);
void PyMem_Free(void *);
PyObject *PyModuleDef_Init(PyModuleDef *);
PyObject *PyObject_Call(PyObject *, PyObject *args, PyObject *keywords);
PyObject *PyObject_GetAttr(PyObject *, PyObject *name);
PyObject *PyObject_GetItem(PyObject *, PyObject *key);
int PyObject_IsTrue(PyObject *);
Py_ssize_t PyObject_Size(PyObject *);
PyObject *PyTuple_GetItem(PyObject *, Py_ssize_t);
PyObject *PyTuple_New(Py_ssize_t);
int PyTuple_SetItem(PyObject *, Py_ssize_t, PyObject *);
// This joined the stable ABI in 3.12, just as 3.11 has it.
PyObject *PyObject_Vectorcall(PyObject *, PyObject *const *args, size_t count, PyObject *names);

// References are counted in place, as in any extension for 3.11. Later versions allow for that.
static inline PyObject *Py_NewRef(PyObject *object) {
  object->references++;
  return object;
}

static inline void Py_XDECREF(PyObject *object) {
  if (object && --object->references == 0) _Py_Dealloc(object);
}

// DLPack 1, and its C exchange API.

typedef struct {
  void *data;
  int32_t device_type, device_id;
  int32_t rank;
  uint8_t dtype_code, dtype_bits;
  uint16_t dtype_lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} DLTensor;

typedef struct {
  uint32_t major_version, minor_version;
  void *earlier_version;
  void *functions_for_managed_tensors[3];
  int (*dltensor_from_py_object_no_sync)(void *object, DLTensor *out);
} DLPackExchangeAPI;

// The CUDA driver. It is called by address, so the launcher loads where there is none.

typedef struct {
  uint32_t grid[3], block[3], shared_bytes;
  void *stream;
  const void *attributes;
  uint32_t attribute_count;
} CUlaunchConfig;

enum { CU_LAUNCH_ATTRIBUTE_BYTES = 72 };

typedef int (*LaunchKernelEx)(const CUlaunchConfig *, void *function, void **parameters, void **extra);
