//! Chrome's trace events, as JSON. Times are microseconds from the start of the run.

use std::fmt::{self, Display, Write as _};
use std::fs::File;
use std::io::{self, Write};

use kymo_analysis::details::{self, OpenNotes};
use kymo_analysis::timeline::{
    self, CounterLevels, Lanes, PidTid, Placement, STATE_CATEGORY, SliceTrack, SystemIds,
};
use kymo_analysis::{CallTree, Recursion, StackTree};
use kymo_store::*;
use serde_json::{Map, Value, json};

const BUFFER_BYTES: usize = 256 << 10;

pub struct Trace<'a> {
    run: &'a Run,
    out: Events,
    ids: SystemIds,
    /// The `name` and `cat` members for each name.
    labels: Vec<String>,
    lanes: Lanes,
    levels: CounterLevels,
    frames: StackTree<'a>,
    /// Those of the next call.
    arguments: Map<String, Value>,
}

struct Events {
    file: File,
    text: String,
    origin: u64,
    is_first: bool,
}

struct Micros(u64);

impl Display for Micros {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

impl Events {
    /// `members` are further ones, each after a comma.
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

    fn name(&mut self, kind: &str, ids: PidTid, name: &str) {
        self.add(
            'M',
            ids,
            0,
            format_args!(r#","name":"{kind}_name","args":{}"#, json!({"name": name})),
        );
    }

    fn spill(&mut self, least: usize) -> io::Result<()> {
        if self.text.len() >= least {
            self.file.write_all(self.text.as_bytes())?;
            self.text.clear();
        }
        Ok(())
    }
}

fn label(name: &str, category: &str) -> String {
    format!(r#","name":{},"cat":"{category}""#, json!(name))
}

impl<'a> Trace<'a> {
    pub fn new(run: &'a Run, file: File) -> Self {
        let text = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n".into();
        let (mut out, ids) = (
            Events {
                file,
                text,
                origin: run.start.time.0,
                is_first: true,
            },
            SystemIds::new(run),
        );
        run.processes.iter().zip(&ids.pids).for_each(|(it, pid)| {
            out.name(
                "process",
                PidTid {
                    pid: *pid,
                    tid: *pid,
                },
                &it.label(),
            )
        });
        run.threads
            .iter()
            .zip(&ids.threads)
            .for_each(|(it, ids)| out.name("thread", *ids, &it.name));
        let labels = run
            .names
            .iter()
            .map(|it| label(&it.text, it.category.as_str()))
            .collect();
        let frames = StackTree::new(&run.stacks, Recursion::Kept, crate::writer::MAX_PATHS);
        Self {
            run,
            out,
            ids,
            labels,
            lanes: Lanes::default(),
            levels: CounterLevels::default(),
            frames,
            arguments: Map::new(),
        }
    }

    /// A slice that is not a region. Its lane passes for a thread.
    fn slice(&mut self, place: SliceTrack, [start, end]: [u64; 2], members: &str) {
        let pid = self.ids.pids[timeline::process_of(place.owner(), self.run).index()];
        let Placement {
            lane: tid,
            start: Nanos(start),
        } = self.lanes.take(place, Nanos(start), Nanos(end), || {
            let mut name = place.name(self.run);
            if let Owner::Thread(thread) = place.owner() {
                name = format!("{name} of {}", self.run.threads[thread.index()].tid);
            }
            self.ids.unused += 1;
            self.out.name(
                "thread",
                PidTid {
                    pid,
                    tid: self.ids.unused,
                },
                &name,
            );
            self.ids.unused.into()
        });
        self.out.add(
            'X',
            PidTid {
                pid,
                tid: tid as u32,
            },
            start,
            format_args!(r#","dur":{}{members}"#, Micros(end - start)),
        );
    }
}

impl Visitor for Trace<'_> {
    type Thread = (PidTid, OpenNotes);
    /// Its depth.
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

    fn exit(
        &mut self,
        (ids, notes): &mut Self::Thread,
        _: u32,
        depth: u32,
        Region {
            end: Nanos(end),
            ending,
            ..
        }: Region,
    ) {
        if ending == Ending::Returned && !notes.has(depth) {
            return self.out.add('E', *ids, end, format_args!(""));
        }
        let known = details::note_details(&notes.take(depth), self.run)
            .into_iter()
            .map(|(key, it)| (key, json!(it)));
        let arguments = Value::from_iter(
            known.chain((ending != Ending::Returned).then(|| ("ending", ending.as_str().into()))),
        );
        self.out
            .add('E', *ids, end, format_args!(r#","args":{arguments}"#));
    }

    fn arguments(&mut self, arguments: Arguments) {
        self.arguments.extend(
            arguments
                .texts(self.run)
                .map(|(it, value)| (it.name.clone(), value.into())),
        );
    }

    fn gpu(&mut self, process: ProcessId, it: &GpuEvent) {
        let mut arguments = std::mem::take(&mut self.arguments);
        arguments.extend(
            details::details(it, self.run)
                .into_iter()
                .map(|(key, it)| (key.into(), json!(it))),
        );
        arguments
            .extend((it.correlation != 0).then(|| ("correlation".into(), it.correlation.into())));
        let label = match it.work {
            Work::Projection { .. } => {
                &label(self.run.text(it.name), timeline::PROJECTION_CATEGORY)
            }
            _ => &self.labels[it.name.index()],
        };
        let members = format!(r#"{label},"args":{}"#, Value::Object(arguments));
        self.slice(
            SliceTrack::of(process, it, self.run),
            [it.start.0, it.end.0],
            &members,
        );
    }
}

impl Observer for Trace<'_> {
    fn sample(&mut self, it: &Sample) {
        let (run, frame) = (self.run, self.frames.add(it.stack, it.weight));
        let arguments = json!({"function": run.text(run.stacks.innermost(it.stack).function)});
        let members = format_args!(
            r#"{},"s":"t","sf":{frame},"args":{arguments}"#,
            label("sample", run.sampling.category())
        );
        self.out
            .add('i', self.ids.threads[it.thread.index()], it.time.0, members);
    }

    fn span(&mut self, it: &Span) {
        let stack = details::wait_text(it, self.run)
            .map(|stack| format!(r#","args":{}"#, json!({"stack": stack})));
        let members = label(it.state.as_str(), STATE_CATEGORY) + &stack.unwrap_or_default();
        self.slice(
            SliceTrack::States(it.thread),
            [it.start.0, it.end.0],
            &members,
        );
    }

    fn reading(&mut self, it: &Reading) {
        let pid = self.ids.pids[timeline::process_of(it.owner, self.run).index()];
        let (name, value) = (
            json!(timeline::counter_name(it, self.run)),
            json!(self.levels.after(it, self.run)),
        );
        self.out.add(
            'C',
            PidTid { pid, tid: pid },
            it.time.0,
            format_args!(r#","name":{name},"args":{{"value":{value}}}"#),
        );
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        self.out.spill(BUFFER_BYTES)
    }
}

impl crate::writer::Writer for Trace<'_> {
    fn finish(mut self) -> io::Result<()> {
        self.out.text += "],\"stackFrames\":{\n";
        for (id, node) in self.frames.finish().nodes.iter().enumerate().skip(1) {
            let mut frame = json!({"name": node.text(self.run)});
            if node.parent != CallTree::ROOT {
                frame["parent"] = node.parent.into();
            }
            self.out.text += &format!("{}\"{id}\":{frame}\n", if id > 1 { "," } else { "" });
            self.out.spill(BUFFER_BYTES)?;
        }
        self.out.text += "}}\n";
        self.out.spill(0)
    }
}
