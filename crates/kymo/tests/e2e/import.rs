//! `kymo import` on the databases and the JSON that rocprofv3 has written, and on bad input.

use crate::support::{Folder, amd_file, assert_refused, succeed, text};

const DATABASES: [&str; 2] = [
    "rocpd/mi300x_ck_gemm_28_results.db",
    "rocpd/mi300x_gemm_15_results.db",
];
const JSON: &str = "rocprofv3-json/mi350_908_results.json.gz";

#[test]
fn databases_keep_their_totals_and_their_rows() {
    let [Some(first), Some(second)] = DATABASES.map(amd_file) else {
        return;
    };
    let folder = Folder::new();
    // Kymo's exports have rocprofiler-systems' words for the categories, and ids of their own.
    let views = [
        "SELECT name, pid, tid, start, end, duration, category LIKE '%hip%' FROM regions ORDER BY start",
        "SELECT name, region, pid, tid, agent_type, code_object_id IS NULL, dispatch_id, queue, stream, start, end, grid_x, grid_y, grid_z,
            workgroup_x, workgroup_y, workgroup_z, lds_size, scratch_size, static_lds_size, (SELECT name FROM regions r WHERE r.stack_id = k.stack_id)
         FROM kernels k ORDER BY start",
        "SELECT start, arg_position, arg_type, arg_name, arg_value FROM events_args JOIN regions USING (event_id) ORDER BY 1, 2",
        "SELECT COUNT(*) FROM events_args",
    ];
    for database in [&first, &second] {
        let imported = folder.import(&[database]);
        let own = folder.query(database, &["SELECT name, total_calls, CAST(ROUND(total_duration * 1000) AS INT) FROM top_kernels ORDER BY 1"]);
        assert_eq!(
            (
                imported.rows("kernels", &["name", "calls", "total_ns"]),
                own.len()
            ),
            (own, 2)
        );
        assert_eq!(imported.rocpd(&[], &views), folder.query(database, &views));
        assert_eq!(
            imported.rows("devices", &["name", "architecture"]),
            ["AMD Instinct MI300X|gfx942"]
        );
    }
    let merged = folder.import(&[&first, &second, &first]);
    merged.assert_gap("not known to share a host");
    let counts = "SELECT COUNT(*) FROM regions UNION ALL SELECT COUNT(*) FROM kernels UNION ALL SELECT COUNT(*) FROM events_args";
    assert_eq!(merged.rocpd(&[], &[counts]), ["1253", "452", "4794"]);
    assert_eq!(
        merged.perfetto(
            &[],
            &["SELECT COUNT(*) FROM slice", "SELECT COUNT(*) FROM flow"]
        ),
        ["1705", "452"]
    );
    folder.shell(&format!("mv {} both.db", merged.export("rocpd", &[])));
    assert_eq!(
        folder.import(&["both.db"]).rocpd(&[], &[counts]),
        ["1253", "452", "4794"]
    );
}

#[test]
fn json_gives_all_its_dispatches_in_any_order_of_keys() {
    let Some(file) = amd_file(JSON) else { return };
    let folder = Folder::new();
    let script = "import gzip, json, sys, collections
whole = json.load(gzip.open(sys.argv[1]))
process = whole['rocprofiler-sdk-tool'][0]
names = {it['kernel_id']: it['formatted_kernel_name'] for it in process['kernel_symbols']}
times = collections.defaultdict(list)
for it in process['buffer_records']['kernel_dispatch']:
    times[names[it['dispatch_info']['kernel_id']]].append(it['end_timestamp'] - it['start_timestamp'])
print(*sorted(f'{name}|{len(it)}|{sum(it)}' for name, it in times.items()), sep='\\n')
open('sorted.json', 'w').write(json.dumps(whole, sort_keys=True))";
    let expected = succeed(&mut folder.command(&["python3", "-c", script, &file]));
    for file in [&file, "sorted.json"] {
        let imported = folder.import(&[file]);
        assert_eq!(
            imported.rows("kernels", &["name", "calls", "total_ns"]),
            Vec::from_iter(expected.lines())
        );
        assert_eq!(
            imported
                .list("kernels")
                .iter()
                .map(|it| it["calls"].as_u64().unwrap())
                .sum::<u64>(),
            43_915
        );
    }
}

#[test]
fn reading_commands_take_files_beside_runs_and_leave_nothing_behind() {
    let Some(database) = amd_file(DATABASES[0]) else {
        return;
    };
    let folder = Folder::new();
    folder.sample(&[], &["true"]);
    folder.shell(&format!(
        "mkdir tmp 'in?#%41'; cp {database} 'in?#%41/a.db'; chmod -R a-w in*"
    ));
    let report = succeed(
        folder
            .kymo(&["report", "in?#%41/a.db", "run.kymo", "--json"])
            .env("TMPDIR", "tmp"),
    );
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        [&report["processes"], &report["kernels"]].map(|it| it.as_array().unwrap().len()),
        [2, 2]
    );
    for format in [
        "perfetto",
        "rocpd",
        "chrome",
        "csv",
        "json",
        "parquet",
        "folded-gpu",
    ] {
        succeed(
            folder
                .kymo(&["export", "in?#%41", "--format", format, "-o", format])
                .env("TMPDIR", "tmp"),
        );
    }
    assert_eq!(
        folder.shell(&format!(
            "cmp {database} in*/a.db; find tmp in* -mindepth 1; chmod u+w in*"
        )),
        "in?#%41/a.db\n"
    );
    for run in ["a.kymo", "a-2.kymo"] {
        succeed(&mut folder.kymo(&["import", "in?#%41/a.db"]));
        assert!(folder.path(run).is_dir());
    }
}

