//! Models how the kernel accepts or rejects one attr: `perf_init_event`, and then the PMU's own `event_init`.

use libc::{EACCES, EINVAL, ENOENT, EOPNOTSUPP, c_int};
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use crate::interpose;
use crate::machines::{CoreType, Driver, EVENTS_OF_ALL, Machine};

/// In a mask of counters, the general ones start at bit 0 and the fixed ones at this bit.
const FIRST_FIXED: u32 = 32;
/// The bit of the counter for `slots`. The bits of the top-down metrics, which are fractions of `slots`, follow it.
const SLOTS_COUNTER: u32 = 48;
const SLOTS_CODE: u64 = 0x0400;
/// The code of the first top-down metric. Each further metric adds 1 to the unit mask, which is 0x100 to the code.
const FIRST_METRIC_CODE: u64 = 0x8000;
/// The flag that makes an event count both hardware threads of the core.
const ANY_THREAD: u64 = 1 << 21;

#[derive(Clone)]
pub struct HardwareEvent {
    pub name: String,
    pub core_type: &'static CoreType,
    pub precision: u64,
    /// A bit mask of the counters that can count this event.
    pub counters: u64,
    /// AMD's precise events belong to another PMU, that of Instruction-Based Sampling.
    pub is_ibs: bool,
    /// The event opens without an error, but never produces a sample.
    pub is_starved: bool,
}

impl HardwareEvent {
    pub fn is_slots(&self) -> bool {
        self.counters == 1 << SLOTS_COUNTER
    }

    pub fn is_topdown_metric(&self) -> bool {
        self.counters > 1 << SLOTS_COUNTER
    }

    /// How many times the event happens per nanosecond.
    pub fn rate(&self) -> f64 {
        self.core_type.rates.iter().find(|(name, _)| *name == self.name).map_or(1.0, |(_, rate)| *rate)
    }
}

/// Returns the event or an errno, or `None` if the attr is not for a hardware event.
pub fn init(
    machine: &Machine,
    attr: &perf_event_attr,
    cpu: Option<u32>,
) -> Option<Result<HardwareEvent, c_int>> {
    let is_generic = [abi::PERF_TYPE_HARDWARE, abi::PERF_TYPE_HW_CACHE].contains(&attr.type_);
    let is_raw =
        attr.type_ == abi::PERF_TYPE_RAW || machine.core_types.iter().any(|core| core.kind == attr.type_);
    if !is_generic && !is_raw {
        return None;
    }
    let Some(core_type) = find_pmu(machine, attr, is_generic, cpu) else { return Some(Err(ENOENT)) };
    let name = if is_generic { generic_name(attr) } else { format!("r{:x}", attr.config) };
    let mut event = without_precision(core_type, name);
    if attr.precise_ip() > 0
        && let Err(errno) = make_precise(machine.driver, attr, &mut event)
    {
        return Some(Err(errno));
    }
    if !is_generic && let Err(errno) = configure_intel_code(machine.driver, attr, &mut event) {
        return Some(Err(errno));
    }
    let is_among = |events: &str| events.split(' ').any(|name| name == event.name);
    if is_generic && is_among(core_type.invalid_events) {
        return Some(Err(EINVAL));
    }
    if is_generic && !is_among(EVENTS_OF_ALL) && !is_among(core_type.events) {
        return Some(Err(ENOENT));
    }
    Some(Ok(event))
}

/// The rules of Linux's `intel_pmu_hw_config` for a single event. The rules for groups are in the `kernel` module.
fn configure_intel_code(
    driver: Driver,
    attr: &perf_event_attr,
    event: &mut HardwareEvent,
) -> Result<(), c_int> {
    if driver == Driver::Skylake && attr.config & ANY_THREAD != 0 && !interpose::is_root() {
        return Err(EACCES);
    }
    let code = attr.config & 0xffff;
    let counter = match code {
        _ if !event.core_type.has_slots => return Ok(()),
        SLOTS_CODE => SLOTS_COUNTER,
        _ if code & !0x0700 == FIRST_METRIC_CODE => {
            SLOTS_COUNTER + 1 + ((code - FIRST_METRIC_CODE) >> 8) as u32
        }
        _ => return Ok(()),
    };
    event.counters = 1 << counter;
    let has_filters = attr.config != code || attr.config1 != 0 || attr.config2 != 0;
    if has_filters || event.is_topdown_metric() && attr.sample_period != 0 { Err(EINVAL) } else { Ok(()) }
}

