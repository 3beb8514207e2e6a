//! Opens what a running process has mapped, even if it is in a container or has been deleted.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use precord_elf::{BinaryFile, Contents, ElfIdentity, FileVersion, open_regular};
use precord_format::{Module, ModuleKind, NameProblem, Tid, Timestamp};

use super::deleted;
use super::waits::why_forbidden;
use crate::kernel::{FileIdentity, Map, Thread};
use crate::recorder::{Located, Locator, PerfMapPath};
use crate::sys::{memory, system};
use crate::target::procfs;
use crate::unwind::UserPosition;

/// How many recently seen container root directories to search for a file. A process that has exited no longer shows
/// its root, but probably ran in one of these.
const MOST_RECENT_ROOTS_TO_SEARCH: usize = 16;

#[derive(PartialEq)]
struct RootId {
    mount_namespace: PathBuf,
    device: u64,
    inode: u64,
}

#[derive(Default)]
pub struct ProcLocator {
    /// The root directories of other containers, newest last. An open root keeps its container's file systems mounted,
    /// so these references are weak: a root stays open only while a binary under it is open.
    roots: Vec<(RootId, Weak<File>)>,
}

impl ProcLocator {
    /// The thread's root directory. `None` if that is the same as the recorder's, or the process is gone.
    fn root_of(&mut self, thread: Thread) -> Option<Arc<File>> {
        let id_of = |task: &str| {
            let root = fs::metadata(format!("/proc/{task}/root")).ok()?;
            let mount_namespace = fs::read_link(format!("/proc/{task}/ns/mnt")).ok()?;
            Some(RootId { mount_namespace, device: root.dev(), inode: root.ino() })
        };
        let task = thread.tid.0.to_string();
        let id = id_of(&task).filter(|theirs| Some(theirs) != id_of("self").as_ref())?;
        self.roots.retain(|(_, root)| root.strong_count() > 0);
        let known = self.roots.iter().find(|(known, _)| *known == id);
        if let Some(root) = known.and_then(|(_, root)| root.upgrade()) {
            return Some(root);
        }
        let root = Arc::new(File::open(format!("/proc/{task}/root")).ok()?);
        self.roots.push((id, Arc::downgrade(&root)));
        Some(root)
    }

    fn locate_file(&mut self, thread: Thread, map: &Map, time: Timestamp, module: Module) -> Located {
        let root = self.root_of(thread);
        let path = Path::new(OsStr::from_bytes(&module.path));
        let candidate_in = |root: &Arc<File>| (path_inside(root, path), Some(root.clone()));
        let task = PathBuf::from(format!("/proc/{}", thread.tid.0));
        // Each candidate is (path to open, container root). The first is the mapped path as the process sees it, so
        // only a failure at index 0 says what is wrong with the file.
        let mut candidates: Vec<_> = root.iter().map(candidate_in).collect();
        candidates.push((path.into(), root.clone()));
        // `map_files` and `exe` reach deleted files too. Only root may follow the links in `map_files`.
        candidates.push((
            task.join(format!("map_files/{:x}-{:x}", map.start, map.start.saturating_add(map.length))),
            root.clone(),
        ));
        candidates.push((task.join("exe"), root.clone()));
        let latest =
            self.roots.iter().rev().filter_map(|(_, root)| root.upgrade()).take(MOST_RECENT_ROOTS_TO_SEARCH);
        candidates.extend(latest.map(|root| candidate_in(&root)));

        let mut problem = if map.is_deleted() { NameProblem::Deleted } else { NameProblem::Missing };
        // The descriptors are listed only if all else has failed.
        let descriptors = std::iter::once_with(|| deleted::likely_descriptors(thread, map)).flatten();
        let candidates =
            candidates.into_iter().chain(descriptors.map(|descriptor| (descriptor, root.clone())));
        for (index, (candidate, root)) in candidates.enumerate() {
            let file = match BinaryFile::open(&candidate) {
                Ok(opened) => opened,
                Err(error) if index == 0 && error.kind() == std::io::ErrorKind::PermissionDenied => {
                    problem = NameProblem::Unreadable;
                    continue;
                }
                Err(_) => continue,
            };
            let version = file.version;
            // Loading can be costly, so another file is ruled out first where its inode is enough for that.
            if index > 0
                && matches!(map.identity, FileIdentity::Inode { inode, .. } if inode != version.inode)
            {
                continue;
            }
            let contents = Contents::of_file(file);
            let elf = ElfIdentity::of(&contents);
            let is_the_mapped_file = match (&map.identity, &elf) {
                (FileIdentity::BuildId(wanted), Some(elf)) => elf.is_build(wanted),
                // The device is not compared: btrfs and overlayfs report one in the mapping and another to stat.
                (FileIdentity::Inode { inode, .. }, None) => version.inode == *inode,
                (FileIdentity::Inode { inode, .. }, Some(_)) => {
                    version.inode == *inode && !was_written_since(version, time)
                }
                _ => false,
            };
            match elf {
                Some(elf) if is_the_mapped_file => {
                    return Located { module: elf.add_to_module(module, Some(version)), contents, root };
                }
                None if is_the_mapped_file => return Located { module, contents, root },
                _ if index == 0 && problem == NameProblem::Missing => problem = NameProblem::Changed,
                _ => {}
            }
        }
        match deleted::read_from_memory(thread, map, &module) {
            Some(located) => Located { root, ..located },
            None => Located::unavailable(module, problem),
        }
    }
}

/// Whether the file was modified after `time`. A modification time in the future is ignored, because the file's server
/// may have a clock that runs ahead of this machine's.
fn was_written_since(version: FileVersion, time: Timestamp) -> bool {
    let age = Duration::from_nanos(system::now().0.saturating_sub(time.0));
    let written = SystemTime::UNIX_EPOCH + Duration::from_nanos(version.modified_ns);
    written.elapsed().is_ok_and(|since_written| since_written < age)
}

