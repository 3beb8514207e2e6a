//! Why a stack is cut or an address has no name, and what to do about it.

use precord_format::{ModuleKind, NameProblem, NameSource, StackEnd};

use crate::profile::{Binary, Profile};

/// (cause, remedy).
pub fn explain_end(end: StackEnd, stack_bytes: u32) -> (String, &'static str) {
    /// The kernel's limit, less what a sample needs beside.
    const LARGEST_COPY: u32 = 65_000;
    let (cause, remedy) = match end {
        StackEnd::CopyLimit => {
            let remedy = if stack_bytes < LARGEST_COPY {
                "use --call-graph dwarf,65528"
            } else {
                "build with frame pointers and use --call-graph fp"
            };
            return (
                format!("they are deeper than the {} KiB that the kernel copies", stack_bytes.div_ceil(1024)),
                remedy,
            );
        }
        StackEnd::Root => ("they are complete", ""),
        StackEnd::PageAbsent => (
            "the kernel stopped copying at a stack page that was not in memory, or at the end of a signal's own stack",
            "smaller arrays on the stack avoid the former",
        ),
        StackEnd::NoUnwindInfo => (
            "they pass through code with neither unwind tables nor a frame pointer",
            "build it with -fasynchronous-unwind-tables",
        ),
        StackEnd::BadUnwindInfo => ("the unwind tables of some code are wrong, or it switches stacks", ""),
        StackEnd::Unmapped => ("they lead outside all known code", ""),
        StackEnd::BinaryUnreadable => ("a binary could not be read while recording", ""),
        StackEnd::NoUserStack => ("the process was starting or exiting, and had no stack", ""),
        StackEnd::DepthLimit => ("they have more frames than a recording can hold", ""),
        StackEnd::NotRecorded => ("stacks were not recorded", "record without --call-graph none"),
        StackEnd::FramePointerEnd => {
            ("the chain of frame pointers ended early", "record with --call-graph dwarf")
        }
        StackEnd::ForeignAbi => {
            ("32-bit programs are not unwound", "build with frame pointers and use --call-graph fp")
        }
        StackEnd::Dropped => ("the switches came too fast to keep their stacks, or before the recording", ""),
        StackEnd::Forbidden => (
            "this user may not have the stacks of blocked threads",
            "record with sudo, or set kernel.perf_event_paranoid=1",
        ),
        StackEnd::Damaged => ("their outer frames are in a damaged part of the file", ""),
        StackEnd::Precise => (
            "precise sampling takes the address some instructions before the stack, so callers are missing or unconfirmed",
            "record without :p, :P and -d for whole stacks",
        ),
        StackEnd::Other => ("of a reason that this release does not know", ""),
    };
    (cause.into(), remedy)
}

/// (cause, remedy) for a binary's unnamed addresses.
pub fn explain_unnamed(profile: &Profile, binary: &Binary) -> (String, String) {
    let name = &profile[binary.name];
    let path = String::from_utf8_lossy(&binary.module.path);
    let is_packaged = ["/usr/", "/lib", "/bin/", "/sbin/"].iter().any(|prefix| path.starts_with(prefix))
        && !path.starts_with("/usr/local/");
    let is_glibc = ["libc.so.6", "ld-linux", "libm.so", "libpthread", "libc-2."]
        .iter()
        .any(|prefix| name.starts_with(prefix));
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
        (Some(NameProblem::Stripped), _) if is_glibc => {
            ("is stripped", "install libc6-dbg (or glibc-debuginfo) and report again")
        }
        (Some(NameProblem::Stripped), _) if is_packaged => (
            "is stripped",
            "install its -dbgsym or -debuginfo package, or set DEBUGINFOD_URLS, and report again",
        ),
        (Some(NameProblem::Stripped), _) => {
            ("is stripped", "pass --debug-dir with an unstripped copy, or build without stripping")
        }
        (Some(NameProblem::Missing), _) => ("was not found", "pass --debug-dir or --symfs with a copy"),
        (Some(NameProblem::Deleted), _) => (
            "was deleted while it ran, and only root can reach a deleted library",
            "record with sudo, or restart the program",
        ),
        (Some(NameProblem::Changed), _) => {
            ("has been replaced by another build", "pass --debug-dir with the recorded one, or record again")
        }
        (Some(NameProblem::NoBuildId), _) => (
            "has no build id, so no file can be trusted to be it",
            "record with symbols, or link with -Wl,--build-id",
        ),
        (Some(NameProblem::Unreadable), _) => ("could not be read", "pass --debug-dir with a readable copy"),
        (Some(NameProblem::KernelRestricted), _) => {
            ("hides its symbols' addresses from this user", "use sudo, or set kernel.kptr_restrict=0")
        }
        (Some(NameProblem::OtherKernel), _) => {
            ("is not the one that is running here", "report on the recorded machine, or record with symbols")
        }
        (Some(NameProblem::NoJitMap), _) => (
            "is generated code that its runtime did not describe",
            "run node with --perf-basic-prof, or java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
        ),
        (Some(NameProblem::Unmapped | NameProblem::Other) | None, _) => ("has not been named", ""),
    };
    let detail = if binary.detail.is_empty() { String::new() } else { format!(" ({})", binary.detail) };
    (format!("{cause}{detail}"), remedy.into())
}
