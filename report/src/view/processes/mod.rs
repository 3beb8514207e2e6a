//! The tree of processes, in order of start time. `critical_chain` finds the processes that determined when the whole
//! tree finished.

mod critical_chain;

use std::cmp::Reverse;

use super::Answer;
use super::threads::{ThreadRow, thread_rows};
use crate::Error;
use crate::profile::{Process, Profile};
use crate::query::{Key, Query, Selection, Tally, Weight};

/// Times are nanoseconds. Costs are of the process's own threads, without its children.
#[derive(Clone)]
pub struct ProcessRow {
    pub process: Process,
    /// The index of the row of its nearest ancestor that passes the filters.
    pub parent: Option<usize>,
    pub depth: usize,
    /// When the process exited. If it did not, when the recording ended.
    pub end: u64,
    /// How long it lived within `--time`.
    pub wall: u64,
    /// One for each of `Selection::measures`.
    pub weights: Vec<Weight>,
    /// Summed over its threads. `None` if the event that measures it was not recorded.
    pub cpu: Option<u64>,
    /// The time that its threads were waiting or preempted. `None` if blocked time was not recorded.
    pub blocked: Option<u64>,
    /// For a process on the critical chain: the part of its lifetime in which none of its children was on the chain.
    /// `None` for other processes.
    pub critical: Option<u64>,
}

#[derive(Default)]
pub struct Processes {
    /// Each row is followed by its descendants. Siblings are in order of start time.
    pub rows: Vec<ProcessRow>,
}

impl Query {
    /// To show a row in a picture or a page, take its text from `Selection::process_label`.
    pub fn processes<'a>(&self, profile: &'a Profile) -> Result<Answer<'a, Processes>, Error> {
        if !profile.has_time() {
            return Err(Error::NoTime);
        }
        let selection = self.select(profile)?;
        let tally = selection.tally(&[Key::TID, Key::STATE])?;
        let processes = Processes::of(&selection, &tally);
        Ok(Answer::new(selection, tally, processes))
    }

    /// As `processes`, for drawing beside the threads. It is empty unless some process has a parent in the recording.
    pub fn process_tree(&self, profile: &Profile) -> Result<Processes, Error> {
        let has_tree = profile.processes().all.iter().any(|process| process.parent.is_some());
        Ok(if has_tree { self.processes(profile)?.view } else { Processes::default() })
    }
}

impl ProcessRow {
    fn new(process: &Process, selection: &Selection, last_sample: u64) -> Self {
        let recording = &selection.profile.recordings[selection.profile[process.thread].recording];
        let end = process.end.or(recording.duration()).unwrap_or(last_sample).max(process.start);
        let window = selection.filter.time.clone().unwrap_or(0..u64::MAX);
        Self {
            process: process.clone(),
            parent: None,
            depth: 0,
            end,
            wall: end.min(window.end).saturating_sub(process.start.max(window.start)),
            weights: vec![Weight::default(); selection.measures.len()],
            cpu: Some(0),
            blocked: Some(0),
            critical: None,
        }
    }

    fn add(&mut self, thread: &ThreadRow) {
        let sum = |one: Option<u64>, other: Option<u64>| Some(one?.saturating_add(other?));
        self.cpu = sum(self.cpu, thread.running);
        self.blocked = sum(self.blocked, sum(thread.waiting, thread.preempted));
        for (sum, weight) in self.weights.iter_mut().zip(&thread.weights) {
            *sum += *weight;
        }
    }
}

impl Processes {
    fn of(selection: &Selection, tally: &Tally) -> Self {
        let table = selection.profile.processes();
        // Indexed like `table.all`. Processes that the filters leave out have no row.
        let mut rows: Vec<Option<ProcessRow>> = vec![None; table.all.len()];
        for thread in thread_rows(selection, tally, false) {
            let index = table.index_of(thread.members[0]);
            rows[index]
                .get_or_insert_with(|| ProcessRow::new(&table.all[index], selection, tally.end))
                .add(&thread);
        }
        let mut children = vec![Vec::new(); table.all.len()];
        let mut roots = Vec::new();
        for (index, process) in table.all.iter().enumerate() {
            match process.parent {
                Some(parent) => children[parent].push(index),
                None => roots.push(index),
            }
        }
        let cpu_of = |index: usize| rows[index].as_ref()?.cpu;
        let chain = critical_chain::find(selection.profile, &roots, &children, cpu_of);
        for link in chain {
            if let Some(row) = &mut rows[link.process] {
                row.critical = Some(link.own_time);
            }
        }
        Self::in_tree_order(rows, &roots, &children)
    }

    fn in_tree_order(
        mut by_process: Vec<Option<ProcessRow>>,
        roots: &[usize],
        children: &[Vec<usize>],
    ) -> Self {
        let mut rows = Vec::<ProcessRow>::new();
        // Each process that is still to come, with the row of its nearest ancestor.
        let mut pending: Vec<(usize, Option<usize>)> = roots.iter().rev().map(|root| (*root, None)).collect();
        while let Some((process, mut parent)) = pending.pop() {
            if let Some(row) = by_process[process].take() {
                let depth = parent.map_or(0, |parent| rows[parent].depth + 1);
                rows.push(ProcessRow { parent, depth, ..row });
                parent = Some(rows.len() - 1);
            }
            pending.extend(children[process].iter().rev().map(|child| (*child, parent)));
        }
        Self { rows }
    }

    /// At most `limit` rows, in the tree's order: the longest-lived and busiest, each with its ancestors.
    pub fn most_significant_rows(&self, limit: usize) -> Vec<&ProcessRow> {
        /// A process on the critical chain counts as if it had lived this many times as long.
        const CRITICAL_WEIGHT: u64 = 10;
        let mut ranked: Vec<_> = (0..self.rows.len()).collect();
        ranked.sort_by_key(|index| {
            let row = &self.rows[*index];
            let weight = if row.critical.is_some() { CRITICAL_WEIGHT } else { 1 };
            Reverse((
                row.wall.saturating_mul(weight).saturating_add(row.cpu.unwrap_or(0)),
                row.weights.first().copied(),
            ))
        });
        let mut is_chosen = vec![false; self.rows.len()];
        let mut room = limit;
        for index in ranked {
            let lineage = std::iter::successors(Some(index), |index| self.rows[*index].parent);
            let missing: Vec<_> = lineage.take_while(|index| !is_chosen[*index]).collect();
            for index in missing.into_iter().rev().take(room) {
                is_chosen[index] = true;
                room -= 1;
            }
            if room == 0 {
                break;
            }
        }
        self.rows.iter().zip(is_chosen).filter(|(_, is_chosen)| *is_chosen).map(|(row, _)| row).collect()
    }

    /// The processes on the critical chain, in descending order of `ProcessRow::critical`.
    pub fn critical_by_own_time(&self) -> Vec<&ProcessRow> {
        let mut rows: Vec<_> = self.rows.iter().filter(|row| row.critical.is_some()).collect();
        rows.sort_by_key(|row| Reverse(row.critical));
        rows
    }
}
