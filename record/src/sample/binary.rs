//! Each distinct piece of code that was mapped, however many processes map it.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::ops::Range;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use foldhash::HashMap;
use precord_format::{
    Contents, FileOffset, FrameKind, Module, ModuleId, ModuleKind, NameProblem, SegmentId, StackEnd,
    Timestamp,
};

use super::elf;
use super::jit::{JitWatch, MapPlace};
use crate::kernel::{FileIdentity, Map, Thread};
use crate::unwind::{Architecture, Callees, Calls, Functions, Rule, Tables};

pub struct Located {
    pub module: Module,
    pub contents: Contents,
    pub root: Option<Arc<File>>,
}

impl Located {
    pub fn unavailable(module: Module, problem: NameProblem) -> Self {
        Self { module, contents: Contents::Unavailable(problem), root: None }
    }
}

/// The way to the recorded machine's files: through /proc while it runs, or by build id afterwards.
pub trait Locator {
    /// Finds a mapped file, the vdso, the kernel or a kernel module. `module` holds what the record said.
    fn locate(&mut self, thread: Thread, map: &Map, module: Module) -> Located;

    fn perf_map(&mut self, thread: Thread) -> Option<MapPlace>;

    /// A runtime announces its jitdump by mapping it.
    fn jitdump(&mut self, thread: Thread, map: &Map) -> Option<Arc<File>>;

    /// Whether a file that was not found may be, through another process.
    fn is_worth_retrying(&self) -> bool {
        true
    }

    /// Whether the file that was located for an inode has been overwritten since.
    fn is_outdated(&mut self, _located: &Located) -> bool {
        false
    }

    /// What a process has mapped now, for when records are missing.
    fn current_maps(&mut self, _thread: Thread) -> Option<Vec<Map>> {
        None
    }

    fn current_name(&mut self, _thread: Thread) -> Option<Vec<u8>> {
        None
    }

    fn is_busy(&self, _thread: Thread) -> bool {
        false
    }

    fn current_memory(&self, _thread: Thread) -> Option<File> {
        None
    }
}

pub struct Binary {
    pub located: Located,
    /// Its id in the segment that last used it.
    pub id: Cell<Option<(SegmentId, ModuleId)>>,
    pub jit: Option<RefCell<JitWatch>>,
    after_calls: RefCell<HashMap<FileOffset, bool>>,
    /// Only precise samples ask.
    calls: RefCell<Calls>,
    /// Loaded when a stack first passes through it. `None` if it cannot be read.
    tables: OnceCell<Option<RefCell<Tables>>>,
}

impl Binary {
    pub fn new(located: Located) -> Rc<Self> {
        Self::with_jit(located, None)
    }

    fn with_jit(located: Located, jit: Option<JitWatch>) -> Rc<Self> {
        let (id, after_calls, calls, tables) = Default::default();
        Rc::new(Self { located, id, jit: jit.map(RefCell::new), after_calls, calls, tables })
    }

    /// What the names are to be read from.
    pub fn contents(&self) -> Contents {
        self.jit
            .as_ref()
            .map_or_else(|| self.located.contents.clone(), |jit| Contents::Jit(jit.borrow().files.clone()))
    }

    pub fn module(&self) -> &Module {
        &self.located.module
    }

    /// Only x86-64 asks. A call is `e8` and a distance, or `ff` with /2 and an operand of some length.
    pub fn follows_a_call(&self, offset: FileOffset) -> bool {
        *self.after_calls.borrow_mut().entry(offset).or_insert_with(|| {
            let code = elf::bytes_at(&self.located.contents, FileOffset(offset.0.wrapping_sub(7)));
            let is_indirect = |length: usize| code[7 - length] == 0xff && code[8 - length] & 0x38 == 0x10;
            code.len() >= 7 && (code[2] == 0xe8 || [2, 3, 4, 6, 7].into_iter().any(is_indirect))
        })
    }

    fn tables(&self, architecture: &'static Architecture) -> Option<&RefCell<Tables>> {
        let sections = || elf::unwind_sections(&self.located.contents);
        self.tables.get_or_init(|| Some(RefCell::new(Tables::new(architecture, sections()?)))).as_ref()
    }

    pub fn function_around(
        &self,
        architecture: &'static Architecture,
        offset: FileOffset,
    ) -> Option<Range<u64>> {
        let read = |offset| elf::bytes_at(&self.located.contents, offset);
        self.tables(architecture)?.borrow().function_around(offset, &read)
    }

