//! What is counted, and which metrics can be worked out from it.

use precord_format::Unit;
use precord_record::count::{CountedEvent, Method};
use precord_record::event::{Catalog, EventSpec, Usage, name_of};
use precord_report::metric::{self, ELAPSED, Formula, METRICS, Metric};

use super::topdown::{self, Share, Topdown};

/// How a column's values are worked out.
#[derive(Clone, Debug)]
pub enum Derivation {
    BuiltIn(&'static Metric),
    /// The event's count per second of the clock event, such as task-clock.
    PerSecond,
    /// A formula of the user's, with the index of the event that each of its names stands for.
    Custom(Formula, Vec<(String, usize)>),
    /// A share from `--topdown`, with the index of the event that each name in its formula stands for.
    Topdown(Share, Vec<(String, usize)>),
}

#[derive(Clone, Debug)]
pub struct MetricColumn {
    pub name: String,
    /// The index of the event that the metric is shown beside. `None` for a metric from `--metric` or `--topdown`.
    pub event: Option<usize>,
    pub derivation: Derivation,
}

pub struct ShownMetric<'a> {
    /// Rounded as perf does it.
    pub number: String,
    pub unit: &'a str,
    /// A percent sign belongs between the number and the unit.
    pub is_percent: bool,
}

impl MetricColumn {
    pub fn shown(&self, value: f64) -> ShownMetric<'_> {
        let (value, unit) = self.scaled(value);
        let decimals = match &self.derivation {
            Derivation::BuiltIn(metric) => metric.decimals,
            Derivation::Topdown(..) => 1,
            // Enough for three significant digits.
            Derivation::Custom(..) if value != 0.0 && value.abs() < 0.1 => {
                (2.0 - value.abs().log10()).ceil().min(12.0) as usize
            }
            _ => 3,
        };
        let is_percent = matches!(self.derivation, Derivation::BuiltIn(metric) if metric.is_percent())
            || matches!(self.derivation, Derivation::Topdown(..));
        ShownMetric { number: format!("{value:.decimals$}"), unit, is_percent }
    }

    /// Returns the value to print and its unit. A rate is scaled to a unit such as K/sec or M/sec.
    pub fn scaled(&self, value: f64) -> (f64, &str) {
        match &self.derivation {
            Derivation::BuiltIn(metric) => (value, metric.unit),
            Derivation::PerSecond => metric::scaled_rate_and_unit(value),
            Derivation::Custom(..) => (value, &self.name),
            Derivation::Topdown(share, _) => (value, &share.label),
        }
    }
}

/// The events, and the metrics that they allow.
pub struct Schema {
    pub events: Vec<CountedEvent>,
    pub metrics: Vec<MetricColumn>,
    /// Whether the output is a table for people. Its units are then milliseconds and MiB, not nanoseconds and bytes.
    pub is_for_people: bool,
    /// How many of `events`, at their end, are there only for `--topdown`.
    pub topdown_events: usize,
    /// For each of `events`, its name in the built-in formulas.
    names_in_formulas: Vec<String>,
}

impl Schema {
    pub fn new(events: &[CountedEvent], formulas: &[Formula], catalog: &Catalog) -> Self {
        let names_in_formulas = events.iter().map(|event| name_in_formulas(&event.spec)).collect();
        let mut schema = Self {
            events: events.to_vec(),
            metrics: Vec::new(),
            is_for_people: false,
            topdown_events: 0,
            names_in_formulas,
        };
        for (index, event) in events.iter().enumerate() {
            for mut column in schema.columns_beside(index) {
                if schema.metrics.iter().any(|other| other.name == column.name) {
                    column.name = format!("{} of {}", column.name, event.name);
                }
                schema.metrics.push(column);
            }
        }
        for formula in formulas {
            let inputs =
                formula.events().filter_map(|name| Some((name.to_owned(), schema.find(name, catalog)?)));
            let derivation = Derivation::Custom(formula.clone(), inputs.collect());
            schema.metrics.push(MetricColumn { name: formula.name.clone(), event: None, derivation });
        }
        schema
    }

    /// The events of `topdown` must be the last of `events`.
    pub fn add_topdown(&mut self, topdown: &Topdown) {
        self.topdown_events = topdown.groups.iter().map(|group| group.members.len()).sum();
        // The rates of these events would only distract from the shares.
        let first = self.events.len() - self.topdown_events;
        self.metrics.retain(|column| column.event.is_none_or(|event| event < first));
        for share in &topdown.shares {
            let index_of = |name| {
                let name = topdown::event_name(share.pmu.as_deref(), name);
                self.events.iter().rposition(|event| event.spec.name == name)
            };
            let inputs = share.formula.events().filter_map(|name| Some((name.to_owned(), index_of(name)?)));
            let derivation = Derivation::Topdown(share.clone(), inputs.collect());
            self.metrics.push(MetricColumn { name: share.formula.name.clone(), event: None, derivation });
        }
    }

    pub fn is_simulated(&self) -> bool {
        self.events.iter().any(|event| event.method == Method::Simulation)
    }

