-- R is each view's main table. schema.rs writes out the columns and joins in braces.

CREATE VIEW processes AS
SELECT {host}, R.guid, R.ppid, R.pid, R.init, R.start, R.end, R.fini, R.command
FROM rocpd_info_process R JOIN rocpd_info_node N ON (N.id, N.guid) = (R.nid, R.guid);

CREATE VIEW threads AS
SELECT {host}, R.guid, P.ppid, P.pid, R.tid, R.start, R.end, R.name
FROM rocpd_info_thread R {process} JOIN rocpd_info_node N ON (N.id, N.guid) = (R.nid, R.guid);

CREATE VIEW code_objects AS
SELECT R.id, R.guid, R.nid, P.pid, A.absolute_index AS agent_abs_index, R.uri, R.load_base,
    R.load_size, R.load_delta, R.storage_type AS storage_type_str,
    json_extract(R.extdata, '$.size') AS code_object_size,
    json_extract(R.extdata, '$.storage_type') AS storage_type,
    json_extract(R.extdata, '$.memory_base') AS memory_base,
    json_extract(R.extdata, '$.memory_size') AS memory_size
FROM rocpd_info_code_object R {device} {process};

CREATE VIEW kernel_symbols AS
SELECT R.id, R.guid, R.nid, P.pid, R.code_object_id, R.kernel_name, R.display_name, R.kernel_object,
    R.kernarg_segment_size, R.kernarg_segment_alignment, R.group_segment_size,
    R.private_segment_size, R.sgpr_count, R.arch_vgpr_count, R.accum_vgpr_count,
    json_extract(R.extdata, '$.size') AS kernel_symbol_size,
    json_extract(R.extdata, '$.kernel_id') AS kernel_id,
    json_extract(R.extdata, '$.kernel_code_entry_byte_offset') AS kernel_code_entry_byte_offset,
    json_extract(R.extdata, '$.formatted_kernel_name') AS formatted_kernel_name,
    json_extract(R.extdata, '$.demangled_kernel_name') AS demangled_kernel_name,
    json_extract(R.extdata, '$.truncated_kernel_name') AS truncated_kernel_name,
    json_extract(R.extdata, '$.kernel_address.handle') AS kernel_address
FROM rocpd_info_kernel_symbol R {process};

CREATE VIEW regions AS
SELECT R.id, R.guid, {category}, S.string AS name, R.nid, P.pid, T.tid, {span}, R.event_id, {stack},
    E.extdata, E.call_stack, E.line_info
FROM rocpd_region R {event} {name} {process} {thread};

CREATE VIEW region_args AS
SELECT R.id, R.guid, R.nid, P.pid, V.type, V.name, V.value
FROM rocpd_region R {event} {process} JOIN rocpd_arg V ON (V.event_id, V.guid) = (E.id, E.guid);

CREATE VIEW samples AS
SELECT R.id, R.guid, {category},
    (SELECT string FROM rocpd_string S WHERE (S.id, S.guid) = (L.name_id, L.guid)) AS name,
    L.nid, P.pid, T.tid, R.timestamp, R.event_id, {stack}, E.extdata, E.call_stack, E.line_info
FROM rocpd_sample R {event}
JOIN rocpd_track L ON (L.id, L.guid) = (R.track_id, R.guid)
JOIN rocpd_info_process P ON (P.id, P.guid) = (L.pid, L.guid)
JOIN rocpd_info_thread T ON (T.id, T.guid) = (L.tid, L.guid);

CREATE VIEW sample_regions AS
SELECT id, guid, category, name, nid, pid, tid, timestamp AS start, timestamp AS "END",
    0 AS duration, event_id, stack_id, parent_stack_id, corr_id, extdata, call_stack, line_info
FROM samples;

CREATE VIEW regions_and_samples AS SELECT * FROM regions UNION ALL SELECT * FROM sample_regions;

