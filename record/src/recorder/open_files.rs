//! The binaries whose files are open.
//!
//! An open file lets us name a binary that is deleted later. It also keeps the file's mount busy and its disk
//! space taken, so it is closed soon after the last process that maps it has gone.

use std::fs::{self, File};
use std::rc::{Rc, Weak};
use std::sync::{self, Arc};

use foldhash::HashMap;
use precord_elf::{BinaryFile, Contents};
use precord_format::{ModuleKind, Pid, Timestamp};
use rustix::process::{Resource, getrlimit};

use super::binary::Binary;
use super::jit::JitFinder;
use super::settings::Share;
use crate::kernel::Map;

/// How long an unused binary stays open if it `was_closed_and_mapped_again`. That bridges the gap between two runs of a
/// compiler.
const GRACE_NS: u64 = 50_000_000;
/// A sampled binary up to this size is copied, so that it keeps its names even if it is overwritten.
const MAX_COPY_BYTES: u64 = 1 << 20;
/// The limit for a recurring binary. It is copied each time that it is opened, which must stay cheap.
const MAX_REPEATED_COPY_BYTES: u64 = 128 << 10;
/// The limit on the bytes of all copies together.
const MAX_TOTAL_COPY_BYTES: u64 = 8 << 20;
const MOST_HANDLES: usize = 16_384;

struct OpenBinary {
    binary: Weak<Binary>,
    /// `None` for JIT code, and for a rebuilt binary.
    origin: Option<Origin>,
    unused_since: Option<Timestamp>,
}

/// How a binary's file was found.
struct Origin {
    /// The file's path and version, without a handle.
    file: BinaryFile,
    /// The process through whose root it was opened, and the record of its mapping there.
    opener: Pid,
    map: Map,
    /// The file has been copied into memory, or will not be.
    is_copy_decided: bool,
    copied_bytes: u64,
}

pub struct OpenFiles {
    /// By the binary's address, which a weak reference keeps from being reused.
    binaries: HashMap<*const Binary, OpenBinary>,
    /// The open handles, for counting. Name requests share them, so a handle may outlast its binary.
    handles: Vec<sync::Weak<File>>,
    most_handles: usize,
}

impl OpenFiles {
    pub fn new(share: Share) -> Self {
        let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
        let taken = fs::read_dir("/dev/fd").map_or(0, Iterator::count);
        // Binaries get half of the free descriptors. The rest are for events, root directories, JIT files and debug
        // files.
        let most_handles = (limit.saturating_sub(taken) / 2 / share.count as usize).min(MOST_HANDLES);
        Self { binaries: HashMap::default(), handles: Vec::new(), most_handles }
    }

    /// Starts to track a binary. Does nothing unless it is a file, or has been rebuilt from one.
    pub fn add_file(&mut self, binary: &Rc<Binary>, opener: Pid, map: &Map) {
        let file = match binary.contents() {
            Contents::File(file) => file,
            Contents::Image(_) if binary.module().kind == ModuleKind::File => {
                return self.add_without_file(binary);
            }
            _ => return,
        };
        let by_path = BinaryFile { handle: None, ..file.clone() };
        if let Some(handle) = &file.handle
            && !self.admit(handle)
        {
            binary.set_contents(Contents::File(by_path.clone()));
        }
        let origin =
            Origin { file: by_path, opener, map: map.clone(), is_copy_decided: false, copied_bytes: 0 };
        self.add(binary, Some(origin));
    }

    pub fn add_without_file(&mut self, binary: &Rc<Binary>) {
        self.add(binary, None);
    }

    fn add(&mut self, binary: &Rc<Binary>, origin: Option<Origin>) {
        let open = OpenBinary { binary: Rc::downgrade(binary), origin, unused_since: None };
        self.binaries.insert(Rc::as_ptr(binary), open);
    }

    /// Counts the handle if there is room to keep it open, and returns whether there was.
    fn admit(&mut self, handle: &Arc<File>) -> bool {
        if self.handles.len() >= self.most_handles {
            self.handles.retain(|handle| handle.strong_count() > 0);
        }
        let has_room = self.handles.len() < self.most_handles;
        if has_room {
            self.handles.push(Arc::downgrade(handle));
        }
        has_room
    }

