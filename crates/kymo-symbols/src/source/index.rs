//! Addresses to functions, files and lines.

mod debug_files;
mod debug_info;
mod declarations;
mod jit_map;
mod namesakes;
mod result_types;
mod symbols;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use debug_info::DebugInfo;
use declarations::Declarations;
pub use jit_map::JitMap;
use symbols::Symbols;

use crate::{CodeFile, demangle};

/// Where distributions install debug information.
pub const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";
const FOLDERS_VARIABLE: &str = "KYMO_DEBUG_DIRS";

fn debug_folders() -> Vec<PathBuf> {
    let own = std::env::var_os(FOLDERS_VARIABLE);
    own.iter()
        .flat_map(std::env::split_paths)
        .chain([SYSTEM_DEBUG_FOLDER.into()])
        .collect()
}

/// One function's place in its source.
#[derive(Debug, Default)]
#[allow(missing_docs)]
pub struct SourceFrame {
    pub function: String,
    pub file: Option<String>,
    pub line: u32,
    /// The file that defines the function. `file` differs from it on lines that were included.
    pub declared_file: Option<String>,
    /// The line at which that definition begins, or zero. It tells namesakes in one file apart.
    pub first_line: u32,
}

/// The symbols and the debug information of one binary.
pub struct SourceIndex {
    code: Arc<CodeFile>,
    symbols: Vec<Symbols>,
    /// The file that holds the debug information.
    described: Arc<CodeFile>,
    dwarf: Option<DebugInfo>,
    declarations: Declarations,
    /// Why files and lines are missing, though the binary promises them.
    pub problem: Option<String>,
}

impl SourceIndex {
    /// Reads the symbols of `code`, and finds its debug information.
    ///
    /// # Safety
    /// As for [`CodeFile::map`].
    pub unsafe fn open(code: Arc<CodeFile>) -> Self {
        // SAFETY: the caller's promise.
        let separate = unsafe { debug_files::find(&code, &debug_folders()) }.map(Arc::new);
        let described = separate.clone().unwrap_or(code.clone());
        let symbols = separate
            .into_iter()
            .chain([code.clone()])
            .map(Symbols::read)
            .collect();
        let declarations = Declarations::default();
        Self {
            code,
            symbols,
            described,
            dwarf: None,
            declarations,
            problem: None,
        }
    }

    /// Where its debug information is.
    pub fn debug_path(&self) -> &Path {
        self.described.path()
    }

    /// Adds files, lines and inlined functions to what [`Self::frames`] gives.
    pub fn load_dwarf(&mut self) {
        let described = &self.described;
        if self.dwarf.is_none() && debug_files::has_dwarf(described) {
            let supplement = debug_files::supplement(described, &debug_folders());
            // SAFETY: promised to `open`.
            match unsafe { DebugInfo::load(described.clone(), supplement) } {
                Ok(dwarf) => self.dwarf = Some(dwarf),
                Err(error) => self.problem = Some(error.to_string()),
            }
        }
    }

    /// The type that each function returns, by its address, as far as the debug information says.
    pub fn result_types(&self) -> BTreeMap<u64, String> {
        result_types::read(&self.described).unwrap_or_default()
    }

    /// The functions at `address`, innermost first. All but the last were inlined.
    pub fn frames(&mut self, address: u64) -> Vec<SourceFrame> {
        let (mut frames, is_fortran) = self.described_frames(address).unwrap_or_else(|error| {
            self.problem.get_or_insert(error.to_string());
            Default::default()
        });
        if frames.is_empty()
            && let Some(function) = self.code.go_function_at(address)
        {
            frames = function.frames(address).unwrap_or_default();
        }
        let mut outermost = frames.pop().unwrap_or_default();
        // A symbol is the name that users know: libc's own name for `write` is `__GI___libc_write`.
        if let Some(symbol) = self.symbols.iter().find_map(|it| it.name_at(address)) {
            outermost.function = readable(symbol, is_fortran);
        }
        if outermost.declared_file.is_none() {
            let file = self
                .symbols
                .iter()
                .find_map(|table| table.namesake_file(address));
            outermost.declared_file = file.map(Into::into);
        }
        frames.push(outermost);
        for frame in frames.iter_mut().filter(|it| it.function.is_empty()) {
            let start = self
                .code
                .look_up(address)
                .map_or(address, |(code, _)| code.start);
            let file = self.code.path().file_name().unwrap_or_default();
            frame.function = format!("{}+{start:#x}", file.display());
        }
        frames
    }

