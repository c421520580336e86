//! Puts *findings* into words. A finding is something that `kymo-analysis` can tell is worth fixing.
//! Each gets a message with its evidence, a next step, and keys of its own in `kymo report --json`.

mod code;
mod evidence;
mod gpu;
mod phases;
mod ranks;
mod threads;

use kymo_analysis::findings::FindingKind;
use kymo_analysis::{Culprit, Diagnosis};
use kymo_store::{NameId, Nanos, Run};
use schemars::JsonSchema;
use serde::Serialize;

use crate::place::described;
use evidence::Evidence;

/// Something that is worth fixing.
#[derive(Serialize, JsonSchema)]
pub struct Finding<'a> {
    /// A stable word for what was found, such as `hot_function`.
    pub kind: &'static str,
    pub message: String,
    pub next_step: String,
    /// How much sooner the program would end with this fixed.
    pub cost_ns: u64,
    /// The cost as a share of the program's time, in percent.
    pub share: f64,
    /// The cost as a share of the steady steps, in percent, if it was found in those.
    pub share_of_steps: Option<f64>,
    /// The user's function that causes it. Of `small_kernels`, it is the most frequent kernel.
    function: Option<&'a str>,
    /// The line in that function.
    line: Option<u32>,
    /// The user's frames, the outermost first, and then the library functions below them.
    stack: Option<Vec<&'a str>>,
    /// Whether it rests on inferring who has ended a wait, or on an excerpt of the run.
    pub estimated: bool,
    /// The start of a typical instance, from the start of the run.
    from_ns: Option<u64>,
    /// The end of that instance.
    to_ns: Option<u64>,
    #[serde(flatten)]
    evidence: Evidence<'a>,
}

/// What a finding of one kind says. The sentences lack their last full stop.
struct Words<'a> {
    kind: &'static str,
    message: String,
    next_step: String,
    evidence: Evidence<'a>,
}

/// What the words of every kind of finding are made from.
#[derive(Clone, Copy)]
struct Context<'a, 'f> {
    run: &'a Run,
    cost_ns: u64,
    culprit: Option<&'f Culprit>,
}

impl Context<'_, '_> {
    /// `lead` and the place of the culprit, or nothing if stacks show none.
    fn place_after(&self, lead: &str) -> String {
        let place = self.culprit.map(|culprit| described(culprit, self.run));
        place.map_or(String::new(), |place| format!("{lead} {place}"))
    }
}

fn words<'a>(kind: &FindingKind, context: Context<'a, '_>) -> Words<'a> {
    match kind {
        FindingKind::HotFunction => code::hot_function(context),
        FindingKind::GcPause => code::gc_pause(context),
        FindingKind::Compilation => code::compilation(context),
        FindingKind::InputPipeline(found) => code::input_pipeline(found, context),
        FindingKind::SlowStart(found) => phases::slow_start(found, context),
        FindingKind::SlowSteps(found) => phases::slow_steps(found, context),
        FindingKind::LockContention(found) => threads::lock_contention(found, context),
        FindingKind::GilContention(found) => threads::gil_contention(found, context),
        FindingKind::ThreadImbalance(found) => threads::thread_imbalance(found, context),
        FindingKind::SerialSection(found) => threads::serial_section(found, context),
        FindingKind::Oversubscription(found) => threads::oversubscription(found, context),
        FindingKind::RankStraggler(found) => ranks::rank_straggler(found, context),
        FindingKind::RankImbalance(found) => ranks::rank_imbalance(found, context),
        FindingKind::LateSender(found) => ranks::late_sender(found, context),
        FindingKind::SmallMessages(found) => ranks::small_messages(found, context),
        FindingKind::HostSync(found) => gpu::host_sync(found, context),
        FindingKind::GpuIdle(found) => gpu::gpu_idle(found, context),
        FindingKind::SmallKernels(found) => gpu::small_kernels(found, context),
        FindingKind::PageableCopy(found) => gpu::pageable_copy(found, context),
        FindingKind::ExposedCommunication(found) => gpu::exposed_communication(found),
        FindingKind::GpuThrottled(found) => gpu::gpu_throttled(found),
    }
}

fn stack_of<'a>(culprit: &Culprit, run: &'a Run) -> Vec<&'a str> {
    let own = culprit.stack.iter().map(|frame| frame.function);
    let names = own.chain(culprit.library_call).chain(culprit.innermost);
    names.map(|name| run.plain(name)).collect()
}

/// The findings of a run, the most telling first.
pub fn findings<'a>(run: &'a Run, diagnosis: &Diagnosis) -> Vec<Finding<'a>> {
    let since_start = |time: Nanos| time.saturating_sub(run.start.time).0;
    let mut all = Vec::new();
    for found in &diagnosis.findings {
        let (cost_ns, culprit) = (found.cost_ns, found.culprit.as_ref());
        let context = Context {
            run,
            cost_ns,
            culprit,
        };
        let words = words(&found.kind, context);
        let line = culprit.map(Culprit::line);
        let (function, line): (Option<NameId>, _) = match &found.kind {
            FindingKind::SmallKernels(small) => (small.most_frequent, None),
            _ => (line.map(|at| at.function), line.map(|at| at.line)),
        };
        all.push(Finding {
            kind: words.kind,
            message: words.message + ".",
            next_step: words.next_step + ".",
            cost_ns,
            share: 100.0 * found.share,
            share_of_steps: found.share_of_steps.map(|share| 100.0 * share),
            function: function.map(|function| run.plain(function)),
            line: line.filter(|line| *line > 0),
            stack: culprit.map(|culprit| stack_of(culprit, run)),
            estimated: found.is_estimated,
            from_ns: found.instance.map(|time| since_start(time.from)),
            to_ns: found.instance.map(|time| since_start(time.to)),
            evidence: words.evidence,
        });
    }
    all
}
