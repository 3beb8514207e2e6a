//! A sample's whole stack: the kernel's frames on top of the program's.

use std::sync::Arc;

use precord_format::{Arch, FrameKind, StackEnd, Timestamp, UnwindMethod};

use super::address_space::AddressSpace;
use super::interpreted::{Site, Sites};
use super::kernel_walks::KernelWalks;
use super::mapped_code::MappedCode;
use super::memory::ProcessMemory;
use super::observation::{Interrupt, KernelStack, UserStack};
use super::precise::{self, Check};
use super::tasks::ThreadContext;
use crate::unwind::{Architecture, Boundary, Code, Rule, RuntimeFrame, Shortcuts, Walk};

/// Reused from sample to sample.
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<RuntimeFrame>,
    /// How many of the leading frames are the kernel's.
    pub in_kernel: usize,
    /// Set if the stack goes on beyond the copy.
    pub boundary: Option<Boundary>,
    /// In a process with an interpreter, one for each of the program's frames. Empty if those were not unwound here.
    pub sites: Vec<Site>,
    pub(super) shortcuts: Shortcuts,
    /// Set if stacks are unwound in the kernel too.
    pub kernel_walks: Option<Arc<KernelWalks>>,
    /// Whether a precise sample's address can be older than its stack. That happens on x86, and not on Arm.
    address_can_predate_stack: bool,
}

fn chain_frames(addresses: &[u64]) -> impl Iterator<Item = RuntimeFrame> {
    addresses.iter().enumerate().map(|(depth, &address)| match depth {
        0 => sampled(address),
        _ => RuntimeFrame { address, kind: FrameKind::Return, method: UnwindMethod::CallChain },
    })
}

fn sampled(address: u64) -> RuntimeFrame {
    RuntimeFrame { address, kind: FrameKind::Exact, method: UnwindMethod::Sampled }
}

impl Stack {
    pub fn new(arch: Arch) -> Self {
        Self {
            frames: Vec::new(),
            in_kernel: 0,
            boundary: None,
            sites: Vec::new(),
            shortcuts: Shortcuts::default(),
            kernel_walks: None,
            address_can_predate_stack: matches!(arch, Arch::X86_64 | Arch::X86),
        }
    }

    /// Fills `frames` with the sample's stack, and returns why the stack ends.
    pub fn assemble(
        &mut self,
        architecture: Option<&'static Architecture>,
        sample: &Interrupt,
        time: Timestamp,
        ThreadContext { thread, state, process, locator }: &mut ThreadContext,
    ) -> StackEnd {
        let has_exited = state.has_exited;
        self.frames.clear();
        self.sites.clear();
        self.boundary = None;
        if let KernelStack::Chain(chain) = sample.kernel {
            self.frames.extend(chain_frames(chain));
        }
        let has_kernel_chain = !self.frames.is_empty();
        if sample.is_in_kernel() && !has_kernel_chain {
            self.frames.push(sampled(sample.address));
        }
        self.in_kernel = self.frames.len();

        let space = &process.space;
        let code_for = |architecture| MappedCode::new(architecture, *thread, process, *locator);
        let end = match (sample.user, architecture) {
            (UserStack::Snapshot(snapshot), Some(architecture)) => {
                let code = &mut code_for(architecture);
                match Walk::new(architecture, snapshot, code) {
                    Some(walk) => {
                        let memory = ProcessMemory { thread: *thread, locator: *locator };
                        let (end, boundary) = match Sites::of(process, memory, time) {
                            None => walk.unwind_quickly(
                                code,
                                &mut self.shortcuts,
                                &mut state.trail,
                                &mut self.frames,
                            ),
                            Some(mut sites) => {
                                let walked =
                                    walk.unwind_and_watch(code, &mut self.frames, |frame| sites.add(frame));
                                self.sites = sites.all;
                                walked
                            }
                        };
                        self.boundary = boundary;
                        self.teach_kernel(architecture, thread.tid, process, code, end);
                        end
                    }
                    None => StackEnd::NotRecorded,
                }
            }
            (UserStack::Walked { walked, copy }, Some(architecture)) => {
                self.take_walked(architecture, thread.tid, process, &mut code_for(architecture), walked, copy)
            }
            (UserStack::Snapshot(_), None) => StackEnd::ForeignAbi,
            (UserStack::Chain(chain), _) => self.follow_chain(architecture.map(code_for), chain, space),
            // Only the kernel's own threads have nothing mapped.
            _ if has_kernel_chain && space.is_empty() && !process.is_starting && !has_exited => {
                StackEnd::Root
            }
            _ if has_kernel_chain => StackEnd::NoUserStack,
            _ => StackEnd::NotRecorded,
        };

        process.has_outrun_rules |= end == StackEnd::CodeChanged;
        let needs_precise_check =
            sample.is_precise && self.address_can_predate_stack && end != StackEnd::NotRecorded;
        let end =
            if needs_precise_check { self.check_precise(architecture, sample, space, end) } else { end };
        if self.in_kernel + self.sites.len() != self.frames.len() {
            self.sites.clear();
        }
        // The innermost frame gets the sample's address, which for a precise event is earlier than the registers.
        let innermost = sampled(if sample.kernel == KernelStack::Skidded { 0 } else { sample.address });
        match self.frames.first_mut() {
            Some(first) => *first = innermost,
            None => self.frames.push(innermost),
        }
        let Some(first_of_program) = self.frames.get(self.in_kernel) else { return end };
        let is_mapped = space.find(first_of_program.address).is_some();
        if sample.is_in_kernel() && (process.is_starting && !is_mapped || has_exited && end != StackEnd::Root)
        {
            // The user registers belong to a program that exec or exit has already unmapped.
            self.frames.truncate(self.in_kernel);
            self.boundary = None;
            return StackEnd::NoUserStack;
        }
        process.is_starting &= !is_mapped;
        end
    }

