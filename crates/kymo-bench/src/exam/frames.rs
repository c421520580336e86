//! Matches the names of frames in a finding with the functions of a program's sources.
//!
//! The exam decides for itself which frames are the user's, so that it does not take Kymo's word for it.

use std::collections::HashSet;

/// The words that open a function's definition in Python, Rust and Fortran.
const DEFINING_WORDS: [&str; 5] = ["def", "fn", "subroutine", "function", "program"];

/// The names of the functions that a program's sources define.
#[derive(Default)]
pub struct UserFunctions {
    names: HashSet<String>,
}

impl UserFunctions {
    /// Adds the functions of a file in C, C++, CUDA, Fortran, Python or Rust.
    pub fn add_source(&mut self, source: &str) {
        for line in source.lines() {
            let head = line.split('(').next().unwrap_or_default();
            let opens_with_keyword = matches!(
                head.split_whitespace().collect::<Vec<_>>()[..],
                [keyword, _] if DEFINING_WORDS.contains(&keyword)
            );
            let is_c_definition =
                line.starts_with(char::is_alphabetic) && line.trim_end().ends_with(") {");
            if opens_with_keyword || is_c_definition {
                self.names.extend(identifiers(head).pop());
            }
        }
    }

    /// Returns whether a frame is one of these functions, or a closure or parallel region in one.
    pub fn has_frame(&self, frame: &str) -> bool {
        identifiers(frame)
            .iter()
            .any(|identifier| self.names.contains(identifier))
    }
}

/// Returns whether `frame` is `function`, which may leave out namespaces and parameters.
pub fn is_function(frame: &str, function: &str) -> bool {
    let wanted = identifiers(function);
    identifiers(frame)
        .windows(wanted.len())
        .any(|window| window == wanted)
}

/// Splits a name into its identifiers, without those in parameters and template arguments.
fn identifiers(name: &str) -> Vec<String> {
    let mut outside_brackets = String::new();
    let mut depth = 0;
    // gfortran calls a module's procedure `__module_MOD_procedure`.
    for character in name.replace("_MOD_", "::").chars() {
        match character {
            '(' | '<' => depth += 1,
            ')' | '>' => depth -= 1,
            _ if depth == 0 => outside_brackets.push(character),
            _ => {}
        }
    }
    outside_brackets
        .split(|character: char| !character.is_alphanumeric() && character != '_')
        .filter(|identifier| !identifier.is_empty())
        .map(String::from)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_matched_in_each_language() {
        assert!(is_function("LAMMPS_NS::Dump::write()", "Dump::write"));
        assert!(is_function("__plate_MOD_react._omp_fn.0", "react"));
        assert!(is_function("Images.__getitem__", "__getitem__"));
        assert!(!is_function("LAMMPS_NS::Dump::write_data()", "Dump::write"));
        assert!(!is_function("std::invoke<teller>(teller)", "teller"));
    }

    #[test]
    fn definitions_are_the_users_and_calls_are_not() {
        let mut functions = UserFunctions::default();
        functions.add_source("struct entry *find(char *word) {\n    while (strcmp(word)) {\n");
        functions.add_source("    def load(self) -> None:\n        json.loads(text)\n");
        functions.add_source("  subroutine react(plate)\n    call MPI_Barrier(world)\n");
        for frame in ["find", "Images.load", "__plate_MOD_react"] {
            assert!(functions.has_frame(frame), "{frame}");
        }
        for frame in ["strcmp", "loads", "MPI_Barrier"] {
            assert!(!functions.has_frame(frame), "{frame}");
        }
    }
}
