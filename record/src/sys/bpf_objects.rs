//! Creates BPF maps and programs. Nothing is pinned, so each is freed with its last descriptor, even after a kill.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};

use super::check;

// Commands of the bpf system call, from `enum bpf_cmd`.
const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const PROG_LOAD: i32 = 5;
const BTF_LOAD: i32 = 18;

// From `enum bpf_map_type`.
const ARRAY: u32 = 2;
const PROGRAM_ARRAY: u32 = 3;
const PERF_EVENT_ARRAY: u32 = 4;
const PER_CPU_ARRAY: u32 = 6;

/// What `bpftool` and kallsyms show for our maps and programs.
const NAME: [u8; 16] = *b"precord_unwind\0\0";

/// # Safety
/// `attr` must be the command's part of `union bpf_attr`, without padding, and its pointers must be valid.
unsafe fn bpf<Attr>(command: i32, attr: &Attr) -> io::Result<i32> {
    // SAFETY: the kernel reads no more of `attr` than its size, and the caller vouches for the contents.
    check(unsafe { libc::syscall(libc::SYS_bpf, command, attr as *const Attr, size_of::<Attr>()) } as i32)
}

/// # Safety
/// As for `bpf`. The command must return a new descriptor.
unsafe fn create<Attr>(command: i32, attr: &Attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for both calls.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, attr)?)) }
}

pub struct Map {
    fd: OwnedFd,
    value_bytes: usize,
}

impl Map {
    fn new(kind: u32, value_bytes: usize, entries: u32, flags: u32) -> io::Result<Self> {
        #[repr(C)]
        #[derive(Default)]
        struct Attr {
            kind: u32,
            key_bytes: u32,
            value_bytes: u32,
            entries: u32,
            flags: u32,
            inner_map: u32,
            numa_node: u32,
            name: [u8; 16],
        }
        let attr = Attr {
            kind,
            key_bytes: 4,
            value_bytes: value_bytes as u32,
            entries,
            flags,
            name: NAME,
            ..Attr::default()
        };
        // SAFETY: this command takes no pointers.
        unsafe { create(MAP_CREATE, &attr) }.map(|fd| Self { fd, value_bytes })
    }

    /// An array of one value, of which each CPU has its own copy.
    pub fn per_cpu_buffer(bytes: usize) -> io::Result<Self> {
        Self::new(PER_CPU_ARRAY, bytes, 1, 0)
    }

    /// An array of one value, and that value's memory.
    pub fn shared_words(count: usize) -> io::Result<(Self, SharedWords)> {
        const MMAPABLE: u32 = 1 << 10;
        let map = Self::new(ARRAY, 8 * count, 1, MMAPABLE)?;
        let memory = MmapOptions::new().len(8 * count).map_raw(map.descriptor())?;
        Ok((map, SharedWords(memory)))
    }

    /// An array of perf events. It is emptied when it is dropped.
    pub fn for_events(count: u32) -> io::Result<Self> {
        Self::new(PERF_EVENT_ARRAY, 4, count, 0)
    }

    /// An array of one program, to which others can jump. It is emptied when it is dropped.
    pub fn for_program() -> io::Result<Self> {
        Self::new(PROGRAM_ARRAY, 4, 1, 0)
    }

    /// Puts an event or a program into its array.
    pub fn insert(&self, index: u32, item: impl AsFd) -> io::Result<()> {
        #[repr(C)]
        struct Attr {
            map: u64,
            key: *const u32,
            value: *const i32,
        }
        assert_eq!(self.value_bytes, size_of::<i32>());
        let item = item.as_fd().as_raw_fd();
        // SAFETY: the map's keys and values have four bytes, and both pointers are to live variables.
        unsafe { bpf(MAP_UPDATE_ELEM, &Attr { map: self.descriptor() as u64, key: &index, value: &item }) }
            .map(drop)
    }

    /// The number by which a program's instructions refer to the map.
    pub fn descriptor(&self) -> i32 {
        self.fd.as_raw_fd()
    }
}

/// Memory that this process writes and a BPF program reads.
pub struct SharedWords(MmapRaw);

impl AsRef<[AtomicU64]> for SharedWords {
    fn as_ref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned to a page, lives as long as `self`, and is accessed only through these atomics.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}

/// A program that runs at each sample of the perf events that it is attached to.
pub struct Program(OwnedFd);

impl Program {
    /// `functions` has the index of each function's first instruction, if there are several.
    pub fn load(instructions: &[u64], functions: &[u32]) -> io::Result<Self> {
        const PERF_EVENT: u32 = 7;
        #[repr(C)]
        #[derive(Default)]
        struct Attr {
            kind: u32,
            instruction_count: u32,
            instructions: u64,
            license: u64,
            log_and_flags: [u32; 6],
            name: [u8; 16],
            interface: u32,
            attach_type: u32,
            types: u32,
            function_bytes: u32,
            functions: u64,
            function_count: u64,
        }
        let types = if functions.is_empty() { None } else { Some(load_type_of_function()?) };
        let functions: Vec<[u32; 2]> = functions.iter().map(|start| [*start, FUNCTION_TYPE_ID]).collect();
        let attr = Attr {
            kind: PERF_EVENT,
            instruction_count: instructions.len() as u32,
            instructions: instructions.as_ptr() as u64,
            // Reading user memory needs a licence that is compatible with the GPL.
            license: c"Dual MIT/GPL".as_ptr() as u64,
            name: NAME,
            types: types.as_ref().map_or(0, |types| types.as_raw_fd() as u32),
            function_bytes: 8,
            functions: functions.as_ptr() as u64,
            function_count: functions.len() as u64,
            ..Attr::default()
        };
        // SAFETY: the three pointers are to live data, of the sizes that `attr` states.
        unsafe { create(PROG_LOAD, &attr) }.map(Self)
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

const FUNCTION_TYPE_ID: u32 = 3;

/// The verifier allows a callback only if each function has a type in BTF, the kernel's format for types. It does not
/// check a static function's arguments against the type, so `static int precord_unwind()` serves for all.
fn load_type_of_function() -> io::Result<OwnedFd> {
    const NAMES: &[u8] = b"\0int\0precord_unwind\0";
    // A type is the offset of its name, its kind, and its size or the id of another type. Ids start at 1.
    let int = [1, 1 << 24, 4, /* its bits */ 32];
    let signature = [0, 13 << 24, /* returns */ 1];
    let function = [5, 12 << 24, /* has the signature */ 2];
    let types = [&int[..], &signature, &function].concat();
    let type_bytes = 4 * types.len() as u32;
    // The magic number and version, the header's size, and the offset and size of the types and of the names.
    let header = [0x0001_eb9f, 24, 0, type_bytes, type_bytes, NAMES.len() as u32];
    let mut bytes: Vec<u8> = header.into_iter().chain(types).flat_map(u32::to_le_bytes).collect();
    bytes.extend(NAMES);
    let (no_log, size) = (0, bytes.len() as u64);
    // SAFETY: the pointer is to live data of the stated size.
    unsafe { create(BTF_LOAD, &[bytes.as_ptr() as u64, no_log, size]) }
}
