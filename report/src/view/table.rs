//! Rows by any mix of keys, with what each cost by itself and with all that it called.

use std::cmp::Ordering;

use foldhash::HashMap;

use super::keys::{NONE, Pick};
use super::tree::{Grower, Visit};
use super::{Error, Key, Measure, Selection, State, Tally, Tree, Value, Weight};
use crate::profile::{LocationId, Profile};

pub const NO_STACK: &str = "[no stack]";

#[derive(Clone, Debug)]
pub struct Row {
    /// One for each key.
    pub values: Vec<Value>,
    /// What the keys picked. Unlike `values`, it tells two threads with one tid apart.
    pub identity: Vec<u64>,
    pub own: Weight,
    /// Of the samples that have it anywhere in their stacks. Recursion counts once.
    pub total: Weight,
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
    /// How many of the keys, from the first, head the sections.
    pub heading_keys: usize,
    pub sections: Vec<Section>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Own,
    Total,
    /// By their own cost, with no look at the callers, which is faster. Totals are then the same as that.
    OwnAlone,
}

/// Drops repeats, and puts a thread's name beside its tid.
pub fn complete_keys(selection: &Selection, wanted: &[Key]) -> Result<Vec<Key>, Error> {
    let profile = selection.profile;
    if let Some(key) = wanted.iter().find(|key| {
        key.needs_data_addresses()
            && !profile.events.iter().any(|event| event.has(precord_format::Field::DataAddress))
    }) {
        return Err(Error::Unanswerable(format!(
            "--sort {} needs data addresses, which were not recorded; record with -d",
            key.name
        )));
    }
    let mut keys = Vec::new();
    for key in wanted {
        if !keys.contains(key) {
            keys.push(*key);
        }
        if *key == Key::TID && !wanted.contains(&Key::COMM) && !keys.contains(&Key::COMM) {
            keys.push(Key::LAST_COMM);
        }
    }
    if keys.is_empty() {
        keys = vec![Key::COMM, Key::DSO, Key::SYM];
        keys.extend(selection.measures.iter().any(|measure| measure.has_off_cpu).then_some(Key::STATE));
    }
    Ok(keys)
}

/// Numbers the distinct values that the keys of frames pick.
struct Labels<'a> {
    profile: &'a Profile,
    picks: Vec<fn(&Profile, LocationId) -> u64>,
    by_location: Vec<u32>,
    ids: HashMap<Vec<u64>, u32>,
    values: Vec<Vec<u64>>,
}

impl<'a> Labels<'a> {
    /// That of a sample without frames, and of every frame if no key is about frames.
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
        let known = &mut self.by_location[location.0 as usize];
        if *known == u32::MAX {
            let values = self.picks.iter().map(|pick| pick(self.profile, location)).collect();
            *known = *self.ids.entry(values).or_insert_with_key(|values| {
                self.values.push(values.clone());
                self.values.len() as u32 - 1
            });
        }
        *known
    }
}

impl Table {
    /// The tally must be by the same keys.
    pub fn new(selection: &Selection, tally: &Tally, measure: &Measure, keys: &[Key], order: Order) -> Self {
        let profile = selection.profile;
        let mut labels = Labels::new(profile, keys);
        let mut grower = Grower::new(selection);
        for entry in tally.entries_of(measure) {
            let top = grower.tree.child(Tree::ROOT, entry.group);
            let is_off_cpu = measure.has_off_cpu && measure.events.last() == Some(&entry.event);
            let stack =
                selection.charged(entry.stack, if is_off_cpu { State::Waiting } else { State::Running });
            let branch = match order {
                _ if labels.picks.is_empty() => top,
                Order::OwnAlone => {
                    selection.innermost(stack).map_or(top, |at| grower.tree.child(top, labels.of(at)))
                }
                Order::Own | Order::Total => grower.follow(top, stack, |_| None, |at| labels.of(at)),
            };
            let branch = if branch == top { grower.tree.child(top, Labels::NOTHING) } else { branch };
            grower.tree.branches[branch].own += entry.weight;
        }
        let tree = grower.tree.finish();

        let mut rows = Vec::new();
        // By label: (how often it is on the path, own, total).
        let mut sums = vec![(0, Weight::default(), Weight::default()); labels.values.len()];
        for top in tree.children(Tree::ROOT) {
            let mut met = Vec::new();
            for visit in tree.walk(top) {
                match visit {
                    Visit::Leave(index) => sums[tree.branches[index].label as usize].0 -= 1,
                    Visit::Enter(index) => {
                        let branch = &tree.branches[index];
                        let (on_path, own, total) = &mut sums[branch.label as usize];
                        met.extend((total.samples == 0).then_some(branch.label as usize));
                        *own += branch.own;
                        *total += if *on_path == 0 { branch.total } else { Weight::default() };
                        *on_path += 1;
                    }
                }
            }
            let group = &tally.groups[tree.branches[top].label as usize];
            rows.extend(met.into_iter().map(|label| {
                let (_, own, total) = std::mem::take(&mut sums[label]);
                row(profile, keys, group, &labels.values[label], own, total)
            }));
        }
        rows.extend(
            tally
                .unsampled_of(measure)
                .zip(1..)
                .map(|((name, weight), number)| unsampled_row(keys, name, weight, number)),
        );
        let heading_keys = heading_keys(keys);
        Self {
            measure: measure.clone(),
            keys: keys.to_vec(),
            heading_keys,
            sections: sections(rows, keys, heading_keys, order),
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.sections.iter().flat_map(|section| &section.rows)
    }
}

fn row(profile: &Profile, keys: &[Key], group: &[u64], label: &[u64], own: Weight, total: Weight) -> Row {
    let (mut group, mut label) = (group.iter(), label.iter());
    let picked = |key: &Key| {
        if let Pick::OfSample(_) = key.pick { group.next() } else { label.next() }.copied().unwrap_or(NONE)
    };
    let identity: Vec<_> = keys.iter().map(picked).collect();
    let show = |(key, &picked): (&Key, &u64)| {
        if *key == Key::SYM && picked == NONE { NO_STACK.into() } else { (key.show)(profile, picked) }
    };
    Row { values: keys.iter().zip(&identity).map(show).collect(), identity, own, total }
}

/// Its name stands in the column of functions, or else in the last. It belongs to no thread.
fn unsampled_row(keys: &[Key], name: &str, weight: Weight, number: u64) -> Row {
    let named = keys.iter().position(|key| *key == Key::SYM).unwrap_or(keys.len() - 1);
    let (mut values, mut identity) = (vec![Value::Empty; keys.len()], vec![NONE - 1; keys.len()]);
    (values[named], identity[named]) = (name.into(), NONE - 1 - number);
    Row { values, identity, own: weight, total: weight }
}

fn heading_keys(keys: &[Key]) -> usize {
    let count = match keys {
        [first, second, ..] if *first == Key::TID && *second == Key::COMM => 2,
        [first, ..] if [Key::TID, Key::PID, Key::TIME].contains(first) => 1,
        _ => 0,
    };
    if count < keys.len() { count } else { 0 }
}

fn sections(mut rows: Vec<Row>, keys: &[Key], heading_keys: usize, order: Order) -> Vec<Section> {
    let is_by_time = keys.first() == Some(&Key::TIME);
    let by_values = |a: &Row, b: &Row| {
        a.values.partial_cmp(&b.values).unwrap_or(Ordering::Equal).then(a.identity.cmp(&b.identity))
    };
    let cost = |row: &Row| match order {
        _ if is_by_time && heading_keys == 0 => Default::default(),
        Order::Own | Order::OwnAlone => (row.own, row.total),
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
