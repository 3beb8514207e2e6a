//! Resolves addresses to function names and source lines, for several binaries in parallel.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use precord_elf::{BinaryFile, Contents, FileVersion, NameRequest, open_regular};
use precord_format::{Module, ModuleKind, NameProblem, NameSource, Names};

use super::cache::Cache;
use super::elf::{Binary, Files};
use super::embed::{chunks_with_one_name, chunks_without_names};
use super::file::ElfFile;
use super::kernel::{BPF_PROGRAM, KernelSymbols, name_bpf_program};
use super::locate::{Search, path_of};
use crate::parallel;
use crate::sys::signals::pages_lost;

/// Receives progress reports while addresses are being named. Its methods are called from several threads.
pub trait Progress: Sync {
    /// Called first, with the total number of addresses to name.
    fn begin(&self, _addresses: usize) {}
    fn working_on(&self, _module: &Module) {}
    /// Called with the number of addresses that have just been named, not with a running total.
    fn advance(&self, _addresses: usize) {}
}

impl Progress for () {}

pub struct Symbolizer {
    search: Arc<Search>,
    cache: Cache,
    kernel: Mutex<Option<KernelSymbols>>,
}

impl Symbolizer {
    pub fn new(search: Arc<Search>) -> Self {
        Self { search, cache: Cache::default(), kernel: Mutex::default() }
    }

    /// Caches each binary from its first request on, instead of its second. This suits a recording that is still
    /// growing, whose binaries are requested repeatedly.
    pub fn keeping_binaries_loaded(mut self) -> Self {
        self.cache.keeps_all_binaries = true;
        self
    }

    pub fn name(&mut self, requests: Vec<NameRequest>, progress: &dyn Progress) -> Vec<Names> {
        self.improve(requests.into_iter().map(|request| (request, None)).collect(), progress)
    }

    /// Like `name`, but each request may come with the source of the names that its addresses already have. A request
    /// for a binary then yields names only if a more detailed source is found, such as DWARF instead of a symbol table.
    ///
    /// Each request's files are closed as soon as the request is answered.
    pub fn improve(
        &mut self,
        mut requests: Vec<(NameRequest, Option<NameSource>)>,
        progress: &dyn Progress,
    ) -> Vec<Names> {
        progress.begin(requests.iter().map(|(request, _)| request.offsets.len()).sum());
        // Start the slowest requests first: the kernel's, because reading kallsyms is slow even for a few addresses,
        // and then those with the most addresses.
        requests.sort_by_key(|(request, _)| {
            (request.module.kind != ModuleKind::Kernel, usize::MAX - request.offsets.len())
        });
        let (search, kernel, cache) = (&self.search, &self.kernel, Mutex::new(&mut self.cache));
        let cache = || cache.lock().unwrap_or_else(PoisonError::into_inner);
        let answers = parallel::map(requests, |(request, existing_source)| {
            progress.working_on(&request.module);
            match &request.contents {
                _ if request.module.path.starts_with(BPF_PROGRAM) => name_bpf_program(&request),
                // The shim's own functions would look like the program's.
                _ if request.module.is_heap_shim() && existing_source.is_some() => Vec::new(),
                _ if request.module.is_heap_shim() => chunks_with_one_name(
                    request.id,
                    &request.offsets,
                    "[heap sampling]",
                    NameSource::SymbolTable,
                ),
                Contents::Jit(code) => super::jit::name(&request, code),
                Contents::RunningKernel => {
                    let mut kernel = kernel.lock().unwrap_or_else(PoisonError::into_inner);
                    kernel.get_or_insert_with(KernelSymbols::of_running_kernel).name(&request)
                }
                _ => {
                    // Bypass the cache if names exist already: only a freshly loaded binary is compared with
                    // `existing_source`.
                    let should_cache = existing_source.is_none() && cache().note_request(&request.module);
                    let mut binary = if should_cache { cache().take(&request.module) } else { None };
                    let names = Job::new(&request, existing_source, search, progress).run(&mut binary);
                    if let Some(binary) = binary.filter(|binary| should_cache && binary.storage().detach()) {
                        cache().put(request.module, binary);
                    }
                    names
                }
            }
        });
        answers.into_iter().flatten().collect()
    }
}

/// The naming of one binary's addresses.
struct Job<'a> {
    request: &'a NameRequest,
    /// The source of the names that the addresses already have. Only a more detailed source is worth reading.
    existing_source: Option<NameSource>,
    search: &'a Arc<Search>,
    progress: &'a dyn Progress,
    /// The file that the recorder found, if it can still be opened.
    handle: Option<Arc<File>>,
    /// A path to the root directory of the container that the binary ran in, if any.
    container_root: Option<PathBuf>,
}

/// Why there are no names.
struct Failure {
    problem: NameProblem,
    /// An explanation for the user. Empty if `problem` says it all.
    detail: String,
}

impl From<NameProblem> for Failure {
    fn from(problem: NameProblem) -> Self {
        Self { problem, detail: String::new() }
    }
}