CREATE VIEW events_args AS
SELECT E.id AS event_id, {category}, E.stack_id, E.parent_stack_id, E.correlation_id,
    R.position AS arg_position, R.type AS arg_type, R.name AS arg_name, R.value AS arg_value,
    E.call_stack, E.line_info, R.extdata
FROM rocpd_arg R {event};

CREATE VIEW stream_args AS
SELECT V.id AS argument_id, V.event_id, V.position AS arg_position, V.type AS arg_type,
    V.value AS arg_value, R.id AS stream_id, R.nid, P.pid, R.name AS stream_name, R.extdata
FROM rocpd_arg V
JOIN rocpd_info_stream R ON (R.id, R.guid) = (json_extract(V.extdata, '$.stream_id'), V.guid)
{process}
WHERE V.name = 'stream';

CREATE VIEW kernels AS
SELECT R.id, R.guid, T.tid, {category}, G.string AS region, K.display_name AS name, R.nid, P.pid,
    {agent}, K.code_object_id, R.kernel_id, R.dispatch_id, R.stream_id, R.queue_id, Q.name AS queue,
    M.name AS stream, {span}, R.grid_size_x AS grid_x, R.grid_size_y AS grid_y,
    R.grid_size_z AS grid_z, R.workgroup_size_x AS workgroup_x, R.workgroup_size_y AS workgroup_y,
    R.workgroup_size_z AS workgroup_z, R.group_segment_size AS lds_size,
    R.private_segment_size AS scratch_size, K.arch_vgpr_count AS vgpr_count, K.accum_vgpr_count,
    K.sgpr_count, K.group_segment_size AS static_lds_size,
    K.private_segment_size AS static_scratch_size, {stack}
FROM rocpd_kernel_dispatch R {device} {event} {region} {symbol} LEFT {stream} {queue} {thread}
JOIN rocpd_info_process P ON (P.id, P.guid) = (Q.pid, Q.guid);

CREATE VIEW memory_copies AS
SELECT R.id, R.guid, {category}, R.nid, P.pid, T.tid, {span}, S.string AS name,
    G.string AS region_name, R.stream_id, R.queue_id, M.name AS stream_name, Q.name AS queue_name,
    R.size, D.name AS dst_device, {destination}, R.dst_address, A.name AS src_device, {source},
    R.src_address, {stack}
FROM rocpd_memory_copy R {name} {event} {process} {thread}
JOIN rocpd_info_agent D ON (D.id, D.guid) = (R.dst_agent_id, R.guid)
JOIN rocpd_info_agent A ON (A.id, A.guid) = (R.src_agent_id, R.guid)
LEFT {region} LEFT {queue} LEFT {stream};

CREATE VIEW memory_allocations AS
SELECT R.id, R.guid, {category}, R.nid, P.pid, T.tid, {span}, R.type, R.level,
    A.name AS agent_name, {agent}, R.address, R.size, R.queue_id, Q.name AS queue_name, R.stream_id,
    M.name AS stream_name, {stack}
FROM rocpd_memory_allocate R {event} {process} {thread} LEFT {device} LEFT {queue} LEFT {stream};

CREATE VIEW scratch_memory AS
SELECT R.id, R.guid, R.nid, P.pid, R.type AS operation, A.name AS agent_name, {agent}, R.queue_id,
    T.tid, json_extract(R.extdata, '$.flags') AS alloc_flags, {span}, R.size, R.address,
    E.correlation_id, {stack}, {category}, E.extdata AS event_extdata
FROM rocpd_memory_allocate R {event} {process} {thread} LEFT {device}
WHERE R.level = 'SCRATCH'
ORDER BY R.start;

CREATE VIEW pmc_info AS
SELECT R.id, R.guid, R.nid, P.pid, A.absolute_index AS agent_abs_index, R.is_constant, R.is_derived,
    R.name, R.description, R.block, R.expression
FROM rocpd_info_pmc R {device} {process};

