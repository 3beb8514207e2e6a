//! The one pass over the samples. Whatever follows costs by distinct stacks, not by samples.

use std::ops::{AddAssign, Range};

use foldhash::HashMap;
use precord_format::{EventId, Sample, StackId};

use super::coverage::{UnsampledRow, unsampled_rows};
use super::keys::Pick;
use super::{Error, Key, Measure, Selection, State};
use crate::parallel;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weight {
    pub period: u64,
    pub samples: u64,
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.period = self.period.saturating_add(other.period);
        self.samples += other.samples;
    }
}

impl std::iter::Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        let mut sum = Self::default();
        weights.for_each(|weight| sum += weight);
        sum
    }
}

impl Weight {
    pub fn percent_of(self, whole: Self) -> f64 {
        if whole.period == 0 { 0.0 } else { 100.0 * self.period as f64 / whole.period as f64 }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub event: EventId,
    /// An index into `Tally::groups`.
    pub group: u32,
    pub stack: StackId,
    pub weight: Weight,
}

impl Entry {
    fn key(&self) -> (u32, EventId, StackId) {
        (self.group, self.event, self.stack)
    }
}

/// Adds up entries with the same key.
#[derive(Default)]
struct Sums {
    entries: Vec<Entry>,
    /// By stack: its first entry, plus one. Most stacks have no other, and need no hashing.
    first: Vec<u32>,
    others: HashMap<(u32, EventId, StackId), usize>,
}

impl Sums {
    #[inline]
    fn add(&mut self, entry: Entry) {
        let stack = entry.stack.0 as usize;
        if stack >= self.first.len() {
            self.first.resize(stack + 1, 0);
        }
        let index = match self.first[stack].checked_sub(1) {
            None => {
                self.first[stack] = self.entries.len() as u32 + 1;
                self.entries.len()
            }
            Some(first) if self.entries[first as usize].key() == entry.key() => first as usize,
            Some(_) => *self.others.entry(entry.key()).or_insert(self.entries.len()),
        };
        match self.entries.get_mut(index) {
            Some(known) => known.weight += entry.weight,
            None => self.entries.push(entry),
        }
    }
}

#[derive(Clone, Default)]
pub struct Tally {
    /// The values of the keys that belong to samples, in the order in which those were given. Ascending.
    pub groups: Vec<Vec<u64>>,
    /// By group, event and stack.
    pub entries: Vec<Entry>,
    /// By event, before any filter.
    unfiltered: Vec<Weight>,
    /// The time of the last sample, kept or not.
    pub end: u64,
    /// Empty unless the view shows them. They then count in the whole.
    pub unsampled: Vec<UnsampledRow>,
}

impl Tally {
    /// Keys that belong to frames are ignored.
    pub fn of(selection: &Selection, keys: &[Key]) -> Result<Self, Error> {
        /// Fewer are not worth a thread.
        const BLOCKS_A_THREAD: usize = 4;
        let Range { start, end } = selection.blocks;
        let step = (end - start).div_ceil(parallel::thread_count()).max(BLOCKS_A_THREAD);
        let ranges = (start..end).step_by(step).map(|start| start..end.min(start + step)).collect();
        let parts = parallel::map(ranges, |blocks| Self::of_blocks(selection, keys, blocks));
        Ok(Self::merged(parts.into_iter().collect::<Result<_, _>>()?))
    }

    fn of_blocks(selection: &Selection, keys: &[Key], blocks: Range<usize>) -> Result<Self, Error> {
        let picks: Vec<_> = keys
            .iter()
            .filter_map(|key| if let Pick::OfSample(pick) = key.pick { Some(pick) } else { None })
            .collect();
        let events = selection.profile.events.len();
        let mut is_wanted = vec![false; events];
        selection
            .measures
            .iter()
            .flat_map(|measure| &measure.events)
            .for_each(|event| is_wanted[event.0 as usize] = true);

        let mut tally = Self { unfiltered: vec![Weight::default(); events], ..Self::default() };
        let mut groups = HashMap::<Vec<u64>, u32>::default();
        let mut sums = Sums::default();
        // Neighbours are mostly of the same thread, and so of the same group.
        let (mut values, mut group) = (vec![0; picks.len()], None);
        let mut add = |sample: &Sample, period| {
            for (value, pick) in values.iter_mut().zip(&picks) {
                let new = pick(selection, sample);
                group = group.filter(|_| *value == new);
                *value = new;
            }
            let next = groups.len() as u32;
            let group = *group.get_or_insert_with(|| {
                groups.get(&values).copied().unwrap_or_else(|| *groups.entry(values.clone()).or_insert(next))
            });
            sums.add(Entry {
                event: sample.event,
                group,
                stack: sample.stack,
                weight: Weight { period, samples: 1 },
            });
        };
        let is_by_time = keys.contains(&Key::TIME);
        selection.profile.scan(blocks, |samples| {
            for sample in &*samples {
                tally.unfiltered[sample.event.0 as usize] += Weight { period: sample.period, samples: 1 };
                tally.end = tally.end.max(sample.time.0);
                let Some(period) = selection.keeps(sample).filter(|_| is_wanted[sample.event.0 as usize])
                else {
                    continue;
                };
                if is_by_time && State::of(sample) != State::Running {
                    selection.steps_of(sample, period).for_each(|step| add(&step, step.period));
                } else {
                    add(sample, period);
                }
            }
            Ok(())
        })?;
        tally.groups.resize(groups.len(), Vec::new());
        groups.into_iter().for_each(|(values, group)| tally.groups[group as usize] = values);
        tally.entries = sums.entries;
        Ok(tally)
    }

