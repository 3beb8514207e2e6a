//! What counts mean. Each metric is a pure function of them, and adding one is adding a row.

use crate::event::{EventSpec, name_of};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Metric {
    /// For a column's heading.
    pub name: &'static str,
    /// As perf prints it after the number.
    pub unit: &'static str,
    pub decimals: usize,
    pub is_percent: bool,
    /// The event that it is shown beside.
    pub beside: &'static str,
    how: How,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum How {
    /// `beside` over this.
    Over(&'static str),
    /// This over `beside`.
    Under(&'static str),
    StallsPerInstruction,
    AbortedCycles,
}

/// task-clock, or else cpu-clock, in nanoseconds.
pub const CLOCK: &str = "clock";
/// Wall time in nanoseconds, by perf's name for it.
pub const ELAPSED: &str = "duration_time";

const fn number(
    name: &'static str,
    unit: &'static str,
    decimals: usize,
    beside: &'static str,
    how: How,
) -> Metric {
    Metric { name, unit, decimals, is_percent: false, beside, how }
}

const fn percent(name: &'static str, unit: &'static str, beside: &'static str, how: How) -> Metric {
    Metric { name, unit, decimals: 2, is_percent: true, beside, how }
}

use How::{Over, Under};

#[rustfmt::skip]
pub const METRICS: [Metric; 17] = [
    number("CPUs", "CPUs utilized", 3, CLOCK, Over(ELAPSED)),
    number("GHz", "GHz", 3, "cycles", Over(CLOCK)),
    number("IPC", "insn per cycle", 2, "instructions", Over("cycles")),
    number("stalls/insn", "stalled cycles per insn", 2, "instructions", How::StallsPerInstruction),
    percent("frontend-idle%", "frontend cycles idle", "stalled-cycles-frontend", Over("cycles")),
    percent("backend-idle%", "backend cycles idle", "stalled-cycles-backend", Over("cycles")),
    percent("branch-miss%", "of all branches", "branch-misses", Over("branches")),
    percent("cache-miss%", "of all cache refs", "cache-misses", Over("cache-references")),
    percent("L1d-miss%", "of all L1-dcache accesses", "L1-dcache-load-misses", Over("L1-dcache-loads")),
    percent("L1i-miss%", "of all L1-icache accesses", "L1-icache-load-misses", Over("L1-icache-loads")),
    percent("LLC-miss%", "of all LL-cache accesses", "LLC-load-misses", Over("LLC-loads")),
    percent("dTLB-miss%", "of all dTLB cache accesses", "dTLB-load-misses", Over("dTLB-loads")),
    percent("iTLB-miss%", "of all iTLB cache accesses", "iTLB-load-misses", Over("iTLB-loads")),
    percent("transactional%", "transactional cycles", "cycles-t", Over("cycles")),
    percent("aborted%", "aborted cycles", "cycles-ct", How::AbortedCycles),
    number("cycles/transaction", "cycles / transaction", 0, "tx-start", Under("cycles-t")),
    number("cycles/elision", "cycles / elision", 0, "el-start", Under("cycles-t")),
];

impl Metric {
    /// `None` if an input is missing, or it would divide by zero.
    pub fn of(&self, count: &dyn Fn(&str) -> Option<f64>) -> Option<f64> {
        let own = count(self.beside)?;
        let value = match self.how {
            Over(other) => own / count(other)?,
            Under(other) => count(other)? / own,
            How::StallsPerInstruction => {
                let stalls = ["stalled-cycles-frontend", "stalled-cycles-backend"]
                    .into_iter()
                    .filter_map(count)
                    .reduce(f64::max)?;
                stalls / own
            }
            How::AbortedCycles => (count("cycles-t")? - own).max(0.0) / count("cycles")?,
        };
        Some(if self.is_percent { 100.0 * value } else { value }).filter(|value| value.is_finite())
    }

    /// The event that it divides by, if it is a plain ratio.
    pub fn denominator(&self) -> Option<&'static str> {
        if let Over(other) = self.how { Some(other) } else { None }
    }
}

/// For an event with no metric of its own: how many for each second on a CPU.
pub fn per_second(own: f64, count: &dyn Fn(&str) -> Option<f64>) -> Option<f64> {
    Some(own / count(CLOCK)? * 1e9).filter(|rate| rate.is_finite())
}

/// A rate as perf prints it.
pub fn with_multiplier(rate: f64) -> (f64, &'static str) {
    let steps = [(1e9, "G/sec"), (1e6, "M/sec"), (1e3, "K/sec")];
    steps
        .into_iter()
        .find(|(step, _)| rate > *step)
        .map_or((rate, "/sec"), |(step, unit)| (rate / step, unit))
}

/// The name by which metrics know a generic event, however it was spelled.
pub fn role_of_generic(kind: u32, config: u64) -> Option<String> {
    name_of(kind, config).map(|name| if name.ends_with("-clock") { CLOCK.into() } else { name })
}

pub fn role_of(spec: &EventSpec) -> String {
    let in_sysfs =
        || spec.name.split('/').nth(1).unwrap_or(&spec.name).split(':').next().unwrap_or_default().into();
    role_of_generic(spec.encoding().kind, spec.encoding().config[0]).unwrap_or_else(in_sysfs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(counts: &[(&str, f64)], name: &str, decimals: usize) -> Option<String> {
        let count = |name: &str| counts.iter().find(|(own, _)| *own == name).map(|(_, count)| *count);
        let value = match METRICS.iter().find(|metric| metric.name == name) {
            Some(metric) => metric.of(&count)?,
            None => with_multiplier(per_second(count(name)?, &count)?).0,
        };
        Some(format!("{value:.decimals$}"))
    }

    #[test]
    fn published_counts_give_the_published_metrics() {
        let first = [
            ("cycles", 386_582_789.0),
            ("instructions", 101_751_678.0),
            ("stalled-cycles-frontend", 716_441_544.0),
            ("branches", 20_914_692.0),
            ("branch-misses", 1_943_630.0),
            (CLOCK, 12_020_049_593.0),
        ];
        let second = [
            (CLOCK, 19_956_091_380.0),
            (ELAPSED, 10_001_116_547.0),
            ("cycles", 4_582_605_668.0),
            ("instructions", 1_993_617_795.0),
            ("branches", 374_028_141.0),
            ("branch-misses", 19_071_123.0),
        ];
        for (counts, name, published) in [
            (&first, "GHz", "0.032"),
            (&first, "IPC", "0.26"),
            (&first, "stalls/insn", "7.04"),
            (&first, "frontend-idle%", "185.33"),
            (&first, "branches", "1.740"),
            (&first, "branch-miss%", "9.29"),
            (&second, "CPUs", "1.995"),
            (&second, "IPC", "0.435"),
            (&second, "branch-miss%", "5.099"),
        ] {
            assert_eq!(
                shown(counts, name, published.len() - published.find('.').unwrap() - 1).as_deref(),
                Some(published),
                "{name}"
            );
        }
        assert_eq!(with_multiplier(1.74e6).1, "M/sec");
    }

    #[test]
    fn transactions_and_missing_inputs() {
        let counts = [
            ("cycles", 1000.0),
            ("cycles-t", 400.0),
            ("cycles-ct", 300.0),
            ("tx-start", 8.0),
            ("el-start", 0.0),
        ];
        let names = ["transactional%", "aborted%", "cycles/transaction", "cycles/elision", "IPC"];
        assert_eq!(names.map(|name| shown(&counts, name, 0).unwrap_or_default()), ["40", "10", "50", "", ""]);
    }
}
