//! Answers requests for names, several binaries at a time.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use precord_elf::{BinaryFile, Contents, FileVersion, NameRequest, open_regular};
use precord_format::{Module, ModuleKind, NameProblem, NameSource, Names};

use super::cache::Cache;
use super::elf::{Binary, Files};
use super::embed::nameless;
use super::file::ElfFile;
use super::kernel::{BPF_PROGRAM, KernelSymbols, name_bpf_program};
use super::locate::{Search, path_of};
use crate::parallel;
use crate::sys::signals::pages_lost;

/// How far naming has come. It is told from several threads.
pub trait Progress: Sync {
    fn begin(&self, _addresses: usize) {}
    fn working_on(&self, _module: &Module) {}
    fn advance(&self, _addresses: usize) {}
}

impl Progress for () {}

pub struct Symbolizer {
    search: Arc<Search>,
    cache: Cache,
    kernel: OnceLock<KernelSymbols>,
}

impl Symbolizer {
    pub fn new(search: Arc<Search>) -> Self {
        Self { search, cache: Cache::default(), kernel: OnceLock::new() }
    }

    /// Keeps debug information loaded from the first call on, for a recording that is named as it grows.
    pub fn keeping_binaries_loaded(mut self) -> Self {
        self.cache.keeps_all = true;
        self
    }

    pub fn name(&mut self, requests: Vec<NameRequest>, progress: &dyn Progress) -> Vec<Names> {
        self.improve(requests.into_iter().map(|request| (request, None)).collect(), progress)
    }

    /// Each request may come with the source of the names that it already has. It is then answered only from a richer
    /// source.
    /// Its files are closed as soon as it is answered.
    pub fn improve(
        &mut self,
        mut requests: Vec<(NameRequest, Option<NameSource>)>,
        progress: &dyn Progress,
    ) -> Vec<Names> {
        progress.begin(requests.iter().map(|(request, _)| request.offsets.len()).sum());
        // The slowest first. Reading kallsyms is slow however few the addresses.
        requests.sort_by_key(|(request, _)| {
            (request.module.kind != ModuleKind::Kernel, usize::MAX - request.offsets.len())
        });
        let (search, kernel, cache) = (&self.search, &self.kernel, Mutex::new(&mut self.cache));
        let cache = || cache.lock().unwrap_or_else(PoisonError::into_inner);
        let answers = parallel::map(requests, |(request, known)| {
            progress.working_on(&request.module);
            match &request.contents {
                _ if request.module.path.starts_with(BPF_PROGRAM) => name_bpf_program(&request),
                Contents::Jit(files) => super::jit::name(&request, files),
                Contents::RunningKernel => {
                    kernel.get_or_init(KernelSymbols::of_running_kernel).name(&request)
                }
                _ => {
                    // The cache cannot tell whether what it has is richer than `known`.
                    let is_kept = known.is_none() && cache().note_request(&request.module);
                    let mut binary = if is_kept { cache().take(&request.module) } else { None };
                    let names = Job::new(&request, known, search, progress).run(&mut binary);
                    if let Some(binary) = binary.filter(|binary| is_kept && binary.storage().detach()) {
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
    /// Where the names that it has already came from. Only a richer source is worth reading.
    known: Option<NameSource>,
    search: &'a Arc<Search>,
    progress: &'a dyn Progress,
    /// The file that the recorder found, if it can still be opened.
    handle: Option<Arc<File>>,
    container: Option<PathBuf>,
}

/// Why there are no names.
struct Failure {
    problem: NameProblem,
    /// In words, where there is more to say.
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
        known: Option<NameSource>,
        search: &'a Arc<Search>,
        progress: &'a dyn Progress,
    ) -> Self {
        let handle = match &request.contents {
            Contents::File(BinaryFile { handle: Some(handle), .. }) => Some(handle.clone()),
            Contents::File(BinaryFile { path, .. }) => open_regular(path).ok().map(Arc::new),
            _ => None,
        };
        let container =
            request.root.as_ref().map(|root| PathBuf::from(format!("/proc/self/fd/{}", root.as_raw_fd())));
        Self { request, known, search, progress, handle, container }
    }

    /// `binary` is what an earlier job has loaded, if anything, and afterwards what this one has.
    fn run(&self, binary: &mut Option<Binary>) -> Vec<Names> {
        /// After a file has changed under the first attempt, the second finds out what it is now.
        const ATTEMPTS: usize = 2;
        let handle = self.handle.as_deref();
        *binary =
            binary.take().filter(|old| old.container() == self.container && old.storage().attach(handle));
        let version = || Some(FileVersion::of(&handle?.metadata().ok()?));
        for _ in 0..ATTEMPTS {
            let (lost_before, version_before) = (pages_lost(), version());
            // Bytes that change while they are parsed can break what a parser has checked already.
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
                if Some(files.source()) <= self.known {
                    return Ok(Vec::new());
                }
                binary.insert(Binary::load(&self.request.module, files, self.search))
            }
        };
        Ok(binary.name(self.request, &|count| self.progress.advance(count)))
    }

    fn without_names(&self, Failure { problem, detail }: Failure) -> Vec<Names> {
        match self.known {
            Some(_) => Vec::new(),
            None => nameless(self.request.id, &self.request.offsets, problem, &detail),
        }
    }

    fn find_files(&self) -> Result<Files, Failure> {
        let (module, search) = (&self.request.module, self.search);
        let binary = match &self.request.contents {
            Contents::File(file) => {
                self.recorded_file(file).or_else(|failure| search.binary(module).map_err(|_| failure))
            }
            Contents::Image(image) => ElfFile::held(image.clone(), path_of(&module.path)).map_err(unreadable),
            Contents::Unavailable(problem) if !matches!(module.kind, ModuleKind::File | ModuleKind::Vdso) => {
                return Err(Failure::from(*problem));
            }
            Contents::Unsought => search.binary(module).map_err(Failure::from),
            Contents::Unavailable(problem) => search.binary(module).map_err(|_| Failure::from(*problem)),
            Contents::Jit(_) | Contents::RunningKernel => Err(Failure::from(NameProblem::NoJitMap)),
        };
        let container = self.container.clone();
        match (search.debug_file(module, binary.as_ref().ok(), container.as_deref()), binary) {
            (None, Err(failure)) => Err(failure),
            (debug, binary) => Ok(Files { binary: binary.ok(), debug, container }),
        }
    }

    /// Opens the file that the recorder found, and checks that it has not been overwritten in place since it ran.
    fn recorded_file(&self, file: &BinaryFile) -> Result<ElfFile, Failure> {
        let module = &self.request.module;
        let handle = self.handle.as_deref().ok_or(Failure::from(NameProblem::Missing))?;
        let binary = ElfFile::of_handle(handle, path_of(&module.path));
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
