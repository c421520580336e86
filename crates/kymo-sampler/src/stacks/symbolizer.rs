//! Finds the functions, files and lines of sampled addresses, in the binaries' symbols and debug
//! information. That can take seconds, so it has a thread of its own and never holds up sampling.

use std::collections::BTreeSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use kymo_linux::clock;
use kymo_store::{Gap, LocationId};
use kymo_symbols::{CodeFile, SYSTEM_DEBUG_FOLDER, SourceFrame, SourceIndex};

use crate::events::{SamplerEvent, SamplerQueue};

/// Unpacking the C library's debug information takes longer than a short program does. So the
/// system's is read only once the recording is this old, and a shorter one gets the symbols alone.
const SYSTEM_DELAY: Duration = Duration::from_millis(400);
/// The most binaries whose debug information is kept in memory.
const MAX_OPEN: usize = 64;
/// How often an idle symbolizer checks whether `SYSTEM_DELAY` is over.
const IDLE_PERIOD: Duration = Duration::from_millis(250);
/// How long the end of the recording waits for the last names.
const FINISH_TIMEOUT: Duration = Duration::from_secs(20);

/// A location whose function and line are wanted.
pub struct NameRequest {
    pub location: LocationId,
    pub origin: Origin,
    /// The address in the binary's file.
    pub address: u64,
}

/// The binary that a location is in.
pub enum Origin {
    Binary(Arc<CodeFile>),
    Unreadable { path: Arc<str>, cause: String },
}

/// The requests of one round of the sampler.
#[derive(Default)]
struct Batch {
    requests: Vec<NameRequest>,
    /// The number of a sync, to be answered once all names so far are queued.
    sync: Option<u64>,
}

/// The sampler's handle to the thread that finds names.
pub struct Symbolizer {
    batches: Sender<Batch>,
    /// A channel that closes when the thread has done all its work.
    done: Receiver<()>,
    thread: JoinHandle<()>,
}

impl Symbolizer {
    /// Starts the thread, which puts the names that it finds into `queue`.
    pub fn start(queue: SamplerQueue) -> io::Result<Self> {
        let (batches, inbox) = mpsc::channel();
        let (working, done) = mpsc::channel();
        let thread = std::thread::Builder::new()
            .name("kymo-names".into())
            .spawn(move || {
                Worker::default().run(&inbox, &queue);
                drop(working);
            })?;
        Ok(Self {
            batches,
            done,
            thread,
        })
    }

    /// The CPU time that finding names has taken so far.
    pub fn cpu_time(&self) -> u64 {
        clock::thread_cpu_time(&self.thread).unwrap_or(0)
    }

    /// Asks for names. The events that define these locations must have been queued already.
    pub fn request(&self, requests: Vec<NameRequest>, sync: Option<u64>) {
        if !requests.is_empty() || sync.is_some() {
            let _ = self.batches.send(Batch { requests, sync });
        }
    }

    /// Waits for the last names, though not for ever.
    pub fn finish(self, queue: &SamplerQueue) {
        drop(self.batches);
        if self.done.recv_timeout(FINISH_TIMEOUT) == Err(RecvTimeoutError::Timeout) {
            let text = format!(
                "Some sampled addresses have no names: reading debug information took over {} s \
                 after the end. Keep it on faster storage, or build with -g1",
                FINISH_TIMEOUT.as_secs()
            );
            queue.push(SamplerEvent::Gap(Gap::new("symbolizer_timeout", text)));
        }
    }
}

/// A binary whose symbols have been indexed.
struct OpenBinary {
    code: Arc<CodeFile>,
    /// `None` once damaged debug information has made its parser panic.
    index: Option<SourceIndex>,
    has_dwarf: bool,
}

impl OpenBinary {
    fn new(code: &Arc<CodeFile>) -> Self {
        // SAFETY: the index maps debug files, which is sound only while the truncation of a mapped file
        // is survived. `kymo_linux::mapping`, through which this binary was opened, has seen to that.
        let open = || unsafe { SourceIndex::open(code.clone()) };
        Self {
            code: code.clone(),
            index: catch_unwind(AssertUnwindSafe(open)).ok(),
            has_dwarf: false,
        }
    }

    fn has_system_debug_file(&self) -> bool {
        self.index
            .as_ref()
            .is_some_and(|index| index.debug_path().starts_with(SYSTEM_DEBUG_FOLDER))
    }

