//! An ELF file's bytes.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::{Object, ObjectSection};
use precord_elf::{build_id_of, is_same_build, lacks_section_headers, open_regular, rebuild_from_file};
use precord_format::{BuildId, NameSource};

use super::storage::MappedFile;
use crate::sys::mapping::Mapping;

/// A section's address, and its bytes as they are stored.
pub fn section<'a>(elf: &object::File<'a>, name: &str) -> Option<(u64, &'a [u8])> {
    let section = elf.section_by_name(name)?;
    Some((section.address(), section.data().ok()?))
}

enum Bytes {
    Mapped(MappedFile),
    InMemory(Arc<[u8]>),
}

pub struct ElfFile {
    bytes: Bytes,
    pub path: PathBuf,
    /// Where the ELF file starts in the file at `path`, which may be an archive.
    pub start: u64,
    pub build_id: Option<BuildId>,
    /// The most detailed source of names in the file, such as DWARF or a symbol table.
    pub source: NameSource,
}

impl ElfFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_at(path, 0)
    }

    pub fn open_at(path: &Path, start: u64) -> io::Result<Self> {
        let mapping = Arc::new(Mapping::new(&open_regular(path)?)?);
        Self::new(Bytes::Mapped(MappedFile { mapping, path: Some(path.into()) }), path.into(), start)
    }

    pub fn of_handle(file: &File, path: PathBuf, start: u64) -> io::Result<Self> {
        Self::new(
            Bytes::Mapped(MappedFile { mapping: Arc::new(Mapping::new(file)?), path: None }),
            path,
            start,
        )
    }

    /// For an ELF image that is already in memory, such as the vDSO.
    pub fn from_memory(bytes: Arc<[u8]>, path: PathBuf) -> io::Result<Self> {
        Self::new(Bytes::InMemory(bytes), path, 0)
    }

    fn new(bytes: Bytes, path: PathBuf, start: u64) -> io::Result<Self> {
        let mut file = Self { bytes, path, start, build_id: None, source: NameSource::Nothing };
        if lacks_section_headers(file.bytes(), file.bytes().len() as u64)
            && let Some(rebuilt) = rebuild_from_file(file.bytes())
        {
            file.bytes = Bytes::InMemory(rebuilt.into());
        }
        let elf = file.parse().map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        let has = |name| {
            elf.section_by_name(name)
                .and_then(|section| section.file_range())
                .is_some_and(|(_, size)| size > 0)
        };
        let symbol_tables = [".symtab", ".gnu_debugdata", ".gopclntab", ".data.rel.ro.gopclntab"];
        let source = if has(".debug_info") {
            NameSource::Dwarf
        } else if symbol_tables.into_iter().any(has) {
            NameSource::SymbolTable
        } else if has(".dynsym") {
            NameSource::DynamicSymbols
        } else {
            NameSource::Nothing
        };
        file.build_id = build_id_of(&elf);
        file.source = source;
        Ok(file)
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Mapped(file) => file.mapping.bytes().get(self.start as usize..).unwrap_or_default(),
            Bytes::InMemory(bytes) => bytes,
        }
    }

    pub fn mapped(&self) -> Option<&MappedFile> {
        match &self.bytes {
            Bytes::Mapped(file) => Some(file),
            Bytes::InMemory(_) => None,
        }
    }

    pub fn parse(&self) -> object::Result<object::File<'_>> {
        object::File::parse(self.bytes())
    }

    pub fn has_build_id(&self, wanted: &BuildId) -> bool {
        self.build_id.as_ref().is_some_and(|own| is_same_build(own, wanted))
    }
}
