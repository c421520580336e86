//! Follows the pages in `docs/guide`, by the words after each block's opening fence.
//!
//! | Block | Treatment |
//! |---|---|
//! | `sh` | The page's blocks run in one shell, in order, and must succeed |
//! | `text` | Each line is in what the block before it printed. `...` stands for anything |
//! | `LANGUAGE file=NAME` | It is written to that file |
//! | `sh needs=WHAT` | It is not run, but Kymo must know its commands and flags |

use std::os::unix::process::CommandExt;
use std::path::Path;

use crate::support::{Folder, KYMO, alone, conda_python, repository, succeed};

const PAGES: [&str; 8] = [
    "causal",
    "containers",
    "first-profile",
    "functions",
    "gpu",
    "mpi-and-slurm",
    "pytorch",
    "servers",
];
const NEXT_BLOCK: &str = "=== next block ===";

/// `variables` are what this machine needs and a reader's does not.
fn follow(page: &str, variables: &[(&str, &str)], programs: &[(&str, &str)]) {
    let folder = Folder::new();
    folder.shell("mkdir bin");
    let workloads = repository("workloads");
    std::os::unix::fs::symlink(workloads, folder.path("workloads")).unwrap();
    for (name, target) in programs.iter().chain(&[("kymo", KYMO)]) {
        std::os::unix::fs::symlink(target, folder.path("bin").join(name)).unwrap();
    }

    let source = std::fs::read_to_string(repository(&format!("docs/guide/{page}.md"))).unwrap();
    let (mut script, mut blocks, mut expected) = (String::new(), 0, Vec::new());
    for block in source.split("\n```").skip(1).step_by(2) {
        let (kind, body) = block.split_once('\n').unwrap();
        if kind == "sh" {
            script += &format!("{body}\necho '{NEXT_BLOCK}'\n");
            blocks += 1;
        } else if kind == "text" {
            expected.extend(body.lines().map(|line| (blocks - 1, line)));
        } else if let Some((_, name)) = kind.split_once(" file=") {
            script += &format!("cat >{name} <<'END OF FILE'\n{body}\nEND OF FILE\n");
        } else {
            assert!(kind.starts_with("sh needs="), "{page}: {kind}");
            body.replace("\\\n", "")
                .lines()
                .for_each(|line| assert_flags_exist(&folder, line));
        }
    }
    assert!(!expected.is_empty(), "{page} shows no output");

    // `timeout` ends the whole group, should a page wait for ever.
    let script = format!("exec >printed 2>&1; PATH=$PWD/bin:$PATH\n{script}");
    let mut shell = folder.command(&["timeout", "120", "bash", "-eo", "pipefail", "-c", &script]);
    let status = shell
        .envs(variables.iter().copied())
        .process_group(0)
        .status()
        .unwrap();
    let printed = std::fs::read_to_string(folder.path("printed")).unwrap();
    assert!(status.success(), "{page}: {status}\n{printed}");
    let outputs = Vec::from_iter(printed.split(NEXT_BLOCK));
    for (block, line) in expected {
        let output = outputs[block];
        assert!(
            output.lines().any(|it| matches(line, it)),
            "{page}: no {line:?} in\n{output}"
        );
    }
}

/// The widths of columns do not count.
fn matches(pattern: &str, line: &str) -> bool {
    let squeezed = |text: &str| format!(" {} ", Vec::from_iter(text.split_whitespace()).join(" "));
    let (pattern, line) = (squeezed(pattern), squeezed(line));
    let mut pieces = pattern
        .split("...")
        .map(|it| if it == " " { "" } else { it });
    pieces
        .try_fold(&*line, |rest, piece| Some(rest.split_once(piece)?.1))
        .is_some()
}

/// An unknown flag fails before `--help` is reached.
fn assert_flags_exist(folder: &Folder, line: &str) {
    let words = Vec::from_iter(line.split_whitespace().take_while(|it| *it != "#"));
    for (index, _) in words
        .iter()
        .enumerate()
        .filter(|(_, it)| matches!(**it, "kymo" | "/kymo"))
    {
        let own = words[index + 1..].iter().take_while(|it| **it != "--");
        succeed(
            folder
                .kymo(&[])
                .args(own.map(|it| it.trim_matches('\'')))
                .arg("--help"),
        );
    }
}

#[test]
fn no_page_is_left_out() {
    let entries = Path::new(&repository("docs/guide")).read_dir().unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.retain(|it| it != "README.md");
    names.sort();
    assert_eq!(names, PAGES.map(|it| format!("{it}.md")));
}

#[test]
fn first_profile() {
    follow("first-profile", &[], &[]);
}

#[test]
fn functions() {
    follow("functions", &[], &[]);
}

#[test]
fn gpu() {
    follow("gpu", &[], &[]);
}

#[test]
fn pytorch() {
    let Some(python) = conda_python("torch") else {
        return;
    };
    follow("pytorch", &[], &[("python", &python)]);
}

#[test]
fn mpi_and_slurm() {
    let _turn = alone();
    let variables = [
        ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
        ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
        ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
        ("OMPI_MCA_hwloc_base_binding_policy", "none"),
        ("OMPI_MCA_oob_tcp_if_include", "lo"),
        ("OMPI_MCA_btl", "self,vader"),
        ("UCX_TLS", "self,sm"),
    ];
    let programs = [
        ("mpicc", "/usr/bin/mpicc.openmpi"),
        ("mpirun", "/usr/bin/mpirun.openmpi"),
    ];
    follow("mpi-and-slurm", &variables, &programs);
}

#[test]
fn containers() {
    follow("containers", &[], &[]);
}

#[test]
fn servers() {
    follow("servers", &[], &[]);
}

#[test]
fn causal() {
    follow("causal", &[], &[]);
}
