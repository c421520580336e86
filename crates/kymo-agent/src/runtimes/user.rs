//! The regions that a program names: through `kymo.h`, rocprofiler-systems' user library, or ROCTx.

use core::cell::Cell;
use core::ffi::{c_char, c_int};

use kymo_abi::causal::Visit;
use kymo_abi::gpu::MarkerKind;
use kymo_abi::runtime::{Library, ROCTX_DOMAIN, RuntimeNotice, ValueKind};

use super::call::Call;
use super::names::Name;
use super::regions::{mark, pop, pop_named, push};
use crate::core::arch::zeroed_thread_local;
use crate::core::text::{Text, bytes, list};
use crate::core::thread;
use crate::gpu::nvtx;
use crate::loader::elf::Module;

const MAX_TEXT: usize = 1024;
const MAX_ANNOTATIONS: usize = 256;

/// Gives `record` the name. A region without one gets a stand-in, so that its end stays its own.
#[inline(always)]
fn named(text: &[u8], record: impl FnOnce(Name)) {
    if text.is_empty() {
        thread::send_notice(RuntimeNotice::Nameless);
    }
    record(Name::new(
        Library::USER,
        &[if text.is_empty() { b"[unnamed]" } else { text }],
    ));
}

// Programs are built against these. They must keep their names and types.

#[unsafe(no_mangle)]
unsafe extern "C" fn kymo_agent_begin(text: *const u8, length: usize) {
    // SAFETY: the header and the crate pass a name with its length.
    named(unsafe { list(text, length) }, push);
}

