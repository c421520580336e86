//! What code is at each address of one process.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use kymo_store::LocationId;
use kymo_symbols::{CallTarget, CodeFile, UnwindRule};
use rustc_hash::FxHashMap;

use crate::python::{self, Role};
use crate::stacks::jit::JitRuntime;
use crate::stacks::modules::{Module, ModuleKind, Modules};
use crate::stacks::paths::{Marker, Paths};
use kymo_linux::proc::{self, Mapped};

const MAX_SITES: usize = 50_000;

/// The code that the agent is about to load, to trace a binary's functions.
pub struct Trampolines {
    pub addresses: Range<u64>,
    pub code: CodeFile,
    /// Jumps that lie in another instruction's place, and the address that each stands for.
    pub hops: Vec<(u64, u64)>,
}

#[derive(Clone)]
struct Mapping {
    end: u64,
    /// Where the file's first byte would be.
    origin: u64,
    inode: u64,
    module: Rc<Module>,
}

/// All that unwinding needs at one address.
pub struct Site {
    pub module: Rc<Module>,
    /// In the file.
    pub address: u64,
    /// `None` for a trampoline.
    pub location: Option<LocationId>,
    /// The address in the file of the function that the tables found.
    pub function: Option<u64>,
    /// From the tables if they have the function, and else a guess.
    pub rule: Option<UnwindRule>,
    pub role: Role,
}

#[derive(Default)]
pub struct AddressSpace {
    mappings: BTreeMap<u64, Mapping>,
    /// Apart, as the kernel reports them as anonymous memory afterwards.
    trampolines: BTreeMap<u64, Mapping>,
    hops: Rc<FxHashMap<u64, u64>>,
    jit: Option<Rc<Module>>,
    /// By address, and whether that is a return address.
    sites: FxHashMap<(u64, bool), Rc<Site>>,
    /// Known once an interpreter has been mapped.
    pub python: Option<Arc<python::Process>>,
    /// Whether its evaluator has been seen on a stack. A program may load Python and never use it.
    pub runs_python: bool,
    pub jit_runtime: Option<JitRuntime>,
}

fn holding(mappings: &BTreeMap<u64, Mapping>, address: u64) -> Option<&Mapping> {
    mappings
        .range(..=address)
        .next_back()
        .map(|(_, it)| it)
        .filter(|it| address < it.end)
}

/// Says whether anything was there.
fn clear(mappings: &mut BTreeMap<u64, Mapping>, range: &Range<u64>) -> bool {
    let mut was_used = false;
    while let Some((&start, _)) = mappings
        .range(..range.end)
        .next_back()
        .filter(|(_, it)| it.end > range.start)
    {
        let Some(old) = mappings.remove(&start) else {
            break;
        };
        mappings.extend((old.end > range.end).then(|| (range.end, old.clone())));
        mappings.extend((start < range.start).then_some((
            start,
            Mapping {
                end: range.start,
                ..old
            },
        )));
        was_used = true;
    }
    was_used
}

impl AddressSpace {
    /// That of a forked child.
    pub fn copy(&self) -> Self {
        let (mappings, trampolines) = (self.mappings.clone(), self.trampolines.clone());
        Self {
            mappings,
            trampolines,
            hops: self.hops.clone(),
            python: self.python.as_ref().map(|python| python.copy().into()),
            runs_python: self.runs_python,
            jit_runtime: self.jit_runtime,
            ..Self::default()
        }
    }

    /// For an image that has ended, and is kept for a few late stacks.
    pub fn without_sites(self) -> Self {
        Self {
            sites: FxHashMap::default(),
            ..self
        }
    }

