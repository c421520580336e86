//! Samples as Perfetto's own stack samples, and tracks for threads' states and for counters.

use std::io::{self, Write};

use kymo_analysis::details::wait_text;
use kymo_analysis::timeline::{PidTid, SliceTrack};
use kymo_store::*;

use super::fields::{TRACE_PACKET, event, packet, stack};
use super::known::Interned;
use super::{BUFFER_BYTES, Label, Trace, intern, text};
use crate::protobuf::Encoder;

/// Past this many, stacks are forgotten and defined again.
const MAX_STACKS: usize = 200_000;

fn frame_id(location: LocationId, index: usize) -> u64 {
    (index as u64) << 32 | (u64::from(location) + 1)
}

impl Interned {
    fn define(&mut self, it: Stack, run: &Run, out: &mut Encoder) {
        if self.stacks.len() >= MAX_STACKS {
            self.stacks.clear();
        }
        self.last_stack += 1;
        self.stacks.insert(it, self.last_stack);
        let mut frames = Vec::new();
        for id in run.stacks.locations_of(it) {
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
            // Perfetto puts a slash before it.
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
    fn sample(&mut self, it: &Sample) {
        let PidTid { pid, tid } = self.tracks.ids.threads[it.thread.index()];
        self.out.message(TRACE_PACKET, |out| {
            out.number(packet::TIMESTAMP, it.time.0)
                .number(packet::SEQUENCE_ID, self.unordered.id);
            if !self.stacks.stacks.contains_key(&it.stack) {
                out.message(packet::INTERNED_DATA, |out| {
                    self.stacks.define(it.stack, self.run, out);
                    out
                });
            }
            out.message(packet::SAMPLE, |out| {
                out.number(stack::PID, pid).number(stack::TID, tid);
                out.number(stack::STACK_ID, self.stacks.stacks[&it.stack])
            })
        });
    }

    fn span(&mut self, it: &Span) {
        let (track, _) = self.tracks.lane(
            SliceTrack::States(it.thread),
            [it.start.0, it.end.0],
            &mut self.out,
        );
        self.unordered.begin(
            &mut self.out,
            it.start.0,
            Label::of_state(it.state, self.run),
            |out| {
                out.number(event::TRACK, track);
                wait_text(it, self.run)
                    .iter()
                    .fold(out, |out, stack| text(out, "stack", stack))
            },
        );
        self.unordered.end(&mut self.out, it.end.0, |out| {
            out.number(event::TRACK, track)
        });
    }

    fn reading(&mut self, it: &Reading) {
        let track = self.tracks.counter(it.counter, it.owner, &mut self.out);
        let value = self.levels.after(it, self.run);
        self.out.message(TRACE_PACKET, |out| {
            out.number(packet::TIMESTAMP, it.time.0)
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
