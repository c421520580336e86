//! Puts the agent's functions before the initialisers of an interpreter's built-in modules. That gives
//! it the GIL as such a module is imported.

use core::ffi::c_char;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::api::Object;
use super::unsupported::Unsupported;
use crate::core::text::bytes;
use crate::loader::elf::Module;

pub type Initializer = unsafe extern "C" fn() -> Object;

/// `struct _inittab`
#[repr(C)]
struct Entry {
    name: *const c_char,
    initialize: Initializer,
}

/// The real initialiser of a built-in module, in whose place the agent has put its own.
pub struct ReplacedInitializer(AtomicUsize);

impl ReplacedInitializer {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Has `interpreter`, which has not started yet, call `own` to initialise the module `name`.
    pub fn replace(
        &self,
        interpreter: &Module,
        name: &[u8],
        own: Initializer,
    ) -> Result<(), Unsupported> {
        let table = interpreter
            .defines(b"PyImport_Inittab", None)
            .ok_or(Unsupported::MissingSymbol)? as *const *mut Entry;
        // SAFETY: that is a writable list which a null name ends, and embedders may change it until the
        // start.
        unsafe {
            let entries = (0..).map(|index| table.read().add(index));
            let entry = entries
                .take_while(|entry| !(**entry).name.is_null())
                .find(|entry| bytes((**entry).name) == name)
                .ok_or(Unsupported::MissingModule)?;
            self.0.store((*entry).initialize as usize, Relaxed);
            (*entry).initialize = own;
        }
        Ok(())
    }

    /// The interpreter's own initialiser, if it has been replaced.
    pub fn real(&self) -> Option<Initializer> {
        // SAFETY: only `replace` stores an address, and a null function pointer is `None`.
        unsafe { core::mem::transmute::<usize, Option<Initializer>>(self.0.load(Relaxed)) }
    }
}
