//! Looks for the steps of a program in its named ranges, its kernels and its communication.
//!
//! It keeps the best series of steps from each of these. `steps/mod.rs` chooses among them.

use std::collections::BTreeMap;

use kymo_store::{Category, NameId, Nanos, Note, ProcessId, Run, ThreadId, Work, fingerprint};

use crate::aggregate::accumulator::{Accumulator, EndedRegion, ProcessGpuEvent};
use crate::id_map::IdMap;
use crate::step_search::marks::{MIN_STEPS, StepMarks, StepSource};
use crate::step_search::pattern::{Event, Landmark};
use crate::step_search::sequence::Sequence;

/// The ranks of a job take the same steps, so only this many processes are followed at once.
const MAX_PROCESSES: usize = 4;
const MAX_RANGES: usize = 256;
/// Ranks after the first keep few ends, so that a large job's summaries stay small.
const ENDS_OF_LATER_RANKS: usize = 256;
const OPTIMIZER_KERNELS: [&str; 4] = ["multi_tensor_apply", "Adam", "adam", "sgd"];
/// A range with one of these words in its name is a step, even if another lies around it.
const STEP_WORDS: [&str; 5] = ["step", "iter", "iteration", "batch", "frame"];

/// The instances of a named range on one thread.
struct RangeSeries {
    marks: StepMarks,
    /// The time inside the instances.
    inside: Nanos,
}

/// What a name says of the steps.
#[derive(Clone, Copy)]
enum Role {
    None,
    Range,
    Message,
    GpuEvent(Option<Landmark>),
}

fn role_of(category: Category, name: &str) -> Role {
    let is_optimizer = || OPTIMIZER_KERNELS.iter().any(|part| name.contains(part));
    match category {
        Category::User | Category::Nvtx | Category::Roctx => Role::Range,
        Category::PyTorch if name.starts_with("ProfilerStep") => Role::Range,
        // How often a program polls depends on timing.
        Category::Mpi if name.starts_with("MPI_Test") || name == "MPI_Iprobe" => Role::None,
        Category::Mpi | Category::Shmem => Role::Message,
        Category::CudaApi | Category::HipApi if name.contains("GraphLaunch") => {
            Role::GpuEvent(Some(Landmark::GraphLaunch))
        }
        Category::CudaApi | Category::HipApi if name.contains("Synchronize") => {
            Role::GpuEvent(Some(Landmark::Synchronisation))
        }
        _ if Category::KERNELS.contains(&category) => {
            Role::GpuEvent(is_optimizer().then_some(Landmark::Optimizer))
        }
        _ => Role::None,
    }
}

fn is_called_a_step(name: &str) -> bool {
    let name = name.to_lowercase();
    let mut words = name.split(|character: char| !character.is_alphabetic());
    words.any(|word| STEP_WORDS.contains(&word) || word.ends_with("step"))
}

/// Hashes of what the notes of a call say.
#[derive(Clone, Copy, Default)]
struct NoteHashes {
    routes: u64,
    sizes: u64,
}

/// The accumulator of the series of steps that a run may have.
pub struct StepFinder<'a> {
    run: &'a Run,
    /// The role of each name, once it has been needed.
    roles: Vec<Option<Role>>,
    notes: Vec<NoteHashes>,
    /// The ranges by their names without a number at the end, as in `step 12`.
    ranges: BTreeMap<(ThreadId, &'a str), RangeSeries>,
    kernels: BTreeMap<ProcessId, Sequence>,
    messages: BTreeMap<ProcessId, Sequence>,
}

fn follow(all: &mut BTreeMap<ProcessId, Sequence>, process: ProcessId, is_gpu: bool, event: Event) {
    if all.len() < MAX_PROCESSES || all.contains_key(&process) {
        let new = || Sequence::new(process, is_gpu);
        all.entry(process).or_insert_with(new).push(event);
    }
}

