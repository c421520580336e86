//! Reads the counts among the arguments of an MPI call.

use crate::runtimes::call::Call;

/// An `int` of an array that was passed to a call which has succeeded.
///
/// # Safety
/// `array` is null, or has an `int` of this index.
pub unsafe fn int_at(array: usize, index: usize) -> i32 {
    if array == 0 {
        0
    } else {
        // SAFETY: the caller's promise.
        unsafe { *(array as *const i32).add(index) }
    }
}

/// The number of elements that the argument with this index gives, whether it is an `int` or an
/// `MPI_Count`.
#[inline(always)]
pub fn count(call: &Call, argument: u8) -> i64 {
    if call.mpi_form().has_large_counts {
        call.word(argument) as i64
    } else {
        call.int(argument).into()
    }
}
