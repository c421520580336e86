//! The metrics of one NVIDIA GPU. What it does not support is left out.

use std::time::Instant;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::field_id::*;
use nvml_wrapper_sys::bindings::{
    nvmlFieldValue_t, nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT,
};

use super::TICK;
use super::readings::{Metric, Metrics, Sums};

/// In GT/s, from the first generation on.
const PCIE_SPEEDS: [f64; 6] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0];
const MAX_LINKS: u64 = 64;
const CLOCKS: [(&str, Clock); 2] = [
    ("device_clock_gfx", Clock::SM),
    ("device_clock_memory", Clock::Memory),
];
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

pub struct Card<'a> {
    /// What the program uses: the card, or one of its MIG instances.
    instance: Device<'a>,
    card: Device<'a>,
    links: Vec<u32>,
    traffic: Option<Traffic>,
    sums: Sums,
}

/// PCIe's bytes, received and sent.
struct Traffic {
    counts: [u64; 2],
    seen_at: Instant,
    /// In the busier direction, between the last two looks.
    bytes_a_second: f64,
    unreported: [u64; 2],
    reported_at: Instant,
}

impl<'a> Card<'a> {
    /// A MIG instance's UUID is stored with a card's prefix, as CUPTI's records have none.
    pub fn find(nvml: &'a Nvml, uuid: &str) -> Result<Self, NvmlError> {
        let as_instance = |_| nvml.device_by_uuid(uuid.replacen("GPU-", "MIG-", 1));
        nvml.device_by_uuid(uuid)
            .or_else(as_instance)
            .map(Self::new)
    }

    pub fn new(instance: Device<'a>) -> Self {
        // SAFETY: the handle is that of a device of the same library.
        let card = instance
            .mig_parent_device()
            .unwrap_or_else(|_| unsafe { Device::new(instance.handle(), instance.nvml()) });
        let mut found = Self {
            instance,
            card,
            links: Vec::new(),
            traffic: None,
            sums: Sums::default(),
        };
        let links = found
            .field(NVML_FI_DEV_NVLINK_LINK_COUNT)
            .unwrap_or(0)
            .min(MAX_LINKS) as u32;
        found.links = (0..links)
            .filter(|it| {
                found
                    .card
                    .link_wrapper_for(*it)
                    .is_active()
                    .unwrap_or(false)
            })
            .collect();
        found.follow_traffic();
        found
    }

    fn field(&self, id: u32) -> Option<u64> {
        self.fields(&[(id, 0)]).pop()?
    }

    /// By id and link. The wrapper's own call cannot name a link.
    fn fields(&self, wanted: &[(u32, u32)]) -> Vec<Option<u64>> {
        // SAFETY: zeroed values are valid, NVML fills as many as it is told, and the type that it
        // names says which member of the union it has set.
        unsafe {
            let ask = |&(id, link)| nvmlFieldValue_t {
                fieldId: id,
                scopeId: link,
                ..std::mem::zeroed()
            };
            let mut values = Vec::from_iter(wanted.iter().map(ask));
            let call = self.card.nvml().lib().nvmlDeviceGetFieldValues.as_ref();
            let is_read = !wanted.is_empty()
                && call.is_ok_and(|call| {
                    call(self.card.handle(), values.len() as i32, values.as_mut_ptr()) == 0
                });
            let number = |it: &nvmlFieldValue_t| match it.valueType
                == nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT
            {
                true => it.value.uiVal.into(),
                false => it.value.ullVal,
            };
            values
                .iter()
                .map(|it| (is_read && it.nvmlReturn == 0).then(|| number(it)))
                .collect()
        }
    }

    /// Call it often. Says whether the counters may have gone round unseen.
    fn follow_traffic(&mut self) -> bool {
        let [Some(received), Some(sent)] = self.fields(&[
            (NVML_FI_DEV_PCIE_COUNT_RX_BYTES, 0),
            (NVML_FI_DEV_PCIE_COUNT_TX_BYTES, 0),
        ])[..] else {
            return false;
        };
        let (counts, now) = ([received, sent], Instant::now());
        let it = self.traffic.get_or_insert(Traffic {
            counts,
            seen_at: now,
            bytes_a_second: 0.0,
            unreported: [0; 2],
            reported_at: now,
        });
        let more = [0, 1].map(|way| {
            counts[way]
                .checked_sub(it.counts[way])
                .unwrap_or((counts[way].wrapping_sub(it.counts[way]) as u32).into())
        });
        let seconds = (now - it.seen_at).max(TICK).as_secs_f64();
        let is_late = it.bytes_a_second * seconds > u32::MAX.into();
        it.unreported = [0, 1].map(|way| it.unreported[way].saturating_add(more[way]));
        (it.counts, it.seen_at, it.bytes_a_second) =
            (counts, now, more[0].max(more[1]) as f64 / seconds);
        is_late
    }

