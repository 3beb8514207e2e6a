//! Opens the chosen attrs on every task and CPU of the target.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::{HashMap, HashSet};
use precord_format::{EventId, EventTotal, Tid};

use super::Error;
use super::attrs::{Attrs, Member, Presence};
use super::clock::{Clock, ClockRole};
use super::rings::{self, CpuRing, RingKind};
use crate::event::{Cause, Refusal, SwapGuardPlan, Variant};
use crate::kernel::{Layout, Parser, SourceId, read_event};
use crate::sample::Source;
use crate::sys::event_fd::{EventFd, Scope};
use crate::target::{Target, Who, online_cpus};

/// A target that starts threads without pause would otherwise be scanned for ever. The threads that are
/// left by then descend from watched ones, and have inherited their events.
const MAX_SCANS: usize = 8;

struct Opened {
    fd: Arc<EventFd>,
    id: u64,
    source: SourceId,
    /// Whether pausing and resuming go through it. The clock looks after its own events.
    is_leader: bool,
    /// `None` on a whole CPU.
    thread: Option<Tid>,
    cpu: u32,
}

/// What the events of one source have counted so far.
#[derive(Clone, Copy, Default)]
pub struct SourceTotal {
    pub total: EventTotal,
    pub lost_records: u64,
}

#[derive(Default)]
pub struct Events {
    opened: Vec<Opened>,
    /// Those that the events were opened on.
    threads: HashSet<Tid>,
    /// With their CPUs, if they have any.
    presence: Vec<(Option<u32>, Arc<EventFd>)>,
    clock: Option<Mutex<Clock>>,
    /// The event that the clock samples.
    pub clock_event: Option<EventId>,
    pub guard_plan: SwapGuardPlan,
    /// The events that count on the processor's own counters.
    pub hardware: Vec<EventId>,
    pub parser: Parser,
    /// By `SourceId`.
    pub sources: Vec<Source>,
    pub by_id: HashMap<u64, EventId>,
    /// Whether some thread may have both an inherited event and its own.
    pub may_overlap: bool,
}

impl Events {
    pub fn open(attrs: &Attrs, target: &Target, rings: &[CpuRing]) -> Result<Self, Error> {
        let mut events = Self { guard_plan: attrs.guard_plan(), ..Self::default() };
        let mut first_sources = Vec::new();
        for group in &attrs.groups {
            first_sources.push(SourceId(events.sources.len()));
            for member in group {
                let most_precise =
                    member.probed.variants.iter().max_by_key(|variant| variant.attr.precise_ip());
                events
                    .parser
                    .add_source(most_precise.map(|variant| Layout::of(&variant.attr)).unwrap_or_default());
                events.sources.push(member.source);
                if let Source::Samples(event) = member.source
                    && member.spec.is_hardware()
                {
                    events.hardware.push(event);
                }
            }
        }
        if let Some((event, plan)) = &attrs.clock {
            let mut roles: Vec<_> = attrs.members().map(|member| member.clock_role).collect();
            if let Some(attr) = &plan.fast {
                let source = events.parser.add_source(Layout::of(attr));
                events.parser.set_source_of_later_events(source);
                events.sources.push(Source::Samples(*event));
                roles.push(Some(ClockRole::Fast));
            }
            events.clock = Some(Clock::new(plan.clone(), roles).into());
            events.clock_event = Some(*event);
        }
        // A task can map a library, or return from a wait, on a CPU that is not sampled.
        let all_cpus = online_cpus()?;
        let open_all = |events: &mut Self, scope: Scope, is_sampled: bool| {
            for (group, &first) in attrs.groups.iter().zip(&first_sources) {
                let cpus = match group[0].ring {
                    RingKind::Tasks => &all_cpus,
                    _ if !is_sampled => continue,
                    RingKind::Switches => &all_cpus,
                    RingKind::Samples | RingKind::SwitchStacks => &target.cpus,
                };
                // A process maps its files before it is moved into the cgroup, too.
                let scope = if matches!(scope, Scope::Cgroup(_)) && group[0].ring == RingKind::Tasks {
                    Scope::AllTasks
                } else {
                    scope
                };
                cpus.iter().try_for_each(|&cpu| events.open_group(group, first, scope, cpu, rings))?;
            }
            // A thread that a later scan finds has mostly inherited one, and must not be timed twice.
            if is_sampled
                && !events.may_overlap
                && let Some(Presence { attr, is_by_cpu }) = attrs.presence
            {
                let cpus =
                    if is_by_cpu { target.cpus.iter().copied().map(Some).collect() } else { vec![None] };
                for cpu in cpus {
                    let refused = |error| Refusal::of(&attrs.events[0].name, &attr, scope, &error);
                    events
                        .presence
                        .push((cpu, EventFd::open(&attr, scope, cpu, None).map_err(refused)?.into()));
                }
            }
            Ok(())
        };

        if let Some(scope) = target.cpu_scope() {
            open_all(&mut events, scope, true)?;
            return Ok(events);
        }
        for scan in 0..MAX_SCANS {
            let mut threads = target.threads_of_its_processes();
            threads.retain(|thread| events.threads.insert(thread.tid));
            if threads.is_empty() {
                break;
            }
            events.may_overlap = scan > 0;
            for thread in threads {
                let is_sampled = !matches!(&target.who, Who::Threads(chosen) if !chosen.contains(&thread));
                match open_all(&mut events, Scope::Task(thread.tid), is_sampled) {
                    Err(Error::Refused(Refusal { cause: Cause::TargetGone, .. })) => {}
                    result => result?,
                }
            }
        }
        if events.by_id.is_empty() {
            return Err(Error::TargetGone);
        }
        Ok(events)
    }

