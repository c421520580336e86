//! Synthetic runs, for what cannot be staged here or must have exact times. Times are microseconds.

use kymo_store::*;

use super::{Folder, Recorded};

/// One process with one thread and one GPU.
pub struct Synthetic {
    part: PartWriter,
    regions: RegionStream,
    gpu: GpuStream,
    observations: ObservationStream,
    correlation: u64,
    /// The names of those that samples have defined.
    locations: Vec<String>,
}

const START: u64 = 1_000_000_000;

fn time(micros: u64) -> u64 {
    START + micros * 1000
}

impl Synthetic {
    /// It becomes `run.kymo`.
    pub fn record(folder: &Folder, fill: impl FnOnce(&mut Self)) -> Recorded<'_> {
        let (destination, anchor) = (
            Destination::at(&folder.path("run.kymo"), true).unwrap(),
            Anchor {
                time: Nanos(START),
                ..Anchor::default()
            },
        );
        destination.commit().unwrap();
        let mut part = PartWriter::create(&destination, Host::default(), anchor, u64::MAX).unwrap();
        part.add_process(&Process {
            pid: 7,
            name: "synthetic".into(),
            start: Nanos(START),
            ..Process::default()
        });
        part.add_thread(&Thread {
            tid: 7,
            start: Nanos(START),
            ..Thread::default()
        });
        part.device(Device::default());
        let (regions, gpu, observations) = (
            RegionStream::new(ThreadId(0), Nanos(START)),
            GpuStream::new(ProcessId(0)),
            Default::default(),
        );
        let mut own = Self {
            part,
            regions,
            gpu,
            observations,
            correlation: 0,
            locations: Vec::new(),
        };
        fill(&mut own);
        own.regions.flush(&mut own.part);
        own.gpu.flush(&mut own.part);
        own.observations.flush(&mut own.part);
        own.part.close(anchor).unwrap();
        folder.recorded()
    }

    /// Nothing is recorded between these times.
    pub fn pause(&mut self, [start, end]: [u64; 2]) {
        self.part.set_open(false, Nanos(time(start)));
        self.part.set_open(true, Nanos(time(end)));
    }

    /// What the probes of functions add inside a call, and around it.
    pub fn probe_cost(&mut self, micros: [u64; 2]) {
        let [inside_ps, around_ps] = micros.map(|micros| micros * 1_000_000);
        self.part.probe_cost(ProbeCost {
            category: Category::Host,
            inside_ps,
            around_ps,
        });
    }

    pub fn region(&mut self, name: &str, times: [u64; 2], inside: impl FnOnce(&mut Self)) {
        self.span((Category::User, name), times, inside);
    }

    pub fn function(&mut self, name: &str, times: [u64; 2], inside: impl FnOnce(&mut Self)) {
        self.span((Category::Host, name), times, inside);
    }

    /// A sample of 1 ms, whose stack is one function or marker.
    pub fn sample(&mut self, name: &str, micros: u64) {
        let known = self.locations.iter().position(|known| known == name);
        let leaf = known.unwrap_or_else(|| {
            self.part.add_location(name, 0);
            self.locations.push(name.into());
            self.locations.len() - 1
        });
        let stack = Stack {
            callers: None,
            leaf: LocationId::from_index(leaf),
        };
        let sample = Sample {
            thread: ThreadId(0),
            time: Nanos(time(micros)),
            weight: 1_000_000,
            stack,
            is_truncated: false,
        };
        self.observations
            .push(Observation::Sample(sample), &mut self.part);
    }

    fn span(
        &mut self,
        (category, name): (Category, &str),
        [start, end]: [u64; 2],
        inside: impl FnOnce(&mut Self),
    ) {
        self.regions
            .enter(Nanos(time(start)), self.part.name(category, name), true, 0);
        inside(self);
        self.regions.exit(Nanos(time(end)), Ending::Returned);
        self.regions.flush_if_full(&mut self.part);
    }

    fn push(&mut self, (category, name): (Category, &str), [start, end]: [u64; 2], work: Work) {
        let (name, origin) = (
            self.part.name(category, name),
            Origin {
                thread: Some(ThreadId(0)),
                ..Origin::default()
            },
        );
        self.gpu.push(
            &GpuEvent {
                name,
                start: Nanos(time(start)),
                end: Nanos(time(end)),
                correlation: self.correlation,
                origin,
                work,
            },
            &mut self.part,
        );
    }

    pub fn call(&mut self, name: &str, times: [u64; 2]) {
        self.correlation += 1;
        self.push((Category::CudaApi, name), times, Work::Call);
    }

    /// Its launch takes 5 µs.
    pub fn kernel(&mut self, name: &str, launch: u64, times: [u64; 2], stream: u32) {
        self.call("cudaLaunchKernel", [launch, launch + 5]);
        self.push(
            (Category::CudaKernelDispatch, name),
            times,
            Work::Dispatch(Dispatch {
                stream,
                ..Dispatch::default()
            }),
        );
    }

    pub fn upload(&mut self, times: [u64; 2], bytes: u64, is_pageable: bool) {
        self.call("cudaMemcpy", times);
        let copy = Transfer {
            device: DeviceId(0),
            stream: 0,
            source: None,
            destination: Some(DeviceId(0)),
            bytes,
            is_pageable,
        };
        self.push(
            (Category::CudaMemoryCopy, copy.name()),
            times,
            Work::Copy(copy),
        );
    }

    pub fn reading(&mut self, name: &str, micros: u64, value: f64) {
        let counter = self.part.counter(&Counter {
            name: name.into(),
            unit: String::new(),
            category: "amd_smi".into(),
            is_total: false,
        });
        self.observations.push(
            Observation::Reading(Reading {
                counter,
                owner: Owner::Device(DeviceId(0)),
                time: Nanos(time(micros)),
                value,
            }),
            &mut self.part,
        );
    }
}