    /// The file and line at `address`, in the function that holds it and not in one inlined there.
    pub fn place(&self, address: u64) -> Option<(&str, u32)> {
        let (mut frames, mut last) = (self.dwarf.as_ref()?.frames(address).ok()?, None);
        while let Some(frame) = frames.next().ok()? {
            last = frame.location;
        }
        last.and_then(|it| it.file.zip(it.line))
    }

    /// The files and lines that `code` was compiled from, in order of address.
    pub fn lines(&self, code: std::ops::Range<u64>) -> impl Iterator<Item = (&str, u32)> {
        let rows = self.dwarf.as_ref().map(|dwarf| dwarf.rows(code));
        rows.into_iter()
            .flatten()
            .filter_map(|(_, _, it)| it.file.zip(it.line))
    }

    /// The addresses in `code` at which the line may change.
    pub fn row_starts(&self, code: std::ops::Range<u64>) -> impl Iterator<Item = u64> {
        let rows = self.dwarf.as_ref().map(|dwarf| dwarf.rows(code));
        rows.into_iter().flatten().map(|(start, ..)| start)
    }

    fn described_frames(
        &mut self,
        address: u64,
    ) -> Result<(Vec<SourceFrame>, bool), Box<dyn std::error::Error>> {
        let (mut frames, mut is_fortran) = (Vec::new(), false);
        let Some(dwarf) = &self.dwarf else {
            return Ok((frames, is_fortran));
        };
        let (mut found, unit) = (dwarf.frames(address)?, dwarf.unit_at(address));
        while let Some(frame) = found.next()? {
            let (function, place) = (frame.function.as_ref(), frame.location.as_ref());
            let language = function.and_then(|it| it.language?.static_string());
            is_fortran = language.is_some_and(|it| it.contains("Fortran"));
            let name = function.map(|it| it.raw_name()).transpose()?;
            let mut described = SourceFrame {
                function: readable(&name.unwrap_or_default(), is_fortran),
                file: place.and_then(|it| it.file).map(Into::into),
                line: place.and_then(|it| it.line).unwrap_or(0),
                ..SourceFrame::default()
            };
            if let Some((unit, offset)) = unit.zip(frame.dw_die_offset) {
                let is_cpp = language.is_some_and(|language| language.contains("C_plus_plus"));
                let function = self.declarations.function(dwarf, unit, offset, is_cpp);
                self.identify(&mut described, function);
            }
            frames.push(described);
        }
        Ok((frames, is_fortran))
    }

    /// Gives a frame its function's declaration, and the name that all copies of it have.
    fn identify(&self, frame: &mut SourceFrame, function: declarations::Function) {
        let symbol_at = |address| self.symbols.iter().find_map(|table| table.name_at(address));
        if let Some(symbol) = function.outlined_at.and_then(symbol_at) {
            frame.function = readable(symbol, false);
        } else if let Some(scope) = function.lambda_scope {
            frame.function.insert_str(0, &scope);
        }
        frame.first_line = function.declaration.line;
        frame.declared_file = function.declaration.file;
    }
}

/// A symbol without what compilers add to the parts and copies of a function.
fn without_additions(symbol: &str) -> &str {
    const ADDITIONS: [&str; 8] = [
        ".cold",
        ".warm",
        ".constprop.",
        ".isra.",
        ".part.",
        ".llvm.",
        ".lto_priv.",
        "@",
    ];
    let end = ADDITIONS
        .iter()
        .filter_map(|it| symbol.find(it))
        .filter(|end| *end > 0)
        .min();
    &symbol[..end.unwrap_or(symbol.len())]
}

/// The name of the function that a symbol belongs to.
fn readable(symbol: &str, is_fortran: bool) -> String {
    let name = demangle(without_additions(symbol));
    match name.strip_suffix('_') {
        Some(bare) if is_fortran && !bare.ends_with('_') => bare.into(),
        _ => name,
    }
}
