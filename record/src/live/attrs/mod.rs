//! Chooses the `perf_event_attr` of every event that a recording opens.
//!
//! `side_band` adds the events that report tasks and context switches. `sampled` adds those that the user named, each
//! with its `precision`.

mod precision;
mod sampled;
mod side_band;

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use precord_format::{Event, EventId, Rate, Unit};

use super::clock::{ClockPlan, ClockRole};
use super::{Error, Options};
use crate::event::{
    Catalog, EventSpec, Probed, Processor, Refusal, Request, SwapGuardPlan, dummy_attr, probe_group,
};
use crate::kernel::SourceId;
use crate::perf::AttrPurpose;
use crate::rings::{RingKind, ask_for_thread_cpu_and_time};
use crate::target::Target;

/// One event of a group, as it is to be opened on each task and CPU.
#[derive(Clone)]
pub struct Member {
    pub spec: EventSpec,
    /// The attrs that the kernel accepted in a trial, for each type of core.
    pub probed: Probed,
    pub source: AttrPurpose,
    pub ring: RingKind,
    /// `None` unless the event is a part of `live::clock`.
    pub clock_role: Option<ClockRole>,
}

/// An event that only measures how long the target ran. It is used when the sampled events' own times would be wrong.
///
/// The turns of a clock's events overlap, so their times add up to too much. A hardware event's enabled time includes
/// the CPUs that the event does not count on. That time can also be too short if the event is inherited.
#[derive(Clone, Copy)]
pub struct RunTimer {
    pub attr: perf_event_attr,
    /// Whether there is one timer for each CPU. Otherwise one timer follows each task to every CPU.
    pub is_per_cpu: bool,
}

#[derive(Default)]
pub struct Attrs {
    /// The first group carries the records of mappings and tasks.
    pub groups: Vec<Vec<Member>>,
    /// The events as the recording describes them, indexed by `EventId`.
    pub events: Vec<Event>,
    /// The event for blocked time, with `--off-cpu`.
    pub off_cpu: Option<EventId>,
    /// The clock event that is sampled through `live::clock` to avoid bias, if there is one.
    pub clock: Option<(EventId, ClockPlan)>,
    pub run_timer: Option<RunTimer>,
    /// Whether reading an event tells how many of its records were lost.
    pub kernel_counts_losses: bool,
    /// Messages to print at the start, each about a departure from the usual way of sampling.
    pub remarks: Vec<String>,
    /// Warnings that are stored in the recording, for every report to show.
    pub doubts: Vec<String>,
    /// (an event's name, a description of what it counts on this processor).
    pub event_descriptions: Vec<(String, String)>,
}

impl Attrs {
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.groups.iter().flatten()
    }

    /// Each member is a source, and the fast clocks share one more.
    pub fn source_of_fast_clocks(&self) -> SourceId {
        SourceId(self.members().count())
    }

    pub fn swap_guard_plan(&self) -> SwapGuardPlan {
        SwapGuardPlan::for_events(self.members().map(|member| (&member.spec, &member.probed)))
    }

    /// An estimate of how many samples all events together take each second on one busy CPU.
    pub fn samples_per_second_per_cpu(&self) -> f64 {
        /// The assumed occurrences per second of an event that has a fixed period and is not a clock.
        const BURST_HZ: f64 = 1e6;
        let per_second = self.events.iter().map(|event| match (event.rate, event.unit) {
            (Rate::Frequency(frequency), _) => frequency as f64,
            (Rate::Period(period), Unit::Nanoseconds) => 1e9 / period as f64,
            (Rate::Period(period), _) => (BURST_HZ / period as f64).max(4000.0),
            (Rate::Measured, _) => 0.0,
        });
        per_second.sum()
    }
}

struct Builder<'a> {
    options: &'a Options,
    target: &'a Target,
    processor: Processor,
    read_format: u64,
    attrs: Attrs,
}

pub fn choose(options: &Options, target: &Target, catalog: &Catalog) -> Result<Attrs, Error> {
    let read_format =
        abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING | abi::PERF_FORMAT_ID;
    let mut builder = Builder {
        options,
        target,
        processor: catalog.processor(),
        read_format: read_format.into(),
        attrs: Attrs::default(),
    };
    let named = |name| catalog.parse(name).map(|mut groups| groups.remove(0));

    builder.add_task_records();
    for group in &options.groups {
        builder.add_group(group)?;
    }
    if options.groups.is_empty() {
        // Blocked time is in nanoseconds, and can be added only to an event that is also in nanoseconds.
        let first_choice = if options.off_cpu { "cpu-clock" } else { "cycles" };
        match builder.add_group(&named(first_choice)?) {
            Err(Error::Refused(refusal)) if refusal.cause.is_lack_of_hardware() => {
                builder.add_group(&named("cpu-clock")?)?;
                let why = refusal.cause.reason();
                builder.attrs.remarks.push(format!("sampling cpu-clock instead of cycles: {why}"));
                builder.attrs.events[0].fallback = Some(format!("cycles: {why}"));
            }
            other => other?,
        }
    }
    if options.off_cpu {
        builder.add_off_cpu(&named("context-switches")?.members[0])?;
    }
    if options.wakers {
        builder.add_wakeups(catalog)?;
    }
    builder.add_run_timer();
    Ok(builder.attrs)
}

impl Builder<'_> {
    /// Sets what all of our events have in common. An event that `is_sampled` stays disabled at the exec if the
    /// recording starts paused.
    fn with_basics(&self, mut attr: perf_event_attr, is_sampled: bool) -> perf_event_attr {
        ask_for_thread_cpu_and_time(&mut attr);
        attr.sample_type |= u64::from(abi::PERF_SAMPLE_IDENTIFIER);
        attr.read_format = self.read_format;
        attr.set_inherit(self.target.is_inherited().into());
        attr.set_disabled(1);
        let starts_at_exec = self.target.is_launched() && !(is_sampled && self.options.start_paused);
        attr.set_enable_on_exec(starts_at_exec.into());
        attr
    }

    fn probe(&self, group: &[Request]) -> Result<Vec<Probed>, Refusal> {
        probe_group(group, self.target.trial_scope(), &self.target.cpus).map_err(|error| error.refusal)
    }

    fn add_run_timer(&mut self) {
        let hardware: Vec<_> = self.attrs.members().filter(|member| member.spec.is_hardware()).collect();
        let is_limited_to_some_cpus = self.target.are_cpus_chosen
            || hardware.iter().any(|member| member.probed.limited_to_core_types.is_some());
        let may_be_scaled = self.target.is_watched_per_task()
            && (hardware.len() > 1 || !hardware.is_empty() && is_limited_to_some_cpus);
        if may_be_scaled || self.attrs.clock.is_some() {
            let is_per_cpu = is_limited_to_some_cpus || !self.target.is_watched_per_task();
            self.attrs.run_timer = Some(RunTimer { attr: self.with_basics(dummy_attr(), true), is_per_cpu });
        }
    }
}
