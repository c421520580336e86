//! Bounds the length of the names that a page holds.

/// The most bytes of a name. Template names can run to pages.
const MAX_NAME: usize = 300;

/// Returns as much of the start of `text` as a page shows.
#[inline]
pub fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_NAME)]
}
