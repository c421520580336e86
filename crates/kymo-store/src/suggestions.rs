//! Finds what a misspelled name may have meant.

/// As many as a message lists.
const FEW: usize = 3;

/// From 0 to 1. Case and leading dashes do not count.
pub fn likeness(a: &str, b: &str) -> f64 {
    let [a, b] = [a, b].map(|it| it.trim_start_matches('-').to_lowercase());
    // The second alone would prefer any name that begins alike.
    (strsim::normalized_damerau_levenshtein(&a, &b) + strsim::jaro_winkler(&a, &b)) / 2.0
}

/// The few of `known` that are most like `word`, the best first.
pub fn near_names<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut scored = Vec::from_iter(known.into_iter().map(|it| (likeness(word, it), it)));
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(FEW).map(|it| it.1).collect()
}

/// The first of [`near_names`].
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> &'a str {
    near_names(word, known).first().copied().unwrap_or_default()
}
