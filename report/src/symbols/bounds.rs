//! Where functions begin and end, by their unwind entries. Stripping leaves these in place.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use object::Object;

use super::ElfAddress;
use super::file::section;

type Slice<'a> = gimli::EndianSlice<'a, LittleEndian>;

pub struct Bounds<'a> {
    frames: EhFrame<Slice<'a>>,
    bases: BaseAddresses,
    header: Option<gimli::ParsedEhFrameHdr<Slice<'a>>>,
    /// By start. Made only for a binary without a search table.
    all: Vec<Range<u64>>,
}

impl<'a> Bounds<'a> {
    pub fn new(elf: &object::File<'a>) -> Option<Self> {
        let (address, bytes) = section(elf, ".eh_frame")?;
        let (header_address, header) = section(elf, ".eh_frame_hdr").unwrap_or_default();
        let word = if elf.is_64() { 8 } else { 4 };
        let bases = BaseAddresses::default().set_eh_frame(address).set_eh_frame_hdr(header_address);
        let header = EhFrameHdr::new(header, LittleEndian)
            .parse(&bases, word)
            .ok()
            .filter(|header| header.table().is_some());
        let mut frames = EhFrame::new(bytes, LittleEndian);
        frames.set_address_size(word);

        let mut all = Vec::new();
        let mut entries = frames.entries(&bases);
        while header.is_none()
            && let Ok(Some(entry)) = entries.next()
        {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(EhFrame::cie_from_offset)
            {
                all.push(fde.initial_address()..fde.end_address());
            }
        }
        all.sort_unstable_by_key(|range| (range.start, range.end));
        Some(Self { frames, bases, header, all })
    }

    pub fn function_at(&self, ElfAddress(address): ElfAddress) -> Option<Range<u64>> {
        let Some(table) = self.header.as_ref().and_then(|header| header.table()) else {
            let nearest = self.all[..self.all.partition_point(|range| range.start <= address)].last();
            return nearest.filter(|range| range.contains(&address)).cloned();
        };
        let fde = table.fde_for_address(&self.frames, &self.bases, address, EhFrame::cie_from_offset).ok()?;
        Some(fde.initial_address()..fde.end_address())
    }
}
