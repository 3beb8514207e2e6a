//! Metrics, such as instructions per cycle, that are worked out from the counts of events.
//!
//! `formula` parses and evaluates them. This file has the built-in ones: adding one is adding a row to `METRICS`.

mod formula;

use std::sync::LazyLock;

pub use formula::{Formula, FormulaError};

/// The name in formulas of CPU time in nanoseconds, whether task-clock or cpu-clock counted it.
pub const CLOCK: &str = "clock";
/// The name in formulas of wall time in nanoseconds. perf uses the same name.
pub const ELAPSED: &str = "duration_time";

#[derive(Debug)]
pub struct Metric {
    /// For a column's heading.
    pub name: &'static str,
    /// As perf prints it after the number.
    pub unit: &'static str,
    pub decimals: usize,
    /// The event on whose line of output the metric is shown.
    pub beside: &'static str,
    /// The first formula that can be evaluated gives the value. Formulas use generic event names, such as `cycles`.
    pub formulas: Vec<Formula>,
}

#[rustfmt::skip]
pub static METRICS: LazyLock<Vec<Metric>> = LazyLock::new(|| vec![
    row("CPUs", "CPUs utilized", 3, CLOCK, &["clock / duration_time"]),
    row("GHz", "GHz", 3, "cycles", &["cycles / clock"]),
    row("IPC", "insn per cycle", 2, "instructions", &["instructions / cycles"]),
    row("stalls/insn", "stalled cycles per insn", 2, "instructions", &[
        "max(stalled-cycles-frontend, stalled-cycles-backend) / instructions",
        "stalled-cycles-frontend / instructions",
        "stalled-cycles-backend / instructions",
    ]),
    row("frontend-idle%", "frontend cycles idle", 2, "stalled-cycles-frontend",
        &["100 * (stalled-cycles-frontend / cycles)"]),
    row("backend-idle%", "backend cycles idle", 2, "stalled-cycles-backend",
        &["100 * (stalled-cycles-backend / cycles)"]),
    row("branch-miss%", "of all branches", 2, "branch-misses",
        &["100 * (branch-misses / branches)"]),
    row("cache-miss%", "of all cache refs", 2, "cache-misses",
        &["100 * (cache-misses / cache-references)"]),
    row("L1d-miss%", "of all L1-dcache accesses", 2, "L1-dcache-load-misses",
        &["100 * (L1-dcache-load-misses / L1-dcache-loads)"]),
    row("L1i-miss%", "of all L1-icache accesses", 2, "L1-icache-load-misses",
        &["100 * (L1-icache-load-misses / L1-icache-loads)"]),
    row("LLC-miss%", "of all LL-cache accesses", 2, "LLC-load-misses",
        &["100 * (LLC-load-misses / LLC-loads)"]),
    row("dTLB-miss%", "of all dTLB cache accesses", 2, "dTLB-load-misses",
        &["100 * (dTLB-load-misses / dTLB-loads)"]),
    row("iTLB-miss%", "of all iTLB cache accesses", 2, "iTLB-load-misses",
        &["100 * (iTLB-load-misses / iTLB-loads)"]),
    row("transactional%", "transactional cycles", 2, "cycles-t",
        &["100 * (cycles-t / cycles)"]),
    row("aborted%", "aborted cycles", 2, "cycles-ct", &["100 * (max(cycles-t - cycles-ct, 0) / cycles)"]),
    row("cycles/transaction", "cycles / transaction", 0, "tx-start", &["cycles-t / tx-start"]),
    row("cycles/elision", "cycles / elision", 0, "el-start", &["cycles-t / el-start"]),
]);

fn row(
    name: &'static str,
    unit: &'static str,
    decimals: usize,
    beside: &'static str,
    formulas: &[&str],
) -> Metric {
    let parse = |text: &&str| Formula::new(name, text).expect("the built-in formulas are well formed");
    Metric { name, unit, decimals, beside, formulas: formulas.iter().map(parse).collect() }
}

impl Metric {
    /// `count` gives an event's count by its name. `None` if every formula lacks a count or would divide by zero.
    pub fn evaluate(&self, count: &dyn Fn(&str) -> Option<f64>) -> Option<f64> {
        self.formulas.iter().find_map(|formula| formula.evaluate(count))
    }

    pub fn is_percent(&self) -> bool {
        self.name.ends_with('%')
    }
}

/// The rate of an event per second of CPU time, shown for events that have no metric. `own` is the event's count.
pub fn per_second(own: f64, count: &dyn Fn(&str) -> Option<f64>) -> Option<f64> {
    Some(own / count(CLOCK)? * 1e9).filter(|rate| rate.is_finite())
}

/// A rate as perf prints it: the number and its unit.
pub fn scaled_rate_and_unit(rate: f64) -> (f64, &'static str) {
    for (step, unit) in [(1e9, "G/sec"), (1e6, "M/sec"), (1e3, "K/sec")] {
        if rate > step {
            return (rate / step, unit);
        }
    }
    (rate, "/sec")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(counts: &[(&str, f64)], name: &str, decimals: usize) -> Option<String> {
        let count = |name: &str| counts.iter().find(|(own, _)| *own == name).map(|(_, count)| *count);
        let value = match METRICS.iter().find(|metric| metric.name == name) {
            Some(metric) => metric.evaluate(&count)?,
            None => scaled_rate_and_unit(per_second(count(name)?, &count)?).0,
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
        assert_eq!(scaled_rate_and_unit(1.74e6).1, "M/sec");
    }

    #[test]
    fn stalls_use_the_larger_of_the_frontend_and_backend_counts() {
        let counts =
            [("instructions", 10.0), ("stalled-cycles-backend", 30.0), ("stalled-cycles-frontend", 50.0)];
        assert_eq!(shown(&counts, "stalls/insn", 0).as_deref(), Some("5"));
        assert_eq!(shown(&counts[..2], "stalls/insn", 0).as_deref(), Some("3"));
        assert_eq!(shown(&counts[..1], "stalls/insn", 0), None);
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