    fn open_group(
        &mut self,
        group: &[Member],
        first: SourceId,
        scope: Scope,
        cpu: u32,
        rings: &[CpuRing],
    ) -> Result<(), Error> {
        let mut leader = None;
        for (member, source) in group.iter().zip(first.0..) {
            let Some(&Variant { attr, .. }) = member.probed.on(cpu) else { return Ok(()) };
            let fd =
                EventFd::open(&attr, scope, Some(cpu), leader.map(|index: usize| &*self.opened[index].fd))
                    .map_err(|error| Refusal::of(&member.spec.name, &attr, scope, &error))?;
            if let Some(ring) = rings::find(rings, cpu, member.ring) {
                fd.send_records_to(&ring.owner)?;
            }
            let (id, source) = (fd.id()?, SourceId(source));
            self.parser.add_id(id, source);
            if let Source::Samples(event) = member.source {
                self.by_id.insert(id, event);
            }
            let thread = if let Scope::Task(tid) = scope { Some(tid) } else { None };
            let (fd, is_leader) = (Arc::new(fd), leader.is_none() && member.clock_role.is_none());
            if let (Some(ClockRole::Turn(turn)), Some(mut clock)) = (member.clock_role, self.clock()) {
                clock.add_event(turn, cpu, fd.clone());
            }
            self.opened.push(Opened { fd, id, source, is_leader, thread, cpu });
            leader = leader.or(Some(self.opened.len() - 1));
        }
        Ok(())
    }

    pub fn clock(&self) -> Option<MutexGuard<'_, Clock>> {
        self.clock.as_ref().map(|clock| clock.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn leaders(&self, applies: impl Fn(Source) -> bool) -> Vec<Arc<EventFd>> {
        let leaders = self.opened.iter().filter(|opened| opened.is_leader);
        leaders
            .filter(move |opened| applies(self.sources[opened.source.0]))
            .map(|opened| opened.fd.clone())
            .collect()
    }

    fn set_enabled(&self, events: &[Arc<EventFd>], enabled: bool) -> std::io::Result<()> {
        let set = || events.iter().try_for_each(|fd| fd.set_enabled(enabled));
        if enabled {
            self.guard_plan.enable_inherited(self.threads.iter().copied(), set).map(drop)
        } else {
            set()
        }
    }

    pub fn set_sampling(&self, enabled: bool) -> std::io::Result<()> {
        // Held to the end, so that no turn changes meanwhile.
        let mut clock = self.clock();
        let mut events = self.leaders(|source| source != Source::Tasks);
        if let Some(clock) = &mut clock {
            events.extend(clock.set_paused(!enabled));
        }
        events.extend(self.presence.iter().map(|(_, fd)| fd.clone()));
        // The presence must lie within the others' time, or they would seem to have missed a part of it.
        if !enabled {
            events.reverse();
        }
        self.set_enabled(&events, enabled)
    }

    pub fn set_following_tasks(&self, enabled: bool) -> std::io::Result<()> {
        self.set_enabled(&self.leaders(|source| source == Source::Tasks), enabled)
    }

    /// By `SourceId`. `None` if it could not be read. Each of the clock's sources has the total of all.
    pub fn read(&self) -> Vec<Option<SourceTotal>> {
        let mut time_on = HashMap::<Option<u32>, u64>::default();
        for (cpu, fd) in &self.presence {
            let running = read_event(fd).and_then(|all| Some(all.first()?.running));
            *time_on.entry(*cpu).or_default() += running.unwrap_or(0);
        }
        (0..self.sources.len()).map(|source| self.read_source(SourceId(source), &time_on)).collect()
    }

    fn read_source(&self, source: SourceId, time_on: &HashMap<Option<u32>, u64>) -> Option<SourceTotal> {
        let mut sum = SourceTotal::default();
        let (mut enabled_by_thread, mut cpus) = (HashMap::<Tid, u64>::default(), HashSet::default());
        for opened in self.opened.iter().filter(|opened| opened.source == source) {
            let reading = read_event(&opened.fd)?.into_iter().find(|reading| reading.id == opened.id)?;
            sum.total.value += reading.value;
            sum.total.running_ns += reading.running;
            sum.lost_records += reading.lost;
            cpus.insert(Some(opened.cpu));
            match opened.thread {
                // Each of a thread's events is enabled for all of its time, whichever CPU that was on.
                Some(tid) => {
                    let enabled = enabled_by_thread.entry(tid).or_default();
                    *enabled = reading.enabled.max(*enabled);
                }
                None => sum.total.enabled_ns += reading.enabled,
            }
        }
        let mut enabled = sum.total.enabled_ns + enabled_by_thread.values().sum::<u64>();
        if !time_on.is_empty() {
            enabled = time_on
                .iter()
                .filter(|(cpu, _)| cpu.is_none() || cpus.contains(*cpu))
                .map(|(_, time)| time)
                .sum();
        }
        sum.total.enabled_ns = enabled.max(sum.total.running_ns);
        if self.clock_event.map(Source::Samples) == Some(self.sources[source.0]) {
            let all = time_on.values().sum();
            sum.total = EventTotal { value: all, enabled_ns: all, running_ns: all };
        }
        Some(sum)
    }
}
