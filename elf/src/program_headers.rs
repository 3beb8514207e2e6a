//! The program headers of a 64-bit, little-endian ELF file. They are all that the loader needs, so they are there even
//! where the section headers are not.

pub const PT_LOAD: u64 = 1;
pub const PT_DYNAMIC: u64 = 2;
pub const PT_NOTE: u64 = 4;
pub const PT_GNU_EH_FRAME: u64 = 0x6474_e550;

/// The program headers follow the ELF header, and fit in this many bytes together with it.
pub const HEADERS_BYTES: usize = 4096;

/// The little-endian number of `BYTES` bytes at an offset.
pub fn word<const BYTES: usize>(bytes: &[u8], at: u64) -> Option<u64> {
    let bytes = bytes.get(usize::try_from(at).ok()?..)?.first_chunk::<BYTES>()?;
    Some(bytes.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

#[derive(Clone, Copy)]
pub struct Segment {
    /// One of `PT_*`.
    pub kind: u64,
    pub is_executable: bool,
    pub offset: u64,
    /// The address that the linker gave it.
    pub address: u64,
    /// Its size in the file. `offset + size` does not overflow.
    pub size: u64,
    pub alignment: u64,
}

impl Segment {
    pub fn end(&self) -> u64 {
        self.offset + self.size
    }
}

pub struct ProgramHeaders(Vec<Segment>);

impl ProgramHeaders {
    /// `file` need hold only the headers. `None` if it is not such an ELF file.
    pub fn parse(file: &[u8]) -> Option<Self> {
        const ENTRY_BYTES: u64 = 56;
        const MOST_SEGMENTS: u64 = 64;
        const PF_X: u64 = 1;
        file.starts_with(b"\x7fELF\x02\x01").then_some(())?;
        // These are `e_phoff` and `e_phnum`.
        let (table, count) = (word::<8>(file, 32)?, word::<2>(file, 56)?);
        let segment = |index: u64| {
            let entry = file.get(usize::try_from(table.checked_add(index * ENTRY_BYTES)?).ok()?..)?;
            let (offset, size) = (word::<8>(entry, 8)?, word::<8>(entry, 32)?);
            offset.checked_add(size)?;
            Some(Segment {
                kind: word::<4>(entry, 0)?,
                is_executable: word::<4>(entry, 4)? & PF_X != 0,
                offset,
                address: word::<8>(entry, 16)?,
                size,
                alignment: word::<8>(entry, 48)?,
            })
        };
        (0..count.min(MOST_SEGMENTS)).map(segment).collect::<Option<_>>().map(Self)
    }

    pub fn of_kind(&self, kind: u64) -> impl Iterator<Item = Segment> {
        self.0.iter().copied().filter(move |segment| segment.kind == kind)
    }

    /// How much of the file the loader uses.
    pub fn loaded_size(&self) -> u64 {
        self.of_kind(PT_LOAD).map(|segment| segment.end()).max().unwrap_or(0)
    }

    /// The part of a loaded segment from `address` to its end.
    pub fn loaded_from(&self, address: u64) -> Option<Segment> {
        let segment = self.of_kind(PT_LOAD).find(|load| address.wrapping_sub(load.address) < load.size)?;
        let skipped = address.wrapping_sub(segment.address);
        Some(Segment { address, offset: segment.offset + skipped, size: segment.size - skipped, ..segment })
    }
}
