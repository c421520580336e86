//! Finds the known names that a misspelled one may have meant, for "the nearest is ..." in errors.

/// How many names a message suggests.
const MAX_SUGGESTIONS: usize = 3;

/// How alike two names are, from 0 to 1. Case and leading dashes do not count.
pub fn likeness(a: &str, b: &str) -> f64 {
    let [a, b] = [a, b].map(|name| name.trim_start_matches('-').to_lowercase());
    // Jaro-Winkler alone would prefer any name that begins alike, so the edit distance counts too.
    (strsim::normalized_damerau_levenshtein(&a, &b) + strsim::jaro_winkler(&a, &b)) / 2.0
}

/// The few of `known` that are most like `word`, the best first.
pub fn near_names<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut scored = Vec::from_iter(known.into_iter().map(|name| (likeness(word, name), name)));
    scored.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    scored.truncate(MAX_SUGGESTIONS);
    scored.into_iter().map(|(_, name)| name).collect()
}

/// The one of `known` that is most like `word`. Empty if nothing is known.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> &'a str {
    near_names(word, known).first().copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_leading_dashes_do_not_count() {
        assert_eq!(likeness("--Trace", "trace"), 1.0);
    }

    #[test]
    fn at_most_three_names_are_suggested_and_the_best_is_first() {
        let near = near_names("lihgt", ["full", "tight", "light", "gpu", "mpi"]);
        assert_eq!((near.len(), near[0]), (3, "light"));
        assert_eq!(nearest("lihgt", []), "");
    }
}
