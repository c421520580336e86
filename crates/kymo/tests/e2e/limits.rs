//! A limit ends the recording, and never the program.

use crate::support::{Folder, KYMO, Recorded, succeed, text};

const MANY: [&str; 3] = ["./app", "many", "3000000"];

fn assert_stopped_early(recorded: &Recorded, cause: &str) {
    assert!(recorded.output.status.success());
    assert!(text(&recorded.output.stderr).contains("calls work 3000000"));
    recorded.assert_gap(cause);
    assert!((1..3_000_000).contains(&recorded.calls("work")));
    assert_eq!(recorded.list("processes")[0]["exit_code"], 0);
    assert_eq!(recorded.report["complete"], true);
}

#[test]
fn max_size() {
    let folder = Folder::with("endings.c");
    for (size, bytes) in [("1M", 1 << 20), ("32K", 32 << 10)] {
        assert_stopped_early(
            &folder.record(&["--functions", "--max-size", size], &MANY),
            "--max-size",
        );
        let stored = succeed(&mut folder.command(&["sh", "-c", "cat run.kymo/*/* | wc -c"]));
        assert!(
            (bytes / 2..=bytes).contains(&stored.trim().parse().unwrap()),
            "{stored}"
        );
    }
}

/// Runs `script` after `mount`, in a mount namespace of its own. `$0` is Kymo.
fn with_mounts<'a>(folder: &'a Folder, mount: &str, script: &str) -> Option<Recorded<'a>> {
    let isolated = ["unshare", "--map-root-user", "--mount", "sh", "-c"];
    if !folder
        .command(&isolated)
        .arg(mount)
        .status()
        .unwrap()
        .success()
    {
        assert!(
            std::env::var("CI").as_deref() != Ok("true"),
            "CI must allow mount namespaces"
        );
        eprintln!("skipped: this user cannot make a mount namespace");
        return None;
    }
    let mut command = folder.command(&isolated);
    command
        .args([&format!("{mount} && {script}"), KYMO])
        .args(MANY)
        .env("TMPDIR", folder.path(""));
    Some(Recorded::new(folder, command.output().unwrap()))
}

#[test]
fn a_full_disk() {
    let folder = Folder::with("endings.c");
    let mount = "mkdir -p small && mount -t tmpfs -o size=512k tmpfs small";
    let script = r#""$0" run --functions -o small/run.kymo "$@" && cp -r small/run.kymo ."#;
    with_mounts(&folder, mount, script).inspect(|it| assert_stopped_early(it, "No space left"));
}

#[test]
fn a_full_dev_shm_and_a_noexec_temporary_folder_cost_nothing() {
    let folder = Folder::with("endings.c");
    let mount = "mkdir -p temporary && mount -t tmpfs -o noexec tmpfs temporary &&
        mount -t tmpfs -o size=4k tmpfs /dev/shm && head -c 4096 /dev/zero >/dev/shm/all";
    let script = r#"TMPDIR=temporary XDG_RUNTIME_DIR=$PWD "$0" run --functions -o run.kymo "$@""#;
    with_mounts(&folder, mount, script).inspect(|it| it.assert_counts());
}

#[test]
fn a_limit_on_file_size() {
    let folder = Folder::with("endings.c");
    let limited = [
        "prlimit",
        "--fsize=5000000",
        KYMO,
        "run",
        "--functions",
        "-o",
        "run.kymo",
    ];
    let output = folder.command(&limited).args(MANY).output().unwrap();
    assert_stopped_early(&Recorded::new(&folder, output), "File too large");
}

#[test]
fn max_size_counts_the_names_and_paths_of_samples() {
    let folder = Folder::with_deep("-DPAD=16");
    folder
        .sample(&["--max-size", "16K"], &["./deep", "10000", "200"])
        .assert_gap("--max-size");
    assert!(
        folder
            .shell("cat run.kymo/*/* | wc -c")
            .trim()
            .parse::<u32>()
            .unwrap()
            <= 16 << 10
    );
}
