//! Finds where traced functions are defined, on a thread of its own, as that can take seconds.
//!
//! A function is first stored under its binary and address. Once its source file and first line are
//! known, an alias gives it those instead, which also joins the copies that a header's function has.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use kymo_store::{Category, Declaration, NameId, PartWriter};
use kymo_symbols::{SourceFrame, SourceIndex};

use crate::sources::functions::module_plan::Planned;

/// How many binaries' debug information is kept in memory.
const MAX_OPEN: usize = 16;
/// How long the end of a recording waits for the last answers.
const TIMEOUT: Duration = Duration::from_secs(20);

struct Request {
    planned: Arc<Planned>,
    /// The function's index in that plan.
    index: usize,
    /// The name that it has been stored under.
    name: NameId,
}

struct Answer {
    request: Request,
    frame: SourceFrame,
}

#[derive(Default)]
pub struct Declarations {
    /// The channels to and from the thread, once a function has run.
    finder: Option<(Sender<Request>, Receiver<Answer>)>,
}

/// The name of a function's regions, by its address.
pub fn first_name(planned: &Planned, index: usize, part: &mut PartWriter) -> NameId {
    let module = part.name(Category::Symbol, &planned.path);
    let address = planned.plan.functions[index].address;
    let declaration = Declaration {
        module,
        file: None,
        line: 0,
        address,
    };
    part.function(Category::Host, &planned.name(index), declaration)
}

impl Declarations {
    /// Has the function that is stored under `name` looked up.
    pub fn request(&mut self, planned: Arc<Planned>, index: usize, name: NameId) {
        let (requests, _) = self.finder.get_or_insert_with(|| {
            let ((requests, inbox), (outbox, answers)) = (mpsc::channel(), mpsc::channel());
            // Without the thread, functions stay known by their addresses.
            let builder = std::thread::Builder::new().name("kymo-functions".into());
            let _ = builder.spawn(move || find_all(&inbox, &outbox));
            (requests, answers)
        });
        let _ = requests.send(Request {
            planned,
            index,
            name,
        });
    }

    /// Stores the answers that have come.
    pub fn store(&mut self, part: &mut PartWriter) {
        if let Some((_, answers)) = &self.finder {
            answers.try_iter().for_each(|answer| answer.store(part));
        }
    }

    /// Waits for the remaining answers, and stores them.
    pub fn finish(&mut self, part: &mut PartWriter) {
        let Some((requests, answers)) = self.finder.take() else {
            return;
        };
        drop(requests);
        let deadline = Instant::now() + TIMEOUT;
        loop {
            match answers.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(answer) => answer.store(part),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => break,
            }
        }
        let gap = "Some traced functions have no source file, as reading debug information took too \
                   long. Keep it on faster storage, or build with -g1";
        part.gap(gap.into());
    }
}

impl Answer {
    fn store(self, part: &mut PartWriter) {
        let Self {
            request:
                Request {
                    planned,
                    index,
                    name,
                },
            frame,
        } = self;
        // Once events have stopped, their definitions must not fill the disk either.
        if part.stop().is_some() {
            return;
        }
        let declaration = Declaration {
            module: part.name(Category::Symbol, &planned.path),
            file: frame
                .declared_file
                .map(|file| part.name(Category::Symbol, &file)),
            line: frame.first_line,
            address: 0,
        };
        let better = part.function(Category::Host, &planned.name(index), declaration);
        part.alias(name, better);
    }
}

fn find_all(inbox: &Receiver<Request>, outbox: &Sender<Answer>) {
    // By the first probe id of their plans, with the last used last. `None` if it cannot be read.
    let mut open = Vec::<(u32, Option<SourceIndex>)>::new();
    for request in inbox {
        let planned = &request.planned;
        let known = open
            .iter()
            .rposition(|(first_id, _)| *first_id == planned.first_id);
        let known = known.map(|position| open.remove(position).1);
        let find = || {
            let mut source = known.unwrap_or_else(|| open_source(planned))?;
            let frame = source
                .frames(planned.plan.functions[request.index].address)
                .pop()?;
            Some((source, frame))
        };
        let (source, frame) = catch_unwind(AssertUnwindSafe(find)).ok().flatten().unzip();
        open.drain(..open.len().saturating_sub(MAX_OPEN));
        open.push((planned.first_id, source));
        if let Some(frame) = frame
            && outbox.send(Answer { request, frame }).is_err()
        {
            return;
        }
    }
}

fn open_source(planned: &Planned) -> Option<SourceIndex> {
    // SAFETY: a plan's file is mapped by `mapping`, which survives files that shrink.
    let mut source = unsafe { SourceIndex::open(planned.code()?) };
    source.load_dwarf();
    Some(source)
}
