//! Unwinds with tables, code, registers and a stack that are all arbitrary, and need not agree with each other.

use std::rc::Rc;

use precord_format::{Arch, FileOffset, FrameKind, limits};
use precord_record::kernel::{StackBytes, UserState};
use precord_record::unwind::{
    Architecture, Code, Rule, Section, Segment, Shortcuts, Tables, Trail, UnwindSections, Walk,
};

use crate::take_part;

const CODE: std::ops::Range<u64> = 0x1000..0x2000;
/// The lowest of the stack addresses that `words` produces.
const STACK: u64 = 0x7000_0000;

/// One binary, mapped at `CODE`.
struct MappedBinary<'a> {
    tables: Tables,
    machine_code: &'a [u8],
}

impl Code for MappedBinary<'_> {
    fn rule(&mut self, address: u64, kind: FrameKind) -> Option<Rc<Rule>> {
        let code = |offset: FileOffset| {
            let rest =
                self.machine_code.get(offset.0.wrapping_sub(CODE.start) as usize..).unwrap_or_default();
            rest[..rest.len().min(256)].to_vec()
        };
        CODE.contains(&address).then(|| self.tables.rule(FileOffset(address), kind, code))
    }

    fn follows_a_call(&self, address: u64) -> bool {
        CODE.contains(&address) && address % 2 == 1
    }

    fn highest_address(&self) -> u64 {
        u32::MAX.into()
    }

    fn version(&self) -> u32 {
        1
    }
}

/// Expands each u16 to a word that is likely to matter: a low value such as a code address, a stack address, or a
/// value near `u64::MAX`.
fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|short| match u64::from(u16::from_le_bytes(*short)) {
        low @ ..0x8000 => low,
        middle @ ..0xf000 => STACK + middle - 0x8000,
        high => high | !0xffff,
    })
}

/// The first byte picks the architecture. Six parts follow, each with its length before it.
pub fn unwinder(bytes: &[u8]) {
    let Some((choice, mut bytes)) = bytes.split_first() else { return };
    let architecture = Architecture::of(if choice % 2 == 0 { Arch::X86_64 } else { Arch::Aarch64 });
    let architecture = architecture.expect("both are unwound");
    let registers = take_part(&mut bytes);
    let stack = take_part(&mut bytes);
    let eh_frame_hdr = take_part(&mut bytes);
    let eh_frame = take_part(&mut bytes);
    let debug_frame = take_part(&mut bytes);
    let machine_code = take_part(&mut bytes);
    let user = UserState {
        register_mask: architecture.perf_register_mask(),
        registers: words(registers).collect(),
        stack: StackBytes::Owned(words(stack).flat_map(u64::to_le_bytes).collect()),
        ..Default::default()
    };
    let sections = UnwindSections {
        segments: vec![Segment { in_file: 0..CODE.end, address: 0 }],
        eh_frame_hdr: Section { address: 0x2000, bytes: eh_frame_hdr.into() },
        eh_frame: Section { address: 0x2100, bytes: eh_frame.into() },
        debug_frame: debug_frame.into(),
        plt: 0x1f00..0x1f80,
        entry: 0x1f80,
        ..Default::default()
    };
    let mut frames = Vec::new();
    let code = &mut MappedBinary { tables: Tables::new(architecture, sections), machine_code };
    let Some(walk) = Walk::new(architecture, &user, code) else { return };
    // With debug assertions, this also checks the quick walk against the full one.
    walk.unwind_quickly(code, &mut Shortcuts::default(), &mut Trail::default(), &mut frames);
    assert!(frames.len() <= limits::STACK_DEPTH);
    // Each caller's address must be in the code. Any other value from the stack could be a secret of the program.
    assert!(frames.iter().skip(1).all(|frame| CODE.contains(&frame.address)));
}
