//! The bytes of DWARF sections, which are often compressed.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::io::Read;

use flate2::bufread::ZlibDecoder;
use gimli::LittleEndian;
use object::{CompressedData, CompressionFormat, Object, ObjectSection};

use super::dwarf::{DwarfError, Slice};
use super::storage::Storage;

/// Debug information compresses about fivefold. A header that claims much more is an attack or damage.
const MAX_COMPRESSION_RATIO: u64 = 200;

/// A section that is absent is empty.
fn stored<'a>(elf: &object::File<'a>, name: Option<&str>) -> Result<CompressedData<'a>, DwarfError> {
    let Some(section) = name.and_then(|name| elf.section_by_name(name)) else {
        return Ok(CompressedData::none(&[]));
    };
    let data = section.compressed_data()?;
    if data.uncompressed_size > (1 << 20) + MAX_COMPRESSION_RATIO * data.data.len() as u64 {
        return Err(DwarfError::ExpandsTooFar {
            section: name.unwrap_or_default().into(),
            bytes: data.uncompressed_size,
        });
    }
    Ok(data)
}

fn expand<'a>(data: CompressedData<'a>, storage: &'a Storage) -> Result<&'a [u8], DwarfError> {
    Ok(match data.decompress()? {
        Cow::Borrowed(bytes) => bytes,
        Cow::Owned(bytes) => storage.buffers.alloc(bytes),
    })
}

pub fn whole_section<'a>(
    elf: &object::File<'a>,
    name: Option<&str>,
    storage: &'a Storage,
) -> Result<Slice<'a>, DwarfError> {
    Ok(Slice::new(expand(stored(elf, name)?, storage)?, LittleEndian))
}

/// A section that is decompressed only as far as it is read. Most profiles need only the start of libc's `.debug_info`,
/// and all of it takes 20 ms.
///
/// If the compressed data is damaged, the section ends there.
pub struct LazySection<'a> {
    whole: OnceCell<&'a [u8]>,
    /// Set until `whole` is.
    partial: RefCell<Option<Partial<'a>>>,
}

struct Partial<'a> {
    start: Vec<u8>,
    rest: std::io::Take<ZlibDecoder<&'a [u8]>>,
}

impl Partial<'_> {
    fn expand_to(&mut self, end: usize) {
        let missing = end.saturating_sub(self.start.len());
        let _ = self.rest.by_ref().take(missing as u64).read_to_end(&mut self.start);
    }
}

impl<'a> LazySection<'a> {
    pub fn new(elf: &object::File<'a>, name: &str, storage: &'a Storage) -> Result<Self, DwarfError> {
        let data = stored(elf, Some(name))?;
        if data.format != CompressionFormat::Zlib {
            return Ok(Self { whole: expand(data, storage)?.into(), partial: RefCell::default() });
        }
        let rest = ZlibDecoder::new(data.data).take(data.uncompressed_size);
        Ok(Self { whole: OnceCell::new(), partial: Some(Partial { start: Vec::new(), rest }).into() })
    }

    /// `None` if the section ends before those bytes do.
    pub fn part(&self, offset: usize, length: usize, storage: &'a Storage) -> Option<Slice<'a>> {
        let range = offset..offset.checked_add(length)?;
        let bytes = match &mut *self.partial.borrow_mut() {
            Some(partial) => {
                partial.expand_to(range.end);
                storage.buffers.alloc(partial.start.get(range)?.to_vec())
            }
            None => self.whole.get()?.get(range)?,
        };
        Some(Slice::new(bytes, LittleEndian))
    }

    pub fn whole(&self, storage: &'a Storage) -> Slice<'a> {
        let bytes = self.whole.get_or_init(|| {
            let Some(mut partial) = self.partial.take() else { return &[] };
            partial.expand_to(usize::MAX);
            storage.buffers.alloc(partial.start)
        });
        Slice::new(bytes, LittleEndian)
    }
}
