//! The recorder's side of the [`ProcessTable`], in which idle process images make themselves known.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use kymo_abi::process_table::{ProcessTable, Slot};
use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};

use kymo_linux::namespaces::PID_LIMIT;

pub struct SharedTable {
    file: OwnedFd,
    mapping: MmapRaw,
    created_ticks: u64,
}

impl SharedTable {
    /// Agents check that the file is named after the recorder's socket.
    pub fn create(socket_name: &str) -> io::Result<Arc<Self>> {
        let file = memfd_create(socket_name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&file, size_of::<ProcessTable>() as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let (mapping, created_ticks) = (MmapRaw::map_raw(&file)?, kymo_abi::ticks());
        Ok(Arc::new(Self {
            file,
            mapping,
            created_ticks,
        }))
    }

    /// The path by which agents open the table.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd())
    }

    fn table(&self) -> &ProcessTable {
        // SAFETY: the mapping is aligned and cannot shrink, and any bytes are valid for atomics.
        unsafe { &*self.mapping.as_ptr().cast() }
    }

    /// Asks to be woken for the next image. Returns false if one is waiting already.
    pub fn may_sleep(&self) -> bool {
        self.table().may_sleep()
    }

    /// The bits in [`kymo_abi::shared::left_out`] that idle images have set.
    pub fn left_out(&self) -> u32 {
        self.table().left_out.load(Relaxed)
    }

    pub fn has_process(&self, pid: u32) -> bool {
        pid != 0
            && self
                .table()
                .slots
                .iter()
                .any(|slot| slot.pid.load(Relaxed) == pid)
    }

    /// Takes those of the newly published slots whose process id and start are `wanted`.
    pub fn take(self: &Arc<Self>, wanted: impl Fn(u32, u64) -> bool) -> Vec<TakenSlot> {
        let mut taken = Vec::new();
        for index in self.table().published() {
            let slot = &self.table().slots[index];
            let (pid, start_ticks) = (slot.pid.load(Relaxed), slot.start_ticks.load(Relaxed));
            if !(1..PID_LIMIT).contains(&pid) || start_ticks < self.created_ticks {
                // A program has written over it.
                self.table().free(index);
            } else if wanted(pid, start_ticks) {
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

/// The slot of one image. Dropping it frees the slot.
pub struct TakenSlot {
    table: Arc<SharedTable>,
    index: usize,
    pub pid: u32,
    pub start_ticks: u64,
}

impl TakenSlot {
    pub fn fields(&self) -> &Slot {
        &self.table.table().slots[self.index]
    }

    pub fn identity(&self) -> Vec<u8> {
        let slot = self.fields();
        let length = slot.identity_bytes.load(Relaxed) as usize;
        slot.identity.iter().take(length).map(load).collect()
    }

    pub fn thread_name(&self) -> String {
        let bytes = self
            .fields()
            .thread_name
            .iter()
            .map(load)
            .take_while(|byte| *byte != 0);
        String::from_utf8_lossy(&Vec::from_iter(bytes)).into()
    }

    /// The status and the ticks of a call to `exit`.
    pub fn exit(&self) -> Option<(i32, u64)> {
        let ticks = self.fields().exit_ticks.load(Acquire);
        (ticks != 0).then(|| (self.fields().exit_code.load(Relaxed) as i32, ticks))
    }

    /// Why the image could not join when it had something to record.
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
