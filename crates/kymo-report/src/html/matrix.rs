//! The messages between the ranks of a parallel job, as data for the matrix in the HTML report.

use std::collections::BTreeMap;

use kymo_analysis::{Summary, Traffic, message_matrix};
use kymo_store::Run;
use serde::Serialize;

/// The most rows and columns. Where there are more ranks, neighbours share one.
const MAX_SIDE: usize = 64;

/// The matrix, with senders as rows and receivers as columns.
#[derive(Serialize)]
pub struct Matrix {
    ranks: usize,
    /// How many ranks share a row or a column.
    step: usize,
    cells: Vec<Cell>,
}

/// A cell's row, column, messages and bytes. The page reads it as an array, which keeps the page small.
#[derive(Serialize)]
struct Cell(usize, usize, u64, u64);

/// The matrix of `run`, which has only the cells with messages.
pub fn matrix(run: &Run, summary: &Summary) -> Matrix {
    let messages = message_matrix(run, summary);
    let highest_rank = messages.keys().map(|route| route.from.max(route.to)).max();
    let ranks = highest_rank.map_or(0, |rank| rank as usize + 1);
    let step = ranks.div_ceil(MAX_SIDE).max(1);
    let mut cells = BTreeMap::<_, Traffic>::new();
    for (route, traffic) in messages {
        *cells
            .entry((route.from as usize / step, route.to as usize / step))
            .or_default() += traffic;
    }
    let cells = cells
        .into_iter()
        .map(|((row, column), traffic)| Cell(row, column, traffic.calls, traffic.bytes));
    Matrix {
        ranks,
        step,
        cells: cells.collect(),
    }
}
