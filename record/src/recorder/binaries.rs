//! Finds the `Binary` for a mapping record, and caches it.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use precord_elf::{Contents, ElfIdentity, MOST_BYTES_BEFORE_CODE, member_with_code_at};
use precord_format::{Module, ModuleKind, NameProblem, Timestamp};

use super::binary::{Binary, Located};
use super::jit::JitFinder;
use super::locator::Locator;
use super::open_files::OpenFiles;
use super::settings::Share;
use crate::kernel::{FileIdentity, Map, Thread};

#[derive(PartialEq, Eq, Hash)]
struct Key {
    path: Vec<u8>,
    /// Tells apart the modules that have no file, and the members of an archive.
    base: u64,
    identity: FileIdentity,
}

/// Where the code in a mapping comes from.
pub enum Backing {
    Binary(Rc<Binary>),
    /// The process has written it into anonymous memory or a memfd.
    Generated,
    /// A file that is not an ELF file, or is gone and may not have been one.
    OtherFile(Box<Located>),
}

pub struct Binaries {
    pub locator: Box<dyn Locator>,
    pub open: OpenFiles,
    known: HashMap<Key, Rc<Binary>>,
    /// When `known` reaches this size, the binaries that no process or segment refers to are dropped.
    sweep_at: usize,
    /// The memfds that hold generated code. A JIT maps parts of one thousands of times.
    jit_memfds: HashSet<FileIdentity>,
    /// How many bytes of files have been searched for an ELF file in vain.
    searched_in_vain: u64,
}

const MIN_BINARIES_TO_SWEEP: usize = 256;
const MOST_JIT_MEMFDS: usize = 4096;
/// Searching this much takes about a second.
const MOST_BYTES_SEARCHED_IN_VAIN: u64 = 4 << 30;
/// The limit on the memory of all binaries that have been rebuilt and are still in use.
const MOST_IMAGE_BYTES: usize = 1 << 30;

impl Binaries {
    pub fn new(locator: Box<dyn Locator>, share: Share) -> Self {
        Self {
            locator,
            open: OpenFiles::new(share),
            known: HashMap::default(),
            sweep_at: MIN_BINARIES_TO_SWEEP,
            jit_memfds: HashSet::default(),
            searched_in_vain: 0,
        }
    }

    pub fn backing_of(&mut self, thread: Thread, map: &Map, time: Timestamp) -> Backing {
        let is_memfd = map.path.starts_with(b"/memfd:");
        if is_memfd && self.jit_memfds.contains(&map.identity) {
            return Backing::Generated;
        }
        let Some(binary) = self.for_map(thread, map, time) else { return Backing::Generated };
        if let Some(member) = self.member_of(&binary, thread, map, time) {
            return Backing::Binary(member);
        }
        let module = binary.module();
        if module.kind != ModuleKind::File || module.build_id.is_some() || !module.code.is_empty() {
            return Backing::Binary(binary);
        }
        let problem = match binary.contents() {
            Contents::Unavailable(problem) => problem,
            _ => NameProblem::NotElf,
        };
        if is_memfd {
            if self.jit_memfds.len() >= MOST_JIT_MEMFDS {
                self.jit_memfds.clear();
            }
            self.jit_memfds.insert(map.identity.clone());
            Backing::Generated
        } else if problem == NameProblem::NotElf || map.is_deleted() {
            Backing::OtherFile(Box::new(Located::unavailable(module.clone(), problem)))
        } else {
            Backing::Binary(binary)
        }
    }

    /// The ELF file inside `archive` whose code is mapped. The archive may be an ELF file too, with more appended.
    fn member_of(
        &mut self,
        archive: &Binary,
        thread: Thread,
        map: &Map,
        time: Timestamp,
    ) -> Option<Rc<Binary>> {
        let is_past_own_code =
            archive.module().code.iter().all(|code| code.offset.0.saturating_add(code.size) <= map.offset);
        if !is_past_own_code || self.searched_in_vain > MOST_BYTES_SEARCHED_IN_VAIN {
            return None;
        }
        let contents = match archive.contents() {
            // A small program has been copied to memory and closed by now, so its file is opened again.
            Contents::Image(_) if archive.module().kind == ModuleKind::File => {
                self.locator.locate(thread, map, time, module_of(map)?).contents
            }
            contents => contents,
        };
        let Contents::File(file) = contents else { return None };
        let Some(member) = member_with_code_at(&file, map.offset) else {
            self.searched_in_vain += map.offset.min(MOST_BYTES_BEFORE_CODE);
            return None;
        };
        let module = Module { base: member.start, ..Module::new(ModuleKind::File, map.file_path()) };
        let key = Key { path: module.path.clone(), base: member.start, identity: map.identity.clone() };
        let contents = Contents::of_file(member);
        let module = ElfIdentity::of(&contents)?.add_to_module(module, Some(file.version));
        Some(self.add(key, Located { module, contents, root: archive.root() }, thread, map))
    }

