//! A binary's symbol table, for looking up addresses. Names stay in the file.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use crate::{Binary, CodeFile};

pub struct Symbols {
    file: Arc<CodeFile>,
    /// By address: the code, and the place of its name in the file.
    entries: Vec<(Range<u64>, Range<usize>)>,
}

impl Symbols {
    pub fn read(file: Arc<CodeFile>) -> Self {
        let mut symbols =
            Binary::parse(file.bytes()).map(|it| it.code_symbols()).unwrap_or_default();
        symbols.retain(|it| !it.name.is_empty());
        symbols.dedup_by_key(|it| it.address);
        let mut entries: Vec<(Range<u64>, _)> = Vec::with_capacity(symbols.len());
        for (index, symbol) in symbols.iter().enumerate() {
            let end = match symbol.size {
                0 if entries.last().is_some_and(|(code, _)| code.contains(&symbol.address)) => {
                    continue;
                }
                // Assembly often gives no size.
                0 => symbols.get(index + 1).map_or(symbol.address, |next| next.address),
                size => symbol.address.saturating_add(size),
            };
            let name = symbol.name.as_ptr().addr() - file.bytes().as_ptr().addr();
            entries.push((symbol.address..end, name..name + symbol.name.len()));
        }
        Self { file, entries }
    }

    pub fn name_at(&self, address: u64) -> Option<Cow<'_, str>> {
        let after = self.entries.partition_point(|(code, _)| code.start <= address);
        let (_, name) = self.entries[..after].last().filter(|(code, _)| code.contains(&address))?;
        Some(String::from_utf8_lossy(&self.file.bytes()[name.clone()]))
    }
}
