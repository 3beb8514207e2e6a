//! Adds up the samples in one pass. The work after that grows with the number of distinct stacks, not of samples.

use std::ops::Range;

use foldhash::HashMap;
use precord_format::{EventId, Sample, StackId};

use super::group::Grouper;
use super::keys::Pick;
use super::unsampled::{UnsampledRow, unsampled_rows};
use super::{Group, HeapSums, Key, Measure, Selection, State, Weight};
use crate::{Error, parallel};

const SAMPLES_PER_PREFETCH: usize = 64;

/// The samples that have one event, group and stack.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub event: EventId,
    /// The group's number. `Tally::group` gives the values of its keys.
    pub group: u32,
    pub stack: StackId,
    pub weight: Weight,
}

impl Entry {
    fn identity(&self) -> (u32, EventId, StackId) {
        (self.group, self.event, self.stack)
    }

    /// In the order of `identity`, but compared without branches.
    fn sort_key(&self) -> u128 {
        u128::from(self.group) << 64 | u128::from(self.event.0) << 32 | u128::from(self.stack.0)
    }
}

/// Adds up entries with the same identity.
#[derive(Default)]
struct Sums {
    entries: Vec<Entry>,
    /// For each `StackId`, the index of its first entry plus one, or 0 for none. Most stacks have only one entry, and
    /// need no hashing.
    first: Vec<u32>,
    /// The indexes of the entries that are not the first of their stack.
    others: HashMap<(u32, EventId, StackId), usize>,
}

impl Sums {
    /// Brings the entries of the next samples into the cache together, so that `add` does not wait for each in turn.
    fn prefetch(&self, samples: &[Sample]) {
        let indexes =
            samples.iter().filter_map(|sample| self.first.get(sample.stack.0 as usize)?.checked_sub(1));
        std::hint::black_box(indexes.fold(0, |all, index| all | self.entries[index as usize].group));
    }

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
            Some(first) if self.entries[first as usize].identity() == entry.identity() => first as usize,
            Some(_) => *self.others.entry(entry.identity()).or_insert(self.entries.len()),
        };
        match self.entries.get_mut(index) {
            Some(existing) => existing.weight += entry.weight,
            None => self.entries.push(entry),
        }
    }
}

fn keys_of_samples(keys: &[Key]) -> Vec<Key> {
    keys.iter().filter(|key| matches!(key.pick, Pick::OfSample(_))).copied().collect()
}

/// The selected samples, added up by event, group and stack.
#[derive(Clone, Default)]
pub struct Tally {
    /// Only the keys that pick from samples. Keys that pick from frames are applied to the stacks later.
    keys: Vec<Key>,
    /// For each group, what each of `keys` picked. Sorted in ascending order.
    groups: Vec<Vec<u64>>,
    /// Sorted by group, event and stack.
    pub entries: Vec<Entry>,
    /// The weight of all samples before any filter, indexed by `EventId`.
    unfiltered: Vec<Weight>,
    /// Like `unfiltered`.
    heap_sums: Vec<HeapSums>,
    /// The time of the last sample, kept or not.
    pub end: u64,
    /// Rows for the CPU time without samples, set by `with_unsampled`. They count in the total that shares are based
    /// on.
    unsampled: Vec<UnsampledRow>,
}

impl Tally {
    /// Keys that pick from frames are ignored.
    pub(crate) fn of(selection: &Selection, keys: &[Key]) -> Result<Self, Error> {
        /// Fewer blocks are not worth starting a thread for.
        const MIN_BLOCKS_PER_THREAD: usize = 4;
        let Range { start, end } = selection.blocks;
        let step = (end - start).div_ceil(parallel::thread_count()).max(MIN_BLOCKS_PER_THREAD);
        let ranges = (start..end).step_by(step).map(|start| start..end.min(start + step)).collect();
        let parts = parallel::map(ranges, |blocks| Self::of_blocks(selection, keys, blocks));
        Ok(Self::merged(parts.into_iter().collect::<Result<_, _>>()?))
    }

