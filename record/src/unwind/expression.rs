//! DWARF expressions, as used by signal frames, PLT stubs and functions that realign the stack.

use gimli::{EndianSlice, EvaluationResult, LittleEndian, Location, Value};
use precord_format::StackEnd;

use super::memory::StackCopy;
use super::registers::Registers;

const ENCODING: gimli::Encoding =
    gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
/// An expression can loop. Real ones have about ten operations.
const MAX_OPERATIONS: u32 = 200;

pub fn evaluate(
    code: &[u8],
    cfa: Option<u64>,
    registers: &Registers,
    stack: &StackCopy,
) -> Result<u64, StackEnd> {
    const BAD: StackEnd = StackEnd::BadUnwindInfo;
    let mut evaluation = gimli::Expression(EndianSlice::new(code, LittleEndian)).evaluation(ENCODING);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut progress = evaluation.evaluate();
    loop {
        progress = match progress.map_err(|_| BAD)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                let value = stack.word(address)? & u64::MAX >> (64 - 8 * size);
                evaluation.resume_with_memory(Value::Generic(value))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = u8::try_from(register.0).ok().and_then(|register| registers.get(register));
                evaluation.resume_with_register(Value::Generic(value.ok_or(BAD)?))
            }
            _ => return Err(BAD),
        };
    }
    match evaluation.as_result() {
        [gimli::Piece { location: Location::Address { address }, .. }] => Ok(*address),
        _ => Err(BAD),
    }
}
