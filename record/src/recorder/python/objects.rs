//! Reads Python's objects from a running process. Every length and pointer in them is checked or bounded.

use std::cell::Cell;

use precord_format::Timestamp;

use super::layout::{Layout, Offset};
use crate::recorder::memory::ProcessMemory;

pub const PAGE_BYTES: u64 = 4096;
/// One `Objects` reads at most this much. Each read counts as at least a page.
const MOST_BYTES: usize = 64 << 20;
const MOST_CHARACTERS: u64 = 2048;
/// For the bytecode or the line table of one function.
const MOST_TABLE_BYTES: u64 = 4 << 20;

/// A copy of the start of a struct.
pub struct Fields<'a> {
    pub layout: &'a Layout,
    pub bytes: &'a [u8],
}

impl Fields<'_> {
    fn array<const N: usize>(&self, field: Offset) -> Option<[u8; N]> {
        self.bytes.get(self.layout[field]..)?.first_chunk().copied()
    }

    pub fn word(&self, field: Offset) -> Option<u64> {
        self.array(field).map(u64::from_le_bytes)
    }

    pub fn int(&self, field: Offset) -> Option<u32> {
        self.array(field).map(u32::from_le_bytes)
    }

    pub fn byte(&self, field: Offset) -> Option<u8> {
        self.array(field).map(u8::from_le_bytes)
    }
}

/// Make one for each job, such as a read of a stack.
pub struct Objects<'a> {
    pub layout: &'a Layout,
    memory: ProcessMemory<'a>,
    bytes_left: Cell<usize>,
}

impl<'a> Objects<'a> {
    pub fn new(layout: &'a Layout, memory: ProcessMemory<'a>) -> Self {
        Self { layout, memory, bytes_left: Cell::new(MOST_BYTES) }
    }

    pub fn read(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        self.bytes_left.set(self.bytes_left.get().checked_sub(length.max(PAGE_BYTES as usize))?);
        let mut bytes = vec![0; length];
        self.memory.fill(address, &mut bytes).map(|()| bytes)
    }

    /// The present time, which is later than that of the sample in hand.
    pub fn time_of_reading(&self) -> Timestamp {
        self.memory.locator.current_time().unwrap_or_default()
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.read(address, 8)?.first_chunk().copied().map(u64::from_le_bytes)
    }

    pub fn field(&self, object: u64, field: Offset) -> Option<u64> {
        self.word(object.wrapping_add(self.layout[field] as u64))
    }

    pub fn fields<'b>(&'b self, bytes: &'b [u8]) -> Fields<'b> {
        Fields { layout: self.layout, bytes }
    }

    /// Whether this is the type with that name. `name` must end in a null byte.
    pub fn is_type(&self, object: u64, name: &[u8]) -> bool {
        let found = self.field(object, Offset::TypeName).and_then(|text| self.read(text, name.len()));
        found.as_deref() == Some(name)
    }

    /// The address and the length of the contents of a bytes object.
    pub fn extent_of_bytes(&self, object: u64) -> Option<(u64, u64)> {
        let length = self.field(object, Offset::ObjectSize)?;
        Some((object.checked_add(self.layout[Offset::BytesData] as u64)?, length))
    }

    pub fn table(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        (length <= MOST_TABLE_BYTES).then(|| self.read(address, length as usize))?
    }

    pub fn source_text(&self, path: &str) -> Option<String> {
        let text =
            path.ends_with(".py").then(|| self.memory.locator.source_text(self.memory.thread, path))??;
        self.bytes_left.set(self.bytes_left.get().saturating_sub(text.len()));
        Some(text)
    }

    /// A long string is cut short. Only a *compact* string, which holds its own characters, is read. Names always are.
    pub fn string(&self, object: u64) -> Option<String> {
        let header = self.read(object, self.layout[Offset::StringAsciiData])?;
        let header = self.fields(&header);
        let state = header.int(Offset::StringState)? >> self.layout.string_kind_bit();
        let (width, is_compact, is_ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
        if !is_compact || !matches!(width, 1 | 2 | 4) {
            return None;
        }
        let data = if is_ascii { self.layout[Offset::StringAsciiData] } else { self.layout.string_data() };
        let length = header.word(Offset::StringLength)?.min(MOST_CHARACTERS) as usize;
        let characters = self.read(object.wrapping_add(data as u64), length * width)?;
        let decode = |bytes: &[u8]| {
            let number = bytes.iter().rfold(0, |number, byte| number << 8 | u32::from(*byte));
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(characters.chunks(width).map(decode).collect())
    }
}
