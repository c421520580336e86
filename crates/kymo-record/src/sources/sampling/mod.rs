//! Stores what the *sampler* sees: stack samples, the times in which threads ran or waited, and the
//! starts and ends of processes and threads.
//!
//! The sampler is a thread that reads the kernel's perf events (see `kymo-sampler`). It knows threads by
//! their system ids, which are replaced here with the recording's own.

mod short_threads;
mod store;

use kymo_abi::config::AgentConfig;
use kymo_abi::message::AgentMessage;
use kymo_abi::timer::TimerSample;
use kymo_config::Options;
use kymo_linux::clock;
use kymo_sampler::{
    Plan, Request, Sampler, SamplerCommand, SamplerEvent, SamplerHandle, SamplerQueue, ThreadChoice,
};
use kymo_store::Gap;

use super::source::{Losses, Source, Start, thread_failed};
use crate::process::changes::ProcessChange;
use crate::process::messages::{BadMessage, Message, Sender};
use crate::process::table::Processes;
use crate::process::target::CommandExit;
use crate::recording::Recording;
use crate::recording::counted_gap::add_counted_gap;
use short_threads::ShortThreads;

/// The source of samples.
pub struct SamplingSource {
    /// What is to be sampled, until the sampler starts. There is none if nothing is.
    plan: Option<Plan>,
    threads: Option<ThreadChoice>,
    /// Whether the sampler unwinds the stacks of GPU launches.
    unwinds_launches: bool,
    /// Whether the recording has no planned pauses, in which the sampler would miss the ends of processes.
    is_continuous: bool,
    /// Whether time in the kernel gives no samples, as for an unprivileged user.
    misses_kernel: bool,
    sampler: Option<Sampler>,
    queue: SamplerQueue,
    fetched: Vec<SamplerEvent>,
    short_threads: ShortThreads,
    lost_samples: u64,
    /// The number of the last [`SamplerHandle::sync`] whose events have all been stored.
    pub synced: u64,
}

impl SamplingSource {
    /// Opens the perf events for the process `attached`, or else for the next child of the calling thread.
    pub fn new(options: &Options, attached: Option<u32>) -> Self {
        let request = Request {
            trigger: options.trigger.as_ref(),
            cpu_counters: &options.cpu_counters,
            launch_stacks: options.launch_stacks,
            native_stacks: options.native_stacks,
        };
        let plan = Plan::new(&request, attached);
        Self {
            misses_kernel: plan.as_ref().is_some_and(|plan| plan.misses_kernel),
            plan,
            threads: options.threads.clone(),
            unwinds_launches: options.launch_stacks,
            is_continuous: options.schedule.is_always_open(),
            sampler: None,
            queue: SamplerQueue::default(),
            fetched: Vec::new(),
            short_threads: ShortThreads::default(),
            lost_samples: 0,
            synced: 0,
        }
    }
}

impl Source for SamplingSource {
    fn configure_agent(&self, config: &mut AgentConfig<String>) {
        if let Some(plan) = &self.plan {
            config.timer_period_ns = plan.timer_period;
            config.graph_stacks = true;
            config.untimed_exit = self.is_continuous && plan.session.is_some();
            // Without perf, a process's mappings can be read only while it lives.
            config.linger = self.unwinds_launches && plan.session.is_none();
        }
    }

    fn start(&mut self, start: &Start, recording: &mut Recording) {
        let Some(mut plan) = self.plan.take() else {
            return;
        };
        plan.store(&mut recording.part);
        match Sampler::start(
            plan,
            self.threads.take(),
            start.pid,
            start.agent.map(Into::into),
            self.queue.clone(),
        ) {
            Ok(sampler) => {
                recording.sampler = sampler.handle.clone();
                self.sampler = Some(sampler);
            }
            Err(error) => recording.part.add_gap(thread_failed("Samples", &error)),
        }
    }

    fn process_changed(&mut self, change: &ProcessChange, recording: &mut Recording) {
        if let ProcessChange::ImageStarted(image) = change {
            recording
                .sampler
                .send(image.time, || SamplerCommand::Image {
                    pid: image.pid,
                    forked_from: image.forked_from,
                });
        }
    }

    fn message(
        &mut self,
        message: Message,
        sender: &mut Sender,
        recording: &mut Recording,
    ) -> Result<(), BadMessage> {
        if message.id != TimerSample::ID {
            return Err(BadMessage::UnknownId);
        }
        let had_room =
            recording
                .sampler
                .unwind_sample(message.time, sender.task()?, message.payload);
        self.lost_samples += u64::from(!had_room);
        Ok(())
    }

    fn fetch_events(&mut self) {
        self.fetched = self.queue.take_all();
    }

    fn store_events(&mut self, processes: &mut Processes, recording: &mut Recording) {
        let fetched = std::mem::take(&mut self.fetched);
        let is_last = self.sampler.is_none();
        for event in self
            .short_threads
            .match_threads(fetched, processes, is_last)
        {
            match event {
                SamplerEvent::LostSamples(count) => self.lost_samples += count,
                SamplerEvent::Synced(number) => self.synced = number,
                event => store::store_event(event, processes, recording),
            }
        }
        if self.sampler.is_none() {
            processes.sampled_until = None;
        }
    }

    fn set_paused(&mut self, is_paused: bool, recording: &mut Recording) {
        recording.sampler.set_paused(is_paused);
    }

    fn losses(&self) -> Losses {
        Losses {
            samples: self.lost_samples,
            ..Losses::default()
        }
    }

    fn stop(&mut self, exit: Option<CommandExit>, recording: &mut Recording) {
        recording.sampler = SamplerHandle::default();
        if let Some(sampler) = self.sampler.take() {
            // The command's CPU time cannot be split between the times that were recorded and the rest.
            let whole_exit = exit.filter(|_| recording.part.keeps_everything());
            sampler.finish(
                whole_exit.map(|exit| clock::cpu_time_in(&exit.usage)),
                &self.queue,
            );
        }
        if self.misses_kernel
            && let Some(gap) = exit.and_then(|exit| unsampled_kernel(&exit.usage))
        {
            recording.part.add_gap(gap);
        }
    }

    fn finish(&mut self, recording: &mut Recording) {
        add_counted_gap(
            &mut recording.part,
            "lost_samples",
            self.lost_samples,
            "samples and thread switches were lost, as the recorder did not keep up. Lower \
             --frequency, leave it a free CPU, or raise ulimit -l for larger buffers",
        );
    }
}

/// The gap for kernel time without stacks, if that is over 0.1 s and over a tenth of the user time.
fn unsampled_kernel(usage: &libc::rusage) -> Option<Gap> {
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let (user, kernel) = (seconds(usage.ru_utime), seconds(usage.ru_stime));
    if kernel <= 0.1 || kernel <= user / 10.0 {
        return None;
    }
    let text = format!(
        "{kernel:.1} s of CPU time in the kernel, beside {user:.1} s in the program, has no stacks \
         and stands as [kernel]. Set kernel.perf_event_paranoid to 1 to charge it to the calling \
         stacks"
    );
    Some(Gap::new("kernel_not_sampled", text))
}
