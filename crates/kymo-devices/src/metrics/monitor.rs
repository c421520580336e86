//! Polls the GPUs that the program uses. It has a thread of its own, as a driver can be slow.

mod amdgpu;
mod events;
mod nvml;
mod readings;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use amdgpu::topology;
use kymo_store::{Counter, Device, DeviceId, PartWriter};
use nvml_wrapper::Nvml;
use readings::Metric;
use rustc_hash::{FxHashMap, FxHashSet};

pub use events::{DeviceEvent, DeviceQueue};
use kymo_linux::claim::Claim;
use kymo_linux::clock;

/// PCIe's counters have 32 bits, which a fast link runs through in 70 ms.
const TICK: Duration = Duration::from_millis(25);
const TICKS_A_READING: u64 = 4;
/// For the metrics that keep the driver busy for milliseconds.
const TICKS_A_SLOW_READING: u64 = 40;
const LAST_READING_PATIENCE: Duration = Duration::from_millis(500);

trait Card {
    /// The word that exports use for the source of its metrics.
    fn category(&self) -> &'static str;
    /// Call it at each tick. Returns a gap, if there is one.
    fn follow(&mut self) -> Option<String>;
    fn read(&mut self, with_slow: bool) -> Vec<Metric>;
}

pub struct Monitor {
    mailbox: DeviceQueue,
    launch: Option<u64>,
    watched: Vec<DeviceId>,
    claims: Vec<Claim>,
    /// The way to the thread, and a channel that closes when that is done.
    thread: Option<(Sender<Order>, Receiver<()>)>,
}

enum Source {
    /// With the UUID.
    Nvml(String),
    Sysfs(PathBuf),
}

type Order = (DeviceId, Source);

impl Monitor {
    pub fn new(mailbox: DeviceQueue, launch: Option<u64>) -> Self {
        Self {
            mailbox,
            launch,
            watched: Vec::new(),
            claims: Vec::new(),
            thread: None,
        }
    }

    /// Polls the AMD GPUs that a process may use. Their files are there whether it has a runtime or not.
    pub fn watch_amd(&mut self, variable: impl Fn(&str) -> Option<String>, part: &mut PartWriter) {
        let mut cards = FxHashSet::default();
        for gpu in topology::visible(topology::all(), variable)
            .into_iter()
            .filter(|it| cards.insert(it.folder.clone()))
        {
            let name = gpu.device.uuid.clone();
            self.order(part.device(gpu.device), &name, Source::Sysfs(gpu.folder));
        }
    }

    /// Hears that a process uses a device.
    pub fn watch(&mut self, id: DeviceId, device: &Device) {
        if device.vendor != Device::AMD {
            self.order(id, &device.uuid, Source::Nvml(device.uuid.clone()));
        } else if !self.watched.contains(&id)
            && let Some(gpu) = topology::all()
                .into_iter()
                .find(|it| it.device.uuid == device.uuid)
        {
            self.order(id, &device.uuid, Source::Sysfs(gpu.folder));
        }
    }

    /// A device is polled once, however many processes and ranks use it.
    fn order(&mut self, id: DeviceId, name: &str, source: Source) {
        if self.watched.contains(&id) {
            return;
        }
        self.watched.push(id);
        let Some(claim) = Claim::of(name, self.launch) else {
            return;
        };
        self.claims.push(claim);
        let (orders, _) = self.thread.get_or_insert_with(|| {
            let ((orders, inbox), (alive, done), mailbox) =
                (mpsc::channel(), mpsc::channel(), self.mailbox.clone());
            let work = move || poll(&inbox, &mailbox, alive);
            if let Err(error) = std::thread::Builder::new()
                .name("kymo-devices".into())
                .spawn(work)
            {
                self.mailbox.push(DeviceEvent::Gap(format!(
                    "GPU metrics are not recorded: {error}. Check the limits (ulimit -a)"
                )));
            }
            (orders, done)
        });
        let _ = orders.send((id, source));
    }

