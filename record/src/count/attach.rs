//! Opens the counters on a target's CPUs or threads.
//!
//! A *root* is a thread that exists when counting begins. The threads that it starts later inherit its counters.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashSet;

use super::counter_set::{CounterOptions, CounterSet, Inheritance, Start};
use super::per_thread::{PerThreadCounts, RootId, Strategy, WithExitReports, WithoutExitReports};
use super::side_band::{SideBand, SideBandReader};
use super::side_band_rings::{RingNeeds, SideBandRings};
use super::thread_counters::{InheritedCounters, ThreadCounters};
use super::{Breakdown, CountedEvent, Error, Method, RawCount, RowKey, exit_reports};
use crate::event::{Cause, Refusal, SwapGuardPlan};
use crate::kernel::Thread;
use crate::sys::event_fd::Scope;
use crate::target::{Target, Who, online_cpus, procfs};

/// The kernel detaches the counters of a setuid program, and task records reveal that. Requesting those records takes
/// a descriptor for each thread and CPU. Above this many descriptors, they are requested only if needed for counting.
const MOST_DESCRIPTORS_TO_DETECT_SETUID: usize = 4096;

/// Counters whose values are added to one row of pstat's output, with no split by thread.
pub struct RowCounters {
    pub key: RowKey,
    pub counters: CounterSet,
    /// The last reading, indexed by event.
    pub last: Vec<Option<RawCount>>,
}

/// What `Attacher::attach` has opened.
#[derive(Default)]
pub struct Attached {
    /// Empty if the rows are threads or processes. `side_band` then holds the counters.
    pub row_counters: Vec<RowCounters>,
    pub side_band: Option<SideBandReader>,
    /// The threads that the counters were opened on.
    pub roots: Vec<Thread>,
    pub remarks: Vec<String>,
}

pub struct Attacher<'a> {
    pub events: &'a [CountedEvent],
    pub target: &'a Target,
    pub breakdown: Breakdown,
    /// The row that each of the target's CPUs is counted in.
    pub row_of_cpu: &'a BTreeMap<u32, RowKey>,
    pub swap_guard_plan: &'a SwapGuardPlan,
    /// Whether the counts will be read while threads are still running.
    pub is_read_while_running: bool,
    /// Whether to go on without the threads that this user may not watch.
    pub skips_forbidden_threads: bool,
}

/// One root's counters, for a count by thread.
struct OpenedRoot {
    thread: Thread,
    inherited: InheritedCounters,
    /// Not inherited, so these count this thread alone.
    own: Option<CounterSet>,
}

