//! Has the program's code patched for function tracing. The agent offers each binary to the
//! recorder, which plans the patches, and then writes those that come back into place.

use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::handshake::{Applied, ModuleOffer, Patches, Reserve, Reserved, Trampolines};
use kymo_abi::shared::left_out;
use kymo_abi::tracing::TracingNotice;
use libc::{PROT_EXEC, PROT_READ, PROT_WRITE, dl_phdr_info};

use crate::core::connection::Connection;
use crate::core::process::{self, Process};
use crate::core::sys::{self, Descriptor, PAGE, Result, syscall};
use crate::core::{arch, config, interrupts, link, thread};
use crate::loader::modules::{self, ModuleInfo, loaded};
use crate::tracing::areas::{self, Area};
use crate::tracing::{meter, probe_cost};

/// How far a 32-bit displacement reaches, less a margin.
const REACH: usize = (1 << 31) - (1 << 20);
const SEARCH_STEP: usize = 1 << 20;
const LOWEST_ADDRESS: usize = 1 << 16;

/// How many modules were offered before their `_init` ran. They come first, and are never unloaded.
static OFFERED_AT_START: AtomicUsize = AtomicUsize::new(usize::MAX);

/// A loaded binary. It is copied out, so that the loader's lock is not held while the recorder
/// plans: a child that is forked meanwhile would find it taken for good.
struct Module {
    index: usize,
    info: ModuleInfo,
    extent: Range<usize>,
    is_instrumented: bool,
}

impl Module {
    /// # Safety
    /// The module that is found stays loaded while the result is used.
    unsafe fn find(mut matches: impl FnMut(usize, &ModuleInfo) -> bool) -> Option<Self> {
        let mut index = 0;
        let mut found = None;
        modules::for_each(|info| {
            if matches(index, info) {
                // SAFETY: a zeroed `dl_phdr_info` is valid. Old loaders fill only its first fields.
                let empty = unsafe { core::mem::zeroed() };
                let dl_phdr_info {
                    dlpi_addr,
                    dlpi_phdr,
                    dlpi_phnum,
                    ..
                } = **info;
                let info = dl_phdr_info {
                    dlpi_addr,
                    dlpi_phdr,
                    dlpi_phnum,
                    ..empty
                };
                // SAFETY: the caller's promise.
                let info = unsafe { ModuleInfo::new(info) };
                found = Some(Self {
                    index,
                    extent: modules::extent(&info),
                    is_instrumented: modules::is_instrumented(&info),
                    info,
                });
            }
            index += 1;
            found.is_none()
        });
        found
    }

    fn is_wanted(&self) -> bool {
        // SAFETY: `getauxval` only reads the auxiliary vector.
        let [loader, vdso] = [libc::AT_BASE, libc::AT_SYSINFO_EHDR]
            .map(|kind| unsafe { libc::getauxval(kind) } as usize);
        (self.is_instrumented || config::get().traces_functions())
            && ![loader, vdso, probe()]
                .iter()
                .any(|address| self.extent.contains(address))
    }
}

fn probe() -> usize {
    arch::probe as *const () as usize
}

/// Offers all that is loaded. An error leaves the rest unpatched, and the recorder reports that.
pub fn offer_all(connection: &Connection, process: &Process, is_running: bool) {
    let mut count = 0;
    let mut result = Ok(());
    // SAFETY: at the start no other thread runs. Of a running module only the addresses are used,
    // as the recorder patches it from outside.
    while let Some(module) = unsafe { Module::find(|index, _| index == count) } {
        if result.is_ok() && module.is_wanted() {
            result = offer(&module, is_running, connection, process);
        }
        count += 1;
    }
    OFFERED_AT_START.store(if is_running { 1 } else { count }, Relaxed);
}

/// Takes the place of [`offer_all`] if no module has to be offered, and returns whether that is so.
pub fn skip_all() -> bool {
    let mut count = 0;
    let mut is_needed = config::get().traces_functions();
    modules::for_each(|info| {
        count += 1;
        is_needed |= modules::is_instrumented(info);
        !is_needed
    });
    if !is_needed {
        OFFERED_AT_START.store(count, Relaxed);
    }
    !is_needed
}

