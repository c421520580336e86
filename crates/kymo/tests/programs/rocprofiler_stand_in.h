// What the stand-in needs of rocprofiler-sdk 1.0.0, whose headers no package has. Where the compiler
// finds AMD's own, those are used instead, and the same tests check Kymo against them.
#include <stddef.h>
#include <stdint.h>

#define R(name) rocprofiler_##name##_t

#ifdef WITH_AMDS_HEADERS
#include <rocprofiler-sdk/registration.h>
#include <rocprofiler-sdk/rocprofiler.h>
#else
typedef uint32_t u32;
typedef uint64_t u64;
typedef struct { u64 handle; } Id, R(agent_id), R(buffer_id), R(context_id), R(counter_id), R(counter_config_id);
typedef struct { u64 value; } R(user_data);
typedef struct { u32 x, y, z; } R(dim3);
typedef struct { u64 internal; R(user_data) external; } Launch;
typedef struct { u64 internal; R(user_data) external; u64 ancestor; } Call;
typedef u32 R(status), R(callback_tracing_kind), R(buffer_tracing_kind), R(external_correlation_id_request_kind),
    R(buffer_policy), R(agent_version), R(counter_info_version_id), R(counter_flag), R(pc_sampling_method), R(pc_sampling_unit);
typedef int32_t R(tracing_operation);

enum {
    ROCPROFILER_STATUS_ERROR_KIND_NOT_FOUND = 4, ROCPROFILER_STATUS_ERROR_CONTEXT_NOT_STARTED = 11,
    ROCPROFILER_STATUS_ERROR_NOT_IMPLEMENTED = 17, ROCPROFILER_STATUS_ERROR_INCOMPATIBLE_ABI = 18, ROCPROFILER_STATUS_ERROR_EXCEEDS_HW_LIMIT = 38,
    ROCPROFILER_BUFFER_POLICY_LOSSLESS = 2, ROCPROFILER_BUFFER_CATEGORY_TRACING = 1, ROCPROFILER_BUFFER_CATEGORY_PC_SAMPLING = 2,
    ROCPROFILER_CALLBACK_PHASE_ENTER = 1, ROCPROFILER_CALLBACK_PHASE_EXIT = 2, ROCPROFILER_CALLBACK_PHASE_LOAD = 1,
    ROCPROFILER_AGENT_INFO_VERSION_0 = 1, ROCPROFILER_AGENT_TYPE_CPU = 1, ROCPROFILER_AGENT_TYPE_GPU = 2,
    ROCPROFILER_COUNTER_INFO_VERSION_0 = 1,
    ROCPROFILER_CODE_OBJECT_STORAGE_TYPE_FILE = 1, ROCPROFILER_CODE_OBJECT_STORAGE_TYPE_MEMORY = 2,
    ROCPROFILER_PC_SAMPLING_METHOD_STOCHASTIC = 1, ROCPROFILER_PC_SAMPLING_METHOD_HOST_TRAP = 2,
    ROCPROFILER_PC_SAMPLING_UNIT_CYCLES = 2, ROCPROFILER_PC_SAMPLING_UNIT_TIME = 3,
    ROCPROFILER_PC_SAMPLING_CONFIGURATION_FLAGS_INTERVAL_POW2 = 1, ROCPROFILER_PC_SAMPLING_RECORD_INVALID_SAMPLE = 1,
    ROCPROFILER_PC_SAMPLING_RECORD_HOST_TRAP_V0_SAMPLE = 2, ROCPROFILER_PC_SAMPLING_RECORD_STOCHASTIC_V0_SAMPLE = 3,
    ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_VALU = 1, ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_NO_INST = 15,
    ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_WAITCNT = 3, ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_OTHER_WAIT = 8,
};

