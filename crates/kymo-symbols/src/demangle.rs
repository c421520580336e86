//! Turns the symbols that compilers emit back into the names that programmers wrote.

/// What compilers and linkers append to the symbols of a function's parts, clones and versions.
const COMPILER_SUFFIXES: [&str; 8] = [
    ".cold",
    ".warm",
    ".constprop.",
    ".isra.",
    ".part.",
    ".llvm.",
    ".lto_priv.",
    "@",
];

/// Returns the readable form of a Rust, C++ or Fortran symbol, and any other name unchanged.
pub fn demangle(symbol: &str) -> String {
    // Rust's older scheme is valid C++ mangling too, so it is tried first.
    if is_rust(symbol)
        && let Ok(name) = rustc_demangle::try_demangle(symbol)
    {
        return format!("{name:#}");
    }
    // gfortran calls a procedure of a module `__module_MOD_procedure`.
    if let Some(rest) = symbol.strip_prefix("__")
        && let Some((module, procedure)) = rest.split_once("_MOD_")
    {
        return format!("{module}::{procedure}");
    }
    // Without the test for the prefix, a C name such as `f` would be read as the type `float`.
    if symbol.starts_with("_Z")
        && let Ok(parsed) = cpp_demangle::Symbol::new(symbol)
        && let Ok(name) = parsed.demangle()
    {
        return name;
    }
    symbol.into()
}

/// Whether a symbol looks like one of Rust's, in either scheme. The older one ends in a hash of
/// 17 characters, which begins with `h`.
pub(crate) fn is_rust(symbol: &str) -> bool {
    symbol.starts_with("_R") || (symbol.starts_with("_ZN") && symbol.contains("17h"))
}

/// Cuts off what marks a symbol as a part or a clone of a function: `solve.cold` gives `solve`.
pub(crate) fn without_compiler_suffixes(symbol: &str) -> &str {
    let end = COMPILER_SUFFIXES
        .iter()
        .filter_map(|suffix| symbol.find(suffix))
        .filter(|position| *position > 0)
        .min();
    &symbol[..end.unwrap_or(symbol.len())]
}

/// Returns the name of the source function that `symbol` belongs to.
pub(crate) fn function_name(symbol: &str, is_fortran: bool) -> String {
    let name = demangle(without_compiler_suffixes(symbol));
    // Fortran compilers append one underscore to external names. `MAIN__` keeps both of its own.
    match name.strip_suffix('_') {
        Some(bare) if is_fortran && !bare.ends_with('_') => bare.into(),
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::{demangle, function_name};

    #[test]
    fn each_language_gets_its_own_form() {
        for (symbol, name) in [
            ("_Z4axpyPfPKf", "axpy(float*, float const*)"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("__solver_MOD_relax", "solver::relax"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn c_names_and_invalid_symbols_stay_as_they_are() {
        for symbol in ["f", "_Znot valid", "_Runtime", "__libc_start_main", ""] {
            assert_eq!(demangle(symbol), symbol);
        }
    }

    #[test]
    fn parts_and_clones_get_the_name_of_their_function() {
        assert_eq!(function_name("solve.isra.0.cold", false), "solve");
        assert_eq!(function_name("_Z5solvei.constprop.3", false), "solve(int)");
        assert_eq!(function_name("memcpy@GLIBC_2.2.5", false), "memcpy");
    }

    #[test]
    fn a_name_that_is_all_suffix_is_kept() {
        assert_eq!(function_name(".cold", false), ".cold");
    }

    #[test]
    fn only_fortran_loses_a_single_trailing_underscore() {
        assert_eq!(function_name("dgemm_", true), "dgemm");
        assert_eq!(function_name("dgemm_", false), "dgemm_");
        assert_eq!(function_name("MAIN__", true), "MAIN__");
    }
}
