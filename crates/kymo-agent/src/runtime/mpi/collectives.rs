//! The bytes that one rank brings to a collective, or for a scatter takes from it.
//!
//! Only arguments that the standard calls significant on this rank are read: others may be garbage.

use super::abi::{Abi, Handle, ask};
use super::int_at;
use crate::runtime::wrappers::Call;

#[derive(Clone, Copy, PartialEq)]
pub enum Amount {
    None,
    /// The argument that is the count. Its type follows it.
    Count(u8),
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Alltoall,
    Alltoallv,
    Alltoallw,
    ReduceScatter,
    ReduceScatterBlock,
}

/// # Safety
/// MPI has accepted `call`, which is a collective of this kind on `communicator`.
pub unsafe fn bytes(call: &Call, abi: &Abi, amount: Amount, communicator: Handle) -> u64 {
    // SAFETY: only arguments that are significant on this rank are read.
    unsafe {
        if amount == Amount::None
            || communicator != abi.world && ask(abi.is_between, communicator) != 0
        {
            return 0;
        }
        let of = |count: i64, datatype: u8| abi.bytes(count, abi.handle(call.word(datatype)));
        let plain = |count: u8| of(call.int(count).into(), count + 1);
        let (size, in_place) =
            (|| ask(abi.size, communicator), |buffer| abi.is_in_place(call.word(buffer)));
        let own =
            |counts| i64::from(int_at(call.word(counts), ask(abi.rank, communicator) as usize));
        let each = |counts| {
            (0..size() as usize).map(move |rank| i64::from(int_at(call.word(counts), rank)))
        };
        let shift = if in_place(0) { 4 } else { 0 };
        match amount {
            Amount::None => 0,
            Amount::Count(count) => plain(count),
            Amount::Gather => plain(if in_place(0) { 4 } else { 1 }),
            Amount::Gatherv if in_place(0) => of(own(4), 6),
            Amount::Gatherv => plain(1),
            Amount::Scatter => plain(if in_place(3) { 1 } else { 4 }),
            Amount::Scatterv if in_place(4) => of(own(1), 3),
            Amount::Scatterv => plain(5),
            Amount::Alltoall => plain(if in_place(0) { 4 } else { 1 }).saturating_mul(size()),
            Amount::Alltoallv => of(each(1 + shift).sum(), 3 + shift),
            Amount::Alltoallw => each(1 + shift)
                .enumerate()
                .map(|(rank, count)| {
                    // There is a type for each rank.
                    abi.bytes(count, abi.handle_in(call.word(3 + shift), rank))
                })
                .sum(),
            Amount::ReduceScatter => of(each(2).sum(), 3),
            Amount::ReduceScatterBlock => plain(2).saturating_mul(size()),
        }
    }
}
