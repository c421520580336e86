//! Takes the callbacks of rocprofiler-sdk, AMD's profiling library, for what it tells as it
//! happens: calls, markers, and code that is loaded.

use core::ffi::{c_char, c_int, c_void};

use kymo_abi::gpu::MarkerKind;
use kymo_abi::gpu::hardware::CodeBytes;
use kymo_abi::gpu::rocm_items::{Api, ApiCall, ItemKind};
use kymo_abi::record::MAX_PAYLOAD;

use super::sdk::{self, Event, MAX_OPERATIONS, OnEvent, Record, Sdk, Status, check, describe};
use super::{
    definitions, device_counting, dispatch_counting, fork_state, forks, items, rccl, streams,
};
use crate::core::text::{Text, bytes, list};
use crate::core::{config, thread};
use crate::gpu::gpu_calls::Verb;
use crate::gpu::launch_stack;
use crate::runtimes::user::{is_in_roctx, send_roctx};

/// Each kind of call, and whether it is recorded only when all calls are.
const APIS: [(&str, Api, bool); 8] = [
    ("HIP_COMPILER_API", Api::Hip, true),
    ("HSA_CORE_API", Api::Hsa, true),
    ("HSA_AMD_EXT_API", Api::Hsa, true),
    ("HSA_IMAGE_EXT_API", Api::Hsa, true),
    ("HSA_FINALIZE_EXT_API", Api::Hsa, true),
    ("RCCL_API", Api::Rccl, false),
    ("ROCDECODE_API", Api::RocDecode, false),
    ("ROCJPEG_API", Api::RocJpeg, false),
];
/// SDKs before 1.3 lack these.
const NEWER_APIS: [(&str, Api); 2] = [
    ("HIPFILE_API", Api::HipFile),
    ("ROCSHMEM_API", Api::RocShmem),
];
const OTHERS: [(&str, OnEvent); 3] = [
    ("CODE_OBJECT", on_code),
    ("MARKER_CORE_API", on_marker),
    ("MARKER_CONTROL_API", on_marker),
];
const RUNTIME_STARTS: &str = "RUNTIME_INITIALIZATION";
const MAX_FIELD: usize = 512;
const STORED_IN_MEMORY: u32 = 2;
/// The ids of the SDK's ranges get this, to stay apart from the agent's own.
const SDK_RANGE: u64 = 1 << 62;

type CallText = Text<4096>;

/// Subscribes to each kind of callback. One that fails leaves the rest to be recorded.
pub fn configure(sdk: &Sdk, context: u64) -> Result<(), Status> {
    let watch = |name, operations: &[i32], on_event: OnEvent, data| {
        let kind = sdk.callbacks.kind(name).ok_or(sdk::KIND_NOT_FOUND)?;
        let first = if operations.is_empty() {
            core::ptr::null()
        } else {
            operations.as_ptr()
        };
        // SAFETY: the SDK copies the operations, and the callback is static.
        check(unsafe {
            (sdk.configure_callback_tracing_service)(
                context,
                kind,
                first,
                operations.len(),
                on_event,
                data,
            )
        })
    };
    let mut chosen = [0; MAX_OPERATIONS];
    let mut count = 0;
    let runtime = sdk.callbacks.kind("HIP_RUNTIME_API").unwrap_or(0);
    let wanted = (0..MAX_OPERATIONS as i32).filter(|operation| {
        let name = sdk.callbacks.operation(runtime, *operation);
        let verb = Verb::of(name, "hip");
        !name.is_empty() && (verb.is_recorded() || verb.role().switches_profiler().is_some())
    });
    for (place, operation) in chosen.iter_mut().zip(wanted) {
        *place = operation;
        count += 1;
    }

    let chosen = chosen.get(..count).unwrap_or_default();
    let mut result = watch("HIP_RUNTIME_API", chosen, on_hip_call, Api::Hip as usize);
    for (name, api, is_rare) in APIS {
        if !is_rare || config::settings().all_gpu_calls {
            result = result.and(watch(name, &[], on_call, api as usize));
        }
    }
    for (name, api) in NEWER_APIS {
        if sdk.callbacks.kind(name).is_some() {
            result = result.and(watch(name, &[], on_call, api as usize));
        }
    }
    for (name, on_event) in OTHERS {
        result = result.and(watch(name, &[], on_event, 0));
    }
    if tells_of_runtimes(sdk) {
        result = result.and(watch(RUNTIME_STARTS, &[], on_runtime, 0));
    }
    if streams::come_from_sdk(sdk) {
        result = result.and(watch("HIP_STREAM", &[], streams::on_stream, 0));
    }
    result.and(streams::configure(sdk, context))
}

/// Whether the SDK can say when HSA starts.
pub fn tells_of_runtimes(sdk: &Sdk) -> bool {
    sdk.callbacks.kind(RUNTIME_STARTS).is_some()
}

unsafe extern "C" fn on_hip_call(event: Event, start: *mut u64, api: usize) {
    if let Some(sdk) = sdk::loaded().filter(|sdk| !streams::come_from_sdk(sdk)) {
        streams::on_call(sdk, &event);
    }
    // SAFETY: these are the SDK's arguments.
    unsafe { on_call(event, start, api) }
}

