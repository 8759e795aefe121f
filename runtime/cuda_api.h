// The part of the CUDA driver's binary interface that the runtime calls, so that it builds without CUDA.
// test/runtime/cuda_api_test.c compares it with cuda.h.
#pragma once

#include <stddef.h>
#include <stdint.h>

// CONSTANT(our name, cuda.h's, value)
#define CUDA_CONSTANTS(CONSTANT)                                                                             \
  CONSTANT(RESULT_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY, 2)                                                \
  CONSTANT(RESULT_INVALID_IMAGE, CUDA_ERROR_INVALID_IMAGE, 200)                                              \
  CONSTANT(RESULT_NO_BINARY, CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                                              \
  CONSTANT(RESULT_PTX_TOO_NEW, CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)                                      \
  CONSTANT(DEVICE_SM_COUNT, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                    \
  CONSTANT(DEVICE_MEMORY_KILOHERTZ, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 36)                               \
  CONSTANT(DEVICE_BUS_BITS, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 37)                                 \
  CONSTANT(DEVICE_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                   \
  CONSTANT(DEVICE_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                   \
  CONSTANT(DEVICE_SHARED_BYTES, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                   \
  CONSTANT(FUNCTION_SHARED_BYTES, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                        \
  CONSTANT(FUNCTION_CARVEOUT, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 9)                         \
  CONSTANT(CARVEOUT_MOST_SHARED, CU_SHAREDMEM_CARVEOUT_MAX_SHARED, 100)                                      \
  CONSTANT(LAUNCH_DEPENDENT, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)                       \
  CONSTANT(STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING, 1)                                                   \
  CONSTANT(CAPTURE_THIS_THREAD, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                                      \
  CONSTANT(MAP_TYPE_U8, CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                                                    \
  CONSTANT(MAP_TYPE_U16, CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                                                  \
  CONSTANT(MAP_TYPE_U32, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2)                                                  \
  CONSTANT(MAP_TYPE_U64, CU_TENSOR_MAP_DATA_TYPE_UINT64, 4)                                                  \
  CONSTANT(MAP_NO_INTERLEAVE, CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                                              \
  CONSTANT(MAP_SWIZZLE_32, CU_TENSOR_MAP_SWIZZLE_32B, 1)                                                     \
  CONSTANT(MAP_SWIZZLE_64, CU_TENSOR_MAP_SWIZZLE_64B, 2)                                                     \
  CONSTANT(MAP_SWIZZLE_128, CU_TENSOR_MAP_SWIZZLE_128B, 3)                                                   \
  CONSTANT(MAP_PROMOTE_64, CU_TENSOR_MAP_L2_PROMOTION_L2_64B, 1)                                             \
  CONSTANT(MAP_PROMOTE_128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)                                           \
  CONSTANT(MAP_PROMOTE_256, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, 3)                                           \
  CONSTANT(MAP_FILL_ZEROS, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

enum {
#define CONSTANT(name, theirs, value) name = (value),
  CUDA_CONSTANTS(CONSTANT)
#undef CONSTANT
};

typedef int CudaResult;   // 0: success
typedef void *CudaHandle; // a context, module, function, stream, event or graph

typedef struct {
  int id;
  union {
    int flag;
    uint64_t words[8];
  } value;
} CudaLaunchAttribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  CudaHandle stream;
  CudaLaunchAttribute *attributes;
  unsigned attribute_count;
} CudaLaunchConfig;

// FUNCTION(symbol, parameters). A device address is passed as a pointer, and an enumeration as an int.
#define CUDA_FUNCTIONS(FUNCTION)                                                                             \
  FUNCTION(cuDriverGetVersion, int *)                                                                        \
  FUNCTION(cuGetErrorString, CudaResult, const char **)                                                      \
  FUNCTION(cuInit, unsigned)                                                                                 \
  FUNCTION(cuDeviceGetCount, int *)                                                                          \
  FUNCTION(cuDeviceGet, int *, int)                                                                          \
  FUNCTION(cuDeviceGetName, char *, int, int)                                                                \
  FUNCTION(cuDeviceGetAttribute, int *, int, int)                                                            \
  FUNCTION(cuDevicePrimaryCtxRetain, CudaHandle *, int)                                                      \
  FUNCTION(cuDevicePrimaryCtxRelease_v2, int)                                                                \
  FUNCTION(cuCtxGetCurrent, CudaHandle *)                                                                    \
  FUNCTION(cuCtxPushCurrent_v2, CudaHandle)                                                                  \
  FUNCTION(cuCtxPopCurrent_v2, CudaHandle *)                                                                 \
  FUNCTION(cuCtxSynchronize, void)                                                                           \
  FUNCTION(cuModuleLoadData, CudaHandle *, const void *)                                                     \
  FUNCTION(cuModuleUnload, CudaHandle)                                                                       \
  FUNCTION(cuModuleGetFunction, CudaHandle *, CudaHandle, const char *)                                      \
  FUNCTION(cuFuncSetAttribute, CudaHandle, int, int)                                                         \
  FUNCTION(cuLaunchKernelEx, const CudaLaunchConfig *, CudaHandle, void **, void **)                         \
  FUNCTION(cuTensorMapEncodeTiled, void *, int, uint32_t, void *, const uint64_t *, const uint64_t *,        \
           const uint32_t *, const uint32_t *, int, int, int, int)                                           \
  FUNCTION(cuMemAlloc_v2, void **, size_t)                                                                   \
  FUNCTION(cuMemFree_v2, void *)                                                                             \
  FUNCTION(cuMemcpy, void *, const void *, size_t)                                                           \
  FUNCTION(cuMemcpyDtoHAsync_v2, void *, const void *, size_t, CudaHandle)                                   \
  FUNCTION(cuStreamCreate, CudaHandle *, unsigned)                                                           \
  FUNCTION(cuStreamDestroy_v2, CudaHandle)                                                                   \
  FUNCTION(cuStreamSynchronize, CudaHandle)                                                                  \
  FUNCTION(cuStreamBeginCapture_v2, CudaHandle, int)                                                         \
  FUNCTION(cuStreamEndCapture, CudaHandle, CudaHandle *)                                                     \
  FUNCTION(cuGraphInstantiateWithFlags, CudaHandle *, CudaHandle, unsigned long long)                        \
  FUNCTION(cuGraphLaunch, CudaHandle, CudaHandle)                                                            \
  FUNCTION(cuGraphDestroy, CudaHandle)                                                                       \
  FUNCTION(cuGraphExecDestroy, CudaHandle)                                                                   \
  FUNCTION(cuEventCreate, CudaHandle *, unsigned)                                                            \
  FUNCTION(cuEventDestroy_v2, CudaHandle)                                                                    \
  FUNCTION(cuEventRecord, CudaHandle, CudaHandle)                                                            \
  FUNCTION(cuEventSynchronize, CudaHandle)                                                                   \
  FUNCTION(cuEventElapsedTime, float *, CudaHandle, CudaHandle)
