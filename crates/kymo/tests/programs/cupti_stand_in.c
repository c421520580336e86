// A stand-in for CUDA's driver and CUPTI. It runs nothing, and writes made-up records in the
// layouts of whichever real headers it is compiled with.
#include <cupti.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#if CUDA_VERSION >= 13000
typedef CUpti_ActivityKernel10 Kernel;
#else
typedef CUpti_ActivityKernel9 Kernel;
#endif
#define CALL(name) CUPTI_RUNTIME_TRACE_CBID_##name
#define KIND(name) CUPTI_ACTIVITY_KIND_##name
#define RUNTIME CUPTI_CB_DOMAIN_RUNTIME_API
#define SLOT 512

static const char *const NAMES[2048] = {
#define NAME(name) [CALL(name)] = #name
    NAME(cudaLaunchKernel_v7000), NAME(cudaMemcpy_v3020),      NAME(cudaMalloc_v3020),
    NAME(cudaGetDevice_v3020),    NAME(cudaGraphLaunch_v10000), NAME(cudaProfilerStart_v4000),
    NAME(cudaProfilerStop_v4000),
};
static const char *const DRIVER_NAMES[2048] = {
#define DRIVER_NAME(name) [CUPTI_DRIVER_TRACE_CBID_##name] = #name
    DRIVER_NAME(cuLaunchKernel), DRIVER_NAME(cuStreamBeginCapture_v2), DRIVER_NAME(cuStreamEndCapture),
};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUpti_BuffersCallbackRequestFunc lend;
static CUpti_BuffersCallbackCompleteFunc complete;
static uint64_t wall_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000000000ul + time.tv_nsec;
}
static CUpti_TimestampCallbackFunc now = wall_time;
static int thread_id_type, has_started;
static CUpti_CallbackFunc subscriber;
static volatile char kinds[128], calls[2048], callbacks[8][2048];
static uint8_t *buffer;
static size_t room, used, dropped;
static uint32_t correlation;
static Kernel *unfinished;

