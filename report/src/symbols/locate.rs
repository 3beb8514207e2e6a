//! Finds binaries and their debug files. A file is accepted only if its build id matches or, for a binary without a
//! build id, if its checksum is the one in `.gnu_debuglink`.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

use object::Object;
use precord_elf::BinaryFile;
use precord_format::{BuildId, Module, NameProblem, NameSource};

use super::Debuginfod;
use super::dwarf::DwarfError;
use super::file::ElfFile;

const SYSTEM_DEBUG_DIRECTORY: &str = "usr/lib/debug";
/// Keeps `--debug-dir /` from walking the whole disk.
const MAX_INDEXED_FILES: usize = 20_000;

#[derive(Default)]
pub struct Search {
    /// A copy of the recorded machine's root directory, from `--symfs`.
    pub symfs: Option<PathBuf>,
    /// From `--debug-dir`.
    pub debug_directories: Vec<PathBuf>,
    /// perf's build-id cache, the directory where perf keeps copies of the binaries that it has recorded.
    pub perf_cache: Option<PathBuf>,
    pub debuginfod: Option<Debuginfod>,
    /// The build id and path of each ELF file under `debug_directories`. Built on first use.
    index: OnceLock<Vec<(BuildId, PathBuf)>>,
}

pub fn path_of(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}

fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

fn by_build_id(directory: &Path, id: &BuildId, suffix: &str) -> PathBuf {
    let hex = id.to_string();
    let (first, rest) = hex.split_at(hex.len().min(2));
    directory.join(".build-id").join(first).join(format!("{rest}{suffix}"))
}

impl Search {
    /// Unlike `Search::default`, this also uses the debuginfod servers in `DEBUGINFOD_URLS`.
    pub fn new(symfs: Option<PathBuf>, debug_directories: Vec<PathBuf>, perf_cache: Option<PathBuf>) -> Self {
        Self {
            symfs,
            debug_directories,
            perf_cache,
            debuginfod: Debuginfod::from_environment(),
            index: OnceLock::new(),
        }
    }

    /// The directories to try as `/` when resolving a recorded path, in order of preference.
    fn roots<'a>(&'a self, container_root: Option<&'a Path>) -> impl Iterator<Item = &'a Path> {
        [container_root, self.symfs.as_deref(), Some(Path::new("/"))].into_iter().flatten()
    }

    /// The directories that hold debug files: the user's, then `usr/lib/debug` under each of `roots`.
    fn debug_roots(&self, container_root: Option<&Path>) -> Vec<PathBuf> {
        let system_directories = self.roots(container_root).map(|root| root.join(SYSTEM_DEBUG_DIRECTORY));
        self.debug_directories.iter().cloned().chain(system_directories).collect()
    }

