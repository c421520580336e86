//! Reads the metrics of one AMD card from its folder in sysfs.
//!
//! Most come from the binary table `gpu_metrics`. Text files, among them the sensors under
//! `hwmon/`, fill in what the table lacks. Where several sources have a metric, the first that is
//! read counts.

use std::path::{Path, PathBuf};

use kymo_linux::proc;
use kymo_store::Gap;

use super::copy_engines::CopyEngines;
use super::layouts::Field;
use super::sysfs::read_text;
use super::table::MetricsTable;
use crate::metrics::card::Card;
use crate::metrics::readings::{Metric, MetricList, RunningSums};

/// A metric that is a level, such as a load or a temperature.
#[derive(Clone, Copy)]
struct Level {
    name: &'static str,
    unit: &'static str,
}

const fn level(name: &'static str, unit: &'static str) -> Level {
    Level { name, unit }
}

const BUSY_GFX: Level = level("device_busy_gfx", "%");
const BUSY_UMC: Level = level("device_busy_umc", "%");
const BUSY_MM: Level = level("device_busy_mm", "%");
const MEMORY_USAGE: Level = level("device_memory_usage", "B");
const POWER: Level = level("device_power", "W");
const TEMPERATURE: Level = level("device_temp", "°C");
const HOTSPOT_TEMPERATURE: Level = level("device_temp_hotspot", "°C");
const MEMORY_TEMPERATURE: Level = level("device_temp_memory", "°C");
const GFX_CLOCK: Level = level("device_clock_gfx", "Hz");
const MEMORY_CLOCK: Level = level("device_clock_memory", "Hz");
const PCIE_WIDTH: Level = level("device_pcie_link_width", "");
const PCIE_SPEED: Level = level("device_pcie_link_speed", "GT/s");
const PCIE_RATE: Level = level("device_pcie_bandwidth_inst", "B/s");
const XGMI_WIDTH: Level = level("device_xgmi_link_width", "");
const XGMI_SPEED: Level = level("device_xgmi_link_speed", "GT/s");

/// The field of the table that gives each level.
const TABLE_LEVELS: [(Level, Field); 14] = [
    (BUSY_GFX, Field::GfxBusy),
    (BUSY_UMC, Field::UmcBusy),
    (BUSY_MM, Field::MmBusy),
    (BUSY_MM, Field::VcnBusy),
    (POWER, Field::Power),
    (TEMPERATURE, Field::EdgeTemperature),
    (HOTSPOT_TEMPERATURE, Field::HotspotTemperature),
    (MEMORY_TEMPERATURE, Field::MemoryTemperature),
    (GFX_CLOCK, Field::GfxClock),
    (PCIE_WIDTH, Field::PcieWidth),
    (PCIE_SPEED, Field::PcieSpeed),
    (PCIE_RATE, Field::PcieRate),
    (XGMI_WIDTH, Field::XgmiWidth),
    (XGMI_SPEED, Field::XgmiSpeed),
];
/// The file in the card's folder that gives each level.
const FILE_LEVELS: [(Level, &str); 5] = [
    (BUSY_GFX, "gpu_busy_percent"),
    (BUSY_UMC, "mem_busy_percent"),
    (MEMORY_USAGE, "mem_info_vram_used"),
    (PCIE_WIDTH, "current_link_width"),
    (PCIE_SPEED, "current_link_speed"),
];
const MICROWATTS_PER_WATT: f64 = 1e6;
const MILLIDEGREES_PER_DEGREE: f64 = 1e3;

/// Whether zero is a true value of `field`. Drivers also leave it in fields that they do not use.
fn can_be_zero(field: Field) -> bool {
    use Field::{GfxBusy, GfxClock, MmBusy, PcieRate, UmcBusy, VcnBusy};
    matches!(
        field,
        GfxBusy | UmcBusy | MmBusy | VcnBusy | GfxClock | PcieRate
    )
}

