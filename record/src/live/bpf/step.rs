//! The `walker`'s function that notes one frame, and moves to its caller. It computes what `unwind::quick` does.

use super::assembler::Condition::*;
use super::assembler::Register::{self, *};
use super::assembler::{Assembler, Helper, Label};
use super::buffer::*;
use super::context::REGISTERS;
use crate::sys::bpf_objects::Map;
use crate::unwind::rule_table::{self as table, KeyKind, PackedRule};

/// The current frame's `PackedRule`.
const RULE: Register = R7;
/// The current frame's CFA.
const TOP: Register = R8;

// What the function returns to `bpf_loop`.
const CONTINUE: i32 = 0;
const BREAK: i32 = 1;

struct Writer<'a> {
    code: &'a mut Assembler,
    rule_table: &'a Map,
    reach_bytes: u32,
    /// Ends the walk, at the root or before.
    stop: Label,
}

pub fn write(code: &mut Assembler, rule_table: &Map, reach_bytes: u32) {
    let stop = code.new_label();
    let mut writer = Writer { code, rule_table, reach_bytes, stop };
    writer.code.load(BUFFER, R2, 0);
    writer.find_rule();
    writer.note_frame();
    writer.find_top_of_frame();
    writer.restore_frame_pointer();
    writer.find_return_address();
    code.store(BUFFER, ADDRESS, R0);
    code.store(BUFFER, FLOOR, TOP);
    code.store(BUFFER, IS_SAMPLED, 0);
    code.return_with(CONTINUE);
    code.place(stop);
    code.return_with(BREAK);
}

