//! Finds an address's row in a binary's call frame information.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, LittleEndian, UnwindContext, UnwindSection,
    Vendor,
};
use precord_format::{FileOffset, StackEnd};

use super::Rule;

type Slice<'a> = gimli::EndianSlice<'a, LittleEndian>;
/// Gives some of the file's bytes at an offset.
pub type Read<'a> = &'a dyn Fn(FileOffset) -> Vec<u8>;

#[derive(Default)]
pub struct Section {
    pub address: u64,
    pub bytes: Vec<u8>,
}

impl Section {
    /// Whether an `.eh_frame_hdr` can say where an address's entry is.
    pub fn is_searchable(&self) -> bool {
        let bases = BaseAddresses::default().set_eh_frame_hdr(self.address);
        EhFrameHdr::new(&self.bytes, LittleEndian)
            .parse(&bases, 8)
            .is_ok_and(|header| header.table().is_some())
    }
}

/// A part of the file that is loaded.
pub struct Segment {
    pub in_file: Range<u64>,
    pub address: u64,
}

/// The parts of a binary that unwinding needs. Addresses are link-time addresses.
#[derive(Default)]
pub struct UnwindSections {
    pub segments: Vec<Segment>,
    pub eh_frame: Section,
    /// The file offsets of `.eh_frame`, if its bytes have been left in the file. Entries are then read one by one.
    pub eh_frame_in_file: Option<Range<u64>>,
    pub eh_frame_hdr: Section,
    pub debug_frame: Vec<u8>,
    pub plt: Range<u64>,
    /// The ELF entry point.
    pub entry: u64,
    /// Functions that are the outermost on their stack, though their tables do not say so.
    pub roots: Vec<Range<u64>>,
}

/// (first address, offset in the section) of each entry, by address.
type Index = Vec<(u64, usize)>;

pub struct Row {
    pub rule: Rule,
    /// The addresses that are known to share the rule.
    pub addresses: Option<Range<u64>>,
    /// The addresses that the row's whole entry (FDE) covers.
    pub function: Option<Range<u64>>,
}

const BAD: Row = Row { rule: Rule::End(StackEnd::BadUnwindInfo), addresses: None, function: None };

pub struct Cfi {
    pub sections: UnwindSections,
    vendor: Vendor,
    eh_frame_index: OnceCell<Index>,
    debug_frame_index: OnceCell<Index>,
}

impl Cfi {
    pub fn new(sections: UnwindSections, vendor: Vendor) -> Self {
        Self { sections, vendor, eh_frame_index: OnceCell::new(), debug_frame_index: OnceCell::new() }
    }

    fn as_eh_frame<'a>(&self, bytes: &'a [u8]) -> EhFrame<Slice<'a>> {
        let mut section = EhFrame::new(bytes, LittleEndian);
        section.set_address_size(8);
        section.set_vendor(self.vendor);
        section
    }

    pub fn look_up(&self, address: u64, read: Read) -> Option<Row> {
        let UnwindSections { eh_frame, eh_frame_hdr, debug_frame, .. } = &self.sections;
        let bases =
            BaseAddresses::default().set_eh_frame(eh_frame.address).set_eh_frame_hdr(eh_frame_hdr.address);

        let section = self.as_eh_frame(&eh_frame.bytes);
        let header = EhFrameHdr::new(&eh_frame_hdr.bytes, LittleEndian).parse(&bases, 8).ok();
        let entry = match header.as_ref().and_then(|header| header.table()) {
            Some(table) => table
                .lookup(address, &bases)
                .and_then(|entry| table.pointer_to_offset(entry))
                .ok()
                .map(|at| at.0),
            None => nearest(self.eh_frame_index.get_or_init(|| index(&section, &bases)), address),
        };
        let rule_at = |entry: usize| {
            let Some(in_file) = &self.sections.eh_frame_in_file else {
                return rule_in(&section, &bases, entry, address);
            };
            let Some((bytes, fde_offset)) = excerpt(read, FileOffset(in_file.start), entry as u64) else {
                return Some(BAD);
            };
            let base = eh_frame.address.wrapping_add(entry as u64).wrapping_sub(fde_offset as u64);
            rule_in(&self.as_eh_frame(&bytes), &bases.clone().set_eh_frame(base), fde_offset, address)
        };
        entry.and_then(rule_at).or_else(|| {
            let mut section = DebugFrame::new(debug_frame, LittleEndian);
            section.set_address_size(8);
            section.set_vendor(self.vendor);
            let entry = nearest(self.debug_frame_index.get_or_init(|| index(&section, &bases)), address)?;
            // In `.debug_frame`, entries of functions that the linker dropped can overlap others. So the row is not
            // reused for other addresses.
            rule_in(&section, &bases, entry, address).map(|row| Row { addresses: None, ..row })
        })
    }
}

/// Builds a small `.eh_frame` of one function's entry (FDE), preceded by its common entry (CIE). Returns the bytes, and
/// the FDE's offset in them.
fn excerpt(read: Read, section: FileOffset, entry: u64) -> Option<(Vec<u8>, usize)> {
    const MAX_ENTRY_BYTES: u32 = 1 << 20;
    let whole = |entry: u64| {
        let start = section.0.checked_add(entry)?;
        let mut bytes = read(FileOffset(start));
        let length = 4 + Some(u32::from_le_bytes(*bytes.first_chunk()?))
            .filter(|length| *length <= MAX_ENTRY_BYTES)? as usize;
        while bytes.len() < length {
            bytes.extend(Some(read(FileOffset(start + bytes.len() as u64))).filter(|more| !more.is_empty())?);
        }
        bytes.truncate(length);
        Some(bytes)
    };
    let mut fde = whole(entry)?;
    // An FDE's second 32-bit word is the distance from that word back to its CIE.
    let distance = fde.get_mut(4..)?.first_chunk_mut()?;
    let cie = whole((entry + 4).checked_sub(u32::from_le_bytes(*distance).into())?)?;
    *distance = (cie.len() as u32 + 4).to_le_bytes();
    Some(([&cie[..], &fde].concat(), cie.len()))
}

fn index<'a, S: UnwindSection<Slice<'a>>>(section: &S, bases: &BaseAddresses) -> Index {
    let mut index = Index::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(S::cie_from_offset)
            && fde.len() != 0
        {
            index.push((fde.initial_address(), fde.offset()));
        }
    }
    index.sort_unstable();
    index
}

fn nearest(index: &Index, address: u64) -> Option<usize> {
    index[..index.partition_point(|(start, _)| *start <= address)].last().map(|(_, entry)| *entry)
}

/// `None` if the entry does not cover the address.
fn rule_in<'a, S: UnwindSection<Slice<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    entry: usize,
    address: u64,
) -> Option<Row> {
    let Ok(fde) = section.fde_from_offset(bases, entry.into(), S::cie_from_offset) else { return Some(BAD) };
    fde.contains(address).then(|| {
        let mut context = UnwindContext::new();
        let row = fde.unwind_info_for_address(section, bases, &mut context, address).ok();
        let addresses = row.map(|row| row.start_address()..row.end_address().min(fde.end_address()));
        let function = Some(fde.initial_address()..fde.end_address());
        let rule = row.and_then(|row| Rule::from_row(section, fde.cie(), row));
        rule.map_or(BAD, |rule| Row { rule, addresses, function })
    })
}
