//! [`IdleImage`]: a running program that has had nothing to record, and so has no ring buffers.
//!
//! All that is known of it is a slot in the table that processes share with the recorder. It gets the
//! same main thread, and the same root region around that, as a program whose rings stay empty.

use kymo_store::{Ending, Gap, PartWriter};

use super::ordered::{MainThread, RootRegion};
use super::threads::Threads;
use crate::ipc::process_table::{ExitCall, TakenSlot};
use crate::recording::Recording;
use crate::rings::shadow_stack::ShadowStack;

/// One process from its start or an `exec`, until it ends, calls `exec` or gets rings.
pub struct IdleImage {
    slot: TakenSlot,
    is_fork: bool,
    root: RootRegion,
    /// The main thread's regions, once it is known whether a recording window was open at their start.
    main_stack: Option<ShadowStack>,
}

impl IdleImage {
    /// An image whose root region is not open yet.
    pub fn new(slot: TakenSlot, is_fork: bool, root: RootRegion) -> Self {
        Self {
            slot,
            is_fork,
            root,
            main_stack: None,
        }
    }

    /// Opens the root region, as soon as the recording windows at its start are known.
    pub fn open_root_if_settled(&mut self, threads: &mut Threads, recording: &mut Recording) {
        if self.root.start < recording.settled_until {
            self.open_root(threads, recording);
        }
    }

    fn open_root(&mut self, threads: &mut Threads, recording: &mut Recording) -> &mut ShadowStack {
        self.main_stack.get_or_insert_with(|| {
            let name = self.slot.thread_name();
            let thread =
                threads.find_or_add(self.slot.pid, &name, self.root.start, &mut recording.part);
            self.root.open(thread, recording)
        })
    }

    /// Hands the main thread over, as the program now has rings. Its root region goes on.
    pub fn into_main_thread(
        mut self,
        threads: &mut Threads,
        recording: &mut Recording,
    ) -> MainThread {
        self.open_root(threads, recording);
        MainThread {
            root: Some(self.root),
            idle_stack: self.main_stack,
            is_fork: self.is_fork,
        }
    }

    /// The program's call of `exit`, once it has made that.
    pub fn exit_call(&self) -> Option<ExitCall> {
        self.slot.exit_call()
    }

    /// Writes the root region as far as it is known.
    pub fn flush(&mut self, part: &mut PartWriter) {
        if let Some(stack) = &mut self.main_stack {
            stack.regions.flush(part);
        }
    }

    /// Ends the root region at `time`.
    pub fn finish(
        mut self,
        time: u64,
        root_ending: Ending,
        threads: &mut Threads,
        recording: &mut Recording,
    ) {
        self.open_root(threads, recording).finish(time, root_ending);
        self.flush(&mut recording.part);
        if let Some(error) = self.slot.join_error() {
            let text = format!(
                "The markers, runtime calls and GPU work of a process are not recorded, as it could \
                 no longer reach Kymo when it first made any: {error}. Check its limits (ulimit -a), \
                 its seccomp filter and its network namespace"
            );
            recording.part.add_gap(Gap::new("late_join_failed", text));
        }
    }
}
