//! `kymo.toml`, `KYMO_*` variables and presets, and what is generated from the table of settings.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;

use crate::support::{Folder, KYMO, assert_refused, repository, status, succeed, text};

const RUN: [&str; 3] = ["run", "--", "true"];
const CLEAN: &str = "# Ours\nfunctions = true\nfunction-exclude = ['^main$', 'Init']\nclock = \"cpu\"\n\
    format = \"perfetto,rocpd\"\nlocks = false\npreset = \"mine\"\n\n[presets.mine]\nfrequency = 250\n";

/// `VALUE (ORIGIN)` by name, for those that are set.
fn in_force(listing: &mut Command) -> BTreeMap<String, String> {
    let all: Value = serde_json::from_str(&succeed(listing.arg("--json"))).unwrap();
    let pair = |it: &Value| {
        let [name, value, origin] = ["name", "value", "origin"].map(|key| it[key].as_str());
        Some((name?.into(), format!("{} ({})", value?, origin?)))
    };
    all["settings"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(pair)
        .collect()
}

#[test]
fn each_source_changes_the_recording_and_the_later_one_wins() {
    let folder = Folder::with_fib();
    folder.write(
        "home/.config/kymo/kymo.toml",
        "functions = '^main'\nlabel = 'file'",
    );
    let regions = |variables: &[&str], options: &[&str]| {
        let home = format!("HOME={}", folder.path("home").display());
        let kymo = [&["env", "-u", "XDG_CONFIG_HOME", &home], variables, &[KYMO]].concat();
        let recorded = folder.record_by(&kymo, options, &["./fib", "10"]);
        ["main [fib.c]", "fib [fib.c]"].map(|name| recorded.calls(name))
    };
    assert_eq!(regions(&[], &[]), [1, 0]);
    folder.write(
        "kymo.toml",
        "functions = '^fib'\n[presets.entry]\nfunctions = '^main'",
    );
    assert_eq!(regions(&[], &[]), [0, 177]);
    assert_eq!(regions(&["KYMO_PRESET=entry"], &[]), [1, 0]);
    assert_eq!(
        regions(&["KYMO_PRESET=entry", "KYMO_FUNCTIONS=on"], &[]),
        [1, 177]
    );
    assert_eq!(
        regions(&["KYMO_FUNCTIONS=on"], &["--preset", "entry"]),
        [1, 0]
    );
    assert_eq!(
        regions(&[], &["--functions=^fib", "--preset", "entry"]),
        [0, 177]
    );
    assert_eq!(regions(&["KYMO_FUNCTIONS=on"], &["--no-config"]), [0, 0]);
}

#[test]
fn a_setting_displaces_those_below_that_it_conflicts_with_and_the_rest_are_announced() {
    let folder = Folder::with_fib();
    folder.write(
        "kymo.toml",
        "frequency = 10\nfunctions = true\nlocks = true\nformat = ['folded']",
    );
    let kymo = ["env", "KYMO_LOCKS=0", "KYMO_MAX_SIZE=1G", KYMO];
    let recorded = folder.record_by(&kymo, &["--sample-period", "500000"], &["./fib", "10"]);
    assert_eq!(
        text(&recorded.output.stderr).lines().next().unwrap(),
        "kymo: using --functions (kymo.toml:2), --format=folded (kymo.toml:4), --max-size=1G (KYMO_MAX_SIZE)"
    );
    assert_eq!(recorded.calls("fib"), 177);
    // A flag may require what a file has.
    folder.write("kymo.toml", "pc-sampling = 'stochastic'");
    folder.sample(&["--pc-sampling-interval", "65536"], &["true"]);
}

#[test]
fn every_preset_records() {
    let folder = Folder::new();
    let all: Value =
        serde_json::from_str(&succeed(&mut folder.kymo(&["list", "presets", "--json"]))).unwrap();
    assert!(all["presets"].as_array().unwrap().len() > 5);
    for preset in all["presets"].as_array().unwrap() {
        let recorded = folder.sample(&["--preset", preset["name"].as_str().unwrap()], &["true"]);
        let said = text(&recorded.output.stderr);
        for name in preset["settings"].as_object().unwrap().keys() {
            assert!(
                said.lines().next().unwrap().contains(&format!(" --{name}")),
                "{said}"
            );
        }
    }
}

#[test]
fn files_as_editors_save_them_give_the_same_settings() {
    let folder = Folder::new();
    let read = |contents: &[u8]| {
        folder.write("kymo.toml", contents);
        in_force(&mut folder.kymo(&["list", "settings"]))
    };
    let clean = read(CLEAN.as_bytes());
    assert_eq!(
        Vec::from_iter(clean.iter().map(|(name, value)| format!("{name} {value}"))),
        [
            "clock cpu (kymo.toml:4)",
            "format perfetto,rocpd (kymo.toml:5)",
            "frequency 250 (preset mine, kymo.toml:10)",
            "function-exclude ^main$,Init (kymo.toml:3)",
            "functions true (kymo.toml:2)",
            "locks false (kymo.toml:6)",
            "preset mine (kymo.toml:7)",
        ]
    );
    let wide = format!("\u{feff}{CLEAN}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let variants = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.trim_end().into(),
        CLEAN
            .replace('\n', " \t\n  ")
            .replace(" = ", "\t=  ")
            .replace("\"cpu\"", "\" cpu \"")
            .replace("o,r", "o, r"),
        CLEAN
            .to_uppercase()
            .replace("MAIN", "main")
            .replace("INIT", "Init")
            .replace('-', "_"),
    ];
    for variant in variants.map(String::into_bytes).into_iter().chain([wide]) {
        assert_eq!(read(&variant), clean, "{}", text(&variant));
    }
}

#[test]
fn a_mistake_names_its_line_and_the_remedy() {
    let folder = Folder::new();
    for (contents, words) in [
        (
            "\nfrequncy = 5",
            &["kymo.toml:2", "nearest is frequency"][..],
        ),
        ("\n\nfrequency = -5", &["kymo.toml:3", "Use 1"]),
        (
            "format = ['rocpd', 'perfeto']",
            &["kymo.toml:1", "nearest is perfetto"],
        ),
        ("locks = 'maybe'", &["kymo.toml:1", "true or false"]),
        ("output = true", &["kymo.toml:1", "takes RUN"]),
        ("delay = [1, 2]", &["kymo.toml:1", "one value"]),
        ("functions = '('", &["kymo.toml:1", "functions"]),
        ("\nstack-copy = 8K", &["kymo.toml:2", "Write TOML"]),
        (
            "locks = true\nLocks = false",
            &["kymo.toml:2", "also set at kymo.toml:1"],
        ),
        (
            "frequency = 5\nsample-period = 9",
            &["kymo.toml:1", "kymo.toml:2", "Keep one"],
        ),
        ("[run]\nlocks = true", &["kymo.toml:1", "at the top"]),
        ("simulate = true", &["kymo.toml:1", "command line"]),
        ("preset = 'lihgt'", &["kymo.toml:1", "nearest is light"]),
        (
            "[presets.a]\npreset = 'a'",
            &["kymo.toml:2", "cannot name another"],
        ),
        ("\"\\u001b[2J\" = 1", &["\\u{1b}[2J"]),
    ] {
        folder.write("kymo.toml", contents);
        assert_refused(&folder, &RUN, 125, words);
    }
    assert_refused(&folder, &["attach", "1000000000"], 2, &["kymo.toml:1"]);
    assert_refused(
        &folder,
        &["run", "--config", "absent", "true"],
        125,
        &["absent", "--no-config"],
    );
    assert_refused(
        &folder,
        &["run", "--no-config", "--frequncy=5", "true"],
        125,
        &["--frequency"],
    );
    assert!(succeed(&mut folder.kymo(&["run", "--help"])).contains("--preset"));
}

#[test]
fn variables_are_checked_and_those_with_other_uses_are_left_alone() {
    let folder = Folder::new();
    let said = |variables: &[(&str, &str)]| {
        let output = folder
            .kymo(&["list", "settings"])
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        (status(&output), text(&output.stderr))
    };
    let others = [
        "KYMO_PYTHONS",
        "KYMO_RECORDER",
        "KYMO_GPU_CHIP",
        "KYMO_GPU_CAPTURE",
        "KYMO_BIN",
    ];
    assert_eq!(said(&others.map(|name| (name, "3.9"))), (0, String::new()));
    assert_eq!(said(&[("KYMO_FREQUENCY", "")]), (0, String::new()));
    let (code, message) = said(&[("KYMO_FREQENCY", "5")]);
    assert!(
        code == 0 && message.contains("nearest is KYMO_FREQUENCY"),
        "{message}"
    );
    let (code, message) = said(&[("KYMO_DELAY", "soon")]);
    assert!(
        code == 2 && message.contains("KYMO_DELAY: delay cannot be \"soon\""),
        "{message}"
    );
}

#[test]
fn a_file_that_is_only_found_can_do_no_harm() {
    let folder = Folder::new();
    folder.shell("mkdir elsewhere; ln -s elsewhere link; ln -s elsewhere 0");
    for contents in [
        "force = true",
        "max-size = '9T'",
        "output = '../a.kymo'",
        "output = 'link/a.kymo'",
        "output = '%rank%/a.kymo'",
        "spool = '/tmp'",
        "extra-counters = ['/etc/hostname']",
        "[presets.light]\nforce = true",
    ] {
        folder.write("kymo.toml", contents);
        assert_refused(&folder, &RUN, 125, &["kymo.toml:", "--config kymo.toml"]);
    }
    folder.write("kymo.toml", "output = 'link/a.kymo'\nforce = true");
    for _ in 0..2 {
        succeed(folder.kymo(&RUN).env("KYMO_CONFIG", "kymo.toml"));
    }
    folder.write("kymo.toml", "output = 'own.kymo'");
    succeed(&mut folder.kymo(&RUN));
    assert!(folder.path("elsewhere/a.kymo").exists() && folder.path("own.kymo").exists());

    let is_root = folder.shell("id -u") == "0\n";
    let foreign = is_root.then_some((
        "chmod 644 kymo.toml; chown 4321 kymo.toml",
        "another user's",
    ));
    let doubts = [
        Some(("chmod 666 kymo.toml", "anyone")),
        foreign,
        Some(("rm kymo.toml; mkfifo kymo.toml", "plain file")),
    ];
    for (change, doubt) in doubts.into_iter().flatten() {
        folder.shell(change);
        let output = folder.kymo(&RUN).output().unwrap();
        let said = text(&output.stderr);
        assert!(
            said.contains(doubt) && said.contains("wrote true"),
            "{said}"
        );
    }
}

#[test]
fn no_value_of_a_key_leads_out_of_the_output_folder() {
    let folder = Folder::new();
    folder.shell("mkdir -p out/__ out/.._a");
    folder.write("kymo.toml", "output = 'out/%job%/run.kymo'");
    for (job, name) in [("..", "__"), ("../a", ".._a")] {
        succeed(folder.kymo(&RUN).env("SLURM_JOB_ID", job));
        assert!(
            folder.path(&format!("out/{name}/run.kymo")).exists(),
            "{job}"
        );
    }
}

#[test]
fn the_reference_page_is_the_tables() {
    let page = succeed(&mut Folder::new().kymo(&["generate", "reference"]));
    let kept = std::fs::read_to_string(repository("docs/settings.md")).unwrap();
    assert!(
        page == kept,
        "run `cargo run -- generate reference > docs/settings.md`"
    );
}

#[test]
fn bash_completes_flags_and_values_and_man_reads_the_pages() {
    let folder = Folder::new();
    folder.write(
        "completions",
        succeed(&mut folder.kymo(&["generate", "completions", "bash"])),
    );
    let complete = |words: &str| {
        let script = format!(
            ". ./completions; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _kymo kymo \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[@]}}\""
        );
        succeed(&mut folder.command(&["bash", "-c", &script]))
    };
    assert_eq!(
        ["kymo att", "kymo run --freq", "kymo run --clock w"].map(complete),
        ["attach\n", "--frequency\n", "wall\n"]
    );

    succeed(&mut folder.kymo(&["generate", "man", "man/man1"]));
    let page = folder.shell(
        "mandoc -T lint -W error man/man1/*.1; mandoc man/man1/kymo-run.1 | sed 's/.\\x08//g'",
    );
    assert!(
        page.contains("--max-size") && page.contains("Run a program and record it"),
        "{page}"
    );
    assert_refused(
        &folder,
        &["generate", "man", "completions/man"],
        1,
        &["cannot write"],
    );
}
