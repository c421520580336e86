//! Reads the metrics of one NVIDIA GPU through NVML, the library behind `nvidia-smi`.
//!
//! Whatever the GPU does not support is left out. Metrics are named as AMD's tools name theirs, so
//! NVLink goes by `xgmi`, the memory controller by `umc`, and the video engines by `vcn`.

use std::time::Instant;

use kymo_store::Gap;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::field_id::*;
use nvml_wrapper_sys::bindings::{
    nvmlFieldValue_t, nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT,
};

use super::card::Card;
use super::pcie_traffic::{PcieBytes, PcieTraffic};
use super::readings::{Metric, MetricList, RunningSums};

/// The speed of each generation of PCIe in GT/s, from the first on.
const PCIE_SPEEDS: [f64; 6] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0];
/// More NVLinks than any GPU has.
const MAX_LINKS: u64 = 64;
const CLOCKS: [(&str, Clock); 2] = [
    ("device_clock_gfx", Clock::SM),
    ("device_clock_memory", Clock::Memory),
];
/// Each metric that is 1 while the GPU is slowed down for one of these reasons.
const THROTTLES: [(&str, ThrottleReasons); 3] = [
    (
        "device_throttle_power",
        ThrottleReasons::SW_POWER_CAP.union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN),
    ),
    (
        "device_throttle_thermal",
        ThrottleReasons::SW_THERMAL_SLOWDOWN.union(ThrottleReasons::HW_THERMAL_SLOWDOWN),
    ),
    (
        "device_throttle_other",
        ThrottleReasons::HW_SLOWDOWN.union(ThrottleReasons::SYNC_BOOST),
    ),
];

/// An NVIDIA GPU that is being polled.
pub struct NvidiaCard<'a> {
    /// What the program uses: the whole card, or a MIG instance, which is a slice of it.
    instance: Device<'a>,
    /// The whole card, to which all metrics but the memory in use belong.
    card: Device<'a>,
    active_links: Vec<u32>,
    /// `None` until the card has given its PCIe counters.
    traffic: Option<PcieTraffic>,
    sums: RunningSums,
}

/// Names one of the values that `nvmlDeviceGetFieldValues` gives.
#[derive(Clone, Copy)]
struct FieldQuery {
    id: u32,
    /// The NVLink that is meant, for a field that each link has.
    link: u32,
}

impl FieldQuery {
    fn of_card(id: u32) -> Self {
        Self { id, link: 0 }
    }
}

impl<'a> NvidiaCard<'a> {
    /// Opens the card or the MIG instance with this UUID. A run stores both with the prefix `GPU-`,
    /// as CUPTI's records have none.
    pub fn find(nvml: &'a Nvml, uuid: &str) -> Result<Self, NvmlError> {
        let as_instance = |_| nvml.device_by_uuid(uuid.replacen("GPU-", "MIG-", 1));
        let device = nvml.device_by_uuid(uuid).or_else(as_instance)?;
        Ok(Self::new(device))
    }

    /// Starts following a card or a MIG instance.
    pub fn new(instance: Device<'a>) -> Self {
        let card = instance.mig_parent_device().unwrap_or_else(|_| {
            // SAFETY: the handle is that of a device of the same library.
            unsafe { Device::new(instance.handle(), instance.nvml()) }
        });
        let mut this = Self {
            instance,
            card,
            active_links: Vec::new(),
            traffic: None,
            sums: RunningSums::default(),
        };
        let link_count = this.fields(&[FieldQuery::of_card(NVML_FI_DEV_NVLINK_LINK_COUNT)])[0];
        for link in 0..link_count.unwrap_or(0).min(MAX_LINKS) as u32 {
            if this
                .card
                .link_wrapper_for(link)
                .is_active()
                .unwrap_or(false)
            {
                this.active_links.push(link);
            }
        }
        this.observe_traffic();
        this
    }

    /// The value of each of `queries`, of which there is at least one. The wrapper has such a call
    /// too, but that cannot name a link.
    fn fields(&self, queries: &[FieldQuery]) -> Vec<Option<u64>> {
        let mut values = Vec::from_iter(queries.iter().map(|query| nvmlFieldValue_t {
            fieldId: query.id,
            scopeId: query.link,
            // SAFETY: the struct holds only numbers, so zeros are valid.
            ..unsafe { std::mem::zeroed() }
        }));
        let is_read = match &self.card.nvml().lib().nvmlDeviceGetFieldValues {
            // SAFETY: NVML fills as many values as it is told.
            Ok(read) => unsafe {
                read(self.card.handle(), values.len() as i32, values.as_mut_ptr()) == 0
            },
            Err(_) => false,
        };
        let number = |field: &nvmlFieldValue_t| {
            if !is_read || field.nvmlReturn != 0 {
                return None;
            }
            let is_narrow = field.valueType == nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
            // SAFETY: the type that NVML names says which member of the union it has set.
            Some(unsafe {
                if is_narrow {
                    field.value.uiVal.into()
                } else {
                    field.value.ullVal
                }
            })
        };
        values.iter().map(number).collect()
    }

    /// Looks at the PCIe counters, and returns whether they may have gone round unseen.
    fn observe_traffic(&mut self) -> bool {
        let ids = [
            NVML_FI_DEV_PCIE_COUNT_RX_BYTES,
            NVML_FI_DEV_PCIE_COUNT_TX_BYTES,
        ];
        let [Some(received), Some(sent)] = self.fields(&ids.map(FieldQuery::of_card))[..] else {
            return false;
        };
        let counters = PcieBytes { received, sent };
        let now = Instant::now();
        let traffic = self.traffic.get_or_insert(PcieTraffic::new(counters, now));
        traffic.observe(counters, now)
    }