    /// The files of any name in the user's debug directories that have this build id.
    fn indexed_files_with_build_id<'a>(&'a self, id: &'a BuildId) -> impl Iterator<Item = PathBuf> {
        // The iterator is lazy, so the directories are not walked if the caller finds its file elsewhere first.
        let index =
            std::iter::once_with(|| self.index.get_or_init(|| index_by_build_id(&self.debug_directories)))
                .flatten();
        index
            .filter(move |(file_id, _)| precord_elf::is_same_build(file_id, id))
            .map(|(_, path)| path.clone())
    }

    /// Finds a local file that has the module's machine code. A file with only debug information does not qualify.
    pub(super) fn binary(&self, module: &Module) -> Result<ElfFile, NameProblem> {
        let id = module.build_id.as_ref().ok_or(NameProblem::NoBuildId)?;
        let path = path_of(&module.path);
        let at_recorded_path = self.roots(None).map(|root| under(root, &path)).filter(|_| path.is_absolute());
        let in_symfs_top_level = self.symfs.iter().filter_map(|root| Some(root.join(path.file_name()?)));
        let cached = self
            .perf_cache
            .iter()
            .flat_map(|cache| ["/elf", "/vdso"].map(|name| by_build_id(cache, id, name)));
        let mut problem = NameProblem::Missing;
        for candidate in at_recorded_path
            .chain(in_symfs_top_level)
            .chain(cached)
            .chain(self.indexed_files_with_build_id(id))
        {
            // A member of an archive may also have been unpacked into a file of its own.
            let in_archive = ElfFile::open_at(&candidate, module.base);
            match in_archive
                .or_else(|error| if module.base == 0 { Err(error) } else { ElfFile::open(&candidate) })
            {
                Ok(file) if !file.has_build_id(id) => problem = NameProblem::Changed,
                Ok(file) if has_code(&file) => return Ok(file),
                Err(error) if error.kind() != io::ErrorKind::NotFound => problem = NameProblem::Unreadable,
                _ => {}
            }
        }
        Err(problem)
    }

    /// Opens a file with the module's machine code. If there is no local one, it is downloaded from debuginfod.
    pub fn open_binary(&self, module: &Module) -> Result<BinaryFile, NameProblem> {
        let fetched =
            |problem| self.fetch(module.build_id.as_ref(), "executable").filter(has_code).ok_or(problem);
        let found = self.binary(module).or_else(fetched)?;
        let file = BinaryFile::open(&found.path).map_err(|_| NameProblem::Unreadable)?;
        Ok(BinaryFile { start: found.start, ..file })
    }

    /// Finds a separate debug file that says more than the binary does: one with DWARF or, failing that, one with a
    /// fuller symbol table.
    pub(super) fn debug_file(
        &self,
        module: &Module,
        binary: Option<&ElfFile>,
        container_root: Option<&Path>,
    ) -> Option<ElfFile> {
        let binary_source = binary.map_or(NameSource::Nothing, |binary| binary.source);
        if binary_source == NameSource::Dwarf {
            return None;
        }
        let link = binary.and_then(|binary| binary.parse().ok()?.gnu_debuglink().ok()?);
        let roots = self.debug_roots(container_root);
        let mut candidates = Vec::new();
        if let Some(id) = &module.build_id {
            candidates.extend(roots.iter().map(|root| by_build_id(root, id, ".debug")));
            candidates.extend(self.perf_cache.iter().map(|cache| by_build_id(cache, id, "/debug")));
        }
        if let Some((name, _)) = link {
            let (name, directory) = (path_of(name), path_of(&module.path).with_file_name(""));
            let beside = self
                .roots(container_root)
                .flat_map(|root| ["", ".debug"].map(|sub| under(root, &directory).join(sub)));
            let mirrored = roots.iter().flat_map(|root| [under(root, &directory), root.clone()]);
            candidates.extend(beside.chain(mirrored).map(|directory| directory.join(&name)));
        }
        let matches_module = |file: &ElfFile| match (&module.build_id, link) {
            (Some(id), _) => file.has_build_id(id),
            (None, Some((_, checksum))) => crc32fast::hash(file.bytes()) == checksum,
            (None, None) => false,
        };
        let candidates = candidates
            .into_iter()
            .chain(module.build_id.iter().flat_map(|id| self.indexed_files_with_build_id(id)));
        let mut best: Option<ElfFile> = None;
        for file in candidates.filter_map(|path| ElfFile::open(&path).ok()).filter(matches_module) {
            if file.source == NameSource::Dwarf {
                return Some(file);
            }
            best = best.or(Some(file).filter(|file| file.source > binary_source));
        }
        self.fetch(module.build_id.as_ref(), "debuginfo").filter(|file| file.source > binary_source).or(best)
    }

    fn fetch(&self, id: Option<&BuildId>, artifact: &str) -> Option<ElfFile> {
        self.debuginfod.as_ref()?.fetch(id?, artifact)
    }

    /// Finds the supplementary file of `debug`, into which the dwz tool moved the DWARF that several debug files share.
    /// Returns `None` if `debug` refers to no such file.
    pub(super) fn supplementary_debug_file(
        &self,
        debug: &ElfFile,
        container_root: Option<&Path>,
    ) -> Option<Result<ElfFile, DwarfError>> {
        let (name, id) = debug.parse().ok()?.gnu_debugaltlink().ok()??;
        let (name, id) = (path_of(name), BuildId(id.to_vec()));
        let canonical_debug_path = OnceCell::new();
        let beside = |root: &Path| {
            if name.is_absolute() {
                under(root, &name)
            } else {
                canonical_debug_path
                    .get_or_init(|| fs::canonicalize(&debug.path).unwrap_or_default())
                    .with_file_name(&name)
            }
        };
        let by_id =
            self.debug_roots(container_root).into_iter().map(|root| by_build_id(&root, &id, ".debug"));
        let mut files = self
            .roots(container_root)
            .map(beside)
            .chain(by_id)
            .chain(self.indexed_files_with_build_id(&id))
            .filter_map(|path| ElfFile::open(&path).ok());
        Some(
            files
                .find(|file| file.has_build_id(&id))
                .or_else(|| self.fetch(Some(&id), "debuginfo"))
                .ok_or_else(|| DwarfError::NoSupplement(name.clone())),
        )
    }

    /// The paths to try for a split DWARF file (`.dwo` or `.dwp`): each of `paths` under each root, then their file
    /// names in the user's debug directories. The caller must check that a file matches.
    pub(super) fn split_dwarf_files(&self, paths: &[PathBuf], container_root: Option<&Path>) -> Vec<PathBuf> {
        let at_recorded_paths =
            paths.iter().flat_map(|path| self.roots(container_root).map(|root| under(root, path)));
        let names = paths.iter().filter_map(|path| path.file_name());
        let in_debug_directories =
            names.flat_map(|name| self.debug_directories.iter().map(move |directory| directory.join(name)));
        at_recorded_paths.chain(in_debug_directories).collect()
    }
}

/// False for a separate debug file, whose `.text` section has a header but no contents.
fn has_code(file: &ElfFile) -> bool {
    use object::ObjectSection;
    file.parse().is_ok_and(|elf| elf.section_by_name(".text").is_none_or(|text| text.file_range().is_some()))
}

fn index_by_build_id(directories: &[PathBuf]) -> Vec<(BuildId, PathBuf)> {
    let mut index = Vec::new();
    let mut pending = directories.to_vec();
    for _ in 0..MAX_INDEXED_FILES {
        let Some(path) = pending.pop() else { break };
        let entries = fs::read_dir(&path).into_iter().flatten().flatten();
        let mut children: Vec<_> = entries.map(|entry| entry.path()).collect();
        children.retain(|child| !(child.is_symlink() && child.is_dir()));
        children.sort_by_key(|child| (!child.is_dir(), child.clone()));
        pending.extend(children);
        if let Ok(file) = ElfFile::open(&path)
            && let Some(id) = file.build_id
        {
            index.push((id, path));
        }
    }
    index
}
