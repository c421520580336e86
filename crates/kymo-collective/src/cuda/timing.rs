//! Times a program, by the host's clock and by the GPUs'.

use std::time::Instant;

use super::CudaGroup;
use super::layout::LANE_BYTES;
use super::program::Program;
use super::running::{ONCE, Pass};
use crate::{DeviceTime, Error, Rounds, Trial};

impl CudaGroup {
    /// Each rank's seconds for an operation.
    pub(super) fn time(&self, program: &Program, trial: Trial) -> Result<Vec<f64>, Error> {
        let (name, places) = (
            program.operation.name(self.room.ranks),
            self.room.places(&program.operation),
        );
        let run = |index: u64, is_recorded| {
            self.run(
                program,
                &name,
                Pass {
                    place: index % places,
                    is_recorded,
                    ..ONCE
                },
            )
        };
        self.repeat(trial, trial.warm_ups, &|index| run(index, false))?;
        if trial.cuda.graph_launches == 0 {
            return self.repeat(trial, trial.repeats, &|index| run(index, false));
        }
        // A graph may run its branches in any order, and does not know of signals. So it gets none.
        self.shares_streams.set(true);
        let streams = self.spread.iter().map(|it| self.stream(it.start));
        streams.clone().try_for_each(|it| it.begin_graph())?;
        (0..trial.repeats).try_for_each(|index| run(index, true))?;
        let graphs = streams
            .map(|it| it.end_graph())
            .collect::<Result<Vec<_>, _>>()?;
        let launch = |_| {
            let _region = kymo_api::region(&name);
            graphs.iter().try_for_each(|it| it.launch())?;
            self.pace(0, self.moved_bytes(program).saturating_mul(trial.repeats))
        };
        // The first launch also uploads it.
        self.repeat(trial, 1, &launch)?;
        let times = self.repeat(trial, trial.cuda.graph_launches.into(), &launch)?;
        self.shares_streams.set(program.is_one_kernel());
        Ok(times
            .into_iter()
            .map(|it| it / trial.repeats as f64)
            .collect())
    }

    /// Each rank's mean, from idle to idle.
    fn repeat(
        &self,
        trial: Trial,
        count: u64,
        work: &dyn Fn(u64) -> Result<(), Error>,
    ) -> Result<Vec<f64>, Error> {
        let start = Instant::now();
        for index in 0..count {
            work(index)?;
            if trial.is_blocking {
                self.settle()?;
            }
        }
        let enqueued = Instant::now();
        let ends = self
            .settle()?
            .into_iter()
            .map(|it| if trial.cuda.is_cpu_time { enqueued } else { it });
        Ok(ends
            .map(|it| (it - start).as_secs_f64() / count as f64)
            .collect())
    }

    /// Enqueues the rounds, whose times the lanes then have.
    pub(super) fn run_rounds(&self, program: &Program, rounds: Rounds) -> Result<(), Error> {
        let name = program.operation.name(self.room.ranks);
        let [untimed, timed] = [rounds.skipped, rounds.timed].map(u64::from);
        if program.is_one_kernel() {
            return self.run(
                program,
                &name,
                Pass {
                    rounds: untimed + timed,
                    untimed,
                    ..ONCE
                },
            );
        }
        // No kernel can drive a copy engine, so one before and one after read the clock.
        for (count, offset) in [(untimed, 0), (timed, 8)] {
            (0..count).try_for_each(|_| self.run(program, &name, ONCE))?;
            for (stream, memory) in self.streams.iter().zip(&self.memories) {
                stream.launch(stream.gpu.clock, [1, 1], memory.lanes + offset)?;
            }
        }
        Ok(())
    }

    pub(super) fn read_time(
        &self,
        program: &Program,
        rounds: Rounds,
        rank: u32,
    ) -> Result<DeviceTime, Error> {
        let (stream, lanes) = (self.stream(rank), self.memories[rank as usize].lanes);
        let (mut first, mut last) = (u64::MAX, 0);
        for lane in 0..u64::from(program.lanes) {
            let [start, end] = stream.blame(stream.gpu.read(lanes + lane * LANE_BYTES))?;
            (first, last) = (first.min(start), last.max(end));
        }
        let seconds = last.saturating_sub(first) as f64 * 1e-9 / f64::from(rounds.timed);
        Ok(DeviceTime {
            seconds,
            blocks: program.lanes,
        })
    }
}
