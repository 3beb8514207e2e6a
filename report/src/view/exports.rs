//! Answers for the formats of other tools. Their writers go through the tally or the samples themselves.

use super::heap::AllocationCounts;
use super::{Answer, size};
use crate::Error;
use crate::note::Note;
use crate::profile::Profile;
use crate::query::{Key, Query, Tally};

impl Query {
    /// A tally of every measure by stack, thread, thread name and state. The view is set if the heap was recorded.
    pub fn stacks_by_thread<'a>(
        &self,
        profile: &'a Profile,
    ) -> Result<Answer<'a, Option<AllocationCounts>>, Error> {
        let selection = self.select_for_sharing(profile)?;
        let tally = selection.tally(&[Key::TID, Key::COMM, Key::STATE])?;
        let counts = profile.has_heap().then(|| AllocationCounts::of(&selection, &tally)).transpose()?;
        Ok(Answer::new(selection, tally, counts))
    }

    /// The samples of every measure, to be streamed.
    pub fn samples<'a>(&self, profile: &'a Profile) -> Result<Answer<'a, ()>, Error> {
        let selection = self.select_for_sharing(profile)?;
        let tally = selection.tally(&[])?;
        Ok(Answer::new(selection, tally, ()))
    }

    /// The samples of one measure, if they are few enough to be sorted by thread in memory.
    pub fn samples_by_thread<'a>(&self, profile: &'a Profile) -> Result<Answer<'a, ()>, Error> {
        /// A Firefox profile with this many samples is over 500 MB.
        const MAX_SAMPLES: u64 = 20_000_000;
        let mut selection = self.select_for_sharing(profile)?;
        let measure = selection.keep_one_measure()?;
        let tally = selection.tally(&[Key::TID])?;
        // A simulation's events are stored as sums, about one for each entry.
        let stored =
            if measure.is_simulated { tally.entries.len() as u64 } else { tally.kept(&measure).samples };
        size::check(stored, MAX_SAMPLES, "samples for the Firefox Profiler")?;
        size::check_frame_copy_limit(&selection, &tally, &measure)?;
        Ok(Answer::new(selection, tally, ()))
    }

    /// The notes alone, even if the filters keep no sample.
    pub fn notes(&self, profile: &Profile) -> Result<Vec<Note>, Error> {
        let selection = self.select(profile)?;
        let tally = Tally::of(&selection, &[])?;
        Ok(Answer::new(selection, tally, ()).notes)
    }
}
