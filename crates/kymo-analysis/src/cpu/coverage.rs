//! Code coverage: how many of a program's functions and basic blocks have run.
//!
//! A run (a stored recording) holds a count for each *point*, which is the entry of a function or
//! a basic block.

use std::collections::BTreeMap;

use kymo_store::{CoveragePoint, NameId, Run};
use rustc_hash::FxHashSet;

/// How many of some functions, blocks or lines have run.
#[derive(Clone, Copy, Default)]
pub struct Coverage {
    /// How many ran at least once.
    pub hit: u64,
    /// How many there are.
    pub total: u64,
}

impl Coverage {
    /// The coverage of things that ran so many times each.
    pub fn of(counts: impl IntoIterator<Item = u64>) -> Self {
        let mut coverage = Self::default();
        for count in counts {
            coverage.add(count);
        }
        coverage
    }

    fn add(&mut self, count: u64) {
        self.hit += u64::from(count > 0);
        self.total += 1;
    }

    /// The share that has run, from 0 to 1.
    pub fn share(self) -> f64 {
        self.hit as f64 / self.total.max(1) as f64
    }
}

/// The coverage of one executable or shared library.
#[derive(Clone, Copy, Default)]
pub struct ModuleCoverage {
    /// The coverage of its functions.
    pub functions: Coverage,
    /// The coverage of its basic blocks, which is empty if they were not counted.
    pub blocks: Coverage,
}

/// The coverage of each binary in `run`, by the name that holds its path.
pub fn coverage_by_module(run: &Run) -> BTreeMap<NameId, ModuleCoverage> {
    let mut modules = BTreeMap::<_, ModuleCoverage>::new();
    for point in &run.points {
        let module = modules.entry(point.module).or_default();
        if point.is_block {
            module.blocks.add(point.count);
        } else {
            module.functions.add(point.count);
        }
    }
    modules
}

/// The blocks of each binary, or its functions if its blocks were not counted.
pub fn finest_points(run: &Run) -> impl Iterator<Item = &CoveragePoint> + Clone {
    let blocks = run.points.iter().filter(|point| point.is_block);
    let modules_with_blocks: FxHashSet<_> = blocks.map(|block| block.module).collect();
    run.points
        .iter()
        .filter(move |point| point.is_block == modules_with_blocks.contains(&point.module))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_stand_for_a_binary_that_has_them_and_functions_for_the_others() {
        let mut run = Run::default();
        for (module, is_block, count) in [(0, false, 5), (0, true, 4), (0, true, 0), (1, false, 3)]
        {
            run.points.push(CoveragePoint {
                module: NameId(module),
                address: 0,
                function: NameId(2),
                is_block,
                lines: Vec::new(),
                count,
            });
        }
        assert_eq!(
            Vec::from_iter(finest_points(&run).map(|point| point.count)),
            [4, 0, 3]
        );
        let first = coverage_by_module(&run)[&NameId(0)];
        assert_eq!((first.functions.share(), first.blocks.share()), (1.0, 0.5));
    }
}