/// Offers the module that holds `address`, if it is new. None of its other code has run yet.
pub extern "C" fn offer_loaded(address: usize) {
    let first = OFFERED_AT_START.load(Relaxed);
    if first == usize::MAX {
        return;
    }
    thread::inside_agent(|thread| {
        // SAFETY: the module is being initialised, for which the loader holds its lock.
        let module = unsafe {
            Module::find(|index, info| index >= first && modules::extent(info).contains(&address))
        };
        let Some(module) = module.filter(Module::is_wanted) else {
            return;
        };
        process::expect_records();
        let Some(process) = process::recording().filter(|process| !process.has_given_up()) else {
            return;
        };
        if !interrupts::of_this_thread().may_wait_in_load(modules::ever_added()) {
            return link::note_left_out(left_out::INTERRUPTED);
        }
        let connection = Connection::open();
        if let Err(error) = connection
            && let Some((_, writer)) = thread.announce()
        {
            writer.notice(process, TracingNotice::UnofferedModule, error as u64);
        }
        let result = connection.and_then(|connection| offer(&module, false, &connection, process));
        match result {
            Err(libc::EAGAIN) => process.give_up(),
            Err(libc::EINTR) => interrupts::of_this_thread().abandon_load(),
            _ => {}
        }
    });
}

/// Has one module patched. The recorder asks for memory near the module, sends the trampolines that
/// go there, and then sends the patches that jump to them.
fn offer(
    module: &Module,
    is_running: bool,
    connection: &Connection,
    process: &Process,
) -> Result<()> {
    process.admit_tracer();
    let heartbeat = &process.header().heartbeat;
    let bit = |is_set, bit| if is_set { bit } else { 0 };
    let bits = bit(module.index == 0, ModuleOffer::EXECUTABLE)
        | bit(is_running, ModuleOffer::RUNNING)
        | bit(module.is_instrumented, ModuleOffer::INSTRUMENTED);
    connection.send(&ModuleOffer {
        bias: module.info.dlpi_addr,
        first_address: module.extent.start as u64,
        flags: bits,
        probe: probe() as u64,
    })?;

    let (answer, counters) = connection.receive(heartbeat)?;
    meter::configure(answer.payload_bytes as usize, |metric| {
        connection.fill(metric, heartbeat)
    })?;
    let Some(answer) = answer.body::<Reserve>() else {
        return Ok(());
    };
    let bytes = answer.trampoline_bytes as usize;
    let counter_bytes = answer.counter_bytes as usize;
    let identity = areas::AreaIdentity {
        module_start: module.extent.start,
        hash: answer.key as usize,
    };
    let known = areas::all()
        .find(|area| area.identity == identity)
        .map(|area| area.addresses.start);
    let reserve = || {
        let mapping = Mapping::near(module.extent.clone(), counter_bytes + bytes)?;
        if let Some(file) = counters {
            mapping.share_start(counter_bytes, &file).ok()?;
        }
        Some(mapping)
    };
    let mut memory = if known.is_none() { reserve() } else { None };
    let start = match (known, &memory) {
        (Some(start), _) => start,
        (None, Some(memory)) => memory.address + counter_bytes,
        (None, None) => 0,
    };
    connection.send(&Reserved {
        address: start as u64,
        is_filled: known.is_some().into(),
    })?;
    if start == 0 {
        return Ok(());
    }

    let (frame, _) = connection.receive(heartbeat)?;
    let unwind_index = frame
        .body::<Trampolines>()
        .ok_or(libc::EPROTO)?
        .unwind_index_offset;
    let length = frame.payload_bytes as usize;
    if let Some(memory) = &mut memory {
        let code = memory
            .bytes()
            .get_mut(counter_bytes..counter_bytes + length);
        connection.fill(code.ok_or(libc::EPROTO)?, heartbeat)?;
    }
    let (frame, _) = connection.receive(heartbeat)?;
    frame.body::<Patches>().ok_or(libc::EPROTO)?;
    let patch_bytes = frame.payload_bytes as usize;
    let mut patches = Mapping::new(0, patch_bytes.max(1))?;
    let patches = patches.bytes().get_mut(..patch_bytes).unwrap_or_default();
    connection.fill(patches, heartbeat)?;

    let sealed = memory.map_or(Ok(()), |memory| {
        // SAFETY: the mapping is ours, and nothing writes this part of it again.
        unsafe { syscall!(SYS_mprotect, start, bytes, PROT_READ | PROT_EXEC)? };
        core::mem::forget(memory);
        process::expect_tracer();
        areas::register(Area {
            addresses: start..start + length,
            unwind_index: start + unwind_index as usize,
            identity,
        });
        Ok(())
    });
    let applied = sealed.and_then(|()| {
        if patches.is_empty() {
            Ok(())
        } else {
            apply(&module.info, patches)
        }
    });
    let cost = probe_cost::measure_once().unwrap_or_default();
    connection.send(&Applied {
        error: applied.err().unwrap_or(0) as u64,
        probe_cost: cost,
    })
}