    /// Returns once the last readings have been posted, or the driver has taken too long.
    pub fn finish(&mut self) {
        if let Some((orders, done)) = self.thread.take() {
            drop(orders);
            let _ = done.recv_timeout(LAST_READING_PATIENCE);
        }
    }
}

fn unavailable(cause: &dyn std::fmt::Display) -> String {
    format!(
        "GPU metrics are not recorded: {cause}. Check that nvidia-smi works; in a container, add \
         `utility` to NVIDIA_DRIVER_CAPABILITIES"
    )
}

fn open<'a>(
    source: Source,
    nvml: &'a OnceCell<Result<Nvml, String>>,
) -> Result<Box<dyn Card + 'a>, String> {
    Ok(match source {
        Source::Sysfs(folder) => Box::new(amdgpu::Card::new(folder)),
        Source::Nvml(uuid) => {
            let nvml = nvml
                .get_or_init(|| Nvml::init().map_err(|error| unavailable(&error)))
                .as_ref()?;
            Box::new(
                nvml::Card::find(nvml, &uuid)
                    .map_err(|error| unavailable(&format_args!("{uuid}: {error}")))?,
            )
        }
    })
}

fn poll(inbox: &Receiver<Order>, mailbox: &DeviceQueue, alive: Sender<()>) {
    let nvml = OnceCell::new();
    // No one waits for the library to shut down.
    let _alive = alive;
    let (mut cards, mut counters) = (Vec::new(), FxHashMap::<String, Arc<Counter>>::default());
    let (mut due, mut gaps) = (Instant::now(), FxHashSet::default());
    let mut gap = |text: String| {
        gaps.insert(text.clone())
            .then(|| mailbox.push(DeviceEvent::Gap(text)))
    };
    for tick in 0.. {
        let is_last = match inbox.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok((id, source)) => {
                cards.extend(open(source, &nvml).map_err(&mut gap).map(|card| (id, card)));
                false
            }
            Err(error) => error == RecvTimeoutError::Disconnected,
        };
        due = Instant::now() + TICK;
        for (id, card) in &mut cards {
            card.follow().and_then(&mut gap);
            if is_last || tick % TICKS_A_READING == 0 && !mailbox.is_full() {
                let (metrics, time) = (
                    card.read(is_last || tick % TICKS_A_SLOW_READING == 0),
                    clock::now(),
                );
                let tell = |Metric {
                                name,
                                unit,
                                is_total,
                                value,
                            }| {
                    let counter = counters.entry(name).or_insert_with_key(|name| {
                        Counter {
                            name: name.clone(),
                            unit: unit.into(),
                            category: card.category().into(),
                            is_total,
                        }
                        .into()
                    });
                    DeviceEvent::Reading {
                        counter: counter.clone(),
                        device: *id,
                        time,
                        value,
                    }
                };
                mailbox.append(&mut metrics.into_iter().map(tell).collect());
            }
        }
        if is_last {
            return cards
                .iter_mut()
                .for_each(|(_, card)| _ = card.follow().and_then(&mut gap));
        }
    }
}

/// The names of the metrics that this machine's GPUs have. `None` if that cannot be told.
pub fn offered_metrics() -> Option<Vec<String>> {
    let (nvml, mut cards) = (Nvml::init().ok(), Vec::<Box<dyn Card>>::new());
    if let Some(nvml) = &nvml {
        for index in 0..nvml.device_count().ok()? {
            cards.push(Box::new(nvml::Card::new(nvml.device_by_index(index).ok()?)));
        }
    }
    cards.extend(
        topology::all()
            .into_iter()
            .map(|it| Box::new(amdgpu::Card::new(it.folder)) as _),
    );
    let is_known = nvml.is_some() || !cards.is_empty();
    is_known.then(|| {
        cards
            .iter_mut()
            .flat_map(|it| it.read(true))
            .map(|it| it.name)
            .collect()
    })
}

pub fn amd_gpus() -> Vec<Device> {
    topology::all().into_iter().map(|it| it.device).collect()
}
