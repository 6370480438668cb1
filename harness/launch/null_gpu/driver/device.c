// What the GPU says of itself, and the errors and entry points of the driver.
#include "null_gpu.h"

#include <dlfcn.h>
#include <stdio.h>

enum { MAX_THREADS = 1024, WARP = 32, REGISTERS = 65536, STATIC_SHARED_BYTES = 48 << 10, RESERVED_SHARED_BYTES = 1024 };

Gpu null_gpu;
static __thread int current_device;
static __thread cudaError_t last_error;
static struct CUctx_st *const the_context = (struct CUctx_st *)1;

static size_t setting(const char *name) { return strtoull(getenv(name) ?: "0", NULL, 10); }

__attribute__((constructor)) static void describe_gpu(void) {
  null_gpu = (Gpu){
      .name = strdup(getenv("NULL_GPU_NAME") ?: ""),
      .count = setting("NULL_GPU_COUNT"),
      .major = setting("NULL_GPU_CAPABILITY") / 10,
      .minor = setting("NULL_GPU_CAPABILITY") % 10,
      .multiprocessors = setting("NULL_GPU_MULTIPROCESSORS"),
      .shared_bytes = setting("NULL_GPU_SHARED_BYTES"),
      .memory_bytes = setting("NULL_GPU_MEMORY_BYTES"),
      .set_aside_bytes = setting("NULL_GPU_SET_ASIDE_BYTES"),
  };
}

void *null_gpu_handle(void) {
  static uintptr_t last = 0x1000;
  return (void *)__atomic_add_fetch(&last, 0x100, __ATOMIC_RELAXED);
}

// The runtime and the driver number their attributes alike. Clocks and the bus only keep callers from dividing by zero.
static int attribute(CUdevice_attribute which) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return null_gpu.major;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return null_gpu.minor;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return null_gpu.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return null_gpu.shared_bytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return null_gpu.shared_bytes - RESERVED_SHARED_BYTES;
    case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK: return RESERVED_SHARED_BYTES;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return STATIC_SHARED_BYTES;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return MAX_THREADS;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return UINT16_MAX;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return WARP;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return REGISTERS;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2 * MAX_THREADS;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return 32;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 50 << 20;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 2000000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 5120;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return true;
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH: return null_gpu.major >= 9;
    default: return 0;
  }
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
#define OF(name) attribute(CU_DEVICE_ATTRIBUTE_##name)
  *properties = (struct cudaDeviceProp){
      .major = null_gpu.major,
      .minor = null_gpu.minor,
      .totalGlobalMem = null_gpu.memory_bytes,
      .multiProcessorCount = null_gpu.multiprocessors,
      .warpSize = WARP,
      .maxThreadsPerBlock = MAX_THREADS,
      .maxThreadsDim = {OF(MAX_BLOCK_DIM_X), OF(MAX_BLOCK_DIM_Y), OF(MAX_BLOCK_DIM_Z)},
      .maxGridSize = {OF(MAX_GRID_DIM_X), OF(MAX_GRID_DIM_Y), OF(MAX_GRID_DIM_Z)},
      .maxThreadsPerMultiProcessor = OF(MAX_THREADS_PER_MULTIPROCESSOR),
      .maxBlocksPerMultiProcessor = OF(MAX_BLOCKS_PER_MULTIPROCESSOR),
      .regsPerBlock = REGISTERS,
      .regsPerMultiprocessor = REGISTERS,
      .sharedMemPerBlock = STATIC_SHARED_BYTES,
      .sharedMemPerBlockOptin = OF(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
      .sharedMemPerMultiprocessor = null_gpu.shared_bytes,
      .reservedSharedMemPerBlock = RESERVED_SHARED_BYTES,
      .l2CacheSize = OF(L2_CACHE_SIZE),
      .memoryBusWidth = OF(GLOBAL_MEMORY_BUS_WIDTH),
      .unifiedAddressing = true,
      .cooperativeLaunch = true,
      .clusterLaunch = OF(CLUSTER_LAUNCH),
      .uuid.bytes[15] = device,
  };
#undef OF
  snprintf(properties->name, sizeof properties->name, "%s", null_gpu.name);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr which, int device) {
  *value = attribute((CUdevice_attribute)which);
  return cudaSuccess;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
  *value = attribute(which);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  snprintf(name, length, "%s", null_gpu.name);
  return CUDA_SUCCESS;
}

cudaError_t cudaSetDevice(int device) {
  if (device >= null_gpu.count) return null_gpu_fail(cudaErrorInvalidDevice);
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) { return *device = current_device, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int *count) { return *count = null_gpu.count, cudaSuccess; }
cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) { return *can = true, cudaSuccess; }
cudaError_t cudaDriverGetVersion(int *version) { return *version = CUDA_VERSION, cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int *version) { return *version = CUDART_VERSION, cudaSuccess; }
CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = null_gpu.count, CUDA_SUCCESS; }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) { return *bytes = null_gpu.memory_bytes, CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = the_context, CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = current_device, CUDA_SUCCESS; }
CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context) { return cuCtxGetDevice(device); }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return cuCtxGetCurrent(context); }

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  *flags = 0;
  *active = true;
  return CUDA_SUCCESS;
}

cudaError_t null_gpu_fail(cudaError_t error) { return last_error = error; }
cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

const char *cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureUnjoined: return "capturing stream has unjoined work";
    default: return "the null GPU does not support this call";
  }
}

const char *cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }
CUresult cuGetErrorName(CUresult error, const char **name) { return cuGetErrorString(error, name); }

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = cudaGetErrorString((cudaError_t)error);
  return CUDA_SUCCESS;
}

// Callers ask by a function's first name, and cuda.h means its second version where there is one.
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
  char second[256];
  snprintf(second, sizeof second, "%s_v2", name);
  *function = dlsym(RTLD_DEFAULT, second) ?: dlsym(RTLD_DEFAULT, name);
  if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags, enum cudaDriverEntryPointQueryResult *status) {
  return (cudaError_t)cuGetProcAddress(name, function, version, flags, (CUdriverProcAddressQueryResult *)status);
}

// CUPTI, and any library with a runtime of its own, reach the driver's private parts through this. They give up.
CUresult cuGetExportTable(const void **table, const CUuuid *id) { return CUDA_ERROR_NOT_SUPPORTED; }
