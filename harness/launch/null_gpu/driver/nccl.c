// NCCL reaches no other rank. A gather takes each of them to hold what this one does, and a reduction changes nothing.
#include "null_gpu.h"

#include <nccl.h>

struct ncclComm {
  int ranks;
};

// The sends and receives between ncclGroupStart and ncclGroupEnd, which are all of an all-to-all, make one kernel.
static __thread struct {
  int depth;
  bool has_work;
  cudaStream_t stream;
} group;

static ncclResult_t communicate(cudaStream_t stream) {
  if (group.depth) {
    group.has_work = true;
    group.stream = stream;
  } else {
    null_gpu_communicate(stream);
  }
  return ncclSuccess;
}

ncclResult_t ncclGroupStart(void) { return group.depth++, ncclSuccess; }

ncclResult_t ncclGroupEnd(void) {
  if (--group.depth || !group.has_work) return ncclSuccess;
  group.has_work = false;
  return communicate(group.stream);
}

ncclResult_t ncclCommInitRank(ncclComm_t *communicator, int ranks, ncclUniqueId id, int rank) {
  *communicator = malloc(sizeof **communicator);
  (*communicator)->ranks = ranks;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *communicator, int ranks, ncclUniqueId id, int rank, ncclConfig_t *config) {
  return ncclCommInitRank(communicator, ranks, id, rank);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t *communicator, int ranks, int rank, int id_count, ncclUniqueId *ids,
                                      ncclConfig_t *config) {
  return ncclCommInitRank(communicator, ranks, ids[0], rank);
}

// Nobody says how many others chose the same color.
ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t *communicator, ncclConfig_t *config) {
  *communicator = NULL;
  return color == NCCL_SPLIT_NOCOLOR ? ncclSuccess : ncclCommInitRank(communicator, 1, (ncclUniqueId){0}, 0);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t *error) { return *error = ncclSuccess; }
const char *ncclGetLastError(ncclComm_t communicator) { return ""; }
ncclResult_t ncclMemFree(void *address) { return cudaFree(address), ncclSuccess; }

ncclResult_t ncclMemAlloc(void **address, size_t bytes) {
  return cudaMalloc(address, bytes) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

static size_t bytes_of(ncclDataType_t type) {
  switch (type) {
    case ncclInt64: case ncclUint64: case ncclFloat64: return 8;
    case ncclInt32: case ncclUint32: case ncclFloat32: return 4;
    case ncclFloat16: case ncclBfloat16: return 2;
    default: return 1;
  }
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t communicator,
                           cudaStream_t stream) {
  size_t bytes = count * bytes_of(type);
  for (int rank = 0; rank < communicator->ranks; rank++) null_gpu_copy((char *)to + rank * bytes, from, bytes);
  return communicate(stream);
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t communicator, cudaStream_t stream) {
  return communicate(stream);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                               ncclComm_t communicator, cudaStream_t stream) {
  return communicate(stream);
}

ncclResult_t ncclReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t operation, int root,
                        ncclComm_t communicator, cudaStream_t stream) {
  return communicate(stream);
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  return communicate(stream);
}

ncclResult_t ncclBcast(void *values, size_t count, ncclDataType_t type, int root, ncclComm_t communicator,
                       cudaStream_t stream) {
  return communicate(stream);
}

ncclResult_t ncclAlltoAll(const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t communicator,
                          cudaStream_t stream) {
  return communicate(stream);
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return communicate(stream);
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return communicate(stream);
}
