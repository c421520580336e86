//! The keys of `kymo report --json` that say how well the ranks of a job work together. They cover
//! the steady steps, or else the job from `MPI_Init` to `MPI_Finalize`.

use kymo_analysis::{Diagnosis, Summary};
use kymo_store::Run;
use schemars::JsonSchema;
use serde::Serialize;

use super::parallel::host_of;

#[derive(Serialize, JsonSchema)]
pub struct Teamwork<'a> {
    efficiency: Option<Efficiency>,
    /// How each rank spends its time.
    rank_times: Vec<RankTimes<'a>>,
    /// Where ranks wait for late ones.
    late_calls: Vec<LateCall<'a>>,
    /// The skew and the transfer of each kind of collective.
    collective_times: Vec<CollectiveTimes<'a>>,
    /// The messages of MPI and OpenSHMEM in the whole run, by size.
    message_sizes: Vec<MessageSize>,
}

/// The efficiencies of the POP model, from 0 to 1.
#[derive(Serialize, JsonSchema)]
pub struct Efficiency {
    /// The product of `load_balance` and `communication`.
    parallel: f64,
    load_balance: f64,
    /// The product of `serialisation` and `transfer`.
    communication: f64,
    serialisation: f64,
    transfer: f64,
}

impl From<kymo_analysis::Efficiency> for Efficiency {
    fn from(own: kymo_analysis::Efficiency) -> Self {
        Self {
            parallel: own.parallel,
            load_balance: own.load_balance,
            communication: own.communication,
            serialisation: own.serialisation,
            transfer: own.transfer,
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct RankTimes<'a> {
    rank: u32,
    host: Option<&'a str>,
    compute_ns: u64,
    communication_ns: u64,
    /// The part of the communication in which another rank was late.
    waiting_ns: u64,
    io_ns: u64,
}

#[derive(Serialize, JsonSchema)]
struct LateCall<'a> {
    call: &'a str,
    /// Whether the call is a collective. If not, it waits for a message.
    collective: bool,
    function: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
    /// What a rank loses there on average.
    mean_ns: u64,
}

#[derive(Serialize, JsonSchema)]
struct CollectiveTimes<'a> {
    name: &'a str,
    calls: u64,
    /// The time from a rank's arrival to that of the last, as a mean over the ranks.
    skew_ns: u64,
    /// The time from the last arrival until the last rank left.
    transfer_ns: u64,
    bytes: u64,
    bus_bytes_per_second: f64,
}

#[derive(Serialize, JsonSchema)]
struct MessageSize {
    /// The messages are larger than half of this, and at most this large.
    up_to_bytes: u64,
    messages: u64,
    bytes: u64,
}

impl<'a> Teamwork<'a> {
    pub fn of(run: &'a Run, summary: &Summary, diagnosis: &Diagnosis) -> Self {
        let ranks = diagnosis.ranks.as_ref();
        let splits = ranks.iter().flat_map(|ranks| &ranks.splits);
        let rank_times = splits.map(|split| RankTimes {
            rank: split.rank,
            host: host_of(split.rank, run),
            compute_ns: split.compute_ns,
            communication_ns: split.communication_ns,
            waiting_ns: split.waiting_ns,
            io_ns: split.io_ns,
        });
        let late_calls = ranks.iter().flat_map(|ranks| &ranks.late_calls);
        let late_calls = late_calls.map(|late| LateCall {
            call: run.text(late.call),
            collective: late.is_collective,
            function: late.line.map(|at| run.plain(at.function)),
            file: late.line.and_then(|at| at.file).map(|file| run.text(file)),
            line: late.line.map(|at| at.line).filter(|line| *line > 0),
            mean_ns: late.mean_ns,
        });
        let collectives = ranks.iter().flat_map(|ranks| &ranks.collectives);
        let collective_times = collectives.map(|times| CollectiveTimes {
            name: times.name.text(run),
            calls: times.calls,
            skew_ns: times.skew_ns,
            transfer_ns: times.transfer_ns,
            bytes: times.bytes,
            bus_bytes_per_second: times.bus_bytes_per_second,
        });
        let sizes = summary.message_sizes().iter();
        let message_sizes = sizes.map(|(&up_to_bytes, traffic)| MessageSize {
            up_to_bytes,
            messages: traffic.calls,
            bytes: traffic.bytes,
        });
        Self {
            efficiency: ranks.map(|ranks| ranks.efficiency.into()),
            rank_times: rank_times.collect(),
            late_calls: late_calls.collect(),
            collective_times: collective_times.collect(),
            message_sizes: message_sizes.collect(),
        }
    }
}
