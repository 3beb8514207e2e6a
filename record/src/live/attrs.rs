//! What exactly to ask the kernel for.

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use precord_format::{CallGraph, Event, EventId, EventKind, Field, Rate, Unit};

use super::clock::{ClockPlan, ClockRole, SHORTEST_PERIOD};
use super::machine::ARCH;
use super::{Error, Options, precision};
use crate::event::{
    Catalog, Cause, Encoding, EventSpec, Group, Probed, Processor, Refusal, Request, SwapGuardPlan,
    dummy_attr, name_of, probe_group,
};
use crate::perf::Source;
use crate::rings::{RingKind, ask_for_task_records, stamp_records};
use crate::sys::event_fd::EventFd;
use crate::target::{Target, procfs};
use crate::unwind::Architecture;

/// Not 1000, so that sampling does not keep step with the program's own timers.
const DEFAULT_FREQUENCY: u64 = 999;
/// Page faults come a million a second, which is more than the rings can take with stacks. It is a prime
/// so that it does not keep step with a loop.
const DEFAULT_FAULT_PERIOD: u64 = 97;

#[derive(Clone)]
pub struct Member {
    pub spec: EventSpec,
    pub probed: Probed,
    pub source: Source,
    pub ring: RingKind,
    pub clock_role: Option<ClockRole>,
}

/// An event that only tells how long the target ran, where the sampled events cannot.
///
/// A clock's events take turns that overlap. A hardware event's enabled time includes the CPUs that it does not
/// count on, and can come out short if it is inherited.
#[derive(Clone, Copy)]
pub struct RunTimer {
    pub attr: perf_event_attr,
    /// Otherwise one event follows each task everywhere.
    pub is_by_cpu: bool,
}

pub struct Attrs {
    /// The first group carries the records of mappings and tasks.
    pub groups: Vec<Vec<Member>>,
    pub events: Vec<Event>,
    pub off_cpu: Option<EventId>,
    /// The clock whose samples are kept fair, if there is one.
    pub clock: Option<(EventId, ClockPlan)>,
    pub run_timer: Option<RunTimer>,
    /// Whether reading an event tells how many of its records were lost.
    pub counts_losses: bool,
    /// Where we did something other than the usual.
    pub remarks: Vec<String>,
    /// Those that also bear on how a report is to be read.
    pub doubts: Vec<String>,
    /// (event, what it counts on this processor).
    pub meanings: Vec<(String, String)>,
}

