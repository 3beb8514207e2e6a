//! Reads a thread's Python frames while the thread runs on. It is for 3.11 and later.
//!
//! The pointer to the innermost frame is out of date when the frames are copied a microsecond later. But a frame that
//! has finished shows that it has, so the copy itself says which frames were alive.

use precord_format::Timestamp;

use super::code::{Code, CodeObjects};
use super::layout::Offset;
use super::objects::{Objects, PAGE_BYTES};
use crate::recorder::interpreted::{ReadFailure, ReadFrame, Run};

/// A deeper stack is taken to be a cycle.
const MOST_FRAMES: usize = 30_000;
const MOST_THREADS: usize = 10_000;
/// The fields of a frame that come before its variables.
const FRAME_BYTES: u64 = 80;
/// The usual size of a chunk of the *data stack*, which holds a thread's frames side by side.
const CHUNK_BYTES: u64 = 16 << 10;
/// From 3.14, the low bits of a frame's pointer to its code object are flags.
const POINTER_FLAGS: u64 = 3;

const OWNED_BY_GENERATOR: u8 = 1;
/// The owners of *entry frames*, which from 3.12 stand before each run.
const OWNED_BY_EVALUATOR: [u8; 2] = [3, 4];

/// The address of the `PyThreadState` of the thread with this id, as its own process sees the id.
pub fn find_thread_state(runtime: u64, tid: u64, objects: &Objects) -> Option<u64> {
    let next = |object: u64, field| objects.field(object, field).filter(|next| *next != 0);
    let list = |first, field| std::iter::successors(first, move |object| next(*object, field));
    let interpreters = list(next(runtime, Offset::RuntimeInterpreters), Offset::InterpreterNext);
    let mut threads = interpreters
        .take(MOST_THREADS)
        .flat_map(|interpreter| list(next(interpreter, Offset::InterpreterThreads), Offset::ThreadNext))
        .take(MOST_THREADS);
    threads.find(|thread| objects.field(*thread, Offset::ThreadNativeId) == Some(tid))
}

/// Copies of the memory around the frames. Frames that are in one copy are of the same moment.
struct Copies<'a> {
    objects: &'a Objects<'a>,
    /// The start of the newest chunk of the data stack.
    chunk: u64,
    copies: Vec<(u64, Vec<u8>)>,
}

impl Copies<'_> {
    fn frame_at(&mut self, address: u64) -> Option<&[u8]> {
        /// The frames alternate between the data stack, the C stack and generators.
        const COPIES_SEARCHED: usize = 16;
        let end = address.checked_add(FRAME_BYTES)?;
        let holds_frame =
            |(start, bytes): &(u64, Vec<u8>)| *start <= address && end - start <= bytes.len() as u64;
        let index = match self.copies.iter().rev().take(COPIES_SEARCHED).position(holds_frame) {
            Some(from_end) => self.copies.len() - 1 - from_end,
            None => {
                let (start, end) = if (self.chunk..self.chunk.saturating_add(CHUNK_BYTES)).contains(&address)
                {
                    (self.chunk, end)
                } else {
                    (address - address % PAGE_BYTES, end.checked_next_multiple_of(PAGE_BYTES)?)
                };
                self.copies.push((start, self.objects.read(start, (end - start) as usize)?));
                self.copies.len() - 1
            }
        };
        let (start, bytes) = &self.copies[index];
        bytes.get((address - start) as usize..)
    }
}

pub struct StackReader<'a> {
    pub objects: &'a Objects<'a>,
    pub code_objects: &'a mut CodeObjects,
    pub now: Timestamp,
}

