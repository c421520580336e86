//! Sets of a parallel job's ranks, as users write them and as reports show them.

use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const LISTED_RANGES: usize = 20;

/// Some ranks, as the first and the last of each range.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankSet(Vec<[u32; 2]>);

impl RankSet {
    /// Whether it has this one.
    pub fn contains(&self, rank: u32) -> bool {
        self.0
            .iter()
            .any(|[first, last]| (*first..=*last).contains(&rank))
    }

    /// Whether it has any of these.
    pub fn overlaps(&self, ranks: Range<u32>) -> bool {
        self.0
            .iter()
            .any(|[first, last]| *first < ranks.end && ranks.start <= *last)
    }
}

impl FromStr for RankSet {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some([first.trim().parse().ok()?, last.trim().parse().ok()?])
                .filter(|[first, last]| first <= last)
        };
        text.split(',')
            .map(range)
            .collect::<Option<_>>()
            .map(Self)
            .ok_or("write ranks such as 0,4-7")
    }
}

/// `rank 3`, or `ranks 0-2, 5`. They come in order.
pub fn rank_list(ranks: impl IntoIterator<Item = u32>) -> String {
    let ranks = Vec::from_iter(ranks);
    let mut ranges = Vec::new();
    for neighbours in ranks.chunk_by(|lower, higher| lower + 1 == *higher) {
        ranges.push(match neighbours {
            [first, .., last] => format!("{first}-{last}"),
            _ => neighbours[0].to_string(),
        });
    }
    if ranges.len() > LISTED_RANGES {
        ranges.truncate(LISTED_RANGES);
        ranges.push(format!("… ({} in all)", ranks.len()));
    }
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", ranges.join(", "))
}
