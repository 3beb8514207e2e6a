//! The stubs that `-X perf` and `-X perf_jit` put before each call of the evaluator, one for each Python function.

use std::rc::Rc;

use foldhash::HashMap;
use precord_format::{FileOffset, FrameKind};

use crate::recorder::memory::ProcessMemory;
use crate::unwind::{Architecture, Rule};

const MOST_ADDRESSES: usize = 100_000;
/// A trampoline is shorter than this.
const WINDOW_BYTES: u64 = 32;

/// Each form from its first instruction to its return. Builds with control-flow protection have one more before.
const FORMS: [&[u8]; 2] = [
    // sub $8, %rsp; call *%rcx; add $8, %rsp; ret
    &[0x48, 0x83, 0xec, 0x08, 0xff, 0xd1, 0x48, 0x83, 0xc4, 0x08, 0xc3],
    // push %rbp; mov %rsp, %rbp; call *%rcx; pop %rbp; ret
    &[0x55, 0x48, 0x89, 0xe5, 0xff, 0xd1, 0x5d, 0xc3],
];
const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

/// Trampolines are never overwritten, so what is found at an address stays true.
#[derive(Default)]
pub struct Trampolines(HashMap<(u64, FrameKind), Option<Rc<Rule>>>);

impl Trampolines {
    /// `None` unless the address is in an x86-64 trampoline. Those of aarch64 keep a frame pointer, and need no rule.
    pub fn rule(
        &mut self,
        architecture: &Architecture,
        address: u64,
        kind: FrameKind,
        memory: ProcessMemory,
    ) -> Option<Rc<Rule>> {
        if self.0.len() >= MOST_ADDRESSES {
            self.0.clear();
        }
        let work_out = || {
            let code = memory.bytes::<{ WINDOW_BYTES as usize }>(address)?;
            let read = |offset: FileOffset| code.get(offset.0 as usize..).unwrap_or_default().to_vec();
            is_rest_of_trampoline(&code).then(|| architecture.infer_rule(kind, &read).map(Rc::new))?
        };
        self.0.entry((address, kind)).or_insert_with(work_out).clone()
    }
}

fn is_rest_of_trampoline(code: &[u8]) -> bool {
    let code = code.strip_prefix(&ENDBR64).unwrap_or(code);
    FORMS.iter().any(|form| (0..form.len()).any(|skipped| code.starts_with(&form[skipped..])))
}
