//! `kymo collective`

use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow};
use kymo_collective::{Collective, Group, Operation, Settings, Trial};
use serde_json::json;

pub use crate::collective::flags::Flags as Arguments;
use crate::collective::flags::{Loops, Sweep};
use crate::collective::start::start;
use crate::collective::table::{Cell, DeviceCell, HEADING, Row, Totals};
use crate::collective::tuned;
use crate::output::{Usage, print, printable, say, unless_closed};

/// As in nccl-tests.
const FAILED: u8 = 7;

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|it| it.to_string_lossy().into())
}

fn least_bandwidth() -> Result<Option<f64>, Usage> {
    let text = variable("NCCL_TESTS_MIN_BW").filter(|it| !it.trim().is_empty());
    let refuse = |text| {
        Usage(format!(
            "NCCL_TESTS_MIN_BW: write GB/s as a number such as 12.5, not {text:?}"
        ))
    };
    text.map(|it| it.trim().parse().map_err(|_| refuse(it)))
        .transpose()
}

pub fn collective(arguments: Arguments) -> Result<u8> {
    let (mut sweep, loops) = (arguments.sweep()?, &arguments.loops);
    let (inherited, warnings) = kymo_collective::from_variables(sweep.collective, variable);
    warnings
        .iter()
        .for_each(|it| say(format_args!("warning: {it}")));
    sweep.settings = sweep.settings.or(inherited);

    let wanted = least_bandwidth()?;
    if loops.run_cycles == 0 && loops.output_file.is_some() {
        return Err(
            Usage("-J is written at the end, and -N 0 has none. Give -N a number".into()).into(),
        );
    }

    let mut group = start(&sweep)?;
    sweep.settings.resident = group.resident_blocks();
    let transport = if group.gpus() == 0 { "host" } else { "cuda" };
    if kymo_collective::wants_self_test(variable) {
        group.self_test()?;
    }
    let json = loops.output_file.as_deref().map(Json::create).transpose()?;
    if arguments.tune {
        tuned::tune(&mut *group, &sweep)?;
    }
    let tuned = tuned::load(&*group, &sweep);
    let settings = sweep
        .settings
        .or(tuned.as_ref().map(|it| it.1).unwrap_or_default());
    let source = tuned.map(|(path, _)| {
        format!(
            "# Tuned thresholds: {}\n",
            printable(&path.to_string_lossy())
        )
    });
    print(&format!(
        "{}{}{HEADING}",
        source.unwrap_or_default(),
        preamble(&sweep, &settings, loops, &*group)
    ))?;

    let (mut totals, mut rows) = (Totals::default(), Vec::new());
    let measured = measure(&mut *group, &sweep, &settings, &arguments, |row| {
        totals.add(&row);
        let added = row
            .device_line(sweep.collective)
            .filter(|_| arguments.gpu.device_timing == 1);
        let written =
            std::io::stdout().write_all((row.line() + &added.unwrap_or_default()).as_bytes());
        rows.extend(json.is_some().then_some(row));
        // Endless cycles end with their reader.
        let goes_on = written.is_ok() || loops.run_cycles != 0;
        unless_closed(written).map(|()| goes_on)
    });
    let ended = measured.and_then(|()| Ok(group.finish()?));
    let results = json!({
        "collective": sweep.collective.name(), "transport": transport, "ranks": sweep.ranks, "complete": ended.is_ok(),
        "results": rows, "failed_checks": totals.failed_checks, "average_busbw": totals.mean_busbw(),
    });
    json.map(|it| it.write(&results)).transpose()?;
    ended?;
    let (footer, has_passed) = totals.footer(sweep.collective, wanted);
    print(&footer)?;
    Ok(if has_passed { 0 } else { FAILED })
}

/// The file of `-J`.
struct Json<'a>(&'a Path);

impl<'a> Json<'a> {
    /// It is tried first, so that a bad path does not cost a run.
    fn create(path: &'a Path) -> Result<Self> {
        let opened = std::fs::File::options()
            .append(true)
            .create(true)
            .open(path);
        opened
            .map(|_| Self(path))
            .map_err(|error| Self(path).refusal(error))
    }

    fn write(self, results: &serde_json::Value) -> Result<()> {
        std::fs::write(self.0, format!("{results:#}\n")).map_err(|error| self.refusal(error))
    }

