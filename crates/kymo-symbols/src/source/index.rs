//! Turns the addresses of one binary into function names, source files and lines.
//!
//! Three tables can answer. DWARF has files, lines and inlined functions. A Go binary has the same
//! in a table of its own. The symbol table has only names, but those are the ones that users know.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::debug_info::{DebugInfo, Error};
use super::declarations::{Declarations, FunctionIdentity};
use super::symbols::SymbolTable;
use super::{debug_files, result_types};
use crate::code_file::CodeFile;
use crate::demangle::function_name;
use crate::source_frame::SourceFrame;

/// The symbols and the debug information of one binary.
pub struct SourceIndex {
    binary: Arc<CodeFile>,
    /// The symbols of the separate debug file, if there is one, and then the binary's own.
    symbol_tables: Vec<SymbolTable>,
    /// The file that holds the debug information, which may be the binary.
    debug_file: Arc<CodeFile>,
    dwarf: Option<DebugInfo>,
    declarations: Declarations,
    /// Why files and lines are missing, though the binary promises them.
    pub problem: Option<String>,
}

/// The functions that DWARF has at one address.
#[derive(Default)]
struct DwarfFrames {
    /// Innermost first.
    frames: Vec<SourceFrame>,
    /// Whether the outermost function is written in Fortran.
    is_fortran: bool,
}

impl SourceIndex {
    /// Reads the symbols of `binary`, and finds its debug information without loading it.
    ///
    /// # Safety
    /// As for [`CodeFile::map`].
    pub unsafe fn open(binary: Arc<CodeFile>) -> Self {
        let mut symbol_tables = Vec::new();
        let mut debug_file = binary.clone();
        // SAFETY: the caller's promise.
        if let Some(separate) = unsafe { debug_files::find(&binary, &debug_files::folders()) } {
            debug_file = Arc::new(separate);
            symbol_tables.push(SymbolTable::read(debug_file.clone()));
        }
        symbol_tables.push(SymbolTable::read(binary.clone()));
        Self {
            binary,
            symbol_tables,
            debug_file,
            dwarf: None,
            declarations: Declarations::default(),
            problem: None,
        }
    }

    /// The path of the file that holds the debug information.
    pub fn debug_path(&self) -> &Path {
        self.debug_file.path()
    }

    /// Loads the DWARF, which adds files, lines and inlined functions to all later answers.
    pub fn load_dwarf(&mut self) {
        if self.dwarf.is_some() || !debug_files::has_dwarf(&self.debug_file) {
            return;
        }
        let supplement = debug_files::supplement(&self.debug_file, &debug_files::folders());
        // SAFETY: promised to `open`.
        match unsafe { DebugInfo::load(self.debug_file.clone(), supplement) } {
            Ok(dwarf) => self.dwarf = Some(dwarf),
            Err(error) => self.problem = Some(error.to_string()),
        }
    }

    /// The type that each function returns, by its address, as far as the debug information says.
    pub fn result_types(&self) -> BTreeMap<u64, String> {
        result_types::read(&self.debug_file).unwrap_or_default()
    }

    /// The functions at `address`, innermost first. All but the last were inlined. There is always
    /// at least one, and each has a name.
    pub fn frames(&mut self, address: u64) -> Vec<SourceFrame> {
        let DwarfFrames {
            mut frames,
            is_fortran,
        } = self.dwarf_frames(address).unwrap_or_else(|error| {
            self.problem.get_or_insert(error.to_string());
            DwarfFrames::default()
        });
        if frames.is_empty()
            && let Some(function) = self.binary.go_function_at(address)
        {
            frames = function.frames(address).unwrap_or_default();
        }
        let mut outermost = frames.pop().unwrap_or_default();
        // A symbol is the name that users know: libc's DWARF calls `write` `__GI___libc_write`.
        if let Some(symbol) = self.symbol_at(address) {
            outermost.function = function_name(symbol, is_fortran);
        }
        if outermost.declared_file.is_none() {
            let mut tables = self.symbol_tables.iter();
            let file = tables.find_map(|table| table.namesake_file(address));
            outermost.declared_file = file.map(Into::into);
        }
        frames.push(outermost);
        for frame in &mut frames {
            if frame.function.is_empty() {
                frame.function = self.stand_in_name(address);
            }
        }
        frames
    }

