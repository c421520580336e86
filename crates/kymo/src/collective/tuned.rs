//! Measures the crossovers between tiers, and keeps them for this machine.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kymo_collective::{Crossovers, Group, MAX_LL_BYTES, Operation, Settings, Tier, Trial};

use super::flags::Sweep;
use crate::output::{print, printable, say};

const ROUNDS: usize = 5;
/// Each measurement takes about this long, in 3 to 2000 operations. Tiers differ a hundredfold.
const SECONDS_A_TRIAL: f64 = 0.005;

/// A home folder may be shared by many machines.
fn path(group: &dyn Group, sweep: &Sweep) -> Option<PathBuf> {
    let (folder, host) = (crate::settings::users_folder()?, kymo_record::host_name());
    let transport = if group.gpus() == 0 {
        "host".into()
    } else {
        format!("cuda{}", group.gpus())
    };
    let name = format!(
        "{}-{transport}-{}-{}.json",
        host.replace('/', "_"),
        sweep.collective.name(),
        sweep.ranks
    );
    Some(folder.join("collective").join(name))
}

pub fn load(group: &dyn Group, sweep: &Sweep) -> Option<(PathBuf, Settings)> {
    let path = path(group, sweep).filter(|it| it.exists())?;
    let read = || {
        anyhow::Ok(serde_json::from_str::<Crossovers>(
            &kymo_store::text::read_text(&path, 1 << 20)?,
        )?)
    };
    let warn = |error: &_| {
        say(format_args!(
            "warning: {} is ignored: {error}. Run --tune again",
            path.display()
        ))
    };
    let crossovers = read().inspect_err(warn).ok()?;
    Some((path, crossovers.into()))
}

/// The best of some rounds in which the tiers take turns.
fn times(group: &mut dyn Group, sweep: &Sweep, bytes: u64) -> Result<Vec<f64>> {
    let (collective, root, is_in_place) = (sweep.collective, sweep.roots[0], sweep.placements[1]);
    let trial = |seconds: f64| Trial {
        warm_ups: 1,
        repeats: ((SECONDS_A_TRIAL / seconds) as u64).clamp(3, 2000),
        is_blocking: false,
        checks: 0,
        element_bytes: 1,
        cuda: Default::default(),
    };
    // The first round only finds how many operations that makes.
    let mut least = vec![f64::INFINITY; collective.tiers().len()];
    for round in 0..=ROUNDS {
        for (tier, least) in collective.tiers().iter().zip(&mut least) {
            if *tier != Tier::Ll || bytes <= MAX_LL_BYTES {
                let plan = Settings {
                    tier: Some(*tier),
                    ..sweep.settings
                }
                .plan(collective, bytes, 1, sweep.ranks);
                let all = group.measure(
                    Operation {
                        collective,
                        bytes,
                        root,
                        is_in_place,
                        plan,
                    },
                    trial(*least),
                )?;
                let seconds = all.iter().map(|it| it.seconds).fold(0.0, f64::max);
                *least = if round <= 1 {
                    seconds
                } else {
                    least.min(seconds)
                };
            }
        }
    }
    Ok(least)
}

pub fn tune(group: &mut dyn Group, sweep: &Sweep) -> Result<()> {
    let path = path(group, sweep)
        .context("there is nowhere to keep the thresholds. Set HOME or XDG_CONFIG_HOME")?;
    let mut sizes = Vec::from_iter(
        sweep
            .sizes
            .iter()
            .map(|it| sweep.elements(*it, 1))
            .filter(|it| *it > 0),
    );
    sizes.sort_unstable();
    anyhow::ensure!(
        !sizes.is_empty(),
        "every size is zero, so there is nothing to tune. Raise -e"
    );
    let names = String::from_iter(
        sweep
            .collective
            .tiers()
            .iter()
            .map(|it| format!("{:>11}", it.name())),
    );
    print(&format!(
        "# Tuning, in microseconds\n#  bytes a rank{names}\n"
    ))?;
    let mut all = Vec::new();
    for bytes in sizes {
        let times = times(group, sweep, bytes)?;
        let show = |it: &f64| {
            if it.is_finite() {
                format!("{:>11.2}", it * 1e6)
            } else {
                format!("{:>11}", "N/A")
            }
        };
        print(&format!(
            "#{bytes:>14}{}\n",
            String::from_iter(times.iter().map(show))
        ))?;
        all.push((bytes, times));
    }
    let crossovers = kymo_collective::crossovers(sweep.collective, &all);
    let save = || {
        let folder = path.parent().unwrap_or(&path);
        std::fs::create_dir_all(folder)?;
        let file = tempfile::NamedTempFile::new_in(folder)?;
        serde_json::to_writer_pretty(&file, &crossovers)?;
        anyhow::Ok(file.persist(&path)?)
    };
    print(&format!(
        "# Best: {}\n",
        serde_json::to_string(&crossovers)?
    ))?;
    let shown = printable(&path.to_string_lossy());
    save().map(drop).map_err(|error| anyhow::anyhow!("cannot write {shown}: {error}. Set XDG_CONFIG_HOME, or give the thresholds above as flags"))
}
