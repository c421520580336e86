//! `kymo report --json`. Scripts rely on these keys: add to them, and never change them.

use kymo_analysis::{
    CallTree, Compensated, ModuleCoverage, Node, Profile, Summary, coverage_by_module,
};
use kymo_store::{Category, Owner, Run};
use serde_json::{Value, json};

use super::naming::identified;
use super::{
    causal, course, findings, function_counts, gaps, hardware, parallel, regions, unpatched,
    windows,
};

pub fn of(run: &Run, summary: &Summary) -> Value {
    let processes = run.processes.iter().map(|it| {
        json!({
            "pid": it.pid, "command": it.command(), "rank": it.rank, "host": run.hosts[it.host].name,
            "exit_code": it.exit_code, "signal": it.signal,
        })
    });
    let unpatched = unpatched(run);
    let compensated = Compensated::of(run, summary);
    let regions = summary.ranked_ids(run, &regions(run)).into_iter().map(|id| {
        let (name, it, times) = (&run.names[id.index()], summary.totals[id.index()], compensated.regions[id.index()]);
        let row = json!({
            "category": name.category.as_str(), "calls": it.calls,
            "total_ns": it.total_ns, "self_ns": it.self_ns, "unfinished": it.unfinished, "bytes": it.bytes,
            "compensated_total_ns": times.total_ns, "compensated_self_ns": times.self_ns,
            "partial": unpatched.contains_key(&*name.text),
        });
        identified(row, name, run)
    });
    let kernels = summary.ranked(run, &Category::KERNELS).into_iter();
    let kernels = kernels
        .map(|(name, it)| json!({"name": name.text, "calls": it.calls, "total_ns": it.total_ns}));
    let sized = |categories: &[_]| {
        Value::from_iter(summary.ranked(run, categories).into_iter().map(|(name, it)| {
        json!({"name": name.text, "calls": it.calls, "total_ns": it.total_ns, "bytes": it.bytes})
}))
    };
    let devices =
        run.devices.iter().map(|it| json!({"name": it.name, "vendor": it.vendor, "uuid": it.uuid, "architecture": it.architecture}));
    let given_up = unpatched.iter().map(|(label, it)| {
        json!({
            "name": run.plain(it.name), "label": label,
            "at_ns": it.time.0.saturating_sub(run.start.time.0), "mean_ns": it.mean_ns.0,
        })
    });
    let windows = windows(run).map(|all| {
        Value::from_iter(
            all.into_iter()
                .map(|(from, to)| json!({"from_ns": from, "to_ns": to})),
        )
    });
    let coverage = coverage_by_module(run).into_iter().map(|(module, ModuleCoverage { functions, blocks })| {
        json!({
            "module": run.text(module), "functions": functions.total, "functions_hit": functions.hit,
            "blocks": blocks.total, "blocks_hit": blocks.hit,
        })
    });
    let probe_costs = compensated.costs.iter().zip(run.probe_costs()).map(|(cost, at_start)| {
        json!({
            "category": cost.category.as_str(), "at_start_ns": at_start.whole_ps() as f64 / 1000.0,
            "inside_ns": cost.inside_ps as f64 / 1000.0, "around_ns": cost.around_ps as f64 / 1000.0,
        })
    });
    let mut report = json!({
        "complete": run.is_complete() && !run.is_damaged(),
        "lost_events": run.totals.lost_events,
        "gaps": Vec::from_iter(gaps(run, Some(summary)).into_iter().map(|gap| gap.text)),
        "findings": findings::as_json(run, summary),
        "threads": run.threads.len(),
        "processes": Value::from_iter(processes),
        "regions": Value::from_iter(regions),
        "kernels": Value::from_iter(kernels),
        "copies": sized(&Category::COPIES),
        "allocations": sized(&Category::ALLOCATIONS),
        "unified_memory": sized(&Category::PAGING),
        "collectives": sized(&Category::COLLECTIVES),
        "gpu_by_range": paths(&summary.gpu_by_range, run),
        "gpu_by_stack": paths(&summary.gpu_by_stack, run),
        "devices": Value::from_iter(devices),
        "functions": function_counts(run),
        "unpatched": Value::from_iter(given_up),
        "probe_costs": Value::from_iter(probe_costs),
        "windows": windows,
        "coverage": Value::from_iter(coverage),
        "samples": samples(run, &summary.profile),
        "waits": waits(run, &summary.profile),
        "per_thread": threads(run, &summary.profile),
        "counters": counters(run, &summary.profile),
        "communicators": super::communicators::json(run, summary),
        "recorder": {"cpu_ns": run.totals.recorder_cpu_ns.0, "wait_ns": run.totals.wait_ns.0},
    });
    let more = parallel::members(run, summary)
        .into_iter()
        .chain(hardware::members(run, summary));
    more.chain(causal::members(run))
        .chain(course::members(run, summary))
        .for_each(|(key, value)| report[key] = value);
    report
}

