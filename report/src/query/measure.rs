//! Measures, the quantities that a view adds up, and their lookup by the names that the user types.

use precord_format::{Event, EventId, EventKind, Rate, Unit};

use crate::error::NotFound;
use crate::profile::Profile;
use crate::text::Suggestion;

/// What the user types for blocked time, and for CPU time and blocked time together.
const OFF_CPU: &str = "off-cpu";
const WALL: &str = "wall";
const OF_HEAP: [&str; 2] = ["allocated", "in-use"];

/// One event or, for `wall`, CPU time and blocked time together.
#[derive(Clone, Debug, PartialEq)]
pub struct Measure {
    pub name: String,
    /// For `wall`, that of blocked time.
    pub kind: EventKind,
    pub unit: Unit,
    pub rate: Rate,
    /// The measured event. For `wall`, it is the event of CPU time.
    pub event: EventId,
    /// The event of blocked time, if the measure includes blocked time. It may be `event` itself.
    pub blocked_time: Option<EventId>,
    pub is_simulated: bool,
}

impl Measure {
    fn of(id: EventId, event: &Event) -> Self {
        let blocked_time = (event.kind == EventKind::BlockedTime).then_some(id);
        Self {
            name: event.name.clone(),
            kind: event.kind,
            unit: event.unit,
            rate: event.rate,
            event: id,
            blocked_time,
            is_simulated: event.is_simulated(),
        }
    }

    /// The measures that have these names. Without names, there is one measure for each event.
    pub(crate) fn named(profile: &Profile, names: &[String]) -> Result<Vec<Self>, NotFound> {
        let all = Self::all(profile);
        if names.is_empty() {
            return Ok(all);
        }
        names.iter().map(|name| find(profile, &all, name)).collect()
    }

    /// The heap's events come first, because whoever records the heap wants to see it. The others keep their order.
    pub(crate) fn all(profile: &Profile) -> Vec<Self> {
        let mut all: Vec<_> =
            (0..).map(EventId).zip(&profile.events).map(|(id, event)| Self::of(id, event)).collect();
        all.sort_by_key(|measure| match measure.kind {
            EventKind::InUse => 0,
            EventKind::Allocated => 1,
            _ => 2,
        });
        all
    }

    /// CPU time and blocked time together, if the profile has both.
    pub(crate) fn wall(profile: &Profile) -> Option<Self> {
        wall(profile, &Self::all(profile)).ok()
    }

    pub fn events(&self) -> impl Iterator<Item = EventId> + use<> {
        let second = self.blocked_time.filter(|blocked| *blocked != self.event);
        std::iter::once(self.event).chain(second)
    }

    pub fn includes(&self, event: EventId) -> bool {
        self.event == event || self.blocked_time == Some(event)
    }

    /// Its name in a heading.
    pub fn title(&self) -> String {
        if self.is_simulated { format!("{} (simulated)", self.name) } else { self.name.clone() }
    }

    /// Whether its number of samples means anything. Blocked time and simulated events are counted in full.
    pub fn is_sampled(&self) -> bool {
        !self.has_blocked_time() && !self.is_simulated
    }

    pub fn has_blocked_time(&self) -> bool {
        self.blocked_time.is_some()
    }

    pub fn is_only_blocked_time(&self) -> bool {
        self.blocked_time == Some(self.event)
    }

    /// Whether `name` is its name without modifiers, as in `cycles:u`, or without a PMU, as in `cpu_core/cycles/`.
    fn has_base_name(&self, name: &str) -> bool {
        let without_modifiers = self.name.rsplit_once(':').map(|(base, _)| base);
        let without_pmu = self.name.split('/').nth(1);
        [without_modifiers, without_pmu].into_iter().flatten().any(|base| base.eq_ignore_ascii_case(name))
    }
}

fn find(profile: &Profile, all: &[Measure], name: &str) -> Result<Measure, NotFound> {
    if let Some(exact) = all.iter().find(|measure| measure.name.eq_ignore_ascii_case(name)) {
        return Ok(exact.clone());
    }
    let same_base_name: Vec<_> = all.iter().filter(|measure| measure.has_base_name(name)).collect();
    if let [only] = same_base_name[..] {
        Ok(only.clone())
    } else if name.eq_ignore_ascii_case(WALL) {
        wall(profile, all)
    } else if name.eq_ignore_ascii_case(OFF_CPU) {
        Err(NotFound::BlockedTime)
    } else if OF_HEAP.iter().any(|event| name.eq_ignore_ascii_case(event)) {
        Err(NotFound::Heap)
    } else {
        Err(NotFound::Event(name.into(), Suggestion::new(name, all.iter().map(|measure| &measure.name[..]))))
    }
}

fn wall(profile: &Profile, all: &[Measure]) -> Result<Measure, NotFound> {
    let blocked =
        all.iter().find(|measure| measure.has_blocked_time()).ok_or(NotFound::BlockedTimeForWall)?;
    let Some(running) = all.iter().find(|measure| profile[measure.event].kind == EventKind::CpuTime) else {
        return Err(NotFound::CpuTimeForWall { event: profile.events[0].name.clone() });
    };
    Ok(Measure { name: WALL.into(), rate: Rate::Measured, event: running.event, ..blocked.clone() })
}
