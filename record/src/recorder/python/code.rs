//! Code objects: each function's name, file and lines, found by the object's address or by an address in its bytecode.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use precord_format::{Timestamp, limits};

use super::imports::Imports;
use super::layout::Offset;
use super::lines::Lines;
use super::naming::{qualified_by_source, with_module_name};
use super::objects::{Objects, PAGE_BYTES};
use crate::recorder::interpreted::{Function, Line};

/// The cache is emptied when it takes about this much memory.
const MOST_CACHED_BYTES: usize = 32 << 20;
/// A code object may be freed and its memory reused. So it is checked again after an eighth of the time for which it
/// has been known, within these bounds.
const CHECK_INTERVAL_NS: Range<u64> = 500_000..100_000_000;
/// How far before an instruction its code object is sought.
const MOST_PAGES_SEARCHED: u64 = 32;

pub struct Code {
    pub function: Rc<Function>,
    pub bytecode: Range<u64>,
    /// An earlier sample may point into another code object that had the same memory.
    pub known_since: Timestamp,
    lines: Lines,
    /// The offsets of the instructions that return, ascending.
    returns: Vec<u32>,
}

impl Code {
    pub fn line_at(&self, offset: u64) -> Line {
        Line { function: self.function.clone(), number: self.lines.at(offset) }
    }

    /// For a frame whose function is known, but not its position there.
    pub fn unknown_line(&self) -> Line {
        Line { function: self.function.clone(), number: 0 }
    }

    pub fn returns_at(&self, offset: u64) -> bool {
        self.returns.binary_search(&(offset as u32)).is_ok()
    }

    /// The interpreter pushes frames of its own, which run no source code.
    pub fn is_internal(&self) -> bool {
        matches!(&*self.function.file, "<shim>" | "__init__")
    }
}

/// The fields that tell one code object from the next at the same address.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Header {
    name: u64,
    file: u64,
    line_table: u64,
    first_line: u32,
    /// In 3.10 the address of the bytecode's object. Later the number of instructions.
    bytecode: u64,
}

enum Found {
    Living(Header),
    /// The object has been freed. Its fields are still there, but may point to other data by now.
    Freed(Header),
    OtherData,
    Unreadable,
}

struct Cached {
    code: Rc<Code>,
    header: Header,
    loaded: Timestamp,
    checked: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Bytecode {
    end: u64,
    /// The address of its code object.
    object: u64,
}

pub struct CodeObjects {
    /// The address of `PyCode_Type`.
    code_type: u64,
    by_object: HashMap<u64, Cached>,
    /// By start address. The ranges do not overlap.
    by_bytecode: BTreeMap<u64, Bytecode>,
    cached_bytes: usize,
    imports: Imports,
    /// The last address whose code object was sought in vain.
    last_miss: u64,
}

impl CodeObjects {
    pub fn new(code_type: u64) -> Self {
        Self {
            code_type,
            by_object: HashMap::default(),
            by_bytecode: BTreeMap::new(),
            cached_bytes: 0,
            imports: Imports::default(),
            last_miss: 0,
        }
    }

    /// `None` unless there is a code object at the address.
    pub fn at(&mut self, object: u64, objects: &Objects, now: Timestamp) -> Option<Rc<Code>> {
        let code = self.cached_or_read(object, objects, now)?;
        self.imports.note_running(&code.function, now);
        Some(code)
    }

