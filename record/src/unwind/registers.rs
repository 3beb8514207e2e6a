use super::architecture::{Architecture, Register};
use crate::kernel::UserState;

/// Enough for aarch64: x0 to x30, sp and pc.
pub const REGISTER_COUNT: usize = 33;

#[derive(Clone)]
pub struct Registers {
    values: [u64; REGISTER_COUNT],
    /// Bit n is set if the value of register n is known.
    known: u64,
}

impl Registers {
    pub fn sampled(architecture: &Architecture, user: &UserState) -> Self {
        let mut registers = Self { values: [0; REGISTER_COUNT], known: 0 };
        for &(bit, register) in architecture.perf_registers {
            if user.register_mask & 1 << bit != 0 {
                let index = (user.register_mask & ((1 << bit) - 1)).count_ones();
                registers.set(register, user.registers.get(index as usize).copied());
            }
        }
        registers
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        self.values.get(usize::from(register)).copied().filter(|_| self.known & 1 << register != 0)
    }

    pub fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(register)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << register) | u64::from(value.is_some()) << register;
        }
    }
}

/// Where a thread is in user space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserPosition {
    pub program_counter: u64,
    pub stack_pointer: u64,
}

impl UserPosition {
    pub fn sampled(architecture: &Architecture, user: &UserState) -> Option<Self> {
        let registers = Registers::sampled(architecture, user);
        let program_counter = registers.get(architecture.program_counter)?;
        Some(Self { program_counter, stack_pointer: registers.get(architecture.stack_pointer)? })
    }
}
