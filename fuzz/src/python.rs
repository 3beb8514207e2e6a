//! Reads Python frames from a process whose memory, registers and machine code are all arbitrary.

use std::rc::Rc;

use precord_format::{Arch, FrameKind, Module, NameProblem, Pid, Tid, Timestamp, limits};
use precord_record::kernel::{Map, StackBytes, Thread, UserState};
use precord_record::recorder::python::{Build, Dispatch, Layout, MachineCode, Python, Version};
use precord_record::recorder::{Interpreter, Line, Located, Locator, ProcessMemory};
use precord_record::unwind::{Architecture, Code, Rule, Walk};

use crate::take_part;

/// Where the process's memory starts, with the variable `_PyRuntime`.
const MEMORY: u64 = 0x10_0000;
const CODE_TYPE: u64 = 0x20_0000;
const EVALUATOR: u64 = 0x1000;

/// The memory, and the text of every source file. The memory goes on with zeros to the end of its page.
struct Process<'a>(&'a [u8], &'a [u8]);

impl Locator for Process<'_> {
    fn locate(&mut self, _: Thread, _: &Map, _: Timestamp, module: Module) -> Located {
        Located::unavailable(module, NameProblem::Missing)
    }

    fn read_memory(&self, _: Thread, address: u64, buffer: &mut [u8]) -> Option<()> {
        let start = usize::try_from(address.checked_sub(MEMORY)?).ok()?;
        if start.checked_add(buffer.len())? > self.0.len().next_multiple_of(4096) {
            return None;
        }
        for (byte, index) in buffer.iter_mut().zip(start..) {
            *byte = self.0.get(index).copied().unwrap_or(0);
        }
        Some(())
    }

    fn source_text(&self, _: Thread, _: &str) -> Option<String> {
        Some(String::from_utf8_lossy(self.1).into())
    }
}

/// Ends every walk at its first frame.
struct NoRules;

impl Code for NoRules {
    fn rule(&mut self, _: u64, _: FrameKind) -> Option<Rc<Rule>> {
        None
    }

    fn follows_a_call(&self, _: u64) -> bool {
        false
    }

    fn highest_address(&self) -> u64 {
        u64::MAX
    }

    fn version(&self) -> u32 {
        1
    }
}

fn check(line: &Line) {
    assert!(line.function.name.len().max(line.function.file.len()) <= limits::NAME_BYTES);
}

/// The first byte picks the version. Six parts follow, each with its length before it.
pub fn python(bytes: &[u8]) {
    let Some((choice, mut bytes)) = bytes.split_first() else { return };
    let [debug_offsets, machine_code, registers, stack, memory, source] =
        std::array::from_fn(|_| take_part(&mut bytes));
    let version = Version(0x030a_00f0 + (u32::from(choice % 6) << 16));
    let Some(layout) = Layout::of(version, debug_offsets) else { return };
    let architecture = Architecture::of(Arch::X86_64).expect("it is unwound");
    let dispatch =
        Dispatch::find(vec![MachineCode { address: EVALUATOR, bytes: machine_code.into() }], Some(56));
    let evaluator = std::iter::once(EVALUATOR..MEMORY).collect();
    let build = Build { layout, runtime: MEMORY, code_type: CODE_TYPE, evaluator, dispatch };
    let python = Python::new(Rc::new(build), architecture, 0);

    let memory =
        ProcessMemory { thread: Thread { pid: Pid(1), tid: Tid(1) }, locator: &Process(memory, source) };
    let user = UserState {
        register_mask: architecture.perf_register_mask(),
        registers: registers.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect(),
        stack: StackBytes::Owned(stack.into()),
        ..Default::default()
    };
    // The second time, the caches are filled and due for a check.
    for now in [Timestamp(0), Timestamp(1_000_000_000)] {
        if let Some(walk) = Walk::new(architecture, &user, &NoRules) {
            walk.unwind_and_watch(&mut NoRules, &mut Vec::new(), |frame| {
                if let Some(line) = python.clue(frame, memory, now).and_then(|clue| clue.line) {
                    check(&line);
                }
            });
        }
        if python.needs_reads() {
            for frame in python.read_stack(memory, now).iter().flatten().flatten() {
                check(&frame.line);
            }
        }
    }
}