    pub fn map(&mut self, pid: u32, mapped: &Mapped, modules: &mut Modules) {
        let Range { start, end } = mapped.addresses;
        let (module, origin) = match modules.find(pid, mapped) {
            Some(module) => {
                clear(&mut self.trampolines, &mapped.addresses);
                self.notice_runtime(&module, mapped);
                (module, start.wrapping_sub(mapped.offset))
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
        if clear(&mut self.mappings, &mapped.addresses) {
            self.sites.clear();
        }
        self.mappings.insert(
            start,
            Mapping {
                end,
                origin,
                inode: mapped.inode,
                module,
            },
        );
    }

    fn notice_runtime(&mut self, module: &Module, mapped: &Mapped) {
        self.jit_runtime = self
            .jit_runtime
            .or(JitRuntime::of(kymo_store::file_name(&module.name)));
        // A mapping starts on a page, which may be before its segment does.
        let last_byte = (mapped.addresses.end - mapped.addresses.start).saturating_sub(1);
        let bias_at = |distance: u64| {
            let address = module
                .code
                .address_of(mapped.offset.checked_add(distance)?)?;
            Some((mapped.addresses.start + distance).wrapping_sub(address))
        };
        if !self.runs_python
            && let Some(interpreter) = module.interpreter()
            && let Some(bias) = bias_at(last_byte / 2)
        {
            self.python = interpreter
                .loaded_at(bias)
                .map(Arc::new)
                .or(self.python.take());
        }
    }

    /// Takes the mappings that the process has now, for when the kernel has not reported them.
    pub fn reload(&mut self, task: proc::Task, modules: &mut Modules) {
        let maps = proc::maps(task.pid);
        for mapped in proc::mappings(&maps).filter(|it| it.is_code) {
            let known = self.mappings.get(&mapped.addresses.start);
            if known.is_none_or(|it| (it.end, it.inode) != (mapped.addresses.end, mapped.inode)) {
                self.map(task.pid, &mapped, modules);
            }
        }
    }

    pub fn add_trampolines(&mut self, trampolines: Trampolines, modules: &mut Modules) {
        let Range { start, end } = trampolines.addresses;
        let module = modules.add(trampolines.code, ModuleKind::Trampolines);
        self.trampolines.insert(
            start,
            Mapping {
                end,
                origin: start,
                inode: 0,
                module,
            },
        );
        Rc::make_mut(&mut self.hops).extend(trampolines.hops);
        self.sites.clear();
    }

    /// The module at `pc`, and the address there.
    fn translate(&self, pc: u64) -> Option<(&Rc<Module>, u64)> {
        let mapping = holding(&self.trampolines, pc).or_else(|| holding(&self.mappings, pc))?;
        let offset = pc.wrapping_sub(mapping.origin);
        Some((
            &mapping.module,
            mapping.module.code.address_of(offset).unwrap_or(offset),
        ))
    }

    /// The call that returns to `pc`, with its target's module. Unknown code may hold any call.
    pub fn call_before(&self, pc: u64) -> Option<(CallTarget, u32)> {
        let (module, address) = self.translate(pc)?;
        let call = match module.kind {
            ModuleKind::Jit(_) | ModuleKind::Unreadable(_) => CallTarget::Indirect,
            _ => module.code.call_before(address)?,
        };
        Some((call, module.id))
    }

    /// `None` where there is no code.
    pub fn site(&mut self, pc: u64, is_return: bool, paths: &mut Paths) -> Option<Rc<Site>> {
        if let Some(site) = self.sites.get(&(pc, is_return)) {
            return Some(site.clone());
        }
        // A call may be the last instruction of its function.
        let inside = match is_return {
            true => pc.checked_sub(1)?,
            false => self.hops.get(&pc).copied().unwrap_or(pc),
        };
        let (module, address) = self.translate(inside)?;
        let (function, rule) = match module.code.look_up(address) {
            Some((function, rule)) => (Some(function.start), Some(rule)),
            None => (None, module.code.guess_rule(address + u64::from(is_return))),
        };
        let location = match module.kind {
            ModuleKind::Trampolines => None,
            ModuleKind::Agent => Some(paths.marker(Marker::Agent)),
            _ => Some(paths.location(module, address)),
        };
        let module = module.clone();
        let role = self.role(&module, address, inside.wrapping_sub(address), paths);
        let is_generated = matches!(module.kind, ModuleKind::Jit(_));
        let site = Rc::new(Site {
            module,
            address,
            location,
            function,
            rule,
            role,
        });
        if self.sites.len() >= MAX_SITES {
            self.sites.clear();
        }
        // Generated code can be replaced with no change to its mapping.
        if !is_generated {
            self.sites.insert((pc, is_return), site.clone());
        }
        Some(site)
    }

    /// `bias` is the distance from addresses in the file to those in the process.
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
        if role == Role::Evaluator && !std::mem::replace(&mut self.runs_python, true) {
            let is_known =
                |python: &Arc<python::Process>| python.evaluates(address.wrapping_add(bias));
            self.python = self
                .python
                .take()
                .filter(is_known)
                .or_else(|| interpreter.loaded_at(bias).map(Arc::new));
        }
        role
    }
}
