//! A group is the samples that have the same value for each of a tally's keys, such as one thread's samples in one
//! second.

use foldhash::HashMap;
use precord_format::{Sample, TaskId, WaitReason};

use super::keys::{NONE, Pick};
use super::{Key, Selection, State};
use crate::profile::TextId;

/// The values that a tally's keys have for one group. Asking for a key that the tally is not grouped by panics.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub(super) keys: &'a [Key],
    pub(super) picked: &'a [u64],
}

impl Group<'_> {
    /// The number that the key's `pick` function returned for this group's samples.
    pub fn picked(self, key: &Key) -> u64 {
        match self.keys.iter().position(|own| own == key) {
            Some(index) => self.picked[index],
            None => panic!("the tally is by {:?}, and not by {key:?}", self.keys),
        }
    }

    pub fn thread(self) -> TaskId {
        TaskId(self.picked(&Key::TID) as u32)
    }

    pub fn comm(self) -> TextId {
        TextId(self.picked(&Key::COMM) as u32)
    }

    pub fn state(self) -> State {
        State::picked(self.picked(&Key::STATE))
    }

    /// `None` for time on a CPU.
    pub fn reason(self) -> Option<WaitReason> {
        Some(self.picked(&Key::REASON)).filter(|code| *code != NONE).map(WaitReason::from_code)
    }

    /// The start of the group's time interval, in nanoseconds.
    pub fn time(self) -> u64 {
        self.picked(&Key::TIME)
    }

    /// An index into the profile's recordings.
    pub fn recording(self) -> usize {
        self.picked(&Key::FILE) as usize
    }
}

/// Gives each distinct combination of picked values a number.
pub struct Grouper<'a> {
    selection: &'a Selection<'a>,
    picks: Vec<fn(&Selection, &Sample) -> u64>,
    numbers: HashMap<Vec<u64>, u32>,
    /// The previous sample's values and group number. Consecutive samples are mostly in the same group, and then need
    /// no hashing.
    picked: Vec<u64>,
    number: Option<u32>,
}

impl<'a> Grouper<'a> {
    pub fn new(selection: &'a Selection<'a>, keys: &[Key]) -> Self {
        let mut picks = Vec::new();
        for key in keys {
            if let Pick::OfSample(pick) = key.pick {
                picks.push(pick);
            }
        }
        Self { selection, picked: vec![0; picks.len()], picks, numbers: HashMap::default(), number: None }
    }

    #[inline]
    pub fn number_of(&mut self, sample: &Sample) -> u32 {
        for (picked, pick) in self.picked.iter_mut().zip(&self.picks) {
            let new = pick(self.selection, sample);
            if *picked != new {
                *picked = new;
                self.number = None;
            }
        }
        let group = self.number.or_else(|| self.numbers.get(&self.picked).copied()).unwrap_or_else(|| {
            let next = self.numbers.len() as u32;
            self.numbers.insert(self.picked.clone(), next);
            next
        });
        self.number = Some(group);
        group
    }

    /// Each group's picked values, indexed by the group's number.
    pub fn into_groups(self) -> Vec<Vec<u64>> {
        let mut groups = vec![Vec::new(); self.numbers.len()];
        for (picked, number) in self.numbers {
            groups[number as usize] = picked;
        }
        groups
    }
}
