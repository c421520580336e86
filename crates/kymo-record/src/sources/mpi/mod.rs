//! Gives MPI's calls their meaning: which message each sent or received, and on which communicator.
//!
//! The *agent* (Kymo's library in each profiled process) wraps MPI's functions, and sends their handles and
//! sizes as they are. All bookkeeping is done here, where it does not slow the program.

mod communicators;
mod routes;
mod static_search;
mod tracker;

use std::collections::BTreeSet;

use kymo_abi::message::{AgentMessage, NoticeKind, items};
use kymo_abi::mpi::{CommunicatorRanks, MpiNotice, MpiStarted, SuspectLibrary, UnwrappedFunction};
use kymo_abi::runtime::Library;
use kymo_store::{Category, Gap};
use rustc_hash::FxHashMap;

use super::source::{LibraryCategory, Source};
use crate::process::changes::ProcessChange;
use crate::process::messages::{BadMessage, Message, MpiRank, Sender, text_before_zero};
use crate::recording::Recording;
use crate::rings::handler::ImageId;
use static_search::{StaticMpiSearch, SuspectLibraries};
use tracker::MpiTracker;

/// The source of MPI's calls.
#[derive(Default)]
pub struct MpiSource {
    trackers: FxHashMap<ImageId, MpiTracker>,
    /// The MPI functions that programs import, and that have no wrapper.
    unwrapped: BTreeSet<String>,
    static_search: StaticMpiSearch,
    suspects: SuspectLibraries,
}

impl MpiSource {
    /// What follows the MPI calls of one running program.
    #[inline]
    pub fn tracker(&mut self, image: ImageId) -> &mut MpiTracker {
        self.trackers.entry(image).or_default()
    }
}

impl Source for MpiSource {
    fn libraries(&self) -> &'static [LibraryCategory] {
        &[LibraryCategory {
            library: Library::MPI,
            category: Category::Mpi,
        }]
    }

    fn process_changed(&mut self, change: &ProcessChange, recording: &mut Recording) {
        let (executable, is_rank) = match change {
            ProcessChange::ImageStarted(image) => (&image.executable, image.is_rank),
            ProcessChange::ProgramWithoutAgent {
                executable,
                is_rank,
            } => (executable, *is_rank),
            ProcessChange::Added { .. } => return,
        };
        self.static_search
            .check(executable, is_rank, &mut recording.part);
    }

    fn message(
        &mut self,
        message: Message,
        sender: &mut Sender,
        recording: &mut Recording,
    ) -> Result<(), BadMessage> {
        let image = &mut *sender.image;
        match message.id {
            MpiStarted::ID => {
                let (started, _) = message.decode::<MpiStarted>()?;
                image.mpi_rank = Some(MpiRank {
                    rank: started.rank as u32,
                    size: started.size as u32,
                });
                self.tracker(image.id).start(started);
                self.suspects.clear(image.id.process);
            }
            CommunicatorRanks::ID => {
                let (description, ranks) = message.decode()?;
                self.tracker(image.id)
                    .communicators
                    .describe(description, items(ranks));
            }
            SuspectLibrary::ID => {
                if image.mpi_rank.is_none() {
                    self.suspects
                        .add(image.id.process, image.pid, message.payload);
                }
            }
            UnwrappedFunction::ID => _ = self.unwrapped.insert(text_before_zero(message.payload)),
            MpiNotice::ID => recording.part.add_gap(gap_for(message.notice()?.0)),
            _ => return Err(BadMessage::UnknownId),
        }
        Ok(())
    }

    fn image_ended(&mut self, image: ImageId, _: u64, recording: &mut Recording) {
        if let Some(tracker) = self.trackers.remove(&image) {
            tracker.finish(&mut recording.part);
        }
    }

    fn finish(&mut self, recording: &mut Recording) {
        self.suspects.search(&mut recording.part);
        if !self.unwrapped.is_empty() {
            recording.part.add_gap(unwrapped_functions(&self.unwrapped));
        }
    }
}

fn gap_for(notice: MpiNotice) -> Gap {
    match notice {
        MpiNotice::UnknownMpi => Gap::new(
            "unknown_mpi",
            "MPI's calls are not recorded: its binary interface is neither Open MPI's nor \
             MPICH's, nor version 1 of the standard one. Trace them as plain functions, with \
             --libraries mpi",
        ),
        MpiNotice::UnseenMpi => Gap::new(
            "mpi_not_wrapped",
            "MPI's calls are not recorded, as the program reaches them through dlsym, or from the \
             library that holds MPI. Trace them as plain functions, with --libraries mpi",
        ),
    }
}

fn unwrapped_functions(functions: &BTreeSet<String>) -> Gap {
    const MAX_NAMED: usize = 8;
    let mut names = Vec::from_iter(functions.iter().take(MAX_NAMED).cloned()).join(", ");
    if functions.len() > MAX_NAMED {
        names += &format!(" and {} more", functions.len() - MAX_NAMED);
    }
    let text = format!(
        "The program imports MPI functions that Kymo does not wrap: {names}. If it calls them, \
         their messages are missing. Trace them as plain functions, with --libraries mpi"
    );
    Gap::counted("mpi_functions_not_wrapped", functions.len() as u64, text)
}
