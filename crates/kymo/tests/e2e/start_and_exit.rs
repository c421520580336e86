//! No hang and no crash, however a program starts or ends.

use crate::support::{Folder, KYMO, status, succeed, text};

#[test]
fn every_way_to_exit_keeps_the_status_and_the_calls() {
    let folder = Folder::with("start_and_exit.c");
    let modes = [
        ("plain", 0),
        ("constructor", 3),
        ("threads", 5),
        ("_exit", 6),
        ("main-exits", 0),
        ("handlers", 0),
    ];
    for (mode, code) in modes {
        let recorded = folder.trace(&["./app", mode]);
        assert_eq!(status(&recorded.output), code, "{mode}");
        assert_eq!(recorded.list("processes")[0]["exit_code"], code, "{mode}");
    }
}

#[test]
fn exit_during_dlopen() {
    let folder = Folder::with("start_and_exit.c");
    folder.compile("cc -O2 -shared -fPIC", "library.c", "libexits.so");
    let recorded = folder.record_unchanged(&["--functions"], &["./app", "dlopen", "./libexits.so"]);
    assert_eq!(
        (
            status(&recorded.output),
            recorded.calls("work"),
            recorded.calls("at_exit")
        ),
        (4, 2, 1)
    );
}

#[test]
fn a_linked_library_is_patched_before_its_constructor_runs_and_exits() {
    let folder = Folder::new();
    folder.compile("cc -O2 -shared -fPIC", "library.c", "libexits.so");
    folder.compile(
        "cc -O2 -Wl,--no-as-needed ./libexits.so",
        "start_and_exit.c",
        "app",
    );
    let recorded = folder.record_unchanged(
        &["--libraries", "libexits"],
        &["env", "EXIT_IN_LIBRARY=1", "./app"],
    );
    recorded.assert_counts();
    assert_eq!(
        (status(&recorded.output), recorded.calls("library_starts")),
        (4, 1)
    );
}

#[test]
fn dispositions_masks_and_descriptors_are_those_of_the_parent() {
    let folder = Folder::with("start_and_exit.c");
    let parents = [
        "exec",
        "ulimit -Sn 200; exec 7</dev/null 0<&-; exec env --ignore-signal=PIPE,CHLD,HUP,XFSZ --block-signal=USR1,URG",
    ];
    let states = parents.map(|parent| {
        let script = format!("{parent} \"$@\" ./app state");
        let alone = succeed(&mut folder.command(&["sh", "-c", &script, "sh"]));
        for options in [&["run"][..], &["run", "--functions"]] {
            assert_eq!(
                succeed(
                    folder
                        .command(&["sh", "-c", &script, "sh", KYMO])
                        .args(options)
                ),
                alone
            );
        }
        alone
    });
    assert_ne!(states[0], states[1]);
}

#[test]
fn input_passes_through_and_the_summary_stays_off_stdout() {
    let folder = Folder::new();
    let output = folder
        .command(&["sh", "-c", "echo hello | \"$0\" run cat", KYMO])
        .output()
        .unwrap();
    assert_eq!(text(&output.stdout), "hello\n");
    assert!(text(&output.stderr).contains("kymo report cat.kymo"));
}

#[test]
fn very_short_programs_are_always_recorded() {
    let folder = Folder::new();
    for _ in 0..30 {
        let recorded = folder.record(&[], &["true"]);
        assert_eq!(
            (recorded.calls("true"), recorded.list("gaps").len()),
            (1, 0)
        );
    }
}

#[test]
fn programs_that_are_built_with_a_sanitizer() {
    let folder = Folder::new();
    for sanitizer in ["address", "undefined", "leak"] {
        folder.compile(
            &format!("gcc -O1 -pthread -fsanitize={sanitizer}"),
            "running.c",
            "app",
        );
        for command in [
            &["./app", "family"][..],
            &["env", "ASAN_OPTIONS=verbosity=0", "./app", "family"],
        ] {
            assert_eq!(
                folder
                    .sample(&["--functions=^leaf$"], command)
                    .calls("leaf"),
                5,
                "{sanitizer}"
            );
        }
    }
}

#[test]
fn a_sanitizer_that_starts_after_the_agent_reports_only_the_programs_faults() {
    let folder = Folder::new();
    for (compiler, sanitizer) in [
        ("clang", "thread"),
        ("gcc", "thread"),
        ("clang", "memory"),
        ("clang", "address"),
    ] {
        let build = format!("{compiler} -O1 -pthread -fsanitize={sanitizer}");
        folder.compile(&build, "sanitized.c", "app");
        // Old sanitizers fail on kernels that randomise addresses widely.
        let command = ["setarch", "-R", "./app", "race"];
        for options in [&[][..], &["--functions=^work$", "--locks"]] {
            let recorded = folder.sample(options, &command[..3]);
            assert_eq!(recorded.printed(), ["10000"], "{build}");
            assert_eq!(recorded.calls("step"), 10_000, "{build}");
        }
        if sanitizer == "thread" {
            let said = text(&folder.record(&[], &command).output.stderr);
            assert!(
                said.contains("data race") && said.contains("unguarded"),
                "{said}"
            );
        }
    }
}

#[test]
fn the_agent_calls_none_of_the_programs_replacements_for_libc() {
    let folder = Folder::new();
    folder.compile("cc -O1 -fno-builtin -rdynamic", "replaces_libc.c", "app");
    assert_eq!(folder.sample(&[], &["./app"]).printed(), ["done"]);
    assert_eq!(folder.sample(&["--functions"], &["./app"]).calls("main"), 1);
}
