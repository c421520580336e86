//! The parallel job that a process is a rank of, as its launcher tells through the environment.

use std::time::Instant;

use kymo_store::{RankSet, fingerprint};

use crate::job::torchrun::{self, LogFolders};
use kymo_linux::proc;

/// The launchers that need more than their variables' names.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    PyTorch,
    Flux,
    Pmi,
    Slurm,
    Other,
}

/// The variables of one launcher.
struct Launcher {
    kind: Kind,
    /// A variable that is set only inside a launch.
    sign: &'static str,
    rank: &'static str,
    /// The first of these that is set has the number of ranks.
    size: &'static [&'static str],
    /// The variables that tell its launches apart, and are the same on all ranks.
    identity: &'static [&'static str],
}

/// The known launchers, the innermost first: `srun` may start `torchrun`, and `mpirun` may use `srun`.
const LAUNCHERS: [Launcher; 8] = [
    Launcher {
        kind: Kind::PyTorch,
        sign: "MASTER_PORT",
        rank: "RANK",
        size: &["WORLD_SIZE"],
        identity: &["TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"],
    },
    Launcher {
        kind: Kind::Other,
        sign: "OMPI_COMM_WORLD_SIZE",
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        identity: &["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"],
    },
    // MVAPICH's mpirun_rsh. Its variables for the rank say nothing of which launcher has set them.
    Launcher {
        kind: Kind::Other,
        sign: "MPIRUN_ID",
        rank: "MV2_COMM_WORLD_RANK",
        size: &["MV2_COMM_WORLD_SIZE"],
        identity: &["MPIRUN_ID"],
    },
    Launcher {
        kind: Kind::Flux,
        sign: "FLUX_JOB_SIZE",
        rank: "FLUX_TASK_RANK",
        size: &["FLUX_JOB_SIZE"],
        identity: &["FLUX_JOB_ID", "FLUX_JOB_ID_PATH"],
    },
    // Hydra, as in MPICH and Intel MPI, and the PMI of Slurm and of PALS.
    Launcher {
        kind: Kind::Pmi,
        sign: "PMI_SIZE",
        rank: "PMI_RANK",
        size: &["PMI_SIZE"],
        identity: &["PMI_JOBID", "PMI_KVSNAME", "PALS_APID"],
    },
    Launcher {
        kind: Kind::Slurm,
        sign: "SLURM_STEP_ID",
        rank: "SLURM_PROCID",
        size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
        identity: &["SLURM_STEP_ID"],
    },
    // PALS itself does not say how many ranks there are.
    Launcher {
        kind: Kind::Other,
        sign: "PALS_RANKID",
        rank: "PALS_RANKID",
        size: &["PMIX_SIZE"],
        identity: &["PALS_APID"],
    },
    Launcher {
        kind: Kind::Other,
        sign: "PMIX_NAMESPACE",
        rank: "PMIX_RANK",
        size: &["PMIX_SIZE"],
        identity: &["PMIX_NAMESPACE"],
    },
];
/// Slurm's steps from this one on are the shell of `salloc` or `sbatch`, which has the allocation's
/// number of tasks and is alone.
const FIRST_RESERVED_STEP: u32 = 0xffff_fff0;
const BATCH_IDENTITY: [&str; 2] = ["SLURM_JOB_ID", "SLURM_RESTART_COUNT"];

/// This process's place in a launch.
#[derive(Clone, Copy)]
pub struct Job {
    /// The launch's id, which is the same on all ranks.
    pub id: u64,
    /// This process's rank, from zero.
    pub rank: u32,
    /// How many ranks there are, if the launcher says.
    pub size: Option<u32>,
    /// False if only PyTorch's general variables say so. Every shell in a training pod has those,
    /// so the other ranks may never run this command.
    pub is_launched: bool,
    /// Whether the next launch may have the same id, as with PyTorch's fixed address and port.
    id_may_repeat: bool,
}

fn own(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// The innermost launcher of a process, and the place that it has given.
struct Found {
    launcher: &'static Launcher,
    rank: u32,
    size: Option<u32>,
}

fn find_launcher(variable: impl Fn(&str) -> Option<String>) -> Option<Found> {
    let number = |name: &str| variable(name)?.trim().parse::<u32>().ok();
    LAUNCHERS.iter().find_map(|launcher| {
        let size = launcher.size.iter().find_map(|name| number(name));
        let has_launched = match launcher.kind {
            Kind::Slurm => number(launcher.sign).is_some_and(|step| step < FIRST_RESERVED_STEP),
            // Flux sets PMI's variables too. If those differ, they are from a launcher inside its job.
            Kind::Flux => {
                size.is_some() && number("PMI_SIZE").is_none_or(|ranks| Some(ranks) == size)
            }
            _ => variable(launcher.sign).is_some(),
        };
        Some(Found {
            launcher,
            rank: number(launcher.rank).filter(|_| has_launched)?,
            size,
        })
    })
}

/// The rank of a process that has these `NAME=value`, and the number of ranks.
pub fn place_of(variables: &[String]) -> Option<(u32, Option<u32>)> {
    let value = |name: &str| {
        variables
            .iter()
            .find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.into()))
    };
    find_launcher(value).map(|found| (found.rank, found.size))
}

