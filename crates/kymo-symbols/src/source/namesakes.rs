//! Tells apart static functions that share a name, in a binary without debug information.
//!
//! A symbol table lists the local symbols of each source file after a symbol with that file's name.
//! That gives each such *namesake* its file.

use std::collections::{BTreeSet, HashMap};

use object::{Object, ObjectSymbol, SymbolKind};

use crate::code_file::CodeFile;
use crate::demangle::{is_rust, without_compiler_suffixes};

/// One symbol that defines a function, or a part of one.
struct Definition<'a> {
    address: u64,
    /// The source file of a local symbol. `None` for a function that other files can call.
    file: Option<&'a str>,
    /// Whether this is a part or a clone, such as `solve.cold`. Those are always local symbols,
    /// even if their function is global.
    is_derived: bool,
}

/// The source file of each static function that shares its name with another, by its address.
pub fn read(binary: &CodeFile) -> HashMap<u64, String> {
    let mut files = HashMap::new();
    for definitions in definitions_by_name(binary).values() {
        if definitions.len() < 2 {
            continue;
        }
        // A part beside a global function may be that function's, so it shows no second function.
        let has_global = definitions.iter().any(|symbol| symbol.file.is_none());
        let defining_files: BTreeSet<_> = definitions
            .iter()
            .filter(|symbol| !(has_global && symbol.is_derived))
            .map(|symbol| symbol.file)
            .collect();
        if defining_files.len() < 2 {
            continue;
        }
        for symbol in definitions {
            if let Some(file) = symbol.file
                && defining_files.contains(&symbol.file)
            {
                files.insert(symbol.address, file.to_owned());
            }
        }
    }
    files
}

fn definitions_by_name(binary: &CodeFile) -> HashMap<&str, Vec<Definition<'_>>> {
    let mut by_name = HashMap::<&str, Vec<Definition>>::new();
    let Some(elf) = binary.parse() else {
        return by_name;
    };
    let mut current_file = None;
    for symbol in elf.symbols() {
        let name = symbol.name().unwrap_or_default();
        match symbol.kind() {
            // The linker puts the symbols that it has made local after a file without a name.
            SymbolKind::File => current_file = Some(name).filter(|name| !name.is_empty()),
            // Rust's files are units of code generation, and its names are unique without them.
            SymbolKind::Text if symbol.is_definition() && !is_rust(name) => {
                let function = without_compiler_suffixes(name);
                by_name.entry(function).or_default().push(Definition {
                    address: symbol.address(),
                    file: current_file.filter(|_| symbol.is_local()),
                    is_derived: function != name,
                });
            }
            _ => {}
        }
    }
    by_name
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use crate::code_file::CodeFile;
    use crate::test_elf::{LOCAL_FUNCTION, SOURCE_FILE, TEXT, TestElf};

    fn namesakes(elf: TestElf) -> HashMap<u64, String> {
        super::read(&CodeFile::in_memory("test", elf.build()))
    }

    #[test]
    fn only_static_functions_that_share_a_name_get_their_file() {
        let elf = TestElf::new(&[0xc3; 3])
            .symbol("a.c", 0, 0, SOURCE_FILE)
            .symbol("init", TEXT, 1, LOCAL_FUNCTION)
            .symbol("unique", TEXT + 1, 1, LOCAL_FUNCTION)
            .symbol("b.c", 0, 0, SOURCE_FILE)
            .symbol("init.isra.0", TEXT + 2, 1, LOCAL_FUNCTION);
        let expected = [(TEXT, "a.c".into()), (TEXT + 2, "b.c".into())];
        assert_eq!(namesakes(elf), HashMap::from(expected));
    }

    #[test]
    fn the_cold_part_of_a_global_function_is_no_namesake_of_it() {
        let elf = TestElf::new(&[0xc3; 2])
            .symbol("a.c", 0, 0, SOURCE_FILE)
            .symbol("solve.cold", TEXT, 1, LOCAL_FUNCTION)
            .function("solve", TEXT + 1, 1);
        assert_eq!(namesakes(elf), HashMap::new());
    }
}
