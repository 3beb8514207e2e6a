//! The attrs of the events that sample one clock.

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use crate::sys::event_fd::{EventFd, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockRole {
    /// One of the two events that take turns: 0 or 1.
    Turn(usize),
    /// The event with a shorter period that samples young threads.
    Fast,
}

#[derive(Clone, Debug)]
pub struct ClockPlan {
    pub turns: [perf_event_attr; 2],
    /// The fast clock's attr, with its mean period. `None` if events are not inherited, or the rate is too high
    /// already.
    pub fast: Option<perf_event_attr>,
    pub is_inherited: bool,
}

/// How far each turn's period lies from the mean, in percent of it.
const SPREAD_PERCENT: std::ops::Range<f64> = 8.0..20.0;
/// The fast clock's sampling rate, as a multiple of the regular rate.
const FAST_FACTOR: u64 = 4;
/// A shorter mean period would cost the program more than a tenth of its time.
const SHORTEST_FAST_PERIOD_NS: u64 = 100_000;
/// In nanoseconds. The kernel's timers do not fire faster.
pub const SHORTEST_PERIOD_NS: u64 = 10_000;
const NS_PER_SECOND: u64 = 1_000_000_000;

impl ClockPlan {
    /// `attr` is a clock event that samples by frequency, and that the kernel has accepted. Returns `None` if that
    /// frequency is too near `highest_rate`, the kernel's limit in Hz.
    pub fn new(attr: perf_event_attr, highest_rate: u64) -> Option<Self> {
        let period = NS_PER_SECOND / attr.sample_period.max(1);
        let shortest = (NS_PER_SECOND / highest_rate.max(1)).max(SHORTEST_PERIOD_NS);
        // The spread is random for each recording, so that no loop is in step with one of the periods every time.
        let percent = SPREAD_PERCENT.start + fastrand::f64() * (SPREAD_PERCENT.end - SPREAD_PERCENT.start);
        let spread = (period as f64 * percent / 100.0) as u64;
        if (period as f64) * (1.0 - SPREAD_PERCENT.end / 100.0) < shortest as f64 {
            return None;
        }
        let with_period = |period| {
            let mut attr = attr;
            attr.set_freq(0);
            attr.sample_period = period;
            attr
        };
        let mut turns = [with_period(period - spread), with_period(period + spread)];
        turns[1].set_enable_on_exec(0);

        let is_inherited = attr.inherit() != 0;
        let fast_period = (period / FAST_FACTOR).max(SHORTEST_FAST_PERIOD_NS);
        let is_fast_period_usable = fast_period <= period / 2 && fast_period / 2 >= shortest;
        let fast = (is_inherited && is_fast_period_usable).then(|| fast_attr(with_period(fast_period)));
        Some(Self { turns, fast, is_inherited })
    }
}

fn fast_attr(mut attr: perf_event_attr) -> perf_event_attr {
    attr.set_enable_on_exec(0);
    // If the kernel is excluded, ticks in the kernel leave no samples. Then only the event's count tells how long the
    // thread has run. Linux can put an inherited event's count in samples from 6.12 on.
    let mut with_count = attr;
    with_count.sample_type |= u64::from(abi::PERF_SAMPLE_READ);
    if attr.exclude_kernel() != 0 && EventFd::open(&with_count, Scope::ThisThread, None, None).is_ok() {
        attr = with_count;
    }
    attr.set_disabled(0);
    attr
}
