//! Reaches a binary that has no path any more, without root: it has been deleted, or is a memfd.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use precord_elf::{Contents, ElfIdentity, rebuild_from_memory};
use precord_format::{Module, NameProblem, Pid, Timestamp};

use crate::kernel::{FileIdentity, Map, Thread};
use crate::recorder::Located;
use crate::target::procfs;

/// A server can have a million descriptors. Those that it loaded its code from are among the first.
const MOST_DESCRIPTORS: usize = 1024;
/// How many of a file's mappings can lie between its ELF header and its code.
const MOST_MAPPINGS_BEFORE_CODE: usize = 8;

/// The process's descriptors that may lead to the mapped file, or to the library that it is a copy of.
pub fn likely_descriptors(thread: Thread, map: &Map) -> impl Iterator<Item = PathBuf> {
    let is_likely = |descriptor: &PathBuf| {
        fs::read_link(descriptor).is_ok_and(|target| {
            let target = target.as_os_str().as_bytes();
            target.starts_with(map.file_path()) || target.windows(3).any(|part| part == b".so")
        })
    };
    let entries = fs::read_dir(format!("/proc/{}/fd", thread.tid.0)).into_iter().flatten().flatten();
    entries.take(MOST_DESCRIPTORS).map(|entry| entry.path()).filter(is_likely)
}

/// Rebuilds the binary from the process's memory, which has its unwind tables and its exported symbols. `None` if the
/// memory cannot be read, or no longer holds that binary.
pub fn read_from_memory(thread: Thread, map: &Map, module: &Module) -> Option<Located> {
    let memory = File::open(format!("/proc/{}/mem", thread.tid.0)).ok()?;
    let read = |address, buffer: &mut [u8]| memory.read_exact_at(buffer, address).ok();
    let all_maps = fs::read(format!("/proc/{}/maps", thread.tid.0)).ok()?;
    let of_file: Vec<_> = procfs::parse_maps(&all_maps)
        .filter(|other| other.start <= map.start && other.file_path() == map.file_path())
        .collect();
    let same_place = |now: &&Map| now.start.wrapping_sub(now.offset) == map.start.wrapping_sub(map.offset);
    let now = of_file.last().filter(same_place)?;
    // A file that still has its path may have been overwritten in place, which changes the memory too.
    if module.build_id.is_none() && !(now.is_deleted() && inode_of(now) == inode_of(map)) {
        return None;
    }
    let starts_with_elf_header = |other: &&Map| {
        let mut magic = [0; 4];
        other.offset <= map.offset && read(other.start, &mut magic).is_some() && magic == *b"\x7fELF"
    };
    let nearest = of_file.iter().rev().take(MOST_MAPPINGS_BEFORE_CODE);
    // Small segments can share the file's first page, so several mappings can start with the header. Of those, only the
    // first is where the binary was loaded. Another load of the same file has its own code before it.
    let of_this_load = nearest.enumerate().take_while(|(index, other)| *index == 0 || !other.executable);
    let Some(first) = of_this_load.map(|(_, other)| other).filter(starts_with_elf_header).last() else {
        return module.build_id.is_none().then(|| Located::unavailable(module.clone(), NameProblem::NotElf));
    };
    let contents = Contents::Image(rebuild_from_memory(first.start, read)?.into());
    let elf = ElfIdentity::of(&contents)?;
    let is_recorded_build = module.build_id.as_ref().is_none_or(|wanted| elf.is_build(wanted));
    // Without a file there is no modification time. The inode tells apart two binaries that have no build id.
    let owner = elf.build_id.is_none().then(|| (Pid(0), Timestamp(inode_of(now).unwrap_or(0))));
    let module = Module { base: first.offset, owner, ..elf.add_to_module(module.clone(), None) };
    is_recorded_build.then_some(Located { module, contents, root: None })
}

fn inode_of(map: &Map) -> Option<u64> {
    let FileIdentity::Inode { inode, .. } = map.identity else { return None };
    Some(inode)
}
