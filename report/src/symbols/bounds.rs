//! Where functions begin and end, according to `.eh_frame`, which stripped binaries still have.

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
    /// Sorted by start address. Filled only if the binary has no search table in `.eh_frame_hdr`.
    function_ranges: Vec<Range<u64>>,
}

impl<'a> Bounds<'a> {
    pub fn new(elf: &object::File<'a>) -> Option<Self> {
        let (address, bytes) = section(elf, ".eh_frame")?;
        let (header_address, header) = section(elf, ".eh_frame_hdr").unwrap_or_default();
        let address_bytes = if elf.is_64() { 8 } else { 4 };
        let bases = BaseAddresses::default().set_eh_frame(address).set_eh_frame_hdr(header_address);
        let header = EhFrameHdr::new(header, LittleEndian)
            .parse(&bases, address_bytes)
            .ok()
            .filter(|header| header.table().is_some());
        let mut frames = EhFrame::new(bytes, LittleEndian);
        frames.set_address_size(address_bytes);

        let mut function_ranges = Vec::new();
        let mut entries = frames.entries(&bases);
        while header.is_none()
            && let Ok(Some(entry)) = entries.next()
        {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(EhFrame::cie_from_offset)
            {
                function_ranges.push(fde.initial_address()..fde.end_address());
            }
        }
        function_ranges.sort_unstable_by_key(|range| (range.start, range.end));
        Some(Self { frames, bases, header, function_ranges })
    }

    pub fn function_at(&self, ElfAddress(address): ElfAddress) -> Option<Range<u64>> {
        let Some(table) = self.header.as_ref().and_then(|header| header.table()) else {
            let nearest = self.function_ranges
                [..self.function_ranges.partition_point(|range| range.start <= address)]
                .last();
            return nearest.filter(|range| range.contains(&address)).cloned();
        };
        let fde = table.fde_for_address(&self.frames, &self.bases, address, EhFrame::cie_from_offset).ok()?;
        Some(fde.initial_address()..fde.end_address())
    }
}
