//! The finding that ranks spend their time on many small messages. Its cost is the gain of a replay
//! in which those take no time, as one large message would take about as long as one of them.

use kymo_store::Nanos;

use crate::model::blame::Culprit;
use crate::model::scope::Scope;
use crate::stacks::wait_class::WaitClass;
use crate::waits::graph::Wait;
use crate::waits::replay::Treatment;

/// Below this size, a message's time is mostly the latency on any network.
const SMALL_BYTES: u32 = 4096;
/// A slower call has waited for something, whatever its size is.
const MAX_LATENCY: Nanos = Nanos::from_micros(100);

/// Many small messages.
#[derive(Debug)]
pub struct SmallMessages {
    /// How many calls a rank makes on average that move a small message.
    pub calls: u64,
    /// Their mean size.
    pub mean_bytes: u64,
    pub(super) cost_ns: f64,
    pub(super) culprit: Option<Culprit>,
}

fn is_small(wait: &Wait) -> bool {
    let transfer = wait.time.length() - wait.lateness().length();
    wait.class == WaitClass::Peer
        && wait.call.is_some()
        && wait.bytes < SMALL_BYTES
        && transfer < MAX_LATENCY
}

impl SmallMessages {
    /// Looks for small messages, if their calls add up to `min_ns`.
    pub(super) fn find(scope: &Scope, min_ns: f64) -> Option<Self> {
        let (mut calls, mut bytes, mut time) = (0u64, 0u64, Nanos::ZERO);
        let mut ranks = std::collections::BTreeSet::new();
        for (graph, part) in scope.graphs() {
            for track in &graph.tracks {
                for wait in track
                    .waits
                    .iter()
                    .filter(|wait| is_small(wait) && part.contains(wait.time.from))
                {
                    calls += u64::from(wait.bytes > 0);
                    bytes += u64::from(wait.bytes);
                    time += wait.time.length();
                    ranks.insert(track.actor.rank(scope.model.run));
                }
            }
        }
        if calls == 0 || time.as_f64() * scope.scale < min_ns {
            return None;
        }
        let sites = &scope.model.summary.stacks.sites;
        let in_calls = scope.running_blame(|_, site| site.wait == Some(WaitClass::Peer));
        Some(Self {
            calls: (calls as f64 * scope.scale) as u64 / ranks.len() as u64,
            mean_bytes: bytes / calls,
            cost_ns: scope.gain_of_waits(&|_, _, wait| match is_small(wait) {
                true => Treatment::FreeTransfer,
                false => Treatment::Keep,
            }),
            culprit: in_calls.culprit(sites),
        })
    }
}
