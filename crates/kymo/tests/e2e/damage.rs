//! A run with damaged or copied files opens, and lacks only what was damaged.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use kymo_store::*;

use crate::support::{Folder, repository, text};

const FILE_HEADER_BYTES: usize = 8;
const CHUNK_HEADER_BYTES: usize = 36;

/// A region or a sample. `names` has the region's name or the sample's stack.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    start: u64,
    end: u64,
    thread: ThreadId,
    names: Vec<String>,
}

struct Collector<'a> {
    run: &'a Run,
    events: Vec<Event>,
}

impl Observer for Collector<'_> {
    fn sample(&mut self, sample: &Sample) {
        let (stacks, mut names, mut next) = (&self.run.stacks, Vec::new(), Some(sample.stack));
        while let Some(stack) = next {
            let location = &stacks.locations[stack.leaf.index()];
            names.push(format!(
                "{}+{}",
                self.run.plain(location.module),
                location.address
            ));
            next = stack.callers.map(|path| stacks.paths[path.index()]);
        }
        let (start, thread) = (sample.time.0, sample.thread);
        self.events.push(Event {
            start,
            end: start,
            thread,
            names,
        });
    }
}

impl Visitor for Collector<'_> {
    type Thread = ThreadId;
    type Frame = ();

    fn thread(&mut self, id: ThreadId) -> ThreadId {
        id
    }

    fn enter(&mut self, _: &mut ThreadId, (): (), _: NameId, _: Nanos, _: bool) {}

    fn exit(&mut self, thread: &mut ThreadId, (): (), (): (), region: Region) {
        if region.ending != Ending::Unfinished {
            let names = vec![self.run.plain(region.name).into()];
            self.events.push(Event {
                start: region.start.0,
                end: region.end.0,
                thread: *thread,
                names,
            });
        }
    }

    fn gpu(&mut self, _: ProcessId, _: &GpuEvent) {}
}

/// The events in order of time, and the gaps about damage.
fn read(run: &Path) -> (Vec<Event>, Vec<String>) {
    let run = Run::open(&[run]).unwrap();
    let mut collector = Collector {
        run: &run,
        events: Vec::new(),
    };
    run.replay(TimeRange::ALL, &mut collector, &mut |_| ())
        .unwrap();
    collector.events.sort();
    (
        collector.events,
        run.damage_gaps().into_iter().map(|gap| gap.text).collect(),
    )
}

/// The times that the chunk with the byte at `offset` covers.
fn times_of_chunk(file: &[u8], offset: usize) -> Range<u64> {
    let mut start = FILE_HEADER_BYTES;
    while offset >= start {
        let header = &file[start..start + CHUNK_HEADER_BYTES];
        let length = u32::from_le_bytes(header[8..12].try_into().unwrap());
        start += CHUNK_HEADER_BYTES + length as usize;
        if offset < start {
            let time = |at: usize| u64::from_le_bytes(header[at..at + 8].try_into().unwrap());
            return time(16)..time(24) + 1;
        }
    }
    0..0
}

/// Records three processes with calls and samples, over several flushes, and returns the files.
fn record(folder: &Folder) -> [PathBuf; 2] {
    let script = "for n in 11 12 13; do ./fib $n; i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done; \
                  sleep 0.1; done";
    folder.sample(&["--functions=^(fib|main)$"], &["sh", "-c", script]);
    ["catalog", "events-000000"]
        .map(|name| folder.path(folder.shell(&format!("echo run.kymo/*/{name}")).trim()))
}

