//! Why a stack is cut or an address has no name or line, and what to do about it.
//!
//! A remedy is given only where it fits the cause and the `origin` of the code. A wrong remedy is worse than none.

use std::cell::OnceCell;

use precord_format::{ModuleKind, NameProblem, NameSource, StackEnd};

use super::origin::{Language, Origin, StartOption, origins};
use crate::profile::{Address, BinaryId, Profile};
use crate::symbols::tells_of_missing_file;

const INSTALL_DEBUG_PACKAGE: &str =
    "install its -dbgsym or -debuginfo package, or set DEBUGINFOD_URLS, and report again";
const WITH_THE_KERNELS_HELP: &str = "record with sudo, or set kernel.perf_event_paranoid=1";
const BUILD_WITH_TABLES: &str = "build it with -fasynchronous-unwind-tables";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Advice {
    pub cause: String,
    /// Empty if there is none.
    pub remedy: String,
}

fn advice(cause: impl Into<String>, remedy: impl Into<String>) -> Advice {
    Advice { cause: cause.into(), remedy: remedy.into() }
}

/// Whether the address has a function name, but lacks the debug information for its line or its inlined functions.
pub fn lacks_lines(profile: &Profile, address: &Address) -> bool {
    let binary = &profile[address.binary];
    // `detail` describes a problem with the debug information, such as a missing .dwo file. The binary may then still
    // have line numbers, but not its inlined functions.
    let has_incomplete_dwarf = !binary.detail.is_empty() && address.locations().len() == 1;
    binary.module.kind == ModuleKind::File
        && address.is_named()
        && !binary.module.is_heap_shim()
        && (has_incomplete_dwarf || address.locations().all(|at| profile[at].file.is_none()))
}

pub struct Adviser<'a> {
    pub profile: &'a Profile,
    /// By binary. Worked out on first use, because most reports need no advice.
    origins: OnceCell<Vec<Origin>>,
}

