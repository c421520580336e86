//! Loads YAML that a user has written, within limits on its depth and size.
//!
//! The YAML library recurses into nested values, and copies whatever an anchor (`&name`) or an alias
//! (`*name`) stands for. A small file could therefore exhaust the stack or the memory. So the text
//! is first measured as a stream of events, which builds nothing, and is loaded only if it is small.

use rustc_hash::FxHashMap;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{ScanError, Yaml, YamlLoader};

/// How deep lists and maps may lie inside each other.
const MAX_NESTING: usize = 32;
/// How much memory the loaded documents may take.
const MAX_BYTES: usize = 32 << 20;
/// The memory that a loaded value takes, beside its text.
const NODE_BYTES: usize = 64;
/// The parser's anchor id for a value that has no anchor.
const NO_ANCHOR: usize = 0;

/// Why a YAML text was refused.
#[derive(Debug, PartialEq)]
pub struct YamlError {
    /// The line of the fault, counted from 1.
    pub line: usize,
    /// What is wrong on that line.
    pub reason: String,
}

impl From<ScanError> for YamlError {
    fn from(error: ScanError) -> Self {
        Self {
            line: error.marker().line(),
            reason: format!("this is not YAML: {}", error.info()),
        }
    }
}

/// Returns the documents of `text`, unless it is malformed or would expand beyond the limits.
pub fn load_yaml(text: &str) -> Result<Vec<Yaml>, YamlError> {
    let mut parser = Parser::new_from_str(text);
    let mut meter = ExpansionMeter::default();
    loop {
        let (event, position) = parser.next_token()?;
        if event == Event::StreamEnd {
            return Ok(YamlLoader::load_from_str(text)?);
        }
        let depth = meter.add_event(event);
        let reason = if depth > MAX_NESTING {
            format!("it is nested more than {MAX_NESTING} deep")
        } else if meter.total_bytes > MAX_BYTES {
            let mebibytes = MAX_BYTES >> 20;
            format!("it expands to over {mebibytes} MiB. Use fewer values and aliases")
        } else {
            continue;
        };
        let line = position.line();
        return Err(YamlError { line, reason });
    }
}

/// The size of a value once its aliases have been replaced by what they stand for.
#[derive(Clone, Copy)]
struct ExpandedSize {
    bytes: usize,
    /// How many levels of lists and maps the value has.
    levels: usize,
}

impl ExpandedSize {
    fn of_scalar(text_bytes: usize) -> Self {
        Self {
            bytes: NODE_BYTES + text_bytes,
            levels: 0,
        }
    }
}

/// A list or a map whose end has not been read yet.
struct OpenCollection {
    size: ExpandedSize,
    anchor: usize,
}

/// Adds up what the loader would build from the parser's events.
#[derive(Default)]
struct ExpansionMeter {
    total_bytes: usize,
    /// The collections around the current position, the outermost first.
    open: Vec<OpenCollection>,
    size_by_anchor: FxHashMap<usize, ExpandedSize>,
}

impl ExpansionMeter {
    /// Accounts for one event, and returns the deepest level that it reaches.
    fn add_event(&mut self, event: Event) -> usize {
        match event {
            Event::Scalar(text, _, anchor, _) => {
                let size = ExpandedSize::of_scalar(text.len());
                self.total_bytes += size.bytes;
                self.finish_value(size, anchor);
            }
            Event::Alias(anchor) => {
                let known = self.size_by_anchor.get(&anchor).copied();
                let size = known.unwrap_or(ExpandedSize::of_scalar(0));
                self.total_bytes += size.bytes;
                self.finish_value(size, NO_ANCHOR);
                return self.open.len() + size.levels;
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                let size = ExpandedSize {
                    bytes: NODE_BYTES,
                    levels: 1,
                };
                self.total_bytes += size.bytes;
                self.open.push(OpenCollection { size, anchor });
            }
            Event::SequenceEnd | Event::MappingEnd => {
                if let Some(collection) = self.open.pop() {
                    self.finish_value(collection.size, collection.anchor);
                }
            }
            _ => {}
        }
        self.open.len()
    }

    /// Adds a complete value to the collection around it.
    fn finish_value(&mut self, size: ExpandedSize, anchor: usize) {
        if anchor != NO_ANCHOR {
            self.size_by_anchor.insert(anchor, size);
            // The loader keeps a second copy of each anchored value.
            self.total_bytes += size.bytes;
        }
        if let Some(parent) = self.open.last_mut() {
            parent.size.bytes += size.bytes;
            parent.size.levels = parent.size.levels.max(size.levels + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nested(depth: usize, inner: &str) -> String {
        format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth))
    }

    #[test]
    fn an_alias_loads_as_the_value_of_its_anchor() {
        let documents = load_yaml("a: &x [1, 2]\nb: *x").unwrap();
        assert_eq!(documents[0]["b"][1].as_i64(), Some(2));
    }

    #[test]
    fn nesting_is_accepted_up_to_the_limit() {
        assert!(load_yaml(&nested(32, "1")).is_ok());
        for text in [nested(33, "1"), "- ".repeat(100_000)] {
            let error = load_yaml(&text).unwrap_err();
            assert_eq!(error.reason, "it is nested more than 32 deep");
        }
    }

    #[test]
    fn an_alias_counts_with_the_depth_of_what_it_stands_for() {
        // The map is one level, so the alias reaches 1 + `depth` + 20.
        let text = |depth| format!("a: &x {}\nb: {}", nested(20, "1"), nested(depth, "*x"));
        assert!(load_yaml(&text(11)).is_ok());
        assert_eq!(load_yaml(&text(12)).unwrap_err().line, 2);
    }

    #[test]
    fn aliases_of_aliases_are_refused_before_they_are_expanded() {
        // Line n holds 10^n values of 65 bytes, so the sixth is the first over 32 MiB.
        let mut text = format!("a0: &a0 [{}]\n", "x,".repeat(10));
        for level in 1..9 {
            let aliases = format!("*a{},", level - 1).repeat(10);
            text += &format!("a{level}: &a{level} [{aliases}]\n");
        }
        let error = load_yaml(&text).unwrap_err();
        assert_eq!(error.line, 6);
        assert!(error.reason.starts_with("it expands to over 32 MiB"));
    }

    #[test]
    fn an_alias_counts_with_the_length_of_its_text() {
        let text = format!("a: &x {}\nb: [{}]", "x".repeat(1 << 16), "*x,".repeat(640));
        let error = load_yaml(&text).unwrap_err();
        assert_eq!(error.line, 2);
        assert!(error.reason.starts_with("it expands"));
    }

    #[test]
    fn malformed_text_is_refused_with_its_line() {
        let error = load_yaml("a: [").unwrap_err();
        assert_eq!(error.line, 2);
        assert!(error.reason.starts_with("this is not YAML: "));
    }
}
