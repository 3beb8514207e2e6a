//! Where CPython keeps what we read, in each version.

use std::fmt;
use std::ops::Index;

/// The value of `PY_VERSION_HEX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(pub u32);

impl Version {
    pub const V3_10: Self = Self(0x030a_00f0);

    fn major_and_minor(self) -> (u32, u32) {
        (self.0 >> 24, self.0 >> 16 & 0xff)
    }

    /// An alpha, beta or release candidate of a new minor version. Its structs may differ from the release's.
    fn is_preview(self) -> bool {
        self.0 & 0xffff < 0xf0
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (major, minor) = self.major_and_minor();
        write!(f, "{}{major}.{minor}", if self.is_preview() { "a preview of CPython " } else { "CPython " })
    }
}

/// The offset of a field in a struct, named after both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offset {
    RuntimeInterpreters,
    InterpreterNext,
    InterpreterThreads,
    ThreadNext,
    /// Up to 3.12 it points to a `_PyCFrame`, which points to the frame.
    ThreadFrame,
    ThreadNativeId,
    ThreadDataStack,
    CFrameFrame,
    FramePrevious,
    FrameCode,
    FrameInstruction,
    FrameOwner,
    FrameIsEntry,
    FrameBytecodeCopy,
    CodeFile,
    /// The qualified name, except in 3.10, which has none.
    CodeName,
    CodeLineTable,
    CodeFirstLine,
    /// In 3.10 it points to a bytes object. Later the bytecode itself starts here.
    CodeBytecode,
    CodeBytecodeCopies,
    ObjectType,
    ObjectSize,
    TypeName,
    BytesData,
    StringState,
    StringLength,
    StringAsciiData,
}

/// Each row has the offset in 3.10, 3.11 and 3.12. From 3.13 the binary lists its own offsets in `_Py_DebugOffsets`, so
/// the row goes on with the index of the word that holds the offset in 3.13, 3.14 and 3.15. An index of 0 means that
/// the version has no such field, or that we do not read it.
const TABLE: [(Offset, [u16; 3], [u8; 3]); 27] = [
    (Offset::RuntimeInterpreters, [0, 40, 40], [5, 5, 5]),
    (Offset::InterpreterNext, [0, 0, 0], [8, 8, 8]),
    (Offset::InterpreterThreads, [0, 16, 72], [9, 9, 9]),
    (Offset::ThreadNext, [0, 8, 8], [21, 24, 24]),
    (Offset::ThreadFrame, [0, 56, 56], [23, 26, 26]),
    (Offset::ThreadNativeId, [0, 160, 144], [25, 28, 31]),
    (Offset::ThreadDataStack, [0, 296, 232], [26, 29, 32]),
    (Offset::CFrameFrame, [0, 8, 0], [0, 0, 0]),
    (Offset::FramePrevious, [0, 48, 8], [29, 32, 40]),
    (Offset::FrameCode, [0, 32, 0], [30, 33, 41]),
    (Offset::FrameInstruction, [0, 56, 56], [31, 34, 42]),
    (Offset::FrameOwner, [0, 69, 70], [33, 36, 44]),
    (Offset::FrameIsEntry, [0, 68, 0], [0, 0, 0]),
    (Offset::FrameBytecodeCopy, [0, 0, 0], [0, 38, 46]),
    (Offset::CodeFile, [104, 112, 112], [35, 40, 48]),
    (Offset::CodeName, [112, 128, 128], [37, 42, 50]),
    (Offset::CodeLineTable, [120, 136, 136], [38, 43, 51]),
    (Offset::CodeFirstLine, [40, 72, 68], [39, 44, 52]),
    (Offset::CodeBytecode, [48, 184, 192], [43, 48, 56]),
    (Offset::CodeBytecodeCopies, [0, 0, 0], [0, 49, 57]),
    (Offset::ObjectType, [8, 8, 8], [45, 51, 59]),
    (Offset::ObjectSize, [16, 16, 16], [65, 75, 87]),
    (Offset::TypeName, [24, 24, 24], [47, 53, 61]),
    (Offset::BytesData, [32, 32, 32], [66, 76, 88]),
    (Offset::StringState, [32, 32, 32], [68, 78, 90]),
    (Offset::StringLength, [16, 16, 16], [69, 79, 91]),
    (Offset::StringAsciiData, [48, 48, 40], [70, 80, 92]),
];

