//! Writes a run as Chrome's trace events, in JSON. Times are microseconds from the start of the
//! run.
//!
//! The format has only processes and threads. Other tracks, such as GPU streams and thread states,
//! pass for further threads.

use std::fmt::{self, Display, Write as _};
use std::fs::File;
use std::io::{self, Write};

use kymo_analysis::details::{self, OpenNotes};
use kymo_analysis::timeline::{
    self, CounterLevels, Lanes, PidTid, Placement, STATE_CATEGORY, SliceTrack, SystemIds,
};
use kymo_analysis::{CallTree, Recursion, StackTree};
use kymo_store::{
    Arguments, Ending, GpuEvent, NameId, Nanos, Note, Observer, Owner, ProcessId, Reading, Region,
    Run, Sample, StateSpan, ThreadId, Visitor, Work,
};
use serde_json::{Map, Value, json};

use crate::writer::{MAX_PATHS, Writer};

const BUFFER_BYTES: usize = 256 << 10;

/// The writer of one trace.
pub struct Trace<'a> {
    run: &'a Run,
    out: EventWriter,
    ids: SystemIds,
    /// The JSON members `name` and `cat` for each of the run's names.
    labels: Vec<String>,
    lanes: Lanes,
    levels: CounterLevels,
    frames: StackTree<'a>,
    /// The arguments of the GPU call that comes next.
    arguments: Map<String, Value>,
}

/// Formats events, and writes them to the file in batches.
struct EventWriter {
    file: File,
    /// The events that have yet to be written.
    text: String,
    /// The time that is written as zero.
    origin: u64,
    is_first: bool,
}

/// Nanoseconds, which are shown as microseconds with three decimals.
struct Micros(u64);

impl Display for Micros {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

impl EventWriter {
    /// Adds an event. `phase` is the format's letter for its kind. `members` are further JSON
    /// members, each after a comma.
    fn add(
        &mut self,
        phase: char,
        PidTid { pid, tid }: PidTid,
        time: u64,
        members: fmt::Arguments,
    ) {
        let comma = if std::mem::take(&mut self.is_first) {
            ""
        } else {
            ","
        };
        let time = Micros(time.saturating_sub(self.origin));
        let _ = writeln!(
            self.text,
            r#"{comma}{{"ph":"{phase}","pid":{pid},"tid":{tid},"ts":{time}{members}}}"#
        );
    }

