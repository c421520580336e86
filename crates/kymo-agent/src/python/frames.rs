//! Reads the calling thread's Python frames from inside the process, for GPU launches and timer
//! samples. By the time that the recorder could read them from outside, they would have moved on.

use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use kymo_abi::gpu::launch_stack::PythonFrames;
use kymo_abi::python::{Activation, Layout};

use super::api::{Object, class_name, field, some};
use crate::core::text::{list, mix};
use crate::core::thread;
use crate::loader::elf::Module;
use crate::loader::libraries;
use crate::support::stack;

const FRAMES_A_MESSAGE: usize = 64;

/// How to find a thread's frames in this process's interpreter.
struct Interpreter {
    layout: Layout,
    own_state: unsafe extern "C" fn() -> u64,
    is_ending: unsafe extern "C" fn() -> c_int,
}

static INTERPRETER: AtomicPtr<Interpreter> = AtomicPtr::new(null_mut());

/// A frame as it is sent to the recorder: two words.
pub type EncodedFrame = [[u8; 8]; 2];

/// Prepares to read the frames of the interpreter in `module`, which is never unloaded.
pub fn bind(layout: Layout, module: &Module) {
    let find = |name: &[u8]| module.defines(name, None);
    let functions = find(b"PyGILState_GetThisThreadState")
        .zip(find(b"Py_IsFinalizing").or_else(|| find(b"_Py_IsFinalizing")));
    // SAFETY: those are the functions' types.
    let interpreter = functions.map(|(own_state, is_ending)| unsafe {
        Interpreter {
            layout,
            own_state: core::mem::transmute::<usize, unsafe extern "C" fn() -> u64>(own_state),
            is_ending: core::mem::transmute::<usize, unsafe extern "C" fn() -> c_int>(is_ending),
        }
    });
    INTERPRETER.store(
        interpreter.and_then(libraries::keep).unwrap_or(null_mut()),
        Release,
    );
}

/// The interpreter's layout, and the address of the calling thread's `PyThreadState`, if it has one.
fn own_state() -> Option<(&'static Layout, u64)> {
    // SAFETY: neither function needs the GIL, or an interpreter that has started.
    unsafe {
        let interpreter = INTERPRETER.load(Acquire).as_ref()?;
        if (interpreter.is_ending)() != 0 {
            return None;
        }
        let state = (interpreter.own_state)();
        (state != 0).then_some((&interpreter.layout, state))
    }
}

/// Shows `visit` the thread's frames, from the innermost out.
fn walk(mut visit: impl FnMut(&Layout, Activation)) {
    if let Some((layout, state)) = own_state() {
        // SAFETY: only a thread itself changes its chain of frames, until the interpreter ends.
        let word = &mut |address| Some(unsafe { (address as *const u64).read() });
        layout.walk(state, word, |frame| visit(layout, frame));
    }
}

/// For each running call of a method with this name: its frame, its `self`, and the name of that
/// one's class.
///
/// # Safety
/// The names are used only until this thread goes back into Python.
pub unsafe fn receivers(method: &[u8], mut visit: impl FnMut(u64, u64, &'static [u8])) {
    const LENGTH: u64 = 16;
    // SAFETY: a frame keeps its code and its first variable, whose class has a name. A string has
    // at least a byte for each character. Each is used before the frame ends.
    walk(|layout, Activation { code, frame, .. }| unsafe {
        let name: Object = field(code as Object, layout.code_name());
        let text = list(
            name.byte_add(layout.ascii_text() as usize).cast(),
            field(name, layout.in_object(LENGTH)),
        );
        // 3.14 tags its references.
        if text.ends_with(method)
            && field::<i32>(code as Object, layout.code_arguments()) > 0
            && let Some(receiver) =
                some((field::<usize>(frame as Object, layout.frame_locals()) & !7) as Object)
        {
            visit(frame, receiver as u64, class_name(layout, receiver));
        }
    });
}

/// A hash of all the thread's frames and their instructions.
pub fn hash() -> u64 {
    let mut hash = 0;
    walk(|_, frame| hash = frame.encode().into_iter().fold(hash, mix));
    hash
}

/// A hash of the innermost frame and its instruction.
pub fn site() -> u64 {
    // SAFETY: as in `walk`.
    let word = &mut |address| Some(unsafe { (address as *const u64).read() });
    let hash = |(layout, state): (&Layout, u64)| {
        let frame = layout.innermost(state, word).filter(|frame| *frame != 0)?;
        Some(mix(frame, word(frame + layout.frame_position())?))
    };
    own_state().and_then(hash).unwrap_or(0)
}

/// Sends the thread's frames to the recorder, if it has any.
pub fn send() {
    let send_batch = |frames: &[EncodedFrame]| {
        thread::send(&PythonFrames, &[frames.as_flattened().as_flattened()]);
    };
    let mut batch = [EncodedFrame::default(); FRAMES_A_MESSAGE];
    let mut count = 0;
    walk(|_, frame| {
        if let Some(slot) = batch.get_mut(count) {
            *slot = frame.encode().map(u64::to_le_bytes);
        }
        count += 1;
        if count == FRAMES_A_MESSAGE {
            send_batch(&batch);
            count = 0;
        }
    });
    if count > 0 {
        send_batch(batch.get(..count).unwrap_or_default());
    }
}

/// Encodes the thread's innermost frames for a signal handler, and returns their number and whether
/// they are all. The thread may have been changing them, so the kernel reads them: it survives a
/// stray pointer.
pub fn copy_interrupted(into: &mut [EncodedFrame]) -> (usize, bool) {
    /// Enough for the fields of one frame.
    const BLOCK: usize = 128;
    let Some((layout, state)) = own_state() else {
        return (0, true);
    };
    let mut block = [0; BLOCK];
    let mut block_start = None;
    let word = &mut |address: u64| {
        let start = address as usize & !(BLOCK - 1);
        if block_start != Some(start) {
            block = *stack::copy(start, &mut [MaybeUninit::uninit(); BLOCK]).first_chunk()?;
            block_start = Some(start);
        }
        block
            .get(address as usize - start..)?
            .first_chunk()
            .copied()
            .map(u64::from_le_bytes)
    };
    let mut count = 0;
    let walked = layout.walk_at_most(into.len(), state, word, |frame| {
        if let Some(slot) = into.get_mut(count) {
            *slot = frame.encode().map(u64::to_le_bytes);
            count += 1;
        }
    });
    walked.map_or((0, true), |is_whole| (count, is_whole))
}