/// A text file that starts with the value of a level.
struct LevelFile {
    path: PathBuf,
    level: Level,
    /// How many of the file's units make one of the level's.
    divisor: f64,
}

impl LevelFile {
    fn read(&self) -> Option<f64> {
        let number: f64 = read_text(&self.path)?.split(' ').next()?.parse().ok()?;
        number.is_finite().then_some(number / self.divisor)
    }
}

/// An AMD card that is being polled.
pub struct AmdCard {
    folder: PathBuf,
    files: Vec<LevelFile>,
    sums: RunningSums,
    copy_engines: CopyEngines,
    /// A gap that the next tick reports.
    gap: Option<Gap>,
}

impl AmdCard {
    /// Starts following the card that has this `folder` under `sysfs`.
    pub fn new(sysfs: &Path, folder: PathBuf) -> Self {
        let mut files = Vec::from(FILE_LEVELS.map(|(level, name)| LevelFile {
            path: folder.join(name),
            level,
            divisor: 1.0,
        }));
        let hwmon = folder.join("hwmon");
        for name in proc::names_in(&hwmon) {
            files.extend(sensors_in(&hwmon.join(name)));
        }
        Self {
            copy_engines: CopyEngines::new(sysfs, &folder),
            folder,
            files,
            sums: RunningSums::default(),
            gap: None,
        }
    }

    fn read_files(&self, list: &mut MetricList) {
        for file in &self.files {
            if list.value_of(file.level.name).is_none() {
                list.add_level(file.level.name, file.level.unit, file.read());
            }
        }
    }

    fn read_table(&mut self, table: &MetricsTable, with_slow: bool, list: &mut MetricList) {
        for (level, field) in TABLE_LEVELS {
            let value = table
                .highest(field)
                .filter(|value| *value > 0.0 || can_be_zero(field));
            list.add_level(level.name, level.unit, value);
        }
        add_engine_loads(table, Field::VcnBusy, "vcn", list);
        // A card has up to forty JPEG engines, which are not worth storing at each reading.
        if with_slow {
            add_engine_loads(table, Field::JpegBusy, "jpeg", list);
        }
        for energy in table.values(Field::Energy) {
            list.add_running_sum("device_energy", "J", energy.value, &mut self.sums);
        }
        for traffic in table.values(Field::PcieTotal) {
            list.add_running_sum(
                "device_pcie_bandwidth_acc",
                "B",
                traffic.value,
                &mut self.sums,
            );
        }
        for (direction, field) in [("read", Field::XgmiRead), ("write", Field::XgmiWritten)] {
            for link in table.values(field) {
                let name = format!("device_xgmi_{direction}_data_{}", link.index);
                list.add_running_sum(&name, "B", link.value, &mut self.sums);
            }
        }
    }
}

/// The files of one folder under `hwmon/` that give known levels.
fn sensors_in(hwmon: &Path) -> Vec<LevelFile> {
    let mut files = Vec::from(["power1_average", "power1_input"].map(|name| LevelFile {
        path: hwmon.join(name),
        level: POWER,
        divisor: MICROWATTS_PER_WATT,
    }));
    for name in proc::names_in(hwmon) {
        let Some(sensor) = name.strip_suffix("_label") else {
            continue;
        };
        let (level, divisor) = match read_text(hwmon.join(&name)).as_deref() {
            Some("edge") => (TEMPERATURE, MILLIDEGREES_PER_DEGREE),
            Some("junction") => (HOTSPOT_TEMPERATURE, MILLIDEGREES_PER_DEGREE),
            Some("mem") => (MEMORY_TEMPERATURE, MILLIDEGREES_PER_DEGREE),
            Some("sclk") => (GFX_CLOCK, 1.0),
            Some("mclk") => (MEMORY_CLOCK, 1.0),
            _ => continue,
        };
        let path = hwmon.join(format!("{sensor}_input"));
        files.push(LevelFile {
            path,
            level,
            divisor,
        });
    }
    files
}

