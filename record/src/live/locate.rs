//! Opens what a running process has mapped, even if it is in a container or has been deleted.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use precord_format::{Contents, Module, ModuleKind, NameProblem};

use crate::kernel::{FileIdentity, Map, Thread};
use crate::sample::{ElfIdentity, Located, Locator, MapPlace, identify, open_regular};
use crate::sys::system;
use crate::target::procfs;

/// An open root keeps its container's file system mounted.
const REMEMBERED_ROOTS: usize = 16;

#[derive(Default)]
pub struct ProcLocator {
    /// (mount namespace, directory's identity, directory), newest last. A process that is gone before we
    /// look was probably in the same container as an earlier one.
    roots: Vec<(PathBuf, (u64, u64), Arc<File>)>,
}

impl ProcLocator {
    /// `None` if it is ours, or the process is gone.
    fn root_of(&mut self, thread: Thread) -> Option<Arc<File>> {
        let place = |task: &str| {
            let root = fs::metadata(format!("/proc/{task}/root")).ok()?;
            Some((fs::read_link(format!("/proc/{task}/ns/mnt")).ok()?, (root.dev(), root.ino())))
        };
        let task = thread.tid.0.to_string();
        let (namespace, directory) = place(&task).filter(|theirs| Some(theirs) != place("self").as_ref())?;
        if let Some((.., root)) =
            self.roots.iter().find(|known| (&known.0, known.1) == (&namespace, directory))
        {
            return Some(root.clone());
        }
        let root = Arc::new(File::open(format!("/proc/{task}/root")).ok()?);
        self.roots.drain(..self.roots.len().saturating_sub(REMEMBERED_ROOTS - 1));
        self.roots.push((namespace, directory, root.clone()));
        Some(root)
    }

    fn locate_file(&mut self, thread: Thread, map: &Map, mut module: Module) -> Located {
        let root = self.root_of(thread);
        let path = Path::new(OsStr::from_bytes(&module.path));
        let under = |root: &Arc<File>| (under(root, path), Some(root.clone()));
        let task = PathBuf::from(format!("/proc/{}", thread.tid.0));
        let mut candidates: Vec<_> = root.iter().map(under).collect();
        candidates.push((path.into(), root.clone()));
        // These two reach deleted files. Only root may follow the first.
        candidates.push((
            task.join(format!("map_files/{:x}-{:x}", map.start, map.start.saturating_add(map.length))),
            root.clone(),
        ));
        candidates.push((task.join("exe"), root.clone()));
        candidates.extend(self.roots.iter().rev().map(|(.., root)| under(root)));

        let mut problem =
            if map.path.ends_with(b" (deleted)") { NameProblem::Deleted } else { NameProblem::Missing };
        for (index, (candidate, root)) in candidates.into_iter().enumerate() {
            let (file, metadata) = match open_regular(&candidate) {
                Ok(opened) => opened,
                Err(error) if index == 0 && error.kind() == std::io::ErrorKind::PermissionDenied => {
                    problem = NameProblem::Unreadable;
                    continue;
                }
                Err(_) => continue,
            };
            let contents = Contents::File(Arc::new(file));
            let elf = identify(&contents);
            let is_it = match (&map.identity, &elf) {
                // The kernel passes on no more than 20 bytes of an id.
                (FileIdentity::BuildId(wanted), Some(ElfIdentity { build_id: Some(found), .. })) => {
                    found.0.starts_with(&wanted.0)
                }
                // Not the device: btrfs and overlayfs report one here and another to stat.
                (FileIdentity::Inode { inode, .. }, _) => metadata.ino() == *inode,
                _ => false,
            };
            match elf {
                Some(ElfIdentity { build_id, code }) if is_it => {
                    let modified = metadata.mtime().try_into().ok();
                    return Located { module: Module { build_id, code, modified, ..module }, contents, root };
                }
                // Some runtimes map their generated code from a file.
                None if is_it => {
                    return Located::unavailable(
                        Module { kind: ModuleKind::Jit, ..module },
                        NameProblem::NoJitMap,
                    );
                }
                _ if index == 0 && problem == NameProblem::Missing => problem = NameProblem::Changed,
                _ => {}
            }
        }
        if module.path.starts_with(b"/memfd:") && module.build_id.is_none() {
            module.kind = ModuleKind::Jit;
        }
        Located::unavailable(module, problem)
    }
}

