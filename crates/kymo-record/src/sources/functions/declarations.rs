//! Finds where traced functions are defined, on a thread of its own, as that can take seconds.
//!
//! A function is first stored under its binary and address. Once its source file and first line are
//! known, an alias gives it those instead, which also joins the copies that a header's function has.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use kymo_store::{Category, Declaration, Gap, NameId, PartWriter};
use kymo_symbols::{SourceFrame, SourceIndex};

use super::module_plan::{ModulePlan, PlannedFunction};
use crate::worker::Worker;

/// How many binaries' debug information is kept in memory.
const MAX_OPEN: usize = 16;
/// How long the end of a recording waits for the last answers.
const TIMEOUT: Duration = Duration::from_secs(20);

struct Request {
    function: PlannedFunction,
    /// The name that the function has been stored under.
    name: NameId,
}

struct Answer {
    request: Request,
    frame: SourceFrame,
}

/// The handle on the thread that looks functions up.
pub struct Declarations(Worker<Request, Answer>);

impl Default for Declarations {
    fn default() -> Self {
        Self(Worker::new("kymo-functions", serve))
    }
}

impl Declarations {
    /// Has the function that is stored under `name` looked up.
    pub fn request(&mut self, function: PlannedFunction, name: NameId) {
        self.0.request(Request { function, name });
    }

    /// Stores the answers that have come.
    pub fn store(&self, part: &mut PartWriter) {
        for answer in self.0.answers() {
            answer.store(part);
        }
    }

    /// Waits for the remaining answers, and stores them.
    pub fn finish(&mut self, part: &mut PartWriter) {
        if self.0.finish(TIMEOUT, |answer| answer.store(part)).is_err() {
            part.add_gap(Gap::new(
                "function_sources_timed_out",
                "Some traced functions have no source file, as reading debug information took too \
                 long. Keep it on faster storage, or build with -g1",
            ));
        }
    }
}

impl Answer {
    fn store(self, part: &mut PartWriter) {
        // Once events have stopped, their definitions must not fill the disk either.
        if part.stop().is_some() {
            return;
        }
        let Request { function, name } = self.request;
        let declaration = Declaration {
            module: part.name(Category::Symbol, &function.module.path),
            file: self
                .frame
                .declared_file
                .map(|file| part.name(Category::Symbol, &file)),
            line: self.frame.first_line,
            address: 0,
        };
        let better = part.function(Category::Host, &function.name(), declaration);
        part.alias(name, better);
    }
}

/// The debug information of one binary.
struct OpenBinary {
    /// The first probe id of the binary's plan, which identifies that.
    first_id: u32,
    /// There is no index if the binary cannot be read.
    index: Option<SourceIndex>,
}

fn serve(requests: &Receiver<Request>, answers: &Sender<Answer>) {
    // The binary that was used last is at the back.
    let mut open = VecDeque::<OpenBinary>::new();
    for request in requests {
        let first_id = request.function.module.first_id;
        let position = open.iter().rposition(|binary| binary.first_id == first_id);
        let known = position.and_then(|position| open.remove(position));
        let find = || {
            let mut index = known.map_or_else(
                || load_index(&request.function.module),
                |binary| binary.index,
            )?;
            let frame = index.frames(request.function.address()).pop()?;
            Some((index, frame))
        };
        // Damaged debug information must not cost other binaries' functions their sources.
        let (index, frame) = catch_unwind(AssertUnwindSafe(find)).ok().flatten().unzip();
        if open.len() > MAX_OPEN {
            open.pop_front();
        }
        open.push_back(OpenBinary { first_id, index });
        if let Some(frame) = frame
            && answers.send(Answer { request, frame }).is_err()
        {
            return;
        }
    }
}

fn load_index(module: &ModulePlan) -> Option<SourceIndex> {
    // SAFETY: a plan's file is mapped by `kymo_linux::mapping`, which survives files that shrink.
    let mut index = unsafe { SourceIndex::open(module.code()?) };
    index.load_dwarf();
    Some(index)
}
