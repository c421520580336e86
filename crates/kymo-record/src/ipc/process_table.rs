//! The recorder's side of the [`ProcessTable`], which is memory that all profiled processes share.
//!
//! A build or a script starts thousands of short programs that have nothing to trace. Connecting to the
//! recorder would slow each of them, so such an *idle* program only fills a slot of this table.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use kymo_abi::process_table::{ProcessTable, Slot};
use kymo_abi::shared::UNTIMED_EXIT;
use kymo_linux::namespaces::PID_LIMIT;

use crate::shared_file::SharedFile;

/// How much address space the table takes in each process.
pub const TABLE_BYTES: u64 = size_of::<ProcessTable>().next_multiple_of(4096) as u64;

/// A program's call of `exit`, as Kymo's library in it has noted that.
#[derive(Clone, Copy)]
pub struct ExitCall {
    pub code: i32,
    /// When the call was made, unless the process has left it to the sampler to report its end.
    pub ticks: Option<u64>,
}

impl ExitCall {
    /// Reads the two fields in which a process notes its exit. `None` until it has.
    pub fn read(code: &AtomicU32, ticks: &AtomicU64) -> Option<Self> {
        let ticks = ticks.load(Acquire);
        (ticks != 0).then(|| Self {
            code: code.load(Relaxed) as i32,
            ticks: (ticks != UNTIMED_EXIT).then_some(ticks),
        })
    }
}

/// The table of one recording.
pub struct SharedTable {
    file: SharedFile,
    created_ticks: u64,
}

impl SharedTable {
    /// Creates an empty table. Processes check that its file is named after the recorder's socket.
    pub fn create(socket_name: &str) -> io::Result<Arc<Self>> {
        let file = SharedFile::create(socket_name, size_of::<ProcessTable>())?;
        Ok(Arc::new(Self {
            file,
            created_ticks: kymo_abi::ticks(),
        }))
    }

    /// The path by which processes open the table.
    pub fn path(&self) -> String {
        self.file.path()
    }

    fn table(&self) -> &ProcessTable {
        // SAFETY: the mapping is aligned and cannot shrink, and any bytes are valid for atomics.
        unsafe { &*self.file.mapping().as_ptr().cast() }
    }

    /// Asks to be woken for the next slot that is filled. Returns false if one is waiting already.
    pub fn may_sleep(&self) -> bool {
        self.table().may_sleep()
    }

    /// The bits in [`kymo_abi::shared::left_out`] that idle programs have set.
    pub fn left_out(&self) -> u32 {
        self.table().left_out.load(Relaxed)
    }

    /// Whether the process `pid` has a slot.
    pub fn has_process(&self, pid: u32) -> bool {
        pid != 0
            && self
                .table()
                .slots
                .iter()
                .any(|slot| slot.pid.load(Relaxed) == pid)
    }

    /// Takes the newly filled slots for which `is_wanted(pid, start_ticks)` holds.
    pub fn take(self: &Arc<Self>, is_wanted: impl Fn(u32, u64) -> bool) -> Vec<TakenSlot> {
        let mut taken = Vec::new();
        for index in self.table().published() {
            let slot = &self.table().slots[index];
            let (pid, start_ticks) = (slot.pid.load(Relaxed), slot.start_ticks.load(Relaxed));
            let is_overwritten = !(1..PID_LIMIT).contains(&pid) || start_ticks < self.created_ticks;
            if is_overwritten {
                self.table().free(index);
            } else if is_wanted(pid, start_ticks) {
                self.table().take(index);
                let start_ticks = start_ticks.min(kymo_abi::ticks());
                taken.push(TakenSlot {
                    table: self.clone(),
                    index,
                    pid,
                    start_ticks,
                });
            }
        }
        taken
    }
}

/// The slot of one idle program. Dropping this frees the slot.
pub struct TakenSlot {
    table: Arc<SharedTable>,
    index: usize,
    pub pid: u32,
    pub start_ticks: u64,
}

impl TakenSlot {
    /// The slot itself, which the program can still change.
    pub fn fields(&self) -> &Slot {
        &self.table.table().slots[self.index]
    }

    /// The encoded path, rank and arguments of the program.
    pub fn identity(&self) -> Vec<u8> {
        let slot = self.fields();
        let length = slot.identity_bytes.load(Relaxed) as usize;
        slot.identity.iter().take(length).map(load).collect()
    }

    /// The kernel's name for the program's main thread.
    pub fn thread_name(&self) -> String {
        let bytes = self.fields().thread_name.iter().map(load);
        String::from_utf8_lossy(&Vec::from_iter(bytes.take_while(|byte| *byte != 0))).into()
    }

    /// The program's call of `exit`, once it has made that.
    pub fn exit_call(&self) -> Option<ExitCall> {
        ExitCall::read(&self.fields().exit_code, &self.fields().exit_ticks)
    }

    /// Why the program could not connect when it had something to record.
    pub fn join_error(&self) -> Option<io::Error> {
        let number = self.fields().join_error.load(Relaxed) as i32;
        (number != 0).then(|| io::Error::from_raw_os_error(number))
    }
}

impl Drop for TakenSlot {
    fn drop(&mut self) {
        self.table.table().free(self.index);
    }
}

fn load(byte: &AtomicU8) -> u8 {
    byte.load(Relaxed)
}
