//! A `Binary` is one mapped file or other module, shared by all processes that map it.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use precord_elf::{Contents, NameRequest};
use precord_format::{
    FileOffset, FrameKind, Module, ModuleId, ModuleKind, NameProblem, SegmentId, StackEnd, Timestamp,
};

use super::elf;
use super::jit::JitFinder;
use super::python::KnownBuild;
use crate::unwind::{Architecture, Callees, Calls, FrameSize, Functions, Rule, Tables};

/// What a `Locator` found for a mapping.
pub struct Located {
    pub module: Module,
    pub contents: Contents,
    /// The process's root directory, if it is not the recorder's own.
    pub root: Option<Arc<File>>,
}

impl Located {
    pub fn unavailable(module: Module, problem: NameProblem) -> Self {
        Self { module, contents: Contents::Unavailable(problem), root: None }
    }
}

/// A token: the binary counts as in use while a clone of the token exists. Each mapped region holds one.
#[derive(Clone, Default)]
pub struct Usage(Rc<()>);

pub struct Binary {
    module: Module,
    /// `contents` and `root` hold files open. Both are dropped on close, while the caches below stay.
    contents: RefCell<Contents>,
    root: RefCell<Option<Arc<File>>>,
    usage: Usage,
    /// The binary's id in the segment that last used it.
    pub id: Cell<Option<(SegmentId, ModuleId)>>,
    /// Set for code that no ELF file describes. Its runtime may list names for it.
    pub jit: Option<RefCell<JitFinder>>,
    /// Set once it is known whether the binary holds a Python interpreter.
    pub python: OnceCell<Option<KnownBuild>>,
    /// Cached answers of `follows_a_call`.
    after_calls: RefCell<HashMap<FileOffset, bool>>,
    /// Cached answers of `callees` and `frame_size`, which most recordings never need.
    calls: RefCell<Calls>,
    /// The unwind tables, loaded when a stack first passes through the binary.
    tables: OnceCell<RefCell<Tables>>,
    /// The tables could not be loaded from the present contents.
    is_unreadable: Cell<bool>,
    was_closed: Cell<bool>,
}

/// A binary, as `Calls` reads it.
struct Code<'a> {
    binary: &'a Binary,
    architecture: &'static Architecture,
}

impl Functions for Code<'_> {
    fn bytes_at(&self, offset: FileOffset) -> Vec<u8> {
        self.binary.bytes_at(offset)
    }

    fn function_around(&self, offset: FileOffset) -> Option<Range<u64>> {
        self.binary.function_around(self.architecture, offset)
    }
}

impl Binary {
    pub fn new(located: Located) -> Rc<Self> {
        Self::with_jit(located, None)
    }

