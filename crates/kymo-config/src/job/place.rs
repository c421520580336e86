//! [`Job`]: which launch of a parallel program this process belongs to, and as which rank.
//!
//! The recorders of a job's ranks never talk to each other. Each works out the same id from its
//! environment, and that id is how they come to write into one run.

use std::time::Instant;

use kymo_linux::proc;
use kymo_store::{LaunchRank, RankSet, fingerprint};

use crate::job::launcher::{LaunchedRank, LauncherKind, Variables, find_rank};
use crate::job::torchrun::{self, LogFolders};

/// The variables that tell batch jobs apart, whatever launcher runs inside them.
const BATCH_IDENTITY: [&str; 2] = ["SLURM_JOB_ID", "SLURM_RESTART_COUNT"];

/// This process's place in one launch of a parallel job.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// The launch's id, which is the same on all ranks.
    pub id: u64,
    /// This process's rank, from zero.
    pub rank: u32,
    /// How many ranks there are, if the launcher says.
    pub size: Option<u32>,
    /// Whether a launcher has started all ranks. False if only PyTorch's general variables give the
    /// rank: every shell in a training pod has those, so the other ranks may never run this
    /// command.
    pub is_launched: bool,
    /// Whether the next launch may have the same id, as with PyTorch's fixed address and port.
    id_may_repeat: bool,
}

impl Job {
    /// Finds this process's place, or `None` outside a launch.
    pub fn find() -> Option<Self> {
        Self::from_variables(&own_variable)
    }

    fn from_variables(variables: Variables) -> Option<Self> {
        let found = find_rank(variables)?;
        let without_pytorch = |name: &str| variables(name).filter(|_| name != "MASTER_PORT");
        let is_torchrun = variables("TORCHELASTIC_RUN_ID").is_some();
        Some(Self {
            id: launch_id(&found, variables),
            rank: found.rank,
            size: found.size,
            is_launched: is_torchrun || find_rank(&without_pytorch).is_some(),
            id_may_repeat: found.launcher.kind == LauncherKind::PyTorch,
        })
    }

    /// The number of ranks, if a launcher has started several. They are then all likely to run the
    /// same command, and can share its work.
    pub fn launched_size(self) -> Option<u32> {
        self.size.filter(|size| self.is_launched && *size > 1)
    }

    /// This launch as one that records only the `chosen` ranks. Where ids repeat, that tells it
    /// from an earlier launch that recorded others, and has left no part for these to find.
    pub(crate) fn recording(self, chosen: Option<&RankSet>) -> Self {
        match chosen {
            Some(chosen) if self.id_may_repeat => Self {
                id: fingerprint(&[self.id, hash(&[format!("{chosen:?}")])]),
                ..self
            },
            _ => self,
        }
    }

    /// This launch, as another of its ranks sees it.
    pub fn as_rank(self, rank: u32) -> Self {
        Self { rank, ..self }
    }

    /// This rank and its launch, by which its part of a run is named.
    pub fn launch_rank(self) -> LaunchRank {
        LaunchRank {
            launch: self.id,
            rank: self.rank,
        }
    }

    /// A time before any rank of this launch started, if its id may repeat and that time is known.
    pub(crate) fn earliest_start(self) -> Option<Instant> {
        // `kymo run -- torchrun` lacks this variable, and its nodes do not wait for each other.
        if !self.id_may_repeat || own_variable("TORCHELASTIC_RUN_ID").is_none() {
            return None;
        }
        torchrun::start_time()
    }

    /// The value of the key `%step%`.
    pub(crate) fn step() -> String {
        own_variable("SLURM_STEP_ID").unwrap_or_else(|| "0".into())
    }

    /// The value of the key `%job%`: Slurm's id, or else that of the launch or of this process.
    pub(crate) fn name(job: Option<Self>) -> String {
        match (own_variable("SLURM_JOB_ID"), job) {
            (Some(slurms), _) => slurms,
            (None, Some(job)) => format!("{:08x}", job.id as u32),
            (None, None) => std::process::id().to_string(),
        }
    }

    /// How often Slurm has requeued the job.
    pub(crate) fn requeues() -> u32 {
        own_count("SLURM_RESTART_COUNT")
    }

