//! The metrics of one AMD GPU, from its driver's files. The text files fill in what the table lacks.

mod copy_engines;
mod table;
pub mod topology;

use std::path::{Path, PathBuf};

use copy_engines::CopyEngines;
use table::{Field, Table, Value};

use super::readings::{Metric, Metrics, Sums};
use kymo_linux::proc;

/// Each one's name and unit, and whether zero is a value. Drivers leave it in fields that they do not use.
const LEVELS: [(&str, &str, Field, bool); 14] = [
    ("device_busy_gfx", "%", Field::GfxBusy, true),
    ("device_busy_umc", "%", Field::UmcBusy, true),
    ("device_busy_mm", "%", Field::MmBusy, true),
    ("device_busy_mm", "%", Field::VcnBusy, true),
    ("device_power", "W", Field::Power, false),
    ("device_temp", "°C", Field::EdgeTemperature, false),
    (
        "device_temp_hotspot",
        "°C",
        Field::HotspotTemperature,
        false,
    ),
    ("device_temp_memory", "°C", Field::MemoryTemperature, false),
    ("device_clock_gfx", "Hz", Field::GfxClock, true),
    ("device_pcie_link_width", "", Field::PcieWidth, false),
    ("device_pcie_link_speed", "GT/s", Field::PcieSpeed, false),
    ("device_pcie_bandwidth_inst", "B/s", Field::PcieRate, true),
    ("device_xgmi_link_width", "", Field::XgmiWidth, false),
    ("device_xgmi_link_speed", "GT/s", Field::XgmiSpeed, false),
];
const FILES: [(&str, &str, &str); 5] = [
    ("device_busy_gfx", "%", "gpu_busy_percent"),
    ("device_busy_umc", "%", "mem_busy_percent"),
    ("device_memory_usage", "B", "mem_info_vram_used"),
    ("device_pcie_link_width", "", "current_link_width"),
    ("device_pcie_link_speed", "GT/s", "current_link_speed"),
];
/// By hwmon's label: the name, the unit, and how many of hwmon's units make one.
const SENSORS: [(&str, &str, &str, f64); 5] = [
    ("edge", "device_temp", "°C", 1e3),
    ("junction", "device_temp_hotspot", "°C", 1e3),
    ("mem", "device_temp_memory", "°C", 1e3),
    ("sclk", "device_clock_gfx", "Hz", 1.0),
    ("mclk", "device_clock_memory", "Hz", 1.0),
];

/// Copies of sysfs pad their files with zero bytes.
fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(
        proc::text(path)?
            .trim_matches(|it: char| it.is_whitespace() || it == '\0')
            .into(),
    )
}

pub struct Card {
    folder: PathBuf,
    /// Each with its metric's name and unit, and how many of its own units make one.
    files: Vec<(PathBuf, &'static str, &'static str, f64)>,
    sums: Sums,
    copy_engines: CopyEngines,
    trouble: Option<String>,
}

impl Card {
    pub fn new(folder: PathBuf) -> Self {
        let mut files =
            Vec::from(FILES.map(|(name, unit, file)| (folder.join(file), name, unit, 1.0)));
        for hwmon in proc::names_in(folder.join("hwmon"))
            .iter()
            .map(|it| folder.join("hwmon").join(it))
        {
            files.extend(
                ["power1_average", "power1_input"]
                    .map(|it| (hwmon.join(it), "device_power", "W", 1e6)),
            );
            files.extend(proc::names_in(&hwmon).iter().filter_map(|file| {
                let (sensor, label) = (file.strip_suffix("_label")?, text(hwmon.join(file))?);
                let &(_, name, unit, scale) = SENSORS.iter().find(|it| it.0 == label)?;
                Some((hwmon.join(format!("{sensor}_input")), name, unit, scale))
            }));
        }
        let copy_engines = CopyEngines::of(&folder);
        Self {
            folder,
            files,
            sums: Sums::default(),
            copy_engines,
            trouble: None,
        }
    }

    fn read_files(&self, all: &mut Metrics) {
        for (path, name, unit, scale) in &self.files {
            if !all.has(name) {
                let number = text(path).and_then(|it| it.split(' ').next()?.parse::<f64>().ok());
                all.level(
                    name,
                    unit,
                    number.filter(|it| it.is_finite()).map(|it| it / scale),
                );
            }
        }
    }

    fn read_table(&mut self, table: &Table, with_slow: bool, all: &mut Metrics) {
        for (name, unit, field, can_be_zero) in LEVELS {
            all.level(
                name,
                unit,
                table
                    .highest(field)
                    .filter(|it| (can_be_zero || *it > 0.0) && !all.has(name)),
            );
        }
        // A card has up to forty JPEG engines.
        for (stem, field) in [("vcn", Field::VcnBusy), ("jpeg", Field::JpegBusy)]
            .into_iter()
            .take(1 + usize::from(with_slow))
        {
            for Value {
                partition,
                index,
                value,
            } in table.values(field)
            {
                let partition = partition.map_or(String::new(), |it| format!("_{it}"));
                all.level(
                    &format!("device_{stem}_activity{partition}_{index}"),
                    "%",
                    Some(value),
                );
            }
        }
        for (name, unit, field) in [
            ("device_energy", "J", Field::Energy),
            ("device_pcie_bandwidth_acc", "B", Field::PcieTotal),
        ] {
            table
                .values(field)
                .for_each(|it| all.sum(name.into(), unit, it.value, &mut self.sums));
        }
        for (way, field) in [("read", Field::XgmiRead), ("write", Field::XgmiWritten)] {
            table.values(field).for_each(|it| {
                all.sum(
                    format!("device_xgmi_{way}_data_{}", it.index),
                    "B",
                    it.value,
                    &mut self.sums,
                )
            });
        }
    }
}

impl super::Card for Card {
    fn category(&self) -> &'static str {
        "amd_smi"
    }

    fn follow(&mut self) -> Option<String> {
        self.trouble.take()
    }

    fn read(&mut self, with_slow: bool) -> Vec<Metric> {
        let mut all = Metrics::default();
        // Reading would wake a GPU that sleeps.
        if text(self.folder.join("power/runtime_status")).is_some_and(|it| it == "suspended") {
            return all.0;
        }
        let path = self.folder.join("gpu_metrics");
        match std::fs::read(&path).as_deref().map(Table::parse) {
            Ok(Ok(table)) => {
                if !table.states_its_units() {
                    self.read_files(&mut all);
                }
                self.read_table(&table, with_slow, &mut all);
            }
            Ok(Err(fault)) => {
                self.trouble = Some(format!(
                    "Some GPU metrics are not recorded: {} {fault}. Update Kymo, or report this with that file",
                    path.display()
                ));
            }
            // Old cards and virtual functions have none.
            Err(_) => {}
        }
        self.read_files(&mut all);
        if with_slow {
            all.level("device_sdma_usage", "%", self.copy_engines.usage());
        }
        let hotspot = all
            .0
            .iter()
            .find(|it| it.name == "device_temp_hotspot")
            .map(|it| it.value);
        all.level(
            "device_temp",
            "°C",
            hotspot.filter(|_| !all.has("device_temp")),
        );
        all.0
    }
}
