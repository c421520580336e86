//! The entry points by which rocprofiler-sdk starts and ends the agent as one of its tools.

use core::ffi::{c_char, c_int};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::gpu::hardware::Service;
use kymo_abi::gpu::rocm_items::{ItemKind, SessionStart};
use kymo_abi::gpu::{GpuNotice, rocprofiler};

use super::flushing::{self, FLUSHER};
use super::items::report;
use super::sdk::{self, Sdk};
use super::{agents, buffers, callbacks, choices, counting, definitions, forks, pc_sampling};
use crate::core::thread;

/// Whether an SDK has called that Kymo cannot use.
static IS_SDK_REFUSED: AtomicBool = AtomicBool::new(false);

/// `rocprofiler_client_id_t`
#[repr(C)]
pub struct Client {
    _size: usize,
    name: *const c_char,
}

/// `rocprofiler_tool_configure_result_t`
#[repr(C)]
pub struct Tool {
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
pub unsafe extern "C" fn rocprofiler_configure(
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

pub fn is_sdk_refused() -> bool {
    IS_SDK_REFUSED.load(Relaxed)
}

extern "C" fn initialize(_: usize, _: usize) -> c_int {
    let Some(sdk) = sdk::loaded() else { return 0 };
    let start = instant(sdk);
    definitions::define(
        ItemKind::Start,
        bytemuck::bytes_of(&start),
        choices::chosen(),
    );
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
        callbacks::on_hsa_start(sdk);
    }
    flushing::start();
    0
}

extern "C" fn finalize(_: usize) {
    FLUSHER.end();
}

/// One instant in ticks and on the SDK's clock, from the try that was interrupted least.
fn instant(sdk: &Sdk) -> SessionStart {
    let tries = [(); 4].map(|()| (kymo_abi::ticks(), sdk.now(), kymo_abi::ticks()));
    let best = tries
        .into_iter()
        .min_by_key(|(before, _, after)| after.wrapping_sub(*before));
    let (before, sdk_time, after) = best.unwrap_or_default();
    SessionStart {
        ticks: before.midpoint(after),
        sdk_time,
    }
}
