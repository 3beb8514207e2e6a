//! Where each binary's code comes from, as far as a recording shows. Advice depends on it.

use foldhash::HashMap;
use precord_format::{ModuleKind, Pid, StackEnd, UnwindMethod};

use crate::profile::{BinaryId, Profile};

/// A runtime that generates code.
pub struct Runtime {
    /// The file names of the runtime's binaries, or prefixes of them.
    binaries: &'static [&'static str],
    /// Prefixes of the names that the runtime gives to threads.
    threads: &'static [&'static str],
    /// Advice on how to make the runtime write the symbols of its generated code.
    pub for_names: &'static str,
    /// The same advice for a process that is already running, if there is a way.
    pub for_names_while_running: Option<fn(Pid) -> String>,
    /// The option that makes the generated code keep frame pointers. `None` if it does so by default.
    pub for_stacks: Option<StartOption>,
}

/// A command-line option, and the program that takes it.
#[derive(Clone, Copy)]
pub struct StartOption {
    pub program: &'static str,
    pub option: &'static str,
}

const RUNTIMES: [Runtime; 3] = [
    Runtime {
        binaries: &["node", "nodejs", "libnode.so"],
        threads: &["node", "nodejs"],
        for_names: "start node with --perf-basic-prof",
        for_names_while_running: None,
        for_stacks: None,
    },
    Runtime {
        binaries: &["libjvm.so"],
        threads: &["java", "VM Thread", "C1 CompilerThre", "C2 CompilerThre"],
        for_names: "start java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
        for_names_while_running: Some(|pid| {
            format!("run `jcmd {} Compiler.perfmap` before the recording ends", pid.0)
        }),
        for_stacks: Some(StartOption { program: "java", option: "-XX:+PreserveFramePointer" }),
    },
    Runtime {
        binaries: &["libcoreclr.so", "libclrjit.so"],
        threads: &["dotnet", ".NET"],
        for_names: "start it with DOTNET_PerfMapEnabled=1",
        for_names_while_running: None,
        for_stacks: None,
    },
];

/// A prefix matches only as a whole word: `libnode.so.108` and `.NET TP Worker`, but not `node_exporter`.
fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    prefixes
        .iter()
        .filter_map(|start| name.strip_prefix(start))
        .any(|rest| rest.is_empty() || rest.starts_with(['.', ' ']))
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Language {
    #[default]
    Unknown,
    Rust,
    Go,
}

#[derive(Clone, Default)]
pub struct Origin {
    /// The runtime that generated this code, or that this binary is a part of.
    pub runtime: Option<&'static Runtime>,
    pub language: Language,
    /// The binary is in a directory that belongs to the distribution's packages.
    pub is_packaged: bool,
    /// How many of its addresses were unwound with unwind tables, and how many had no such tables.
    with_tables: u32,
    without_tables: u32,
}

impl Origin {
    /// Whether the user is likely to have built the binary, and so can rebuild it with other flags.
    pub fn is_users_own(&self) -> bool {
        !self.is_packaged && self.runtime.is_none()
    }

    /// If most of the code has unwind tables, the compiler was asked for them. The rest is assembly, to which no
    /// compiler flag will add tables.
    pub fn mostly_has_unwind_tables(&self) -> bool {
        self.with_tables > self.without_tables
    }
}

/// Each binary's origin, indexed by `BinaryId`. This makes a pass over the frames of all stacks.
pub fn origins(profile: &Profile) -> Vec<Origin> {
    let mut origins = vec![Origin::default(); profile.binaries.len()];
    for (origin, binary) in origins.iter_mut().zip(&profile.binaries) {
        let path = String::from_utf8_lossy(&binary.module.path);
        let name = path.rsplit('/').next().unwrap_or_default();
        origin.runtime = RUNTIMES.iter().find(|runtime| starts_with_any(name, runtime.binaries));
        origin.is_packaged =
            ["/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/"].iter().any(|start| path.starts_with(start))
                && !["/usr/local/", "/usr/src/"].iter().any(|start| path.starts_with(start));
    }
    add_languages(profile, &mut origins);
    add_runtimes_by_thread(profile, &mut origins);
    add_runtimes_by_call(profile, &mut origins);
    count_tables(profile, &mut origins);
    origins
}

/// Detects languages by their standard libraries' functions. Every thread starts in those, so stacks contain them.
fn add_languages(profile: &Profile, origins: &mut [Origin]) {
    const RUST: [&str; 5] = ["std::rt::", "std::sys::", "core::ops::", "core::iter::", "<alloc::"];
    const GO: [&str; 3] = ["runtime.goexit", "runtime.main", "runtime.mstart"];
    for function in &profile.functions {
        let starts_with = |start: &&str| profile[function.name].starts_with(start);
        if RUST.iter().any(starts_with) {
            origins[function.binary.0 as usize].language = Language::Rust;
        } else if GO.iter().any(starts_with) {
            origins[function.binary.0 as usize].language = Language::Go;
        }
    }
}

/// Detects a process's runtime by its thread names, since stacks that stop in generated code may never reach the
/// runtime's binary.
fn add_runtimes_by_thread(profile: &Profile, origins: &mut [Origin]) {
    let mut by_process = HashMap::default();
    for thread in &profile.threads {
        let name = &profile[thread.last_name()];
        if let Some(runtime) = RUNTIMES.iter().find(|runtime| starts_with_any(name, runtime.threads)) {
            by_process.insert((thread.recording, thread.pid), runtime);
        }
    }
    for (origin, binary) in origins.iter_mut().zip(&profile.binaries) {
        if let Some((pid, _)) = binary.module.owner {
            origin.runtime = by_process.get(&(binary.recording, pid)).copied();
        }
    }
}

/// Generated code belongs to the runtime that calls it, or that it calls.
fn add_runtimes_by_call(profile: &Profile, origins: &mut [Origin]) {
    let is_generated = |binary: BinaryId| profile[binary].module.kind == ModuleKind::Jit;
    for node in &profile.nodes {
        let Some(caller) = profile.node(node.parent) else { continue };
        let (callee, caller) = (profile[node.address].binary, profile[caller.address].binary);
        for (generated, other) in [(callee, caller), (caller, callee)] {
            if is_generated(generated)
                && let Some(runtime) = origins[other.0 as usize].runtime
            {
                origins[generated.0 as usize].runtime = Some(runtime);
            }
        }
    }
}

fn count_tables(profile: &Profile, origins: &mut [Origin]) {
    let mut is_counted = vec![false; profile.addresses.len()];
    for node in &profile.nodes {
        // A frame's `method` says how it was found from its callee. So the caller's method tells whether this node's
        // address has unwind tables.
        let has_tables = match profile.node(node.parent).map(|caller| caller.method) {
            Some(UnwindMethod::Tables) => true,
            Some(UnwindMethod::FramePointer | UnwindMethod::Instructions) => false,
            None if node.end == StackEnd::NoUnwindInfo => false,
            _ => continue,
        };
        if !std::mem::replace(&mut is_counted[node.address.0 as usize], true) {
            let origin = &mut origins[profile[node.address].binary.0 as usize];
            if has_tables {
                origin.with_tables += 1;
            } else {
                origin.without_tables += 1;
            }
        }
    }
}
