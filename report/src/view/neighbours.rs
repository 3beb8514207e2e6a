//! One function's callers and callees.

use std::sync::Arc;

use foldhash::HashMap;

use super::stacks::{Kind, Shape, Stacks};
use super::tree::Visit;
use super::{Answer, Tree};
use crate::Error;
use crate::profile::Profile;
use crate::query::lookup::{functions_named, not_in_samples};
use crate::query::{Query, Weight};

pub struct Neighbours {
    /// The functions that match the requested name. They are treated as one function.
    pub names: Vec<Arc<str>>,
    pub own: Weight,
    pub total: Weight,
    /// Heaviest first. A sample counts once for each caller or callee, however deep the recursion.
    pub callers: Vec<(Arc<str>, Weight)>,
    pub callees: Vec<(Arc<str>, Weight)>,
}

impl Query {
    pub fn neighbours<'a>(
        &self,
        profile: &'a Profile,
        function: &str,
    ) -> Result<Answer<'a, Neighbours>, Error> {
        let mut selection = self.select(profile)?;
        let measure = selection.keep_one_measure()?;
        let tally = selection.tally(&Shape::MERGED.keys())?;
        let names =
            functions_named(&selection, function)?.into_iter().map(|name| profile[name].clone()).collect();
        let neighbours = Neighbours::of(&Stacks::new(&selection, &tally, &measure, Shape::MERGED), names);
        if neighbours.total.samples == 0 {
            return Err(not_in_samples(profile, function));
        }
        Ok(Answer::new(selection, tally, neighbours))
    }
}

/// Sums the totals of the visited branches, but skips those nested in another, so that recursion counts once.
#[derive(Default)]
struct OutermostSum {
    weight: Weight,
    /// How many visited branches have been entered and not yet left.
    depth: u32,
}

impl OutermostSum {
    fn visit(&mut self, visit: &Visit, tree: &Tree) {
        match *visit {
            Visit::Enter(branch) => {
                if self.depth == 0 {
                    self.weight += tree.branches[branch].total;
                }
                self.depth += 1;
            }
            Visit::Leave(_) => self.depth -= 1,
        }
    }
}

fn heaviest_first(sums: HashMap<&Arc<str>, OutermostSum>) -> Vec<(Arc<str>, Weight)> {
    let mut all: Vec<_> = sums.into_iter().map(|(name, sum)| (name.clone(), sum.weight)).collect();
    all.sort_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)));
    all
}

impl Neighbours {
    pub(super) fn of(stacks: &Stacks, mut names: Vec<Arc<str>>) -> Self {
        names.sort();
        let tree = &stacks.tree;
        let labels = stacks.labels.all.iter();
        let is_target: Vec<_> = labels
            .map(|label| label.kind != Kind::Thread && names.binary_search(&label.name).is_ok())
            .collect();
        let is_target_branch =
            |branch: usize| branch != Tree::ROOT && is_target[tree.branches[branch].label as usize];
        let mut own = Weight::default();
        let mut total = OutermostSum::default();
        let mut callers = HashMap::<_, OutermostSum>::default();
        let mut callees = HashMap::<_, OutermostSum>::default();
        for visit in tree.walk(Tree::ROOT) {
            let (Visit::Enter(branch) | Visit::Leave(branch)) = visit;
            let parent = tree.branches[branch].parent;
            if is_target_branch(branch) {
                total.visit(&visit, tree);
                if let Visit::Enter(_) = visit {
                    own += tree.branches[branch].own;
                }
                if parent != Tree::ROOT && !is_target_branch(parent) {
                    callers.entry(&stacks.label(parent).name).or_default().visit(&visit, tree);
                }
            } else if is_target_branch(parent) {
                callees.entry(&stacks.label(branch).name).or_default().visit(&visit, tree);
            }
        }
        Self {
            names,
            own,
            total: total.weight,
            callers: heaviest_first(callers),
            callees: heaviest_first(callees),
        }
    }
}
