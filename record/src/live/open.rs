//! Opens the chosen attrs on every task and CPU of the target.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::{HashMap, HashSet};
use precord_format::{EventId, EventTotal, Tid};

use super::attrs::{Attrs, Member};
use super::bpf::{KernelUnwinder, NoBpf};
use super::clock::{Clock, ClockRole};
use super::{Error, Options};
use crate::event::{Cause, Refusal, SwapGuardPlan, Variant};
use crate::kernel::{Layout, Parser, SourceId, read_event};
use crate::perf::AttrPurpose;
use crate::rings::{self, CpuRing, RingKind};
use crate::sys::event_fd::{EventFd, Scope};
use crate::target::{Target, Who, online_cpus};

/// The limit on scans for new threads. Without it, a target that starts threads all the time would be scanned for ever.
/// Threads that start after the last scan descend from watched threads, and inherit their events.
const MAX_SCANS: usize = 8;

/// One attr, opened on one CPU for one thread or for the whole CPU.
struct Opened {
    fd: Arc<EventFd>,
    /// The kernel's id of the event.
    id: u64,
    source: SourceId,
    /// Whether pausing and resuming must disable and enable it. True for a group's leader, except for the clock's
    /// events: the clock decides which of its events runs.
    is_toggled_by_pause: bool,
    /// `None` if the event watches a whole CPU or a cgroup.
    thread: Option<Tid>,
    cpu: u32,
}

/// What the events of one source have counted so far. A source is one attr, which is opened on many tasks and CPUs.
#[derive(Clone, Copy, Default)]
pub struct SourceTotal {
    pub total: EventTotal,
    pub lost_records: u64,
}

/// All the perf events of one recording.
#[derive(Default)]
pub struct Events {
    opened: Vec<Opened>,
    /// The threads that the events were opened on.
    threads: HashSet<Tid>,
    /// The events of `Attrs::run_timer`, each with its CPU if it is bound to one.
    run_timers: Vec<(Option<u32>, Arc<EventFd>)>,
    clock: Option<Mutex<Clock>>,
    /// The recording's event that `clock` takes samples for.
    pub clock_event: Option<EventId>,
    pub swap_guard_plan: SwapGuardPlan,
    /// The events that count on the processor's own counters.
    pub hardware: Vec<EventId>,
    pub parser: Parser,
    /// The purpose of each source, indexed by `SourceId`.
    pub sources: Vec<AttrPurpose>,
    /// Maps the kernel's id of each sampling event to the recording's event.
    pub by_id: HashMap<u64, EventId>,
    /// Whether some thread may have both an inherited copy of an event, and one that was opened on the thread directly.
    pub may_sample_twice: bool,
    pub kernel_unwinder: Option<KernelUnwinder>,
}

/// What is the same for each of the target's threads.
struct Context<'a> {
    attrs: &'a Attrs,
    target: &'a Target,
    rings: &'a [CpuRing],
    online_cpus: Vec<u32>,
}

impl Events {
    pub fn open(attrs: &Attrs, target: &Target, rings: &[CpuRing]) -> Result<Self, Error> {
        let mut events = Self { swap_guard_plan: attrs.swap_guard_plan(), ..Self::default() };
        events.add_sources(attrs);
        let context = Context { attrs, target, rings, online_cpus: online_cpus()? };
        match target.cpu_scope() {
            Some(scope) => events.open_on(scope, true, &context)?,
            None => events.open_on_threads(&context)?,
        }
        events.open_machine_wide(&context)?;
        Ok(events)
    }

    /// Each member is a source, in the order of `Attrs::members`. All the fast clocks (see `clock::young`) share one
    /// additional source.
    fn add_sources(&mut self, attrs: &Attrs) {
        for member in attrs.members() {
            let most_precise = member.probed.variants.iter().max_by_key(|variant| variant.attr.precise_ip());
            self.parser.add_source(most_precise.map(|variant| Layout::of(&variant.attr)).unwrap_or_default());
            self.sources.push(member.source);
            if let AttrPurpose::Samples(event) = member.source
                && member.spec.is_hardware()
            {
                self.hardware.push(event);
            }
        }
        if let Some((event, plan)) = &attrs.clock {
            let mut roles: Vec<_> = attrs.members().map(|member| member.clock_role).collect();
            if let Some(attr) = &plan.fast {
                let source = self.parser.add_source(Layout::of(attr));
                self.parser.set_source_of_later_events(source);
                self.sources.push(AttrPurpose::Samples(*event));
                roles.push(Some(ClockRole::Fast));
            }
            self.clock = Some(Clock::new(plan.clone(), roles).into());
            self.clock_event = Some(*event);
        }
    }

