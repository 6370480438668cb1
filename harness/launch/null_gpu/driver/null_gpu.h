// The null GPU: a CUDA driver and runtime, cuBLAS, cuDNN and NCCL on which no kernel runs.
//
// Preloaded, it lets the host code of torch, Triton, Transformer Engine and Megatron run as it would on a GPU. These
// files hold the calls whose answers matter. build.py makes every other call of those libraries succeed.
#pragma once
#define _GNU_SOURCE
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const char *name;
  int count, major, minor, multiprocessors, shared_bytes;
  size_t memory_bytes;
  size_t set_aside_bytes;  // for the context and NCCL's buffers, which take no room here
} Gpu;

extern Gpu null_gpu;

// An opaque value that is never null and never repeats.
void *null_gpu_handle(void);

// Makes an error this thread's last, as the runtime does, and gives it back.
cudaError_t null_gpu_fail(cudaError_t error);

// Counts a launch, after which no value in device memory is known.
void null_gpu_launch(cudaStream_t stream);

// Counts a launch that leaves the known values alone.
void null_gpu_communicate(cudaStream_t stream);

// Adds a node to the graph that the stream is capturing, if it is.
void null_gpu_enqueue(cudaStream_t stream);

void null_gpu_forget_values(void);
void null_gpu_copy(void *to, const void *from, size_t bytes);
