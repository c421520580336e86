//! The *tracks* of the viewer's timeline, which are its groups of rows, and what they and their
//! slices are called.

use kymo_analysis::timeline::{self, SliceTrack};
use kymo_report::html::shortened;
use kymo_store::{
    CounterId, GpuEvent, NameId, Owner, ProcessId, Run, Sample, ThreadId, ThreadState,
};
use serde::{Deserialize, Serialize};

const STATES: [ThreadState; 3] = [
    ThreadState::Running,
    ThreadState::Preempted,
    ThreadState::Blocked,
];

/// One track.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Track {
    /// A thread's traced calls.
    Regions(ThreadId),
    /// A thread's states, a GPU's stream, GPU calls, or marked ranges.
    Place(SliceTrack),
    Samples(ThreadId),
    Counter(CounterId, Owner),
}

impl Track {
    /// The track of a GPU event, and the event's row in it.
    pub fn of(process: ProcessId, event: &GpuEvent, run: &Run) -> (Self, usize) {
        match SliceTrack::of(process, event, run) {
            place @ SliceTrack::Ranges(_, Some(_)) => (
                Self::Place(place),
                run.range_names(event.origin.range).count(),
            ),
            SliceTrack::Stream {
                process,
                device,
                stream,
                row: timeline::StreamRow::Ranges(depth),
            } => (
                Self::Place(SliceTrack::Stream {
                    process,
                    device,
                    stream,
                    row: timeline::StreamRow::Ranges(0),
                }),
                depth as usize,
            ),
            place => (Self::Place(place), 0),
        }
    }

    pub fn owner(self) -> Owner {
        match self {
            Self::Regions(thread) | Self::Samples(thread) => Owner::Thread(thread),
            Self::Place(place) => place.owner(),
            Self::Counter(_, owner) => owner,
        }
    }

    /// The key by which tracks are sorted. Processes come by rank, each with its streams and then
    /// its threads.
    pub fn order(self, run: &Run) -> impl Ord + use<> {
        let process = timeline::process_of(self.owner(), run);
        let group = match self.owner() {
            Owner::Host(_) | Owner::Device(_) => Err(self.owner()),
            _ => Ok((
                run.processes[process.index()].rank.unwrap_or(u32::MAX),
                process,
            )),
        };
        (
            group,
            self.owner(),
            !matches!(self, Self::Place(SliceTrack::States(_))),
            self,
        )
    }

    /// The heading that the track stands under.
    pub fn group(self, run: &Run) -> String {
        match self.owner() {
            Owner::Host(id) => format!("Machine {}", run.hosts[id].name),
            Owner::Device(id) => format!("GPU {id} ({})", run.devices[id.index()].name),
            owner => {
                let process = &run.processes[timeline::process_of(owner, run).index()];
                format!("{} ({})", process.label(), process.pid)
            }
        }
    }

    pub fn label(self, run: &Run) -> String {
        let what = match self {
            Self::Regions(_) => "regions".into(),
            Self::Samples(_) => "samples".into(),
            Self::Place(SliceTrack::States(_)) => "state".into(),
            Self::Place(SliceTrack::Stream {
                process,
                device,
                stream,
                row,
            }) => {
                let name = SliceTrack::Stream {
                    process,
                    device,
                    stream,
                    row,
                }
                .name(run);
                name.replacen(&format!(" ({})", run.devices[device.index()].name), "", 1)
                    .trim_end_matches(" 0")
                    .into()
            }
            Self::Place(place) => place.name(run),
            Self::Counter(id, _) => run.counters[id.index()].name.clone(),
        };
        match self.owner() {
            Owner::Thread(id) => {
                format!(
                    "{} {} {what}",
                    run.threads[id.index()].name,
                    run.threads[id.index()].tid
                )
            }
            _ => what,
        }
    }
}

/// The id under which a thread's state is drawn. States are numbered after the run's names.
pub fn name_of_state(state: ThreadState, run: &Run) -> NameId {
    NameId::from_index(run.names.len() + state as usize)
}

/// The text and the category of a name, or of a state.
pub fn describe(name: NameId, run: &Run) -> [&str; 2] {
    match run.names.get(name.index()) {
        Some(known) => [shortened(&known.text), known.category.as_str()],
        None => [
            STATES[name.index() - run.names.len()].as_str(),
            timeline::STATE_CATEGORY,
        ],
    }
}

/// The start and the end of the time that a sample stands for.
pub fn times_of(sample: &Sample, run: &Run) -> [u64; 2] {
    [
        sample.time.0.saturating_sub(if run.sampling.is_clock {
            sample.weight
        } else {
            0
        }),
        sample.time.0,
    ]
}
