//! Tables grouped by any combination of keys. Each row has its own ("self") cost and its total, with callees.

use std::cmp::Ordering;

use foldhash::HashMap;

use super::heap::RowOfHeap;
use super::tree::{TreeBuilder, Visit};
use super::{Answer, Tree};
use crate::Error;
use crate::profile::{LocationId, Profile};
use crate::query::keys::{NONE, Pick};
use crate::query::{Group, Key, Measure, Order, Query, Selection, Tally, Value, Weight};

#[derive(Clone, Debug)]
pub struct Row {
    /// One for each of the table's keys, in their order.
    pub values: Vec<Value>,
    /// The raw number that each key picked. Unlike `values`, it distinguishes two threads with the same tid.
    pub identity: Vec<u64>,
    pub own: Weight,
    /// The weight of the samples that match the row in any frame of their stacks. Recursion counts once.
    pub total: Weight,
    /// The part of `own` that idle threads spent waiting, in nanoseconds.
    pub idle: u64,
    pub heap: Option<RowOfHeap>,
}

/// The rows that share their first key, or all rows if the table is not grouped.
#[derive(Clone, Debug)]
pub struct Section {
    pub subtotal: Weight,
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug)]
pub struct Table {
    pub measure: Measure,
    pub keys: Vec<Key>,
    /// How many of the leading keys are shown in the sections' headings. It is 0 if the table is not grouped.
    pub heading_keys: usize,
    pub sections: Vec<Section>,
}

/// One table for each measure.
pub struct Tables {
    pub keys: Vec<Key>,
    pub order: Order,
    pub by_measure: Vec<Table>,
    /// Whether the rows of the heap's events have their `Row::heap`.
    pub has_heap_sums: bool,
}

impl Query {
    pub fn tables<'a>(&self, profile: &'a Profile) -> Result<Answer<'a, Tables>, Error> {
        let selection = self.select(profile)?;
        let keys = complete_keys(&selection, &self.keys)?;
        let mut tally = selection.tally(&keys)?;
        // Unsampled CPU time has no timestamps, so a table by time gets no rows for it.
        if !keys.contains(&Key::TIME) {
            tally = tally.with_unsampled(&selection);
        }
        let mut tables = Tables::new(&selection, &tally, keys, self.order);
        tables.add_heap_sums(&selection, &tally)?;
        Ok(Answer::new(selection, tally, tables))
    }
}

impl Tables {
    pub(super) fn new(selection: &Selection, tally: &Tally, keys: Vec<Key>, order: Order) -> Self {
        let by_measure = selection
            .measures
            .iter()
            .map(|measure| Table::new(selection, tally, measure, &keys, order))
            .collect();
        Self { keys, order, by_measure, has_heap_sums: false }
    }
}

impl Row {
    /// The cost that `order` sorts by.
    pub fn cost(&self, order: Order) -> Weight {
        if order == Order::Total { self.total } else { self.own }
    }
}

/// Refuses a key whose field no event has.
fn check_fields(profile: &Profile, keys: &[Key]) -> Result<(), Error> {
    for key in keys {
        if let Some(need) = key.needs
            && !profile.events.iter().any(|event| event.has(need.field))
        {
            return Err(Error::FieldNotRecorded { key: key.name, field: need.name, option: need.option });
        }
    }
    Ok(())
}

/// Removes duplicate keys and adds each key's `label` key. Returns the default keys if `wanted` is empty.
pub(super) fn complete_keys(selection: &Selection, wanted: &[Key]) -> Result<Vec<Key>, Error> {
    check_fields(selection.profile, wanted)?;
    let mut keys = Vec::new();
    for key in wanted {
        if !keys.contains(key) {
            keys.push(*key);
        }
        if let Some(label) = key.label
            && !wanted.contains(label)
            && !keys.contains(label)
        {
            keys.push(*label);
        }
    }
    if keys.is_empty() {
        keys = vec![Key::COMM, Key::DSO, Key::SYM];
        if selection.measures.iter().any(Measure::has_blocked_time) {
            keys.extend([Key::STATE, Key::REASON]);
        }
    }
    Ok(keys)
}

/// Assigns a number, the label, to each distinct combination of values that the `Pick::OfFrame` keys give.
struct Labels<'a> {
    profile: &'a Profile,
    picks: Vec<fn(&Profile, LocationId) -> u64>,
    /// Each location's label, or `u32::MAX` if it has not been computed yet.
    by_location: Vec<u32>,
    ids: HashMap<Vec<u64>, u32>,
    /// The values that `picks` gave, indexed by label.
    values: Vec<Vec<u64>>,
}

impl<'a> Labels<'a> {
    /// The label of a sample without frames, and of every frame if no key is about frames.
    const NOTHING: u32 = 0;

