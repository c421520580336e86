//! Loads YAML within bounds. The loader recurses, and copies what an anchor or an alias names, so a
//! small file could exhaust it.

use rustc_hash::FxHashMap;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{ScanError, Yaml, YamlLoader};

const MAX_NESTING: usize = 32;
const MAX_BYTES: usize = 32 << 20;
/// What a value counts for, beside its text.
const NODE_BYTES: usize = 64;

/// Of a value with its aliases replaced.
#[derive(Clone, Copy, Default)]
struct Size {
    bytes: usize,
    /// Of lists and maps.
    levels: usize,
}

/// The documents of `text`, or else a line and what is wrong there.
pub fn load_yaml(text: &str) -> Result<Vec<Yaml>, (usize, String)> {
    let malformed = |it: ScanError| {
        (
            it.marker().line(),
            format!("this is not YAML: {}", it.info()),
        )
    };
    let (mut parser, mut total) = (Parser::new_from_str(text), 0);
    // Each list and map that is open, with its anchor. Zero is none.
    let (mut open, mut anchored) = (
        Vec::<(Size, usize)>::new(),
        FxHashMap::<usize, Size>::default(),
    );
    loop {
        let (event, mark) = parser.next_token().map_err(malformed)?;
        let leaf = |bytes| Size {
            bytes: NODE_BYTES + bytes,
            levels: 0,
        };
        let (added, ended) = match event {
            Event::StreamEnd => return YamlLoader::load_from_str(text).map_err(malformed),
            Event::Scalar(text, _, anchor, _) => {
                (leaf(text.len()), Some((leaf(text.len()), anchor)))
            }
            Event::Alias(anchor) => {
                let size = anchored.get(&anchor).copied().unwrap_or(leaf(0));
                (size, Some((size, 0)))
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push((
                    Size {
                        levels: 1,
                        ..leaf(0)
                    },
                    anchor,
                ));
                (leaf(0), None)
            }
            Event::SequenceEnd | Event::MappingEnd => (Size::default(), open.pop()),
            _ => continue,
        };
        total += added.bytes;
        if let Some((size, anchor)) = ended {
            if anchor > 0 {
                anchored.insert(anchor, size);
                total += size.bytes;
            }
            if let Some((parent, _)) = open.last_mut() {
                parent.bytes += size.bytes;
                parent.levels = parent.levels.max(size.levels + 1);
            }
        }
        if open.len() + added.levels > MAX_NESTING {
            return Err((
                mark.line(),
                format!("it is nested more than {MAX_NESTING} deep"),
            ));
        } else if total > MAX_BYTES {
            let most = MAX_BYTES >> 20;
            return Err((
                mark.line(),
                format!("it expands to over {most} MiB. Use fewer values and aliases"),
            ));
        }
    }
}
