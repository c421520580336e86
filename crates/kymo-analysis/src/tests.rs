//! Tests of whole analyses, on runs that are written by hand.

use kymo_store::{Category, Ending, NameId, Note, Run, TimeRange};
use proptest::prelude::*;

use crate::aggregate::accumulator::Accumulator;
use crate::aggregate::accumulators::AllAccumulators;
use crate::findings::Finding;
use crate::id_map::IdMap;
use crate::synthetic::{self, MAIN, ProcessWriter, Recording, at};
use crate::*;

const MS: u64 = 1_000_000;

fn summarise(run: &Run) -> Summary {
    Summary::of(run, TimeRange::ALL, &mut |_| ()).unwrap()
}

fn read(recording: &Recording) -> (Run, Summary) {
    let run = recording.open();
    let summary = summarise(&run);
    (run, summary)
}

/// Reads a run of one process that lives for `end` milliseconds.
fn record(end: u64, write: impl FnOnce(&mut ProcessWriter)) -> (Run, Summary) {
    let mut recording = Recording::new();
    let mut process = recording.process(1, None, end);
    write(&mut process);
    process.close();
    read(&recording)
}

fn name(run: &Run, text: &str) -> NameId {
    NameId::from_index(run.names.iter().position(|name| name.text == text).unwrap())
}

fn found(run: &Run, summary: &Summary) -> Vec<Finding> {
    Diagnosis::of(run, summary).findings
}

/// Each leg of the critical path as a tid, or zero for a stream, with its milliseconds.
fn legs(run: &Run, summary: &Summary) -> Vec<(u32, u64)> {
    let describe = |leg: Leg| match leg.actor {
        Actor::Thread(id) => (run.threads[id.index()].tid, leg.total_ns / MS),
        Actor::Stream(_) => (0, leg.total_ns / MS),
    };
    Diagnosis::of(run, summary)
        .path
        .legs
        .into_iter()
        .map(describe)
        .collect()
}

/// What a summary says, in an order that does not depend on how it was made.
fn contents(run: &Run, summary: &Summary) -> Vec<String> {
    let mut lines = Vec::new();
    for tree in [
        &summary.calls.tree,
        &summary.profile.on_cpu,
        &summary.profile.off_cpu,
    ] {
        for (id, node) in (0..).zip(&tree.nodes) {
            lines.push(format!(
                "{:?} {} {} {}",
                tree.path(id, run),
                node.calls,
                node.total,
                node.own
            ));
        }
    }
    for (name, totals) in run.names.iter().zip(&summary.calls.by_name) {
        lines.push(format!(
            "{} {} {} {} {}",
            name.text, totals.calls, totals.total_ns, totals.self_ns, totals.bytes
        ));
    }
    for (thread, totals) in run.threads.iter().zip(&summary.profile.threads) {
        lines.push(format!(
            "{} {} {} {:?}",
            thread.tid, totals.running_ns, totals.blocked_ns, totals.samples
        ));
    }
    for (name, durations) in &summary.durations {
        lines.push(format!(
            "{name} {} {:?}",
            durations.count(),
            durations.slowest
        ));
    }
    for (name, streaks) in &summary.streaks {
        lines.push(format!("{name} {}", streaks.variance_of_samples()));
    }
    lines.extend(summary.rank_times.iter().map(|time| format!("{time:?}")));
    lines.sort();
    lines.push(format!("{:?} {:?}", summary.lock_waits, summary.messages));
    lines.push(format!(
        "{:?} {:?}",
        summary.profile.functions(),
        summary.extent(run)
    ));
    lines.push(format!(
        "{:?} {:?}",
        legs(run, summary),
        Vec::from_iter(found(run, summary).iter().map(|one| one.cost_ns))
    ));
    lines
}

/// What a thread does next, as one of four choices, and for how many milliseconds.
type Script = Vec<(u8, u64)>;

fn scripts() -> impl Strategy<Value = [Script; 2]> {
    prop::array::uniform2(prop::collection::vec((0..4u8, 1..10u64), 0..8))
}

