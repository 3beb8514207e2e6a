//! How precise an event's samples are asked to be.
//!
//! A precise sample has the address of the exact instruction that caused the event, but its stack is copied some
//! instructions later. So an event is precise only if the user asks, or if the event or its data addresses need
//! precision to work.

use crate::event::{Cause, EventSpec, PreciseSampling, Precision, Processor, Refusal};

const HIGHEST_LEVEL: u8 = 3;
/// Enough for a data address. The highest level would confine Intel's events to one counter.
const LEVEL_FOR_DATA_ADDRESSES: u8 = 2;

/// The `precise_ip` to try first. The probe lowers it if need be, unless the user gave the level.
pub fn initial_precise_ip(
    spec: &EventSpec,
    processor: Processor,
    wants_data_addresses: bool,
) -> Result<u8, Refusal> {
    // Software events accept any level of precision, but ignore it.
    if !spec.is_hardware() {
        return Ok(0);
    }
    let event = spec.encoding();
    let is_needed = spec.needs_precision() || wants_data_addresses && processor.may_give_data_address(event);
    Ok(match (spec.modifiers.precision, processor.precise_sampling(event)) {
        (Some(Precision::Exactly(_)), PreciseSampling::GivesNoSamples) => {
            return Err(Refusal::new(&spec.name, Cause::Precision));
        }
        (_, PreciseSampling::GivesNoSamples | PreciseSampling::Ignored) => 0,
        (Some(Precision::Exactly(level)), _) => level,
        (Some(Precision::Best), _) => HIGHEST_LEVEL,
        (None, _) if is_needed => LEVEL_FOR_DATA_ADDRESSES,
        (None, _) => 0,
    })
}

pub fn remark_on_no_data_addresses(event: &str, processor: Processor) -> String {
    let others = match processor {
        Processor::Intel | Processor::OlderIntel => "-e mem-loads or -e page-faults",
        Processor::Amd => "-e page-faults, or -e cycles with sudo",
        Processor::Arm | Processor::Other => "-e page-faults",
    };
    format!("{event} has no data addresses on this processor; for those, try {others}")
}
