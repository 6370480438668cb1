// Device memory is a count of bytes and a range of addresses that no host has. It holds nothing.
//
// Libraries do send a few numbers through the device and read them back, so small copies are remembered until the next
// launch, which could have overwritten them. Every other value reads as zero, and a large copy is left out.
#include "null_gpu.h"

#include <malloc.h>
#include <pthread.h>
#include <search.h>
#include <sys/mman.h>
#include <sys/prctl.h>

enum { GRANULE_BYTES = 2 << 20, MAX_KNOWN = 64, MAX_KNOWN_BYTES = 4096 };
enum { MAX_ZEROED_BYTES = 1 << 20 };  // to write more would make the host hold copies of whole models
static const uintptr_t FIRST_ADDRESS = (uintptr_t)1 << 53;

typedef struct {
  uintptr_t address;
  size_t bytes;
} Range;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t used_bytes, reserved_addresses;
static void *allocations;  // a search tree of the Ranges from cudaMalloc, and of pinned ones

static struct {
  Range range;
  char values[MAX_KNOWN_BYTES];
} known[MAX_KNOWN];
static size_t known_count;

// Host copies of weights are never written, and stay out of memory if each gets small, fresh pages of its own.
__attribute__((constructor)) static void keep_host_copies_empty(void) {
  mallopt(M_MMAP_THRESHOLD, MAX_ZEROED_BYTES);
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
}

size_t null_gpu_used_bytes(void) { return used_bytes; }
static size_t free_bytes(void) { return null_gpu.memory_bytes - null_gpu.set_aside_bytes - used_bytes; }
static size_t in_granules(size_t bytes) { return (bytes + GRANULE_BYTES - 1) / GRANULE_BYTES * GRANULE_BYTES; }
static bool on_device(const void *address) { return (uintptr_t)address - FIRST_ADDRESS < reserved_addresses; }

static uintptr_t reserve_addresses(size_t bytes) {
  return FIRST_ADDRESS + __atomic_fetch_add(&reserved_addresses, in_granules(bytes + 1), __ATOMIC_RELAXED);
}

static bool take(size_t bytes) {
  pthread_mutex_lock(&lock);
  bool fits = bytes <= free_bytes();
  if (fits) used_bytes += bytes;
  pthread_mutex_unlock(&lock);
  return fits;
}

static void give_back(size_t bytes) {
  pthread_mutex_lock(&lock);
  used_bytes -= bytes;
  pthread_mutex_unlock(&lock);
}

static int by_address(const void *first, const void *second) {
  const Range *a = first, *b = second;
  return (a->address >= b->address + b->bytes) - (b->address >= a->address + a->bytes);
}

static void note_allocation(void *address, size_t bytes) {
  Range *allocation = malloc(sizeof *allocation);
  *allocation = (Range){(uintptr_t)address, bytes};
  pthread_mutex_lock(&lock);
  tsearch(allocation, &allocations, by_address);
  pthread_mutex_unlock(&lock);
}

// The size of the allocation that holds the address, or 0 if there is none.
static size_t allocation_at(const void *address, bool forget) {
  pthread_mutex_lock(&lock);
  Range **found = tfind(&(Range){(uintptr_t)address, 1}, &allocations, by_address);
  Range *allocation = found ? *found : NULL;
  size_t bytes = allocation ? allocation->bytes : 0;
  if (allocation && forget) {
    tdelete(allocation, &allocations, by_address);
    free(allocation);
  }
  pthread_mutex_unlock(&lock);
  return bytes;
}

