//! Looks up inlined calls and source lines in DWARF, including split DWARF and dwz supplementary files.

use std::path::PathBuf;
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{DwarfFileType, DwarfPackage, EndianSlice, LittleEndian, SectionId};

use super::ElfAddress;
use super::demangle::is_mangled;
use super::file::ElfFile;
use super::locate::path_of;
use super::scopes::Scopes;
use super::sections::{LazySection, whole_section};
use super::storage::Storage;
use super::units::Units;

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Slice<'a>>;

/// Why a binary's DWARF cannot be used at all.
#[derive(Debug, thiserror::Error)]
pub enum DwarfError {
    #[error(transparent)]
    Elf(#[from] object::Error),
    #[error(transparent)]
    Dwarf(#[from] gimli::Error),
    #[error("{section} claims to expand to {bytes} bytes")]
    ExpandsTooFar { section: String, bytes: u64 },
    #[error("its dwz file {} is missing", .0.display())]
    NoSupplement(PathBuf),
}

pub enum FunctionName<'a> {
    /// As DWARF has it, possibly mangled.
    Raw(&'a [u8]),
    /// With its namespaces and classes, as built by `Scopes`.
    Qualified(String),
    Unknown,
}

/// A function at an address, inlined or not, and the line in it.
pub struct SourceFrame<'a, 'c> {
    pub function: FunctionName<'a>,
    pub file: Option<&'c str>,
    pub line: u32,
}

/// Maps the expected paths of a split DWARF file to the paths to try on this machine.
pub type SplitFinder = Box<dyn Fn(&[PathBuf]) -> Vec<PathBuf> + Send>;

pub struct DebugInfo<'a> {
    units: Units<'a>,
    /// The `.dwp` file, which bundles the binary's split units.
    package: Option<DwarfPackage<Slice<'a>>>,
    find_split: SplitFinder,
    /// The paths of the binary and its debug file, beside which split files are looked for.
    binary_paths: Vec<PathBuf>,
}

/// What is kept from one lookup to the next.
#[derive(Default)]
pub struct LookupState<'a> {
    scopes: Scopes<'a>,
    /// How many addresses the DWARF did not cover.
    pub uncovered_addresses: usize,
    /// The first problem that was met, as a message for the user.
    pub problem: Option<String>,
}

/// Whether lookups use the section. The others are about variables and types, and would only cost their decompression.
fn is_needed(id: SectionId) -> bool {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
    !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes)
}

/// A section is left empty if `name_of` gives it no name.
fn load<'a>(
    file: &'a ElfFile,
    name_of: fn(SectionId) -> Option<&'static str>,
    storage: &'a Storage,
) -> Result<Dwarf<'a>, DwarfError> {
    let elf = file.parse()?;
    Dwarf::load(|id| whole_section(&elf, name_of(id).filter(|_| is_needed(id)), storage))
}

impl<'a> DebugInfo<'a> {
    pub fn new(
        file: &'a ElfFile,
        supplement: Option<&'a ElfFile>,
        binary_paths: Vec<PathBuf>,
        find_split: SplitFinder,
        storage: &'a Storage,
    ) -> Result<Self, DwarfError> {
        let debug_info = LazySection::new(&file.parse()?, SectionId::DebugInfo.name(), storage)?;
        let mut other_sections = load(file, |id| (id != SectionId::DebugInfo).then(|| id.name()), storage)?;
        if let Some(supplement) = supplement {
            other_sections.set_sup(load(supplement, |id| Some(id.name()), storage)?);
        }
        let packages: Vec<_> = binary_paths
            .iter()
            .flat_map(|own| [own.with_added_extension("dwp"), own.with_extension("dwp")])
            .collect();
        let package = find_split(&packages).iter().find_map(|path| {
            let elf = storage.keep(ElfFile::open(path).ok()?).parse().ok()?;
            let load =
                |id: SectionId| whole_section(&elf, id.dwo_name(), storage).map_err(|_| gimli::Error::Io);
            DwarfPackage::load(load, Slice::default()).ok()
        });
        let units = Units::new(debug_info, other_sections, storage)?;
        Ok(Self { units, package, find_split, binary_paths })
    }

