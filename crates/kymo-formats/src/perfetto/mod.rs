//! Perfetto's protobuf trace, encoded directly.
//!
//! Each thread gets a packet sequence whose defaults name its track and an incremental clock, so
//! that an event takes about 13 bytes. GPU events come out of order, and carry whole timestamps.

mod proto;
mod tracks;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use kymo_store::*;
use proto::{Encoder, TRACE_PACKET, annotation, clock, event, packet};
use rustc_hash::FxHashSet;
use tracks::Tracks;

const BUFFER_BYTES: usize = 256 << 10;

pub struct Trace<'a> {
    run: &'a Run,
    file: File,
    out: Encoder,
    tracks: Tracks<'a>,
    sequences: u32,
    gpu: Sequence,
}

pub struct Sequence {
    id: u32,
    time: u64,
    interned: FxHashSet<NameId>,
}

impl<'a> Trace<'a> {
    pub fn create(run: &'a Run, path: &Path) -> io::Result<Self> {
        let mut out = Encoder::default();
        let gpu = Sequence::start(2, 0, &mut out, |out| out);
        let tracks = Tracks::new(run, &mut out);
        Ok(Self { run, file: File::create(path)?, out, tracks, sequences: gpu.id, gpu })
    }
}

impl Sequence {
    fn start(
        id: u32,
        time: u64,
        out: &mut Encoder,
        fill: impl FnOnce(&mut Encoder) -> &mut Encoder,
    ) -> Self {
        out.message(TRACE_PACKET, |out| {
            out.number(packet::SEQUENCE_ID, id)
                .number(packet::SEQUENCE_FLAGS, packet::STATE_CLEARED);
            out.message(packet::INTERNED_DATA, |out| {
                Category::ALL.into_iter().fold(out, |out, category| {
                    intern(out, packet::INTERNED_CATEGORIES, category as u32, category.as_str())
                })
            });
            fill(out)
        });
        Self { id, time, interned: FxHashSet::default() }
    }

    /// The time since the last event.
    #[inline(always)]
    fn advance(&mut self, time: u64) -> u64 {
        let elapsed = time.saturating_sub(self.time);
        self.time += elapsed;
        elapsed
    }

    #[inline(always)]
    fn begin(
        &mut self,
        out: &mut Encoder,
        timestamp: u64,
        (id, name): (NameId, &Name),
        fill: impl FnOnce(&mut Encoder) -> &mut Encoder,
    ) {
        out.message(TRACE_PACKET, |out| {
            out.number(packet::TIMESTAMP, timestamp).number(packet::SEQUENCE_ID, self.id);
            if self.interned.insert(id) {
                out.message(packet::INTERNED_DATA, |out| {
                    intern(out, packet::INTERNED_NAMES, id, &name.text)
                });
            }
            out.message(packet::TRACK_EVENT, |out| {
                out.number(event::TYPE, event::BEGIN).number(event::NAME_ID, id + 1);
                fill(out.number(event::CATEGORY_ID, name.category as u32 + 1))
            })
        });
    }

    #[inline(always)]
    fn end(
        &self,
        out: &mut Encoder,
        timestamp: u64,
        fill: impl FnOnce(&mut Encoder) -> &mut Encoder,
    ) {
        out.message(TRACE_PACKET, |out| {
            out.number(packet::TIMESTAMP, timestamp).number(packet::SEQUENCE_ID, self.id);
            out.message(packet::TRACK_EVENT, |out| fill(out.number(event::TYPE, event::END)))
        });
    }
}

impl Visitor for Trace<'_> {
    type Thread = Sequence;
    type Frame = ();

    fn thread(&mut self, id: ThreadId) -> Sequence {
        let (track, origin) = (self.tracks.thread(id), self.run.start.time);
        self.sequences += 1;
        Sequence::start(self.sequences, origin, &mut self.out, |out| {
            out.message(packet::DEFAULTS, |out| {
                out.number(packet::TIMESTAMP_CLOCK, clock::PRIVATE);
                out.message(packet::TRACK_EVENT, |out| out.number(event::TRACK, track))
            });
            out.message(packet::CLOCK_SNAPSHOT, |out| {
                [clock::TRACE, clock::PRIVATE].into_iter().fold(out, |out, id| {
                    out.message(packet::SNAPSHOT_CLOCKS, |out| {
                        out.number(clock::ID, id).number(clock::TIMESTAMP, origin);
                        out.number(clock::IS_INCREMENTAL, id == clock::PRIVATE)
                    })
                })
            })
        })
    }

    #[inline]
    fn enter(&mut self, sequence: &mut Sequence, (): (), name: NameId, time: u64, is_call: bool) {
        let (elapsed, name) = (sequence.advance(time), (name, &self.run.names[name as usize]));
        sequence.begin(&mut self.out, elapsed, name, |out| {
            if is_call { out } else { number(out, "continued", 1) }
        });
    }

    #[inline]
    fn exit(&mut self, sequence: &mut Sequence, (): (), (): (), region: Region) {
        let elapsed = sequence.advance(region.end);
        sequence.end(&mut self.out, elapsed, |out| match region.ending {
            Ending::Returned => out,
            other => text(out, "ending", other.as_str()),
        });
    }

    fn gpu(&mut self, process: ProcessId, it: &GpuEvent) {
        let track = self.tracks.lane(process, it, &mut self.out);
        let name = (it.name, &self.run.names[it.name as usize]);
        self.gpu.begin(&mut self.out, it.start, name, |out| {
            out.number(event::TRACK, track);
            out.fixed(event::FLOW_ID, (u64::from(process) + 1) << 40 ^ it.correlation);
            let size = |[x, y, z]: [u32; 3]| format!("{x}x{y}x{z}");
            match it.work {
                Work::Call(_) => out,
                Work::Copy(copy) => number(out, "bytes", copy.bytes),
                Work::Dispatch(kernel) => {
                    text(out, "grid", &size(kernel.grid));
                    text(out, "block", &size(kernel.block));
                    number(out, "registers", kernel.registers.into());
                    number(out, "shared_bytes", kernel.shared_bytes())
                }
            }
        });
        self.gpu.end(&mut self.out, it.end, |out| out.number(event::TRACK, track));
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        if self.out.0.len() >= BUFFER_BYTES {
            self.file.write_all(&self.out.0)?;
            self.out.0.clear();
        }
        Ok(())
    }
}

impl crate::Writer for Trace<'_> {
    fn finish(mut self) -> io::Result<()> {
        self.file.write_all(&self.out.0)
    }
}

/// Perfetto's ids start at one.
fn intern<'a>(out: &'a mut Encoder, table: u32, id: u32, text: &str) -> &'a mut Encoder {
    out.message(table, |out| {
        out.number(packet::INTERNED_ID, id + 1).text(packet::INTERNED_TEXT, text)
    })
}

fn number<'a>(out: &'a mut Encoder, name: &str, value: u64) -> &'a mut Encoder {
    out.message(event::ANNOTATION, |out| {
        out.text(annotation::NAME, name).number(annotation::NUMBER, value)
    })
}

fn text<'a>(out: &'a mut Encoder, name: &str, value: &str) -> &'a mut Encoder {
    out.message(event::ANNOTATION, |out| {
        out.text(annotation::NAME, name).text(annotation::TEXT, value)
    })
}
