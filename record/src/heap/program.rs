//! Looks in the command's file for reasons why the shim would see nothing of its heap.
//!
//! A script passes, and so does a file that cannot be read. The recording then says which programs it has missed.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::MetadataExt;

use object::elf::PT_INTERP;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, Endianness, FileKind, Object, ObjectSymbol, ReadCache};
use rustix::process::{getegid, geteuid};

use crate::kernel::HeapObstacle;
use crate::sys::child::find_program;

const OWN_PROCESSOR: Architecture =
    if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };
const SANITIZERS: [&str; 5] = ["__asan_init", "__hwasan_init", "__lsan_init", "__msan_init", "__tsan_init"];
/// Functions of the crates for jemalloc and mimalloc, which replace Rust's allocator and leave malloc alone.
const RUST_ALLOCATORS: [&str; 3] = ["_rjem_malloc", "_rjem_mallocx", "mi_malloc_aligned"];

pub fn obstacle_in(program: &OsStr) -> Option<HeapObstacle> {
    let path = find_program(program).ok()?;
    let metadata = path.metadata().ok()?;
    let changes_user = metadata.mode() & libc::S_ISUID != 0 && metadata.uid() != geteuid().as_raw();
    let changes_group = metadata.mode() & libc::S_ISGID != 0 && metadata.gid() != getegid().as_raw();
    let has_capabilities = rustix::fs::getxattr(&path, "security.capability", &mut [0; 64][..]).is_ok();
    if changes_user || changes_group || has_capabilities && !geteuid().is_root() {
        return Some(HeapObstacle::Privileged);
    }
    let file = ReadCache::new(File::open(path).ok()?);
    match FileKind::parse(&file).ok()? {
        FileKind::Elf32 => Some(HeapObstacle::OtherProcessor),
        _ => obstacle_in_binary(&ElfFile64::parse(&file).ok()?),
    }
}

fn obstacle_in_binary<'a>(binary: &ElfFile64<'a, Endianness, &'a ReadCache<File>>) -> Option<HeapObstacle> {
    let has_section = |name| binary.section_by_name(name).is_some();
    let is_dynamic =
        binary.elf_program_headers().iter().any(|segment| segment.p_type(binary.endian()) == PT_INTERP);
    // The dynamic loader has no interpreter either, but it can be told to run a program.
    let is_loader = || binary.dynamic_symbols().any(|symbol| symbol.name() == Ok("__tls_get_addr"));
    let dynamic_symbol = |name| binary.dynamic_symbols().find(|symbol| symbol.name() == Ok(name));
    let defines = |names: &[&str]| {
        let mut defined = binary.symbols().filter(|symbol| !symbol.is_undefined());
        defined.any(|symbol| symbol.name().is_ok_and(|name| names.contains(&name)))
    };

    if binary.architecture() != OWN_PROCESSOR {
        Some(HeapObstacle::OtherProcessor)
    } else if has_section(".go.buildinfo") || has_section(".gopclntab") {
        Some(HeapObstacle::Go)
    } else if !is_dynamic {
        (!is_loader()).then_some(HeapObstacle::Static)
    } else if SANITIZERS.into_iter().any(|name| dynamic_symbol(name).is_some_and(|symbol| !symbol.is_weak()))
        || defines(&SANITIZERS)
    {
        Some(HeapObstacle::Sanitized)
    } else if dynamic_symbol("malloc").is_some_and(|symbol| !symbol.is_undefined())
        || defines(&RUST_ALLOCATORS) && defines(&["rust_eh_personality"])
    {
        Some(HeapObstacle::OwnAllocator)
    } else {
        None
    }
}