pub fn without_precision(core_type: &'static CoreType, name: String) -> HardwareEvent {
    // The drivers choose a fixed counter by the event's code, however the event was named.
    let generic = if matches!(&name[..], "r3c" | "r20003c" | "r11") { "cycles" } else { &name };
    let fixed = core_type.fixed_counters.iter().position(|event| *event == generic);
    let counters =
        general_counter_mask(core_type) | fixed.map_or(0, |index| 1 << (FIRST_FIXED + index as u32));
    HardwareEvent { name, core_type, precision: 0, counters, is_ibs: false, is_starved: false }
}

fn general_counter_mask(core_type: &CoreType) -> u64 {
    (1 << core_type.general_counters) - 1
}

fn find_pmu(
    machine: &Machine,
    attr: &perf_event_attr,
    is_generic: bool,
    cpu: Option<u32>,
) -> Option<&'static CoreType> {
    // The type of the PMU that the attr asks for. `None` means any PMU.
    let requested_kind = match (is_generic, (attr.config >> 32) as u32) {
        (true, 0) => None,
        (true, kind) if kind != abi::PERF_TYPE_RAW && !machine.takes_extended_type => return None,
        (true, kind) => Some(kind),
        // No Arm PMU has `PERF_TYPE_RAW` as its type, so the kernel tries each PMU in turn.
        (false, _) if attr.type_ == abi::PERF_TYPE_RAW && machine.driver == Driver::Arm => None,
        (false, _) => Some(attr.type_),
    };
    let has_cpu = |core: &CoreType| cpu.is_none() || core.cpu.is_none() || core.cpu == cpu;
    machine
        .core_types
        .iter()
        .find(|core| requested_kind.is_none_or(|kind| kind == core.kind) && has_cpu(core))
}

fn make_precise(driver: Driver, attr: &perf_event_attr, event: &mut HardwareEvent) -> Result<(), c_int> {
    /// The events that Skylake's Precise Event-Based Sampling supports.
    const SKYLAKE_PEBS: &str = "cycles instructions branches branch-misses branch-loads branch-load-misses \
        L1-dcache-loads L1-dcache-stores dTLB-loads dTLB-stores r1cd r82d0 r1c4 r20d1";
    event.precision = attr.precise_ip();
    match driver {
        Driver::Arm => {}
        Driver::Zen => {
            let exclusions =
                attr.exclude_user() | attr.exclude_kernel() | attr.exclude_hv() | attr.exclude_guest();
            match &event.name[..] {
                _ if event.precision > 2 => return Err(EOPNOTSUPP),
                "cycles" | "r76" | "rc1" if exclusions != 0 || attr.sample_period == 0 => return Err(EINVAL),
                "cycles" | "r76" | "rc1" => event.is_ibs = true,
                _ => return Err(ENOENT),
            }
        }
        _ if attr.sample_period == 0 => return Err(EINVAL),
        Driver::Skylake => {
            event.is_starved = !SKYLAKE_PEBS.split(' ').any(|name| name == event.name);
            event.counters = if event.precision == 3 && event.name == "cycles" { 0b10 } else { 0b1111 };
        }
        Driver::AlderLake if event.precision == 3 && event.name != "instructions" => event.counters = 0b1,
        Driver::AlderLake | Driver::IceLake => {}
    }
    Ok(())
}

fn generic_name(attr: &perf_event_attr) -> String {
    const HARDWARE: &str = "cycles instructions cache-references cache-misses branches branch-misses bus-cycles \
        stalled-cycles-frontend stalled-cycles-backend ref-cycles";
    let word = |words: &str, shift: u32| {
        words.split(' ').nth((attr.config >> shift & 0xff) as usize).unwrap_or("unknown").to_owned()
    };
    if attr.type_ == abi::PERF_TYPE_HARDWARE {
        return word(HARDWARE, 0);
    }
    let cache = word("L1-dcache L1-icache LLC dTLB iTLB branch node", 0);
    match attr.config >> 16 & 0xff {
        0 => format!("{cache}-{}", word("loads stores prefetches", 8)),
        _ => format!("{cache}-{}-misses", word("load store prefetch", 8)),
    }
}
