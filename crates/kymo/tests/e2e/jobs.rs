//! Many recorders and one run. The launchers here are stand-ins that set Slurm's and torchrun's variables.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::support::{Folder, as_rank, assert_refused, status, succeed, text};

/// Returns what the ranks wrote to stderr.
fn launch(commands: impl IntoIterator<Item = Command>) -> String {
    let start = |mut it: Command| {
        it.stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let finish = |it: Child| {
        let output = it.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", text(&output.stderr));
        text(&output.stderr)
    };
    Vec::from_iter(commands.into_iter().map(start))
        .into_iter()
        .map(finish)
        .collect()
}

/// `fib(10)` on each rank, which is 177 calls.
fn job(folder: &Folder, id: u32, ranks: u32, options: &[&str]) -> impl Iterator<Item = Command> {
    let words = [&["run", "--functions"], options, &["--", "./fib", "10"]].concat();
    (0..ranks).map(move |rank| as_rank(folder.kymo(&words), id, rank, ranks))
}

const RUN: [&str; 2] = ["-o", "run.kymo"];

#[test]
fn staggered_recorders_make_one_whole_run_and_force_replaces_only_other_launches() {
    let folder = Folder::with_fib();
    for (id, options) in [(1, &RUN[..]), (2, &["-o", "run.kymo", "--force"])] {
        // Some start together, and some after others have ended.
        let pause = |index: usize| {
            std::thread::sleep(Duration::from_millis(
                [0, 0, 0, 0, 3, 0, 20, 250][index % 8],
            ))
        };
        let said = launch(
            job(&folder, id, 64, options)
                .enumerate()
                .map(|(index, it)| (pause(index), it).1),
        );
        let recorded = folder.recorded();
        assert_eq!(
            (recorded.list("ranks").len(), recorded.calls("fib")),
            (64, 64 * 177)
        );
        assert!(
            recorded.report["complete"] == true
                && said.matches("). Next: kymo report").count() == 1,
            "{said}"
        );
        recorded.assert_no_gap("rank");
        assert_eq!(folder.shell("ls run.kymo | wc -l"), "64\n");
    }
    let refused = job(&folder, 3, 2, &RUN).next().unwrap().output().unwrap();
    assert!(status(&refused) == 125 && text(&refused.stderr).contains("--force"));
}

#[test]
fn a_report_reads_summaries_and_makes_damaged_ones_again() {
    let folder = Folder::with_fib();
    launch(job(&folder, 1, 3, &RUN));
    let report = |more: &[&str]| succeed(folder.kymo(&["report", "run.kymo", "--json"]).args(more));
    let from_events: serde_json::Value = serde_json::from_str(&report(&["--from", "0"])).unwrap();
    let whole = folder.recorded().report;
    for key in ["regions", "over_ranks", "ranks", "processes"] {
        assert_eq!(whole[key], from_events[key]);
    }
    assert_eq!(whole["samples"]["total"], from_events["samples"]["total"]);

    let spoil =
        |file| format!("printf spoilt | dd of={file} bs=1 seek=50 conv=notrunc status=none");
    folder.shell(&format!(
        "set -- run.kymo/*; rm $1/summary; {}; {}",
        spoil("$2/summary"),
        spoil("$3/events-000000")
    ));
    assert_eq!(folder.recorded().report, whole);
}

#[test]
fn absent_ranks_are_named_unless_they_were_left_out() {
    let folder = Folder::with_fib();
    launch(
        job(&folder, 1, 6, &RUN)
            .enumerate()
            .filter(|(rank, _)| ![1, 2, 5].contains(rank))
            .map(|it| it.1),
    );
    folder.shell("set -- run.kymo/part-*; truncate -s -9 $2/catalog");
    let recorded = folder.recorded();
    recorded.assert_gap("no record of ranks 1-2, 5");
    recorded.assert_gap("The record of rank 3 is cut");
    assert_eq!(recorded.calls("fib"), 3 * 177);

    let said = launch(job(
        &folder,
        2,
        6,
        &["-o", "run.kymo", "--force", "--ranks", "1,3-4"],
    ));
    let recorded = folder.recorded();
    assert_eq!(recorded.rows("ranks", &["rank"]), ["1", "3", "4"]);
    assert_eq!(said.matches("). Next: kymo report").count(), 1);
    recorded.assert_no_gap("rank");
    assert!(
        succeed(&mut folder.kymo(&["report", "run.kymo", "--json", "--ranks", "3-9"]))
            .contains("\"calls\": 354")
    );
    assert_refused(
        &folder,
        &["report", "run.kymo", "--ranks", "0"],
        2,
        &["ranks 1, 3-4"],
    );
    assert_refused(
        &folder,
        &["report", "run.kymo", "--ranks", "4-3"],
        2,
        &["0,4-7"],
    );
}

#[test]
fn names_are_expanded_and_a_requeued_job_gets_a_new_run() {
    let folder = Folder::with_fib();
    launch(job(&folder, 71, 2, &["-o", "%job%/%hostname%-%rank%.kymo"]));
    assert_eq!(
        folder.shell("ls 71 | sed s/$(uname -n)/host/"),
        "host-0.kymo\nhost-1.kymo\n"
    );
    for restarts in ["0", "1"] {
        launch(
            job(&folder, 72, 2, &RUN)
                .map(|mut it| (_ = it.env("SLURM_RESTART_COUNT", restarts), it).1),
        );
    }
    assert_eq!(
        folder.shell("ls run.kymo run-restart1.kymo | grep -c part-"),
        "4\n"
    );
    let mixed = succeed(&mut folder.kymo(&["report", "run.kymo", "run-restart1.kymo"]));
    assert!(mixed.contains("2 different jobs"), "{mixed}");

    launch(job(&folder, 73, 2, &[]));
    assert_eq!(folder.shell("ls fib-*.kymo | grep -c part-"), "2\n");
}

#[test]
fn torchrun_gives_ranks_inside_and_outside_kymo() {
    let folder = Folder::with_fib();
    let variables =
        "MASTER_ADDR=localhost MASTER_PORT=1 TORCHELASTIC_RUN_ID=none WORLD_SIZE=2 RANK=$rank";
    let ranks = |kymo: &str| format!("for rank in 0 1; do {variables} {kymo} ./fib 25; done");
    folder.shell(&ranks(&format!(
        "{} run -o run.kymo --",
        crate::support::KYMO
    )));
    assert_eq!(folder.recorded().rows("ranks", &["rank"]), ["0", "1"]);
    // They have ended before the recorder hears of them.
    let script = format!(
        "kill -STOP $PPID; {}; kill -CONT $PPID",
        ranks("").replace("SIZE=2", "SIZE=4")
    );
    let outside = folder.sample(&[], &["sh", "-c", &script]);
    assert_eq!(outside.rows("ranks", &["rank"]), ["0", "1"]);
    outside.assert_gap("no record of ranks 2-3");
}

#[test]
fn a_spool_is_moved_into_the_run_or_else_named() {
    let folder = Folder::with_fib();
    launch(job(
        &folder,
        1,
        2,
        &["-o", "run.kymo", "--spool", "local/%job%"],
    ));
    let recorded = folder.recorded();
    assert!(recorded.calls("fib") == 354 && recorded.report["complete"] == true);
    recorded.assert_no_gap("spool");
    assert_eq!(folder.shell("ls local/1"), "");

    folder
        .record(
            &["--spool", "local"],
            &["sh", "-c", "sleep 0.5; kill -9 $PPID"],
        )
        .assert_gap("still in its spool");
    assert!(
        folder
            .shell(&format!("{} report local/*.kymo", crate::support::KYMO))
            .contains("sleep")
    );
    assert_refused(
        &folder,
        &[
            "run",
            "-o",
            "new.kymo",
            "--spool",
            "fib/below",
            "--",
            "true",
        ],
        125,
        &["fib/below"],
    );
    assert!(!folder.path("new.kymo").exists());
}

#[test]
fn the_recorder_moves_to_its_cpus_and_the_program_stays() {
    let (folder, own) = (Folder::new(), "grep Cpus_allowed_list /proc/self/status");
    let all = folder.shell(own);
    let last = all.trim().rsplit(['\t', ',', '-']).next().unwrap();
    let script =
        format!("sleep 0.3; {own}; grep -h Cpus_allowed_list /proc/$PPID/task/*/status | uniq");
    let recorded = folder.sample(&["--recorder-cpus", last], &["sh", "-c", &script]);
    assert_eq!(
        text(&recorded.output.stdout),
        format!("{all}Cpus_allowed_list:\t{last}\n")
    );
    for cpus in ["first", "100000"] {
        assert_refused(
            &folder,
            &["run", "--recorder-cpus", cpus, "--", "true"],
            125,
            &["CPUs such as"],
        );
    }
}

#[test]
fn ranks_share_an_export() {
    let folder = Folder::with_fib();
    launch(job(&folder, 1, 3, &RUN));
    let export = |rank| {
        as_rank(
            folder.kymo(&["export", "run.kymo", "--format", "rocpd", "-o", "out.db"]),
            2,
            rank,
            4,
        )
    };
    assert_eq!(
        launch((0..4).map(export))
            .matches("its share of the 3 parts")
            .count(),
        1
    );
    let counts = folder.shell("for db in out*; do echo $db $(sqlite3 $db \"SELECT COUNT(*) FROM regions WHERE name = 'fib'\"); done");
    assert_eq!(counts, "out-0.db 177\nout-1.db 177\nout-2.db 177\n");
}

#[test]
fn folders_do_not_mix_exports_silently() {
    let folder = Folder::with_fib();
    let export = |format| {
        folder.kymo(&[
            "export", "run.kymo", "--format", format, "-o", format, "--force",
        ])
    };
    launch(job(&folder, 1, 3, &RUN));
    launch((0..2).map(|rank| as_rank(export("csv"), 2, rank, 2)));
    assert_eq!(
        folder.shell("echo csv*; ls csv*/*_function_trace.csv | wc -l"),
        "csv-0 csv-1\n3\n"
    );

    assert!(!launch([export("parquet")]).contains("warning"));
    // As if that run had used a GPU.
    folder.shell("cp -r parquet/regions parquet/gpu_work");
    launch(job(&folder, 3, 2, &["-o", "run.kymo", "--force"]));
    assert!(launch([export("parquet")]).contains("also holds 1 rank(s) of another export"));
    assert_eq!(folder.shell("ls parquet/gpu_work"), "rank=2\n");
}

#[test]
fn the_shell_of_an_allocation_is_no_rank() {
    let folder = Folder::with_fib();
    for step in ["4294967290", "-5"] {
        let mut commands =
            Vec::from_iter(job(&folder, 1, 8, &["-o", "run.kymo", "--force"]).take(1));
        commands[0].env("SLURM_STEP_ID", step);
        assert!(launch(commands).contains("Next:"));
        let recorded = folder.recorded();
        assert!(recorded.list("ranks").is_empty());
        recorded.assert_no_gap("rank");
    }
}

#[test]
fn ranks_with_runs_of_their_own_each_export_theirs() {
    let folder = Folder::with_fib();
    launch(job(
        &folder,
        1,
        3,
        &["-o", "r%rank%.kymo", "--format", "chrome"],
    ));
    assert_eq!(folder.shell("ls r?.kymo/*.json | wc -l"), "3\n");
    let said = launch(job(
        &folder,
        2,
        2,
        &["-o", "%hostname%.kymo", "--format", "chrome"],
    ));
    assert_eq!(said.matches("cannot wait for its other ranks").count(), 1);
}

#[test]
fn exporters_that_share_parquet_out_never_write_one_partition() {
    let folder = Folder::with_fib();
    for (id, run) in [(1, "a.kymo"), (2, "b.kymo")] {
        launch(job(&folder, id, 2, &["-o", run]));
    }
    let export = |to| {
        folder.kymo(&[
            "export", "a.kymo", "b.kymo", "--format", "parquet", "-o", to,
        ])
    };
    launch((0..3).map(|rank| as_rank(export("shared"), 3, rank, 3)));
    launch([export("alone")]);
    let files = |name| {
        folder.shell(&format!(
            "cd {name}; find . -type f | sed 's,[^/]*$,,' | sort"
        ))
    };
    assert_eq!(files("shared"), files("alone"));
}

#[test]
fn ranks_do_not_take_another_tools_folder_for_a_run() {
    let folder = Folder::with_fib();
    folder.write("run.kymo/part-00000", "rows");
    let output = job(&folder, 1, 2, &RUN).next().unwrap().output().unwrap();
    assert_eq!(
        (status(&output), &*folder.shell("ls run.kymo")),
        (125, "part-00000\n")
    );
}