    /// How often torchrun has restarted its workers. All its nodes get the same number.
    pub(crate) fn worker_restarts() -> u32 {
        let failures = own_count("TORCHELASTIC_RESTART_COUNT");
        match torchrun_folders(&own_variable) {
            Some(folders) => folders.count_restarts(failures),
            None => failures,
        }
    }
}

/// Hashes all that the ranks of one launch have in common, and that another launch may not.
fn launch_id(found: &LaunchedRank, variables: Variables) -> u64 {
    let names = found.launcher.identity.iter().chain(&BATCH_IDENTITY);
    let mut words = Vec::from_iter(names.filter_map(|name| variables(name)));
    // Where ids repeat, a launch of another size must not take an earlier one's ranks for its own.
    words.extend(found.size.map(|size| size.to_string()));
    words.extend(match found.launcher.kind {
        LauncherKind::Pmi => variables("I_MPI_HYDRA_UUID")
            .or_else(hydra_address)
            .or_else(|| variables("SLURM_STEP_ID")),
        // Each node has a folder of its own, so that can only name a launch on one node.
        LauncherKind::PyTorch if variables("GROUP_WORLD_SIZE").as_deref() == Some("1") => {
            torchrun_folders(variables).map(|folders| folders.launch.display().to_string())
        }
        _ => None,
    });
    hash(&words)
}

/// The address of Hydra, MPICH's launcher. That puts no id into the environment, but its proxy
/// above each rank has the address among its arguments.
fn hydra_address() -> Option<String> {
    proc::ancestry().find_map(|pid| {
        let (_, arguments) = proc::command(pid)?;
        let flag = arguments.iter().position(|word| word == "--control-port")?;
        arguments.get(flag + 1).cloned()
    })
}

fn hash(words: &[String]) -> u64 {
    let mut values = Vec::new();
    for word in words {
        values.extend(word.bytes().map(u64::from));
        values.push(0);
    }
    fingerprint(&values)
}

fn own_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn own_count(name: &str) -> u32 {
    own_variable(name)
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
}

fn torchrun_folders(variables: Variables) -> Option<LogFolders> {
    LogFolders::around(&variables("TORCHELASTIC_ERROR_FILE")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const POD: &str = "MASTER_ADDR=head MASTER_PORT=29500 RANK=1 WORLD_SIZE=4";
    const SRUN: &str = "SLURM_JOB_ID=81 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_NTASKS=4";

    /// The job of a process that has the variables `base`, with those in `changes` put over them.
    fn job(base: &str, changes: &str) -> Job {
        let value_of = |name: &str| {
            let mut pairs = changes.split(' ').chain(base.split(' '));
            pairs.find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into()))
        };
        Job::from_variables(&value_of).unwrap()
    }

    #[test]
    fn ranks_share_an_id_that_no_other_step_job_or_requeue_has() {
        let id = job(SRUN, "").id;
        assert_eq!(job(SRUN, "SLURM_PROCID=3").id, id);
        for change in [
            "SLURM_STEP_ID=1",
            "SLURM_JOB_ID=82",
            "SLURM_RESTART_COUNT=1",
            "SLURM_NTASKS=2",
        ] {
            assert_ne!(job(SRUN, change).id, id, "{change}");
        }
    }

    #[test]
    fn pytorchs_variables_alone_do_not_prove_a_launch() {
        assert_eq!(job(POD, "").launched_size(), None);
        assert_eq!(
            job(POD, "TORCHELASTIC_RUN_ID=none").launched_size(),
            Some(4)
        );
        assert_eq!(job(POD, SRUN).launched_size(), Some(4));
    }

    #[test]
    fn torchruns_folder_tells_launches_apart_only_on_a_single_node() {
        let id = |nodes: u32, folder: &str| {
            let file = format!("TORCHELASTIC_ERROR_FILE=/tmp/{folder}/attempt_0/1/error.json");
            job(POD, &format!("GROUP_WORLD_SIZE={nodes} {file}")).id
        };
        assert_ne!(id(1, "a"), id(1, "b"));
        assert_eq!(id(2, "a"), id(2, "b"));
    }

    #[test]
    fn the_chosen_ranks_change_only_an_id_that_may_repeat() {
        let chosen: RankSet = "0-1".parse().unwrap();
        assert_ne!(job(POD, "").recording(Some(&chosen)).id, job(POD, "").id);
        assert_eq!(job(SRUN, "").recording(Some(&chosen)).id, job(SRUN, "").id);
    }
}
