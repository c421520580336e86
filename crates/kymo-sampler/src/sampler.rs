//! Starts and ends the *sampler*: the recorder's thread that collects the stacks, waits and
//! counters of the profiled program.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use kymo_store::Gap;
use rustix::event::{EventfdFlags, eventfd};

use crate::alarms::Alarms;
use crate::choice::ThreadChoice;
use crate::commands::{SamplerCommand, SamplerHandle};
use crate::events::{SamplerEvent, SamplerQueue};
use crate::main_loop::MainLoop;
use crate::observer::Observer;
use crate::plan::Plan;
use crate::stacks::symbolizer::Symbolizer;

/// A running sampler.
pub struct Sampler {
    /// The handle through which commands reach the sampler.
    pub handle: SamplerHandle,
    thread: JoinHandle<()>,
}

impl Sampler {
    /// Starts to follow the process `pid` and its descendants, and to add their events to `queue`.
    /// `agent` is the path of Kymo's preloaded library, whose frames are shown as `[kymo]`.
    pub fn start(
        plan: Plan,
        choice: Option<ThreadChoice>,
        pid: u32,
        agent: Option<PathBuf>,
        queue: SamplerQueue,
    ) -> io::Result<Self> {
        let (sender, commands) = mpsc::channel();
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let alarms = Alarms::new(bell.clone(), plan.session.as_ref())?;
        let symbolizer = Symbolizer::start(queue.clone())?;
        let sample = move || {
            let observer = Observer::new(&plan, choice, agent, alarms.bell.clone());
            MainLoop::new(plan, observer, pid, commands, alarms).run(symbolizer, &queue);
        };
        let builder = std::thread::Builder::new().name("kymo-sampler".into());
        Ok(Self {
            handle: SamplerHandle::new(sender, bell),
            thread: builder.spawn(sample)?,
        })
    }

    /// Ends the sampler, and returns once all its events are in `queue`. `cpu_time` is that of the
    /// profiled program with all its children, in nanoseconds. What the samples lack of it is added
    /// as `[not sampled]`.
    pub fn finish(self, cpu_time: Option<u64>, queue: &SamplerQueue) {
        self.handle.send_at_once(SamplerCommand::Stop(cpu_time));
        if self.thread.join().is_err() {
            queue.push(SamplerEvent::Gap(Gap::new(
                "sampler_failed",
                "Sampling ended early, through a fault in Kymo. Please report it",
            )));
        }
    }
}
