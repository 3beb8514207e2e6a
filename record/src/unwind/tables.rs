//! One binary's call frame information, and the rules that have been worked out from it.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, LittleEndian, UnwindContext, UnwindSection,
};
use precord_format::{FileOffset, FrameKind, StackEnd};

use super::{Architecture, Rule};

type Slice<'a> = gimli::EndianSlice<'a, LittleEndian>;

/// Start-up code is short. Further from the entry point than this, code without tables is something else.
const ENTRY_CODE_BYTES: u64 = 128;

#[derive(Default)]
pub struct Section {
    pub address: u64,
    pub bytes: Vec<u8>,
}

/// A part of the file that is loaded.
pub struct Segment {
    pub in_file: Range<u64>,
    pub address: u64,
}

/// Addresses here are the binary's own, as the linker laid them out.
#[derive(Default)]
pub struct UnwindSections {
    pub segments: Vec<Segment>,
    pub eh_frame: Section,
    pub eh_frame_hdr: Section,
    pub debug_frame: Vec<u8>,
    pub plt: Range<u64>,
    pub entry: u64,
    /// Functions that are the outermost on their stack, though their tables do not say so.
    pub roots: Vec<Range<u64>>,
}

/// (first address, offset in the section) of each entry, by address.
type Index = Vec<(u64, usize)>;

/// A rule, and the addresses that are known to share it.
type Row = (Rule, Option<Range<u64>>);

pub struct Tables {
    architecture: &'static Architecture,
    sections: UnwindSections,
    eh_frame_index: OnceCell<Index>,
    debug_frame_index: OnceCell<Index>,
    by_offset: HashMap<(FileOffset, FrameKind), Rc<Rule>>,
    /// By first address, with their ends: the rows that have been met. One covers most of a function.
    rows: BTreeMap<u64, (u64, Rc<Rule>)>,
    /// Thousands of addresses share a few hundred rules.
    distinct: HashSet<Rc<Rule>>,
}

impl Tables {
    pub fn new(architecture: &'static Architecture, sections: UnwindSections) -> Self {
        Self {
            architecture,
            sections,
            eh_frame_index: OnceCell::new(),
            debug_frame_index: OnceCell::new(),
            by_offset: HashMap::default(),
            rows: BTreeMap::new(),
            distinct: HashSet::default(),
        }
    }

    /// `code` gives the instructions at an offset. It is asked only where the tables have nothing.
    pub fn rule(
        &mut self,
        offset: FileOffset,
        kind: FrameKind,
        code: impl Fn(FileOffset) -> Vec<u8>,
    ) -> Rc<Rule> {
        if let Some(rule) = self.by_offset.get(&(offset, kind)) {
            return rule.clone();
        }
        let rule = self.work_out(offset, kind, code);
        self.by_offset.insert((offset, kind), rule.clone());
        rule
    }

    fn shared(&mut self, rule: Rule) -> Rc<Rule> {
        self.distinct.get(&rule).cloned().unwrap_or_else(|| {
            let rule = Rc::new(rule);
            self.distinct.insert(rule.clone());
            rule
        })
    }

    fn work_out(
        &mut self,
        offset: FileOffset,
        kind: FrameKind,
        code: impl Fn(FileOffset) -> Vec<u8>,
    ) -> Rc<Rule> {
        const UNKNOWN: Rule = Rule::TryFramePointer(StackEnd::NoUnwindInfo);
        let (lookup, architecture) = (kind.lookup_address(offset.0), self.architecture);
        let Some(segment) = self.sections.segments.iter().find(|segment| segment.in_file.contains(&lookup))
        else {
            return self.shared(UNKNOWN);
        };
        let address = segment.address.wrapping_add(lookup - segment.in_file.start);
        if self.sections.roots.iter().any(|root| root.contains(&address)) {
            return self.shared(Rule::End(StackEnd::Root));
        }
        if let Some((_, (_, rule))) =
            self.rows.range(..=address).next_back().filter(|(_, (end, _))| address < *end)
        {
            return rule.clone();
        }
        let recognized = || (architecture.recognize)(&code(offset), kind);
        let rule = match self.look_up(address) {
            // The tables of aarch64's signal trampoline, where it has any, leave out the interrupted frame.
            Some((Rule::Step(step), _)) if step.is_signal_frame => recognized().unwrap_or(Rule::Step(step)),
            Some((rule, row)) => {
                let rule = self.shared(rule);
                self.rows.extend(row.map(|row| (row.start, (row.end, rule.clone()))));
                return rule;
            }
            None if self.sections.plt.contains(&address) => {
                (architecture.in_plt)(address - self.sections.plt.start)
            }
            None if self.is_entry_code(address) => Rule::End(StackEnd::Root),
            None => recognized().or_else(|| (architecture.infer)(offset, kind, &code)).unwrap_or(UNKNOWN),
        };
        self.shared(rule)
    }

    /// The dynamic loader's and musl's `_start` have no tables to say that they are the root.
    fn is_entry_code(&self, address: u64) -> bool {
        let entry = self.sections.entry;
        entry != 0
            && address.wrapping_sub(entry) < ENTRY_CODE_BYTES
            && (entry..address).step_by(4).all(|between| self.look_up(between).is_none())
    }

    fn look_up(&self, address: u64) -> Option<Row> {
        let UnwindSections { eh_frame, eh_frame_hdr, debug_frame, .. } = &self.sections;
        let bases =
            BaseAddresses::default().set_eh_frame(eh_frame.address).set_eh_frame_hdr(eh_frame_hdr.address);

        let mut section = EhFrame::new(&eh_frame.bytes, LittleEndian);
        section.set_address_size(8);
        section.set_vendor(self.architecture.vendor);
        let header = EhFrameHdr::new(&eh_frame_hdr.bytes, LittleEndian).parse(&bases, 8).ok();
        let entry = match header.as_ref().and_then(|header| header.table()) {
            Some(table) => table
                .lookup(address, &bases)
                .and_then(|entry| table.pointer_to_offset(entry))
                .ok()
                .map(|at| at.0),
            None => nearest(self.eh_frame_index.get_or_init(|| index(&section, &bases)), address),
        };
        entry.and_then(|entry| rule_in(&section, &bases, entry, address)).or_else(|| {
            let mut section = DebugFrame::new(debug_frame, LittleEndian);
            section.set_address_size(8);
            section.set_vendor(self.architecture.vendor);
            let entry = nearest(self.debug_frame_index.get_or_init(|| index(&section, &bases)), address)?;
            // Here, the entries of functions that the linker dropped can overlap others.
            rule_in(&section, &bases, entry, address).map(|(rule, _)| (rule, None))
        })
    }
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
    const BAD: Row = (Rule::End(StackEnd::BadUnwindInfo), None);
    let Ok(fde) = section.fde_from_offset(bases, entry.into(), S::cie_from_offset) else { return Some(BAD) };
    fde.contains(address).then(|| {
        let mut context = UnwindContext::new();
        let row = fde.unwind_info_for_address(section, bases, &mut context, address).ok();
        let addresses = row.map(|row| row.start_address()..row.end_address().min(fde.end_address()));
        row.and_then(|row| Rule::from_row(section, fde.cie(), row)).map_or(BAD, |rule| (rule, addresses))
    })
}
