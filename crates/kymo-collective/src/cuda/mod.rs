//! The CUDA transport: ranks are buffers and streams of one process, on the GPUs present.
//!
//! Processes would take turns at a GPU that they share, and kernels of different streams need not run
//! at once. So one cooperative kernel holds all of a GPU's ranks, in the tiers that only store. In those
//! with puts each rank has its stream, and one thread enqueues them all, in an order that cannot deadlock.

mod checking;
mod compiler;
mod driver;
mod gpu;
mod layout;
mod library;
mod memory;
mod program;
mod running;
mod stream;
mod timing;
mod turns;
mod waiting;

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use compiler::Compiler;
use driver::{Address, Driver};
use gpu::Gpu;
use layout::{Alarm, MAX_RANKS};
use memory::{Memory, STAMP_BYTES};
use running::ONCE;
use stream::Stream;

use crate::{Collective, Error, Group, Measurement, Operation, Room, Settings, Tier, Trial};

/// Kept free on each GPU, for instructions and the driver.
const SPARE_BYTES: u128 = 128 << 20;

/// NVIDIA's driver, with at least one GPU, and its compiler.
pub struct Cuda {
    driver: Rc<Driver>,
    compiler: Compiler,
}

impl Cuda {
    /// The error is [`Error::NoGpu`] on a machine that simply has none.
    pub fn load() -> Result<Self, Error> {
        let driver = Rc::new(Driver::load()?);
        Ok(Self {
            compiler: Compiler::load(driver.version).map_err(Error::Unusable)?,
            driver,
        })
    }
}

/// Ranks on GPUs. After a failure, their memory is kept until the process ends.
pub struct CudaGroup {
    room: Room,
    timeout: Duration,
    alarm: &'static Alarm,
    /// These three are by rank.
    streams: Vec<Stream>,
    memories: Vec<Memory>,
    rank_regions: Vec<String>,
    /// These three are by GPU: its ranks, the memory for its instructions, and the name of its kernel's region.
    spread: Vec<Range<u32>>,
    stores: Vec<Range<Address>>,
    gpu_regions: Vec<String>,
    /// How many blocks of each rank can run at once.
    most_lanes: u32,
    /// Whether all ranks on a GPU use the stream of its first. It changes only while all are idle.
    shares_streams: Cell<bool>,
    unmarked_bytes: Cell<u64>,
    /// How many there have been. Each has other data.
    checks: Cell<u64>,
}

/// The ranks of each GPU that gets any.
fn spread(ranks: u32, gpus: u32) -> Vec<Range<u32>> {
    let used = gpus.min(ranks);
    (0..used)
        .map(|it| it * ranks / used..(it + 1) * ranks / used)
        .collect()
}

/// They hold their ranks, and reach each other's memory.
fn open_gpus(cuda: &Cuda, room: Room, spread: &[Range<u32>]) -> Result<Vec<Rc<Gpu>>, Error> {
    let mut gpus = Vec::new();
    for (ordinal, ranks) in (0..).zip(spread) {
        let failed = |it| Error::Failed(ranks.start, it);
        let gpu = Gpu::open(
            cuda.driver.clone(),
            &cuda.compiler,
            ordinal,
            spread.len() as u32,
        )
        .map_err(|it| Error::Unusable(format!("the GPU of rank {}: {it}", ranks.start)))?;
        let needed = Memory::bytes(room) * ranks.len() as u128 + SPARE_BYTES;
        let free = gpu.free_bytes().map_err(failed)?;
        if needed > free.into() {
            return Err(Error::Memory {
                needed: needed >> 20,
                free: free >> 20,
            });
        } else if gpu.capacity < ranks.len() as u32 {
            return Err(Error::Unusable(format!(
                "{} holds {} ranks. Use fewer",
                gpu.name, gpu.capacity
            )));
        }
        gpus.push(Rc::new(gpu));
    }
    for (gpu, own) in gpus.iter().zip(spread) {
        for (other, theirs) in gpus.iter().zip(spread).filter(|it| it.1 != own) {
            gpu.reach(other).map_err(|it| {
                let (from, to) = (own.start, theirs.start);
                Error::Unusable(format!(
                    "rank {from} cannot reach the GPU of rank {to} ({it}). Choose others with CUDA_VISIBLE_DEVICES"
                ))
            })?;
        }
    }
    Ok(gpus)
}

impl CudaGroup {
    /// `timeout` bounds every wait, of a kernel or of the host.
    pub fn start(cuda: &Cuda, room: Room, timeout: Duration) -> Result<Self, Error> {
        if !(1..=MAX_RANKS).contains(&room.ranks) {
            return Err(Error::Unusable(format!("it takes 1 to {MAX_RANKS} ranks")));
        }
        let spread = spread(room.ranks, cuda.driver.gpus);
        let gpus = open_gpus(cuda, room, &spread)?;
        let (mut streams, mut memories) = (Vec::new(), Vec::new());
        for (gpu, ranks) in gpus.iter().zip(&spread) {
            for rank in ranks.clone() {
                let stream =
                    Stream::new(rank, gpu.clone()).map_err(|it| Error::Failed(rank, it))?;
                memories.push(Memory::at(
                    stream.blame(gpu.allocate(Memory::bytes(room) as u64))?,
                    room,
                ));
                streams.push(stream);
            }
        }
        let region = |ranks: &Range<u32>| match ranks.len() {
            1 => format!("rank {}", ranks.start),
            _ => format!("ranks {} to {}", ranks.start, ranks.end - 1),
        };
        let lanes = gpus
            .iter()
            .zip(&spread)
            .map(|(gpu, ranks)| gpu.capacity / ranks.len() as u32);
        let group = Self {
            room,
            timeout,
            alarm: streams[0].blame(gpus[0].new_alarm())?,
            streams,
            memories,
            rank_regions: (0..room.ranks).map(|it| region(&(it..it + 1))).collect(),
            stores: vec![0..0; spread.len()],
            gpu_regions: spread.iter().map(region).collect(),
            most_lanes: lanes.min().unwrap_or(1),
            spread,
            shares_streams: Cell::new(false),
            unmarked_bytes: Cell::new(0),
            checks: Cell::new(0),
        };
        group.prepare()?;
        Ok(group)
    }

