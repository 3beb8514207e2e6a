//! Distinguishes the user's own code from libraries, toolchains and runtimes.
//!
//! Only what the recording holds is consulted, so every machine gives the same answer. `paths` judges binaries and
//! source files. `names` judges the functions that have no source file. This file combines the two with the user's
//! corrections.

mod names;
mod paths;

use foldhash::{HashMap, HashSet};
use precord_format::ModuleKind;
use regex::Regex;

use self::names::RustCrates;
use crate::profile::{Binary, Function, FunctionId, Profile, TextId};

/// The patterns of `--mine` and `--not-mine`, which override the built-in rules. Each pattern is tried on a function's
/// name, source file and binary.
#[derive(Clone, Debug, Default)]
pub struct Corrections {
    pub mine: Option<Regex>,
    /// A function that matches both patterns is not the user's.
    pub not_mine: Option<Regex>,
}

pub struct Ownership {
    /// Indexed by `FunctionId`.
    is_mine: Vec<bool>,
    /// The directories, crates, packages and binaries that hold the user's functions. The place with the most functions
    /// comes first.
    places: Vec<String>,
}

/// A function, with what is known of its origin.
struct Candidate<'a> {
    /// The number of its `FunctionId`.
    id: usize,
    name: &'a str,
    file: Option<&'a str>,
}

impl Candidate<'_> {
    fn matches(&self, pattern: &Option<Regex>) -> bool {
        is_match(pattern, self.name) || self.file.is_some_and(|file| is_match(pattern, file))
    }
}

fn is_match(pattern: &Option<Regex>, text: &str) -> bool {
    pattern.as_ref().is_some_and(|pattern| pattern.is_match(text))
}

impl Ownership {
    pub fn of(profile: &Profile, corrections: &Corrections) -> Self {
        let mut by_binary: Vec<Vec<Candidate>> = profile.binaries.iter().map(|_| Vec::new()).collect();
        for (id, (function, file)) in profile.functions.iter().zip(source_files(profile)).enumerate() {
            let Function { binary, name, .. } = *function;
            let file = file.map(|file| &*profile[file]).or_else(|| names::script_of(&profile[name]));
            by_binary[binary.0 as usize].push(Candidate { id, name: &profile[name], file });
        }

        let all_paths: Vec<_> =
            profile.binaries.iter().map(|binary| String::from_utf8_lossy(&binary.module.path)).collect();
        let python_libraries: HashSet<_> =
            all_paths.iter().filter_map(|path| paths::library_directory_of_python(path)).collect();
        let mut is_mine = vec![false; profile.functions.len()];
        let mut functions_by_place = HashMap::<String, usize>::default();
        for ((binary, functions), path) in profile.binaries.iter().zip(&by_binary).zip(&all_paths) {
            if is_match(&corrections.not_mine, path) {
                continue;
            }
            let came_with_python = python_libraries.iter().any(|directory| path.starts_with(directory));
            let may_hold_mine =
                may_hold_own_code(binary) && !came_with_python || is_match(&corrections.mine, path);
            let rules =
                may_hold_mine.then(|| BinaryRules::new(binary, path, &profile[binary.name], functions));
            for function in functions.iter().filter(|function| !function.matches(&corrections.not_mine)) {
                let corrected = || function.matches(&corrections.mine).then(|| "what --mine matches".into());
                if let Some(place) =
                    rules.as_ref().and_then(|rules| rules.place_of(function)).or_else(corrected)
                {
                    is_mine[function.id] = true;
                    *functions_by_place.entry(place).or_default() += 1;
                }
            }
        }
        let mut places: Vec<_> = functions_by_place.into_iter().collect();
        places.sort_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)));
        Self { is_mine, places: places.into_iter().map(|(place, _)| place).collect() }
    }

    pub fn is_mine(&self, function: FunctionId) -> bool {
        self.is_mine[function.0 as usize]
    }

    /// Whether no function is the user's.
    pub fn has_no_own_code(&self) -> bool {
        self.places.is_empty()
    }

    /// A short list of the places whose code counts as the user's.
    pub fn describe(&self) -> String {
        const MAX_LISTED_PLACES: usize = 5;
        let (listed, others) = self.places.split_at(self.places.len().min(MAX_LISTED_PLACES));
        match others.len() {
            0 => listed.join(", "),
            more => format!("{} and {more} more", listed.join(", ")),
        }
    }
}

