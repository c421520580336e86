//! The code objects of one process, and the locations in them.

use std::rc::Rc;

use kymo_abi::python::{Activation, Version};
use kymo_store::LocationId;
use rustc_hash::FxHashMap;

use super::heap::Heap;
use super::lines::line_offset;
use crate::sampling::paths::Paths;

const MAX_KNOWN: usize = 20_000;
/// An address is soon used again, as a module's code is freed once it has run.
const TRUST_NS: u64 = 2_000_000;

struct Code {
    /// Fields that never change, and that another object at its address would not share.
    identity: [u64; 6],
    script: u32,
    first_line: u32,
    lines: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct Codes {
    /// By address, with the time at which it was last seen there.
    known: FxHashMap<u64, (Rc<Code>, u64)>,
}

fn identity(version: Version, heap: &mut Heap, address: u64) -> Option<[u64; 6]> {
    let first_line = heap.integer(address, version.code_first_line())?;
    let mut word = |offset| heap.word(address, offset);
    Some([
        word(version.code_name())?,
        word(version.code_file())?,
        word(version.code_lines())?,
        first_line.into(),
        word(version.code_constants())?,
        word(16)?,
    ])
}

impl Codes {
    /// `None` if there is no code object. `Some(None)` for a frame that the interpreter adds by itself.
    pub fn locate(
        &mut self,
        (version, now): (Version, u64),
        heap: &mut Heap,
        frame: Activation,
        paths: &mut Paths,
    ) -> Option<Option<LocationId>> {
        if self.known.get(&frame.code).is_none_or(|(_, seen)| seen + TRUST_NS < now) {
            self.check((version, now), heap, frame.code, paths);
        }
        let (code, _) = self.known.get(&frame.code)?;
        let line =
            i64::from(code.first_line) + line_offset(version.minor(), &code.lines, frame.offset);
        Some(
            (code.first_line != 0)
                .then(|| paths.script_line(code.script, line.try_into().unwrap_or(0))),
        )
    }

    /// What is known stays if the process is gone.
    fn check(
        &mut self,
        (version, now): (Version, u64),
        heap: &mut Heap,
        address: u64,
        paths: &mut Paths,
    ) -> Option<()> {
        let found @ [name, file, lines, first_line, ..] = identity(version, heap, address)?;
        if let Some((_, seen)) = self.known.get_mut(&address).filter(|it| it.0.identity == found) {
            *seen = now;
            return Some(());
        }
        self.known.remove(&address);
        heap.is_a(address, b"code\0").then_some(())?;
        let lines = heap.table(lines)?;
        let script = paths.script(heap.text(name, version)?, heap.text(file, version)?);
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        let code = Code { identity: found, script, first_line: first_line as u32, lines };
        self.known.insert(address, (code.into(), now));
        Some(())
    }
}
