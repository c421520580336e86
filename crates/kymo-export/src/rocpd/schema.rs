//! Version 3 of the rocpd schema: 20 tables, a view that passes each through, and the data views.

use std::fmt::Write;

/// Each table's columns after `id` and `guid`: `name[:type][!][>table]`.
///
/// The type is INTEGER unless it is `T` (text), `B` (big), `R` (real) or `J` (JSON). `!` forbids
/// null, and `>` names the table that the column refers to. `@` stands for the owner's columns.
const TABLES: [(&str, &str); 20] = [
    ("metadata", "tag:T! value:T!"),
    ("string", "string:T!"),
    (
        "info_node",
        "hash:B! machine_id:T! system_name:T hostname:T release:T version:T hardware_name:T \
         domain_name:T",
    ),
    (
        "info_process",
        "nid!>info_node ppid pid! init:B fini:B start:B end:B command:T environment:J extdata:J",
    ),
    (
        "info_thread",
        "nid!>info_node ppid pid!>info_process tid! name:T start:B end:B extdata:J",
    ),
    (
        "info_agent",
        "@ type:T absolute_index logical_index type_index uuid name:T model_name:T vendor_name:T \
         product_name:T user_name:T extdata:J",
    ),
    ("info_queue", "@ name:T extdata:J"),
    ("info_stream", "@ name:T extdata:J"),
    (
        "info_pmc",
        "@ agent_id>info_agent target_arch:T event_code instance_id name:T! symbol:T! description:T \
         long_description:T component:T units:T value_type:T block:T expression:T is_constant \
         is_derived extdata:J",
    ),
    (
        "info_code_object",
        "@ agent_id>info_agent uri:T load_base:B load_size:B load_delta:B storage_type:T extdata:J",
    ),
    (
        "info_kernel_symbol",
        "@ code_object_id!>info_code_object kernel_name:T display_name:T kernel_object \
         kernarg_segment_size kernarg_segment_alignment group_segment_size private_segment_size \
         sgpr_count arch_vgpr_count accum_vgpr_count extdata:J",
    ),
    (
        "track",
        "nid!>info_node pid>info_process tid>info_thread name_id>string extdata:J",
    ),
    (
        "event",
        "category_id>string stack_id parent_stack_id correlation_id call_stack:J line_info:J \
         extdata:J",
    ),
    (
        "arg",
        "event_id!>event position! type:T! name:T! value:T extdata:J",
    ),
    (
        "pmc_event",
        "event_id>event pmc_id!>info_pmc value:R extdata:J",
    ),
    (
        "region",
        "@ tid!>info_thread start:B! end:B! name_id!>string event_id>event extdata:J",
    ),
    (
        "sample",
        "track_id!>track timestamp:B! event_id>event extdata:J",
    ),
    (
        "kernel_dispatch",
        "@ tid>info_thread agent_id!>info_agent kernel_id!>info_kernel_symbol dispatch_id! \
         queue_id!>info_queue stream_id!>info_stream start:B! end:B! private_segment_size \
         group_segment_size workgroup_size_x! workgroup_size_y! workgroup_size_z! grid_size_x! \
         grid_size_y! grid_size_z! region_name_id>string event_id>event extdata:J",
    ),
    (
        "memory_copy",
        "@ tid>info_thread start:B! end:B! name_id!>string dst_agent_id>info_agent dst_address \
         src_agent_id>info_agent src_address size! queue_id>info_queue stream_id>info_stream \
         region_name_id>string event_id>event extdata:J",
    ),
    (
        "memory_allocate",
        "@ tid>info_thread agent_id>info_agent type:T level:T start:B! end:B! address size! \
         queue_id>info_queue stream_id>info_stream event_id>event extdata:J",
    ),
];

/// Each summary view, the view that it sums up, and the column that it groups by.
const SUMMARIES: [[&str; 3]; 4] = [
    ["kernel_summary", "kernels", "name"],
    ["kernel_summary_region", "kernels", "region"],
    ["memory_copy_summary", "memory_copies", "name"],
    ["memory_allocation_summary", "memory_allocations", "type"],
];

