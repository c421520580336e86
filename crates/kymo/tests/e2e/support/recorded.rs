//! A finished `run.kymo`, seen as users see it.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Output;

use kymo_store::{GpuEvent, NameId, Nanos, ProcessId, Region, Run, ThreadId, TimeRange, Visitor};
use serde_json::Value;

use super::{Folder, repository, succeed, text, tool};

pub struct Recorded<'a> {
    pub(super) folder: &'a Folder,
    pub output: Output,
    pub report: Value,
}

impl<'a> Recorded<'a> {
    pub fn new(folder: &'a Folder, output: Output) -> Self {
        assert!(folder.path("run.kymo").exists(), "{}", text(&output.stderr));
        let report = succeed(&mut folder.kymo(&["report", "run.kymo", "--json"]));
        Self {
            folder,
            output,
            report: serde_json::from_str(&report).unwrap(),
        }
    }

    pub fn list(&self, key: &str) -> &[Value] {
        self.report[key].as_array().unwrap()
    }

    /// A figure of the region called `name`, which is zero if there is none.
    pub fn region(&self, name: &str, key: &str) -> u64 {
        let found = self.list("regions").iter().filter(|it| it["name"] == name);
        found.map(|it| it[key].as_u64().unwrap()).sum()
    }

    pub fn calls(&self, name: &str) -> u64 {
        self.region(name, "calls")
    }

    /// In order of name.
    pub fn region_names(&self) -> Vec<&str> {
        let names = self
            .list("regions")
            .iter()
            .map(|it| it["name"].as_str().unwrap());
        names.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The start and the end of each, in seconds from the first process's start.
    pub fn windows(&self) -> Vec<[f64; 2]> {
        let run = Run::open(&[self.folder.path("run.kymo")]).unwrap();
        let origin = (run.processes[0].start.0 - run.start.time.0) as f64;
        let seconds = |it: &Value| it.as_f64().map_or(f64::INFINITY, |it| (it - origin) / 1e9);
        self.list("windows")
            .iter()
            .map(|it| [seconds(&it["from_ns"]), seconds(&it["to_ns"])])
            .collect()
    }

    fn has_gap(&self, words: &str) -> bool {
        self.list("gaps")
            .iter()
            .any(|gap| gap.as_str().unwrap().contains(words))
    }

    pub fn assert_gap(&self, words: &str) {
        assert!(
            self.has_gap(words),
            "no {words:?} in {:#}",
            self.report["gaps"]
        );
    }

    pub fn assert_no_gap(&self, words: &str) {
        assert!(!self.has_gap(words), "{:#}", self.report["gaps"]);
    }

    /// Checks that the run is whole, and agrees with each "calls NAME N" that was printed.
    pub fn assert_counts(&self) {
        let (stderr, mut expected) = (text(&self.output.stderr), BTreeMap::new());
        for line in stderr
            .lines()
            .filter_map(|line| line.strip_prefix("calls "))
        {
            let (name, calls) = line.split_once(' ').unwrap();
            *expected.entry(name).or_default() += calls.parse::<u64>().unwrap();
        }
        assert!(
            expected.values().any(|calls| *calls > 0),
            "the program counted nothing: {stderr}"
        );
        let found: BTreeMap<_, _> = expected
            .keys()
            .map(|name| (*name, self.calls(name)))
            .collect();
        assert_eq!(found, expected, "{stderr}");
        assert_eq!(
            (&self.report["complete"], &self.report["lost_events"]),
            (&true.into(), &0.into())
        );
    }

    /// Checks calls and bytes against the file that `tally.h` has written, and removes that.
    pub fn assert_tallies(&self) {
        let (mut expected, path) = (BTreeMap::<_, u64>::new(), self.folder.path("tallies"));
        let tallies = std::fs::read_to_string(&path).unwrap();
        for line in tallies.lines() {
            let [key, name, number] = Vec::from_iter(line.split(' '))[..] else {
                panic!("{line}")
            };
            *expected.entry((name, key)).or_default() += number.parse::<u64>().unwrap();
        }
        let found = expected
            .iter()
            .map(|(&(name, key), wanted)| (name, key, *wanted, self.region(name, key)));
        assert_eq!(
            Vec::from_iter(found.filter(|it| it.2 != it.3)),
            [],
            "expected, and found"
        );
        assert!(
            expected.len() > 4
                && self.report["complete"] == true
                && self.report["lost_events"] == 0
        );
        std::fs::remove_file(path).unwrap();
    }

    /// Checks that coverage counts each function's calls as tracing does.
    pub fn assert_counts_are_covered(&self) {
        let (run, mut counts) = (
            Run::open(&[self.folder.path("run.kymo")]).unwrap(),
            BTreeMap::new(),
        );
        for point in run.points.iter().filter(|it| !it.is_block) {
            *counts.entry(run.text(point.function)).or_default() += point.count;
        }
        assert!(run.points.iter().any(|it| it.is_block && it.count > 0));
        assert_eq!(
            counts,
            counts
                .keys()
                .map(|name| (*name, self.calls(name)))
                .collect()
        );
    }

    /// The nesting of all regions.
    pub fn nesting(&self) -> Nesting {
        let run = Run::open(&[self.folder.path("run.kymo")]).unwrap();
        let mut nesting = Nesting::default();
        run.replay(TimeRange::ALL, &mut nesting, &mut |_| ())
            .unwrap();
        nesting.names = run.names.iter().map(|name| name.plain().into()).collect();
        nesting
    }

    pub fn export(&self, format: &str, options: &[&str]) -> &'static str {
        let words = [
            "export", "run.kymo", "--format", format, "-o", "exported", "--force",
        ];
        succeed(self.folder.kymo(&words).args(options));
        "exported"
    }

