//! The record that our BPF program writes in place of a sample, when it has unwound the stack. See `live::bpf`.

use perf_event_open_sys::bindings as abi;

use super::{Bytes, RawSample};

/// A user stack that was unwound in the kernel. Its rules may have been out of date, so they come with it.
#[derive(Clone, Debug, Default)]
pub struct WalkedStack {
    pub stack_pointer: u64,
    /// Innermost first.
    pub frames: Vec<WalkedFrame>,
}

#[derive(Clone, Copy, Debug)]
pub struct WalkedFrame {
    /// As it was found, with any signature in its upper bits.
    pub address: u64,
    /// The `PackedRule` that led to the next frame, or made this one the root.
    pub rule: u64,
}

/// Fills in the sample's period and stacks.
pub(super) fn parse(mut bytes: Bytes, sample: &mut RawSample) -> Option<()> {
    sample.period = bytes.u64()?;
    let (stack_pointer, chain_bytes) = (bytes.u64()?, bytes.u64()?);
    let chain = bytes.each_word(chain_bytes / 8)?;
    if sample.in_kernel {
        // The chain may or may not begin with its marker.
        sample.call_chain.reserve(1 + chain_bytes as usize / 8);
        sample.call_chain.push(abi::PERF_CONTEXT_KERNEL);
        sample.call_chain.extend(chain.skip_while(|entry| *entry == abi::PERF_CONTEXT_KERNEL));
    }
    let frame = |&[address, rule]: &[[u8; 8]; 2]| WalkedFrame {
        address: u64::from_le_bytes(address),
        rule: u64::from_le_bytes(rule),
    };
    // The rest is the frames, and four bytes of padding.
    let frames = bytes.0.as_chunks().0.as_chunks().0.iter().map(frame).collect();
    sample.walked = Some(Box::new(WalkedStack { stack_pointer, frames }));
    Some(())
}
