//! [`Report`]: the outermost object of `kymo report --json`, which sums up a run (a stored recording).

use kymo_analysis::{Diagnosis, Summary};
use kymo_store::Run;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    causal, communicators, critical_path, efficiency, findings, gpu, parallel, profile, recording,
    regions, steps,
};

/// All that `kymo report --json` says of a run. Times are in nanoseconds.
#[derive(Serialize, JsonSchema)]
pub struct Report<'a> {
    #[serde(flatten)]
    recording: recording::Recording<'a>,
    /// What is worth fixing, the most telling first.
    findings: Vec<findings::Finding<'a>>,
    /// The findings that could not be looked for.
    unchecked: Vec<steps::Unchecked>,
    steps: Option<steps::Steps<'a>>,
    #[serde(flatten)]
    teamwork: efficiency::Teamwork<'a>,
    critical_path: critical_path::CriticalPath<'a>,
    #[serde(flatten)]
    profile: profile::Profile<'a>,
    #[serde(flatten)]
    regions: regions::Regions<'a>,
    #[serde(flatten)]
    gpu: gpu::Gpu<'a>,
    /// The communicators of NCCL and RCCL.
    communicators: Vec<communicators::Communicator>,
    #[serde(flatten)]
    parallel: parallel::Parallel<'a>,
    #[serde(flatten)]
    causal: causal::Causal,
}

impl<'a> Report<'a> {
    /// The report of `run`, whose events have been added up to `summary`.
    pub fn of(run: &'a Run, summary: &'a Summary) -> Self {
        let diagnosis = &Diagnosis::of(run, summary);
        Self {
            recording: recording::Recording::of(run, summary),
            findings: findings::findings(run, diagnosis),
            unchecked: diagnosis
                .lacks
                .iter()
                .copied()
                .map(steps::Unchecked::of)
                .collect(),
            steps: steps::Steps::of(run, diagnosis),
            teamwork: efficiency::Teamwork::of(run, summary, diagnosis),
            critical_path: critical_path::CriticalPath::of(run, summary, &diagnosis.path),
            profile: profile::Profile::of(run, summary, diagnosis),
            regions: regions::Regions::of(run, summary),
            gpu: gpu::Gpu::of(run, summary),
            communicators: communicators::communicators(run, summary),
            parallel: parallel::Parallel::of(run, summary),
            causal: causal::Causal::of(run),
        }
    }

    /// The report as JSON, with the keys of each object in alphabetical order.
    pub fn to_value(&self) -> serde_json::Value {
        serde_json::to_value(self).expect("every map of a report has texts as its keys")
    }
}

/// The `findings` of a report alone, which the viewer shows for each range of time.
pub fn findings_only(run: &Run, summary: &Summary) -> serde_json::Value {
    serde_json::json!(findings::findings(run, &Diagnosis::of(run, summary)))
}