CREATE VIEW pmc_events AS
SELECT V.id, V.guid, V.pmc_id, E.id AS event_id, {category}, K.display_name AS name, R.nid, P.pid,
    R.dispatch_id, {span}, I.name AS counter_name, V.value AS counter_value
FROM rocpd_pmc_event V
JOIN rocpd_info_pmc I ON (I.id, I.guid) = (V.pmc_id, V.guid)
JOIN rocpd_kernel_dispatch R ON (R.event_id, R.guid) = (V.event_id, V.guid)
{event} {process} LEFT {symbol};

CREATE VIEW counters_collection AS
SELECT MIN(V.id) AS id, V.guid, R.dispatch_id, R.kernel_id, E.id AS event_id, E.correlation_id,
    E.stack_id, E.parent_stack_id, P.pid, T.tid, R.agent_id, {agent}, R.queue_id, R.grid_size_x,
    R.grid_size_y, R.grid_size_z, R.grid_size_x * R.grid_size_y * R.grid_size_z AS grid_size,
    K.display_name AS kernel_name, G.string AS kernel_region, R.workgroup_size_x,
    R.workgroup_size_y, R.workgroup_size_z,
    R.workgroup_size_x * R.workgroup_size_y * R.workgroup_size_z AS workgroup_size,
    R.group_segment_size AS lds_block_size, R.private_segment_size AS scratch_size,
    K.arch_vgpr_count AS vgpr_count, K.accum_vgpr_count, K.sgpr_count, I.name AS counter_name,
    I.symbol AS counter_symbol, I.component, I.description, I.block, I.expression, I.value_type,
    I.id AS counter_id, SUM(V.value) AS value, R.start, R.end, I.is_constant, I.is_derived,
    R.end - R.start AS duration, {category}, R.nid, E.extdata, K.code_object_id
FROM rocpd_pmc_event V
JOIN rocpd_info_pmc I ON (I.id, I.guid) = (V.pmc_id, V.guid)
JOIN rocpd_kernel_dispatch R ON (R.event_id, R.guid) = (V.event_id, V.guid)
{event} {process} {thread} {device} {symbol} LEFT {region}
GROUP BY V.guid, R.dispatch_id, I.name, R.agent_id;

CREATE VIEW top_kernels AS
SELECT K.display_name AS name, COUNT(*) AS total_calls,
    SUM(R.end - R.start) / 1000.0 AS total_duration,
    SUM(R.end - R.start) / COUNT(*) / 1000.0 AS average,
    SUM(R.end - R.start) * 100.0 / SUM(SUM(R.end - R.start)) OVER () AS percentage
FROM rocpd_kernel_dispatch R {symbol}
GROUP BY K.display_name
ORDER BY total_duration DESC;

CREATE VIEW top AS
SELECT name, COUNT(*) AS total_calls, SUM(duration) / 1000.0 AS total_duration,
    SUM(duration) / COUNT(*) / 1000.0 AS average,
    SUM(duration) * 100.0 / SUM(SUM(duration)) OVER () AS percentage
FROM (
    SELECT K.display_name AS name, {span} FROM rocpd_kernel_dispatch R {symbol}
    UNION ALL SELECT S.string, {span} FROM rocpd_memory_copy R {name}
    UNION ALL SELECT S.string, {span} FROM rocpd_region R {name}
)
GROUP BY name
ORDER BY total_duration DESC;

CREATE VIEW busy AS
SELECT agent_id, type, GpuTime, WallTime, 1.0 * GpuTime / WallTime AS Busy
FROM (
    SELECT R.agent_id, A.type, SUM(R.end - R.start) AS GpuTime,
        MAX(MAX(R.end)) OVER () - MIN(MIN(R.start)) OVER () AS WallTime
    FROM (
        SELECT guid, agent_id, start, "end" FROM rocpd_kernel_dispatch
        UNION ALL SELECT guid, dst_agent_id, start, "end" FROM rocpd_memory_copy
    ) R {device}
    GROUP BY R.guid, R.agent_id
);