impl Writer<'_> {
    /// Sets `RULE`, as `RuleTable::find` would.
    fn find_rule(&mut self) {
        let (address, is_sampled) = (R8, R9);
        let found = self.code.new_label();
        self.code.load(address, BUFFER, ADDRESS);
        self.code.load(R1, BUFFER, ADDRESS_MASK);
        self.code.and(address, R1);
        self.code.load(is_sampled, BUFFER, IS_SAMPLED);

        const _: () = assert!(KeyKind::ReturnAddress as u8 == 0 && KeyKind::SampledAddress as u8 == 1);
        self.code.set(R1, address);
        self.code.shift_left(R1, 2);
        self.code.or(R1, is_sampled);
        self.read_entry();
        self.code.jump_if(R0, Equal, R1, found);

        // A return address is looked up one byte earlier, inside its call.
        self.code.subtract(address, 1);
        self.code.add(address, is_sampled);
        self.code.set(R1, address);
        self.code.shift_right(R1, table::BLOCK_BITS as i32);
        self.code.shift_left(R1, 2);
        self.code.or(R1, KeyKind::Block as i32);
        self.read_entry();
        let code = &mut self.code;
        code.jump_if(R0, NotEqual, R1, self.stop);
        code.and(address, table::BLOCK_MASK as i32);
        code.set_bits(R1, RULE, PackedRule::FIRST_IN_BLOCK, table::BLOCK_MASK);
        code.jump_if(address, Below, R1, self.stop);
        code.set_bits(R1, RULE, PackedRule::LAST_IN_BLOCK, table::BLOCK_MASK);
        code.jump_if(address, Above, R1, self.stop);
        code.place(found);
    }

    /// Adds the salt to the key in `R1`. Reads the entry in that key's place: its key into `R0`, and its `RULE`.
    fn read_entry(&mut self) {
        let code = &mut self.code;
        code.load(R2, BUFFER, SALT);
        code.add(R1, R2);
        code.set_wide(R2, table::SPREAD);
        code.multiply(R2, R1);
        code.shift_right(R2, 64 - table::ENTRY_BITS as i32);
        code.shift_left(R2, 4);
        code.set_address_in_map(R3, self.rule_table, 0);
        code.add(R3, R2);
        code.load(R0, R3, 0);
        code.load(RULE, R3, 8);
        code.xor(R0, RULE);
    }

    fn note_frame(&mut self) {
        let code = &mut self.code;
        code.load(R1, BUFFER, STACK_BYTES);
        code.jump_if(R1, Above, MOST_STACK_BYTES - FRAME_BYTES, self.stop);
        code.set_sum(R2, R1, FRAME_BYTES);
        code.store(BUFFER, STACK_BYTES, R2);
        code.add(R1, BUFFER);
        code.load(R2, BUFFER, ADDRESS);
        code.store(R1, STACKS, R2);
        code.store(R1, STACKS + 8, RULE);
        code.set_bits(R1, RULE, PackedRule::IS_ROOT, 1);
        code.store(BUFFER, HAS_REACHED_ROOT, R1);
        code.jump_if(R1, NotEqual, 0, self.stop);
    }

    /// Sets `TOP`.
    fn find_top_of_frame(&mut self) {
        let code = &mut self.code;
        let has_base = code.new_label();
        code.load(TOP, BUFFER, FLOOR);
        code.set_bits(R1, RULE, PackedRule::IS_BY_FRAME_POINTER, 1);
        code.jump_if(R1, Equal, 0, has_base);
        code.load(TOP, BUFFER, FRAME_POINTER);
        code.place(has_base);
        code.set_bits(R1, RULE, PackedRule::SIZE, PackedRule::DISTANCE_MASK);
        code.add(TOP, R1);
        // The top must be above the floor. Only the sampled function may have no frame.
        code.load(R1, BUFFER, FLOOR);
        code.jump_if(TOP, Below, R1, self.stop);
        code.load(R2, BUFFER, IS_SAMPLED);
        code.add(R2, TOP);
        code.jump_if(R2, Equal, R1, self.stop);
    }

    fn restore_frame_pointer(&mut self) {
        let code = &mut self.code;
        let is_unchanged = code.new_label();
        code.set_bits(R1, RULE, PackedRule::FRAME_POINTER_SLOT, PackedRule::DISTANCE_MASK);
        code.jump_if(R1, Equal, 0, is_unchanged);
        code.set(R3, TOP);
        code.subtract(R3, R1);
        // A slot below the stack pointer has been popped by an epilogue.
        code.load(R1, BUFFER, STACK_POINTER);
        code.jump_if(R3, Below, R1, is_unchanged);
        self.read_stack();
        self.code.store(BUFFER, FRAME_POINTER, R0);
        self.code.place(is_unchanged);
    }

    /// Leaves it in `R0`.
    fn find_return_address(&mut self) {
        let code = &mut self.code;
        let (is_on_stack, found) = (code.new_label(), code.new_label());
        code.set_bits(R1, RULE, PackedRule::RETURN_SLOT, PackedRule::DISTANCE_MASK);
        if REGISTERS.link_register.is_some() {
            code.jump_if(R1, NotEqual, 0, is_on_stack);
            code.load(R1, BUFFER, IS_SAMPLED);
            code.jump_if(R1, Equal, 0, self.stop);
            code.load(R0, BUFFER, LINK_REGISTER);
            code.jump(found);
        }
        code.place(is_on_stack);
        code.set(R3, TOP);
        code.subtract(R3, R1);
        self.read_stack();
        self.code.place(found);
    }

    /// Reads the word at the address in `R3` into `R0`.
    fn read_stack(&mut self) {
        let code = &mut self.code;
        let (address, offset) = (R3, R1);
        let is_in_window = code.new_label();
        code.set(offset, address);
        code.load(R2, BUFFER, WINDOW_START);
        code.subtract(offset, R2);
        code.load(R2, BUFFER, WINDOW_OFFSETS);
        code.jump_if(offset, Below, R2, is_in_window);

        code.set(R1, address);
        code.load(R2, BUFFER, STACK_POINTER);
        code.subtract(R1, R2);
        code.jump_if(R1, AtLeast, self.reach_bytes as i32, self.stop);
        let size = R2;
        code.set_bits(R1, address, 0, PAGE_BYTES as u64 - 1);
        code.set(size, PAGE_BYTES);
        code.subtract(size, R1);
        code.jump_if(size, Below, 8, self.stop);
        code.store(BUFFER, WINDOW_START, address);
        code.set_sum(R1, size, -7);
        code.store(BUFFER, WINDOW_OFFSETS, R1);
        code.set_sum(R1, BUFFER, WINDOW);
        code.call(Helper::ProbeReadUser);
        code.jump_if(R0, NotEqual, 0, self.stop);
        code.set(offset, 0);

        code.place(is_in_window);
        // This changes nothing, but shows the verifier that the read stays inside the buffer.
        code.and(offset, PAGE_BYTES - 1);
        code.add(offset, BUFFER);
        code.load(R0, offset, WINDOW);
    }
}