impl<'a> Adviser<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self { profile, origins: OnceCell::new() }
    }

    fn origin(&self, binary: BinaryId) -> &Origin {
        &self.origins.get_or_init(|| origins(self.profile))[binary.0 as usize]
    }

    /// Advice on a truncated stack. `outermost` is the binary of the last frame that was found.
    /// The cause is worded to follow "because".
    pub fn on_cut_stack(&self, end: StackEnd, outermost: Option<BinaryId>) -> Advice {
        let recording =
            self.profile.recordings.get(outermost.map_or(0, |binary| self.profile[binary].recording));
        let stack_bytes =
            recording.and_then(|recording| recording.run.as_ref()).map_or(0, |run| run.stack_bytes);
        let Some(binary) = outermost else { return on_end(end, stack_bytes) };
        let name = &self.profile[self.profile[binary].name];
        match (self.profile[binary].module.kind, end) {
            (ModuleKind::Jit, StackEnd::NoUnwindInfo | StackEnd::Unmapped | StackEnd::FramePointerEnd) => {
                advice(
                    "they end in generated code that keeps no frame pointer",
                    self.for_generated_stacks(binary),
                )
            }
            (ModuleKind::File, StackEnd::NoUnwindInfo) if self.was_built_without_tables(binary) => advice(
                format!("they end in {name}, which has neither unwind tables nor frame pointers"),
                BUILD_WITH_TABLES,
            ),
            (_, StackEnd::NoUnwindInfo) => advice(
                format!(
                    "they end in code of {name} that has no unwind tables, such as assembly or the start of a coroutine"
                ),
                "",
            ),
            (_, StackEnd::BadUnwindInfo | StackEnd::Unmapped | StackEnd::BinaryUnreadable) => {
                advice(format!("{}, in {name}", on_end(end, stack_bytes).cause), "")
            }
            _ => on_end(end, stack_bytes),
        }
    }

    fn for_generated_stacks(&self, binary: BinaryId) -> String {
        let Some(StartOption { program, option }) =
            self.origin(binary).runtime.and_then(|runtime| runtime.for_stacks)
        else {
            return String::new();
        };
        let run = self.profile.recordings[self.profile[binary].recording].run.as_ref();
        let is_given =
            run.is_some_and(|run| run.command.iter().any(|argument| argument == option.as_bytes()));
        if is_given { String::new() } else { format!("start {program} with {option}") }
    }

    fn was_built_without_tables(&self, binary: BinaryId) -> bool {
        let origin = self.origin(binary);
        // The flag in `BUILD_WITH_TABLES` is for C and C++. Rust and Go make unwind tables anyway.
        origin.is_users_own() && origin.language == Language::Unknown && !origin.mostly_has_unwind_tables()
    }

    pub fn on_frame_pointer_steps(&self, binary: BinaryId) -> Advice {
        let remedy = if self.was_built_without_tables(binary) { BUILD_WITH_TABLES } else { "" };
        advice("some of its code has no unwind tables, so a caller may be skipped", remedy)
    }

    /// The cause is a complete clause, in which "it" is the binary.
    pub fn on_missing_lines(&self, binary: BinaryId) -> Advice {
        let (origin, detail) = (self.origin(binary), &self.profile[binary].detail);
        if !detail.is_empty() {
            // The user can supply a missing debug file, but there is no remedy for a damaged one.
            return advice(
                detail,
                if tells_of_missing_file(detail) { "pass --debug-dir with that file" } else { "" },
            );
        }
        let remedy = match origin.language {
            _ if origin.is_packaged => self.for_packaged(binary),
            _ if !origin.is_users_own() => "",
            Language::Rust => "use cargo precord, or build with CARGO_PROFILE_RELEASE_DEBUG=limited",
            Language::Go => "build without -s and -w in -ldflags",
            Language::Unknown => "build with -g, or pass --debug-dir with its debug file",
        };
        advice("it has no line information there, so inlined functions count as their callers", remedy)
    }

    fn for_packaged(&self, binary: BinaryId) -> &'static str {
        let name = &self.profile[self.profile[binary].name];
        let is_glibc = ["libc.so.6", "ld-linux", "libm.so", "libpthread", "libc-2."]
            .iter()
            .any(|start| name.starts_with(start));
        match self.profile[binary].source {
            Some(NameSource::Dwarf) => "",
            _ if is_glibc => "install libc6-dbg (or glibc-debuginfo) and report again",
            _ => INSTALL_DEBUG_PACKAGE,
        }
    }

    fn for_generated_names(&self, id: BinaryId) -> String {
        let Some(runtime) = self.origin(id).runtime else {
            return "have it write /tmp/perf-PID.map or a jitdump, if it can".into();
        };
        let binary = &self.profile[id];
        // A process that the recorder attached to has most likely outlived the recording. It has then not yet written
        // the symbol map that it writes at exit.
        let run = self.profile.recordings[binary.recording].run.as_ref();
        let was_attached_to = run.is_some_and(|run| !run.target.is_empty());
        match (runtime.for_names_while_running, binary.module.owner) {
            (Some(remedy), Some((pid, _))) if was_attached_to => remedy(pid),
            _ => runtime.for_names.into(),
        }
    }

    /// The cause is worded to follow the binary's name, as in "libfoo.so is stripped".
    pub fn on_unnamed(&self, id: BinaryId) -> Advice {
        let binary = &self.profile[id];
        let (cause, remedy) = match (binary.problem, binary.module.kind) {
            (_, ModuleKind::Unmapped) => ("lies outside all known mappings", ""),
            (_, ModuleKind::Other) => ("is in a damaged or unknown part of the recording", ""),
            (Some(NameProblem::Stripped), ModuleKind::Kernel | ModuleKind::KernelModule) => {
                ("has generated code that the kernel does not list", "")
            }
            (Some(NameProblem::Stripped), ModuleKind::Vdso) => {
                ("has functions without symbols", "the caller tells which clock it is")
            }
            (Some(NameProblem::Stripped), ModuleKind::Jit) => ("has code that its runtime did not list", ""),
            (Some(NameProblem::Stripped), _) if binary.source == Some(NameSource::Dwarf) => {
                ("has code without symbols", "")
            }
            (Some(NameProblem::Stripped), _) if self.origin(id).is_packaged => {
                ("is stripped", self.for_packaged(id))
            }
            (Some(NameProblem::Stripped), _) if !self.origin(id).is_users_own() => {
                ("is stripped", "pass --debug-dir with its debug file")
            }
            (Some(NameProblem::Stripped), _) => {
                ("is stripped", "pass --debug-dir with an unstripped copy, or build without stripping")
            }
            (Some(NameProblem::Missing), _) => ("was not found", "pass --debug-dir or --symfs with a copy"),
            (Some(NameProblem::Deleted), _) => (
                "was deleted, and could not be read from the memory of its process",
                "record with sudo, or pass --debug-dir with a copy",
            ),
            (Some(NameProblem::NotElf), _) => {
                ("is not an ELF file, and no runtime has listed names for its code", "")
            }
            (Some(NameProblem::Changed), _) => (
                "has been replaced by another build",
                "pass --debug-dir with the recorded one, or record again",
            ),
            (Some(NameProblem::NoBuildId), _) => (
                "has no build id, so no file can be trusted to be it",
                "record with symbols, or link with -Wl,--build-id",
            ),
            (Some(NameProblem::Unreadable), _) => {
                ("could not be read", "pass --debug-dir with a readable copy")
            }
            (Some(NameProblem::KernelRestricted), _) => {
                ("hides its symbols' addresses from this user", "use sudo, or set kernel.kptr_restrict=0")
            }
            (Some(NameProblem::OtherKernel), _) => (
                "is not the one that is running here",
                "report on the recorded machine, or record with symbols",
            ),
            (Some(NameProblem::NoJitMap), _) => {
                return advice(
                    "is generated code that its runtime did not describe",
                    self.for_generated_names(id),
                );
            }
            (Some(NameProblem::Unmapped | NameProblem::Other) | None, _) => ("has not been named", ""),
        };
        let detail = if binary.detail.is_empty() { String::new() } else { format!(" ({})", binary.detail) };
        advice(format!("{cause}{detail}"), remedy)
    }
}

