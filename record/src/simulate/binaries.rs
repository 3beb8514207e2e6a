//! Holds the simulated programs' binaries open, and lays them out in a made-up address space.
//!
//! Callgrind gives an instruction as a binary and an address within it. The recorder expects virtual addresses in a
//! process, so each binary is assigned a base address.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use foldhash::HashMap;
use precord_elf::{BinaryFile, Contents, ElfIdentity};
use precord_format::{CodeRange, FileOffset, Module, ModuleKind, NameProblem, Timestamp};

use super::folder::Exec;
use crate::kernel::{FileIdentity, Map, Thread};
use crate::recorder::{Located, Locator, PerfMapPath};
use crate::sys::system;

/// Each binary gets this many bytes of address space. The range that starts at 0 is for code outside all binaries.
/// Such code keeps its real addresses, which fit because valgrind loads the whole program within that range.
const SPACE_PER_BINARY: u64 = 1 << 40;
/// The path that callgrind gives for code outside all binaries.
const NO_BINARY: &[u8] = b"???";

struct HeldBinary {
    module: Module,
    contents: Contents,
}

/// Clones share the binaries. One clone is the recorder's `Locator`.
#[derive(Clone)]
pub struct Binaries {
    /// A binary's index decides its place in the address space.
    held: Rc<RefCell<Vec<HeldBinary>>>,
    /// Indexes into `held`. The key includes the exec, because the file at a path can be replaced between two execs.
    by_exec: HashMap<(Exec, PathBuf), usize>,
    newest_by_path: HashMap<PathBuf, usize>,
    started: SystemTime,
}

/// Where one binary is in the made-up address space.
pub struct Placement {
    /// What to add to callgrind's addresses.
    pub base: u64,
    pub maps: Vec<Map>,
}

impl Placement {
    pub fn is_outside_binaries(&self) -> bool {
        self.base == 0
    }
}

impl Binaries {
    pub fn new() -> Self {
        let (by_exec, newest_by_path) = Default::default();
        Self { held: Rc::default(), by_exec, newest_by_path, started: SystemTime::now() }
    }

    /// Opens the binary, unless it is held already. Returns its index.
    pub fn hold(&mut self, exec: Exec, path: &Path) -> usize {
        *self.by_exec.entry((exec, path.into())).or_insert_with(|| {
            let mut held = self.held.borrow_mut();
            let binary = HeldBinary::open(path);
            match self.newest_by_path.get(path) {
                Some(&index) if held[index].module == binary.module => index,
                _ => {
                    held.push(binary);
                    self.newest_by_path.insert(path.into(), held.len() - 1);
                    held.len() - 1
                }
            }
        })
    }

    pub fn place(&mut self, exec: Exec, path: &[u8]) -> Placement {
        let map = |start, length, offset, path: &[u8], identity| Map {
            start,
            length,
            offset,
            path: path.into(),
            identity,
            executable: true,
            in_kernel: false,
        };
        if path == NO_BINARY {
            return Placement {
                base: 0,
                maps: vec![map(0, SPACE_PER_BINARY, 0, b"//anon", FileIdentity::Unknown)],
            };
        }
        let index = self.hold(exec, OsStr::from_bytes(path).as_ref());
        let base = (index as u64 + 1) * SPACE_PER_BINARY;
        // The recorder uses the identity only to tell files apart. The "inode" is the index, which `locate` reads back.
        let identity = FileIdentity::Inode { device: (0, 0), inode: index as u64 };
        let mut code = self.held.borrow()[index].module.code.clone();
        if code.is_empty() {
            code.push(CodeRange { offset: FileOffset(0), size: SPACE_PER_BINARY, address: 0 });
        }
        let map_of = |range: &CodeRange| {
            map(base.wrapping_add(range.address), range.size, range.offset.0, path, identity.clone())
        };
        Placement { base, maps: code.iter().map(map_of).collect() }
    }
}

impl HeldBinary {
    fn open(path: &Path) -> Self {
        let module = Module::new(ModuleKind::File, path.as_os_str().as_bytes());
        if let Ok(file) = BinaryFile::open(path) {
            let version = file.version;
            let contents = Contents::File(file);
            if let Some(elf) = ElfIdentity::of(&contents) {
                return Self { module: elf.add_to_module(module, Some(version)), contents };
            }
        }
        Self { module, contents: Contents::Unavailable(NameProblem::Deleted) }
    }
}

impl Locator for Binaries {
    fn locate(&mut self, _: Thread, map: &Map, _: Timestamp, module: Module) -> Located {
        let FileIdentity::Inode { inode: index, .. } = map.identity else {
            return Located::unavailable(module, NameProblem::Missing);
        };
        let HeldBinary { module, contents } = &self.held.borrow()[index as usize];
        Located { module: module.clone(), contents: contents.clone(), root: None }
    }

    fn perf_map(&mut self, thread: Thread) -> Option<PerfMapPath> {
        let path = format!("/tmp/perf-{}.map", thread.pid.0).into();
        Some(PerfMapPath { path, _root: None, owner: system::effective_user(), not_before: self.started })
    }
}
