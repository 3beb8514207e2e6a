//! Finds the binaries of a finished recording, which may be from another machine.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use foldhash::HashMap;
use precord_elf::{BinaryFile, Contents, ElfIdentity, is_same_build, open_regular};
use precord_format::{BuildId, Module, ModuleKind, NameProblem, Timestamp};

use super::header::Header;
use crate::kernel::{FileIdentity, Map, Thread, running};
use crate::recorder::{Located, Locator, PerfMapPath};

/// Opens a file with the module's build id.
pub type FindBinary = Box<dyn Fn(&Module) -> Result<BinaryFile, NameProblem>>;

pub struct ImportLocator {
    find: FindBinary,
    /// By path, from the perf.data's header.
    build_ids: HashMap<Vec<u8>, BuildId>,
    /// Whether the host name and the kernel release match this machine's. `None` where the file does not say.
    is_this_host: Option<bool>,
    is_this_release: Option<bool>,
    /// Whether the recorded kernel is the same build as the running one. Set by `locate_kernel`.
    is_this_kernel: bool,
    /// When the perf.data was last modified.
    written: SystemTime,
    kernels_located: usize,
    running_modules: OnceCell<Vec<Map>>,
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

impl ImportLocator {
    pub fn new(find: FindBinary, header: &Header, written: SystemTime) -> Self {
        let is_ours = |theirs: &str, setting: &str| {
            (!theirs.is_empty()).then(|| {
                fs::read_to_string(format!("/proc/sys/kernel/{setting}"))
                    .is_ok_and(|ours| ours.trim() == theirs)
            })
        };
        let (is_this_host, is_this_release) =
            (is_ours(&header.host, "hostname"), is_ours(&header.kernel, "osrelease"));
        Self {
            find,
            build_ids: header.build_ids.clone(),
            is_this_host,
            is_this_release,
            is_this_kernel: false,
            written,
            kernels_located: 0,
            running_modules: OnceCell::new(),
        }
    }

    /// Opens a file without a known build id. It must have the recorded inode, and be unchanged since the recording.
    fn open_by_inode(&self, path: &Path, identity: &FileIdentity) -> Result<BinaryFile, NameProblem> {
        let FileIdentity::Inode { inode, .. } = *identity else { return Err(NameProblem::NoBuildId) };
        let file = BinaryFile::open(path)
            .ok()
            .filter(|_| self.is_this_host != Some(false))
            .ok_or(NameProblem::NoBuildId)?;
        let metadata = fs::metadata(path).map_err(|_| NameProblem::Changed)?;
        let changed = UNIX_EPOCH
            + std::time::Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        if file.version.inode == inode && changed <= self.written {
            Ok(file)
        } else {
            Err(NameProblem::Changed)
        }
    }

    fn locate_binary(&self, map: &Map, module: Module) -> Located {
        const LARGEST_VDSO: u64 = 1 << 20;
        let file = match module.build_id {
            Some(_) => (self.find)(&module),
            None => self.open_by_inode(path_of(&module.path), &map.identity),
        };
        let version = file.as_ref().ok().map(|file| file.version);
        let contents = match file {
            // The vdso is read into memory, because only an image's bytes are copied into the recording.
            Ok(BinaryFile { handle: Some(handle), .. }) if module.kind == ModuleKind::Vdso => {
                let mut image = Vec::new();
                let _ = handle.take(LARGEST_VDSO).read_to_end(&mut image);
                Contents::Image(image.into())
            }
            Ok(file) => Contents::of_file(file),
            Err(problem) => self.own_vdso(map, &module).unwrap_or(Contents::Unavailable(problem)),
        };
        let is_other_build = |elf: &ElfIdentity| match (&module.build_id, &elf.build_id) {
            (Some(wanted), found) => !found.as_ref().is_some_and(|found| is_same_build(wanted, found)),
            (None, _) => false,
        };
        match (ElfIdentity::of(&contents), contents) {
            // The file has been overwritten since it was found.
            (Some(elf), _) if is_other_build(&elf) => Located::unavailable(module, NameProblem::Changed),
            (Some(elf), contents) => {
                Located { module: elf.add_to_module(module, version), contents, root: None }
            }
            (None, Contents::Unavailable(problem)) => Located::unavailable(module, problem),
            (None, contents) => Located { module, contents, root: None },
        }
    }

    /// This process's vdso, if the mapping is of the same 64-bit vdso.
    fn own_vdso(&self, map: &Map, module: &Module) -> Option<Contents> {
        (module.kind == ModuleKind::Vdso && map.start >= 1 << 32).then_some(())?;
        let contents = Contents::Image(crate::vdso_image()?.into());
        let own = ElfIdentity::of(&contents)?.build_id?;
        module.build_id.as_ref().map_or(self.is_this_kernel, |id| is_same_build(id, &own)).then_some(contents)
    }

