//! Reads Chrome's trace events, and what torch.profiler adds to them.

use std::collections::BTreeMap;
use std::path::Path;

use kymo_analysis::timeline::{PROJECTION_CATEGORY, STATE_CATEGORY};
use kymo_store::*;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::capture::{Capture, category_of};
use super::cursor::{Cursor, text_of};
use super::error::{ImportError, Result};
use super::staging::{Event, Shape};
use crate::decimal;
use crate::parts::Parts;

pub const EVENTS_KEY: &str = "traceEvents";
const HEAD_KEYS: [&str; 5] = [
    "deviceProperties",
    "distributedInfo",
    "baseTimeNanoseconds",
    "host_name",
    "roctracer_version",
];
/// Those of processes and threads that go by a text, or by a number too large.
const SUBSTITUTE_IDS: u32 = 1 << 22;
/// Repeats of a range as a stream saw it.
const REPEATS: [&str; 2] = ["gpu_user_annotation", PROJECTION_CATEGORY];
/// What runs have no place for.
const FOREIGN: [&str; 4] = [
    "cuda_sync",
    STATE_CATEGORY,
    "timer_sampling",
    "overflow_sampling",
];
const TORCH_HOST: [&str; 5] = [
    "cpu_op",
    "user_annotation",
    "python_function",
    "cuda_runtime",
    "cuda_driver",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Record {
    ph: String,
    name: Value,
    cat: String,
    pid: Value,
    tid: Value,
    ts: Option<Box<RawValue>>,
    dur: Option<Box<RawValue>>,
    #[serde(alias = "id2")]
    id: Value,
    args: Value,
}

pub fn read(path: &Path, parts: &mut Parts) -> Result<()> {
    let mut head = Map::new();
    Cursor::open(path)?.read(|cursor| {
        walk(cursor, |key, cursor| match key {
            Some(key) if HEAD_KEYS.contains(&key) => {
                cursor.value().map(|it| _ = head.insert(key.into(), it))
            }
            Some(_) => cursor.skip(),
            None => Ok(()),
        })
    })?;
    let head = Value::Object(head);
    let host = Host {
        name: head["host_name"].as_str().unwrap_or_default().into(),
        ..Host::default()
    };
    parts.add(host, |capture| {
        let (processes, threads, labels, begun, host_process, is_host_known, last_time) =
            Default::default();
        let mut reader = Reader {
            capture,
            head,
            processes,
            threads,
            labels,
            begun,
            host_process,
            is_host_known,
            last_time,
        };
        Cursor::open(path)?.read(|cursor| {
            walk(cursor, |key, cursor| match key {
                Some(EVENTS_KEY) => cursor.each(|it| reader.add(it)),
                Some(_) => cursor.skip(),
                None => reader.read_bare_list(cursor),
            })
        })?;
        reader.finish()
    })
}

/// Shows `take` each member of the file's object, or without a key the list that it is instead.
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

fn nanoseconds(micros: Option<&RawValue>) -> Option<u64> {
    decimal::scaled(micros?.get().trim_matches('"'), 3)
}

fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

/// From `[1, 2, 3]` or `1x2x3`.
fn sizes(value: &Value) -> [u32; 3] {
    let text = text_of(value);
    let mut all = text
        .split(|it: char| !it.is_ascii_digit())
        .filter_map(|it| it.parse().ok());
    std::array::from_fn(|_| all.next().unwrap_or(0))
}

fn system_id(value: &Value, count: usize) -> u32 {
    number(value)
        .and_then(|it| it.try_into().ok())
        .unwrap_or(SUBSTITUTE_IDS + count as u32)
}

fn arguments(record: &Record) -> impl Iterator<Item = [String; 3]> {
    let all = record
        .args
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key != "correlation");
    all.map(|(key, value)| {
        [
            if value.is_u64() { "uint64_t" } else { "string" }.into(),
            key.clone(),
            text_of(value),
        ]
    })
}

/// What an end has in common with its beginning.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Pairing {
    Thread(ThreadId),
    /// The category and the id.
    Async(ProcessId, String, String),
}

/// The maps are by the texts of the file's ids.
struct Reader<'a> {
    capture: &'a mut Capture,
    head: Value,
    processes: FxHashMap<String, ProcessId>,
    threads: FxHashMap<(ProcessId, String), ThreadId>,
    /// The names of processes, and with a second id of threads.
    labels: FxHashMap<(String, Option<String>), String>,
    begun: BTreeMap<Pairing, Vec<Event>>,
    /// torch.profiler gives GPU work the number of its device as a process.
    host_process: Option<ProcessId>,
    is_host_known: bool,
    last_time: u64,
}