    fn read_load_and_power(&self, list: &mut MetricList) {
        let card = &self.card;
        if let Ok(busy) = card.utilization_rates() {
            list.add_level("device_busy_gfx", "%", Some(busy.gpu));
            list.add_level("device_busy_umc", "%", Some(busy.memory));
        }
        let memory = self.instance.memory_info().ok();
        list.add_level(
            "device_memory_usage",
            "B",
            memory.map(|memory| memory.used as f64),
        );
        let watts = card
            .power_usage()
            .map(|milliwatts| f64::from(milliwatts) / 1e3);
        list.add_level("device_power", "W", watts.ok());
        list.add_level(
            "device_temp",
            "°C",
            card.temperature(TemperatureSensor::Gpu).ok(),
        );
        for (name, clock) in CLOCKS {
            let hertz = card
                .clock_info(clock)
                .map(|megahertz| f64::from(megahertz) * 1e6);
            list.add_level(name, "Hz", hertz.ok());
        }
        if let Ok(reasons) = card.current_throttle_reasons() {
            for (name, wanted) in THROTTLES {
                list.add_level(name, "", Some(u8::from(reasons.intersects(wanted))));
            }
        }
    }

    fn read_media_engines(&self, list: &mut MetricList) {
        let decoder = self
            .card
            .decoder_utilization()
            .ok()
            .map(|info| info.utilization);
        let encoder = self
            .card
            .encoder_utilization()
            .ok()
            .map(|info| info.utilization);
        list.add_level("device_vcn_activity_0", "%", decoder);
        list.add_level("device_vcn_activity_1", "%", encoder);
        list.add_level("device_busy_mm", "%", decoder.max(encoder));
        list.add_level("device_jpeg_activity_0", "%", self.jpeg_percent());
    }

    /// How busy the JPEG decoder is, which the wrapper has no call for.
    fn jpeg_percent(&self) -> Option<u32> {
        let read = self
            .card
            .nvml()
            .lib()
            .nvmlDeviceGetJpgUtilization
            .as_ref()
            .ok()?;
        let mut percent = 0;
        let mut period = 0;
        // SAFETY: the function fills only these two numbers.
        let status = unsafe { read(self.card.handle(), &mut percent, &mut period) };
        (status == 0).then_some(percent)
    }

    fn read_pcie(&mut self, list: &mut MetricList) {
        let width = self.card.current_pcie_link_width().ok();
        list.add_level("device_pcie_link_width", "", width);
        if let Ok(generation @ 1..) = self.card.current_pcie_link_gen() {
            let speed = PCIE_SPEEDS.get(generation as usize - 1).copied();
            list.add_level("device_pcie_link_speed", "GT/s", speed);
        }
        let Some(traffic) = &mut self.traffic else {
            return;
        };
        let (bytes, seconds) = traffic.report();
        let both = bytes.received as f64 + bytes.sent as f64;
        list.add_increase("device_pcie_rx_bytes", "B", bytes.received as f64);
        list.add_increase("device_pcie_tx_bytes", "B", bytes.sent as f64);
        list.add_increase("device_pcie_bandwidth_acc", "B", both);
        if seconds > 0.0 {
            list.add_level(
                "device_pcie_bandwidth_inst",
                "B/s",
                Some((both / seconds).round()),
            );
        }
    }

    fn read_nvlinks(&mut self, list: &mut MetricList) {
        let Some(&first_link) = self.active_links.first() else {
            return;
        };
        // A GPU gives the speed in one of these two fields, in megabytes a second.
        let speeds = self.fields(&[
            FieldQuery {
                id: NVML_FI_DEV_NVLINK_GET_SPEED,
                link: first_link,
            },
            FieldQuery::of_card(NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON),
        ]);
        let gigabits = speeds[0]
            .or(speeds[1])
            .map(|megabytes| megabytes as f64 * 8e-3);
        list.add_level(
            "device_xgmi_link_width",
            "",
            Some(self.active_links.len() as f64),
        );
        list.add_level("device_xgmi_link_speed", "GT/s", gigabits);

        for (direction, id) in [
            ("read", NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX),
            ("write", NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX),
        ] {
            let queries = Vec::from_iter(
                self.active_links
                    .iter()
                    .map(|&link| FieldQuery { id, link }),
            );
            for (query, kibibytes) in queries.iter().zip(self.fields(&queries)) {
                if let Some(kibibytes) = kibibytes {
                    let name = format!("device_xgmi_{direction}_data_{}", query.link);
                    list.add_running_sum(&name, "B", kibibytes as f64 * 1024.0, &mut self.sums);
                }
            }
        }
    }
}

impl Card for NvidiaCard<'_> {
    fn category(&self) -> &'static str {
        "nvml"
    }

    fn tick(&mut self) -> Option<Gap> {
        const GAP: &str = "Some PCIe traffic may be uncounted, as the GPU was polled too late. \
                           Leave the recorder a free CPU";
        self.observe_traffic()
            .then(|| Gap::new("pcie_traffic_uncounted", GAP))
    }

    fn read(&mut self, with_slow: bool) -> Vec<Metric> {
        let mut list = MetricList::default();
        self.read_load_and_power(&mut list);
        self.read_media_engines(&mut list);
        if with_slow && let Ok(millijoules) = self.card.total_energy_consumption() {
            list.add_running_sum(
                "device_energy",
                "J",
                millijoules as f64 / 1e3,
                &mut self.sums,
            );
        }
        self.read_pcie(&mut list);
        self.read_nvlinks(&mut list);
        list.metrics
    }
}
