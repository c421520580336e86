//! Exports, as Perfetto's engine and SQLite read them.

use std::path::Path;

use rusqlite::types::Value;
use rusqlite::{Connection, OpenFlags};

use crate::support::{Folder, KYMO, shared_data, succeed};

#[test]
fn fib_has_the_same_calls_and_times_everywhere() {
    let folder = Folder::with_fib();
    let recorded = folder.record(&["--functions"], &["./fib", "20"]);
    assert_eq!(recorded.calls("fib"), 21_891);
    let pid = &recorded.list("processes")[0]["pid"];
    let expected = [
        format!(
            "21891|{}|host|{pid}|{pid}",
            recorded.region("fib", "total_ns")
        ),
        "21890".into(),
    ];
    let rocpd = [
        "SELECT COUNT(*), MAX(duration), category, pid, tid FROM regions WHERE name = 'fib'",
        "SELECT COUNT(*) FROM regions WHERE parent_stack_id IN (SELECT stack_id FROM regions WHERE name = 'fib')",
    ];
    assert_eq!(recorded.rocpd(&[], &rocpd), expected);
    let perfetto = [
        "SELECT COUNT(*), MAX(dur), category, pid, tid FROM slice s JOIN thread_track t ON s.track_id = t.id
         JOIN thread USING (utid) JOIN process USING (upid) WHERE s.name = 'fib'",
        "SELECT COUNT(*) FROM slice WHERE parent_id IN (SELECT id FROM slice WHERE name = 'fib')",
    ];
    assert_eq!(recorded.perfetto(&[], &perfetto), expected);
}

#[test]
fn threads_fibers_and_unwound_regions_export_whole() {
    for (source, compiler) in [("fibers.c", "gcc -O2"), ("exceptions.cpp", "g++ -O2")] {
        let folder = Folder::new();
        folder.compile(compiler, source, "app");
        let recorded = folder.trace(&["./app"]);
        let calls: u64 = recorded
            .list("regions")
            .iter()
            .map(|it| it["calls"].as_u64().unwrap())
            .sum();
        let rocpd = "SELECT COUNT(*) - TOTAL(extdata ->> 'continued') = {calls}, COUNT(DISTINCT tid), SUM(duration),
            MIN(start), COUNT(extdata ->> 'ending' NOT IN ('returned') OR NULL) FROM regions";
        let perfetto = "SELECT COUNT(*) - COUNT(EXTRACT_ARG(arg_set_id, 'debug.continued')) = {calls},
            COUNT(DISTINCT track_id), SUM(dur), MIN(ts), COUNT(EXTRACT_ARG(arg_set_id, 'debug.ending')) FROM slice
            WHERE category IN ('host', 'pthread')";
        let [rocpd, perfetto] =
            [rocpd, perfetto].map(|it| it.replace("{calls}", &calls.to_string()));
        let rows = recorded.rocpd(&[], &[&rocpd]);
        assert!(
            rows[0].starts_with(&format!("1|{}|", recorded.report["threads"])),
            "{rows:?}"
        );
        assert_eq!(recorded.perfetto(&[], &[&perfetto]), rows);
    }
}

#[test]
fn a_window_holds_its_calls_and_the_regions_around_them() {
    let folder = Folder::with_fib();
    let recorded = folder.record(&["--functions"], &["./fib", "24"]);
    let start = kymo_store::Run::open(&[folder.path("run.kymo")])
        .unwrap()
        .start
        .time
        .0;
    let marks = [50_000, 51_000]
        .map(|it| format!("SELECT start FROM regions ORDER BY start LIMIT 1 OFFSET {it}"));
    let marks = recorded.rocpd(&[], &[&marks[0], &marks[1]]);
    let [from, to] = [0, 1].map(|it| marks[it].parse::<u64>().unwrap());
    let inside =
        format!("SELECT COUNT(*), {from}, {to} FROM regions WHERE start < {to} AND end >= {from}");
    let expected = recorded.rocpd(&[], &[&inside]);

    let [from, to] = [from, to].map(|time| format!("{:.9}", (time - start) as f64 / 1e9));
    let window = ["--from", &from, "--to", &to];
    assert_eq!(
        recorded.rocpd(
            &window,
            &["SELECT COUNT(*), MIN(start), MAX(end) FROM regions"]
        ),
        expected
    );
    assert_eq!(
        recorded.perfetto(
            &window,
            &["SELECT COUNT(*), MIN(ts), MAX(ts + dur) FROM slice WHERE category = 'host'"]
        ),
        expected
    );
}

