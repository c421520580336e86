//! Full tracing leaves programs as they are, with exact counts and balanced regions.

use crate::support::{Folder, Recorded, succeed, text};

/// Builds `source` as `app` with each compiler at each level, and calls `test` on each.
fn with_each_build(source: &str, test: impl Fn(&Folder)) {
    let folder = Folder::new();
    let compilers = if source.ends_with(".cpp") {
        ["g++", "clang++"]
    } else {
        ["gcc", "clang"]
    };
    let levels = ["-O0", "-O1", "-O2", "-O3", "-Os -fcf-protection"];
    for (compiler, level) in compilers
        .into_iter()
        .flat_map(|it| levels.map(|level| (it, level)))
    {
        for position in ["-fPIE -pie", "-fno-pie -no-pie"] {
            let build = format!("{compiler} {level} {position} -pthread");
            println!("{build}");
            folder.compile(&build, source, "app");
            test(&folder);
        }
    }
}

/// Traces each build, at launch and rewritten, and has `check` look at the runs. Then it adds the
/// probes of loops and blocks.
fn for_each_build(source: &str, check: impl Fn(&Recorded)) {
    with_each_build(source, |folder| {
        let recorded = folder.trace(&["./app"]);
        assert_eq!(
            recorded.report["functions"]["skipped"], 0,
            "{:#}",
            recorded.report["gaps"]
        );
        check(&recorded);

        folder.instrument("app", "app.inst", &[]);
        folder.shell("mv app.inst app");
        let recorded = folder.trace_with(&[], &["./app"]);
        check(&recorded);
        let recorded = folder.trace_with(&["--loops", "--coverage", "block"], &["./app"]);
        recorded.assert_counts_are_covered();
    });
}

#[test]
fn tail_calls_tables_cold_parts_and_every_kind_of_argument() {
    for_each_build("control_flow.c", |recorded| {
        let nesting = recorded.nesting();
        for name in [
            "table",
            "computed_goto",
            "with_cold_part",
            "varargs",
            "red_zone",
            "compare",
        ] {
            assert_eq!(nesting.callers(name), ["main"], "{name}");
        }
        assert!(nesting.depth <= 8, "{}", nesting.depth);
        assert_eq!(recorded.calls("frugal"), 20_000);
        assert!(
            recorded
                .list("regions")
                .iter()
                .all(|it| !it["name"].to_string().contains(".cold"))
        );
    });
}

#[test]
fn exceptions_and_threads_that_exit_by_unwinding() {
    for_each_build("exceptions.cpp", |recorded| {
        let nesting = recorded.nesting();
        assert_eq!(nesting.callers("catcher"), ["main"]);
        assert_eq!(nesting.callers("rethrower"), ["catcher"]);
        let after_catch = nesting.callers("after_catch");
        assert!(
            after_catch
                .iter()
                .all(|it| ["catcher", "main"].contains(it)),
            "{after_catch:?}"
        );
        assert!(!nesting.callers("clean_up").contains(&"passer"));
        assert_eq!(recorded.region("worker", "unfinished"), 0);
    });
}

#[test]
fn longjmp_and_siglongjmp_from_a_signal_stack() {
    for_each_build("jumps.c", |recorded| {
        let nesting = recorded.nesting();
        assert_eq!(nesting.callers("landed"), ["one_round"]);
        assert_eq!(nesting.callers("handler"), ["interrupted"]);
        assert_eq!(nesting.callers("in_handler"), ["handler"]);
        assert_eq!(nesting.depth, 7);
    });
}

#[test]
fn fibers_that_move_between_threads() {
    for_each_build("fibers.c", |recorded| {
        let nesting = recorded.nesting();
        assert_eq!(nesting.callers("yield"), ["step"]);
        assert_eq!(nesting.callers("step"), ["fiber"]);
        assert_eq!(nesting.callers("fiber"), ["", "app"]);
        assert_eq!(nesting.callers("resume"), ["resume_all"]);
        assert_eq!(recorded.region("fiber", "unfinished"), 0);
    });
}

#[test]
fn signal_handlers_and_backtraces_at_any_instruction() {
    for_each_build("backtraces.c", |recorded| {
        assert!(recorded.nesting().depth <= 7)
    });
}