/// Adds the load of each engine of one `kind`, named with its partition and its index.
fn add_engine_loads(table: &MetricsTable, field: Field, kind: &str, list: &mut MetricList) {
    for engine in table.values(field) {
        let name = match engine.partition {
            Some(partition) => format!("device_{kind}_activity_{partition}_{}", engine.index),
            None => format!("device_{kind}_activity_{}", engine.index),
        };
        list.add_level(&name, "%", Some(engine.value));
    }
}

impl Card for AmdCard {
    fn category(&self) -> &'static str {
        "amd_smi"
    }

    fn tick(&mut self) -> Option<Gap> {
        self.gap.take()
    }

    fn read(&mut self, with_slow: bool) -> Vec<Metric> {
        // Reading would wake a GPU that sleeps.
        if read_text(self.folder.join("power/runtime_status")).as_deref() == Some("suspended") {
            return Vec::new();
        }
        let mut list = MetricList::default();
        let path = self.folder.join("gpu_metrics");
        // Old cards and virtual functions have no table.
        if let Ok(file) = std::fs::read(&path) {
            match MetricsTable::parse(&file) {
                Ok(table) => {
                    if !table.has_known_units() {
                        self.read_files(&mut list);
                    }
                    self.read_table(&table, with_slow, &mut list);
                }
                Err(error) => {
                    let text = format!(
                        "Some GPU metrics are not recorded: {} {error}. Update Kymo, or report \
                         this with that file",
                        path.display()
                    );
                    self.gap = Some(Gap::new("amdgpu_table_unreadable", text));
                }
            }
        }
        self.read_files(&mut list);
        if with_slow {
            list.add_level("device_sdma_usage", "%", self.copy_engines.busy_percent());
        }
        // On a card without a sensor at its edge, the hotspot gives the temperature.
        let hotspot = list.value_of(HOTSPOT_TEMPERATURE.name);
        list.add_level(TEMPERATURE.name, TEMPERATURE.unit, hotspot);
        list.metrics
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::amdgpu::sysfs::stand_in;

    /// One reading of a card with these files, as `name=value`, and its gap.
    fn read(files: &[(&str, &str)]) -> (Vec<String>, Option<Gap>) {
        let folder = stand_in(files);
        let mut card = AmdCard::new(folder.path(), folder.path().into());
        let metrics = card.read(false).into_iter();
        let metrics = metrics.map(|metric| format!("{}={}", metric.name, metric.value));
        (metrics.collect(), card.tick())
    }

    #[test]
    fn a_card_without_a_table_is_read_from_its_text_files() {
        let (metrics, gap) = read(&[
            ("current_link_speed", "16.0 GT/s PCIe\n"),
            ("gpu_busy_percent", "nan\n"),
            ("hwmon/hwmon3/power1_input", "131000000\n"),
            ("hwmon/hwmon3/temp2_label", "junction\n"),
            ("hwmon/hwmon3/temp2_input", "41500\n"),
        ]);
        let expected = [
            "device_pcie_link_speed=16",
            "device_power=131",
            "device_temp_hotspot=41.5",
            "device_temp=41.5",
        ];
        assert_eq!(metrics, expected);
        assert_eq!(gap, None);
    }

    #[test]
    fn an_unknown_table_is_a_gap_and_the_files_are_still_read() {
        let (metrics, gap) = read(&[("gpu_metrics", "\x04\0\x07\x01"), ("gpu_busy_percent", "9")]);
        assert_eq!(metrics, ["device_busy_gfx=9"]);
        assert!(
            gap.unwrap()
                .text
                .contains("gpu_metrics has the unknown revision 7.1.")
        );
    }

    #[test]
    fn a_sleeping_card_is_not_read() {
        let (metrics, _) = read(&[
            ("power/runtime_status", "suspended\n"),
            ("gpu_busy_percent", "9"),
        ]);
        assert!(metrics.is_empty());
    }
}
