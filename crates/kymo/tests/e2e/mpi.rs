//! Real programs under Open MPI and MPICH.

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::{Folder, KYMO, Mpi, Recorded, alone, script, succeed, text};

/// What `mpi_calls.c` sends to the next rank, puts there, and lets it get.
const TO_NEXT: [u32; 2] = [51, 784];

fn assert_ring(recorded: &Recorded, ranks: u32) {
    let [messages, bytes] = TO_NEXT;
    let ring = (0..ranks).map(|from| json!({"from": from, "to": (from + 1) % ranks, "messages": messages, "bytes": bytes}));
    assert_eq!(recorded.list("communication"), Vec::from_iter(ring));
}

fn counts_are_exact(mpi: Mpi) {
    counts_are_exact_with(mpi, &mpi.tool("mpicc"));
}

fn counts_are_exact_with(mpi: Mpi, compiler: &str) {
    let folder = Folder::new();
    folder.compile(&format!("{compiler} -O2 -g"), "mpi_calls.c", "app");
    let _turn = alone();
    for (ranks, command) in [
        (2, &["./app"][..]),
        (4, &["./app"]),
        (2, &["./app", "threaded"]),
    ] {
        let answer = succeed(&mut mpi.launch(&folder, ranks, command));
        std::fs::remove_file(folder.path("tallies")).unwrap();
        let recorded = mpi.record(&folder, ranks, &[], command);
        assert_eq!(text(&recorded.output.stdout), answer);
        recorded.assert_tallies();
        assert_ring(&recorded, ranks);
        assert_eq!(
            recorded.rows("ranks", &["rank"]),
            Vec::from_iter((0..ranks).map(|it| it.to_string()))
        );
        assert_eq!(
            text(&recorded.output.stderr)
                .matches("Next: kymo report")
                .count(),
            1
        );
        assert!(
            recorded
                .list("regions")
                .iter()
                .all(|it| it["category"] != "ucx"),
            "MPI's own calls are shown"
        );
        recorded.assert_no_gap("rank");
        recorded.assert_no_gap("MPI");
    }
}

#[test]
fn counts_are_exact_under_the_standard_abi() {
    let (compiler, objects) = (Mpi::Mpich5.tool("mpicc_abi"), script("open_mpi_objects.c"));
    counts_are_exact_with(Mpi::Mpich5, &format!("{compiler} -rdynamic {objects}"));
}

#[test]
fn counts_are_exact_under_open_mpi() {
    counts_are_exact(Mpi::Open);
}

#[test]
fn counts_are_exact_under_mpich() {
    counts_are_exact(Mpi::Mpich);
}

#[test]
fn kymo_may_run_the_launcher() {
    for mpi in Mpi::BOTH {
        let (folder, _turn, launcher) = (mpi.with("mpi_calls.c"), alone(), mpi.launcher(2));
        let command = Vec::from_iter(launcher.iter().map(|it| &**it).chain(["./app"]));
        let recorded = folder.sample(&[], &command);
        recorded.assert_tallies();
        assert_ring(&recorded, 2);
        assert_eq!(recorded.rows("ranks", &["rank"]), ["0", "1"]);
        assert_eq!(
            folder
                .sample(&["--ranks", "1"], &command)
                .rows("ranks", &["rank"]),
            ["1"]
        );
    }
}

#[test]
fn fortran_is_recorded_through_both_modules() {
    for (mpi, module) in Mpi::BOTH
        .into_iter()
        .flat_map(|it| [(it, "mpi"), (it, "mpi_f08 -DTYPED")])
    {
        let (folder, _turn) = (Folder::new(), alone());
        folder.compile(
            &format!("{} -O2 -DMODULE={module}", mpi.tool("mpifort")),
            "mpi_ring.F90",
            "app",
        );
        let recorded = mpi.record(&folder, 2, &[], &["./app"]);
        let mut calls = recorded.rows("regions", &["name", "calls", "bytes"]);
        calls.retain(|it| it.starts_with("MPI_"));
        let expected = [
            "MPI_Allreduce|2|32",
            "MPI_Finalize|2|0",
            "MPI_Init|2|0",
            "MPI_Irecv|6|0",
            "MPI_Send|6|480",
            "MPI_Wait|6|480",
        ];
        assert_eq!(calls, expected, "{mpi:?} {module}");
        recorded.assert_no_gap("MPI");
        assert_eq!(text(&recorded.output.stdout), "1\n");
    }
}

#[test]
fn perfetto_shows_a_process_for_each_rank_and_an_arrow_for_each_message() {
    let (folder, _turn) = (Mpi::Open.with("mpi_calls.c"), alone());
    let recorded = Mpi::Open.record(&folder, 2, &[], &["./app"]);
    let queries = [
        "SELECT name FROM process WHERE pid > 0 ORDER BY name",
        "SELECT COUNT(*) FROM flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in WHERE a.track_id != b.track_id",
        "SELECT EXTRACT_ARG(arg_set_id, 'debug.peer'), EXTRACT_ARG(arg_set_id, 'debug.tag'), EXTRACT_ARG(arg_set_id, 'debug.bytes'),
            EXTRACT_ARG(arg_set_id, 'debug.communicator') FROM slice WHERE name = 'MPI_Recv' ORDER BY 1",
        "SELECT COUNT(*) < 100, SUM(EXTRACT_ARG(arg_set_id, 'debug.failed_polls')) FROM slice WHERE name = 'MPI_Test'",
    ];
    let arrows = (2 * (TO_NEXT[0] - 3)).to_string();
    assert_eq!(
        recorded.perfetto(&[], &queries),
        [
            "app rank 0",
            "app rank 1",
            &arrows,
            "0|1|400|0",
            "1|1|400|0",
            "1|1000"
        ]
    );
    assert_eq!(
        recorded.in_perfetto("chrome", &[], &queries[..1]),
        ["app rank 0", "app rank 1"]
    );
    assert_eq!(
        recorded.rocpd(
            &["--ranks", "1"],
            &["SELECT category, COUNT(*) FROM regions WHERE name = 'MPI_Isend'"]
        ),
        ["mpi|41"]
    );
}

