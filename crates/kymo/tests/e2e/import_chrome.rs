//! `kymo import` on Chrome's trace events.

use serde_json::json;

use crate::support::{Folder, repository, succeed, tool};

#[test]
fn traces_of_clang_and_uftrace_give_what_perfetto_finds_in_them() {
    let folder = Folder::with_fib();
    folder.compile(
        "clang -O2 -c -ftime-trace -ftime-trace-granularity=20",
        "running.c",
        "clang.o",
    );
    folder.shell(
        "uftrace record --no-event -P fib ./fib 12; uftrace dump --chrome | gzip > uftrace.json.gz",
    );
    let query =
        "SELECT name || '|' || COUNT(*) || '|' || SUM(dur) FROM slice GROUP BY name ORDER BY 1";
    for file in ["clang.json", "uftrace.json.gz"] {
        let own = succeed(&mut folder.command(&[
            &tool("venv/bin/python"),
            &repository("scripts/perfetto_query.py"),
            file,
            query,
        ]));
        let imported = folder.import(&[file]);
        assert!(own.lines().count() > 1, "{own}");
        assert_eq!(
            imported.perfetto(&[], &[query]),
            Vec::from_iter(own.lines()),
            "{file}"
        );
    }
    assert_eq!(folder.recorded().calls("fib"), 465);
}

#[test]
fn torch_profilers_gpu_work_belongs_to_the_calls_that_launched_it() {
    // Synthetic, with the members that torch.profiler writes. The kernel comes before its process is known.
    let trace = r#"{"deviceProperties": [{"id": 3, "name": "AMD Instinct MI300X"}], "distributedInfo": {"rank": 5}, "traceEvents": [
        {"ph": "X", "cat": "kernel", "name": "gemm", "pid": 3, "tid": 7, "ts": 1234567890150.001, "dur": 20.002,
         "args": {"device": 3, "stream": 7, "correlation": 9, "grid": [2, 3, 1], "block": [64, 1, 1]}},
        {"ph": "X", "cat": "cuda_runtime", "name": "hipLaunchKernel", "pid": 40, "tid": 41, "ts": 1234567890120, "dur": 5, "args": {"correlation": 9}},
        {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 40, "tid": 41, "ts": 1234567890110, "dur": 20, "args": {"Input Dims": [[2, 3]]}},
        {"ph": "X", "cat": "python_function", "name": "forward", "pid": 40, "tid": 41, "ts": 1234567890110, "dur": 30},
        {"ph": "X", "cat": "user_annotation", "name": "step", "pid": 40, "tid": 41, "ts": 1234567890100, "dur": 50},
        {"ph": "X", "cat": "gpu_user_annotation", "name": "step", "pid": 3, "tid": 7, "ts": 1234567890150, "dur": 21},
        {"ph": "X", "cat": "gpu_memcpy", "name": "Memcpy DtoH (Device -> Pinned)", "pid": 3, "tid": 7, "ts": 1234567890180, "dur": 1, "args": {"device": 3, "bytes": 8}},
        {"ph": "X", "cat": "Trace", "name": "PyTorch Profiler (0)", "pid": "Spans", "tid": "PyTorch Profiler", "ts": 1234567890000, "dur": 500},
        {"ph": "f", "cat": "ac2g", "id": 9, "pid": 3, "tid": 7, "ts": 1234567890150},
        {"ph": "M", "name": "process_name", "pid": 3, "args": {"name": "GPU 3"}},
        {"ph": "M", "name": "process_name", "pid": 40, "args": {"name": "python3"}},
    ], "baseTimeNanoseconds": 1735000000000000000}"#;
    let folder = Folder::new();
    folder.write("trace.json", trace);
    let imported = folder.import(&["trace.json"]);
    assert_eq!(
        imported.rows("processes", &["pid", "command", "rank"]),
        ["40|python3|5"]
    );
    assert_eq!(
        imported.rows("gpu_by_range", &["stack", "count"]),
        ["step;gemm|1"]
    );
    assert_eq!(
        (
            imported.nesting().callers("aten::mm"),
            imported.calls("step")
        ),
        (vec!["forward"], 1)
    );
    let queries = [
        "SELECT category, tid, start, duration, grid_x, stream FROM kernels",
        "SELECT size, src_agent_type, dst_agent_type FROM memory_copies",
        "SELECT name, value FROM region_args",
    ];
    assert_eq!(
        imported.rocpd(&[], &queries),
        [
            "rocm_kernel_dispatch|41|1736234567890150001|20002|128|Stream 7",
            "8|GPU|CPU",
            "Input Dims|[[2,3]]"
        ]
    );
}

#[test]
fn spans_that_overlap_or_do_not_end_are_kept_and_the_rest_is_counted() {
    let event = |phase: &str, name: &str, time: i64| json!({"ph": phase, "name": name, "pid": "app", "tid": "main", "ts": time, "dur": 10, "id": 1, "args": {"used": time}});
    let events = [
        event("X", "crossing", 5),
        event("X", "first", 0),
        event("B", "outer", 20),
        event("B", "inner", 20),
        event("b", "request", 22),
        event("E", "", 30),
        event("E", "", 30),
        event("E", "", 31),
        event("C", "memory", 35),
        event("e", "request", 40),
        event("B", "open", 50),
        event("X", "early", -5),
        event("O", "object", 55),
        event("i", "last", 60),
    ];
    let folder = Folder::new();
    folder.write(
        "trace.json",
        format!(
            "[{}",
            String::from_iter(events.map(|it| format!("{it},\n")))
        ),
    );
    let imported = folder.import(&["trace.json"]);
    let expected = [
        "crossing|10000",
        "first|10000",
        "inner|10000",
        "last|0",
        "open|10000",
        "outer|10000",
        "request|18000",
    ];
    assert_eq!(imported.rows("regions", &["name", "total_ns"]), expected);
    assert_eq!(
        (
            imported.nesting().callers("inner"),
            &imported.named("counters", "memory used")["max"]
        ),
        (vec!["outer"], &json!(35.0))
    );
    for words in [
        "does not end",
        "1 span(s) have no end",
        "1 end(s) without",
        "1 event(s) with negative times",
        "1 event(s) of phase O",
    ] {
        imported.assert_gap(words);
    }
    assert_eq!(
        imported.perfetto(&[], &["SELECT COUNT(*) FROM slice"]),
        ["7"]
    );
}
