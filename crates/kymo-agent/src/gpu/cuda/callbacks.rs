//! Takes the callbacks of CUPTI, NVIDIA's profiling library, for what its buffered records do not
//! tell: graphs, contexts, arguments, and where launches come from.

use core::cell::Cell;
use core::ffi::{c_char, c_void};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use kymo_abi::gpu::GpuNotice;
use kymo_abi::gpu::cupti::{ARGUMENT_BYTES, kind};
use kymo_abi::gpu::cupti_messages::{CallId, CuptiArguments, CuptiContext, CuptiGraphNode};
use kymo_abi::gpu::hardware::Service;

use super::calls::{APIS, Api};
use super::library::{self, Cupti};
use super::mode::Mode;
use super::{borrowed_callbacks, driver, hardware, other_tools};
use crate::core::arch::zeroed_thread_local;
use crate::core::text::bytes;
use crate::core::{config, link, sys, thread};
use crate::gpu::gpu_calls::Role;
use crate::gpu::launch_stack;

const DRIVER_API: u32 = 1;
const RESOURCES: u32 = 3;
const CONTEXT_CREATED: u32 = 1;
const CONTEXT_ENDING: u32 = 2;
const DRIVER_STARTED: u32 = 5;
const CODE_LOADED: u32 = 6;
const CODE_UNLOADING: u32 = 7;
const NODE_CREATED: u32 = 13;
const NODE_CLONED: u32 = 20;
/// Migrations to the device, to the host and between devices, and the faults of the CPU and the
/// GPU.
const UNIFIED_MEMORY_COUNTERS: [u32; 5] = [1, 2, 8, 3, 4];
const ALL_DEVICES: u32 = 2;

/// The handle of Kymo's own subscription, or zero.
static SUBSCRIBER: AtomicUsize = AtomicUsize::new(0);
static IS_WATCHING_UNIFIED_MEMORY: AtomicBool = AtomicBool::new(false);
static IS_COUNTING: AtomicBool = AtomicBool::new(false);

/// `CUpti_CallbackData`
#[repr(C)]
struct Call {
    is_exit: u32,
    _name: *const c_char,
    arguments: *const [u8; ARGUMENT_BYTES],
    result: *const u32,
    /// The kernel's name, which only the launch of a kernel has.
    symbol: *const c_char,
    context: *mut c_void,
    _context_id: u32,
    /// Ours, from the entry to the exit.
    kept: *mut u64,
    correlation: u32,
}

/// `CUpti_ResourceData`
#[repr(C)]
struct Resource {
    context: *mut c_void,
    _stream: usize,
    /// A `CUpti_GraphData`, which starts with two graphs and two nodes, or a [`Module`].
    details: *const c_void,
}

/// `CUpti_ModuleResourceData`
#[repr(C)]
struct Module {
    _id: u32,
    bytes: usize,
    binary: *const u8,
}

zeroed_thread_local! {
    /// The correlation id of the last launch whose stack the calling thread has sent.
    unsafe fn last_launch() -> Cell<u32> = "kymo_last_launch";
}

/// Subscribes, or borrows the subscription that an idle tool has kept. Returns CUPTI's status.
pub fn subscribe(cupti: &Cupti, mode: Mode) -> u32 {
    if let Some(handle) = other_tools::kept_subscription().filter(|_| mode == Mode::Alone) {
        // SAFETY: the tool's next call of CUPTI ends Kymo's session first.
        for_each_wanted(cupti, |domain, id| unsafe {
            borrowed_callbacks::enable(cupti, handle, domain, id)
        });
        return 0;
    }
    let handle = match cupti.subscribe(on_event, mode == Mode::Shared) {
        Ok(handle) => handle,
        Err(failure) => return failure,
    };
    SUBSCRIBER.store(handle, Relaxed);
    for_each_wanted(cupti, |domain, id| {
        // SAFETY: the handle is CUPTI's own, and the other arguments are numbers.
        unsafe { (cupti.enable_callback)(1, handle, domain, id) };
    });
    0
}

