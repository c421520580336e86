//! The three binary interfaces of MPI: Open MPI's, that of MPICH and the libraries based on it, and
//! the standard one of MPI 5. They differ in their handles, their constants and their status.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use kymo_abi::mpi::MpiNotice;
use kymo_abi::runtime::{CallInfo, Operation};

use crate::core::thread;
use crate::loader::elf::{find, find_function};

/// An `int` in MPICH's interface, and a pointer in the others.
pub type Handle = u64;

/// Room for the status of any interface. The standard one is the largest.
pub type Status = [u64; 4];

/// A function that answers one question about a handle. An answer of 32 bits fills the low half.
pub type Query = unsafe extern "C" fn(Handle, *mut u64) -> i32;

/// `MPI_BYTE` in the standard interface.
const STANDARD_BYTE: Handle = 0x247;

/// One of the three binary interfaces.
#[derive(Clone, Copy, PartialEq)]
pub enum Interface {
    OpenMpi,
    Mpich,
    Standard,
}

/// The predefined handles that the wrappers need.
pub struct Handles {
    pub world: Handle,
    pub null_communicator: Handle,
    pub null_request: Handle,
    null_type: Handle,
}

/// The constants and functions of the MPI that the program uses.
pub struct Abi {
    pub interface: Interface,
    pub handles: Handles,
    /// MPICH and the libraries based on it give `MPI_Isendrecv` the status of an earlier request.
    pub has_isendrecv_status: bool,
    type_size: Query,
    pub size: Query,
    pub rank: Query,
    pub group: Query,
    pub remote_group: Query,
    pub group_size: Query,
    pub group_rank: Query,
    pub is_between: Query,
    pub topology: Query,
    pub cartesian_dimensions: Query,
    pub graph_degree: unsafe extern "C" fn(Handle, i32, *mut i32) -> i32,
    pub distributed_degrees: unsafe extern "C" fn(Handle, *mut i32, *mut i32, *mut i32) -> i32,
    pub thread_level: unsafe extern "C" fn(*mut i32) -> i32,
    pub translate: unsafe extern "C" fn(Handle, i32, *const i32, Handle, *mut i32) -> i32,
    pub free_group: unsafe extern "C" fn(*mut Handle) -> i32,
    /// Only MPI 4 and later have sessions.
    pub group_of_session: Option<unsafe extern "C" fn(Handle, *const u8, *mut Handle) -> i32>,
    status_elements: unsafe extern "C" fn(*const StandardStatus, Handle, *mut i64) -> i32,
    status_is_cancelled: unsafe extern "C" fn(*const StandardStatus, *mut i32) -> i32,
}

/// `MPI_Status`, as Open MPI lays it out.
#[repr(C)]
struct OpenMpiStatus {
    source: i32,
    tag: i32,
    _error: i32,
    cancelled: i32,
    bytes: u64,
}

/// `MPI_Status`, as MPICH lays it out.
#[repr(C)]
struct MpichStatus {
    bytes_low: u32,
    /// The lowest bit says that the request was cancelled.
    bytes_high_and_cancelled: u32,
    source: i32,
    tag: i32,
    _error: i32,
}

/// `MPI_Status`, as the standard interface lays it out.
#[repr(C)]
struct StandardStatus {
    source: i32,
    tag: i32,
    _error: i32,
    /// Each library has its own layout here, so the size of a message must be asked for.
    _private: [i32; 5],
}

const _: () = assert!(size_of::<StandardStatus>() == size_of::<Status>());

static FOUND: AtomicPtr<Abi> = AtomicPtr::new(core::ptr::null_mut());
static IS_UNKNOWN: AtomicBool = AtomicBool::new(false);

pub fn get() -> Option<&'static Abi> {
    // SAFETY: `prepare` publishes a filled table that is never freed.
    unsafe { FOUND.load(Acquire).as_ref() }
}

