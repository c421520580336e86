//! Tells static functions of one name apart without debug information.
//!
//! A symbol table lists the local symbols of each source file after a symbol with that file's name.

use std::collections::{BTreeSet, HashMap};

use object::{Object, ObjectSymbol, SymbolKind};

use super::{debug_files, without_additions};
use crate::CodeFile;
use crate::demangle::is_rust;

struct Copy<'a> {
    address: u64,
    /// `None` for a function that other files can call.
    file: Option<&'a str>,
    /// Whether it is a part or a clone, such as `solve.cold`. Those are local, whatever their function is.
    is_derived: bool,
}

/// The source file of each static function that shares its name with another, by its address.
pub fn read(code: &CodeFile) -> HashMap<u64, String> {
    let mut by_name = HashMap::<&str, Vec<Copy>>::new();
    let mut current_file = None;
    let Some(elf) = debug_files::parse(code) else {
        return HashMap::new();
    };
    for symbol in elf.symbols() {
        let name = symbol.name().unwrap_or_default();
        match symbol.kind() {
            // The linker puts the symbols that it has made local after a file without a name.
            SymbolKind::File => current_file = Some(name).filter(|name| !name.is_empty()),
            // Rust's files are units of code generation, and its names are unique without them.
            SymbolKind::Text if symbol.is_definition() && !is_rust(name) => {
                let function = without_additions(name);
                by_name.entry(function).or_default().push(Copy {
                    address: symbol.address(),
                    file: current_file.filter(|_| symbol.is_local()),
                    is_derived: function != name,
                });
            }
            _ => {}
        }
    }

    let mut files = HashMap::new();
    for copies in by_name.values().filter(|copies| copies.len() > 1) {
        let has_global = copies.iter().any(|copy| copy.file.is_none());
        let own = copies
            .iter()
            .filter(|copy| !(has_global && copy.is_derived));
        let owners = BTreeSet::from_iter(own.map(|copy| copy.file));
        for copy in copies
            .iter()
            .filter(|copy| owners.len() > 1 && owners.contains(&copy.file))
        {
            files.extend(copy.file.map(|file| (copy.address, file.to_owned())));
        }
    }
    files
}
