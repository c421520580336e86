//! The Parquet export, read by DuckDB.

use crate::support::{Folder, KYMO, Mpi, Recorded, alone, repository, succeed, tool};

/// The query of `docs/ranks.md`.
const TOTALS: &str =
    "SELECT name, SUM(calls), SUM(total_ns), SUM(self_ns), SUM(bytes) FROM {regions} GROUP BY name";

/// `{name}` stands for a table.
fn duckdb(folder: &Folder, query: &str) -> Vec<String> {
    let query = query
        .replace('{', "read_parquet('exported/")
        .replace('}', "/*/*.parquet', hive_partitioning = true)");
    let rows = succeed(&mut folder.command(&[
        &tool("venv/bin/python"),
        &repository("scripts/duckdb_query.py"),
        &query,
    ]));
    let mut rows = Vec::from_iter(rows.lines().map(String::from));
    rows.sort();
    rows
}

fn assert_totals(folder: &Folder, recorded: &Recorded) {
    assert_eq!(
        duckdb(folder, TOTALS),
        recorded.rows(
            "regions",
            &["name", "calls", "total_ns", "self_ns", "bytes"]
        )
    );
}

#[test]
fn duckdb_gives_the_reports_totals_when_ranks_share_the_export() {
    let (folder, _turn) = (Mpi::Open.with("mpi_calls.c"), alone());
    let recorded = Mpi::Open.record(&folder, 4, &["--functions"], &["./app"]);
    succeed(&mut Mpi::Open.launch(
        &folder,
        3,
        &[
            KYMO, "export", "run.kymo", "--format", "parquet", "-o", "exported",
        ],
    ));
    assert_totals(&folder, &recorded);
    assert_eq!(
        folder.shell("echo exported/regions/*"),
        "exported/regions/rank=0 exported/regions/rank=1 exported/regions/rank=2 exported/regions/rank=3\n"
    );
    assert_eq!(
        duckdb(&folder, "SELECT COUNT(*) FROM {samples}"),
        [recorded.report["samples"]["total"].to_string()]
    );
    let matched = "SELECT COUNT(*), bool_and(a.time_ns <= b.time_ns AND a.bytes = b.bytes) FROM {messages} a JOIN {messages} b USING (tag, communicator, number)
        WHERE a.direction = 'send' AND b.direction = 'receive' AND a.peer = b.rank AND b.peer = a.rank";
    assert_eq!(duckdb(&folder, matched), ["192|True"]);
}

#[test]
fn recursion_and_gpu_work_add_up_without_ranks() {
    let folder = Folder::with_fib();
    let recorded = folder.sample(&["--functions"], &["./fib", "28"]);
    recorded.export("parquet", &[]);
    assert_totals(&folder, &recorded);
    // A smaller export leaves none of the larger one's files.
    let recorded = folder.sample(&["--functions"], &["./fib", "5"]);
    recorded.export("parquet", &[]);
    assert_totals(&folder, &recorded);

    let folder = Folder::with_stand_ins(13);
    let recorded = folder.on_stand_ins(&[], &["./app", "train"]);
    recorded.export("parquet", &[]);
    assert_totals(&folder, &recorded);
    let kernels = "SELECT name, COUNT(*), SUM(end_ns - start_ns) FROM {gpu_work} WHERE category = 'cuda_kernel_dispatch' GROUP BY name";
    assert_eq!(
        duckdb(&folder, kernels),
        recorded.rows("kernels", &["name", "calls", "total_ns"])
    );
}