/// Advice from the reason why unwinding ended, whatever the binary. `stack_bytes` is the size of the stack copy.
fn on_end(end: StackEnd, stack_bytes: u32) -> Advice {
    /// About the largest stack copy: the kernel's limit on a sample, less the sample's other fields.
    const LARGEST_COPY: u32 = 65_000;
    let (cause, remedy) = match end {
        StackEnd::CopyLimit => {
            let remedy = if stack_bytes < LARGEST_COPY {
                "use --call-graph dwarf,65528"
            } else {
                "build with frame pointers and use --call-graph fp"
            };
            return advice(
                format!(
                    "they are deeper than the {} KiB that the kernel copies, and the rest could not be read",
                    stack_bytes.div_ceil(1024)
                ),
                remedy,
            );
        }
        StackEnd::Root => ("they are complete", ""),
        StackEnd::PageAbsent => (
            "the kernel stopped copying at a stack page that was not in memory, and the rest could not be read",
            "smaller arrays on the stack avoid that",
        ),
        StackEnd::OtherStack => {
            ("they go on in another stack, as a signal handler's can, and that could not be read", "")
        }
        StackEnd::CodeChanged => {
            ("their code had just been replaced when BPF unwound them", "record with --no-bpf")
        }
        StackEnd::NoUnwindInfo => ("they end in code with neither unwind tables nor a frame pointer", ""),
        StackEnd::BadUnwindInfo => ("some code switches stacks or has wrong unwind tables", ""),
        StackEnd::Unmapped => ("they lead outside all known code", ""),
        StackEnd::BinaryUnreadable => ("a binary could not be read while recording", ""),
        StackEnd::NoUserStack => ("the process was starting or exiting, and had no stack", ""),
        StackEnd::DepthLimit => ("they have more frames than a recording can hold", ""),
        StackEnd::SimulatedDepth => {
            ("the simulator tells only so many callers apart", "raise --callers, which is slower")
        }
        StackEnd::NotRecorded => ("stacks were not recorded", "record without --call-graph none"),
        StackEnd::FramePointerEnd => {
            ("the chain of frame pointers ended early", "record with --call-graph dwarf")
        }
        StackEnd::ForeignAbi => {
            ("32-bit programs are not unwound", "build with frame pointers and use --call-graph fp")
        }
        StackEnd::Dropped => ("the switches came too fast to keep their stacks", ""),
        StackEnd::Forbidden => {
            ("this user may not read the stacks of blocked threads", WITH_THE_KERNELS_HELP)
        }
        StackEnd::NotCaught => ("the waits ended before they could be read", WITH_THE_KERNELS_HELP),
        StackEnd::UnknownRegister => {
            ("/proc does not give all the registers of a blocked thread", WITH_THE_KERNELS_HELP)
        }
        StackEnd::Damaged => ("their outer frames are in a damaged part of the file", ""),
        StackEnd::Precise => (
            "precise sampling takes the address some instructions before the stack, so callers are missing or unconfirmed",
            "record without :p, :P and -d for whole stacks",
        ),
        StackEnd::Other => ("of a reason that this release does not know", ""),
    };
    advice(cause, remedy)
}
