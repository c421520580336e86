//! Stores one event of the *sampler*, which is the thread that reads the kernel's perf events.

use kymo_linux::proc::Task;
use kymo_sampler::SamplerEvent;
use kymo_store::{
    Category, Declaration, Frame, FrameKind, LocationId, Observation, Owner, PartWriter, Sample,
    StateSpan,
};
use kymo_symbols::SourceFrame;

use crate::process::table::Processes;
use crate::recording::{Recording, UnwoundLaunch};

/// Stores `event`, unless it concerns a process or a thread that is no longer known.
pub fn store_event(event: SamplerEvent, processes: &mut Processes, recording: &mut Recording) {
    // Once events have stopped, their definitions must not fill the disk either.
    if recording.part.stop().is_some() && is_definition(&event) {
        return;
    }
    let part = &mut recording.part;
    match event {
        SamplerEvent::Sample(pid, sample) => {
            if let Some(thread) = processes.thread(Task {
                pid,
                tid: sample.thread.0,
            }) {
                recording.add_observation(Observation::Sample(Sample { thread, ..sample }));
            }
        }
        SamplerEvent::Span(pid, span) => {
            if let Some(thread) = processes.thread(Task {
                pid,
                tid: span.thread.0,
            }) {
                recording.add_observation(Observation::Span(StateSpan { thread, ..span }));
            }
        }
        SamplerEvent::Reading {
            counter,
            task,
            time,
            value,
        } => {
            if let Some(thread) = processes.thread(task) {
                recording.add_reading(&counter, Owner::Thread(thread), time, value);
            }
        }
        SamplerEvent::Location(module, address) => part.add_location(&module, address),
        SamplerEvent::Frames(location, frames) => {
            describe_location(location, frames, FrameKind::Native, part)
        }
        SamplerEvent::PythonFrame(location, frame) => {
            describe_location(location, vec![frame], FrameKind::Python, part)
        }
        SamplerEvent::Path(path) => part.add_path(path),
        SamplerEvent::ProcessStart {
            pid,
            parent_pid,
            time,
        } => processes.note_fork(pid, parent_pid, time, part),
        SamplerEvent::Exec {
            pid,
            name,
            arguments,
            time,
        } => processes.note_exec(pid, name, arguments, time, part),
        SamplerEvent::ProcessEnd { pid, time } => {
            if let Some(process) = processes.get_mut(pid) {
                process.last_thread_end = Some(time);
            }
        }
        SamplerEvent::ThreadStart { task, name, time } => {
            if let Some(process) = processes.get_mut(task.pid) {
                process.threads.start(task, &name, time, part);
            }
        }
        SamplerEvent::ThreadName { task, name } => {
            if let Some(process) = processes.get_mut(task.pid) {
                process.threads.rename(task.tid, &name, part);
            }
        }
        SamplerEvent::ThreadEnd { task, name, time } => {
            if let Some(process) = processes.get_mut(task.pid) {
                process.threads.end(task.tid, name, time, part);
            }
        }
        SamplerEvent::LaunchStack { pid, key, stack } => recording
            .unwound_launches
            .push(UnwoundLaunch { pid, key, stack }),
        SamplerEvent::Gap(gap) => part.add_gap(gap),
        SamplerEvent::Horizon(time) => processes.sampled_until = Some(time),
        // The caller keeps these counts.
        SamplerEvent::LostSamples(_) | SamplerEvent::Synced(_) => {}
    }
}

fn is_definition(event: &SamplerEvent) -> bool {
    matches!(
        event,
        SamplerEvent::Location(..)
            | SamplerEvent::Frames(..)
            | SamplerEvent::PythonFrame(..)
            | SamplerEvent::Path(_)
            | SamplerEvent::ProcessStart { .. }
            | SamplerEvent::ThreadStart { .. }
    )
}

/// Stores the functions at a location, the innermost first. The outermost is of `kind`, and the others are
/// inlined into it.
fn describe_location(
    location: LocationId,
    frames: Vec<SourceFrame>,
    kind: FrameKind,
    part: &mut PartWriter,
) {
    let Some(module) = part.module_of(location) else {
        return;
    };
    let count = frames.len();
    let mut stored = Vec::with_capacity(count);
    for (index, frame) in frames.into_iter().enumerate() {
        let file = frame.file.map(|file| part.name(Category::Symbol, &file));
        let declared_file = match kind {
            FrameKind::Python => file,
            _ => frame
                .declared_file
                .map(|file| part.name(Category::Symbol, &file)),
        };
        let declaration = Declaration {
            module,
            file: declared_file,
            line: frame.first_line,
            address: 0,
        };
        stored.push(Frame {
            kind: if index + 1 < count {
                FrameKind::Inlined
            } else {
                kind
            },
            function: part.function(Category::Symbol, &frame.function, declaration),
            file,
            line: frame.line,
        });
    }
    part.describe_location(location, stored);
}