    pub fn with_jit(located: Located, jit: Option<JitFinder>) -> Rc<Self> {
        Rc::new(Self {
            module: located.module,
            contents: RefCell::new(located.contents),
            root: RefCell::new(located.root),
            usage: Usage::default(),
            id: Cell::new(None),
            jit: jit.map(RefCell::new),
            python: OnceCell::new(),
            after_calls: RefCell::default(),
            calls: RefCell::default(),
            tables: OnceCell::new(),
            is_unreadable: Cell::new(false),
            was_closed: Cell::new(false),
        })
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    pub fn usage(&self) -> Usage {
        self.usage.clone()
    }

    pub fn is_in_use(&self) -> bool {
        Rc::strong_count(&self.usage.0) > 1
    }

    /// What the names are to be read from.
    pub fn contents(&self) -> Contents {
        match (&self.jit, &*self.contents.borrow()) {
            (Some(jit), Contents::Unavailable(problem)) => Contents::Jit(jit.borrow().code(*problem)),
            (Some(jit), _) => Contents::Jit(jit.borrow().code(NameProblem::NoJitMap)),
            (None, contents) => contents.clone(),
        }
    }

    /// See `JitFinder::inherit_from`.
    pub fn inherit_names_from(&self, parent: &Rc<Self>, until: Timestamp) {
        if let Some(jit) = &self.jit {
            jit.borrow_mut().inherit_from(parent, until);
        }
    }

    /// Whether the code is known to have no unwind tables.
    fn is_without_tables(&self) -> bool {
        self.module.kind == ModuleKind::Jit
            || matches!(*self.contents.borrow(), Contents::Unavailable(NameProblem::NotElf))
    }

    /// The size of its copy in memory, if it has one.
    pub fn image_bytes(&self) -> usize {
        if let Contents::Image(image) = &*self.contents.borrow() { image.len() } else { 0 }
    }

    pub fn root(&self) -> Option<Arc<File>> {
        self.root.borrow().clone()
    }

    pub fn is_in_container(&self) -> bool {
        self.root.borrow().is_some()
    }

    /// Replaces the contents. The new contents must hold the same code, because the caches are kept.
    pub fn set_contents(&self, contents: Contents) {
        self.contents.replace(contents);
        self.is_unreadable.set(false);
    }

    pub fn reopen(&self, located: Located) {
        self.set_contents(located.contents);
        self.root.replace(located.root);
    }

    /// Closes the binary's files. Pending name requests keep their own handles until they are answered.
    pub fn close(&self) {
        self.contents.replace(Contents::Unsought);
        self.root.replace(None);
        self.was_closed.set(true);
        if let Some(jit) = &self.jit {
            jit.replace(JitFinder::default());
        }
    }

    /// Whether the binary has been closed before and is mapped again, as a build's compiler is.
    pub fn was_closed_and_mapped_again(&self) -> bool {
        self.was_closed.get()
    }

    pub fn request(&self, id: ModuleId, offsets: Vec<FileOffset>) -> NameRequest {
        let root = self.root();
        NameRequest { id, module: self.module.clone(), contents: self.contents(), root, offsets }
    }

    /// `None` if the file has been overwritten, so that what was read may be of another build.
    pub fn read<T>(&self, read: impl FnOnce(&Contents) -> Option<T>) -> Option<T> {
        let contents = self.contents.borrow();
        read(&contents).filter(|_| contents.still_match_build(self.module.build_id.as_ref()))
    }

    pub fn bytes_at(&self, offset: FileOffset) -> Vec<u8> {
        self.read(|contents| Some(contents.bytes_at(offset))).unwrap_or_default()
    }

    /// Whether an x86-64 call instruction ends at `offset`. A direct call is `e8` and a 4-byte displacement. An
    /// indirect call is `ff` and a ModRM byte whose reg field is 2, and is at most 7 bytes long.
    pub fn follows_a_call(&self, offset: FileOffset) -> bool {
        *self.after_calls.borrow_mut().entry(offset).or_insert_with(|| {
            let code = self.bytes_at(FileOffset(offset.0.wrapping_sub(7)));
            let is_indirect = |length: usize| code[7 - length] == 0xff && code[8 - length] & 0x38 == 0x10;
            code.len() >= 7 && (code[2] == 0xe8 || [2, 3, 4, 6, 7].into_iter().any(is_indirect))
        })
    }

    fn tables(&self, architecture: &'static Architecture) -> Option<&RefCell<Tables>> {
        if self.tables.get().is_none() && !self.is_unreadable.get() {
            match self.read(elf::unwind_sections) {
                Some(sections) => _ = self.tables.set(RefCell::new(Tables::new(architecture, sections))),
                None => self.is_unreadable.set(true),
            }
        }
        self.tables.get()
    }

    pub fn function_around(
        &self,
        architecture: &'static Architecture,
        offset: FileOffset,
    ) -> Option<Range<u64>> {
        let read = |offset| self.bytes_at(offset);
        self.tables(architecture)?.borrow().function_around(offset, &read)
    }

    /// See `Tables::row_around`.
    pub fn row_around(&self, offset: FileOffset) -> Option<Range<u64>> {
        self.tables.get()?.borrow().row_around(offset)
    }

    /// Where the call before a return address can lead. `None` if the code cannot be read.
    pub fn callees(
        &self,
        architecture: &'static Architecture,
        after_call: FileOffset,
    ) -> Option<Rc<Callees>> {
        self.tables(architecture)?;
        Some(self.calls.borrow_mut().before(&Code { binary: self, architecture }, after_call))
    }

    pub fn frame_size(&self, architecture: &'static Architecture, next: FileOffset) -> Option<FrameSize> {
        self.calls.borrow_mut().frame_size(&Code { binary: self, architecture }, next)
    }

    pub fn rule(&self, architecture: &'static Architecture, offset: FileOffset, kind: FrameKind) -> Rc<Rule> {
        match self.tables(architecture) {
            Some(tables) => tables.borrow_mut().rule(offset, kind, |offset| self.bytes_at(offset)),
            None if self.is_without_tables() => Rc::new(Rule::TryFramePointer(StackEnd::NoUnwindInfo)),
            // The unreadable tables might say that the code keeps no frame pointer, so following one could skip frames.
            None => Rc::new(Rule::End(StackEnd::BinaryUnreadable)),
        }
    }
}