    /// Scans the target until it has no new threads.
    fn open_on_threads(&mut self, context: &Context) -> Result<(), Error> {
        for scan in 0..MAX_SCANS {
            let mut threads = context.target.threads_of_its_processes();
            threads.retain(|thread| self.threads.insert(thread.tid));
            if threads.is_empty() {
                break;
            }
            self.may_sample_twice = scan > 0;
            for thread in threads {
                let is_sampled = match &context.target.who {
                    Who::Threads(chosen) => chosen.contains(&thread),
                    _ => true,
                };
                match self.open_on(Scope::Task(thread.tid), is_sampled, context) {
                    Err(Error::Refused(Refusal { cause: Cause::TargetGone, .. })) => {}
                    result => result?,
                }
            }
        }
        if self.by_id.is_empty() { Err(Error::TargetGone) } else { Ok(()) }
    }

    /// A scope that is not sampled gets only the event for task records.
    fn open_on(&mut self, scope: Scope, is_sampled: bool, context: &Context) -> Result<(), Error> {
        let mut next_source = 0;
        for group in &context.attrs.groups {
            let first_source = SourceId(next_source);
            next_source += group.len();
            let ring = group[0].ring;
            if !is_sampled && ring != RingKind::Tasks || group[0].source.is_machine_wide() {
                continue;
            }
            let cpus = match ring {
                // A task can map a library, or return from a wait, on a CPU that is not sampled.
                RingKind::Tasks | RingKind::Switches => &context.online_cpus,
                RingKind::Samples | RingKind::SwitchStacks => &context.target.cpus,
            };
            let scope = match scope {
                // A process can map its files before it is moved into the cgroup.
                Scope::Cgroup(_) if ring == RingKind::Tasks => Scope::AllTasks,
                scope => scope,
            };
            for &cpu in cpus {
                self.open_group(group, first_source, scope, cpu, context.rings)?;
            }
        }
        // A thread that a later scan finds has usually inherited a timer already, and must not be timed twice.
        if is_sampled && !self.may_sample_twice {
            self.open_run_timers(scope, context)?;
        }
        Ok(())
    }

    fn open_machine_wide(&mut self, context: &Context) -> Result<(), Error> {
        for (source, member) in context.attrs.members().enumerate() {
            if member.source.is_machine_wide() {
                for &cpu in &context.online_cpus {
                    self.open_group(
                        std::slice::from_ref(member),
                        SourceId(source),
                        Scope::AllTasks,
                        cpu,
                        context.rings,
                    )?;
                }
            }
        }
        Ok(())
    }

