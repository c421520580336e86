// The events of the stand-in for librocprofiler-sdk. It reads them from ./script, a line each, with `|`
// between the fields. Times are nanoseconds from the start of the play, which keeps pace with them.
// A line `pause` ends a play, and the next play goes on after it.

#define IS(word) (!strcmp(fields[0], word))
#define N(index) strtoull(fields[index], NULL, 0)
#define WORK_OF(name, operation_name) .size = sizeof it, .kind = kind_of(name), .operation = operation_of(name, operation_name), \
    .correlation_id.internal = N(1), .thread_id = gettid(), .start_timestamp = origin + N(2), .end_timestamp = origin + N(3)
#define SAMPLE .size = sizeof it, .timestamp = origin + N(1), .dispatch_id = N(2), .correlation_id.internal = 100 + N(2), .pc = {N(3), N(4)}, \
    .exec_mask = -2, .workgroup_id = {7, 8, 9}, .wave_in_group = 3, .hw_id = {.chiplet = 5, .wave_id = 6, .workgroup_id = 99, .microengine_id = 2}

static uint64_t origin;
// By correlation id: whether a call launches work, and the number that the tool gave that launch.
static struct { int is_expected, is_made; R(user_data) number; } launches[4096];

static void take_line(const char *line, void (*take)(char **fields)) {
    char *rest = strndup(line, strcspn(line, "\n")), *fields[128];
    for (int count = 0; (fields[count] = strsep(&rest, "|")); count++) {}
    take(fields);
}

static void each_line(void (*take)(char **fields)) {
    FILE *script = fopen("script", "r");
    char *line = NULL;
    for (size_t room = 0; getline(&line, &room, script) > 0;) take_line(line, take);
    fclose(script);
}

static unsigned kind_of(const char *name) {
    unsigned kind = 0;
    while (strcmp(kinds[kind].name, name)) assert(++kind < COUNT(kinds));
    return kind;
}

// It gets a number when it is first named.
static int operation_of(const char *kind, const char *name) {
    const char **all = kinds[kind_of(kind)].operations;
    int operation = 0;
    while (all[operation] && strcmp(all[operation], name)) operation++;
    return all[operation] = name, operation;
}

// What a tool may ask for as it starts.
static void define(char **fields) {
    if (IS("call")) operation_of(fields[4], fields[5]);
    if (IS("dispatch") || IS("late dispatch") || IS("copy") || IS("unfinished")) launches[N(1) % COUNT(launches)].is_expected = 1;
    if (IS("rccl")) operation_of("HIP_RUNTIME_API", "hipExtLaunchKernel");
    if (IS("agent size")) agent_size = N(1);
    // handle|CPU or GPU|product|PCI location|1 if it is visible, or 2 if only HSA sees it
    if (IS("agent")) {
        agents[agent_count] = (R(agent_v0)){
            .size = sizeof *agents, .id = {N(1)}, .type = strcmp(fields[2], "GPU") ? ROCPROFILER_AGENT_TYPE_CPU : ROCPROFILER_AGENT_TYPE_GPU,
            .product_name = fields[3], .location_id = N(4), .runtime_visibility = {.hsa = N(5) != 0, .hip = N(5) == 1}, .node_id = agent_count, .simd_count = 1216,
            .max_waves_per_simd = 8, .lds_size_in_kb = 64, .wave_front_size = 32, .num_xcc = 6, .array_count = 48, .simd_arrays_per_engine = 2,
            .simd_per_cu = 4, .gfx_target_version = 90402, .vendor_id = 4098, .device_id = 29857, .domain = 3, .drm_render_minor = 128,
        };
        agent_count++;
    }
}

static void notify(const char *kind, const char *name, uint64_t correlation, int phase, void *payload, R(user_data) *slot) {
    struct Kind *it = &kinds[kind_of(kind)];
    R(callback_tracing_record) event = {
        .thread_id = gettid(), .correlation_id.internal = correlation, .kind = it - kinds, .operation = operation_of(kind, name), .phase = phase, .payload = payload,
    };
    if (started && it->wanted >> event.operation & 1) it->on_event(event, slot, it->data);
}

