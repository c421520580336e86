//! Wraps the MPI calls that complete requests, such as `MPI_Wait` and `MPI_Testall`. They overwrite
//! the requests' handles, so those are copied first.

use core::mem::MaybeUninit;

use kymo_abi::runtime::{CallInfo, Operation};

use super::abi::{Abi, Handle, Status};
use super::arguments::int_at;
use crate::runtimes::call::Call;

/// The copies for more requests than this need the heap.
const ON_STACK: usize = 32;
/// The room for one request's handle and status.
const WORDS_EACH: usize = (size_of::<Handle>() + size_of::<Status>()) / 8;

/// How many of its requests a call completes.
#[derive(Clone, Copy, PartialEq)]
pub enum Which {
    One,
    Any,
    All,
    Some,
}

/// # Safety
/// `call` is the program's call of the wait or the test that `which` and `is_poll` describe.
pub unsafe fn complete(call: &mut Call, abi: &Abi, which: Which, is_poll: bool) -> usize {
    // SAFETY: the standard says which of its arguments are pointers, and how much they lead to.
    unsafe {
        let (count, requests) = if which == Which::One {
            (1, call.word(0))
        } else {
            (call.int(0).max(0) as usize, call.word(1))
        };
        let mut local = MaybeUninit::<[u64; ON_STACK * WORDS_EACH]>::uninit();

        let heap = (count > ON_STACK).then(|| libc::malloc(count * WORDS_EACH * 8));
        let handles = heap.map_or(local.as_mut_ptr().cast::<Handle>(), |memory| memory.cast());
        if handles.is_null() || requests == 0 {
            return call.run(|_, _| ());
        }
        // The index of the argument for the statuses. A poll has a flag before it, but for `MPI_Testsome`.
        let status = match which {
            Which::One => 1 + u8::from(is_poll),
            Which::All => 2 + u8::from(is_poll),
            Which::Any => 3 + u8::from(is_poll),
            Which::Some => 4,
        };
        // The program has passed that many requests, and there is room for them and their statuses.
        for index in 0..count {
            handles.add(index).write(abi.handle_in(requests, index));
        }
        if abi.ignores_status(call.word(status)) {
            call.replace(status, handles.wrapping_add(count) as usize);
        }

        let describe = |call: &Call, result: usize| {
            let done = match which {
                _ if result as i32 != 0 => 0,
                Which::One | Which::Any => 1,
                Which::All => count,
                Which::Some => int_at(call.word(2), 0).max(0) as usize,
            };
            for place in 0..done {
                let index = match which {
                    Which::One | Which::All => place,
                    Which::Any => int_at(call.word(2), 0) as usize,
                    Which::Some => int_at(call.word(3), place) as usize,
                };
                // The index is one of those copied, and MPI has filled the status in this place.
                if index < count && *handles.add(index) != abi.handles.null_request {
                    call.tell(CallInfo {
                        request: *handles.add(index),
                        ..abi.message_in(call.word(status), place, Operation::Complete)
                    });
                }
            }
        };
        let flag = if which == Which::Some { 2 } else { status - 1 };
        let has_succeeded =
            |call: &Call, result| result as i32 != 0 || int_at(call.word(flag), 0) != 0;
        let result = if is_poll {
            call.poll(has_succeeded, describe)
        } else {
            call.run(describe)
        };
        if let Some(memory) = heap {
            libc::free(memory);
        }
        result
    }
}
