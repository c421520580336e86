// A stand-in for librocprofiler-sdk: the side of the tool protocol that a tool calls. It has no GPU.
// rocprofiler_script.h plays the events. Kinds have numbers of their own here, so only names find them.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "rocprofiler_stand_in.h"

#ifndef VERSION
#define VERSION 10000
#endif
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define API(name) R(status) rocprofiler_##name

static struct Kind {
    const char *name, *operations[64];
    R(callback_tracing_cb) on_event;
    void *data;
    // A bit for each operation.
    uint64_t wanted;
    int is_buffered;
} kinds[] = {
    {"NONE"}, {"ROCJPEG_API"}, {"ROCDECODE_API"}, {"RCCL_API"}, {"HIP_RUNTIME_API"}, {"HIP_COMPILER_API"},
    {"HSA_CORE_API"}, {"HSA_AMD_EXT_API"}, {"HSA_IMAGE_EXT_API"}, {"HSA_FINALIZE_EXT_API"},
    {"MARKER_CORE_API"}, {"MARKER_CONTROL_API"}, {"HIP_STREAM"}, {"CODE_OBJECT"},
    {"SCRATCH_MEMORY"}, {"MEMORY_ALLOCATION"}, {"MEMORY_COPY"}, {"KERNEL_DISPATCH"},
    {"KFD_PAGE_MIGRATE"}, {"KFD_PAGE_FAULT"}, {"KFD_QUEUE"},
#if VERSION >= 10305
    {"HIPFILE_API"}, {"ROCSHMEM_API"},
#endif
};
static struct Buffer {
    R(buffer_tracing_cb) on_records;
    void *data;
    R(record_header) *headers[4096];
    size_t count;
    uint64_t dropped;
} buffers[3];
static const char *counters[] = {"SQ_WAVES", "GRBM_COUNT", "VALUBusy"};
enum { DERIVED = 2, INSTANCES = 4, MOST_COUNTERS = 2 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static R(tool_configure_result) *tool;
static R(agent_v0) agents[16];
static size_t agent_count;
static uint64_t contexts, started, buffer_count, work_buffer, sample_buffer, sampling_method;
static R(external_correlation_id_request_cb) on_launch;
static R(dispatch_counting_service_cb) on_dispatch;
static R(dispatch_counting_record_cb) on_counts;
static struct { R(device_counting_service_cb) start; R(agent_id) agent; void *data; uint64_t context, config, reads; } device;
// What the thread that plays has the clock say, if not zero, and the arguments of its call.
static __thread uint64_t scripted_time;
static char **arguments;

API(get_version)(uint32_t *major, uint32_t *minor, uint32_t *patch) {
    return *major = VERSION / 10000, *minor = VERSION / 100 % 100, *patch = VERSION % 100, 0;
}

// Its clock is far from every clock of the host.
API(get_timestamp)(uint64_t *time) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return *time = scripted_time ?: (now.tv_sec + 77777) * 1000000000ull + now.tv_nsec, 0;
}

const char *rocprofiler_get_status_string(R(status) status) { return "the stand-in refuses"; }
API(create_context)(R(context_id) *context) { return context->handle = ++contexts, 0; }
static R(status) set_device_config(R(context_id) context, R(counter_config_id) config) { return device.config = config.handle, 0; }

API(start_context)(R(context_id) context) {
    if (context.handle == device.context) device.start(context, device.agent, set_device_config, device.data);
    return started |= 1 << context.handle, 0;
}

static R(status) name_of(unsigned kind, int operation, const char **name, uint64_t *length) {
    const char *text = kind >= COUNT(kinds) || operation >= 64 ? NULL : operation < 0 ? kinds[kind].name : kinds[kind].operations[operation];
    return text ? *name = text, *length = strlen(text), 0 : ROCPROFILER_STATUS_ERROR_KIND_NOT_FOUND;
}

