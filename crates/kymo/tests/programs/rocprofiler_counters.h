// The counters of the stand-in for librocprofiler-sdk. Each has two instances on each of two chiplets.

enum { WAVES, CYCLES, ACTIVE, LEVEL, ACCUMULATED, SIMDS, WAVES_SUM, BUSY, MEAN_LEVEL, FETCHED, WRITTEN, VECTOR, SCALAR, COUNTERS };
enum { INSTANCES = 4, CACHE_SLOTS = 4, READINGS = 3 };

static struct Counter {
    const char *name, *expression;
    // An instance's total at each reading of a device. The last stays.
    double totals[READINGS];
    // How many it takes of the slots for counting in the L2 cache, as on an MI300.
    int cache_slots;
} counters[COUNTERS] = {
    [WAVES] = {"SQ_WAVES", "", {50, 150, 200}},
    [CYCLES] = {"GRBM_COUNT", "", {100, 200, 300}},
    [ACTIVE] = {"SQ_ACTIVE_INST_VALU", "", {25, 62.5, 62.5}},
    [LEVEL] = {"SQ_LEVEL_WAVES", ""},
    // It gets its name when a tool creates it.
    [ACCUMULATED] = {NULL, "accumulate(SQ_LEVEL_WAVES, HIGH_RES)", {608, 3040, 3040}},
    [SIMDS] = {"simd_id_base", ""},
    [WAVES_SUM] = {"SQ_WAVES_sum", "reduce(SQ_WAVES,sum)"},
    [BUSY] = {"VALUBusy", "100*reduce(SQ_ACTIVE_INST_VALU,avr)/reduce(GRBM_COUNT,max)"},
    [MEAN_LEVEL] = {"MeanOccupancy", "reduce(accumulate(SQ_LEVEL_WAVES, HIGH_RES),sum)/reduce(GRBM_COUNT,max)/simd_id_base"},
    [FETCHED] = {"FETCH_SIZE", "", .cache_slots = 3},
    [WRITTEN] = {"WRITE_SIZE", "", .cache_slots = 2},
    [VECTOR] = {"SQ_INSTS_VALU", ""},
    [SCALAR] = {"SQ_INSTS_SALU", ""},
};
static const double simd_id_base = 16;

static R(dispatch_counting_service_cb) on_dispatch;
static R(dispatch_counting_record_cb) on_counts;
static uint64_t dispatch_context;
// The process that has the thread which reads the counts of dispatches, or zero.
static pid_t counting_pid;
static struct { R(device_counting_service_cb) start; R(agent_id) agent; void *data; uint64_t context, config, reads; } device;

static void require_definitions(void) {
    char path[4096];
    const char *folder = getenv("ROCPROFILER_METRICS_PATH") ?: "share/rocprofiler-sdk";
    snprintf(path, sizeof path, "%s/%s", folder, VERSION >= 10305 ? "config.yaml" : "counter_defs.yaml");
    if (access(path, R_OK)) fatal("the file of counter definitions does not exist");
}

static R(status) set_device_config(R(context_id) context, R(counter_config_id) config) { return device.config = config.handle, 0; }

static void start_counting(R(context_id) context) {
    if (context.handle == device.context) device.start(context, device.agent, set_device_config, device.data);
    if (context.handle == dispatch_context) counting_pid = getpid();
}

// The SDK waits for its counting thread, which a forked child does not have.
static void stop_counting(void) {
    while (counting_pid && counting_pid != getpid()) pause();
}

// Version 1.1 lists a counter with the GPU in the high bits of its id.
API(iterate_agent_supported_counters)(R(agent_id) agent, R(available_counters_cb) callback, void *data) {
    require_definitions();
    R(counter_id) ids[COUNTERS];
    size_t count = 0;
    for (uint64_t id = 0; id < COUNTERS; id++)
        if (counters[id].name) ids[count++].handle = id | (VERSION == 10100 ? agent.handle % 64 << 32 : 0);
    return callback(agent, ids, count, data);
}

API(query_counter_info)(R(counter_id) id, R(counter_info_version_id) version, void *info) {
    assert(version == ROCPROFILER_COUNTER_INFO_VERSION_0);
    struct Counter *counter = &counters[(uint16_t)id.handle];
    *(R(counter_info_v0) *)info = (R(counter_info_v0)){
        .id = id, .name = counter->name, .expression = counter->expression,
        .is_constant = counter == &counters[SIMDS], .is_derived = *counter->expression != 0,
    };
    return 0;
}

