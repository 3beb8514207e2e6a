//! Reads the one row of version 1 that later versions lay out differently.

use bincode::Decode;

use crate::{Event, EventKind, Field, Rate, Unit};

/// An event of version 1. It holds raw `perf_event_attr` numbers, where later versions hold their meaning.
#[derive(Decode)]
pub struct EventRow {
    name: String,
    unit: Unit,
    rate: Rate,
    attr_type: u32,
    config: u64,
    _further_configs: (u64, u64),
    precision: u8,
    user: bool,
    kernel: bool,
    kernel_refused: bool,
    has_data_addresses: bool,
    fallback: Option<String>,
}

// The kernel's `PERF_TYPE_*` numbers.
const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const CACHE: u32 = 3;

/// The generic name of an event. Only the events that metrics use are covered.
fn generic_name(attr_type: u32, config: u32) -> Option<String> {
    const OF_HARDWARE: &str = "cycles instructions cache-references cache-misses branches branch-misses bus-cycles \
                               stalled-cycles-frontend stalled-cycles-backend ref-cycles";
    let word = |words: &'static str, index: u32| words.split(' ').nth(index as usize);
    match attr_type {
        HARDWARE => word(OF_HARDWARE, config).map(String::from),
        SOFTWARE => word("cpu-clock task-clock", config).map(String::from),
        CACHE => {
            // The config's bytes are, from the lowest: the cache, the operation (0 is read), and the result (1 is
            // miss).
            let cache = word("L1-dcache L1-icache LLC dTLB iTLB", config & 0xff)?;
            match config >> 8 {
                0 => Some(format!("{cache}-loads")),
                0x100 => Some(format!("{cache}-load-misses")),
                _ => None,
            }
        }
        _ => None,
    }
}

impl From<EventRow> for Event {
    fn from(row: EventRow) -> Self {
        let kind = match (row.unit, row.rate) {
            (Unit::Nanoseconds, Rate::Measured) if row.name == "off-cpu" => EventKind::BlockedTime,
            (Unit::Nanoseconds, _) => EventKind::CpuTime,
            _ => EventKind::Counter,
        };
        // The upper half of a generic event's config is the number of its PMU.
        let pmu = if [HARDWARE, CACHE].contains(&row.attr_type) { row.config >> 32 } else { 0 };
        Self {
            simulated_caches: None,
            name: row.name,
            kind,
            unit: row.unit,
            rate: row.rate,
            generic_name: generic_name(row.attr_type, row.config as u32),
            core_type: (pmu != 0).then(|| format!("PMU {pmu}")),
            precision: row.precision,
            user: row.user,
            kernel: row.kernel,
            kernel_refused: row.kernel_refused,
            fields: match kind {
                EventKind::BlockedTime => vec![Field::Span],
                _ if row.has_data_addresses => vec![Field::DataAddress],
                _ => Vec::new(),
            },
            fallback: row.fallback,
        }
    }
}