#[unsafe(no_mangle)]
extern "C" fn kymo_agent_end() {
    pop(Library::USER);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn kymo_agent_mark(text: *const u8, length: usize) {
    // SAFETY: the same.
    named(unsafe { list(text, length) }, mark);
}

#[unsafe(no_mangle)]
extern "C" fn kymo_agent_switch(is_on: bool) {
    thread::switch_profiler(is_on);
}

#[unsafe(no_mangle)]
extern "C" fn kymo_agent_trace(is_on: bool, is_inherited: bool) {
    let switch = kymo_abi::tracing::TracingSwitch {
        is_on: is_on.into(),
        is_inherited: is_inherited.into(),
    };
    thread::send(&switch, &[]);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn kymo_agent_end_named(text: *const u8, length: usize) {
    // SAFETY: the same.
    named(unsafe { list(text, length) }, pop_named);
}

/// `rocprofsys_annotation_t`
#[repr(C)]
struct Annotation {
    name: *const c_char,
    kind: usize,
    value: *const u8,
}

/// Fills the callbacks of rocprofiler-systems' user library, if this is one: AMD's or ours.
pub fn bind(module: &Module) {
    const UNION: c_int = 0;
    #[repr(C)]
    struct Callbacks([*const (); 10]);
    let Some(configure) = module.defines(b"rocprofsys_user_configure", None) else {
        return;
    };
    crate::core::process::expect_records();
    let callbacks = Callbacks([
        trace::<true, true> as _,
        trace::<false, true> as _,
        trace::<true, false> as _,
        trace::<false, false> as _,
        push_plain as _,
        pop_plain as _,
        progress_plain as _,
        push_annotated as _,
        pop_annotated as _,
        progress_annotated as _,
    ]);
    // SAFETY: that is the function's type, and it only stores the pointers.
    unsafe {
        core::mem::transmute::<usize, unsafe extern "C" fn(c_int, Callbacks, usize) -> c_int>(
            configure,
        )(UNION, callbacks, 0)
    };
}

extern "C" fn trace<const IS_ON: bool, const IS_INHERITED: bool>() -> c_int {
    kymo_agent_trace(IS_ON, IS_INHERITED);
    0
}

macro_rules! region_callbacks {
    ($($plain:ident, $annotated:ident: $visit:ident, $before:expr, $after:expr;)*) => {$(
        unsafe extern "C" fn $plain(text: *const c_char) -> c_int {
            // SAFETY: there are no annotations.
            unsafe { $annotated(text, core::ptr::null(), 0) }
        }

        #[inline(always)]
        unsafe extern "C" fn $annotated(text: *const c_char, annotations: *const Annotation, count: usize) -> c_int {
            // SAFETY: the program passes null or a C string, and null or that many annotations.
            let text = unsafe { bytes(text) };
            if crate::causal::points::visit(Visit::$visit, text) {
                return 0;
            }
            // SAFETY: the same.
            named(text, |name| unsafe {
                $before(name);
                (0..count.min(MAX_ANNOTATIONS)).filter(|_| !annotations.is_null()).for_each(|index| annotate(&*annotations.add(index)));
                $after(name);
            });
            0
        }
    )*};
}

region_callbacks! {
    push_plain, push_annotated: Arrival, push, core::convert::identity;
    pop_plain, pop_annotated: Departure, core::convert::identity, pop_named;
    progress_plain, progress_annotated: Throughput, push, pop_named;
}

/// # Safety
/// Its value is of the type that it says.
unsafe fn annotate(&Annotation { name, kind, value }: &Annotation) {
    // SAFETY: the caller's promise.
    let (name, (kind, number, text)) = unsafe {
        let signed = |integer: i64| (ValueKind::Signed, integer as u64, &[][..]);
        let unsigned = |number: u64| (ValueKind::Unsigned, number, &[][..]);
        let real = |float: f64| (ValueKind::Real, float.to_bits(), &[][..]);
        (
            bytes(name),
            match kind {
                6 => (ValueKind::Address, value as u64, &[][..]),
                _ if value.is_null() => return,
                1 => (ValueKind::Text, 0, bytes(value.cast())),
                2 | 4 => unsigned(value.cast::<u64>().read_unaligned()),
                3 => signed(value.cast::<i64>().read_unaligned()),
                5 => real(value.cast::<f64>().read_unaligned()),
                7 => signed(value.cast::<i32>().read_unaligned().into()),
                8 => unsigned(value.cast::<u32>().read_unaligned().into()),
                9 => real(value.cast::<f32>().read_unaligned().into()),
                10 => signed(value.cast::<i16>().read_unaligned().into()),
                11 => unsigned(value.cast::<u16>().read_unaligned().into()),
                _ => return,
            },
        )
    };
    let [name, text] = [name, text].map(|whole| whole.get(..MAX_TEXT).unwrap_or(whole));
    let head = kymo_abi::runtime::Annotation {
        kind: kind as u32,
        is_call_argument: 0,
        value: number,
    };
    thread::send(&head, &[name, &[0], text]);
}

zeroed_thread_local! {
    /// Whether the calling thread is in the wrapper of a ROCTx call, which rocprofiler-sdk then
    /// reports again.
    unsafe pub fn is_in_roctx() -> Cell<bool> = "kymo_is_in_roctx";
}

/// Records a ROCTx call as a marker, as NVTX's are, so that GPU work can be put under it.
pub fn roctx(call: &Call, kind: MarkerKind) -> usize {
    let has_text = !matches!(kind, MarkerKind::Pop | MarkerKind::End);
    let text = if has_text {
        // SAFETY: those calls take a C string.
        unsafe { bytes(call.word(0) as *const c_char) }
    } else {
        &[]
    };
    let send = |key| send_roctx(kind, key, text);
    match kind {
        // A library that no tool has bound gives every range one id.
        MarkerKind::Start => {
            let id = nvtx::new_range_id();
            send(id);
            return id as usize;
        }
        MarkerKind::End => send(call.word(0) as u64),
        _ => send(1),
    }
    if kind == MarkerKind::End {
        return 0;
    }
    let is_inside = is_in_roctx();
    is_inside.set(true);
    let result = call.forward();
    is_inside.set(false);
    result
}

pub fn send_roctx(kind: MarkerKind, key: u64, text: &[u8]) {
    if text.len() < MAX_TEXT {
        return nvtx::send_marker(kind, key, None, [ROCTX_DOMAIN, text]);
    }
    let mut cut = Text::<MAX_TEXT>::EMPTY;
    cut.push_name(&[text]);
    nvtx::send_marker(kind, key, None, [ROCTX_DOMAIN, cut.as_bytes()]);
}
