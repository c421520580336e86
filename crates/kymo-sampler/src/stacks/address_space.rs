//! Which code is at each address of one profiled process, and how to unwind a frame that is there.
//!
//! Looking that up in a binary's tables is slow, so the answer for each address is cached as a
//! [`CodeSite`]. Mapping code also shows whether the process runs Python, Java or Node.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use kymo_linux::proc::{self, Mapped};
use kymo_store::LocationId;
use kymo_symbols::{CallTarget, CodeFile, UnwindRule};
use rustc_hash::FxHashMap;

use crate::python::{self, Role};
use crate::stacks::jit::JitRuntime;
use crate::stacks::modules::{Module, ModuleKind, Modules};
use crate::stacks::paths::{Marker, Paths};
use crate::stacks::range_map::RangeMap;

/// The cache of sites starts afresh when it has this many.
const MAX_SITES: usize = 50_000;

/// The code that Kymo generates and loads into a process, to trace a binary's functions.
pub struct Trampolines {
    /// Where the code will lie.
    pub addresses: Range<u64>,
    /// The code, with its unwind tables.
    pub code: CodeFile,
    /// The jumps that lie in another instruction's place: each one's address, and the address that it
    /// stands for.
    pub hops: Vec<(u64, u64)>,
}

/// What is mapped at a range of addresses.
#[derive(Clone)]
struct Mapping {
    /// The address at which the file's first byte would be.
    origin: u64,
    inode: u64,
    module: Rc<Module>,
}

/// All that unwinding needs to know of one address.
pub struct CodeSite {
    pub module: Rc<Module>,
    /// The address in the module's file.
    pub address: u64,
    /// How the frame is shown. `None` for a trampoline, which is left out of stacks.
    pub location: Option<LocationId>,
    /// The address in the file of the function, if the unwind tables have it.
    pub function: Option<u64>,
    /// How to find the caller: from the tables if they have the function, and else a guess.
    pub rule: Option<UnwindRule>,
    pub role: Role,
}

/// The code of one process, from one `exec` to the next.
#[derive(Default)]
pub struct AddressSpace {
    mappings: RangeMap<Mapping>,
    /// Kept apart from the mappings, as the kernel afterwards reports these as anonymous memory.
    trampolines: RangeMap<Mapping>,
    /// See [`Trampolines::hops`].
    hops: Rc<FxHashMap<u64, u64>>,
    /// The module that stands for all anonymous code, which a JIT compiler has written.
    jit: Option<Rc<Module>>,
    /// The cached sites, by address and by whether that is a return address.
    sites: FxHashMap<(u64, bool), Rc<CodeSite>>,
    /// The Python interpreter, once one has been mapped.
    pub python: Option<Arc<python::Process>>,
    /// Whether Python's evaluator has been seen on a stack. A program may load Python and never use it.
    pub runs_python: bool,
    pub jit_runtime: Option<JitRuntime>,
}

impl AddressSpace {
    /// The address space of a child that this process has forked.
    pub fn forked(&self) -> Self {
        Self {
            mappings: self.mappings.clone(),
            trampolines: self.trampolines.clone(),
            hops: self.hops.clone(),
            python: self.python.as_ref().map(|python| python.forked().into()),
            runs_python: self.runs_python,
            jit_runtime: self.jit_runtime,
            ..Self::default()
        }
    }

    /// Frees the cache of an address space that has ended, and is kept only for a few late stacks.
    pub fn without_cache(self) -> Self {
        Self {
            sites: FxHashMap::default(),
            ..self
        }
    }

    /// Takes in a new mapping of code.
    pub fn map(&mut self, pid: u32, mapped: &Mapped, modules: &mut Modules) {
        let (module, origin) = match modules.find(pid, mapped) {
            Some(module) => {
                self.trampolines.remove(&mapped.addresses);
                self.notice_runtime(&module, mapped);
                (module, mapped.addresses.start.wrapping_sub(mapped.offset))
            }
            None => {
                let add = || {
                    modules.add(
                        CodeFile::in_memory("[jit]", Vec::new()),
                        ModuleKind::Jit(pid),
                    )
                };
                (self.jit.get_or_insert_with(add).clone(), 0)
            }
        };
        let mapping = Mapping {
            origin,
            inode: mapped.inode,
            module,
        };
        let has_replaced_code = self.mappings.insert(mapped.addresses.clone(), mapping);
        if has_replaced_code {
            self.sites.clear();
        }
    }

    /// Notes whether a newly mapped module is a Python interpreter or a JIT runtime.
    fn notice_runtime(&mut self, module: &Module, mapped: &Mapped) {
        if self.jit_runtime.is_none() {
            self.jit_runtime = JitRuntime::of(kymo_store::file_name(&module.name));
        }
        if !self.runs_python
            && let Some(interpreter) = module.interpreter()
            && let Some(bias) = load_bias(module, mapped)
            && let Some(python) = interpreter.loaded_at(bias)
        {
            self.python = Some(python.into());
        }
    }