fn play(process: &mut ProcessWriter, thread: kymo_store::ThreadId, script: &Script) {
    let mut start = 0;
    for &(action, length) in script {
        let end = start + length;
        match action {
            0 => process.work(thread, &["main", "solve"], start, end),
            1 => process.sleep(thread, &["main", "pthread_mutex_lock"], start, end),
            2 => {
                let lock = Note::Wait {
                    address: 64,
                    holder: 0,
                };
                process.call(thread, "pthread_cond_wait", start, end, &[lock]);
            }
            _ => {
                process.enter(thread, "outer", start);
                process.call(thread, "inner", start, end - 1, &[Note::Bytes(length)]);
                process.exit(thread, end, Ending::Returned);
            }
        }
        start = end;
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(16))]

    #[test]
    fn merging_the_summaries_of_two_ranks_equals_reading_both(scripts in scripts()) {
        let mut recording = Recording::new();
        for (rank, script) in (0..).zip(&scripts) {
            let mut process = recording.process(10 + rank, Some(rank), 100);
            play(&mut process, MAIN, script);
            process.close();
        }
        let (run, whole) = read(&recording);
        let mut outline = recording.outline();
        let merged = Summary::of_parts(&mut outline, &mut |_| ()).unwrap();
        prop_assert_eq!(contents(&outline, &merged), contents(&run, &whole));
    }

    #[test]
    fn merging_the_summaries_of_two_threads_equals_reading_both(scripts in scripts()) {
        let with_threads = |chosen: &[usize]| record(100, |process| {
            // Every run gets the same ids, whichever of the names it uses.
            process.stack(&["main", "solve", "pthread_mutex_lock"]);
            process.part.name(Category::Pthread, "pthread_cond_wait");
            process.part.name(Category::Host, "outer");
            process.part.name(Category::Host, "inner");
            let threads = [MAIN, process.thread(2, 0, 100)];
            for &index in chosen {
                play(process, threads[index], &scripts[index]);
            }
        });
        let (run, whole) = with_threads(&[0, 1]);
        let (_, mut merged) = with_threads(&[0]);
        let ids = &run.parts[0].ids;
        AllAccumulators::merge(&mut merged, with_threads(&[1]).1, &IdMap::new(ids, &ids.names, None));
        prop_assert_eq!(contents(&run, &merged), contents(&run, &whole));
    }

    #[test]
    fn the_critical_path_adds_up_to_the_elapsed_time(scripts in scripts()) {
        let (run, summary) = record(100, |process| {
            let second = process.thread(2, 0, 100);
            play(process, MAIN, &scripts[0]);
            play(process, second, &scripts[1]);
        });
        prop_assert_eq!(Diagnosis::of(&run, &summary).path.total_ns(), 100 * MS);
    }
}

#[test]
fn a_cached_summary_spares_the_events_and_a_damaged_one_is_made_again() {
    let recording = synthetic::late_rank();
    let (run, whole) = read(&recording);
    let bytes_read = || {
        let mut bytes = 0;
        let mut outline = recording.outline();
        let merged = Summary::of_parts(&mut outline, &mut |chunk| bytes += chunk).unwrap();
        assert_eq!(contents(&outline, &merged), contents(&run, &whole));
        bytes
    };
    for part in &run.parts {
        cache_summary(&part.folder).unwrap();
    }
    assert_eq!(bytes_read(), 0);

    let cache = run.parts[0].folder.join("summary");
    let mut bytes = std::fs::read(&cache).unwrap();
    bytes[20] ^= 1;
    std::fs::write(&cache, bytes).unwrap();
    assert!(bytes_read() > 0);
}

#[test]
fn recursion_counts_once_in_a_total() {
    let (run, summary) = record(100, |process| {
        process.enter(MAIN, "f", 0);
        process.enter(MAIN, "g", 10);
        process.call(MAIN, "f", 20, 50, &[]);
        process.exit(MAIN, 60, Ending::Returned);
        process.exit(MAIN, 100, Ending::Returned);
    });
    let totals = summary.totals(name(&run, "f"));
    assert_eq!(
        (totals.calls, totals.total_ns / MS, totals.self_ns / MS),
        (2, 100, 80)
    );
}

