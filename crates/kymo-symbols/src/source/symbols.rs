//! Finds the symbol that covers an address.
//!
//! A large library has hundreds of thousands of symbols, and samples fall in few of them. So only
//! their addresses are indexed, and a name is read from the file when it is asked for.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use super::namesakes;
use crate::binary::{Binary, Symbol, SymbolRef};
use crate::code_file::CodeFile;

/// How many earlier addresses with symbols are searched for the function around a label.
const MAX_LOOK_BACK: usize = 16;

/// The symbols in the code of one file.
pub struct SymbolTable {
    file: Arc<CodeFile>,
    /// The symbols, sorted by address.
    symbols: Vec<SymbolRef>,
    /// The source files of static functions that share a name, by address. Read on first use.
    namesakes: OnceCell<HashMap<u64, String>>,
}

impl SymbolTable {
    /// Indexes the symbols of `file`. A damaged file has none.
    pub fn read(file: Arc<CodeFile>) -> Self {
        let symbols = Binary::parse(file.bytes()).map(|binary| binary.code_symbol_refs());
        Self {
            symbols: symbols.unwrap_or_default(),
            file,
            namesakes: OnceCell::new(),
        }
    }

    /// The mangled name of the code at `address`.
    pub fn name_at(&self, address: u64) -> Option<&str> {
        self.symbol_at(address).map(|symbol| symbol.name)
    }

    /// The source file of the function at `address`, if it is static and another has its name.
    pub fn namesake_file(&self, address: u64) -> Option<&str> {
        let symbol = self.symbol_at(address)?;
        let files = self.namesakes.get_or_init(|| namesakes::read(&self.file));
        files.get(&symbol.address).map(String::as_str)
    }

    fn symbol_at(&self, address: u64) -> Option<Symbol<'_>> {
        let binary = Binary::parse(self.file.bytes()).ok()?;
        let after = self
            .symbols
            .partition_point(|symbol| symbol.address <= address);
        let mut nearest_first = self.symbols[..after]
            .chunk_by(|one, next| one.address == next.address)
            .rev()
            .take(MAX_LOOK_BACK)
            .filter_map(|aliases| best_alias(&binary, aliases))
            .peekable();
        // Assembly often gives no size. Such a label counts only outside any sized function, and
        // reaches to the next symbol, within its section.
        let label = nearest_first.next_if(|symbol| symbol.size == 0);
        if let Some(function) = nearest_first.find(|symbol| symbol.size > 0)
            && address - function.address < function.size
        {
            return Some(function);
        }
        label.filter(|label| address < label.section_end)
    }
}

/// The best known of several symbols at one address.
fn best_alias<'a>(binary: &Binary<'a>, aliases: &[SymbolRef]) -> Option<Symbol<'a>> {
    aliases
        .iter()
        .filter_map(|alias| binary.code_symbol(alias.number))
        .filter(|symbol| !symbol.name.is_empty())
        .min_by_key(|symbol| symbol.rank)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::SymbolTable;
    use crate::code_file::CodeFile;
    use crate::test_elf::{GLOBAL_LABEL, TEXT, TestElf};

    fn table() -> SymbolTable {
        let elf = TestElf::new(&[0x90; 32])
            .function("sized", TEXT, 8)
            .symbol("inner_label", TEXT + 4, 0, GLOBAL_LABEL)
            .function("short", TEXT + 8, 4)
            .symbol("assembly", TEXT + 16, 0, GLOBAL_LABEL);
        SymbolTable::read(Arc::new(CodeFile::in_memory("test", elf.build())))
    }

    #[test]
    fn a_label_inside_a_function_does_not_hide_it() {
        assert_eq!(table().name_at(TEXT + 6), Some("sized"));
    }

    #[test]
    fn a_function_ends_with_its_size() {
        assert_eq!(table().name_at(TEXT + 11), Some("short"));
        assert_eq!(table().name_at(TEXT + 12), None);
    }

    #[test]
    fn a_label_without_a_size_reaches_to_the_end_of_its_section() {
        assert_eq!(table().name_at(TEXT + 31), Some("assembly"));
        assert_eq!(table().name_at(TEXT + 32), None);
    }
}
