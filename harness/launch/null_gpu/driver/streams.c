// Streams, events and graph capture.
//
// A capture builds the real graph of dependencies, because torch's allocator walks it to decide which blocks a captured
// step may reuse. It refuses what CUDA refuses most often: waiting for the device, and a stream that never joins back.
#include "null_gpu.h"

#include <pthread.h>
#include <time.h>

// Autotuners repeat a kernel until its timings add up to a budget, so no interval may be near zero.
static const float LEAST_INTERVAL_MS = 0.5;

typedef struct {
  size_t count;
  cudaGraphNode_t *nodes;
} Nodes;

struct CUgraphNode_st {
  Nodes dependencies;
  cudaGraphNode_t previous;  // in the order of their making
  bool joined;
};

// Where a stream or an event stands in a capture: the nodes that work after it would depend on.
typedef struct {
  unsigned long long capture;
  Nodes frontier;
} Position;

struct CUstream_st {
  Position position;
};

struct CUevent_st {
  Position position;
  struct timespec recorded;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned long long capture, captures_begun;  // `capture` is 0 outside one
static cudaGraphNode_t last_node;

static bool in_capture(const Position *position) { return capture && position->capture == capture; }
static bool is_built_in(cudaStream_t stream) { return (uintptr_t)stream <= (uintptr_t)cudaStreamPerThread; }
static bool capturing(cudaStream_t stream) { return !is_built_in(stream) && in_capture(&stream->position); }
static cudaError_t refuse_if(bool captured) { return captured ? null_gpu_fail(cudaErrorStreamCaptureUnsupported) : 0; }

static void add(Nodes *set, cudaGraphNode_t node) {
  for (size_t index = 0; index < set->count; index++) {
    if (set->nodes[index] == node) return;
  }
  set->nodes = realloc(set->nodes, ++set->count * sizeof node);
  set->nodes[set->count - 1] = node;
}

static void follow(Position *position, const Position *earlier) {
  if (!in_capture(position)) position->frontier.count = 0;
  position->capture = capture;
  for (size_t index = 0; index < earlier->frontier.count; index++) add(&position->frontier, earlier->frontier.nodes[index]);
}

void null_gpu_enqueue(cudaStream_t stream) {
  if (!capturing(stream)) return;
  pthread_mutex_lock(&lock);
  cudaGraphNode_t node = malloc(sizeof *node);
  *node = (struct CUgraphNode_st){.dependencies = stream->position.frontier, .previous = last_node};
  last_node = node;
  stream->position.frontier = (Nodes){0};
  add(&stream->position.frontier, node);
  pthread_mutex_unlock(&lock);
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return *stream = calloc(1, sizeof **stream), cudaSuccess; }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) { return cudaStreamCreate(stream); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) { return cudaStreamCreate(stream); }
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { return (CUresult)cudaStreamCreate(stream); }
cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority) { return *priority = 0, cudaSuccess; }
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { return *least = 0, *greatest = -5, cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return refuse_if(capturing(stream)); }
cudaError_t cudaDeviceSynchronize(void) { return refuse_if(capture); }

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *argument) {
  function(argument);
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return *event = calloc(1, sizeof **event), cudaSuccess; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) { return cudaEventCreate(event); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return refuse_if(event && in_capture(&event->position)); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  if (event) free(event->position.frontier.nodes);
  free(event);
  return cudaSuccess;
}

// An external event is a node of the graph, and joins no stream to the capture.
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  pthread_mutex_lock(&lock);
  event->position.capture = 0;
  if (capturing(stream) && flags != cudaEventRecordExternal) follow(&event->position, &stream->position);
  pthread_mutex_unlock(&lock);
  clock_gettime(CLOCK_MONOTONIC, &event->recorded);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return cudaEventRecordWithFlags(event, stream, 0); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  pthread_mutex_lock(&lock);
  if (event && in_capture(&event->position) && !is_built_in(stream)) follow(&stream->position, &event->position);
  pthread_mutex_unlock(&lock);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  struct timespec from = start->recorded, to = end->recorded;
  *ms = (to.tv_sec - from.tv_sec) * 1e3 + (to.tv_nsec - from.tv_nsec) / 1e6 + LEAST_INTERVAL_MS;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  if (capture || is_built_in(stream)) return null_gpu_fail(cudaErrorStreamCaptureUnsupported);
  stream->position.capture = capture = ++captures_begun;
  stream->position.frontier.count = 0;
  return cudaSuccess;
}

static void mark_joined(Nodes set) {
  for (size_t index = 0; index < set.count; index++) set.nodes[index]->joined = true;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  bool all_joined = true;
  pthread_mutex_lock(&lock);
  if (capturing(stream)) mark_joined(stream->position.frontier);
  while (last_node) {  // a node is made after all that it depends on, so one pass backwards reaches them all
    cudaGraphNode_t node = last_node;
    if (node->joined) mark_joined(node->dependencies);
    all_joined &= node->joined;
    last_node = node->previous;
    free(node->dependencies.nodes);
    free(node);
  }
  *graph = (cudaGraph_t)(uintptr_t)capture;
  capture = 0;
  pthread_mutex_unlock(&lock);
  return all_joined ? cudaSuccess : null_gpu_fail(cudaErrorStreamCaptureUnjoined);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
  *status = capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **frontier,
                                     const cudaGraphEdgeData **edges, size_t *count) {
  Nodes nodes = capturing(stream) ? stream->position.frontier : (Nodes){0};
  if (id) *id = capture;
  if (graph) *graph = (cudaGraph_t)(uintptr_t)capture;
  if (frontier) *frontier = nodes.nodes;
  if (edges) *edges = NULL;
  if (count) *count = nodes.count;
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t *dependencies, cudaGraphEdgeData *edges,
                                         size_t *count) {
  if (!dependencies || *count > node->dependencies.count) *count = node->dependencies.count;
  if (dependencies) memcpy(dependencies, node->dependencies.nodes, *count * sizeof node);
  return cudaSuccess;
}

// torch asks only whether the graph is empty.
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) { return *count = 1, cudaSuccess; }

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags) {
  *executable = null_gpu_handle();
  return cudaSuccess;
}