// What lies beyond a record's size is garbage.
static R(record_header) *wrap(uint32_t category, uint32_t kind, const void *record) {
    R(record_header) *header = memset(malloc(sizeof *header + 256), 0x5a, sizeof *header + 256);
    header->category = category, header->kind = kind, header->payload = memcpy(header + 1, record, *(const uint64_t *)record);
    return header;
}

static void put(uint64_t id, uint32_t category, uint32_t kind, const void *record) {
    if (!id || (category == ROCPROFILER_BUFFER_CATEGORY_TRACING && !kinds[kind].is_buffered)) return;
    struct Buffer *buffer = &buffers[id];
    pthread_mutex_lock(&lock);
    buffer->headers[buffer->count++] = wrap(category, kind, record);
    buffer->bytes += *(const uint64_t *)record;
    int is_full = buffer->bytes >= buffer->watermark || buffer->count == COUNT(buffer->headers);
    pthread_mutex_unlock(&lock);
    if (is_full) rocprofiler_flush_buffer((R(buffer_id)){id});
}

static void wait_until(uint64_t time) {
    for (uint64_t now; rocprofiler_get_timestamp(&now), now < time;) usleep((time - now) / 1000);
}

static R(user_data) ask_tool(void) {
    R(user_data) number = {0};
    if (on_launch) on_launch(gettid(), (R(context_id)){1}, 0, 0, 0, &number, NULL);
    return number;
}

// Work is launched inside its call, or now if the script has no such call.
static R(user_data) launch(uint64_t correlation) {
    typeof(*launches) *launch = &launches[correlation % COUNT(launches)];
    return launch->is_made ? launch->is_made = 0, launch->number : ask_tool();
}

// correlation|start|end|agent|queue|kernel|dispatch|private|group|block x, y, z|grid x, y, z
static void dispatch(char **fields) {
    R(buffer_tracing_kernel_dispatch_record) it = {
        WORK_OF("KERNEL_DISPATCH", "KERNEL_DISPATCH_COMPLETE"), .correlation_id.external = launch(N(1)),
        .dispatch_info = {72, {N(4)}, {N(5)}, N(6), N(7), N(8), N(9), {N(10), N(11), N(12)}, {N(13), N(14), N(15)}},
    };
    R(dispatch_counting_service_data) data = {.size = sizeof data, .dispatch_info = it.dispatch_info};
    R(counter_config_id) config = {0};
    R(user_data) slot = {0};
    if (counting_pid) on_dispatch(data, &config, &slot, NULL);
    if (IS("late dispatch")) {
        pthread_mutex_lock(&lock);
        late_record = wrap(ROCPROFILER_BUFFER_CATEGORY_TRACING, it.kind, &it);
        pthread_mutex_unlock(&lock);
    } else {
        put(work_buffer, ROCPROFILER_BUFFER_CATEGORY_TRACING, it.kind, &it);
    }
    // The counts come now before their dispatch, and now after it.
    if (config.handle && N(7) % 2) rocprofiler_flush_buffer((R(buffer_id)){work_buffer});
    if (config.handle) send_counts(data, config.handle);
}

static void play_work(char **fields) {
    if (IS("dispatch") || IS("late dispatch")) dispatch(fields);
    // correlation|start|end|from|to|bytes
    if (IS("copy")) {
        R(buffer_tracing_memory_copy_record) it = {
            WORK_OF("MEMORY_COPY", "MEMORY_COPY_NONE"), .correlation_id.external = launch(N(1)), .src_agent_id = {N(4)}, .dst_agent_id = {N(5)}, .bytes = N(6),
        };
        put(work_buffer, ROCPROFILER_BUFFER_CATEGORY_TRACING, it.kind, &it);
    }
    // correlation|start|end|operation|agent|address|bytes
    if (IS("allocation")) {
        R(buffer_tracing_memory_allocation_record) it = {
            WORK_OF("MEMORY_ALLOCATION", fields[4]), .agent_id = {N(5)}, .address.handle = N(6), .allocation_size = N(7),
        };
        put(work_buffer, ROCPROFILER_BUFFER_CATEGORY_TRACING, it.kind, &it);
    }
    // correlation|start|end|operation|agent|bytes. Without bytes, the record ends before that field.
    if (IS("scratch")) {
        R(buffer_tracing_scratch_memory_record) it = {WORK_OF("SCRATCH_MEMORY", fields[4]), .agent_id = {N(5)}, .allocation_size = N(6)};
        it.size -= it.allocation_size ? 0 : 8;
        put(work_buffer, ROCPROFILER_BUFFER_CATEGORY_TRACING, it.kind, &it);
    }
    if (IS("print memory")) printf("%zu KiB\n", buffers[work_buffer].index_bytes >> 10);
    if (IS("dropped")) buffers[work_buffer].dropped = N(1);
}

