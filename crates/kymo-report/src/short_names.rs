//! Shortens the names of C++ and Rust functions, whose templates can run to pages.
//!
//! What tells two such names apart is mostly a type or a functor among the template's arguments. So
//! namespaces and parameters go first, and then the most deeply nested arguments.

/// Shortens `name` to `length` characters, as far as that can be done without cutting it.
pub fn abbreviated(name: &str, length: usize) -> String {
    let fits = |text: &str| text.chars().count() <= length;
    if fits(name) || !name.contains("::") && !name.contains('<') {
        return name.into();
    }
    let indent = &name[..name.len() - name.trim_start().len()];
    let bare = name.trim_start().trim_start_matches("void ");
    let bare = bare.replace("(anonymous namespace)::", "");
    let Some(deepest) = nesting(&bare) else {
        return name.into();
    };
    let mut text = without_namespaces(&folded(&bare, deepest));
    for depth in (0..deepest).rev() {
        if fits(&text) {
            break;
        }
        text = without_namespaces(&folded(&bare, depth));
    }
    format!("{indent}{text}")
}

/// How deeply brackets nest. `None` if they do not match, as in `operator<`.
fn nesting(name: &str) -> Option<usize> {
    let (mut depth, mut deepest) = (0usize, 0);
    for character in name.chars() {
        match character {
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.checked_sub(1)?,
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    (depth == 0).then_some(deepest)
}

/// Replaces parameters, and the template arguments that are nested over `max_depth` deep, with `…`.
fn folded(name: &str, max_depth: usize) -> String {
    let mut text = String::new();
    let mut depth = 0;
    // The depth inside the bracket whose content is being left out.
    let mut hidden_from = None;
    for (index, character) in name.char_indices() {
        if matches!(character, '>' | ')') {
            hidden_from = hidden_from.filter(|from| *from < depth);
            depth -= 1;
        }
        if hidden_from.is_none() {
            text.push(character);
        }
        if matches!(character, '<' | '(') {
            depth += 1;
            // Rust writes a method of a trait as `<Type as Trait>::method`.
            let is_hidden = character == '(' || (depth > max_depth && index > 0);
            if hidden_from.is_none() && is_hidden && !name[index..].starts_with("()") {
                text.push('…');
                hidden_from = Some(depth);
            }
        }
    }
    text
}

/// Keeps the last two parts of the function's own path, and the last part of each other one.
fn without_namespaces(name: &str) -> String {
    let is_in_path = |character: char| character.is_alphanumeric() || "_:".contains(character);
    let mut text = String::new();
    for (number, piece) in name
        .split_inclusive(|character| !is_in_path(character))
        .enumerate()
    {
        let kept_parts = if number == 0 { 2 } else { 1 };
        let cut = piece.rmatch_indices("::").nth(kept_parts - 1);
        // A piece that starts with `::` names a member of the template before it.
        text += match cut {
            Some((index, _)) if !piece.starts_with("::") => &piece[index + 2..],
            _ => piece,
        };
    }
    text
}

#[cfg(test)]
mod tests {
    use super::abbreviated;

    #[test]
    fn the_argument_that_tells_kernels_apart_stays() {
        let kernel = "void at::native::reduce_kernel<512, at::native::ReduceOp<float, \
                      at::native::NormOps<float, float>>>(at::native::ReduceOp<float>)";
        assert_eq!(
            abbreviated(kernel, 60),
            "native::reduce_kernel<512, ReduceOp<float, NormOps<…>>>(…)"
        );
    }

    #[test]
    fn a_method_of_a_trait_keeps_its_type() {
        let method = "<alloc::vec::Vec<my::grid::Cell> as core::iter::traits::Extend<T>>::extend";
        assert_eq!(abbreviated(method, 40), "<Vec<Cell> as Extend<T>>::extend");
    }

    #[test]
    fn short_names_and_operators_stay_whole() {
        assert_eq!(abbreviated("a::b::c(int)", 40), "a::b::c(int)");
        assert_eq!(
            abbreviated("a::b::operator<(int)", 5),
            "a::b::operator<(int)"
        );
    }
}