impl Reader<'_> {
    /// The format lets such a list end without its bracket.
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
        self.capture.part.gap(
            "The trace's list does not end, so it may be cut. Check that its writer had finished"
                .into(),
        );
        Ok(())
    }

    fn host_process(&mut self) -> ProcessId {
        *self
            .host_process
            .get_or_insert_with(|| self.capture.add_process(SUBSTITUTE_IDS, Vec::new()))
    }

    fn process(&mut self, it: &Record) -> ProcessId {
        let (key, pid) = (
            text_of(&it.pid),
            system_id(&it.pid, self.processes.len() + 1),
        );
        if !self.is_host_known && TORCH_HOST.contains(&&*it.cat) {
            let known = self.processes.get(&key).copied();
            self.host_process = self.host_process.or(known);
            let id = self.host_process();
            (self.capture.processes[id.index()].pid, self.is_host_known) = (pid, true);
            self.processes.insert(key, id);
            return id;
        }
        // Its own spans have words for ids, and some Python threads have none.
        if self.is_host_known && number(&it.pid).is_none_or(|it| it == 0) {
            return self.host_process();
        }
        *self
            .processes
            .entry(key)
            .or_insert_with(|| self.capture.add_process(pid, Vec::new()))
    }

    fn thread(&mut self, it: &Record) -> ThreadId {
        // Events of a process's first thread may have no id for it.
        let (process, tid) = (
            self.process(it),
            if it.tid.is_null() { &it.pid } else { &it.tid },
        );
        let number = system_id(tid, self.threads.len());
        *self
            .threads
            .entry((process, text_of(tid)))
            .or_insert_with(|| self.capture.thread(process, number))
    }

    fn add(&mut self, it: Record) -> Result<()> {
        match &*it.ph {
            // Arrows follow from the correlation ids. Some writers end their list with an empty event.
            "s" | "t" | "f" | "" => {}
            _ if REPEATS.contains(&&*it.cat) => {}
            _ if FOREIGN.contains(&&*it.cat) => {
                self.capture.leave_out(&format!("{} event(s)", it.cat))
            }
            "M" if it.name == "process_name" || it.name == "thread_name" => {
                let thread = (it.name == "thread_name")
                    .then(|| text_of(if it.tid.is_null() { &it.pid } else { &it.tid }));
                self.labels
                    .insert((text_of(&it.pid), thread), text_of(&it.args["name"]));
            }
            "M" => {}
            "X" | "B" | "E" | "b" | "e" | "S" | "F" | "i" | "I" | "n" | "R" | "C" => {
                let base = self.head["baseTimeNanoseconds"].as_u64().unwrap_or(0);
                match nanoseconds(it.ts.as_deref()) {
                    Some(time) => return self.add_timed(&it, base.saturating_add(time)),
                    None if it.ts.as_ref().is_some_and(|it| it.get().starts_with('-')) => {
                        self.capture.leave_out("event(s) with negative times")
                    }
                    None => {
                        return Err(ImportError::damaged(
                            "an event's \"ts\" is missing or not a number",
                        ));
                    }
                }
            }
            phase => self
                .capture
                .leave_out(&format!("event(s) of phase {phase:.3}")),
        }
        Ok(())
    }

    fn add_timed(&mut self, it: &Record, time: u64) -> Result<()> {
        let end = match nanoseconds(it.dur.as_deref()) {
            Some(duration) if it.ph == "X" => time.saturating_add(duration),
            None if it.ph == "X" && it.dur.is_some() => {
                self.capture.leave_out("event(s) with negative durations");
                return Ok(());
            }
            _ => time,
        };
        self.last_time = self.last_time.max(end);
        match &*it.ph {
            "C" => self.add_readings(it, time),
            "B" | "E" | "b" | "e" | "S" | "F" => self.pair(it, time),
            _ => {
                let event = self
                    .gpu_work(it, [time, end])
                    .unwrap_or_else(|| self.span(it, [time, end]));
                self.capture.add(event)
            }
        }
    }

    fn span(&mut self, it: &Record, times: [u64; 2]) -> Event {
        let (thread, name) = (
            self.thread(it),
            it.name
                .as_str()
                .map_or_else(|| text_of(&it.name), Into::into),
        );
        let category = match &*it.cat {
            "cpu_op" => Category::PyTorch,
            "python_function" => Category::Python,
            "user_annotation" => Category::User,
            "cuda_runtime" | "cuda_driver" if name.contains("hip") => Category::HipApi,
            "cuda_runtime" | "cuda_driver" => Category::CudaApi,
            word => category_of(word),
        };
        let mut event = self.capture.span(
            thread,
            (category, &name),
            times,
            number(&it.args["correlation"]).unwrap_or(0),
        );
        event.arguments.extend(arguments(it));
        if it.cat == "user_annotation" {
            event.shape = Shape::Marker;
        }
        event
    }

    fn pair(&mut self, it: &Record, time: u64) -> Result<()> {
        let is_async = !["B", "E"].contains(&&*it.ph);
        let key = if is_async {
            Pairing::Async(self.process(it), it.cat.clone(), text_of(&it.id))
        } else {
            Pairing::Thread(self.thread(it))
        };
        if ["B", "b", "S"].contains(&&*it.ph) {
            let (event, open) = (self.span(it, [time; 2]), self.begun.entry(key).or_default());
            open.push(Event {
                order: open.len() as u64,
                shape: if is_async { Shape::Loose } else { event.shape },
                ..event
            });
            return Ok(());
        }
        let Some(mut event) = self.begun.get_mut(&key).and_then(Vec::pop) else {
            self.capture.leave_out("end(s) without a beginning");
            return Ok(());
        };
        if is_async && self.begun[&key].is_empty() {
            self.begun.remove(&key);
        }
        event.arguments.extend(arguments(it));
        self.capture.add(Event { end: time, ..event })
    }

    fn add_readings(&mut self, it: &Record, time: u64) -> Result<()> {
        let process = self.process(it);
        for (series, value) in it.args.as_object().into_iter().flatten() {
            let name = if series == "value" {
                text_of(&it.name)
            } else {
                format!("{} {series}", text_of(&it.name))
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
                .filter(|it| it.is_finite())
            {
                Some(value) => self.capture.add_reading(
                    process,
                    time,
                    (&counter, Owner::Process(process)),
                    value,
                )?,
                None => self
                    .capture
                    .leave_out("counter value(s) that are not numbers"),
            }
        }
        Ok(())
    }

    fn device(&mut self, index: u64, category: &str) -> DeviceId {
        self.capture.gpus.id_or(index, &mut self.capture.part, || {
            let mut known = self.head["deviceProperties"]
                .as_array()
                .into_iter()
                .flatten();
            let name = known
                .find(|it| it["id"] == index)
                .and_then(|it| it["name"].as_str())
                .filter(|it| !it.is_empty())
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

    /// `None` for an event of another kind.
    fn gpu_work(&mut self, it: &Record, times: [u64; 2]) -> Option<Event> {
        let own = category_of(&it.cat);
        let is_kernel =
            it.cat == "kernel" && !it.args["device"].is_null() || Category::KERNELS.contains(&own);
        if !is_kernel
            && !["gpu_memcpy", "gpu_memset"].contains(&&*it.cat)
            && !Category::COPIES.contains(&own)
        {
            return None;
        }
        let process = if own == Category::Host {
            self.host_process()
        } else {
            self.process(it)
        };
        let value = |keys: &[&str]| {
            keys.iter()
                .find_map(|key| number(&it.args[key]))
                .unwrap_or(0)
        };
        let (name, device) = (text_of(&it.name), self.device(value(&["device"]), &it.cat));
        let stream = number(&it.args["stream"]).or(number(&it.tid)).unwrap_or(0) as u32;
        let event = if is_kernel {
            let dispatch = Dispatch {
                device,
                stream,
                grid: sizes(&it.args["grid"]),
                block: sizes(&it.args["block"]),
                registers: value(&["registers per thread", "registers"]) as u32,
                static_shared_bytes: value(&["shared memory", "shared_bytes"]) as u32,
                ..Dispatch::default()
            };
            self.capture.dispatch(process, &name, times, dispatch)
        } else {
            let [source, destination] = [["Hto", "HostTo"], ["toH", "ToHost"]]
                .map(|words| (!words.iter().any(|it| name.contains(it))).then_some(device));
            let work = Work::Copy(Transfer {
                device,
                stream,
                source,
                destination,
                bytes: value(&["bytes"]),
                is_pageable: name.contains("Pageable"),
            });
            let name = self
                .capture
                .part
                .name(Category::COPIES[self.capture.gpus.vendor(device)], &name);
            Event::new(process, name, times, Shape::Work(work))
        };
        Some(Event {
            correlation: value(&["correlation"]),
            ..event
        })
    }

    fn finish(mut self) -> Result<()> {
        let unfinished = Vec::from_iter(std::mem::take(&mut self.begun).into_values().flatten());
        if !unfinished.is_empty() {
            let count = unfinished.len();
            self.capture.part.gap(format!("{count} span(s) have no end, and last until the trace's. Check that its writer had finished"));
        }
        unfinished.into_iter().try_for_each(|it| {
            self.capture.add(Event {
                end: self.last_time,
                ..it
            })
        })?;
        let mut keys = FxHashMap::default();
        for (key, id) in &self.processes {
            let process = &mut self.capture.processes[id.index()];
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
            self.capture.threads[id.index()].name = label.or(own).unwrap_or_default();
        }
        if let Some(id) = self.host_process {
            self.capture.processes[id.index()].rank =
                number(&self.head["distributedInfo"]["rank"]).map(|it| it as u32);
        }
        Ok(())
    }
}