    pub fn forget_dropped_binaries(&mut self) {
        self.binaries.retain(|_, open| open.binary.strong_count() > 0);
    }

    /// Whether the binary is open, and its file has not been written to since it was opened.
    pub fn is_current(&self, binary: &Binary) -> bool {
        let open = self.binaries.get(&std::ptr::from_ref(binary));
        let Some(Origin { file, .. }) = open.and_then(|open| open.origin.as_ref()) else { return false };
        match binary.contents() {
            Contents::File(open) => open.is_unchanged(),
            _ => file.is_unchanged(),
        }
    }

    pub fn for_each_jit_finder(&mut self, mut visit: impl FnMut(&mut JitFinder)) {
        self.forget_dropped_binaries();
        let jits = self.binaries.values().filter(|open| open.origin.is_none());
        for binary in jits.filter_map(|open| open.binary.upgrade()) {
            if let Some(jit) = &binary.jit {
                visit(&mut jit.borrow_mut());
            }
        }
    }

    /// Copies small sampled binaries into memory. `cp new app` can overwrite `app` within a millisecond of its exit,
    /// before the exit record is handled.
    pub fn copy_small_files(&mut self) {
        let origins = self.binaries.values().filter_map(|open| open.origin.as_ref());
        let mut room = MAX_TOTAL_COPY_BYTES.saturating_sub(origins.map(|origin| origin.copied_bytes).sum());
        for open in self.binaries.values_mut() {
            let Some(origin) = open.origin.as_mut().filter(|origin| !origin.is_copy_decided) else {
                continue;
            };
            let Some(binary) = open.binary.upgrade().filter(|binary| binary.id.get().is_some()) else {
                continue;
            };
            origin.is_copy_decided = true;
            let size = origin.file.size();
            let largest =
                if binary.was_closed_and_mapped_again() { MAX_REPEATED_COPY_BYTES } else { MAX_COPY_BYTES };
            if size <= largest.min(room)
                && let Contents::File(file) = binary.contents()
                && let Ok(bytes) = file.read_all()
                && file.is_unchanged()
            {
                binary.set_contents(Contents::Image(bytes.into()));
                origin.copied_bytes = size;
                room -= size;
            }
        }
    }

    /// The binaries that are still in use, but were opened in the container of a process that has gone. Each
    /// comes with the record of its mapping there.
    pub fn binaries_whose_opener_exited(&self, is_running: impl Fn(Pid) -> bool) -> Vec<(Rc<Binary>, Map)> {
        let orphan = |open: &OpenBinary| {
            let (binary, origin) = (open.binary.upgrade()?, open.origin.as_ref()?);
            let is_orphan = binary.is_in_container() && binary.is_in_use() && !is_running(origin.opener);
            is_orphan.then(|| (binary, origin.map.clone()))
        };
        self.binaries.values().filter_map(orphan).collect()
    }

    pub fn set_opener(&mut self, binary: &Rc<Binary>, opener: Pid) {
        if let Some(OpenBinary { origin: Some(origin), .. }) = self.binaries.get_mut(&Rc::as_ptr(binary)) {
            origin.opener = opener;
        }
    }

    /// The binaries that no process uses any more. The caller has them named, and closes them.
    pub fn take_unused(&mut self, now: Timestamp) -> Vec<Rc<Binary>> {
        let mut unused = Vec::new();
        self.binaries.retain(|_, open| {
            let Some(binary) = open.binary.upgrade() else { return false };
            if binary.is_in_use() {
                open.unused_since = None;
                return true;
            }
            let unused_ns = now.0.saturating_sub(open.unused_since.get_or_insert(now).0);
            let is_due = !binary.was_closed_and_mapped_again() || unused_ns >= GRACE_NS;
            if is_due {
                unused.push(binary);
            }
            !is_due
        });
        unused
    }
}