/// Shows `enable` the domain and the id of each event that the options need.
fn for_each_wanted(cupti: &Cupti, enable: impl Fn(u32, u32)) {
    let config = config::get();
    let always = [
        CONTEXT_CREATED,
        CONTEXT_ENDING,
        DRIVER_STARTED,
        NODE_CREATED,
        NODE_CLONED,
    ];
    if hardware::is_wanted(Service::PcSampling) {
        enable(RESOURCES, CODE_LOADED);
        enable(RESOURCES, CODE_UNLOADING);
    }
    for id in always {
        enable(RESOURCES, id);
    }
    IS_COUNTING.store(hardware::is_wanted(Service::DispatchCounting), Relaxed);
    for api in APIS {
        for (id, name) in api.calls(cupti) {
            let role = api.learn_role(id, name);
            let is_wanted = config.settings.all_gpu_calls
                || role.switches_profiler().is_some()
                || (config.settings.launch_stacks && role.is_launch())
                || is_gated(api, role);
            if is_wanted {
                enable(api.domain, id);
            }
        }
    }
}

pub fn unsubscribe(cupti: &Cupti) {
    borrowed_callbacks::give_back(cupti);
    if let handle @ 1.. = SUBSCRIBER.swap(0, Relaxed) {
        // SAFETY: the handle is CUPTI's own.
        unsafe { cupti.unsubscribe(handle) };
    }
}

/// Detaches CUPTI from the driver, while nobody is subscribed. It was last held in `mode`.
pub fn finalize(cupti: &Cupti, mode: Mode) {
    /// The thread that is to finalise CUPTI, until it has.
    static DUE_ON: AtomicU32 = AtomicU32::new(0);
    fn finalize_once() {
        let finalize = library::loaded().and_then(|cupti| cupti.finalize);
        if let Some(finalize) = finalize
            && DUE_ON
                .compare_exchange(sys::tid(), 0, Relaxed, Relaxed)
                .is_ok()
        {
            // SAFETY: it takes nothing.
            unsafe { finalize() };
        }
    }
    unsafe extern "C" fn on_harmless_call(_: usize, _: u32, _: u32, data: *const c_void) {
        // SAFETY: only the callback of a driver call is enabled.
        if unsafe { (*data.cast::<Call>()).is_exit } != 0 {
            finalize_once();
        }
    }

    DUE_ON.store(sys::tid(), Relaxed);
    // While other threads use CUDA, CUPTI allows this only in the callback at the exit of a call.
    if let Ok(handle) = cupti.subscribe(on_harmless_call, mode == Mode::Shared) {
        // SAFETY: the handle is CUPTI's own, and is used only until CUPTI is finalised.
        unsafe {
            (cupti.enable_callback)(1, handle, DRIVER_API, driver::HARMLESS_CALL);
            driver::make_harmless_call();
            if DUE_ON.load(Relaxed) != 0 {
                cupti.unsubscribe(handle);
            }
        }
    }
    finalize_once();
    cupti.forget_subscription();
}

pub unsafe extern "C" fn on_event(_: usize, domain: u32, id: u32, data: *const c_void) {
    // SAFETY: CUPTI passes the data of that domain.
    unsafe {
        match (
            APIS.into_iter().find(|api| api.domain == domain),
            library::loaded(),
        ) {
            (Some(api), _) => on_call(api, id, &*data.cast()),
            (None, Some(cupti)) if id == DRIVER_STARTED => watch_unified_memory(cupti),
            (None, Some(cupti)) => on_resource(cupti, id, &*data.cast()),
            (None, None) => {}
        }
    }
}

/// Whether a call must take turns with the kernels whose hardware counters are read.
fn is_gated(api: Api, role: Role) -> bool {
    IS_COUNTING.load(Relaxed) && api.kind == kind::DRIVER && hardware::is_gated(role)
}

