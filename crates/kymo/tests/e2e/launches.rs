//! Each launch gets a run of its own, with all its ranks. torchrun is the real one. The other
//! launchers here are stand-ins, which set the variables that the real ones do.

use std::net::TcpListener;
use std::process::{Command, Stdio};

use crate::support::{Folder, KYMO, conda_python, status, succeed, text};

/// Each run in the folder with its ranks, as `NAME: 0 1`, in order of name. None may lack a rank or mix jobs.
fn runs(folder: &Folder) -> Vec<String> {
    let describe = |name: &str| {
        let report = succeed(&mut folder.kymo(&["report", name, "--json"]));
        assert!(
            !report.contains("no record of") && !report.contains("different jobs"),
            "{report}"
        );
        let parts = folder.shell(&format!("ls {name} | cut -d- -f3"));
        let ranks = parts
            .lines()
            .map(|rank| rank.parse::<u32>().unwrap().to_string());
        format!("{name}: {}", Vec::from_iter(ranks).join(" "))
    };
    folder
        .shell("LC_ALL=C ls -d *.kymo")
        .lines()
        .map(describe)
        .collect()
}

/// The ranks of each run, for runs whose names have an id.
fn sorted_ranks(folder: &Folder) -> Vec<String> {
    let mut ranks = Vec::from_iter(
        runs(folder)
            .iter()
            .map(|run| run.split_once(": ").unwrap().1.into()),
    );
    ranks.sort();
    ranks
}

/// `kymo run` for one rank of a stand-in. `variables` has `{launch}`, `{rank}` and `{size}`.
fn rank_command(folder: &Folder, variables: &str, launch: u32, rank: u32, size: u32) -> Command {
    let variables = variables
        .replace("{launch}", &launch.to_string())
        .replace("{rank}", &rank.to_string())
        .replace("{size}", &size.to_string());
    let mut command = folder.kymo(&["run", "--no-sample"]);
    command.envs(
        variables
            .split(' ')
            .map(|variable| variable.split_once('=').unwrap()),
    );
    command
}

/// Runs the ranks one after another, the highest first, as those are the ones that a run may lack.
fn launch(folder: &Folder, variables: &str, launch: u32, size: u32, options: &[&str]) {
    for rank in (0..size).rev() {
        succeed(
            rank_command(folder, variables, launch, rank, size)
                .args(options)
                .args(["--", "true"]),
        );
    }
}

const PMI: &str = "PMI_RANK={rank} PMI_SIZE={size}";
/// Several nodes with a fixed address and port. Nothing tells one launch from the next.
const STATIC_TORCHRUN: &str =
    "TORCHELASTIC_RUN_ID=none MASTER_ADDR=localhost MASTER_PORT=1 RANK={rank} WORLD_SIZE={size}";

#[test]
fn launchers_are_known_by_their_variables() {
    let flux = "FLUX_JOB_ID=f{launch} FLUX_TASK_RANK={rank} FLUX_JOB_SIZE={size}";
    let pals = "PALS_APID=a{launch} PALS_RANKID={rank}";
    let launchers = [
        format!("I_MPI_HYDRA_UUID=u{{launch}} {PMI}"),
        flux.into(),
        // Flux itself may run as one step of Slurm's.
        format!(
            "{flux} {PMI} SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1"
        ),
        format!(
            "FLUX_JOB_ID=f FLUX_TASK_RANK=0 FLUX_JOB_SIZE=1 I_MPI_HYDRA_UUID=u{{launch}} {PMI}"
        ),
        pals.into(),
        format!("{pals} {PMI}"),
        format!(
            "PMI_JOBID={{launch}} MV2_COMM_WORLD_RANK={{rank}} MV2_COMM_WORLD_SIZE={{size}} {PMI}"
        ),
        "MPIRUN_ID={launch} MV2_COMM_WORLD_RANK={rank} MV2_COMM_WORLD_SIZE={size}".into(),
    ];
    for variables in launchers {
        let folder = Folder::new();
        for (id, size) in [(1, 3), (2, 3), (3, 2)] {
            launch(&folder, &variables, id, size, &[]);
        }
        assert_eq!(
            sorted_ranks(&folder),
            ["0 1", "0 1 2", "0 1 2"],
            "{variables}"
        );
        // Each has an id of its own, so none needs a number.
        assert_eq!(
            folder.shell("ls -d true-????????.kymo | wc -l"),
            "3\n",
            "{variables}"
        );
    }
}

#[test]
fn launches_with_one_id_get_runs_of_their_own() {
    let folder = Folder::new();
    for size in [2, 2, 3, 2] {
        launch(&folder, STATIC_TORCHRUN, 0, size, &["-o", "%step%.kymo"]);
    }
    for chosen in ["0", "1"] {
        launch(
            &folder,
            STATIC_TORCHRUN,
            0,
            2,
            &["-o", "chosen%step%.kymo", "--ranks", chosen],
        );
    }
    let expected = [
        "0-2.kymo: 0 1",
        "0-3.kymo: 0 1 2",
        "0-4.kymo: 0 1",
        "0.kymo: 0 1",
        "chosen0-2.kymo: 1",
        "chosen0.kymo: 0",
    ];
    assert_eq!(runs(&folder), expected);
}

