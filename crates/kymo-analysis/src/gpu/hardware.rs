//! What GPUs have counted in each kernel, and which instructions they were running.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kymo_store::{Ids, Instruction, InstructionId, NameId, PcSample, Run};
use serde::{Deserialize, Serialize};

/// One counter, over the dispatches of a kernel that have it.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Counted {
    pub dispatches: u64,
    pub sum: f64,
    pub least: f64,
    pub most: f64,
}

impl Counted {
    /// For one dispatch.
    pub fn mean(&self) -> f64 {
        self.sum / self.dispatches as f64
    }

    fn absorb(&mut self, other: Self) {
        (self.dispatches, self.sum) = (self.dispatches + other.dispatches, self.sum + other.sum);
        (self.least, self.most) = (self.least.min(other.least), self.most.max(other.most));
    }
}

/// Some PC samples. Those of host traps are neither issued nor stalled.
#[derive(Clone, Default, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Hits {
    pub samples: u64,
    pub issued: u64,
    /// By reason.
    pub stalls: BTreeMap<NameId, u64>,
}

impl Hits {
    fn absorb(&mut self, other: &Self, name: impl Fn(NameId) -> NameId) {
        (self.samples, self.issued) = (self.samples + other.samples, self.issued + other.issued);
        other
            .stalls
            .iter()
            .for_each(|(id, more)| *self.stalls.entry(name(*id)).or_default() += more);
    }
}

/// The sums of both.
#[derive(Default, Serialize, Deserialize)]
pub struct Hardware {
    /// By kernel, and by counter.
    pub counts: BTreeMap<(NameId, String), Counted>,
    instructions: BTreeMap<InstructionId, Hits>,
}

impl Hardware {
    pub(crate) fn add_count(&mut self, kernel: NameId, counter: String, value: f64) {
        self.merge(
            (kernel, counter),
            Counted {
                dispatches: 1,
                sum: value,
                least: value,
                most: value,
            },
        );
    }

    fn merge(&mut self, key: (NameId, String), more: Counted) {
        self.counts
            .entry(key)
            .and_modify(|it| it.absorb(more))
            .or_insert(more);
    }

    pub(crate) fn add_sample(&mut self, sample: &PcSample) {
        let hits = self.instructions.entry(sample.instruction).or_default();
        let count = u64::from(sample.count);
        hits.samples += count;
        match sample.issue {
            Some(it) if it.is_issued => hits.issued += count,
            Some(it) => *hits.stalls.entry(it.stall).or_default() += count,
            None => {}
        }
    }

    pub(crate) fn absorb(&mut self, other: Self, ids: &Ids, names: &[NameId]) {
        for ((kernel, counter), more) in other.counts {
            self.merge((names[kernel.index()], counter), more);
        }
        for (id, more) in other.instructions {
            let hits = self
                .instructions
                .entry(ids.instructions[id.index()])
                .or_default();
            hits.absorb(&more, |name| names[name.index()]);
        }
    }

    /// How many valid PC samples there are.
    pub fn samples(&self) -> u64 {
        self.instructions.values().map(|it| it.samples).sum()
    }

    /// The most sampled first. Each device loads its own copy of a function, and those add up.
    pub fn instructions<'a>(&self, run: &'a Run) -> Vec<(&'a Instruction, Hits)> {
        self.grouped(run, |it| {
            let object = if it.function.is_empty() {
                it.code_object
            } else {
                0
            };
            Some((&it.function, object, it.offset, &it.text, &it.source))
        })
    }

    /// The same by source line, each with one of its instructions.
    pub fn lines<'a>(&self, run: &'a Run) -> Vec<(&'a Instruction, Hits)> {
        self.grouped(run, |it| {
            (!it.source.is_empty()).then_some((&it.function, &it.source))
        })
    }

    fn grouped<'a, K: Ord>(
        &self,
        run: &'a Run,
        key: impl Fn(&'a Instruction) -> Option<K>,
    ) -> Vec<(&'a Instruction, Hits)> {
        let mut groups = BTreeMap::new();
        for (id, hits) in &self.instructions {
            let instruction = &run.instructions[id.index()];
            if let Some(key) = key(instruction) {
                groups
                    .entry(key)
                    .or_insert((instruction, Hits::default()))
                    .1
                    .absorb(hits, |it| it);
            }
        }
        let mut ranked = Vec::from_iter(groups.into_values());
        ranked.sort_by_key(|(_, it)| Reverse(it.samples));
        ranked
    }
}