    fn refusal(self, error: std::io::Error) -> anyhow::Error {
        anyhow!(
            "cannot write {}: {error}. Choose another -J",
            self.0.display()
        )
    }
}

fn preamble(sweep: &Sweep, settings: &Settings, loops: &Loops, group: &dyn Group) -> String {
    let (element_bytes, mut tiers) = (sweep.types[0].1, Vec::new());
    for size in &sweep.sizes {
        let elements = sweep.elements(*size, element_bytes);
        tiers.push((
            settings
                .plan(sweep.collective, elements, element_bytes, sweep.ranks)
                .tier,
            size,
        ));
    }
    tiers.dedup_by_key(|it| it.0);
    let tiers = Vec::from_iter(
        tiers
            .iter()
            .take(8)
            .map(|(tier, size)| format!("{} from {size}", tier.name())),
    );
    let ranks = group
        .places()
        .into_iter()
        .enumerate()
        .map(|(rank, (pid, place))| format!("#  Rank {rank:2} Pid {pid:6} on {place}\n"));
    format!(
        "# {} ranks: {} warmup iters: {} iters: {} agg iters: {} validation: {}\n# Tiers: {}\n#\n# Using devices\n{}",
        sweep.collective.name(),
        sweep.ranks,
        loops.warmup_iters,
        loops.iters,
        loops.agg_iters,
        loops.check,
        tiers.join(", "),
        String::from_iter(ranks),
    )
}

fn measure(
    group: &mut dyn Group,
    sweep: &Sweep,
    settings: &Settings,
    Arguments { loops, gpu, .. }: &Arguments,
    mut show: impl FnMut(Row) -> Result<bool>,
) -> Result<()> {
    let (collective, cycles) = (
        sweep.collective,
        (1..).take_while(|it| loops.run_cycles == 0 || *it <= loops.run_cycles),
    );
    let [warm_ups, repeats] =
        [loops.warmup_iters, loops.iters].map(|it| u64::from(it) * u64::from(loops.agg_iters));
    for &(kind, element_bytes) in cycles.flat_map(|_| &sweep.types) {
        let trial = Trial {
            warm_ups,
            repeats,
            is_blocking: loops.blocking != 0,
            checks: loops.check,
            element_bytes,
            cuda: Default::default(),
        };
        for (&root, &size) in sweep
            .roots
            .iter()
            .flat_map(|root| sweep.sizes.iter().map(move |size| (root, size)))
        {
            let count = sweep.elements(size, element_bytes);
            let (bytes, plan) = (
                count * element_bytes,
                settings.plan(collective, count, element_bytes, sweep.ranks),
            );
            let size = bytes * collective.parts(sweep.ranks);
            let (mut cells, mut device) = ([None; 2], None);
            for index in (0..2).filter(|it| sweep.placements[*it]) {
                let operation = Operation {
                    collective,
                    bytes,
                    root,
                    is_in_place: index == 1,
                    plan,
                };
                let cuda = gpu.trial(size, cells[0].is_none());
                let all = group.measure(operation, Trial { cuda, ..trial })?;
                let is_checked = loops.check > 0 || cuda.rounds.is_some_and(|it| it.is_checked);
                let mut cell = Cell::new(collective, size, &all, loops.average, is_checked);
                let timed = cuda
                    .rounds
                    .and_then(|it| DeviceCell::new(collective, size, &all, it));
                if let Some(DeviceCell {
                    time_us,
                    algbw,
                    busbw,
                    ..
                }) = timed.filter(|_| gpu.device_timing == 2)
                {
                    cell = Cell {
                        time_us,
                        algbw,
                        busbw,
                        ..cell
                    };
                }
                (cells[index], device) = (Some(cell), device.or(timed));
            }
            let [out_of_place, in_place] = cells;
            let root = if collective == Collective::Broadcast {
                root.into()
            } else {
                -1
            };
            let row = Row {
                size,
                count,
                r#type: kind,
                root,
                tier: plan.tier.name(),
                blocks: plan.blocks,
                out_of_place,
                in_place,
                device,
            };
            if !show(row)? {
                return Ok(());
            }
        }
    }
    Ok(())
}
