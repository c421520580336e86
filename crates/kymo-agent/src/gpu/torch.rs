//! Marks PyTorch's operators and modules as ranges, as an observer of its `RecordFunction`.
//!
//! A hook on modules would change what PyTorch does, as it leaves fast paths and breaks compiled
//! graphs for those. So at each operator, the modules around it are read from the thread's Python
//! frames.
//!
//! Any observer costs PyTorch about a microsecond an operator. So stacks of launches, which name
//! the forward operators by themselves, have only the backward ones observed.

use core::cell::Cell;
use core::ffi::c_char;
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use kymo_abi::gpu::{GpuNotice, Marker, MarkerKind};
use kymo_abi::runtime::{TORCH_DOMAIN, TORCH_KEY};

use crate::core::arch::zeroed_thread_local;
use crate::core::text::{Text, bytes, mix};
use crate::core::{config, thread};
use crate::loader::elf::{Module, find_function};
use crate::loader::libraries;
use crate::python;

const MAX_MODULES: usize = 24;
const MAX_NAME: usize = 256;
/// The method through which each module is called, since PyTorch 2.1.
const MODULE_CALL: &[u8] = b"_wrapped_call_impl";
/// Around each backward operator. It also covers the summing of that one's gradients.
const BACKWARD_PREFIX: &[u8] = b"autograd::engine::evaluate_function: ";
/// Which values of `RecordScope` are observed: operators, backward operators, TorchScript's functions, and `record_function`.
const SCOPES: [bool; 10] = [
    true, true, true, false, false, false, false, true, false, false,
];
const BACKWARD_SCOPE: [bool; 10] = [
    false, true, false, false, false, false, false, false, false, false,
];

/// A `RecordFunction`, as words.
type Call = *const i64;

/// `RecordFunctionCallback`. `start` returns a `unique_ptr`, through its first argument.
#[repr(C)]
struct Observer {
    start: unsafe extern "C" fn(*mut usize, Call) -> *mut usize,
    end: unsafe extern "C" fn(Call, usize),
    probability: f64,
    scopes: [bool; 10],
    needs: [bool; 6],
}

/// What the agent has found in the program's libtorch: its functions, and the places of fields in a
/// `RecordFunction`.
struct Torch {
    name: unsafe extern "C" fn(Call) -> *const c_char,
    /// Whether a call goes on beside its thread, as a collective does, and may end on another.
    is_async: unsafe extern "C" fn(Call) -> bool,
    thread_number: unsafe extern "C" fn() -> u64,
    /// Which words have a call's sequence number, and the thread of a backward one's forward.
    sequence: usize,
    forward_thread: usize,
}

static TORCH: AtomicPtr<Torch> = AtomicPtr::new(null_mut());

zeroed_thread_local! {
    /// The operators that the calling thread is in.
    unsafe fn own_ranges() -> Ranges = "kymo_torch_ranges";
}

/// What a thread has open. All zero is valid.
pub struct Ranges {
    operators: Cell<u16>,
    module_count: Cell<u16>,
    /// The open modules, the outermost first.
    modules: [Cell<OpenModule>; MAX_MODULES],
    /// The call in Python for which they were read, and how many operators were open around it.
    site: Cell<u64>,
    site_depth: Cell<u16>,
    /// When the last operator ended. A module that has returned since is taken to have ended then.
    last_end: Cell<u64>,
}

/// A call of one of PyTorch's modules that is shown as a range.
#[derive(Clone, Copy)]
struct OpenModule {
    /// A hash of the call's frame and the module.
    hash: u16,
    /// How many operators are open around the call.
    depth: u16,
}

/// Starts to observe PyTorch if `module` is its part for Python. When that is loaded, the rest has been
/// initialised.
pub fn bind(module: &Module) {
    // SAFETY: the loader keeps a module's name.
    let file = unsafe { bytes(module.info.dlpi_name) }
        .rsplit(|byte| *byte == b'/')
        .next();
    let is_torch = file.is_some_and(|file| file.starts_with(b"libtorch_python"));
    let is_wanted = config::settings().torch || config::settings().launch_stacks;
    if !is_torch || !is_wanted {
        return;
    }
    // SAFETY: PyTorch is loaded, and no operator has run.
    if let Err(cause) = unsafe { observe() } {
        thread::notify(GpuNotice::UnknownTorch, cause as u64);
    }
}

