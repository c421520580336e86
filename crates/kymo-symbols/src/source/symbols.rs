//! A binary's symbol table, for looking up addresses. A name is read only when it is asked for.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use super::namesakes;
use crate::{Binary, CodeFile, Symbol};

/// How many addresses back to look for the function around a label.
const LOOK_BACK: usize = 16;

pub struct Symbols {
    file: Arc<CodeFile>,
    /// Each symbol's address and number, in order.
    places: Vec<(u64, usize)>,
    /// The files of static functions that share a name, by address. Read on first use.
    namesakes: OnceCell<HashMap<u64, String>>,
}

impl Symbols {
    pub fn read(file: Arc<CodeFile>) -> Self {
        let places = Binary::parse(file.bytes()).map(|it| it.code_symbol_places());
        Self {
            places: places.unwrap_or_default(),
            file,
            namesakes: OnceCell::new(),
        }
    }

    pub fn name_at(&self, address: u64) -> Option<&str> {
        self.symbol_at(address).map(|symbol| symbol.name)
    }

    /// The source file of the function at `address`, if it is static and another has its name.
    pub fn namesake_file(&self, address: u64) -> Option<&str> {
        let symbol = self.symbol_at(address)?;
        let files = self.namesakes.get_or_init(|| namesakes::read(&self.file));
        files.get(&symbol.address).map(String::as_str)
    }

    fn symbol_at(&self, address: u64) -> Option<Symbol<'_>> {
        let binary = Binary::parse(self.file.bytes()).ok()?;
        let earlier = &self.places[..self.places.partition_point(|it| it.0 <= address)];
        let best = |aliases: &[(u64, usize)]| {
            let named = aliases
                .iter()
                .filter_map(|it| binary.code_symbol(it.1))
                .filter(|it| !it.name.is_empty());
            named.min_by_key(|symbol| symbol.rank)
        };
        let mut nearest = earlier
            .chunk_by(|a, b| a.0 == b.0)
            .rev()
            .take(LOOK_BACK)
            .filter_map(best)
            .peekable();
        // Assembly often gives no size. Such a symbol reaches to the next, within its section.
        let label = nearest.next_if(|symbol| symbol.size == 0);
        let function = nearest
            .find(|it| it.size > 0)
            .filter(|it| address - it.address < it.size);
        function.or(label.filter(|label| address < label.section_end))
    }
}