    fn open_run_timers(&mut self, scope: Scope, context: &Context) -> Result<(), Refusal> {
        let Some(timer) = &context.attrs.run_timer else { return Ok(()) };
        let cpus = if timer.is_per_cpu {
            context.target.cpus.iter().copied().map(Some).collect()
        } else {
            vec![None]
        };
        for cpu in cpus {
            let fd = EventFd::open(&timer.attr, scope, cpu, None)
                .map_err(|error| Refusal::of(&context.attrs.events[0].name, &timer.attr, scope, &error))?;
            self.run_timers.push((cpu, Arc::new(fd)));
        }
        Ok(())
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
            if let Some(ring) = rings::find_ring(rings, cpu, member.ring) {
                ring.collect_from(&fd)?;
            }
            let (id, source) = (fd.id()?, SourceId(source));
            self.parser.add_id(id, source);
            if let AttrPurpose::Samples(event) = member.source {
                self.by_id.insert(id, event);
            }
            let thread = if let Scope::Task(tid) = scope { Some(tid) } else { None };
            let fd = Arc::new(fd);
            let is_toggled_by_pause = leader.is_none() && member.clock_role.is_none();
            if let (Some(ClockRole::Turn(turn)), Some(mut clock)) = (member.clock_role, self.clock()) {
                clock.add_event(turn, cpu, fd.clone());
            }
            self.opened.push(Opened { fd, id, source, is_toggled_by_pause, thread, cpu });
            leader = leader.or(Some(self.opened.len() - 1));
        }
        Ok(())
    }

    /// Attaches a BPF program to each event whose stacks can be unwound in the kernel.
    pub fn unwind_in_kernel(
        &mut self,
        options: &Options,
        attrs: &Attrs,
        target: &Target,
        rings: &[CpuRing],
    ) -> Result<(), NoBpf> {
        let unwinder = KernelUnwinder::open(options, attrs, &target.cpus, rings, &mut self.parser)?;
        if self.may_sample_twice {
            return Err(NoBpf::MaySampleTwice);
        }
        for opened in &self.opened {
            if let Some(program) = unwinder.entry_for(opened.source) {
                // An event that refuses the program takes its samples as usual.
                let _ = opened.fd.attach(&program);
            }
        }
        if let Some(mut clock) = self.clock() {
            clock.fast_program = unwinder.entry_for(attrs.source_of_fast_clocks());
        }
        self.kernel_unwinder = Some(unwinder);
        Ok(())
    }

    pub fn clock(&self) -> Option<MutexGuard<'_, Clock>> {
        self.clock.as_ref().map(|clock| clock.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn leaders(&self, applies: impl Fn(AttrPurpose) -> bool) -> Vec<Arc<EventFd>> {
        let leaders = self.opened.iter().filter(|opened| opened.is_toggled_by_pause);
        leaders
            .filter(move |opened| applies(self.sources[opened.source.0]))
            .map(|opened| opened.fd.clone())
            .collect()
    }

    fn set_enabled(&self, events: &[Arc<EventFd>], enabled: bool) -> std::io::Result<()> {
        let set = || events.iter().try_for_each(|fd| fd.set_enabled(enabled));
        if enabled {
            self.swap_guard_plan.enable_inherited(self.threads.iter().copied(), set).map(drop)
        } else {
            set()
        }
    }

    pub fn set_sampling_enabled(&self, enabled: bool) -> std::io::Result<()> {
        // The clock stays locked until this returns, so that it does not switch between its two events meanwhile.
        let mut clock = self.clock();
        let mut events = self.leaders(|source| source != AttrPurpose::Tasks);
        if let Some(clock) = &mut clock {
            events.extend(clock.set_paused(!enabled));
        }
        events.extend(self.run_timers.iter().map(|(_, fd)| fd.clone()));
        // The timers start last and stop first, or the other events would seem to have missed a part of the time.
        if !enabled {
            events.reverse();
        }
        self.set_enabled(&events, enabled)
    }

    pub fn set_task_records_enabled(&self, enabled: bool) -> std::io::Result<()> {
        self.set_enabled(&self.leaders(|source| source == AttrPurpose::Tasks), enabled)
    }

    /// The totals by `SourceId`, with `None` for one that could not be read. Each source that belongs to the `Clock`
    /// gets the total of the whole clock.
    pub fn read(&self) -> Vec<Option<SourceTotal>> {
        let mut run_time_by_cpu = HashMap::<Option<u32>, u64>::default();
        for (cpu, fd) in &self.run_timers {
            let running = read_event(fd).and_then(|all| Some(all.first()?.running));
            *run_time_by_cpu.entry(*cpu).or_default() += running.unwrap_or(0);
        }
        (0..self.sources.len()).map(|source| self.read_source(SourceId(source), &run_time_by_cpu)).collect()
    }

    fn read_source(
        &self,
        source: SourceId,
        run_time_by_cpu: &HashMap<Option<u32>, u64>,
    ) -> Option<SourceTotal> {
        let mut sum = SourceTotal::default();
        let mut enabled_by_thread = HashMap::<Tid, u64>::default();
        let mut cpus = HashSet::default();
        for opened in self.opened.iter().filter(|opened| opened.source == source) {
            let reading = read_event(&opened.fd)?.into_iter().find(|reading| reading.id == opened.id)?;
            sum.total.value += reading.value;
            sum.total.running_ns += reading.running;
            sum.lost_records += reading.lost;
            cpus.insert(Some(opened.cpu));
            match opened.thread {
                // Each of a thread's events reports the thread's time on all CPUs as its enabled time, so take the
                // maximum and not the sum.
                Some(tid) => {
                    let enabled = enabled_by_thread.entry(tid).or_default();
                    *enabled = reading.enabled.max(*enabled);
                }
                None => sum.total.enabled_ns += reading.enabled,
            }
        }
        sum.lost_records += self.kernel_unwinder.as_ref().map_or(0, |unwinder| unwinder.lost_records(source));
        let mut enabled = sum.total.enabled_ns + enabled_by_thread.values().sum::<u64>();
        if !run_time_by_cpu.is_empty() {
            enabled = run_time_by_cpu
                .iter()
                .filter(|(cpu, _)| cpu.is_none() || cpus.contains(*cpu))
                .map(|(_, time)| time)
                .sum();
        }
        sum.total.enabled_ns = enabled.max(sum.total.running_ns);
        // The clock's events take turns, so none of them has counted the whole time.
        if self.clock_event.map(AttrPurpose::Samples) == Some(self.sources[source.0]) {
            let run_time_ns = run_time_by_cpu.values().sum();
            sum.total = EventTotal { value: run_time_ns, enabled_ns: run_time_ns, running_ns: run_time_ns };
        }
        Some(sum)
    }
}
