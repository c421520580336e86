//! Makes the agent call glibc's own functions where another module has replaced them.
//!
//! Sanitizers replace functions such as `on_exit` and `memcpy`. The agent starts before they do,
//! when their versions cannot run yet. Later they would take its rings for the program's memory,
//! and report races or uninitialised reads there.

use core::ffi::c_char;

use libc::{Elf64_Ehdr, dl_phdr_info};

use crate::core::arch::{import_slot, weak_symbol};
use crate::core::sys::{PAGE, syscall};
use crate::loader::elf::Module;
use crate::loader::modules::ModuleInfo;

/// The public part of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
    dynamic_section: usize,
    next: *const LinkMap,
}

/// The start of glibc's `struct r_debug`.
#[repr(C)]
struct LoaderState {
    version: i32,
    first_module: *const LinkMap,
}

/// Where glibc is loaded. Its code lies between these two addresses.
pub struct Glibc {
    start: usize,
    dynamic_section: usize,
}

impl Glibc {
    /// Returns `None` under another libc. It calls no function, as any of them may be replaced.
    ///
    /// # Safety
    /// No other thread loads or unloads a module meanwhile, as is so in a constructor.
    pub unsafe fn find() -> Option<Self> {
        let inside = weak_symbol!("gnu_get_libc_version");
        let state = weak_symbol!("_r_debug") as *const LoaderState;
        // SAFETY: the loader keeps this list for debuggers, and the caller promises that it stays.
        let mut next = unsafe { state.as_ref()?.first_module };
        // SAFETY: each link of that list is null or leads to a module.
        while let Some(module) = unsafe { next.as_ref() } {
            // A bias of zero belongs to an executable, which need not start there.
            if module.bias != 0 && (module.bias..module.dynamic_section).contains(&inside) {
                return Some(Self {
                    start: module.bias,
                    dynamic_section: module.dynamic_section,
                });
            }
            next = module.next;
        }
        None
    }

    /// glibc's own function `name`, given the address to which the loader has bound that name.
    pub fn own_function(&self, name: &[u8], bound: usize) -> usize {
        if (self.start..self.dynamic_section).contains(&bound) {
            return bound;
        }
        // SAFETY: glibc's first segment holds its ELF header and program headers, and it is never
        // unloaded. A zeroed `dl_phdr_info` is valid.
        let info = unsafe {
            let header = &*(self.start as *const Elf64_Ehdr);
            ModuleInfo::new(dl_phdr_info {
                dlpi_addr: self.start as u64,
                dlpi_phdr: (self.start + header.e_phoff as usize) as *const _,
                dlpi_phnum: header.e_phnum,
                ..core::mem::zeroed()
            })
        };
        // Before glibc 2.34 some functions are in libpthread and libdl. Those stay as they are.
        Module::new(&info)
            .and_then(|module| module.resolve_function(name))
            .unwrap_or(bound)
    }

    /// Points the agent's imports at glibc. The allocator, `dlopen` and the creation of threads are
    /// left alone, as their replacements must see every call.
    pub fn bind_imports(&self) {
        macro_rules! bind {
            ($($name:literal),*) => {$(
                // SAFETY: that is the agent's own slot for this name.
                unsafe { self.bind($name.as_bytes(), import_slot!($name)) };
            )*};
        }
        bind!(
            "memcpy",
            "memset",
            "bcmp",
            "strlen",
            "on_exit",
            "dladdr",
            "getauxval",
            "sigaction"
        );
        bind!(
            "clock_gettime",
            "pthread_key_create",
            "pthread_setspecific",
            "pthread_getattr_np"
        );
        bind!("pthread_attr_getstack", "pthread_attr_destroy");
    }

    /// # Safety
    /// `slot` is the entry for `name` in the agent's global offset table.
    unsafe fn bind(&self, name: &[u8], slot: *mut usize) {
        // SAFETY: the table is mapped, and its pages hold only what is read-only after loading. The
        // new function has the type of the old one.
        unsafe {
            let bound = slot.read_volatile();
            let (own, page) = (self.own_function(name, bound), slot as usize & !(PAGE - 1));
            let writable = libc::PROT_READ | libc::PROT_WRITE;
            if own != bound && syscall!(SYS_mprotect, page, PAGE, writable).is_ok() {
                slot.write_volatile(own);
                let _ = syscall!(SYS_mprotect, page, PAGE, libc::PROT_READ);
            }
        }
    }
}
