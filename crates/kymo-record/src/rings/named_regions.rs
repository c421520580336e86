//! The records of wrapped calls and named regions, in one ring.

use kymo_abi::handshake::SPECIMEN_FILE;
use kymo_abi::message::AgentMessage;
use kymo_abi::python::passage;
use kymo_abi::record::{RecordKind, RingRecord};
use kymo_abi::runtime::{
    BY_NAME, CallInfo, FIRST_SLOT, IF_ANY, LOWEST_POINTER, Library, NAME_SLOTS, NameDefinition,
    Operation, ValueKind,
};
use kymo_store::{Category, Ending, Form, NameId, Nanos, Note};

use crate::gaps::Losses;
use crate::rings::Sink;
use crate::rings::shadow_stack::ShadowStack;
use crate::sources::mpi::Mpi;

/// A program may push and never pop.
pub const MAX_FLOATING: usize = 1024;

#[derive(Clone, Copy)]
struct Floating {
    name: NameId,
    library: Library,
    is_recorded: bool,
}

#[derive(Default)]
pub struct Runtime {
    slots: Vec<Option<(NameId, Library)>>,
    floating: Vec<Floating>,
    pub python: crate::rings::python_calls::Calls,
    /// How many more are open, which are too deep to be kept.
    excess: usize,
    /// The start of the last region, and whether it is recorded. Details are about that one.
    last: (u64, bool),
}

pub fn category(library: Library) -> Category {
    match library {
        Library::MPI => Category::Mpi,
        Library::OPENMP => Category::OpenMp,
        Library::KOKKOS | Library::KOKKOS_SECTION => Category::Kokkos,
        Library::PTHREAD => Category::Pthread,
        Library::NUMA => Category::Numa,
        Library::UCX => Category::Ucx,
        Library::SHMEM => Category::Shmem,
        kymo_abi::va_api::LIBRARY => Category::VaApi,

        Library::PYTHON => Category::Python,
        _ => Category::User,
    }
}

/// The payload of a `Message::Name`.
pub struct Definition<'a> {
    pub slot: usize,
    pub library: Library,
    pub address: u64,
    pub text: &'a [u8],
    pub path: &'a [u8],
}

impl<'a> Definition<'a> {
    pub fn decode(payload: &'a [u8]) -> Option<Self> {
        let ([first, address], [text, path]) = words_and_texts(payload)?;
        let slot = Some(first as u32).filter(|it| *it < NAME_SLOTS)? as usize;
        Some(Self {
            slot,
            library: NameDefinition::decode(payload)?.0.library,
            address,
            text,
            path,
        })
    }

    /// The number by which a Python function is switched off.
    pub fn python_number(&self) -> usize {
        self.address as u32 as usize
    }

    /// Whether it is a Python function with which the agent measures its hook. Its calls are
    /// dropped, but it must not be switched off, or they would cost nothing.
    pub fn is_specimen(&self) -> bool {
        self.path == SPECIMEN_FILE.to_bytes()
    }

    fn python_first_line(&self) -> u32 {
        (self.address >> 32) as u32
    }
}

fn words_and_texts(payload: &[u8]) -> Option<([u64; 2], [&[u8]; 2])> {
    let mut texts = payload.get(16..)?.splitn(2, |byte| *byte == 0);
    Some((
        payload.as_chunks().0.first_chunk()?.map(u64::from_le_bytes),
        [texts.next()?, texts.next().unwrap_or_default()],
    ))
}

impl Runtime {
    /// Returns its name, unless its calls are not wanted.
    pub fn define(&mut self, it: &Definition, pid: u32, sink: &mut Sink) -> Option<NameId> {
        let (names, part) = (&mut sink.names, &mut sink.part);
        let name = match it.library {
            Library::PYTHON if it.is_specimen() => None,
            Library::PYTHON => {
                let [name, path] = [it.text, it.path].map(String::from_utf8_lossy);
                // Built-in functions, and the calls that a package names itself, have no file.
                sink.functions
                    .python
                    .admit(&name, &path, || match path.is_empty() {
                        true => names.id(Category::Python, it.text, None, part),
                        false => {
                            names.python_function(it.text, &path, it.python_first_line(), part)
                        }
                    })
            }
            _ => {
                let source = (it.address != 0).then_some((pid, it.path, it.address));
                Some(names.id(category(it.library), it.text, source, part))
            }
        };
        self.slots.resize(self.slots.len().max(it.slot + 1), None);
        self.slots[it.slot] = name.map(|name| (name, it.library));
        name
    }