    /// The result is not sorted yet.
    fn of_blocks(selection: &Selection, keys: &[Key], blocks: Range<usize>) -> Result<Self, Error> {
        let events = selection.profile.events.len();
        let mut is_wanted = vec![false; events];
        for event in selection.measures.iter().flat_map(Measure::events) {
            is_wanted[event.0 as usize] = true;
        }
        let is_by_time = keys.contains(&Key::TIME);
        let mut unfiltered = vec![Weight::default(); events];
        let has_heap = selection.profile.has_heap();
        let mut heap_sums = vec![HeapSums::default(); events];
        let mut end = 0;
        let mut grouper = Grouper::new(selection, keys);
        let mut sums = Sums::default();
        let mut add = |sums: &mut Sums, sample: &Sample, period| {
            let group = grouper.number_of(sample);
            sums.add(Entry {
                event: sample.event,
                group,
                stack: sample.stack,
                weight: Weight { period, samples: 1 },
            });
        };
        selection.scan(blocks, |samples| {
            if has_heap {
                for sample in &*samples {
                    heap_sums[sample.event.0 as usize] += HeapSums::of(sample);
                }
            }
            for (index, sample) in samples.iter().enumerate() {
                if index % SAMPLES_PER_PREFETCH == 0 {
                    sums.prefetch(&samples[index..samples.len().min(index + SAMPLES_PER_PREFETCH)]);
                }
                unfiltered[sample.event.0 as usize] += Weight { period: sample.period, samples: 1 };
                end = end.max(sample.time.0);
                if !is_wanted[sample.event.0 as usize] {
                    continue;
                }
                let Some(period) = selection.kept_period(sample) else { continue };
                if is_by_time && State::of(sample) != State::Running {
                    for step in selection.split_by_interval(sample, period) {
                        add(&mut sums, &step, step.period);
                    }
                } else {
                    add(&mut sums, sample, period);
                }
            }
            Ok(())
        })?;
        if selection.measures.iter().any(|measure| measure.is_simulated) {
            // A simulation sees every event, as sampling with a period of 1 would.
            for weight in sums.entries.iter_mut().map(|entry| &mut entry.weight).chain(&mut unfiltered) {
                weight.samples = weight.period;
            }
        }
        Ok(Self {
            keys: keys_of_samples(keys),
            groups: grouper.into_groups(),
            entries: sums.entries,
            unfiltered,
            heap_sums,
            end,
            unsampled: Vec::new(),
        })
    }

    /// The parts that have samples must have the same keys. The result does not depend on how the samples were split.
    pub fn merged(parts: Vec<Self>) -> Self {
        let mut all = Self {
            groups: parts.iter().flat_map(|part| part.groups.iter().cloned()).collect(),
            ..Self::default()
        };
        all.groups.sort_unstable();
        all.groups.dedup();
        for mut part in parts {
            if !part.groups.is_empty() {
                all.keys = part.keys;
            }
            let groups: Vec<_> = part
                .groups
                .iter()
                .map(|values| all.groups.partition_point(|other| other < values) as u32)
                .collect();
            for entry in &mut part.entries {
                entry.group = groups[entry.group as usize];
            }
            // There can be millions of entries, so the first part's are not copied.
            if all.entries.is_empty() {
                all.entries = part.entries;
            } else {
                all.entries.extend(part.entries);
            }
            all.unfiltered.resize(part.unfiltered.len().max(all.unfiltered.len()), Weight::default());
            for (sum, weight) in all.unfiltered.iter_mut().zip(part.unfiltered) {
                *sum += weight;
            }
            all.heap_sums.resize(all.unfiltered.len(), HeapSums::default());
            for (sum, of_part) in all.heap_sums.iter_mut().zip(part.heap_sums) {
                *sum += of_part;
            }
            all.end = all.end.max(part.end);
        }
        all.entries.sort_unstable_by_key(Entry::sort_key);
        all.entries.dedup_by(|later, earlier| {
            let is_same = later.identity() == earlier.identity();
            if is_same {
                earlier.weight += later.weight;
            }
            is_same
        });
        all
    }

    /// A tally of the groups that pass `is_kept`, grouped again by `keys`, which must be a subset of this tally's keys.
    pub fn regrouped(&self, keys: &[Key], is_kept: impl Fn(Group) -> bool) -> Self {
        let keys = keys_of_samples(keys);
        let regroup =
            |group: Group| is_kept(group).then(|| keys.iter().map(|key| group.picked(key)).collect());
        let new: Vec<Option<Vec<u64>>> = self.groups().map(regroup).collect();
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
        entries.sort_unstable_by_key(Entry::sort_key);
        Self { keys, groups, entries, ..self.emptied() }
    }

