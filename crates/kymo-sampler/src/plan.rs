//! Decides how a program will be sampled: as the user asked, or as nearly so as the machine allows.
//!
//! The kernel may refuse an event, or perf altogether. The [`Plan`] then falls back to CPU time, or to
//! timers inside the program, and keeps a *gap* (a note to the user) that says what was given up.

use std::io;

use kymo_linux::perf::{self, DEFAULT_FREQUENCY, Event, EventParts, Rate, Session, Trigger};
use kymo_linux::proc::{self, Task};
use kymo_store::{Gap, PartWriter, Sampling};

/// What the user asks of the sampler.
pub struct Request<'a> {
    /// What causes samples, if stacks are sampled.
    pub trigger: Option<&'a Trigger>,
    /// The hardware events to count in each thread.
    pub cpu_counters: &'a [Event],
    /// Whether the stacks of GPU launches are unwound.
    pub launch_stacks: bool,
    /// Whether stacks show the native frames of Python's interpreter, and none of Python's own.
    pub native_stacks: bool,
}

/// What will be sampled and counted, with the perf events that have been opened for it.
#[derive(Default)]
pub struct Plan {
    /// The open perf events. Without them, `/proc` is polled.
    pub session: Option<Session>,
    /// The threads that the events were opened on, if the program was already running.
    pub joined: Vec<Task>,
    /// The sampled event, for the recording. `None` if only counters or launch stacks are wanted.
    pub sampling: Option<Sampling>,
    /// Whether time in the kernel gives no samples, as for an unprivileged user.
    pub misses_kernel: bool,
    /// The CPU time that a sample stands for, if it is time that is sampled.
    pub clock_period: Option<u64>,
    /// The period of the timers inside the program, if those have to replace perf.
    pub timer_period: Option<u64>,
    /// The hardware events that are counted in each thread.
    pub counted: Vec<EventParts>,
    /// Whether Python's frames replace those of its interpreter.
    pub shows_python: bool,
    gaps: Vec<Gap>,
}

impl Plan {
    /// Plans for the running process `attached`, or else for the next child of the calling thread.
    /// Returns `None` if there is nothing to observe.
    pub fn new(request: &Request, attached: Option<u32>) -> Option<Self> {
        if request.trigger.is_none() && request.cpu_counters.is_empty() && !request.launch_stacks {
            return None;
        }
        let mut plan = Self {
            shows_python: !request.native_stacks,
            ..Self::default()
        };
        plan.choose_counters(request.cpu_counters);
        let trigger = request.trigger.map(|wanted| plan.choose_trigger(wanted));
        if let Some(trigger) = &trigger {
            plan.sampling = Some(Sampling::default());
            if trigger.event.is_clock() {
                plan.misses_kernel = trigger.event.is_user_only();
                plan.clock_period = trigger.period();
            }
        }
        match (plan.open_session(trigger.as_ref(), attached), trigger) {
            (Ok(session), trigger) => plan.use_session(session, trigger),
            (Err(error), Some(_)) => plan.use_timers(&error, attached.is_some()),
            (Err(error), None) => {
                for parts in std::mem::take(&mut plan.counted) {
                    plan.refuse_counter(parts.whole(), &perf::explain(&error));
                }
            }
        }
        tracing::debug!(
            has_perf = plan.session.is_some(),
            clock_period = plan.clock_period,
            misses_kernel = plan.misses_kernel,
            "sampling is planned"
        );
        Some(plan)
    }

    /// Writes the plan's gaps, and the event that it samples, into the recording.
    pub fn store(&mut self, part: &mut PartWriter) {
        for gap in self.gaps.drain(..) {
            part.add_gap(gap);
        }
        if let Some(sampling) = &self.sampling {
            part.sampling(sampling.clone());
        }
    }

    fn choose_counters(&mut self, wanted: &[Event]) {
        for event in wanted {
            match event.allowed() {
                Ok(allowed) => self.counted.push(allowed.parts()),
                Err(cause) => self.refuse_counter(event, &cause),
            }
        }
        self.gaps
            .extend(self.counted.iter().filter_map(partial_coverage));
    }

    fn refuse_counter(&mut self, event: &Event, cause: &str) {
        let text = format!("{} is not counted: {cause}", event.name);
        self.gaps.push(Gap::new("cpu_counter_refused", text));
    }

    /// The trigger that the kernel allows and that is nearest to the wanted one.
    fn choose_trigger(&mut self, wanted: &Trigger) -> Trigger {
        let mut trigger = match wanted.event.allowed() {
            Ok(event) => Trigger { event, ..*wanted },
            // Opening the session fails too, and then timers take over.
            Err(_) if wanted.event.is_clock() => wanted.clone(),
            Err(cause) => {
                let text = format!(
                    "CPU time is sampled instead of {}: {cause}",
                    wanted.event.name
                );
                self.gaps.push(Gap::new("sampled_event_refused", text));
                let event = Event::clock().allowed().unwrap_or(Event::clock());
                Trigger {
                    event,
                    ..Trigger::default()
                }
            }
        };
        self.gaps.extend(partial_coverage(&trigger.event.parts()));
        if let Rate::Frequency(frequency) = &mut trigger.rate {
            *frequency = perf::max_frequency().min(*frequency);
        }
        trigger
    }

    fn open_session(
        &mut self,
        trigger: Option<&Trigger>,
        attached: Option<u32>,
    ) -> io::Result<Session> {
        // Counters are opened for each new thread, so the sampler must hear of those at once.
        let has_bell = !self.counted.is_empty();
        let Some(pid) = attached else {
            return Session::open(trigger, 0, has_bell);
        };
        let mut session: Option<Session> = None;
        for task in proc::tasks(pid) {
            let result = match &mut session {
                None => {
                    Session::open(trigger, task.tid, has_bell).map(|opened| session = Some(opened))
                }
                Some(session) => session.join(task.tid),
            };
            match result {
                Ok(()) => self.joined.push(task),
                // The thread has ended since it was listed.
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) => return Err(error),
            }
        }
        session.ok_or(io::Error::from_raw_os_error(libc::ESRCH))
    }

    fn use_session(&mut self, session: Session, trigger: Option<Trigger>) {
        if session.lacks_cpus() {
            self.gaps.push(Gap::new(
                "cpus_without_buffers",
                "Too little memory may be locked, so threads are seen only on the CPUs that Kymo was \
                 started on. If the program moves to others, raise ulimit -l",
            ));
        }
        self.session = Some(session);
        self.sampling = trigger.map(|trigger| Sampling {
            is_clock: trigger.event.is_clock(),
            event: trigger.event.name,
        });
    }

    fn use_timers(&mut self, refusal: &io::Error, is_attached: bool) {
        let default_period = 1_000_000_000 / u64::from(DEFAULT_FREQUENCY);
        self.timer_period = Some(self.clock_period.unwrap_or(default_period));
        self.clock_period = self.timer_period;
        self.misses_kernel = false;
        let effect = if is_attached {
            "Running threads are not sampled, and waits are only estimated"
        } else {
            "Stacks are sampled by CPU-time timers, which use SIGURG, tick at most at the kernel's \
             rate (often 250 Hz), can keep step with a loop and miss static programs, and waits are \
             only estimated"
        };
        let text = format!("{effect}: {}", perf::explain(refusal));
        self.gaps.push(Gap::new("perf_refused", text));
    }
}

/// The gap of an event that only some kinds of core can count.
fn partial_coverage(event: &EventParts) -> Option<Gap> {
    Some(Gap::new("event_on_some_cores", event.gap()?))
}