    fn jpeg_activity(&self) -> Option<u32> {
        let (mut percent, mut period, call) = (
            0,
            0,
            self.card
                .nvml()
                .lib()
                .nvmlDeviceGetJpgUtilization
                .as_ref()
                .ok()?,
        );
        // SAFETY: it fills only these two.
        (unsafe { call(self.card.handle(), &mut percent, &mut period) } == 0).then_some(percent)
    }

    fn read_pcie(&mut self, all: &mut Metrics) {
        let speed = |generation: u32| {
            PCIE_SPEEDS
                .get(generation.checked_sub(1)? as usize)
                .copied()
        };
        all.level(
            "device_pcie_link_width",
            "",
            self.card.current_pcie_link_width().ok(),
        );
        all.level(
            "device_pcie_link_speed",
            "GT/s",
            self.card.current_pcie_link_gen().ok().and_then(speed),
        );
        let Some(it) = &mut self.traffic else { return };
        let [received, sent] = std::mem::take(&mut it.unreported).map(|it| it as f64);
        let seconds =
            (it.seen_at - std::mem::replace(&mut it.reported_at, it.seen_at)).as_secs_f64();
        all.increase("device_pcie_rx_bytes".into(), "B", received);
        all.increase("device_pcie_tx_bytes".into(), "B", sent);
        all.increase("device_pcie_bandwidth_acc".into(), "B", received + sent);
        all.level(
            "device_pcie_bandwidth_inst",
            "B/s",
            (seconds > 0.0).then(|| ((received + sent) / seconds).round()),
        );
    }

    fn read_links(&mut self, all: &mut Metrics) {
        let Some(first) = self.links.first() else {
            return;
        };
        let speeds = self.fields(&[
            (NVML_FI_DEV_NVLINK_GET_SPEED, *first),
            (NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, 0),
        ]);
        all.level("device_xgmi_link_width", "", Some(self.links.len() as f64));
        all.level(
            "device_xgmi_link_speed",
            "GT/s",
            speeds
                .into_iter()
                .flatten()
                .next()
                .map(|megabytes| megabytes as f64 * 8e-3),
        );
        for (way, id) in [
            ("read", NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX),
            ("write", NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX),
        ] {
            let wanted = Vec::from_iter(self.links.iter().map(|link| (id, *link)));
            for ((_, link), kibibytes) in wanted.iter().zip(self.fields(&wanted)) {
                kibibytes.into_iter().for_each(|it| {
                    all.sum(
                        format!("device_xgmi_{way}_data_{link}"),
                        "B",
                        it as f64 * 1024.0,
                        &mut self.sums,
                    )
                });
            }
        }
    }
}

impl super::Card for Card<'_> {
    fn category(&self) -> &'static str {
        "nvml"
    }

    fn follow(&mut self) -> Option<String> {
        self.follow_traffic().then(|| "Some PCIe traffic may be uncounted, as the GPU was polled too late. Leave the recorder a free CPU".into())
    }

    fn read(&mut self, with_slow: bool) -> Vec<Metric> {
        let (mut all, card) = (Metrics::default(), &self.card);
        let busy = card.utilization_rates().ok();
        all.level("device_busy_gfx", "%", busy.as_ref().map(|it| it.gpu));
        all.level("device_busy_umc", "%", busy.map(|it| it.memory));
        all.level(
            "device_memory_usage",
            "B",
            self.instance.memory_info().ok().map(|it| it.used as f64),
        );
        all.level(
            "device_power",
            "W",
            card.power_usage().ok().map(|it| f64::from(it) / 1e3),
        );
        all.level(
            "device_temp",
            "°C",
            card.temperature(TemperatureSensor::Gpu).ok(),
        );
        for (name, clock) in CLOCKS {
            all.level(
                name,
                "Hz",
                card.clock_info(clock).ok().map(|it| f64::from(it) * 1e6),
            );
        }
        let reasons = card.current_throttle_reasons().ok();
        for (name, bits) in THROTTLES {
            all.level(name, "", reasons.map(|it| u8::from(it.intersects(bits))));
        }
        let video = [card.decoder_utilization(), card.encoder_utilization()]
            .map(|it| it.ok().map(|it| it.utilization));
        all.level("device_vcn_activity_0", "%", video[0]);
        all.level("device_vcn_activity_1", "%", video[1]);
        all.level("device_busy_mm", "%", video[0].max(video[1]));
        all.level("device_jpeg_activity_0", "%", self.jpeg_activity());
        if let Some(millijoules) = with_slow
            .then(|| card.total_energy_consumption().ok())
            .flatten()
        {
            all.sum(
                "device_energy".into(),
                "J",
                millijoules as f64 / 1e3,
                &mut self.sums,
            );
        }
        self.read_pcie(&mut all);
        self.read_links(&mut all);
        all.0
    }
}
