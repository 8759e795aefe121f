// The attnc runtime: opens a bundle, checks a call's arguments and launches its kernels.
#ifndef ATTNC_H
#define ATTNC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  ATTNC_OK = 0,
  ATTNC_INVALID_ARGUMENT,
  ATTNC_NOT_FOUND,
  ATTNC_IO_ERROR,
  ATTNC_BAD_BUNDLE,
  ATTNC_NO_DRIVER,
  ATTNC_OLD_DRIVER,
  ATTNC_WRONG_DEVICE,
  ATTNC_BUFFER_TOO_SMALL,
  ATTNC_OUT_OF_MEMORY,
  ATTNC_DEVICE_ERROR,
  ATTNC_DEVICE_FAULT,
  ATTNC_COMPILE_ERROR,
} attnc_status;

// Every call that can fail takes one of these, or NULL, and fills it only on failure.
typedef struct {
  attnc_status status;
  char message[508];
} attnc_error;

// DLPack's type code in the high byte and the bits in the low one.
typedef enum {
  ATTNC_I8 = 0x0008,
  ATTNC_I32 = 0x0020,
  ATTNC_I64 = 0x0040,
  ATTNC_U8 = 0x0108,
  ATTNC_F16 = 0x0210,
  ATTNC_F32 = 0x0220,
  ATTNC_BF16 = 0x0410,
  ATTNC_BOOL = 0x0608,
  ATTNC_F8_E4M3 = 0x0a08,
  ATTNC_F8_E5M2 = 0x0c08,
} attnc_dtype;

typedef struct {
  const char *name;
  void *data; // on the device
  attnc_dtype dtype;
  int32_t ndim;
  const int64_t *shape;
  const int64_t *strides; // in elements; NULL: dense, row-major
} attnc_tensor;

// A number that the host knows: `scale`, `max_q_len`, `max_kv_len` or `splits`.
typedef struct {
  const char *name;
  double value;
} attnc_scalar;

typedef struct {
  void *data; // on the device, aligned to 16 bytes
  size_t bytes;
} attnc_buffer;

typedef struct {
  const attnc_tensor *tensors;
  size_t tensor_count;
  const attnc_scalar *scalars;
  size_t scalar_count;
  attnc_buffer work_list; // filled by attnc_prepare, read by attnc_launch
  attnc_buffer workspace; // may hold anything
  void *stream;           // a CUstream or cudaStream_t
} attnc_call;

// The bits of the fault word.
enum {
  ATTNC_FAULT_PAGE = 1,
  ATTNC_FAULT_LENGTH = 2,
  ATTNC_FAULT_OFFSET = 4,
  ATTNC_FAULT_INDEX = 8,
  ATTNC_FAULT_STALE_WORK_LIST = 16,
  ATTNC_FAULT_HOST_BOUND = 32,
  ATTNC_FAULT_SLOT = 64,
};

typedef struct attnc_bundle attnc_bundle;
typedef struct attnc_device attnc_device;
typedef struct attnc_kernel attnc_kernel;

attnc_status attnc_bundle_open(const char *path, attnc_bundle **bundle, attnc_error *error);
// Copies the bytes.
attnc_status attnc_bundle_open_memory(const void *bytes, size_t size, attnc_bundle **bundle,
                                      attnc_error *error);
void attnc_bundle_close(attnc_bundle *bundle);
size_t attnc_bundle_kernel_count(const attnc_bundle *bundle);
const char *attnc_bundle_kernel_name(const attnc_bundle *bundle, size_t index);
const char *attnc_bundle_kernel_description(const attnc_bundle *bundle, size_t index);

// A CUDA device, through its primary context.
attnc_status attnc_device_open(int ordinal, attnc_device **device, attnc_error *error);
void attnc_device_close(attnc_device *device);
const char *attnc_device_name(const attnc_device *device);
// As `attnc compile --arch` spells it.
const char *attnc_device_arch(const attnc_device *device);
// For programs that have no CUDA code of their own. A copy waits for the device, in either direction.
attnc_status attnc_device_alloc(attnc_device *device, size_t bytes, void **data, attnc_error *error);
void attnc_device_free(attnc_device *device, void *data);
attnc_status attnc_device_copy(attnc_device *device, void *to, const void *from, size_t bytes,
                               attnc_error *error);

// One description of the bundle, loaded on a device; NULL names the only one. Bundle and device must
// outlive it. Any number of threads may use it at once.
attnc_status attnc_kernel_load(const attnc_bundle *bundle, const char *name, attnc_device *device,
                               attnc_kernel **kernel, attnc_error *error);
void attnc_kernel_unload(attnc_kernel *kernel);

// Reads shapes and scalars only.
attnc_status attnc_buffer_sizes(const attnc_kernel *kernel, const attnc_call *call, size_t *work_list_bytes,
                                size_t *workspace_bytes, attnc_error *error);
// None of these three allocates, synchronises or compiles. attnc_run is attnc_prepare, then attnc_launch.
attnc_status attnc_prepare(const attnc_kernel *kernel, const attnc_call *call, attnc_error *error);
attnc_status attnc_launch(const attnc_kernel *kernel, const attnc_call *call, attnc_error *error);
attnc_status attnc_run(const attnc_kernel *kernel, const attnc_call *call, attnc_error *error);
// Waits for the call's stream. ATTNC_DEVICE_FAULT if the device met a bad value since attnc_prepare.
attnc_status attnc_faults(const attnc_kernel *kernel, const attnc_call *call, uint32_t *faults,
                          attnc_error *error);

#ifdef __cplusplus
}
#endif

#endif