/// Changes the module wholly or not at all.
fn apply(info: &ModuleInfo, patches: &[u8]) -> Result<()> {
    let text = || loaded(info).filter(|(_, flags)| flags & libc::PF_X != 0);
    for (address, old, _) in parse(patches) {
        let inside =
            text().any(|(code, _)| code.start <= address && address + old.len() <= code.end);
        // SAFETY: the bytes lie inside a loaded segment.
        if !inside || unsafe { core::slice::from_raw_parts(address as *const u8, old.len()) } != old
        {
            return Err(libc::ESTALE);
        }
    }
    let protect_text = |extra| {
        text().try_for_each(|(pages, flags)| {
            let own = if flags & libc::PF_W != 0 {
                PROT_WRITE
            } else {
                0
            };
            let access = PROT_READ | PROT_EXEC | own | extra;
            // SAFETY: the pages keep every access that they had.
            unsafe { syscall!(SYS_mprotect, pages.start, pages.len(), access) }.map(drop)
        })
    };

    let writable = protect_text(PROT_WRITE);
    if writable.is_ok() {
        for (address, _, new) in parse(patches) {
            for (offset, byte) in new.iter().enumerate() {
                // SAFETY: checked above, and the module's code is not running. The stores are
                // volatile so that they do not become a `memcpy`, which may be half patched.
                unsafe { ((address + offset) as *mut u8).write_volatile(*byte) };
            }
        }
    }
    let _ = protect_text(0);
    writable
}

/// The address, old bytes and new bytes of each patch.
fn parse(mut patches: &[u8]) -> impl Iterator<Item = (usize, &[u8], &[u8])> {
    core::iter::from_fn(move || {
        let (address, rest) = patches.split_first_chunk()?;
        let (length, rest) = rest.split_first()?;
        let (old, rest) = rest.split_at_checked((*length).into())?;
        let (new, rest) = rest.split_at_checked((*length).into())?;
        patches = rest;
        Some((usize::from_le_bytes(*address), old, new))
    })
}

/// Private memory that is unmapped when dropped.
struct Mapping {
    address: usize,
    length: usize,
}

impl Mapping {
    fn new(hint: usize, length: usize) -> Result<Self> {
        Ok(Self {
            address: sys::map_private(hint, length)?,
            length,
        })
    }

    /// Memory from which all of `module` is within reach. Above it, the search starts far away,
    /// to leave the heap of an executable room to grow.
    fn near(module: Range<usize>, length: usize) -> Option<Self> {
        let lowest = module.end.saturating_sub(REACH).max(LOWEST_ADDRESS);
        let highest = (module.start + REACH).saturating_sub(length);
        let below = (lowest..=module.start.saturating_sub(length))
            .rev()
            .step_by(SEARCH_STEP);
        let above = (module.end..=highest).rev().step_by(SEARCH_STEP);
        below
            .chain(above)
            .filter_map(|hint| Self::new(hint & !(PAGE - 1), length).ok())
            .find(|mapping| (lowest..=highest).contains(&mapping.address))
    }

    /// Puts `file` in place of its first `length` bytes.
    fn share_start(&self, length: usize, file: &Descriptor) -> Result<()> {
        let (access, flags) = (PROT_READ | PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: the pages that it replaces are ours, and unused.
        unsafe { syscall!(SYS_mmap, self.address, length, access, flags, file.0) }.map(drop)
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is ours, and writable until it is sealed and forgotten.
        unsafe { core::slice::from_raw_parts_mut(self.address as *mut u8, self.length) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no patch leads to it.
        let _ = unsafe { syscall!(SYS_munmap, self.address, self.length) };
    }
}
