//! The regions that a program names itself.

use crate::support::{Folder, repository, succeed, text};

fn with_regions(compiler: &str) -> Folder {
    let folder = Folder::new();
    folder.compile(
        &format!(
            "{compiler} -O2 -Wall -Wextra -Wpedantic -Werror -I{}",
            repository("api/include")
        ),
        "regions.c",
        "app",
    );
    folder
}

#[test]
fn regions_nest_with_functions() {
    let folder = with_regions("cc");
    for options in [&[][..], &["--functions"]] {
        let recorded = folder.record_unchanged(options, &["./app", "good"]);
        assert_eq!(
            ["step", "inner", "=mark\x1b[2J"].map(|it| recorded.calls(it)),
            [3; 3]
        );
        assert!(
            recorded.region("step", "total_ns")
                >= recorded.region("inner", "total_ns").max(60_000_000)
        );
        assert_eq!(recorded.nesting().callers("inner"), ["step"]);
        assert_eq!(
            recorded.perfetto(
                &[],
                &["SELECT category, COUNT(*) FROM slice WHERE name = 'inner'"]
            ),
            ["user|3"]
        );
        assert!(!succeed(&mut folder.kymo(&["report", "run.kymo"])).contains('\x1b'));
    }
    assert_eq!(
        folder
            .sample(&["--during", "^inner$"], &["./app", "good"])
            .region_names(),
        ["inner"]
    );
    let folder = with_regions("c++ -xc++");
    assert_eq!(
        folder
            .record_unchanged(&[], &["./app", "good"])
            .nesting()
            .callers("inner"),
        ["scope"]
    );
}

#[test]
fn bad_names_and_pops_are_counted() {
    let folder = with_regions("cc");
    let recorded = folder.record_unchanged(&[], &["./app", "bad"]);
    for gap in [
        "2 pop(s)",
        "2 name(s) of regions were null",
        "1 name(s) of regions are not UTF-8",
        "3976 region(s) began inside",
    ] {
        recorded.assert_gap(gap);
    }
    assert_eq!(recorded.nesting().callers("caf\u{fffd}"), ["outer"]);
    assert!(
        recorded
            .region_names()
            .iter()
            .any(|it| it.starts_with("xxxx"))
    );
}

#[test]
fn thousands_of_names_keep_their_counts() {
    let folder = with_regions("cc");
    let mut rows = folder
        .record_unchanged(&[], &["./app", "many"])
        .rows("regions", &["category", "calls"]);
    rows.retain(|it| it.starts_with("user"));
    assert_eq!(rows, ["user|3"; 3000]);
}

#[test]
fn the_rust_crate_records() {
    let (folder, root) = (Folder::new(), repository("crates/kymo-api"));
    folder.compile(
        "rustc --edition=2024 --crate-type=lib --crate-name=kymo_api",
        &format!("{root}/src/lib.rs"),
        "libapi.rlib",
    );
    folder.compile(
        "rustc --edition=2024 --extern kymo_api=libapi.rlib",
        &format!("{root}/examples/steps.rs"),
        "app",
    );
    let recorded = folder.record_unchanged(&[], &["./app"]);
    assert_eq!(
        (
            recorded.calls("step"),
            recorded.nesting().callers("printing")
        ),
        (3, vec!["step"])
    );
}

#[test]
fn programs_for_amds_tools_record_unchanged() {
    let folder = Folder::new();
    folder.shell(&format!("make -s -C {} PREFIX=$PWD/amd", repository("api")));
    for roctx in ["roctx64", "rocprofiler-sdk-roctx"] {
        let libraries =
            format!("-Lamd/lib -Wl,-rpath,amd/lib,--no-as-needed -lrocprof-sys-user -l{roctx}");
        folder.compile(
            &format!("cc -O2 -pthread -Wall -Werror -Iamd/include {libraries}"),
            "amd_regions.c",
            "app",
        );
        assert_eq!(folder.shell("./app 2>&1"), "status 1\n0 1 3\n");
        let recorded = folder.record_unchanged(&["--functions=^work$"], &["./app"]);
        assert!(text(&recorded.output.stderr).starts_with("status 0"));
        let mut rows = recorded.rows("regions", &["category", "name", "calls"]);
        rows.retain(|it| !it.starts_with("pthread"));
        let markers =
            ["handed on", "inner", "outer", "resumed"].map(|it| format!("rocm_marker_api|{it}|1"));
        let regions = ["annotated", "first", "progress", "second", "while stopped"]
            .map(|it| format!("user|{it}|1"));
        assert_eq!(
            rows,
            [
                &["host|app|1".into(), "host|work|2".into()][..],
                &markers,
                &regions
            ]
            .concat()
        );
        let notes = "SELECT key, display_value FROM slice JOIN args USING (arg_set_id) WHERE name = 'annotated' AND key GLOB 'debug.*' ORDER BY key";
        assert_eq!(
            recorded.perfetto(&[], &[notes]),
            ["debug.mode|it's fast", "debug.share|0.5", "debug.size|-12"]
        );
        assert_eq!(
            folder
                .sample(&["--profiler-api"], &["./app"])
                .region_names(),
            ["resumed"]
        );
    }
}
