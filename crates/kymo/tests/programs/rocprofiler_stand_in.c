// A stand-in for librocprofiler-sdk: the side of the tool protocol that a tool calls. It has no GPU.
// rocprofiler_script.h plays the events. Kinds have numbers of their own here, so only names find them.
//
// It copies what the real SDK of that VERSION does to a careless tool: where it aborts, hangs, and takes memory.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <link.h>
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
    {"KFD_PAGE_MIGRATE"}, {"KFD_PAGE_FAULT"}, {"KFD_QUEUE"}, {"RUNTIME_INITIALIZATION"},
#if VERSION >= 10305
    {"HIPFILE_API"}, {"ROCSHMEM_API"},
#endif
};
static struct Buffer {
    R(buffer_tracing_cb) on_records;
    void *data;
    R(record_header) *headers[4096];
    size_t count, bytes, watermark;
    // The SDK keeps a header of 16 bytes for each byte of a buffer, in two copies, and clears one at each flush.
    char *index;
    size_t index_bytes;
    uint64_t dropped;
} buffers[3];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static R(agent_v0) agents[16];
static size_t agent_count, agent_size = sizeof *agents;
static uint64_t contexts, started, buffer_count, work_buffer, sample_buffer, sampling_method;
static R(external_correlation_id_request_cb) on_launch;
// A record that HSA's thread has yet to write. It comes only once a flush has missed it.
static R(record_header) *late_record;
// What the thread that plays has the clock say, if not zero, and the arguments of its call.
static __thread uint64_t scripted_time;
static char **arguments;
// The stream that the HIP calls are made on, if the script has named one.
static const uint64_t *stream;

static void fatal(const char *message) { fprintf(stderr, "rocprofiler-sdk: %s\n", message), abort(); }

#include "rocprofiler_counters.h"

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
API(start_context)(R(context_id) context) { return start_counting(context), started |= 1 << context.handle, 0; }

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
    buffers[id->handle] = (struct Buffer){
        .on_records = callback, .data = data, .watermark = mark, .index = memset(malloc(2 * 16 * size), 1, 2 * 16 * size), .index_bytes = 2 * 16 * size,
    };
    return 0;
}

API(flush_buffer)(R(buffer_id) id) {
    struct Buffer *buffer = &buffers[id.handle];
    pthread_mutex_lock(&lock);
    if (buffer->count) {
        buffer->on_records((R(context_id)){1}, id, buffer->headers, buffer->count, buffer->data, buffer->dropped);
        memset(buffer->index, 0, buffer->index_bytes / 2);
    }
    while (buffer->count) free(buffer->headers[--buffer->count]);
    buffer->bytes = 0;
    if (late_record) buffer->headers[buffer->count++] = late_record, late_record = NULL;
    return pthread_mutex_unlock(&lock);
}

API(configure_buffer_tracing_service)(R(context_id) context, R(buffer_tracing_kind) kind, const R(tracing_operation) *operations, size_t count, R(buffer_id) buffer) {
    char device[4096];
    snprintf(device, sizeof device, "%s/dev/kfd", getenv("KYMO_SYSFS_ROOT") ?: "");
    if (!strncmp(kinds[kind].name, "KFD", 3) && access(device, R_OK | W_OK)) fatal("cannot open /dev/kfd");
    return kinds[kind].is_buffered = 1, work_buffer = buffer.handle, 0;
}

API(configure_callback_tracing_service)(R(context_id) context, R(callback_tracing_kind) kind, const R(tracing_operation) *operations, size_t count, R(callback_tracing_cb) callback, void *data) {
    kinds[kind].on_event = callback, kinds[kind].data = data, kinds[kind].wanted = count ? 0 : -1;
    while (count--) kinds[kind].wanted |= 1ull << operations[count];
    return 0;
}

API(iterate_callback_tracing_kind_operation_args)(R(callback_tracing_record) event, R(callback_tracing_operation_args_cb) callback, int32_t depth, void *data) {
    // The addresses lie in a copy of the arguments, and the types have their mangled names.
    uint64_t copy[2];
    if (stream && !strcmp(kinds[event.kind].name, "HIP_RUNTIME_API")) {
        callback(event.kind, event.operation, 0, &copy[0], 1, "PKv", "function", "0x1000", 0, data);
        callback(event.kind, event.operation, 1, &copy[1], 1, "P12ihipStream_t", "stream", "0x2000", 0, data);
        return 0;
    }
    for (char **it = arguments; *it && !callback(event.kind, event.operation, (it - arguments) / 3, NULL, 0, it[0], it[1], it[2], 0, data); it += 3) {}
    return 0;
}

API(configure_external_correlation_id_request_service)(R(context_id) context, const R(external_correlation_id_request_kind) *wanted, size_t count, R(external_correlation_id_request_cb) callback, void *data) {
    assert(count == 2 && !strcmp(kinds[wanted[0]].name, "KERNEL_DISPATCH") && !strcmp(kinds[wanted[1]].name, "MEMORY_COPY"));
    return on_launch = callback, 0;
}

API(query_available_agents)(R(agent_version) version, R(query_available_agents_cb) callback, size_t size, void *data) {
    assert(version == ROCPROFILER_AGENT_INFO_VERSION_0);
    if (size > agent_size) return ROCPROFILER_STATUS_ERROR_INCOMPATIBLE_ABI;
    const void *all[COUNT(agents)];
    for (size_t i = 0; i < agent_count; i++) all[i] = &agents[i];
    return callback(version, all, agent_count, data);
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

static R(tool_configure_result) *tools[4];
static size_t tool_count;

static void finalize(void) {
    stop_counting();
    for (size_t i = 0; i < tool_count; i++) tools[i]->finalize(tools[i]->tool_data);
}

static int list_module(struct dl_phdr_info *info, size_t size, void *next) { return *(*(const char ***)next)++ = info->dlpi_name, 0; }

// The SDK looks for tools once, among the libraries that are loaded then. A forked child inherits all of it.
static void initialize(void) {
    const char *modules[64], **end = modules;
    each_line(define);
    dl_iterate_phdr(list_module, &end);
    for (const char **name = modules + 1; name < end; name++) {
        void *module = dlopen(*name, RTLD_LAZY | RTLD_NOLOAD);
        R(tool_configure_result) *(*configure)(uint32_t, const char *, uint32_t, R(client_id) *) = module ? dlsym(module, "rocprofiler_configure") : NULL;
        R(client_id) client = {sizeof client};
        R(tool_configure_result) *tool = configure ? configure(VERSION, "stand-in", 0, &client) : NULL;
        if (tool) assert(client.name && tool->size == sizeof *tool), tools[tool_count++] = tool;
    }
    atexit(finalize);
    for (size_t i = 0; i < tool_count; i++) tools[i]->initialize(NULL, tools[i]->tool_data);
}

int rocprofiler_set_api_table(const char *name, uint64_t version, uint64_t instance, void **tables, uint64_t count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize);
    if (!strcmp(name, "hip_compiler")) puts("the SDK has HIP's compiler table");
    if (!strcmp(name, "hsa")) notify("RUNTIME_INITIALIZATION", "RUNTIME_INITIALIZATION_HSA", 0, 0, NULL, NULL);
    return 0;
}
