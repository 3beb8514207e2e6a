//! The program that unwinds. It runs at a sample, before the kernel copies the stack.
//!
//! If its `step`s reach the root, it writes a `WalkedStack` and has the kernel drop the sample. At anything else it gives
//! up, and the sample is taken as usual.

use super::assembler::Condition::*;
use super::assembler::Register::*;
use super::assembler::{Assembler, Helper, Label, Width};
use super::buffer::{self, *};
use super::context::{DROP_THE_SAMPLE, IS_X86_64, REGISTERS, SAMPLE, TAKE_THE_SAMPLE};
use super::{Maps, step};
use crate::sys::bpf_objects::Map;
use crate::target::PidNamespace;
use crate::unwind::rule_table::{self as table, MOST_FRAMES};

struct Writer<'a> {
    code: &'a mut Assembler,
    maps: &'a Maps,
    rule_table: &'a Map,
    give_up: Label,
}

pub struct Assembled {
    pub instructions: Vec<u64>,
    /// The index of each function's first instruction.
    pub functions: [u32; 2],
}

/// `reach_bytes` is how far above the stack pointer a read may begin.
pub fn assemble(maps: &Maps, rule_table: &Map, reach_bytes: u32) -> Assembled {
    let mut code = Assembler::default();
    let (step, give_up) = (code.new_label(), code.new_label());
    Writer { code: &mut code, maps, rule_table, give_up }.write(step);
    let start_of_step = code.place(step);
    step::write(&mut code, rule_table, reach_bytes);
    Assembled { instructions: code.finish(), functions: [0, start_of_step] }
}

impl Writer<'_> {
    fn write(&mut self, step: Label) {
        self.code.set(SAMPLE, R1);
        buffer::find(self.code, &self.maps.buffer, self.give_up);
        self.find_thread();
        self.take_user_registers();
        self.walk(step);
        self.write_record();
        self.code.return_with(DROP_THE_SAMPLE);
        self.code.place(self.give_up);
        self.code.return_with(TAKE_THE_SAMPLE);
    }

    /// Gives up unless the recorder has entered the thread in the table.
    fn find_thread(&mut self) {
        let code = &mut self.code;
        let tid = R0;
        if let Some(PidNamespace { device, inode }) = PidNamespace::own().filter(|own| own.is_nested()) {
            // The kernel encodes a device otherwise than `stat` does.
            let device = u64::from(libc::major(device) << 20 | libc::minor(device));
            // This fails for a thread in any other namespace, even one below ours.
            code.set_wide(R1, device);
            code.set_wide(R2, inode);
            code.set_sum(R3, Frame, -8);
            code.set(R4, 8);
            code.call(Helper::GetNsCurrentPidTgid);
            code.jump_if(R0, NotEqual, 0, self.give_up);
            code.load_part(Width::Bits32, tid, Frame, -8);
        } else {
            code.call(Helper::GetCurrentPidTgid);
            code.shift_left(tid, 32);
            code.shift_right(tid, 32);
        }
        let entry = R1;
        code.set_bits(R2, tid, 0, table::THREADS as u64 - 1);
        code.shift_left(R2, 4);
        code.set_address_in_map(entry, self.rule_table, 8 * table::FIRST_WORD_OF_THREADS);
        code.add(entry, R2);
        code.load(R2, entry, 0);
        code.set(R3, R2);
        code.shift_right(R3, 32);
        code.jump_if(R3, NotEqual, tid, self.give_up);
        // The low half is the version.
        code.shift_left(R2, 32);
        code.shift_right(R2, 32);
        code.set_wide(R3, table::SPREAD);
        code.multiply(R2, R3);
        code.store(BUFFER, SALT, R2);
        code.load(R2, entry, 8);
        code.store(BUFFER, ADDRESS_MASK, R2);
    }

    /// Takes them from where the kernel saved them when the thread last entered it.
    fn take_user_registers(&mut self) {
        let code = &mut self.code;
        let saved = R0;
        code.call(Helper::GetCurrentTaskBtf);
        code.set(R1, R0);
        code.call(Helper::TaskPtRegs);
        code.load_part(Width::Bits16, R1, saved, REGISTERS.mode);
        if IS_X86_64 {
            const SEGMENT_OF_64_BIT_CODE: i32 = 0x33;
            code.jump_if(R1, NotEqual, SEGMENT_OF_64_BIT_CODE, self.give_up);
            // A counter's interrupt can come while the kernel is still pushing the registers. The kernel's stack
            // pointer is then among them. The verifier lets us subtract their address once it has been in memory.
            code.store(BUFFER, FLOOR, saved);
            code.load(R2, BUFFER, FLOOR);
            code.load(R1, SAMPLE, REGISTERS.stack_pointer);
            code.subtract(R1, R2);
            code.jump_if(R1, AtMost, i32::from(REGISTERS.size), self.give_up);
        } else {
            const IS_32_BIT_CODE: i32 = 0x10;
            code.jump_if(R1, HasBitOf, IS_32_BIT_CODE, self.give_up);
        }
        let mut copy = |register, variable| {
            code.load(R1, saved, register);
            code.store(BUFFER, variable, R1);
        };
        copy(REGISTERS.program_counter, ADDRESS);
        copy(REGISTERS.stack_pointer, STACK_POINTER);
        copy(REGISTERS.stack_pointer, FLOOR);
        copy(REGISTERS.frame_pointer, FRAME_POINTER);
        if let Some(link_register) = REGISTERS.link_register {
            copy(link_register, LINK_REGISTER);
        }
    }

    fn walk(&mut self, step: Label) {
        let code = &mut self.code;
        code.store(BUFFER, HAS_REACHED_ROOT, 0);
        code.store(BUFFER, WINDOW_OFFSETS, 0);
        code.store(BUFFER, IS_SAMPLED, 1);
        // A callback's argument must point to the stack.
        code.store(Frame, -8, BUFFER);
        code.set(R1, MOST_FRAMES as i32);
        code.set_function(R2, step);
        code.set_sum(R3, Frame, -8);
        code.set(R4, 0);
        code.call(Helper::Loop);
        code.load(R1, BUFFER, HAS_REACHED_ROOT);
        code.jump_if(R1, Equal, 0, self.give_up);
    }

    /// The kernel adds the thread, the time, the CPU and the sampled address.
    fn write_record(&mut self) {
        let code = &mut self.code;
        code.call(Helper::GetSmpProcessorId);
        code.set(R1, SAMPLE);
        code.set_map(R2, &self.maps.outputs);
        code.load(R3, BUFFER, FIRST_OUTPUT);
        code.add(R3, R0);
        code.set_sum(R4, BUFFER, RECORD);
        code.load(R5, BUFFER, STACK_BYTES);
        code.jump_if(R5, Above, MOST_STACK_BYTES, self.give_up);
        code.add(R5, i32::from(STACKS - RECORD));
        code.call(Helper::PerfEventOutput);
        // If the ring is full, the kernel has counted a loss. Taking the sample as well would count a second.
        let is_done = code.new_label();
        code.jump_if(R0, Equal, -libc::ENOSPC, is_done);
        code.jump_if(R0, NotEqual, 0, self.give_up);
        code.place(is_done);
    }
}
