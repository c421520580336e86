// The stand-in for CUPTI, with two simulated devices and their counters. A kernel is a thread.
// Each function checks the size of its struct against the real headers.
#include "cupti_stand_in.c"
#include <assert.h>
#include <cupti_pcsampling.h>
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>

// A context is its device's ordinal plus one.
static struct { _Atomic int running, started, is_counting; } devices[3];
static int failure(void) { return atoi(getenv("FAILURE") ?: "0"); }

#define SIZED(name, type, size, ...) \
    CUptiResult cupti##name(type *it) { assert(*(size_t *)it == size); __VA_ARGS__; return 0; }
#define PARAMS(name, type, ...) SIZED(name, CUpti_##type##_Params, CUpti_##type##_Params_STRUCT_SIZE, __VA_ARGS__)
#define HOST(name, ...) PARAMS(ProfilerHost##name, Profiler_Host_##name, __VA_ARGS__)
#define RANGE(name, ...) PARAMS(RangeProfiler##name, RangeProfiler_##name, __VA_ARGS__)
#define PM(name, ...) PARAMS(PmSampling##name, PmSampling_##name, __VA_ARGS__)
#define PC(name, ...) SIZED(PCSampling##name, CUpti_PCSampling##name##Params, CUpti_PCSampling##name##ParamsSize, __VA_ARGS__)
#define DEVICE devices[(size_t)it->pRangeProfilerObject]

PARAMS(ProfilerInitialize, Profiler_Initialize)
PARAMS(DeviceGetChipName, Device_GetChipName, it->pChipName = "SIM")
HOST(Initialize)
HOST(Deinitialize)
HOST(ConfigAddMetrics, if (!strcmp(it->ppMetricNames[0], "unknown.sum")) return CUPTI_ERROR_INVALID_METRIC_NAME)
HOST(GetConfigImageSize, it->configImageSize = 1)
HOST(GetConfigImage)
HOST(GetNumOfPasses, it->numOfPasses = 1)
// Each counter is the number in the image.
HOST(EvaluateToGpuValues, for (size_t i = 0; i < it->numMetrics; i++) it->pMetricValues[i] = *it->pCounterDataImage)

// It counts the kernels that were running or started in a range.
static uint8_t *images[3];
RANGE(Enable, it->pRangeProfilerObject = (void *)it->ctx)
RANGE(Disable, assert(!DEVICE.is_counting))
RANGE(GetCounterDataSize, it->counterDataSize = 1)
PARAMS(RangeProfilerCounterDataImageInitialize, RangeProfiler_CounterDataImage_Initialize)
RANGE(SetConfig, images[(size_t)it->pRangeProfilerObject] = it->pCounterDataImage;
      assert(it->range == CUPTI_UserRange && it->replayMode == CUPTI_UserReplay && it->minNestingLevel == 1))
RANGE(Start, if (failure()) return failure(); assert(!DEVICE.is_counting++))
RANGE(PushRange, DEVICE.started = DEVICE.running)
// As in the real one, it waits for the device.
RANGE(PopRange, while (DEVICE.running) usleep(100))
RANGE(Stop, assert(DEVICE.is_counting--))
RANGE(DecodeData, *images[(size_t)it->pRangeProfilerObject] = DEVICE.started)

// Each reading has 100 of each counter, and lasts a tick. A device gives READINGS of them at each of
// the first two decodings. As in the real one, they are appended, and what does not fit is lost.
static struct { uint64_t start, room, first, count, decodings; } samplers[2];
typedef struct { uint8_t value; uint32_t count; } Image;
#define SAMPLER samplers[(size_t)it->pPmSamplingObject]
PM(Enable, if (failure()) return failure(); it->pPmSamplingObject = (void *)it->deviceIndex)
PM(Disable)
PM(SetConfig, assert(it->samplingInterval == 250000 && it->triggerMode == CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL))
PM(GetCounterDataSize, SAMPLER.room = it->maxSamples, it->counterDataSize = 8 * it->maxSamples)
PARAMS(PmSamplingCounterDataImageInitialize, PmSampling_CounterDataImage_Initialize, assert(it->counterDataSize == 8 * SAMPLER.room);
       *(Image *)it->pCounterData = (Image){100}; SAMPLER.first = SAMPLER.count)
PM(Start, SAMPLER.start = now(); usleep(1000))
PM(Stop)
PM(DecodeData, uint64_t fresh = SAMPLER.decodings++ < 2 ? atoi(getenv("READINGS") ?: "3") : 0, held = (SAMPLER.count += fresh) - SAMPLER.first;
   it->decodeStopReason = held > SAMPLER.room; ((Image *)it->pCounterDataImage)->count = held > SAMPLER.room ? SAMPLER.room : held)