    /// The rows of queries on the rocpd export, by SQLite's own shell.
    pub fn rocpd(&self, options: &[&str], queries: &[&str]) -> Vec<String> {
        let mut shell = self
            .folder
            .command(&["sqlite3", self.export("rocpd", options)]);
        succeed(shell.args(queries))
            .lines()
            .map(Into::into)
            .collect()
    }

    /// The rows of queries on the Perfetto export, by Perfetto's own engine, which must not complain.
    pub fn perfetto(&self, options: &[&str], queries: &[&str]) -> Vec<String> {
        self.in_perfetto("perfetto", options, queries)
    }

    pub fn in_perfetto(&self, format: &str, options: &[&str], queries: &[&str]) -> Vec<String> {
        let complaints =
            "SELECT 'complaint', name, value FROM stats WHERE severity != 'info' AND value > 0
            UNION ALL SELECT 'complaint', name, dur FROM slice WHERE dur < 0";
        let (python, script) = (
            tool("venv/bin/python"),
            repository("scripts/perfetto_query.py"),
        );
        let mut engine =
            self.folder
                .command(&[&python, &script, self.export(format, options), complaints]);
        let rows = succeed(engine.args(queries));
        assert!(!rows.contains("complaint|"), "{rows}");
        rows.lines().map(Into::into).collect()
    }
}

#[derive(Default)]
pub struct Nesting {
    names: Vec<String>,
    calls: BTreeSet<(NameId, Option<NameId>)>,
    pub depth: usize,
}

impl Nesting {
    /// The regions directly inside which `name` occurs, in order of name.
    pub fn callers(&self, name: &str) -> Vec<&str> {
        let calls = self
            .calls
            .iter()
            .filter(|(callee, _)| self.names[callee.index()] == name);
        let callers = calls.map(|(_, caller)| caller.map_or("", |it| &self.names[it.index()]));
        callers.collect::<BTreeSet<_>>().into_iter().collect()
    }
}

impl kymo_store::Observer for Nesting {}

impl Visitor for Nesting {
    type Thread = ();
    type Frame = (Option<NameId>, usize);

    fn thread(&mut self, _: ThreadId) {}

    fn enter(
        &mut self,
        (): &mut (),
        (caller, depth): Self::Frame,
        name: NameId,
        _: Nanos,
        _: bool,
    ) -> Self::Frame {
        self.calls.insert((name, caller));
        self.depth = self.depth.max(depth + 1);
        (Some(name), depth + 1)
    }

    fn exit(&mut self, (): &mut (), _: Self::Frame, _: Self::Frame, _: Region) {}

    fn gpu(&mut self, _: ProcessId, _: &GpuEvent) {}
}
