//! Kymo inside a container and outside one, both made by bubblewrap, and launchers that it cannot follow.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use crate::support::{Folder, KYMO, Recorded, Server, status, succeed, text};

const TRACING: [&str; 1] = ["--functions=^(in_.*|split|main)$"];
/// It has no entry in `/etc/passwd`.
const UID: &str = "54321";

/// The words before a command, which then has its own pids and can write only to the folder.
fn sandbox(folder: &Folder, options: &str) -> Vec<String> {
    let here = folder.path("");
    let here = here.to_str().unwrap();
    let fixed = "bwrap --die-with-parent --ro-bind / / --dev /dev --proc /proc --unshare-pid";
    let words = fixed.split(' ').chain(options.split_whitespace());
    words
        .chain(["--ro-bind", KYMO, KYMO, "--bind", here, here])
        .map(Into::into)
        .collect()
}

fn around<'a>(sandbox: &'a [String], command: &[&'a str]) -> Vec<&'a str> {
    sandbox
        .iter()
        .map(|it| &**it)
        .chain(command.iter().copied())
        .collect()
}

fn as_first_process(folder: &Folder, mounts: &str) -> Vec<String> {
    let user = format!("--unshare-user --uid {UID} --gid {UID} --setenv HOME /usr");
    let variables = "--unsetenv TMPDIR --unsetenv XDG_RUNTIME_DIR --unsetenv USER";
    sandbox(
        folder,
        &format!("--as-pid-1 --unshare-net {user} {variables} {mounts}"),
    )
}

/// Reads the run while it is recorded, until it has what `is_there` looks for.
fn await_in_run(folder: &Folder, is_there: impl Fn(&Recorded) -> bool) {
    let has_come = (0..600).any(|_| {
        std::thread::sleep(Duration::from_millis(50));
        let has_begun = folder
            .kymo(&["report", "run.kymo"])
            .output()
            .unwrap()
            .status
            .success();
        has_begun && is_there(&folder.recorded())
    });
    assert!(has_come, "{:#}", folder.recorded().report);
}

#[test]
fn as_pid_1_with_a_read_only_home_and_an_unknown_user() {
    let folder = Folder::with("processes.c");
    let inside = as_first_process(&folder, "--tmpfs /tmp");
    // The orphan keeps its pid until Kymo reaps it.
    let script =
        "echo $PPID; id -u; id -un >/dev/null || echo nameless; test -w ~ || echo read-only
        orphan=$(sleep 0.05 & echo $!)
        timeout 30 sh -c \"while test -e /proc/$orphan; do sleep 0.01; done\" && ./app fork";
    let recorded = folder.record_by(&around(&inside, &[KYMO]), &TRACING, &["sh", "-c", script]);
    assert_eq!(recorded.printed()[..4], ["1", UID, "nameless", "read-only"]);
    recorded.assert_counts();
    recorded.assert_no_gap("still running");
}

/// The kernel drops the signals for which a first process is not prepared.
#[test]
fn as_pid_1_it_passes_the_signal_on_that_stops_a_container() {
    let folder = Folder::new();
    let inside = as_first_process(&folder, "--tmpfs /tmp");
    let script = "test $PPID = 1 && kill -TERM 1 && exec sleep 60";
    let words = around(
        &inside,
        &[KYMO, "run", "-o", "run.kymo", "--", "sh", "-c", script],
    );
    let recorded = Recorded::new(&folder, folder.command(&words).output().unwrap());
    assert_eq!(
        (status(&recorded.output), &recorded.report["complete"]),
        (143, &true.into())
    );
}

/// There the kernel gives their ids as 0.
#[test]
fn a_sessions_leader_and_a_controller_may_be_outside_the_container() {
    let folder = Folder::with("running.c");
    let inside = sandbox(&folder, "--as-pid-1 --tmpfs /tmp");
    let keys = [
        KYMO,
        "compat",
        "rocprof-sys-run",
        "-o",
        "%ppid%,%pgid%,%psid%",
        "--",
        "true",
    ];
    succeed(&mut folder.command(&around(&inside, &keys)));
    assert!(folder.path("0,0,0").is_dir());

    let recording = [KYMO, "run", "-o", "run.kymo", "--", "./app", "serve"];
    let server = Server::start(folder.command(&around(&inside, &recording)));
    succeed(&mut folder.kymo(&["control", "stop", "run.kymo"]));
    let inner = [KYMO, "control", "start", "run.kymo"];
    succeed(&mut folder.command(&around(&inside, &inner)));
    assert!(server.finish().status.success());
}

#[test]
fn a_container_that_lacks_something_gets_the_remedy() {
    let folder = Folder::with_fib();
    let refusal = |sandbox: &[String]| {
        let output = folder
            .command(&around(sandbox, &[KYMO, "run", "true"]))
            .output()
            .unwrap();
        assert_eq!(status(&output), 125, "{output:?}");
        text(&output.stderr)
    };
    let mut foreign_proc = sandbox(&folder, "--tmpfs /tmp");
    foreign_proc.retain(|it| !it.ends_with("proc"));
    assert!(refusal(&foreign_proc).contains("bwrap --proc /proc"));

    let read_only = as_first_process(&folder, "");
    assert!(refusal(&read_only).contains("Set KYMO_CACHE_DIR"));
    let kymo = around(&read_only, &["env", "KYMO_CACHE_DIR=cache", KYMO]);
    assert_eq!(
        folder
            .record_by(&kymo, &["--functions"], &["./fib", "10"])
            .calls("fib"),
        177
    );
}

#[test]
fn processes_in_other_namespaces_keep_their_calls_and_their_parents() {
    let folder = Folder::with("processes.c");
    // The program's path means nothing outside.
    let inside = sandbox(&folder, "--tmpfs /opt --ro-bind app /opt/inner");
    for mode in ["fork", "spawn"] {
        let recorded = folder.sample(&TRACING, &around(&inside, &["/opt/inner", mode]));
        recorded.assert_counts();
        ["no matching entry", "container"]
            .into_iter()
            .for_each(|it| recorded.assert_no_gap(it));
        let parent_of_child = "SELECT DISTINCT r.name FROM regions r WHERE r.name LIKE 'in!_%' ESCAPE '!'
            AND r.pid = (SELECT ppid FROM processes WHERE pid = (SELECT pid FROM regions WHERE name = 'in_child'))";
        assert_eq!(recorded.rocpd(&[], &[parent_of_child]), ["in_parent"]);
    }
}

#[test]
fn a_thread_in_other_namespaces_has_both_its_calls_and_its_samples() {
    let folder = Folder::with("running.c");
    let inside = sandbox(&folder, "--tmpfs /opt --ro-bind app /opt/inner");
    let command = around(&inside, &["/opt/inner", "serve"]);
    let server = Server::start(folder.recording(&["--functions=^leaf$"], &command));
    await_in_run(&folder, |it| {
        it.calls("leaf") > 5 && it.function("leaf", "total") > 0.0
    });
    let recorded = Recorded::new(&folder, server.finish());
    assert!(recorded.folded().count("until_told;leaf") > 0);
    let threads =
        "SELECT COUNT(*) FROM threads WHERE pid = (SELECT pid FROM regions WHERE name = 'leaf')";
    assert_eq!(recorded.rocpd(&[], &[threads]), ["2"]);
}

#[test]
fn threads_in_other_namespaces_are_listed_once_however_short_their_lives() {
    let folder = Folder::with("short_threads.c");
    let recorded = folder.sample(&[], &around(&sandbox(&folder, ""), &["./app"]));
    assert_eq!(recorded.calls("step"), 1000);
    let threads =
        "SELECT COUNT(*) FROM threads WHERE pid = (SELECT pid FROM regions WHERE name = 'step')";
    assert_eq!(recorded.rocpd(&[], &[threads]), ["1501"]);
}

#[test]
fn threads_in_other_namespaces_are_listed_once_if_their_process_ends_them() {
    let folder = Folder::with("threads_left_at_exit.c");
    let recorded = folder.sample(&[], &around(&sandbox(&folder, ""), &["./app"]));
    assert_eq!(recorded.calls("step"), 60);
    let threads =
        "SELECT COUNT(*) FROM threads WHERE pid IN (SELECT pid FROM regions WHERE name = 'step')";
    assert_eq!(recorded.rocpd(&[], &[threads]), ["90"]);
}

#[test]
fn a_program_in_another_network_namespace_joins_and_no_socket_is_left() {
    let folder = Folder::with("sandbox.c");
    let kymo = ["env", "KYMO_CACHE_DIR=cache", KYMO];
    let killed = [
        "run",
        "-o",
        "killed.kymo",
        "--",
        "sh",
        "-c",
        "kill -9 $PPID",
    ];
    folder.command(&kymo).args(killed).status().unwrap();
    let inside = sandbox(&folder, "--unshare-net");
    let recorded = folder.record_by(&kymo, &[], &around(&inside, &["./app"]));
    assert_eq!(recorded.calls("step"), 5000);
    recorded.assert_no_gap("container");
    assert_eq!(folder.shell("find cache -type s"), "");
}

#[test]
fn attaching_names_the_functions_of_a_program_that_only_its_container_has() {
    let folder = Folder::with("running.c");
    let inside = sandbox(
        &folder,
        "--as-pid-1 --unshare-net --tmpfs /opt --ro-bind app /opt/inner",
    );
    let server = Server::start(folder.command(&around(&inside, &["/opt/inner", "serve"])));
    let program = folder.shell(&format!("cat /proc/{0}/task/{0}/children", server.pid()));
    let mut attach = folder.kymo(&["attach", program.trim(), "-o", "run.kymo"]);
    let mut kymo = attach.stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(kymo.stderr.as_mut().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    await_in_run(&folder, |it| it.function("leaf", "self") > 0.0);
    server.finish();
    assert!(kymo.wait_with_output().unwrap().status.success());
}

#[test]
fn a_program_that_is_cut_off_from_the_recorder_is_a_gap() {
    // A socket's path cannot be this long.
    let long = format!("/opt/{}", "x".repeat(100));
    for (wall, cache, cause) in [
        ("--tmpfs /opt", "/opt/cache", "cannot see /opt"),
        ("--unshare-net", &long, "network namespace"),
    ] {
        let folder = Folder::with("running.c");
        // The outer one gives Kymo an `/opt` to unpack into.
        let outer = sandbox(
            &folder,
            &format!("--tmpfs /opt --setenv KYMO_CACHE_DIR {cache}"),
        );
        let kymo = around(
            &outer,
            &[KYMO, "run", "-o", "run.kymo", "--functions", "--"],
        );
        let inner = ["bwrap", "--dev-bind", "/", "/"]
            .into_iter()
            .chain(wall.split(' '));
        let words = Vec::from_iter(kymo.into_iter().chain(inner).chain(["./app", "serve"]));
        let server = Server::start(folder.command(&words));
        await_in_run(&folder, |it| it.report["gaps"].to_string().contains(cause));
        Recorded::new(&folder, server.finish()).assert_gap("GPU work of app are not recorded");
    }
}

/// Stand-ins. The one for container engines makes the mounts that it is given, and shares nothing else.
const SRUN: &str = "shift 2; SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=0 \"$@\"";
const ENGINE: &str = r#"shift; mounts=()
    while [ "$1" != image ]; do
        IFS=: read -r from to _ <<<"$2"
        [[ $1 == -v || $1 == --bind ]] && mounts+=(--bind "$from" "$to")
        shift
    done
    shift
    for folder in /usr /bin /lib /lib64 /sys; do mounts+=(--ro-bind $folder $folder); done
    exec bwrap --clearenv --unshare-all --as-pid-1 --proc /proc --dev /dev --tmpfs /tmp --ro-bind fib /fib "${mounts[@]}" "$@""#;

#[test]
fn the_corrected_command_records_what_a_launcher_hides() {
    let folder = Folder::with_fib();
    for (launcher, script, words) in [
        ("./srun", SRUN, "-n 1 ./fib"),
        ("./docker", ENGINE, "run --rm -e A=1 image /fib"),
        ("./apptainer", ENGINE, "exec --cleanenv image /fib"),
    ] {
        folder.write("script", format!("#!/bin/bash\n{script}"));
        folder.shell(&format!("install script {launcher}"));
        let command = [launcher]
            .into_iter()
            .chain(words.split(' '))
            .chain(["10", "it's; $(false)"]);
        let recorded = folder.sample(&["--functions=^(fib|main)$"], &Vec::from_iter(command));
        recorded.assert_gap("cannot follow");
        recorded.assert_no_gap("A=1");
        let said = text(&recorded.output.stderr);
        let (_, corrected) = said
            .lines()
            .next()
            .unwrap()
            .split_once("instead: ")
            .unwrap();
        folder.shell("rm -r run.kymo");
        succeed(&mut folder.command(&["sh", "-c", corrected]));
        let recorded = folder.recorded();
        assert_eq!(recorded.calls("fib"), 177, "{corrected}");
        assert!(
            recorded.list("processes")[0]["command"]
                .as_str()
                .unwrap()
                .contains("$(false)")
        );
    }
}

#[test]
fn the_front_ends_correct_the_command_too() {
    let folder = Folder::with_fib();
    let (sys, v3) = (
        "rocprof-sys-run --time-output off --use-pid off -o out",
        "rocprofv3 -r -d out -o t",
    );
    for (tool, launcher, script, words, run) in [
        (sys, "./srun", SRUN, "-n 1 ./fib", "out/run.kymo"),
        (
            sys,
            "./docker",
            ENGINE,
            "run --rm image /fib",
            "out/run.kymo",
        ),
        (
            v3,
            "./apptainer",
            ENGINE,
            "exec --cleanenv image /fib",
            "out/t_results.kymo",
        ),
    ] {
        folder.write("script", format!("#!/bin/bash\n{script}"));
        folder.shell(&format!("install script {launcher}"));
        let said = folder.shell(&format!(
            "'{KYMO}' compat {tool} -- {launcher} {words} 10 2>&1; rm -r out"
        ));
        let (_, corrected) = said
            .lines()
            .find_map(|it| it.split_once("instead: "))
            .unwrap();
        let report = folder.shell(&format!(
            "{corrected} >&2 && '{KYMO}' report {run} --json && rm -r out"
        ));
        let report: serde_json::Value = serde_json::from_str(&report).unwrap();
        let command = report["processes"][0]["command"].as_str().unwrap();
        assert_eq!(command.trim_start_matches('.'), "/fib 10", "{corrected}");
    }
}
