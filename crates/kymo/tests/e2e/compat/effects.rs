//! Walks every flag and setting that the tools are made of, and sees what difference it makes.
//!
//! `effects/` has a table of cases for each tool. A case is `COMMAND => PROBE => PATTERN`. The command
//! runs twice, with and without its `[[PART]]`, and what the probe sees must match only with it, or
//! after `!` only without. A `{{PART}}` asks for what Kymo always does, so both must match.
//! Lines after `>` run once, and those after `$` before each later command.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use super::{Ran, Site, gpus, label, table};
use crate::support::{repository, tool};

/// Those that the cases of `run` cover, as flags or as variables.
const TABLES_OF_RUN: [&str; 4] = ["outputs", "sampling", "sources", "windows"];

struct Case {
    prelude: String,
    /// What precedes the part, the part, and what follows it.
    command: [String; 3],
    is_always_so: bool,
    probe: String,
    pattern: String,
}

impl Case {
    fn read(line: &str, prelude: &str) -> Option<Self> {
        let [command, probe, pattern] = Vec::from_iter(line.split(" => ")).try_into().ok()?;
        let is_always_so = command.contains("{{");
        let (before, rest) = command.split_once(if is_always_so { "{{" } else { "[[" })?;
        let (part, after) = rest.split_once(if is_always_so { "}}" } else { "]]" })?;
        let (command, pattern) = (
            [before, part, after].map(Into::into),
            pattern.replace('@', "ROCPROFSYS_"),
        );
        Some(Self {
            prelude: prelude.into(),
            command,
            is_always_so,
            probe: probe.into(),
            pattern,
        })
    }

    /// The flag or the variable that its part begins with.
    fn subject(&self) -> &str {
        self.command[1].split([' ', '=']).next().unwrap()
    }
}

/// The lines that run once, and the cases.
fn cases(name: &str) -> (String, Vec<Case>) {
    let path = repository(&format!("crates/kymo/tests/e2e/compat/effects/{name}.txt"));
    let (mut setup, mut prelude, mut all) = (String::new(), String::new(), Vec::new());
    for line in std::fs::read_to_string(path).unwrap().lines() {
        match line.split_once(' ') {
            None | Some(("#", _)) => {}
            Some((">", rest)) => setup += &format!("{rest}\n"),
            Some(("$", rest)) => prelude += &format!("{rest}; "),
            _ => all.push(Case::read(line, &prelude).unwrap_or_else(|| panic!("no case: {line}"))),
        }
    }
    (setup, all)
}

/// What a command has done, as a text. It is empty if the file in question is absent.
fn observe(ran: &Ran, probe: &str) -> String {
    let (kind, subject) = probe.split_once(' ').unwrap_or((probe, ""));
    let exists = |name: &str| ran.site.path("out").join(name).exists();
    match kind {
        "stdout" => ran.stdout.clone(),
        "stderr" => ran.stderr.clone(),
        "files" if exists("") => ran.results(),
        "rows" if exists("wall_clock.json") => ran.rows(),
        "file" if exists(subject) => ran.text(subject),
        "counters" if exists("rocpd.db") => ran.counters(),
        "sql" if exists("rocpd.db") => ran.column(subject),
        "trace" => ran.perfetto("perfetto-trace.proto", &[subject]).join(" "),
        // Each sampled function, with the least time that one of its samples stands for.
        "samples" if exists(&format!("{subject}.json")) => {
            let row = |it: &serde_json::Value| {
                format!(
                    "{}={:.0}us ",
                    label(it),
                    it["stats"]["min"].as_f64().unwrap() * 1e6
                )
            };
            ran.graph(subject).iter().map(row).collect()
        }
        "files" | "rows" | "file" | "counters" | "sql" | "samples" => String::new(),
        _ => panic!("there is no probe {kind}"),
    }
}

fn walk(name: &str) {
    let (site, (setup, all)) = (Site::with_app(), cases(name));
    gpus::add_stand_in(&site, "gpu");
    let places = format!(
        "export PROGRAMS={} API={} PYTHON_EXECUTABLE={};",
        repository("crates/kymo/tests/programs"),
        repository("api"),
        tool("python")
    );
    site.run(&format!("{places} {setup}"));
    // Many cases have the same control.
    let (mut seen, mut faults) = (BTreeMap::new(), Vec::new());
    for case @ Case {
        prelude,
        command: [before, part, after],
        probe,
        ..
    } in &all
    {
        let is_negated = case.pattern.starts_with('!');
        let pattern = Regex::new(&case.pattern[is_negated.into()..]).unwrap();
        for (part, is_control) in [(&**part, false), ("", true)] {
            let words = format!("{before}{part}{after}");
            let line = Vec::from_iter(words.split_whitespace()).join(" ");
            let (status, said, found) =
                seen.entry((prelude, line.clone(), probe))
                    .or_insert_with(|| {
                        let ran = site.attempt(&format!("{places} {prelude} {line}"));
                        (ran.status, ran.stderr.clone(), observe(&ran, probe))
                    });
            let must_match = is_negated == (is_control && !case.is_always_so);
            // A control may lack a flag that is needed.
            let may_fail = is_control && !must_match;
            if pattern.is_match(found) != must_match || *status != 0 && !may_fail {
                let pattern = &case.pattern;
                faults.push(format!(
                    "{line} => {probe} => {pattern}\n  {status}: {found:.700}\n  {said:.400}"
                ));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

macro_rules! walks {
    ($($name:ident)*) => { $(#[test] fn $name() { walk(stringify!($name)) })* };
}

walks!(outputs sampling sources windows instrument causal avail python attach rocprofv3);

#[test]
fn no_flag_and_no_setting_that_has_an_effect_lacks_a_case() {
    let subjects = |tables: &[&str]| {
        let all = tables.iter().flat_map(|it| cases(it).1);
        BTreeSet::from_iter(all.map(|it| it.subject().to_owned()))
    };
    let mut missing = Vec::new();
    for name in [
        "run",
        "instrument",
        "causal",
        "avail",
        "python",
        "attach",
        "rocprofv3",
    ] {
        let tried = if name == "run" {
            subjects(&TABLES_OF_RUN)
        } else {
            subjects(&[name])
        };
        let lacks = |row: &Vec<String>| !row[0].split(' ').any(|it| tried.contains(it));
        let working = table(name).into_iter().filter(|row| row[2] != "!");
        missing.extend(
            working
                .filter(lacks)
                .map(|row| format!("{name}: {}", row[0])),
        );
    }
    let tried = subjects(&[&TABLES_OF_RUN[..], &["causal", "instrument"]].concat());
    let working = table("settings")
        .into_iter()
        .filter(|row| !row[4].starts_with('!'));
    missing.extend(
        working
            .map(|row| format!("@{}", row[0]))
            .filter(|it| !tried.contains(it)),
    );
    assert!(missing.is_empty(), "{missing:#?}");
}
