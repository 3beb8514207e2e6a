//! A process's code, as the unwinder sees it.

use std::ops::Range;
use std::rc::Rc;

use precord_format::FrameKind;

use super::address_space::AddressSpace;
use super::interpreted::Interpreter;
use super::jvm::Jvm;
use super::locator::Locator;
use super::memory::ProcessMemory;
use super::precise::Check;
use super::tasks::Process;
use crate::kernel::Thread;
use crate::unwind::{Architecture, CallMatch, Code, FrameSize, Rule, RuntimeFrame};

pub struct MappedCode<'a> {
    architecture: &'static Architecture,
    space: &'a AddressSpace,
    jvm: Option<&'a Jvm>,
    interpreter: Option<&'a dyn Interpreter>,
    memory: ProcessMemory<'a>,
}

impl<'a> MappedCode<'a> {
    pub fn new(
        architecture: &'static Architecture,
        thread: Thread,
        process: &'a Process,
        locator: &'a dyn Locator,
    ) -> Self {
        let memory = ProcessMemory { thread, locator };
        Self {
            architecture,
            space: &process.space,
            jvm: process.jvm.as_deref(),
            interpreter: process.interpreter(),
            memory,
        }
    }
}

impl Code for MappedCode<'_> {
    fn rule(&mut self, address: u64, kind: FrameKind) -> Option<Rc<Rule>> {
        let region = self.space.find(kind.lookup_address(address))?;
        if let Some(jvm) = self.jvm.filter(|_| region.binary.jit.is_some())
            && let Some(rule) = jvm.rule(self.architecture, address, kind, self.space, self.memory)
        {
            return Some(rule);
        }
        if let Some(interpreter) = self.interpreter.filter(|_| region.binary.jit.is_some())
            && let Some(rule) = interpreter.trampoline_rule(address, kind, self.memory)
        {
            return Some(rule);
        }
        Some(region.binary.rule(self.architecture, region.offset_of(address), kind))
    }

    fn follows_a_call(&self, address: u64) -> bool {
        let region = self.space.find(address.wrapping_sub(1));
        region.is_some_and(|region| region.binary.follows_a_call(region.offset_of(address)))
    }

    fn highest_address(&self) -> u64 {
        self.space.highest_address()
    }

    fn version(&self) -> u32 {
        self.space.version()
    }

    fn addresses_with_same_rule(&self, frame: RuntimeFrame) -> Option<Range<u64>> {
        let address = frame.kind.lookup_address(frame.address);
        let region = self.space.find(address)?;
        let offset = region.offset_of(address);
        let row = region.binary.row_around(offset)?;
        let (before, after) = (offset.0 - row.start, row.end - offset.0);
        Some(address.saturating_sub(before).max(region.start)..address.saturating_add(after).min(region.end))
    }

    fn frame_size(&self, frame: RuntimeFrame) -> Option<FrameSize> {
        let region = self.space.find(frame.kind.lookup_address(frame.address))?;
        region.binary.frame_size(self.architecture, region.offset_of(frame.address))
    }

    fn match_call(&self, return_address: u64, callee: RuntimeFrame) -> CallMatch {
        if !self.architecture.has_decoder {
            return CallMatch::Maybe;
        }
        Check { architecture: self.architecture, space: self.space }.match_call(return_address, callee)
    }
}
