//! All the events, opened on one task or CPU.

use std::io;

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::{CountedEvent, Method, Raw};
use crate::event::{Cause, Refusal, dummy_attr};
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

pub struct CounterSet {
    pub slots: Vec<Slot>,
    /// For a task on one CPU: the time that it spent there. The counters' own enabled time is that on all
    /// CPUs, which would make them look multiplexed.
    presence: Option<EventFd>,
}

impl CounterSet {
    pub fn open(
        events: &[CountedEvent],
        scope: Scope,
        cpu: Option<u32>,
        start: Start,
        reach: Reach,
    ) -> Result<Self, Refusal> {
        let open = |name: &str, mut attr: perf_event_attr, leader: Option<&EventFd>| {
            stamp_records(&mut attr);
            if leader.is_some() { Start::Now } else { start }.apply_to(&mut attr);
            attr.set_inherit((reach != Reach::Alone).into());
            if reach == Reach::DescendantsReporting {
                attr.set_inherit_stat(1);
                attr.set_watermark(1);
                attr.wakeup_events = REPORTS_WAKE_BYTES;
            }
            EventFd::open(&attr, scope, cpu, leader).map_err(|error| match error.raw_os_error() {
                Some(libc::EINVAL) if leader.is_some() => Refusal::new(name, Cause::GroupTooLarge),
                _ => Refusal::of(name, &attr, scope, &error),
            })
        };
        let mut slots = Vec::<Slot>::new();
        let counted: Vec<_> =
            events.iter().enumerate().filter(|(_, event)| event.method == Method::Counter).collect();
        for group in counted.chunk_by(|(_, a), (_, b)| a.group == b.group) {
            // A group cannot span PMUs, so there is one for each type of core.
            for variant in 0..group.iter().map(|(_, event)| event.spec.encodings.len()).max().unwrap_or(0) {
                let first = slots.len();
                for &(index, event) in group {
                    let encoding = event
                        .spec
                        .encodings
                        .get(variant)
                        .filter(|encoding| cpu.is_none_or(|cpu| encoding.works_on(cpu)));
                    let Some(encoding) = encoding else { continue };
                    let mut attr = event.attr;
                    encoding.apply_to(&mut attr);
                    // One type of core may lack what the other has. It would hide that to count the half.
                    let fd = open(&event.name, attr, slots.get(first).map(|leader| &leader.fd))?;
                    slots.push(Slot { event: index, fd, is_leader: slots.len() == first });
                }
            }
        }
        let is_task_on_cpu = cpu.is_some() && matches!(scope, Scope::Task(_));
        Ok(Self {
            slots,
            presence: is_task_on_cpu.then(|| open("a helper event", dummy_attr(), None)).transpose()?,
        })
    }

    /// Each with the index of its event, which the presence lacks.
    pub fn descriptors(&self) -> impl Iterator<Item = (Option<usize>, &EventFd)> {
        let counters = self.slots.iter().map(|slot| (Some(slot.event), &slot.fd));
        counters.chain(self.presence.iter().map(|fd| (None, fd)))
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let leaders = self.slots.iter().filter(|slot| slot.is_leader).map(|slot| &slot.fd);
        // The presence must lie within the counters' time, or they would seem to have missed a part of it.
        let (before, after) =
            if enabled { (None, self.presence.as_ref()) } else { (self.presence.as_ref(), None) };
        before.into_iter().chain(leaders).chain(after).try_for_each(|fd| fd.set_enabled(enabled))
    }

    /// By slot. A pinned event that has lost its counter cannot be read, and counts as never running.
    pub fn read_slots(&self) -> Vec<Raw> {
        let read = |fd: &EventFd| fd.read().ok().and_then(|all| all.first().copied()).map(Raw::from);
        let presence = self.presence.as_ref().and_then(read);
        let with_presence = |raw: Raw| Raw {
            enabled: presence.map_or(raw.enabled, |presence| presence.running.max(raw.running)),
            ..raw
        };
        self.slots
            .iter()
            .map(|slot| {
                read(&slot.fd)
                    .map_or(Raw { value: 0, enabled: u64::from(u32::MAX), running: 0 }, with_presence)
            })
            .collect()
    }

    pub fn read(&self, events: &[CountedEvent]) -> Vec<Option<Raw>> {
        self.by_event(events, &self.read_slots())
    }

    /// From values by slot to values by event. `None` for an event that has no slot here.
    pub fn by_event(&self, events: &[CountedEvent], by_slot: &[Raw]) -> Vec<Option<Raw>> {
        let mut all = vec![None; events.len()];
        for (slot, &raw) in self.slots.iter().zip(by_slot) {
            let event = &events[slot.event];
            let raw = if self.presence.is_none() { event.unscaled_if_partial(raw) } else { raw };
            let join =
                |other: Raw| if event.spec.is_uncore { other + raw } else { other.with_elsewhere(raw) };
            all[slot.event] = Some(all[slot.event].map_or(raw, join));
        }
        all
    }
}
