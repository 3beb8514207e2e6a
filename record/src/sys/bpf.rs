//! Which BPF programs are loaded, and where.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

// Commands of the bpf system call, from `enum bpf_cmd`.
const PROG_GET_NEXT_ID: i32 = 11;
const PROG_GET_FD_BY_ID: i32 = 13;
const OBJ_GET_INFO_BY_FD: i32 = 15;
const MAX_FUNCTIONS: usize = 256;

/// `struct bpf_prog_info`, up to the last field that we use.
#[repr(C)]
struct ProgramInfo {
    earlier_fields: [u64; 13],
    address_count: u32,
    length_count: u32,
    addresses: *mut u64,
    lengths: *mut u32,
}

/// # Safety
/// Any pointer in `attr` must be valid for what the command does with it.
unsafe fn bpf(command: i32, attr: &mut [u64; 2]) -> Option<i32> {
    // SAFETY: the kernel uses no more of `attr` than its size, and the caller vouches for what it points to.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attr.as_mut_ptr(), size_of_val(attr)) };
    (result >= 0).then_some(result as i32)
}

/// The programs that are loaded. There are none without CAP_SYS_ADMIN.
fn loaded_programs() -> impl Iterator<Item = OwnedFd> {
    let next_id = |id: &u64| {
        // The low half of the first word is the id to start after, and the kernel puts the next in the high half.
        let mut attr = [*id, 0];
        // SAFETY: this command takes no pointers.
        unsafe { bpf(PROG_GET_NEXT_ID, &mut attr) }.map(|_| attr[0] >> 32)
    };
    // SAFETY: this command takes no pointers, and returns a new descriptor.
    let open = |id| unsafe { bpf(PROG_GET_FD_BY_ID, &mut [id, 0]).map(|fd| OwnedFd::from_raw_fd(fd)) };
    std::iter::successors(next_id(&0), next_id).filter_map(open)
}

/// Whether a program for a kprobe or a tracepoint is loaded.
pub fn is_kernel_traced() -> bool {
    // From `enum bpf_prog_type`.
    const KPROBE: u32 = 2;
    const TRACEPOINT: u32 = 5;
    loaded_programs().any(|program| {
        // A `bpf_prog_info` begins with the type.
        let mut kind = 0_u32;
        let fd_and_size = program.as_raw_fd() as u64 | 4 << 32;
        // SAFETY: `kind` has the stated size.
        unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut [fd_and_size, &raw mut kind as u64]) };
        [KPROBE, TRACEPOINT].contains(&kind)
    })
}

/// (start, length) of each compiled function. kallsyms has their names and starts, but not their ends.
pub fn code_ranges() -> Vec<(u64, u64)> {
    loaded_programs().flat_map(|program| functions_of(&program)).collect()
}

fn functions_of(program: &OwnedFd) -> Vec<(u64, u64)> {
    let mut addresses = [0; MAX_FUNCTIONS];
    let mut lengths = [0; MAX_FUNCTIONS];
    let mut info = ProgramInfo {
        earlier_fields: [0; 13],
        address_count: MAX_FUNCTIONS as u32,
        length_count: MAX_FUNCTIONS as u32,
        addresses: addresses.as_mut_ptr(),
        lengths: lengths.as_mut_ptr(),
    };
    let fd_and_size = program.as_raw_fd() as u64 | (size_of::<ProgramInfo>() as u64) << 32;
    // SAFETY: `info` has the stated size, and its two arrays have room for the counts that it states.
    if unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut [fd_and_size, &raw mut info as u64]) }.is_none() {
        return Vec::new();
    }
    let functions = addresses.into_iter().zip(lengths.map(u64::from));
    functions.filter(|(start, length)| *start != 0 && *length != 0).collect()
}
