// A dict of PyTorch tensors and numbers as an attnc_call. Tensors are read through their Python
// attributes, which costs a third of a microsecond each and ties the module to no build of PyTorch.
#include "python/native/native.h"

#include <stdbool.h>

static const char call_tag[] = "attnc.call";

// One allocation holds the work list and, behind it on a cache line of its own, the workspace.
enum { WORKSPACE_ALIGNMENT = 256 };

typedef struct {
  PyObject *const *attributes;
  PyObject *dtypes, *device;
  bool wants_gradient;
} Reader;

// Takes the reference to `tuple`. Gives the count, or -1.
static int read_integers(PyObject *tuple, const char *name, int64_t *values) {
  Py_ssize_t count = tuple ? PyTuple_Size(tuple) : -1;
  if (count > MAX_RANK)
    raise_status(ATTNC_INVALID_ARGUMENT, "%s has %zd axes, which is too many", name, count);
  else
    for (Py_ssize_t i = 0; i < count; i++)
      values[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
  Py_XDECREF(tuple);
  return PyErr_Occurred() ? -1 : (int)count;
}

static bool read_dtype(const Reader *reader, PyObject *object, attnc_tensor *tensor) {
  PyObject *dtype = PyObject_GetAttr(object, reader->attributes[ATTRIBUTE_DTYPE]);
  PyObject *code = dtype ? PyDict_GetItem(reader->dtypes, dtype) : NULL;
  if (code) {
    tensor->dtype = (attnc_dtype)PyLong_AsLong(code);
  } else {
    PyErr_Clear();
    raise_status(ATTNC_INVALID_ARGUMENT,
                 "%s must be a number or a PyTorch tensor of a type that attnc has, not %R", tensor->name,
                 dtype ? dtype : (PyObject *)Py_TYPE(object));
  }
  Py_XDECREF(dtype);
  return code;
}

static bool check_device(const Reader *reader, PyObject *object, const char *name) {
  PyObject *device = PyObject_GetAttr(object, reader->attributes[ATTRIBUTE_DEVICE]);
  int same = device ? PyObject_RichCompareBool(device, reader->device, Py_EQ) : -1;
  if (same == 0)
    raise_status(ATTNC_INVALID_ARGUMENT, "%s is on %S, but the call runs on %S", name, device,
                 reader->device);
  Py_XDECREF(device);
  return same == 1;
}

// Takes the reference to `number`.
static bool read_address(PyObject *number, void **address) {
  *address = number ? PyLong_AsVoidPtr(number) : NULL;
  Py_XDECREF(number);
  return !PyErr_Occurred();
}

static bool read_tensor(Reader *reader, PyObject *object, attnc_tensor *tensor, Layout *layout) {
  PyObject *const *names = reader->attributes;
  if (!read_dtype(reader, object, tensor) || !check_device(reader, object, tensor->name) ||
      !read_address(PyObject_CallMethodObjArgs(object, names[ATTRIBUTE_DATA_PTR], NULL), &tensor->data))
    return false;
  tensor->shape = layout->shape;
  tensor->strides = layout->strides;
  tensor->ndim = read_integers(PyObject_GetAttr(object, names[ATTRIBUTE_SHAPE]), tensor->name, layout->shape);
  if (tensor->ndim < 0 || read_integers(PyObject_CallMethodObjArgs(object, names[ATTRIBUTE_STRIDE], NULL),
                                        tensor->name, layout->strides) < 0)
    return false;
  PyObject *requires_grad = PyObject_GetAttr(object, names[ATTRIBUTE_REQUIRES_GRAD]);
  reader->wants_gradient |= requires_grad == Py_True;
  Py_XDECREF(requires_grad);
  return requires_grad;
}

static bool read_arguments(Reader *reader, PyObject *arguments, BoundCall *bound) {
  PyObject *key;
  PyObject *value;
  for (Py_ssize_t position = 0; PyDict_Next(arguments, &position, &key, &value);) {
    if (value == Py_None)
      continue;
    const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
    if (!name)
      return false;
    if (PyLong_Check(value) || PyFloat_Check(value)) {
      bound->scalars[bound->call.scalar_count++] = (attnc_scalar){name, PyFloat_AsDouble(value)};
    } else {
      size_t i = bound->call.tensor_count++;
      bound->tensors[i].name = name;
      read_tensor(reader, value, &bound->tensors[i], &bound->layouts[i]);
    }
    if (PyErr_Occurred())
      return false;
  }
  return true;
}

BoundCall *call_of(PyObject *capsule) { return PyCapsule_GetPointer(capsule, call_tag); }

static void free_call(PyObject *capsule) {
  BoundCall *bound = call_of(capsule);
  Py_DECREF(bound->owners[0]);
  Py_DECREF(bound->owners[1]);
  PyMem_Free(bound);
}

PyObject *native_bind(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
  if (count != 4 || !PyDict_Check(arguments[1]) || !PyDict_Check(arguments[2]))
    return PyErr_Format(PyExc_TypeError, "bind takes a kernel, two dicts and a device");
  const attnc_kernel *kernel = kernel_of(arguments[0]);
  if (!kernel)
    return NULL;
  size_t size = (size_t)PyDict_Size(arguments[1]);
  BoundCall *bound =
      PyMem_Malloc(sizeof *bound + (size * (sizeof(attnc_tensor) + sizeof(attnc_scalar) + sizeof(Layout))));
  if (!bound)
    return PyErr_NoMemory();
  bound->kernel = kernel;
  bound->scalars = (attnc_scalar *)(bound->tensors + size);
  bound->layouts = (Layout *)(bound->scalars + size);
  bound->call = (attnc_call){.tensors = bound->tensors, .scalars = bound->scalars};

  const ModuleState *state = PyModule_GetState(module);
  Reader reader = {.attributes = state->attributes, .dtypes = arguments[2], .device = arguments[3]};
  PyObject *capsule =
      read_arguments(&reader, arguments[1], bound) ? PyCapsule_New(bound, call_tag, free_call) : NULL;
  if (!capsule) {
    PyMem_Free(bound);
    return NULL;
  }
  bound->owners[0] = Py_NewRef(arguments[0]);
  bound->owners[1] = Py_NewRef(arguments[1]);
  return Py_BuildValue("NN", capsule, PyBool_FromLong(reader.wants_gradient));
}

PyObject *native_buffer_sizes(PyObject *module, PyObject *call) {
  (void)module;
  const BoundCall *bound = call_of(call);
  if (!bound)
    return NULL;
  size_t work_list;
  size_t workspace;
  attnc_error error;
  if (attnc_buffer_sizes(bound->kernel, &bound->call, &work_list, &workspace, &error))
    return raise_error(&error);
  work_list += -work_list % WORKSPACE_ALIGNMENT;
  return Py_BuildValue("nn", (Py_ssize_t)work_list, (Py_ssize_t)workspace);
}

PyObject *native_execute(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
  (void)module;
  static attnc_status (*const steps[])(const attnc_kernel *, const attnc_call *,
                                       attnc_error *) = {attnc_prepare, attnc_launch, attnc_run};
  if (count != 6)
    return PyErr_Format(PyExc_TypeError, "execute takes six arguments");
  BoundCall *bound = call_of(arguments[0]);
  if (!bound)
    return NULL;
  size_t step = PyLong_AsSize_t(arguments[1]);
  char *memory = PyLong_AsVoidPtr(arguments[2]);
  size_t work_list_bytes = PyLong_AsSize_t(arguments[3]);
  bound->call.work_list = (attnc_buffer){memory, work_list_bytes};
  bound->call.workspace = (attnc_buffer){memory + work_list_bytes, PyLong_AsSize_t(arguments[4])};
  bound->call.stream = PyLong_AsVoidPtr(arguments[5]);
  if (PyErr_Occurred())
    return NULL;
  if (step >= sizeof steps / sizeof *steps)
    return PyErr_Format(PyExc_ValueError, "there is no step %zu", step);

  attnc_error error;
  PyThreadState *thread = PyEval_SaveThread();
  attnc_status status = steps[step](bound->kernel, &bound->call, &error);
  PyEval_RestoreThread(thread);
  return status ? raise_error(&error) : Py_NewRef(Py_None);
}

PyObject *native_faults(PyObject *module, PyObject *arguments) {
  (void)module;
  PyObject *call;
  PyObject *stream;
  if (!PyArg_ParseTuple(arguments, "OO", &call, &stream))
    return NULL;
  BoundCall *bound = call_of(call);
  if (!bound || !read_address(Py_NewRef(stream), &bound->call.stream))
    return NULL;
  uint32_t faults = 0;
  attnc_error error = {0};
  PyThreadState *thread = PyEval_SaveThread();
  attnc_status status = attnc_faults(bound->kernel, &bound->call, &faults, &error);
  PyEval_RestoreThread(thread);
  if (status && status != ATTNC_DEVICE_FAULT)
    return raise_error(&error);
  return Py_BuildValue("Is", faults, error.message);
}
