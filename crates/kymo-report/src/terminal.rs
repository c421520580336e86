//! Makes text from a profiled program safe to show on a terminal.

/// Text from a program, with whatever a terminal would obey spelled out.
pub fn printable(text: &str) -> String {
    let is_obeyed = |it: char| {
        it.is_control() || matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let spell = |it: char| {
        if is_obeyed(it) {
            it.escape_default().to_string()
        } else {
            it.into()
        }
    };
    text.chars().map(spell).collect()
}
