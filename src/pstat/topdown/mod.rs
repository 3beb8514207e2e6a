//! `--topdown`: how the processor's pipeline slots were used. A slot is the capacity to start one operation in one
//! cycle.
//!
//! - `processors` finds which of the `recipes` suits each type of core. A recipe has the events and the formulas.
//! - This file turns the recipes into groups of events and metrics, and has the advice for each category.

mod processors;
mod recipes;

use anyhow::{Context as _, Result, bail};
use precord_record::count::fit_together;
use precord_record::event::{Catalog, CorePmu, EventSpec, Group};
use precord_report::metric::Formula;

use self::recipes::Recipe;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    FrontendBound,
    BackendBound,
    BadSpeculation,
    Retiring,
    /// Only AMD counts the slots that went to the core's other hardware thread.
    SmtContention,
}

impl Category {
    pub fn label(self) -> &'static str {
        match self {
            Self::FrontendBound => "frontend bound",
            Self::BackendBound => "backend bound",
            Self::BadSpeculation => "bad speculation",
            Self::Retiring => "retiring",
            Self::SmtContention => "SMT contention",
        }
    }

    /// What the category means, and what to try if it is large.
    pub fn advice(self) -> (&'static str, &'static str) {
        match self {
            Self::FrontendBound => (
                "waiting for instructions",
                "try precord -e L1-icache-load-misses, and profile-guided optimization",
            ),
            Self::BackendBound => {
                ("waiting for memory or a busy execution unit", "try precord -e cache-misses")
            }
            Self::BadSpeculation => ("work that was thrown away", "try precord -e branch-misses"),
            Self::Retiring => ("useful work", "to find where to do less of it, try precord -e instructions"),
            Self::SmtContention => {
                ("slots used by the core's other thread", "try taskset, with one CPU of each core")
            }
        }
    }
}

/// One category's share of the slots of one type of core, in percent.
#[derive(Clone, Debug)]
pub struct Share {
    pub category: Category,
    /// The category's label, with the type of core if there are several.
    pub label: String,
    pub formula: Formula,
    /// The PMU of its events, if there are several types of core.
    pub pmu: Option<String>,
}

#[derive(Default)]
pub struct Topdown {
    pub groups: Vec<Group>,
    pub shares: Vec<Share>,
    /// Warnings about the types of core that are left out.
    pub remarks: Vec<String>,
}

/// The name of a recipe's event. With several types of core, it has the PMU's name, as in `cpu_core/slots/`.
pub fn event_name(pmu: Option<&str>, name: &str) -> String {
    pmu.map_or(name.into(), |pmu| format!("{pmu}/{name}/"))
}

impl Topdown {
    /// `watches_whole_cores` says that all hardware threads of each core are counted, whatever runs on them.
    pub fn for_this_machine(catalog: &Catalog, watches_whole_cores: bool) -> Result<Self> {
        let pmus = catalog.core_pmus();
        if pmus.is_empty() {
            bail!(
                "--topdown needs hardware counters, and this machine exposes no PMU; most virtual machines have \
                 none, so try a physical one"
            );
        }
        let mut topdown = Self::default();
        for pmu in &pmus {
            match processors::recipe_for(pmu, catalog, watches_whole_cores) {
                Ok(recipe) => topdown.add(&recipe, pmu, pmus.len() > 1, catalog)?,
                Err(why) if pmus.len() > 1 => {
                    topdown.remarks.push(format!("--topdown leaves out the {} cores: {why}", pmu.name));
                }
                Err(why) => topdown.remarks.push(format!("--topdown does not work here: {why}")),
            }
        }
        if topdown.shares.is_empty() {
            bail!("{}; try pstat -d, for IPC, stalls and miss rates", topdown.remarks.join("; "));
        }
        Ok(topdown)
    }

    fn add(&mut self, recipe: &Recipe, pmu: &CorePmu, is_hybrid: bool, catalog: &Catalog) -> Result<()> {
        let pmu_in_names = is_hybrid.then_some(&pmu.name[..]);
        let mut events = Vec::new();
        for (name, terms) in &recipe.events {
            let mut groups = catalog.parse(&format!("{}/{terms}/", pmu.name)).context("--topdown")?;
            events.push(EventSpec {
                name: event_name(pmu_in_names, name),
                ..groups.remove(0).members.remove(0)
            });
        }
        self.groups.extend(into_groups(events));
        for (category, fraction) in &recipe.fractions {
            let name = format!("{}%", category.label().to_lowercase().replace(' ', "-"));
            let (name, label) = match pmu_in_names {
                Some(pmu) => (format!("{pmu}:{name}"), format!("{} on {pmu}", category.label())),
                None => (name, category.label().into()),
            };
            let formula = Formula::new(&name, &format!("100 * ({fraction})"))?;
            self.shares.push(Share {
                category: *category,
                label,
                formula,
                pmu: pmu_in_names.map(String::from),
            });
        }
        Ok(())
    }
}

/// Packs the events, in order, into groups that each fit the counters. Events of one group are counted together, so
/// their ratios are exact.
fn into_groups(events: Vec<EventSpec>) -> Vec<Group> {
    let mut groups = Vec::<Group>::new();
    for event in events {
        match groups.last_mut() {
            Some(group) if event.needs_slots_leader() || fit_together(&group.members, &event) => {
                group.members.push(event);
            }
            _ => groups.push(Group { members: vec![event] }),
        }
    }
    groups
}