#[test]
fn one_changed_byte_at_each_of_1000_places_costs_only_its_chunk() {
    let folder = Folder::with_fib();
    let (files, run) = (record(&folder), folder.path("run.kymo"));
    let (whole, _) = read(&run);
    assert!(whole.len() > 1000);
    let mut random = 1u64;
    for trial in 0..1000 {
        random = random
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        let (file, is_catalog) = (&files[trial % 2], trial % 2 == 0);
        let original = fs::read(file).unwrap();
        // The first trials take the files' headers and first chunks, which chance would miss.
        let offset = if trial < 100 {
            trial / 2
        } else {
            (random >> 33) as usize % original.len()
        };
        let mut changed = original.clone();
        changed[offset] ^= ((random >> 20) as u8).max(4);
        fs::write(file, changed).unwrap();

        let (found, gaps) = read(&run);
        let place = format!("{file:?} at {offset}");
        assert!(
            gaps.len() == 1 && gaps[0].contains(file.to_str().unwrap()),
            "{place}: {gaps:?}"
        );
        if is_catalog {
            // Every event is there, and each of its names is right or says that it is damaged.
            assert_eq!(found.len(), whole.len(), "{place}");
            for (found, whole) in found.iter().zip(&whole) {
                assert_eq!(
                    (found.start, found.end),
                    (whole.start, whole.end),
                    "{place}"
                );
                let mut names = found.names.iter().zip(&whole.names);
                let is_right = names.all(|(name, real)| name == real || name.contains("[damaged"));
                assert!(is_right, "{place}: {found:?} for {whole:?}");
            }
        } else {
            let times = times_of_chunk(&original, offset);
            assert!(
                found.iter().all(|event| whole.binary_search(event).is_ok()),
                "{place}"
            );
            let mut missing = whole
                .iter()
                .filter(|event| found.binary_search(event).is_err());
            assert!(missing.all(|event| times.contains(&event.end)), "{place}");
        }
        if trial % 125 < 2 {
            let recorded = folder.recorded();
            recorded.assert_gap("is damaged");
            assert_eq!(recorded.report["complete"], false);
            recorded.export("rocpd", &[]);
        }
        fs::write(file, original).unwrap();
    }
}

#[test]
fn a_tail_of_zeros_costs_only_the_tail_and_every_reader_says_so() {
    let folder = Folder::with_fib();
    let files = record(&folder);
    for file in &files {
        let mut bytes = fs::read(file).unwrap();
        let kept = bytes.len() * 3 / 4;
        bytes[kept..].fill(0);
        bytes.resize(bytes.len() + 200_000, 0);
        fs::write(file, bytes).unwrap();
    }
    let recorded = folder.recorded();
    recorded.assert_gap("catalog is damaged");
    recorded.assert_gap("events-000000 is damaged");
    assert!(
        recorded.calls("fib") >= 287,
        "the first process's calls are there"
    );
    for words in [
        &["report", "run.kymo"][..],
        &["export", "run.kymo", "--format", "perfetto", "-o", "trace"],
        &["query", "run.kymo", "SELECT COUNT(*) FROM regions"],
        &["diff", "run.kymo", "run.kymo"],
    ] {
        let output = folder.kymo(words).output().unwrap();
        assert!(
            output.status.success() && text(&output.stderr).contains("is damaged"),
            "{words:?}"
        );
        assert!(!text(&output.stdout).contains(" 0 events lost"));
    }
}

#[test]
fn a_damaged_run_of_version_1_opens() {
    let folder = Folder::new();
    let stored = repository("crates/kymo/tests/runs/version-1");
    for name in ["catalog", "events-000000"] {
        folder.shell(&format!(
            "rm -rf run.kymo; cp -r '{stored}' run.kymo; set -- run.kymo/*/{name}; rm -f run.kymo/*/summary; \
             printf spoilt | dd of=$1 bs=1 seek=$(($(stat -c %s $1) / 2)) conv=notrunc status=none"
        ));
        folder.recorded().assert_gap("is damaged");
    }
}

#[test]
fn a_copy_of_a_part_counts_once_even_if_it_is_partial() {
    let folder = Folder::with_fib();
    folder.sample(&["--functions"], &["./fib", "10"]);
    folder.shell(
        "set -- run.kymo/part-*; cp -r $1 \"$1 copy\"; cp -r $1 run.kymo/part-0; \
         truncate -s 100 run.kymo/part-0/events-000000",
    );
    let recorded = folder.recorded();
    assert_eq!(
        (recorded.calls("fib"), recorded.list("processes").len()),
        (177, 1)
    );
    assert_eq!(recorded.report["complete"], true);
    recorded.assert_gap("2 part(s) are copies");
}

#[test]
fn lost_samples_are_in_the_first_lines() {
    let folder = Folder::new();
    let destination = Destination::at(&folder.path("run.kymo"), false).unwrap();
    let mut part =
        PartWriter::create(&destination, Host::default(), Anchor::default(), u64::MAX).unwrap();
    part.add_process(&Process::default());
    part.totals(Totals {
        lost_samples: 12,
        ..Totals::default()
    });
    part.close(Anchor::default()).unwrap();
    let report = text(
        &folder
            .kymo(&["report", "run.kymo"])
            .output()
            .unwrap()
            .stdout,
    );
    assert!(
        report.contains(", 12 samples lost") && !report.contains("0 events lost"),
        "{report}"
    );
}
