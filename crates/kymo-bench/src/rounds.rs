//! Repeats a measurement, and reduces its rounds to one figure.
//!
//! Times drift on a shared machine, so the things that are compared take turns. A *round* measures
//! each of them once, and gives their figures in a fixed order.

use anyhow::Result;

/// Runs `round` so many times, and returns what each gave. Stops at the first error.
pub fn repeat<T>(rounds: usize, mut round: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    (0..rounds).map(|_| round()).collect()
}

/// Runs `round` so many times, and returns the lowest value of each of its figures.
///
/// Other programs only ever add time, so the lowest is the nearest to the true cost.
pub fn best<const N: usize>(
    rounds: usize,
    round: impl FnMut() -> Result<[f64; N]>,
) -> Result<[f64; N]> {
    let mut lowest = [f64::INFINITY; N];
    for figures in repeat(rounds, round)? {
        for (lowest, figure) in lowest.iter_mut().zip(figures) {
            *lowest = lowest.min(figure);
        }
    }
    Ok(lowest)
}

/// Returns the middle figure, or the upper of the middle two. Panics if there are none.
pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Returns the lowest figure, or infinity if there are none.
pub fn minimum(figures: Vec<f64>) -> f64 {
    figures.into_iter().fold(f64::INFINITY, f64::min)
}

/// Returns the figure at `index` of every round.
pub fn column(rounds: &[Vec<f64>], index: usize) -> Vec<f64> {
    rounds.iter().map(|round| round[index]).collect()
}

/// Returns by how many percent `figure` exceeds `reference`.
pub fn percent_above(figure: f64, reference: f64) -> f64 {
    100.0 * (figure / reference - 1.0)
}

/// Returns the median slowdown in percent of each figure but the first, which is the baseline.
///
/// Each is compared with the baseline of its own round, as slowdowns are smaller than the drift.
pub fn slowdowns<const N: usize>(rounds: &[Vec<f64>]) -> [f64; N] {
    std::array::from_fn(|index| {
        let slowdown = |round: &Vec<f64>| percent_above(round[index + 1], round[0]);
        median(rounds.iter().map(slowdown).collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_figure_has_its_own_best_round() {
        let mut rounds = [[3.0, 1.0], [2.0, 5.0]].into_iter();
        assert_eq!(best(2, || Ok(rounds.next().unwrap())).unwrap(), [2.0, 1.0]);
    }

    #[test]
    fn drift_between_rounds_is_no_slowdown() {
        let rounds = [vec![2.0, 3.0], vec![20.0, 30.0], vec![4.0, 40.0]];
        assert_eq!(slowdowns(&rounds), [50.0]);
    }
}