    /// The binary for a `Backing::OtherFile`. A runtime may list names for its code among those of `jit`, as .NET does
    /// for its precompiled libraries. `earlier` is the binary that was at the same address.
    pub fn other_file(
        &mut self,
        mut located: Located,
        map: &Map,
        jit: &Rc<Binary>,
        earlier: Option<Rc<Binary>>,
    ) -> Rc<Binary> {
        located.module.base = map.start.wrapping_sub(map.offset);
        located.module.owner = jit.module().owner;
        earlier.filter(|earlier| *earlier.module() == located.module).unwrap_or_else(|| {
            let binary = Binary::with_jit(located, Some(JitFinder::default()));
            binary.inherit_names_from(jit, Timestamp(u64::MAX));
            self.open.add_without_file(&binary);
            binary
        })
    }

    /// `None` for anonymous memory.
    pub fn for_map(&mut self, thread: Thread, map: &Map, time: Timestamp) -> Option<Rc<Binary>> {
        let module = module_of(map)?;
        // A 32-bit process has a different vdso, and only such a process maps the vdso below 4 GiB.
        let base = if module.kind == ModuleKind::Vdso { u64::from(map.start < 1 << 32) } else { module.base };
        let key = Key { path: module.path.clone(), base, identity: map.identity.clone() };
        Some(match self.known.get(&key) {
            Some(binary) if self.is_usable(binary, &map.identity) => binary.clone(),
            _ => {
                let located = self.locator.locate(thread, map, time, module);
                self.add(key, located, thread, map)
            }
        })
    }

    /// Whether the binary can serve another mapping without being located again.
    fn is_usable(&self, binary: &Binary, identity: &FileIdentity) -> bool {
        let is_live = self.locator.current_time().is_some();
        match binary.contents() {
            _ if !is_live => true,
            // A file that was not found before may be reachable through this process.
            Contents::Unavailable(_) => false,
            Contents::Image(_) if matches!(identity, FileIdentity::BuildId(_)) => true,
            _ => binary.module().kind != ModuleKind::File || self.open.is_current(binary),
        }
    }

    fn add(&mut self, key: Key, mut located: Located, thread: Thread, map: &Map) -> Rc<Binary> {
        if let Contents::Image(image) = &located.contents
            && self.known.values().map(|binary| binary.image_bytes()).sum::<usize>() + image.len()
                > MOST_IMAGE_BYTES
        {
            located.contents = Contents::Unavailable(NameProblem::Unreadable);
        }
        let is_missing = |contents: &Contents| matches!(contents, Contents::Unavailable(_));
        let is_same = |old: &&Rc<Binary>| {
            *old.module() == located.module && is_missing(&old.contents()) == is_missing(&located.contents)
        };
        let binary = match self.known.get(&key).filter(is_same) {
            // Reusing the old binary keeps its unwind tables, and its id in the segment.
            Some(old) => {
                old.reopen(located);
                old.clone()
            }
            None => Binary::new(located),
        };
        self.open.add_file(&binary, thread.pid, map);
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, binary| Rc::strong_count(binary) > 1);
            self.sweep_at = MIN_BINARIES_TO_SWEEP.max(2 * self.known.len());
            self.open.forget_dropped_binaries();
        }
        self.known.insert(key, binary.clone());
        binary
    }

    /// Opens a binary again, in the container of a process that has it mapped.
    pub fn reopen_through(&mut self, binary: &Rc<Binary>, thread: Thread, map: &Map, time: Timestamp) {
        if let Some(module) = module_of(map) {
            let located = self.locator.locate(thread, map, time, module);
            let is_same_build =
                located.module.build_id.is_some() && located.module.build_id == binary.module().build_id;
            let is_found = matches!(located.contents, Contents::File(_));
            if is_found && (is_same_build || located.module == *binary.module()) {
                binary.reopen(located);
                return self.open.add_file(binary, thread.pid, map);
            }
        }
        self.open.set_opener(binary, thread.pid);
    }

    /// Roughly the bytes that the binaries take, without their unwind tables.
    pub fn memory(&self) -> usize {
        /// A path is held by the key, the module, the open file and the mapping record.
        const COPIES_OF_PATH: usize = 4;
        self.known.keys().map(|key| size_of::<Binary>() + COPIES_OF_PATH * key.path.len()).sum()
    }

    pub fn jit(&mut self, thread: Thread, since: Timestamp) -> Rc<Binary> {
        let module = Module { owner: Some((thread.pid, since)), ..Module::new(ModuleKind::Jit, "[jit]") };
        let located = Located::unavailable(module, NameProblem::NoJitMap);
        let binary = Binary::with_jit(located, Some(JitFinder::new(self.locator.perf_map(thread))));
        self.open.add_without_file(&binary);
        binary
    }
}

fn module_of(map: &Map) -> Option<Module> {
    let path = map.file_path();
    let mut module = match path {
        // perf synthesizes this mapping, with the address of `_text` as its offset.
        _ if map.in_kernel && path.starts_with(b"[kernel") => {
            Module { base: map.offset, ..Module::new(ModuleKind::Kernel, "[kernel]") }
        }
        _ if map.in_kernel => Module { base: map.start, ..Module::new(ModuleKind::KernelModule, path) },
        b"[vdso]" => Module::new(ModuleKind::Vdso, path),
        _ if map.is_anonymous() => return None,
        _ => Module::new(ModuleKind::File, path),
    };
    if let FileIdentity::BuildId(id) = &map.identity {
        module.build_id = Some(id.clone());
    }
    Some(module)
}