PM(GetCounterDataInfo, it->numCompletedSamples = ((Image *)it->pCounterDataImage)->count)
PARAMS(PmSamplingCounterDataGetSampleInfo, PmSampling_CounterData_GetSampleInfo,
       it->startTimestamp = SAMPLER.start + SAMPLER.first + it->sampleIndex; it->endTimestamp = it->startTimestamp + 1)
int has_decoded_twice(void) { return *(volatile uint64_t *)&samplers[0].decodings >= 2; }

// Its only samples come when it is disabled.
static CUpti_PCSamplingData *last[3];
PC(Enable, return failure())
PC(Start)
PC(Stop)
PC(GetData, assert(((CUpti_PCSamplingData *)it->pcSamplingData)->size == sizeof **last))
PC(GetNumStallReasons, *it->numStallReasons = 1)
PC(GetStallReasons, it->stallReasonIndex[0] = 9; strcpy(it->stallReasons[0], "smsp__pcsamp_warps_issue_stalled_barrier"))
SIZED(PCSamplingSetConfigurationAttribute, CUpti_PCSamplingConfigurationInfoParams, CUpti_PCSamplingConfigurationInfoParamsSize,
      for (CUpti_PCSamplingConfigurationInfo *one = it->pPCSamplingConfigurationInfo; it->numAttributes--; one++)
          if (one->attributeType == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER)
              last[(size_t)it->ctx] = one->attributeData.samplingDataBufferData.samplingDataBuffer)
PC(Disable, CUpti_PCSamplingData *data = last[(size_t)it->ctx]; CUpti_PCSamplingPCData *second = data->pPcData + 1;
   data->totalNumPcs = 2, data->droppedSamples = 3, data->nonUsrKernelsTotalSamples = 4;
   second->functionName = "_Z5scalePf", second->pcOffset = 16, second->stallReasonCount = 1;
   second->stallReason[0] = (CUpti_PCSamplingStallReason){9, 50})

// An event is its context, and has passed when that is idle.
static _Atomic int captures;
CUresult cuEventCreate(CUevent *event, unsigned flags) { return *event = calloc(1, sizeof(size_t)), 0; }
CUresult cuCtxRecordEvent(CUcontext context, CUevent event) { return assert(!captures), *(size_t *)event = (size_t)context, 0; }
CUresult cuEventQuery(CUevent event) { return devices[*(size_t *)event].running ? CUDA_ERROR_NOT_READY : 0; }
CUresult cuCtxPushCurrent(CUcontext context) { return 0; }
CUresult cuCtxPopCurrent(CUcontext *context) { return 0; }

struct work { const char *name; void (*body)(void); size_t context; uint32_t correlation; };

static void *run(void *argument) {
    struct work *it = argument;
    uint64_t start = now();
    it->body();
    RECORD(Kernel, CONCURRENT_KERNEL, .start = start, .end = now(), .correlationId = it->correlation, .name = it->name,
           .deviceId = it->context - 1, .streamId = it->correlation);
    return devices[it->context].running--, NULL;
}

static void around(uint32_t id, struct work *it, void (*action)(struct work *)) {
    uint64_t kept, start = now();
    CUresult result = 0;
    CUpti_CallbackData data = {CUPTI_API_ENTER, DRIVER_NAMES[id], .functionReturnValue = &result, .symbolName = it->name,
                               .context = (void *)it->context, .correlationData = &kept,
                               .correlationId = it->correlation = __atomic_add_fetch(&correlation, 1, __ATOMIC_RELAXED)};
    tell(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    action(it);
    data.callbackSite = CUPTI_API_EXIT;
    tell(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    add(&(CUpti_ActivityAPI){KIND(DRIVER), id, start, now(), getpid(), syscall(SYS_gettid), data.correlationId}, sizeof(CUpti_ActivityAPI));
}

static void start_kernel(struct work *it) {
    pthread_t thread;
    if (captures) return;
    devices[it->context].running++, devices[it->context].started++;
    pthread_create(&thread, NULL, run, it), pthread_detach(thread);
}
static void begin_capture(struct work *it) { captures++; }
static void end_capture(struct work *it) { captures--; }

void start_second_device(void) {
    tell(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED, &(CUpti_ResourceData){.context = (void *)2});
}

// Each launch has a stream of its own.
void launch_on(int device, const char *name, void (*body)(void)) {
    struct work *it = malloc(sizeof *it);
    *it = (struct work){name, body, device + 1};
    around(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, it, start_kernel);
}

void set_capture(int is_on) {
    struct work it = {.context = 1};
    if (is_on) around(CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2, &it, begin_capture);
    else around(CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture, &it, end_capture);
}

void synchronise(void) { while (devices[1].running || devices[2].running) usleep(100); }
