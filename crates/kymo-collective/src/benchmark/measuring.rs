//! Walks through a sweep (all sizes, element types and roots that the user asks for), and has the
//! group of ranks measure one row of the table for each combination.

use std::ops::ControlFlow;

use anyhow::Result;

use crate::benchmark::flags::Flags;
use crate::benchmark::results::{
    DeviceResult, PlacementResult, Row, Speed, representative_seconds,
};
use crate::benchmark::sweep::{ElementType, Sweep};
use crate::group::Group;
use crate::operation::{Collective, Operation};
use crate::policy::Policy;
use crate::trial::Trial;

/// A sweep that is ready to be measured.
pub struct Benchmark<'a> {
    pub group: &'a mut dyn Group,
    pub sweep: &'a Sweep,
    /// The sweep's policy, completed with the thresholds that were tuned for this machine.
    pub policy: Policy,
    pub flags: &'a Flags,
}

impl Benchmark<'_> {
    /// Measures every row of every cycle, and hands each to `show`, which may end the sweep.
    pub fn run(&mut self, mut show: impl FnMut(Row) -> Result<ControlFlow<()>>) -> Result<()> {
        let cycles = match self.flags.nccl_tests.run_cycles {
            0 => u64::MAX,
            cycles => cycles,
        };
        for _ in 0..cycles {
            for element in &self.sweep.element_types {
                for root in &self.sweep.roots {
                    for size in &self.sweep.sizes {
                        if show(self.measure_row(*size, *element, *root)?)?.is_break() {
                            return Ok(());
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn measure_row(&mut self, size: u64, element: ElementType, root: u32) -> Result<Row> {
        let Sweep {
            collective, ranks, ..
        } = *self.sweep;
        let count = self.sweep.input_elements(size, element.bytes);
        let plan = self.policy.plan(collective, count, element.bytes, ranks);
        let mut operation = Operation {
            collective,
            bytes: count * element.bytes,
            root,
            is_in_place: false,
            plan,
        };
        let mut row = Row {
            size: operation.output_bytes(ranks),
            count,
            element_type: element.name,
            root: if collective == Collective::Broadcast {
                root.into()
            } else {
                -1
            },
            tier: plan.tier.name(),
            blocks: plan.blocks,
            out_of_place: None,
            in_place: None,
            device: None,
        };
        if self.sweep.measures_out_of_place {
            row.out_of_place = Some(self.measure_placement(operation, element, &mut row)?);
        }
        if self.sweep.measures_in_place {
            operation.is_in_place = true;
            row.in_place = Some(self.measure_placement(operation, element, &mut row)?);
        }
        Ok(row)
    }

    /// Measures one half of a row. The first half may also give the row its time by the GPU's
    /// clock.
    fn measure_placement(
        &mut self,
        operation: Operation,
        element: ElementType,
        row: &mut Row,
    ) -> Result<PlacementResult> {
        let flags = &self.flags.nccl_tests;
        let trial = Trial {
            warm_ups: u64::from(flags.warmup_iters) * u64::from(flags.agg_iters),
            repeats: u64::from(flags.iters) * u64::from(flags.agg_iters),
            is_blocking: flags.blocking != 0,
            checks: flags.check,
            element_bytes: element.bytes,
            cuda: self.flags.gpu.trial(row.size, row.out_of_place.is_none()),
        };
        let ranks = self.group.measure(operation, trial)?;

        let seconds = representative_seconds(&ranks, flags.average);
        let mut speed = Speed::new(operation.collective, row.size, ranks.len(), seconds);
        let mut is_checked = trial.checks > 0;
        if let Some(rounds) = trial.cuda.device_rounds {
            is_checked |= rounds.is_checked;
            row.device = DeviceResult::new(operation.collective, row.size, &ranks, rounds);
            if let Some(device) = row.device
                && self.flags.gpu.replace_host_time()
            {
                speed = device.speed;
            }
        }
        let wrong = ranks.iter().map(|rank| rank.wrong_elements).sum();
        Ok(PlacementResult {
            speed,
            wrong: is_checked.then_some(wrong),
        })
    }
}
