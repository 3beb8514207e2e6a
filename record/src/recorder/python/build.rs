//! What is learnt once from the file of a CPython interpreter.

use std::ops::Range;
use std::rc::Rc;

use object::{Object, ObjectSegment, ObjectSymbol, ReadCache, ReadRef};
use precord_elf::Contents;
use precord_format::{CodeRange, FileOffset};

use super::dispatch::{Dispatch, MachineCode};
use super::layout::{DEBUG_OFFSETS_BYTES, Layout, Offset, Version};
use crate::recorder::binary::Binary;
use crate::unwind::Architecture;

/// The evaluator has about 80 KB of code.
const MOST_EVALUATOR_BYTES: u64 = 1 << 20;
const SUPPORTED: &str = "only 64-bit CPython 3.10 to 3.15 is understood";

/// Its addresses are those that the linker gave.
pub struct Build {
    pub layout: Layout,
    /// The variable `_PyRuntime`.
    pub runtime: u64,
    /// The variable `PyCode_Type`.
    pub code_type: u64,
    /// The function `_PyEval_EvalFrameDefault`, and the parts of it that the compiler has moved elsewhere.
    pub evaluator: Vec<Range<u64>>,
    /// `None` if the evaluator's instructions are not understood.
    pub dispatch: Option<Dispatch>,
}

/// A build, or why its frames cannot be read.
pub type KnownBuild = Result<Rc<Build>, String>;

/// What the ELF file says about itself.
pub struct Symbols {
    pub layout: Layout,
    runtime: u64,
    code_type: u64,
    evaluator: Range<u64>,
}

impl Symbols {
    /// `None` unless the file holds CPython 3.10 or later. Those versions keep their state in a section of its own.
    pub fn read<'a>(data: impl ReadRef<'a>) -> Option<Result<Self, String>> {
        let elf = object::File::parse(data).ok()?;
        elf.section_by_name(".PyRuntime")?;
        // A program that links the interpreter statically need not export it.
        let is_exported = elf.dynamic_symbols().any(|symbol| symbol.name() == Ok("_PyRuntime"));
        let find = |name: &str| {
            let mut symbols = if is_exported { elf.dynamic_symbols() } else { elf.symbols() };
            symbols.find(|symbol| symbol.name() == Ok(name) && symbol.is_definition())
        };
        let bytes_at = |address: u64, length: usize| {
            let segment =
                elf.segments().find(|segment| address.wrapping_sub(segment.address()) < segment.size())?;
            let offset = segment.file_range().0.checked_add(address - segment.address())?;
            data.read_bytes_at(offset, length as u64).ok()
        };
        let (Some(runtime), Some(code_type), Some(evaluator)) =
            (find("_PyRuntime"), find("PyCode_Type"), find("_PyEval_EvalFrameDefault"))
        else {
            return Some(Err("it has no symbols for its interpreter; do not strip it".into()));
        };
        let version = match find("Py_Version") {
            Some(symbol) => Version(u32::from_le_bytes(*bytes_at(symbol.address(), 4)?.first_chunk()?)),
            None => Version::V3_10,
        };
        let debug_offsets = bytes_at(runtime.address(), DEBUG_OFFSETS_BYTES).unwrap_or_default();
        let Some(layout) = Layout::of(version, debug_offsets).filter(|_| elf.is_64()) else {
            return Some(Err(format!("it is {version}, and {SUPPORTED}")));
        };
        let start = evaluator.address();
        let evaluator = start..start.saturating_add(evaluator.size());
        Some(Ok(Self { layout, runtime: runtime.address(), code_type: code_type.address(), evaluator }))
    }
}

impl Build {
    /// `None` if the binary is no Python interpreter.
    pub fn of(binary: &Binary, architecture: &'static Architecture) -> Option<KnownBuild> {
        let symbols = binary.read(|contents| match contents {
            Contents::File(file) => Symbols::read(&ReadCache::new(file.reader_at(0).ok()?)),
            Contents::Image(image) => Symbols::read(&image[..]),
            _ => None,
        });
        match symbols {
            Some(symbols) => Some(symbols.map(|symbols| Rc::new(Self::new(symbols, binary, architecture)))),
            None => binary.module().is_named_like_python().then(|| Err(SUPPORTED.into())),
        }
    }

    fn new(symbols: Symbols, binary: &Binary, architecture: &'static Architecture) -> Self {
        let Symbols { layout, runtime, code_type, evaluator } = symbols;
        let mut build = Self { layout, runtime, code_type, evaluator: vec![evaluator], dispatch: None };
        if architecture.has_decoder {
            build.dispatch = build.decode_evaluator(binary, architecture);
        }
        build
    }

    /// Also adds the evaluator's cold part, which has no symbol in a stripped binary.
    fn decode_evaluator(&mut self, binary: &Binary, architecture: &'static Architecture) -> Option<Dispatch> {
        let offset_of = |address: u64| {
            let is_inside = |range: &&CodeRange| address.wrapping_sub(range.address) < range.size;
            let range = binary.module().code.iter().find(is_inside)?;
            Some(range.offset.0.wrapping_add(address - range.address))
        };
        let read = |addresses: &Range<u64>| {
            let (offset, length) = (offset_of(addresses.start)?, addresses.end - addresses.start);
            let length = Some(length).filter(|length| *length <= MOST_EVALUATOR_BYTES)?;
            let bytes = binary.read(|contents| contents.read_exactly(FileOffset(offset), length as usize))?;
            Some(MachineCode { address: addresses.start, bytes })
        };
        let mut parts = vec![read(&self.evaluator[0])?];
        let cold = parts[0].median_jump_out().and_then(|address| {
            let offset = offset_of(address)?;
            let function = binary.function_around(architecture, FileOffset(offset))?;
            Some(address.checked_sub(offset - function.start)?..address.checked_add(function.end - offset)?)
        });
        if let Some(cold) = cold {
            parts.extend(read(&cold));
            self.evaluator.push(cold);
        }
        let has_frames = !self.layout.has_one_frame_per_run();
        Dispatch::find(parts, has_frames.then(|| self.layout[Offset::FrameInstruction] as u64))
    }
}
