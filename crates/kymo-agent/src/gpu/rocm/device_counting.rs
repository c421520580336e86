//! Hardware counters of whole devices, which are read at intervals as totals since their start.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use kymo_abi::gpu::hardware::Service;
use kymo_abi::gpu::rocm_items::{ItemKind, Problem};

use super::choices::choices;
use super::instances::Instances;
use super::sdk::{self, Count, Sdk, SetConfig, Status, check};
use super::{fork_state, items};
use crate::core::sys::{self, syscall};
use crate::core::text::list;

/// Each counter has a value for each instance of its block.
const MAX_VALUES: usize = 1 << 17;
const NOT_STARTED: Status = 11;
const FINALIZED: Status = 21;
const HSA_NOT_LOADED: Status = 22;

/// The context that counts, plus one.
static CONTEXT: AtomicU64 = AtomicU64::new(0);
/// Whether the context has been started. The SDK fails a reading that is made while it starts.
static IS_STARTED: AtomicBool = AtomicBool::new(false);

pub fn configure(sdk: &Sdk, context: u64) -> Result<(), Status> {
    CONTEXT.store(context + 1, Relaxed);
    let subscribe = sdk.configure_device_counting_service;
    for choice in choices() {
        // SAFETY: the callback is static, and the rest are numbers. Readings need no buffer.
        check(unsafe { subscribe(context, 0, choice.gpu(), on_start, choice.config()) })?;
    }
    // The SDK reports success even if the driver refuses to count in all queues.
    if !may_monitor_system() {
        items::report_problem(Problem::NoPerfmon, &[]);
    }
    Ok(())
}

/// Starts counting, which needs HSA.
pub fn start(sdk: &Sdk) {
    if let Some(context) = CONTEXT.load(Relaxed).checked_sub(1)
        && !IS_STARTED.load(Relaxed)
    {
        // An SDK that has no HSA yet starts the context once it has.
        let result = sdk.start(context);
        if result != Err(HSA_NOT_LOADED) {
            items::report(Service::DeviceCounting, result);
        }
        IS_STARTED.store(true, Release);
    }
}

unsafe extern "C" fn on_start(context: u64, _: u64, set_config: SetConfig, config: u64) {
    // SAFETY: both are the SDK's own ids.
    items::report(
        Service::DeviceCounting,
        check(unsafe { set_config(context, config) }),
    );
}

/// The kernel's `perfmon_capable`: `CAP_PERFMON` or `CAP_SYS_ADMIN`, in the first user namespace.
fn may_monitor_system() -> bool {
    #[derive(Clone, Copy, Default)]
    #[repr(C)]
    struct Capabilities {
        effective: u32,
        _permitted: u32,
        _inheritable: u32,
    }
    const VERSION_3: u32 = 0x2008_0522;
    const CAP_SYS_ADMIN: u32 = 21;
    const CAP_PERFMON: u32 = 38;
    /// The kernel gives the first user namespace a fixed number.
    const FIRST_NAMESPACE: &[u8] = b"user:[4026531837]";

    let mut version_and_pid = [VERSION_3, 0];
    let mut words = [Capabilities::default(); 2];
    // SAFETY: the kernel reads the header, and fills two words of each set.
    let _ = unsafe { syscall!(SYS_capget, version_and_pid.as_mut_ptr(), words.as_mut_ptr()) };
    let [low, high] = words;
    let effective = u64::from(high.effective) << 32 | u64::from(low.effective);
    let mut buffer = [0; 32];
    let namespace = sys::read_link(c"/proc/self/ns/user", &mut buffer).unwrap_or(FIRST_NAMESPACE);
    effective & (1 << CAP_SYS_ADMIN | 1 << CAP_PERFMON) != 0 && namespace == FIRST_NAMESPACE
}

/// The reading of one GPU's counters.
pub struct DeviceReader {
    context: u64,
    values: *mut Count,
}

impl DeviceReader {
    /// Returns `None` if no device is counted, or if a parent process reads the devices.
    pub fn new() -> Option<Self> {
        let context = CONTEXT.load(Relaxed).checked_sub(1)?;
        if fork_state::has_inherited_hsa() {
            return None;
        }
        let values = sys::map_private(0, MAX_VALUES * size_of::<Count>());
        items::report(
            Service::DeviceCounting,
            values.map(drop).map_err(|_| sdk::OUT_OF_RESOURCES),
        );
        Some(Self {
            context,
            values: values.ok()? as *mut Count,
        })
    }

    /// Sends one reading of each device, and says whether to go on.
    pub fn read(&mut self, sdk: &Sdk) -> bool {
        if !IS_STARTED.load(Acquire) {
            return true;
        }
        let mut count = MAX_VALUES;
        // SAFETY: `values` has room for that many.
        let status = unsafe {
            (sdk.sample_device_counting_service)(self.context, 0, 0, self.values, &mut count)
        };
        if status == 0 {
            // SAFETY: the SDK has filled that many.
            let (values, time) = (
                unsafe { list(self.values, count.min(MAX_VALUES)) },
                sdk.now(),
            );
            for choice in choices() {
                let gpu = choice.gpu();
                let own = values.iter().filter(|value| value.agent == gpu);
                choice.send(
                    sdk,
                    ItemKind::DeviceCounts,
                    &[gpu, time],
                    own,
                    Some(Instances::new(gpu)),
                );
            }
        }
        if matches!(status, 0 | NOT_STARTED | HSA_NOT_LOADED | FINALIZED) {
            return true;
        }
        items::report(Service::DeviceCounting, Err(status));
        false
    }
}
