//! Counters on a target, read as rows.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use precord_format::Tid;

use super::counter_set::{CounterSet, Reach, Start};
use super::follower::{Feeds, Follower};
use super::ledger::{Ledger, Share};
use super::switches::Switches;
use super::{Breakdown, CountedEvent, Method, Place, Raw, exit_reports, plan};
use crate::event::{Cause, Group, Refusal, SwapGuardPlan};
use crate::kernel::WHY_DETACHED;
use super::Error;
use crate::sys::event_fd::Scope;
use crate::sys::system;
use crate::target::{Target, Who, online_cpus, procfs};

/// What one place counted since the last reading.
#[derive(Clone, Debug)]
pub struct Row {
    pub place: Place,
    /// Of a thread or process.
    pub name: String,
    /// How many CPUs a core or socket has in the target.
    pub cpus: usize,
    /// By event. `None` where it was not counted.
    pub raws: Vec<Option<Raw>>,
}

const MOST_DESCRIPTORS_FOR_EXECS: usize = 4096;

struct Site {
    place: Place,
    counters: CounterSet,
    /// By event.
    last: Vec<Option<Raw>>,
}

pub struct Counting {
    pub events: Vec<CountedEvent>,
    /// What the user should know of how far the counts can be trusted.
    pub remarks: Vec<String>,
    breakdown: Breakdown,
    places: BTreeMap<u32, Place>,
    sites: Vec<Site>,
    follower: Option<Follower>,
    /// The threads that the counters were opened on.
    heads: Vec<Tid>,
    guard_plan: SwapGuardPlan,
    is_launched: bool,
}

impl Counting {
    /// `is_live` if it will be read before its threads have exited.
    pub fn open(
        groups: &[Group],
        target: &Target,
        breakdown: Breakdown,
        is_live: bool,
    ) -> Result<Self, Error> {
        /// Whether a thread that was born meanwhile has inherited the counters cannot be known, and opening
        /// its own might count it twice. So we wait for it to exit, or start again.
        const ATTEMPTS: usize = 5;
        const PATIENCE: Duration = Duration::from_millis(10);
        system::raise_limits()?;
        if breakdown.is_by_task() && target.are_cpus_chosen {
            return Err(Error::ThreadsOnChosenCpus);
        }
        // Even where tasks are counted one by one, it takes the right to watch the whole machine.
        let events = plan::plan(groups, target)?;
        let by_task = target.by_task().filter(|_| breakdown.is_by_task());
        let target = by_task.as_ref().unwrap_or(target);
        for attempt in 1.. {
            let threads: HashSet<_> = if target.cpu_scope().is_some() {
                HashSet::default()
            } else {
                target.threads().into_iter().collect()
            };
            let mut counting =
                Self::attach(events.clone(), target, &threads, breakdown, is_live, by_task.is_some())?;
            let mut newcomers =
                if matches!(target.who, Who::Processes { .. }) { target.threads() } else { Vec::new() };
            newcomers.retain(|thread| !threads.contains(thread));
            if !newcomers.is_empty() {
                std::thread::sleep(PATIENCE);
                newcomers.retain(|thread| procfs::is_alive(thread.tid));
            }
            if !newcomers.is_empty() && attempt == ATTEMPTS {
                counting.remarks.push(format!(
                    "{} threads started while pstat attached, and may not be counted",
                    newcomers.len()
                ));
            }
            if newcomers.is_empty() || attempt == ATTEMPTS {
                return Ok(counting);
            }
        }
        unreachable!("the last attempt returns")
    }