#[test]
fn backtraces_at_every_single_step() {
    with_each_build("stepping.c", |folder| {
        for options in [
            &["--functions"][..],
            &["--functions", "--loops", "--coverage", "block"],
        ] {
            let recorded = folder.record_unchanged(options, &["./app"]);
            assert_eq!(text(&recorded.output.stdout), "stepped 1, broken 0\n");
            assert!(recorded.calls("on_step") > 300);
        }
    });
}

#[test]
fn hand_written_code_with_little_room() {
    let folder = Folder::new();
    folder.compile("gcc -O1 -fno-toplevel-reorder", "shapes.c", "app");
    let recorded = folder.record_unchanged(&["--functions"], &["./app"]);
    assert!(recorded.output.status.success());
    recorded.assert_counts();
    recorded.assert_gap("holds_data");
    assert_eq!(recorded.report["functions"]["skipped"], 1);
    assert_eq!(
        recorded.nesting().callers("shared"),
        ["main", "starts_with_call"]
    );
}

#[test]
fn rust_panics() {
    let folder = Folder::new();
    for flags in [
        "-Copt-level=0",
        "-Copt-level=1",
        "-Copt-level=2",
        "-Copt-level=3 -Crelocation-model=static",
    ] {
        folder.compile(&format!("rustc --edition=2024 {flags}"), "panics.rs", "app");
        let nesting = folder.trace(&["./app"]).nesting();
        assert_eq!(nesting.callers("panics::fail"), ["panics::pass"]);
        assert!(nesting.depth < 100, "{}", nesting.depth);
    }
}

#[test]
fn stripped_programs_are_traced_by_address() {
    let folder = Folder::new();
    for (compiler, source) in [("gcc -O2", "control_flow.c"), ("g++ -O2", "exceptions.cpp")] {
        folder.compile(compiler, source, "app");
        let named = folder.trace(&["./app"]);
        succeed(&mut folder.command(&["strip", "app"]));
        let stripped = folder.record_unchanged(&["--functions"], &["./app"]);
        let mut counts: Vec<_> = stripped
            .list("regions")
            .iter()
            .map(|it| &it["calls"])
            .collect();
        for region in named.list("regions") {
            let found = counts.iter().position(|calls| **calls == region["calls"]);
            counts.swap_remove(found.unwrap_or_else(|| panic!("{region}")));
        }
    }
}

#[test]
fn the_c_and_cpp_libraries_can_be_traced_too() {
    for source in [
        "exceptions.cpp",
        "jumps.c",
        "fibers.c",
        "backtraces.c",
        "control_flow.c",
    ] {
        println!("{source}");
        let folder = Folder::new();
        folder.compile(
            if source.ends_with(".c") {
                "gcc -O2"
            } else {
                "g++ -O2"
            },
            source,
            "app",
        );
        let recorded = folder.record_unchanged(&["--libraries", "."], &["./app"]);
        recorded.assert_counts();
        assert_eq!(recorded.calls("fflush"), 1);
    }
}

#[test]
fn a_pattern_selects_functions_and_an_empty_choice_is_a_gap() {
    let folder = Folder::with("control_flow.c");
    let recorded = folder.record_unchanged(&["--functions=^(x87|vector)$"], &["./app"]);
    assert_eq!(recorded.report["functions"]["exact"], 2);
    assert_eq!(
        ["x87", "vector", "table", "main"].map(|it| recorded.calls(it)),
        [20_000, 20_000, 0, 0]
    );

    let recorded = folder.record_unchanged(
        &["--functions=absent", "--libraries", "libabsent"],
        &["./app"],
    );
    recorded.assert_gap("matches no function");
    recorded.assert_gap("matches no library");
}

#[test]
fn a_binary_that_cannot_be_patched_still_runs() {
    let folder = Folder::new();
    folder.compile("cc -O2 -static", "control_flow.c", "app");
    let recorded = folder.record_unchanged(&["--functions"], &["./app"]);
    recorded.assert_gap("statically linked");
    assert_eq!(recorded.list("processes")[0]["exit_code"], 0);

    folder.compile("cc -O2", "control_flow.c", "app");
    let mut bytes = std::fs::read(folder.path("app")).unwrap();
    // The ELF header's offset of the section headers, and their number.
    bytes[40..48].fill(0);
    bytes[60..64].fill(0);
    folder.write_program("app", bytes);
    folder
        .record_unchanged(&["--functions"], &["./app"])
        .assert_gap("no section headers");
}