    pub fn group(&self, number: u32) -> Group<'_> {
        Group { keys: &self.keys, picked: &self.groups[number as usize] }
    }

    pub fn groups(&self) -> impl ExactSizeIterator<Item = Group<'_>> {
        self.groups.iter().map(|picked| Group { keys: &self.keys, picked })
    }

    /// For each entry, the sum of `value` over its samples, which are read again. `value` is given each sample and its
    /// kept period. The tally must have been made from `selection`.
    pub(crate) fn sum_by_entry(
        &self,
        selection: &Selection,
        value: impl Fn(&Sample, u64) -> f64,
    ) -> Result<Vec<f64>, Error> {
        let mut buffer = Vec::new();
        let mut sums = vec![0.0; self.entries.len()];
        selection.scan(selection.blocks.clone(), |samples| {
            for sample in &*samples {
                if let Some(period) = selection.kept_period(sample)
                    && let Some(index) = self.entry_of(selection, sample, &mut buffer)
                {
                    sums[index] += value(sample, period);
                }
            }
            Ok(())
        })?;
        Ok(sums)
    }

    /// The index of the entry that a sample went into. `picked` is only a buffer, so that no call allocates.
    fn entry_of(&self, selection: &Selection, sample: &Sample, picked: &mut Vec<u64>) -> Option<usize> {
        picked.clear();
        for key in &self.keys {
            if let Pick::OfSample(pick) = key.pick {
                picked.push(pick(selection, sample));
            }
        }
        let group = self.groups.binary_search(picked).ok()? as u32;
        self.entries.binary_search_by_key(&(group, sample.event, sample.stack), Entry::identity).ok()
    }

    /// For the views that show the CPU time without samples as rows.
    pub fn with_unsampled(self, selection: &Selection) -> Self {
        Self { unsampled: unsampled_rows(selection, &self), ..self }
    }

    pub fn unsampled_of<'a>(&'a self, measure: &'a Measure) -> impl Iterator<Item = (&'static str, Weight)> {
        let rows =
            self.unsampled.iter().filter(|row| measure.event == row.event && !measure.has_blocked_time());
        rows.map(|row| (row.name, Weight { period: row.period, samples: 0 }))
    }

    pub fn unsampled_weight(&self, measure: &Measure) -> Weight {
        self.unsampled_of(measure).map(|(_, weight)| weight).sum()
    }

    /// A copy without entries, as if no sample had passed the filters.
    pub fn emptied(&self) -> Self {
        Self {
            unfiltered: self.unfiltered.clone(),
            heap_sums: self.heap_sums.clone(),
            end: self.end,
            ..Self::default()
        }
    }

    pub fn entries_of<'a>(&'a self, measure: &'a Measure) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().filter(|entry| measure.includes(entry.event))
    }

    /// The weight of the measure's samples that passed the filters.
    pub fn kept(&self, measure: &Measure) -> Weight {
        self.entries_of(measure).map(|entry| entry.weight).sum()
    }

    /// The weight of all the measure's samples, before any filter.
    pub fn unfiltered_weight(&self, measure: &Measure) -> Weight {
        measure.events().map(|event| self.unfiltered_event_weight(event)).sum()
    }

    pub fn unfiltered_heap_sums(&self, measure: &Measure) -> HeapSums {
        self.heap_sums.get(measure.event.0 as usize).copied().unwrap_or_default()
    }

    /// The index of the first measure that has samples. perf lists an event for each type of core, whether or not the
    /// program ran there.
    pub fn index_of_first_sampled(&self, measures: &[Measure]) -> usize {
        measures.iter().position(|measure| self.unfiltered_weight(measure).samples > 0).unwrap_or(0)
    }

    pub(crate) fn unfiltered_event_weight(&self, event: EventId) -> Weight {
        self.unfiltered.get(event.0 as usize).copied().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use precord_format::TaskId;

    use super::*;

    #[test]
    fn groups_are_read_and_regrouped_by_key_in_any_order() {
        let entry = |group, period| Entry {
            event: EventId(0),
            group,
            stack: StackId(0),
            weight: Weight { period, samples: 1 },
        };
        let tally = Tally {
            keys: vec![Key::TIME, Key::TID],
            groups: vec![vec![100, 7], vec![100, 8], vec![200, 7]],
            entries: vec![entry(0, 1), entry(1, 2), entry(2, 4)],
            ..Tally::default()
        };
        let swapped = tally.regrouped(&[Key::TID, Key::SYM, Key::TIME], |group| group.thread() == TaskId(7));
        assert_eq!(swapped.groups().map(Group::time).collect::<Vec<_>>(), [100, 200]);

        let by_thread = Tally::merged(vec![tally.regrouped(&[Key::TID], |_| true), Tally::default()]);
        let sums: Vec<_> = by_thread
            .entries
            .iter()
            .map(|entry| (by_thread.group(entry.group).thread(), entry.weight.period))
            .collect();
        assert_eq!(sums, [(TaskId(7), 5), (TaskId(8), 2)]);
    }
}
