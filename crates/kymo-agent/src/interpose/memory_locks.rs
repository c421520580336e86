//! Keeps the agent's memory out of the program's allowance of locked memory.
//!
//! `mlockall(MCL_CURRENT)` fails if all that is mapped exceeds `ulimit -l`, and the agent's
//! mappings count too. If they make the difference, the program's own mappings are locked one by
//! one.

use core::ffi::c_int;
use core::ops::Range;

use crate::core::errno::fail;
use crate::core::link;
use crate::core::sys::{self, syscall};
use crate::core::text::{parse_hexadecimal, split_at_last};
use crate::loader::next::Next;

/// One line of `/proc/self/maps`.
struct Mapping {
    addresses: Range<usize>,
    is_agents: bool,
}

#[unsafe(no_mangle)]
extern "C" fn mlockall(flags: c_int) -> c_int {
    static NEXT: Next = Next::new(c"mlockall");
    // SAFETY: the next definition has our type.
    let Some(next) = (unsafe { NEXT.get::<extern "C" fn(c_int) -> c_int>() }) else {
        return fail(libc::ENOSYS);
    };
    let result = next(flags);
    if flags & libc::MCL_CURRENT == 0 {
        return result;
    }
    if result == 0 {
        unlock_agent();
        return 0;
    }
    let is_over_limit = crate::core::errno::last_error() == libc::ENOMEM;
    if !is_over_limit || !lock_program(flags & libc::MCL_ONFAULT != 0) {
        return result;
    }
    if flags & libc::MCL_FUTURE == 0 {
        0
    } else {
        next(flags & !libc::MCL_CURRENT)
    }
}

fn unlock_agent() {
    for_each_mapping(
        |Mapping {
             addresses,
             is_agents,
         }| {
            if is_agents {
                // SAFETY: unlocking changes no contents.
                let _ = unsafe { syscall!(SYS_munlock, addresses.start, addresses.len()) };
            }
        },
    );
}

/// Locks all mappings but the agent's, if they are within the limit, and says whether they were.
fn lock_program(on_fault: bool) -> bool {
    let mut bytes = 0;
    for_each_mapping(|mapping| {
        bytes += if mapping.is_agents {
            0
        } else {
            mapping.addresses.len()
        }
    });
    if bytes == 0 || bytes as u64 > sys::limit(libc::RLIMIT_MEMLOCK) {
        return false;
    }
    unlock_agent();
    let flags = if on_fault { libc::MLOCK_ONFAULT } else { 0 };
    for_each_mapping(
        |Mapping {
             addresses,
             is_agents,
         }| {
            if !is_agents {
                // SAFETY: locking changes no contents. Like `mlockall`, this ignores that the pages
                // of some mappings cannot be brought in.
                let _ = unsafe { syscall!(SYS_mlock2, addresses.start, addresses.len(), flags) };
            }
        },
    );
    true
}

/// Visits the process's mappings in order. Without `/proc` it finds none.
fn for_each_mapping(mut visit: impl FnMut(Mapping)) {
    let library = own_library();
    sys::for_each_line::<128>(c"/proc/self/maps", |line| {
        let Some(Range { start, end }) = parse_addresses(line) else {
            return;
        };
        let is_shared = split_at_last(line, b" /memfd:kymo").is_some();
        if is_shared || link::is_state_at(start) {
            visit(Mapping {
                addresses: start..end,
                is_agents: true,
            });
        } else if library.contains(&start) {
            // The kernel may have joined the agent's variables with the mapping after them.
            let border = end.min(library.end);
            visit(Mapping {
                addresses: start..border,
                is_agents: true,
            });
            visit(Mapping {
                addresses: border..end,
                is_agents: false,
            });
        } else {
            visit(Mapping {
                addresses: start..end,
                is_agents: false,
            });
        }
    });
}

fn parse_addresses(line: &[u8]) -> Option<Range<usize>> {
    let mut numbers = line
        .split(|byte| b"- ".contains(byte))
        .map(parse_hexadecimal);
    Some(numbers.next()??..numbers.next()??)
}

/// The pages of the agent's code and variables.
fn own_library() -> Range<usize> {
    unsafe extern "C" {
        // The linker defines these at the two ends of each library.
        static __ehdr_start: u8;
        static _end: u8;
    }
    let (start, end) = (&raw const __ehdr_start as usize, &raw const _end as usize);
    start..end.wrapping_add(sys::PAGE - 1) & !(sys::PAGE - 1)
}