fn unreadable(error: std::io::Error) -> Failure {
    Failure { problem: NameProblem::Unreadable, detail: error.to_string() }
}

impl<'a> Job<'a> {
    fn new(
        request: &'a NameRequest,
        existing_source: Option<NameSource>,
        search: &'a Arc<Search>,
        progress: &'a dyn Progress,
    ) -> Self {
        let handle = match &request.contents {
            Contents::File(BinaryFile { handle: Some(handle), .. }) => Some(handle.clone()),
            Contents::File(BinaryFile { path, .. }) => open_regular(path).ok().map(Arc::new),
            _ => None,
        };
        let container_root =
            request.root.as_ref().map(|root| PathBuf::from(format!("/proc/self/fd/{}", root.as_raw_fd())));
        Self { request, existing_source, search, progress, handle, container_root }
    }

    /// On entry, `binary` is the cached binary from an earlier job, if any. On return, it is the binary that this job
    /// used, for the caller to cache.
    fn run(&self, binary: &mut Option<Binary>) -> Vec<Names> {
        /// If a file changes while it is read, try once more.
        const ATTEMPTS: usize = 2;
        let handle = self.handle.as_deref();
        *binary = binary
            .take()
            .filter(|old| old.container() == self.container_root && old.storage().attach(handle));
        let version = || Some(FileVersion::of(&handle?.metadata().ok()?));
        for _ in 0..ATTEMPTS {
            let (lost_before, version_before) = (pages_lost(), version());
            // A parser can panic if mapped bytes change after it has validated them. Such a panic is ignored below if a
            // file did change.
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| self.name(binary)));
            let has_changed = pages_lost() != lost_before
                || version() != version_before
                || binary.as_ref().is_some_and(|binary| binary.storage().was_overwritten(handle));
            match outcome {
                _ if has_changed => *binary = None,
                Ok(Ok(names)) => return names,
                Ok(Err(failure)) => return self.without_names(failure),
                Err(panic) => panic::resume_unwind(panic),
            }
        }
        self.without_names(Failure {
            problem: NameProblem::Changed,
            detail: "it changed while it was being read".into(),
        })
    }

    fn name(&self, binary: &mut Option<Binary>) -> Result<Vec<Names>, Failure> {
        let binary = match binary {
            Some(binary) => binary,
            None => {
                let files = self.find_files()?;
                if Some(files.source()) <= self.existing_source {
                    return Ok(Vec::new());
                }
                binary.insert(Binary::load(&self.request.module, files, self.search))
            }
        };
        Ok(binary.name(self.request, &|count| self.progress.advance(count)))
    }

    /// The answer after a failure. It is empty if the addresses already have names, so that those names are kept.
    fn without_names(&self, Failure { problem, detail }: Failure) -> Vec<Names> {
        match self.existing_source {
            Some(_) => Vec::new(),
            None => chunks_without_names(self.request.id, &self.request.offsets, problem, &detail),
        }
    }

    fn find_files(&self) -> Result<Files, Failure> {
        let (module, search) = (&self.request.module, self.search);
        let binary = match &self.request.contents {
            Contents::File(file) => {
                self.recorded_file(file).or_else(|failure| search.binary(module).map_err(|_| failure))
            }
            Contents::Image(image) => {
                ElfFile::from_memory(image.clone(), path_of(&module.path)).map_err(unreadable)
            }
            Contents::Unavailable(problem) if !matches!(module.kind, ModuleKind::File | ModuleKind::Vdso) => {
                return Err(Failure::from(*problem));
            }
            Contents::Unsought => search.binary(module).map_err(Failure::from),
            Contents::Unavailable(problem) => search.binary(module).map_err(|_| Failure::from(*problem)),
            Contents::Jit(_) | Contents::RunningKernel => Err(Failure::from(NameProblem::NoJitMap)),
        };
        let container_root = self.container_root.clone();
        match (search.debug_file(module, binary.as_ref().ok(), container_root.as_deref()), binary) {
            (None, Err(failure)) => Err(failure),
            (debug, binary) => Ok(Files { binary: binary.ok(), debug, container: container_root }),
        }
    }

    /// Opens the file that the recorder found, and checks that it has not been overwritten in place since it ran.
    fn recorded_file(&self, file: &BinaryFile) -> Result<ElfFile, Failure> {
        let module = &self.request.module;
        let handle = self.handle.as_deref().ok_or(Failure::from(NameProblem::Missing))?;
        let binary = ElfFile::of_handle(handle, path_of(&module.path), file.start);
        let is_untouched = handle.metadata().is_ok_and(|now| FileVersion::of(&now) == file.version);
        match binary {
            Ok(binary) if module.build_id.as_ref().map_or(is_untouched, |id| binary.has_build_id(id)) => {
                Ok(binary)
            }
            Err(error) if is_untouched => Err(unreadable(error)),
            _ => Err(Failure::from(NameProblem::Changed)),
        }
    }
}