    fn locate_kernel(&mut self, map: &Map, mut module: Module) -> Located {
        module.build_id = module.build_id.or_else(|| self.build_ids.get(&b"[kernel.kallsyms]"[..]).cloned());
        // Each kernel mapping costs a read of kallsyms. A real file has one, or a few if it covers guests.
        const MOST_KERNELS: usize = 8;
        self.kernels_located += 1;
        if self.kernels_located > MOST_KERNELS {
            return Located::unavailable(module, NameProblem::OtherKernel);
        }
        // perf appends to the map's name the symbol whose address is the map's offset: `[kernel.kallsyms]_text`.
        let reference_symbol =
            String::from_utf8_lossy(map.path.rsplit(|byte| *byte == b']').next().unwrap_or_default());
        let (ours, running_address) =
            (running::core(), running::symbol_address(&reference_symbol).filter(|address| *address != 0));
        let ends_at_same_address = || {
            let ends = ["_etext", "_edata"].into_iter().filter_map(running::symbol_address);
            ends.into_iter().any(|end| end.abs_diff(map.start.wrapping_add(map.length)) <= 4096)
        };
        self.is_this_kernel = match (&module.build_id, &ours.identity) {
            (Some(theirs), FileIdentity::BuildId(ours)) => is_same_build(theirs, ours),
            _ => {
                running_address == Some(map.offset)
                    && self.is_this_host != Some(false)
                    && self.is_this_release.unwrap_or_else(ends_at_same_address)
            }
        };
        match running_address {
            _ if !self.is_this_kernel => Located::unavailable(module, NameProblem::OtherKernel),
            None => Located::unavailable(Module { base: 0, ..module }, NameProblem::KernelRestricted),
            Some(running_address) => {
                // The base is the running kernel's start, shifted by the difference in KASLR offsets.
                module.base = if map.offset == 0 {
                    0
                } else {
                    map.offset.wrapping_add(ours.start.wrapping_sub(running_address))
                };
                Located { module, contents: Contents::RunningKernel, root: None }
            }
        }
    }

    fn locate_kernel_module(&self, map: &Map, module: Module) -> Located {
        let file_name =
            String::from_utf8_lossy(map.path.rsplit(|byte| *byte == b'/').next().unwrap_or_default());
        let name = format!(
            "[{}]",
            file_name.split(".ko").next().unwrap_or_default().trim_matches(['[', ']']).replace('-', "_")
        );
        let is_loaded_there = || {
            self.running_modules
                .get_or_init(running::modules)
                .iter()
                .any(|ours| ours.start == map.start && ours.path == name.as_bytes())
        };
        match () {
            () if map.path.starts_with(b"[bpf]/") => {
                Located { module, contents: Contents::RunningKernel, root: None }
            }
            () if self.is_this_kernel && is_loaded_there() => Located {
                module: Module { path: name.into(), ..module },
                contents: Contents::RunningKernel,
                root: None,
            },
            () => Located::unavailable(Module { path: name.into(), ..module }, NameProblem::OtherKernel),
        }
    }
}

impl Locator for ImportLocator {
    fn locate(&mut self, _: Thread, map: &Map, _: Timestamp, mut module: Module) -> Located {
        module.build_id = module.build_id.or_else(|| self.build_ids.get(&map.path).cloned());
        match module.kind {
            ModuleKind::Kernel => self.locate_kernel(map, module),
            ModuleKind::KernelModule => self.locate_kernel_module(map, module),
            _ => self.locate_binary(map, module),
        }
    }

    fn perf_map(&mut self, thread: Thread) -> Option<PerfMapPath> {
        let (path, owner) = (
            PathBuf::from(format!("/tmp/perf-{}.map", thread.pid.0)),
            fs::metadata("/proc/self").ok()?.uid(),
        );
        let is_newer_than_recording = fs::metadata(&path)
            .and_then(|metadata| metadata.created())
            .is_ok_and(|created| created > self.written);
        (self.is_this_host != Some(false) && !is_newer_than_recording).then_some(PerfMapPath {
            path,
            _root: None,
            owner,
            not_before: UNIX_EPOCH,
        })
    }

    fn announced_file(&mut self, _: Thread, map: &Map) -> Option<Arc<File>> {
        let file = open_regular(path_of(&map.path)).ok()?;
        let metadata = file.metadata().ok()?;
        matches!(map.identity, FileIdentity::Inode { inode, .. } if inode == metadata.ino())
            .then(|| Arc::new(file))
    }
}
