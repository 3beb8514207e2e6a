//! Counts by thread.
//!
//! Each thread that was there at the start heads a family: its counters are inherited by all that it
//! starts, and the kernel reports each of those threads' exact counts when it exits. What is left of the
//! family's total is the head's. To see a thread while it lives, it gets counters of its own as well. On a
//! kernel that reports nothing, those are all there is, and what is left belongs to no one in particular.

use std::collections::BTreeMap;

use foldhash::HashMap;
use precord_format::{Pid, Tid};

use super::counter_set::{CounterSet, Reach, Start};
use super::{CountedEvent, Method, Raw};
use crate::kernel::{Body, Record, Switch, Thread};
use crate::sys::event_fd::Scope;

struct Family {
    /// One set for each CPU: the kernel gives an inherited counter a ring only if it is bound to one.
    counters: Vec<CounterSet>,
    head: u64,
    /// By event, the counts of the members that are no longer in the ledger.
    departed: Vec<Raw>,
    /// Whether a member has exited without a report, so that its first moments are in the remainder.
    has_unclaimed: bool,
}

struct Member {
    thread: Thread,
    name: Vec<u8>,
    /// The serial of its process's first thread.
    process: u64,
    family: Option<usize>,
    own_counters: Option<CounterSet>,
    /// By event: what the kernel reported at its exit, and how many of those reports are still to come.
    reported: Vec<Raw>,
    unreported: usize,
    /// By event: all that is known to be its own, and how much of that has been handed out.
    known: Vec<Raw>,
    taken: Vec<Raw>,
    has_exited: bool,
    /// It was gone before it could be given counters, and no report will come.
    is_missed: bool,
    last_cpu: Option<u32>,
    switches: Switches,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Switches {
    pub switches: u64,
    pub migrations: u64,
}

impl Switches {
    /// Fills in the events that are counted from records.
    pub fn put_into(self, raws: &mut [Option<Raw>], events: &[CountedEvent]) {
        let time = raws.iter().flatten().map(|raw| raw.enabled).max().unwrap_or(0);
        for (raw, event) in raws.iter_mut().zip(events) {
            match event.method {
                Method::SwitchRecords => {
                    *raw = Some(Raw { value: self.switches, enabled: time, running: time })
                }
                Method::MigrationRecords => {
                    *raw = Some(Raw { value: self.migrations, enabled: time, running: time })
                }
                Method::Counter | Method::Unsupported(_) => {}
            }
        }
    }
}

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
    /// Threads whose last counts never came.
    pub unreported: u64,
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
            unreported: 0,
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
    pub fn report(&mut self, thread: Thread, family: usize, event: usize, raw: Raw) {
        let member = self.member(thread);
        member.family = Some(family);
        member.reported[event] = member.reported[event].with_elsewhere(raw);
        member.unreported = member.unreported.saturating_sub(1);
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
        let reports: usize =
            self.families.iter().take(1).flat_map(|family| &family.counters).map(|set| set.slots.len()).sum();
        let unreported = reports.max(1);
        let [reported, known, taken] = [(); 3].map(|()| vec![Raw::default(); self.events.len()]);
        let member = Member {
            thread,
            name,
            process,
            family,
            own_counters: None,
            reported,
            unreported,
            known,
            taken,
            has_exited: false,
            is_missed: false,
            last_cpu: None,
            switches: Switches::default(),
        };
        self.members.entry(serial).or_insert(member)
    }

    fn member(&mut self, thread: Thread) -> &mut Member {
        match self.by_tid.get(&thread.tid).copied().filter(|serial| self.members.contains_key(serial)) {
            Some(serial) => self.members.get_mut(&serial).expect("it has just been found"),
            None => self.add(thread, b"?".to_vec(), None),
        }
    }

