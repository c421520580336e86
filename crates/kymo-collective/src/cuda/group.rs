//! The CUDA transport as the benchmark sees it: a group of ranks on GPUs, which tests its
//! connections and measures operations.

use std::rc::Rc;
use std::time::Duration;

use crate::cuda::checking::{check, fill_with_noise};
use crate::cuda::compiler::Compiler;
use crate::cuda::driver::Driver;
use crate::cuda::memory::STAMP_BYTES;
use crate::cuda::ranks::{GpuRanks, RankState};
use crate::cuda::running::{Pass, enqueue, load};
use crate::cuda::timing::{enqueue_device_rounds, read_device_time, time_on_host};
use crate::cuda::waiting::synchronize;
use crate::error::Error;
use crate::group::{BrokenLink, Group, GroupSize, RankLocation};
use crate::operation::{Collective, Operation, Tier};
use crate::policy::Policy;
use crate::trial::{Measurement, Trial};

/// NVIDIA's driver, with at least one GPU, and its compiler.
pub struct Cuda {
    driver: Rc<Driver>,
    compiler: Compiler,
}

impl Cuda {
    /// Loads both libraries. The error is [`Error::NoGpu`] on a machine that simply has none.
    pub fn load() -> Result<Self, Error> {
        let driver = Rc::new(Driver::load()?);
        let compiler = Compiler::load(driver.cuda_version).map_err(Error::Unusable)?;
        Ok(Self { driver, compiler })
    }
}

/// Ranks on GPUs.
pub struct CudaGroup {
    state: GpuRanks,
}

impl CudaGroup {
    /// Sets the ranks up. `timeout` bounds every wait, of a kernel or of the host.
    pub fn start(cuda: &Cuda, size: GroupSize, timeout: Duration) -> Result<Self, Error> {
        let state = GpuRanks::open(&cuda.driver, &cuda.compiler, size, timeout)?;
        let lane_directory: Vec<_> = state.ranks.iter().map(|rank| rank.memory.lanes).collect();
        for RankState { stream, memory, .. } in &state.ranks {
            stream.upload(memory.lane_directory, &lane_directory)?;
            // Both buffers get data to be timed on, as moving zeros can be faster.
            fill_with_noise(stream, memory.output..memory.wrong_counts)?;
        }
        synchronize(&state)?;
        Ok(Self { state })
    }
}

impl Group for CudaGroup {
    fn gpus(&self) -> usize {
        self.state.gpus.len()
    }

    fn resident_blocks(&self) -> Option<u64> {
        Some(self.state.max_lanes.into())
    }

    fn locations(&self) -> Vec<RankLocation> {
        let pid = std::process::id() as i32;
        let locate = |rank: &RankState| RankLocation {
            pid,
            device: rank.stream.gpu.name.clone(),
        };
        self.state.ranks.iter().map(locate).collect()
    }

    /// Checks an AllGather by stores and one by copy engines. Every check has new data, so the
    /// stamp is not needed.
    fn find_broken_link(&mut self, _stamp: u64) -> Result<Option<BrokenLink>, Error> {
        let collective = Collective::AllGather;
        let ranks = self.state.size.ranks;
        for tier in [Tier::Direct, Tier::Flat] {
            let policy = Policy {
                tier: Some(tier),
                resident_blocks: self.resident_blocks(),
                ..Policy::default()
            };
            let plan = policy.plan(collective, STAMP_BYTES, 1, ranks);
            let operation = Operation {
                collective,
                bytes: STAMP_BYTES,
                root: 0,
                is_in_place: true,
                plan,
            };
            let program = load(&mut self.state, operation)?;
            let state = &self.state;
            let counts = check(state, operation, 1, || {
                enqueue(state, &program, "self-test", Pass::ONCE)
            })?;
            for (to, wrong) in (0..).zip(counts) {
                if let Some(from) = (0..ranks).find(|from| wrong.of_contributor(*from) > 0) {
                    return Ok(Some(BrokenLink { from, to }));
                }
            }
        }
        Ok(None)
    }

    fn measure(&mut self, operation: Operation, trial: Trial) -> Result<Vec<Measurement>, Error> {
        assert!(
            self.state.size.holds(&operation),
            "an operation exceeds its buffers"
        );
        assert!(
            operation.plan.blocks <= self.state.max_lanes,
            "a plan has more blocks than can run"
        );
        let program = load(&mut self.state, operation)?;
        let state = &self.state;
        let name = operation.region_name(state.size.ranks);

        let mut measurements = Vec::new();
        for seconds in time_on_host(state, &program, trial)? {
            measurements.push(Measurement {
                seconds,
                ..Measurement::default()
            });
        }
        let mut run_checked = |enqueue_operation: &dyn Fn() -> Result<(), Error>| {
            let counts = check(state, operation, trial.element_bytes, enqueue_operation)?;
            for (measurement, wrong) in measurements.iter_mut().zip(counts) {
                measurement.wrong_elements += wrong.total();
            }
            Ok::<(), Error>(())
        };
        for _ in 0..trial.checks {
            run_checked(&|| enqueue(state, &program, &name, Pass::ONCE))?;
        }

        if let Some(rounds) = trial.cuda.device_rounds {
            let enqueue_rounds = || enqueue_device_rounds(state, &program, rounds);
            if rounds.is_checked {
                run_checked(&enqueue_rounds)?;
            } else {
                enqueue_rounds()?;
            }
            synchronize(state)?;
            for (rank, measurement) in (0..).zip(&mut measurements) {
                measurement.on_device = Some(read_device_time(state, &program, rounds, rank)?);
            }
        }
        Ok(measurements)
    }

    fn finish(self: Box<Self>) -> Result<(), Error> {
        self.state.free()
    }
}
