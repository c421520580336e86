//! The gaps for what an agent has left unrecorded, so as not to harm its program.

use kymo_abi::shared::left_out;
use kymo_store::PartWriter;

const GAPS: &[(u32, &str)] = &[(
    left_out::NO_MEMORY,
    "A process lost events, as Kymo could not map memory for them there. Raise its limit on \
     address space (ulimit -v)",
)];

/// Stores a gap for each of the [`left_out`] bits that is set.
pub fn store_gaps(bits: u32, part: &mut PartWriter) {
    for (bit, gap) in GAPS {
        if bits & bit != 0 {
            part.gap((*gap).into());
        }
    }
}