fn may_hold_own_code(binary: &Binary) -> bool {
    match binary.module.kind {
        ModuleKind::File if binary.module.is_heap_shim() => false,
        ModuleKind::File => !paths::is_installed_binary(&String::from_utf8_lossy(&binary.module.path)),
        ModuleKind::Jit | ModuleKind::Interpreted => true,
        _ => false,
    }
}

/// For each function, the file that most of its sampled lines are in. A vote is needed because optimizers attribute a
/// few of a function's instructions to another function's file, mostly with line 0.
fn source_files(profile: &Profile) -> Vec<Option<TextId>> {
    #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
    struct Votes {
        with_line: u32,
        all: u32,
    }
    let mut votes = HashMap::<(FunctionId, TextId), Votes>::default();
    for location in &profile.locations {
        if let Some(file) = location.file {
            let votes = votes.entry((location.function, file)).or_default();
            votes.with_line += u32::from(location.line > 0);
            votes.all += 1;
        }
    }
    let mut winners = vec![None; profile.functions.len()];
    for ((function, file), votes) in votes {
        let winner = &mut winners[function.0 as usize];
        *winner = (*winner).max(Some((votes, file)));
    }
    winners.into_iter().map(|winner| winner.map(|(_, file)| file)).collect()
}

/// How the functions of one binary are judged.
struct BinaryRules<'a> {
    path: &'a str,
    /// In a Go program, the directory that holds the sources of the standard library.
    go_root: Option<&'a str>,
    without_source: WithoutSource<'a>,
}

/// How a function without a source file is judged.
enum WithoutSource<'a> {
    /// The user's code has debug information, so a function without any was linked in from libraries.
    NeverMine,
    ByCrate(RustCrates),
    ByJavaPackage,
    /// The function is the user's unless its name belongs to the C or C++ library.
    ByNativeName {
        binary: &'a str,
    },
}

impl<'a> BinaryRules<'a> {
    fn new(binary: &Binary, path: &'a str, binary_name: &'a str, functions: &[Candidate<'a>]) -> Self {
        let go_root = functions.iter().find_map(|function| paths::go_root(function.name, function.file?));
        let mut files = functions.iter().filter_map(|function| function.file);
        let all_names = functions.iter().map(|function| function.name);
        let without_source = if binary.module.kind == ModuleKind::Jit {
            WithoutSource::ByJavaPackage
        } else if go_root.is_some() || files.any(|file| paths::is_own_source(file, path, None)) {
            WithoutSource::NeverMine
        } else if let Some(crates) = RustCrates::of(binary_name, all_names) {
            WithoutSource::ByCrate(crates)
        } else {
            WithoutSource::ByNativeName { binary: binary_name }
        };
        Self { path, go_root, without_source }
    }

    /// Where the function is from, in words. `None` if it is not the user's.
    fn place_of(&self, function: &Candidate) -> Option<String> {
        // A Java method's file is only `List.java`, which says less than its package does.
        if let Some(file) = function.file.filter(|file| !file.ends_with(".java")) {
            return paths::is_own_source(file, self.path, self.go_root).then(|| paths::short_directory(file));
        }
        match &self.without_source {
            WithoutSource::NeverMine => None,
            WithoutSource::ByCrate(crates) => {
                crates.owner_of(function.name).map(|name| format!("crate {name}"))
            }
            WithoutSource::ByJavaPackage => names::own_java_package(function.name).map(String::from),
            WithoutSource::ByNativeName { binary } => {
                (!names::is_of_native_library(function.name)).then(|| format!("the binary {binary}"))
            }
        }
    }
}