#[test]
fn a_rank_that_an_earlier_launch_lacks_does_not_join_its_run() {
    let folder = Folder::new();
    // Kymo finds torchrun among its ancestors by name. This stand-in only starts the worker.
    folder.write("torchrun", "\"$@\"; exit");
    let start = |rank: u32| {
        let words = [
            "sh",
            "torchrun",
            KYMO,
            "run",
            "--no-sample",
            "-o",
            "%step%.kymo",
            "--",
            "true",
        ];
        let worker = rank_command(&folder, STATIC_TORCHRUN, 0, rank, 2);
        let variables = worker
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?)));
        succeed(folder.command(&words).envs(variables));
    };
    let set_claim_time = |run: &str, time: &str| {
        folder.shell(&format!("touch -c -d '{time}' {run}/.launch"));
    };
    start(0);
    set_claim_time("0.kymo", "1 hour ago");
    start(1);
    // The stand-in's nodes do not meet, so the second starts after the first has claimed the run.
    set_claim_time("0-2.kymo", "1 hour");
    start(0);
    assert_eq!(folder.shell("ls 0.kymo | grep -c part-"), "1\n");
    folder.shell("rm -r 0.kymo");
    assert_eq!(runs(&folder), ["0-2.kymo: 0 1"]);
}

#[test]
fn force_leaves_nothing_of_a_launch_with_the_same_id() {
    let folder = Folder::new();
    for (size, ranks) in [(3, "0 1 2"), (3, "0 1 2"), (2, "0 1"), (3, "0 1 2")] {
        launch(
            &folder,
            STATIC_TORCHRUN,
            0,
            size,
            &["-o", "run.kymo", "--force"],
        );
        assert_eq!(runs(&folder), [format!("run.kymo: {ranks}")]);
    }
    let mut again = rank_command(&folder, STATIC_TORCHRUN, 0, 1, 3);
    assert_eq!(
        status(
            &again
                .args(["-o", "run.kymo", "--", "true"])
                .output()
                .unwrap()
        ),
        125
    );
    // A run that has been emptied is free, whatever hidden files stay.
    folder.shell("rm -r run.kymo/*");
    launch(&folder, STATIC_TORCHRUN, 0, 3, &["-o", "run.kymo"]);
    folder.shell("rm -r run.kymo/*");
    succeed(&mut folder.kymo(&["run", "-o", "run.kymo", "--", "true"]));
    assert_eq!(status(&again.output().unwrap()), 125);
}

#[test]
fn a_rank_in_the_middle_of_a_launch_lists_no_shared_folder() {
    let (folder, variables) = (Folder::new(), format!("PMI_JOBID={{launch}} {PMI}"));
    folder.compile("cc -shared -fPIC", "listed_folders.c", "listed.so");
    let run_rank = |rank: u32, library: &str| {
        let mut command = rank_command(&folder, &variables, 1, rank, 4);
        command
            .args(["-o", "run.kymo", "--force", "--", "true"])
            .env("LD_PRELOAD", library);
        let said = text(&command.output().unwrap().stderr);
        let is_shared =
            |line: &&str| line.starts_with("listed run.kymo") && !line.contains("part-");
        said.lines().filter(is_shared).count()
    };
    run_rank(0, "");
    assert_eq!(
        [run_rank(1, "./listed.so"), run_rank(2, "./listed.so")],
        [0, 0]
    );
    assert!(
        run_rank(3, "./listed.so") > 0,
        "the last rank reads the run for its summary"
    );
}

/// torchrun on the loopback interface, up to the worker's command.
fn torchrun(folder: &Folder, python: &str, options: &str) -> Command {
    let mut command = folder.command(&["timeout", "120", python, "-m", "torch.distributed.run"]);
    command
        .args(options.split(' '))
        .args(["--log-dir=logs", "--no-python", KYMO, "run"]);
    command.envs([("GLOO_SOCKET_IFNAME", "lo"), ("OMP_NUM_THREADS", "1")]);
    command
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

#[test]
fn torchrun_with_a_fixed_port_is_relaunched_with_fewer_ranks() {
    let Some(python) = conda_python("torch") else {
        return;
    };
    let (folder, port) = (Folder::new(), free_port());
    for (size, ranks) in [(3, "0 1 2"), (2, "0 1")] {
        let options =
            format!("--master-addr=127.0.0.1 --master-port={port} --nproc-per-node={size}");
        succeed(
            torchrun(&folder, &python, &options).args(["-o", "run.kymo", "--force", "--", "true"]),
        );
        assert_eq!(runs(&folder), [format!("run.kymo: {ranks}")]);
    }
}

#[test]
fn torchruns_nodes_write_one_run_after_a_restart() {
    let Some(python) = conda_python("torch") else {
        return;
    };
    let (folder, port) = (Folder::new(), free_port());
    // In the first attempt, rank 1 fails once both have started. Only its node counts a restart.
    let worker = "[ -e started$RANK ] && exit; touch started$RANK; [ $RANK = 0 ] && exec sleep 100
        until [ -e started0 ]; do sleep 0.05; done; exit 1";
    let options = format!(
        "--nnodes=2 --max-restarts=1 --local-addr=127.0.0.1 --rdzv-backend=c10d --rdzv-id=job \
         --rdzv-endpoint=127.0.0.1:{port}"
    );
    let nodes = [0, 1].map(|_| {
        let mut node = torchrun(&folder, &python, &options);
        node.args(["-o", "run.kymo", "--", "sh", "-c", worker]);
        node.stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    });
    for output in nodes.map(|node| node.wait_with_output().unwrap()) {
        assert!(output.status.success(), "{}", text(&output.stderr));
    }
    assert_eq!(runs(&folder), ["run-restart1.kymo: 0 1", "run.kymo: 0 1"]);
}