cudaError_t cudaMalloc(void **address, size_t bytes) {
  if (!take(bytes)) return null_gpu_fail(cudaErrorMemoryAllocation);
  *address = (void *)reserve_addresses(bytes);
  if (bytes) note_allocation(*address, bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void *address) { return give_back(allocation_at(address, true)), cudaSuccess; }
cudaError_t cudaMallocAsync(void **address, size_t bytes, cudaStream_t stream) { return cudaMalloc(address, bytes); }
cudaError_t cudaFreeAsync(void *address, cudaStream_t stream) { return cudaFree(address); }

cudaError_t cudaMemGetInfo(size_t *left, size_t *total) {
  *left = free_bytes();
  *total = null_gpu.memory_bytes;
  return cudaSuccess;
}

// torch's expandable segments reserve addresses and back them piece by piece. A piece's handle is its size.
CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags) {
  *address = reserve_addresses(bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *piece, size_t bytes, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
  if (!take(bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  *piece = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle piece) { return give_back(piece), CUDA_SUCCESS; }

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option) {
  *bytes = GRANULE_BYTES;
  return CUDA_SUCCESS;
}

cudaError_t cudaGetSymbolAddress(void **address, const void *symbol) {
  *address = (void *)reserve_addresses(GRANULE_BYTES);
  return cudaSuccess;
}

// Another rank's buffer takes none of this device's memory. Its size is not known, but it is no larger than a device.
cudaError_t cudaIpcOpenMemHandle(void **address, cudaIpcMemHandle_t handle, unsigned flags) {
  *address = (void *)reserve_addresses(null_gpu.memory_bytes);
  return cudaSuccess;
}

// Pinned memory is pages that cost nothing until they are written.
cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned flags) {
  *address = mmap(NULL, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (*address == MAP_FAILED) return null_gpu_fail(cudaErrorMemoryAllocation);
  return cudaHostRegister(*address, bytes + 1, 0);
}

cudaError_t cudaFreeHost(void *address) { return munmap(address, allocation_at(address, true)), cudaSuccess; }
cudaError_t cudaMallocHost(void **address, size_t bytes) { return cudaHostAlloc(address, bytes, 0); }
cudaError_t cudaHostRegister(void *address, size_t bytes, unsigned flags) { return note_allocation(address, bytes), cudaSuccess; }
cudaError_t cudaHostUnregister(void *address) { return allocation_at(address, true), cudaSuccess; }
cudaError_t cudaHostGetDevicePointer(void **device, void *host, unsigned flags) { return *device = host, cudaSuccess; }

static enum cudaMemoryType type_of(const void *address) {
  if (on_device(address)) return cudaMemoryTypeDevice;
  return allocation_at(address, false) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *address) {
  *attributes = (struct cudaPointerAttributes){.type = type_of(address), .devicePointer = (void *)address};
  return cudaGetDevice(&attributes->device);
}

// Triton asks this of each argument, and refuses one that a kernel could not reach.
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute which, CUdeviceptr address) {
  bool reachable = type_of((void *)address) != cudaMemoryTypeUnregistered;
  if (which != CU_POINTER_ATTRIBUTE_DEVICE_POINTER || !reachable) return CUDA_ERROR_INVALID_VALUE;
  *(CUdeviceptr *)value = address;
  return CUDA_SUCCESS;
}

void null_gpu_forget_values(void) { __atomic_store_n(&known_count, 0, __ATOMIC_RELAXED); }

static void read_device(char *values, Range wanted) {
  memset(values, 0, wanted.bytes);
  for (size_t index = 0, count = known_count; index < count; index++) {
    Range held = known[index].range;
    uintptr_t start = held.address > wanted.address ? held.address : wanted.address;
    uintptr_t held_end = held.address + held.bytes, wanted_end = wanted.address + wanted.bytes;
    uintptr_t end = held_end < wanted_end ? held_end : wanted_end;
    if (start < end) memcpy(values + (start - wanted.address), known[index].values + (start - held.address), end - start);
  }
}

static void write_device(Range range, const void *from) {
  char values[MAX_KNOWN_BYTES];
  if (range.bytes > MAX_KNOWN_BYTES) return null_gpu_forget_values();
  if (on_device(from)) {
    read_device(values, (Range){(uintptr_t)from, range.bytes});
    from = values;
  }
  size_t index = known_count % MAX_KNOWN;
  known[index].range = range;
  memcpy(known[index].values, from, range.bytes);
  known_count = index + 1;
}

void null_gpu_copy(void *to, const void *from, size_t bytes) {
  pthread_mutex_lock(&lock);
  if (on_device(to)) {
    write_device((Range){(uintptr_t)to, bytes}, from);
  } else if (!on_device(from)) {
    memmove(to, from, bytes);
  } else if (bytes <= MAX_ZEROED_BYTES) {
    read_device(to, (Range){(uintptr_t)from, bytes});
  }
  pthread_mutex_unlock(&lock);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream) {
  null_gpu_enqueue(stream);
  null_gpu_copy(to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, bytes, kind, NULL);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
  null_gpu_enqueue(stream);
  null_gpu_forget_values();
  return cudaSuccess;
}