#define DRIVERS(name) .size = sizeof it, .kind = kind_of(name), .operation = operation_of(name, fields[3]), \
    .start_timestamp = origin + N(1), .end_timestamp = origin + N(2), .pid = getpid()

// start|end|operation|agent, and a fault's address, or the agent and the bytes that a migration goes to
static void play_paging(char **fields) {
    if (IS("migration")) {
        if (VERSION < 10202 && kinds[kind_of("KFD_PAGE_MIGRATE")].is_buffered) fatal("unknown node id in a migration");
        R(buffer_tracing_kfd_page_migrate_record) it = {
            DRIVERS("KFD_PAGE_MIGRATE"), .src_agent = {N(4)}, .dst_agent = {N(5)}, .start_address.handle = 4096, .end_address.handle = 4096 + N(6),
        };
        put(work_buffer, ROCPROFILER_BUFFER_CATEGORY_TRACING, it.kind, &it);
    }
    if (IS("fault")) {
        R(buffer_tracing_kfd_page_fault_record) it = {DRIVERS("KFD_PAGE_FAULT"), .agent_id = {N(4)}, .address.handle = N(5)};
        put(work_buffer, ROCPROFILER_BUFFER_CATEGORY_TRACING, it.kind, &it);
    }
    if (IS("eviction")) {
        R(buffer_tracing_kfd_queue_record) it = {DRIVERS("KFD_QUEUE"), .agent_id = {N(4)}};
        put(work_buffer, ROCPROFILER_BUFFER_CATEGORY_TRACING, it.kind, &it);
    }
}

// time|dispatch|code object|offset|is issued
static void play_sample(char **fields) {
    if (IS("sample") && sampling_method == ROCPROFILER_PC_SAMPLING_METHOD_HOST_TRAP) {
        R(pc_sampling_record_host_trap_v0) it = {SAMPLE};
        put(sample_buffer, ROCPROFILER_BUFFER_CATEGORY_PC_SAMPLING, ROCPROFILER_PC_SAMPLING_RECORD_HOST_TRAP_V0_SAMPLE, &it);
    } else if (IS("sample")) {
        R(pc_sampling_record_stochastic_v0) it = {
            SAMPLE, .wave_count = 12, .wave_issued = N(5),
            .inst_type = N(5) ? ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_VALU : ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_NO_INST,
            .snapshot = {
                .reason_not_issued = N(5) ? ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_OTHER_WAIT : ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_WAITCNT,
                .arb_state_issue_valu = 1, .arb_state_stall_brmsg = 1, .dual_issue_valu = 1,
            },
        };
        put(sample_buffer, ROCPROFILER_BUFFER_CATEGORY_PC_SAMPLING, ROCPROFILER_PC_SAMPLING_RECORD_STOCHASTIC_V0_SAMPLE, &it);
    }
    if (IS("invalid")) put(sample_buffer, ROCPROFILER_BUFFER_CATEGORY_PC_SAMPLING, ROCPROFILER_PC_SAMPLING_RECORD_INVALID_SAMPLE, &(uint64_t){8});
}

static void play_code(char **fields) {
    // id|agent|URI|base, and for one in memory the file that has its bytes
    if (IS("code")) {
        R(callback_tracing_code_object_load_data) it = {
            .size = sizeof it, .code_object_id = N(1), .agent_id = {N(2)}, .uri = fields[3], .load_base = N(4), .load_size = 1 << 16, .load_delta = N(4),
            .storage_type = fields[5] ? ROCPROFILER_CODE_OBJECT_STORAGE_TYPE_MEMORY : ROCPROFILER_CODE_OBJECT_STORAGE_TYPE_FILE,
        };
        static char bytes[1 << 20];
        if (fields[5]) it.memory_base = (uint64_t)bytes, it.memory_size = fread(bytes, 1, sizeof bytes, fopen(fields[5], "r"));
        notify("CODE_OBJECT", "CODE_OBJECT_LOAD", 0, ROCPROFILER_CALLBACK_PHASE_LOAD, &it, NULL);
    }
    // id|code object|symbol|group|scalar, vector and accumulation registers|address
    if (IS("kernel")) {
        R(callback_tracing_code_object_kernel_symbol_register_data) it = {
            .size = sizeof it, .kernel_id = N(1), .code_object_id = N(2), .kernel_name = fields[3], .group_segment_size = N(4),
            .sgpr_count = N(5), .arch_vgpr_count = N(6), .accum_vgpr_count = N(7), .kernel_address.handle = N(8),
        };
        notify("CODE_OBJECT", "CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER", 0, ROCPROFILER_CALLBACK_PHASE_LOAD, &it, NULL);
    }
}

