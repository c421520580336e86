// Stands in for libcuda and NVRTC under `kymo collective`, and runs its real kernels on CPUs.
// It says nothing of a GPU's speed or its order of memory accesses.
//
// A stream is a thread, and so is each block of a cooperative kernel. A block has three fibers.
// It reads GPUS (a count), ONE_QUEUE (a GPU's streams share one), NO_PEERS and CUDA_VERSION.
#include <cuda.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

const unsigned FIBERS = 3, BLOCKS_AT_ONCE = 8;

struct Index { unsigned x, y; };
struct alignas(16) uint4 { unsigned words[4]; };
static thread_local Index threadIdx, blockIdx, blockDim, gridDim;
static thread_local ucontext_t scheduler, fibers[FIBERS];

#define __device__ inline
#define __global__
#define __shared__ static thread_local
#define __launch_bounds__(...)
#define __ldcg(from) *(from)
#define __stcg(to, value) (*(to) = (value))
#define atomicAdd __sync_fetch_and_add
#define fence __sync_synchronize

// A kernel reads its clock once in 1,024 tries. On a busy host each yield gives a whole time slice
// away, so that would take longer than the tests' timeouts. A short sleep does not.
static void relax() { usleep(1); }

static void __syncthreads() { swapcontext(&fibers[threadIdx.x], &scheduler); }

static bool __syncthreads_and(bool vote) {
    static thread_local bool votes[FIBERS];
    votes[threadIdx.x] = vote;
    __syncthreads();
    for (bool other : votes) vote &= other;
    __syncthreads();
    return vote;
}

static long long nanoseconds() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ll + now.tv_nsec;
}

#include "../../../kymo-collective/src/cuda/kernels/bytes.cuh"
#include "../../../kymo-collective/src/cuda/kernels/checks.cuh"
#include "../../../kymo-collective/src/cuda/kernels/steps.cuh"

struct CUfunc_st { const char *name; size_t bytes; void (*call)(void *); };
#define KERNEL(name, Type) {#name, sizeof(Type), [](void *it) { name(*(Type *)it); }}
static CUfunc_st kernels[] = {KERNEL(kymo_steps, Launch), KERNEL(kymo_clock, long long *),
                              KERNEL(kymo_fill, Span), KERNEL(kymo_count_wrong, Span)};

struct Work {
    void (*run)(Work &);
    void *to, *from;
    size_t bytes;
    CUfunction kernel;
    Index grid, block;
    alignas(8) char argument[128];
    Work *next;
};
struct Queue { Work *last; sem_t ready; };
struct CUctx_st { Queue *queue; };
struct CUstream_st { CUcontext context; Queue *queue; Work *first_recorded, *last_recorded; };
struct CUevent_st { size_t recorded; volatile size_t reached; };
static CUctx_st contexts[8];
static thread_local CUcontext current;

static void *run_block(void *argument) {
    static thread_local Work *work;
    static thread_local unsigned ended;
    static thread_local char stacks[FIBERS][32 << 10];
    work = (Work *)argument, ended = 0;
    gridDim = work->grid, blockIdx = work->block, blockDim = {FIBERS, 1};
    for (unsigned it = 0; it < FIBERS; it++) {
        getcontext(&fibers[it]);
        fibers[it].uc_stack = {stacks[it], 0, sizeof stacks[it]}, fibers[it].uc_link = &scheduler;
        makecontext(&fibers[it], [] { work->kernel->call(work->argument), ended++; }, 0);
    }
    while (!ended) {
        for (threadIdx.x = 0; threadIdx.x < FIBERS; threadIdx.x++) swapcontext(&scheduler, &fibers[threadIdx.x]);
    }
    if (ended != FIBERS) abort();  // Not all came to a barrier.
    return NULL;
}

static void run_in_turn(Work &work) {
    for (work.block.x = 0; work.block.x < work.grid.x; work.block.x++) run_block(&work);
}

static void run_together(Work &work) {
    Work blocks[BLOCKS_AT_ONCE];
    pthread_t threads[BLOCKS_AT_ONCE];
    for (unsigned it = 0; it < work.grid.x * work.grid.y; it++) {
        blocks[it] = work, blocks[it].block = {it % work.grid.x, it / work.grid.x};
        pthread_create(&threads[it], NULL, run_block, &blocks[it]);
    }
    for (unsigned it = 0; it < work.grid.x * work.grid.y; it++) pthread_join(threads[it], NULL);
}

// The last of a list of work is always an empty one.
static void append(Work *&last, Work work) {
    work.next = new Work();
    *last = work, last = work.next;
}

static Queue *new_queue() {
    Queue *queue = new Queue{new Work(), {}};
    sem_init(&queue->ready, 0, 0);
    pthread_t thread;
    auto serve = [](void *start) -> void * {
        Queue *queue = (Queue *)((Work *)start)->to;
        for (Work *work = ((Work *)start)->next, *next;; work = next) {
            while (sem_wait(&queue->ready)) continue;
            work->run(*work), next = work->next;
            delete work;
        }
    };
    pthread_create(&thread, NULL, serve, new Work{.to = queue, .next = queue->last});
    return queue;
}

static CUresult enqueue(CUstream stream, Work work) {
    if (stream->context != current) return CUDA_ERROR_INVALID_HANDLE;
    append(stream->last_recorded ? stream->last_recorded : stream->queue->last, work);
    if (!stream->last_recorded) sem_post(&stream->queue->ready);
    return CUDA_SUCCESS;
}