#[test]
fn the_late_rank_is_named() {
    for (mpi, ranks, late) in [
        (Mpi::Open, 4, 2),
        (Mpi::Open, 2, 0),
        (Mpi::Mpich, 4, 3),
        (Mpi::Mpich, 2, 1),
    ] {
        let (folder, _turn) = (mpi.with("mpi_steps.c"), alone());
        let recorded = mpi.record(
            &folder,
            ranks,
            &[],
            &["./app", "12", "late", &late.to_string()],
        );
        assert!(
            recorded
                .rows("findings", &["kind", "rank"])
                .contains(&format!("rank_straggler|{late}"))
        );
        let spread = recorded
            .list("over_ranks")
            .iter()
            .find(|it| it["name"] == "MPI_Allreduce")
            .unwrap();
        let [least, mean, most] =
            ["min_ns", "mean_ns", "max_ns"].map(|it| spread[it].as_u64().unwrap());
        assert!(
            spread["min_rank"] == late && least < mean && mean < most,
            "{spread}"
        );
        assert_eq!(
            mean,
            recorded.region("MPI_Allreduce", "total_ns") / u64::from(ranks)
        );
        assert!(
            text(&recorded.output.stderr).contains(&format!("The others wait for rank {late}"))
        );
    }
}

#[test]
fn a_killed_rank_is_named_and_the_rest_merge() {
    let (folder, _turn) = (Mpi::Open.with("mpi_steps.c"), alone());
    let job = [
        KYMO, "run", "-o", "run.kymo", "--", "./app", "5", "die", "1",
    ];
    assert!(
        !Mpi::Open
            .launch(&folder, 3, &job)
            .output()
            .unwrap()
            .status
            .success()
    );
    let recorded = folder.recorded();
    recorded.assert_gap("Signal 9 killed rank 1");
    assert_eq!(recorded.calls("MPI_Allreduce"), 15);
}

#[test]
fn a_job_that_is_killed_while_hung_shows_each_ranks_open_call() {
    for mpi in Mpi::BOTH {
        let (folder, _turn) = (mpi.with("mpi_steps.c"), alone());
        let words = [
            KYMO, "run", "-o", "run.kymo", "--", "./app", "1", "hang", "1",
        ];
        let mut job = mpi
            .launch(&folder, 3, &words)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let expected = ["0|MPI_Barrier", "1|MPI_Recv", "2|MPI_Barrier"];
        let open = || {
            folder
                .kymo(&["report", "run.kymo"])
                .output()
                .unwrap()
                .status
                .success()
                .then(|| folder.recorded().rows("open_calls", &["rank", "name"]))
        };
        let began = Instant::now();
        while open().is_none_or(|it| it != expected) && began.elapsed().as_secs() < 30 {
            std::thread::sleep(Duration::from_millis(200));
        }
        folder.shell(&format!("kill {}", job.id()));
        job.wait().unwrap();
        assert_eq!(open().unwrap(), expected, "{mpi:?}");
        let report = succeed(&mut folder.kymo(&["report", "run.kymo"]));
        assert!(
            report.contains("MPI_Barrier: ranks 0, 2") && report.contains("MPI_Recv: rank 1"),
            "{report}"
        );
    }
}

#[test]
fn an_unknown_mpi_is_left_alone() {
    let folder = Folder::new();
    folder.compile("cc -shared -fPIC", "unknown_mpi.c", "libmpi.so");
    folder.compile(
        "cc -DPROGRAM -Wl,--no-as-needed ./libmpi.so",
        "unknown_mpi.c",
        "app",
    );
    let recorded = folder.sample(&[], &["./app"]);
    recorded.assert_gap("neither Open MPI's nor");
    assert_eq!(recorded.calls("MPI_Barrier"), 0);
}

/// As Python loads mpi4py.
#[test]
fn an_mpi_that_is_opened_locally_is_recorded() {
    for mpi in Mpi::BOTH {
        let (folder, _turn) = (Folder::new(), alone());
        folder.compile(
            &format!("{} -O2 -shared -fPIC", mpi.tool("mpicc")),
            "mpi_steps.c",
            "steps.so",
        );
        let script = "import ctypes as c; c.CDLL('./steps.so').main(2, (c.c_char_p * 3)(b'app', b'4', None))";
        assert_eq!(
            mpi.record(&folder, 2, &[], &["python3", "-c", script])
                .region("MPI_Sendrecv_replace", "bytes"),
            64
        );
    }
}

#[test]
fn failed_polls_of_several_kinds_in_turn_are_merged() {
    let folder = Mpi::Open.with("alternating_polls.c");
    let recorded = Mpi::Open.record(&folder, 1, &[], &["./app"]);
    let query = "SELECT name, COUNT(*) < 1000, SUM(EXTRACT_ARG(arg_set_id, 'debug.failed_polls')) FROM slice
        WHERE name GLOB 'MPI_Test*' OR name = 'MPI_Iprobe' GROUP BY name ORDER BY name";
    let expected =
        ["Iprobe", "Test", "Testall", "Testany"].map(|name| format!("MPI_{name}|1|20000"));
    assert_eq!(recorded.perfetto(&[], &[query]), expected);
}