#[test]
fn a_long_export_shows_progress_on_a_terminal_only() {
    let folder = Folder::with_fib();
    folder.record(&["--functions"], &["./fib", "28"]);
    let export = format!("'{KYMO}' export run.kymo --format rocpd -o out.db --force");
    let on_terminal = succeed(
        folder
            .command(&["script", "-qec", &export, "/dev/null"])
            .env("TERM", "xterm"),
    );
    assert!(
        on_terminal.contains("Exporting") && on_terminal.contains('%'),
        "{on_terminal}"
    );
    assert!(
        !succeed(&mut folder.command(&["sh", "-c", &format!("{export} 2>&1")]))
            .contains("Exporting")
    );
}

fn open(path: &Path) -> Connection {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    Connection::open_with_flags(format!("file:{}?immutable=1", path.display()), flags).unwrap()
}

fn rows(database: &Connection, query: &str) -> Vec<Vec<Value>> {
    let mut statement = database.prepare(query).unwrap();
    let columns = statement.column_count();
    let rows = statement.query_map([], |row| (0..columns).map(|it| row.get(it)).collect());
    rows.unwrap().map(Result::unwrap).collect()
}

fn names(database: &Connection, query: &str) -> Vec<String> {
    database
        .prepare(query)
        .unwrap()
        .query_map([], |row| row.get(0))
        .unwrap()
        .map(Result::unwrap)
        .collect()
}

/// With AMD's rows in Kymo's tables, Kymo's views must show what AMD's views show.
#[test]
fn every_table_and_view_matches_a_database_from_amd() {
    let Some(theirs) = shared_data("amd/rocpd/mi300x_gemm_15_results.db") else {
        return;
    };
    let folder = Folder::new();
    let path = folder.path(folder.record(&[], &["true"]).export("rocpd", &[]));
    let (ours, amd) = (Connection::open(&path).unwrap(), open(&theirs));
    let suffixes = [&ours, &amd]
        .map(|it| names(it, "SELECT value FROM rocpd_metadata WHERE tag = 'uuid'").remove(0));
    let attach = format!(
        "PRAGMA foreign_keys = OFF; ATTACH 'file:{}?immutable=1' AS amd",
        theirs.display()
    );
    ours.execute_batch(&attach).unwrap();

    let views = names(&amd, "SELECT name FROM sqlite_master WHERE type = 'view'");
    let tables: Vec<_> = views.iter().filter(|it| it.starts_with("rocpd_")).collect();
    assert_eq!((tables.len(), views.len()), (20, 41));
    for table in tables {
        let [our_columns, their_columns] = [(&ours, &suffixes[0]), (&amd, &suffixes[1])].map(|(database, suffix)| {
            rows(database, &format!("SELECT name, replace(type, 'INT', ''), [notnull] FROM pragma_table_info('{table}{suffix}')"))
        });
        let loosely = |columns: Vec<Vec<Value>>| format!("{columns:?}").replace("EGER", "");
        assert_eq!(loosely(our_columns), loosely(their_columns), "{table}");
        let own = format!("main.{table}{}", suffixes[0]);
        ours.execute_batch(&format!(
            "DELETE FROM {own}; INSERT INTO {own} SELECT * FROM amd.{table}"
        ))
        .unwrap();
    }
    for view in views {
        let columns = format!("SELECT name FROM pragma_table_info('{view}')");
        assert_eq!(names(&ours, &columns), names(&amd, &columns), "{view}");
        let all = format!("SELECT * FROM {view} ORDER BY 1, 2");
        let [our_rows, their_rows] = [&ours, &amd].map(|it| rows(it, &all));
        assert_eq!(our_rows.len(), their_rows.len(), "{view}");
        our_rows
            .iter()
            .zip(&their_rows)
            .for_each(|(ours, theirs)| assert_eq!(ours, theirs, "{view}"));
    }
}