fn under(root: &File, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/self/fd/{}", root.as_raw_fd())).join(path.strip_prefix("/").unwrap_or(path))
}

impl Locator for ProcLocator {
    fn locate(&mut self, thread: Thread, map: &Map, module: Module) -> Located {
        match module.kind {
            ModuleKind::File => self.locate_file(thread, map, module),
            ModuleKind::Vdso => {
                let of_32_bit_process = || {
                    let mut image = vec![0; map.length.min(1 << 20) as usize];
                    let memory = self.current_memory(thread)?;
                    std::os::unix::fs::FileExt::read_exact_at(&memory, &mut image, map.start)
                        .ok()
                        .map(|()| image)
                };
                let image = if map.start < 1 << 32 { of_32_bit_process() } else { system::vdso_image() };
                let contents = image.map_or(Contents::Unavailable(NameProblem::Missing), |image| {
                    Contents::Image(image.into())
                });
                match identify(&contents) {
                    Some(ElfIdentity { build_id, code }) => {
                        Located { module: Module { build_id, code, ..module }, contents, root: None }
                    }
                    None => Located::unavailable(module, NameProblem::Missing),
                }
            }
            _ => Located { module, contents: Contents::RunningKernel, root: None },
        }
    }

    fn perf_map(&mut self, thread: Thread) -> Option<MapPlace> {
        let root = self.root_of(thread);
        let last_word = |field| {
            procfs::status_field(thread.pid.0, field)?.split_whitespace().next_back()?.parse::<u32>().ok()
        };
        // The runtime names the file after the pid that it sees, and creates it under its file-system uid.
        let name = format!("/tmp/perf-{}.map", last_word("NStgid").unwrap_or(thread.pid.0));
        let path = root.as_ref().map_or(PathBuf::from(&name), |root| under(root, name.as_ref()));
        let age = procfs::age(thread.pid).unwrap_or_default() + Duration::from_secs(1);
        Some(MapPlace {
            path,
            _root: root,
            owner: last_word("Uid").unwrap_or_else(system::effective_user),
            not_before: SystemTime::now().checked_sub(age)?,
        })
    }

    fn jitdump(&mut self, thread: Thread, map: &Map) -> Option<Arc<File>> {
        let path = Path::new(OsStr::from_bytes(&map.path));
        let candidates = self.root_of(thread).map(|root| under(&root, path)).into_iter().chain([path.into()]);
        let is_it = |metadata: &Metadata| matches!(map.identity, FileIdentity::Inode { inode, .. } if inode == metadata.ino());
        candidates
            .filter_map(|path| open_regular(&path).ok())
            .find(|(_, metadata)| is_it(metadata))
            .map(|(file, _)| Arc::new(file))
    }

    fn is_outdated(&mut self, located: &Located) -> bool {
        let is_other_build = || {
            located.module.build_id.is_some()
                && identify(&located.contents).and_then(|elf| elf.build_id) != located.module.build_id
        };
        match &located.contents {
            Contents::File(file) => {
                file.metadata().is_ok_and(|now| now.mtime().try_into().ok() != located.module.modified)
                    || is_other_build()
            }
            _ => false,
        }
    }

    fn current_maps(&mut self, thread: Thread) -> Option<Vec<Map>> {
        procfs::executable_maps(thread.tid)
    }

    fn current_name(&mut self, thread: Thread) -> Option<Vec<u8>> {
        procfs::name(thread.tid)
    }

    fn is_busy(&self, thread: Thread) -> bool {
        procfs::state(thread.tid) == Some('R')
    }

    fn current_memory(&self, thread: Thread) -> Option<File> {
        File::open(format!("/proc/{}/mem", thread.tid.0)).ok()
    }
}