/// Whether the program's MPI has an interface that is not known, which a gap already says.
pub fn is_unknown() -> bool {
    IS_UNKNOWN.load(Relaxed)
}

/// Identifies the MPI that is loaded, if that has not been done. `None` if it cannot be wrapped.
pub fn prepare() -> Option<&'static Abi> {
    if get().is_none() && !is_unknown() {
        match identify().and_then(crate::loader::libraries::keep) {
            Some(abi) => FOUND.store(abi, Release),
            None => {
                IS_UNKNOWN.store(true, Relaxed);
                thread::notify(MpiNotice::UnknownMpi, 0);
            }
        }
    }
    get()
}

/// The major version of the standard interface, if the library has that interface.
///
/// The function's presence does not tell: the native builds of MPI 5 have it too, and answer -1.
fn standard_version() -> Option<i32> {
    type GetVersion = unsafe extern "C" fn(*mut i32, *mut i32) -> i32;
    let (mut major, mut minor) = (-1, -1);
    // SAFETY: that is the standard's type, and the standard allows the call before MPI has started.
    unsafe { find_function::<GetVersion>("PMPI_Abi_get_version")?(&mut major, &mut minor) };
    (major > 0).then_some(major)
}

fn open_mpi_handles() -> Option<Handles> {
    let object = |name: &[u8]| find(name).map(|address| address as Handle);
    Some(Handles {
        world: object(b"ompi_mpi_comm_world")?,
        null_communicator: object(b"ompi_mpi_comm_null")?,
        null_request: object(b"ompi_request_null")?,
        null_type: object(b"ompi_mpi_datatype_null")?,
    })
}

fn identify() -> Option<Abi> {
    const STANDARD: Handles = Handles {
        world: 0x101,
        null_communicator: 0x100,
        null_request: 0x180,
        null_type: 0x200,
    };
    const MPICH: Handles = Handles {
        world: 0x4400_0000,
        null_communicator: 0x0400_0000,
        null_request: 0x2c00_0000,
        null_type: 0x0c00_0000,
    };
    let open_mpi = open_mpi_handles();
    let is_open_mpi = open_mpi.is_some();
    // Open MPI's build of the standard interface has the native objects too, so the version
    // decides.
    let (interface, handles) = match (standard_version(), open_mpi) {
        (Some(1), _) => (Interface::Standard, STANDARD),
        (Some(_), _) => return None,
        (None, Some(handles)) => (Interface::OpenMpi, handles),
        // MPICH's header names this function, so every library with its interface has it.
        (None, None) => find(b"MPIR_Dup_fn").map(|_| (Interface::Mpich, MPICH))?,
    };
    // SAFETY: these are the standard's types.
    unsafe {
        Some(Abi {
            interface,
            handles,
            has_isendrecv_status: is_open_mpi,
            // MPI 4.1 deprecates the names in `_x`, and MPI 3 lacks those in `_c`.
            type_size: find_function("PMPI_Type_size_x")
                .or_else(|| find_function("PMPI_Type_size_c"))?,
            status_elements: find_function("PMPI_Get_elements_x")
                .or_else(|| find_function("PMPI_Get_elements_c"))?,
            status_is_cancelled: find_function("PMPI_Test_cancelled")?,
            size: find_function("PMPI_Comm_size")?,
            rank: find_function("PMPI_Comm_rank")?,
            group: find_function("PMPI_Comm_group")?,
            remote_group: find_function("PMPI_Comm_remote_group")?,
            group_size: find_function("PMPI_Group_size")?,
            group_rank: find_function("PMPI_Group_rank")?,
            is_between: find_function("PMPI_Comm_test_inter")?,
            topology: find_function("PMPI_Topo_test")?,
            cartesian_dimensions: find_function("PMPI_Cartdim_get")?,
            graph_degree: find_function("PMPI_Graph_neighbors_count")?,
            distributed_degrees: find_function("PMPI_Dist_graph_neighbors_count")?,
            thread_level: find_function("PMPI_Query_thread")?,
            translate: find_function("PMPI_Group_translate_ranks")?,
            free_group: find_function("PMPI_Group_free")?,
            group_of_session: find_function("PMPI_Group_from_session_pset"),
        })
    }
}

