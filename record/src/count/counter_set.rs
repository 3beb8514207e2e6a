//! All the events, opened on one task or CPU.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::{CountedEvent, Method, RawCount};
use crate::event::{Refusal, Variant, dummy_attr};
use crate::kernel::read_event;
use crate::rings::ask_for_thread_cpu_and_time;
use crate::sys::event_fd::{EventFd, Scope};

/// A ring of exit reports wakes its reader after this many bytes, which is a quarter of the smallest ring.
const EXIT_REPORT_WAKEUP_BYTES: u32 = 1024;

/// When an event begins to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Now,
    AtExec,
    /// At a later call of `set_enabled`.
    WhenEnabled,
}

impl Start {
    pub fn apply_to(self, attr: &mut perf_event_attr) {
        attr.set_disabled((self != Self::Now).into());
        attr.set_enable_on_exec((self == Self::AtExec).into());
    }
}

/// Whether the threads and processes that a task starts are counted with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inheritance {
    None,
    Descendants,
    /// Each descendant also reports its own counts when it exits.
    DescendantsWithExitReports,
}

/// Gives the records and readings of all our events one layout.
pub fn set_layout(attr: &mut perf_event_attr) {
    ask_for_thread_cpu_and_time(attr);
    attr.read_format = (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
}

/// What a descriptor counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    /// The event with this index.
    Event(usize),
    /// How long the task was on this CPU.
    TimeOnCpu(u32),
}

/// Where and how a set is opened.
#[derive(Clone, Copy)]
pub struct CounterOptions<'a> {
    pub scope: Scope<'a>,
    /// `None` to follow a task to every CPU.
    pub cpu: Option<u32>,
    pub start: Start,
    pub inheritance: Inheritance,
}

impl CounterOptions<'_> {
    fn open(
        &self,
        name: &str,
        mut attr: perf_event_attr,
        cpu: Option<u32>,
        leader: Option<&EventFd>,
    ) -> Result<Arc<EventFd>, Refusal> {
        set_layout(&mut attr);
        // A group's members run whenever its leader does.
        let start = if leader.is_some() { Start::Now } else { self.start };
        start.apply_to(&mut attr);
        attr.set_inherit((self.inheritance != Inheritance::None).into());
        if self.inheritance == Inheritance::DescendantsWithExitReports {
            attr.set_inherit_stat(1);
            attr.set_watermark(1);
            attr.wakeup_events = EXIT_REPORT_WAKEUP_BYTES;
        }
        match EventFd::open(&attr, self.scope, cpu, leader) {
            Ok(fd) => Ok(Arc::new(fd)),
            Err(error) => Err(Refusal::of(name, &attr, self.scope, &error)),
        }
    }

    /// Opens a *timer*: a dummy event. It needs no hardware counter, so its running time is how long its tasks ran.
    fn open_timer(&self, cpu: Option<u32>) -> Result<Arc<EventFd>, Refusal> {
        self.open("a helper event", dummy_attr(), cpu, None)
    }

    /// The CPUs to open a variant on. A `None` among them is one counter that follows the task to every CPU.
    fn cpus_for(&self, variant: &Variant) -> Vec<Option<u32>> {
        match self.cpu {
            Some(cpu) if !variant.works_on(cpu) => Vec::new(),
            None if variant.needs_cpu => variant.cpus.iter().flatten().copied().map(Some).collect(),
            cpu => vec![cpu],
        }
    }

    /// The CPUs on which a task's time has to be measured separately for each CPU.
    fn cpus_to_time(&self, events: &[CountedEvent]) -> BTreeSet<u32> {
        match (self.scope, self.cpu) {
            (Scope::AllTasks | Scope::Cgroup(_), _) => BTreeSet::new(),
            (_, Some(cpu)) => BTreeSet::from([cpu]),
            (_, None) => {
                let confined = events.iter().filter(|event| event.limited_to_core_types().is_some());
                let variants = confined.flat_map(|event| &event.probed.variants);
                variants.flat_map(|variant| variant.cpus.iter().flatten().copied()).collect()
            }
        }
    }
}

/// One event on one type of core.
struct Counter {
    /// An index into the events.
    event: usize,
    fd: Arc<EventFd>,
    is_leader: bool,
}

pub struct CounterSet {
    counters: Vec<Counter>,
    is_on_one_cpu: bool,
    /// For a task whose counters work on only some CPUs: an event on each of those CPUs that times the task there. The
    /// counters' own enabled time covers all CPUs, which would make them look multiplexed.
    cpu_timers: Vec<(u32, Arc<EventFd>)>,
    /// For inherited hardware events that are not bound to a CPU: an event that measures how long their tasks ran.
    /// On Linux 7.3, an inherited event's enabled time can lack some of the time that it waited for a counter.
    run_timer: Option<Arc<EventFd>>,
}

fn read_count(fd: &EventFd) -> Option<RawCount> {
    read_event(fd)?.first().copied().map(RawCount::from)
}

