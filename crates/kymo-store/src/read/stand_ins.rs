//! Stand-ins for the definitions in a damaged chunk of a *catalog*, the file that defines a
//! recording's names, processes, threads and stacks.
//!
//! Definitions are numbered in order, so one that is missing would shift all later ids. Each chunk
//! therefore starts with the counts before it, and a reader fills up to those after damage.

use crate::format::catalog::{Counts, Entry};
use crate::{
    Category, Counter, Device, Instruction, InstructionId, Location, LocationId, Name, Part,
    Process, ProcessId, RangeId, RangePath, Run, Stack, Thread, ThreadId,
};

const DAMAGED: &str = "[damaged]";
/// The index that stands for a lost coverage point, whose hits are then left out.
pub const LOST_POINT: usize = usize::MAX;
/// The leaf of a lost path, until its part's own locations are all numbered.
const PENDING_LEAF: LocationId = LocationId::MAX;

impl Run {
    /// Defines stand-ins until `part` has `counts` definitions. `lost_bytes` of its catalog have
    /// been skipped, which bounds how many can be missing.
    pub(crate) fn fill_in(&mut self, counts: Counts, lost_bytes: u64, part: &mut Part) {
        let missing = |present: usize, wanted: u32| {
            // Each definition takes two bytes or more.
            let max = present as u64 + lost_bytes / 2;
            present as u32..u64::from(wanted).min(max) as u32
        };
        let mut entries = Vec::new();
        let ids = &part.ids;
        for id in missing(ids.names.len(), counts.names) {
            entries.push(Entry::Name(Name::new(
                Category::Host,
                format!("[damaged name {id}]"),
            )));
        }
        for id in missing(ids.processes.len(), counts.processes) {
            let process = Process {
                name: DAMAGED.into(),
                arguments: vec![DAMAGED.into()],
                start: part.anchor.time,
                ..Process::default()
            };
            entries.push(Entry::Process(ProcessId(id), process));
        }
        for id in missing(ids.threads.len(), counts.threads) {
            let thread = Thread {
                name: DAMAGED.into(),
                start: part.anchor.time,
                ..Thread::default()
            };
            entries.push(Entry::Thread(ThreadId(id), thread));
        }
        for id in missing(ids.devices.len(), counts.devices) {
            let uuid = format!("damaged-{id}");
            entries.push(Entry::Device(Device {
                uuid,
                name: DAMAGED.into(),
                ..Device::default()
            }));
        }
        for id in missing(ids.counters.len(), counts.counters) {
            entries.push(Entry::Counter(Counter {
                name: format!("[damaged counter {id}]"),
                unit: String::new(),
                category: Category::Host.as_str().into(),
                is_total: false,
            }));
        }
        for _ in missing(ids.signatures.len(), counts.signatures) {
            entries.push(Entry::Signature(Vec::new()));
        }
        for id in missing(ids.instructions.len(), counts.instructions) {
            let function = DAMAGED.into();
            entries.push(Entry::Instruction(
                InstructionId(id),
                Instruction {
                    function,
                    ..Instruction::default()
                },
            ));
        }
        for entry in entries {
            // A stand-in that cannot be defined leaves its id unknown, and the events that use it are skipped.
            let _ = self.define(entry, part);
        }

        // Edges open and close windows in turn, so the later ones must keep their places.
        for _ in missing(part.edges.len(), counts.edges) {
            part.edges.push(part.edges.last().copied().unwrap_or(0));
        }
        let ids = &mut part.ids;
        let name = self.intern(Name::new(Category::Symbol, DAMAGED.into()));
        for _ in missing(ids.points.len(), counts.points) {
            ids.points.push(LOST_POINT);
        }
        for _ in missing(ids.ranges.len(), counts.ranges) {
            ids.ranges.push(RangeId::from_index(self.ranges.len()));
            self.ranges.push(RangePath { parent: None, name });
        }
        if self.is_outline {
            return;
        }
        for _ in missing(ids.locations.len(), counts.locations) {
            self.stacks.locations.push(Location {
                module: name,
                address: 0,
                frames: Vec::new(),
            });
            ids.locations.end += 1;
        }
        for _ in missing(ids.paths.len(), counts.paths) {
            self.stacks.paths.push(Stack {
                callers: None,
                leaf: PENDING_LEAF,
            });
            ids.paths.end += 1;
        }
    }

    /// Gives the lost paths of a part a location. Call it when its whole catalog has been read.
    pub(crate) fn place_lost_paths(&mut self, part: &Part) {
        let module = self.intern(Name::new(Category::Symbol, DAMAGED.into()));
        let leaf = LocationId::from_index(self.stacks.locations.len());
        self.stacks.locations.push(Location {
            module,
            address: 0,
            frames: Vec::new(),
        });
        for path in &mut self.stacks.paths[part.ids.paths.start as usize..] {
            if path.leaf == PENDING_LEAF {
                path.leaf = leaf;
            }
        }
    }
}