impl Attacher<'_> {
    /// Opens the counters, and starts again if a new thread appears meanwhile and does not exit at once.
    ///
    /// Such a thread may or may not have inherited the counters, so opening counters on it might count it twice.
    pub fn attach(&self) -> Result<Attached, Error> {
        const MAX_ATTEMPTS: usize = 5;
        if let Some(scope) = self.target.cpu_scope() {
            let row_counters = self.open_rows(scope, Inheritance::None)?;
            return Ok(Attached { row_counters, ..Attached::default() });
        }
        let mut attempts = 0;
        loop {
            let mut roots = self.target.threads();
            // Main threads first: they start most other threads, and the first roots get the largest exit-report rings.
            roots.sort_by_key(|thread| (!thread.is_main(), thread.tid));
            roots.dedup();
            let mut attached = if self.breakdown.is_by_task() {
                self.attach_by_thread(roots)?
            } else {
                self.attach_for_totals(roots)?
            };
            attempts += 1;
            let new_threads = self.count_surviving_new_threads(&attached.roots);
            if new_threads == 0 {
                return Ok(attached);
            }
            if attempts == MAX_ATTEMPTS {
                attached.remarks.push(format!(
                    "{new_threads} threads started while pstat attached, and may not be counted"
                ));
                return Ok(attached);
            }
        }
    }

    /// How many of the target's threads are not among the `roots`, and are still alive after `RECHECK_DELAY`.
    fn count_surviving_new_threads(&self, roots: &[Thread]) -> usize {
        const RECHECK_DELAY: Duration = Duration::from_millis(10);
        if !matches!(self.target.who, Who::Processes { .. }) {
            return 0;
        }
        let roots: HashSet<_> = roots.iter().collect();
        let mut others = self.target.threads();
        others.retain(|thread| !roots.contains(thread));
        if !others.is_empty() {
            std::thread::sleep(RECHECK_DELAY);
        }
        others.iter().filter(|thread| procfs::is_alive(thread.tid)).count()
    }

    fn start(&self) -> Start {
        if self.target.is_launched() { Start::AtExec } else { Start::WhenEnabled }
    }

    fn open_set(
        &self,
        scope: Scope,
        cpu: Option<u32>,
        inheritance: Inheritance,
    ) -> Result<CounterSet, Refusal> {
        CounterSet::open(self.events, CounterOptions { scope, cpu, start: self.start(), inheritance })
    }

    fn open_rows(&self, scope: Scope, inheritance: Inheritance) -> Result<Vec<RowCounters>, Refusal> {
        let open = |key, cpu| {
            let counters = self.open_set(scope, cpu, inheritance)?;
            Ok(RowCounters { key, counters, last: vec![None; self.events.len()] })
        };
        if self.breakdown.is_cpus_or_cgroup()
            || self.target.are_cpus_chosen
            || !self.target.is_watched_per_task()
        {
            self.row_of_cpu.iter().map(|(&cpu, &key)| open(key, Some(cpu))).collect()
        } else {
            Ok(vec![open(RowKey::Whole, None)?])
        }
    }

    fn counts_switch_records(&self) -> bool {
        self.events
            .iter()
            .any(|event| matches!(event.method, Method::SwitchRecords | Method::MigrationRecords))
    }

    fn open_rings(
        &self,
        cpus: &[u32],
        roots: usize,
        wakes_on_new_thread: bool,
    ) -> Result<SideBandRings, Error> {
        // On each CPU, a root has a counter for each event, and one more that measures its running time.
        let counters = roots * cpus.len() * (self.events.len() + 1);
        SideBandRings::open(
            cpus,
            RingNeeds { switches: self.counts_switch_records(), wakes_on_new_thread, counters },
        )
    }

    /// Calls `attach` for each root. A root that has exited is skipped, and so is a forbidden one if
    /// `skips_forbidden_threads`. It is an error if every root is skipped.
    fn for_each_root(
        &self,
        roots: &[Thread],
        mut attach: impl FnMut(Thread) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut has_attached_any = false;
        for &thread in roots {
            match attach(thread) {
                Ok(()) => has_attached_any = true,
                Err(Error::Refused(Refusal { cause: Cause::TargetGone, .. })) => {}
                Err(Error::Refused(Refusal {
                    cause: Cause::TaskNotPermitted(_) | Cause::SecurityPolicy,
                    ..
                })) if self.skips_forbidden_threads => {}
                Err(error) => return Err(error),
            }
        }
        if has_attached_any { Ok(()) } else { Err(Error::TargetGone) }
    }

    /// For rows that add up all threads: one for the whole target, or one for each CPU, core or socket.
    fn attach_for_totals(&self, roots: Vec<Thread>) -> Result<Attached, Error> {
        let cpus = online_cpus()?;
        let is_inherited = self.target.is_inherited();
        let inheritance = if is_inherited { Inheritance::Descendants } else { Inheritance::None };
        let mut rings = None;
        if self.counts_switch_records() || roots.len() * cpus.len() <= MOST_DESCRIPTORS_TO_DETECT_SETUID {
            rings = Some(self.open_rings(&cpus, roots.len(), false)?);
        }
        let mut row_counters = Vec::new();
        self.for_each_root(&roots, |thread| {
            if let Some(rings) = &mut rings {
                rings.follow(thread.tid, self.start(), is_inherited)?;
            }
            row_counters.extend(self.open_rows(Scope::Task(thread.tid), inheritance)?);
            Ok(())
        })?;
        let side_band = rings.map(|rings| SideBandReader::start(SideBand::new(rings, None))).transpose()?;
        Ok(Attached { row_counters, side_band, roots, remarks: Vec::new() })
    }

    fn attach_by_thread(&self, roots: Vec<Thread>) -> Result<Attached, Error> {
        let cpus = online_cpus()?;
        let is_inherited = self.target.is_inherited();
        let has_exit_reports = is_inherited && exit_reports::are_sent_by_kernel(cpus[0]);
        let needs_own_counters = self.is_read_while_running || !has_exit_reports;
        let opens_counters_on_new_threads = is_inherited && needs_own_counters;
        let mut rings = self.open_rings(&cpus, roots.len(), opens_counters_on_new_threads)?;

        let mut opened = Vec::new();
        let mut has_all_exit_report_rings = true;
        self.for_each_root(&roots, |thread| {
            rings.follow(thread.tid, self.start(), is_inherited)?;
            let root = self.open_root(thread, &cpus, has_exit_reports, needs_own_counters)?;
            if has_exit_reports {
                has_all_exit_report_rings &=
                    rings.collect_exit_reports(RootId(opened.len()), &root.inherited.sets)?;
            }
            opened.push(root);
            Ok(())
        })?;

        let strategy: Box<dyn Strategy> = if has_exit_reports {
            let reports_per_thread =
                opened[0].inherited.sets.iter().flat_map(CounterSet::descriptors).count();
            Box::new(WithExitReports::new(self.events.to_vec(), reports_per_thread))
        } else {
            Box::<WithoutExitReports>::default()
        };
        let counters = ThreadCounters::new(self.events.to_vec(), opens_counters_on_new_threads);
        let mut per_thread = PerThreadCounts::new(self.events.to_vec(), strategy, counters);
        if !is_inherited {
            per_thread.ignore_descendants();
        }
        for OpenedRoot { thread, inherited, own } in opened {
            let serial = per_thread.add_root(thread, procfs::name(thread.tid).unwrap_or_default());
            per_thread.counters.add_root(serial, inherited, own);
        }

        let mut remarks = Vec::new();
        if !has_all_exit_report_rings {
            remarks.push(
                "ulimit -l is too low for so many threads: those that start later may lack their first moments".into(),
            );
        }
        let side_band = Some(SideBandReader::start(SideBand::new(rings, Some(per_thread)))?);
        Ok(Attached { row_counters: Vec::new(), side_band, roots, remarks })
    }

    fn open_root(
        &self,
        thread: Thread,
        cpus: &[u32],
        has_exit_reports: bool,
        needs_own_counters: bool,
    ) -> Result<OpenedRoot, Refusal> {
        let scope = Scope::Task(thread.tid);
        let mut sets = Vec::new();
        if has_exit_reports {
            for &cpu in cpus {
                sets.push(self.open_set(scope, Some(cpu), Inheritance::DescendantsWithExitReports)?);
            }
        } else if self.target.is_inherited() {
            sets.push(self.open_set(scope, None, Inheritance::Descendants)?);
        }
        let own =
            if needs_own_counters { Some(self.open_set(scope, None, Inheritance::None)?) } else { None };
        let _swap_guard = if has_exit_reports { Some(self.swap_guard_plan.open(scope)?) } else { None };
        Ok(OpenedRoot { thread, inherited: InheritedCounters { sets, _swap_guard }, own })
    }
}
