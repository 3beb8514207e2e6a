//! The events that have the same name on every machine.

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_SOFTWARE};

use super::Encoding;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GenericEvent {
    pub name: String,
    pub aliases: &'static [&'static str],
    pub encoding: Encoding,
    pub meaning: String,
}

/// (name, aliases, meaning), for one event. A row's index in its table is the event's `config` number.
type Row = (&'static str, &'static [&'static str], &'static str);

const HARDWARE: [Row; 10] = [
    ("cycles", &["cpu-cycles"], "core clock ticks while running; they follow frequency changes"),
    ("instructions", &[], "instructions completed, not those run speculatively and discarded"),
    ("cache-references", &[], "accesses that reached a cache; which one depends on the processor"),
    ("cache-misses", &[], "those cache-references that the cache could not serve"),
    ("branches", &["branch-instructions"], "branch instructions completed"),
    ("branch-misses", &[], "branches that were predicted wrongly"),
    ("bus-cycles", &[], "ticks of a fixed reference clock while running; not bus traffic"),
    (
        "stalled-cycles-frontend",
        &["idle-cycles-frontend"],
        "cycles in which fetch and decode supplied nothing",
    ),
    (
        "stalled-cycles-backend",
        &["idle-cycles-backend"],
        "cycles spent waiting for memory or an execution unit",
    ),
    ("ref-cycles", &[], "clock ticks while running, at the nominal frequency"),
];

const SOFTWARE: [Row; 12] = [
    ("cpu-clock", &[], "time on a CPU, by a timer; includes idle time when whole CPUs are watched"),
    ("task-clock", &[], "time that the threads were on a CPU: user, kernel and interrupts"),
    ("page-faults", &["faults"], "first touches of memory, and other faults"),
    ("context-switches", &["cs"], "times that a thread left a CPU, to wait or by preemption"),
    ("cpu-migrations", &["migrations"], "times that a thread moved to another CPU"),
    ("minor-faults", &[], "page faults served from memory"),
    ("major-faults", &[], "page faults that had to wait for a disk"),
    ("alignment-faults", &[], "unaligned accesses that the kernel fixed up; never on x86"),
    ("emulation-faults", &[], "instructions that the kernel emulated"),
    ("dummy", &[], "nothing"),
    ("bpf-output", &[], "records written by BPF programs"),
    ("cgroup-switches", &[], "context switches to a thread of another cgroup"),
];

struct Cache {
    /// The first spelling is the one that we print.
    spellings: &'static [&'static str],
    description: &'static str,
    /// Indices into `OPERATIONS`.
    operations: &'static [usize],
}

const LOAD: usize = 0;
const STORE: usize = 1;
const PREFETCH: usize = 2;

/// An index into this table is the kernel's number for the cache. The same holds for `OPERATIONS` and `RESULTS`.
const CACHES: [Cache; 7] = [
    Cache {
        spellings: &["L1-dcache", "l1-d", "l1d", "L1-data"],
        description: "the level 1 data cache",
        operations: &[LOAD, STORE, PREFETCH],
    },
    Cache {
        spellings: &["L1-icache", "l1-i", "l1i", "L1-instruction"],
        description: "the level 1 instruction cache",
        operations: &[LOAD, PREFETCH],
    },
    Cache {
        spellings: &["LLC", "L2"],
        description: "the last-level cache",
        operations: &[LOAD, STORE, PREFETCH],
    },
    Cache {
        spellings: &["dTLB", "d-tlb", "Data-TLB"],
        description: "the cache of data address translations",
        operations: &[LOAD, STORE, PREFETCH],
    },
    Cache {
        spellings: &["iTLB", "i-tlb", "Instruction-TLB"],
        description: "the cache of instruction address translations",
        operations: &[LOAD],
    },
    Cache {
        spellings: &["branch", "bpu", "btb", "bpc"],
        description: "the branch predictor",
        operations: &[LOAD],
    },
    Cache {
        spellings: &["node"],
        description: "this NUMA node's memory",
        operations: &[LOAD, STORE, PREFETCH],
    },
];
/// The singular, the plural, then other spellings.
const OPERATIONS: [&[&str]; 3] = [
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];
const RESULTS: [&[&str]; 2] = [&["refs", "reference", "ops", "access"], &["misses", "miss"]];