    fn new(profile: &'a Profile, keys: &[Key]) -> Self {
        let picks: Vec<_> = keys
            .iter()
            .filter_map(|key| if let Pick::OfFrame(pick) = key.pick { Some(pick) } else { None })
            .collect();
        let nothing = vec![NONE; picks.len()];
        let ids = [(nothing.clone(), Self::NOTHING)].into_iter().collect();
        Self {
            profile,
            picks,
            by_location: vec![u32::MAX; profile.locations.len()],
            ids,
            values: vec![nothing],
        }
    }

    fn of(&mut self, location: LocationId) -> u32 {
        let cached_label = &mut self.by_location[location.0 as usize];
        if *cached_label == u32::MAX {
            let values = self.picks.iter().map(|pick| pick(self.profile, location)).collect();
            *cached_label = *self.ids.entry(values).or_insert_with_key(|values| {
                self.values.push(values.clone());
                self.values.len() as u32 - 1
            });
        }
        *cached_label
    }
}

impl Table {
    /// The tally must be grouped by exactly these keys.
    pub(super) fn new(
        selection: &Selection,
        tally: &Tally,
        measure: &Measure,
        keys: &[Key],
        order: Order,
    ) -> Self {
        let mut labels = Labels::new(selection.profile, keys);
        let tree = build_tree(selection, tally, measure, &mut labels, order);
        let mut rows = Vec::new();
        let mut sums = vec![LabelSum::default(); labels.values.len()];
        let idle = idle_time(selection, tally, measure, &mut labels);
        for top in tree.children(Tree::ROOT) {
            let number = tree.branches[top].label;
            for label in add_up(&tree, top, &mut sums) {
                let sum = std::mem::take(&mut sums[label]);
                let row = row(selection.profile, keys, tally.group(number), &labels.values[label], sum);
                rows.push(Row { idle: idle.get(&(number, label as u32)).copied().unwrap_or(0), ..row });
            }
        }
        for (number, (name, weight)) in (1..).zip(tally.unsampled_of(measure)) {
            rows.push(unsampled_row(keys, name, weight, number));
        }
        let heading_keys = heading_keys(keys);
        let sections = sections(rows, keys, heading_keys, order, selection.profile.duration());
        Self { measure: measure.clone(), keys: keys.to_vec(), heading_keys, sections }
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.sections.iter().flat_map(|section| &section.rows)
    }

    /// `None` if `key` is not one of the table's keys.
    pub fn value<'a>(&self, row: &'a Row, key: &Key) -> Option<&'a Value> {
        row.values.get(self.keys.iter().position(|own| own == key)?)
    }
}

/// The root has a child for each of the tally's groups, labelled with its number. Below that are the group's stacks.
fn build_tree(
    selection: &Selection,
    tally: &Tally,
    measure: &Measure,
    labels: &mut Labels,
    order: Order,
) -> Tree {
    /// A library call whose self cost `--my-code` charges to its caller.
    struct LibraryCall {
        branch: usize,
        /// The branch of the user's function. The mark of a join can lie between the two.
        caller: usize,
        weight: Weight,
    }
    let mut library_calls = Vec::new();
    let mut builder = TreeBuilder::new(selection);
    for entry in tally.entries_of(measure) {
        let top = builder.tree.child(Tree::ROOT, entry.group);
        let stack = selection.charged_stack_of(entry);
        let mut branch = if labels.picks.is_empty() {
            top
        } else if order == Order::OwnAlone {
            selection.innermost(stack).map_or(top, |at| builder.tree.child(top, labels.of(at)))
        } else {
            let branch = builder.add_stack(top, selection.shown(stack), |at| labels.of(at));
            if selection.shown(stack) != selection.charged(stack) {
                let caller = builder.add_stack(top, selection.charged(stack), |at| labels.of(at));
                library_calls.push(LibraryCall { branch, caller, weight: entry.weight });
            }
            branch
        };
        if branch == top {
            branch = builder.tree.child(top, Labels::NOTHING);
        }
        builder.tree.branches[branch].own += entry.weight;
    }
    // The totals are computed before the self costs move to the callers, so that a library call keeps its total.
    let mut tree = builder.tree.finish();
    for LibraryCall { branch, caller, weight } in library_calls {
        tree.branches[branch].own -= weight;
        tree.branches[caller].own += weight;
    }
    tree
}

/// The nanoseconds that idle threads waited, keyed by group number and label.
fn idle_time(
    selection: &Selection,
    tally: &Tally,
    measure: &Measure,
    labels: &mut Labels,
) -> HashMap<(u32, u32), u64> {
    let mut sums = HashMap::<_, u64>::default();
    let Some(blocked_time) = measure.blocked_time else { return sums };
    for entry in tally.entries_of(measure) {
        if entry.event == blocked_time && selection.profile.is_idle_wait(entry.stack) {
            let innermost = selection.innermost(selection.charged_stack_of(entry));
            let sum =
                sums.entry((entry.group, innermost.map_or(Labels::NOTHING, |at| labels.of(at)))).or_default();
            *sum = sum.saturating_add(entry.weight.period);
        }
    }
    sums
}