    /// The frames at `address`, and what is wrong with the debug information if anything is.
    fn frames(&mut self, address: u64, wants_dwarf: bool) -> (Vec<SourceFrame>, Option<String>) {
        let must_load = wants_dwarf && !self.has_dwarf;
        self.has_dwarf |= wants_dwarf;
        if let Some(index) = &mut self.index {
            let look_up = || {
                if must_load {
                    index.load_dwarf();
                }
                (index.frames(address), index.problem.take())
            };
            match catch_unwind(AssertUnwindSafe(look_up)) {
                Ok(found) => return found,
                Err(_) => self.index = None,
            }
        }
        (Vec::new(), Some("it cannot be read".into()))
    }
}

/// What to do with an address whose debug information is in the system's folder.
#[derive(Clone, Copy, Default, PartialEq)]
enum SystemDebugInfo {
    #[default]
    PutOff,
    Read,
    Skip,
}

/// The state of the thread that finds names.
#[derive(Default)]
struct Worker {
    system_debug_info: SystemDebugInfo,
    /// The requests that wait for the decision on the system's debug information.
    put_off: Vec<NameRequest>,
    /// The most recently used binary is last.
    open: Vec<OpenBinary>,
    /// The paths of the binaries that have had a gap, as one each is enough.
    reported: BTreeSet<String>,
    events: Vec<SamplerEvent>,
}

impl Worker {
    fn run(&mut self, inbox: &Receiver<Batch>, queue: &SamplerQueue) {
        let began = Instant::now();
        let mut is_last = false;
        while !is_last {
            let received = inbox.recv_timeout(IDLE_PERIOD);
            is_last = matches!(received, Err(RecvTimeoutError::Disconnected));
            let Batch { mut requests, sync } = received.unwrap_or_default();
            let must_decide = is_last || sync.is_some() || began.elapsed() >= SYSTEM_DELAY;
            if self.system_debug_info == SystemDebugInfo::PutOff && must_decide {
                self.system_debug_info = if is_last {
                    SystemDebugInfo::Skip
                } else {
                    SystemDebugInfo::Read
                };
                requests.append(&mut self.put_off);
            }
            for request in requests {
                self.answer(request);
            }
            self.events.extend(sync.map(SamplerEvent::Synced));
            queue.append(&mut self.events);
        }
    }

    fn answer(&mut self, request: NameRequest) {
        let code = match &request.origin {
            Origin::Unreadable { path, cause } => return self.report_unreadable(path, cause),
            Origin::Binary(code) if code.is_overwritten() => {
                return self
                    .report_unreadable(&code.path().to_string_lossy(), "it was overwritten");
            }
            Origin::Binary(code) => code,
        };
        let mut binary = self.take_open(code);
        let policy = if binary.has_system_debug_file() {
            self.system_debug_info
        } else {
            SystemDebugInfo::Read
        };
        if policy == SystemDebugInfo::PutOff {
            self.put_off.push(request);
        } else {
            let (frames, problem) = binary.frames(request.address, policy == SystemDebugInfo::Read);
            if let Some(problem) = problem {
                self.report_damage(&code.path().to_string_lossy(), &problem);
            }
            self.events
                .push(SamplerEvent::Frames(request.location, frames));
        }
        self.open.push(binary);
    }

    fn take_open(&mut self, code: &Arc<CodeFile>) -> OpenBinary {
        if let Some(index) = self
            .open
            .iter()
            .rposition(|open| Arc::ptr_eq(&open.code, code))
        {
            return self.open.remove(index);
        }
        self.open.drain(..self.open.len().saturating_sub(MAX_OPEN));
        OpenBinary::new(code)
    }

    fn report_unreadable(&mut self, path: &str, cause: &str) {
        let text = format!(
            "Sampled code in {path} has no names, and its stacks may be truncated: {cause}. \
             Leave the file in place while the program runs"
        );
        self.report_once(path, Gap::new("binary_unreadable", text));
    }

    fn report_damage(&mut self, path: &str, problem: &str) {
        let text = format!(
            "Some names and lines of {path} are missing: its debug information is damaged \
             ({problem}). Rebuild it"
        );
        self.report_once(path, Gap::new("debug_info_damaged", text));
    }

    fn report_once(&mut self, path: &str, gap: Gap) {
        if self.reported.insert(path.into()) {
            self.events.push(SamplerEvent::Gap(gap));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unreadable_binary_gives_one_gap_for_all_its_addresses() {
        let mut worker = Worker::default();
        for (number, path) in (0..).zip(["/a.so", "/a.so", "/b.so"]) {
            let origin = Origin::Unreadable {
                path: path.into(),
                cause: "it is gone".into(),
            };
            worker.answer(NameRequest {
                location: LocationId(number),
                origin,
                address: 16,
            });
        }
        let is_gap = |event| matches!(event, &SamplerEvent::Gap(_));
        assert!(worker.events.len() == 2 && worker.events.iter().all(is_gap));
    }
}
