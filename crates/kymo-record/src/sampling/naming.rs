//! Finds the functions and lines of locations, on a thread of its own: that can take seconds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use kymo_store::LocationId;
use kymo_symbols::{CodeFile, JitMap, SourceFrame, SourceIndex};

use crate::news::{Mailbox, News};
use crate::proc;

const FOLDERS_VARIABLE: &str = "KYMO_DEBUG_DIRS";
const MAX_OPEN: usize = 64;
const JIT_RETRY: Duration = Duration::from_millis(250);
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
    /// Of the process with this id.
    Jit(u32),
}

pub struct Naming {
    requests: Sender<Vec<Request>>,
    /// Closes when all is done.
    done: Receiver<()>,
}

impl Naming {
    pub fn start(mailbox: Mailbox) -> io::Result<Self> {
        let ((requests, inbox), (working, done)) = (mpsc::channel(), mpsc::channel());
        std::thread::Builder::new().name("kymo-names".into()).spawn(move || {
            let mut namer = Namer::new(mailbox);
            namer.run(&inbox);
            drop(working);
        })?;
        Ok(Self { requests, done })
    }

    /// The locations must have been posted.
    pub fn request(&self, requests: Vec<Request>) {
        if !requests.is_empty() {
            let _ = self.requests.send(requests);
        }
    }

    pub fn finish(self, mailbox: &Mailbox) {
        drop(self.requests);
        if self.done.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            mailbox.gap(format!(
                "Some sampled addresses have no names: reading debug information took over {} s \
                 after the end. Keep it on faster storage, or build with -g1",
                PATIENCE.as_secs()
            ));
        }
    }
}

#[derive(Default)]
struct Jit {
    file: Option<File>,
    map: JitMap,
    /// A compiler may list its code some time after it runs.
    unnamed: Vec<(LocationId, u64)>,
}

#[derive(Default)]
struct Namer {
    mailbox: Mailbox,
    folders: Vec<PathBuf>,
    /// The last used is last. An index that has panicked is `None`.
    open: Vec<(Arc<CodeFile>, Option<SourceIndex>)>,
    jits: BTreeMap<u32, Jit>,
    complaints: BTreeSet<String>,
    news: Vec<News>,
}

impl Namer {
    fn new(mailbox: Mailbox) -> Self {
        let own = std::env::var_os(FOLDERS_VARIABLE);
        let folders = own.iter().flat_map(std::env::split_paths).chain(["/usr/lib/debug".into()]);
        Self { mailbox, folders: folders.collect(), ..Self::default() }
    }

    fn run(&mut self, inbox: &Receiver<Vec<Request>>) {
        let mut is_last = false;
        while !is_last {
            let requests = inbox.recv_timeout(JIT_RETRY);
            is_last = matches!(requests, Err(RecvTimeoutError::Disconnected));
            requests.into_iter().flatten().for_each(|request| self.name(request));
            for (pid, jit) in self.jits.iter_mut().filter(|(_, it)| !it.unnamed.is_empty()) {
                jit.name(*pid, is_last, &mut self.news);
            }
            self.mailbox.post(&mut self.news);
        }
    }

    fn name(&mut self, Request { location, origin, address }: Request) {
        match origin {
            Origin::Jit(pid) => self.jits.entry(pid).or_default().unnamed.push((location, address)),
            Origin::Unreadable(path, cause) => self.complain(&path, format!(
                "Sampled code in {path} has no names, and its stacks may be truncated: {cause}. \
                 Leave the file in place while the program runs"
            )),
            Origin::Binary(code) => match self.frames(&code, address) {
                (frames, None) => self.news.push(News::Frames(location, frames)),
                (frames, Some(problem)) => {
                    self.news.push(News::Frames(location, frames));
                    let path = code.path().to_string_lossy();
                    self.complain(&path, format!(
                        "Some names and lines of {path} are missing: its debug information is \
                         damaged ({problem}). Rebuild it"
                    ));
                }
            },
        }
    }

    fn complain(&mut self, path: &str, message: String) {
        if self.complaints.insert(path.into()) {
            self.news.push(News::Gap(message));
        }
    }

    fn frames(&mut self, code: &Arc<CodeFile>, address: u64) -> (Vec<SourceFrame>, Option<String>) {
        let known = self.open.iter().rposition(|(it, _)| Arc::ptr_eq(it, code));
        let index = known.map(|known| self.open.remove(known).1).unwrap_or_else(|| {
            // SAFETY: the recorder has called `survive_shrinking_files`.
            let open = || unsafe { SourceIndex::open(code.clone(), &self.folders) };
            catch_unwind(AssertUnwindSafe(open)).ok()
        });
        let found = index.and_then(|mut index| {
            let frames = catch_unwind(AssertUnwindSafe(|| index.frames(address))).ok()?;
            Some((index, frames))
        });
        let (mut index, frames) = found.unzip();
        let problem =
            index.as_mut().map_or(Some("it cannot be read".into()), |it| it.problem.take());
        self.open.drain(..self.open.len().saturating_sub(MAX_OPEN));
        self.open.push((code.clone(), index));
        (frames.unwrap_or_default(), problem)
    }
}

impl Jit {
    fn name(&mut self, pid: u32, is_last: bool, news: &mut Vec<News>) {
        self.file = self.file.take().or_else(|| open_jit_map(pid));
        self.file.take_if(|file| self.map.read(BufReader::new(file)).is_err());
        if is_last {
            self.map.end_line();
        }
        self.unnamed.retain(|(location, address)| {
            let name = self.map.name_at(*address).or(is_last.then_some("[jit]"));
            let frame =
                name.map(|it| SourceFrame { function: it.into(), ..SourceFrame::default() });
            news.extend(frame.map(|frame| News::Frames(*location, vec![frame])));
            name.is_none()
        });
    }
}

/// In a container, the process has another id and another `/tmp`.
fn open_jit_map(pid: u32) -> Option<File> {
    let status = proc::text(format!("/proc/{pid}/status")).unwrap_or_default();
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    let inside = ids.and_then(|ids| ids.split_whitespace().last());
    let inside = inside.map(|id| format!("/proc/{pid}/root/tmp/perf-{id}.map"));
    let user = rustix::process::geteuid().as_raw();
    inside.into_iter().chain([format!("/tmp/perf-{pid}.map")]).find_map(|path| {
        // Anyone can put a link, a pipe or their own text under that name.
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).custom_flags(flags).open(path).ok()?;
        let found = file.metadata().ok()?;
        let owners = [Some(user.into()), proc::field(&status, "Uid")];
        (found.is_file() && owners.contains(&Some(found.uid().into()))).then_some(file)
    })
}
