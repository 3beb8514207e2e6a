//! The program that is attached to a source's events. It notes what is particular to the source, and jumps to the
//! `walker`. Until that is loaded, the jump does nothing.

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::Maps;
use super::assembler::Condition::AtLeast;
use super::assembler::Register::*;
use super::assembler::{Assembler, Helper};
use super::buffer::{self, BUFFER};
use super::context::{REGISTERS, SAMPLE, TAKE_THE_SAMPLE};

pub fn assemble(maps: &Maps, attr: &perf_event_attr, first_output: u32) -> Vec<u64> {
    let mut code = Assembler::default();
    let give_up = code.new_label();
    code.set(SAMPLE, R1);
    buffer::find(&mut code, &maps.buffer, give_up);
    code.store(BUFFER, buffer::FIRST_OUTPUT, first_output as i32);
    if attr.sample_type & u64::from(abi::PERF_SAMPLE_PERIOD) == 0 {
        code.set_wide(R1, attr.sample_period);
    } else {
        // The period follows the registers.
        code.load(R1, SAMPLE, REGISTERS.size);
    }
    code.store(BUFFER, buffer::PERIOD, R1);

    // This copies the sample's kernel call chain. It must be done here: Linux 6.1 collects the chain in time only if the
    // attached program itself has this call.
    code.set(R1, SAMPLE);
    code.set_sum(R2, BUFFER, buffer::STACKS);
    code.set(R3, buffer::MOST_CHAIN_BYTES);
    code.set(R4, 0);
    code.call(Helper::GetStack);
    code.jump_if(R0, AtLeast, buffer::MOST_CHAIN_BYTES, give_up);
    code.store(BUFFER, buffer::CHAIN_BYTES, R0);
    code.store(BUFFER, buffer::STACK_BYTES, R0);

    code.set(R1, SAMPLE);
    code.set_map(R2, &maps.walker);
    code.set(R3, 0);
    code.call(Helper::TailCall);
    code.place(give_up);
    code.return_with(TAKE_THE_SAMPLE);
    code.finish()
}
