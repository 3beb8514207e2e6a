//! Searches this machine's files for the function names that a recording lacks, or for a more detailed source of names.

use std::collections::BTreeMap;

use precord_elf::{Contents, NameRequest};
use precord_format::{FileOffset, ModuleId, ModuleKind, NameProblem, NameSource, Names};

use super::{Address, Binary, BinaryId, Profile};
use crate::symbols::{Progress, Symbolizer, running_kernel};

/// Adds the names to the profile, and returns them. The `module` field of each holds the number of a `BinaryId`.
pub fn add(profile: &mut Profile, symbolizer: &mut Symbolizer, progress: &dyn Progress) -> Vec<Names> {
    // A binary gets one request for the addresses that were never looked up, and one for the others.
    let mut wanted = BTreeMap::<(BinaryId, bool), Vec<FileOffset>>::new();
    // Address 0 is the placeholder for damaged frames.
    for address in profile.addresses.iter().skip(1).filter(|address| is_worth_asking(profile, address)) {
        wanted.entry((address.binary, address.source.is_some())).or_default().push(address.offset);
    }
    let mut requests = Vec::new();
    for ((id, was_looked_up), mut offsets) in wanted {
        offsets.sort_unstable();
        offsets.dedup();
        let binary = &profile[id];
        let request = NameRequest {
            id: ModuleId(id.0),
            module: binary.module.clone(),
            contents: contents_of(profile, binary),
            root: None,
            offsets,
        };
        // DWARF that was incomplete counts as a symbol table, so that complete DWARF can replace it.
        let existing_source =
            binary.source.filter(|_| was_looked_up).map(|source| source.min(NameSource::SymbolTable));
        requests.push((request, existing_source));
    }
    let found = symbolizer.improve(requests, progress);
    for names in &found {
        profile.add_names(BinaryId(names.module.0), names);
    }
    found
}

fn is_worth_asking(profile: &Profile, address: &Address) -> bool {
    let binary = &profile[address.binary];
    match address.source {
        None => true,
        // A `detail` message means that some of the DWARF was missing or damaged.
        Some(NameSource::Dwarf) => !binary.detail.is_empty(),
        Some(source) => source < NameSource::KernelSymbols && !profile.recordings[binary.recording].is_live,
    }
}

/// Where the symbolizer is to find the binary.
fn contents_of(profile: &Profile, binary: &Binary) -> Contents {
    if let Some(image) = &binary.image {
        return Contents::Image(image.clone());
    }
    let run = profile.recordings[binary.recording].run.as_ref();
    let is_this_boot = || run.is_some_and(|run| running_kernel::has_boot_id(&run.boot_id));
    let is_this_build = || binary.module.build_id.as_ref().is_some_and(running_kernel::has_build_id);
    match binary.module.kind {
        ModuleKind::File | ModuleKind::Vdso => Contents::Unsought,
        ModuleKind::Kernel | ModuleKind::KernelModule if is_this_boot() => Contents::RunningKernel,
        ModuleKind::Kernel if is_this_build() => Contents::RunningKernel,
        ModuleKind::Kernel | ModuleKind::KernelModule => Contents::Unavailable(NameProblem::OtherKernel),
        ModuleKind::Jit => Contents::Unavailable(NameProblem::NoJitMap),
        ModuleKind::Unmapped
        | ModuleKind::Skid
        | ModuleKind::Interpreted
        | ModuleKind::Join
        | ModuleKind::KernelTime
        | ModuleKind::Omission
        | ModuleKind::Other => Contents::Unavailable(NameProblem::Unmapped),
    }
}
