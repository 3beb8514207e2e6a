//! The executable mappings of one process. The kernel reports no unmapping: a new mapping replaces the old.

use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};

use precord_format::{FileOffset, ModuleKind, Timestamp};

use super::binary::{Binary, Usage};

#[derive(Clone)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    /// The module's offset at `start`.
    pub offset: u64,
    pub binary: Rc<Binary>,
    _usage: Usage,
    pub mapped: Timestamp,
}

impl Region {
    pub fn new(start: u64, length: u64, file_offset: u64, binary: Rc<Binary>, mapped: Timestamp) -> Self {
        let offset = match binary.module().kind {
            ModuleKind::File if binary.jit.is_none() => file_offset.wrapping_sub(binary.module().base),
            ModuleKind::Vdso => 0,
            _ => start.wrapping_sub(binary.module().base),
        };
        let end = start.saturating_add(length);
        if let Some(jit) = binary.jit.as_ref().filter(|_| start < end) {
            jit.borrow_mut().note_region(start..end);
        }
        Self { start, end, offset, _usage: binary.usage(), binary, mapped }
    }

    pub fn offset_of(&self, address: u64) -> FileOffset {
        FileOffset(address.wrapping_sub(self.start).wrapping_add(self.offset))
    }

    /// The part that lies in `range`.
    pub fn within(&self, range: &Range<u64>) -> Option<Self> {
        let (start, end) = (self.start.max(range.start), self.end.min(range.end));
        (start < end).then(|| Self { start, end, offset: self.offset_of(start).0, ..self.clone() })
    }

    /// Extended to where the binary's executable segment ends, if less than that has been mapped.
    pub fn to_end_of_segment(&self) -> Self {
        let last = self.offset_of(self.end - 1).0;
        let mut segments = self.binary.module().code.iter();
        let rest =
            segments.find_map(|code| code.size.checked_sub(last.checked_sub(code.offset.0)?)?.checked_sub(1));
        Self { end: self.end.saturating_add(rest.unwrap_or(0)), ..self.clone() }
    }
}

#[derive(Default)]
pub struct AddressSpace {
    /// By address, without overlaps.
    regions: Vec<Region>,
    version: u32,
    /// The first file that was mapped, which is the program's own.
    program: Option<Rc<Binary>>,
}

impl AddressSpace {
    pub fn find(&self, address: u64) -> Option<&Region> {
        self.regions
            .get(self.regions.partition_point(|region| region.end <= address))
            .filter(|region| region.start <= address)
    }

    /// The regions that overlap `range`, or end where it starts.
    pub fn touching(&self, range: &Range<u64>) -> &[Region] {
        let from_first = &self.regions[self.regions.partition_point(|region| region.end < range.start)..];
        &from_first[..from_first.partition_point(|region| region.start < range.end)]
    }

    /// The addresses between the regions on either side. `None` if `address` is in a region.
    pub fn gap_around(&self, address: u64) -> Option<Range<u64>> {
        let (below, above) =
            self.regions.split_at(self.regions.partition_point(|region| region.end <= address));
        let gap = below.last().map_or(0, |region| region.end)
            ..above.first().map_or(u64::MAX, |region| region.start);
        gap.contains(&address).then_some(gap)
    }

    pub fn is_program(&self, binary: &Rc<Binary>) -> bool {
        self.program.as_ref().is_some_and(|program| Rc::ptr_eq(program, binary))
    }

    /// Gives the regions of one JIT binary to another.
    pub fn replace_binary(&mut self, old: &Rc<Binary>, new: &Rc<Binary>) {
        for region in self.regions.iter_mut().filter(|region| Rc::ptr_eq(&region.binary, old)) {
            *region = Region::new(region.start, region.end - region.start, 0, new.clone(), region.mapped);
        }
        self.note_change();
    }

    pub fn insert(&mut self, new: Region) {
        if new.start >= new.end {
            return;
        }
        if self.program.is_none() && new.binary.module().kind == ModuleKind::File {
            self.program = Some(new.binary.clone());
        }
        let first = self.regions.partition_point(|region| region.end <= new.start);
        let last = self.regions.partition_point(|region| region.start < new.end);
        let covered = &self.regions[first..last];
        let before = covered
            .first()
            .filter(|old| old.start < new.start)
            .map(|old| Region { end: new.start, ..old.clone() });
        let after = covered.last().filter(|old| old.end > new.end);
        let after =
            after.map(|old| Region { start: new.end, offset: old.offset_of(new.end).0, ..old.clone() });
        self.note_change();
        self.regions.splice(first..last, [before, Some(new), after].into_iter().flatten());
    }

