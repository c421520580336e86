//! The thread that polls GPU metrics. It is apart from the recorder's others, as a driver can take
//! many milliseconds to answer.

use std::cell::OnceCell;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Instant;

use kymo_linux::{clock, host};
use kymo_store::{Counter, DeviceId, Gap, Nanos};
use nvml_wrapper::Nvml;
use rustc_hash::{FxHashMap, FxHashSet};

use super::amdgpu::card::AmdCard;
use super::card::{Card, TICK};
use super::events::{DeviceEvent, DeviceQueue};
use super::nvml::NvidiaCard;

/// Metrics are read ten times a second.
const TICKS_PER_READING: u64 = 4;
/// Those that keep the driver busy for milliseconds are read once a second.
const TICKS_PER_SLOW_READING: u64 = 40;

/// How a card is found.
pub enum CardAddress {
    /// By its UUID, through NVML.
    Nvidia(String),
    /// By its folder in sysfs.
    Amd(PathBuf),
}

/// Asks the thread to poll one more card.
pub struct WatchRequest {
    /// The id under which the card's readings are stored.
    pub device: DeviceId,
    pub address: CardAddress,
}

/// Polls each requested card until `requests` closes, and drops `alive` after the last readings.
pub fn run(requests: &Receiver<WatchRequest>, queue: &DeviceQueue, alive: Sender<()>) {
    let nvml = OnceCell::new();
    // Locals are dropped in reverse order, so nobody waits for NVML to shut down.
    let _alive = alive;
    let mut cards = Vec::new();
    let mut publisher = Publisher {
        queue,
        counters: FxHashMap::default(),
        posted_gaps: FxHashSet::default(),
    };
    let mut next_tick = Instant::now();
    for tick in 0.. {
        let wait = next_tick.saturating_duration_since(Instant::now());
        let request = requests.recv_timeout(wait);
        let is_last = matches!(request, Err(RecvTimeoutError::Disconnected));
        if let Ok(WatchRequest { device, address }) = request {
            match open(address, &nvml) {
                Ok(card) => cards.push((device, card)),
                Err(gap) => publisher.post_gap(gap),
            }
        }
        next_tick = Instant::now() + TICK;
        for (device, card) in &mut cards {
            publisher.tick(card.as_mut());
            if is_last || (tick % TICKS_PER_READING == 0 && !queue.is_full()) {
                let with_slow = is_last || tick % TICKS_PER_SLOW_READING == 0;
                publisher.post_reading(*device, card.as_mut(), with_slow);
            }
        }
        if is_last {
            break;
        }
    }
    // The last reading may have left a gap to report.
    for (_, card) in &mut cards {
        publisher.tick(card.as_mut());
    }
}

/// Opens a card, or returns a gap. NVML is loaded for the first of NVIDIA's.
fn open(
    address: CardAddress,
    nvml: &OnceCell<Result<Nvml, Gap>>,
) -> Result<Box<dyn Card + '_>, Gap> {
    match address {
        CardAddress::Amd(folder) => Ok(Box::new(AmdCard::new(&host::sysfs(), folder))),
        CardAddress::Nvidia(uuid) => {
            let nvml = nvml
                .get_or_init(|| Nvml::init().map_err(nvml_gap))
                .as_ref()
                .map_err(Gap::clone)?;
            match NvidiaCard::find(nvml, &uuid) {
                Ok(card) => Ok(Box::new(card)),
                Err(error) => Err(nvml_gap(format_args!("{uuid}: {error}"))),
            }
        }
    }
}

fn nvml_gap(cause: impl Display) -> Gap {
    let text = format!(
        "GPU metrics are not recorded: {cause}. Check that nvidia-smi works; in a container, add \
         `utility` to NVIDIA_DRIVER_CAPABILITIES"
    );
    Gap::new("nvml_unavailable", text)
}

/// Turns what cards say into events on the recorder's queue.
struct Publisher<'a> {
    queue: &'a DeviceQueue,
    /// The description of each metric by its name, which all of its readings share.
    counters: FxHashMap<String, Arc<Counter>>,
    posted_gaps: FxHashSet<Gap>,
}

impl Publisher<'_> {
    /// Posts a gap, unless the same one has been posted before.
    fn post_gap(&mut self, gap: Gap) {
        if self.posted_gaps.insert(gap.clone()) {
            self.queue.push(DeviceEvent::Gap(gap));
        }
    }

    fn tick(&mut self, card: &mut dyn Card) {
        if let Some(gap) = card.tick() {
            self.post_gap(gap);
        }
    }

    fn post_reading(&mut self, device: DeviceId, card: &mut dyn Card, with_slow: bool) {
        let metrics = card.read(with_slow);
        let time = Nanos(clock::now());
        let mut events = Vec::with_capacity(metrics.len());
        for metric in metrics {
            let counter = self.counters.entry(metric.name).or_insert_with_key(|name| {
                Arc::new(Counter {
                    name: name.clone(),
                    unit: metric.unit.into(),
                    category: card.category().into(),
                    is_total: metric.is_total,
                })
            });
            events.push(DeviceEvent::Reading {
                counter: counter.clone(),
                device,
                time,
                value: metric.value,
            });
        }
        self.queue.append(&mut events);
    }
}