/// As much of `_Py_DebugOffsets` as `TABLE` needs.
pub const DEBUG_OFFSETS_BYTES: usize = 8 * 93;
/// No field lies this far into its struct.
const LARGEST_OFFSET: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Layout {
    /// 10 for Python 3.10.
    pub minor: u32,
    pub is_free_threaded: bool,
    offsets: [usize; TABLE.len()],
}

impl Index<Offset> for Layout {
    type Output = usize;

    fn index(&self, offset: Offset) -> &usize {
        &self.offsets[offset as usize]
    }
}

impl Layout {
    /// `runtime` has the first bytes of the variable `_PyRuntime`. `None` if the version or the build is unknown.
    pub fn of(version: Version, runtime: &[u8]) -> Option<Self> {
        let (3, minor @ 10..=15) = version.major_and_minor() else { return None };
        if version.is_preview() {
            return None;
        }
        let word = |index: u8| Some(u64::from_le_bytes(*runtime.as_chunks().0.get(usize::from(index))?));
        let has_debug_offsets = minor >= 13;
        if has_debug_offsets && !runtime.starts_with(b"xdebugpy") {
            return None;
        }
        let mut offsets = [0; TABLE.len()];
        for (offset, fixed, indexes) in TABLE {
            offsets[offset as usize] = if !has_debug_offsets {
                fixed[minor as usize - 10].into()
            } else {
                match indexes[minor as usize - 13] {
                    0 => 0,
                    index => word(index).filter(|offset| *offset < LARGEST_OFFSET)? as usize,
                }
            };
        }
        Some(Self { minor, is_free_threaded: has_debug_offsets && word(2)? != 0, offsets })
    }

    /// Up to 3.10, each Python call is a C call too.
    pub fn has_one_frame_per_run(&self) -> bool {
        self.minor == 10
    }

    /// From 3.14, a free-threaded build gives each thread a copy of the bytecode.
    pub fn has_bytecode_copies(&self) -> bool {
        self.is_free_threaded && self.minor >= 14
    }

    /// The opcodes `RETURN_VALUE` and `RETURN_GENERATOR`, and then `RETURN_CONST` if there is one. From 3.14 none are
    /// needed, because a finished frame has no code.
    pub fn return_opcodes(&self) -> &'static [u8] {
        match self.minor {
            11 => &[83, 75],
            12 => &[83, 75, 121],
            13 => &[36, 35, 103],
            _ => &[],
        }
    }

    /// Where the characters of a compact string start, unless they are all ASCII.
    pub fn string_data(&self) -> usize {
        self[Offset::StringAsciiData] + if self.minor <= 11 { 24 } else { 16 }
    }

    /// The position of the bit field `kind` in a string's state. The bits `compact` and `ascii` follow its three.
    pub fn string_kind_bit(&self) -> u32 {
        if self.has_bytecode_copies() { 8 } else { 2 }
    }

    /// A line for each value, for a test to compare with the version's headers.
    pub fn describe(&self) -> Vec<String> {
        let mut lines: Vec<_> =
            TABLE.iter().map(|(offset, ..)| format!("{offset:?} {}", self[*offset])).collect();
        lines.push(format!("StringData {}", self.string_data()));
        lines.push(format!("StringKindBit {}", self.string_kind_bit()));
        lines.extend(self.return_opcodes().iter().map(|opcode| format!("Return {opcode}")));
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_versions_and_builds_have_no_layout() {
        let mut runtime = [0; DEBUG_OFFSETS_BYTES];
        assert!(Layout::of(Version(0x030c_01f0), &runtime).is_some());
        assert!(Layout::of(Version(0x030d_00f0), &runtime).is_none(), "it has no cookie");
        runtime[..8].copy_from_slice(b"xdebugpy");
        assert!(Layout::of(Version(0x030d_00f0), &runtime).is_some());
        for version in [0x0309_12f0, 0x0310_00f0, 0x030f_00a3, 0x040a_00f0] {
            assert!(Layout::of(Version(version), &runtime).is_none(), "{version:x}");
        }
        assert!(Layout::of(Version(0x030d_00f0), &runtime[..80]).is_none());
        runtime[5 * 8..6 * 8].fill(0xff);
        assert!(Layout::of(Version(0x030d_00f0), &runtime).is_none());
    }
}
