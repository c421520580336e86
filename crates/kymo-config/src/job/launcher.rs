//! Finds a process's rank in the variables that its launcher (`mpirun`, `srun`, `torchrun`...) has
//! set.

/// Gives the value of an environment variable, of this process or of another.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The launchers that need more than the names of their variables.
#[derive(Clone, Copy, PartialEq)]
pub enum LauncherKind {
    PyTorch,
    Flux,
    Pmi,
    Slurm,
    Other,
}

/// The names of the variables that one launcher sets.
pub struct Launcher {
    pub kind: LauncherKind,
    /// A variable that is set only inside a launch.
    marker: &'static str,
    rank: &'static str,
    /// The first of these variables that is set has the number of ranks.
    size: &'static [&'static str],
    /// The variables that tell launches apart, and are the same on all ranks.
    pub identity: &'static [&'static str],
}

/// The known launchers, the innermost first: `srun` may start `torchrun`, and `mpirun` may use
/// `srun`.
const LAUNCHERS: [Launcher; 8] = [
    Launcher {
        kind: LauncherKind::PyTorch,
        marker: "MASTER_PORT",
        rank: "RANK",
        size: &["WORLD_SIZE"],
        identity: &["TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"],
    },
    Launcher {
        kind: LauncherKind::Other,
        marker: "OMPI_COMM_WORLD_SIZE",
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        identity: &["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"],
    },
    // MVAPICH's mpirun_rsh. Its variables for the rank say nothing of which launcher has set them.
    Launcher {
        kind: LauncherKind::Other,
        marker: "MPIRUN_ID",
        rank: "MV2_COMM_WORLD_RANK",
        size: &["MV2_COMM_WORLD_SIZE"],
        identity: &["MPIRUN_ID"],
    },
    Launcher {
        kind: LauncherKind::Flux,
        marker: "FLUX_JOB_SIZE",
        rank: "FLUX_TASK_RANK",
        size: &["FLUX_JOB_SIZE"],
        identity: &["FLUX_JOB_ID", "FLUX_JOB_ID_PATH"],
    },
    // Hydra, as in MPICH and Intel MPI, and the PMI of Slurm and of PALS.
    Launcher {
        kind: LauncherKind::Pmi,
        marker: "PMI_SIZE",
        rank: "PMI_RANK",
        size: &["PMI_SIZE"],
        identity: &["PMI_JOBID", "PMI_KVSNAME", "PALS_APID"],
    },
    Launcher {
        kind: LauncherKind::Slurm,
        marker: "SLURM_STEP_ID",
        rank: "SLURM_PROCID",
        size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
        identity: &["SLURM_STEP_ID"],
    },
    // PALS itself does not say how many ranks there are.
    Launcher {
        kind: LauncherKind::Other,
        marker: "PALS_RANKID",
        rank: "PALS_RANKID",
        size: &["PMIX_SIZE"],
        identity: &["PALS_APID"],
    },
    Launcher {
        kind: LauncherKind::Other,
        marker: "PMIX_NAMESPACE",
        rank: "PMIX_RANK",
        size: &["PMIX_SIZE"],
        identity: &["PMIX_NAMESPACE"],
    },
];
/// Slurm's steps from this one on are the shell of `salloc` or `sbatch`, which has the allocation's
/// number of tasks and is alone.
const FIRST_RESERVED_STEP: u32 = 0xffff_fff0;

/// The innermost launcher of a process, and the rank that it has given.
pub struct LaunchedRank {
    pub launcher: &'static Launcher,
    pub rank: u32,
    /// The number of ranks, if the launcher says.
    pub size: Option<u32>,
}

/// Finds the rank of the process that has `variables`. `None` outside a launch.
pub fn find_rank(variables: Variables) -> Option<LaunchedRank> {
    let number = |name: &str| variables(name)?.trim().parse::<u32>().ok();
    for launcher in &LAUNCHERS {
        let size = launcher.size.iter().find_map(|name| number(name));
        let has_launched = match launcher.kind {
            LauncherKind::Slurm => {
                number(launcher.marker).is_some_and(|step| step < FIRST_RESERVED_STEP)
            }
            // Flux sets PMI's variables too. If those differ, they are from a launcher inside its
            // job.
            LauncherKind::Flux => {
                size.is_some() && number("PMI_SIZE").is_none_or(|ranks| Some(ranks) == size)
            }
            _ => variables(launcher.marker).is_some(),
        };
        if has_launched && let Some(rank) = number(launcher.rank) {
            return Some(LaunchedRank {
                launcher,
                rank,
                size,
            });
        }
    }
    None
}

/// The rank of another process, and the number of ranks if that is known. `variables` are that
/// process's, each as `NAME=value`.
pub fn rank_and_size(variables: &[String]) -> Option<(u32, Option<u32>)> {
    let value_of = |name: &str| {
        let mut pairs = variables.iter().filter_map(|pair| pair.split_once('='));
        pairs
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value.into())
    };
    find_rank(&value_of).map(|found| (found.rank, found.size))
}

#[cfg(test)]
mod tests {
    use kymo_abi::handshake::RANK_VARIABLES;

    use super::*;

    fn place(variables: &str) -> Option<(u32, Option<u32>)> {
        rank_and_size(&Vec::from_iter(variables.split(' ').map(String::from)))
    }

    #[test]
    fn the_agent_sends_every_launchers_variables() {
        for launcher in &LAUNCHERS {
            for name in [launcher.marker, launcher.rank].iter().chain(launcher.size) {
                assert!(RANK_VARIABLES.contains(name), "{name}");
            }
        }
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        let srun = "SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_NTASKS=2";
        assert_eq!(place(srun), Some((1, Some(2))));
        let torchrun = format!("{srun} MASTER_PORT=29500 RANK=11 WORLD_SIZE=16");
        assert_eq!(place(&torchrun), Some((11, Some(16))));
    }

    #[test]
    fn the_shell_of_a_slurm_allocation_is_no_rank() {
        assert_eq!(
            place("SLURM_STEP_ID=4294967290 SLURM_PROCID=0 SLURM_NTASKS=8"),
            None
        );
        assert_eq!(place("SLURM_PROCID=0 SLURM_NTASKS=8"), None);
    }

    #[test]
    fn the_size_of_a_slurm_step_wins_over_that_of_its_allocation() {
        let variables = "SLURM_STEP_ID=3 SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=2";
        assert_eq!(place(variables), Some((0, Some(2))));
    }

    #[test]
    fn a_launcher_inside_flux_is_told_by_its_other_size() {
        let flux = "FLUX_JOB_SIZE=2 FLUX_TASK_RANK=1";
        assert_eq!(
            place(&format!("{flux} PMI_SIZE=2 PMI_RANK=0")),
            Some((1, Some(2)))
        );
        assert_eq!(
            place(&format!("{flux} PMI_SIZE=8 PMI_RANK=5")),
            Some((5, Some(8)))
        );
    }

    #[test]
    fn a_rank_needs_its_launchers_marker_but_no_size() {
        assert_eq!(place("RANK=3 WORLD_SIZE=4"), None);
        assert_eq!(place("PALS_RANKID=3"), Some((3, None)));
    }
}