    fn cached_or_read(&mut self, object: u64, objects: &Objects, now: Timestamp) -> Option<Rc<Code>> {
        if let Some(cached) = self.by_object.get(&object) {
            let age = cached.checked.0.saturating_sub(cached.loaded.0);
            if now.0 < cached.checked.0 + (age / 8).clamp(CHECK_INTERVAL_NS.start, CHECK_INTERVAL_NS.end) {
                return Some(cached.code.clone());
            }
        }
        let found = self.read_header(object, objects);
        if let Some(cached) = self.by_object.get_mut(&object) {
            let is_unchanged = match found {
                Found::Living(header) | Found::Freed(header) => header == cached.header,
                Found::OtherData => false,
                // The last samples are handled after the process has exited.
                Found::Unreadable => true,
            };
            if is_unchanged {
                cached.checked = now;
                return Some(cached.code.clone());
            }
            self.by_object.remove(&object);
        }
        let Found::Living(header) = found else { return None };
        let code = load(object, header, objects)?;
        // If the object was freed meanwhile, what was taken for its name may be any string of the program's.
        if !matches!(self.read_header(object, objects), Found::Living(again) if again == header) {
            return None;
        }
        let known_since = self.imports.known_since(&code.function, now, objects.time_of_reading());
        let code = Rc::new(Code { known_since, ..code });
        self.remember(object, Cached { code: code.clone(), header, loaded: now, checked: now });
        Some(code)
    }

    fn read_header(&mut self, object: u64, objects: &Objects) -> Found {
        let layout = objects.layout;
        let length = layout[Offset::CodeBytecode].max(layout[Offset::CodeLineTable] + 8);
        let Some(bytes) = objects.read(object, length) else { return Found::Unreadable };
        let fields = objects.fields(&bytes);
        let header = || {
            let bytecode =
                if layout.has_one_frame_per_run() { Offset::CodeBytecode } else { Offset::ObjectSize };
            Some(Header {
                name: fields.word(Offset::CodeName)?,
                file: fields.word(Offset::CodeFile)?,
                line_table: fields.word(Offset::CodeLineTable)?,
                first_line: fields.int(Offset::CodeFirstLine)?,
                bytecode: fields.word(bytecode)?,
            })
        };
        let (Some(header), Some(its_type)) = (header(), fields.word(Offset::ObjectType)) else {
            return Found::OtherData;
        };
        // A program that embeds the interpreter can have a copy of the type, which then replaces the library's.
        // That is looked for only until the first code object has been found.
        if self.cached_bytes == 0 && its_type != self.code_type && objects.is_type(its_type, b"code\0") {
            self.code_type = its_type;
        }
        // The allocator overwrites the first word with null, or with a pointer to a free neighbour. In a living object
        // that word counts references, or names the thread that owns the object, if any does.
        let first_word = bytes.first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
        let is_freed = first_word.abs_diff(object) < 1 << 16 || first_word == 0 && !layout.is_free_threaded;
        match (its_type == self.code_type, is_freed) {
            (true, false) => Found::Living(header),
            (true, true) => Found::Freed(header),
            (false, _) => Found::OtherData,
        }
    }

    fn remember(&mut self, object: u64, cached: Cached) {
        const OVERHEAD_BYTES: usize = 300;
        if self.cached_bytes > MOST_CACHED_BYTES {
            *self = Self::new(self.code_type);
        }
        let Code { function, lines, returns, bytecode, .. } = &*cached.code;
        self.cached_bytes += OVERHEAD_BYTES
            + function.name.len()
            + function.file.len()
            + lines.memory()
            + size_of_val(&returns[..]);
        self.note_bytecode(bytecode.clone(), object);
        self.by_object.insert(object, cached);
    }

    /// Notes the bytecode of a code object, or a thread's copy of it.
    pub fn note_bytecode(&mut self, bytecode: Range<u64>, object: u64) {
        let new = Bytecode { end: bytecode.end, object };
        if self.by_bytecode.get(&bytecode.start) == Some(&new) {
            return;
        }
        while let Some((&start, _)) =
            self.by_bytecode.range(..bytecode.end).next_back().filter(|(_, old)| old.end > bytecode.start)
        {
            self.by_bytecode.remove(&start);
        }
        self.cached_bytes += size_of::<[u64; 3]>();
        self.by_bytecode.insert(bytecode.start, new);
    }

