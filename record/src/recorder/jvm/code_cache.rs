//! Finds the blob around an address in HotSpot's code cache.
//!
//! The cache consists of a few heaps. A heap is divided into segments of equal size, and each blob takes a block of
//! whole segments. The heap's *segment map* has a byte for each segment, which says how many segments to go back towards
//! the start of its block.

use std::ops::Range;

use super::structs::Structs;
use crate::recorder::memory::ProcessMemory;
use crate::unwind::{Blob, BlobKind};

const MOST_HEAPS: u32 = 8;
/// Each hop goes back by up to 254 segments, but reused blocks can have shorter hops.
const MOST_HOPS: usize = 4096;
const FREE_SEGMENT: u8 = 0xff;

struct Heap {
    /// The addresses that are reserved for it.
    addresses: Range<u64>,
    segment_map: u64,
    log2_segment_bytes: u32,
}

/// Where a `CodeBlob` keeps the start of its instructions. The number is the field's offset.
#[derive(Clone, Copy)]
enum CodeStart {
    /// Java 9 to 22.
    Address(u64),
    /// A distance from the blob.
    Distance(u64),
}

pub struct CodeCache {
    heaps: Vec<Heap>,
    block_header_bytes: u64,
    code_start: CodeStart,
    /// The offsets of fields in a `CodeBlob`.
    name_at: u64,
    frame_size_at: u64,
    frame_complete_at: u64,
}

impl Heap {
    fn read(heap: u64, structs: &Structs, memory: ProcessMemory) -> Option<Self> {
        let field = |name| Some(heap.wrapping_add(structs.field(name)?));
        let bound = |space, name| memory.word(field(space)?.wrapping_add(structs.field(name)?));
        Some(Self {
            addresses: bound("CodeHeap::_memory", "VirtualSpace::_low_boundary")?
                ..bound("CodeHeap::_memory", "VirtualSpace::_high_boundary")?,
            segment_map: bound("CodeHeap::_segmap", "VirtualSpace::_low_boundary")?,
            log2_segment_bytes: u32::from_le_bytes(memory.bytes(field("CodeHeap::_log2_segment_size")?)?),
        })
    }

    /// The addresses of the JVM's `CodeHeap`s. Java 8 has only one.
    fn find_all(structs: &Structs, memory: ProcessMemory) -> Option<Vec<u64>> {
        if let Some(only) = structs.field("CodeCache::_heap") {
            return Some(vec![memory.word(only)?]);
        }
        let array = memory.word(structs.field("CodeCache::_heaps")?)?;
        let length_at =
            structs.field("GrowableArrayBase::_len").or(structs.field("GenericGrowableArray::_len"))?;
        let length = u32::from_le_bytes(memory.bytes(array.wrapping_add(length_at))?);
        let first = memory.word(array.wrapping_add(structs.field("GrowableArray<int>::_data")?))?;
        (0..length.min(MOST_HEAPS))
            .map(|index| memory.word(first.wrapping_add(8 * u64::from(index))))
            .collect()
    }

    fn block_around(&self, address: u64, memory: ProcessMemory) -> Option<u64> {
        let mut segment = (address - self.addresses.start).checked_shr(self.log2_segment_bytes)?;
        for _ in 0..MOST_HOPS {
            match memory.bytes(self.segment_map.wrapping_add(segment))? {
                [0] => return Some(self.addresses.start + (segment << self.log2_segment_bytes)),
                [FREE_SEGMENT] => return None,
                [hop] => segment = segment.checked_sub(hop.into())?,
            }
        }
        None
    }
}

impl CodeCache {
    pub fn read(structs: &Structs, memory: ProcessMemory) -> Option<Self> {
        let heaps =
            Heap::find_all(structs, memory)?.into_iter().map(|heap| Heap::read(heap, structs, memory));
        let as_address = structs.field("CodeBlob::_code_begin").map(CodeStart::Address);
        Some(Self {
            heaps: heaps.collect::<Option<_>>()?,
            block_header_bytes: structs.size_of("HeapBlock")?,
            code_start: as_address.or(structs.field("CodeBlob::_code_offset").map(CodeStart::Distance))?,
            name_at: structs.field("CodeBlob::_name")?,
            frame_size_at: structs.field("CodeBlob::_frame_size")?,
            frame_complete_at: structs.field("CodeBlob::_frame_complete_offset")?,
        })
    }

    pub fn blob_around(&self, address: u64, memory: ProcessMemory) -> Option<Blob> {
        let heap = self.heaps.iter().find(|heap| heap.addresses.contains(&address))?;
        let blob = heap.block_around(address, memory)?.wrapping_add(self.block_header_bytes);
        let field = |at| blob.wrapping_add(at);
        let code_start = match self.code_start {
            CodeStart::Address(at) => memory.word(field(at))?,
            CodeStart::Distance(at) => blob.wrapping_add(u32::from_le_bytes(memory.bytes(field(at))?).into()),
        };
        // These fields have 16 bits in some versions and 32 in others. They are negative if they do not apply.
        let small_number = |at| Some(u64::try_from(i16::from_le_bytes(memory.bytes(field(at))?)).ok());
        let kind = match small_number(self.frame_size_at)? {
            Some(words @ 2..) => BlobKind::FixedFrame {
                bytes: 8 * words,
                prologue_bytes: small_number(self.frame_complete_at)?,
            },
            _ => match &memory.text(memory.word(field(self.name_at))?)?[..] {
                b"Interpreter" => BlobKind::Interpreter,
                b"vtable chunks" | b"InlineCacheBuffer" | b"I2C/C2I adapters" | b"MethodHandles adapters" => {
                    BlobKind::Frameless
                }
                _ => BlobKind::Stub,
            },
        };
        (code_start <= address).then_some(Blob { code_start, kind })
    }
}
