//! Symbol names as their authors wrote them.

/// The readable form of a Rust, C++ or Fortran symbol. Any other name is returned as it is.
pub fn demangle(symbol: &str) -> String {
    // Rust's older scheme is valid C++ mangling too, so it is tried first.
    if is_rust(symbol)
        && let Ok(name) = rustc_demangle::try_demangle(symbol)
    {
        return format!("{name:#}");
    }
    if let Some((module, name)) = symbol
        .strip_prefix("__")
        .and_then(|it| it.split_once("_MOD_"))
    {
        return format!("{module}::{name}");
    }
    // Without the prefix, a C name such as `f` would be read as the type `float`.
    let cpp = symbol
        .starts_with("_Z")
        .then(|| cpp_demangle::Symbol::new(symbol).ok())
        .flatten();
    cpp.and_then(|it| it.demangle().ok())
        .unwrap_or_else(|| symbol.into())
}

/// Whether a symbol looks like one of Rust's, in either scheme.
pub(crate) fn is_rust(symbol: &str) -> bool {
    symbol.starts_with("_R") || symbol.starts_with("_ZN") && symbol.contains("17h")
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_language_gets_its_own_form() {
        for (symbol, name) in [
            ("_Z4axpyPfPKf", "axpy(float*, float const*)"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("__solver_MOD_relax", "solver::relax"),
            ("f", "f"),
            ("_Znot valid", "_Znot valid"),
        ] {
            assert_eq!(super::demangle(symbol), name);
        }
    }
}
