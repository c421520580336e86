//! A binary's symbol table, for looking up addresses. A name is read only when it is asked for.

use std::sync::Arc;

use crate::{Binary, CodeFile};

/// How many addresses back to look for the function around a label.
const LOOK_BACK: usize = 16;

pub struct Symbols {
    file: Arc<CodeFile>,
    /// Each symbol's address and number, in order.
    places: Vec<(u64, usize)>,
}

impl Symbols {
    pub fn read(file: Arc<CodeFile>) -> Self {
        let places = Binary::parse(file.bytes()).map(|it| it.code_symbol_places());
        Self { places: places.unwrap_or_default(), file }
    }

    pub fn name_at(&self, address: u64) -> Option<&str> {
        let binary = Binary::parse(self.file.bytes()).ok()?;
        let earlier = &self.places[..self.places.partition_point(|it| it.0 <= address)];
        let best = |aliases: &[(u64, usize)]| {
            let named = aliases
                .iter()
                .filter_map(|it| binary.code_symbol(it.1))
                .filter(|it| !it.name.is_empty());
            named.min_by_key(|symbol| symbol.rank)
        };
        let mut nearest =
            earlier.chunk_by(|a, b| a.0 == b.0).rev().take(LOOK_BACK).filter_map(best).peekable();
        // Assembly often gives no size. Such a symbol reaches to the next, within its section.
        let label =
            nearest.peek().filter(|it| it.size == 0 && address < it.section_end).map(|it| it.name);
        let function = nearest.find(|it| it.size > 0).filter(|it| address - it.address < it.size);
        function.map(|it| it.name).or(label)
    }
}
