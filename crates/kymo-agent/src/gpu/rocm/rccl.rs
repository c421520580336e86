//! Tells the recorder of RCCL's calls as they begin and end, so that it can number the collectives.
//!
//! This goes on outside recording windows, or ranks would number their calls differently.

use kymo_abi::gpu::rocm_items::{ItemRecord, RcclCreated, RcclEnter, RcclLeave};
use kymo_abi::gpu::rocprofiler::MAX_RECORD_BYTES;

use super::items;
use super::sdk::{Event, Record, Sdk};
use crate::core::text::{Text, list};

/// The start of a payload: its size, and as many arguments as any collective has before its stream.
const COLLECTIVE_BYTES: usize = 72;
const SUCCESS: u32 = 0;
const IN_PROGRESS: u32 = 7;
// Offsets in the payloads of the functions that make communicators.
const INIT_RESULT: usize = 8;
const INIT_ALL_COUNT: usize = 16;
const SPLIT_RESULT: usize = 24;

pub fn on_call(sdk: &Sdk, event: &Event, name: &[u8]) {
    // SAFETY: the payload starts with its size.
    let call = unsafe { Record::at(event.payload) };
    if event.phase == Event::ENTER {
        let arguments = call.0.get(..COLLECTIVE_BYTES).unwrap_or(call.0);
        send(
            &RcclEnter {
                tid: event.tid,
                time: sdk.now(),
            },
            arguments,
            name,
        );
    } else {
        send_new_communicators(call, name);
        items::send_record(
            &RcclLeave {
                tid: event.tid,
                time: sdk.now(),
            },
            &[],
        );
    }
}

/// Sends the handles that a call has written, if it is one that makes communicators.
fn send_new_communicators(call: Record, name: &[u8]) {
    let (first, count) = match name {
        b"ncclCommInitRank" | b"ncclCommInitRankConfig" => (call.word(INIT_RESULT), 1),
        b"ncclCommInitAll" => (call.word(INIT_RESULT), call.half_word(INIT_ALL_COUNT)),
        b"ncclCommSplit" => (call.word(SPLIT_RESULT), 1),
        _ => return,
    };
    // The result is the payload's last word.
    if !matches!(
        call.half_word(call.0.len().saturating_sub(8)),
        SUCCESS | IN_PROGRESS
    ) {
        return;
    }
    // SAFETY: the call has succeeded, so the program has given it room for that many handles.
    let handles = unsafe { list(first as *const u64, count as usize) };
    for (index, handle) in (0..).zip(handles) {
        send(
            &RcclCreated {
                pointer: *handle,
                index,
            },
            call.0,
            name,
        );
    }
}

fn send<R: ItemRecord>(head: &R, payload: &[u8], name: &[u8]) {
    if let Some(record) =
        Text::<{ MAX_RECORD_BYTES + 32 }>::joined(&[bytemuck::bytes_of(head), payload])
    {
        items::send(R::KIND, record.as_bytes(), name);
    }
}