unsafe fn on_call(api: Api, id: u32, call: &Call) {
    // SAFETY: the arguments lie on the stack, below the caller's frames.
    let (role, arguments) = (api.role(id), unsafe { call.arguments.as_ref() });
    if is_gated(api, role) {
        // SAFETY: a launch has a symbol, an exit has a result, and every call has a place for our
        // word.
        unsafe {
            if let Some(turn) = call.kept.as_mut() {
                if call.is_exit == 0 {
                    let kernel = (role == Role::RunsKernel).then(|| bytes(call.symbol));
                    hardware::on_call_entry(role, kernel, call.context, call.correlation, turn);
                } else {
                    let result = call.result.as_ref().map_or(0, |result| *result);
                    hardware::on_call_exit(role, call.context, result == 0, *turn);
                }
            }
        }
    }
    if call.is_exit != 0 {
        return;
    }
    if let Some(is_on) = role.switches_profiler() {
        thread::switch_profiler(is_on);
    }
    if !link::is_awake() {
        return;
    }
    if let Some(arguments) = arguments.filter(|_| config::settings().all_gpu_calls) {
        let message = CuptiArguments {
            call: CallId {
                kind: api.kind,
                callback_id: id,
            },
            correlation: call.correlation,
        };
        thread::send(&message, &[arguments]);
    }
    // A call of the runtime goes on to one of the driver, with the same id.
    if config::settings().launch_stacks
        && role.is_launch()
        && last_launch().replace(call.correlation) != call.correlation
    {
        let work = if role == Role::RunsKernel {
            call.symbol as u64
        } else {
            id.into()
        };
        launch_stack::send(call.correlation.into(), work);
    }
}

unsafe fn on_resource(
    cupti: &Cupti,
    id: u32,
    &Resource {
        context, details, ..
    }: &Resource,
) {
    let mut device = 0;
    // SAFETY: the handles and the details are those that CUPTI has just passed for this id.
    unsafe {
        match id {
            CONTEXT_CREATED if (cupti.get_device_id)(context, &mut device) == 0 => {
                thread::send(&CuptiContext { ordinal: device }, &[]);
                hardware::on_context(context, device);
            }
            CONTEXT_ENDING => hardware::on_context_end(context),
            CODE_UNLOADING => hardware::on_unload(context),
            CODE_LOADED => {
                if let Some(module) = details.cast::<Module>().as_ref()
                    && !module.binary.is_null()
                {
                    hardware::on_load(core::slice::from_raw_parts(module.binary, module.bytes));
                }
            }
            NODE_CREATED | NODE_CLONED if !details.is_null() => {
                on_node(cupti, id, &*details.cast())
            }
            _ => {}
        }
    }
}

unsafe fn on_node(cupti: &Cupti, id: u32, [_, _, node, original]: &[*mut c_void; 4]) {
    // SAFETY: the handles are those that CUPTI has just passed, and the results go to locals.
    unsafe {
        let mut message = CuptiGraphNode {
            id: 0,
            copy_of: 0,
            tid: sys::tid().into(),
        };
        (cupti.get_node_id)(*node, &mut message.id);
        if id == NODE_CLONED {
            (cupti.get_node_id)(*original, &mut message.copy_of);
        }
        thread::send(&message, &[]);
        if id == NODE_CREATED && config::settings().graph_stacks {
            launch_stack::send(message.id, 0);
        }
    }
}

/// Turns on the records of unified memory. That is possible only between the driver's start and its
/// first context.
fn watch_unified_memory(cupti: &Cupti) {
    // After a handover it stays off, so that the next one is prompt.
    if other_tools::finished_calls() != Some(0) {
        return;
    }
    let mut counters = UNIFIED_MEMORY_COUNTERS.map(|counter| [ALL_DEVICES, counter, 0, 1]);
    // SAFETY: the array has that many of CUPTI's configurations.
    let status = unsafe {
        match (cupti.configure_unified_memory)(counters.as_mut_ptr(), counters.len() as u32) {
            0 => cupti.enable(kind::UNIFIED_MEMORY),
            failure => failure,
        }
    };
    IS_WATCHING_UNIFIED_MEMORY.store(status == 0, Relaxed);
    if status != 0 {
        thread::notify(GpuNotice::NoUnifiedMemory, status.into());
    }
}

/// CUPTI 13.0 sleeps for two seconds in this, so it is done once, while the rest is still recorded.
pub fn stop_watching_unified_memory(cupti: &Cupti) {
    if IS_WATCHING_UNIFIED_MEMORY.swap(false, Relaxed) {
        cupti.disable(kind::UNIFIED_MEMORY);
    }
}
