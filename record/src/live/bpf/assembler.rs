//! Writes BPF instructions, as RFC 9669 encodes them. All arithmetic is on 64 bits, and all comparisons are unsigned.

use crate::sys::bpf_objects::Map;

/// A call takes its arguments in `R1` to `R5`, returns in `R0`, and preserves `R6` to `R9`.
#[derive(Clone, Copy)]
pub enum Register {
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R8,
    R9,
    /// The address above the function's own stack.
    Frame,
}

#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    /// It is sign-extended to 64 bits.
    Constant(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(constant: i32) -> Self {
        Self::Constant(constant)
    }
}

#[derive(Clone, Copy)]
pub enum Condition {
    Equal = 0x10,
    Above = 0x20,
    AtLeast = 0x30,
    HasBitOf = 0x40,
    NotEqual = 0x50,
    Below = 0xa0,
    AtMost = 0xb0,
}

#[derive(Clone, Copy)]
pub enum Width {
    Bits16 = 0x08,
    Bits32 = 0x00,
    Bits64 = 0x18,
}

/// The kernel's functions that we call, from `enum bpf_func_id`.
#[derive(Clone, Copy)]
pub enum Helper {
    MapLookupElem = 1,
    GetSmpProcessorId = 8,
    TailCall = 12,
    GetCurrentPidTgid = 14,
    PerfEventOutput = 25,
    GetStack = 67,
    ProbeReadUser = 112,
    GetNsCurrentPidTgid = 120,
    GetCurrentTaskBtf = 158,
    TaskPtRegs = 175,
    Loop = 181,
}

#[derive(Clone, Copy)]
pub struct Label(usize);

// The classes of instructions, with the mode of those that load and store.
const LOAD_WIDE_CONSTANT: u8 = 0x18;
const LOAD: u8 = 0x61;
const STORE_CONSTANT: u8 = 0x62;
const STORE_REGISTER: u8 = 0x63;
const JUMP: u8 = 0x05;
const ARITHMETIC: u8 = 0x07;
const OPERAND_IS_REGISTER: u8 = 0x08;

#[derive(Clone, Copy, Default)]
struct Instruction {
    opcode: u8,
    destination: u8,
    source: u8,
    offset: i16,
    constant: i32,
    /// The distance to this label goes into a jump's `offset`, or into another instruction's `constant`.
    target: Option<Label>,
}

#[derive(Default)]
pub struct Assembler {
    instructions: Vec<Instruction>,
    /// The index of the instruction at each label, once it is placed.
    labels: Vec<Option<usize>>,
}

macro_rules! arithmetic {
    ($($name:ident: $operation:literal,)*) => {$(
        pub fn $name(&mut self, destination: Register, operand: impl Into<Operand>) {
            self.with_operand(ARITHMETIC | $operation, destination, operand.into(), None);
        }
    )*};
}

impl Assembler {
    arithmetic! {
        add: 0x00,
        subtract: 0x10,
        multiply: 0x20,
        or: 0x40,
        and: 0x50,
        shift_left: 0x60,
        shift_right: 0x70,
        xor: 0xa0,
        set: 0xb0,
    }

    fn with_operand(&mut self, opcode: u8, destination: Register, operand: Operand, target: Option<Label>) {
        let common = Instruction { opcode, destination: destination as u8, target, ..Instruction::default() };
        self.instructions.push(match operand {
            Operand::Register(source) => {
                Instruction { opcode: opcode | OPERAND_IS_REGISTER, source: source as u8, ..common }
            }
            Operand::Constant(constant) => Instruction { constant, ..common },
        });
    }

    /// `destination = base + offset`
    pub fn set_sum(&mut self, destination: Register, base: Register, offset: impl Into<i32>) {
        self.set(destination, base);
        self.add(destination, offset.into());
    }

    /// `destination = source >> shift & mask`
    pub fn set_bits(&mut self, destination: Register, source: Register, shift: u32, mask: u64) {
        self.set(destination, source);
        self.shift_right(destination, shift as i32);
        self.and(destination, mask as i32);
    }

    /// `meaning` tells the kernel what to replace the value with. 0 leaves it as it is.
    fn wide(&mut self, destination: Register, meaning: u8, value: u64, target: Option<Label>) {
        self.instructions.push(Instruction {
            opcode: LOAD_WIDE_CONSTANT,
            destination: destination as u8,
            source: meaning,
            offset: 0,
            constant: value as i32,
            target,
        });
        self.instructions.push(Instruction { constant: (value >> 32) as i32, ..Instruction::default() });
    }

