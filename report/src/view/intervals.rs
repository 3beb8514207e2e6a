//! A table for each interval of a growing recording, once that interval is over.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Answer;
use super::table::{Tables, complete_keys};
use crate::Error;
use crate::note::NoteKind;
use crate::profile::Profile;
use crate::query::{Group, Key, Query, Tally};

const SECOND: u64 = 1_000_000_000;

pub struct Interval {
    /// In nanoseconds since the start of the recording.
    pub time: Range<u64>,
    pub tables: Tables,
}

#[derive(Default)]
pub struct Intervals {
    /// The samples of the intervals that are not over yet.
    open: Tally,
    /// How many of the profile's blocks have been added up.
    blocks: usize,
    /// Each kind of note is given only once.
    given_notes: Vec<NoteKind>,
}

impl Intervals {
    pub fn has_open_interval(&self) -> bool {
        !self.open.entries.is_empty()
    }

    /// Adds up the new samples, and calls `each` for every interval that has ended.
    /// With `closes_all`, the intervals that are still open are treated as ended too.
    pub fn advance<E: From<Error>>(
        &mut self,
        query: &Query,
        profile: &Profile,
        closes_all: bool,
        mut each: impl FnMut(&Answer<Interval>) -> Result<(), E>,
    ) -> Result<(), E> {
        let length = query.interval.unwrap_or(SECOND);
        let mut selection = query.select(profile)?;
        selection.interval = length;
        selection.blocks.start = self.blocks;
        self.blocks = selection.blocks.end;
        let mut keys = complete_keys(&selection, &query.keys)?;
        keys.retain(|key| *key != Key::TIME);
        let keys_with_time = [&[Key::TIME], &keys[..]].concat();
        let new = Tally::of(&selection, &keys_with_time)?;
        self.open = Tally::merged(vec![std::mem::take(&mut self.open), new]);

        let first_open = if closes_all { u64::MAX } else { self.complete_until(profile) / length * length };
        let starts: BTreeSet<_> =
            self.open.groups().map(Group::time).filter(|start| *start < first_open).collect();
        for start in starts {
            let tally = self.open.regrouped(&keys, |group| group.time() == start);
            let tables = Tables::new(&selection, &tally, keys.clone(), query.order);
            let mut answer =
                Answer::new(selection, tally, Interval { time: start..start.saturating_add(length), tables });
            answer
                .notes
                .retain(|note| note.kind != NoteKind::FewSamples && !self.given_notes.contains(&note.kind));
            self.given_notes.extend(answer.notes.iter().map(|note| note.kind));
            each(&answer)?;
            selection = answer.selection;
        }
        self.open = self.open.regrouped(&keys_with_time, |group| group.time() >= first_open);
        Ok(())
    }

    /// The time before which no more samples are expected.
    fn complete_until(&self, profile: &Profile) -> u64 {
        // Several unwinding threads write their own segments, each up to a second behind the others.
        let has_several_writers = profile.recordings.iter().any(|recording| recording.segments > 1);
        if has_several_writers { self.open.end.saturating_sub(SECOND) } else { self.open.end }
    }
}
