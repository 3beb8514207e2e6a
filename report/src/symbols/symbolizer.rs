//! Answers requests for names, several binaries at a time.

use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use precord_format::{Contents, Module, ModuleKind, NameProblem, NameRequest, NameSource, Names};

use super::elf::{Binary, Files};
use super::embed::nameless;
use super::file::ElfFile;
use super::kernel::{BPF_PROGRAM, KernelSymbols, name_bpf_program};
use super::locate::Search;
use crate::parallel;

/// How far naming has come. It is told from several threads.
pub trait Progress: Sync {
    fn begin(&self, _addresses: usize) {}
    fn working_on(&self, _module: &Module) {}
    fn advance(&self, _addresses: usize) {}
}

impl Progress for () {}

pub struct Symbolizer {
    search: Arc<Search>,
    /// The binaries of the last call, if more calls are expected soon.
    loaded: Option<HashMap<Module, Binary>>,
    kernel: OnceLock<KernelSymbols>,
}

impl Symbolizer {
    pub fn new(search: Arc<Search>) -> Self {
        Self { search, loaded: None, kernel: OnceLock::new() }
    }

    /// Keeps debug information loaded from call to call, for a recording that is named as it grows.
    pub fn keeping_binaries_loaded(self) -> Self {
        Self { loaded: Some(HashMap::default()), ..self }
    }

    pub fn name(&mut self, requests: Vec<NameRequest>, progress: &dyn Progress) -> Vec<Names> {
        self.improve(requests.into_iter().map(|request| (request, None)).collect(), progress)
    }

    /// A request that comes with the source of the names that it has is answered only from a richer one.
    pub fn improve(
        &mut self,
        mut requests: Vec<(NameRequest, Option<NameSource>)>,
        progress: &dyn Progress,
    ) -> Vec<Names> {
        /// Each keeps its files mapped and its DWARF decompressed.
        const MOST_LOADED: usize = 64;
        progress.begin(requests.iter().map(|(request, _)| request.offsets.len()).sum());
        // The slowest first. Reading kallsyms is slow however few the addresses.
        requests.sort_by_key(|(request, _)| {
            (request.module.kind != ModuleKind::Kernel, usize::MAX - request.offsets.len())
        });
        let take = |(request, known): (NameRequest, _)| {
            (self.loaded.as_mut().and_then(|all| all.remove(&request.module)), request, known)
        };
        let jobs: Vec<_> = requests.into_iter().map(take).collect();
        let (search, kernel, is_keeping) = (&self.search, &self.kernel, self.loaded.is_some());
        let answers = parallel::map(jobs, |(mut binary, request, known)| {
            progress.working_on(&request.module);
            let names = match &request.contents {
                _ if request.module.path.starts_with(BPF_PROGRAM) => name_bpf_program(&request),
                Contents::Jit(files) => super::jit::name(&request, files),
                Contents::RunningKernel => {
                    kernel.get_or_init(KernelSymbols::of_running_kernel).name(&request)
                }
                _ => name_binary(&request, known, &mut binary, search, progress),
            };
            (names, binary.filter(|_| is_keeping).map(|binary| (request.module, binary)))
        });
        let (names, binaries): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
        if let Some(loaded) = &mut self.loaded {
            if loaded.len() > MOST_LOADED {
                loaded.clear();
            }
            loaded.extend(binaries.into_iter().flatten());
        }
        names.into_iter().flatten().collect()
    }
}

fn name_binary(
    request: &NameRequest,
    known: Option<NameSource>,
    binary: &mut Option<Binary>,
    search: &Arc<Search>,
    progress: &dyn Progress,
) -> Vec<Names> {
    if binary.is_none() {
        match find_files(request, search) {
            Ok(files) if Some(files.source()) > known => {
                *binary = Some(Binary::load(&request.module, files, search))
            }
            Err((problem, detail)) if known.is_none() => {
                return nameless(request.id, &request.offsets, problem, &detail);
            }
            _ => {}
        }
    }
    binary.as_mut().map(|binary| binary.name(request, &|count| progress.advance(count))).unwrap_or_default()
}

fn find_files(request: &NameRequest, search: &Search) -> Result<Files, (NameProblem, String)> {
    let module = &request.module;
    let origin = || super::locate::path_of(&module.path);
    let unreadable = |error: std::io::Error| (NameProblem::Unreadable, error.to_string());
    let binary = match &request.contents {
        Contents::File(file) => ElfFile::map(file, origin()).map_err(unreadable).and_then(|binary| {
            // It may have been overwritten in place since it ran.
            let modified = file
                .metadata()
                .ok()
                .and_then(|now| now.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok());
            let is_same = match &module.build_id {
                Some(id) => binary.has_build_id(id),
                None => binary.build_id.is_none() && modified.map(|since| since.as_secs()) == module.modified,
            };
            if is_same { Ok(binary) } else { Err((NameProblem::Changed, String::new())) }
        }),
        Contents::Image(image) => ElfFile::held(image.clone(), origin()).map_err(unreadable),
        Contents::Unavailable(problem) if !matches!(module.kind, ModuleKind::File | ModuleKind::Vdso) => {
            return Err((*problem, String::new()));
        }
        Contents::Unsought => search.binary(module).map_err(|problem| (problem, String::new())),
        Contents::Unavailable(problem) => search.binary(module).map_err(|_| (*problem, String::new())),
        Contents::Jit(_) | Contents::RunningKernel => Err((NameProblem::NoJitMap, String::new())),
    };
    let container =
        request.root.as_ref().map(|root| PathBuf::from(format!("/proc/self/fd/{}", root.as_raw_fd())));
    match (search.debug_file(module, binary.as_ref().ok(), container.as_deref()), binary) {
        (None, Err(problem)) => Err(problem),
        (debug, binary) => Ok(Files { binary: binary.ok(), debug, container }),
    }
}