    /// The built-in metrics of an event or, if it has none, its rate.
    fn columns_beside(&self, index: usize) -> Vec<MetricColumn> {
        // A metric gets a column if all its inputs are supported events. To test that, evaluate it with a count of 1
        // for each supported event.
        let is_supported = |event: &CountedEvent| !matches!(event.method, Method::Unsupported(_));
        let all_counted: Vec<_> =
            self.events.iter().map(|event| is_supported(event).then_some(1.0)).collect();
        let column_if_possible = |name: String, derivation| {
            let column = MetricColumn { name, event: Some(index), derivation };
            self.work_out(&column, &all_counted, 1.0).map(|_| column)
        };
        let mut columns = Vec::new();
        for metric in METRICS.iter().filter(|metric| metric.beside == self.names_in_formulas[index]) {
            columns.extend(column_if_possible(metric.name.into(), Derivation::BuiltIn(metric)));
        }
        let event = &self.events[index];
        let has_rate = self.unit(index).1.is_empty() || event.spec.unit() == Unit::Nanoseconds;
        if columns.is_empty() && has_rate && event.limited_to_core_types().is_none() {
            columns.extend(column_if_possible(format!("{}/sec", event.name), Derivation::PerSecond));
        }
        columns
    }

    /// The index of the event that `name` refers to, under any of the event's aliases.
    fn find(&self, name: &str, catalog: &Catalog) -> Option<usize> {
        if let Some(index) = self.events.iter().position(|event| event.spec.name == name) {
            return Some(index);
        }
        let groups = catalog.parse(name).ok()?;
        self.events.iter().position(|event| is_same_event(&groups[0].members[0], &event.spec))
    }

    /// (what a count is multiplied by, the unit of the result).
    pub fn unit(&self, event: usize) -> (f64, &str) {
        const MIB: f64 = 1024.0 * 1024.0;
        let spec = &self.events[event].spec;
        match (spec.usage, self.is_for_people) {
            (Some(Usage::Elapsed | Usage::UserTime | Usage::SystemTime), true) => return (1e-6, "msec"),
            (Some(Usage::Elapsed | Usage::UserTime | Usage::SystemTime), false) => return (1.0, "ns"),
            (Some(Usage::ResidentMemory | Usage::DiskReads | Usage::DiskWrites), true) => {
                return (1.0 / MIB, "MiB");
            }
            (Some(Usage::ResidentMemory | Usage::DiskReads | Usage::DiskWrites), false) => {
                return (1.0, "bytes");
            }
            _ => {}
        }
        match &spec.scale {
            Some((scale, unit)) => (*scale, unit),
            None if spec.unit() == Unit::Nanoseconds => (1e-6, "msec"),
            None => (1.0, ""),
        }
    }

    pub fn decimals(&self, event: usize) -> usize {
        if matches!(self.unit(event).1, "" | "ns" | "bytes") { 0 } else { 2 }
    }

    /// Evaluates a metric. `counts` is indexed like `events`.
    pub fn work_out(&self, column: &MetricColumn, counts: &[Option<f64>], elapsed_ns: f64) -> Option<f64> {
        let count_of = |name: &str| {
            if name == ELAPSED {
                Some(elapsed_ns)
            } else {
                counts[self.partner_event(column.event?, name)?]
            }
        };
        match &column.derivation {
            Derivation::BuiltIn(metric) => metric.evaluate(&count_of),
            Derivation::PerSecond => metric::per_second(counts[column.event?]?, &count_of),
            Derivation::Custom(formula, inputs) | Derivation::Topdown(Share { formula, .. }, inputs) => {
                formula.evaluate(&|name| {
                    let Some(&(_, index)) = inputs.iter().find(|(input, _)| input == name) else {
                        return (name == ELAPSED).then_some(elapsed_ns);
                    };
                    let scale = self.events[index].spec.scale.as_ref().map_or(1.0, |(scale, _)| *scale);
                    Some(counts[index]? * scale)
                })
            }
        }
    }

    /// The index of the event that `name` refers to, in a built-in formula that is shown beside the event with index
    /// `own`.
    fn partner_event(&self, own: usize, name: &str) -> Option<usize> {
        // Both events must have the same privilege levels and type of core: instructions:u over cycles:k would mean
        // nothing. The clock goes with any privilege level.
        let is_partner = |other: &usize| {
            let (a, b) = (&self.events[own], &self.events[*other]);
            self.names_in_formulas[*other] == name
                && a.limited_to_core_types() == b.limited_to_core_types()
                && (name == metric::CLOCK || privilege(&a.spec) == privilege(&b.spec))
        };
        std::iter::once(own).chain(0..self.events.len()).find(is_partner)
    }
}

/// Whether two spellings, such as `cs` and `context-switches`, are one event.
pub fn is_same_event(a: &EventSpec, b: &EventSpec) -> bool {
    a.encodings == b.encodings && a.usage == b.usage && privilege(a) == privilege(b)
}

fn privilege(spec: &EventSpec) -> [bool; 5] {
    let modifiers = spec.modifiers;
    [modifiers.user, modifiers.kernel, modifiers.hypervisor, modifiers.guest, modifiers.host]
}

/// An event's generic name, however it was spelled, or else its name in sysfs.
fn name_in_formulas(spec: &EventSpec) -> String {
    match name_of(spec.encoding().kind, spec.encoding().config[0]) {
        Some(_) if spec.unit() == Unit::Nanoseconds => metric::CLOCK.into(),
        Some(generic) => generic,
        None => {
            let without_pmu = spec.name.split('/').nth(1).unwrap_or(&spec.name);
            without_pmu.split(':').next().unwrap_or_default().into()
        }
    }
}
