//! Imports Chrome's trace events, and the GPU work that torch.profiler adds to them.
//!
//! The file is read twice: first for the members that describe the trace, which may stand after the
//! events, and then for the events.

mod record;

use std::collections::BTreeMap;
use std::path::Path;

use kymo_analysis::timeline::{PROJECTION_CATEGORY, STATE_CATEGORY};
use kymo_store::{
    Category, Counter, Device, DeviceId, Dispatch, Gap, Host, Owner, ProcessId, ThreadId, Transfer,
    Work,
};
use record::{Record, arguments, nanoseconds, number, sizes};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value};

use crate::cursor::{Cursor, text_of};
use crate::error::{ImportError, Result};
use crate::part_builder::{PartBuilder, category_of};
use crate::parts::Parts;
use crate::staging::{Event, EventKind};

pub const EVENTS_KEY: &str = "traceEvents";
/// The members of the file's object that describe the whole trace.
const HEAD_KEYS: [&str; 5] = [
    "deviceProperties",
    "distributedInfo",
    "baseTimeNanoseconds",
    "host_name",
    "roctracer_version",
];
/// The first id that is made up for a process or a thread that goes by a text, or by too large a
/// number. No real id is this high.
const SUBSTITUTE_IDS: u32 = 1 << 22;
/// The categories of events that only repeat a range as a GPU stream saw it.
const REPEATS: [&str; 2] = ["gpu_user_annotation", PROJECTION_CATEGORY];
/// The categories of events that runs have no place for.
const FOREIGN: [&str; 4] = [
    "cuda_sync",
    STATE_CATEGORY,
    "timer_sampling",
    "overflow_sampling",
];
/// The categories by which torch.profiler's events show which process is the program.
const TORCH_HOST: [&str; 5] = [
    "cpu_op",
    "user_annotation",
    "python_function",
    "cuda_runtime",
    "cuda_driver",
];

pub fn read(path: &Path, parts: &mut Parts) -> Result<()> {
    let mut head = Map::new();
    Cursor::open(path)?.read(|cursor| {
        walk(cursor, |key, cursor| match key {
            Some(key) if HEAD_KEYS.contains(&key) => cursor
                .value()
                .map(|value| _ = head.insert(key.into(), value)),
            Some(_) => cursor.skip(),
            None => Ok(()),
        })
    })?;
    let head = Value::Object(head);
    let host = Host {
        name: head["host_name"].as_str().unwrap_or_default().into(),
        ..Host::default()
    };
    parts.add(host, |builder| {
        let mut reader = Reader {
            builder,
            head,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            labels: FxHashMap::default(),
            begun: BTreeMap::new(),
            host_process: None,
            is_host_known: false,
            last_time: 0,
        };
        Cursor::open(path)?.read(|cursor| {
            walk(cursor, |key, cursor| match key {
                Some(EVENTS_KEY) => cursor.each(|record| reader.add(record)),
                Some(_) => cursor.skip(),
                None => reader.read_bare_list(cursor),
            })
        })?;
        reader.finish()
    })
}

/// Calls `take` for each member of the file's object, with its key. If the file is a bare list of
/// events, `take` gets no key.
fn walk(
    cursor: &mut Cursor,
    mut take: impl FnMut(Option<&str>, &mut Cursor) -> Result<()>,
) -> Result<()> {
    if cursor.peek()? == Some(b'[') {
        return take(None, cursor);
    }
    cursor.enter(b'{')?;
    while let Some(key) = cursor.key()? {
        take(Some(&key), cursor)?;
    }
    cursor.finish()
}

/// The pid or tid that `value` holds, or else a substitute. `count` is how many there are so far.
fn system_id(value: &Value, count: usize) -> u32 {
    number(value)
        .and_then(|id| id.try_into().ok())
        .unwrap_or(SUBSTITUTE_IDS + count as u32)
}

/// What an end has in common with its beginning.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Pairing {
    Thread(ThreadId),
    /// An asynchronous span, by its process, category and id.
    Async(ProcessId, String, String),
}

