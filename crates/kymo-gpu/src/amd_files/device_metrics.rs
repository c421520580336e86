//! The symbols and units that AMD's rocpd database gives to a GPU's metrics, such as its
//! temperature or its memory use.

/// A unit of rocpd's that differs from the one in a run.
#[derive(Clone, Copy)]
struct Conversion {
    rocpd_unit: &'static str,
    run_unit: &'static str,
    /// The size of rocpd's unit, in the run's.
    factor: f64,
}

const KILOBYTES: Conversion = Conversion {
    rocpd_unit: "KB",
    run_unit: "B",
    factor: 1e3,
};
const MEGABYTES: Conversion = Conversion {
    rocpd_unit: "MB",
    run_unit: "B",
    factor: 1e6,
};
const MEGABYTES_A_SECOND: Conversion = Conversion {
    rocpd_unit: "MB/s",
    run_unit: "B/s",
    factor: 1e6,
};

struct Metric {
    /// The start of the counter's name in a run. The number of an engine or a link may follow.
    prefix: &'static str,
    symbol: &'static str,
    conversion: Option<Conversion>,
}

const fn metric(
    prefix: &'static str,
    symbol: &'static str,
    conversion: Option<Conversion>,
) -> Metric {
    Metric {
        prefix,
        symbol,
        conversion,
    }
}

const METRICS: [Metric; 16] = [
    metric("device_busy_gfx", "GFX Busy", None),
    metric("device_busy_umc", "UMC Busy", None),
    metric("device_busy_mm", "MM Busy", None),
    metric("device_temp", "Temp", None),
    metric("device_power", "Pow", None),
    metric("device_memory_usage", "MemUsg", Some(MEGABYTES)),
    metric("device_vcn_activity", "VcnAct", None),
    metric("device_jpeg_activity", "JpegAct", None),
    metric("device_xgmi_link_width", "XgmiLinkWidth", None),
    metric("device_xgmi_link_speed", "XgmiLinkSpeed", None),
    metric("device_xgmi_read_data", "XgmiRead", Some(KILOBYTES)),
    metric("device_xgmi_write_data", "XgmiWrite", Some(KILOBYTES)),
    metric("device_pcie_link_width", "PcieLinkWidth", None),
    metric("device_pcie_link_speed", "PcieLinkSpeed", None),
    metric("device_pcie_bandwidth_acc", "PcieBwAcc", Some(MEGABYTES)),
    metric(
        "device_pcie_bandwidth_inst",
        "PcieBwInst",
        Some(MEGABYTES_A_SECOND),
    ),
];

/// The unit that a counter has on the other side of an export or an import.
#[derive(Debug, PartialEq)]
pub struct ConvertedUnit<'a> {
    /// The unit's name.
    pub name: &'a str,
    /// The size of rocpd's unit, in the run's. An export divides by it, and an import multiplies.
    pub factor: f64,
}

fn find(counter: &str) -> Option<&'static Metric> {
    METRICS
        .iter()
        .find(|metric| counter.starts_with(metric.prefix))
}

/// The symbol in rocpd of the counter with this name.
pub fn rocpd_symbol(counter: &str) -> String {
    match find(counter) {
        Some(metric) => format!("{}{}", metric.symbol, &counter[metric.prefix.len()..]),
        None => counter.into(),
    }
}

/// The unit in rocpd of a counter that a run has in `unit`.
pub fn rocpd_unit<'a>(counter: &str, unit: &'a str) -> ConvertedUnit<'a> {
    match find(counter).and_then(|metric| metric.conversion) {
        Some(conversion) => ConvertedUnit {
            name: conversion.rocpd_unit,
            factor: conversion.factor,
        },
        None => ConvertedUnit {
            name: unit,
            factor: 1.0,
        },
    }
}

/// The unit in a run of a counter that rocpd has in `unit`.
pub fn run_unit<'a>(counter: &str, unit: &'a str) -> ConvertedUnit<'a> {
    match find(counter).and_then(|metric| metric.conversion) {
        Some(conversion) => ConvertedUnit {
            name: conversion.run_unit,
            factor: conversion.factor,
        },
        None => ConvertedUnit {
            name: unit,
            factor: 1.0,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_keeps_the_number_of_its_engine() {
        assert_eq!(rocpd_symbol("device_vcn_activity_3"), "VcnAct_3");
        assert_eq!(rocpd_symbol("page_faults"), "page_faults");
    }

    #[test]
    fn bytes_go_out_as_megabytes_and_come_back() {
        let exported = rocpd_unit("device_memory_usage", "B");
        assert_eq!((exported.name, exported.factor), ("MB", 1e6));
        let imported = run_unit("device_memory_usage", "MB");
        assert_eq!((imported.name, imported.factor), ("B", 1e6));
        assert_eq!(run_unit("device_power", "W").name, "W");
    }
}
