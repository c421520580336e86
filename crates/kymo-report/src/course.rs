//! The parts of the report that follow the run's course: its critical path, and the regions that it repeats.

use kymo_analysis::{Actor, CriticalPath, Summary};
use kymo_store::{NameId, Run};
use serde_json::{Value, json};

use super::table::Table;
use crate::units::{count, duration};

/// Its name, and what it mostly runs.
fn describe(actor: Actor, run: &Run, summary: &Summary) -> (String, Option<NameId>) {
    let rank = |process: u32| {
        run.processes[process as usize]
            .rank
            .map_or(String::new(), |it| format!(" rank {it}"))
    };
    match actor {
        Actor::Stream(process, device, stream) => (
            format!("GPU {device} stream {stream}{}", rank(process.0)),
            None,
        ),
        Actor::Thread(id) => {
            let (it, function) = (
                &run.threads[id.index()],
                summary.profile.chief_function(id, run),
            );
            (
                format!("{} {}{}", it.name, it.tid, rank(it.process.0)),
                function.map(|(name, _)| name),
            )
        }
    }
}

/// That of a single thread says nothing.
pub fn critical_path(run: &Run, summary: &Summary, rows: usize) -> String {
    let path = CriticalPath::of(run, summary);
    let all = path.legs.iter().map(|it| it.1.total_ns).sum::<u64>() as f64;
    let title = format!("Critical path, with {} handover(s)", count(path.handovers));
    let mut table = Table::new(
        &title,
        ["time", "share", "waiting"],
        "thread or stream, and its top function",
    );
    table.first_rows(path.legs, rows, |(actor, it)| {
        let (name, function) = describe(actor, run, summary);
        let share = format!("{:.1}%", 100.0 * it.total_ns as f64 / all);
        (
            [duration(it.total_ns), share, duration(it.waiting_ns)],
            format!("{name}  {}", function.map_or("", |id| run.text(id)))
                .trim_end()
                .into(),
        )
    });
    if path.handovers == 0 {
        String::new()
    } else {
        table.render()
    }
}

pub fn repeated(run: &Run, summary: &Summary, rows: usize) -> String {
    let mut table = Table::new(
        "Repeated regions",
        ["calls", "median", "p99", "slowest", "which is"],
        "region",
    );
    table.first_rows(summary.repeated(), rows, |it| {
        let number = if it.is_numbered {
            format!("no. {} ", it.slowest.number)
        } else {
            String::new()
        };
        let which = format!(
            "{number}at {:.3} s",
            it.slowest.start.saturating_sub(run.start.time.0) as f64 / 1e9
        );
        (
            [
                count(it.calls),
                duration(it.median_ns),
                duration(it.p99_ns),
                duration(it.slowest.duration),
                which,
            ],
            run.text(it.name).into(),
        )
    });
    table.render()
}

/// The members that these parts add to the JSON.
pub fn members(run: &Run, summary: &Summary) -> [(&'static str, Value); 3] {
    let path = CriticalPath::of(run, summary);
    let all = path.legs.iter().map(|it| it.1.total_ns).sum::<u64>();
    let legs = path.legs.iter().map(|(actor, it)| {
        let (process, tid, stream) = match *actor {
            Actor::Thread(id) => (run.process_of(id), Some(run.threads[id.index()].tid), None),
            Actor::Stream(process, device, stream) => (&run.processes[process.index()], None, Some((device, stream))),
        };
        let ((name, function), (device, stream)) = (describe(*actor, run, summary), stream.unzip());
        json!({
            "name": name, "function": function.map(|id| run.plain(id)), "label": function.map(|id| run.text(id)),
            "pid": process.pid, "rank": process.rank, "tid": tid, "device": device, "stream": stream,
            "total_ns": it.total_ns, "waiting_ns": it.waiting_ns, "share": 100.0 * it.total_ns as f64 / all as f64,
        })
    });
    let repeated = summary.repeated().into_iter().map(|it| {
        json!({
            "name": run.plain(it.name), "label": run.text(it.name),
            "calls": it.calls, "median_ns": it.median_ns, "p99_ns": it.p99_ns, "max_ns": it.slowest.duration,
            "slowest": it.is_numbered.then_some(it.slowest.number), "slowest_at_ns": it.slowest.start.saturating_sub(run.start.time.0),
            "slowest_tid": run.threads[it.slowest.thread.index()].tid,
        })
    });
    [
        ("elapsed_ns", summary.elapsed(run).into()),
        (
            "critical_path",
            json!({"total_ns": all, "handovers": path.handovers, "legs": Value::from_iter(legs)}),
        ),
        ("repeated", repeated.collect()),
    ]
}
