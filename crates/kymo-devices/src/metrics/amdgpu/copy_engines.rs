//! Measures how busy the copy engines (SDMA) of an AMD card are.
//!
//! The driver has no figure for the card. It adds up the engines' time for each process, so the
//! increases of all processes are summed.

use std::path::{Path, PathBuf};
use std::time::Instant;

use kymo_linux::proc;
use rustc_hash::FxHashMap;

use super::sysfs::read_text;
use super::topology;

/// The copy engines of one card.
pub struct CopyEngines {
    /// The folder that has a folder for each process which uses a GPU.
    processes_folder: PathBuf,
    /// The files in a process's folder that belong to this card: one for each of its partitions.
    file_names: Vec<String>,
    last: Option<BusyTimes>,
}

/// One reading of all processes' files.
struct BusyTimes {
    micros_by_file: FxHashMap<PathBuf, u64>,
    read_at: Instant,
}

impl CopyEngines {
    /// The engines of the card that has this folder.
    pub fn new(sysfs: &Path, card_folder: &Path) -> Self {
        let mut file_names = Vec::new();
        for gpu in topology::find_all(sysfs) {
            if gpu.card_folder == card_folder
                && let Some(id) = gpu.kfd_id
            {
                file_names.push(format!("sdma_{id}"));
            }
        }
        Self {
            processes_folder: sysfs.join("class/kfd/kfd/proc"),
            file_names,
            last: None,
        }
    }

    /// The engines' busy time since the last call, in percent of the time that has passed. Returns
    /// `None` at the first call, and while no process uses the card.
    pub fn busy_percent(&mut self) -> Option<f64> {
        let current = self.read();
        let percent = self
            .last
            .as_ref()
            .and_then(|last| current.percent_since(last));
        self.last = Some(current);
        percent
    }

    fn read(&self) -> BusyTimes {
        let mut micros_by_file = FxHashMap::default();
        for process in proc::names_in(&self.processes_folder) {
            for name in &self.file_names {
                let path = self.processes_folder.join(&process).join(name);
                if let Some(micros) = read_text(&path).and_then(|text| text.parse().ok()) {
                    micros_by_file.insert(path, micros);
                }
            }
        }
        BusyTimes {
            micros_by_file,
            read_at: Instant::now(),
        }
    }
}

impl BusyTimes {
    fn percent_since(&self, earlier: &Self) -> Option<f64> {
        if self.micros_by_file.is_empty() {
            return None;
        }
        let mut busy_micros = 0.0;
        for (path, micros) in &self.micros_by_file {
            let before = earlier.micros_by_file.get(path).unwrap_or(&0);
            busy_micros += micros.saturating_sub(*before) as f64;
        }
        let elapsed_micros = (self.read_at - earlier.read_at).as_micros().max(1);
        Some(100.0 * busy_micros / elapsed_micros as f64)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_new_process_counts_from_zero_and_an_ended_one_not_at_all() {
        let start = Instant::now();
        let times = |files: [(&str, u64); 2], millis| BusyTimes {
            micros_by_file: files
                .map(|(path, micros)| (path.into(), micros))
                .into_iter()
                .collect(),
            read_at: start + Duration::from_millis(millis),
        };
        let earlier = times([("stays", 5000), ("ends", 9000)], 0);
        let later = times([("stays", 7000), ("starts", 500)], 10);
        assert_eq!(later.percent_since(&earlier), Some(25.0));
    }
}
