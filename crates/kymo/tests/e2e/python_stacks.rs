//! Python's frames among native ones: in samples, waits and GPU launches.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use kymo_store::{FrameKind, Run};
use kymo_symbols::CodeFile;

use crate::support::{Folder, Recorded, conda_python, pythons, repository, script, succeed, tool};

fn with_library(folder: Folder) -> Folder {
    folder.compile("cc -O2 -shared -fPIC", "native_work.c", "libnative_work.so");
    folder
}

/// Checks that nearly all the samples in the last of `frames` have the others above it, in order.
fn assert_callers(recorded: &Recorded, within: &str, frames: &[&str]) {
    let folded = recorded.folded();
    let has_all = |stack: &str| {
        let mut own = stack.split(';');
        frames.iter().all(|frame| own.any(|it| it.ends_with(frame)))
    };
    let (right, wrong): (Vec<_>, Vec<_>) = folded
        .0
        .iter()
        .filter(|it| it.0.contains(within))
        .partition(|it| has_all(&it.0));
    let [rights, wrongs] = [&right, &wrong].map(|all| all.iter().map(|it| it.1).sum::<u64>());
    assert!(
        rights >= 40 && rights >= 9 * wrongs,
        "{frames:?}: {rights} against {wrong:#?}"
    );
}

#[test]
fn every_version_has_its_frames_among_the_native_ones() {
    let (folder, mixed) = (with_library(Folder::new()), script("mixed.py"));
    let source = std::fs::read_to_string(&mixed).unwrap();
    let line = 1 + source
        .lines()
        .position(|it| it.contains("total += number"))
        .unwrap() as u32;
    for python in pythons().chain(["/usr/bin/python3".into()]) {
        let recorded = folder.sample(&[], &[&python, &mixed, "everything"]);
        for (within, frames) in [
            (
                "native_first",
                &[
                    "<module>",
                    "everything",
                    "take_turns",
                    "first",
                    "native_first",
                ][..],
            ),
            ("native_second", &["take_turns", "second", "native_second"]),
            (
                "call_back",
                &["through_native", "call_back", "called_back", "burn"],
            ),
            ("in_thread", &["_bootstrap", "run", "in_thread", "burn"]),
            ("in_child", &["<module>", "everything", "in_child", "burn"]),
            ("计算", &["<module>", "everything", "计算"]),
        ] {
            assert_callers(&recorded, within, frames);
        }
        assert_eq!(
            recorded
                .folded()
                .count("everything;_PyEval_EvalFrameDefault"),
            0
        );
        assert!(
            recorded.waited("in_thread;rest") > 0.18,
            "{:#}",
            recorded.report["waits"]
        );

        let run = Run::open(&[folder.path("run.kymo")]).unwrap();
        let mut frames = run.stacks.locations.iter().map(|it| it.frames[0]);
        assert!(frames.any(|it| {
            (it.kind, it.line, it.file.map(|it| run.text(it)))
                == (FrameKind::Python, line, Some(&mixed))
        }));
        let report = succeed(&mut folder.kymo(&["report", "run.kymo"]));
        assert!(report.contains(&format!("mixed.py:{line}")), "{report}");
    }
}

#[test]
fn numpy_has_its_python_callers() {
    let (folder, python) = (Folder::new(), tool("venv/bin/python"));
    let command = [&python, &repository("workloads/numeric.py"), "250"];
    assert_callers(
        &folder.sample(&[], &command),
        "dgemm",
        &["main", "step", "linear"],
    );
    let native = folder
        .sample(&["--native-stacks"], &[command[0], command[1], "30"])
        .folded();
    assert!(native.count("linear") == 0 && native.count("_PyEval_EvalFrameDefault") > 10);
}

#[test]
fn a_running_python_can_be_attached_to() {
    let folder = with_library(Folder::new());
    let mut command = folder.command(&[&tool("python"), &script("mixed.py"), "serve"]);
    let mut python = command.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(python.stdout.take().unwrap()).lines().next();
    let pid = python.id().to_string();
    let attached = folder
        .kymo(&["attach", &pid, "-o", "run.kymo", "--duration", "0.5"])
        .output();
    let refused = folder.kymo(&["attach", &pid, "--python"]).output().unwrap();
    folder.shell("touch stop");
    assert!(python.wait().unwrap().success() && refused.status.code() == Some(2));
    let recorded = Recorded::new(&folder, attached.unwrap());
    assert_callers(
        &recorded,
        "native_first",
        &["<module>", "serve", "first", "native_first"],
    );
}

