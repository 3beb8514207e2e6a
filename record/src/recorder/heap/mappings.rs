//! One process's recorded mappings, or what is left of them.

use std::collections::BTreeMap;
use std::ops::Range;

use precord_format::BlockId;

struct Piece {
    end: u64,
    block: BlockId,
}

/// By start address. The pieces do not overlap.
#[derive(Default)]
pub struct Mappings(BTreeMap<u64, Piece>);

impl Mappings {
    /// Nothing may be recorded in the range.
    pub fn insert(&mut self, range: Range<u64>, block: BlockId) {
        self.0.insert(range.start, Piece { end: range.end, block });
    }

    /// The parts of the range that hold no block newer than this one, and whether that is less than the whole range.
    pub fn without_newer(&self, range: &Range<u64>, block: BlockId) -> (Vec<Range<u64>>, bool) {
        let overlapping = self.0.range(..range.end).rev().take_while(|(_, piece)| piece.end > range.start);
        let (mut parts, mut end) = (Vec::new(), range.end);
        for (start, newer) in overlapping.filter(|(_, piece)| piece.block.0 > block.0) {
            parts.push(newer.end..end);
            end = *start;
        }
        parts.push(range.start..end);
        let has_newer = parts.len() > 1;
        parts.retain(|part| !part.is_empty());
        (parts, has_newer)
    }

    /// Returns each block that had bytes in the range, and how many.
    pub fn remove(&mut self, range: &Range<u64>) -> Vec<(BlockId, u64)> {
        let mut removed = Vec::new();
        while let Some((&start, &Piece { end, block })) = self.0.range(..range.end).next_back()
            && end > range.start
            && !range.is_empty()
        {
            self.0.remove(&start);
            for rest in [start..range.start, range.end..end] {
                if !rest.is_empty() {
                    self.insert(rest, block);
                }
            }
            removed.push((block, end.min(range.end) - start.max(range.start)));
        }
        removed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn newer_blocks_are_spared() {
        let mut mappings = Mappings::default();
        mappings.insert(100..200, BlockId(1));
        mappings.insert(200..300, BlockId(3));
        mappings.insert(300..400, BlockId(1));
        assert_eq!(mappings.without_newer(&(150..400), BlockId(2)), (vec![300..400, 150..200], true));
        assert_eq!(mappings.without_newer(&(220..240), BlockId(2)), (vec![], true));
        assert!(!mappings.without_newer(&(150..400), BlockId(4)).1);
    }

    #[test]
    fn a_range_can_cut_a_hole_and_cover_several_mappings() {
        let mut mappings = Mappings::default();
        mappings.insert(100..200, BlockId(1));
        mappings.insert(200..300, BlockId(2));
        assert_eq!(mappings.remove(&(120..130)), [(BlockId(1), 10)]);
        assert_eq!(mappings.remove(&(120..130)), []);
        assert_eq!(mappings.remove(&(150..150)), []);
        assert_eq!(mappings.remove(&(110..250)), [(BlockId(2), 50), (BlockId(1), 70), (BlockId(1), 10)]);
        assert_eq!(mappings.remove(&(0..1000)), [(BlockId(2), 50), (BlockId(1), 10)]);
    }
}