    fn note_change(&mut self) {
        static VERSIONS: AtomicU32 = AtomicU32::new(1);
        self.version = VERSIONS.fetch_add(1, Ordering::Relaxed);
    }

    /// Forgets the regions that lie wholly outside `code`, the sorted ranges that /proc showed at `read_at`. Regions
    /// that were mapped since then are kept.
    pub fn keep_only_regions_in(&mut self, code: &[Range<u64>], read_at: Timestamp) {
        self.regions.retain(|region| {
            let next = code.get(code.partition_point(|range| range.end <= region.start));
            region.mapped >= read_at || next.is_some_and(|range| range.start < region.end)
        });
        self.note_change();
    }

    /// Merges each run of JIT regions into one, gaps included. This bounds their number when /proc cannot be asked.
    pub fn merge_generated_code(&mut self) {
        self.regions.dedup_by(|later, earlier| {
            let is_run = later.binary.jit.is_some() && Rc::ptr_eq(&later.binary, &earlier.binary);
            if is_run {
                earlier.end = later.end;
            }
            is_run
        });
        self.note_change();
    }

    pub fn region_of(&self, binary: &Rc<Binary>) -> Option<&Region> {
        self.regions.iter().find(|region| Rc::ptr_eq(&region.binary, binary))
    }

    pub fn len(&self) -> usize {
        self.regions.len()
    }

    /// The copy that a child process starts with.
    pub fn fork(&self) -> Self {
        Self { regions: self.regions.clone(), version: self.version, program: self.program.clone() }
    }

    /// A number that changes whenever the mappings do. It is 0 until the first change.
    pub fn version(&self) -> u32 {
        self.version
    }

    pub fn is_empty(&self) -> bool {
        self.regions.is_empty()
    }

    pub fn highest_address(&self) -> u64 {
        self.regions.last().map_or(0, |region| region.end - 1)
    }
}

#[cfg(test)]
mod tests {
    use precord_format::{Module, NameProblem};

    use super::*;
    use crate::recorder::Located;

    fn map(space: &mut AddressSpace, name: &str, start: u64, length: u64, offset: u64) {
        let binary =
            Binary::new(Located::unavailable(Module::new(ModuleKind::File, name), NameProblem::Missing));
        space.insert(Region::new(start, length, offset, binary, Timestamp(0)));
    }

    fn at(space: &AddressSpace, address: u64) -> Option<(char, u64)> {
        space
            .find(address)
            .map(|region| (region.binary.module().path[0] as char, region.offset_of(address).0))
    }

    #[test]
    fn a_new_mapping_replaces_only_what_it_covers() {
        let mut space = AddressSpace::default();
        map(&mut space, "a", 100, 100, 1000);
        map(&mut space, "b", 140, 20, 0);
        let found = [99, 100, 139, 140, 159, 160, 199, 200].map(|address| at(&space, address));
        let inside = [('a', 1000), ('a', 1039), ('b', 0), ('b', 19), ('a', 1060), ('a', 1099)].map(Some);
        assert_eq!(found[..], [&[None][..], &inside, &[None]].concat());

        let child = space.fork();
        map(&mut space, "c", 120, 200, 0);
        assert_eq!(
            [119, 150, 319].map(|address| at(&space, address)),
            [('a', 1019), ('c', 30), ('c', 199)].map(Some)
        );
        assert_eq!(at(&child, 150), Some(('b', 10)));
    }

    #[test]
    fn pruning_keeps_what_is_still_there_and_what_is_newer() {
        let mut space = AddressSpace::default();
        for (name, start) in [("a", 100), ("b", 200), ("c", 300), ("d", 400)] {
            map(&mut space, name, start, 50, 0);
        }
        space.regions[3].mapped = Timestamp(9);
        space.keep_only_regions_in(&[150..200, 240..300], Timestamp(5));
        assert_eq!(
            [100, 200, 300, 400].map(|address| at(&space, address).is_some()),
            [false, true, false, true]
        );
    }

    #[test]
    fn generated_code_is_merged_but_not_across_a_file() {
        let located = Located::unavailable(Module::new(ModuleKind::Jit, "jit"), NameProblem::NoJitMap);
        let (mut space, jit) = (AddressSpace::default(), Binary::with_jit(located, Some(Default::default())));
        for start in [100, 200, 400, 500] {
            space.insert(Region::new(start, 50, 0, jit.clone(), Timestamp(0)));
        }
        map(&mut space, "a", 300, 50, 0);
        space.merge_generated_code();
        assert_eq!(space.len(), 3);
        assert_eq!(
            [210, 260, 310, 510].map(|address| at(&space, address)),
            [Some(('j', 210)), None, Some(('a', 10)), Some(('j', 510))]
        );
    }
}
