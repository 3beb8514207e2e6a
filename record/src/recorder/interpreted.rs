//! Frames of an interpreter, which have a name and no address.
//!
//! Each distinct line gets an offset in a module that has no file. From there on it is a frame like any other.

use foldhash::HashMap;
use precord_elf::NameRequest;
use precord_format::{AddressName, FileOffset, Location, NameSource, Names, StringId, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub function: String,
    pub file: String,
    /// Zero if unknown.
    pub line: u32,
}

#[derive(Default)]
pub struct InterpretedCode {
    offsets: HashMap<SourceLine, FileOffset>,
    /// Indexed by offset.
    lines: Vec<SourceLine>,
}

impl InterpretedCode {
    pub fn offset_of(&mut self, line: &SourceLine) -> FileOffset {
        if let Some(offset) = self.offsets.get(line) {
            return *offset;
        }
        let offset = FileOffset(self.lines.len() as u64);
        self.offsets.insert(line.clone(), offset);
        self.lines.push(line.clone());
        offset
    }

    /// Answers a request for offsets that `offset_of` gave.
    pub fn names(&self, request: &NameRequest) -> Names {
        let mut names = Names { source: NameSource::Interpreter, ..Names::empty(request.id) };
        for &offset in &request.offsets {
            let SourceLine { function, file, line } = self.lines[offset.0 as usize].clone();
            let (string, location) = (names.strings.len() as u32, names.locations.len() as u32);
            names.strings.extend([function, file]);
            names.locations.push(Location {
                function: StringId(string),
                file: Some(StringId(string + 1)),
                line,
            });
            let locations = location..location + 1;
            names.addresses.push(AddressName { offset, since: Timestamp(0), symbol: None, locations });
        }
        names
    }
}
