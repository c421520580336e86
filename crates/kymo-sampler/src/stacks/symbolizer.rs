//! Finds the functions and lines of locations, on a thread of its own: that can take seconds.

use std::collections::BTreeSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use kymo_store::LocationId;
use kymo_symbols::{CodeFile, SYSTEM_DEBUG_FOLDER, SourceFrame, SourceIndex};

use crate::events::{SamplerEvent, SamplerQueue};
use kymo_linux::clock;

/// Unpacking the C library's debug information takes longer than a short program does. So the
/// system's is read only once the run is this old, and a shorter run gets its symbols alone.
const SYSTEM_DELAY: Duration = Duration::from_millis(400);
const MAX_OPEN: usize = 64;
const RETRY: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Request {
    pub location: LocationId,
    pub origin: Origin,
    pub address: u64,
}

pub enum Origin {
    Binary(Arc<CodeFile>),
    /// A path, and why it cannot be read.
    Unreadable(Arc<str>, String),
}

/// With the number of a sync to answer afterwards.
type Batch = (Vec<Request>, Option<u64>);

pub struct Naming {
    requests: Sender<Batch>,
    /// Closes when all is done.
    done: Receiver<()>,
    thread: JoinHandle<()>,
}

impl Naming {
    pub fn start(mailbox: SamplerQueue) -> io::Result<Self> {
        let ((requests, inbox), (working, done)) = (mpsc::channel(), mpsc::channel());
        let thread = std::thread::Builder::new()
            .name("kymo-names".into())
            .spawn(move || {
                let mut namer = Namer {
                    mailbox,
                    ..Namer::default()
                };
                namer.run(&inbox);
                drop(working);
            })?;
        Ok(Self {
            requests,
            done,
            thread,
        })
    }

    /// The CPU time that naming has taken so far.
    pub fn cpu_time(&self) -> u64 {
        clock::thread_cpu_time(&self.thread).unwrap_or(0)
    }

    /// The locations must have been posted.
    pub fn request(&self, requests: Vec<Request>, sync: Option<u64>) {
        if !requests.is_empty() || sync.is_some() {
            let _ = self.requests.send((requests, sync));
        }
    }

    pub fn finish(self, mailbox: &SamplerQueue) {
        drop(self.requests);
        if self.done.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            mailbox.push(SamplerEvent::Gap(format!(
                "Some sampled addresses have no names: reading debug information took over {} s \
                 after the end. Keep it on faster storage, or build with -g1",
                PATIENCE.as_secs()
            )));
        }
    }
}

struct Open {
    code: Arc<CodeFile>,
    /// `None` once it has panicked.
    index: Option<SourceIndex>,
    has_dwarf: bool,
}

/// What to do about a binary whose debug information is the system's.
#[derive(Clone, Copy, Default, PartialEq)]
enum System {
    #[default]
    PutOff,
    Read,
    Skip,
}

#[derive(Default)]
struct Namer {
    mailbox: SamplerQueue,

    system: System,
    put_off: Vec<Request>,
    /// The last used is last.
    open: Vec<Open>,
    complaints: BTreeSet<String>,
    news: Vec<SamplerEvent>,
}

impl Namer {
    fn run(&mut self, inbox: &Receiver<Batch>) {
        let (began, mut is_last) = (Instant::now(), false);
        while !is_last {
            let requests = inbox.recv_timeout(RETRY);
            is_last = matches!(requests, Err(RecvTimeoutError::Disconnected));
            let (mut requests, sync) = requests.unwrap_or_default();
            if self.system == System::PutOff
                && (is_last || sync.is_some() || began.elapsed() >= SYSTEM_DELAY)
            {
                self.system = if is_last { System::Skip } else { System::Read };
                requests.append(&mut self.put_off);
            }
            requests.into_iter().for_each(|request| self.name(request));
            self.news.extend(sync.map(SamplerEvent::Synced));
            self.mailbox.append(&mut self.news);
        }
    }

    fn name(&mut self, request: Request) {
        let Request {
            location, address, ..
        } = request;
        match &request.origin {
            Origin::Unreadable(path, cause) => self.cannot_name(path, cause),
            Origin::Binary(code) if code.is_overwritten() => {
                self.cannot_name(&code.path().to_string_lossy(), "it was overwritten");
            }
            Origin::Binary(code) => {
                let mut open = self.take_open(code);
                let is_system = open
                    .index
                    .as_ref()
                    .is_some_and(|it| it.debug_path().starts_with(SYSTEM_DEBUG_FOLDER));
                match self.system {
                    System::PutOff if is_system => self.put_off.push(request),
                    system => {
                        let frames =
                            self.frames(&mut open, address, !is_system || system == System::Read);
                        self.news.push(SamplerEvent::Frames(location, frames));
                    }
                }
                self.open.push(open);
            }
        }
    }

    fn cannot_name(&mut self, path: &str, cause: &str) {
        self.complain(
            path,
            format!(
                "Sampled code in {path} has no names, and its stacks may be truncated: {cause}. \
             Leave the file in place while the program runs"
            ),
        );
    }

    fn complain(&mut self, path: &str, message: String) {
        if self.complaints.insert(path.into()) {
            self.news.push(SamplerEvent::Gap(message));
        }
    }

    fn take_open(&mut self, code: &Arc<CodeFile>) -> Open {
        if let Some(known) = self.open.iter().rposition(|it| Arc::ptr_eq(&it.code, code)) {
            return self.open.remove(known);
        }
        self.open.drain(..self.open.len().saturating_sub(MAX_OPEN));
        // SAFETY: a binary with debug files came through `mapping`, which sees to that.
        let open = || unsafe { SourceIndex::open(code.clone()) };
        Open {
            code: code.clone(),
            index: catch_unwind(AssertUnwindSafe(open)).ok(),
            has_dwarf: false,
        }
    }

    fn frames(&mut self, open: &mut Open, address: u64, wants_dwarf: bool) -> Vec<SourceFrame> {
        let mut look_up = |mut index: SourceIndex| {
            if wants_dwarf && !std::mem::replace(&mut open.has_dwarf, true) {
                index.load_dwarf();
            }
            (index.frames(address), index.problem.take(), Some(index))
        };
        let found = open
            .index
            .take()
            .and_then(|index| catch_unwind(AssertUnwindSafe(|| look_up(index))).ok());
        let (frames, problem, index) =
            found.unwrap_or((Vec::new(), Some("it cannot be read".into()), None));
        open.index = index;
        if let Some(problem) = problem {
            let path = open.code.path().to_string_lossy();
            self.complain(&path, format!(
                "Some names and lines of {path} are missing: its debug information is damaged ({problem}). Rebuild it"
            ));
        }
        frames
    }
}
