//! All the events, opened on one task or CPU.

use std::collections::BTreeSet;
use std::io;

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::{CountedEvent, Method, Raw};
use crate::event::{Refusal, Variant, dummy_attr};
use crate::sys::event_fd::{EventFd, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Now,
    AtExec,
    WhenEnabled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Alone,
    Descendants,
    /// And each of them reports its own count when it exits.
    DescendantsReporting,
}

/// A quarter of the smallest ring.
const REPORTS_WAKE_BYTES: u32 = 1024;

impl Start {
    pub fn apply_to(self, attr: &mut perf_event_attr) {
        attr.set_disabled((self != Self::Now).into());
        attr.set_enable_on_exec((self == Self::AtExec).into());
    }
}

/// What the records that pstat reads end with.
pub fn stamp_records(attr: &mut perf_event_attr) {
    attr.sample_type = (abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_CPU).into();
    attr.read_format = (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
    attr.clockid = libc::CLOCK_MONOTONIC;
    attr.set_use_clockid(1);
    attr.set_sample_id_all(1);
}

/// One event on one type of core.
pub struct Slot {
    pub event: usize,
    pub fd: EventFd,
    is_leader: bool,
}

/// What a counter tells of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    /// The event with this index.
    Event(usize),
    /// How long the task was on this CPU.
    TimeOnCpu(u32),
}

pub struct CounterSet {
    pub slots: Vec<Slot>,
    /// By CPU, for a task whose counters work on only some CPUs: the time that it spent there. The counters' own
    /// enabled time is that on all CPUs, which would make them look multiplexed.
    presence: Vec<(u32, EventFd)>,
    is_on_one_cpu: bool,
    /// For inherited hardware events that follow their tasks everywhere: the time that those ran. Linux 7.3 can
    /// leave out of an inherited event's enabled time a part of what it spent waiting for a counter.
    run_time: Option<EventFd>,
}

/// Opens counters on one task or CPU.
struct Opener<'a> {
    scope: Scope<'a>,
    start: Start,
    reach: Reach,
}

impl Opener<'_> {
    fn open(
        &self,
        name: &str,
        mut attr: perf_event_attr,
        cpu: Option<u32>,
        leader: Option<&EventFd>,
    ) -> Result<EventFd, Refusal> {
        stamp_records(&mut attr);
        if leader.is_some() { Start::Now } else { self.start }.apply_to(&mut attr);
        attr.set_inherit((self.reach != Reach::Alone).into());
        if self.reach == Reach::DescendantsReporting {
            attr.set_inherit_stat(1);
            attr.set_watermark(1);
            attr.wakeup_events = REPORTS_WAKE_BYTES;
        }
        EventFd::open(&attr, self.scope, cpu, leader)
            .map_err(|error| Refusal::of(name, &attr, self.scope, &error))
    }
}

/// The CPUs to open a variant on, for a set that is on `cpu` or follows its task everywhere.
fn cpus_for(variant: &Variant, cpu: Option<u32>) -> Vec<Option<u32>> {
    match cpu {
        Some(cpu) if !variant.works_on(cpu) => Vec::new(),
        None if variant.needs_cpu => variant.cpus.iter().flatten().copied().map(Some).collect(),
        cpu => vec![cpu],
    }
}