typedef struct { size_t size; const char *name; u32 handle; } R(client_id);
typedef struct { size_t size; int (*initialize)(void *, void *); void (*finalize)(void *); void *tool_data; } R(tool_configure_result);
typedef struct {
    u64 size; Id id;
    u32 type, cpu_cores_count, simd_count, unused1[5], max_waves_per_simd, lds_size_in_kb, unused2[2], wave_front_size, num_xcc,
        cu_count, array_count, num_shader_banks, simd_arrays_per_engine, cu_per_simd_array, simd_per_cu, unused3, gfx_target_version;
    uint16_t vendor_id, device_id;
    u32 location_id, domain, drm_render_minor, unused4[32];
    const char *name, *vendor_name, *product_name, *model_name;
    u32 node_id, logical_node_id, logical_node_type_id;
    struct { u32 hsa : 1, hip : 1; } runtime_visibility;
    uint8_t uuid[16];
} R(agent_v0);
typedef struct { u32 category, kind; void *payload; } R(record_header);
typedef struct { Id context_id; u64 thread_id; Call correlation_id; u32 kind; int32_t operation; u32 phase; void *payload; } R(callback_tracing_record);

typedef struct {
    u64 size; Id agent_id, queue_id; u64 kernel_id, dispatch_id; u32 private_segment_size, group_segment_size;
    R(dim3) workgroup_size, grid_size; uint8_t reserved_padding[56];
} R(kernel_dispatch_info);
#define WORK(Correlation) u64 size; u32 kind, operation; Correlation correlation_id
#define TIMES u64 thread_id, start_timestamp, end_timestamp
typedef struct { WORK(Launch); TIMES; R(kernel_dispatch_info) dispatch_info; } R(buffer_tracing_kernel_dispatch_record);
typedef struct { WORK(Launch); TIMES; Id dst_agent_id, src_agent_id; u64 bytes; Id addresses[2]; } R(buffer_tracing_memory_copy_record);
typedef struct { WORK(Call); TIMES; Id agent_id, address; u64 allocation_size; } R(buffer_tracing_memory_allocation_record);
typedef struct { WORK(Call); Id agent_id, queue_id; TIMES; u32 flags; u64 allocation_size; } R(buffer_tracing_scratch_memory_record);
#define DRIVER u64 size; u32 kind, operation; u64 start_timestamp, end_timestamp; u32 pid
typedef struct {
    DRIVER; Id start_address, end_address, src_agent, dst_agent, prefetch_agent, preferred_agent; int32_t error_code;
} R(buffer_tracing_kfd_page_migrate_record);
typedef struct { DRIVER; Id agent_id, address; } R(buffer_tracing_kfd_page_fault_record);
typedef struct { DRIVER; Id agent_id; } R(buffer_tracing_kfd_queue_record);

typedef struct {
    u64 size, code_object_id; Id agent_id, hsa_agent; const char *uri; u64 load_base, load_size; int64_t load_delta;
    u32 storage_type; u64 memory_base, memory_size;
} R(callback_tracing_code_object_load_data);
typedef struct {
    u64 size, kernel_id, code_object_id; const char *kernel_name; u64 kernel_object;
    u32 kernarg[2], group_segment_size, private_segment_size, sgpr_count, arch_vgpr_count, accum_vgpr_count;
    int64_t kernel_code_entry_byte_offset; Id kernel_address;
} R(callback_tracing_code_object_kernel_symbol_register_data);
typedef struct { u64 size; Id stream_id, stream_value; } R(callback_tracing_hip_stream_data);
typedef struct {
    u64 size;
    union { struct { const char *message; } roctxMarkA; struct { u64 id; } roctxRangeStop; u64 widest[2]; } args;
    union { u64 roctx_range_id_t_retval; } retval;
} R(callback_tracing_marker_api_data);

