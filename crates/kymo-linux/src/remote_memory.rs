//! Reads the memory of another process without stopping it, with `process_vm_readv`.

use std::io;

/// Fills `into` from `address` in the process of thread `tid`. Returns how many bytes could be read.
pub fn read_memory(tid: u32, address: u64, into: &mut [u8]) -> io::Result<usize> {
    read_pieces(tid, &[(address, into.len())], into)
}

/// Reads several pieces, each an address and a length, one after the other into `into`. Returns how
/// much could be read before the first piece that failed.
pub fn read_pieces(tid: u32, pieces: &[(u64, usize)], into: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec {
        iov_base: into.as_mut_ptr().cast(),
        iov_len: into.len(),
    };
    let mut remote = Vec::with_capacity(pieces.len());
    for &(address, length) in pieces.iter().take(libc::UIO_MAXIOV as usize) {
        remote.push(libc::iovec {
            iov_base: address as *mut _,
            iov_len: length,
        });
    }
    // SAFETY: the kernel writes only to `into`, and checks the other process's addresses.
    let bytes = unsafe {
        libc::process_vm_readv(tid as i32, &local, 1, remote.as_ptr(), remote.len() as _, 0)
    };
    usize::try_from(bytes).map_err(|_| io::Error::last_os_error())
}