impl CounterSet {
    pub fn open(
        events: &[CountedEvent],
        scope: Scope,
        cpu: Option<u32>,
        start: Start,
        reach: Reach,
    ) -> Result<Self, Refusal> {
        let opener = Opener { scope, start, reach };
        let mut slots = Vec::<Slot>::new();
        let counted: Vec<_> =
            events.iter().enumerate().filter(|(_, event)| event.method == Method::Counter).collect();
        for group in counted.chunk_by(|(_, a), (_, b)| a.group == b.group) {
            // A group cannot span PMUs, so there is one for each type of core.
            for (number, variant) in group[0].1.probed.variants.iter().enumerate() {
                for cpu in cpus_for(variant, cpu) {
                    let first = slots.len();
                    for &(index, event) in group {
                        let leader = slots.get(first).map(|leader| &leader.fd);
                        let fd = opener.open(&event.name, event.probed.variants[number].attr, cpu, leader)?;
                        slots.push(Slot { event: index, fd, is_leader: slots.len() == first });
                    }
                }
            }
        }

        let mut timed_cpus = BTreeSet::new();
        match (scope, cpu) {
            (Scope::AllTasks | Scope::Cgroup(_), _) => {}
            (_, Some(cpu)) => timed_cpus.extend([cpu]),
            (_, None) => {
                let confined = events.iter().filter(|event| event.only_on().is_some());
                let variants = confined.flat_map(|event| &event.probed.variants);
                timed_cpus.extend(variants.flat_map(|variant| variant.cpus.iter().flatten()));
            }
        }
        let time_on = |cpu| Ok((cpu, opener.open("a helper event", dummy_attr(), Some(cpu), None)?));
        let presence = timed_cpus.into_iter().map(time_on).collect::<Result<_, Refusal>>()?;
        let has_hardware = counted.iter().any(|(_, event)| event.spec.is_hardware());
        let needs_run_time = has_hardware && cpu.is_none() && reach != Reach::Alone;
        let run_time =
            needs_run_time.then(|| opener.open("a helper event", dummy_attr(), None, None)).transpose()?;
        Ok(Self { slots, presence, is_on_one_cpu: cpu.is_some(), run_time })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = (Counted, &EventFd)> {
        let counters = self.slots.iter().map(|slot| (Counted::Event(slot.event), &slot.fd));
        counters.chain(self.presence.iter().map(|(cpu, fd)| (Counted::TimeOnCpu(*cpu), fd)))
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let leaders: Vec<_> = self.slots.iter().filter(|slot| slot.is_leader).map(|slot| &slot.fd).collect();
        let presence: Vec<_> = self.presence.iter().map(|(_, fd)| fd).chain(&self.run_time).collect();
        // The presence must lie within the counters' time, or they would seem to have missed a part of it.
        let in_order = if enabled { [leaders, presence] } else { [presence, leaders] };
        in_order.iter().flatten().try_for_each(|fd| fd.set_enabled(enabled))
    }

    /// By event. `None` for one that has no slot here.
    pub fn read(&self, events: &[CountedEvent]) -> Vec<Option<Raw>> {
        let read =
            |fd: &EventFd| crate::kernel::read_event(fd).and_then(|all| all.first().copied()).map(Raw::from);
        let times: Vec<_> =
            self.presence.iter().filter_map(|(cpu, fd)| Some((*cpu, read(fd)?.running))).collect();
        let mut all = vec![None::<Raw>; events.len()];
        for slot in &self.slots {
            let raw = read(&slot.fd).unwrap_or(Raw::UNREADABLE);
            all[slot.event] = Some(match all[slot.event] {
                None => raw,
                Some(other) if events[slot.event].spec.is_uncore => other + raw,
                Some(other) => other.with_elsewhere(raw),
            });
        }
        let has_waited = |(raw, event): (&Option<Raw>, &CountedEvent)| {
            event.only_on().is_none() && raw.is_some_and(|raw| !raw.is_exact())
        };
        let is_multiplexed = all.iter().zip(events).any(has_waited);
        let run_time = self.run_time.as_ref().and_then(read).map_or(0, |time| time.running);
        for (raw, event) in all.iter_mut().zip(events) {
            let Some(raw) = raw else { continue };
            let is_confined = !times.is_empty() && (self.is_on_one_cpu || event.only_on().is_some());
            if is_confined {
                let there = times.iter().filter(|(cpu, _)| event.probed.on(*cpu).is_some());
                raw.enabled = there.map(|(_, time)| time).sum::<u64>().max(raw.running);
            } else if event.spec.is_hardware() {
                // Joining two types of core can hide the wait. Before Linux 6.2, the two clocks differ by a little.
                let hides_a_wait = event.probed.variants.len() > 1 && raw.running < run_time - run_time / 50;
                if is_multiplexed || hides_a_wait {
                    raw.enabled = raw.enabled.max(run_time);
                }
            }
        }
        all
    }
}
