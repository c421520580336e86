//! Writes samples, thread states and counters into a Perfetto trace. Samples become Perfetto's own
//! stack samples, and the others get tracks.

use std::io::{self, Write};

use kymo_analysis::details::wait_text;
use kymo_analysis::timeline::{PidTid, SliceTrack};
use kymo_store::{Location, LocationId, Observer, Reading, Run, Sample, Stack, StateSpan};

use super::fields::{TRACE_PACKET, event, packet, stack};
use super::interned_stacks::InternedStacks;
use super::protobuf::Encoder;
use super::{BUFFER_BYTES, Label, Trace, intern, text};

/// Past this many, stacks are forgotten and defined again.
const MAX_STACKS: usize = 200_000;

/// The id of one of a location's frames, of which inlining makes several.
fn frame_id(location: LocationId, index: usize) -> u64 {
    (index as u64) << 32 | (u64::from(location) + 1)
}

impl InternedStacks {
    /// Defines a stack, and those of its locations that are new.
    fn define(&mut self, stack: Stack, run: &Run, out: &mut Encoder) {
        if self.stacks.len() >= MAX_STACKS {
            self.stacks.clear();
        }
        self.last_stack += 1;
        self.stacks.insert(stack, self.last_stack);
        let mut frames = Vec::new();
        for id in run.stacks.locations_of(stack) {
            if self.locations.insert(id) {
                self.define_location(id, run, out);
            }
            frames.extend(
                (0..run.stacks.locations[id.index()].frames.len()).map(|index| frame_id(id, index)),
            );
        }
        out.message(stack::STACKS, |out| {
            out.number(packet::INTERNED_ID, self.last_stack);
            frames
                .into_iter()
                .rev()
                .fold(out, |out, id| out.number(stack::FRAME_IDS, id))
        });
    }

    fn define_location(&mut self, id: LocationId, run: &Run, out: &mut Encoder) {
        let Location {
            module,
            address,
            frames,
        } = &run.stacks.locations[id.index()];
        if self.names.insert((stack::MODULE_PATHS, *module)) {
            // Perfetto puts a slash before a module's path.
            intern(
                out,
                stack::MODULE_PATHS,
                module.0,
                run.text(*module).trim_start_matches('/'),
            );
            out.message(stack::MODULES, |out| {
                out.number(packet::INTERNED_ID, module.0 + 1)
                    .number(stack::PATH_IDS, module.0 + 1)
            });
        }
        for (index, frame) in frames.iter().enumerate() {
            for (table, name) in [
                (stack::FUNCTIONS, Some(frame.function)),
                (stack::FILES, frame.file),
            ] {
                if let Some(name) = name.filter(|name| self.names.insert((table, *name))) {
                    intern(out, table, name.0, run.text(name));
                }
            }
            out.message(stack::FRAMES, |out| {
                out.number(packet::INTERNED_ID, frame_id(id, index))
                    .number(stack::FUNCTION_ID, frame.function.0 + 1);
                out.number(stack::MODULE_ID, module.0 + 1)
                    .number(stack::ADDRESS, *address);
                frame.file.iter().fold(out, |out, file| {
                    out.number(stack::FILE_ID, file.0 + 1)
                        .number(stack::LINE, frame.line)
                })
            });
        }
    }
}

impl Observer for Trace<'_> {
    fn sample(&mut self, sample: &Sample) {
        let PidTid { pid, tid } = self.tracks.ids.threads[sample.thread.index()];
        self.out.message(TRACE_PACKET, |out| {
            out.number(packet::TIMESTAMP, sample.time.0)
                .number(packet::SEQUENCE_ID, self.unordered.id);
            if !self.stacks.stacks.contains_key(&sample.stack) {
                out.message(packet::INTERNED_DATA, |out| {
                    self.stacks.define(sample.stack, self.run, out);
                    out
                });
            }
            out.message(packet::SAMPLE, |out| {
                out.number(stack::PID, pid).number(stack::TID, tid);
                out.number(stack::STACK_ID, self.stacks.stacks[&sample.stack])
            })
        });
    }

    fn span(&mut self, span: &StateSpan) {
        let place = SliceTrack::States(span.thread);
        let track = self
            .tracks
            .lane(place, span.start, span.end, &mut self.out)
            .lane;
        self.unordered.begin(
            &mut self.out,
            span.start.0,
            Label::of_state(span.state, self.run),
            |out| {
                out.number(event::TRACK, track);
                wait_text(span, self.run)
                    .iter()
                    .fold(out, |out, stack| text(out, "stack", stack))
            },
        );
        self.unordered.end(&mut self.out, span.end.0, |out| {
            out.number(event::TRACK, track)
        });
    }

    fn reading(&mut self, reading: &Reading) {
        let track = self
            .tracks
            .counter(reading.counter, reading.owner, &mut self.out);
        let value = self.levels.after(reading, self.run);
        self.out.message(TRACE_PACKET, |out| {
            out.number(packet::TIMESTAMP, reading.time.0)
                .number(packet::SEQUENCE_ID, self.unordered.id);
            out.message(packet::TRACK_EVENT, |out| {
                out.number(event::TYPE, event::COUNTER)
                    .number(event::TRACK, track);
                out.fixed(event::VALUE, value.to_bits())
            })
        });
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        if self.out.0.len() >= BUFFER_BYTES {
            self.file.write_all(&self.out.0)?;
            self.out.0.clear();
        }
        Ok(())
    }
}
