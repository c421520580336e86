//! Sends *items* to the recorder. An item is one record of rocprofiler-sdk's, or of the agent's
//! own, with a header before it and a text after it.

use kymo_abi::gpu::hardware::Service;
use kymo_abi::gpu::rocm_items::{
    ItemHeader, ItemKind, ItemRecord, Problem, ProblemReport, RocmItems, ServiceRefusal,
};
use kymo_abi::record::MAX_PAYLOAD;

use super::sdk::{self, Status};
use crate::core::text::bytes;
use crate::core::thread;

/// As much of `text` as fits in one message with `record`.
pub fn fit_text<'a>(record: &[u8], text: &'a [u8]) -> &'a [u8] {
    text.get(..MAX_PAYLOAD.saturating_sub(size_of::<ItemHeader>() + record.len()))
        .unwrap_or(text)
}

/// Sends one item, whose text is cut to fit.
pub fn send(kind: ItemKind, record: &[u8], text: &[u8]) {
    let text = fit_text(record, text);
    let header = ItemHeader::new(kind, record.len(), text.len());
    thread::send(&RocmItems, &[bytemuck::bytes_of(&header), record, text]);
}

/// Sends an item whose record is one of the agent's own.
pub fn send_record<R: ItemRecord>(record: &R, text: &[u8]) {
    send(R::KIND, bytemuck::bytes_of(record), text);
}

/// Has the recorder tell the user that something is not recorded.
pub fn report_problem(problem: Problem, detail: &[u8]) {
    let problem = problem as u64;
    send_record(&ProblemReport { problem }, detail);
}

/// Makes a gap of a service that the SDK has refused.
pub fn report(service: Service, result: Result<(), Status>) {
    if let (Err(status), Some(sdk)) = (result, sdk::loaded()) {
        // SAFETY: it returns null or a static string.
        let words = unsafe { bytes((sdk.get_status_string)(status)) };
        let refusal = ServiceRefusal {
            service: service as u64,
            status: status.into(),
        };
        send_record(&refusal, words);
    }
}
