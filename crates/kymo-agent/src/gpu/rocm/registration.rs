//! Stands between rocprofiler-register and the SDK.
//!
//! Every ROCm runtime hands its table of functions to rocprofiler-register. That library sees a
//! tool in the agent, and would end the program if it then found no SDK. It prefers a loaded
//! function named `rocprofiler_set_api_table` to loading one, so the agent exports that name.

use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use kymo_abi::gpu::rocm_items::Problem;

use super::loading::{self, SetTable};
use super::{fork_state, forks, items, sdk, tool};
use crate::core::config;
use crate::core::text::bytes;
use crate::loader::elf::Module;
use crate::loader::libraries::{function, variable};
use crate::loader::modules;

/// HIP announces this table while the program's libraries load, long before it uses a GPU.
const COMPILER_TABLE: &CStr = c"hip_compiler";
/// Any answer but zero tells a runtime that no tool has taken its table, as without Kymo.
const NOT_TAKEN: c_int = 1;

/// Whether the search for the SDK has failed. One that came later would not know the runtimes
/// that have started.
static IS_MISSING: AtomicBool = AtomicBool::new(false);
/// Whether the SDK has been given any table.
static HAS_FORWARDED: AtomicBool = AtomicBool::new(false);
/// The address of HSA's table, once the SDK has been given it.
static HSA_TABLE: AtomicUsize = AtomicUsize::new(0);
/// The address of HSA's own `hsa_init`.
static REAL_HSA_INIT: AtomicUsize = AtomicUsize::new(0);

/// HIP's compiler table, while it waits for the first use of a runtime.
///
/// The SDK looks for tools once, when it gets its first table. By then a library such as PyTorch's
/// profiler must be loaded, and the program must have chosen its GPUs. Its threads would also be
/// missing in the workers that the program forks later.
struct HeldTable {
    /// The table's address, or zero if none is held.
    address: AtomicUsize,
    version: AtomicU64,
    instance: AtomicU64,
}

static HELD: HeldTable = HeldTable {
    address: AtomicUsize::new(0),
    version: AtomicU64::new(0),
    instance: AtomicU64::new(0),
};

impl HeldTable {
    /// Keeps a runtime's table for later, or returns false if it must go to the SDK now.
    fn hold(&self, address: usize, version: u64, instance: u64) -> bool {
        let is_needed_now = HAS_FORWARDED.load(Relaxed)
            || sdk::loaded().is_some()
            || config::settings().all_gpu_calls
            || has_other_tool();
        if is_needed_now || self.address.load(Acquire) != 0 {
            return false;
        }
        self.version.store(version, Relaxed);
        self.instance.store(instance, Relaxed);
        self.address.store(address, Release);
        true
    }

    /// Gives the SDK the table, unless it is `announced` again or HIP has been unloaded.
    fn release(&self, set_table: SetTable, announced: usize) {
        let address = self.address.swap(0, AcqRel);
        if address == 0 || address == announced {
            return;
        }
        let mut is_loaded = false;
        modules::for_each(|module| {
            is_loaded = modules::extent(module).contains(&address);
            !is_loaded
        });
        if is_loaded {
            let (version, instance) = (self.version.load(Relaxed), self.instance.load(Relaxed));
            // SAFETY: these are the arguments that HIP gave, and its table is static.
            unsafe {
                set_table(
                    COMPILER_TABLE.as_ptr().cast(),
                    version,
                    instance,
                    &address,
                    1,
                )
            };
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocprofiler_set_api_table(
    name: *const u8,
    version: u64,
    instance: u64,
    tables: *const usize,
    count: u64,
) -> c_int {
    // SAFETY: rocprofiler-register passes a C string, and a list of at least one table.
    let (runtime, table) = unsafe { (bytes(name.cast()), tables.as_ref().copied().unwrap_or(0)) };
    if runtime == COMPILER_TABLE.to_bytes() && count == 1 && HELD.hold(table, version, instance) {
        return NOT_TAKEN;
    }
    let Some(set_table) = (!IS_MISSING.load(Relaxed)).then(loading::load).flatten() else {
        IS_MISSING.store(true, Relaxed);
        return NOT_TAKEN;
    };
    HAS_FORWARDED.store(true, Relaxed);
    HELD.release(set_table, table);
    // SAFETY: the SDK gets the caller's arguments.
    let status = unsafe { set_table(name, version, instance, tables, count) };

    // HSA loads the tools of its older interface, such as roctracer and the debug agent, only if
    // its table was not taken. A table comes again only for a tool that has started late.
    let starts_hsa = runtime == b"hsa" && HSA_TABLE.swap(table, Relaxed) != table;
    if starts_hsa && !has_other_tool() {
        NOT_TAKEN
    } else {
        status
    }
}

/// Whether rocprofiler-register would start the SDK without Kymo.
fn has_other_tool() -> bool {
    let own = tool::rocprofiler_configure as *const () as usize;
    // SAFETY: the addresses are only compared, and the variables are read at once.
    unsafe {
        let is_defined = [libc::RTLD_DEFAULT, libc::RTLD_NEXT]
            .into_iter()
            .any(|scope| {
                function::<usize>(scope, c"rocprofiler_configure").is_some_and(|found| found != own)
            });
        let is_named = [c"ROCP_TOOL_LIBRARIES", c"ROCPROFILER_REGISTER_FORCE_LOAD"]
            .into_iter()
            .any(|name| !matches!(variable(name), None | Some(b"" | b"0")));
        is_defined || is_named
    }
}

/// Makes a gap of a new module that is a tool, if the SDK has already looked for tools.
pub fn note_module(module: &Module) {
    if sdk::loaded().is_some() && module.defines(b"rocprofiler_configure", None).is_some() {
        // SAFETY: the loader keeps a module's name while that is loaded.
        items::report_problem(Problem::LateTool, unsafe { bytes(module.info.dlpi_name) });
    }
}

/// The function that is to stand in for a module's import of `name`, if there is one.
/// `find_real` gives the function that the import stands for.
pub fn wrapper_for(
    module: &Module,
    name: &[u8],
    find_real: impl FnOnce() -> Option<usize>,
) -> Option<usize> {
    match name {
        b"hsa_init" => {
            let real = find_real()?;
            let earlier = REAL_HSA_INIT.compare_exchange(0, real, AcqRel, Acquire);
            (earlier.is_ok() || earlier == Err(real)).then_some(start_hsa as *const () as usize)
        }
        b"__cxa_atexit" if module.defines(b"rocprofiler_create_buffer", None).is_some() => {
            Some(forks::register_exit_handler as *const () as usize)
        }
        _ => None,
    }
}

/// Wraps `hsa_init`, to notice a runtime that starts without telling the SDK.
extern "C" fn start_hsa() -> c_int {
    static IS_CHECKED: AtomicBool = AtomicBool::new(false);
    let real = REAL_HSA_INIT.load(Acquire) as *const c_void;
    // SAFETY: the wrapper is installed only once the address of `hsa_init` is stored.
    let status = unsafe { core::mem::transmute::<*const c_void, extern "C" fn() -> c_int>(real)() };
    let is_explained = || IS_MISSING.load(Relaxed) || tool::is_sdk_refused();
    if status == 0
        && !IS_CHECKED.swap(true, Relaxed)
        && !fork_state::has_hsa_started()
        && !is_explained()
    {
        items::report_problem(Problem::UnannouncedRuntime, &[]);
    }
    status
}