static CUresult launch(void (*run)(Work &), CUfunction kernel, Index grid, CUstream stream, void **arguments) {
    Work work = {.run = run, .kernel = kernel, .grid = grid};
    memcpy(work.argument, arguments[0], kernel->bytes);
    return enqueue(stream, work);
}

static int setting(const char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }
#define DO(...) { __VA_ARGS__; return CUDA_SUCCESS; }

CUresult cuInit(unsigned) { return setting("GPUS", 1) ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }
CUresult cuDriverGetVersion(int *version) DO(*version = setting("CUDA_VERSION", 13000))
CUresult cuGetErrorString(CUresult, const char **text) DO(*text = NULL)
CUresult cuDeviceGetCount(int *count) DO(*count = setting("GPUS", 1))
CUresult cuDeviceGet(CUdevice *device, int ordinal) DO(*device = ordinal)
CUresult cuDeviceGetName(char *name, int, CUdevice) DO(strcpy(name, "Stand-in"))
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice)
    DO(*value = which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? BLOCKS_AT_ONCE : 9)
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) DO(*context = &contexts[device])
CUresult cuCtxSetCurrent(CUcontext context) DO(current = context)
CUresult cuCtxEnablePeerAccess(CUcontext, unsigned) {
    return setting("NO_PEERS", 0) ? CUDA_ERROR_PEER_ACCESS_UNSUPPORTED : CUDA_SUCCESS;
}
CUresult cuModuleLoadData(CUmodule *, const void *) DO()
CUresult cuModuleGetFunction(CUfunction *found, CUmodule, const char *name) {
    for (auto &it : kernels) if (!strcmp(it.name, name)) DO(*found = &it)
    return CUDA_ERROR_NOT_FOUND;
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction, int, size_t) DO(*blocks = 1)

CUresult cuMemGetInfo(size_t *free, size_t *total) DO(*free = *total = 1 << 30)
CUresult cuMemAlloc(CUdeviceptr *start, size_t bytes) DO(*start = (CUdeviceptr)valloc(bytes))
CUresult cuMemFree(CUdeviceptr start) DO(free((void *)start))
CUresult cuMemHostAlloc(void **start, size_t bytes, unsigned) DO(*start = valloc(bytes))
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) DO(memcpy(to, (void *)from, bytes))
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    auto run = [](Work &it) { memcpy(it.to, it.from, it.bytes), free(it.from); };
    return enqueue(stream, {run, (void *)to, memcpy(malloc(bytes), from, bytes), bytes});
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return enqueue(stream, {[](Work &it) { memcpy(it.to, it.from, it.bytes); }, (void *)to, (void *)from, bytes});
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    auto run = [](Work &it) { memset(it.to, it.argument[0], it.bytes); };
    return enqueue(stream, {.run = run, .to = (void *)to, .bytes = bytes, .argument = {(char)value}});
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned x, unsigned y, unsigned, unsigned, unsigned, unsigned,
                        unsigned, CUstream stream, void **arguments, void **) {
    return launch(run_in_turn, kernel, {x, y}, stream, arguments);
}
CUresult cuLaunchCooperativeKernel(CUfunction kernel, unsigned x, unsigned y, unsigned, unsigned, unsigned,
                                   unsigned, unsigned, CUstream stream, void **arguments) {
    if (x * y > BLOCKS_AT_ONCE) return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    return launch(run_together, kernel, {x, y}, stream, arguments);
}

CUresult cuStreamCreate(CUstream *stream, unsigned) {
    if (!current->queue || !setting("ONE_QUEUE", 0)) current->queue = new_queue();
    DO(*stream = new CUstream_st{current, current->queue})
}
CUresult cuStreamBeginCapture(CUstream it, CUstreamCaptureMode) DO(it->first_recorded = it->last_recorded = new Work())
CUresult cuStreamEndCapture(CUstream it, CUgraph *graph) DO(*graph = (CUgraph)it->first_recorded, it->last_recorded = NULL)
CUresult cuGraphInstantiateWithFlags(CUgraphExec *it, CUgraph graph, unsigned long long) DO(*it = (CUgraphExec)graph)
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    auto run = [](Work &it) { for (Work *work = (Work *)it.from; work->run; work = work->next) work->run(*work); };
    return enqueue(stream, {.run = run, .from = graph});
}
CUresult cuGraphDestroy(CUgraph) DO()
CUresult cuGraphExecDestroy(CUgraphExec) DO()

CUresult cuEventCreate(CUevent *event, unsigned) DO(*event = new CUevent_st())
CUresult cuEventRecord(CUevent event, CUstream stream) {
    if (stream->last_recorded) return CUDA_ERROR_CAPTURED_EVENT;
    return enqueue(stream, {[](Work &it) { ((CUevent)it.to)->reached = it.bytes; }, event, NULL, ++event->recorded});
}
CUresult cuEventQuery(CUevent event) {
    return event->reached == event->recorded ? CUDA_SUCCESS : (sched_yield(), CUDA_ERROR_NOT_READY);
}

// The kernels are compiled in above, so these have nothing to do.
#define NOTHING_TO_DO(name) extern "C" int nvrtc##name() { return 0; }
NOTHING_TO_DO(Version) NOTHING_TO_DO(CreateProgram) NOTHING_TO_DO(CompileProgram) NOTHING_TO_DO(DestroyProgram)
NOTHING_TO_DO(GetProgramLogSize) NOTHING_TO_DO(GetProgramLog) NOTHING_TO_DO(GetCUBINSize) NOTHING_TO_DO(GetCUBIN)
