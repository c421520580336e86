//! Finds how much of each long region (a traced call of 10 µs or more) was spent in its long callees.
//!
//! `kymo diff` judges noise by how much a function's own time varies between its calls, so it needs
//! that time for each call. Only long regions come here, and the loop over short ones pays nothing.

use kymo_store::Nanos;

use super::call_tree::NodeId;

/// The long regions that have ended directly inside one open region.
struct Siblings {
    /// The call path of the open region.
    caller: NodeId,
    first_start: Nanos,
    total: Nanos,
}

/// A stack for one thread, with an entry for each open region that has had long callees.
#[derive(Default)]
pub struct LongCallees(Vec<Siblings>);

impl LongCallees {
    /// Notes a long region that has ended under the path `caller`, and returns its time without its
    /// long callees. The levels of a direct recursion share a path, so their callees may be mixed up.
    pub fn exit(&mut self, caller: NodeId, start: Nanos, duration: Nanos) -> Nanos {
        let mut own = duration;
        // Whatever began after this region did, and has already ended, lay inside it.
        while let Some(callees) = self.0.pop_if(|callees| callees.first_start >= start) {
            own = own.saturating_sub(callees.total);
        }
        match self.0.last_mut() {
            Some(siblings) if siblings.caller == caller => siblings.total += duration,
            _ => self.0.push(Siblings {
                caller,
                first_start: start,
                total: duration,
            }),
        }
        own
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_instance_loses_only_its_own_callees_and_siblings_take_no_room() {
        let mut callees = LongCallees::default();
        for start in [0, 100, 200] {
            assert_eq!(callees.exit(2, Nanos(start + 5), Nanos(10)), Nanos(10));
            assert_eq!(callees.exit(2, Nanos(start + 20), Nanos(30)), Nanos(30));
            assert_eq!(callees.exit(1, Nanos(start), Nanos(90)), Nanos(50));
            assert_eq!(callees.0.len(), 1);
        }
        assert_eq!(callees.exit(0, Nanos(0), Nanos(300)), Nanos(30));
    }
}
