//! Records ROCm work as a tool of rocprofiler-sdk, which calls in here when the program first uses it.

mod agents;
mod buffers;
mod callbacks;
mod counting;
mod formulas;
mod loading;
mod pc_sampling;
mod sdk;

use core::ffi::{c_char, c_int};

use kymo_abi::handshake::field;
use kymo_abi::record::{MAX_PAYLOAD, Message, Notice};
use kymo_abi::rocprofiler::{self, Item, Service};
use sdk::{Sdk, Status};

use crate::flusher::Flusher;
use crate::text::bytes;
use crate::{config, process, thread};

const FLUSH_MILLIS: usize = 50;
/// Device counters are read this often, unless the user says otherwise.
const READING_MILLIS: usize = 10;

pub static FLUSHER: Flusher = Flusher::new(flush_periodically);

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

static TOOL: Tool = Tool { size: size_of::<Tool>(), initialize, finalize, data: 0 };

#[unsafe(no_mangle)]
unsafe extern "C" fn rocprofiler_configure(
    version: u32,
    _: usize,
    _: u32,
    client: *mut Client,
) -> Option<&'static Tool> {
    process::joined_or_joining()?;
    // SAFETY: nothing is touched before the version is known. The SDK then passes its own client.
    unsafe {
        if !rocprofiler::is_supported(version) || sdk::load().is_none() {
            thread::notify(Notice::RocmSdkVersion, version.into());
            return None;
        }
        client.as_mut()?.name = c"kymo".as_ptr();
    }
    Some(&TOOL)
}

extern "C" fn initialize(_: usize, _: usize) -> c_int {
    let Some(sdk) = sdk::loaded() else { return 0 };
    send_words(Item::Start, instant(sdk), counting::chosen());
    report(Service::DispatchCounting, formulas::define_accumulations());
    let gpus = agents::describe(sdk);
    let traced = sdk.new_context().and_then(|context| {
        report(Service::Tracing, callbacks::configure(sdk, context));
        report(Service::Tracing, buffers::configure(sdk, context));
        report(Service::PcSampling, pc_sampling::configure(sdk, context, gpus.ids()));
        sdk.start(context)
    });
    report(Service::Tracing, traced);
    counting::configure(sdk, gpus.ids());
    report(Service::Tracing, FLUSHER.start().map_err(|_| sdk::OUT_OF_RESOURCES));
    0
}

extern "C" fn finalize(_: usize) {
    FLUSHER.end();
}

/// In ticks and on the SDK's clock, from the try that was interrupted least.
fn instant(sdk: &Sdk) -> [u64; 2] {
    let tries = [(); 4].map(|()| (kymo_abi::ticks(), sdk.now(), kymo_abi::ticks()));
    let best = tries.into_iter().min_by_key(|(before, _, after)| after.wrapping_sub(*before));
    best.map_or([0; 2], |(before, time, after)| [before.midpoint(after), time])
}

fn flush_periodically() {
    let Some(sdk) = sdk::loaded() else { return };
    let mut devices = counting::DeviceReader::new();
    let chosen = config::get().number(field::DEVICE_MICROS).map(|it| it.div_ceil(1000));
    let period = devices.as_ref().map_or(FLUSH_MILLIS, |_| chosen.unwrap_or(READING_MILLIS));
    let (rest, mut since_reading, mut since_flush) = (period.min(FLUSH_MILLIS), 0, 0);
    while FLUSHER.rest(rest as i64) {
        (since_reading, since_flush) = (since_reading + rest, since_flush + rest);
        if since_reading >= period {
            devices.take_if(|it| !it.read(sdk));
            since_reading = 0;
        }
        if since_flush >= FLUSH_MILLIS {
            buffers::flush(sdk);
            since_flush = 0;
        }
    }
    buffers::flush(sdk);
}

fn send(item: Item, record: &[u8], text: &[u8]) {
    let text = text.get(..MAX_PAYLOAD - 8 - record.len()).unwrap_or(text);
    thread::send(Message::Rocm, &[&item.head(record.len(), text.len()), record, text]);
}

fn send_words<const N: usize>(item: Item, words: [u64; N], text: &[u8]) {
    send(item, words.map(u64::to_le_bytes).as_flattened(), text);
}

fn report(service: Service, result: Result<(), Status>) {
    if let (Err(status), Some(sdk)) = (result, sdk::loaded()) {
        // SAFETY: it returns null or a static string.
        let words = unsafe { bytes((sdk.get_status_string)(status)) };
        send_words(Item::Refusal, [service as u64, status.into()], words);
    }
}
