//! Follows x86-64 instructions, and keeps track of where each register's value came from.

use iced_x86::{Instruction, Mnemonic, OpKind, Register as X86};

use crate::unwind::FrameState;
use crate::unwind::x86_64::{CALLEE_SAVED, RBP, RSP, dwarf_number, dwarf_number_of_64_bit};

/// Somewhere that a C function keeps a variable. Registers have their DWARF numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    Register(u8),
    /// The word at an offset from the stack pointer or the frame pointer.
    Slot(u8, i64),
}

/// What a place held at the first instruction, plus an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin {
    pub place: Place,
    pub offset: i64,
    /// If false, an unknown amount has been added too. A pointer then still points into the same object.
    pub is_exact: bool,
}

impl Origin {
    pub fn of(place: Place) -> Self {
        Self { place, offset: 0, is_exact: true }
    }

    /// `None` stands for an unknown amount.
    fn moved(self, offset: Option<i64>) -> Self {
        offset.map_or(Self { is_exact: false, ..self }, |offset| self.plus(offset))
    }

    pub fn plus(self, offset: i64) -> Self {
        Self { offset: self.offset.wrapping_add(offset), ..self }
    }

    /// `frame` must be at the first instruction.
    pub fn value_in(self, frame: &FrameState) -> Option<u64> {
        let value = match self.place {
            Place::Register(register) => frame.register(register)?,
            Place::Slot(base, offset) => frame.word(frame.register(base)?.wrapping_add_signed(offset))?,
        };
        Some(value.wrapping_add_signed(self.offset))
    }

    /// The slot at this address, if that is on the stack.
    fn as_slot(self) -> Option<Place> {
        match self.place {
            Place::Register(base @ (RSP | RBP)) if self.is_exact => Some(Place::Slot(base, self.offset)),
            _ => None,
        }
    }
}

/// The origins of the values in the registers and on the stack. `None` is a value that has been computed or loaded.
#[derive(Clone)]
pub struct Variables {
    registers: [Option<Origin>; 16],
    stores: Vec<(Place, Option<Origin>)>,
}

impl Variables {
    pub fn new() -> Self {
        let own = |register: usize| Some(Origin::of(Place::Register(register as u8)));
        Self { registers: std::array::from_fn(own), stores: Vec::new() }
    }

    pub fn at(&self, place: Place) -> Option<Origin> {
        match place {
            Place::Register(register) => self.registers[usize::from(register)],
            Place::Slot(base, offset) => self.load(self.registers[usize::from(base)]?.plus(offset)),
        }
    }

    /// All registers, and the slots that have been written.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        (0..16).map(Place::Register).chain(self.stores.iter().map(|(slot, _)| *slot))
    }

    fn load(&self, address: Origin) -> Option<Origin> {
        let slot = address.as_slot()?;
        let stored = self.stores.iter().rfind(|(place, _)| *place == slot);
        stored.map_or(Some(Origin::of(slot)), |(_, value)| *value)
    }

    fn of_register(&self, register: X86) -> Option<Origin> {
        self.registers[dwarf_number_of_64_bit(register)?]
    }

    /// The address of the instruction's memory operand.
    pub fn address_of(&self, instruction: &Instruction) -> Option<Origin> {
        let address =
            self.of_register(instruction.memory_base())?.plus(instruction.memory_displacement64() as i64);
        Some(address.moved((instruction.memory_index() == X86::None).then_some(0)))
    }

    fn operand(&self, instruction: &Instruction, index: u32) -> Option<Origin> {
        match instruction.op_kind(index) {
            OpKind::Register => self.of_register(instruction.op_register(index)),
            OpKind::Memory => self.load(self.address_of(instruction)?),
            _ => None,
        }
    }

    pub fn note_call(&mut self) {
        for register in (0..16).filter(|register| *register != RSP && !CALLEE_SAVED.contains(register)) {
            self.registers[usize::from(register)] = None;
        }
    }

    fn store(&mut self, address: Option<Origin>, value: Option<Origin>) {
        if let Some(slot) = address.and_then(Origin::as_slot) {
            self.stores.push((slot, value));
        }
    }

    /// Runs an instruction that is no jump.
    pub fn run(&mut self, instruction: &Instruction) {
        use Mnemonic::*;
        let (first, second) = (self.operand(instruction, 0), self.operand(instruction, 1));
        let immediate = instruction.try_immediate(1).ok().map(|immediate| immediate as i64);
        let top = self.registers[usize::from(RSP)];
        let result = match instruction.mnemonic() {
            Cmp | Test | Nop | Bt => return,
            Call => return self.note_call(),
            Push => {
                let top = top.map(|top| top.plus(-8));
                self.registers[usize::from(RSP)] = top;
                return self.store(top, first);
            }
            Pop => {
                self.registers[usize::from(RSP)] = top.map(|top| top.plus(8));
                top.and_then(|top| self.load(top))
            }
            Mov => second,
            Lea => self.address_of(instruction),
            Add => first.map(|first| first.moved(immediate)),
            Sub => first.map(|first| first.moved(immediate.map(i64::wrapping_neg))),
            _ => None,
        };
        match (instruction.op_count(), instruction.op0_kind()) {
            (1.., OpKind::Memory) => {
                self.store(self.address_of(instruction), result);
            }
            (1.., OpKind::Register) => {
                let register = instruction.op0_register();
                if let Some(number) = dwarf_number(register) {
                    self.registers[number] = dwarf_number_of_64_bit(register).and(result);
                }
            }
            _ => {}
        }
    }
}
