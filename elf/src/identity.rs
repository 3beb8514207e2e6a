//! Which build a binary is, and where its code lies.

use object::{Object, ObjectSegment, ReadCache, ReadRef};
use precord_format::{BuildId, CodeRange, FileOffset, Module, Pid, Timestamp};

use crate::{Contents, FileVersion};

/// Without these limits, a damaged or hostile file could make a `Module` of any size.
const MAX_BUILD_ID_BYTES: usize = 64;
const MOST_CODE_RANGES: usize = 16;

/// The kernel and perf pass on at most 20 bytes of an id, and old versions of perf pad a shorter one with zeros.
pub fn is_same_build(a: &BuildId, b: &BuildId) -> bool {
    const COMPARED_BYTES: usize = 20;
    let byte = |id: &BuildId, index: usize| id.0.get(index).copied().unwrap_or(0);
    (0..COMPARED_BYTES).all(|index| byte(a, index) == byte(b, index))
}

pub fn build_id_of<'a>(elf: &impl Object<'a>) -> Option<BuildId> {
    let id = elf.build_id().ok()??;
    Some(BuildId(id.iter().copied().take(MAX_BUILD_ID_BYTES).collect()))
}

pub struct ElfIdentity {
    pub build_id: Option<BuildId>,
    pub code: Vec<CodeRange>,
}

impl ElfIdentity {
    /// `None` if it is not an ELF file.
    pub fn of(contents: &Contents) -> Option<Self> {
        match contents {
            Contents::File(file) => Self::read(&ReadCache::new(file.reader_at(0).ok()?)),
            Contents::Image(image) => Self::read(&image[..]),
            _ => None,
        }
    }

    fn read<'a>(data: impl ReadRef<'a>) -> Option<Self> {
        let elf = object::File::parse(data).ok()?;
        let code = elf.segments().filter(|segment| segment.permissions().executable()).map(|segment| {
            let (offset, size) = segment.file_range();
            CodeRange { offset: FileOffset(offset), size, address: segment.address() }
        });

        Some(Self { build_id: build_id_of(&elf), code: code.take(MOST_CODE_RANGES).collect() })
    }

    pub fn is_build(&self, wanted: &BuildId) -> bool {
        self.build_id.as_ref().is_some_and(|own| is_same_build(own, wanted))
    }

    /// Adds the build id, code ranges and modification time to `module`, which came from a mapping record. `version` is
    /// that of the module's file, if it has one.
    pub fn add_to_module(self, module: Module, version: Option<FileVersion>) -> Module {
        let modified = version.map(|version| version.modified_ns / 1_000_000_000);
        // Without a build id, the exact time tells apart two builds that were made within one second.
        let owner = version
            .filter(|_| self.build_id.is_none())
            .map(|version| (Pid(0), Timestamp(version.modified_ns)));
        Module { build_id: self.build_id, code: self.code, modified, owner, ..module }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_matches_as_the_kernel_and_perf_pass_it_on() {
        let same = |a: &[u8], b: &[u8]| is_same_build(&BuildId(a.into()), &BuildId(b.into()));
        let (long, short) = ([7; 32], [7; 8]);
        assert!(same(&long, &long[..20]));
        assert!(same(&short, &[&short[..], &[0; 12]].concat()));
        assert!(!same(&short, &long));
    }
}
