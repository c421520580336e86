//! Tests of whole diagnoses, on runs that are written by hand so that each gain is known exactly.

use kymo_store::{Note, PeerMessage, Run, ThreadId, ThreadState, TimeRange};

use crate::synthetic::{self, MAIN, ProcessWriter, Recording, at};
use crate::{Diagnosis, Lack, Summary};

const MS: u64 = 1_000_000;
const ALL_REDUCE: Note = Note::Collective {
    communicator: 0,
    bytes: 8,
};

fn diagnose_range(recording: &Recording, range: TimeRange) -> (Run, Diagnosis) {
    let run = recording.open();
    let summary = Summary::of(&run, range, &mut |_| ()).unwrap();
    let diagnosis = Diagnosis::of(&run, &summary);
    (run, diagnosis)
}

fn diagnose(recording: &Recording) -> (Run, Diagnosis) {
    diagnose_range(recording, TimeRange::ALL)
}

/// Each finding as its kind, its function and its cost in milliseconds.
fn findings((run, diagnosis): &(Run, Diagnosis)) -> Vec<String> {
    let describe = |finding: &crate::findings::Finding| {
        let kind = format!("{:?}", finding.kind);
        let kind = kind.split('(').next().unwrap();
        let culprit = finding.culprit.as_ref();
        let function = culprit.map_or("", |culprit| run.text(culprit.line().function));
        format!("{kind} {function} {}", (finding.cost_ns + MS / 2) / MS)
    };
    diagnosis.findings.iter().map(describe).collect()
}

fn one_process(end: u64, write: impl FnOnce(&mut ProcessWriter)) -> Recording {
    let mut recording = Recording::new();
    let mut process = recording.process(1, None, end);
    write(&mut process);
    process.close();
    recording
}

