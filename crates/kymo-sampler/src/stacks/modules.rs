//! The code that processes have mapped. Each binary is opened once for all of them.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use kymo_symbols::CodeFile;
use rustc_hash::FxHashMap;

use crate::python::Interpreter;
use kymo_linux::proc::{self, Mapped};

/// Past this many, binaries that no process has mapped are closed.
const MAX_OPEN: usize = 512;

pub struct Module {
    pub id: u32,
    pub name: Arc<str>,
    pub code: Arc<CodeFile>,
    pub kind: ModuleKind,
    /// Looked for when its code is first seen to run.
    interpreter: OnceCell<Option<Interpreter>>,
}

impl Module {
    pub fn interpreter(&self) -> Option<&Interpreter> {
        self.interpreter
            .get_or_init(|| Interpreter::find(&self.code))
            .as_ref()
    }
}

#[derive(PartialEq)]
pub enum ModuleKind {
    Binary,
    /// A binary that could not be opened, and why.
    Unreadable(String),
    Agent,
    Trampolines,
    /// Anonymous code of the process with this id.
    Jit(u32),
}

pub struct Modules {
    agent: Option<PathBuf>,
    shows_python: bool,
    /// Ids outlast their modules, so that locations are found again.
    ids: FxHashMap<proc::FileIdentity, u32>,
    open: FxHashMap<u32, Rc<Module>>,
    last_id: u32,
    vdso: Option<Rc<Module>>,
}

impl Modules {
    pub fn new(agent: Option<PathBuf>, shows_python: bool) -> Self {
        let agent = agent.and_then(|path| path.canonicalize().ok());
        Self {
            agent,
            shows_python,
            ids: Default::default(),
            open: Default::default(),
            last_id: 0,
            vdso: None,
        }
    }

    pub fn add(&mut self, code: CodeFile, kind: ModuleKind) -> Rc<Module> {
        self.last_id += 1;
        self.module(self.last_id, code, kind)
    }

    /// `None` for memory that no binary stands behind.
    pub fn find(&mut self, pid: u32, mapped: &Mapped) -> Option<Rc<Module>> {
        let name = mapped.path.to_string_lossy();
        if name == "[vdso]" {
            let known = self.vdso.take();
            self.vdso = known.or_else(|| Some(self.add(own_vdso()?, ModuleKind::Binary)));
            return self.vdso.clone();
        }
        let is_anonymous = ["//anon", "/anon_", "/dev/zero", "/SYSV"]
            .iter()
            .any(|it| name.starts_with(it));
        if is_anonymous || !name.starts_with('/') {
            return None;
        }
        match self.open_file(pid, mapped) {
            Ok(module) => Some(module).filter(|it| it.code.is_elf()),
            Err(_) if name.starts_with("/memfd:") => None,
            Err(error) => {
                let kind = ModuleKind::Unreadable(error.to_string());
                Some(self.add(CodeFile::in_memory(&name, Vec::new()), kind))
            }
        }
    }

    pub fn release_pages(&self) {
        self.open
            .values()
            .for_each(|module| module.code.release_pages());
    }

    fn open_file(&mut self, pid: u32, mapped: &Mapped) -> std::io::Result<Rc<Module>> {
        let file = mapped.open(pid)?;
        let id = *self
            .ids
            .entry(proc::file_identity(&file)?)
            .or_insert_with(|| {
                self.last_id += 1;
                self.last_id
            });
        if let Some(module) = self.open.get(&id) {
            return Ok(module.clone());
        }
        if self.open.len() >= MAX_OPEN {
            self.open.retain(|_, module| Rc::strong_count(module) > 1);
        }
        let is_agent = self.agent.as_deref() == Some(mapped.path);
        let kind = if is_agent {
            ModuleKind::Agent
        } else {
            ModuleKind::Binary
        };
        let code = kymo_linux::mapping::code_file(mapped.path, file)?;
        let module = self.module(id, code, kind);
        Ok(self.open.entry(id).or_insert(module).clone())
    }

    fn module(&self, id: u32, code: CodeFile, kind: ModuleKind) -> Rc<Module> {
        let interpreter = if self.shows_python {
            OnceCell::new()
        } else {
            None.into()
        };
        let name = code.path().to_string_lossy().into();
        Rc::new(Module {
            id,
            name,
            code: code.into(),
            kind,
            interpreter,
        })
    }
}

/// Every 64-bit process of one kernel has the same.
fn own_vdso() -> Option<CodeFile> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let range = proc::mappings(&maps)
        .find(|it| it.path == Path::new("[vdso]"))?
        .addresses;
    // SAFETY: the vDSO is readable, and stays mapped.
    let bytes = unsafe {
        std::slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize)
    };
    Some(CodeFile::in_memory("[vdso]", bytes.into()))
}