API(query_record_counter_id)(uint64_t instance, R(counter_id) *id) { return id->handle = instance / INSTANCES, 0; }

API(query_record_dimension_position)(uint64_t instance, uint64_t dimension, size_t *position) {
    return *position = dimension == 1 ? instance % INSTANCES / 2 : dimension == 7 ? instance % 2 : 0, 0;
}

API(load_counter_definition)(const char *yaml, size_t size, R(counter_flag) flags) {
    return printf("%d %.*s", flags, (int)size, yaml), 0;
}

API(create_counter)(const char *name, size_t name_size, const char *text, size_t text_size, const char *description, size_t size, R(agent_id) agent, R(counter_id) *id) {
    assert(!strcmp(strndup(text, text_size), counters[ACCUMULATED].expression));
    return counters[ACCUMULATED].name = strndup(name, name_size), id->handle = ACCUMULATED, 0;
}

// A configuration has a bit for each counter.
API(create_counter_config)(R(agent_id) agent, R(counter_id) *ids, size_t count, R(counter_config_id) *config) {
    uint64_t bits = config->handle;
    int cache_slots = 0;
    while (count--) bits |= 1 << (uint16_t)ids[count].handle, cache_slots += counters[(uint16_t)ids[count].handle].cache_slots;
    if (cache_slots > CACHE_SLOTS) return ROCPROFILER_STATUS_ERROR_EXCEEDS_HW_LIMIT;
    return config->handle = bits, 0;
}

// `each` has the value of each hardware counter's instances. Expressions are evaluated on those, whatever time they cover.
static size_t fill_counts(uint64_t config, R(agent_id) agent, double *each, R(counter_record) *out) {
    each[SIMDS] = simd_id_base;
    each[WAVES_SUM] = INSTANCES * each[WAVES];
    each[BUSY] = 100 * each[ACTIVE] / each[CYCLES];
    each[MEAN_LEVEL] = INSTANCES * each[ACCUMULATED] / each[CYCLES] / simd_id_base;
    size_t count = 0;
    for (uint64_t id = 0; id < COUNTERS; id++) {
        int instances = id >= SIMDS && id <= MEAN_LEVEL ? 1 : INSTANCES;
        for (int instance = 0; config >> id & 1 && instance < instances; instance++)
            out[count++] = (R(counter_record)){.id = id * INSTANCES + instance, .counter_value = each[id], .agent_id = agent};
    }
    return count;
}

// Each instance counts ten times the dispatch's id, and the vector units are busy for three cycles in eight.
static void send_counts(R(dispatch_counting_service_data) data, uint64_t config) {
    double each[COUNTERS];
    R(counter_record) counts[COUNTERS * INSTANCES];
    for (int id = 0; id < COUNTERS; id++) each[id] = 10.0 * data.dispatch_info.dispatch_id * (id == ACTIVE ? 0.375 : 1);
    size_t count = fill_counts(config, data.dispatch_info.agent_id, each, counts);
    if (counting_pid == getpid()) on_counts(data, counts, count, (R(user_data)){0}, NULL);
}

API(configure_callback_dispatch_counting_service)(R(context_id) context, R(dispatch_counting_service_cb) before, void *data, R(dispatch_counting_record_cb) after, void *more) {
    return dispatch_context = context.handle, on_dispatch = before, on_counts = after, 0;
}

API(configure_device_counting_service)(R(context_id) context, R(buffer_id) buffer, R(agent_id) agent, R(device_counting_service_cb) callback, void *data) {
    printf("locking %lu\n", agent.handle);
    return device.context = context.handle, device.agent = agent, device.start = callback, device.data = data, 0;
}

API(sample_device_counting_service)(R(context_id) context, R(user_data) data, R(counter_flag) flags, R(counter_record) *out, size_t *count) {
    if (!(started >> context.handle & 1)) return ROCPROFILER_STATUS_ERROR_CONTEXT_NOT_STARTED;
    uint64_t reading = __atomic_fetch_add(&device.reads, 1, __ATOMIC_RELAXED);
    double each[COUNTERS];
    for (int id = 0; id < COUNTERS; id++) each[id] = counters[id].totals[reading < READINGS ? reading : READINGS - 1];
    return *count = fill_counts(device.config, device.agent, each, out), 0;
}