/// On the stand-in for CUPTI.
#[test]
fn each_launch_has_the_python_frames_of_its_own_moment() {
    let folder = with_library(Folder::with_stand_ins(13));
    for python in pythons() {
        let recorded = folder.on_stand_ins(
            &["--launch-stacks"],
            &[&python, &script("mixed.py"), "train"],
        );
        let rows = recorded.rows("gpu_by_stack", &["stack", "count"]);
        let expected = [
            ("train;linear;", ";gemm|500"),
            ("train;relu;", ";clamp|500"),
        ];
        let is_right = |(row, (callers, kernel)): (&String, (&str, &str))| {
            row.contains(&format!("<module>;{callers}")) && row.ends_with(kernel)
        };
        assert!(
            rows.len() == 2 && rows.iter().zip(expected).all(is_right),
            "{rows:#?}"
        );
    }
}

#[test]
fn threads_without_the_gil_have_their_own_lines_and_calls() {
    let Some(python) = conda_python("3.14t") else {
        return;
    };
    let (folder, program) = (Folder::new(), script("parallel_threads.py"));
    let source = std::fs::read_to_string(&program).unwrap();
    let line = 1 + source
        .lines()
        .position(|line| line.contains("# Nearly all"))
        .unwrap();
    // Each of these threads runs its own copy of the bytecode.
    let recorded = folder.sample(&[], &[&python, &program]);
    let lines = recorded.report["samples"]["lines"].as_array().unwrap();
    assert_eq!(
        (&lines[0]["function"], &lines[0]["line"]),
        (&"spin".into(), &line.into())
    );

    let recorded = folder.sample(&["--python=^fresh$"], &[&python, &program]);
    assert_eq!(recorded.calls("fresh"), 4 * 2000);
    recorded.assert_no_gap("pop(s)");
}

#[test]
fn an_evaluator_has_all_the_parts_that_were_split_off_it() {
    let folder = Folder::new();
    folder.compile("cc -shared -nostdlib -s", "split_function.s", "split.so");
    let code = CodeFile::in_memory("split.so", std::fs::read(folder.path("split.so")).unwrap());
    let parts = code.parts_of(code.exported("evaluator").unwrap());
    let unrelated = code.exported("unrelated").unwrap().start;
    assert_eq!(parts.len(), 3, "{parts:x?}");
    assert!(
        !parts.iter().any(|part| part.contains(&unrelated)),
        "{parts:x?}"
    );
}

#[test]
fn an_unknown_interpreter_gets_native_stacks_and_a_gap() {
    let Some(python) = conda_python("3.14t") else {
        return;
    };
    let folder = with_library(Folder::new());
    // This copy does not publish its offsets.
    let mut binary = std::fs::read(&python).unwrap();
    for start in 0..binary.len() {
        if binary[start..].starts_with(b"xdebugpy") {
            binary[start] = b'-';
        }
    }

    folder.write_program("python", binary);
    let home = format!("PYTHONHOME={}", python.trim_end_matches("/bin/python"));
    let command = [
        "env",
        &home,
        "./python",
        &script("mixed.py"),
        "through_native",
    ];
    let recorded = folder.sample(&["--python"], &command);
    assert_callers(
        &recorded,
        "burn",
        &["_PyEval_EvalFrameDefault", "call_back", "burn"],
    );
    ["native frames", "not traced"]
        .into_iter()
        .for_each(|it| recorded.assert_gap(it));
}

#[test]
fn stacks_go_through_the_stubs_of_pythons_own_perf_support() {
    let (folder, mixed) = (with_library(Folder::new()), script("mixed.py"));
    // 3.12's stubs keep no frame pointer, and later ones do.
    for python in ["3.12", "3.15"].into_iter().filter_map(conda_python) {
        let recorded = folder.sample(&[], &[&python, "-X", "perf", &mixed, "everything"]);
        let frames = [
            "__libc_start_main",
            "<module>",
            "take_turns",
            "native_first",
        ];
        assert_callers(&recorded, "native_first", &frames);
        let folded = recorded.folded();
        let stubs = folded.0.iter().filter(|(stack, _)| stack.contains("py::"));
        let with_stub: u64 = stubs.map(|(_, samples)| samples).sum();
        assert!(with_stub * 100 < recorded.samples("total"), "{with_stub}");
    }
}

#[test]
fn samples_under_a_large_native_frame_keep_their_python_frames_in_a_long_run() {
    let Some(python) = conda_python("3.12") else {
        return;
    };
    let folder = Folder::new();
    let recorded = folder.sample(&[], &[&python, &script("large_native_frame.py")]);
    assert_callers(&recorded, "select_select_impl", &["<module>", "poll"]);
    // The call is so short that a thread which slips on before it is pre-empted has left it.
    let folded = recorded.folded();
    let misplaced = folded.count("<module>;select_select_impl");
    assert!(
        misplaced * 50 < folded.count("poll;select_select_impl"),
        "{misplaced}"
    );
}