    fn attach(
        events: Vec<CountedEvent>,
        target: &Target,
        threads: &HashSet<crate::kernel::Thread>,
        breakdown: Breakdown,
        is_live: bool,
        is_best_effort: bool,
    ) -> Result<Self, Error> {
        let is_launched = matches!(target.who, Who::Command(_));
        let start = if is_launched { Start::AtExec } else { Start::WhenEnabled };
        let places = target.cpus.iter().map(|&cpu| (cpu, breakdown.place_of(cpu))).collect();
        let remarks = events.iter().filter_map(|event| event.probed.remark_on_cores(&event.spec));
        let mut counting = Self {
            remarks: remarks.chain(target.remark_on_forbidden()).collect(),
            guard_plan: SwapGuardPlan::for_events(events.iter().map(|event| (&event.spec, &event.probed))),
            events,
            breakdown,
            places,
            sites: Vec::new(),
            follower: None,
            heads: threads.iter().map(|thread| thread.tid).collect(),
            is_launched,
        };
        if let Some(scope) = target.cpu_scope() {
            counting.add_sites(scope, true, start, Reach::Alone)?;
            return Ok(counting);
        }
        let wants_switches = counting
            .events
            .iter()
            .any(|event| matches!(event.method, Method::SwitchRecords | Method::MigrationRecords));
        let is_inherited = target.is_inherited();
        let cpus = online_cpus()?;
        let has_newcomers = is_inherited && breakdown.is_by_task();
        let has_reports = !has_newcomers || exit_reports::do_arrive(cpus[0]);
        let is_live = has_newcomers && (is_live || !has_reports);
        // The records of tasks also tell of setuid programs. That alone is not worth any number of descriptors.
        let can_follow_cheaply = threads.len() * cpus.len() <= MOST_DESCRIPTORS_FOR_EXECS;
        let mut feeds = (wants_switches || breakdown.is_by_task() || can_follow_cheaply)
            .then(|| {
                Feeds::new(
                    &cpus,
                    wants_switches,
                    is_live,
                    threads.len() * cpus.len() * (counting.events.len() + 1),
                )
            })
            .transpose()?;
        let mut ledger = Ledger::new(counting.events.clone(), is_live, has_reports);

        // Main threads first: they start most of the others, and get the largest rings.
        let mut threads: Vec<_> = threads.iter().collect();
        threads.sort_by_key(|thread| (thread.tid.0 != thread.pid.0, thread.tid));
        let (mut families, mut has_all_rings) = (0, true);
        for thread in threads {
            let mut add = || {
                let scope = Scope::Task(thread.tid);
                feeds.iter_mut().try_for_each(|feeds| feeds.follow(thread.tid, start, is_inherited))?;
                let Some(feeds) = feeds.as_mut().filter(|_| breakdown.is_by_task()) else {
                    let reach = if is_inherited { Reach::Descendants } else { Reach::Alone };
                    return counting.add_sites(
                        scope,
                        breakdown.is_by_cpu() || target.are_cpus_chosen,
                        start,
                        reach,
                    );
                };
                let open = |cpu, reach| CounterSet::open(&counting.events, scope, cpu, start, reach);
                let counters = match (is_inherited, has_reports) {
                    (false, _) => Vec::new(),
                    (true, false) => vec![open(None, Reach::Descendants)?],
                    (true, true) => cpus
                        .iter()
                        .map(|&cpu| open(Some(cpu), Reach::DescendantsReporting))
                        .collect::<Result<_, _>>()?,
                };
                let own = (is_live || !is_inherited).then(|| open(None, Reach::Alone)).transpose()?;
                if has_reports {
                    let guard = counting.guard_plan.open(scope)?;
                    has_all_rings &= feeds.collect_counts(guard, families, &counters)?;
                }
                ledger.add_family(*thread, procfs::name(thread.tid).unwrap_or_default(), counters, own);
                families += 1;
                Ok(())
            };
            match add() {
                Err(Error::Refused(Refusal { cause: Cause::TargetGone, .. })) => {}
                Err(Error::Refused(Refusal { cause: Cause::NotOurs(_) | Cause::SecurityPolicy, .. }))
                    if is_best_effort => {}
                result => result?,
            }
        }
        if families == 0 && counting.sites.is_empty() {
            return Err(Error::TargetGone);
        }
        if !has_all_rings {
            counting.remarks.push("ulimit -l is too low for so many threads: those that start later may lack their first moments".into());
        }
        counting.follower = feeds.map(|feeds| Follower::start(ledger, feeds)).transpose()?;
        Ok(counting)
    }

    fn add_sites(&mut self, scope: Scope, is_by_cpu: bool, start: Start, reach: Reach) -> Result<(), Error> {
        let by_cpu = self.places.iter().map(|(cpu, place)| (Some(*cpu), *place));
        for (cpu, place) in if is_by_cpu { by_cpu.collect() } else { vec![(None, Place::Whole)] } {
            let counters = CounterSet::open(&self.events, scope, cpu, start, reach)?;
            self.sites.push(Site { place, last: vec![None; self.events.len()], counters });
        }
        Ok(())
    }

    fn set_enabled(&self, enabled: bool) -> std::io::Result<()> {
        self.sites.iter().try_for_each(|site| site.counters.set_enabled(enabled))?;
        self.follower.iter().try_for_each(|follower| follower.books().set_enabled(enabled))
    }

