//! The comparisons in the page of a diff: one for each event, with and without `my_code`.

use crate::Error;
use crate::profile::Profile;
use crate::query::{Query, Split};
use crate::view::Answer;
use crate::view::diff::{Diff, DiffStacks};
use crate::view::library_runs::OwnNames;

pub struct Comparison<'a> {
    /// Its rows are by function.
    pub answer: Answer<'a, Diff>,
    pub stacks: DiffStacks,
    /// The stacks with their runs of library frames folded. `None` if they have no such run.
    pub folded: Option<DiffStacks>,
}

pub struct DiffPage<'a> {
    pub query: Query,
    /// By form, and then by event. The query's own form and event come first.
    pub forms: Vec<Vec<Comparison<'a>>>,
}

impl Query {
    /// The page for `asked`, which is this query's diff. It has the other events too, unless the query names events.
    pub fn diff_page<'a>(&self, asked: &Answer<'a, Diff>) -> Result<DiffPage<'a>, Error> {
        let diff = &asked.view;
        let mut events = self.filter.events.clone();
        if events.is_empty() {
            events.push(asked.measure().name.clone());
            events.extend(diff.other_totals.iter().map(|total| total.name.clone()));
        }
        let mut forms = Vec::new();
        for query in std::iter::once(self.clone()).chain(self.with_my_code_switched(&asked.selection)) {
            let mut by_event = Vec::new();
            for event in &events {
                match query.compare_event(asked.selection.profile, event, diff) {
                    // This is never the asked event, which has been compared already.
                    Err(Error::NothingToCompare { .. }) => {}
                    comparison => by_event.push(comparison?),
                }
            }
            forms.push(by_event);
        }
        Ok(DiffPage { query: self.clone(), forms })
    }

    fn compare_event<'a>(
        &self,
        profile: &'a Profile,
        event: &str,
        like: &Diff,
    ) -> Result<Comparison<'a>, Error> {
        let mut query = Self { keys: Vec::new(), ..self.clone() };
        query.filter.events = vec![event.into()];
        query.transforms.split = Split::Merged;
        let answer = query.diff(profile, like.old_recording_count(), like.is_normalized)?;
        let own = OwnNames::of(&answer.selection);
        let folded = answer.reshaped_stacks(|stacks| stacks.with_library_runs_folded(&own))?;
        let folded = Some(folded).filter(|folded| folded.stacks.has_folded_runs());
        Ok(Comparison { stacks: answer.stacks()?, folded, answer })
    }
}
