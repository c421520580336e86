//! Kymo under the names of rocprofiler-systems' commands and of rocprofv3.
//!
//! Commands are lines for a shell, as in a job script. In them, `@` stands for `ROCPROFSYS_`.

mod causal;
mod config;
mod effects;
mod gpus;
mod instrument;
mod other_tools;
mod outputs;
mod rocprofv3;
mod sources;
mod timing;

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use crate::support::{Folder, KYMO, status, succeed, text};

/// So that each file has a name that is known.
const PLAIN_NAMES: &str = "export @OUTPUT_PATH=out @TIME_OUTPUT=off @USE_PID=off";

/// A folder in which the tools are installed, and which is the home folder too.
struct Site(Folder);

impl std::ops::Deref for Site {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.0
    }
}

impl Site {
    fn new() -> Self {
        let folder = Folder::new();
        succeed(&mut folder.command(&[KYMO, "compat", "install", "amd"]));
        Self(folder)
    }

    /// With `drop_in.c` as `./app`, and as `./app.inst` with its own functions traced.
    fn with_app() -> Self {
        let site = Self::new();
        site.compile(
            "cc -O1 -g -shared -fPIC -DLIBRARY",
            "drop_in.c",
            "libown.so",
        );
        site.compile(
            "cc -O1 -g -fopenmp -Wl,--no-as-needed,-rpath,$ORIGIN -L. -lown",
            "drop_in.c",
            "app",
        );
        site.run("rocprof-sys-instrument -o app.inst -R '^(small|medium|large|late|touch|burn)$' -- ./app");
        site
    }

    fn script(&self, line: &str) -> Command {
        let mut command = self.command(&["sh", "-ec", &line.replace('@', "ROCPROFSYS_")]);
        let path = format!(
            "{}:{}",
            self.path("amd/bin").display(),
            std::env::var("PATH").unwrap()
        );
        command
            .env("PATH", path)
            .env("HOME", self.path(""))
            .env("KYMO_SYSFS_ROOT", self.path("sys"));
        command
    }

    fn attempt(&self, line: &str) -> Ran<'_> {
        let output = self
            .script(&format!("rm -rf out; {PLAIN_NAMES}; {line}"))
            .output()
            .unwrap();
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        Ran {
            site: self,
            line: line.into(),
            status: status(&output),
            stdout,
            stderr,
        }
    }

    /// It must succeed.
    #[track_caller]
    fn run(&self, line: &str) -> Ran<'_> {
        let ran = self.attempt(line);
        assert_eq!(ran.status, 0, "{line}: {}", ran.stderr);
        ran
    }

    /// It must fail with one error that has all of `words`, before anything is written.
    #[track_caller]
    fn refuses(&self, line: &str, words: &[&str]) {
        let ran = self.attempt(line);
        assert_eq!(
            (ran.status, ran.stderr.matches("error:").count()),
            (125, 1),
            "{line}: {}",
            ran.stderr
        );
        words.iter().for_each(|it| _ = ran.says(it));
        assert!(!self.path("out").exists(), "{line}");
    }
}

struct Ran<'a> {
    site: &'a Site,
    line: String,
    status: i32,
    stdout: String,
    stderr: String,
}