/// The answer to a query, or zero if it fails.
///
/// # Safety
/// `handle` is a valid one of the kind that `query` takes.
#[inline(always)]
pub unsafe fn ask(query: Query, handle: Handle) -> u64 {
    let mut answer = 0;
    // SAFETY: the caller's promise, and the query fills only `answer`.
    if unsafe { query(handle, &mut answer) } == 0 {
        answer
    } else {
        0
    }
}

impl Abi {
    #[inline(always)]
    pub fn handle(&self, argument: usize) -> Handle {
        if self.interface == Interface::Mpich {
            (argument as u32).into()
        } else {
            argument as u64
        }
    }

    /// # Safety
    /// `array` has a handle of this index.
    #[inline(always)]
    pub unsafe fn handle_in(&self, array: usize, index: usize) -> Handle {
        // SAFETY: the caller's promise.
        unsafe {
            if self.interface == Interface::Mpich {
                (*(array as *const u32).add(index)).into()
            } else {
                *(array as *const u64).add(index)
            }
        }
    }

    pub fn ignores_status(&self, argument: usize) -> bool {
        argument == usize::from(self.interface == Interface::Mpich)
    }

    pub fn is_in_place(&self, buffer: usize) -> bool {
        buffer
            == if self.interface == Interface::Mpich {
                usize::MAX
            } else {
                1
            }
    }

    /// # Safety
    /// `datatype` is valid or the null one, unless `count` is not positive.
    #[inline(always)]
    pub unsafe fn bytes(&self, count: i64, datatype: Handle) -> u64 {
        if count <= 0 || datatype == self.handles.null_type {
            return 0;
        }
        // SAFETY: the caller's promise.
        unsafe { ask(self.type_size, datatype) }.saturating_mul(count as u64)
    }

    /// The message that a status describes. One that was cancelled has no peer.
    ///
    /// # Safety
    /// `array` has a status of this index.
    #[inline(always)]
    pub unsafe fn message_in(&self, array: usize, index: usize, operation: Operation) -> CallInfo {
        let message = |source, tag, bytes, is_cancelled| {
            // Only a request can be cancelled. Intel MPI's probes leave that bit as they find it.
            let peer = if is_cancelled && operation == Operation::Complete {
                -1
            } else {
                source
            };
            CallInfo {
                peer,
                tag,
                bytes,
                ..CallInfo::of(operation)
            }
        };
        // SAFETY: the caller's promise. The two queries read only the status.
        unsafe {
            match self.interface {
                Interface::OpenMpi => {
                    // Fortran's statuses are arrays of `int`, and only aligned as such.
                    let status = (array as *const OpenMpiStatus).add(index).read_unaligned();
                    message(
                        status.source,
                        status.tag,
                        status.bytes,
                        status.cancelled != 0,
                    )
                }
                Interface::Mpich => {
                    let status = &*(array as *const MpichStatus).add(index);
                    let high = status.bytes_high_and_cancelled;
                    let bytes = u64::from(high >> 1) << 32 | u64::from(status.bytes_low);
                    message(status.source, status.tag, bytes, high & 1 != 0)
                }
                Interface::Standard => {
                    let status = &*(array as *const StandardStatus).add(index);
                    let (mut bytes, mut cancelled) = (0, 0);
                    (self.status_elements)(status, STANDARD_BYTE, &mut bytes);
                    (self.status_is_cancelled)(status, &mut cancelled);
                    message(
                        status.source,
                        status.tag,
                        bytes.max(0) as u64,
                        cancelled != 0,
                    )
                }
            }
        }
    }
}
