//! Records ROCm work as a tool of rocprofiler-sdk, which calls in here when the program first uses it.

mod agents;
mod buffers;
mod callbacks;
mod catalog;
mod counting;
mod device_counting;
mod dispatch_counting;
mod flushing;
mod forks;
mod instances;
mod loading;
mod pc_sampling;
mod rccl;
mod registration;
mod sdk;
mod selection;
mod streams;

use core::ffi::{c_char, c_int};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

pub use flushing::FLUSHER;
use kymo_abi::gpu::GpuNotice;
use kymo_abi::record::{MAX_PAYLOAD, Message};
use kymo_abi::rocprofiler::{self, Item, Service, Trouble};
pub use registration::{note_module, wrapper_for};
use sdk::{Sdk, Status};

use crate::core::text::bytes;
use crate::core::thread;

/// Whether an SDK has called that Kymo cannot use.
static IS_SDK_REFUSED: AtomicBool = AtomicBool::new(false);

/// `rocprofiler_client_id_t`
#[repr(C)]
struct Client {
    _size: usize,
    name: *const c_char,
}

/// `rocprofiler_tool_configure_result_t`
#[repr(C)]
struct Tool {
    size: usize,
    initialize: extern "C" fn(usize, usize) -> c_int,
    finalize: extern "C" fn(usize),
    data: usize,
}

static TOOL: Tool = Tool {
    size: size_of::<Tool>(),
    initialize,
    finalize,
    data: 0,
};

#[unsafe(no_mangle)]
unsafe extern "C" fn rocprofiler_configure(
    version: u32,
    _: usize,
    _: u32,
    client: *mut Client,
) -> Option<&'static Tool> {
    thread::joined_or_joining()?;
    // SAFETY: nothing is touched before the version is known. The SDK then passes its own client.
    unsafe {
        if !rocprofiler::is_supported(version) || sdk::load(version).is_none() {
            IS_SDK_REFUSED.store(true, Relaxed);
            thread::notify(GpuNotice::RocmSdkVersion, version.into());
            return None;
        }
        client.as_mut()?.name = c"kymo".as_ptr();
    }
    Some(&TOOL)
}

fn is_sdk_refused() -> bool {
    IS_SDK_REFUSED.load(Relaxed)
}

extern "C" fn initialize(_: usize, _: usize) -> c_int {
    let Some(sdk) = sdk::loaded() else { return 0 };
    let start = instant(sdk).map(u64::to_le_bytes);
    forks::define(Item::Start, start.as_flattened(), counting::chosen());
    let gpus = agents::describe(sdk);
    let traced = sdk.new_context().and_then(|context| {
        report(Service::Tracing, callbacks::configure(sdk, context));
        report(Service::Tracing, buffers::configure(sdk, context));
        report(
            Service::PcSampling,
            pc_sampling::configure(sdk, context, gpus.of_hip.ids()),
        );
        sdk.start(context)
    });
    report(Service::Tracing, traced);
    counting::configure(sdk, &gpus);
    forks::watch();
    if !callbacks::tells_of_runtimes(sdk) {
        on_hsa_start(sdk);
    }
    flushing::start();
    0
}

/// Runs when the SDK has taken HSA's table, before the program can have a queue.
fn on_hsa_start(sdk: &Sdk) {
    forks::note_hsa_start();
    forks::resume();
    dispatch_counting::start(sdk);
    device_counting::start(sdk);
}

extern "C" fn finalize(_: usize) {
    FLUSHER.end();
}

/// One instant in ticks and on the SDK's clock, from the try that was interrupted least.
fn instant(sdk: &Sdk) -> [u64; 2] {
    let tries = [(); 4].map(|()| (kymo_abi::ticks(), sdk.now(), kymo_abi::ticks()));
    let best = tries
        .into_iter()
        .min_by_key(|(before, _, after)| after.wrapping_sub(*before));
    best.map_or([0; 2], |(before, time, after)| {
        [before.midpoint(after), time]
    })
}

/// As much of `text` as fits in one message with `record`.
fn fit_text<'a>(record: &[u8], text: &'a [u8]) -> &'a [u8] {
    text.get(..MAX_PAYLOAD.saturating_sub(8 + record.len()))
        .unwrap_or(text)
}

fn send(item: Item, record: &[u8], text: &[u8]) {
    let text = fit_text(record, text);
    thread::send_untyped(
        Message::Rocm,
        &[&item.head(record.len(), text.len()), record, text],
    );
}

fn send_words<const N: usize>(item: Item, words: [u64; N], text: &[u8]) {
    send(item, words.map(u64::to_le_bytes).as_flattened(), text);
}

/// Has the recorder write a gap.
fn tell(trouble: Trouble, detail: &[u8]) {
    send_words(Item::Trouble, [trouble as u64], detail);
}

/// Makes a gap of a service that the SDK has refused.
fn report(service: Service, result: Result<(), Status>) {
    if let (Err(status), Some(sdk)) = (result, sdk::loaded()) {
        // SAFETY: it returns null or a static string.
        let words = unsafe { bytes((sdk.get_status_string)(status)) };
        send_words(Item::Refusal, [service as u64, status.into()], words);
    }
}