    pub fn set_wide(&mut self, destination: Register, value: u64) {
        self.wide(destination, 0, value, None);
    }

    pub fn set_map(&mut self, destination: Register, map: &Map) {
        self.wide(destination, 1, map.descriptor() as u64, None);
    }

    /// The address of a byte in the only value of an array.
    pub fn set_address_in_map(&mut self, destination: Register, map: &Map, offset: usize) {
        self.wide(destination, 2, (offset as u64) << 32 | map.descriptor() as u64, None);
    }

    pub fn set_function(&mut self, destination: Register, start: Label) {
        self.wide(destination, 4, 0, Some(start));
    }

    pub fn load(&mut self, destination: Register, base: Register, offset: i16) {
        self.load_part(Width::Bits64, destination, base, offset);
    }

    pub fn load_part(&mut self, width: Width, destination: Register, base: Register, offset: i16) {
        let (opcode, destination, source) = (LOAD | width as u8, destination as u8, base as u8);
        self.instructions.push(Instruction { opcode, destination, source, offset, ..Instruction::default() });
    }

    pub fn store(&mut self, base: Register, offset: i16, value: impl Into<Operand>) {
        let common = Instruction { destination: base as u8, offset, ..Instruction::default() };
        let width = Width::Bits64 as u8;
        self.instructions.push(match value.into() {
            Operand::Register(source) => {
                Instruction { opcode: STORE_REGISTER | width, source: source as u8, ..common }
            }
            Operand::Constant(constant) => Instruction { opcode: STORE_CONSTANT | width, constant, ..common },
        });
    }

    pub fn new_label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() - 1)
    }

    /// Puts the label at the next instruction, and returns that instruction's index.
    pub fn place(&mut self, label: Label) -> u32 {
        self.labels[label.0] = Some(self.instructions.len());
        self.instructions.len() as u32
    }

    pub fn jump(&mut self, target: Label) {
        self.with_operand(JUMP, Register::R0, Operand::Constant(0), Some(target));
    }

    pub fn jump_if(
        &mut self,
        left: Register,
        condition: Condition,
        right: impl Into<Operand>,
        target: Label,
    ) {
        self.with_operand(JUMP | condition as u8, left, right.into(), Some(target));
    }

    pub fn call(&mut self, helper: Helper) {
        self.with_operand(JUMP | 0x80, Register::R0, Operand::Constant(helper as i32), None);
    }

    pub fn return_with(&mut self, value: i32) {
        self.set(Register::R0, value);
        self.with_operand(JUMP | 0x90, Register::R0, Operand::Constant(0), None);
    }

    pub fn finish(self) -> Vec<u64> {
        let mut words = Vec::new();
        for (index, mut instruction) in self.instructions.into_iter().enumerate() {
            if let Some(Label(label)) = instruction.target {
                let distance = self.labels[label].expect("each label is placed") as i32 - (index as i32 + 1);
                match instruction.opcode {
                    LOAD_WIDE_CONSTANT => instruction.constant = distance,
                    _ => instruction.offset = distance as i16,
                }
            }
            let Instruction { opcode, destination, source, offset, constant, .. } = instruction;
            words.push(
                u64::from(opcode)
                    | u64::from(source << 4 | destination) << 8
                    | u64::from(offset as u16) << 16
                    | u64::from(constant as u32) << 32,
            );
        }
        words
    }
}

#[cfg(test)]
mod tests {
    use super::Register::*;
    use super::*;

    #[test]
    fn instructions_have_the_encoding_of_the_specification() {
        let mut code = Assembler::default();
        let end = code.new_label();
        code.load(R2, R1, -8);
        code.jump_if(R2, Condition::Below, R3, end);
        code.set_wide(R4, 0x1122_3344_5566_7788);
        code.place(end);
        code.return_with(-1);
        let expected = [
            [0x79, 0x12, 0xf8, 0xff, 0, 0, 0, 0],
            [0xad, 0x32, 0x02, 0, 0, 0, 0, 0],
            [0x18, 0x04, 0, 0, 0x88, 0x77, 0x66, 0x55],
            [0, 0, 0, 0, 0x44, 0x33, 0x22, 0x11],
            [0xb7, 0, 0, 0, 0xff, 0xff, 0xff, 0xff],
            [0x95, 0, 0, 0, 0, 0, 0, 0],
        ];
        assert_eq!(code.finish(), expected.map(u64::from_le_bytes));
    }
}