impl CounterSet {
    pub fn open(events: &[CountedEvent], options: CounterOptions) -> Result<Self, Refusal> {
        let mut counters = Vec::<Counter>::new();
        let counted: Vec<_> =
            events.iter().enumerate().filter(|(_, event)| event.method == Method::Counter).collect();
        for group in counted.chunk_by(|(_, a), (_, b)| a.group == b.group) {
            // A group cannot span PMUs, so there is one for each type of core.
            let (_, leader) = group[0];
            for (core_type, variant) in leader.probed.variants.iter().enumerate() {
                for cpu in options.cpus_for(variant) {
                    let first = counters.len();
                    for &(index, event) in group {
                        let leader = counters.get(first).map(|leader| &*leader.fd);
                        let fd =
                            options.open(&event.name, event.probed.variants[core_type].attr, cpu, leader)?;
                        counters.push(Counter { event: index, fd, is_leader: counters.len() == first });
                    }
                }
            }
        }

        let mut cpu_timers = Vec::new();
        for cpu in options.cpus_to_time(events) {
            cpu_timers.push((cpu, options.open_timer(Some(cpu))?));
        }
        let has_hardware = counted.iter().any(|(_, event)| event.spec.is_hardware());
        let mut run_timer = None;
        if has_hardware && options.cpu.is_none() && options.inheritance != Inheritance::None {
            run_timer = Some(options.open_timer(None)?);
        }
        Ok(Self { counters, is_on_one_cpu: options.cpu.is_some(), cpu_timers, run_timer })
    }

    /// The descriptors that send exit reports, if the set was opened with `DescendantsWithExitReports`.
    pub fn descriptors(&self) -> impl Iterator<Item = (Counted, &Arc<EventFd>)> {
        let counters = self.counters.iter().map(|counter| (Counted::Event(counter.event), &counter.fd));
        counters.chain(self.cpu_timers.iter().map(|(cpu, fd)| (Counted::TimeOnCpu(*cpu), fd)))
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let leaders = self.counters.iter().filter(|counter| counter.is_leader).map(|counter| &counter.fd);
        let timers = self.cpu_timers.iter().map(|(_, fd)| fd).chain(&self.run_timer);
        // The timers start last and stop first, or the counters would seem to have missed a part of the time.
        if enabled {
            leaders.chain(timers).try_for_each(|fd| fd.set_enabled(true))
        } else {
            timers.chain(leaders).try_for_each(|fd| fd.set_enabled(false))
        }
    }

    /// The counts, indexed by event. `None` for an event that has no counter in this set.
    pub fn read(&self, events: &[CountedEvent]) -> Vec<Option<RawCount>> {
        // The timers are read first, so that they cover no more time than the counters.
        let time_by_cpu: Vec<_> =
            self.cpu_timers.iter().filter_map(|(cpu, fd)| Some((*cpu, read_count(fd)?.running))).collect();
        let run_time_ns = self.run_timer.as_deref().and_then(read_count).map_or(0, |timer| timer.running);
        let mut counts = vec![None::<RawCount>; events.len()];
        for counter in &self.counters {
            let count = read_count(&counter.fd).unwrap_or(RawCount::UNREADABLE);
            counts[counter.event] = Some(match counts[counter.event] {
                None => count,
                Some(other) if events[counter.event].spec.is_uncore => other + count,
                Some(other) => other.merge_with_other_cpus(count),
            });
        }
        self.correct_enabled_times(&mut counts, events, &time_by_cpu, run_time_ns);
        counts
    }

    /// Corrects the enabled times by the timers. `time_by_cpu` has (CPU, nanoseconds that the task ran there).
    /// `run_time_ns` is the nanoseconds that it ran anywhere.
    fn correct_enabled_times(
        &self,
        counts: &mut [Option<RawCount>],
        events: &[CountedEvent],
        time_by_cpu: &[(u32, u64)],
        run_time_ns: u64,
    ) {
        let is_multiplexed = counts.iter().zip(events).any(|(count, event)| {
            event.limited_to_core_types().is_none() && count.is_some_and(|count| !count.is_exact())
        });
        for (count, event) in counts.iter_mut().zip(events) {
            let Some(count) = count else { continue };
            let is_confined =
                !time_by_cpu.is_empty() && (self.is_on_one_cpu || event.limited_to_core_types().is_some());
            if is_confined {
                let on_its_cpus = time_by_cpu.iter().filter(|(cpu, _)| event.probed.on(*cpu).is_some());
                count.enabled = on_its_cpus.map(|(_, time)| time).sum::<u64>().max(count.running);
            } else if event.spec.is_hardware() {
                // The merged count of two types of core can look exact although one type was multiplexed. Its running
                // time is then below the timer's. A gap of 2% is tolerated, because kernels before 6.2 time hardware
                // and software events by slightly different clocks.
                let hides_a_wait =
                    event.probed.variants.len() > 1 && count.running < run_time_ns - run_time_ns / 50;
                if is_multiplexed || hides_a_wait {
                    count.enabled = count.enabled.max(run_time_ns);
                }
            }
        }
    }
}
