// attnc._native: the compiler and the runtime as functions over capsules, on Python's stable ABI.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "attnc_compiler.h"

// What a call reads from each tensor. The names are interned once, since a call has microseconds.
typedef enum {
  ATTRIBUTE_DATA_PTR,
  ATTRIBUTE_SHAPE,
  ATTRIBUTE_STRIDE,
  ATTRIBUTE_DTYPE,
  ATTRIBUTE_DEVICE,
  ATTRIBUTE_REQUIRES_GRAD,
  ATTRIBUTE_COUNT
} Attribute;

typedef struct {
  PyObject *attributes[ATTRIBUTE_COUNT];
} ModuleState;

enum { MAX_RANK = 8 };

typedef struct {
  int64_t shape[MAX_RANK], strides[MAX_RANK];
} Layout;

typedef struct {
  const attnc_kernel *kernel;
  PyObject *owners[2]; // the kernel's capsule, and the dict that holds the names and tensors
  attnc_call call;
  attnc_scalar *scalars;
  Layout *layouts;
  attnc_tensor tensors[];
} BoundCall;

// Both raise the exception that attnc.errors has for the status, and return NULL.
PyObject *raise_status(attnc_status status, const char *format, ...);
PyObject *raise_error(const attnc_error *error);

// NULL, with an exception, if the object is something else.
const attnc_kernel *kernel_of(PyObject *capsule);
BoundCall *call_of(PyObject *capsule);

PyObject *native_compile(PyObject *module, PyObject *arguments);
PyObject *native_import_config(PyObject *module, PyObject *arguments);
PyObject *native_describe(PyObject *module, PyObject *arguments);
PyObject *native_compiler_path(PyObject *module, PyObject *unused);

PyObject *native_bundle_descriptions(PyObject *module, PyObject *bytes);
PyObject *native_open_cuda(PyObject *module, PyObject *arguments);
PyObject *native_open_emulator(PyObject *module, PyObject *arguments);
PyObject *native_device_arch(PyObject *module, PyObject *device);
PyObject *native_load_kernel(PyObject *module, PyObject *arguments);

PyObject *native_bind(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *native_buffer_sizes(PyObject *module, PyObject *call);
PyObject *native_execute(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *native_faults(PyObject *module, PyObject *arguments);

PyObject *native_xla_handler(PyObject *module, PyObject *on_gpu);
PyObject *native_xla_call(PyObject *module, PyObject *arguments);
