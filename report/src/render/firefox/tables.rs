//! One thread's stacks, frames, functions and strings. In the Firefox Profiler's format, each thread has its own
//! tables.

use std::io::{self, Write};

use foldhash::HashMap;
use precord_format::{ModuleKind, StackId};
use serde_json::{Value as Json, json};

use super::write_table;
use crate::profile::{BinaryId, TextId};
use crate::query::{self, Selection, ShownStack};
use crate::render::json::escape_json_for_terminal;
use crate::view::stacks::missing_frames_label;

/// Each category's name and colour. A frame refers to a category by its index in this array.
pub const CATEGORIES: [(&str, &str); 4] =
    [("Other", "grey"), ("User", "yellow"), ("Kernel", "orange"), ("JIT", "green")];

/// A table without duplicate rows. A row's id is its index in `all`.
struct Rows<T> {
    all: Vec<T>,
    ids: HashMap<T, u32>,
}

impl<T> Default for Rows<T> {
    fn default() -> Self {
        Self { all: Vec::new(), ids: HashMap::default() }
    }
}

impl<T: Copy + Eq + std::hash::Hash> Rows<T> {
    fn id(&mut self, row: T) -> u32 {
        *self.ids.entry(row).or_insert_with(|| {
            self.all.push(row);
            self.all.len() as u32 - 1
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Text {
    Recorded(TextId),
    /// The name of a placeholder frame, such as `[truncated]`.
    Remark(&'static str),
}

/// The format's term for a binary. In this struct and the next three, a number is a row of another table, unless it is
/// an address, a depth or a line.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Resource {
    binary: BinaryId,
    name: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Function {
    name: u32,
    resource: Option<u32>,
    file: Option<u32>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Frame {
    function: u32,
    category: u8,
    address: Option<u32>,
    inline_depth: usize,
    line: u32,
}

struct Stack {
    /// The caller's row in the stack table. `None` for an outermost frame.
    prefix: Option<u32>,
    frame: u32,
}

pub struct Tables<'a> {
    selection: &'a Selection<'a>,
    strings: Rows<Text>,
    resources: Rows<Resource>,
    functions: Rows<Function>,
    frames: Rows<Frame>,
    /// The stack table: one row for each function at each node of the profile's stacks. A few rows may be equal, and
    /// the Firefox Profiler merges those.
    stacks: Vec<Stack>,
    /// The row in `stacks` of each placeholder frame, such as `[truncated]`.
    remarks: HashMap<&'static str, u32>,
    /// The row in `stacks` of each stack that has been added, and of its callers. The key includes the row of the
    /// placeholder frame at the stack's root, if it has one. The row is `None` if all the functions are hidden.
    row_by_stack: HashMap<(Option<u32>, ShownStack), Option<u32>>,
}

impl<'a> Tables<'a> {
    pub fn new(selection: &'a Selection<'a>) -> Self {
        Self {
            selection,
            strings: Rows::default(),
            resources: Rows::default(),
            functions: Rows::default(),
            frames: Rows::default(),
            stacks: Vec::new(),
            remarks: HashMap::default(),
            row_by_stack: HashMap::default(),
        }
    }

    /// Empties the tables for the next thread.
    pub fn clear(&mut self) {
        *self = Self::new(self.selection);
    }

    pub fn add(&mut self, stack: StackId) {
        let selection = self.selection;
        let base = missing_frames_label(selection.profile, stack).map(|text| self.add_remark(text));
        // Walk outward to the first caller that already has a row. Then add rows for the frames in `path`, going
        // inward.
        let (mut outer, mut path) = (selection.shown(stack), Vec::new());
        let mut row = loop {
            match (self.row_by_stack.get(&(base, outer)), selection.node(outer)) {
                (Some(row), _) => break *row,
                (None, Some(node)) => path.push((std::mem::replace(&mut outer, node.callers), node.frame)),
                (None, None) => break base,
            }
        };
        for (id, frame) in path.into_iter().rev() {
            row = self.add_frame(row, frame);
            self.row_by_stack.insert((base, id), row);
        }
    }

    /// The row of the innermost frame of a stack that has been added.
    pub fn row_of(&self, stack: StackId) -> Option<u32> {
        let remark = missing_frames_label(self.selection.profile, stack);
        let base = remark.and_then(|text| self.remarks.get(text).copied());
        self.row_by_stack.get(&(base, self.selection.shown(stack))).copied().unwrap_or(base)
    }

    fn add_stack(&mut self, prefix: Option<u32>, frame: u32) -> u32 {
        self.stacks.push(Stack { prefix, frame });
        self.stacks.len() as u32 - 1
    }

    fn add_remark(&mut self, text: &'static str) -> u32 {
        if let Some(row) = self.remarks.get(text) {
            return *row;
        }
        let name = self.strings.id(Text::Remark(text));
        let function = self.functions.id(Function { name, resource: None, file: None });
        let frame = self.frames.id(Frame { function, ..Frame::default() });
        let row = self.add_stack(None, frame);
        self.remarks.insert(text, row);
        row
    }

    fn add_frame(&mut self, mut prefix: Option<u32>, shown: query::Frame) -> Option<u32> {
        let address = shown.address;
        let (selection, profile) = (self.selection, self.selection.profile);
        let binary = profile[address].binary;
        let name = self.strings.id(Text::Recorded(profile[binary].name));
        let resource = Some(self.resources.id(Resource { binary, name }));
        // Indexes into `CATEGORIES`.
        let category = match profile[binary].module.kind {
            kind if kind.is_kernel() => 2,
            ModuleKind::Jit => 3,
            _ => 1,
        };
        let offset = i32::try_from(profile[address].offset.0).ok().map(|offset| offset as u32);
        for (inline_depth, at) in selection.locations(shown).enumerate() {
            let name = self.strings.id(Text::Recorded(profile.function_at(at).name));
            let file = profile[at].file.map(|file| self.strings.id(Text::Recorded(file)));
            let function = self.functions.id(Function { name, resource, file });
            let frame = Frame { function, category, address: offset, inline_depth, line: profile[at].line };
            let frame = self.frames.id(frame);
            prefix = Some(self.add_stack(prefix, frame));
        }
        prefix
    }

    /// Writes the tables as members of a JSON object, each with a comma after it.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let or_minus_one = |index: Option<u32>| json!(index.map_or(-1, i64::from));
        let frames = &self.frames.all;
        write_table(
            out,
            "stackTable",
            &self.stacks,
            &[
                ("prefix", &|stack| json!(stack.prefix)),
                ("frame", &|stack| json!(stack.frame)),
                ("category", &|stack| json!(frames[stack.frame as usize].category)),
                ("subcategory", &|_| json!(0)),
            ],
        )?;
        write_table(
            out,
            "frameTable",
            frames,
            &[
                ("func", &|frame| json!(frame.function)),
                ("category", &|frame| json!(frame.category)),
                ("address", &|frame| or_minus_one(frame.address)),
                ("inlineDepth", &|frame| json!(frame.inline_depth)),
                ("line", &|frame| json!((frame.line > 0).then_some(frame.line))),
                ("subcategory", &|_| json!(0)),
                ("column", &|_| Json::Null),
                ("nativeSymbol", &|_| Json::Null),
                ("innerWindowID", &|_| Json::Null),
                ("implementation", &|_| Json::Null),
            ],
        )?;
        write_table(
            out,
            "funcTable",
            &self.functions.all,
            &[
                ("name", &|function| json!(function.name)),
                ("resource", &|function| or_minus_one(function.resource)),
                ("fileName", &|function| json!(function.file)),
                ("isJS", &|_| json!(false)),
                ("relevantForJS", &|_| json!(false)),
                ("lineNumber", &|_| Json::Null),
                ("columnNumber", &|_| Json::Null),
            ],
        )?;
        write_table(
            out,
            "resourceTable",
            &self.resources.all,
            &[
                ("lib", &|resource| json!(resource.binary.0)),
                ("name", &|resource| json!(resource.name)),
                ("host", &|_| Json::Null),
                // 1 is the format's code for a library.
                ("type", &|_| json!(1)),
            ],
        )?;
        write!(out, "\"stringArray\":[")?;
        for (index, text) in self.strings.all.iter().enumerate() {
            let text = match *text {
                Text::Recorded(id) => &self.selection.profile[id],
                Text::Remark(text) => text,
            };
            write!(
                out,
                "{}{}",
                if index > 0 { "," } else { "" },
                escape_json_for_terminal(&json!(text).to_string())
            )?;
        }
        write!(out, "],")
    }
}
