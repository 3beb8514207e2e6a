//! Counts by thread.
//!
//! Each thread that was there at the start heads a family: its counters are inherited by all that it
//! starts, and the kernel reports each of those threads' exact counts when it exits. What is left of the
//! family's total is the head's. To see a thread while it lives, it gets counters of its own as well. On a
//! kernel that reports nothing, those are all there is, and what is left belongs to no one in particular.

mod family;
mod member;

use std::collections::BTreeMap;

use foldhash::HashMap;
use precord_format::{Pid, Tid};

use self::family::Family;
use self::member::Member;
use super::counter_set::{Counted, CounterSet, Reach, Start};
use super::switches::Switches;
use super::{CountedEvent, Method, Raw};
use crate::event::{Cause, Refusal};
use crate::kernel::{Body, DetachWatch, Record, Switch, Thread};
use crate::sys::event_fd::Scope;

/// What one thread did since the last take. `None` is what could not be attributed.
pub struct Share {
    pub who: Option<Identity>,
    pub raws: Vec<Option<Raw>>,
}

pub struct Identity {
    pub serial: u64,
    pub thread: Thread,
    pub name: String,
    pub process: u64,
    pub process_name: String,
}

pub struct Ledger {
    events: Vec<CountedEvent>,
    /// Whether threads that are born get counters of their own.
    is_live: bool,
    /// Whether the kernel reports each thread's counts when it exits.
    pub has_reports: bool,
    families: Vec<Family>,
    members: BTreeMap<u64, Member>,
    by_tid: HashMap<Tid, u64>,
    /// (the serial of its first thread, its name).
    processes: HashMap<Pid, (u64, Vec<u8>)>,
    serials: u64,
    pub switches_by_cpu: BTreeMap<u32, Switches>,
    pub has_lost_switches: bool,
    /// Whether records of threads, or of their last counts, never came.
    pub has_lost_threads: bool,
    pub lacks_descriptors: bool,
    /// `None` once records may have been lost, since a missing mapping would look like a detach.
    detach_watch: Option<DetachWatch>,
    /// The programs whose counters the kernel has detached, with their names, until they are seen to have ended.
    pub detached: Vec<(Tid, String)>,
}

impl Ledger {
    pub fn new(events: Vec<CountedEvent>, is_live: bool, has_reports: bool) -> Self {
        let (families, members, by_tid, processes, switches_by_cpu) = Default::default();
        Self {
            events,
            is_live,
            has_reports,
            families,
            members,
            by_tid,
            processes,
            serials: 0,
            switches_by_cpu,
            has_lost_switches: false,
            has_lost_threads: false,
            lacks_descriptors: false,
            detach_watch: Some(DetachWatch::default()),
            detached: Vec::new(),
        }
    }

    pub fn add_family(
        &mut self,
        thread: Thread,
        name: Vec<u8>,
        counters: Vec<CounterSet>,
        own_counters: Option<CounterSet>,
    ) {
        let departed = vec![Raw::default(); self.events.len()];
        self.families.push(Family { counters, head: self.serials, departed, has_unclaimed: false });
        self.add(thread, name, Some(self.families.len() - 1)).own_counters = own_counters;
    }

    /// For the record of a count, which names the family and the event by its ring.
    pub fn report(&mut self, thread: Thread, family: usize, counted: Counted, raw: Raw) {
        self.member(thread).family = Some(family);
        if let Some(member) = self.members.get_mut(&self.by_tid[&thread.tid]) {
            member.report(&self.events, counted, raw);
        }
        self.release_if_settled(thread);
    }

    fn add(&mut self, thread: Thread, name: Vec<u8>, family: Option<usize>) -> &mut Member {
        let serial = self.serials;
        self.serials += 1;
        self.by_tid.insert(thread.tid, serial);
        if thread.tid.0 == thread.pid.0 {
            self.processes.remove(&thread.pid);
        }
        let process = self.processes.entry(thread.pid).or_insert_with(|| (serial, name.clone())).0;
        // A thread without inherited counters never reports.
        let reports: usize = self
            .families
            .iter()
            .take(1)
            .flat_map(|family| &family.counters)
            .flat_map(CounterSet::descriptors)
            .count();
        let member = Member::new(thread, name, process, family, self.events.len(), reports.max(1));
        self.members.entry(serial).or_insert(member)
    }

    fn member(&mut self, thread: Thread) -> &mut Member {
        match self.by_tid.get(&thread.tid).copied().filter(|serial| self.members.contains_key(serial)) {
            Some(serial) => self.members.get_mut(&serial).expect("it has just been found"),
            None => self.add(thread, b"?".to_vec(), None),
        }
    }

    pub fn note_gap(&mut self) {
        self.detach_watch = None;
    }

