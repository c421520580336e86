//! How much of a long region was spent in its long callees.
//!
//! The spread of a region's own time needs that for each instance. Only long regions come here, so
//! the report's loop over short ones pays nothing for it.

use crate::NodeId;

/// The long regions that have ended inside one open region.
struct Siblings {
    caller: NodeId,
    first_start: u64,
    total_ns: u64,
}

/// One thread's. It has an entry for each open region that has had long callees.
#[derive(Default)]
pub struct LongCallees(Vec<Siblings>);

impl LongCallees {
    /// Notes a long region that has ended under the path `caller`, and returns its time without its
    /// long callees. The levels of a direct recursion share a path, so their callees may be mixed up.
    pub fn exit(&mut self, caller: NodeId, start: u64, duration: u64) -> u64 {
        let mut own_ns = duration;
        while let Some(callees) = self.0.pop_if(|callees| callees.first_start >= start) {
            own_ns = own_ns.saturating_sub(callees.total_ns);
        }
        match self.0.last_mut() {
            Some(siblings) if siblings.caller == caller => siblings.total_ns += duration,
            _ => self.0.push(Siblings {
                caller,
                first_start: start,
                total_ns: duration,
            }),
        }
        own_ns
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_instance_loses_only_its_own_callees_and_siblings_take_no_room() {
        let mut callees = super::LongCallees::default();
        for start in [0, 100, 200] {
            assert_eq!(callees.exit(2, start + 5, 10), 10);
            assert_eq!(callees.exit(2, start + 20, 30), 30);
            assert_eq!(callees.exit(1, start, 90), 50);
            assert_eq!(callees.0.len(), 1);
        }
        assert_eq!(callees.exit(0, 0, 300), 30);
    }
}