    /// The code object whose bytecode is known to hold the address, and the offset in that bytecode.
    pub fn known_around(
        &mut self,
        address: u64,
        objects: &Objects,
        now: Timestamp,
    ) -> Option<(Rc<Code>, u64)> {
        let (&start, &Bytecode { object, .. }) =
            self.by_bytecode.range(..=address).next_back().filter(|(_, known)| address < known.end)?;
        let earlier = self.by_object.get(&object).map(|cached| cached.code.clone());
        match self.at(object, objects, now) {
            Some(code) if earlier.is_some_and(|earlier| Rc::ptr_eq(&earlier, &code)) => {
                Some((code, address - start))
            }
            Some(code) if code.bytecode.contains(&address) => {
                Some((code.clone(), address - code.bytecode.start))
            }
            _ => {
                if self.by_bytecode.get(&start).is_some_and(|known| address < known.end) {
                    self.by_bytecode.remove(&start);
                }
                None
            }
        }
    }

    /// Like `known_around`, but also searches the memory before the address. From 3.11 the bytecode is the end of its
    /// code object.
    pub fn around(&mut self, address: u64, objects: &Objects, now: Timestamp) -> Option<(Rc<Code>, u64)> {
        if let Some(known) = self.known_around(address, objects, now) {
            return Some(known);
        }
        if std::mem::replace(&mut self.last_miss, address) == address {
            return None;
        }
        let type_field = self.last_type_field_before(address, objects)?;
        let code =
            self.at(type_field.wrapping_sub(objects.layout[Offset::ObjectType] as u64), objects, now)?;
        let offset = code.bytecode.contains(&address).then(|| address - code.bytecode.start)?;
        self.last_miss = 0;
        Some((code, offset))
    }

    fn last_type_field_before(&self, address: u64, objects: &Objects) -> Option<u64> {
        let mut end = address - address % 8;
        for _ in 0..MOST_PAGES_SEARCHED {
            let start = end.checked_sub(1)? / PAGE_BYTES * PAGE_BYTES;
            let page = objects.read(start, (end - start) as usize)?;
            if let Some(index) =
                page.as_chunks().0.iter().rposition(|word| *word == self.code_type.to_le_bytes())
            {
                return Some(start + 8 * index as u64);
            }
            end = start;
        }
        None
    }
}

fn load(object: u64, header: Header, objects: &Objects) -> Option<Code> {
    let layout = objects.layout;
    let (table_address, table_length) = objects.extent_of_bytes(header.line_table)?;
    let table = objects.table(table_address, table_length).unwrap_or_default();
    let (lines, (start, length)) = if layout.has_one_frame_per_run() {
        (Lines::from_pairs(&table, header.first_line), objects.extent_of_bytes(header.bytecode)?)
    } else {
        let start = object.checked_add(layout[Offset::CodeBytecode] as u64)?;
        (Lines::from_locations(&table, header.first_line), (start, header.bytecode.checked_mul(2)?))
    };
    let mut returns = Vec::new();
    if !layout.return_opcodes().is_empty() {
        let bytecode = objects.table(start, length).unwrap_or_default();
        let instructions = bytecode.as_chunks().0.iter().zip((0..).step_by(2));
        let is_return = |[opcode, _]: &[u8; 2]| layout.return_opcodes().contains(opcode);
        returns
            .extend(instructions.filter(|(instruction, _)| is_return(instruction)).map(|(_, offset)| offset));
    }
    let file = objects.string(header.file)?;
    let mut name = objects.string(header.name)?;
    if layout.minor == 10 {
        let source = objects.source_text(&file);
        let qualified = source.and_then(|source| qualified_by_source(&name, header.first_line, &source));
        name = qualified.filter(|qualified| qualified.len() <= limits::NAME_BYTES).unwrap_or(name);
    }
    let function = Function::new(with_module_name(name, &file), file);
    Some(Code {
        function,
        bytecode: start..start.checked_add(length)?,
        known_since: Timestamp(0),
        lines,
        returns,
    })
}
