//! The stable JSON of reports, and the text that is rendered from it.