impl Ran<'_> {
    #[track_caller]
    fn says(&self, words: &str) -> &Self {
        assert!(
            self.stderr.contains(&words.replace('@', "ROCPROFSYS_")),
            "{}: no {words:?} in {}",
            self.line,
            self.stderr
        );
        self
    }

    /// The paths below `out`, in order, with a run as one.
    fn files(&self) -> String {
        let found = self
            .site
            .shell("cd out; find . -name '*.kymo' -prune -print -o -type f -print");
        Vec::from_iter(BTreeSet::from_iter(found.lines().map(|it| &it[2..]))).join(" ")
    }

    /// Those that are not always there.
    fn results(&self) -> String {
        let usual = ["functions.json", "metadata.json", "run.kymo"];
        Vec::from_iter(self.files().split(' ').filter(|it| !usual.contains(it))).join(" ")
    }

    fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.site.path("out").join(name)).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        self.site.json(&format!("out/{name}"))
    }

    /// The flat part of a profile.
    fn graph(&self, metric: &str) -> Vec<Value> {
        let profile = self.json(&format!("{metric}.json"));
        let ranks = profile["timemory"][metric]["ranks"]
            .as_array()
            .unwrap()
            .iter();
        ranks
            .flat_map(|it| it["graph"].as_array().unwrap().clone())
            .collect()
    }

    /// `DEPTH:NAME*CALLS` for each row of the wall clock's profile.
    fn rows(&self) -> String {
        let row = |it: &Value| format!("{}:{}*{}", it["depth"], label(it), it["entry"]["laps"]);
        Vec::from_iter(self.graph("wall_clock").iter().map(row)).join(" ")
    }

    /// Those of `wanted` that a profile has.
    fn has_of(&self, metric: &str, wanted: &str) -> String {
        let graph = self.graph(metric);
        let is_there = |name: &&str| {
            graph
                .iter()
                .any(|it| label(it).split(' ').next() == Some(name))
        };
        Vec::from_iter(wanted.split(' ').filter(is_there)).join(" ")
    }

    /// The first column of a query on `rocpd.db`, sorted and without repeats.
    fn column(&self, query: &str) -> String {
        let database = rusqlite::Connection::open(self.site.path("out/rocpd.db")).unwrap();
        let mut statement = database.prepare(query).unwrap();
        let cells = statement
            .query_map([], |row| row.get::<_, String>(0))
            .unwrap();
        Vec::from_iter(BTreeSet::from_iter(cells.map(Result::unwrap))).join(" ")
    }

    /// Those that have readings.
    fn counters(&self) -> String {
        self.column("SELECT name FROM rocpd_pmc_event JOIN rocpd_info_pmc p ON p.id = pmc_id")
    }

    /// The rows of queries on a trace, by Perfetto's own engine.
    fn perfetto(&self, trace: &str, queries: &[&str]) -> Vec<String> {
        let (python, script) = (
            crate::support::tool("venv/bin/python"),
            crate::support::repository("scripts/perfetto_query.py"),
        );
        let rows = succeed(
            self.site
                .command(&[&python, &script, &format!("out/{trace}")])
                .args(queries),
        );
        rows.lines().map(Into::into).collect()
    }
}

fn label(row: &Value) -> &str {
    let (_, indented) = row["prefix"].as_str().unwrap().split_once(">>> ").unwrap();
    indented.trim_start().trim_start_matches("|_")
}

/// Each line of the tables that the tools are made of, as its cells.
fn table(name: &str) -> Vec<Vec<String>> {
    let path = crate::support::repository(&format!("crates/kymo-compat/tables/{name}.txt"));
    let all = std::fs::read_to_string(path).unwrap();
    let lines = all.lines().filter(|it| !it.starts_with('#'));
    lines
        .map(|line| line.split('|').map(|it| it.trim().into()).collect())
        .collect()
}

fn words(text: &str) -> BTreeSet<&str> {
    text.split(|it: char| !it.is_alphanumeric() && !"-_@".contains(it))
        .collect()
}

#[test]
fn what_has_no_effect_gives_a_notice_and_is_in_the_docs() {
    let site = Site::new();
    let docs = std::fs::read_to_string(crate::support::repository("docs/moving.md")).unwrap();
    let docs = words(&docs);
    for (tool, name, rest) in [
        ("rocprof-sys-run", "run", "-- true"),
        ("rocprof-sys-instrument", "instrument", "--simulate -- true"),
        ("rocprof-sys-avail", "avail", ""),
        ("rocprofv3", "rocprofv3", "-- true"),
    ] {
        let idle = Vec::from_iter(table(name).into_iter().filter(|it| it[2] == "!"));
        for row in &idle {
            assert!(
                row[0]
                    .split(' ')
                    .any(|it| it.len() > 2 && docs.contains(it)),
                "{}",
                row[0]
            );
        }
        let flags = Vec::from_iter(idle.iter().flat_map(|it| it[0].split(' ')));
        let ran = site.run(&format!("cd amd; {tool} {} 1 {rest}", flags.join(" 1 ")));
        flags
            .iter()
            .for_each(|it| _ = ran.says(&format!("notice: {it} has no effect. ")));
    }
    let idle = Vec::from_iter(
        table("settings")
            .into_iter()
            .filter(|it| it[4].starts_with('!')),
    );
    let variables = String::from_iter(idle.iter().map(|it| format!("@{}=1 ", it[0])));
    let ran = site.run(&(variables + "rocprof-sys-run -- true"));
    for row in &idle {
        ran.says(&format!("@{} has no effect. ", row[0]));
        assert!(docs.contains(&*row[0]), "{}", row[0]);
    }
}