    /// Outermost first. Empty if DWARF knows nothing of the address.
    pub fn source_frames(
        &self,
        ElfAddress(address): ElfAddress,
        lookups: &mut LookupState<'a>,
        storage: &'a Storage,
    ) -> Vec<SourceFrame<'a, '_>> {
        let mut source_frames = Vec::new();
        let read = self.units.context_for(address, storage).and_then(|context| {
            let Some(context) = context else { return Ok(()) };
            let mut frames = self.with_split_units(context.find_frames(address), lookups, storage)?;
            while let Some(frame) = frames.next()? {
                let function = frame.function.as_ref().filter(|function| !function.name.is_empty());
                let unit = function
                    .filter(|function| {
                        function.language.is_none_or(has_scopes) && !is_mangled(&function.name)
                    })
                    .and_then(|_| {
                        self.with_split_units(context.find_dwarf_and_unit(address), lookups, storage)
                    });
                // With split DWARF, addr2line reads the language from the skeleton unit, which has none. Fall back on
                // the split unit's language.
                let language = function.and_then(|function| function.language).or_else(|| language_of(unit?));
                let qualified = unit
                    .filter(|_| language.is_some_and(has_scopes))
                    .and_then(|unit| lookups.scopes.qualified_name(unit, frame.dw_die_offset?));
                let raw = function
                    .map_or(FunctionName::Unknown, |function| FunctionName::Raw(function.name.slice()));
                let (file, line) =
                    frame.location.map_or((None, None), |location| (location.file, location.line));
                let is_rust = language == Some(gimli::DW_LANG_Rust);
                let qualified =
                    qualified.map(|name| if is_rust { with_rust_scope(name, file) } else { name });
                source_frames.push(SourceFrame {
                    function: qualified.map_or(raw, FunctionName::Qualified),
                    file,
                    line: line.unwrap_or(0),
                });
            }
            Ok(())
        });
        if let Err(error) = read {
            lookups.problem.get_or_insert(format!("some of its DWARF is damaged ({error})"));
            source_frames.clear();
        }
        lookups.uncovered_addresses += usize::from(source_frames.is_empty());
        source_frames.reverse();
        source_frames
    }

    /// Describes the first unit that cannot be parsed, if any. addr2line skips such units without an error.
    pub fn find_damage(&self, storage: &'a Storage) -> Option<String> {
        let dwarf = self.units.whole_dwarf(storage);
        let mut headers = dwarf.units();
        let mut units = std::iter::from_fn(|| headers.next().transpose()).map(|header| dwarf.unit(header?));
        units.find_map(Result::err).map(|error| format!("some of its DWARF is damaged ({error})"))
    }

    /// Finishes a lookup, loading each unit of split DWARF that it asks for.
    fn with_split_units<L>(
        &self,
        mut lookup: LookupResult<L>,
        lookups: &mut LookupState,
        storage: &'a Storage,
    ) -> L::Output
    where
        L: LookupContinuation<Buf = Slice<'a>>,
    {
        loop {
            let (wanted, continuation) = match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => (load, continuation),
            };
            let split = self.split_unit(&wanted, storage);
            if split.is_none() {
                let name = wanted.path.unwrap_or_default().to_string_lossy();
                lookups.problem.get_or_insert(format!(
                    "its split DWARF ({name}) is missing, so inlined functions are not shown"
                ));
            }
            lookup = continuation.resume(split.map(Arc::new));
        }
    }

    fn split_unit(&self, wanted: &SplitDwarfLoad<Slice<'a>>, storage: &'a Storage) -> Option<Dwarf<'a>> {
        if let Some(dwarf) =
            self.package.as_ref().and_then(|package| package.find_cu(wanted.dwo_id, &wanted.parent).ok()?)
        {
            return Some(dwarf);
        }
        let name = path_of(&wanted.path?);
        let build_time_path = path_of(&wanted.comp_dir.unwrap_or_default()).join(&name);
        let beside = self.binary_paths.iter().filter_map(|own| Some(own.with_file_name(name.file_name()?)));
        (self.find_split)(&[build_time_path].into_iter().chain(beside).collect::<Vec<_>>()).iter().find_map(
            |path| {
                let mut dwarf =
                    load(storage.keep(ElfFile::open(path).ok()?), SectionId::dwo_name, storage).ok()?;
                dwarf.file_type = DwarfFileType::Dwo;
                // Check the id, because a rebuild may have replaced the file.
                let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
                if unit.dwo_id != Some(wanted.dwo_id) {
                    return None;
                }
                dwarf.make_dwo(&wanted.parent);
                Some(dwarf)
            },
        )
    }
}

/// With line tables only, rustc leaves out all scopes. A name without a scope gets its source file's name as a prefix,
/// so that unrelated functions called `new` are not merged.
fn with_rust_scope(name: String, file: Option<&str>) -> String {
    let has_scope = name.split('<').next().is_some_and(|path| path.contains("::"));
    match file.and_then(|file| file.rsplit('/').next()) {
        Some(file) if !has_scope => format!("{file}::{name}"),
        _ => name,
    }
}

fn language_of(unit: gimli::UnitRef<Slice>) -> Option<gimli::DwLang> {
    match unit.entry(unit.header.root_offset()).ok()?.attr_value(gimli::DW_AT_language)? {
        gimli::AttributeValue::Language(language) => Some(language),
        _ => None,
    }
}

fn has_scopes(language: gimli::DwLang) -> bool {
    use gimli::{
        DW_LANG_C_plus_plus, DW_LANG_C_plus_plus_03, DW_LANG_C_plus_plus_11, DW_LANG_C_plus_plus_14,
        DW_LANG_Rust,
    };
    let languages = [
        DW_LANG_C_plus_plus,
        DW_LANG_C_plus_plus_03,
        DW_LANG_C_plus_plus_11,
        DW_LANG_C_plus_plus_14,
        gimli::DW_LANG_C_plus_plus_17,
        gimli::DW_LANG_C_plus_plus_20,
        DW_LANG_Rust,
    ];
    languages.contains(&language)
}

/// Whether `Names::detail` says that a dwz or split DWARF file is missing. Recordings have no flag for this, so the
/// message is searched.
pub fn tells_of_missing_file(detail: &str) -> bool {
    detail.contains("is missing")
}
