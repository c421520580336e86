//! Settles how to observe: as asked, or else as nearly so as this machine allows.

use std::io;

use kymo_store::{PartWriter, Sampling};

use kymo_linux::perf::DEFAULT_FREQUENCY;
use kymo_linux::perf::{self, Event, EventParts, Rate, Session, Trigger};
use kymo_linux::proc;

/// What the user asks of the sampler.
pub struct Request<'a> {
    /// What causes samples, if stacks are sampled.
    pub trigger: Option<&'a Trigger>,
    /// What to count in each thread.
    pub cpu_counters: &'a [Event],
    /// Whether the stacks of GPU launches are unwound.
    pub launch_stacks: bool,
    /// Whether stacks show the frames of Python's interpreter, and none of Python's.
    pub native_stacks: bool,
}

pub struct Plan {
    /// Without one, `/proc` is polled.
    pub session: Option<Session>,
    /// The threads that the session was opened on, if it attached.
    pub joined: Vec<proc::Task>,
    /// `None` if only counters or the stacks of launches are wanted.
    pub sampling: Option<Sampling>,
    /// Whether time in the kernel gives no samples.
    pub misses_kernel: bool,
    /// The CPU time that a sample stands for, if it is time that is sampled.
    pub clock_period: Option<u64>,
    /// The period of the agent's timers, in nanoseconds, if they stand in for perf.
    pub timer_period: Option<u64>,
    pub counted: Vec<EventParts>,
    /// Whether Python's frames replace its interpreter's.
    pub shows_python: bool,
    gaps: Vec<String>,
}

impl Plan {
    /// For the next child, or for the process `attached`. `None` if there is nothing to observe.
    pub fn new(options: &Request, attached: Option<u32>) -> Option<Self> {
        let mut gaps = Vec::new();
        let allow = |event: &Event| {
            let refuse = |cause| gaps.push(format!("{} is not counted: {cause}", event.name));
            event.allowed().map_err(refuse).ok()
        };
        let counted: Vec<_> = options.cpu_counters.iter().filter_map(allow).collect();
        let counted = Vec::from_iter(counted.iter().map(Event::parts));
        gaps.extend(counted.iter().filter_map(EventParts::gap));
        if options.trigger.is_none() && options.cpu_counters.is_empty() && !options.launch_stacks {
            return None;
        }
        let trigger = options
            .trigger
            .as_ref()
            .map(|wanted| allowed(wanted, &mut gaps));
        let mut joined = Vec::new();
        let session = open(trigger.as_ref(), attached, !counted.is_empty(), &mut joined);
        let mut plan = Self {
            joined,
            sampling: trigger.as_ref().map(|_| Sampling::default()),
            misses_kernel: trigger
                .as_ref()
                .is_some_and(|it| it.event.is_user_only() && it.event.is_clock()),
            clock_period: trigger
                .as_ref()
                .filter(|it| it.event.is_clock())
                .and_then(Trigger::period),
            timer_period: None,
            counted,
            shows_python: !options.native_stacks,
            gaps,
            session: None,
        };
        match (session, trigger) {
            (Ok(session), trigger) => {
                if session.lacks_cpus() {
                    plan.gaps.push(
                        "Too little memory may be locked, so threads are seen only on the CPUs that \
                         Kymo was started on. If the program moves to others, raise ulimit -l"
                            .into(),
                    );
                }
                plan.session = Some(session);
                plan.sampling = trigger.map(|it| Sampling {
                    is_clock: it.event.is_clock(),
                    event: it.event.name,
                });
            }
            (Err(error), Some(trigger)) => {
                plan.do_without_perf(&error, &trigger, attached.is_some())
            }
            (Err(error), None) => {
                let cause = perf::explain(&error);
                let refuse =
                    |parts: EventParts| format!("{} is not counted: {cause}", parts.whole().name);
                plan.gaps.extend(plan.counted.drain(..).map(refuse));
            }
        }
        Some(plan)
    }

    fn do_without_perf(&mut self, error: &io::Error, trigger: &Trigger, is_attached: bool) {
        let period = trigger.period().filter(|_| trigger.event.is_clock());
        self.timer_period = Some(period.unwrap_or(1_000_000_000 / u64::from(DEFAULT_FREQUENCY)));
        (self.misses_kernel, self.clock_period) = (false, self.timer_period);
        let effect = match is_attached {
            true => "Running threads are not sampled, and waits are only estimated",
            false => {
                "Stacks are sampled by CPU-time timers, which use SIGURG, tick at most at the kernel's \
                 rate (often 250 Hz), can keep step with a loop and miss static programs, and waits are only estimated"
            }
        };
        self.gaps
            .push(format!("{effect}: {}", perf::explain(error)));
    }

    pub fn store(&mut self, part: &mut PartWriter) {
        self.gaps.drain(..).for_each(|gap| part.gap(gap));
        self.sampling
            .iter()
            .for_each(|sampling| part.sampling(sampling.clone()));
    }
}

fn allowed(wanted: &Trigger, gaps: &mut Vec<String>) -> Trigger {
    let clock = || Event::clock().allowed().unwrap_or(Event::clock());
    let mut trigger = match wanted.event.allowed() {
        Ok(event) => Trigger { event, ..*wanted },
        Err(_) if wanted.event.is_clock() => wanted.clone(),
        Err(cause) => {
            gaps.push(format!(
                "CPU time is sampled instead of {}: {cause}",
                wanted.event.name
            ));
            Trigger {
                event: clock(),
                ..Trigger::default()
            }
        }
    };
    gaps.extend(trigger.event.parts().gap());
    if let Rate::Frequency(frequency) = &mut trigger.rate {
        *frequency = perf::max_frequency().min(*frequency);
    }
    trigger
}

fn open(
    trigger: Option<&Trigger>,
    attached: Option<u32>,
    has_bell: bool,
    joined: &mut Vec<proc::Task>,
) -> io::Result<Session> {
    let Some(pid) = attached else {
        return Session::open(trigger, 0, has_bell);
    };
    let mut session = None;
    for task in proc::tasks(pid) {
        let result = match &mut session {
            None => Session::open(trigger, task.tid, has_bell).map(|opened| session = Some(opened)),
            Some(session) => session.join(task.tid),
        };
        match result {
            Ok(()) => joined.push(task),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
            Err(error) => return Err(error),
        }
    }
    session.ok_or(io::Error::from_raw_os_error(libc::ESRCH))
}