    /// Takes the mappings from `/proc`, for when the kernel has not reported them.
    pub fn reload(&mut self, pid: u32, modules: &mut Modules) {
        let maps = proc::maps(pid);
        for mapped in proc::mappings(&maps).filter(|mapped| mapped.is_code) {
            let known = self.mappings.get_exact(&mapped.addresses);
            if known.is_none_or(|known| known.inode != mapped.inode) {
                self.map(pid, &mapped, modules);
            }
        }
    }

    /// Takes in code that Kymo is about to load into the process.
    pub fn add_trampolines(&mut self, trampolines: Trampolines, modules: &mut Modules) {
        let mapping = Mapping {
            origin: trampolines.addresses.start,
            inode: 0,
            module: modules.add(trampolines.code, ModuleKind::Trampolines),
        };
        self.trampolines.insert(trampolines.addresses, mapping);
        Rc::make_mut(&mut self.hops).extend(trampolines.hops);
        self.sites.clear();
    }

    /// The module at `pc`, and the address in its file.
    fn translate(&self, pc: u64) -> Option<(&Rc<Module>, u64)> {
        let mapping = self.trampolines.get(pc).or_else(|| self.mappings.get(pc))?;
        let offset = pc.wrapping_sub(mapping.origin);
        Some((
            &mapping.module,
            mapping.module.code.address_of(offset).unwrap_or(offset),
        ))
    }

    /// The call instruction that returns to `pc`, and the id of its module. Code that cannot be read
    /// may hold any call.
    pub fn call_before(&self, pc: u64) -> Option<(CallTarget, u32)> {
        let (module, address) = self.translate(pc)?;
        let call = match module.kind {
            ModuleKind::Jit(_) | ModuleKind::Unreadable(_) => CallTarget::Indirect,
            _ => module.code.call_before(address)?,
        };
        Some((call, module.id))
    }

    /// What is at `pc`, or `None` where there is no code. `is_return` says that `pc` is a return address.
    pub fn site(&mut self, pc: u64, is_return: bool, paths: &mut Paths) -> Option<Rc<CodeSite>> {
        if let Some(site) = self.sites.get(&(pc, is_return)) {
            return Some(site.clone());
        }
        let site = Rc::new(self.look_up(pc, is_return, paths)?);
        if self.sites.len() >= MAX_SITES {
            self.sites.clear();
        }
        // Generated code can be replaced with no change to its mapping.
        if !matches!(site.module.kind, ModuleKind::Jit(_)) {
            self.sites.insert((pc, is_return), site.clone());
        }
        Some(site)
    }

    fn look_up(&mut self, pc: u64, is_return: bool, paths: &mut Paths) -> Option<CodeSite> {
        let inside = if is_return {
            // A call may be the last instruction of its function.
            pc.checked_sub(1)?
        } else {
            self.hops.get(&pc).copied().unwrap_or(pc)
        };
        let (module, address) = self.translate(inside)?;
        let module = module.clone();
        let (function, rule) = match module.code.look_up(address) {
            Some((function, rule)) => (Some(function.start), Some(rule)),
            None => (None, module.code.guess_rule(address + u64::from(is_return))),
        };
        let role = self.role(&module, address, inside.wrapping_sub(address), paths);
        let location = match module.kind {
            ModuleKind::Trampolines => None,
            ModuleKind::Agent => Some(paths.marker(Marker::Agent)),
            _ if role == Role::Collector => Some(paths.marker(Marker::GarbageCollection)),
            _ => Some(paths.location(&module, address)),
        };
        Some(CodeSite {
            module,
            address,
            location,
            function,
            rule,
            role,
        })
    }

    /// What the code at `address` in the module's file is to Python. `bias` is as in [`load_bias`].
    fn role(&mut self, module: &Module, address: u64, bias: u64, paths: &mut Paths) -> Role {
        if matches!(module.kind, ModuleKind::Agent | ModuleKind::Trampolines) {
            return Role::Own;
        }
        let Some(interpreter) = module.interpreter() else {
            let is_greenlet = kymo_store::file_name(&module.name).starts_with("_greenlet.");
            return if is_greenlet {
                Role::Greenlet
            } else {
                Role::Foreign
            };
        };
        if interpreter.layout.is_none() {
            paths.cannot_read_python(&module.name);
            return Role::Foreign;
        }
        let role = interpreter.role_at(address);
        if role == Role::Evaluator && !self.runs_python {
            self.runs_python = true;
            // Of several mapped interpreters, the first that runs is the one to follow.
            let pc = address.wrapping_add(bias);
            if !self
                .python
                .as_ref()
                .is_some_and(|python| python.evaluates(pc))
            {
                self.python = interpreter.loaded_at(bias).map(Arc::new);
            }
        }
        role
    }
}

/// The distance from addresses in a module's file to those in the process.
fn load_bias(module: &Module, mapped: &Mapped) -> Option<u64> {
    // A mapping starts on a page, which may be before its segment does, so its middle is used.
    let middle = (mapped.addresses.end - mapped.addresses.start).saturating_sub(1) / 2;
    let address = module.code.address_of(mapped.offset.checked_add(middle)?)?;
    Some((mapped.addresses.start + middle).wrapping_sub(address))
}