    /// The parts must have the same keys. The result does not depend on how the samples were split.
    pub fn merged(parts: Vec<Self>) -> Self {
        let mut all = Self {
            groups: parts.iter().flat_map(|part| part.groups.iter().cloned()).collect(),
            ..Self::default()
        };
        all.groups.sort_unstable();
        all.groups.dedup();
        for part in parts {
            let groups: Vec<_> = part
                .groups
                .iter()
                .map(|values| all.groups.partition_point(|other| other < values) as u32)
                .collect();
            all.entries.extend(
                part.entries.iter().map(|entry| Entry { group: groups[entry.group as usize], ..*entry }),
            );
            all.unfiltered.resize(part.unfiltered.len().max(all.unfiltered.len()), Weight::default());
            all.unfiltered.iter_mut().zip(part.unfiltered).for_each(|(sum, weight)| *sum += weight);
            all.end = all.end.max(part.end);
        }
        all.entries.sort_unstable_by_key(Entry::key);
        all.entries.dedup_by(|later, earlier| {
            let is_same = later.key() == earlier.key();
            earlier.weight += if is_same { later.weight } else { Weight::default() };
            is_same
        });
        all
    }

    /// The same samples under other groups. Those of a group for which `regroup` gives `None` are left out.
    pub fn regrouped(&self, regroup: impl Fn(&[u64]) -> Option<Vec<u64>>) -> Self {
        let new: Vec<_> = self.groups.iter().map(|group| regroup(group)).collect();
        let mut groups: Vec<_> = new.iter().flatten().cloned().collect();
        groups.sort_unstable();
        groups.dedup();
        let new: Vec<_> = new.iter().map(|values| groups.binary_search(values.as_ref()?).ok()).collect();
        let mut sums = Sums::default();
        for entry in &self.entries {
            if let Some(group) = new[entry.group as usize] {
                sums.add(Entry { group: group as u32, ..*entry });
            }
        }
        let mut entries = sums.entries;
        entries.sort_unstable_by_key(Entry::key);
        Self { groups, entries, ..self.emptied() }
    }

    /// For the views that show the CPU time without samples as rows.
    pub fn with_unsampled(self, selection: &Selection) -> Self {
        Self { unsampled: unsampled_rows(selection, &self), ..self }
    }

    pub fn unsampled_of<'a>(&'a self, measure: &'a Measure) -> impl Iterator<Item = (&'static str, Weight)> {
        let rows = self.unsampled.iter().filter(|row| measure.events == [row.event]);
        rows.map(|row| (row.name, Weight { period: row.period, samples: 0 }))
    }

    /// As if the filters had kept nothing.
    pub fn emptied(&self) -> Self {
        Self { unfiltered: self.unfiltered.clone(), end: self.end, ..Self::default() }
    }

    pub fn entries_of<'a>(&'a self, measure: &'a Measure) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().filter(|entry| measure.events.contains(&entry.event))
    }

    /// What the filters kept.
    pub fn kept(&self, measure: &Measure) -> Weight {
        self.entries_of(measure).map(|entry| entry.weight).sum()
    }

    pub fn whole(&self, measure: &Measure) -> Weight {
        measure.events.iter().map(|event| self.whole_event(*event)).sum()
    }

    /// The index of the first that has samples. perf lists an event for each type of core, whether or not the
    /// program ran there.
    pub fn first_sampled(&self, measures: &[Measure]) -> usize {
        measures.iter().position(|measure| self.whole(measure).samples > 0).unwrap_or(0)
    }

    pub(super) fn whole_event(&self, event: EventId) -> Weight {
        self.unfiltered.get(event.0 as usize).copied().unwrap_or_default()
    }
}
