//! A counter's value, which has a number for each instance of the hardware that counts it.

use std::collections::BTreeMap;

use kymo_abi::rocprofiler::DIMENSIONS;

use super::expression::Reduction;

/// An instance's index in each dimension.
pub type Place = [u8; DIMENSIONS.len()];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Value(pub BTreeMap<Place, f64>);

impl Value {
    pub fn single(number: f64) -> Self {
        Self([(Place::default(), number)].into())
    }

    pub fn sum(&self) -> f64 {
        self.0.values().sum()
    }

    /// Pairs the instances in order, or one with each of the other's. `None` if neither can be done.
    pub fn combine(&self, sign: u8, right: &Self) -> Option<Self> {
        let longer = if self.0.len() >= right.0.len() {
            self
        } else {
            right
        };
        let fits = |it: &Self| it.0.len() == 1 || it.0.len() == longer.0.len();
        let pairs = self.0.values().cycle().zip(right.0.values().cycle());
        let results = pairs.map(|(left, right)| match sign {
            b'+' => left + right,
            b'-' => left - right,
            b'*' => left * right,
            _ if *right == 0.0 => 0.0,
            _ => left / right,
        });
        (fits(self) && fits(right)).then(|| Self(longer.0.keys().copied().zip(results).collect()))
    }

    pub fn reduce(&self, how: Reduction, over: [bool; DIMENSIONS.len()]) -> Self {
        let mut groups = BTreeMap::<Place, Vec<f64>>::new();
        for (place, number) in &self.0 {
            let kept = std::array::from_fn(|it| if over[it] { 0 } else { place[it] });
            groups.entry(kept).or_default().push(*number);
        }
        let reduce = |all: Vec<f64>| match how {
            Reduction::Sum => all.iter().sum(),
            Reduction::Mean => all.iter().sum::<f64>() / all.len() as f64,
            Reduction::Least => all.into_iter().fold(f64::INFINITY, f64::min),
            Reduction::Most => all.into_iter().fold(f64::NEG_INFINITY, f64::max),
        };
        Self(
            groups
                .into_iter()
                .map(|(place, all)| (place, reduce(all)))
                .collect(),
        )
    }

    /// `None` if no instance has those indexes.
    pub fn select(mut self, kept: &[(usize, Vec<u8>)]) -> Option<Self> {
        self.0.retain(|place, _| {
            kept.iter()
                .all(|(it, indexes)| indexes.contains(&place[*it]))
        });
        (!self.0.is_empty()).then_some(self)
    }
}