unsafe extern "C" fn on_call(event: Event, start: *mut u64, api: usize) {
    // SAFETY: the SDK keeps that word for us from the call's start to its end.
    let (Some((sdk, name)), Some(start)) = (describe(&event), unsafe { start.as_mut() }) else {
        return;
    };
    forks::resume();
    if api == Api::Rccl as usize {
        rccl::on_call(sdk, &event, name);
    }
    if event.phase == Event::ENTER {
        let role = Verb::of(name, "hip").role();
        let is_recording = crate::core::link::is_awake();
        if let Some(is_on) = role.switches_profiler() {
            thread::switch_profiler(is_on);
        }
        if is_recording && config::settings().launch_stacks && role.is_launch() {
            launch_stack::send(event.correlation, 0);
        }
        *start = if is_recording { sdk.now() } else { 0 };
    } else if *start != 0 {
        let call = ApiCall {
            api: api as u64,
            correlation: event.correlation,
            tid: event.tid,
            start: *start,
            end: sdk.now(),
        };
        if config::settings().all_gpu_calls {
            send_with_arguments(sdk, event, call, name);
        } else {
            items::send_record(&call, name);
        }
    }
}

#[inline(never)]
fn send_with_arguments(sdk: &Sdk, event: Event, call: ApiCall, name: &[u8]) {
    let mut text = CallText::EMPTY;
    text.push_field(name, MAX_FIELD);
    // SAFETY: the callback gets `text`. No pointer is followed, as the call may have freed its
    // target.
    unsafe {
        (sdk.iterate_callback_tracing_kind_operation_args)(
            event,
            add_argument,
            0,
            (&raw mut text).cast(),
        )
    };
    items::send_record(&call, text.as_bytes());
}

unsafe extern "C" fn add_argument(
    _: u32,
    _: i32,
    _: u32,
    _: usize,
    _: i32,
    type_name: *const c_char,
    name: *const c_char,
    value: *const c_char,
    _: i32,
    text: *mut c_void,
) -> c_int {
    // SAFETY: the SDK passes C strings, and what `send_with_arguments` gave it.
    let (text, fields) = unsafe {
        (
            &mut *text.cast::<CallText>(),
            [type_name, name, value].map(|text| bytes(text)),
        )
    };
    for field in fields {
        if !text.push_field(field, MAX_FIELD) {
            // Anything but zero stops the SDK's iteration.
            return 1;
        }
    }
    0
}

unsafe extern "C" fn on_runtime(event: Event, _: *mut u64, _: usize) {
    if let Some((sdk, b"RUNTIME_INITIALIZATION_HSA")) = describe(&event) {
        on_hsa_start(sdk);
    }
}

/// Records the ROCTx calls that no wrapper sees, such as those that Python makes through ctypes.
unsafe extern "C" fn on_marker(event: Event, _: *mut u64, _: usize) {
    let Some((_, name)) = describe(&event).filter(|_| !is_in_roctx().get()) else {
        return;
    };
    // SAFETY: the payload has its size, two words of arguments, and the result. Texts come first.
    unsafe {
        let call = Record::at(event.payload);
        match (name, event.phase) {
            (b"roctxMarkA", Event::ENTER) => send_roctx(MarkerKind::Mark, 1, call.text(8)),
            (b"roctxRangePushA", Event::ENTER) => send_roctx(MarkerKind::Push, 1, call.text(8)),
            (b"roctxRangePop", Event::ENTER) => send_roctx(MarkerKind::Pop, 1, b""),
            (b"roctxRangeStartA", Event::EXIT) => {
                send_roctx(MarkerKind::Start, SDK_RANGE | call.word(24), call.text(8))
            }
            (b"roctxRangeStop", Event::ENTER) => {
                send_roctx(MarkerKind::End, SDK_RANGE | call.word(8), b"")
            }
            (b"roctxProfilerPause" | b"roctxProfilerResume", Event::ENTER) => {
                thread::switch_profiler(name.ends_with(b"Resume"));
            }
            _ => {}
        }
    }
}

unsafe extern "C" fn on_code(event: Event, _: *mut u64, _: usize) {
    let Some((_, name)) = describe(&event).filter(|_| event.phase == Event::ENTER) else {
        return;
    };
    forks::resume();
    // SAFETY: the payload is that operation's, and a code object's memory stays while it is loaded.
    unsafe {
        let record = Record::at(event.payload);
        match name {
            b"CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER" => {
                dispatch_counting::on_kernel(record.word(8), record.word(24));
                definitions::define(ItemKind::Kernel, record.0, record.text(24))
            }
            b"CODE_OBJECT_LOAD" => {
                definitions::define(ItemKind::CodeObject, record.0, record.text(32));
                // It is disassembled when the process may be gone.
                if super::pc_sampling::is_on() && record.word(64) as u32 == STORED_IN_MEMORY {
                    for piece in list(record.word(72) as *const u8, record.word(80) as usize)
                        .chunks(MAX_PAYLOAD - 8)
                    {
                        thread::send(&CodeBytes { id: record.word(8) }, &[piece]);
                    }
                }
            }
            _ => {}
        }
    }
}

/// Runs when the SDK has taken HSA's table, before the program can have a queue.
pub fn on_hsa_start(sdk: &Sdk) {
    fork_state::note_hsa_start();
    forks::resume();
    dispatch_counting::start(sdk);
    device_counting::start(sdk);
}
