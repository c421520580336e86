//! Numbers and names Python's functions, and writes the records of their calls.
//!
//! Each record has a *passage*, which says how the function was entered or left: by a plain call or
//! return, by suspending or resuming a generator, or by an exception.

use core::cell::Cell;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicIsize, AtomicUsize};

use kymo_abi::python::passage;
use kymo_abi::record::RecordKind;
use kymo_abi::runtime::{Annotation, FIRST_SLOT, Library, ValueKind};
use kymo_abi::ticks;

use super::api::{Api, Object, field, some};
use super::builtin_names;
use super::unsupported::Unsupported;
use crate::core::arch::zeroed_thread_local;
use crate::core::text::{list, mix};
use crate::core::{link, process, thread};
use crate::runtimes::names::Name;

const MAX_PATH: usize = 4096;
/// `CO_NEWLOCALS`, which functions have and classes and modules lack.
const IS_FUNCTION: i32 = 2;

/// The places in each code object's `co_extra` for its number, and before 3.11 for its qualified
/// name.
static NUMBER_INDEX: AtomicIsize = AtomicIsize::new(-1);
static NAME_INDEX: AtomicIsize = AtomicIsize::new(-1);
static NEXT_NUMBER: AtomicUsize = AtomicUsize::new(builtin_names::NUMBERS);

zeroed_thread_local! {
    /// What the calling thread knows of its Python calls.
    unsafe pub fn own_tracer() -> Tracer = "kymo_python_tracer";
}

/// What a thread knows of its Python calls. All zero is valid.
pub struct Tracer {
    /// How many of the innermost calls began while nothing was being recorded.
    passed_over: Cell<u32>,
}

impl Tracer {
    /// Forgets the calls that were not recorded. After a switch of greenlets, the innermost calls
    /// are other ones.
    pub fn forget_passed_over(&self) {
        self.passed_over.set(0);
    }
}

/// A Python function by its code object, or a built-in one.
#[derive(Clone, Copy)]
pub struct Function {
    pub object: Object,
    pub number: usize,
}

/// Reserves the slots in code objects where the agent keeps their numbers and names.
///
/// # Safety
/// The thread holds the GIL.
pub unsafe fn prepare(api: &Api) -> Result<(), Unsupported> {
    // SAFETY: the caller's promise. `Py_DecRef` accepts null.
    unsafe {
        NUMBER_INDEX.store((api.new_extra)(None), Relaxed);
        if api.layout.minor() < 11 {
            NAME_INDEX.store((api.new_extra)(Some(api.release)), Relaxed);
        }
    }
    if NUMBER_INDEX.load(Relaxed) < 0 {
        return Err(Unsupported::NoCodeSlot);
    }
    Ok(())
}

/// What the agent keeps in one slot of a code object, if anything.
///
/// # Safety
/// The thread holds the GIL, and `code` is a code object.
#[inline(always)]
unsafe fn extra(api: &Api, code: Object, index: &AtomicIsize) -> Option<Object> {
    let index = index.load(Relaxed);
    if index < 0 {
        return None;
    }
    let mut found = null_mut();
    // SAFETY: the caller's promise.
    unsafe { (api.extra)(code, index, &mut found) };
    some(found)
}

/// # Safety
/// The thread holds the GIL, and `code` is a code object.
unsafe fn qualified_name(api: &Api, code: Object) -> Object {
    // SAFETY: the caller's promise.
    unsafe { extra(api, code, &NAME_INDEX).unwrap_or_else(|| field(code, api.layout.code_name())) }
}

/// Gives qualified names to the functions and classes that `code` defines. Before 3.11 a code object
/// has only its bare name, but the code that defines it always runs first.
///
/// # Safety
/// The thread holds the GIL, `code` is a code object, and the call is inside [`Api::quietly`].
unsafe fn qualify_children(api: &Api, code: Object) {
    // SAFETY: the caller's promise. Each new name belongs to its code object.
    unsafe {
        let own: Object = field(code, api.layout.code_name());
        let pattern = match api.text(own) {
            b"<module>" => return,
            [b'<', ..] if api.text(own) != b"<lambda>" => c"%U.%U",
            _ if field::<i32>(code, api.layout.code_flags()) & IS_FUNCTION == 0 => c"%U.%U",
            _ => c"%U.<locals>.%U",
        };
        let constants = field(code, api.layout.code_constants());
        for index in 0..(api.tuple_size)(constants) {
            let child = (api.tuple_item)(constants, index);
            if api.type_of(child) != api.code_type {
                continue;
            }
            let bare: Object = field(child, api.layout.code_name());
            let name = (api.format)(pattern.as_ptr(), qualified_name(api, code), bare);
            if name.is_null() {
                return;
            }
            (api.set_extra)(child, NAME_INDEX.load(Relaxed), name);
        }
    }
}

impl Function {
    /// # Safety
    /// The thread holds the GIL, and `code` is a code object.
    #[inline(always)]
    pub unsafe fn of_code(api: &Api, code: Object) -> Self {
        // SAFETY: the caller's promise.
        let number = unsafe {
            extra(api, code, &NUMBER_INDEX)
                .map_or_else(|| number(api, code), |number| number as usize)
        };
        Self {
            object: code,
            number,
        }
    }

