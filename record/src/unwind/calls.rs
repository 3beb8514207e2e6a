//! Which functions an x86-64 binary's calls can lead to. Everything is by file offset.

use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use precord_format::FileOffset;

use super::prologue::{FrameSize, frame_size};

/// A binary's code.
pub trait Functions {
    /// The bytes at an offset: enough for several instructions, or more.
    fn bytes_at(&self, offset: FileOffset) -> Vec<u8>;
    /// The extent of the function there, as its unwind tables give it.
    fn function_around(&self, offset: FileOffset) -> Option<Range<u64>>;
}

/// The code that a call can reach without a further call.
#[derive(Debug, Default)]
pub struct Callees {
    /// The function that the call names, and the code that this function jumps to: its tail calls and cold parts.
    pub known: Vec<Range<u64>>,
    /// The call goes through a pointer, or one of the `known` functions jumps through a pointer.
    pub may_be_any: bool,
    /// The callee may have been entered by another call: the caller calls it in several places, or it is recursive.
    pub has_other_way_in: bool,
}

/// The targets of one function's calls, and of the jumps that leave it.
#[derive(Default)]
struct Branches {
    calls: Vec<u64>,
    jumps: Vec<u64>,
    jumps_through_pointer: bool,
}

/// What has been worked out for one binary.
#[derive(Default)]
pub struct Calls {
    by_return_address: HashMap<FileOffset, Rc<Callees>>,
    by_function: HashMap<u64, Rc<Branches>>,
    frame_sizes: HashMap<FileOffset, Option<FrameSize>>,
}

const MAX_CALL_BYTES: usize = 7;
const DIRECT_CALL_BYTES: usize = 5;
const MOST_CALLEES: usize = 16;
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

impl Calls {
    /// The callees of the call that ends at `return_address`. Empty if no call ends there.
    pub fn before(&mut self, code: &impl Functions, return_address: FileOffset) -> Rc<Callees> {
        if let Some(known) = self.by_return_address.get(&return_address) {
            return known.clone();
        }
        let callees = Rc::new(self.work_out(code, return_address.0));
        self.by_return_address.insert(return_address, callees.clone());
        callees
    }

    /// The size of a function's frame when it has run up to `next`, such as a return address.
    pub fn frame_size(&mut self, code: &impl Functions, next: FileOffset) -> Option<FrameSize> {
        *self.frame_sizes.entry(next).or_insert_with(|| {
            let start = code.function_around(FileOffset(next.0.checked_sub(1)?))?.start;
            (next.0 - start <= MAX_FUNCTION_BYTES).then(|| frame_size(&bytes_in(code, &(start..next.0))))
        })
    }

    fn work_out(&mut self, code: &impl Functions, return_address: u64) -> Callees {
        let bytes = code.bytes_at(FileOffset(return_address.wrapping_sub(MAX_CALL_BYTES as u64)));
        let Some(bytes) = bytes.get(..MAX_CALL_BYTES) else { return Callees::default() };
        // Code cannot be decoded backwards, so each length is tried.
        let call_of = |length: usize| {
            let call = decoder(&bytes[MAX_CALL_BYTES - length..], return_address.wrapping_sub(length as u64))
                .decode();
            (call.mnemonic() == Mnemonic::Call && call.len() == length).then_some(call)
        };
        let Some(target) = call_of(DIRECT_CALL_BYTES).as_ref().and_then(target_of) else {
            let may_be_any = (2..=MAX_CALL_BYTES).any(|length| call_of(length).is_some());
            return Callees { may_be_any, ..Callees::default() };
        };
        let in_caller = self.branches_around(code, return_address - 1).map(|(_, branches)| branches);
        let sites = in_caller.map(|caller| caller.calls.iter().filter(|other| **other == target).count());
        let has_other_way_in = sites != Some(1) || self.is_recursive(code, target);
        Callees { has_other_way_in, ..self.reached_from(code, target) }
    }

    fn reached_from(&mut self, code: &impl Functions, target: u64) -> Callees {
        let (mut callees, mut pending) = (Callees::default(), vec![target]);
        while let Some(entry) = pending.pop() {
            if callees.known.iter().any(|known| known.contains(&entry)) {
                continue;
            }
            if let Some(stub) = plt_stub_at(code, entry) {
                callees.known.push(stub);
                callees.may_be_any = true;
                continue;
            }
            match self.branches_around(code, entry).filter(|_| callees.known.len() < MOST_CALLEES) {
                Some((function, branches)) => {
                    callees.known.push(function);
                    callees.may_be_any |= branches.jumps_through_pointer;
                    pending.extend(&branches.jumps);
                }
                None => callees.may_be_any = true,
            }
        }
        callees
    }

    /// Whether the function calls itself, directly or through one other function.
    fn is_recursive(&mut self, code: &impl Functions, entry: u64) -> bool {
        let Some((_, own)) = self.branches_around(code, entry) else { return false };
        own.calls.iter().any(|&callee| {
            let leads_back =
                |branches: &Branches| branches.calls.contains(&entry) || branches.jumps.contains(&entry);
            callee == entry
                || self.branches_around(code, callee).is_some_and(|(_, theirs)| leads_back(&theirs))
        })
    }

    fn branches_around(&mut self, code: &impl Functions, offset: u64) -> Option<(Range<u64>, Rc<Branches>)> {
        let function = code.function_around(FileOffset(offset))?;
        if function.end - function.start > MAX_FUNCTION_BYTES {
            return None;
        }
        let known =
            self.by_function.entry(function.start).or_insert_with(|| branches_in(code, &function).into());
        Some((function, known.clone()))
    }
}

pub(super) fn decoder(bytes: &[u8], offset: u64) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, offset, DecoderOptions::NONE)
}

/// `None` for a jump or call through a pointer.
fn target_of(branch: &Instruction) -> Option<u64> {
    (branch.op0_kind() == OpKind::NearBranch64).then(|| branch.near_branch64())
}

/// The extent of the PLT stub at `entry`, if there is one. The unwind tables describe all stubs as one function.
fn plt_stub_at(code: &impl Functions, entry: u64) -> Option<Range<u64>> {
    let bytes = code.bytes_at(FileOffset(entry));
    let first = decoder(&bytes, entry).into_iter().find(|first| first.mnemonic() != Mnemonic::Endbr64)?;
    (first.mnemonic() == Mnemonic::Jmp && target_of(&first).is_none()).then(|| entry..first.next_ip())
}

fn bytes_in(code: &impl Functions, range: &Range<u64>) -> Vec<u8> {
    let (size, mut bytes) = ((range.end - range.start) as usize, Vec::new());
    while bytes.len() < size {
        let more = code.bytes_at(FileOffset(range.start + bytes.len() as u64));
        if more.is_empty() {
            break;
        }
        bytes.extend(more);
    }
    bytes.truncate(size);
    bytes
}

fn branches_in(code: &impl Functions, function: &Range<u64>) -> Branches {
    let bytes = bytes_in(code, function);
    let mut branches = Branches::default();
    for instruction in decoder(&bytes, function.start) {
        match (instruction.mnemonic(), target_of(&instruction)) {
            (Mnemonic::Call, Some(target)) => branches.calls.push(target),
            (Mnemonic::Jmp, None) => branches.jumps_through_pointer = true,
            (_, Some(target)) if !function.contains(&target) => branches.jumps.push(target),
            _ => {}
        }
    }
    branches
}