#define KIND_NAMES(of) \
    API(query_##of##_kind_name)(R(of##_kind) kind, const char **name, uint64_t *length) { return name_of(kind, -1, name, length); }
#define OPERATION_NAMES(of)                                                                                                      \
    API(query_##of##_kind_operation_name)(R(of##_kind) kind, R(tracing_operation) operation, const char **name, uint64_t *length) { \
        return name_of(kind, operation, name, length);                                                                           \
    }
KIND_NAMES(callback_tracing) KIND_NAMES(buffer_tracing) KIND_NAMES(external_correlation_id_request)
OPERATION_NAMES(callback_tracing) OPERATION_NAMES(buffer_tracing)

API(create_buffer)(R(context_id) context, size_t size, size_t mark, R(buffer_policy) policy, R(buffer_tracing_cb) callback, void *data, R(buffer_id) *id) {
    assert(policy == ROCPROFILER_BUFFER_POLICY_LOSSLESS && mark <= size && buffer_count < 2);
    id->handle = ++buffer_count;
    return buffers[id->handle].on_records = callback, buffers[id->handle].data = data, 0;
}

API(flush_buffer)(R(buffer_id) id) {
    struct Buffer *it = &buffers[id.handle];
    pthread_mutex_lock(&lock);
    if (it->count) it->on_records((R(context_id)){1}, id, it->headers, it->count, it->data, it->dropped);
    while (it->count) free(it->headers[--it->count]);
    return pthread_mutex_unlock(&lock);
}

API(configure_buffer_tracing_service)(R(context_id) context, R(buffer_tracing_kind) kind, const R(tracing_operation) *operations, size_t count, R(buffer_id) buffer) {
    return kinds[kind].is_buffered = 1, work_buffer = buffer.handle, 0;
}

API(configure_callback_tracing_service)(R(context_id) context, R(callback_tracing_kind) kind, const R(tracing_operation) *operations, size_t count, R(callback_tracing_cb) callback, void *data) {
    kinds[kind].on_event = callback, kinds[kind].data = data, kinds[kind].wanted = count ? 0 : -1;
    while (count--) kinds[kind].wanted |= 1ull << operations[count];
    return 0;
}

API(iterate_callback_tracing_kind_operation_args)(R(callback_tracing_record) event, R(callback_tracing_operation_args_cb) callback, int32_t depth, void *data) {
    for (char **it = arguments; *it && !callback(event.kind, event.operation, (it - arguments) / 3, NULL, 0, it[0], it[1], it[2], 0, data); it += 3) {}
    return 0;
}

API(configure_external_correlation_id_request_service)(R(context_id) context, const R(external_correlation_id_request_kind) *wanted, size_t count, R(external_correlation_id_request_cb) callback, void *data) {
    assert(count == 2 && !strcmp(kinds[wanted[0]].name, "KERNEL_DISPATCH") && !strcmp(kinds[wanted[1]].name, "MEMORY_COPY"));
    return on_launch = callback, 0;
}

API(query_available_agents)(R(agent_version) version, R(query_available_agents_cb) callback, size_t size, void *data) {
    assert(version == ROCPROFILER_AGENT_INFO_VERSION_0 && size == sizeof *agents);
    const void *all[COUNT(agents)];
    for (size_t i = 0; i < agent_count; i++) all[i] = &agents[i];
    return callback(version, all, agent_count, data);
}

API(iterate_agent_supported_counters)(R(agent_id) agent, R(available_counters_cb) callback, void *data) {
    return callback(agent, (R(counter_id)[]){{0}, {1}, {2}}, COUNT(counters), data);
}

API(query_counter_info)(R(counter_id) id, R(counter_info_version_id) version, void *info) {
    assert(version == ROCPROFILER_COUNTER_INFO_VERSION_0);
    return *(R(counter_info_v0) *)info = (R(counter_info_v0)){.id = id, .name = counters[id.handle], .is_derived = id.handle == DERIVED}, 0;
}

API(query_record_counter_id)(uint64_t instance, R(counter_id) *id) { return id->handle = instance / INSTANCES, 0; }

// Each counter's instances are two on each of two chiplets.
API(query_record_dimension_position)(uint64_t instance, uint64_t dimension, size_t *position) {
    return *position = dimension == 1 ? instance % INSTANCES / 2 : dimension == 7 ? instance % 2 : 0, 0;
}

API(load_counter_definition)(const char *yaml, size_t size, R(counter_flag) flags) {
    return printf("%d %.*s", flags, (int)size, yaml), 0;
}

// A configuration has a bit for each counter.
API(create_counter_config)(R(agent_id) agent, R(counter_id) *ids, size_t count, R(counter_config_id) *config) {
    if (count > MOST_COUNTERS) return ROCPROFILER_STATUS_ERROR_EXCEEDS_HW_LIMIT;
    while (count--) config->handle |= 1 << ids[count].handle;
    return 0;
}

// Each instance of a basic counter has `value`, and the derived one is 37.5.
static size_t fill_counts(uint64_t config, R(agent_id) agent, double value, R(counter_record) *out) {
    size_t count = 0;
    for (uint64_t id = 0; id <= DERIVED * INSTANCES; id++)
        if (config >> id / INSTANCES & 1) out[count++] = (R(counter_record)){.id = id, .counter_value = id / INSTANCES == DERIVED ? 37.5 : value, .agent_id = agent};
    return count;
}

API(configure_callback_dispatch_counting_service)(R(context_id) context, R(dispatch_counting_service_cb) before, void *data, R(dispatch_counting_record_cb) after, void *more) {
    return on_dispatch = before, on_counts = after, 0;
}

API(configure_device_counting_service)(R(context_id) context, R(buffer_id) buffer, R(agent_id) agent, R(device_counting_service_cb) callback, void *data) {
    return device.context = context.handle, device.agent = agent, device.start = callback, device.data = data, 0;
}

// The counters rise with the first three readings.
API(sample_device_counting_service)(R(context_id) context, R(user_data) data, R(counter_flag) flags, R(counter_record) *out, size_t *count) {
    if (!(started >> context.handle & 1)) return ROCPROFILER_STATUS_ERROR_CONTEXT_NOT_STARTED;
    uint64_t reads = __atomic_add_fetch(&device.reads, 1, __ATOMIC_RELAXED);
    return *count = fill_counts(device.config, device.agent, 100 * (reads < 3 ? reads : 3), out), 0;
}

API(query_pc_sampling_agent_configurations)(R(agent_id) agent, R(available_pc_sampling_configurations_cb) callback, void *data) {
    const R(pc_sampling_configuration) modes[] = {
        {sizeof *modes, ROCPROFILER_PC_SAMPLING_METHOD_STOCHASTIC, ROCPROFILER_PC_SAMPLING_UNIT_CYCLES, 256, 1u << 31, ROCPROFILER_PC_SAMPLING_CONFIGURATION_FLAGS_INTERVAL_POW2},
        {sizeof *modes, ROCPROFILER_PC_SAMPLING_METHOD_HOST_TRAP, ROCPROFILER_PC_SAMPLING_UNIT_TIME, 1, -1, 0},
    };
    return getenv("ROCPROFILER_PC_SAMPLING_BETA_ENABLED") ? callback(modes, COUNT(modes), data) : ROCPROFILER_STATUS_ERROR_NOT_IMPLEMENTED;
}

API(configure_pc_sampling_service)(R(context_id) context, R(agent_id) agent, R(pc_sampling_method) method, R(pc_sampling_unit) unit, uint64_t interval, R(buffer_id) buffer, int flags) {
    printf("sampling %lu every %lu %s\n", agent.handle, interval, unit == ROCPROFILER_PC_SAMPLING_UNIT_TIME ? "us" : "cycles");
    return sampling_method = method, sample_buffer = buffer.handle, 0;
}

#include "rocprofiler_script.h"

static void finalize(void) { tool->finalize(tool->tool_data); }

int rocprofiler_set_api_table(const char *name, uint64_t version, uint64_t instance, void **tables, uint64_t count) {
    R(tool_configure_result) *(*configure)(uint32_t, const char *, uint32_t, R(client_id) *) = dlsym(RTLD_DEFAULT, "rocprofiler_configure");
    R(client_id) client = {sizeof client};
    each_line(define);
    tool = configure(VERSION, "stand-in", 0, &client);
    if (tool) assert(client.name && tool->size == sizeof *tool), tool->initialize(NULL, tool->tool_data), atexit(finalize);
    return 0;
}