#define API(name, parameters, action) CUptiResult cupti##name parameters { action; return 0; }
API(GetVersion, (uint32_t *version), *version = CUPTI_API_VERSION)
API(GetCallbackName, (CUpti_CallbackDomain domain, uint32_t id, const char **name), *name = (domain == RUNTIME ? NAMES : DRIVER_NAMES)[id])
API(ActivityRegisterTimestampCallback, (CUpti_TimestampCallbackFunc clock), now = clock)
API(SetThreadIdType, (CUpti_ActivityThreadIdType type), thread_id_type = type)
API(GetTimestamp, (uint64_t *time), *time = now())
API(Finalize, (void), now = wall_time; thread_id_type = correlation = 0; subscriber = 0; memset((char *)callbacks, 0, sizeof callbacks))
API(ActivityRegisterCallbacks, (CUpti_BuffersCallbackRequestFunc a, CUpti_BuffersCallbackCompleteFunc b), lend = a; complete = b)
API(ActivityEnable, (CUpti_ActivityKind kind), kinds[kind] = 1; if (kind == KIND(RUNTIME)) memset((char *)calls, 1, sizeof calls))
API(ActivityDisable, (CUpti_ActivityKind kind), kinds[kind] = 0; if (kind == KIND(RUNTIME)) memset((char *)calls, 0, sizeof calls))
// As in the real one, a call cannot be enabled a second time.
API(ActivityEnableRuntimeApi, (CUpti_CallbackId id, uint8_t on), static char was[2048]; if (!on || !was[id]++) calls[id] = on)
API(ActivityGetNumDroppedRecords, (CUcontext context, uint32_t stream, size_t *count), *count = dropped; dropped = 0)
API(Subscribe, (CUpti_SubscriberHandle *handle, CUpti_CallbackFunc function, void *data),
    if (subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED; subscriber = function; *handle = (void *)1)
API(Unsubscribe, (CUpti_SubscriberHandle handle), subscriber = 0; memset((char *)callbacks, 0, sizeof callbacks))
API(EnableCallback, (uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain, CUpti_CallbackId id), callbacks[domain][id] = on)
API(GetCallbackState, (uint32_t *on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain, CUpti_CallbackId id), *on = callbacks[domain][id])
API(GetDeviceId, (CUcontext context, uint32_t *id), *id = (size_t)context - 1)
API(GetStreamIdEx, (CUcontext context, CUstream stream, uint8_t own, uint32_t *id), *id = (size_t)stream)
API(GetGraphNodeId, (CUgraphNode node, uint64_t *id), *id = (size_t)node)
API(ActivityConfigureUnifiedMemoryCounter, (CUpti_ActivityUnifiedMemoryCounterConfig *all, uint32_t count),
    if (count != 5 || all[4].kind != CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_GPU_PAGE_FAULT || !all[4].enable) abort())
API(ActivityGetNextRecord, (uint8_t *start, size_t bytes, CUpti_Activity **record),
    *record = (void *)(*record ? (uint8_t *)*record + SLOT : start);
    if ((uint8_t *)*record >= start + bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED)

// The real one keeps a buffer that a thread is writing to, and returns it to whoever has CUPTI later.
static int is_keeping;
static uint8_t *kept;
static size_t kept_room, kept_used;
void keep_next_buffer(void) { is_keeping = 1; }
void return_kept_buffer(void) { complete(0, 0, kept, kept_room, kept_used); }

static void hand_over(void) {
    if (buffer && is_keeping) kept = buffer, kept_room = room, kept_used = used, is_keeping = 0;
    else if (buffer) complete(0, 0, buffer, room, used);
    buffer = 0, unfinished = 0;
}
// As in the real one, a buffer with unfinished work comes back only by force.
API(ActivityFlushAll, (uint32_t flags), pthread_mutex_lock(&lock); if (flags || !unfinished) hand_over(); pthread_mutex_unlock(&lock))

static void add(const void *record, size_t bytes) {
    size_t most;
    pthread_mutex_lock(&lock);
    if (used + SLOT > room) hand_over();
    if (!buffer) lend(&buffer, &room, &most), used = 0;
    memcpy(buffer + used, record, bytes);
    used += SLOT;
    pthread_mutex_unlock(&lock);
}
#define RECORD(type, name, ...) if (kinds[KIND(name)]) add(&(type){.kind = KIND(name), __VA_ARGS__}, sizeof(type))
#define TIMES .start = start, .end = start + 30000, .correlationId = correlation

static void tell(CUpti_CallbackDomain domain, uint32_t id, void *data) {
    if (callbacks[domain][id]) subscriber(0, domain, id, data);
}

// Returns the time of its end.
static uint64_t call(uint32_t id, void *arguments) {
    uint64_t start = now();
    CUpti_CallbackData data = {.functionName = NAMES[id], .functionParams = arguments, .correlationId = ++correlation};
    tell(RUNTIME, id, &data);
    uint32_t thread = thread_id_type ? syscall(SYS_gettid) : pthread_self();
    CUpti_ActivityAPI record = {KIND(RUNTIME), id, start, now() + 9, getpid(), thread, correlation};
    if (calls[id]) add(&record, sizeof record);
    return record.end;
}

CUresult cuDeviceGetCount(int *count) { return *count = 1, has_started ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED; }
CUresult cuDriverGetVersion(int *version) { return *version = getenv("DRIVER_VERSION") ? atoi(getenv("DRIVER_VERSION")) : CUDA_VERSION, 0; }

// Each letter of `visible` is a device, and the last byte of its UUID. Only the first is used. An `m` is
// a MIG instance of card `a`. A hidden device comes last, with the number of the first.
void start_driver(const char *visible) {
    has_started = 1;
    if (!getenv("CUDA_INJECTION64_PATH")) return;
    int (*initialize)(void) = dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection");
    initialize();
    if (!*visible) return;
    tell(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CU_INIT_FINISHED, &(CUpti_ResourceData){0});
    for (uint32_t id = 0; visible[id]; id++) {
        int is_instance = visible[id] == 'm';
        RECORD(CUpti_ActivityDevice5, DEVICE, .id = id, .uuid.bytes[15] = is_instance ? 'a' : visible[id], .name = "Stand-in",
               .isCudaVisible = 1, .isMigEnabled = is_instance, .migUuid.bytes[15] = is_instance ? 'm' : 0, .numMultiprocessors = 132,
               .maxWarpsPerMultiprocessor = 64, .numThreadsPerWarp = 32, .globalMemoryBandwidth = 5);
    }
    RECORD(CUpti_ActivityDevice5, DEVICE, .id = 0, .uuid.bytes[15] = 'h', .name = "Hidden");
    tell(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED, &(CUpti_ResourceData){.context = (void *)1});
}

static void dispatch(const char *name, uint64_t start, uint64_t node) {
    RECORD(Kernel, CONCURRENT_KERNEL, TIMES, .name = name, .streamId = 7, .gridX = 2, .gridY = 3, .gridZ = 4, .blockX = 5,
           .blockY = 6, .blockZ = 7, .registersPerThread = 24, .staticSharedMemory = 100, .dynamicSharedMemory = 28,
           .localMemoryPerThread = 16, .graphNodeId = node);
}

void launch(const char *name) {
    cudaLaunchKernel_v7000_params arguments = {.gridDim = {2, 3, 4}, .sharedMem = 28, .stream = (void *)7};
    call(CALL(cudaGetDevice_v3020), &(cudaGetDevice_v3020_params){0});
    dispatch(name, call(CALL(cudaLaunchKernel_v7000), &arguments), 0);
}

// Its kernel runs until `release`.
void hold(void) {
    call(CALL(cudaLaunchKernel_v7000), &(cudaLaunchKernel_v7000_params){0});
    RECORD(Kernel, CONCURRENT_KERNEL, .correlationId = correlation, .name = "held");
    unfinished = (Kernel *)(buffer + used - SLOT);
}
void release(void) { unfinished->start = now(), unfinished->end = now(), unfinished = 0; }

void move_memory(void) {
    uint64_t start = call(CALL(cudaMemcpy_v3020), &(cudaMemcpy_v3020_params){.count = 1000});
    RECORD(CUpti_ActivityMemcpy6, MEMCPY, TIMES, .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, .bytes = 1000, .streamId = 8);
    RECORD(CUpti_ActivityMemset4, MEMSET, TIMES, .bytes = 2000, .streamId = 9);
    RECORD(CUpti_ActivityMemcpyPtoP4, MEMCPY2, TIMES, .bytes = 3000, .streamId = 10, .dstDeviceId = 1);
    for (int i = 0; i < 3; i++) {
        start = call(CALL(cudaMalloc_v3020), &(cudaMalloc_v3020_params){.size = 4096});
        RECORD(CUpti_ActivityMemory4, MEMORY2, .timestamp = start, .correlationId = correlation, .address = 0xa000 << i % 2,
               .bytes = 4096, .memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
               .memoryOperationType = i < 2 ? CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION : CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE);
    }
#define PAGING(what, ...) RECORD(CUpti_ActivityUnifiedMemoryCounter3, UNIFIED_MEMORY_COUNTER, .start = start, \
    .counterKind = CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_##what, .address = 0xb000, __VA_ARGS__)
    PAGING(BYTES_TRANSFER_HTOD, .end = start + 9, .value = 65536, .flags = CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_PREFETCH);
    PAGING(GPU_PAGE_FAULT, .end = start + 9);
    PAGING(CPU_PAGE_FAULT_COUNT, .value = 1);
}

// A node of a graph, and its copy in the graph that is replayed.
void capture(void) {
    CUpti_GraphData first = {.node = (void *)(1L << 32)}, copy = {.node = (void *)(2L << 32), .originalNode = first.node};
    tell(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, &(CUpti_ResourceData){.resourceDescriptor = &first});
    tell(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, &(CUpti_ResourceData){.resourceDescriptor = &copy});
}

void replay_kernel(const char *name) { dispatch(name, call(CALL(cudaGraphLaunch_v10000), &(cudaGraphLaunch_v10000_params){0}), 2L << 32); }
void replay(void) { replay_kernel("node"); }
void switch_profiler(int on) { call(on ? CALL(cudaProfilerStart_v4000) : CALL(cudaProfilerStop_v4000), 0); }
// Whether Kymo has taken CUPTI back. It enables the records of fills last.
int is_recording_launches(void) { return kinds[KIND(MEMSET)]; }
void overflow(size_t records) { dropped = records; }
