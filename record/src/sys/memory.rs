//! Reads another process's memory without stopping it.

use std::io;

use precord_format::Tid;

use super::check;

/// Fills `buffer` from `address` on, up to the first page that cannot be read. Returns the number of bytes read.
pub fn read(tid: Tid, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: the kernel writes at most `buffer.len()` bytes to `buffer`. The remote address is not dereferenced here.
    Ok(check(unsafe { libc::process_vm_readv(tid.0 as i32, &local, 1, &remote, 1, 0) })? as usize)
}