/// MPICH's launcher puts no id into the environment, but each of its proxies has its address.
fn hydra_address() -> Option<String> {
    proc::ancestry().find_map(|pid| {
        proc::command(pid)?
            .1
            .into_iter()
            .skip_while(|it| it != "--control-port")
            .nth(1)
    })
}

fn hash<'a>(texts: impl IntoIterator<Item = &'a str>) -> u64 {
    fingerprint(&Vec::from_iter(
        texts
            .into_iter()
            .flat_map(|it| it.bytes().chain([0]))
            .map(u64::from),
    ))
}

impl Job {
    /// This process's place, or `None` outside a launch.
    pub fn find() -> Option<Self> {
        let Found {
            launcher,
            rank,
            size,
        } = find_launcher(own)?;
        let names = launcher.identity.iter().chain(&BATCH_IDENTITY);
        let mut words = Vec::from_iter(names.filter_map(|name| own(name)));
        // Where ids repeat, a launch of another size must not take an earlier one's ranks for its own.
        words.extend(size.map(|size| size.to_string()));
        words.extend(match launcher.kind {
            Kind::Pmi => own("I_MPI_HYDRA_UUID")
                .or_else(hydra_address)
                .or_else(|| own("SLURM_STEP_ID")),
            // Each node has a folder of its own, so that can only name a launch on one node.
            Kind::PyTorch if own("GROUP_WORLD_SIZE").as_deref() == Some("1") => {
                torchrun_folders().map(|folders| folders.launch.display().to_string())
            }
            _ => None,
        });
        let others = |name: &str| own(name).filter(|_| name != "MASTER_PORT");
        Some(Self {
            id: hash(words.iter().map(String::as_str)),
            rank,
            size,
            is_launched: own("TORCHELASTIC_RUN_ID").is_some() || find_launcher(others).is_some(),
            id_may_repeat: launcher.kind == Kind::PyTorch,
        })
    }

    /// This launch as one that records only the `chosen` ranks. Where ids repeat, that tells it from
    /// an earlier launch that recorded others, and has left no part for these to find.
    pub fn recording(self, chosen: Option<&RankSet>) -> Self {
        match chosen.filter(|_| self.id_may_repeat) {
            Some(chosen) => Self {
                id: fingerprint(&[self.id, hash([&*format!("{chosen:?}")])]),
                ..self
            },
            None => self,
        }
    }

    /// A time before any rank of this launch started, if its id may repeat and that time is known.
    pub(crate) fn earliest_start(self) -> Option<Instant> {
        // `kymo run -- torchrun` lacks this variable, and its nodes do not wait for each other.
        own("TORCHELASTIC_RUN_ID").filter(|_| self.id_may_repeat)?;
        torchrun::start_time()
    }

    /// This launch, as another of its ranks sees it.
    pub fn as_rank(self, rank: u32) -> Self {
        Self { rank, ..self }
    }

    /// What `%step%` stands for.
    pub fn step() -> String {
        own("SLURM_STEP_ID").unwrap_or_else(|| "0".into())
    }

    /// What `%job%` stands for.
    pub fn name(job: Option<Self>) -> String {
        own("SLURM_JOB_ID").unwrap_or_else(|| {
            job.map_or(std::process::id().to_string(), |it| {
                format!("{:08x}", it.id as u32)
            })
        })
    }

    /// How often Slurm has requeued the job.
    pub fn requeues() -> u32 {
        own_count("SLURM_RESTART_COUNT")
    }

    /// How often torchrun has restarted its workers. All its nodes get the same number.
    pub fn worker_restarts() -> u32 {
        let failures = own_count("TORCHELASTIC_RESTART_COUNT");
        torchrun_folders().map_or(failures, |folders| folders.count_restarts(failures))
    }
}

fn own_count(name: &str) -> u32 {
    own(name).and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn torchrun_folders() -> Option<LogFolders> {
    LogFolders::around(&own("TORCHELASTIC_ERROR_FILE")?)
}

#[cfg(test)]
mod tests {
    use kymo_abi::handshake::RANK_VARIABLES;

    #[test]
    fn the_agent_sends_every_launchers_variables() {
        for launcher in &super::LAUNCHERS {
            for name in [launcher.sign, launcher.rank].iter().chain(launcher.size) {
                assert!(RANK_VARIABLES.contains(name), "{name}");
            }
        }
    }
}