    /// Drops the callers that may not be the sampled function's, and says how the stack ends then.
    fn check_precise(
        &mut self,
        architecture: Option<&'static Architecture>,
        sample: &Interrupt,
        space: &AddressSpace,
        end: StackEnd,
    ) -> StackEnd {
        let is_unwound = !sample.is_in_kernel() && !matches!(sample.user, UserStack::Chain(_));
        // User frames cannot change while the thread is in the kernel, so only the kernel's frames are checked then.
        let frames_to_check = if sample.is_in_kernel() { self.in_kernel } else { self.frames.len() };
        let frames = &self.frames[..frames_to_check];
        let Some(first) = frames.first() else { return end };
        let verdict = match architecture
            .filter(|_| !sample.is_in_kernel())
            .map(|architecture| Check { architecture, space })
        {
            Some(check) if is_unwound && first.address == sample.address => check.check_unwound_stack(frames),
            Some(check) => check.check_chain(frames, sample.address),
            None => precise::check_chain_by_distance(frames, sample.address),
        };
        self.frames.drain(verdict.kept.end..frames_to_check);
        self.frames.drain(..verdict.kept.start);
        self.in_kernel = if sample.is_in_kernel() { verdict.kept.len() } else { 0 };
        // A walk that starts from the wrong place soon reads a word that is not a return address.
        let has_gone_astray =
            is_unwound && matches!(end, StackEnd::Unmapped | StackEnd::BadUnwindInfo | StackEnd::OtherStack);
        if !verdict.is_confirmed || has_gone_astray || verdict.kept.start > 0 {
            self.boundary = None;
        }
        if verdict.is_confirmed && !has_gone_astray { end } else { StackEnd::Precise }
    }

    /// Appends the user call chain, up to its first address that is not code. Where a function keeps no frame pointer,
    /// the kernel follows whatever the register held, and collects garbage.
    fn follow_chain(&mut self, code: Option<MappedCode>, chain: &[u64], space: &AddressSpace) -> StackEnd {
        let is_code = |frame: &RuntimeFrame| {
            frame.kind == FrameKind::Exact || space.find(frame.address.wrapping_sub(1)).is_some()
        };
        self.frames.extend(chain_frames(chain).take_while(is_code));
        let outermost = self.frames.last().zip(code);
        let rule = outermost.and_then(|(frame, mut code)| code.rule(frame.address, frame.kind));
        if matches!(rule.as_deref(), Some(Rule::End(StackEnd::Root) | Rule::CoroutineStart)) {
            StackEnd::Root
        } else {
            StackEnd::FramePointerEnd
        }
    }
}
