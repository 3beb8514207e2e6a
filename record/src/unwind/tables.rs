//! One binary's unwind rules, each computed once: from call frame information, or else from the instructions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use precord_format::{FileOffset, FrameKind, StackEnd};

use super::cfi::{Cfi, Read, Row, UnwindSections};
use super::{Architecture, Rule};

/// Start-up code is short. Further from the entry point than this, code without tables is something else.
const ENTRY_CODE_BYTES: u64 = 128;

pub struct Tables {
    architecture: &'static Architecture,
    cfi: Cfi,
    by_offset: HashMap<(FileOffset, FrameKind), Rc<Rule>>,
    /// The rows that have been looked up, as first address to (end address, rule). One row often covers most of a
    /// function.
    rows: BTreeMap<u64, (u64, Rc<Rule>)>,
    /// Thousands of addresses share a few hundred rules.
    distinct: HashSet<Rc<Rule>>,
}

impl Tables {
    pub fn new(architecture: &'static Architecture, sections: UnwindSections) -> Self {
        Self {
            architecture,
            cfi: Cfi::new(sections, architecture.vendor),
            by_offset: HashMap::default(),
            rows: BTreeMap::new(),
            distinct: HashSet::default(),
        }
    }

    /// `read` gives some of the file's bytes at an offset: a few instructions' worth, or more.
    pub fn rule(
        &mut self,
        offset: FileOffset,
        kind: FrameKind,
        read: impl Fn(FileOffset) -> Vec<u8>,
    ) -> Rc<Rule> {
        if let Some(rule) = self.by_offset.get(&(offset, kind)) {
            return rule.clone();
        }
        let rule = self.work_out(offset, kind, read);
        self.by_offset.insert((offset, kind), rule.clone());
        rule
    }

    /// The file offsets around `offset` that have its rule, as lookup addresses of any kind of frame. `None` unless
    /// `rule` has found a row there.
    pub fn row_around(&self, offset: FileOffset) -> Option<Range<u64>> {
        let address = self.linked_address(offset.0)?;
        let (&start, (end, _)) = self.rows.range(..=address).next_back()?;
        // As in `work_out`, a row's last byte may come before a planted return address.
        let row = start..end.saturating_sub(1);
        let has_root =
            self.cfi.sections.roots.iter().any(|root| root.start < row.end && row.start < root.end);
        if has_root || !row.contains(&address) {
            return None;
        }
        Some(offset.0.checked_sub(address - row.start)?..offset.0.checked_add(row.end - address)?)
    }

    /// The file offsets of the function around `offset`, as its unwind entry gives them.
    pub fn function_around(&self, offset: FileOffset, read: Read) -> Option<Range<u64>> {
        let address = self.linked_address(offset.0)?;
        let function = self.cfi.look_up(address, read)?.function?;
        Some(offset.0.checked_sub(address - function.start)?..offset.0.checked_add(function.end - address)?)
    }

    fn linked_address(&self, offset: u64) -> Option<u64> {
        let segment = self.cfi.sections.segments.iter().find(|segment| segment.in_file.contains(&offset))?;
        Some(segment.address.wrapping_add(offset - segment.in_file.start))
    }

    fn intern(&mut self, rule: Rule) -> Rc<Rule> {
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
        read: impl Fn(FileOffset) -> Vec<u8>,
    ) -> Rc<Rule> {
        const UNKNOWN: Rule = Rule::TryFramePointer(StackEnd::NoUnwindInfo);
        let (lookup, architecture) = (kind.lookup_address(offset.0), self.architecture);
        let Some(address) = self.linked_address(lookup) else { return self.intern(UNKNOWN) };
        if self.cfi.sections.roots.iter().any(|root| root.contains(&address)) {
            return self.intern(Rule::End(StackEnd::Root));
        }
        // A planted return address is a function's first byte, so the byte before it is in no row, or is a row's last.
        if let Some((_, (_, rule))) =
            self.rows.range(..=address).next_back().filter(|(_, (end, _))| address.saturating_add(1) < *end)
        {
            return rule.clone();
        }
        let row = self.cfi.look_up(address, &read);
        let is_inside_function = row
            .as_ref()
            .and_then(|row| row.function.as_ref())
            .is_some_and(|function| address.saturating_add(1) < function.end);
        if kind == FrameKind::Return && !is_inside_function && self.is_coroutine_start(offset, &read) {
            return self.intern(Rule::CoroutineStart);
        }
        let recognized = || (architecture.recognize)(&read(offset), kind);
        let rule = match row {
            // The tables of aarch64's signal trampoline, where it has any, leave out the interrupted frame. OCaml
            // describes the start of a fiber as a signal frame too.
            Some(Row { rule: Rule::Step(step), .. }) if step.is_signal_frame => {
                recognized().unwrap_or(Rule::Step(step))
            }
            Some(Row { rule, addresses, .. }) => {
                let rule = self.intern(rule);
                self.rows.extend(addresses.map(|row| (row.start, (row.end, rule.clone()))));
                return rule;
            }
            None if self.cfi.sections.plt.contains(&address) => {
                (architecture.in_plt)(address - self.cfi.sections.plt.start)
            }
            None if self.is_entry_code(address, &read) => Rule::End(StackEnd::Root),
            None => recognized().or_else(|| (architecture.infer)(offset, kind, &read)).unwrap_or(UNKNOWN),
        };
        self.intern(rule)
    }

    fn is_coroutine_start(&self, offset: FileOffset, read: Read) -> bool {
        let bytes = read(FileOffset(offset.0.wrapping_sub(4)));
        bytes
            .split_first_chunk()
            .is_some_and(|(before, code)| (self.architecture.is_coroutine_start)(*before, code))
    }

    /// The dynamic loader's and musl's `_start` have no tables to say that they are the root.
    fn is_entry_code(&self, address: u64, read: Read) -> bool {
        let entry = self.cfi.sections.entry;
        entry != 0
            && address.wrapping_sub(entry) < ENTRY_CODE_BYTES
            && (entry..address).step_by(4).all(|between| self.cfi.look_up(between, read).is_none())
    }
}
