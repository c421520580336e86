//! Writes samples and waits as a profile for Google's pprof.
//!
//! Each stack of each thread gets three values: its samples, their weight, and the time spent
//! blocked in it. The profile is written in pieces, so that memory stays flat.

mod messages;

use std::fs::File;
use std::io::{self, Write};

use flate2::write::GzEncoder;
use kymo_store::{Frame, NameId, Nanos, Observer, Run, Sample, Stack, StateSpan, ThreadId};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::writer::Writer;

/// Past this many stacks, their sums are written and start anew. Readers add up equal stacks.
const MAX_STACKS: usize = 200_000;
/// A piece is written once it has this many samples and locations.
const PIECE_ITEMS: usize = 1024;

/// What one thread has done in one stack.
#[derive(Default)]
struct Sums {
    samples: u64,
    weight: u64,
    blocked_ns: u64,
}

/// The writer of one profile.
pub struct Profile<'a> {
    run: &'a Run,
    file: GzEncoder<File>,
    /// The part of the profile that has yet to be written.
    piece: messages::Profile,
    /// The ids of the strings, binaries and functions in all pieces so far.
    strings: FxHashMap<&'a str, u64>,
    mappings: FxHashMap<NameId, u64>,
    functions: FxHashMap<(NameId, Option<NameId>), u64>,
    sums: FxHashMap<(ThreadId, Stack), Sums>,
    /// The start of the first event, and the end of the last.
    extent: Option<(Nanos, Nanos)>,
}

impl<'a> Profile<'a> {
    pub fn new(run: &'a Run, file: File) -> Self {
        let mut profile = Self {
            run,
            file: GzEncoder::new(file, Default::default()),
            piece: messages::Profile::default(),
            strings: FxHashMap::default(),
            mappings: FxHashMap::default(),
            functions: FxHashMap::default(),
            sums: FxHashMap::default(),
            extent: None,
        };
        profile.string("");
        profile
    }

    /// The index of a text in the table of strings, to which it is added if it is new.
    fn string(&mut self, text: &'a str) -> u64 {
        let next = self.strings.len() as u64;
        *self.strings.entry(text).or_insert_with(|| {
            self.piece.string_table.push(text.into());
            next
        })
    }

    fn extend_to(&mut self, start: Nanos, end: Nanos) {
        let (first, last) = self.extent.unwrap_or((start, end));
        self.extent = Some((first.min(start), last.max(end)));
    }

    fn write_piece(&mut self) -> io::Result<()> {
        self.file
            .write_all(&std::mem::take(&mut self.piece).encode_to_vec())
    }

    fn write_piece_if_full(&mut self) -> io::Result<()> {
        if self.piece.samples.len() + self.piece.locations.len() >= PIECE_ITEMS {
            self.write_piece()?;
        }
        Ok(())
    }

    fn write_sums(&mut self) -> io::Result<()> {
        let run = self.run;
        for ((thread_id, stack), sums) in std::mem::take(&mut self.sums) {
            let thread = &run.threads[thread_id.index()];
            let mut label = |key, text, number: u32| messages::Label {
                key: self.string(key),
                text: self.string(text),
                number: number.into(),
            };
            let labels = vec![
                label("thread", &thread.name, 0),
                label("pid", "", run.process_of(thread_id).pid),
                label("tid", "", thread.tid),
            ];
            let locations = run.stacks.locations_of(stack);
            self.piece.samples.push(messages::Sample {
                location_ids: locations.map(|id| u64::from(id) + 1).collect(),
                values: vec![sums.samples, sums.weight, sums.blocked_ns],
                labels,
            });
            self.write_piece_if_full()?;
        }
        Ok(())
    }

    fn write_locations(&mut self) -> io::Result<()> {
        for (id, location) in (1..).zip(&self.run.stacks.locations) {
            let mapping_id = self.mapping_id(location.module);
            let mut lines = Vec::new();
            for frame in &location.frames {
                lines.push(messages::Line {
                    function_id: self.function_id(frame),
                    line: frame.line.into(),
                });
            }
            self.piece.locations.push(messages::Location {
                id,
                mapping_id,
                address: location.address,
                lines,
            });
            self.write_piece_if_full()?;
        }
        Ok(())
    }

    fn mapping_id(&mut self, module: NameId) -> u64 {
        if let Some(id) = self.mappings.get(&module) {
            return *id;
        }
        let id = self.mappings.len() as u64 + 1;
        self.mappings.insert(module, id);
        let mapping = messages::Mapping {
            id,
            // Addresses are those in the file, so each binary spans all of them.
            memory_limit: u64::MAX >> 1,
            file: self.string(self.run.text(module)),
            has_functions: true,
            has_files: true,
            has_line_numbers: true,
            has_inlined_frames: true,
        };
        self.piece.mappings.push(mapping);
        id
    }

    fn function_id(&mut self, frame: &Frame) -> u64 {
        let key = (frame.function, frame.file);
        if let Some(id) = self.functions.get(&key) {
            return *id;
        }
        let id = self.functions.len() as u64 + 1;
        self.functions.insert(key, id);
        // pprof adds up functions of one name. The run's text has a label that keeps them apart.
        let name = &self.run.names[frame.function.index()];
        let function = messages::Function {
            id,
            name: self.string(&name.text),
            file: self.string(frame.file.map_or("", |file| self.run.text(file))),
            first_line: name.declaration.map_or(0, |place| place.line.into()),
        };
        self.piece.functions.push(function);
        id
    }
}

impl Observer for Profile<'_> {
    fn sample(&mut self, sample: &Sample) {
        let sums = self.sums.entry((sample.thread, sample.stack)).or_default();
        sums.samples += 1;
        sums.weight = sums.weight.saturating_add(sample.weight);
        self.extend_to(sample.time, sample.time);
    }

    fn span(&mut self, span: &StateSpan) {
        let Some(stack) = span.stack else { return };
        let sums = self.sums.entry((span.thread, stack)).or_default();
        sums.blocked_ns = sums.blocked_ns.saturating_add((span.end - span.start).0);
        self.extend_to(span.start, span.end);
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        if self.sums.len() >= MAX_STACKS {
            self.write_sums()?;
        }
        Ok(())
    }
}

impl Writer for Profile<'_> {
    fn finish(mut self) -> io::Result<()> {
        self.write_sums()?;
        self.write_locations()?;
        let Run {
            sampling, start, ..
        } = self.run;
        let (weight, weight_unit) = if sampling.is_clock {
            ("cpu", "nanoseconds")
        } else {
            (sampling.event.as_str(), "count")
        };
        for (name, unit) in [
            ("samples", "count"),
            (weight, weight_unit),
            ("wait", "nanoseconds"),
        ] {
            let sample_type = messages::ValueType {
                name: self.string(name),
                unit: self.string(unit),
            };
            self.piece.sample_types.push(sample_type);
        }
        self.piece.default_sample_type = self.string(weight);
        let (first, last) = self.extent.unwrap_or((start.time, start.time));
        self.piece.time_nanos = start.wall + first.saturating_sub(start.time).0;
        self.piece.duration_nanos = (last - first).0;
        self.write_piece()?;
        self.file.finish().map(drop)
    }
}
