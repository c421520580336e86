//! The finding that one function or GPU kernel takes much of the critical path, which is the chain
//! of work that decides when the program ends.

use kymo_store::NameId;

use super::path_times::PathTimes;
use crate::aggregate::accumulators::Summary;
use crate::aggregate::accumulators::profile::SourceLine;

/// A function or a kernel that is worth making faster.
#[derive(Debug)]
pub struct HotFunction {
    /// Its time on the critical path.
    pub cost_ns: u64,
    /// Its name.
    pub function: NameId,
    /// Its most sampled line, if any is known.
    pub hottest_line: Option<SourceLine>,
}

impl HotFunction {
    /// The functions that have at least `min_ns` of the path, in the order of their ids.
    pub(super) fn find(path: &PathTimes, min_ns: u64, summary: &Summary) -> Vec<Self> {
        let mut found = Vec::new();
        for (&function, &cost_ns) in &path.by_function {
            if cost_ns >= min_ns {
                let mut lines = summary.profile.lines().into_iter();
                let hottest = lines.find(|line| line.function == function);
                found.push(Self {
                    cost_ns,
                    function,
                    hottest_line: hottest.map(|line| SourceLine {
                        function,
                        file: Some(line.file),
                        line: line.line,
                    }),
                });
            }
        }
        found.sort_unstable_by_key(|hot| hot.function);
        found
    }
}