impl StackReader<'_> {
    /// The runs, outermost first. It fails with `NoStack` if `thread_state` is no longer that of `tid`.
    pub fn read(&mut self, thread_state: u64, tid: u64) -> Result<Vec<Run>, ReadFailure> {
        let (objects, layout) = (self.objects, self.objects.layout);
        let needed = [Offset::ThreadFrame, Offset::ThreadNativeId, Offset::ThreadDataStack];
        let length = needed.into_iter().map(|field| layout[field] + 8).max().unwrap_or(0);
        let bytes = objects.read(thread_state, length).ok_or(ReadFailure::NoStack)?;
        let thread = objects.fields(&bytes);
        let [Some(mut frame), Some(found_tid), Some(chunk)] = needed.map(|field| thread.word(field)) else {
            return Err(ReadFailure::NoStack);
        };
        if found_tid != tid {
            return Err(ReadFailure::NoStack);
        }
        if layout.minor <= 12 {
            frame = objects.field(frame, Offset::CFrameFrame).ok_or(ReadFailure::Torn)?;
        }
        self.walk(frame, Copies { objects, chunk, copies: Vec::new() }).ok_or(ReadFailure::Torn)
    }

    fn walk(&mut self, mut address: u64, mut copies: Copies) -> Option<Vec<Run>> {
        let (objects, layout) = (self.objects, self.objects.layout);
        // Both are innermost first.
        let (mut runs, mut run) = (Vec::<Run>::new(), Run::new());
        let mut can_be_outermost = true;
        for _ in 0..MOST_FRAMES {
            if address == 0 {
                runs.reverse();
                return can_be_outermost.then_some(runs);
            }
            let frame = objects.fields(copies.frame_at(address)?);
            let owner = frame.byte(Offset::FrameOwner)?;
            let is_entry_frame = layout.minor >= 12 && OWNED_BY_EVALUATOR.contains(&owner);
            if !is_entry_frame {
                let object = frame.word(Offset::FrameCode)? & !POINTER_FLAGS;
                let position = match object {
                    0 => None,
                    _ => {
                        let code = self.code_objects.at(object, objects, self.now)?;
                        let copy =
                            frame.int(Offset::FrameBytecodeCopy).filter(|_| layout.has_bytecode_copies());
                        let offset =
                            self.offset_in(&code, object, copy, frame.word(Offset::FrameInstruction)?)?;
                        Some((code, offset))
                    }
                };
                match position.filter(|(code, offset)| !code.returns_at(*offset)) {
                    // The frame has finished, so the frames that seemed to be its callees are left over too.
                    None => (runs, run) = Default::default(),
                    Some((code, _)) if code.is_internal() => {}
                    Some((code, offset)) => {
                        let address = (owner != OWNED_BY_GENERATOR).then_some(address);
                        run.push(ReadFrame { line: code.line_at(offset), address });
                    }
                }
            }
            let starts_run = is_entry_frame || layout.minor == 11 && frame.byte(Offset::FrameIsEntry)? != 0;
            if starts_run && !run.is_empty() {
                run.reverse();
                runs.push(std::mem::take(&mut run));
            }
            // A generator that has been suspended has no caller any more.
            can_be_outermost = starts_run && owner != OWNED_BY_GENERATOR;
            address = frame.word(Offset::FramePrevious)?;
        }
        None
    }

    /// `None` if the instruction is not one of this code object's. `copy` is the index of the thread's own bytecode.
    fn offset_in(&mut self, code: &Code, object: u64, copy: Option<u32>, instruction: u64) -> Option<u64> {
        let length = code.bytecode.end - code.bytecode.start;
        let mut start = code.bytecode.start;
        if let Some(index @ 1..) = copy {
            // The array of copies begins with its length.
            let copies = self.objects.field(object, Offset::CodeBytecodeCopies)?;
            start = self.objects.word(copies.wrapping_add(8 + 8 * u64::from(index)))?;
        }
        // Up to 3.12, a frame that has not started points just before its bytecode.
        let offset = if instruction.wrapping_add(2) == start { 0 } else { instruction.wrapping_sub(start) };
        if offset >= length {
            return None;
        }
        if start != code.bytecode.start {
            self.code_objects.note_bytecode(start..start.checked_add(length)?, object);
        }
        Some(offset)
    }
}
