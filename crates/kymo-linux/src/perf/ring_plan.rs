//! Decides how large the ring buffer is in which the kernel leaves each CPU's perf records.
//!
//! Rings are locked in memory, and each rank of a job has one on every CPU, because its program may
//! move to any of them. So a node's ranks share one budget if there are many, and a rank spends its
//! part on the CPUs that it is bound to.

use rustix::process::{Resource, getrlimit};

use super::ring::PAGE;
use super::syscall::setting;
use crate::host;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// What one process gets for the CPUs that it may use. Locking and freeing this much takes about
/// 10 ms of each run.
const PROCESS_BYTES: usize = 32 * MIB;
/// A process on very many CPUs gets this much for each instead, which any user may lock.
const CPU_BYTES: usize = 512 * KIB;
/// Up to this many ranks, as on a node with a rank for each GPU, each get what one process would.
const UNSHARED_RANKS: usize = 8;
/// A bound process gets at least this much for each of its CPUs, up to what an unbound one would.
const BOUND_CPU_BYTES: usize = 2304 * KIB;
/// What a rank gets however many share the node. It is well inside the usual `ulimit -l` of 8 MiB.
const RANK_BYTES: usize = 4608 * KIB;
/// Sharing never makes the ring of a usable CPU smaller than this, as stacks would be cut short.
const SHARED_RING_BYTES: usize = 128 * KIB;

/// Where launchers tell how many ranks they have started on this node.
const LOCAL_SIZE_VARIABLES: [&str; 6] = [
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",
];

/// The sizes on the usable CPUs and on the others, in order of preference.
const CHOICES: [RingSizes; 19] = [
    RingSizes::kib(4096, 256),
    RingSizes::kib(2048, 256),
    RingSizes::kib(2048, 128),
    RingSizes::kib(2048, 64),
    RingSizes::kib(1024, 64),
    RingSizes::kib(1024, 32),
    RingSizes::kib(1024, 16),
    RingSizes::kib(512, 8),
    RingSizes::kib(512, 4),
    RingSizes::kib(256, 4),
    RingSizes::kib(128, 4),
    RingSizes::kib(64, 4),
    RingSizes::kib(512, 0),
    RingSizes::kib(256, 0),
    RingSizes::kib(128, 0),
    RingSizes::kib(64, 0),
    RingSizes::kib(32, 0),
    RingSizes::kib(16, 0),
    RingSizes::kib(8, 0),
];

/// The bytes in each ring, which are a power of two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RingSizes {
    /// The size on the CPUs that the process may use when it starts.
    pub usable: usize,
    /// The size on the other CPUs. Zero if they have no ring.
    pub other: usize,
}

impl RingSizes {
    const fn kib(usable: usize, other: usize) -> Self {
        Self {
            usable: usable * KIB,
            other: other * KIB,
        }
    }
}

/// A node, as one of the processes that record on it sees it.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// The number of CPUs that the process may use.
    pub usable_cpus: usize,
    /// The number of the node's other CPUs.
    pub other_cpus: usize,
    /// The processes that record at the same time, as far as the launcher tells.
    pub ranks: usize,
    /// The limit on locked memory, or `None` if any amount of memory may be locked.
    pub lock_limit: Option<LockLimit>,
}

/// How much memory an unprivileged user may lock for perf's rings.
#[derive(Clone, Copy, Debug)]
pub struct LockLimit {
    /// `kernel.perf_event_mlock_kb` for each CPU. All of a user's processes share the sum.
    pub user_bytes_per_cpu: usize,
    /// `ulimit -l`, which each process has on top of that.
    pub process_bytes: usize,
}

impl Node {
    /// Reads the CPUs, the ranks and the limits that this process has.
    pub fn current() -> Self {
        let usable_cpus = host::usable_cpus().len();
        // Slurm lists all nodes, as in `64(x2),32`. They seldom differ much, so the first one serves.
        let leading_number = |name: &&str| {
            let value = std::env::var(name).ok()?;
            value
                .split(|letter: char| !letter.is_ascii_digit())
                .next()?
                .parse()
                .ok()
        };
        let is_limited = !rustix::process::geteuid().is_root();
        let process_bytes = getrlimit(Resource::Memlock).current.filter(|_| is_limited);
        Self {
            usable_cpus,
            other_cpus: host::online_cpus().len().saturating_sub(usable_cpus),
            ranks: LOCAL_SIZE_VARIABLES
                .iter()
                .find_map(leading_number)
                .unwrap_or(1),
            lock_limit: process_bytes.map(|bytes| LockLimit {
                user_bytes_per_cpu: setting("mlock_kb").unwrap_or(0) as usize * KIB,
                process_bytes: bytes as usize,
            }),
        }
    }

    /// The ranks that share the node. A bound process is taken for one of as many as fill it.
    fn sharing_ranks(&self) -> usize {
        self.ranks.max(self.cpus() / self.usable_cpus.max(1)).max(1)
    }

    fn cpus(&self) -> usize {
        self.usable_cpus + self.other_cpus
    }

    /// The memory that one process locks for rings of these sizes. Each ring has a page of positions.
    pub fn locked_bytes(&self, sizes: RingSizes) -> usize {
        let other = if sizes.other > 0 {
            sizes.other + PAGE
        } else {
            0
        };
        self.usable_cpus * (sizes.usable + PAGE) + self.other_cpus * other
    }

    /// The sizes that this process should have.
    pub fn plan(&self) -> RingSizes {
        let wanted = self.wanted_bytes();
        let budget = self
            .lockable_bytes()
            .map_or(wanted, |lockable| lockable.min(wanted));
        self.best_within(budget)
            .unwrap_or(CHOICES[CHOICES.len() - 1])
    }

