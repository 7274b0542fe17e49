/* A strict libcudart with no GPU. Work waits on its stream until a synchronize, so a missing one gives wrong
   answers, and a copy from memory that is not pinned is an error. */
#include <stdlib.h>
#include <string.h>

enum { OK, INVALID = 1, CAPTURE_BROKEN = 900, MOST = 256 };
typedef struct { void *to; const void *from; size_t size; void (*call)(void *); } Step;
typedef struct { Step steps[MOST]; int count, capturing; } Queue;
typedef struct { const char *start; size_t size; int on_gpu; } Region;

static Region regions[MOST];
int fake_allocations, fake_graph_launches;

static int allocate(void **pointer, size_t size, int on_gpu) {
  if (fake_allocations == MOST) return 2;
  *pointer = memset(malloc(size), 0xff, size);
  regions[fake_allocations++] = (Region){*pointer, size, on_gpu};
  return OK;
}

int fake_holds(const char *start, size_t size, int on_gpu) {
  for (Region *each = regions; each < regions + fake_allocations; each++)
    if (each->start == start && each->size == size && each->on_gpu == on_gpu) return 1;
  return 0;
}

static int enqueue(Queue *stream, Step step) {
  if (!stream || stream->count == MOST) return INVALID;
  stream->steps[stream->count++] = step;
  return OK;
}

const char *cudaGetErrorString(int code) { return code == 2 ? "out of memory" : "invalid argument"; }
int cudaMalloc(void **pointer, size_t size) { return allocate(pointer, size, 1); }
int cudaHostAlloc(void **pointer, size_t size, unsigned flags) { return allocate(pointer, size, 0); }
int cudaGetDeviceProperties(char *properties, int device) { return strcpy(properties, "Fake GPU"), OK; }
int cudaDeviceGetAttribute(int *value, int which, int device) { return *value = which == 75 ? 8 : 7, OK; }
int cudaStreamCreateWithFlags(Queue **stream, unsigned flags) { return *stream = calloc(1, sizeof(Queue)), OK; }
int cudaLaunchHostFunc(Queue *stream, void (*call)(void *), void *data) { return enqueue(stream, (Step){.call = call}); }
int fake_is_capturing(Queue *stream) { return stream->capturing; }

int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, Queue *stream) {
  if (!fake_holds(to, size, kind == 1) || !fake_holds(from, size, kind == 2)) return INVALID;
  return enqueue(stream, (Step){to, from, size, 0});
}

int cudaStreamSynchronize(Queue *stream) {
  if (stream->capturing) return CAPTURE_BROKEN;
  for (Step *step = stream->steps; step < stream->steps + stream->count; step++)
    if (step->call) step->call(0); else memcpy(step->to, step->from, step->size);
  return stream->count = 0;
}

int cudaStreamBeginCapture(Queue *stream, int mode) { return stream->count ? INVALID : (stream->capturing = 1, OK); }

int cudaStreamEndCapture(Queue *stream, Queue **graph) {
  if (!stream->capturing) return INVALID;
  *graph = memcpy(malloc(sizeof(Queue)), stream, sizeof(Queue));
  return stream->count = stream->capturing = 0;
}

int cudaGraphInstantiate(Queue **ready, Queue *graph, unsigned long long flags) { return *ready = graph, flags ? INVALID : OK; }

int cudaGraphLaunch(Queue *graph, Queue *stream) {
  fake_graph_launches++;
  for (int at = 0; at < graph->count; at++)
    if (enqueue(stream, graph->steps[at])) return INVALID;
  return OK;
}
