//! Causal profiling: predicts how much faster a program would get if some of its code were faster.
//!
//! An *experiment* speeds one *candidate* (a function or a line) up virtually: whenever a thread runs it,
//! all other threads are paused for a moment. The change in the rate of the program's *progress points*
//! is then the prediction. Kymo's library in the program does the pausing, as [`kymo_abi::causal`]
//! describes. A thread of the recorder's chooses the experiments and measures each.

mod address_map;
mod gaps;
mod planner;
mod points;
mod runner;

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use kymo_abi::causal::{CausalNotice, ExperimentState};
use kymo_abi::config::AgentConfig;
use kymo_abi::message::NoticeKind;
use kymo_config::{Experiments, Options};
use kymo_linux::clock;
use kymo_linux::event_queue::EventQueue;
use kymo_store::{CausalEntry, Gap};
use runner::Runner;

use super::functions::Planner;
use super::source::{Source, Start, thread_failed};
use crate::process::messages::{BadMessage, Message, Sender};
use crate::process::table::Processes;
use crate::process::target::CommandExit;
use crate::recording::Recording;
use crate::shared_file::SharedFile;

/// The source of experiments. It does nothing unless the command is `kymo causal`.
pub struct CausalSource {
    /// What is needed to run experiments, until their thread starts.
    prepared: Option<Prepared>,
    running: Option<Running>,
    queue: EventQueue<CausalEntry>,
    fetched: Vec<CausalEntry>,
}

struct Prepared {
    settings: Experiments,
    /// The [`ExperimentState`], which all profiled processes map.
    state: SharedFile,
    /// Counts the calls of the functions that stand for progress points.
    planner: Arc<Planner>,
}

struct Running {
    /// Tells the thread when the program has ended.
    end: mpsc::Sender<u64>,
    /// The thread, which returns the reasons why it has found less than was asked for.
    thread: JoinHandle<Vec<Gap>>,
}

impl CausalSource {
    /// Creates the memory through which experiments are run, if any are wanted.
    pub fn new(options: &Options, planner: Arc<Planner>) -> io::Result<Self> {
        let mut prepared = None;
        if let Some(settings) = options.experiments.clone() {
            let state = SharedFile::create("kymo-causal", size_of::<ExperimentState>())?;
            state_in(&state)
                .wants_timers
                .store(settings.wants_timers.into(), Relaxed);
            prepared = Some(Prepared {
                settings,
                state,
                planner,
            });
        }
        Ok(Self {
            prepared,
            running: None,
            queue: EventQueue::default(),
            fetched: Vec::new(),
        })
    }
}

fn state_in(file: &SharedFile) -> &ExperimentState {
    // SAFETY: the file has the state's size and cannot shrink, its mapping is aligned, and any bytes are
    // valid for atomics.
    unsafe { &*file.mapping().as_ptr().cast() }
}

impl Source for CausalSource {
    fn configure_agent(&self, config: &mut AgentConfig<String>) {
        config.causal_file = self.prepared.as_ref().map(|prepared| prepared.state.path());
    }

    fn start(&mut self, start: &Start, recording: &mut Recording) {
        let Some(Prepared {
            settings,
            state,
            planner,
        }) = self.prepared.take()
        else {
            return;
        };
        let (end, ended) = mpsc::channel();
        let (start_time, queue) = (start.time, self.queue.clone());
        let run = move || {
            Runner::new(
                state_in(&state),
                settings,
                start_time,
                &planner,
                queue,
                ended,
            )
            .run()
        };
        match thread::Builder::new().name("kymo-causal".into()).spawn(run) {
            Ok(thread) => self.running = Some(Running { end, thread }),
            Err(error) => recording.part.add_gap(thread_failed("Experiments", &error)),
        }
    }

    fn message(
        &mut self,
        message: Message,
        _: &mut Sender,
        recording: &mut Recording,
    ) -> Result<(), BadMessage> {
        if message.id != CausalNotice::ID {
            return Err(BadMessage::UnknownId);
        }
        let (notice, number) = message.notice()?;
        recording.part.add_gap(gaps::of_notice(notice, number));
        Ok(())
    }

    fn fetch_events(&mut self) {
        self.fetched = self.queue.take_all();
    }

    fn store_events(&mut self, _: &mut Processes, recording: &mut Recording) {
        for step in self.fetched.drain(..) {
            // Once events have stopped, experiments must not fill the disk either.
            if recording.part.stop().is_none() {
                recording.part.add_causal_entry(step);
            }
        }
    }

    fn stop(&mut self, _: Option<CommandExit>, recording: &mut Recording) {
        let Some(Running { end, thread }) = self.running.take() else {
            return;
        };
        let _ = end.send(clock::now());
        for gap in thread
            .join()
            .unwrap_or_else(|_| vec![gaps::runner_failed()])
        {
            recording.part.add_gap(gap);
        }
    }
}