fn cache_encoding(cache: usize, operation: usize, result: usize) -> Option<Encoding> {
    CACHES[cache]
        .operations
        .contains(&operation)
        .then(|| Encoding::new(PERF_TYPE_HW_CACHE, (cache | operation << 8 | result << 16) as u64))
}

pub fn generic_events() -> Vec<GenericEvent> {
    let mut events = Vec::new();
    for (kind, rows) in [(PERF_TYPE_SOFTWARE, &SOFTWARE[..]), (PERF_TYPE_HARDWARE, &HARDWARE[..])] {
        events.extend(rows.iter().zip(0..).map(|(&(name, aliases, meaning), config)| GenericEvent {
            name: name.into(),
            aliases,
            encoding: Encoding::new(kind, config),
            meaning: meaning.into(),
        }));
    }
    for (cache, Cache { spellings, description, .. }) in CACHES.iter().enumerate() {
        for (operation, words) in OPERATIONS.iter().enumerate() {
            let (name, one, many) = (spellings[0], words[0], words[1]);
            let accesses = (format!("{name}-{many}"), format!("{many} that reached {description}"));
            let misses = (format!("{name}-{one}-misses"), format!("{many} that missed {description}"));
            for (result, (name, meaning)) in [accesses, misses].into_iter().enumerate() {
                if let Some(encoding) = cache_encoding(cache, operation, result) {
                    events.push(GenericEvent { name, aliases: &[], encoding, meaning });
                }
            }
        }
    }
    events
}

/// The usual name of a generic event.
pub fn name_of(kind: u32, config: u64) -> Option<String> {
    // On a hybrid machine, the upper 32 bits of `config` hold the PMU's type.
    let wanted = Encoding::new(kind, config & u64::from(u32::MAX));
    generic_events().into_iter().find(|event| event.encoding == wanted).map(|event| event.name)
}

pub(super) fn look_up(name: &str) -> Option<Encoding> {
    let name = name.replace('_', "-");
    let find = |kind, rows: &[Row]| {
        let has_name = |(main, aliases, _): &Row| {
            aliases.iter().chain([main]).any(|one| one.eq_ignore_ascii_case(&name))
        };
        rows.iter().position(has_name).map(|config| Encoding::new(kind, config as u64))
    };
    find(PERF_TYPE_HARDWARE, &HARDWARE)
        .or_else(|| find(PERF_TYPE_SOFTWARE, &SOFTWARE))
        .or_else(|| look_up_cache(&name))
}

/// CACHE[-OPERATION][-RESULT]. Left out, the operation is a load and the result is an access.
fn look_up_cache(mut name: &str) -> Option<Encoding> {
    let cache = take_word(&mut name, &CACHES.map(|cache| cache.spellings))?;
    let operation = take_word(&mut name, &OPERATIONS).unwrap_or(LOAD);
    let result = take_word(&mut name, &RESULTS).unwrap_or(0);
    if name.is_empty() { cache_encoding(cache, operation, result) } else { None }
}

/// If the text starts with a spelling of one of the choices, removes that and the hyphen after it, and returns
/// the choice's index.
fn take_word(text: &mut &str, choices: &[&[&str]]) -> Option<usize> {
    for (index, spellings) in choices.iter().enumerate() {
        for word in *spellings {
            if let Some((start, rest)) = text.split_at_checked(word.len())
                && start.eq_ignore_ascii_case(word)
                && (rest.is_empty() || rest.starts_with('-'))
            {
                *text = rest.strip_prefix('-').unwrap_or(rest);
                return Some(index);
            }
        }
    }
    None
}