    /// Tells each rank where the others are, and gives it data to be timed on, as zeros can be faster.
    fn prepare(&self) -> Result<(), Error> {
        let directory = Vec::from_iter(self.memories.iter().map(|it| it.lanes));
        for (stream, memory) in self.streams.iter().zip(&self.memories) {
            stream.upload(memory.directory, &directory)?;
            checking::fill(stream, memory.output..memory.counts)?;
        }
        self.settle().map(drop)
    }

    fn gpu_of(&self, rank: u32) -> usize {
        self.spread.partition_point(|it| it.end <= rank)
    }

    /// The one that has the rank's work at present.
    fn stream(&self, rank: u32) -> &Stream {
        let owner = if self.shares_streams.get() {
            self.spread[self.gpu_of(rank)].start
        } else {
            rank
        };
        &self.streams[owner as usize]
    }
}

impl Group for CudaGroup {
    fn gpus(&self) -> usize {
        self.spread.len()
    }

    fn resident_blocks(&self) -> Option<u64> {
        Some(self.most_lanes.into())
    }

    fn places(&self) -> Vec<(i32, String)> {
        self.streams
            .iter()
            .map(|it| (std::process::id() as i32, it.gpu.name.clone()))
            .collect()
    }

    /// An AllGather by stores and one by copy engines. Like any check, each has new data.
    fn missed_link(&mut self, _: u64) -> Result<Option<[u32; 2]>, Error> {
        let (collective, bytes, ranks) = (Collective::AllGather, STAMP_BYTES, self.room.ranks);
        for tier in [Tier::Direct, Tier::Flat] {
            let settings = Settings {
                tier: Some(tier),
                resident: self.resident_blocks(),
                ..Settings::default()
            };
            let plan = settings.plan(collective, bytes, 1, ranks);
            let operation = Operation {
                collective,
                bytes,
                root: 0,
                is_in_place: true,
                plan,
            };
            let program = self.load(operation)?;
            let wrong = self.check(operation, 1, || self.run(&program, "self-test", ONCE))?;
            let mut links = (0..ranks).flat_map(|to| (0..ranks).map(move |from| [from, to]));
            if let Some(link) = links.find(|[from, to]| wrong[*to as usize][*from as usize] > 0) {
                return Ok(Some(link));
            }
        }
        Ok(None)
    }

    fn measure(&mut self, operation: Operation, trial: Trial) -> Result<Vec<Measurement>, Error> {
        assert!(self.room.holds(&operation), "an operation exceeds its room");
        assert!(
            operation.plan.blocks <= self.most_lanes,
            "a plan has more blocks than can run"
        );
        let (program, name) = (self.load(operation)?, operation.name(self.room.ranks));
        let timed = |seconds| Measurement {
            seconds,
            ..Measurement::default()
        };
        let mut all = Vec::from_iter(self.time(&program, trial)?.into_iter().map(timed));
        let mut check = |run: &dyn Fn() -> Result<(), Error>| {
            let counts = self.check(operation, trial.element_bytes, run)?;
            all.iter_mut()
                .zip(counts)
                .for_each(|(it, wrong)| it.wrong_elements += wrong.iter().sum::<u64>());
            Ok::<_, Error>(())
        };
        (0..trial.checks).try_for_each(|_| check(&|| self.run(&program, &name, ONCE)))?;
        if let Some(rounds) = trial.cuda.rounds {
            let run = || self.run_rounds(&program, rounds);
            if rounds.is_checked {
                check(&run)?
            } else {
                run()?
            }
            self.settle()?;
            for (rank, it) in (0..).zip(&mut all) {
                it.on_device = Some(self.read_time(&program, rounds, rank)?);
            }
        }
        Ok(all)
    }

    fn finish(self: Box<Self>) -> Result<(), Error> {
        let buffers = (0..).zip(self.memories.iter().map(|it| it.output));
        let stores = self
            .spread
            .iter()
            .zip(&self.stores)
            .filter(|it| !it.1.is_empty());
        for (rank, address) in
            buffers.chain(stores.map(|(ranks, store)| (ranks.start, store.start)))
        {
            let stream = &self.streams[rank as usize];
            stream.blame(stream.gpu.free(address))?;
        }
        Ok(())
    }
}

impl Drop for CudaGroup {
    /// Kernels that wait for a rank that has failed need not wait for their timeout.
    fn drop(&mut self) {
        self.alarm.is_raised.store(1, SeqCst);
    }
}
