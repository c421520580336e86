//! `kymo collective --tune`: times every tier (algorithm) at every size, and keeps the best
//! crossovers between them in the user's configuration folder, where later runs find them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use kymo_report::columns::{self, Column};
use kymo_report::terminal::{print, printable, warn};

use crate::benchmark::sweep::Sweep;
use crate::group::Group;
use crate::operation::{Operation, Tier};
use crate::policy::{MAX_LL_BYTES, Policy};
use crate::trial::{CudaTrial, Trial};
use crate::tuning::{Crossovers, TierTimes, crossovers};

/// The tiers take turns for this many rounds, so that a disturbance does not hit only one.
const ROUNDS: usize = 5;
/// Tiers differ a hundredfold, so each trial has as many repeats as fill about this time.
const TRIAL_SECONDS: f64 = 0.005;
const MIN_REPEATS: u64 = 3;
const MAX_REPEATS: u64 = 2000;
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Crossovers that an earlier run has stored.
pub struct Tuned {
    pub path: PathBuf,
    pub crossovers: Crossovers,
}

/// The file for this group's crossovers. Its name has the host's, as machines may share a home.
fn file_path(group: &dyn Group, sweep: &Sweep) -> Option<PathBuf> {
    let host = kymo_linux::host::host_name().replace('/', "_");
    let transport = match group.gpus() {
        0 => "host".into(),
        gpus => format!("cuda{gpus}"),
    };
    let name = format!(
        "{host}-{transport}-{}-{}.json",
        sweep.collective.name(),
        sweep.ranks
    );
    Some(kymo_config::users_folder()?.join("collective").join(name))
}

/// Reads the stored crossovers, if there are any. A damaged file gives a warning.
pub fn load(group: &dyn Group, sweep: &Sweep) -> Option<Tuned> {
    let path = file_path(group, sweep).filter(|path| path.exists())?;
    match read(&path) {
        Ok(crossovers) => Some(Tuned { path, crossovers }),
        Err(error) => {
            warn(format_args!(
                "{} is ignored: {error}. Run --tune again",
                path.display()
            ));
            None
        }
    }
}

fn read(path: &Path) -> Result<Crossovers> {
    Ok(serde_json::from_str(&kymo_input::text::read_text(
        path,
        MAX_FILE_BYTES,
    )?)?)
}

/// Replaces the file in one step, so that another run never reads half of it.
fn write(path: &Path, crossovers: &Crossovers) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let file = tempfile::NamedTempFile::new_in(folder)?;
    serde_json::to_writer_pretty(&file, crossovers)?;
    file.persist(path)?;
    Ok(())
}

/// Times all tiers at the sweep's sizes, prints those times, and stores the best crossovers.
pub fn tune(group: &mut dyn Group, sweep: &Sweep) -> Result<()> {
    let path = file_path(group, sweep)
        .context("there is nowhere to keep the thresholds. Set HOME or XDG_CONFIG_HOME")?;
    let mut input_sizes: Vec<u64> = sweep
        .sizes
        .iter()
        .map(|size| sweep.input_elements(*size, 1))
        .collect();
    input_sizes.retain(|bytes| *bytes > 0);
    input_sizes.sort_unstable();
    ensure!(
        !input_sizes.is_empty(),
        "every size is zero, so there is nothing to tune. Raise -e"
    );

    let names = sweep
        .collective
        .tiers()
        .iter()
        .map(|tier| tier.name().into());
    print(&format!(
        "# Tuning, in microseconds\n{}",
        table_line("bytes a rank".into(), names)
    ))?;
    let mut times = Vec::new();
    for bytes in input_sizes {
        let seconds = time_tiers(group, sweep, bytes)?;
        print(&table_line(
            bytes.to_string(),
            seconds.iter().copied().map(microseconds),
        ))?;
        times.push(TierTimes { bytes, seconds });
    }

    let best = crossovers(sweep.collective, &times);
    print(&format!("# Best: {}\n", serde_json::to_string(&best)?))?;
    write(&path, &best).map_err(|error| {
        let path = printable(&path.to_string_lossy());
        anyhow!("cannot write {path}: {error}. Set XDG_CONFIG_HOME, or give the thresholds above as flags")
    })
}

/// A line of the table of times. It starts with `#`, as readers of the results skip such lines.
fn table_line(size: String, tiers: impl Iterator<Item = String>) -> String {
    let mut layout = vec![Column::UNPADDED, Column::right(14)];
    let mut cells = vec!["#".into(), size];
    cells.extend(tiers);
    layout.resize(cells.len(), Column::right(11));
    columns::line(&layout, cells)
}

fn microseconds(seconds: f64) -> String {
    if seconds.is_finite() {
        format!("{:.2}", seconds * 1e6)
    } else {
        "N/A".into()
    }
}

/// Each tier's best time for an input of this size, or infinity if the tier cannot do the size.
fn time_tiers(group: &mut dyn Group, sweep: &Sweep, bytes: u64) -> Result<Vec<f64>> {
    let tiers = sweep.collective.tiers();
    let mut best_times = vec![f64::INFINITY; tiers.len()];
    // Round 0 only finds how many repeats fill a trial, and round 1 replaces its time.
    for round in 0..=ROUNDS {
        for (tier, best) in tiers.iter().zip(&mut best_times) {
            if *tier == Tier::Ll && bytes > MAX_LL_BYTES {
                continue;
            }
            let repeats = ((TRIAL_SECONDS / *best) as u64).clamp(MIN_REPEATS, MAX_REPEATS);
            let seconds = time_tier(group, sweep, *tier, bytes, repeats)?;
            *best = if round <= 1 {
                seconds
            } else {
                best.min(seconds)
            };
        }
    }
    Ok(best_times)
}

/// The slowest rank's seconds for one operation.
fn time_tier(
    group: &mut dyn Group,
    sweep: &Sweep,
    tier: Tier,
    bytes: u64,
    repeats: u64,
) -> Result<f64> {
    let policy = Policy {
        tier: Some(tier),
        ..sweep.policy
    };
    let operation = Operation {
        collective: sweep.collective,
        bytes,
        root: sweep.roots[0],
        is_in_place: sweep.measures_in_place,
        plan: policy.plan(sweep.collective, bytes, 1, sweep.ranks),
    };
    let trial = Trial {
        warm_ups: 1,
        repeats,
        is_blocking: false,
        checks: 0,
        element_bytes: 1,
        cuda: CudaTrial::default(),
    };
    let ranks = group.measure(operation, trial)?;
    Ok(ranks.iter().map(|rank| rank.seconds).fold(0.0, f64::max))
}