    /// A launched command's counters start by themselves, at its exec.
    pub fn start(&self) -> std::io::Result<Instant> {
        if self.is_launched {
            return Ok(Instant::now());
        }
        if let Some(mut books) = self.follower.as_ref().map(Follower::books) {
            books.catch_up();
            books.ledger.forget_the_exited();
        }
        self.guard_plan.enable_inherited(self.heads.iter().copied(), || self.set_enabled(true))
    }

    /// The last reading stops the counters, and settles what could not be seen in time.
    pub fn read(&mut self, is_last: bool) -> std::io::Result<Vec<Row>> {
        if is_last {
            self.set_enabled(false)?;
        }
        let mut rows = BTreeMap::<Place, Row>::new();
        let mut add = |place, name: String, raws: Vec<Option<Raw>>| {
            let cpus = self.places.values().filter(|other| **other == place).count();
            let row =
                rows.entry(place).or_insert_with(|| Row { place, name, cpus, raws: vec![None; raws.len()] });
            for (sum, raw) in row.raws.iter_mut().zip(raws) {
                *sum = raw.map(|raw| raw + sum.unwrap_or_default()).or(*sum);
            }
        };
        for site in &mut self.sites {
            let now = site.counters.read(&self.events);
            let new =
                now.iter().zip(&site.last).map(|(now, last)| Some((*now)?.since(last.unwrap_or_default())));
            add(site.place, String::new(), new.collect());
            site.last = now;
        }
        let Some(mut books) = self.follower.as_ref().map(Follower::books) else {
            return Ok(rows.into_values().collect());
        };
        books.catch_up();
        let ledger = &mut books.ledger;
        for Share { who, raws } in ledger.take(is_last) {
            match who {
                Some(who) if self.breakdown == Breakdown::Thread => {
                    add(Place::Thread { serial: who.serial, tid: who.thread.tid }, who.name, raws)
                }
                Some(who) => {
                    add(Place::Process { serial: who.process, pid: who.thread.pid }, who.process_name, raws)
                }
                None => add(Place::Unattributed, String::new(), raws),
            }
        }
        let by_cpu = std::mem::take(&mut ledger.switches_by_cpu);
        for row in rows.values_mut().filter(|_| !self.breakdown.is_by_task()) {
            let here = by_cpu
                .iter()
                .filter(|(cpu, _)| self.places.get(cpu) == Some(&row.place))
                .map(|(_, counts)| counts);
            let sum = here.fold(Switches::default(), |sum, one| Switches {
                switches: sum.switches + one.switches,
                migrations: sum.migrations + one.migrations,
            });
            sum.put_into(&mut row.raws, &self.events);
        }

        let mut remarks = Vec::new();
        if let Some((_, name)) = ledger.detached.first() {
            for row in rows.values_mut().filter(|_| !self.breakdown.is_by_task()) {
                row.raws.iter_mut().flatten().for_each(|raw| *raw = raw.as_partial());
            }
            remarks.push(format!("{name} was not counted: {WHY_DETACHED}; use sudo pstat -a"));
        }
        ledger.detached.retain(|(tid, _)| procfs::is_alive(*tid));
        if std::mem::take(&mut ledger.has_lost_switches) {
            let from_records = rows
                .values_mut()
                .flat_map(|row| row.raws.iter_mut().zip(&self.events))
                .filter(|(_, event)| event.method != Method::Counter);
            from_records.for_each(|(raw, _)| *raw = None);
            remarks.push("switches came too fast to be counted from their records; run with sudo for the kernel's own counter".into());
        }
        if ledger.lacks_descriptors {
            remarks.push("ulimit -n is too low for so many threads: some have all their counts in the interval in which they exit".into());
        }
        if ledger.has_lost_threads && self.breakdown.is_by_task() {
            remarks.push("threads came and went too fast to follow, so some lack a name, a row or counts, which are in [unattributed]; raise ulimit -l".into());
        } else if rows.contains_key(&Place::Unattributed) && !ledger.has_reports {
            remarks.push("this kernel does not report a thread's counts when it exits, so each thread is counted from when pstat hears of it; what came before is in [unattributed]".into());
        } else if rows.contains_key(&Place::Unattributed) {
            remarks.push("[unattributed] is shared by threads that were still running at the end, and cannot be divided among them".into());
        }
        remarks.retain(|remark| !self.remarks.contains(remark));
        self.remarks.extend(remarks);
        Ok(rows.into_values().collect())
    }
}
