//! Opens the chosen attrs on every task and CPU of the target.

use foldhash::{HashMap, HashSet};
use precord_format::{EventId, EventTotal, Tid};

use super::Error;
use super::attrs::{Attrs, Member};
use super::rings::{self, CpuRing, RingKind};
use crate::event::{Cause, Refusal, enable_families};
use crate::kernel::{Layout, Parser, SourceId};
use crate::sample::Source;
use crate::sys::event_fd::{EventFd, Scope};
use crate::target::{Target, Who, online_cpus};

/// A target that starts threads without pause would otherwise be scanned for ever. The threads that are
/// left by then descend from watched ones, and have inherited their events.
const MAX_SCANS: usize = 8;

struct Opened {
    fd: EventFd,
    id: u64,
    source: SourceId,
    is_leader: bool,
}

#[derive(Default)]
pub struct Events {
    opened: Vec<Opened>,
    /// Those that the events were opened on.
    threads: HashSet<Tid>,
    pub parser: Parser,
    /// By `SourceId`.
    pub sources: Vec<Source>,
    pub by_id: HashMap<u64, EventId>,
    /// Whether some thread may have both an inherited event and its own.
    pub may_overlap: bool,
}

impl Events {
    pub fn open(attrs: &Attrs, target: &Target, rings: &[CpuRing]) -> Result<Self, Error> {
        let mut events = Self::default();
        let mut first_sources = Vec::new();
        for group in &attrs.groups {
            first_sources.push(SourceId(events.sources.len()));
            for member in group {
                events.parser.add_source(Layout::of(&member.attr));
                events.sources.push(member.source);
            }
        }
        // A task can map a library, or return from a wait, on a CPU that is not sampled.
        let all_cpus = online_cpus().map_err(|error| Error::Unusable(error.to_string()))?;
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
            return Err(Error::Unusable(Cause::TargetGone.to_string()));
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
            let mut attr = member.attr;
            if member.source != Source::Tasks {
                match member.spec.encodings.iter().find(|encoding| encoding.works_on(cpu)) {
                    Some(encoding) => encoding.apply_to(&mut attr),
                    None if leader.is_none() => return Ok(()),
                    None => continue,
                }
            }
            let opened =
                EventFd::open(&attr, scope, Some(cpu), leader.map(|index: usize| &self.opened[index].fd));
            let fd = opened.map_err(|error| match error.raw_os_error() {
                // It has opened by itself already.
                Some(libc::EINVAL) if leader.is_some() => {
                    Refusal::new(&member.spec.name, Cause::GroupTooLarge)
                }
                _ => Refusal::of(&member.spec.name, &attr, scope, &error),
            })?;
            if let Some(ring) = rings::find(rings, cpu, member.ring) {
                fd.send_records_to(&ring.owner)?;
            }
            let (id, source) = (fd.id()?, SourceId(source));
            self.parser.add_id(id, source);
            if let Source::Samples(event) = member.source {
                self.by_id.insert(id, event);
            }
            self.opened.push(Opened { fd, id, source, is_leader: leader.is_none() });
            leader = leader.or(Some(self.opened.len() - 1));
        }
        Ok(())
    }

    fn set_enabled(&self, enabled: bool, applies: impl Fn(Source) -> bool) -> std::io::Result<()> {
        let leaders =
            || self.opened.iter().filter(|opened| opened.is_leader && applies(self.sources[opened.source.0]));
        let set = || leaders().try_for_each(|leader| leader.fd.set_enabled(enabled));
        if enabled { enable_families(self.threads.iter().copied(), set).map(drop) } else { set() }
    }

    pub fn set_sampling(&self, enabled: bool) -> std::io::Result<()> {
        self.set_enabled(enabled, |source| source != Source::Tasks)
    }

    pub fn set_following_tasks(&self, enabled: bool) -> std::io::Result<()> {
        self.set_enabled(enabled, |source| source == Source::Tasks)
    }

    /// By `SourceId`: its count, and how many of its records were lost. `None` if it could not be read.
    pub fn read(&self) -> Vec<Option<(EventTotal, u64)>> {
        let mut sums = vec![Some((EventTotal::default(), 0)); self.sources.len()];
        for opened in &self.opened {
            let reading =
                opened.fd.read().ok().and_then(|all| all.into_iter().find(|reading| reading.id == opened.id));
            let sum = &mut sums[opened.source.0];
            *sum = sum.zip(reading).map(|((total, lost), reading)| {
                let (value, running_ns) = (total.value + reading.value, total.running_ns + reading.running);
                (
                    EventTotal {
                        value,
                        enabled_ns: total.enabled_ns.max(reading.enabled).max(running_ns),
                        running_ns,
                    },
                    lost + reading.lost,
                )
            });
        }
        sums
    }
}
