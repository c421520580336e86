//! Splits the time of each kind of collective into its *skew*, in which ranks wait for the last to
//! arrive, and its *transfer*, which is all that a faster network could shorten.

use std::collections::BTreeMap;

use kymo_store::Run;

use crate::model::scope::Scope;
use crate::waits::graph::CollectiveName;

/// The sums of one kind of collective.
#[derive(Clone, Copy, Debug)]
pub struct CollectiveTimes {
    /// Which collective it is.
    pub name: CollectiveName,
    /// How often it was called.
    pub calls: u64,
    /// The time from a rank's arrival to that of the last, as a mean over the ranks.
    pub skew_ns: u64,
    /// The time from the last arrival until the last rank left.
    pub transfer_ns: u64,
    /// The size that a rank brought.
    pub bytes: u64,
    /// The bus bandwidth of the transfers in bytes a second, as nccl-tests defines it.
    pub bus_bytes_per_second: f64,
}

impl CollectiveName {
    /// The name of the call or of the operation.
    pub fn text(self, run: &Run) -> &str {
        match self {
            Self::Call(name) => run.text(name),
            Self::Gpu(operation) => operation.name(),
        }
    }
}

/// How many bytes cross a rank's link for each byte of its own message, in the best algorithm.
fn bus_factor(name: &str, ranks: f64) -> f64 {
    let name = name.to_lowercase().replace('_', "");
    let others = ranks - 1.0;
    if name.contains("allreduce") || name.ends_with("toall") && !name.contains("alltoall") {
        2.0 * others / ranks
    } else if name.contains("mpialltoall") || name.contains("mpireducescatter") {
        // MPI's calls count a rank's whole buffer, and NCCL's one rank's piece of it.
        others / ranks
    } else if ["gather", "scatter", "alltoall"]
        .iter()
        .any(|part| name.contains(part))
    {
        others
    } else {
        1.0
    }
}

#[derive(Default)]
struct Sums {
    calls: f64,
    skew_ns: f64,
    transfer_ns: f64,
    bytes: f64,
    bus_bytes: f64,
}

pub fn of(scope: &Scope) -> Vec<CollectiveTimes> {
    let mut by_name = BTreeMap::<CollectiveName, Sums>::new();
    for (graph, part) in scope.graphs() {
        for rendezvous in &graph.rendezvous {
            let arrivals = &rendezvous.arrivals;
            let (Some(collective), Some(last)) = (rendezvous.collective, arrivals.last()) else {
                continue;
            };
            if !part.contains(last.time) {
                continue;
            }
            let ranks = arrivals.len() as f64;
            let bytes = f64::from(collective.bytes);
            let skews = arrivals.iter().map(|one| (last.time - one.time).as_f64());
            let sums = by_name.entry(collective.name).or_default();
            sums.calls += 1.0;
            sums.skew_ns += skews.sum::<f64>() / ranks;
            sums.transfer_ns += collective.end.saturating_sub(last.time).as_f64();
            sums.bytes += bytes;
            sums.bus_bytes += bytes * bus_factor(collective.name.text(scope.model.run), ranks);
        }
    }
    let scaled = |sum: f64| (sum * scope.scale).round() as u64;
    let mut all = Vec::from_iter(by_name.into_iter().map(|(name, sums)| CollectiveTimes {
        name,
        calls: scaled(sums.calls),
        skew_ns: scaled(sums.skew_ns),
        transfer_ns: scaled(sums.transfer_ns),
        bytes: scaled(sums.bytes),
        bus_bytes_per_second: 1e9 * sums.bus_bytes / sums.transfer_ns.max(1.0),
    }));
    all.sort_by_key(|times| std::cmp::Reverse(times.skew_ns + times.transfer_ns));
    all
}

#[cfg(test)]
mod tests {
    use super::bus_factor;

    #[test]
    fn the_factors_are_those_of_nccl_tests() {
        for (name, factor) in [
            ("MPI_Allreduce", 1.5),
            ("AllReduce", 1.5),
            ("MPI_Allgather", 3.0),
            ("MPI_Alltoall", 0.75),
            ("ReduceScatter", 3.0),
            ("MPI_Bcast", 1.0),
        ] {
            assert_eq!(bus_factor(name, 4.0), factor, "{name}");
        }
    }
}
