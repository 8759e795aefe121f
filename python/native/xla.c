// The handler that JAX's foreign function interface calls. Shapes are fixed when a function is traced, so
// the call is bound then, with placeholders, and only its addresses are filled in here.
#include "python/native/native.h"

#include <stdbool.h>

// As much of XLA's C ABI as the handler uses. Each structure starts with a header and only ever grows.
enum { XLA_METADATA_EXTENSION = 1, XLA_GRAPH_COMPATIBLE = 1, XLA_INVALID_ARGUMENT = 3, XLA_INTERNAL = 13 };

typedef struct XlaExtension {
  size_t size;
  int type;
  struct XlaExtension *next;
  struct XlaMetadata *metadata; // in the metadata extension alone
} XlaExtension;

typedef struct {
  size_t size;
  XlaExtension *extension;
} XlaHeader;

typedef struct {
  XlaHeader header;
  int major, minor;
} XlaVersion;

typedef struct XlaMetadata {
  size_t size;
  XlaVersion version;
  uint32_t traits;
} XlaMetadata;

typedef struct {
  XlaHeader header;
  const char *message;
  int code;
} XlaErrorRequest;

typedef struct {
  XlaHeader header;
  void *context;
  union {
    void *stream;
    int32_t ordinal;
  };
} XlaQuery;

typedef struct {
  XlaHeader header;
  XlaVersion version;
  const void *internal;
  void *(*create_error)(XlaErrorRequest *);
  const void *unused[3];
  void *(*get_stream)(XlaQuery *);
  const void *also_unused[12];
  void *(*get_ordinal)(XlaQuery *);
} XlaApi;

typedef struct {
  XlaHeader header;
  int dtype;
  void *data;
} XlaBuffer;

typedef struct {
  XlaHeader header;
  int64_t count;
  const int *types;
  const XlaBuffer *const *buffers;
} XlaBuffers;

// The one attribute: the address of the bound call for each device.
typedef struct {
  int dtype;
  size_t count;
  const BoundCall *const *calls;
} XlaCalls;

typedef struct {
  XlaHeader header;
  const XlaApi *api;
  void *context;
  int stage;
  XlaBuffers arguments, results;
  struct {
    XlaHeader header;
    int64_t count;
    const void *types, *names;
    const XlaCalls *const *values;
  } attributes;
} XlaFrame;

enum { MAX_TENSORS = 64 };

static void *fail(const XlaFrame *frame, int code, const char *message) {
  return frame->api->create_error(&(XlaErrorRequest){{sizeof(XlaErrorRequest), NULL}, message, code});
}

// The tensors are the arguments and then the first results. The next result is the call's memory.
static void *run(const XlaFrame *frame, const BoundCall *bound, void *stream) {
  attnc_tensor tensors[MAX_TENSORS];
  attnc_call call = bound->call;
  size_t inputs = (size_t)frame->arguments.count;
  if (call.tensor_count > MAX_TENSORS || call.tensor_count < inputs ||
      call.tensor_count - inputs >= (size_t)frame->results.count)
    return fail(frame, XLA_INVALID_ARGUMENT, "attnc: the buffers are not those that were traced");
  for (size_t i = 0; i < call.tensor_count; i++) {
    tensors[i] = call.tensors[i];
    tensors[i].data = (i < inputs ? frame->arguments.buffers[i] : frame->results.buffers[i - inputs])->data;
  }
  call.tensors = tensors;
  call.work_list.data = frame->results.buffers[call.tensor_count - inputs]->data;
  call.workspace.data = (char *)call.work_list.data + call.work_list.bytes;
  call.stream = stream;
  attnc_error error;
  return attnc_run(bound->kernel, &call, &error) ? fail(frame, XLA_INTERNAL, error.message) : NULL;
}

static void *handle(const XlaFrame *frame, bool on_gpu) {
  const XlaExtension *extension = frame->header.extension;
  if (extension && extension->type == XLA_METADATA_EXTENSION) {
    // The oldest version, since XLA refuses a handler that is newer than itself.
    extension->metadata->version = (XlaVersion){{sizeof(XlaVersion), NULL}, 0, 1};
    extension->metadata->traits = on_gpu ? XLA_GRAPH_COMPATIBLE : 0;
    return NULL;
  }
  const XlaCalls *calls = frame->attributes.values[0];
  XlaQuery stream = {.header = {sizeof stream, NULL}, .context = frame->context};
  XlaQuery device = stream;
  void *error = on_gpu ? frame->api->get_stream(&stream) : NULL;
  if (!error && calls->count > 1)
    error = frame->api->get_ordinal(&device);
  if (error)
    return error;
  if ((size_t)device.ordinal >= calls->count || !calls->calls[device.ordinal])
    return fail(frame, XLA_INVALID_ARGUMENT, "attnc: the function was not traced for this device");
  return run(frame, calls->calls[device.ordinal], stream.stream);
}

static void *handle_cpu(const XlaFrame *frame) { return handle(frame, false); }
static void *handle_gpu(const XlaFrame *frame) { return handle(frame, true); }

PyObject *native_xla_handler(PyObject *module, PyObject *on_gpu) {
  (void)module;
  return PyCapsule_New((void *)(on_gpu == Py_True ? handle_gpu : handle_cpu), NULL, NULL);
}

PyObject *native_xla_call(PyObject *module, PyObject *arguments) {
  (void)module;
  PyObject *call;
  Py_ssize_t work_list;
  Py_ssize_t workspace;
  BoundCall *bound = PyArg_ParseTuple(arguments, "Onn", &call, &work_list, &workspace) ? call_of(call) : NULL;
  if (!bound)
    return NULL;
  bound->call.work_list.bytes = (size_t)work_list;
  bound->call.workspace.bytes = (size_t)workspace;
  return PyLong_FromVoidPtr(bound);
}