    /// Names a track. `kind` is `process` or `thread`.
    fn name(&mut self, kind: &str, ids: PidTid, name: &str) {
        self.add(
            'M',
            ids,
            0,
            format_args!(r#","name":"{kind}_name","args":{}"#, json!({"name": name})),
        );
    }

    fn write_if_over(&mut self, bytes: usize) -> io::Result<()> {
        if self.text.len() >= bytes {
            self.file.write_all(self.text.as_bytes())?;
            self.text.clear();
        }
        Ok(())
    }
}

/// The JSON members for an event's name and category, each after a comma.
fn label(name: &str, category: &str) -> String {
    format!(r#","name":{},"cat":"{category}""#, json!(name))
}

impl<'a> Trace<'a> {
    pub fn new(run: &'a Run, file: File) -> Self {
        let mut out = EventWriter {
            file,
            text: "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n".into(),
            origin: run.start.time.0,
            is_first: true,
        };
        let ids = SystemIds::new(run);
        for (process, &pid) in run.processes.iter().zip(&ids.pids) {
            out.name("process", PidTid { pid, tid: pid }, &process.label());
        }
        for (thread, &thread_ids) in run.threads.iter().zip(&ids.threads) {
            out.name("thread", thread_ids, &thread.name);
        }
        let labels = run
            .names
            .iter()
            .map(|name| label(&name.text, name.category.as_str()))
            .collect();
        Self {
            run,
            out,
            ids,
            labels,
            lanes: Lanes::default(),
            levels: CounterLevels::default(),
            frames: StackTree::new(&run.stacks, Recursion::Kept, MAX_PATHS),
            arguments: Map::new(),
        }
    }

    /// Adds a slice that is not a thread's region. Slices of one track that overlap go to different
    /// *lanes*, each of which passes for a thread.
    fn slice(&mut self, track: SliceTrack, start: Nanos, end: Nanos, members: &str) {
        let pid = self.ids.pids[timeline::process_of(track.owner(), self.run).index()];
        let add_lane = || {
            let mut name = track.name(self.run);
            if let Owner::Thread(thread) = track.owner() {
                name = format!("{name} of {}", self.run.threads[thread.index()].tid);
            }
            self.ids.unused += 1;
            let tid = self.ids.unused;
            self.out.name("thread", PidTid { pid, tid }, &name);
            tid.into()
        };
        let Placement { lane, start } = self.lanes.take(track, start, end, add_lane);
        let tid = lane as u32;
        let duration = Micros((end - start).0);
        self.out.add(
            'X',
            PidTid { pid, tid },
            start.0,
            format_args!(r#","dur":{duration}{members}"#),
        );
    }
}

impl Visitor for Trace<'_> {
    type Thread = (PidTid, OpenNotes);
    /// The region's depth.
    type Frame = u32;

    fn thread(&mut self, id: ThreadId) -> Self::Thread {
        (self.ids.threads[id.index()], OpenNotes::default())
    }

    fn enter(
        &mut self,
        (ids, _): &mut Self::Thread,
        depth: u32,
        name: NameId,
        Nanos(time): Nanos,
        is_call: bool,
    ) -> u32 {
        let note = if is_call {
            ""
        } else {
            r#","args":{"continued":1}"#
        };
        self.out.add(
            'B',
            *ids,
            time,
            format_args!("{}{note}", self.labels[name.index()]),
        );
        depth + 1
    }

    fn note(&mut self, (_, notes): &mut Self::Thread, depth: u32, note: Note) {
        notes.add(depth, note);
    }

    fn exit(&mut self, (ids, notes): &mut Self::Thread, _: u32, depth: u32, region: Region) {
        let has_returned = region.ending == Ending::Returned;
        if has_returned && !notes.has(depth) {
            self.out.add('E', *ids, region.end.0, format_args!(""));
            return;
        }
        let mut arguments = json!({});
        for (key, detail) in details::note_details(&notes.take(depth), self.run) {
            arguments[key] = json!(detail);
        }
        if !has_returned {
            arguments["ending"] = region.ending.as_str().into();
        }
        self.out.add(
            'E',
            *ids,
            region.end.0,
            format_args!(r#","args":{arguments}"#),
        );
    }

    fn arguments(&mut self, arguments: Arguments) {
        for (parameter, value) in arguments.texts(self.run) {
            self.arguments.insert(parameter.name.clone(), value.into());
        }
    }

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        let mut arguments = std::mem::take(&mut self.arguments);
        for (key, detail) in details::details(event, self.run) {
            arguments.insert(key.into(), json!(detail));
        }
        if event.correlation != 0 {
            arguments.insert("correlation".into(), event.correlation.into());
        }
        let label = match event.work {
            Work::Projection { .. } => {
                &label(self.run.text(event.name), timeline::PROJECTION_CATEGORY)
            }
            _ => &self.labels[event.name.index()],
        };
        let members = format!(r#"{label},"args":{}"#, Value::Object(arguments));
        self.slice(
            SliceTrack::of(process, event, self.run),
            event.start,
            event.end,
            &members,
        );
    }
}

impl Observer for Trace<'_> {
    fn sample(&mut self, sample: &Sample) {
        let run = self.run;
        let frame = self.frames.add(sample.stack, sample.weight);
        let arguments = json!({"function": run.text(run.stacks.innermost(sample.stack).function)});
        let members = format_args!(
            r#"{},"s":"t","sf":{frame},"args":{arguments}"#,
            label("sample", run.sampling.category())
        );
        self.out.add(
            'i',
            self.ids.threads[sample.thread.index()],
            sample.time.0,
            members,
        );
    }

    fn span(&mut self, span: &StateSpan) {
        let stack = details::wait_text(span, self.run)
            .map(|stack| format!(r#","args":{}"#, json!({"stack": stack})));
        let members = label(span.state.as_str(), STATE_CATEGORY) + &stack.unwrap_or_default();
        self.slice(
            SliceTrack::States(span.thread),
            span.start,
            span.end,
            &members,
        );
    }

    fn reading(&mut self, reading: &Reading) {
        let pid = self.ids.pids[timeline::process_of(reading.owner, self.run).index()];
        let name = json!(timeline::counter_name(reading, self.run));
        let value = json!(self.levels.after(reading, self.run));
        self.out.add(
            'C',
            PidTid { pid, tid: pid },
            reading.time.0,
            format_args!(r#","name":{name},"args":{{"value":{value}}}"#),
        );
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        self.out.write_if_over(BUFFER_BYTES)
    }
}

impl Writer for Trace<'_> {
    fn finish(mut self) -> io::Result<()> {
        self.out.text += "],\"stackFrames\":{\n";
        for (id, node) in self.frames.finish().nodes.iter().enumerate().skip(1) {
            let mut frame = json!({"name": node.text(self.run)});
            if node.parent != CallTree::ROOT {
                frame["parent"] = node.parent.into();
            }
            self.out.text += &format!("{}\"{id}\":{frame}\n", if id > 1 { "," } else { "" });
            self.out.write_if_over(BUFFER_BYTES)?;
        }
        self.out.text += "}}\n";
        self.out.write_if_over(0)
    }
}
