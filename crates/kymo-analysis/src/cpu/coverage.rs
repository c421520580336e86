//! How much of the counted code has run.

use std::collections::BTreeMap;

use kymo_store::{NameId, Point, Run};
use rustc_hash::FxHashSet;

/// How many of some things ran at least once, and how many there are.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs)]
pub struct Covered {
    pub hit: u64,
    pub all: u64,
}

impl Covered {
    /// Of things with these counts.
    pub fn of(counts: impl IntoIterator<Item = u64>) -> Self {
        counts.into_iter().fold(Self::default(), Self::with)
    }

    fn with(self, count: u64) -> Self {
        Self {
            hit: self.hit + u64::from(count > 0),
            all: self.all + 1,
        }
    }

    /// The functions and the blocks of each binary.
    pub fn by_module(run: &Run) -> BTreeMap<NameId, [Self; 2]> {
        let mut modules = BTreeMap::<_, [Self; 2]>::new();
        for point in &run.points {
            let covered =
                &mut modules.entry(point.module).or_default()[usize::from(point.is_block)];
            *covered = covered.with(point.count);
        }
        modules
    }

    /// From 0 to 1.
    pub fn share(self) -> f64 {
        self.hit as f64 / self.all.max(1) as f64
    }
}

/// A binary's blocks, or its functions if its blocks were not counted.
pub fn finest_points(run: &Run) -> impl Iterator<Item = &Point> + Clone {
    let by_block: FxHashSet<_> = run
        .points
        .iter()
        .filter(|it| it.is_block)
        .map(|it| it.module)
        .collect();
    run.points
        .iter()
        .filter(move |it| it.is_block == by_block.contains(&it.module))
}
