//! Turns lines of interpreted code into frames. Each source file is a module, in which an offset stands for a function
//! and a line. From there on they are frames like any other.

use std::rc::Rc;

use foldhash::HashMap;
use precord_elf::NameRequest;
use precord_format::{
    AddressName, FileOffset, Frame, FrameId, FrameKind, Location, Module, ModuleId, ModuleKind, NameProblem,
    NameSource, Names, SegmentId, StringId, Timestamp, UnwindMethod,
};

use super::{Function, FunctionId, Line};
use crate::recorder::binary::{Binary, Located};
use crate::recorder::segment::Segment;

/// An offset has the line in this many low bits, and a part of the function's id above them. So it is the same in
/// every segment.
const LINE_BITS: u32 = 22;
const FUNCTION_BITS: u32 = 40;

/// The tables hold only what the present segment uses.
#[derive(Default)]
pub struct SourceFiles {
    segment: SegmentId,
    files: HashMap<String, Rc<Binary>>,
    /// By the part of the id that is in an offset.
    functions: HashMap<u64, (Rc<Function>, ModuleId)>,
}

impl SourceFiles {
    pub fn frame_of(&mut self, line: &Line, method: UnwindMethod, segment: &mut Segment) -> FrameId {
        if self.segment != segment.id {
            *self = Self { segment: segment.id, ..Self::default() };
        }
        let FunctionId(id) = line.function.id;
        let id = id >> (64 - FUNCTION_BITS);
        let (_, module) = *self.functions.entry(id).or_insert_with(|| {
            let file = self.files.entry(line.function.file.clone()).or_insert_with_key(|path| {
                let module = Module::new(ModuleKind::Interpreted, path.as_bytes());
                Binary::new(Located::unavailable(module, NameProblem::Unmapped))
            });
            (line.function.clone(), segment.module_id(file))
        });
        let number = if line.number < 1 << LINE_BITS { line.number } else { 0 };
        let offset = FileOffset(id << LINE_BITS | u64::from(number));
        segment.frame_id(Frame { module, offset, kind: FrameKind::Exact, method })
    }

    /// Answers a request for the offsets of frames that `frame_of` made.
    pub fn names(&self, request: &NameRequest) -> Names {
        let mut names = Names { source: NameSource::Interpreter, ..Names::empty(request.id) };
        names.strings.push(String::from_utf8_lossy(&request.module.path).into());
        for offsets in request.offsets.chunk_by(|a, b| a.0 >> LINE_BITS == b.0 >> LINE_BITS) {
            let Some((function, _)) = self.functions.get(&(offsets[0].0 >> LINE_BITS)) else { continue };
            let name = StringId(names.strings.len() as u32);
            names.strings.push(function.name.clone());
            for &offset in offsets {
                let (location, line) = (names.locations.len() as u32, (offset.0 % (1 << LINE_BITS)) as u32);
                names.locations.push(Location { function: name, file: Some(StringId(0)), line });
                let locations = location..location + 1;
                names.addresses.push(AddressName { offset, since: Timestamp(0), symbol: None, locations });
            }
        }
        names
    }
}