/// The own cost that rows are sorted by. Any number of threads can idle without delaying any work, so idle time counts
/// for little. It still counts, because a thread that looks idle may be waiting for a slow server.
fn cost_with_idle_discounted(row: &Row, duration: Option<u64>) -> u64 {
    const IDLE_DISCOUNT: u64 = 20;
    row.own.period.saturating_sub(row.idle) + row.idle.min(duration.unwrap_or(u64::MAX)) / IDLE_DISCOUNT
}

#[derive(Clone, Copy, Default)]
struct LabelSum {
    own: Weight,
    total: Weight,
    /// How many times the label is on the path that is being walked. Only the outermost occurrence counts in the total.
    on_path: u32,
}

/// Adds the branches below `top` to the sums of their labels, and returns the labels that it met.
fn add_up(tree: &Tree, top: usize, sums: &mut [LabelSum]) -> Vec<usize> {
    let mut met = Vec::new();
    for visit in tree.walk(top) {
        match visit {
            Visit::Enter(index) => {
                let branch = &tree.branches[index];
                let sum = &mut sums[branch.label as usize];
                if sum.total.samples == 0 {
                    met.push(branch.label as usize);
                }
                sum.own += branch.own;
                if sum.on_path == 0 {
                    sum.total += branch.total;
                }
                sum.on_path += 1;
            }
            Visit::Leave(index) => sums[tree.branches[index].label as usize].on_path -= 1,
        }
    }
    met
}

/// `of_frame` holds the values of the `Pick::OfFrame` keys, in the order of `keys`.
fn row(profile: &Profile, keys: &[Key], group: Group, of_frame: &[u64], sum: LabelSum) -> Row {
    let mut of_frame = of_frame.iter().copied();
    let picked = |key: &Key| match key.pick {
        Pick::OfSample(_) => group.picked(key),
        Pick::OfFrame(_) => of_frame.next().unwrap_or(NONE),
    };
    let identity: Vec<_> = keys.iter().map(picked).collect();
    let values = keys.iter().zip(&identity).map(|(key, picked)| (key.show)(profile, *picked)).collect();
    Row { values, identity, own: sum.own, total: sum.total, idle: 0, heap: None }
}

/// A row for CPU time without samples. `name` goes in the function column, or in the last column if there is none.
/// The other cells are empty. `number` counts these rows from 1.
fn unsampled_row(keys: &[Key], name: &str, weight: Weight, number: u64) -> Row {
    let last = keys.iter().rposition(|key| !key.is_only_for_people);
    let named = keys.iter().position(|key| *key == Key::SYM).or(last).unwrap_or(0);
    let mut values = vec![Value::Empty; keys.len()];
    values[named] = name.into();
    // The identity must differ from every other row's, and no key picks the numbers just below `NONE`.
    let mut identity = vec![NONE - 1; keys.len()];
    identity[named] -= number;
    Row { values, identity, own: weight, total: weight, idle: 0, heap: None }
}

/// How many leading keys go in the section headings: the first key if it has a `section`, and its `label` key if that
/// comes next. Returns 0 if that would leave no key for the rows.
fn heading_keys(keys: &[Key]) -> usize {
    let count = match keys {
        [first, second, ..] if first.section.is_some() && first.label == Some(second) => 2,
        [first, ..] if first.section.is_some() => 1,
        _ => 0,
    };
    if count < keys.len() { count } else { 0 }
}

fn sections(
    mut rows: Vec<Row>,
    keys: &[Key],
    heading_keys: usize,
    order: Order,
    duration: Option<u64>,
) -> Vec<Section> {
    let is_by_time = keys.first() == Some(&Key::TIME);
    let by_values = |a: &Row, b: &Row| {
        a.values.partial_cmp(&b.values).unwrap_or(Ordering::Equal).then(a.identity.cmp(&b.identity))
    };
    let cost = |row: &Row| match order {
        _ if is_by_time && heading_keys == 0 => Default::default(),
        Order::Own | Order::OwnAlone => {
            (Weight { period: cost_with_idle_discounted(row, duration), ..row.own }, row.total)
        }
        Order::Total => (row.total, row.own),
    };
    rows.sort_unstable_by(|a, b| {
        let by_heading = a.identity[..heading_keys].cmp(&b.identity[..heading_keys]);
        by_heading.then(cost(b).cmp(&cost(a))).then_with(|| by_values(a, b))
    });
    let mut sections = Vec::<Section>::new();
    for row in rows {
        match sections
            .last_mut()
            .filter(|last| last.rows[0].identity[..heading_keys] == row.identity[..heading_keys])
        {
            Some(section) => {
                section.subtotal += row.own;
                section.rows.push(row);
            }
            None => sections.push(Section { subtotal: row.own, rows: vec![row] }),
        }
    }
    if !is_by_time {
        sections.sort_by_key(|section| std::cmp::Reverse(section.subtotal));
    }
    sections
}
