//! Whether BPF can be used without harm, and without changing what the samples hold.

use object::LittleEndian;
use object::read::elf::{ElfFile64, ProgramHeader};
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use crate::kernel::SourceId;
use crate::live::attrs::Attrs;
use crate::rings::RingKind;
use crate::sys::system::vdso_image;

/// A source of samples, and the ring that they go to.
pub struct Sampled {
    pub id: SourceId,
    pub attr: perf_event_attr,
    pub ring: RingKind,
}

pub fn suitable_sources(attrs: &Attrs) -> Vec<Sampled> {
    let mut sources = Vec::new();
    for (index, member) in attrs.members().enumerate() {
        // Each type of core has an attr of its own.
        let variants = &member.probed.variants;
        if variants.iter().all(|variant| can_stand_in_for(&variant.attr)) {
            sources.push(Sampled { id: SourceId(index), attr: variants[0].attr, ring: member.ring });
        }
    }
    if let Some(attr) = attrs.clock.as_ref().and_then(|(_, plan)| plan.fast).filter(can_stand_in_for) {
        sources.push(Sampled { id: attrs.source_of_fast_clocks(), attr, ring: RingKind::Samples });
    }
    sources
}

/// Whether the walker's record has all that the event's samples have.
///
/// It has no data address, no counts and no tracepoint's fields. A precise sample has two sets of registers, and other
/// types of event, such as AMD's IBS, can be precise without being asked.
fn can_stand_in_for(attr: &perf_event_attr) -> bool {
    let types =
        [abi::PERF_TYPE_SOFTWARE, abi::PERF_TYPE_HARDWARE, abi::PERF_TYPE_HW_CACHE, abi::PERF_TYPE_RAW];
    let stacks = abi::PERF_SAMPLE_CALLCHAIN | abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER;
    let expected = u64::from(FIELDS_FROM_THE_KERNEL | stacks);
    types.contains(&attr.type_)
        && attr.precise_ip() == 0
        && attr.sample_type & !u64::from(abi::PERF_SAMPLE_PERIOD) == expected
}

/// The fields that the kernel adds to each of the walker's records.
pub const FIELDS_FROM_THE_KERNEL: u32 = abi::PERF_SAMPLE_IDENTIFIER
    | abi::PERF_SAMPLE_IP
    | abi::PERF_SAMPLE_TID
    | abi::PERF_SAMPLE_TIME
    | abi::PERF_SAMPLE_CPU;

/// Before Linux 6.4 and 6.1.36, reading user memory from BPF in an interrupt can deadlock the machine. Commit
/// d319f344561d, "mm: Fix copy_from_user_nofault()", cured that.
pub fn is_kernel_safe() -> bool {
    kernel_version().is_some_and(is_safe)
}

fn is_safe(version: [u8; 3]) -> bool {
    version >= [6, 4, 0] || ([6, 1, 36]..[6, 2, 0]).contains(&version)
}

/// From the vdso's note. `uname` would not do: Debian calls every 6.1 kernel 6.1.0.
fn kernel_version() -> Option<[u8; 3]> {
    let image = vdso_image()?;
    let vdso = ElfFile64::<LittleEndian>::parse(&image[..]).ok()?;
    let mut headers = vdso.elf_program_headers().iter();
    let mut notes = headers.find_map(|header| header.notes(LittleEndian, &image[..]).ok()?)?;
    loop {
        let note = notes.next().ok()??;
        if let (b"Linux", 0, &[patch, minor, major, 0]) =
            (note.name(), note.n_type(LittleEndian).0, note.desc())
        {
            return Some([major, minor, patch]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_that_can_deadlock_are_refused() {
        assert!([[6, 1, 36], [6, 1, 255], [6, 4, 0], [7, 0, 0]].into_iter().all(is_safe));
        assert!(![[5, 19, 40], [6, 1, 35], [6, 2, 40]].into_iter().any(is_safe));
    }

    #[test]
    fn the_version_is_the_running_kernels() {
        let [major, minor, _] = kernel_version().unwrap();
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        assert!(release.starts_with(&format!("{major}.{minor}")), "{release}");
    }
}