#[test]
fn a_folder_with_several_formats_counts_once() {
    let Some(database) = amd_file(DATABASES[0]) else {
        return;
    };
    let folder = Folder::new();
    let expected = folder
        .import(&[&database])
        .rows("kernels", &["name", "calls"]);
    folder.shell(&format!("mkdir -p out/host; cp {database} out/host/28_results.db; echo '{{}}' > out/host/28_config.json"));
    folder.exported_table("kernel_trace");
    folder.shell("cp tables/* out/host");
    assert_eq!(
        folder.import(&["out"]).rows("kernels", &["name", "calls"]),
        expected
    );
    folder.shell(&format!(
        "mv {} out/host/28_results.json",
        folder.recorded().export("json", &[])
    ));
    let imported = folder.import(&["out"]);
    assert_eq!(imported.rows("kernels", &["name", "calls"]), expected);
    assert!(
        text(&imported.output.stderr)
            .contains("28_results.db\": its events are read in another format")
    );
}

#[test]
fn bad_files_are_refused_by_name_and_line_and_the_old_run_stays() {
    let [Some(database), Some(json)] = [DATABASES[0], JSON].map(amd_file) else {
        return;
    };
    let folder = Folder::new();
    folder.import(&[&database]);
    folder.shell(&format!(
        "head -c 800000 {database} > cut.db; head -c 800000 {json} > cut.gz; gzip -c {database} > packed.gz; : > empty; mkfifo pipe; mkdir none
         sqlite3 other.db 'CREATE TABLE t (a)'; cat {database} > newer.db; cat {database} > open.db; echo x > open.db-wal
         cat {database} > latin.db; printf 'ALTER TABLE %s ADD gr\\366\\337e;' $(sqlite3 latin.db '.tables rocpd_info_node_%') | sqlite3 latin.db
         sqlite3 newer.db \"UPDATE $(sqlite3 newer.db '.tables rocpd_metadata_%') SET value = '4.1.0' WHERE tag = 'schema_version'\""
    ));
    let events = "{\"traceEvents\": [\n{\"ph\": \"i\", \"ts\": 1},\n";
    folder.write("cut.json", format!("{events}{{\"ph\": "));
    folder.write("deep.json", format!("{events}{}", "[".repeat(1 << 20)));
    folder.write("long.json", format!("{events}\"{}", "x".repeat(17 << 20)));
    folder.write("typed.json", format!("{events}{{\n\"ph\": 5}}]}}"));
    folder.write(
        "late.json",
        format!("{events}{{\"ph\": \"i\", \"ts\": 9e15}}]}}"),
    );
    folder.write("twice.json", format!("{events}{{}}]}}\n{{}}"));
    folder.write("long.csv", "x".repeat(2 << 20));
    let cases = [
        ("cut.db", "cut or damaged"),
        ("latin.db", "cut or damaged"),
        ("cut.gz", "cut or damaged"),
        ("packed.gz", "gunzip"),
        ("empty", "it is empty"),
        ("pipe", "not a regular file"),
        ("none", "no rocpd, rocprofv3 or Chrome files"),
        ("absent", "Check the path"),
        ("other.db", "not a Kymo run, a rocpd database"),
        ("/bin/sh", "not a Kymo run, a rocpd database"),
        ("newer.db", "schema \"4.1.0\""),
        ("open.db", "unfinished"),
        ("run.kymo", "a Kymo run already"),
        ("cut.json", "line 3: it is cut"),
        ("deep.json", "line 3: it nests over 100 deep"),
        ("long.json", "line 3: one value has over 16 MiB"),
        ("typed.json", "line 4: the JSON is not as expected"),
        ("late.json", "line 3: 9000000000000000000 ns is too late"),
        ("twice.json", "line 4: more follows"),
        ("long.csv", "line 1: the line has over 1 MiB"),
    ];
    let before = folder.shell("find run.kymo");
    for (file, words) in cases {
        assert_refused(
            &folder,
            &["import", &database, file, "-o", "run.kymo", "--force"],
            1,
            &[&format!("{file:?}"), words],
        );
    }
    assert_refused(
        &folder,
        &["import", "late.json", "-o", "new.kymo"],
        1,
        &["late.json"],
    );
    assert_refused(
        &folder,
        &["import", &database, "-o", "run.kymo"],
        1,
        &["--force"],
    );
    assert_eq!(
        (
            folder.shell("find run.kymo"),
            folder.path("new.kymo").exists()
        ),
        (before, false)
    );
}
