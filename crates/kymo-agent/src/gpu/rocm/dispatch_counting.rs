//! Hardware counters for each dispatch. The SDK runs one counted kernel at a time on a device.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::gpu::hardware::Service;
use kymo_abi::gpu::rocm_items::{CountedDispatch, ItemKind};

use super::choices::{Choice, choices};
use super::instances::Instances;
use super::sdk::{self, Count, Dispatch, Sdk, Status, check};
use super::{forks, items};
use crate::core::text::{bytes, list};
use crate::core::{config, link};
use crate::gpu::kernel_filter::{self, Kernel};

/// The context that has yet to be started, plus one.
static WAITING_CONTEXT: AtomicU64 = AtomicU64::new(0);

pub fn configure(sdk: &Sdk, context: u64) -> Result<(), Status> {
    let subscribe = sdk.configure_callback_dispatch_counting_service;
    // SAFETY: the callbacks are static.
    check(unsafe { subscribe(context, on_dispatch, 0, on_counts, 0) })?;
    WAITING_CONTEXT.store(context + 1, Relaxed);
    Ok(())
}

/// Starts counting. That waits for HSA's start, as the SDK then makes the thread that reads the
/// counts, which a worker that is forked before must have for itself.
pub fn start(sdk: &Sdk) {
    if let Some(context) = WAITING_CONTEXT.swap(0, Relaxed).checked_sub(1) {
        items::report(Service::DispatchCounting, sdk.start(context));
    }
}

/// Notes the address of a kernel's symbol, which stays while the kernel is loaded.
pub fn on_kernel(id: u64, symbol: u64) {
    if let Some(kernel) = kernel_filter::is_on()
        .then(|| Kernel::numbered(id))
        .flatten()
    {
        kernel.name.store(symbol, Relaxed);
    }
}

/// # Safety
/// The kernel with this id is loaded.
unsafe fn is_chosen(id: u64) -> bool {
    let Some(kernel) = Kernel::numbered(id) else {
        return false;
    };
    // SAFETY: a loaded kernel's symbol is still there.
    kernel.launch(unsafe { bytes(kernel.name.load(Relaxed) as _) })
}

fn choice_of(gpu: u64) -> Option<&'static Choice> {
    choices().find(|choice| choice.gpu() == gpu)
}

unsafe extern "C" fn on_dispatch(dispatch: Dispatch, config: *mut u64, _: *mut u64, _: usize) {
    forks::resume();
    if let Some(choice) = choice_of(dispatch.agent).filter(|_| link::is_awake())
        // SAFETY: a kernel that is being dispatched is loaded.
        && (!kernel_filter::is_on() || unsafe { is_chosen(dispatch.kernel) })
    {
        // SAFETY: the SDK passes the place for it.
        unsafe { config.write(choice.config()) };
        items::send_record(
            &CountedDispatch {
                dispatch: dispatch.id,
            },
            &[],
        );
    }
}

unsafe extern "C" fn on_counts(
    dispatch: Dispatch,
    counts: *const Count,
    count: usize,
    _: u64,
    _: usize,
) {
    let Some((sdk, choice)) = sdk::loaded().zip(choice_of(dispatch.agent)) else {
        return;
    };
    // SAFETY: the SDK passes that many.
    let counts = unsafe { list(counts, count) };
    let instances = config::settings()
        .counter_instances
        .then(|| Instances::new(dispatch.id));
    choice.send(
        sdk,
        ItemKind::Counts,
        &[dispatch.id],
        counts.iter(),
        instances,
    );
}
