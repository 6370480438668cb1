// Kernels load, say that they fit, and are counted in place of running.
#include "null_gpu.h"

enum { MAX_THREADS = 1024, REGISTERS_PER_THREAD = 32, BLOCKS_PER_MULTIPROCESSOR = 2, MULTIPROCESSORS_PER_CLUSTER = 2 };

static size_t launches;

// A process knows by this symbol that it is on the null GPU.
size_t null_gpu_launches(void) { return launches; }

void null_gpu_communicate(cudaStream_t stream) {
  __atomic_add_fetch(&launches, 1, __ATOMIC_RELAXED);
  null_gpu_enqueue(stream);
}

void null_gpu_launch(cudaStream_t stream) {
  null_gpu_communicate(stream);
  null_gpu_forget_values();
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared, cudaStream_t stream) {
  return null_gpu_launch(stream), cudaSuccess;
}

cudaError_t cudaLaunchCooperativeKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
                                        cudaStream_t stream) {
  return null_gpu_launch(stream), cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel, void **arguments) {
  return null_gpu_launch(config->stream), cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) { return null_gpu_launch(stream), cudaSuccess; }

CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **arguments,
                        void **extra) {
  return null_gpu_launch(stream), CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction kernel, void **arguments, void **extra) {
  return null_gpu_launch(config->hStream), CUDA_SUCCESS;
}

// nvcc turns <<<...>>> into these calls. Only the stream has to get from the first to the last.
static __thread cudaStream_t configured_stream;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  configured_stream = stream;
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void *stream) {
  *(cudaStream_t *)stream = configured_stream;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
                               cudaStream_t stream) {
  return null_gpu_launch(stream), cudaSuccess;
}

// Each of these gives a handle through its first argument, and the others do not matter.
#define GIVES_HANDLE(name)                             \
  int gives_##name(void **handle) __asm__(#name);      \
  int gives_##name(void **handle) { return *handle = null_gpu_handle(), 0; }

GIVES_HANDLE(__cudaGetKernel)
GIVES_HANDLE(cudaGetFuncBySymbol)
GIVES_HANDLE(cudaLibraryLoadData)
GIVES_HANDLE(cudaLibraryGetKernel)
GIVES_HANDLE(cuModuleLoad)
GIVES_HANDLE(cuModuleLoadData)
GIVES_HANDLE(cuModuleLoadDataEx)
GIVES_HANDLE(cuModuleGetFunction)
GIVES_HANDLE(cuLibraryLoadData)
GIVES_HANDLE(cuLibraryGetKernel)
GIVES_HANDLE(cuKernelGetFunction)

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel) {
  *attributes = (struct cudaFuncAttributes){
      .maxThreadsPerBlock = MAX_THREADS,
      .numRegs = REGISTERS_PER_THREAD,
      .ptxVersion = 10 * null_gpu.major,  // CUB wants a version that it was compiled for: 100 on a GB300
      .binaryVersion = 10 * null_gpu.major,
  };
  return cudaSuccess;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction kernel) {
  *value = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? MAX_THREADS
           : which == CU_FUNC_ATTRIBUTE_NUM_REGS            ? REGISTERS_PER_THREAD
                                                            : 0;
  return CUDA_SUCCESS;
}

CUresult cuKernelGetAttribute(int *value, CUfunction_attribute which, CUkernel kernel, CUdevice device) {
  return cuFuncGetAttribute(value, which, NULL);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction kernel, int threads, size_t shared) {
  return *blocks = BLOCKS_PER_MULTIPROCESSOR, CUDA_SUCCESS;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *kernel, int threads,
                                                                   size_t shared, unsigned flags) {
  return *blocks = BLOCKS_PER_MULTIPROCESSOR, cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *kernel, int threads, size_t shared) {
  return *blocks = BLOCKS_PER_MULTIPROCESSOR, cudaSuccess;
}

CUresult cuOccupancyMaxActiveClusters(int *clusters, CUfunction kernel, const CUlaunchConfig *config) {
  return *clusters = null_gpu.multiprocessors / MULTIPROCESSORS_PER_CLUSTER, CUDA_SUCCESS;
}

cudaError_t cudaOccupancyMaxActiveClusters(int *clusters, const void *kernel, const cudaLaunchConfig_t *config) {
  return (cudaError_t)cuOccupancyMaxActiveClusters(clusters, NULL, NULL);
}

// The CuTe DSL's compiled kernels load themselves through this. Its own version asks a private runtime for the devices.
int cuda_dialect_init_library_once(cudaLibrary_t *library, int (*load)(cudaLibrary_t *),
                                   int (*prepare)(cudaLibrary_t *, int device), void *on_error) {
  if (*library) return cudaSuccess;
  int error = load(library);
  for (int device = 0; prepare && !error && device < null_gpu.count; device++) error = prepare(library, device);
  return error;
}

void cuda_dialect_unload_library_once(cudaLibrary_t *library) { *library = NULL; }
