//! Finds the `Binary` for a mapping record, and caches it.

use std::rc::Rc;

use foldhash::HashMap;
use precord_elf::Contents;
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
    /// Tells apart the modules that have no file.
    base: u64,
    identity: FileIdentity,
}

pub struct Binaries {
    pub locator: Box<dyn Locator>,
    pub open: OpenFiles,
    known: HashMap<Key, Rc<Binary>>,
    /// When `known` reaches this size, the binaries that no process or segment refers to are dropped.
    sweep_at: usize,
}

const MIN_BINARIES_TO_SWEEP: usize = 256;

impl Binaries {
    pub fn new(locator: Box<dyn Locator>, share: Share) -> Self {
        Self {
            locator,
            open: OpenFiles::new(share),
            known: HashMap::default(),
            sweep_at: MIN_BINARIES_TO_SWEEP,
        }
    }

    /// `None` for memory that no binary backs.
    pub fn for_map(&mut self, thread: Thread, map: &Map, time: Timestamp) -> Option<Rc<Binary>> {
        let module = module_of(map)?;
        // A 32-bit process has a different vdso, and only such a process maps the vdso below 4 GiB.
        let base = if module.kind == ModuleKind::Vdso { u64::from(map.start < 1 << 32) } else { module.base };
        let key = Key { path: module.path.clone(), base, identity: map.identity.clone() };
        let binary = match self.known.get(&key) {
            Some(binary) if self.is_usable(binary, &map.identity) => binary.clone(),
            _ => {
                let located = self.locator.locate(thread, map, time, module);
                self.add(key, located, thread, map)
            }
        };
        Some(binary).filter(|binary| binary.module().kind != ModuleKind::Jit)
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

    fn add(&mut self, key: Key, located: Located, thread: Thread, map: &Map) -> Rc<Binary> {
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
        self.open.add_jit(&binary);
        binary
    }
}

fn module_of(map: &Map) -> Option<Module> {
    let path = map.path.strip_suffix(b" (deleted)").unwrap_or(&map.path);
    const ANONYMOUS: [&[u8]; 5] = [b"//anon", b"/dev/zero", b"/anon_hugepage", b"/SYSV", b"["];
    let mut module = match path {
        // perf synthesizes this mapping, with the address of `_text` as its offset.
        _ if map.in_kernel && path.starts_with(b"[kernel") => {
            Module { base: map.offset, ..Module::new(ModuleKind::Kernel, "[kernel]") }
        }
        _ if map.in_kernel => Module { base: map.start, ..Module::new(ModuleKind::KernelModule, path) },
        b"[vdso]" => Module::new(ModuleKind::Vdso, path),
        _ if path.is_empty() || ANONYMOUS.iter().any(|prefix| path.starts_with(prefix)) => return None,
        _ => Module::new(ModuleKind::File, path),
    };
    if let FileIdentity::BuildId(id) = &map.identity {
        module.build_id = Some(id.clone());
    }
    Some(module)
}
