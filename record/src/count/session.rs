//! Counters on a target, read as rows.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use super::accounts::Accounts;
use super::attach::{Attached, Attacher};
use super::side_band::SideBand;
use super::switches::SwitchCounts;
use super::{Breakdown, CountedEvent, Error, Method, Row, RowKey, plan};
use crate::event::{Group, SwapGuardPlan};
use crate::kernel::WHY_DETACHED;
use crate::sys::child::Ended;
use crate::sys::system;
use crate::target::{Target, procfs};

type Rows = BTreeMap<RowKey, Row>;

pub struct Counting {
    pub events: Vec<CountedEvent>,
    /// Warnings for the user about the counts' accuracy.
    pub remarks: Vec<String>,
    breakdown: Breakdown,
    row_of_cpu: BTreeMap<u32, RowKey>,
    attached: Attached,
    swap_guard_plan: SwapGuardPlan,
    is_launched: bool,
    accounts: Option<Accounts>,
    /// When `refresh` last read the counters.
    last_refresh: Instant,
}

impl Counting {
    /// `is_read_while_running` says whether the counts will be read while the target's threads are still running.
    pub fn open(
        groups: &[Group],
        target: &Target,
        breakdown: Breakdown,
        is_read_while_running: bool,
    ) -> Result<Self, Error> {
        system::raise_limits()?;
        if breakdown.is_by_task() && target.are_cpus_chosen {
            return Err(Error::ThreadsOnChosenCpus);
        }
        // Plan before the target is turned into a list of tasks, so that `-a` always requires permission to watch the
        // whole machine.
        let events = plan::plan(groups, target, breakdown)?;
        let as_tasks = if breakdown.is_by_task() { target.as_tasks() } else { None };
        let target = as_tasks.as_ref().unwrap_or(target);

        let row_of_cpu = target.cpus.iter().map(|&cpu| (cpu, breakdown.row_of_cpu(cpu))).collect();
        let swap_guard_plan =
            SwapGuardPlan::for_events(events.iter().map(|event| (&event.spec, &event.probed)));
        let attacher = Attacher {
            events: &events,
            target,
            breakdown,
            row_of_cpu: &row_of_cpu,
            swap_guard_plan: &swap_guard_plan,
            is_read_while_running,
            skips_forbidden_threads: as_tasks.is_some(),
        };
        let mut attached = attacher.attach()?;

        let mut remarks: Vec<_> =
            events.iter().filter_map(|event| event.probed.remark_on_cores(&event.spec)).collect();
        remarks.extend(target.warning_about_forbidden_descendants());
        remarks.append(&mut attached.remarks);
        Ok(Self {
            accounts: Accounts::open(&events, target, &row_of_cpu),
            last_refresh: Instant::now(),
            events,
            remarks,
            breakdown,
            row_of_cpu,
            attached,
            swap_guard_plan,
            is_launched: target.is_launched(),
        })
    }

    /// Returns when counting began. A launched command's counters start by themselves, at its exec.
    pub fn start(&self) -> io::Result<Instant> {
        if self.is_launched {
            return Ok(Instant::now());
        }
        if let Some(reader) = &self.attached.side_band {
            let mut side_band = reader.lock();
            side_band.catch_up();
            if let Some(per_thread) = &mut side_band.per_thread {
                per_thread.forget_exited_threads();
            }
        }
        let roots = self.attached.roots.iter().map(|thread| thread.tid);
        self.swap_guard_plan.enable_inherited(roots, || self.set_enabled(true))
    }

    fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        for row in &self.attached.row_counters {
            row.counters.set_enabled(enabled)?;
        }
        match &self.attached.side_band {
            Some(reader) => reader.lock().set_enabled(enabled),
            None => Ok(()),
        }
    }

    /// Call this several times a second between readings.
    pub fn refresh(&mut self) {
        /// Intel keeps each top-down category as an 8-bit fraction of the slots since the last read of the counter.
        /// The rounding error grows with the number of slots, and the driver accumulates it at every context switch.
        /// A read resets the slots, so those counters are read at least this often.
        const LONGEST_UNREAD: Duration = Duration::from_secs(1);
        if let Some(accounts) = &mut self.accounts {
            accounts.refresh();
        }
        if self.last_refresh.elapsed() < LONGEST_UNREAD
            || !self.events.iter().any(|event| event.spec.needs_slots_leader())
        {
            return;
        }
        self.last_refresh = Instant::now();
        for row in &self.attached.row_counters {
            row.counters.read(&self.events);
        }
        if let Some(reader) = &self.attached.side_band
            && let Some(per_thread) = &reader.lock().per_thread
        {
            per_thread.counters.read_all();
        }
    }

    /// The most resident memory that has been seen so far. `None` if it was not read.
    pub fn peak_resident_bytes(&self) -> Option<u64> {
        self.accounts.as_ref()?.peak_resident_bytes
    }

    /// What has been counted since the previous call. With `is_last`, the counters are stopped first. `ended` is how
    /// the launched command ended, once it has.
    pub fn read(&mut self, is_last: bool, ended: Option<Ended>) -> io::Result<Vec<Row>> {
        if is_last {
            self.set_enabled(false)?;
        }
        let mut rows = self.read_row_counters();
        let mut remarks = Vec::new();
        if let Some(reader) = &self.attached.side_band {
            let mut side_band = reader.lock();
            side_band.catch_up();
            self.add_from_side_band(&mut rows, &mut side_band, is_last);
            remarks = self.mark_missing_counts(&mut rows, &mut side_band);
        }
        if let Some(accounts) = &mut self.accounts {
            accounts.fill_in(&mut rows, &self.events, ended);
            remarks.extend(accounts.remark().map(String::from));
        }
        for remark in remarks {
            if !self.remarks.contains(&remark) {
                self.remarks.push(remark);
            }
        }
        Ok(rows.into_values().collect())
    }

    fn read_row_counters(&mut self) -> Rows {
        let mut rows = Rows::new();
        for row in &mut self.attached.row_counters {
            let now = row.counters.read(&self.events);
            let mut counts = Vec::new();
            for (now, last) in now.iter().zip(&row.last) {
                counts.push(now.map(|now| now.since(last.unwrap_or_default())));
            }
            row.last = now;
            let cpus = self.row_of_cpu.values().filter(|key| **key == row.key).count();
            add_row(&mut rows, Row { key: row.key, name: String::new(), cpus, counts });
        }
        rows
    }

    fn add_from_side_band(&self, rows: &mut Rows, side_band: &mut SideBand, is_last: bool) {
        let switches_by_cpu = side_band.switches.take_by_cpu();
        if let Some(per_thread) = &mut side_band.per_thread {
            for row in per_thread.take_rows(self.breakdown, is_last) {
                add_row(rows, row);
            }
            return;
        }
        for row in rows.values_mut() {
            let mut sum = SwitchCounts::default();
            for (cpu, switches) in &switches_by_cpu {
                if self.row_of_cpu.get(cpu) == Some(&row.key) {
                    sum += *switches;
                }
            }
            sum.fill_in_counts(&mut row.counts, &self.events);
        }
    }

    /// Marks incomplete counts as partial or missing. Returns the remarks that say what is missing.
    fn mark_missing_counts(&self, rows: &mut Rows, side_band: &mut SideBand) -> Vec<String> {
        let mut remarks = Vec::new();
        if let Some(program) = side_band.detached.first() {
            // With rows by thread or process, only the detached program's row is partial, and `per_thread` has marked
            // it.
            if !self.breakdown.is_by_task() {
                for count in rows.values_mut().flat_map(|row| &mut row.counts).flatten() {
                    *count = count.as_partial();
                }
            }
            remarks.push(format!("{} was not counted: {WHY_DETACHED}; use sudo pstat -a", program.name));
        }
        side_band.detached.retain(|program| procfs::is_alive(program.tid));

        if std::mem::take(&mut side_band.has_lost_switches) {
            for (count, event) in rows.values_mut().flat_map(|row| row.counts.iter_mut().zip(&self.events)) {
                if event.method != Method::Counter {
                    *count = None;
                }
            }
            remarks.push(
                "switches came too fast to be counted from their records; with sudo, context-switches has a counter".into(),
            );
        }
        if let Some(per_thread) = &side_band.per_thread {
            if per_thread.counters.ran_out_of_descriptors {
                remarks.push(
                    "ulimit -n is too low for so many threads: some have all their counts in the interval in which they exit".into(),
                );
            }
            if let Some(remark) = per_thread.remark(rows.contains_key(&RowKey::Unattributed)) {
                remarks.push(remark.into());
            }
        }
        remarks
    }
}

/// Adds to the row with the same key, if there is one. An event is missing only if it is missing from both.
fn add_row(rows: &mut Rows, row: Row) {
    let Some(total) = rows.get_mut(&row.key) else {
        rows.insert(row.key, row);
        return;
    };
    for (sum, count) in total.counts.iter_mut().zip(row.counts) {
        if let Some(count) = count {
            *sum = Some(count + sum.unwrap_or_default());
        }
    }
}
