//! Polls the GPUs that the program uses. It has a thread of its own, as a driver can be slow.

mod nvml;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use kymo_store::{Counter, DeviceId};
use nvml::Card;
use nvml_wrapper::Nvml;
use rustc_hash::FxHashMap;

use crate::clock;
use crate::job::Claim;
use crate::news::{Mailbox, News, Subject};

/// PCIe's counters have 32 bits, which a fast link runs through in 70 ms.
const TICK: Duration = Duration::from_millis(25);
const TICKS_A_READING: u64 = 4;
/// For the metrics that keep the driver busy for milliseconds.
const TICKS_A_SLOW_READING: u64 = 40;
const LAST_READING_PATIENCE: Duration = Duration::from_millis(500);

/// One value, for a total its increase.
struct Metric {
    name: String,
    unit: &'static str,
    is_total: bool,
    value: f64,
}

pub struct Monitor {
    mailbox: Mailbox,
    launch: Option<u64>,
    watched: Vec<DeviceId>,
    claims: Vec<Claim>,
    /// The way to the thread, and a channel that closes when that is done.
    thread: Option<(Sender<Order>, Receiver<()>)>,
}

/// With the UUID.
type Order = (DeviceId, String);

impl Monitor {
    pub fn new(mailbox: Mailbox, launch: Option<u64>) -> Self {
        Self { mailbox, launch, watched: Vec::new(), claims: Vec::new(), thread: None }
    }

    /// A device is polled once, however many processes and ranks use it.
    pub fn watch(&mut self, id: DeviceId, uuid: &str) {
        if self.watched.contains(&id) {
            return;
        }
        self.watched.push(id);
        let Some(claim) = Claim::of(uuid, self.launch) else { return };
        self.claims.push(claim);
        let (orders, _) = self.thread.get_or_insert_with(|| {
            let ((orders, inbox), (alive, done), mailbox) =
                (mpsc::channel(), mpsc::channel(), self.mailbox.clone());
            let work = move || match Nvml::init() {
                Ok(nvml) => poll(&nvml, &inbox, &mailbox, alive),
                Err(error) => mailbox.gap(unavailable(&error)),
            };
            if let Err(error) = std::thread::Builder::new().name("kymo-devices".into()).spawn(work)
            {
                self.mailbox.gap(unavailable(&error));
            }
            (orders, done)
        });
        let _ = orders.send((id, uuid.into()));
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

fn poll(nvml: &Nvml, inbox: &Receiver<Order>, mailbox: &Mailbox, _alive: Sender<()>) {
    let (mut cards, mut counters) = (Vec::new(), FxHashMap::<String, Arc<Counter>>::default());
    let (mut due, mut has_missed) = (Instant::now(), false);
    for tick in 0.. {
        let is_last = match inbox.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok((id, uuid)) => {
                match Card::find(nvml, &uuid) {
                    Ok(card) => cards.push((id, card)),
                    Err(error) => mailbox.gap(unavailable(&format_args!("{uuid}: {error}"))),
                }
                false
            }
            Err(error) => error == RecvTimeoutError::Disconnected,
        };
        due = Instant::now() + TICK;
        for (id, card) in &mut cards {
            if card.follow_traffic() && !std::mem::replace(&mut has_missed, true) {
                mailbox.gap("Some PCIe traffic may be uncounted, as the GPU was polled too late. Leave the recorder a free CPU".into());
            }
            if is_last || tick % TICKS_A_READING == 0 && !mailbox.is_full() {
                let (metrics, time) =
                    (card.read(is_last || tick % TICKS_A_SLOW_READING == 0), clock::now());
                let tell = |Metric { name, unit, is_total, value }| {
                    let counter = counters.entry(name).or_insert_with_key(|name| {
                        Counter {
                            name: name.clone(),
                            unit: unit.into(),
                            category: "nvml".into(),
                            is_total,
                        }
                        .into()
                    });
                    News::Reading {
                        counter: counter.clone(),
                        subject: Subject::Device(*id),
                        time,
                        value,
                    }
                };
                mailbox.post(&mut metrics.into_iter().map(tell).collect());
            }
        }
        if is_last {
            return;
        }
    }
}

/// The names of the metrics that this machine's GPUs have. `None` if that cannot be told.
pub fn offered_metrics() -> Option<Vec<String>> {
    let (nvml, mut names) = (Nvml::init().ok()?, Vec::new());
    for index in 0..nvml.device_count().ok()? {
        names.extend(
            Card::new(nvml.device_by_index(index).ok()?).read(true).into_iter().map(|it| it.name),
        );
    }
    Some(names)
}