/// Why the operators of a PyTorch cannot be observed.
enum UnknownTorch {
    MissingFunction,
    UnknownLayout,
    NoMemory,
}

/// # Safety
/// `F` is the pointer type of the function with this mangled name.
unsafe fn function<F>(name: &str) -> Result<F, UnknownTorch> {
    // SAFETY: the caller's promise.
    unsafe { find_function(name) }.ok_or(UnknownTorch::MissingFunction)
}

/// Registers the observer.
unsafe fn observe() -> Result<(), UnknownTorch> {
    // The fields move between versions. In a new call only two are -1: the sequence number, and
    // a handle that lies three words after the forward thread.
    let mut blank = [0i64; 256];
    // SAFETY: a `RecordFunction` is far smaller than `blank`, and is destroyed as it was made.
    unsafe {
        let make: unsafe extern "C" fn(*mut i64, u8) =
            function("_ZN2at14RecordFunctionC1ENS_11RecordScopeE")?;
        let destroy: unsafe extern "C" fn(*mut i64) = function("_ZN2at14RecordFunctionD1Ev")?;
        let add: unsafe extern "C" fn(Observer) -> u64 =
            function("_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE")?;
        make(blank.as_mut_ptr(), 0);
        let mut unset = blank
            .iter()
            .enumerate()
            .filter(|(_, word)| **word == -1)
            .map(|(index, _)| index);
        let places = [unset.next(), unset.next(), unset.next()];
        destroy(blank.as_mut_ptr());
        let [Some(sequence), Some(handle), None] = places else {
            return Err(UnknownTorch::UnknownLayout);
        };
        let torch = Torch {
            name: function("_ZNK2at14RecordFunction4nameEv")?,
            is_async: function("_ZNK2at14RecordFunction7isAsyncEv")?,
            thread_number: function("_ZN2at14RecordFunction15currentThreadIdEv")?,
            sequence,
            forward_thread: handle.checked_sub(3).ok_or(UnknownTorch::UnknownLayout)?,
        };
        TORCH.store(
            libraries::keep(torch).ok_or(UnknownTorch::NoMemory)?,
            Release,
        );
        let all = Observer {
            start,
            end,
            probability: 1.0,
            scopes: SCOPES,
            needs: [false; 6],
        };
        let only_backward = Observer {
            start: start_backward,
            end: end_backward,
            scopes: BACKWARD_SCOPE,
            ..all
        };
        add(if config::settings().torch {
            all
        } else {
            only_backward
        });
    }
    Ok(())
}

fn send(kind: MarkerKind, key: u64, ticks: u64, text: &[u8]) {
    let head = Marker {
        kind,
        ticks,
        tid: thread::id(),
        key,
        bytes: None,
    }
    .to_message();
    let text = text.get(..MAX_NAME).unwrap_or(text);
    thread::send(&head, &[TORCH_DOMAIN, &[0], text]);
}

unsafe extern "C" fn start(context: *mut usize, call: Call) -> *mut usize {
    // SAFETY: PyTorch passes the place for the result, and a call that has those words and a name.
    unsafe {
        context.write(0);
        let Some(torch) = TORCH.load(Acquire).as_ref() else {
            return context;
        };
        let (name, ranges) = (bytes((torch.name)(call)), own_ranges());
        if (torch.is_async)(call) {
            send(MarkerKind::Start, key_of(call), kymo_abi::ticks(), name);
            return context;
        }
        let [sequence, forward] =
            [torch.sequence, torch.forward_thread].map(|offset| call.add(offset).read());
        let (kind, thread) = match forward {
            0 => (MarkerKind::Forward, (torch.thread_number)()),
            _ => (MarkerKind::Backward, forward as u64),
        };
        if forward == 0 {
            ranges.follow_modules();
            ranges
                .operators
                .set(ranges.operators.get().saturating_add(1));
            let name = name.strip_prefix(BACKWARD_PREFIX).unwrap_or(name);
            send(MarkerKind::Push, key_of(call), kymo_abi::ticks(), name);
        }
        if sequence >= 0 {
            send(kind, thread << 48 | sequence as u64, kymo_abi::ticks(), &[]);
        }
    }
    context
}

