//! Stores the names and the annotations of *named regions*: the timed intervals of runtimes such as OpenMP
//! and Kokkos, wrapped library calls, and the regions that a program marks with Kymo's API.
//!
//! Their entries and exits are plain records, which [`crate::rings::named_regions`] follows.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use kymo_abi::config::AgentConfig;
use kymo_abi::message::{AgentMessage, NoticeKind, two_texts};
use kymo_abi::runtime::{
    Annotation, Library, NAME_SLOTS, NameDefinition, RuntimeNotice, ValueKind,
};
use kymo_config::Options;
use kymo_store::{Category, Gap, Note, ValueForm};

use super::source::{LibraryCategory, Source};
use crate::process::messages::{BadMessage, Message, Sender};
use crate::recording::Recording;
use crate::recording::counted_gap::add_counted_gap;
use crate::recording::region_names::CodeAddress;

/// The source of named regions.
pub struct RuntimeSource {
    /// The libraries of all sources. Names from any other library are the program's own.
    pub libraries: Vec<LibraryCategory>,
    /// Whether the calls that wait for locks are wrapped.
    traces_locks: bool,
    /// How many regions had a null or empty name.
    nameless_regions: u64,
}

impl RuntimeSource {
    /// A source that knows no library yet.
    pub fn new(options: &Options) -> Self {
        Self {
            libraries: Vec::new(),
            traces_locks: options.locks,
            nameless_regions: 0,
        }
    }

    fn define_name(
        &self,
        message: Message,
        sender: &mut Sender,
        recording: &mut Recording,
    ) -> Result<(), BadMessage> {
        let (
            NameDefinition {
                slot,
                library,
                address,
            },
            tail,
        ) = message.decode()?;
        if slot >= NAME_SLOTS {
            return Err(BadMessage::Malformed);
        }
        let (text, path) = two_texts(tail);
        let known = self.libraries.iter().find(|known| known.library == library);
        let category = known.map_or(Category::User, |known| known.category);
        let code = (address != 0).then(|| CodeAddress {
            pid: sender.image.pid,
            path: Path::new(OsStr::from_bytes(path)),
            address,
        });
        let name = recording
            .region_names
            .id(category, text, code, &mut recording.part);
        sender.reader.named.define(slot, library, Some(name));
        Ok(())
    }
}

impl Source for RuntimeSource {
    fn libraries(&self) -> &'static [LibraryCategory] {
        &[
            LibraryCategory {
                library: Library::OPENMP,
                category: Category::OpenMp,
            },
            LibraryCategory {
                library: Library::KOKKOS,
                category: Category::Kokkos,
            },
            LibraryCategory {
                library: Library::KOKKOS_SECTION,
                category: Category::Kokkos,
            },
            LibraryCategory {
                library: Library::PTHREAD,
                category: Category::Pthread,
            },
            LibraryCategory {
                library: Library::NUMA,
                category: Category::Numa,
            },
            LibraryCategory {
                library: Library::UCX,
                category: Category::Ucx,
            },
            LibraryCategory {
                library: Library::SHMEM,
                category: Category::Shmem,
            },
        ]
    }

    fn configure_agent(&self, config: &mut AgentConfig<String>) {
        config.locks = self.traces_locks;
    }

    fn message(
        &mut self,
        message: Message,
        sender: &mut Sender,
        recording: &mut Recording,
    ) -> Result<(), BadMessage> {
        match message.id {
            NameDefinition::ID => self.define_name(message, sender, recording)?,
            Annotation::ID => annotate(message, sender, recording)?,
            RuntimeNotice::ID => match message.notice()?.0 {
                RuntimeNotice::Nameless => self.nameless_regions += 1,
                RuntimeNotice::OldKokkos => recording.part.add_gap(Gap::new(
                    "old_kokkos",
                    "Kokkos's regions are not recorded, as its versions 3.4 to 3.6 abort if they \
                     are given Kymo beside a tool of the program's own. If it has none, add --kokkos",
                )),
                RuntimeNotice::OtherOpenMpTool => recording.part.add_gap(Gap::new(
                    "other_openmp_tool",
                    "OpenMP's regions are not recorded, as the program has an OMPT tool of its \
                     own. Unset OMP_TOOL_LIBRARIES, or unlink that tool",
                )),
            },
            _ => return Err(BadMessage::UnknownId),
        }
        Ok(())
    }

    fn finish(&mut self, recording: &mut Recording) {
        let text = "name(s) of regions were null or empty, and stand as [unnamed]";
        add_counted_gap(
            &mut recording.part,
            "nameless_regions",
            self.nameless_regions,
            text,
        );
    }
}

/// Notes a named value on the sending thread's innermost region, if that is recorded.
fn annotate(
    message: Message,
    sender: &mut Sender,
    recording: &mut Recording,
) -> Result<(), BadMessage> {
    let (annotation, tail) = message.decode::<Annotation>()?;
    let named = &sender.reader.named;
    let is_recorded = if annotation.is_call_argument != 0 {
        named.is_last_entry_recorded()
    } else {
        named.is_innermost_floating_recorded()
    };
    let regions = &mut sender.stack()?.regions;
    if !is_recorded || regions.place().is_none() {
        return Ok(());
    }

    let (name, text) = two_texts(tail);
    let mut store_text = |text| {
        recording
            .region_names
            .id(Category::Symbol, text, None, &mut recording.part)
    };
    let form = match ValueKind::from_wire(annotation.kind).ok_or(BadMessage::Malformed)? {
        ValueKind::Signed => Some(ValueForm::Signed),
        ValueKind::Unsigned => Some(ValueForm::Unsigned),
        ValueKind::Real => Some(ValueForm::Real),
        ValueKind::Address => Some(ValueForm::Address),
        ValueKind::Text => None,
    };
    let value = if form.is_some() {
        annotation.value
    } else {
        store_text(text).into()
    };
    regions.note(Note::Annotation {
        name: store_text(name),
        form,
        value,
    });
    Ok(())
}
