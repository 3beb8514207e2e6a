//! The mappings of the running kernel and its modules. The kernel sends no records of these.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use precord_format::BuildId;

use super::{Bytes, FileIdentity, Map};

pub fn kernel_map(path: String, start: u64, length: u64, build_id: Option<BuildId>) -> Map {
    let identity = build_id.map_or(FileIdentity::Unknown, FileIdentity::BuildId);
    Map { start, length, offset: start, path: path.into(), identity, executable: true, in_kernel: true }
}

/// Kernel addresses are kept relative to `_stext`, so they mean the same after a reboot.
pub fn core() -> Map {
    kernel_map("[kernel]".into(), symbol_address("_stext").unwrap_or(0), 0, build_id_in("/sys/kernel/notes"))
}

pub fn modules() -> Vec<Map> {
    let module = |line: &str| {
        let [name, size, _, _, _, address, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let start =
            u64::from_str_radix(address.trim_start_matches("0x"), 16).ok().filter(|start| *start != 0)?;
        let build_id = build_id_in(&format!("/sys/module/{name}/notes/.note.gnu.build-id"));
        Some(kernel_map(format!("[{name}]"), start, size.parse().ok()?, build_id))
    };
    fs::read_to_string("/proc/modules").unwrap_or_default().lines().filter_map(module).collect()
}

/// Reads /proc/kallsyms only as far as the symbol, which is quick for symbols near the start of the kernel.
pub fn symbol_address(name: &str) -> Option<u64> {
    let mut lines = BufReader::new(File::open("/proc/kallsyms").ok()?).lines().map_while(Result::ok);
    // Each line is `ADDRESS TYPE NAME`.
    let line = lines.find(|line| line.rsplit(' ').next() == Some(name))?;
    u64::from_str_radix(line.split(' ').next()?, 16).ok()
}

/// The file holds ELF notes.
fn build_id_in(path: &str) -> Option<BuildId> {
    const NT_GNU_BUILD_ID: u32 = 3;
    let notes = fs::read(path).ok()?;
    let mut notes = Bytes(&notes);
    loop {
        let (name_size, size, kind) = (notes.u32()?, notes.u32()?, notes.u32()?);
        let mut padded = |size: u32| notes.take(u64::from(size).next_multiple_of(4))?.get(..size as usize);
        let (name, value) = (padded(name_size)?, padded(size)?);
        if name == b"GNU\0" && kind == NT_GNU_BUILD_ID {
            return Some(BuildId(value.to_vec()));
        }
    }
}
