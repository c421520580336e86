//! The gaps for what an agent has left unrecorded, so as not to harm its program.

use kymo_abi::shared::left_out;
use kymo_store::PartWriter;

const GAPS: [(u32, &str); 6] = [
    (
        left_out::NO_MEMORY,
        "A process lost events, as Kymo could not map memory for them there. Raise its limit on \
         address space (ulimit -v)",
    ),
    (
        left_out::SECCOMP,
        "The functions, markers and GPU work of a process and its children may be missing, as it \
         set a seccomp filter that forbids system calls which Kymo needs. Turn its sandbox off",
    ),
    (
        left_out::FOREIGN_PROGRAM,
        "The functions, markers and GPU work of a program and its children are not recorded, as \
         it is 32-bit or for another processor. Run an x86-64 build",
    ),
    (
        left_out::AGENT_UNREADABLE,
        "The functions, markers and GPU work of a program and its children are not recorded, as \
         it could not read Kymo's agent, as with a private /tmp. Set KYMO_CACHE_DIR to a folder \
         that it can read",
    ),
    (
        left_out::NO_CLOCK,
        "The later functions, markers and GPU work of a process are not recorded, as it forbade \
         itself to read the clock, with strict seccomp mode or PR_SET_TSC. Turn its sandbox off",
    ),
    (
        left_out::INTERRUPTED,
        "The functions of a library may not be traced, as a signal ended the wait for its patches. \
         Send the signal later, or select fewer functions",
    ),
];

/// Stores a gap for each of the [`left_out`] bits that is set.
pub fn store_gaps(bits: u32, part: &mut PartWriter) {
    for (bit, gap) in GAPS {
        if bits & bit != 0 {
            part.gap(gap.into());
        }
    }
}
