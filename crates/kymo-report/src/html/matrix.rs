//! The matrix of messages between ranks.

use std::collections::BTreeMap;

use kymo_analysis::Summary;
use kymo_store::Run;
use serde_json::{Value, json};

const MATRIX_SIDE: usize = 64;

/// Neighbouring ranks share a row where there are many.
pub fn matrix(run: &Run, summary: &Summary) -> Value {
    let messages = &summary.messages(run);
    let ranks = messages
        .keys()
        .flatten()
        .max()
        .map_or(0, |it| *it as usize + 1);
    let (step, mut cells) = (
        ranks.div_ceil(MATRIX_SIDE).max(1),
        BTreeMap::<_, [u64; 2]>::new(),
    );
    for (ends, [count, bytes]) in messages {
        let sums = cells.entry(ends.map(|it| it as usize / step)).or_default();
        *sums = [
            sums[0].saturating_add(*count),
            sums[1].saturating_add(*bytes),
        ];
    }
    json!({"ranks": ranks, "step": step, "cells": Value::from_iter(cells.into_iter().map(|([from, to], [count, bytes])| json!([from, to, count, bytes])))})
}