    /// The file and line at `address`, in the function that holds it and not in one inlined there.
    pub fn file_and_line(&self, address: u64) -> Option<(&str, u32)> {
        let mut frames = self.dwarf.as_ref()?.frames(address).ok()?;
        let mut outermost = None;
        while let Some(frame) = frames.next().ok()? {
            outermost = frame.location;
        }
        let location = outermost?;
        location.file.zip(location.line)
    }

    /// The files and lines that `code` was compiled from, in order of address.
    pub fn lines(&self, code: Range<u64>) -> impl Iterator<Item = (&str, u32)> {
        self.line_rows(code)
            .filter_map(|(_, location)| location.file.zip(location.line))
    }

    /// The addresses in `code` at which the line may change.
    pub fn row_starts(&self, code: Range<u64>) -> impl Iterator<Item = u64> {
        self.line_rows(code).map(|(start, _)| start)
    }

    fn line_rows(&self, code: Range<u64>) -> impl Iterator<Item = (u64, addr2line::Location<'_>)> {
        self.dwarf
            .iter()
            .flat_map(move |dwarf| dwarf.rows(code.clone()))
            .map(|(start, _length, location)| (start, location))
    }

    fn symbol_at(&self, address: u64) -> Option<&str> {
        let mut tables = self.symbol_tables.iter();
        tables.find_map(|table| table.name_at(address))
    }

    /// Names a function without a symbol as `binary+0xADDRESS`. The unwind tables give its start, so
    /// that all of its addresses get one name.
    fn stand_in_name(&self, address: u64) -> String {
        let start = match self.binary.look_up(address) {
            Some((function, _)) => function.start,
            None => address,
        };
        let binary = self.binary.path().file_name().unwrap_or_default();
        format!("{}+{start:#x}", binary.display())
    }

    fn dwarf_frames(&mut self, address: u64) -> Result<DwarfFrames, Error> {
        let mut result = DwarfFrames::default();
        let Some(dwarf) = &self.dwarf else {
            return Ok(result);
        };
        let mut found = dwarf.frames(address)?;
        let unit = dwarf.unit_at(address);
        while let Some(found) = found.next()? {
            let function = found.function.as_ref();
            let location = found.location.as_ref();
            // Each version of a language has a name of its own, such as `DW_LANG_Fortran90`.
            let language = function.and_then(|function| function.language?.static_string());
            let language = language.unwrap_or_default();
            result.is_fortran = language.contains("Fortran");
            let symbol = function.map(|function| function.raw_name()).transpose()?;
            let mut frame = SourceFrame {
                function: function_name(&symbol.unwrap_or_default(), result.is_fortran),
                file: location.and_then(|location| location.file).map(Into::into),
                line: location.and_then(|location| location.line).unwrap_or(0),
                ..SourceFrame::default()
            };
            if let Some((unit, offset)) = unit.zip(found.dw_die_offset) {
                let is_cpp = language.contains("C_plus_plus");
                let identity = self.declarations.identify(dwarf, unit, offset, is_cpp);
                self.apply_identity(&mut frame, identity);
            }
            result.frames.push(frame);
        }
        Ok(result)
    }

    /// Gives a frame its function's declaration, and the name that all copies of it have.
    fn apply_identity(&self, frame: &mut SourceFrame, identity: FunctionIdentity) {
        if let Some(address) = identity.outlined_at
            && let Some(symbol) = self.symbol_at(address)
        {
            frame.function = function_name(symbol, false);
        } else if let Some(scope) = identity.lambda_scope {
            frame.function.insert_str(0, &scope);
        }
        frame.first_line = identity.declaration.line;
        frame.declared_file = identity.declaration.file;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::SourceIndex;
    use crate::code_file::CodeFile;
    use crate::test_elf::{TEXT, TestElf};

    #[test]
    fn code_is_named_by_its_symbol_or_else_by_its_function_s_start_or_else_by_its_address() {
        let elf = TestElf::new(&[0x90; 12])
            .function("_Z5solvei.cold", TEXT, 4)
            .unwind_entry(TEXT + 4, 4, &[]);
        let binary = Arc::new(CodeFile::in_memory("/lib/libx.so", elf.build()));
        // SAFETY: the binary names no debug file, so nothing is mapped.
        let mut index = unsafe { SourceIndex::open(binary) };
        let names = [1, 6, 9].map(|offset| index.frames(TEXT + offset).remove(0).function);
        assert_eq!(names, ["solve(int)", "libx.so+0x1004", "libx.so+0x1009"]);
    }
}