unsafe extern "C" fn end(call: Call, _: usize) {
    // SAFETY: it is null or was published whole, and PyTorch passes a call that has that word.
    let (is_async, is_pushed) = unsafe {
        let Some(torch) = TORCH.load(Acquire).as_ref() else {
            return;
        };
        (
            (torch.is_async)(call),
            call.add(torch.forward_thread).read() == 0,
        )
    };
    if is_async {
        send(MarkerKind::End, key_of(call), kymo_abi::ticks(), &[]);
    } else if is_pushed {
        let ranges = own_ranges();
        ranges.end_modules(0);
        ranges
            .operators
            .set(ranges.operators.get().saturating_sub(1));
        ranges.last_end.set(kymo_abi::ticks());
        send(MarkerKind::Pop, key_of(call), ranges.last_end.get(), &[]);
    }
}

/// Ties a call's end to its start. A `record_function` in a coroutine need not end in turn.
fn key_of(call: Call) -> u64 {
    call as u64 | TORCH_KEY
}

unsafe extern "C" fn start_backward(context: *mut usize, call: Call) -> *mut usize {
    // SAFETY: PyTorch passes the place for the result, and a call that has a name.
    unsafe {
        context.write(0);
        if let Some(torch) = TORCH.load(Acquire).as_ref() {
            send(
                MarkerKind::Push,
                TORCH_KEY,
                kymo_abi::ticks(),
                bytes((torch.name)(call)),
            );
        }
    }
    context
}

/// The engine sums an operator's gradients after its end. A GPU's thread of the engine does nothing
/// else.
unsafe extern "C" fn end_backward(_: Call, _: usize) {
    let kind = if python::site() == 0 {
        MarkerKind::Leave
    } else {
        MarkerKind::Pop
    };
    send(kind, TORCH_KEY, kymo_abi::ticks(), &[]);
}

impl Ranges {
    fn open(&self) -> &[Cell<OpenModule>] {
        self.modules
            .get(..self.module_count.get().into())
            .unwrap_or_default()
    }

    /// Ends all but the first `kept`, as far as no open operator is inside them.
    fn end_modules(&self, kept: usize) {
        while self
            .open()
            .get(kept..)
            .and_then(<[_]>::last)
            .is_some_and(|module| module.get().depth == self.operators.get())
        {
            self.module_count.set(self.module_count.get() - 1);
            send(MarkerKind::Pop, TORCH_KEY, self.last_end.get(), &[]);
        }
    }

    /// Ends the ranges of the modules that have returned, and begins those of the ones that have
    /// been called.
    fn follow_modules(&self) {
        // Most operators are called by another one.
        let site = python::site();
        if self.site.replace(site) == site && self.operators.get() > self.site_depth.get() {
            return;
        }
        self.site_depth.set(self.operators.get());
        // They come from the innermost out, so the outermost are those that stay in the ring.
        let mut ring = [(0, &[][..]); MAX_MODULES];
        let mut count = 0;
        let note = |frame, module, class| {
            if let Some(slot) = ring.get_mut(count % MAX_MODULES) {
                *slot = ((mix(frame, module) >> 48) as u16, class);
            }
            count += 1;
        };
        // SAFETY: the names are sent before this function returns.
        unsafe { python::receivers(MODULE_CALL, note) };
        let called = || {
            (0..count)
                .rev()
                .take(MAX_MODULES)
                .filter_map(|position| ring.get(position % MAX_MODULES))
        };
        let kept = self
            .open()
            .iter()
            .zip(called())
            .take_while(|(open, (hash, _))| open.get().hash == *hash)
            .count();
        self.end_modules(kept);
        if self.open().len() > kept {
            return;
        }
        for (slot, (hash, class)) in self.modules.iter().zip(called()).skip(kept) {
            let mut name = Text::<MAX_NAME>::EMPTY;
            name.push(b"nn.Module: ");
            name.push_some(class);
            slot.set(OpenModule {
                hash: *hash,
                depth: self.operators.get(),
            });
            self.module_count.set(self.module_count.get() + 1);
            send(
                MarkerKind::Push,
                TORCH_KEY,
                kymo_abi::ticks(),
                name.as_bytes(),
            );
        }
    }
}