    pub fn handle(&mut self, record: &Record) {
        let thread = record.thread;
        match &record.body {
            Body::Fork { parent } => {
                let parent = self.member(*parent);
                let (name, family) = (parent.name.clone(), parent.family);
                // If the thread has gone already, or we are out of descriptors, it is settled at its exit.
                let own = self.is_live.then(|| {
                    CounterSet::open(&self.events, Scope::Task(thread.tid), None, Start::Now, Reach::Alone)
                        .ok()
                });
                self.add(thread, name, family).own_counters = own.flatten();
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
        let counted = |raws: &[Raw]| -> Vec<_> {
            let one = |(raw, event): (&Raw, &CountedEvent)| {
                (event.method == Method::Counter).then(|| event.unscaled_if_partial(*raw))
            };
            raws.iter().zip(&self.events).map(one).collect()
        };
        let mut shares = Vec::new();
        for (&serial, member) in &mut self.members {
            let new: Vec<_> =
                member.known.iter().zip(&member.taken).map(|(known, taken)| known.since(*taken)).collect();
            let is_over = member.has_exited
                && member.taken.iter().any(|taken| taken.enabled > 0)
                && new.iter().all(|raw| *raw == Raw::default());
            member.taken.clone_from(&member.known);
            if is_over && member.switches.switches == 0 {
                continue;
            }
            let mut raws = if member.is_missed { vec![None; new.len()] } else { counted(&new) };
            std::mem::take(&mut member.switches).put_into(&mut raws, &self.events);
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
            let mut raws = counted(&raws);
            Switches::default().put_into(&mut raws, &self.events);
            Share { who: None, raws }
        }));
        self.forget_the_departed();
        shares
    }

    fn forget_the_departed(&mut self) {
        let Self { families, by_tid, processes, .. } = self;
        self.members.retain(|serial, member| {
            let is_settled = member.has_exited && member.is_reported();
            let Some(family) = member
                .family
                .map(|index| &mut families[index])
                .filter(|family| is_settled && family.head != *serial)
            else {
                return true;
            };
            family.departed.iter_mut().zip(&member.known).for_each(|(sum, known)| *sum = *sum + *known);
            if by_tid.get(&member.thread.tid) == Some(serial) {
                by_tid.remove(&member.thread.tid);
            }
            if member.process == *serial
                && processes.get(&member.thread.pid).is_some_and(|(first, _)| first == serial)
            {
                processes.remove(&member.thread.pid);
            }
            false
        });
    }

    /// Hands out what each family counted beyond what is known of its members. Returns the part that
    /// could be any of several threads'.
    fn settle_families(&mut self) -> Option<Vec<Raw>> {
        let total = |family: &Family| {
            let by_cpu = family.counters.iter().map(|set| set.read(&self.events));
            let add = |sums: Vec<Raw>, raws: Vec<Option<Raw>>| {
                sums.iter().zip(raws).map(|(sum, raw)| sum.with_elsewhere(raw.unwrap_or_default())).collect()
            };
            by_cpu.fold(vec![Raw::default(); self.events.len()], add)
        };
        let mut rests: Vec<_> = self.families.iter().map(|family| (total(family), Vec::new())).collect();
        for (&serial, member) in &self.members {
            let Some(index) = member.family else { continue };
            let (rest, candidates) = &mut rests[index];
            rest.iter_mut().zip(&member.known).for_each(|(rest, known)| *rest = rest.since(*known));
            let is_head = self.families[index].head == serial;
            self.unreported += u64::from(
                !is_head && member.has_exited && !member.is_reported() && member.own_counters.is_none(),
            );
            if if is_head { member.own_counters.is_none() } else { !member.is_reported() } {
                candidates.push(serial);
            }
        }
        let mut unattributed = None;
        for (family, (rest, candidates)) in self.families.iter().zip(rests) {
            let owner = if candidates.len() > 1 || family.has_unclaimed {
                None
            } else {
                self.members.get_mut(candidates.first().unwrap_or(&family.head))
            };
            let has_own_counters = !self.has_reports
                || candidates.is_empty()
                || owner.as_ref().is_some_and(|owner| owner.own_counters.is_some());
            let sums = owner.map_or_else(
                || unattributed.get_or_insert_with(|| vec![Raw::default(); rest.len()]),
                |owner| &mut owner.known,
            );
            for ((sum, rest), departed) in sums.iter_mut().zip(&rest).zip(&family.departed) {
                let rest = rest.since(*departed);
                // Two multiplexed counters ran at different times, so their difference means nothing.
                if !has_own_counters || rest.is_exact() && sum.is_exact() {
                    *sum = *sum + rest;
                }
            }
        }
        unattributed
    }
}

impl Member {
    fn is_reported(&self) -> bool {
        self.unreported == 0
    }

    fn update(&mut self, events: &[CountedEvent]) {
        if let Some(own) = &self.own_counters {
            self.known = own.read(events).into_iter().map(Option::unwrap_or_default).collect();
        }
        if !self.is_reported() {
            return;
        }
        for (known, &reported) in self.known.iter_mut().zip(&self.reported) {
            *known = match known.running == 0 || reported.is_exact() && known.is_exact() {
                true => reported,
                // Its own counter's estimate is stretched over the time before that was opened.
                false => Raw { enabled: reported.enabled.max(known.enabled), ..*known },
            };
        }
    }
}
