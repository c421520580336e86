//! The parallel job that a process is a rank of, as its launcher tells through the environment.

use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use kymo_store::fingerprint;

use crate::proc;

/// The variables of one launcher.
struct Launcher {
    /// It is set only inside a launch.
    sign: &'static str,
    rank: &'static str,
    size: &'static str,
    /// They tell its launches apart.
    identity: &'static [&'static str],
}

/// The innermost first: `srun` may start `torchrun`, and `mpirun` may use `srun`.
const LAUNCHERS: [Launcher; 5] = [
    Launcher {
        sign: "MASTER_PORT",
        rank: "RANK",
        size: "WORLD_SIZE",
        identity: &[
            "TORCHELASTIC_RUN_ID",
            "TORCHELASTIC_RESTART_COUNT",
            "MASTER_ADDR",
            "MASTER_PORT",
        ],
    },
    Launcher {
        sign: "OMPI_COMM_WORLD_SIZE",
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        identity: &["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"],
    },
    Launcher {
        sign: "PMI_SIZE",
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        identity: &["PMI_JOBID", "PMI_KVSNAME"],
    },
    Launcher {
        sign: "SLURM_STEP_ID",
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        identity: &["SLURM_STEP_ID"],
    },
    Launcher {
        sign: "PMIX_NAMESPACE",
        rank: "PMIX_RANK",
        size: "PMIX_SIZE",
        identity: &["PMIX_NAMESPACE"],
    },
];
/// Such a step is the shell of `salloc` or `sbatch`, which has the allocation's number of tasks and is alone.
const FIRST_RESERVED_STEP: u32 = 0xffff_fff0;
const BATCH_IDENTITY: [&str; 2] = ["SLURM_JOB_ID", "SLURM_RESTART_COUNT"];

/// This process's place in a launch.
#[derive(Clone, Copy)]
pub struct Job {
    /// The same on all ranks.
    pub id: u64,
    /// From zero.
    pub rank: u32,
    /// How many ranks there are, if the launcher says.
    pub size: Option<u32>,
    /// False if only PyTorch's general variables say so. Every shell in a training pod has those,
    /// so the other ranks may never run this command.
    pub is_launched: bool,
}

fn own(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn launcher(
    variable: impl Fn(&str) -> Option<String>,
) -> Option<(&'static Launcher, u32, Option<u32>)> {
    let number = |name| variable(name)?.trim().parse().ok();
    LAUNCHERS.iter().find_map(|it| {
        let size = number(it.size)
            .or_else(|| number("SLURM_NTASKS").filter(|_| it.rank == "SLURM_PROCID"));
        let is_shell = it.sign == "SLURM_STEP_ID"
            && number(it.sign).is_none_or(|step| step >= FIRST_RESERVED_STEP);
        variable(it.sign).filter(|_| !is_shell).and(number(it.rank)).map(|rank| (it, rank, size))
    })
}

/// The rank of a process that has these `NAME=value`, and the number of ranks.
pub fn place_of(variables: &[String]) -> Option<(u32, Option<u32>)> {
    let value = |name: &str| {
        variables.iter().find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.into()))
    };
    launcher(value).map(|(_, rank, size)| (rank, size))
}

/// MPICH's launcher puts no id into the environment, but each of its proxies has its address.
fn hydra_address() -> Option<String> {
    let parents = std::iter::successors(Some(std::process::id()), |pid| {
        Some(proc::Stat::of(*pid)?.number(4)? as u32).filter(|it| *it > 1)
    });
    parents.take(16).find_map(|pid| {
        proc::command(pid)?.1.into_iter().skip_while(|it| it != "--control-port").nth(1)
    })
}

pub fn hash<'a>(texts: impl IntoIterator<Item = &'a str>) -> u64 {
    fingerprint(&Vec::from_iter(
        texts.into_iter().flat_map(|it| it.bytes().chain([0])).map(u64::from),
    ))
}

impl Job {
    /// `None` outside a launch.
    pub fn find() -> Option<Self> {
        let (launcher, rank, size) = launcher(own)?;
        let mut words = Vec::from_iter(
            launcher.identity.iter().chain(&BATCH_IDENTITY).filter_map(|name| own(name)),
        );
        if launcher.rank == "PMI_RANK" {
            words.extend(hydra_address().or_else(|| own("SLURM_STEP_ID")));
        }
        let others = |name: &str| own(name).filter(|_| name != "MASTER_PORT");
        let is_launched = own("TORCHELASTIC_RUN_ID").is_some() || self::launcher(others).is_some();
        Some(Self { id: hash(words.iter().map(|it| &**it)), rank, size, is_launched })
    }

    /// What `%step%` stands for.
    pub fn step() -> String {
        own("SLURM_STEP_ID").unwrap_or_else(|| "0".into())
    }

    /// What `%job%` stands for.
    pub fn name(job: Option<Self>) -> String {
        own("SLURM_JOB_ID").unwrap_or_else(|| {
            job.map_or(std::process::id().to_string(), |it| format!("{:08x}", it.id as u32))
        })
    }

    /// How often the job has been requeued or restarted.
    pub fn restarts() -> u32 {
        ["SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"]
            .into_iter()
            .filter_map(|it| own(it)?.parse::<u32>().ok())
            .fold(0, u32::saturating_add)
    }
}

/// The right to poll something that the recorders of one launch on this host share.
pub struct Claim {
    _socket: Option<OwnedFd>,
}

impl Claim {
    /// `None` if another has it.
    pub fn of(what: &str, launch: Option<u64>) -> Option<Self> {
        let Some(launch) = launch else { return Some(Self { _socket: None }) };
        let name = format!("kymo-{}-{launch:x}-{what}", rustix::process::geteuid().as_raw());
        match SocketAddr::from_abstract_name(name).and_then(|it| UnixDatagram::bind_addr(&it)) {
            Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => None,
            socket => Some(Self { _socket: socket.ok().map(Into::into) }),
        }
    }
}

#[cfg(test)]
mod tests {
    use kymo_abi::handshake::RANK_VARIABLES;

    #[test]
    fn the_agent_sends_every_launchers_variables() {
        for name in super::LAUNCHERS.iter().flat_map(|it| [it.sign, it.rank, it.size]) {
            assert!(RANK_VARIABLES.contains(&name), "{name}");
        }
    }
}