impl StepFinder<'_> {
    fn role(&mut self, id: NameId) -> Role {
        let name = &self.run.names[id.index()];
        *self.roles[id.index()].get_or_insert_with(|| role_of(name.category, &name.text))
    }

    fn add_range(&mut self, ended: &EndedRegion) {
        let (thread, region) = (ended.thread, ended.region);
        let stem = self
            .run
            .text(region.name)
            .trim_end_matches(char::is_numeric);
        if !ended.is_outermost || !ended.is_long() {
            return;
        }
        if self.ranges.len() >= MAX_RANGES && !self.ranges.contains_key(&(thread, stem)) {
            // The ranges of the start-up occur once, and must not keep the loop's out.
            self.ranges.retain(|_, series| series.marks.count > 1);
            if self.ranges.len() >= MAX_RANGES {
                return;
            }
        }
        let process = self.run.threads[thread.index()].process;
        let series = self.ranges.entry((thread, stem)).or_insert(RangeSeries {
            marks: StepMarks::new(StepSource::Range(region.name), process, region.start),
            inside: Nanos::ZERO,
        });
        series.marks.push(region.end);
        series.inside += ended.duration();
    }

    /// The range that is called a step, or else the outermost one that repeats.
    fn best_range(&mut self) -> Option<StepMarks> {
        let mut ranges = Vec::from_iter(std::mem::take(&mut self.ranges));
        // Libraries mark their own calls too, which take only a little of a step.
        ranges.retain(|((_, name), series)| {
            let fills_the_time = series.inside >= series.marks.length() / 2;
            series.marks.count >= MIN_STEPS as u64 && (fills_the_time || is_called_a_step(name))
        });
        let longest = ranges.iter().map(|(_, one)| one.marks.length()).max()?;
        ranges.retain(|(_, series)| series.marks.length() >= longest / 2);
        let ranges = ranges.into_iter();
        let best = ranges.max_by_key(|((_, name), series)| (is_called_a_step(name), series.inside));
        best.map(|(_, series)| series.marks)
    }
}

impl<'a> Accumulator<'a> for StepFinder<'a> {
    type Output = Vec<StepMarks>;

    fn new(run: &'a Run) -> Self {
        Self {
            run,
            roles: vec![None; run.names.len()],
            notes: vec![NoteHashes::default(); run.threads.len()],
            ranges: BTreeMap::new(),
            kernels: BTreeMap::new(),
            messages: BTreeMap::new(),
        }
    }

    fn note(&mut self, thread: ThreadId, _: NameId, note: Note) {
        let route = match note {
            Note::Send(message) | Note::Receive(message) => message.peer,
            Note::Access { peer, .. } => peer,
            Note::Collective { communicator, .. } => communicator,
            _ => return,
        };
        // A call may complete its messages in any order, so their hashes are added.
        let hashes = &mut self.notes[thread.index()];
        hashes.routes = hashes.routes.wrapping_add(fingerprint(&[route.into()]));
        hashes.sizes = hashes.sizes.wrapping_add(fingerprint(&[note.bytes()]));
    }

    fn region(&mut self, ended: &EndedRegion) {
        let notes = std::mem::take(&mut self.notes[ended.thread.index()]);
        let region = ended.region;
        match self.role(region.name) {
            Role::Range => self.add_range(ended),
            Role::Message => {
                let kind = fingerprint(&[region.name.into(), notes.routes]);
                let event = Event {
                    end: region.end,
                    name: region.name,
                    kind,
                    details: fingerprint(&[kind, notes.sizes]),
                    landmark: None,
                };
                let process = self.run.threads[ended.thread.index()].process;
                follow(&mut self.messages, process, false, event);
            }
            _ => {}
        }
    }

    fn gpu(&mut self, gpu: &ProcessGpuEvent) {
        let name = gpu.event.name;
        match (self.role(name), gpu.event.work) {
            (Role::GpuEvent(landmark), _) => {
                let kind = fingerprint(&[name.into()]);
                let event = Event {
                    end: gpu.event.end,
                    name,
                    kind,
                    details: kind,
                    landmark,
                };
                follow(&mut self.kernels, gpu.process, true, event);
            }
            (Role::Range, Work::Range(_)) => {
                if let Some(range) = gpu.as_region() {
                    self.add_range(&range);
                }
            }
            _ => {}
        }
    }

    fn finish(mut self) -> Vec<StepMarks> {
        let mut found = Vec::from_iter(self.best_range());
        let sequences = self
            .kernels
            .into_values()
            .chain(self.messages.into_values());
        found.extend(sequences.filter_map(Sequence::finish));
        let ranks = self.run.processes.iter().filter_map(|process| process.rank);
        if ranks.min().is_some_and(|first| first > 0) {
            for marks in &mut found {
                marks.limit_to(ENDS_OF_LATER_RANKS);
            }
        }
        found
    }

    fn merge(into: &mut Vec<StepMarks>, other: Vec<StepMarks>, ids: &IdMap) {
        for mut marks in other {
            marks.process = ids.process(marks.process);
            marks.start = ids.time(marks.start);
            for end in &mut marks.ends {
                *end = ids.time(*end);
            }
            if let StepSource::Range(name) = &mut marks.source {
                *name = ids.name(*name);
            }
            into.push(marks);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::is_called_a_step;

    #[test]
    fn only_a_whole_word_makes_a_range_a_step() {
        assert!(
            ["ProfilerStep#", "train_iter", "Batch "]
                .into_iter()
                .all(is_called_a_step)
        );
        assert!(!is_called_a_step("checkpoint_writer"));
    }
}