    /// The sizes to try when the kernel has refused to lock `refused`.
    pub fn fallback(&self, refused: RingSizes) -> Option<RingSizes> {
        self.best_within(self.locked_bytes(refused) - 1)
    }

    /// What `kymo doctor` says of the memory that a node with a rank on each CPU will lock, or else
    /// of the limit that would make their rings smaller.
    pub fn check_lock_limit(&self) -> Result<String, String> {
        let ranks = self.cpus();
        let full = Self {
            usable_cpus: 1,
            other_cpus: ranks - 1,
            ranks,
            ..*self
        };
        let wanted = Self {
            lock_limit: None,
            ..full
        }
        .plan();
        let rank_kib = full.locked_bytes(wanted) / KIB;
        let need = format!(
            "{ranks} bound ranks lock {} MiB together",
            (ranks * rank_kib).div_ceil(KIB)
        );
        if full.plan() == wanted {
            return Ok(need);
        }
        Err(format!(
            "{need}. Under this limit their rings are smaller, so that deep stacks may be \
             truncated. Raise ulimit -l to {rank_kib}"
        ))
    }

    fn best_within(&self, budget: usize) -> Option<RingSizes> {
        CHOICES
            .into_iter()
            .find(|sizes| self.locked_bytes(*sizes) <= budget)
    }

    /// The memory that this process should lock if there is no limit: its share of what one process
    /// alone would get, by ranks or by CPUs, whichever is less.
    fn wanted_bytes(&self) -> usize {
        let cpus = self.cpus();
        let alone = PROCESS_BYTES.max(cpus * CPU_BYTES) + cpus * PAGE;
        let least = self.locked_bytes(RingSizes {
            usable: SHARED_RING_BYTES,
            other: PAGE,
        });
        let share_by_ranks = alone * UNSHARED_RANKS / self.ranks.max(UNSHARED_RANKS);
        let share_by_cpus =
            (alone * self.usable_cpus / cpus.max(1)).max(self.usable_cpus * BOUND_CPU_BYTES);
        share_by_ranks.min(share_by_cpus).max(RANK_BYTES).max(least)
    }

    /// What each rank can lock if all take the same.
    fn lockable_bytes(&self) -> Option<usize> {
        let limit = self.lock_limit?;
        let user_bytes = limit.user_bytes_per_cpu * self.cpus();
        Some(
            limit
                .process_bytes
                .saturating_add(user_bytes / self.sharing_ranks()),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(usable_cpus: usize, cpus: usize, ranks: usize, ulimit: Option<usize>) -> Node {
        let lock_limit = ulimit.map(|process_bytes| LockLimit {
            user_bytes_per_cpu: 516 * KIB,
            process_bytes,
        });
        Node {
            usable_cpus,
            other_cpus: cpus - usable_cpus,
            ranks,
            lock_limit,
        }
    }

    #[test]
    fn bound_ranks_on_a_large_node_stay_within_600_mib_and_keep_their_stacks() {
        // A launcher may bind ranks without saying how many there are.
        for (usable_cpus, told_ranks) in [(2, 128), (1, 128), (2, 1)] {
            for ulimit in [None, Some(8 * MIB)] {
                let node = node(usable_cpus, 256, told_ranks, ulimit);
                let sizes = node.plan();
                assert!(128 * node.locked_bytes(sizes) <= 600 * MIB, "{sizes:?}");
                assert!(sizes.usable >= 512 * KIB && sizes.other > 0, "{sizes:?}");
            }
        }
    }

    #[test]
    fn all_ranks_can_lock_their_rings_however_they_are_bound() {
        for (cpus, ranks) in [(256, 128), (256, 256), (768, 384), (224, 8), (16, 16)] {
            for usable_cpus in [1, cpus / ranks, cpus / 2, cpus] {
                let node = node(usable_cpus, cpus, ranks, Some(8 * MIB));
                let beyond_ulimit = node.locked_bytes(node.plan()).saturating_sub(8 * MIB);
                assert!(ranks * beyond_ulimit <= cpus * 516 * KIB, "{node:?}");
            }
        }
    }

    #[test]
    fn under_a_tiny_ulimit_a_rank_has_rings_only_on_its_own_cpus() {
        let node = node(2, 256, 128, Some(64 * KIB));
        let sizes = node.plan();
        assert!(128 * node.locked_bytes(sizes) <= 256 * 516 * KIB + 128 * 64 * KIB);
        assert_eq!(
            sizes,
            RingSizes {
                usable: 512 * KIB,
                other: 0
            }
        );
    }

    #[test]
    fn the_doctor_names_a_limit_that_is_enough() {
        let refusal = node(256, 256, 1, Some(64 * KIB))
            .check_lock_limit()
            .unwrap_err();
        let advised_kib: usize = refusal.rsplit(' ').next().unwrap().parse().unwrap();
        assert!(
            node(256, 256, 1, Some(advised_kib * KIB))
                .check_lock_limit()
                .is_ok()
        );
    }

    #[test]
    fn one_process_or_a_few_unbound_ranks_get_large_rings() {
        for (cpus, bytes) in [(2, 4 * MIB), (8, 4 * MIB), (16, 2 * MIB), (256, 512 * KIB)] {
            assert_eq!(node(cpus, cpus, 1, None).plan().usable, bytes);
            assert_eq!(node(cpus, cpus, 8, None).plan().usable, bytes);
        }
    }
}