fn samples(run: &Run, profile: &Profile) -> Value {
    let functions = profile.functions().into_iter().map(|(name, [own, total])| {
        let row = json!({
            "self": own.samples, "total": total.samples,
            "self_weight": own.weight, "total_weight": total.weight,
        });
        identified(row, &run.names[name.index()], run)
    });
    let lines = profile
        .lines()
        .into_iter()
        .map(|((function, file, line), it)| {
            json!({
                "function": run.plain(function), "label": run.text(function),
                "file": run.text(file), "line": line,
                "self": it.samples, "self_weight": it.weight,
            })
        });
    json!({
        "total": profile.on_cpu.root().calls,
        "truncated": profile.truncated,
        "lost": run.totals.lost_samples,
        "event": run.sampling.event,
        "weight": profile.on_cpu.root().total,
        "functions": Value::from_iter(functions),
        "lines": Value::from_iter(lines),
    })
}

fn paths(tree: &CallTree, run: &Run) -> Value {
    let describe = |(id, node): (_, &Node)| {
        json!({
            "stack": tree.plain_path(id, run), "labels": tree.path(id, run),
            "count": node.own_calls, "total_ns": node.own,
        })
    };
    tree.stack_ends().into_iter().map(describe).collect()
}

fn waits(run: &Run, Profile { off_cpu, waits, .. }: &Profile) -> Value {
    json!({
        "total_ns": off_cpu.root().total + waits.unknown_ns,
        "estimated_ns": waits.estimated_ns,
        "unknown_ns": waits.unknown_ns,
        "stacks": paths(off_cpu, run),
    })
}

fn threads(run: &Run, profile: &Profile) -> Value {
    Value::from_iter(run.threads.iter().zip(&profile.threads).map(|(thread, it)| {
        let [running, preempted, blocked] = it.state_ns;
        let functions = it.functions.iter().map(|(name, share)| {
            json!({"name": run.plain(*name), "label": run.text(*name), "self": share.samples})
        });
        json!({
            "pid": run.processes[thread.process.index()].pid, "tid": thread.tid, "name": thread.name,
            "running_ns": running, "preempted_ns": preempted, "blocked_ns": blocked,
            "samples": it.all.samples, "functions": Value::from_iter(functions),
        })
    }))
}

fn counters(run: &Run, profile: &Profile) -> Value {
    Value::from_iter(profile.counters.iter().map(|((id, owner), it)| {
        let (process, thread) = match *owner {
            Owner::Host(_) | Owner::Device(_) => (None, None),
            Owner::Process(process) => (Some(process), None),
            Owner::Thread(id) => run
                .threads
                .get(id.index())
                .map(|it| (it.process, it.tid))
                .unzip(),
        };
        let counter = &run.counters[id.index()];
        let level = |value: f64| (!counter.is_total).then_some(value);
        json!({
            "name": counter.name, "unit": counter.unit,
            "pid": process.map(|id| run.processes[id.index()].pid), "tid": thread,
            "device": if let Owner::Device(id) = owner { Some(id) } else { None },
            "total": counter.is_total.then_some(it.sum),
            "min": level(it.least), "mean": level(it.mean()), "max": level(it.most),
        })
    }))
}