#[test]
fn regions_too_short_to_time_still_count_as_lock_waits_and_open_calls() {
    let (run, summary) = record(10, |process| {
        process.call(
            MAIN,
            "pthread_mutex_lock",
            1,
            1,
            &[Note::Wait {
                address: 64,
                holder: 9,
            }],
        );
        process.enter(MAIN, "outer", 2);
        process.enter(MAIN, "inner", 10);
        process.exit(MAIN, 10, Ending::Unfinished);
        process.exit(MAIN, 10, Ending::Unfinished);
    });
    assert_eq!(
        Vec::from_iter(summary.lock_waits.values().map(|totals| totals.waits)),
        [1]
    );
    assert_eq!(summary.open_calls[&MAIN].name, name(&run, "inner"));
}

#[test]
fn the_slowest_call_is_numbered_only_if_the_run_is_read_from_its_start() {
    let mut recording = Recording::new();
    let mut process = recording.process(1, None, 100);
    for (step, length) in (0..).zip([2, 2, 2, 9, 2, 2]) {
        process.call(MAIN, "step", 10 * step, 10 * step + length, &[]);
    }
    process.close();
    let (run, summary) = read(&recording);
    let step = &repeated_regions(&run, &summary)[0];
    assert_eq!(
        (step.slowest.number, step.slowest.start, step.is_numbered),
        (4, at(30), true)
    );

    let later = TimeRange {
        from: at(5),
        ..TimeRange::ALL
    };
    let summary = Summary::of(&run, later, &mut |_| ()).unwrap();
    assert!(!repeated_regions(&run, &summary)[0].is_numbered);
}

#[test]
fn instances_are_chosen_by_their_numbers_on_each_thread() {
    let recording = synthetic::late_rank();
    let run = recording.open();
    let instances = Instances::find(&run, &[name(&run, "step")], 2..=3, &mut |_| ()).unwrap();
    assert_eq!((instances.chosen, instances.max_on_a_thread()), (4, 5));
}

#[test]
fn a_threads_paths_hang_under_the_call_during_which_it_began() {
    let mut recording = Recording::new();
    let mut process = recording.process(1, None, 100);
    let worker = process.thread(2, 30, 50);
    process.call(MAIN, "setup", 0, 20, &[]);
    process.call(MAIN, "parallel", 20, 60, &[]);
    process.call(worker, "work", 30, 50, &[]);
    process.close();
    let run = recording.open();
    let paths = ThreadPaths::of(&run, TimeRange::ALL, &mut |_| ()).unwrap();
    let nodes = paths
        .depth_first(0)
        .map(|(node, depth)| (run.text(node.name.unwrap()), depth));
    assert_eq!(
        Vec::from_iter(nodes),
        [("setup", 0), ("parallel", 0), ("work", 1)]
    );
}

#[test]
fn the_critical_path_passes_through_the_thread_that_is_joined_last() {
    let (run, summary) = read(&synthetic::uneven_workers());
    assert_eq!(legs(&run, &summary), [(101, 200), (100, 20)]);
}

#[test]
fn the_critical_path_passes_through_the_kernels_that_the_host_waits_for() {
    let (run, summary) = read(&synthetic::starved_gpu());
    assert_eq!(legs(&run, &summary), [(300, 120), (0, 30)]);
}

#[test]
fn a_run_without_threads_has_no_findings() {
    let run = Run::default();
    assert!(found(&run, &summarise(&run)).is_empty());
}

#[test]
fn a_diff_blames_the_function_that_slowed_down_unless_all_did() {
    let traced = |solve: u64, other: u64| {
        record(solve + other, |process| {
            process.call(MAIN, "solve", 0, solve, &[]);
            process.call(MAIN, "other", solve, solve + other, &[]);
        })
    };
    let (before, summary_before) = traced(100, 400);
    let regression_of_solve = |(after, summary_after): (Run, Summary)| {
        let changes = changes([(&before, &summary_before), (&after, &summary_after)].map(
            |(run, summary)| Compared {
                run,
                summary,
                steps: None,
                other_ns: 0,
            },
        ));
        let is_solve = |change: &&Change| {
            change.subject == Subject::Region && change.names[0].unwrap().name.text == "solve"
        };
        changes.iter().find(is_solve).unwrap().regression()
    };
    assert_eq!(regression_of_solve(traced(150, 400)), Some(50.0));
    assert_eq!(regression_of_solve(traced(150, 600)), None);
    assert_eq!(regression_of_solve(traced(103, 400)), None);
}
