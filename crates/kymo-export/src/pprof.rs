//! Google's `profile.proto`, with three values: samples, their weight, and time spent blocked.

use std::fs::File;
use std::io::{self, Write};

use flate2::write::GzEncoder;
use kymo_store::*;
use rustc_hash::FxHashMap;

use crate::protobuf::Encoder;

// The fields of a profile. Those of its parts are given in order where each is written.
const SAMPLE_TYPE: u32 = 1;
const SAMPLE: u32 = 2;
const MAPPING: u32 = 3;
const LOCATION: u32 = 4;
const FUNCTION: u32 = 5;
const STRING: u32 = 6;
const TIME: u32 = 9;
const DURATION: u32 = 10;
const DEFAULT_TYPE: u32 = 14;
const STACK: u32 = 1;
const VALUES: u32 = 2;
const LABEL: u32 = 3;
const LINE: u32 = 4;

/// Past this many, sums are written and start anew. Readers add up equal stacks.
const MAX_SUMS: usize = 200_000;
const BUFFER_BYTES: usize = 256 << 10;

pub struct Profile<'a> {
    run: &'a Run,
    file: GzEncoder<File>,
    out: Encoder,
    strings: FxHashMap<&'a str, u64>,
    sums: FxHashMap<(ThreadId, Stack), [u64; 3]>,
    times: Option<[u64; 2]>,
}

/// Writes `values` as the fields from the first on.
fn numbers<'a>(out: &'a mut Encoder, values: &[u64]) -> &'a mut Encoder {
    (1..)
        .zip(values)
        .fold(out, |out, (field, value)| out.number(field, *value))
}

impl<'a> Profile<'a> {
    pub fn new(run: &'a Run, file: File) -> Self {
        let (out, strings, sums, times) = Default::default();
        let mut profile = Self {
            run,
            file: GzEncoder::new(file, Default::default()),
            out,
            strings,
            sums,
            times,
        };
        profile.string("");
        profile
    }

    fn string(&mut self, text: &'a str) -> u64 {
        let next = self.strings.len() as u64;
        *self.strings.entry(text).or_insert_with(|| {
            self.out.text(STRING, text);
            next
        })
    }

    fn add(&mut self, key: (ThreadId, Stack), values: [u64; 3], [start, end]: [u64; 2]) {
        let sums = self.sums.entry(key).or_default();
        *sums = std::array::from_fn(|index| sums[index].saturating_add(values[index]));
        self.times = Some(self.times.map_or([start, end], |[first, last]| {
            [first.min(start), last.max(end)]
        }));
    }

    fn spill(&mut self) -> io::Result<()> {
        if self.out.0.len() >= BUFFER_BYTES {
            self.file.write_all(&self.out.0)?;
            self.out.0.clear();
        }
        Ok(())
    }

    fn write_sums(&mut self) -> io::Result<()> {
        let run = self.run;
        for ((thread, stack), sums) in std::mem::take(&mut self.sums) {
            let thread = &run.threads[thread.index()];
            let pid = run.processes[thread.process.index()].pid;
            // Each is a key, a text and a number.
            let labels = [
                [self.string("thread"), self.string(&thread.name), 0],
                [self.string("pid"), 0, pid.into()],
                [self.string("tid"), 0, thread.tid.into()],
            ];
            self.out.message(SAMPLE, |out| {
                run.stacks
                    .locations_of(stack)
                    .for_each(|id| _ = out.number(STACK, id.0 + 1));
                sums.into_iter().for_each(|sum| _ = out.number(VALUES, sum));
                labels.iter().fold(out, |out, label| {
                    out.message(LABEL, |out| numbers(out, label))
                })
            });
            self.spill()?;
        }
        Ok(())
    }

    fn write_locations(&mut self) -> io::Result<()> {
        let (run, mut modules, mut functions) =
            (self.run, FxHashMap::default(), FxHashMap::default());
        for (id, location) in (1..).zip(&run.stacks.locations) {
            let next = modules.len() as u64 + 1;
            let module = *modules.entry(location.module).or_insert_with(|| {
                // Id, start, limit, offset, file, build id, and four flags that say it is symbolised.
                let fields = [
                    next,
                    0,
                    u64::MAX >> 1,
                    0,
                    self.string(run.text(location.module)),
                    0,
                    1,
                    1,
                    1,
                    1,
                ];
                self.out.message(MAPPING, |out| numbers(out, &fields));
                next
            });
            let mut line = |frame: &Frame| {
                let next = functions.len() as u64 + 1;
                let function = *functions
                    .entry((frame.function, frame.file))
                    .or_insert_with(|| {
                        // pprof adds up the functions of one name, so that has the label.
                        let name = &run.names[frame.function.index()];
                        let fields = [
                            next,
                            self.string(&name.text),
                            0,
                            frame.file.map_or(0, |file| self.string(run.text(file))),
                            name.declaration
                                .map_or(0, |declaration| declaration.line.into()),
                        ];
                        self.out.message(FUNCTION, |out| numbers(out, &fields));
                        next
                    });
                [function, frame.line.into()]
            };
            let lines: Vec<_> = location.frames.iter().map(&mut line).collect();
            self.out.message(LOCATION, |out| {
                numbers(out, &[id, module, location.address]);
                lines
                    .iter()
                    .fold(out, |out, line| out.message(LINE, |out| numbers(out, line)))
            });
            self.spill()?;
        }
        Ok(())
    }
}

impl Observer for Profile<'_> {
    fn sample(&mut self, it: &Sample) {
        self.add((it.thread, it.stack), [1, it.weight, 0], [it.time.0; 2]);
    }

    fn span(&mut self, it: &Span) {
        if let Some(stack) = it.stack {
            self.add(
                (it.thread, stack),
                [0, 0, it.end.0 - it.start.0],
                [it.start.0, it.end.0],
            );
        }
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        if self.sums.len() >= MAX_SUMS {
            self.write_sums()
        } else {
            Ok(())
        }
    }
}

impl crate::writer::Writer for Profile<'_> {
    fn finish(mut self) -> io::Result<()> {
        self.write_sums()?;
        self.write_locations()?;
        let Run {
            sampling, start, ..
        } = self.run;
        let weight = if sampling.is_clock {
            ["cpu", "nanoseconds"]
        } else {
            [&*sampling.event, "count"]
        };
        for words in [["samples", "count"], weight, ["wait", "nanoseconds"]] {
            let ids = words.map(|word| self.string(word));
            self.out.message(SAMPLE_TYPE, |out| numbers(out, &ids));
        }
        let ([first, last], default) = (
            self.times.unwrap_or([start.time.0; 2]),
            self.string(weight[0]),
        );
        self.out
            .number(TIME, start.wall + first.saturating_sub(start.time.0))
            .number(DURATION, last - first);
        self.file
            .write_all(&self.out.number(DEFAULT_TYPE, default).0)?;
        self.file.finish().map(drop)
    }
}