    pub fn handle(&mut self, record: &Record) {
        let thread = record.thread;
        if let Some(name) = self.detach_watch.as_mut().and_then(|watch| watch.handle(record)) {
            self.detached.push((thread.tid, name));
            self.member(thread).is_detached = true;
        }
        match &record.body {
            Body::Fork { parent } => {
                let parent = self.member(*parent);
                let (name, family) = (parent.name.clone(), parent.family);
                // If the thread has gone already, or we are out of descriptors, it is settled at its exit.
                let own = self.is_live.then(|| {
                    CounterSet::open(&self.events, Scope::Task(thread.tid), None, Start::Now, Reach::Alone)
                });
                self.lacks_descriptors |= matches!(own, Some(Err(Refusal { cause: Cause::OpenFiles, .. })));
                self.add(thread, name, family).own_counters = own.and_then(Result::ok);
            }
            Body::Name { name, exec } => {
                if *exec && self.member(thread).has_exited {
                    self.take_over_main_thread(thread);
                }
                self.member(thread).name = name.clone();
                if let Some(process) =
                    self.processes.get_mut(&thread.pid).filter(|_| thread.tid.0 == thread.pid.0)
                {
                    process.1 = name.clone();
                }
            }
            Body::Exit => {
                self.member(thread).has_exited = true;
                if !self.has_reports {
                    self.settle_without_report(thread);
                }
                self.release_if_settled(thread);
            }
            Body::Switch(switch) => {
                let member = self.member(thread);
                let has_moved = std::mem::replace(&mut member.last_cpu, record.cpu)
                    .is_some_and(|last| Some(last) != record.cpu);
                let add = |counts: &mut Switches| {
                    counts.switches += u64::from(*switch != Switch::In);
                    counts.migrations += u64::from(has_moved);
                };
                add(&mut member.switches);
                add(self.switches_by_cpu.entry(record.cpu.unwrap_or(0)).or_default());
            }
            _ => {}
        }
    }

    fn settle_without_report(&mut self, thread: Thread) {
        let serial = self.by_tid[&thread.tid];
        let Some(member) = self.members.get_mut(&serial) else { return };
        member.update(&self.events);
        member.reported.clone_from(&member.known);
        member.unreported = 0;
        let family = member.family.map(|index| &mut self.families[index]);
        if let Some(family) = family.filter(|family| family.head != serial) {
            family.has_unclaimed = true;
            member.is_missed = member.known.iter().all(|raw| raw.enabled == 0);
        }
    }

    /// A thread that calls exec gets the main thread's tid.
    fn take_over_main_thread(&mut self, main: Thread) {
        if let Some((&serial, member)) =
            self.members.iter_mut().find(|(_, member)| member.thread.pid == main.pid && !member.has_exited)
        {
            member.thread = main;
            self.by_tid.insert(main.tid, serial);
        }
    }

    /// Closes an exited thread's own counters at once, since thousands may come and go in an interval.
    fn release_if_settled(&mut self, thread: Thread) {
        if self.families.is_empty() {
            if let Some(serial) = self.by_tid.remove(&thread.tid) {
                self.members.remove(&serial);
            }
            self.processes.remove(&Pid(thread.tid.0));
            return;
        }
        let member = self.by_tid.get(&thread.tid).and_then(|serial| self.members.get_mut(serial));
        if let Some(member) = member.filter(|member| member.is_reported()) {
            member.update(&self.events);
            member.own_counters = None;
        }
    }

    /// A thread's own counters run inside its family's, so that they never show more than those.
    pub fn set_enabled(&mut self, enabled: bool) -> std::io::Result<()> {
        self.is_live &= enabled;
        let families: Vec<_> = self.families.iter().flat_map(|family| &family.counters).collect();
        let own: Vec<_> = self.members.values().filter_map(|member| member.own_counters.as_ref()).collect();
        if enabled { [families, own] } else { [own, families] }
            .concat()
            .iter()
            .try_for_each(|set| set.set_enabled(enabled))
    }

    /// The counters must have been stopped for the last take, and the rings emptied since.
    pub fn take(&mut self, is_last: bool) -> Vec<Share> {
        self.members.values_mut().for_each(|member| member.update(&self.events));
        let unattributed = if is_last { self.settle_families() } else { None };
        if self.families.is_empty() {
            return Vec::new();
        }
        let mut shares = Vec::new();
        for (&serial, member) in &mut self.members {
            let Some(raws) = member.take(&self.events, is_last) else { continue };
            let text = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
            let process =
                self.processes.get(&member.thread.pid).filter(|(first, _)| *first == member.process);
            let process_name = text(process.map_or(&member.name, |(_, name)| name));
            let who = Identity {
                serial,
                thread: member.thread,
                name: text(&member.name),
                process: member.process,
                process_name,
            };
            shares.push(Share { who: Some(who), raws });
        }
        shares.extend(unattributed.map(|raws| {
            let mut raws = counted(&raws, &self.events);
            Switches::default().put_into(&mut raws, &self.events);
            Share { who: None, raws }
        }));
        self.forget_the_departed();
        shares
    }
}

/// `None` for the events that have no counter.
fn counted(raws: &[Raw], events: &[CountedEvent]) -> Vec<Option<Raw>> {
    let one = |(raw, event): (&Raw, &CountedEvent)| (event.method == Method::Counter).then_some(*raw);
    raws.iter().zip(events).map(one).collect()
}