/// The statements that create everything, for a `guid` of hexadecimal digits.
pub fn statements(guid: &str) -> Result<String, std::fmt::Error> {
    let mut sql = String::new();
    for (table, columns) in TABLES {
        write!(
            sql,
            "CREATE TABLE rocpd_{table}_{guid} (id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT"
        )?;
        if table != "metadata" {
            write!(sql, ", guid TEXT NOT NULL DEFAULT '{guid}'")?;
        }
        for column in columns
            .replace('@', "nid!>info_node pid!>info_process")
            .split_whitespace()
        {
            write!(sql, ", {}", definition(table, column, guid))?;
        }
        writeln!(
            sql,
            "); CREATE VIEW rocpd_{table} AS SELECT * FROM rocpd_{table}_{guid};"
        )?;
    }
    sql += &views();
    for [view, source, key] in SUMMARIES {
        let (sum, squares) = ("SUM(duration)", "TOTAL(1.0 * duration * duration)");
        let variance =
            format!("MAX(0.0, {squares} - 1.0 * {sum} * {sum} / COUNT(*)) / (COUNT(*) - 1)");
        writeln!(
            sql,
            r#"CREATE VIEW {view} AS SELECT {key} AS name, COUNT(*) AS calls, {sum} AS "DURATION (nsec)",
            {squares} AS "SQR (nsec)", AVG(duration) AS "AVERAGE (nsec)",
            100.0 * {sum} / (SELECT {sum} FROM {source}) AS "PERCENT (INC)",
            MIN(duration) AS "MIN (nsec)", MAX(duration) AS "MAX (nsec)", {variance} AS VARIANCE,
            SQRT({variance}) AS STD_DEV FROM {source} GROUP BY {key} ORDER BY {sum} DESC;"#
        )?;
    }
    Ok(sql)
}

fn definition(table: &str, column: &str, guid: &str) -> String {
    let (column, target) = column
        .split_once('>')
        .map_or((column, None), |(a, b)| (a, Some(b)));
    let required = if column.ends_with('!') {
        " NOT NULL"
    } else {
        ""
    };
    let column = column.trim_end_matches('!');
    let (name, letter) = column.split_once(':').unwrap_or((column, ""));
    let kind = match (letter, table) {
        ("T", _) => "TEXT",
        ("B", _) => "BIGINT",
        ("R", _) => "REAL DEFAULT 0.0",
        ("J", "pmc_event") => "JSONB DEFAULT '{}'",
        ("J", _) => "JSONB NOT NULL DEFAULT '{}'",
        _ => "INTEGER",
    };
    let rule = match (table, name) {
        ("string", "string") | ("info_node", "hash" | "machine_id") => " UNIQUE",
        ("info_pmc", "long_description" | "units") => " DEFAULT ''",
        _ => "",
    };
    let reference = target
        .map(|referenced| format!(" REFERENCES rocpd_{referenced}_{guid} (id) ON UPDATE CASCADE"));
    format!(
        "\"{name}\" {kind}{required}{rule}{}",
        reference.unwrap_or_default()
    )
}

/// `views.sql`, with its groups of columns written out.
fn views() -> String {
    let agent = |alias: &str, prefix: &str| {
        format!(
            "{alias}.absolute_index AS {prefix}agent_abs_index, {alias}.logical_index AS \
             {prefix}agent_log_index, {alias}.type_index AS {prefix}agent_type_index, {alias}.type \
             AS {prefix}agent_type"
        )
    };
    let host = "N.id AS nid, N.machine_id, N.system_name, N.hostname, N.release AS system_release, \
                N.version AS system_version";
    include_str!("views.sql")
        .replace("{stack}", "E.stack_id, E.parent_stack_id, E.correlation_id AS corr_id")
        .replace("{category}", "(SELECT string FROM rocpd_string C WHERE (C.id, C.guid) = (E.category_id, E.guid)) AS category")
        .replace("{span}", "R.start, R.end, R.end - R.start AS duration")
        .replace("{host}", host)
        .replace("{agent}", &agent("A", ""))
        .replace("{destination}", &agent("D", "dst_"))
        .replace("{source}", &agent("A", "src_"))
        .replace("{event}", "JOIN rocpd_event E ON (E.id, E.guid) = (R.event_id, R.guid)")
        .replace("{process}", "JOIN rocpd_info_process P ON (P.id, P.guid) = (R.pid, R.guid)")
        .replace("{thread}", "JOIN rocpd_info_thread T ON (T.id, T.guid) = (R.tid, R.guid)")
        .replace("{device}", "JOIN rocpd_info_agent A ON (A.id, A.guid) = (R.agent_id, R.guid)")
        .replace("{symbol}", "JOIN rocpd_info_kernel_symbol K ON (K.id, K.guid) = (R.kernel_id, R.guid)")
        .replace("{queue}", "JOIN rocpd_info_queue Q ON (Q.id, Q.guid) = (R.queue_id, R.guid)")
        .replace("{stream}", "JOIN rocpd_info_stream M ON (M.id, M.guid) = (R.stream_id, R.guid)")
        .replace("{name}", "JOIN rocpd_string S ON (S.id, S.guid) = (R.name_id, R.guid)")
        .replace("{region}", "JOIN rocpd_string G ON (G.id, G.guid) = (R.region_name_id, R.guid)")
}