// Before version 1.1, the SDK throws if a tool wants the id of a stream that was not created.
static void notify_stream(int phase, R(user_data) *slot) {
    enum { PER_THREAD_STREAM = 2 };
    if (!kinds[kind_of("HIP_STREAM")].on_event) return;
    if (VERSION < 10100 && *stream == PER_THREAD_STREAM) fatal("failed to retrieve stream ID");
    R(callback_tracing_hip_stream_data) data = {sizeof data, {*stream}};
    notify("HIP_STREAM", "HIP_STREAM_SET", 0, phase, &data, slot);
}

// correlation|start|end|kind|function, and each argument's type, name and value
static void play_call(char **fields) {
    R(user_data) slot = {0}, stream_slot = {0};
    int has_stream = stream && !strcmp(fields[4], "HIP_RUNTIME_API");
    uint64_t payload[20] = {sizeof payload, 0x1000, has_stream ? *stream : 0};
    typeof(*launches) *launch = &launches[N(1) % COUNT(launches)];
    arguments = fields + 6;
    wait_until(origin + N(2));
    if (has_stream) notify_stream(ROCPROFILER_CALLBACK_PHASE_ENTER, &stream_slot);
    scripted_time = origin + N(2), notify(fields[4], fields[5], N(1), ROCPROFILER_CALLBACK_PHASE_ENTER, payload, &slot);
    if (launch->is_expected) launch->number = ask_tool(), launch->is_made = 1;
    scripted_time = origin + N(3), notify(fields[4], fields[5], N(1), ROCPROFILER_CALLBACK_PHASE_EXIT, payload, &slot);
    scripted_time = 0;
    if (has_stream) notify_stream(ROCPROFILER_CALLBACK_PHASE_EXIT, &stream_slot);
    wait_until(origin + N(3));
}

#include "rocprofiler_rccl.h"

// How many plays have ended, and how many pauses the current one has passed.
static int plays, pauses;

static void play(char **fields) {
    static uint64_t handle;
    static int has_called;
    R(user_data) slot = {0};
    pauses += IS("pause");
    if (pauses != plays) return;
    if (IS("call")) has_called = 1, play_call(fields);
    if (IS("rccl")) play_rccl(fields);
    // The handle of the stream for the HIP calls that follow, which is also the SDK's id for it.
    if (IS("stream")) handle = N(1), stream = &handle;
    // function|text|id
    if (IS("marker")) {
        R(callback_tracing_marker_api_data) it = {.size = sizeof it, .args.roctxMarkA.message = fields[2]};
        if (!strcmp(fields[1], "roctxRangeStop")) it.args.roctxRangeStop.id = N(3);
        notify("MARKER_CORE_API", fields[1], 0, ROCPROFILER_CALLBACK_PHASE_ENTER, &it, &slot);
        it.retval.roctx_range_id_t_retval = N(3);
        notify("MARKER_CORE_API", fields[1], 0, ROCPROFILER_CALLBACK_PHASE_EXIT, &it, &slot);
        // A marker has the real time, so the script's times start after those that open it.
        if (!has_called) rocprofiler_get_timestamp(&origin);
    }
    if (IS("await readings"))
        while (__atomic_load_n(&device.reads, __ATOMIC_RELAXED) < 4) usleep(1000);
    play_code(fields), play_work(fields), play_paging(fields), play_sample(fields);
}

void stand_in_play(void) {
    rocprofiler_get_timestamp(&origin);
    pauses = 0, each_line(play), plays++;
}
