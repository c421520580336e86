//! The two binary interfaces of MPI: Open MPI's, and that of MPICH and the libraries based on it.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use kymo_abi::record::Notice;
use kymo_abi::runtime::{Deed, Detail};

use crate::runtime::elf::find;
use crate::runtime::find_function;
use crate::thread;

/// An `int` in MPICH, and a pointer in Open MPI.
pub type Handle = u64;
/// It has room for either's.
pub type Status = [i32; 6];

type Query = unsafe extern "C" fn(Handle, *mut u64) -> i32;

pub struct Abi {
    is_open_mpi: bool,
    pub world: Handle,
    pub null_communicator: Handle,
    pub null_request: Handle,
    null_type: Handle,
    type_size: Query,
    pub size: Query,
    pub rank: Query,
    pub group: Query,
    pub remote_group: Query,
    pub group_size: Query,
    pub is_between: Query,
    pub thread_level: unsafe extern "C" fn(*mut i32) -> i32,
    pub translate: unsafe extern "C" fn(Handle, i32, *const i32, Handle, *mut i32) -> i32,
    pub free_group: unsafe extern "C" fn(*mut Handle) -> i32,
}

static FOUND: AtomicPtr<Abi> = AtomicPtr::new(core::ptr::null_mut());
static IS_UNKNOWN: AtomicBool = AtomicBool::new(false);

pub fn get() -> Option<&'static Abi> {
    // SAFETY: `prepare` publishes a filled table that is never freed.
    unsafe { FOUND.load(Acquire).as_ref() }
}

/// Says whether the MPI that is loaded can be wrapped.
pub fn prepare() -> bool {
    if get().is_none() && !IS_UNKNOWN.load(Relaxed) {
        match identify().and_then(crate::libraries::keep) {
            Some(abi) => FOUND.store(abi, Release),
            None => {
                IS_UNKNOWN.store(true, Relaxed);
                thread::notify(Notice::UnknownMpi, 0);
            }
        }
    }
    get().is_some()
}

fn identify() -> Option<Abi> {
    let object = |name: &str| find(name.as_bytes()).map(|it| it as Handle);
    let open_mpi = [
        "ompi_mpi_comm_world",
        "ompi_mpi_comm_null",
        "ompi_request_null",
        "ompi_mpi_datatype_null",
    ]
    .map(object);
    let (is_open_mpi, [world, null_communicator, null_request, null_type]) = match open_mpi {
        [Some(a), Some(b), Some(c), Some(d)] => (true, [a, b, c, d]),
        // MPICH's header names this function, so every library with its ABI has it.
        _ => object("MPIR_Dup_fn")
            .map(|_| (false, [0x4400_0000, 0x0400_0000, 0x2c00_0000, 0x0c00_0000]))?,
    };
    // SAFETY: these are the standard's types. A result of 32 bits fills the low half of ours.
    unsafe {
        Some(Abi {
            is_open_mpi,
            world,
            null_communicator,
            null_request,
            null_type,
            type_size: find_function("PMPI_Type_size_x")?,
            size: find_function("PMPI_Comm_size")?,
            rank: find_function("PMPI_Comm_rank")?,
            group: find_function("PMPI_Comm_group")?,
            remote_group: find_function("PMPI_Comm_remote_group")?,
            group_size: find_function("PMPI_Group_size")?,
            is_between: find_function("PMPI_Comm_test_inter")?,
            thread_level: find_function("PMPI_Query_thread")?,
            translate: find_function("PMPI_Group_translate_ranks")?,
            free_group: find_function("PMPI_Group_free")?,
        })
    }
}

/// Zero if it fails.
///
/// # Safety
/// `handle` is a valid one of the kind that `query` takes.
#[inline(always)]
pub unsafe fn ask(query: Query, handle: Handle) -> u64 {
    let mut answer = 0;
    // SAFETY: the caller's promise, and the query fills only `answer`.
    if unsafe { query(handle, &mut answer) } == 0 { answer } else { 0 }
}

impl Abi {
    #[inline(always)]
    pub fn handle(&self, argument: usize) -> Handle {
        if self.is_open_mpi { argument as u64 } else { (argument as u32).into() }
    }

    /// # Safety
    /// `array` has a handle of this index.
    #[inline(always)]
    pub unsafe fn handle_in(&self, array: usize, index: usize) -> Handle {
        // SAFETY: the caller's promise.
        unsafe {
            if self.is_open_mpi {
                *(array as *const u64).add(index)
            } else {
                (*(array as *const u32).add(index)).into()
            }
        }
    }

    pub fn ignores_status(&self, argument: usize) -> bool {
        argument == usize::from(!self.is_open_mpi)
    }

    pub fn is_in_place(&self, buffer: usize) -> bool {
        buffer == if self.is_open_mpi { 1 } else { usize::MAX }
    }

    /// # Safety
    /// `datatype` is valid or the null one, unless `count` is not positive.
    #[inline(always)]
    pub unsafe fn bytes(&self, count: i64, datatype: Handle) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            if count <= 0 || datatype == self.null_type {
                0
            } else {
                ask(self.type_size, datatype).saturating_mul(count as u64)
            }
        }
    }

    /// The message that a status describes. One that was cancelled has no peer.
    ///
    /// # Safety
    /// `array` has a status of this index.
    #[inline(always)]
    pub unsafe fn message_in(&self, array: usize, index: usize, deed: Deed) -> Detail {
        // SAFETY: the caller's promise.
        let (peer, tag, bytes, is_cancelled) = unsafe {
            if self.is_open_mpi {
                let [source, tag, _, cancelled, low, high] = *(array as *const Status).add(index);
                (source, tag, u64::from(high as u32) << 32 | u64::from(low as u32), cancelled != 0)
            } else {
                let [low, high, source, tag, _] = *(array as *const [i32; 5]).add(index);
                (
                    source,
                    tag,
                    u64::from(high as u32 >> 1) << 32 | u64::from(low as u32),
                    high & 1 != 0,
                )
            }
        };
        Detail { peer: if is_cancelled { -1 } else { peer }, tag, bytes, ..Detail::of(deed) }
    }
}