impl Attrs {
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.groups.iter().flatten()
    }

    pub fn guard_plan(&self) -> SwapGuardPlan {
        SwapGuardPlan::for_events(self.members().map(|member| (&member.spec, &member.probed)))
    }

    /// On one busy CPU.
    pub fn samples_a_second(&self) -> f64 {
        /// How often an event with a fixed period is taken to fire.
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
    let attrs = Attrs {
        groups: Vec::new(),
        events: Vec::new(),
        off_cpu: None,
        clock: None,
        run_timer: None,
        counts_losses: false,
        remarks: Vec::new(),
        doubts: Vec::new(),
        meanings: Vec::new(),
    };
    let mut builder =
        Builder { options, target, processor: catalog.processor(), read_format: read_format.into(), attrs };
    let named = |name| catalog.parse(name).map(|mut groups| groups.remove(0));

    builder.add_task_records();
    for group in &options.groups {
        builder.add_group(group)?;
    }
    if options.groups.is_empty() {
        // Blocked time is in nanoseconds, and can be added only to an event that is too.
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
    builder.add_run_timer();
    Ok(builder.attrs)
}

fn highest_rate() -> u64 {
    procfs::kernel_setting("perf_event_max_sample_rate").unwrap_or(u64::MAX)
}

impl Builder<'_> {
    fn with_basics(&self, mut attr: perf_event_attr, is_sampled: bool) -> perf_event_attr {
        stamp_records(&mut attr);
        attr.sample_type |= u64::from(abi::PERF_SAMPLE_IDENTIFIER);
        attr.read_format = self.read_format;
        attr.set_inherit(self.target.is_inherited().into());
        attr.set_disabled(1);
        let starts_at_exec = self.target.is_launched() && !(is_sampled && self.options.start_paused);
        attr.set_enable_on_exec(starts_at_exec.into());
        attr
    }

    fn add_dummy(&mut self, attr: perf_event_attr, ring: RingKind) {
        let spec = EventSpec {
            name: "the event for task records".into(),
            encodings: vec![Encoding::new(attr.type_, attr.config)],
            ..Default::default()
        };
        self.attrs.groups.push(vec![Member {
            spec,
            probed: Probed::everywhere(attr),
            source: Source::Tasks,
            ring,
            clock_role: None,
        }]);
    }

    fn add_task_records(&mut self) {
        let opens = |attr: &perf_event_attr| {
            EventFd::open(attr, crate::sys::event_fd::Scope::ThisThread, None, None).is_ok()
        };
        let mut attr = self.with_basics(dummy_attr(), false);
        ask_for_task_records(&mut attr);
        attr.set_mmap2(1);
        // Under -t, threads that start later are not sampled, but what they map is needed.
        attr.set_inherit(self.target.is_of_tasks().into());

        attr.set_ksymbol(1);
        attr.set_ksymbol(opens(&attr).into());
        // Build ids came with Linux 5.12, and counts of losses with 6.0.
        attr.set_build_id(1);
        attr.set_build_id(opens(&attr).into());
        attr.read_format |= u64::from(abi::PERF_FORMAT_LOST);
        self.attrs.counts_losses = opens(&attr);
        if self.attrs.counts_losses {
            self.read_format = attr.read_format;
        }
        attr.read_format = self.read_format;
        self.add_dummy(attr, RingKind::Tasks);
    }

    fn rate_of(&mut self, spec: &EventSpec) -> Result<Rate, Error> {
        let limit = highest_rate();
        let is_clock = spec.unit() == Unit::Nanoseconds;
        let is_occurrence = [abi::PERF_TYPE_SOFTWARE, abi::PERF_TYPE_TRACEPOINT, abi::PERF_TYPE_BREAKPOINT];
        Ok(match spec.rate.or(self.options.rate) {
            Some(Rate::Period(period)) if is_clock && period < SHORTEST_PERIOD => {
                return Err(Error::PeriodTooShort { event: spec.name.clone(), period });
            }
            Some(rate) => rate,
            None if spec
                .is_software(&[abi::PERF_COUNT_SW_PAGE_FAULTS, abi::PERF_COUNT_SW_PAGE_FAULTS_MIN]) =>
            {
                Rate::Period(DEFAULT_FAULT_PERIOD)
            }
            // By frequency, the kernel's guesses at the period overshoot wildly for events that come in bursts.
            None if !is_clock && is_occurrence.contains(&spec.encoding().kind) => Rate::Period(1),
            None if limit < DEFAULT_FREQUENCY => {
                self.attrs
                    .remarks
                    .push(format!("sampling at {limit} Hz, the limit of kernel.perf_event_max_sample_rate"));
                Rate::Frequency(limit)
            }
            None => Rate::Frequency(DEFAULT_FREQUENCY),
        })
    }

    fn sampling_attr(&self, spec: &EventSpec, rate: Rate) -> Result<perf_event_attr, Error> {
        let mut attr = self.with_basics(spec.attr(), true);
        let mut fields = abi::PERF_SAMPLE_IP;
        match rate {
            Rate::Frequency(frequency) => {
                attr.set_freq(1);
                attr.sample_period = frequency;
                fields |= abi::PERF_SAMPLE_PERIOD;
            }
            // With PERF_SAMPLE_PERIOD, a software event would ignore its period and sample every occurrence.
            Rate::Period(period) => attr.sample_period = period,
            Rate::Measured => {
                // x86 refuses precision on an event that takes no samples of its own.
                attr.set_precise_ip(0);
                return Ok(attr);
            }
        }
        attr.set_precise_ip(precision::to_ask_for(spec, self.processor, self.options.data_addresses)?.into());
        if self.options.data_addresses {
            fields |= abi::PERF_SAMPLE_ADDR;
        }
        if self.options.call_graph != CallGraph::None {
            fields |= abi::PERF_SAMPLE_CALLCHAIN;
        }
        if self.options.call_graph == CallGraph::Dwarf {
            fields |= abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER;
            attr.sample_regs_user = Architecture::of(ARCH).ok_or(Error::NoUnwinder)?.perf_register_mask();
            attr.sample_stack_user = self.options.stack_bytes;
            attr.set_exclude_callchain_user(1);
        }
        attr.sample_type |= u64::from(fields);
        Ok(attr)
    }

    fn probe(&self, group: &[Request]) -> Result<Vec<Probed>, Refusal> {
        probe_group(group, self.target.trial_scope(), &self.target.cpus).map_err(|error| error.refusal)
    }

    fn add_group(&mut self, group: &Group) -> Result<(), Error> {
        let (mut requests, mut rates) = (Vec::new(), Vec::new());
        for (index, spec) in group.members.iter().enumerate() {
            let rate =
                if index > 0 && group.is_leader_sampled() { Rate::Measured } else { self.rate_of(spec)? };
            let mut attr = self.sampling_attr(spec, rate)?;
            if index > 0 {
                attr.set_disabled(0);
                attr.set_enable_on_exec(0);
            } else if group.is_leader_sampled() {
                attr.sample_type |= u64::from(abi::PERF_SAMPLE_READ);
                attr.read_format |= u64::from(abi::PERF_FORMAT_GROUP);
            }
            requests.push(Request { spec, attr });
            rates.push(rate);
        }
        let mut members = Vec::new();
        for ((spec, rate), probed) in group.members.iter().zip(rates).zip(self.probe(&requests)?) {
            let source = Source::Samples(EventId(self.attrs.events.len() as u32));
            self.add_event(spec, rate, &probed);
            members.push(Member {
                spec: spec.clone(),
                probed,
                source,
                ring: RingKind::Samples,
                clock_role: None,
            });
        }
        match &members[..] {
            [only] if self.add_fair_clock(only) => {}
            _ => self.attrs.groups.push(members),
        }
        Ok(())
    }

    /// Returns false for all but the first clock that is sampled by frequency. A period that the user gave stays exact.
    fn add_fair_clock(&mut self, member: &Member) -> bool {
        let (attr, spec) = (member.probed.variants[0].attr, &member.spec);
        let is_plain_clock =
            spec.unit() == Unit::Nanoseconds && attr.freq() != 0 && !spec.modifiers.read_in_samples;
        let (Source::Samples(event), None, true) = (member.source, &self.attrs.clock, is_plain_clock) else {
            return false;
        };
        let Some(plan) = ClockPlan::new(attr, highest_rate()) else { return false };
        for (turn, attr) in plan.turns.into_iter().enumerate() {
            let (probed, clock_role) = (Probed::everywhere(attr), Some(ClockRole::Turn(turn)));
            self.attrs.groups.push(vec![Member { probed, clock_role, ..member.clone() }]);
        }
        self.attrs.clock = Some((event, plan));
        true
    }

    fn add_run_timer(&mut self) {
        let hardware: Vec<_> = self.attrs.members().filter(|member| member.spec.is_hardware()).collect();
        let is_confined =
            self.target.are_cpus_chosen || hardware.iter().any(|member| member.probed.only_on.is_some());
        let may_be_scaled =
            self.target.is_of_tasks() && (hardware.len() > 1 || !hardware.is_empty() && is_confined);
        if may_be_scaled || self.attrs.clock.is_some() {
            let is_by_cpu = is_confined || !self.target.is_of_tasks();
            self.attrs.run_timer = Some(RunTimer { attr: self.with_basics(dummy_attr(), true), is_by_cpu });
        }
    }

    /// Describes an event as it has opened.
    fn add_event(&mut self, spec: &EventSpec, rate: Rate, probed: &Probed) {
        let (attr, name) = (probed.variants[0].attr, probed.label(spec));
        let precision =
            probed.variants.iter().map(|variant| variant.attr.precise_ip() as u8).min().unwrap_or(0);
        let generic_name = name_of(attr.type_, attr.config);
        let is_sampled = rate != Rate::Measured;
        let has_data_addresses = self.options.data_addresses
            && (!spec.is_hardware()
                || precision > 0 && self.processor.may_give_data_address(spec.encoding()));
        if self.options.data_addresses && is_sampled && !has_data_addresses {
            self.attrs.remarks.push(precision::no_data_addresses(&name, self.processor));
        }
        if spec.is_hardware() && spec.modifiers.precision.is_some() && is_sampled && precision == 0 {
            self.attrs
                .remarks
                .push(format!("{name} is sampled without precision, which this machine cannot give it"));
        }
        self.attrs.doubts.extend(probed.remark_on_cores(spec));
        if let Some(meaning) = generic_name.as_ref().and_then(|generic| self.processor.meaning_of(generic)) {
            self.attrs.meanings.push((name.clone(), meaning.into()));
        }
        let kind = if spec.unit() == Unit::Nanoseconds { EventKind::CpuTime } else { EventKind::Counter };
        self.attrs.events.push(Event {
            generic_name,
            core_type: probed.only_on.clone(),
            precision,
            user: attr.exclude_user() == 0,
            kernel: attr.exclude_kernel() == 0,
            kernel_refused: probed.kernel_refused,
            fields: if has_data_addresses { vec![Field::DataAddress] } else { Vec::new() },
            ..Event::new(name, kind, rate)
        });
    }

    fn add_off_cpu(&mut self, switches: &EventSpec) -> Result<(), Error> {
        let mut attr = self.with_basics(dummy_attr(), false);
        attr.set_context_switch(1);
        self.add_dummy(attr, RingKind::Switches);

        let request = Request { spec: switches, attr: self.sampling_attr(switches, Rate::Period(1))? };
        let has_stacks = match self.probe(&[request]) {
            Ok(mut probed) => {
                let member = Member {
                    spec: switches.clone(),
                    probed: probed.remove(0),
                    source: Source::SwitchStacks,
                    ring: RingKind::SwitchStacks,
                    clock_role: None,
                };
                self.attrs.groups.push(vec![member]);
                true
            }
            Err(Refusal { cause: cause @ Cause::Paranoid { .. }, .. }) => {
                self.attrs
                    .remarks
                    .push(format!("blocked time is measured for each thread, but without stacks: {cause}"));
                false
            }
            Err(refusal) => return Err(refusal.into()),
        };
        self.attrs.off_cpu = Some(EventId(self.attrs.events.len() as u32));
        self.attrs.events.push(Event {
            kernel: has_stacks,
            fields: vec![Field::Span],
            ..Event::new("off-cpu", EventKind::BlockedTime, Rate::Measured)
        });
        Ok(())
    }
}