    /// Where the call before a return address can lead. `None` if the code cannot be read.
    pub fn callees(
        &self,
        architecture: &'static Architecture,
        after_call: FileOffset,
    ) -> Option<Rc<Callees>> {
        struct Code<'a>(&'a Binary, &'static Architecture);
        impl Functions for Code<'_> {
            fn bytes_at(&self, offset: FileOffset) -> Vec<u8> {
                elf::bytes_at(&self.0.located.contents, offset)
            }

            fn function_around(&self, offset: FileOffset) -> Option<Range<u64>> {
                self.0.function_around(self.1, offset)
            }
        }
        self.tables(architecture)?;
        Some(self.calls.borrow_mut().before(&Code(self, architecture), after_call))
    }

    pub fn rule(&self, architecture: &'static Architecture, offset: FileOffset, kind: FrameKind) -> Rc<Rule> {
        let contents = &self.located.contents;
        match self.tables(architecture) {
            Some(tables) => tables.borrow_mut().rule(offset, kind, |offset| elf::bytes_at(contents, offset)),
            None if self.module().kind == ModuleKind::Jit => {
                Rc::new(Rule::TryFramePointer(StackEnd::NoUnwindInfo))
            }
            // Its tables may say that it keeps no frame pointer, so following one could skip frames.
            None => Rc::new(Rule::End(StackEnd::BinaryUnreadable)),
        }
    }
}

pub struct Binaries {
    pub locator: Box<dyn Locator>,
    known: HashMap<(Vec<u8>, u64, FileIdentity), Rc<Binary>>,
    /// Each holds a file open, so those that nothing uses are dropped when there are this many.
    sweep_at: usize,
    jits: Vec<Weak<Binary>>,
}

const FEWEST_TO_SWEEP: usize = 256;

impl Binaries {
    pub fn new(locator: Box<dyn Locator>) -> Self {
        Self { locator, known: HashMap::default(), sweep_at: FEWEST_TO_SWEEP, jits: Vec::new() }
    }

    /// `None` for memory that no binary backs.
    pub fn for_map(&mut self, thread: Thread, map: &Map) -> Option<Rc<Binary>> {
        let module = module_of(map)?;
        // Processes of another word size have another vdso, and only they have it this low.
        let place =
            if module.kind == ModuleKind::Vdso { u64::from(map.start < 1 << 32) } else { module.base };
        let key = (module.path.clone(), place, map.identity.clone());
        if let Some(binary) = self.known.get(&key) {
            let is_missing = matches!(binary.located.contents, Contents::Unavailable(_))
                && self.locator.is_worth_retrying();
            let has_build_id = matches!(map.identity, FileIdentity::BuildId(_));
            if !is_missing && (has_build_id || !self.locator.is_outdated(&binary.located)) {
                return Some(binary.clone()).filter(|binary| binary.module().kind != ModuleKind::Jit);
            }
        }
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, binary| Rc::strong_count(binary) > 1);
            self.sweep_at = FEWEST_TO_SWEEP.max(2 * self.known.len());
        }
        let located = self.locator.locate(thread, map, module);
        let is_same = |old: &&Rc<Binary>| {
            matches!(located.contents, Contents::Unavailable(_)) && *old.module() == located.module
        };
        let binary = self.known.get(&key).filter(is_same).cloned().unwrap_or_else(|| Binary::new(located));
        self.known.insert(key, binary.clone());
        Some(binary).filter(|binary| binary.module().kind != ModuleKind::Jit)
    }

    pub fn jit(&mut self, thread: Thread, since: Timestamp) -> Rc<Binary> {
        let module = Module { owner: Some((thread.pid, since)), ..Module::new(ModuleKind::Jit, "[jit]") };
        let (located, jit) = (
            Located::unavailable(module, NameProblem::NoJitMap),
            JitWatch::new(self.locator.perf_map(thread)),
        );
        let binary = Binary::with_jit(located, Some(jit));
        self.jits.push(Rc::downgrade(&binary));
        binary
    }

    pub fn each_jit(&mut self, mut visit: impl FnMut(&mut JitWatch)) {
        self.jits.retain(|binary| {
            binary
                .upgrade()
                .is_some_and(|binary| binary.jit.as_ref().map(|jit| visit(&mut jit.borrow_mut())).is_some())
        });
    }
}

fn module_of(map: &Map) -> Option<Module> {
    let path = map.path.strip_suffix(b" (deleted)").unwrap_or(&map.path);
    const ANONYMOUS: [&[u8]; 5] = [b"//anon", b"/dev/zero", b"/anon_hugepage", b"/SYSV", b"["];
    let mut module = match path {
        // perf makes this one up, with the address of `_text` as its offset.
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
