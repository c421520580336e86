//! A process that has nothing to record does not join the recorder, and is known all the same.
//!
//! Most of these run without the sampler, which would otherwise tell of the processes too.

use crate::support::{Folder, Recorded};

fn endings(recorded: &Recorded) -> Vec<String> {
    let describe = |process: &serde_json::Value| {
        format!(
            "{} {} {}",
            process["command"], process["exit_code"], process["signal"]
        )
    };
    recorded.list("processes").iter().map(describe).collect()
}

#[test]
fn commands_endings_and_root_regions() {
    let folder = Folder::with("idle.c");
    for options in [&[][..], &["--no-sample"]] {
        let recorded = folder.sample(options, &["./app", "endings"]);
        assert_eq!(recorded.printed(), ["idle", "idle"]);
        assert_eq!(
            endings(&recorded),
            [
                r#""./app endings" 0 null"#,
                r#""./app endings" 3 null"#,
                r#""./app child" 4 null"#,
                r#""./app endings" null 9"#,
            ]
        );
        // One child has an image before its `exec`, and another after it.
        assert_eq!(recorded.calls("app"), 5);
    }
}

#[test]
fn more_processes_at_once_than_the_table_holds() {
    let folder = Folder::with("idle.c");
    let recorded = folder.sample(&["--no-sample"], &["./app", "crowd", "300"]);
    assert_eq!(
        endings(&recorded)[1..],
        [r#""./app crowd 300" 5 null"#; 300]
    );
    assert_eq!(
        (recorded.calls("app"), recorded.list("gaps").len()),
        (301, 0)
    );
}

#[test]
fn a_program_is_named_after_its_file_however_it_is_reached() {
    let folder = Folder::with("idle.c");
    folder.shell(
        "mkdir links; ln -s ../app links/near; ln -s $PWD/links/near far
        echo \"#!$PWD/app\" >script; chmod +x script",
    );
    let long = "x".repeat(2000);
    let script =
        format!("./far; PATH=links near; ./script; ./app {long}; RANK=3 WORLD_SIZE=4 ./app; :");
    let recorded = folder.sample(&["--no-sample"], &["sh", "-c", &script]);
    assert_eq!(
        recorded.printed(),
        ["idle", "idle", "idle", "joined", "idle"]
    );
    assert_eq!(recorded.calls("app"), 5);
    let processes = recorded.list("processes");
    assert!(
        processes
            .iter()
            .any(|process| process["command"] == format!("./app {long}"))
    );
    assert!(processes.iter().any(|process| process["command"] == "near"));
}

#[test]
fn an_idle_child_joins_when_it_records_or_else_is_a_gap() {
    let folder = Folder::new();
    folder.compile("cc -O2 -DMARKS", "idle.c", "app");
    for mode in ["plain", "another-user", "no-files"] {
        let recorded = folder.sample(&["--no-sample"], &["./app", mode]);
        assert_eq!(recorded.printed(), ["idle", "joined"]);
        assert_eq!(recorded.list("processes")[1]["exit_code"], 6);
        assert_eq!(recorded.calls("app"), 2);
        if mode == "no-files" {
            recorded.assert_gap("could no longer reach Kymo");
        } else {
            assert_eq!(
                recorded.list("gaps").len(),
                0,
                "{:#}",
                recorded.report["gaps"]
            );
            assert_eq!(recorded.nesting().callers("late"), ["app"]);
        }
    }
}

#[test]
fn a_program_that_scribbles_on_the_table_neither_crashes_nor_hangs_the_recorder() {
    let folder = Folder::with("idle.c");
    let recorded = folder.sample(&[], &["./app", "scribble"]);
    assert_eq!(recorded.report["complete"], true);
    assert_eq!(recorded.list("processes")[0]["exit_code"], 0);
}
