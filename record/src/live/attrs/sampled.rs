//! The events that take samples: their rates, and what each sample holds.

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use precord_format::{CallGraph, Event, EventId, EventKind, Field, Rate, Unit};

use super::{Builder, Member, precision};
use crate::event::{EventSpec, Group, Probed, Request, name_of};
use crate::live::Error;
use crate::live::clock::{ClockPlan, ClockRole, SHORTEST_PERIOD_NS};
use crate::live::machine::ARCH;
use crate::perf::AttrPurpose;
use crate::rings::RingKind;
use crate::target::procfs;
use crate::unwind::Architecture;

/// Not 1000, so that sampling does not run in lockstep with the program's own timers.
const DEFAULT_FREQUENCY: u64 = 999;
/// Page faults can occur a million times a second, and the rings cannot hold that many samples with stacks. The period
/// is a prime so that sampling does not run in lockstep with a loop.
const DEFAULT_FAULT_PERIOD: u64 = 97;

/// The kernel's limit, in samples a second.
fn highest_rate() -> u64 {
    procfs::kernel_setting("perf_event_max_sample_rate").unwrap_or(u64::MAX)
}

impl Builder<'_> {
    pub(super) fn add_group(&mut self, group: &Group) -> Result<(), Error> {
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
            let source = AttrPurpose::Samples(EventId(self.attrs.events.len() as u32));
            self.add_event(spec, rate, &probed);
            members.push(Member {
                spec: spec.clone(),
                probed,
                source,
                ring: RingKind::Samples,
                clock_role: None,
            });
        }
        let is_fair_clock = members.len() == 1 && self.add_fair_clock(&members[0]);
        if !is_fair_clock {
            self.attrs.groups.push(members);
        }
        Ok(())
    }

    /// If `member` is the first clock to be sampled by frequency, adds the events of a `ClockPlan` in its place and
    /// returns true. A clock with a period that the user gave is left alone, so that the period stays exact.
    fn add_fair_clock(&mut self, member: &Member) -> bool {
        let (attr, spec) = (member.probed.variants[0].attr, &member.spec);
        let is_plain_clock =
            spec.unit() == Unit::Nanoseconds && attr.freq() != 0 && !spec.modifiers.read_in_samples;
        if !is_plain_clock || self.attrs.clock.is_some() {
            return false;
        }
        let AttrPurpose::Samples(event) = member.source else { return false };
        let Some(plan) = ClockPlan::new(attr, highest_rate()) else { return false };
        for (turn, attr) in plan.turns.into_iter().enumerate() {
            let (probed, clock_role) = (Probed::on_every_cpu(attr), Some(ClockRole::Turn(turn)));
            self.attrs.groups.push(vec![Member { probed, clock_role, ..member.clone() }]);
        }
        self.attrs.clock = Some((event, plan));
        true
    }

    fn rate_of(&mut self, spec: &EventSpec) -> Result<Rate, Error> {
        let limit = highest_rate();
        let is_clock = spec.unit() == Unit::Nanoseconds;
        let software_types = [abi::PERF_TYPE_SOFTWARE, abi::PERF_TYPE_TRACEPOINT, abi::PERF_TYPE_BREAKPOINT];
        Ok(match spec.rate.or(self.options.rate) {
            Some(Rate::Period(period)) if is_clock && period < SHORTEST_PERIOD_NS => {
                return Err(Error::PeriodTooShort { event: spec.name.clone(), period });
            }
            Some(rate) => rate,
            None if spec
                .is_software(&[abi::PERF_COUNT_SW_PAGE_FAULTS, abi::PERF_COUNT_SW_PAGE_FAULTS_MIN]) =>
            {
                Rate::Period(DEFAULT_FAULT_PERIOD)
            }
            // When sampling by frequency, the kernel chooses far too long a period for events that come in bursts.
            None if !is_clock && software_types.contains(&spec.encoding().kind) => Rate::Period(1),
            None if limit < DEFAULT_FREQUENCY => {
                self.attrs
                    .remarks
                    .push(format!("sampling at {limit} Hz, the limit of kernel.perf_event_max_sample_rate"));
                Rate::Frequency(limit)
            }
            None => Rate::Frequency(DEFAULT_FREQUENCY),
        })
    }

    pub(super) fn sampling_attr(&self, spec: &EventSpec, rate: Rate) -> Result<perf_event_attr, Error> {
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
        attr.set_precise_ip(
            precision::initial_precise_ip(spec, self.processor, self.options.data_addresses)?.into(),
        );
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

    /// Adds the event's description for the recording, from the attr that the probe was able to open.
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
            self.attrs.remarks.push(precision::remark_on_no_data_addresses(&name, self.processor));
        }
        if spec.is_hardware() && spec.modifiers.precision.is_some() && is_sampled && precision == 0 {
            self.attrs
                .remarks
                .push(format!("{name} is sampled without precision, which this machine cannot give it"));
        }
        self.attrs.doubts.extend(probed.remark_on_cores(spec));
        if let Some(meaning) = generic_name.as_ref().and_then(|generic| self.processor.meaning_of(generic)) {
            self.attrs.event_descriptions.push((name.clone(), meaning.into()));
        }
        let kind = if spec.unit() == Unit::Nanoseconds { EventKind::CpuTime } else { EventKind::Counter };
        self.attrs.events.push(Event {
            generic_name,
            core_type: probed.limited_to_core_types.clone(),
            precision,
            user: attr.exclude_user() == 0,
            kernel: attr.exclude_kernel() == 0,
            kernel_refused: probed.kernel_refused,
            fields: if has_data_addresses { vec![Field::DataAddress] } else { Vec::new() },
            ..Event::new(name, kind, rate)
        });
    }
}