/// A path by which this process can open `path` of a container whose root directory is `root`.
fn path_inside(root: &File, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/self/fd/{}", root.as_raw_fd())).join(path.strip_prefix("/").unwrap_or(path))
}

impl Locator for ProcLocator {
    fn locate(&mut self, thread: Thread, map: &Map, time: Timestamp, module: Module) -> Located {
        match module.kind {
            ModuleKind::File => self.locate_file(thread, map, time, module),
            ModuleKind::Vdso => {
                let read_from_process = || {
                    let mut image = vec![0; map.length.min(1 << 20) as usize];
                    let memory = self.current_memory(thread)?;
                    std::os::unix::fs::FileExt::read_exact_at(&memory, &mut image, map.start)
                        .ok()
                        .map(|()| image)
                };
                // A vdso below 4 GiB belongs to a 32-bit process, and differs from the recorder's own vdso.
                let image = if map.start < 1 << 32 { read_from_process() } else { system::vdso_image() };
                let contents = image.map_or(Contents::Unavailable(NameProblem::Missing), |image| {
                    Contents::Image(image.into())
                });
                match ElfIdentity::of(&contents) {
                    Some(elf) => Located { module: elf.add_to_module(module, None), contents, root: None },
                    None => Located::unavailable(module, NameProblem::Missing),
                }
            }
            _ => Located { module, contents: Contents::RunningKernel, root: None },
        }
    }

    fn perf_map(&mut self, thread: Thread) -> Option<PerfMapPath> {
        let root = self.root_of(thread);
        let last_word = |field| {
            procfs::status_field(thread.pid.0, field)?.split_whitespace().next_back()?.parse::<u32>().ok()
        };
        // The runtime names the file after the pid that it sees, and creates it under its file-system uid.
        let name = format!("/tmp/perf-{}.map", last_word("NStgid").unwrap_or(thread.pid.0));
        let path = root.as_ref().map_or(PathBuf::from(&name), |root| path_inside(root, name.as_ref()));
        let age = procfs::age(thread.pid).unwrap_or_default() + Duration::from_secs(1);
        Some(PerfMapPath {
            path,
            _root: root,
            owner: last_word("Uid").unwrap_or_else(system::effective_user),
            not_before: SystemTime::now().checked_sub(age)?,
        })
    }

    fn announced_file(&mut self, thread: Thread, map: &Map) -> Option<Arc<File>> {
        let path = Path::new(OsStr::from_bytes(&map.path));
        let candidates =
            self.root_of(thread).map(|root| path_inside(&root, path)).into_iter().chain([path.into()]);
        let is_the_mapped_file = |metadata: &Metadata| matches!(map.identity, FileIdentity::Inode { inode, .. } if inode == metadata.ino());
        candidates
            .filter_map(|path| open_regular(&path).ok())
            .find(|file| file.metadata().is_ok_and(|metadata| is_the_mapped_file(&metadata)))
            .map(Arc::new)
    }

    fn current_time(&self) -> Option<Timestamp> {
        Some(system::now())
    }

    fn current_maps(&mut self, thread: Thread) -> Option<Vec<Map>> {
        procfs::executable_maps(thread.tid)
    }

    fn current_name(&mut self, thread: Thread) -> Option<Vec<u8>> {
        procfs::name(thread.tid)
    }

    fn is_runnable(&self, thread: Thread) -> bool {
        procfs::state(thread.tid) == Some('R')
    }

    fn kernel_time(&self, thread: Thread) -> Option<u64> {
        Some(procfs::thread_cpu_time(thread.tid)?.kernel_ns)
    }

    fn is_asleep(&self, thread: Thread) -> bool {
        matches!(procfs::state(thread.tid), Some('S' | 'D' | 'I' | 'T' | 't'))
    }

    fn blocked_position(&self, thread: Thread) -> Option<UserPosition> {
        // The line ends with the stack pointer and the program counter, or is the word "running".
        let line = fs::read_to_string(format!("/proc/{}/syscall", thread.tid.0)).ok()?;
        let mut words = line.split_whitespace().rev();
        let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        Some(UserPosition { program_counter: next()?, stack_pointer: next()? })
    }

    fn has_exited(&self, thread: Thread) -> bool {
        !procfs::is_alive(thread.tid)
    }

    fn read_memory(&self, thread: Thread, address: u64, buffer: &mut [u8]) -> Option<()> {
        (memory::read(thread.tid, address, buffer).ok()? == buffer.len()).then_some(())
    }

    fn why_unreadable(&self, thread: Thread) -> Option<&'static str> {
        let error = memory::read(thread.tid, 0, &mut [0]).err()?;
        (error.kind() == std::io::ErrorKind::PermissionDenied).then(|| why_forbidden(thread))?
    }

    fn source_text(&self, thread: Thread, path: &str) -> Option<String> {
        const MOST_BYTES: u64 = 2 << 20;
        let start = if path.starts_with('/') { "root" } else { "cwd" };
        let file = open_regular(Path::new(&format!("/proc/{}/{start}/{path}", thread.tid.0))).ok()?;
        let mut bytes = Vec::new();
        file.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into())
    }

    fn inner_tid(&self, thread: Thread) -> Option<Tid> {
        procfs::status_field(thread.tid.0, "NSpid")?.split_whitespace().next_back()?.parse().ok().map(Tid)
    }

    fn current_memory(&self, thread: Thread) -> Option<File> {
        File::open(format!("/proc/{}/mem", thread.tid.0)).ok()
    }
}
