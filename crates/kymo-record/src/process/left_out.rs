//! Puts into words what the *agent* (Kymo's library in a profiled process) has left unrecorded, so as not
//! to harm its program. Each becomes a *gap*: a note in the stored recording that says what is missing.
//!
//! The agent may be unable to send a message in these cases, so it sets a bit in shared memory.

use kymo_abi::shared::left_out;
use kymo_store::{Gap, PartWriter};

/// The gap for one of the [`left_out`] bits.
struct Reason {
    bit: u32,
    code: &'static str,
    text: &'static str,
}

const REASONS: [Reason; 6] = [
    Reason {
        bit: left_out::NO_MEMORY,
        code: "no_memory_for_rings",
        text: "A process lost events, as Kymo could not map memory for them there. Raise its limit on \
               address space (ulimit -v)",
    },
    Reason {
        bit: left_out::SECCOMP,
        code: "seccomp_filter",
        text: "The functions, markers and GPU work of a process and its children may be missing, as it \
               set a seccomp filter that forbids system calls which Kymo needs. Turn its sandbox off",
    },
    Reason {
        bit: left_out::FOREIGN_PROGRAM,
        code: "foreign_program",
        text: "The functions, markers and GPU work of a program and its children are not recorded, as \
               it is 32-bit or for another processor. Run an x86-64 build",
    },
    Reason {
        bit: left_out::AGENT_UNREADABLE,
        code: "agent_unreadable",
        text: "The functions, markers and GPU work of a program and its children are not recorded, as \
               it could not read Kymo's agent, as with a private /tmp. Set KYMO_CACHE_DIR to a folder \
               that it can read",
    },
    Reason {
        bit: left_out::NO_CLOCK,
        code: "clock_forbidden",
        text: "The later functions, markers and GPU work of a process are not recorded, as it forbade \
               itself to read the clock, with strict seccomp mode or PR_SET_TSC. Turn its sandbox off",
    },
    Reason {
        bit: left_out::INTERRUPTED,
        code: "patching_interrupted",
        text: "The functions of a library may not be traced, as a signal ended the wait for its patches. \
               Send the signal later, or select fewer functions",
    },
];

/// Stores a gap for each of the [`left_out`] bits that is set.
pub fn store_gaps(bits: u32, part: &mut PartWriter) {
    for Reason { bit, code, text } in REASONS {
        if bits & bit != 0 {
            part.add_gap(Gap::new(code, text));
        }
    }
}