    /// Ignores the Python functions of these names from now on.
    pub fn give_up(&mut self, names: &[NameId]) {
        self.slots
            .iter_mut()
            .for_each(|slot| _ = slot.take_if(|(name, _)| names.contains(name)));
        self.python.give_up(names);
    }

    /// The ring has a new owner, which keeps its slots.
    pub fn forget_regions(&mut self) {
        (self.floating, self.python, self.excess, self.last) = Default::default();
    }

    /// An entry or an exit at `place`, which is that of a call's frame.
    #[inline(always)]
    pub fn step(
        &mut self,
        record: RingRecord,
        (place, time): (u64, u64),
        is_admitted: bool,
        stack: &mut ShadowStack,
        losses: &mut Losses,
    ) {
        let named = self
            .slots
            .get((record.id() - FIRST_SLOT) as usize)
            .copied()
            .flatten();
        let is_frame = record.value() >= LOWEST_POINTER;
        if !is_frame && record.value() >= passage::PLAIN {
            let call = named.map(|(name, _)| (name, record.value()));
            if record.kind() == RecordKind::Enter {
                self.last = (time, is_admitted && !stack.is_muted && call.is_some());
                call.inspect(|it| self.python.enter(*it, time, self.last.1, stack));
            } else {
                call.inspect(|it| self.python.exit(*it, time, stack));
            }
        } else if record.kind() == RecordKind::Enter {
            let Some((name, library)) = named else { return };
            let is_recorded = is_admitted && (is_frame || self.floating.len() < MAX_FLOATING);
            self.last = (time, is_recorded);
            match is_frame {
                true => stack.enter(place, time, is_recorded.then_some(name)),
                false if self.floating.len() == MAX_FLOATING => {
                    self.excess += 1;
                    losses.deep_regions += 1;
                }
                false => {
                    self.floating.push(Floating {
                        name,
                        library,
                        is_recorded,
                    });
                    is_recorded.then(|| stack.push_floating(time, name, true));
                }
            }
        } else if is_frame {
            stack.exit(place, time);
        } else if self.excess > 0 {
            self.excess -= 1;
        } else {
            let is_it = |it: &Floating| match record.value() {
                BY_NAME => named.is_some_and(|(name, _)| name == it.name),
                library => it.library.number() == library % IF_ANY,
            };
            match self
                .floating
                .iter()
                .rposition(is_it)
                .map(|index| self.floating.remove(index))
            {
                Some(it) => {
                    _ = it
                        .is_recorded
                        .then(|| stack.pop_floating(time, it.name, Ending::Returned))
                }
                None => {
                    losses.unbalanced_pops +=
                        u64::from(record.value() < IF_ANY && !stack.has_unseen_frames)
                }
            }
        }
    }

    #[inline(always)]
    pub fn detail(
        &mut self,
        detail: CallInfo,
        time: u64,
        stack: &mut ShadowStack,
        mpi: &mut Mpi,
        sink: &mut Sink,
    ) {
        let (start, is_recorded) = self.last;
        let note = match detail.operation {
            Operation::Bytes => Some(Note::Bytes(detail.bytes)),
            Operation::Polls => Some(Note::Polls {
                count: detail.request,
                total_ns: Nanos(sink.clock.duration(detail.bytes)),
            }),
            Operation::Wait => Some(Note::Wait {
                address: detail.request,
                holder: detail.tag as u32,
            }),
            _ => mpi.take(detail, [start, time], &mut sink.part),
        };
        if let Some(note) = note.filter(|_| is_recorded && stack.regions.place().is_some()) {
            stack.regions.note(note);
        }
    }

    pub fn annotate(&self, payload: &[u8], stack: &mut ShadowStack, sink: &mut Sink) -> Option<()> {
        let ([kind, number], [name, text]) = words_and_texts(payload)?;
        let is_recorded = if kind >> 32 != 0 {
            self.last.1
        } else {
            self.floating.last()?.is_recorded
        };
        stack.regions.place().filter(|_| is_recorded)?;
        let mut id = |text| sink.names.id(Category::Symbol, text, None, &mut sink.part);
        let (form, value) = match ValueKind::from_wire(kind as u32)? {
            ValueKind::Signed => (Some(Form::Signed), number),
            ValueKind::Unsigned => (Some(Form::Unsigned), number),
            ValueKind::Real => (Some(Form::Real), number),
            ValueKind::Address => (Some(Form::Address), number),
            ValueKind::Text => (None, id(text).into()),
        };
        stack.regions.note(Note::Annotation {
            name: id(name),
            form,
            value,
        });
        Some(())
    }
}
