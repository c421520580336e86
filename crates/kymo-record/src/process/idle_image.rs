//! A process image that has a slot in the process table, and no rings. It gets the same main thread
//! and root region as an image that has joined and recorded nothing.

use kymo_store::{Ending, NameId, Nanos, RegionStream};

use crate::ipc::process_table::TakenSlot;
use crate::rings::Sink;
use crate::rings::Threads;
use crate::rings::shadow_stack::ShadowStack;

pub struct IdleImage {
    pub slot: TakenSlot,
    pub(crate) pid: u32,
    pub(crate) is_fork: bool,
    /// The root region's name and start.
    pub(crate) root: (NameId, u64),
    /// The main thread's regions, once it is known whether a window was open at their start.
    pub(crate) main_stack: Option<ShadowStack>,
}

impl IdleImage {
    pub fn new(slot: TakenSlot, pid: u32, is_fork: bool, root: (NameId, u64)) -> Self {
        Self {
            slot,
            pid,
            is_fork,
            root,
            main_stack: None,
        }
    }

    /// Opens the root region, as soon as the windows allow.
    pub fn drain(&mut self, threads: &mut Threads, sink: &mut Sink) {
        if self.root.1 < sink.settled_until {
            self.open_root(threads, sink);
        }
    }

    pub(crate) fn open_root(&mut self, threads: &mut Threads, sink: &mut Sink) -> &mut ShadowStack {
        let (name, start) = self.root;
        self.main_stack.get_or_insert_with(|| {
            let thread = threads.find(self.pid, &self.slot.thread_name(), start, &mut sink.part);
            let mut stack = ShadowStack::new(RegionStream::new(thread, Nanos(start)));
            if sink.part.gate().admits(Nanos(start)) {
                stack.enter_root(start, name);
            }
            stack
        })
    }

    pub fn flush(&mut self, sink: &mut Sink) {
        if let Some(stack) = &mut self.main_stack {
            stack.regions.flush(&mut sink.part);
        }
    }

    /// Ends the root region at `time`.
    pub fn finish(mut self, time: u64, root: Ending, threads: &mut Threads, sink: &mut Sink) {
        self.open_root(threads, sink).finish(time, root);
        self.flush(sink);
        if let Some(error) = self.slot.join_error() {
            sink.part.gap(format!(
                "The markers, runtime calls and GPU work of a process are not recorded, as it could \
                 no longer reach Kymo when it first made any: {error}. Check its limits (ulimit -a), \
                 its seccomp filter and its network namespace"
            ));
        }
    }
}