typedef struct ncclComm *ncclComm_t;
typedef struct {
    u64 size;
    union {
        struct { void *buffers[2]; size_t count; int datatype, op; ncclComm_t comm; } ncclAllReduce;
        struct { void *buffers[2]; size_t sendcount; int datatype; ncclComm_t comm; } ncclAllGather;
        struct { void *buffers[2]; size_t count; int datatype, root; ncclComm_t comm; } ncclBroadcast;
        struct { void *buffers[2]; size_t count; int datatype, op, root; ncclComm_t comm; } ncclReduce;
        struct { void *buffer; size_t count; int datatype, peer; ncclComm_t comm; } ncclSend, ncclRecv;
        struct { void *lists[6]; int datatype; ncclComm_t comm; } ncclAllToAllv;
        struct { ncclComm_t *newcomm; int nranks; struct { char internal[128]; } commId; int myrank; } ncclCommInitRank;
        struct { ncclComm_t *comms; int ndev; } ncclCommInitAll;
        struct { ncclComm_t comm; int color, key; ncclComm_t *newcomm; } ncclCommSplit;
        struct { ncclComm_t comm; } ncclCommDestroy;
        u64 widest[19];
    } args;
    u64 retval;
} R(callback_tracing_rccl_api_data);

typedef struct { u64 size; Launch correlation_id; u64 times[2]; R(kernel_dispatch_info) dispatch_info; } R(dispatch_counting_service_data);
typedef struct { u64 id; double counter_value; u64 dispatch_id, user_data; Id agent_id; } R(counter_record);
typedef struct { Id id; const char *name, *description, *block, *expression; uint8_t is_constant : 1, is_derived : 1; } R(counter_info_v0);

typedef struct { u64 size; u32 method, unit; size_t min_interval, max_interval; u64 flags; } R(pc_sampling_configuration);
typedef struct { u64 chiplet : 6, wave_id : 7, unused : 16, workgroup_id : 7, rest : 10, microengine_id : 2; } Place;
typedef struct { u64 code_object_id, code_object_offset; } Pc;
typedef struct {
    u64 size; Place hw_id; Pc pc; u64 exec_mask, timestamp, dispatch_id; Launch correlation_id; R(dim3) workgroup_id; u32 wave_in_group : 8;
} R(pc_sampling_record_host_trap_v0);
typedef struct {
    u64 size; uint8_t flags, wave_in_group, wave_issued : 1, inst_type : 5; Place hw_id; Pc pc; u64 exec_mask;
    R(dim3) workgroup_id; u32 wave_count; u64 timestamp, dispatch_id; Launch correlation_id;
    struct { u32 reason_not_issued : 4, : 1, arb_state_issue_valu : 1, : 19, arb_state_stall_brmsg : 1, : 1, dual_issue_valu : 1; } snapshot;
    u32 memory_counters;
} R(pc_sampling_record_stochastic_v0);

typedef void (*R(buffer_tracing_cb))(Id, Id, R(record_header) **, size_t, void *, u64);
typedef void (*R(callback_tracing_cb))(R(callback_tracing_record), R(user_data) *, void *);
typedef int (*R(callback_tracing_operation_args_cb))(u32, int32_t, u32, const void *, int32_t, const char *, const char *, const char *, int32_t, void *);
typedef int (*R(external_correlation_id_request_cb))(u64, Id, u32, int32_t, u64, R(user_data) *, void *);
typedef u32 (*R(query_available_agents_cb))(u32, const void **, size_t, void *);
typedef u32 (*R(available_counters_cb))(Id, Id *, size_t, void *);
typedef void (*R(dispatch_counting_service_cb))(R(dispatch_counting_service_data), Id *, R(user_data) *, void *);
typedef void (*R(dispatch_counting_record_cb))(R(dispatch_counting_service_data), R(counter_record) *, size_t, R(user_data), void *);
typedef void (*R(device_counting_service_cb))(Id, Id, u32 (*)(Id, Id), void *);
typedef u32 (*R(available_pc_sampling_configurations_cb))(const R(pc_sampling_configuration) *, size_t, void *);
#endif