/// The state of one file. Its maps have the file's ids as their keys, in the form of text.
struct Reader<'a> {
    builder: &'a mut PartBuilder,
    /// The members that describe the whole trace.
    head: Value,
    processes: FxHashMap<String, ProcessId>,
    threads: FxHashMap<(ProcessId, String), ThreadId>,
    /// The names of processes by pid, and of threads by pid and tid.
    labels: FxHashMap<(String, Option<String>), String>,
    /// The spans that have begun and not ended.
    begun: BTreeMap<Pairing, Vec<Event>>,
    /// The process that has launched the GPU work. torch.profiler gives that work the number of its
    /// device as a pid.
    host_process: Option<ProcessId>,
    is_host_known: bool,
    last_time: u64,
}

impl Reader<'_> {
    /// Reads a file that is only a list of events. The format lets such a list end without its
    /// bracket.
    fn read_bare_list(&mut self, cursor: &mut Cursor) -> Result<()> {
        cursor.enter(b'[')?;
        while cursor.peek()?.is_some() {
            if !cursor.has_item()? {
                return cursor.finish();
            }
            if cursor.peek()?.is_some() {
                self.add(cursor.value()?)?;
            }
        }
        self.builder.part.add_gap(Gap::new(
            "imported_trace_cut",
            "The trace's list does not end, so it may be cut. Check that its writer had finished",
        ));
        Ok(())
    }

    /// The process that has launched the GPU work, which is defined now if it is not known yet.
    fn host_process(&mut self) -> ProcessId {
        *self
            .host_process
            .get_or_insert_with(|| self.builder.add_process(SUBSTITUTE_IDS, Vec::new()))
    }

    fn process(&mut self, record: &Record) -> ProcessId {
        let key = text_of(&record.pid);
        let pid = system_id(&record.pid, self.processes.len() + 1);
        if !self.is_host_known && TORCH_HOST.contains(&&*record.cat) {
            let known = self.processes.get(&key).copied();
            self.host_process = self.host_process.or(known);
            let id = self.host_process();
            self.builder.processes[id.index()].pid = pid;
            self.is_host_known = true;
            self.processes.insert(key, id);
            return id;
        }
        // torch.profiler's own spans have words for ids, and some Python threads have none.
        if self.is_host_known && number(&record.pid).is_none_or(|pid| pid == 0) {
            return self.host_process();
        }
        *self
            .processes
            .entry(key)
            .or_insert_with(|| self.builder.add_process(pid, Vec::new()))
    }

    fn thread(&mut self, record: &Record) -> ThreadId {
        let process = self.process(record);
        // Events of a process's first thread may have no id for it.
        let tid = if record.tid.is_null() {
            &record.pid
        } else {
            &record.tid
        };
        let number = system_id(tid, self.threads.len());
        *self
            .threads
            .entry((process, text_of(tid)))
            .or_insert_with(|| self.builder.thread(process, number))
    }

    /// Takes one event, by its phase: `M` names something, `X` is a whole span, `B` and `E` are the
    /// two ends of one, `b`, `e`, `S` and `F` those of an asynchronous one, `C` is a counter, and
    /// the others are instants.
    fn add(&mut self, record: Record) -> Result<()> {
        match &*record.ph {
            // Arrows follow from the correlation ids. Some writers end their list with an empty
            // event.
            "s" | "t" | "f" | "" => {}
            _ if REPEATS.contains(&&*record.cat) => {}
            _ if FOREIGN.contains(&&*record.cat) => {
                self.builder.leave_out(&format!("{} event(s)", record.cat))
            }
            "M" if record.name == "process_name" || record.name == "thread_name" => {
                let thread = (record.name == "thread_name").then(|| {
                    text_of(if record.tid.is_null() {
                        &record.pid
                    } else {
                        &record.tid
                    })
                });
                self.labels.insert(
                    (text_of(&record.pid), thread),
                    text_of(&record.args["name"]),
                );
            }
            "M" => {}
            "X" | "B" | "E" | "b" | "e" | "S" | "F" | "i" | "I" | "n" | "R" | "C" => {
                let base = self.head["baseTimeNanoseconds"].as_u64().unwrap_or(0);
                match nanoseconds(record.ts.as_deref()) {
                    Some(time) => return self.add_timed(&record, base.saturating_add(time)),
                    None if record
                        .ts
                        .as_ref()
                        .is_some_and(|time| time.get().starts_with('-')) =>
                    {
                        self.builder.leave_out("event(s) with negative times")
                    }
                    None => {
                        return Err(ImportError::damaged(
                            "an event's \"ts\" is missing or not a number",
                        ));
                    }
                }
            }
            phase => self
                .builder
                .leave_out(&format!("event(s) of phase {phase:.3}")),
        }
        Ok(())
    }

    fn add_timed(&mut self, record: &Record, time: u64) -> Result<()> {
        let end = match nanoseconds(record.dur.as_deref()) {
            Some(duration) if record.ph == "X" => time.saturating_add(duration),
            None if record.ph == "X" && record.dur.is_some() => {
                self.builder.leave_out("event(s) with negative durations");
                return Ok(());
            }
            _ => time,
        };
        self.last_time = self.last_time.max(end);
        match &*record.ph {
            "C" => self.add_readings(record, time),
            "B" | "E" | "b" | "e" | "S" | "F" => self.pair(record, time),
            _ => {
                let event = self
                    .gpu_work(record, [time, end])
                    .unwrap_or_else(|| self.span(record, [time, end]));
                self.builder.add(event)
            }
        }
    }

    fn span(&mut self, record: &Record, times: [u64; 2]) -> Event {
        let thread = self.thread(record);
        let name = text_of(&record.name);
        let category = match &*record.cat {
            "cpu_op" => Category::PyTorch,
            "python_function" => Category::Python,
            "user_annotation" => Category::User,
            "cuda_runtime" | "cuda_driver" if name.contains("hip") => Category::HipApi,
            "cuda_runtime" | "cuda_driver" => Category::CudaApi,
            word => category_of(word),
        };
        let mut event = self.builder.span(
            thread,
            (category, &name),
            times,
            number(&record.args["correlation"]).unwrap_or(0),
        );
        event.arguments.extend(arguments(record));
        if record.cat == "user_annotation" {
            event.kind = EventKind::Marker;
        }
        event
    }

    /// Takes the beginning or the end of a span.
    fn pair(&mut self, record: &Record, time: u64) -> Result<()> {
        let is_async = !["B", "E"].contains(&&*record.ph);
        let key = if is_async {
            Pairing::Async(
                self.process(record),
                record.cat.clone(),
                text_of(&record.id),
            )
        } else {
            Pairing::Thread(self.thread(record))
        };
        if ["B", "b", "S"].contains(&&*record.ph) {
            let (event, open) = (
                self.span(record, [time; 2]),
                self.begun.entry(key).or_default(),
            );
            open.push(Event {
                order: open.len() as u64,
                kind: if is_async {
                    EventKind::LooseMarker
                } else {
                    event.kind
                },
                ..event
            });
            return Ok(());
        }
        let Some(mut event) = self.begun.get_mut(&key).and_then(Vec::pop) else {
            self.builder.leave_out("end(s) without a beginning");
            return Ok(());
        };
        if is_async && self.begun[&key].is_empty() {
            self.begun.remove(&key);
        }
        event.arguments.extend(arguments(record));
        self.builder.add(Event { end: time, ..event })
    }

    fn add_readings(&mut self, record: &Record, time: u64) -> Result<()> {
        let process = self.process(record);
        for (series, value) in record.args.as_object().into_iter().flatten() {
            let name = if series == "value" {
                text_of(&record.name)
            } else {
                format!("{} {series}", text_of(&record.name))
            };
            let counter = Counter {
                name,
                unit: String::new(),
                category: "user".into(),
                is_total: false,
            };
            match text_of(value)
                .parse::<f64>()
                .ok()
                .filter(|number| number.is_finite())
            {
                Some(value) => self.builder.add_reading(
                    process,
                    time,
                    (&counter, Owner::Process(process)),
                    value,
                )?,
                None => self
                    .builder
                    .leave_out("counter value(s) that are not numbers"),
            }
        }
        Ok(())
    }

    fn device(&mut self, index: u64, category: &str) -> DeviceId {
        self.builder.gpus.id_or(index, &mut self.builder.part, || {
            let mut known = self.head["deviceProperties"]
                .as_array()
                .into_iter()
                .flatten();
            let name = known
                .find(|device| device["id"] == index)
                .and_then(|device| device["name"].as_str())
                .filter(|name| !name.is_empty())
                .unwrap_or("GPU");
            let is_amd = category.starts_with("rocm")
                || name.contains(Device::AMD)
                || !self.head["roctracer_version"].is_null();
            let vendor = if is_amd { Device::AMD } else { "NVIDIA" }.into();
            Device {
                uuid: format!("device-{index}"),
                vendor,
                name: name.into(),
                ..Device::default()
            }
        })
    }

    /// Makes the event for a kernel or a copy, or returns `None` if the record is neither.
    fn gpu_work(&mut self, record: &Record, times: [u64; 2]) -> Option<Event> {
        let own = category_of(&record.cat);
        let is_kernel = record.cat == "kernel" && !record.args["device"].is_null()
            || Category::KERNELS.contains(&own);
        if !is_kernel
            && !["gpu_memcpy", "gpu_memset"].contains(&&*record.cat)
            && !Category::COPIES.contains(&own)
        {
            return None;
        }
        let process = if own == Category::Host {
            self.host_process()
        } else {
            self.process(record)
        };
        let value = |keys: &[&str]| {
            keys.iter()
                .find_map(|key| number(&record.args[key]))
                .unwrap_or(0)
        };
        let (name, device) = (
            text_of(&record.name),
            self.device(value(&["device"]), &record.cat),
        );
        let stream = number(&record.args["stream"])
            .or(number(&record.tid))
            .unwrap_or(0) as u32;
        let event = if is_kernel {
            let dispatch = Dispatch {
                device,
                stream,
                grid: sizes(&record.args["grid"]),
                block: sizes(&record.args["block"]),
                registers: value(&["registers per thread", "registers"]) as u32,
                static_shared_bytes: value(&["shared memory", "shared_bytes"]) as u32,
                ..Dispatch::default()
            };
            self.builder.dispatch(process, &name, times, dispatch)
        } else {
            // Only a copy's name says which of its ends is the host.
            let device_unless = |host_words: [&str; 2]| {
                let is_host = host_words.iter().any(|word| name.contains(word));
                (!is_host).then_some(device)
            };
            let source = device_unless(["Hto", "HostTo"]);
            let destination = device_unless(["toH", "ToHost"]);
            let work = Work::Copy(Transfer {
                device,
                stream,
                source,
                destination,
                bytes: value(&["bytes"]),
                is_pageable: name.contains("Pageable"),
            });
            let name = self
                .builder
                .part
                .name(Category::COPIES[self.builder.gpus.vendor(device)], &name);
            Event::new(process, name, times, EventKind::Work(work))
        };
        Some(Event {
            correlation: value(&["correlation"]),
            ..event
        })
    }

    /// Ends the spans that are still open, and names the processes and threads.
    fn finish(mut self) -> Result<()> {
        let unfinished = Vec::from_iter(std::mem::take(&mut self.begun).into_values().flatten());
        if !unfinished.is_empty() {
            let count = unfinished.len();
            let text = format!(
                "{count} span(s) have no end, and last until the trace's. Check that its writer \
                 had finished"
            );
            self.builder.part.add_gap(Gap::counted(
                "imported_spans_unfinished",
                count as u64,
                text,
            ));
        }
        for event in unfinished {
            self.builder.add(Event {
                end: self.last_time,
                ..event
            })?;
        }
        let mut keys = FxHashMap::default();
        for (key, id) in &self.processes {
            let process = &mut self.builder.processes[id.index()];
            process.name = self
                .labels
                .remove(&(key.clone(), None))
                .unwrap_or_else(|| format!("process {key}"));
            keys.insert(*id, key);
        }
        for ((process, tid), id) in self.threads {
            let own = tid.parse::<u32>().is_err().then(|| tid.clone());
            let label = keys
                .get(&process)
                .and_then(|pid| self.labels.remove(&((*pid).clone(), Some(tid))));
            self.builder.threads[id.index()].name = label.or(own).unwrap_or_default();
        }
        if let Some(id) = self.host_process {
            self.builder.processes[id.index()].rank =
                number(&self.head["distributedInfo"]["rank"]).map(|rank| rank as u32);
        }
        Ok(())
    }
}