/// Ranks take `steps` that each end in a reduction, after what `work` gives for a rank and a step:
/// functions with their milliseconds.
fn reducing_job(
    ranks: u32,
    steps: u64,
    work: impl Fn(u32, u64) -> Vec<(&'static str, u64)>,
) -> Recording {
    let length = |rank, step| work(rank, step).iter().map(|(_, time)| time).sum::<u64>();
    let step_length = |step| (0..ranks).map(|rank| length(rank, step)).max().unwrap();
    let mut recording = Recording::new();
    for rank in 0..ranks {
        let mut process =
            recording.process(10 + rank, Some(rank), (0..steps).map(step_length).sum());
        let mut time = 0;
        for step in 0..steps {
            let end = time + step_length(step);
            for (function, length) in work(rank, step) {
                process.work(MAIN, &["main", function], time, time + length);
                time += length;
            }
            process.call(MAIN, "MPI_Allreduce", time, end, &[ALL_REDUCE]);
            time = end;
        }
        process.close();
    }
    recording
}

#[test]
fn uneven_work_costs_what_even_shares_would_save() {
    let diagnosed = diagnose(&synthetic::uneven_workers());
    assert_eq!(findings(&diagnosed), ["ThreadImbalance solve 75"]);
}

#[test]
fn code_that_only_one_thread_runs_is_a_serial_section_and_an_idle_pool_is_a_helper() {
    let recording = one_process(300, |process| {
        let worker = process.thread(2, 0, 300);
        let idle = process.thread(3, 0, 300);
        process.work(MAIN, &["main", "plan"], 0, 200);
        process.sleep(worker, &["worker", "GOMP_barrier"], 0, 200);
        process.work(MAIN, &["main", "solve"], 200, 300);
        process.work(worker, &["worker", "solve"], 200, 300);
        process.sleep(idle, &["pool", "pthread_cond_wait"], 0, 300);
    });
    let diagnosed = diagnose(&recording);
    assert_eq!(findings(&diagnosed), ["SerialSection plan 100"]);
    let helpers = [1, 2].map(|id| diagnosed.1.is_helper(ThreadId(id)));
    assert_eq!(helpers, [false, true]);
}

#[test]
fn a_lock_costs_what_working_side_by_side_would_save() {
    let recording = one_process(200, |process| {
        let [first, second] = [process.thread(2, 0, 100), process.thread(3, 0, 200)];
        process.sleep(MAIN, &["main", "pthread_join"], 0, 200);
        process.work(first, &["update", "insert"], 0, 100);
        process.sleep(second, &["update", "pthread_mutex_lock"], 0, 100);
        process.work(second, &["update", "insert"], 100, 200);
    });
    assert_eq!(
        findings(&diagnose(&recording)),
        ["LockContention update 100"]
    );
}

#[test]
fn a_worker_that_never_gets_the_lock_of_its_queue_would_take_half_of_the_work() {
    let recording = one_process(200, |process| {
        let [busy, starved] = [process.thread(2, 0, 199), process.thread(3, 0, 200)];
        process.sleep(MAIN, &["main", "pthread_join"], 0, 200);
        process.work(busy, &["serve", "derive"], 0, 199);
        process.sleep(starved, &["serve", "pthread_mutex_lock"], 0, 199);
    });
    assert_eq!(
        findings(&diagnose(&recording))[0],
        "LockContention serve 100"
    );
}

#[test]
fn a_busy_bystander_neither_ends_a_join_nor_starts_a_thread() {
    let recording = one_process(300, |process| {
        let background = process.thread(2, 0, 201);
        let worker = process.thread(3, 101, 198);
        process.work(background, &["spin"], 0, 201);
        process.work(MAIN, &["main", "prepare"], 0, 100);
        process.sleep(MAIN, &["main", "pthread_join"], 100, 200);
        process.work(worker, &["solve"], 101, 198);
        process.work(MAIN, &["main", "finish"], 200, 300);
    });
    let legs = diagnose(&recording).1.path.legs;
    let threads = Vec::from_iter(legs.iter().filter_map(|leg| leg.actor.thread()));
    assert_eq!(threads, [MAIN, ThreadId(2)]);
}

#[test]
fn a_lone_thread_that_waits_for_a_cpu_still_has_its_hot_function() {
    let recording = one_process(200, |process| {
        process.work(MAIN, &["main", "solve"], 0, 50);
        process.span(MAIN, ThreadState::Preempted, None, 50, 200);
    });
    let expected = ["Oversubscription solve 150", "HotFunction solve 50"];
    assert_eq!(findings(&diagnose(&recording)), expected);
}

#[test]
fn threads_that_share_one_of_several_cpus_would_end_in_half_the_time() {
    let recording = one_process(200, |process| {
        let workers = [process.thread(2, 0, 190), process.thread(3, 0, 200)];
        process.sleep(MAIN, &["main", "pthread_join"], 0, 200);
        for turn in 0..20 {
            let (start, end) = (10 * turn, 10 * turn + 10);
            let [running, waiting] = [turn, turn + 1].map(|index| workers[index as usize % 2]);
            process.work(running, &["worker", "solve"], start, end);
            process.span(waiting, ThreadState::Preempted, None, start, end);
        }
    });
    assert_eq!(
        findings(&diagnose(&recording)),
        ["Oversubscription solve 100"]
    );
}

#[test]
fn a_straggler_is_blamed_for_its_excess_and_not_for_what_it_runs_last() {
    let job = reducing_job(3, 10, |rank, _| {
        vec![("refine", if rank == 2 { 11 } else { 2 }), ("solve", 19)]
    });
    let diagnosed = diagnose(&job);
    assert_eq!(findings(&diagnosed)[0], "RankStraggler refine 60");
    let efficiency = diagnosed.1.ranks.unwrap().efficiency;
    assert_eq!(
        (efficiency.load_balance, efficiency.communication),
        (0.8, 1.0)
    );
}

#[test]
fn a_rank_that_sleeps_is_a_straggler_too() {
    let mut recording = Recording::new();
    for (rank, sleep) in [(0, 2), (1, 42)] {
        let mut process = recording.process(10 + rank, Some(rank), 420);
        for start in (0..420).step_by(42) {
            process.sleep(MAIN, &["main", "fetch"], start, start + sleep);
            process.call(
                MAIN,
                "MPI_Allreduce",
                start + sleep,
                start + 42,
                &[ALL_REDUCE],
            );
        }
        process.close();
    }
    assert_eq!(findings(&diagnose(&recording)), ["RankStraggler fetch 200"]);
}

#[test]
fn a_load_that_moves_between_ranks_is_found_although_their_totals_are_equal() {
    let job = reducing_job(2, 20, |rank, step| {
        vec![("burn", if u64::from(rank) == step / 10 { 20 } else { 10 })]
    });
    let diagnosed = diagnose(&job);
    assert_eq!(findings(&diagnosed), ["RankImbalance burn 100"]);
    let efficiency = diagnosed.1.ranks.unwrap().efficiency;
    assert_eq!(
        (efficiency.load_balance, efficiency.serialisation),
        (1.0, 0.75)
    );
}

#[test]
fn collectives_are_matched_in_a_range_that_ranks_enter_at_different_calls() {
    let job = reducing_job(2, 20, |rank, _| vec![("burn", 10 + 10 * u64::from(rank))]);
    let later = TimeRange {
        from: at(100),
        ..TimeRange::ALL
    };
    let diagnosed = diagnose_range(&job, later);
    assert_eq!(findings(&diagnosed), ["RankStraggler burn 75"]);
}

#[test]
fn ranks_that_take_turns_have_a_late_sender() {
    let mut recording = Recording::new();
    for rank in 0..2 {
        let mut process = recording.process(10 + rank, Some(rank), 200);
        for step in 0..10 {
            let (start, middle, end) = (20 * step, 20 * step + 10, 20 * step + 20);
            let message = PeerMessage {
                peer: 1 - rank,
                tag: 0,
                communicator: 0,
                bytes: 8192,
                number: step + 1,
            };
            if rank == 0 {
                process.work(MAIN, &["main", "sweep"], start, middle);
                process.call(MAIN, "MPI_Send", middle, middle, &[Note::Send(message)]);
                process.call(MAIN, "MPI_Allreduce", middle, end, &[ALL_REDUCE]);
            } else {
                process.call(MAIN, "MPI_Recv", start, middle, &[Note::Receive(message)]);
                process.work(MAIN, &["main", "sweep"], middle, end);
                process.call(MAIN, "MPI_Allreduce", end, end, &[ALL_REDUCE]);
            }
        }
        process.close();
    }
    assert_eq!(findings(&diagnose(&recording)), ["LateSender sweep 100"]);
}

#[test]
fn slow_steps_and_a_slow_start_name_what_the_usual_steps_lack() {
    let job = reducing_job(2, 21, |_, step| match step {
        0 => vec![("load_mesh", 600), ("solve", 10)],
        10 | 20 => vec![("solve", 10), ("checkpoint", 100)],
        _ => vec![("solve", 10)],
    });
    let diagnosed = diagnose(&job);
    let steps = diagnosed.1.steps.as_ref().unwrap();
    assert_eq!((steps.count, steps.median.0), (21, 10 * MS));
    let expected = ["SlowStart load_mesh 600", "SlowSteps checkpoint 200"];
    assert_eq!(findings(&diagnosed)[..2], expected);
}

#[test]
fn a_loop_is_found_in_samples_and_a_single_function_has_no_steps() {
    let looping = one_process(300, |process| {
        for start in (0..300).step_by(30) {
            process.work(MAIN, &["main", "forward"], start, start + 10);
            process.work(MAIN, &["main", "backward"], start + 10, start + 30);
        }
    });
    assert_eq!(diagnose(&looping).1.steps.unwrap().count, 10);
    let flat = one_process(300, |process| {
        process.work(MAIN, &["main", "solve"], 0, 300)
    });
    assert_eq!(diagnose(&flat).1.lacks, [Lack::Steps]);
}

#[test]
fn a_collection_is_not_the_time_of_the_function_that_it_interrupts() {
    let recording = one_process(200, |process| {
        process.work(MAIN, &["main", "build"], 0, 50);
        process.work(MAIN, &["main", "build", "[garbage collection]"], 50, 200);
    });
    assert_eq!(findings(&diagnose(&recording)), ["GcPause build 150"]);
}

#[test]
fn an_idle_gpu_is_blamed_on_what_the_host_ran_meanwhile() {
    let diagnosed = diagnose(&synthetic::starved_gpu());
    assert_eq!(findings(&diagnosed), ["GpuIdle load_batch 80"]);
}

#[test]
fn a_run_without_samples_names_no_function_and_says_so() {
    let diagnosed = diagnose(&synthetic::late_rank());
    assert!(findings(&diagnosed)[0].starts_with("RankStraggler  7"));
    assert!(diagnosed.1.lacks.contains(&Lack::Samples));
}
