//! The binaries and other pieces of code that profiled processes have mapped. Each binary is opened
//! once, and shared by all processes that map it.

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

/// A binary, or another body of code, as the unwinder sees it.
pub struct Module {
    pub id: u32,
    pub name: Arc<str>,
    pub code: Arc<CodeFile>,
    pub kind: ModuleKind,
    /// The Python interpreter in this binary. It is looked for at the first use.
    interpreter: OnceCell<Option<Interpreter>>,
}

impl Module {
    /// The Python interpreter that this binary holds, if any.
    pub fn interpreter(&self) -> Option<&Interpreter> {
        self.interpreter
            .get_or_init(|| Interpreter::find(&self.code))
            .as_ref()
    }
}

/// Where a module's code comes from.
#[derive(PartialEq)]
pub enum ModuleKind {
    /// An executable or a shared library of the program.
    Binary,
    /// A binary that could not be opened, and why.
    Unreadable(String),
    /// The library that Kymo loads into the program.
    Agent,
    /// The code that Kymo generates to trace functions.
    Trampolines,
    /// Anonymous code of the process with this id.
    Jit(u32),
}

/// All modules of the recording.
pub struct Modules {
    /// The path of Kymo's own library.
    agent: Option<PathBuf>,
    /// Whether interpreters are recognised, so that Python's frames replace theirs.
    shows_python: bool,
    /// The id of each file. An id outlasts its module, so that a reopened file keeps its locations.
    ids: FxHashMap<proc::FileIdentity, u32>,
    /// The open binaries, by id.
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

    /// Makes a module of code that has no file of its own.
    pub fn add(&mut self, code: CodeFile, kind: ModuleKind) -> Rc<Module> {
        self.last_id += 1;
        self.module(self.last_id, code, kind)
    }

    /// The module that a process has mapped. `None` for memory that no binary stands behind.
    pub fn find(&mut self, pid: u32, mapped: &Mapped) -> Option<Rc<Module>> {
        let name = mapped.path.to_string_lossy();
        if name == "[vdso]" {
            let known = self.vdso.take();
            self.vdso = known.or_else(|| Some(self.add(own_vdso()?, ModuleKind::Binary)));
            return self.vdso.clone();
        }
        let is_anonymous = ["//anon", "/anon_", "/dev/zero", "/SYSV"]
            .iter()
            .any(|prefix| name.starts_with(prefix));
        if is_anonymous || !name.starts_with('/') {
            return None;
        }
        match self.open_file(pid, mapped) {
            Ok(module) => module.code.is_elf().then_some(module),
            Err(_) if name.starts_with("/memfd:") => None,
            Err(error) => {
                let kind = ModuleKind::Unreadable(error.to_string());
                Some(self.add(CodeFile::in_memory(&name, Vec::new()), kind))
            }
        }
    }

    /// Lets the kernel drop the pages that have been read from binaries, to keep memory flat.
    pub fn release_pages(&self) {
        for module in self.open.values() {
            module.code.release_pages();
        }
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

/// Copies this process's vDSO, which is the same in every 64-bit process of one kernel.
fn own_vdso() -> Option<CodeFile> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let range = proc::mappings(&maps)
        .find(|mapped| mapped.path == Path::new("[vdso]"))?
        .addresses;
    // SAFETY: the vDSO is readable, and stays mapped.
    let bytes = unsafe {
        std::slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize)
    };
    Some(CodeFile::in_memory("[vdso]", bytes.into()))
}