    /// Whether the recorder has said that it wants no more of it.
    #[inline(always)]
    pub fn is_switched_off(self) -> bool {
        link::header().is_some_and(|header| header.is_switched_off(self.number))
    }

    /// Records an entry, unless nothing is being recorded now. Returns whether it has.
    ///
    /// # Safety
    /// The thread holds the GIL, and the function's object is alive.
    #[inline(always)]
    pub unsafe fn enter(self, api: &Api, passage: u64) -> bool {
        let is_resting = link::header().is_some_and(|header| header.resting.load(Relaxed) != 0);
        let passed_over = &own_tracer().passed_over;
        // The recorder ignores the exits of those that are forgotten here.
        passed_over.set(if is_resting {
            passed_over.get().saturating_add(1)
        } else {
            0
        });
        // SAFETY: the caller's promise.
        !is_resting && unsafe { self.record(api, RecordKind::Enter, passage) }
    }

    /// Records an exit, unless its entry was passed over.
    ///
    /// # Safety
    /// The thread holds the GIL, and the function's object is alive.
    #[inline(always)]
    pub unsafe fn exit(self, api: &Api, passage: u64) {
        let passed_over = &own_tracer().passed_over;
        match passed_over.get().checked_sub(1) {
            Some(rest) => passed_over.set(rest),
            // SAFETY: the caller's promise.
            None => _ = unsafe { self.record(api, RecordKind::Exit, passage) },
        }
    }

    #[inline(always)]
    unsafe fn record(self, api: &Api, kind: RecordKind, passage: u64) -> bool {
        // SAFETY: the caller's promise.
        let slot = self
            .name(&[])
            .slot()
            .or_else(|| unsafe { self.define(api) });
        let Some(slot) = slot else { return false };
        thread::record(kind.site(FIRST_SLOT + slot), passage, ticks());
        true
    }

    #[inline(always)]
    fn name<'a>(self, pieces: &'a [&'a [u8]]) -> Name<'a> {
        Name::with_key(
            Library::PYTHON,
            pieces,
            mix(Library::PYTHON.number(), (self.number as u64) << 8),
        )
    }

    /// Sends the function's name and source to the recorder, and returns the slot that it gets.
    #[cold]
    #[inline(never)]
    unsafe fn define(self, api: &Api) -> Option<u32> {
        let send_name = |name: &[u8], path: &[u8], first_line: u32| {
            let place = u64::from(first_line) << 32 | self.number.min(u32::MAX as usize) as u64;
            let source = (path.get(..MAX_PATH).unwrap_or(path), place);
            self.name(&[name]).define(|| source)
        };
        if process::has_stopped() {
            return None;
        }
        // SAFETY: the caller's promise. The object holds each string, but for the one that is
        // released.
        unsafe {
            api.quietly(|| {
                if self.number >= builtin_names::NUMBERS {
                    let file = field(self.object, api.layout.code_file());
                    let line = field(self.object, api.layout.code_first_line());
                    return send_name(
                        api.text(qualified_name(api, self.object)),
                        api.text(file),
                        line,
                    );
                }
                let name = builtin_names::name(api, self.object);
                let slot = send_name(api.text(name), &[], 0);
                (api.release)(name);
                slot
            })
        }
    }
}

/// Gives a code object its number.
#[cold]
unsafe fn number(api: &Api, code: Object) -> usize {
    let fresh = NEXT_NUMBER.fetch_add(1, Relaxed);
    // SAFETY: the caller's promise. Nothing frees or follows what is stored at that index.
    let assign = || unsafe {
        // Without the GIL, another thread may have been first.
        if let Some(known) = extra(api, code, &NUMBER_INDEX) {
            return known as usize;
        }
        api.quietly(|| {
            (api.set_extra)(code, NUMBER_INDEX.load(Relaxed), fresh as Object);
            if NAME_INDEX.load(Relaxed) >= 0 {
                qualify_children(api, code);
            }
        });
        fresh
    };
    api.exclusively(assign).unwrap_or(fresh)
}

/// For the `rocprofsys` package, which chooses and names calls itself. It must keep its name and
/// type.
#[unsafe(no_mangle)]
unsafe extern "C" fn kymo_agent_python_call(text: *const u8, length: usize, is_entry: bool) {
    // SAFETY: the package passes a name with its length.
    let text = unsafe { list(text, length) };
    let kind = if is_entry {
        RecordKind::Enter
    } else {
        RecordKind::Exit
    };
    Name::new(Library::PYTHON, &[text]).record(kind, passage::PLAIN, ticks());
}

/// Adds a value to the call that the `rocprofsys` package has just begun. It must keep its name and
/// type. `text` has a name, a zero byte, and any value.
#[unsafe(no_mangle)]
unsafe extern "C" fn kymo_agent_python_annotation(
    text: *const u8,
    length: usize,
    is_number: bool,
    number: i32,
) {
    let kind = if is_number {
        ValueKind::Signed
    } else {
        ValueKind::Text
    };
    let head = Annotation {
        kind: kind as u32,
        is_call_argument: 1,
        value: number as u64,
    };
    // SAFETY: the package passes a text with its length.
    thread::send(&head, &[unsafe { list(text, length.min(MAX_PATH)) }]);
}
