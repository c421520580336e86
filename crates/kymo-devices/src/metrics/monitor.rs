//! The recorder's handle on the polling of GPU metrics.
//!
//! It decides which GPUs to poll, and starts the polling thread when the first one turns up.
//! Several recorders of one job may share a GPU, so each first takes a host-wide *claim* on it.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use kymo_linux::claim::Claim;
use kymo_linux::host;
use kymo_store::{Device, DeviceId, Gap, PartWriter};
use rustc_hash::FxHashSet;

use super::amdgpu::topology;
use super::events::{DeviceEvent, DeviceQueue};
use super::polling::{self, CardAddress, WatchRequest};

/// How long the end of a recording waits for a slow driver to give the last readings.
const LAST_READING_TIMEOUT: Duration = Duration::from_millis(500);

/// Has the metrics of the GPUs that a program uses polled, and posted to a queue.
pub struct DeviceMonitor {
    queue: DeviceQueue,
    /// The id of the job's launch, within which a GPU is claimed once.
    launch: Option<u64>,
    /// The devices that have been considered, whether or not this recorder got their claim.
    seen: Vec<DeviceId>,
    claims: Vec<Claim>,
    thread: Option<PollingThread>,
}

/// The channels to and from the polling thread.
struct PollingThread {
    /// Dropping this asks the thread for its last readings.
    requests: Sender<WatchRequest>,
    /// This closes when the thread has posted them.
    done: Receiver<()>,
}

impl DeviceMonitor {
    /// A monitor that polls nothing yet. `launch` identifies the job that this recorder is part of.
    pub fn new(queue: DeviceQueue, launch: Option<u64>) -> Self {
        Self {
            queue,
            launch,
            seen: Vec::new(),
            claims: Vec::new(),
            thread: None,
        }
    }

    /// Polls the AMD GPUs that a process may use, given the values of its environment's variables.
    /// Their files can be read whether or not the process starts ROCm.
    pub fn watch_amd(&mut self, variable: impl Fn(&str) -> Option<String>, part: &mut PartWriter) {
        let mut cards = FxHashSet::default();
        for gpu in topology::visible(topology::find_all(&host::sysfs()), variable) {
            // The partitions of a card share its metrics.
            if cards.insert(gpu.card_folder.clone()) {
                let uuid = gpu.device.uuid.clone();
                let id = part.device(gpu.device);
                self.watch_once(id, &uuid, CardAddress::Amd(gpu.card_folder));
            }
        }
    }

    /// Polls a device that a process has begun to use.
    pub fn watch(&mut self, id: DeviceId, device: &Device) {
        if self.seen.contains(&id) {
            return;
        }
        let uuid = &device.uuid;
        if device.vendor != Device::AMD {
            self.watch_once(id, uuid, CardAddress::Nvidia(uuid.clone()));
            return;
        }
        let gpus = topology::find_all(&host::sysfs());
        if let Some(gpu) = gpus.into_iter().find(|gpu| gpu.device.uuid == *uuid) {
            self.watch_once(id, uuid, CardAddress::Amd(gpu.card_folder));
        }
    }

    /// Polls a device, unless this recorder or another one of its job does so already.
    fn watch_once(&mut self, device: DeviceId, uuid: &str, address: CardAddress) {
        if self.seen.contains(&device) {
            return;
        }
        self.seen.push(device);
        let Some(claim) = Claim::of(uuid, self.launch) else {
            return;
        };
        self.claims.push(claim);
        let thread = self
            .thread
            .get_or_insert_with(|| PollingThread::start(&self.queue));
        // This fails only if the thread could not start, which has been posted as a gap.
        let _ = thread.requests.send(WatchRequest { device, address });
    }

    /// Stops polling. Returns once the last readings are posted, or the driver has taken too long.
    pub fn finish(&mut self) {
        if let Some(PollingThread { requests, done }) = self.thread.take() {
            drop(requests);
            let _ = done.recv_timeout(LAST_READING_TIMEOUT);
        }
    }
}

impl PollingThread {
    fn start(queue: &DeviceQueue) -> Self {
        let (requests, inbox) = mpsc::channel();
        let (alive, done) = mpsc::channel();
        let threads_queue = queue.clone();
        let builder = std::thread::Builder::new().name("kymo-devices".into());
        if let Err(error) = builder.spawn(move || polling::run(&inbox, &threads_queue, alive)) {
            let text =
                format!("GPU metrics are not recorded: {error}. Check the limits (ulimit -a)");
            queue.push(DeviceEvent::Gap(Gap::new(
                "gpu_metrics_thread_failed",
                text,
            )));
        }
        Self { requests, done }
    }
}
