//! The names of functions and files, as users see them and as their patterns match them.

use kymo_symbols::{Binary, CodeFile, demangle};

/// The demangled names of the functions that a binary has or imports.
pub fn function_names(file: &CodeFile) -> Vec<String> {
    let Ok(binary) = Binary::parse(file.bytes()) else {
        return Vec::new();
    };
    let symbols = binary.code_symbols().into_iter();
    let own = symbols.filter(|symbol| symbol.is_function);
    let imported = binary.imports().map(|(_, name)| name);
    own.map(|symbol| symbol.name)
        .chain(imported)
        .map(demangle)
        .collect()
}

/// The name of the function at `address` in the binary at `path`. One without a symbol is called
/// `binary+0xADDRESS`.
pub fn function_name(path: &str, address: u64, symbol: Option<&str>) -> String {
    match symbol {
        Some(symbol) => demangle(symbol),
        None => format!("{}+{address:#x}", file_name(path)),
    }
}

/// The last component of `path`.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Cuts the parameter list, and what follows it, off a demangled C++ name.
pub fn without_parameters(name: &str) -> &str {
    for (position, _) in name.match_indices('(') {
        if !name[position..].starts_with("(anonymous") {
            return &name[..position];
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::{function_name, without_parameters};

    #[test]
    fn an_anonymous_namespace_is_not_a_parameter_list() {
        let name = "(anonymous namespace)::solve(void (*)(int)) const";
        assert_eq!(without_parameters(name), "(anonymous namespace)::solve");
    }

    #[test]
    fn a_function_without_a_symbol_is_named_by_its_binary_and_address() {
        assert_eq!(function_name("/lib/libx.so", 0x1a0, None), "libx.so+0x1a0");
    }
}
