//! How busy a card's SDMA engines are. The driver sums their time up for each process.

use std::path::{Path, PathBuf};
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::{text, topology};
use kymo_linux::host;
use kymo_linux::proc;

pub struct CopyEngines {
    /// In each process's folder, one for each partition of the card.
    file_names: Vec<String>,
    /// The microseconds in each file, and when they were read.
    last: Option<(FxHashMap<PathBuf, u64>, Instant)>,
}

impl CopyEngines {
    pub fn of(card: &Path) -> Self {
        let partitions = topology::all().into_iter().filter(|it| it.folder == card);
        let file_names = partitions.filter_map(|it| Some(format!("sdma_{}", it.driver_id?)));
        Self {
            file_names: file_names.collect(),
            last: None,
        }
    }

    /// In percent of the time since the last call.
    pub fn usage(&mut self) -> Option<f64> {
        let processes = host::sysfs().join("class/kfd/kfd/proc");
        let paths = proc::names_in(&processes).into_iter().flat_map(|process| {
            let folder = processes.join(process);
            self.file_names.iter().map(move |it| folder.join(it))
        });
        let sums = FxHashMap::from_iter(paths.filter_map(|path| {
            let sum: u64 = text(&path)?.parse().ok()?;
            Some((path, sum))
        }));
        let usage = self
            .last
            .as_ref()
            .filter(|_| !sums.is_empty())
            .map(|(before, then)| {
                let added = sums
                    .iter()
                    .map(|(path, it)| it.saturating_sub(*before.get(path).unwrap_or(&0)));
                100.0 * added.map(|it| it as f64).sum::<f64>()
                    / then.elapsed().as_micros().max(1) as f64
            });
        self.last = Some((sums, Instant::now()));
        usage
    }
}
