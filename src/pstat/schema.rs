//! What is counted, and which metrics can be worked out from it.

use precord_format::Unit;
use precord_record::count::metrics::{self, ELAPSED, METRICS, Metric};
use precord_record::count::{CountedEvent, Formula, Method};
use precord_record::event::{Catalog, EventSpec};

#[derive(Clone, Debug)]
pub enum Derivation {
    Known(Metric),
    PerSecond,
    /// With the event that each of its names stands for.
    Own(Formula, Vec<(String, usize)>),
}

#[derive(Clone, Debug)]
pub struct MetricColumn {
    pub name: String,
    /// The event that it is shown beside.
    pub event: Option<usize>,
    pub derivation: Derivation,
}

impl MetricColumn {
    /// (the number as perf rounds it, its unit, whether a percent sign belongs between them).
    pub fn shown(&self, value: f64) -> (String, &str, bool) {
        let (value, unit) = self.scaled(value);
        match &self.derivation {
            Derivation::Known(metric) => (format!("{value:.*}", metric.decimals), unit, metric.is_percent),
            Derivation::Own(..) if value != 0.0 && value.abs() < 0.1 => {
                (format!("{value:.*}", (2.0 - value.abs().log10()).ceil().min(12.0) as usize), unit, false)
            }
            _ => (format!("{value:.3}"), unit, false),
        }
    }

    pub fn scaled(&self, value: f64) -> (f64, &str) {
        match &self.derivation {
            Derivation::Known(metric) => (value, metric.unit),
            Derivation::PerSecond => metrics::with_multiplier(value),
            Derivation::Own(..) => (value, &self.name),
        }
    }
}

/// The events, and the metrics that they allow.
pub struct Schema {
    pub events: Vec<CountedEvent>,
    pub metrics: Vec<MetricColumn>,
    roles: Vec<String>,
}

impl Schema {
    pub fn new(events: &[CountedEvent], formulas: &[Formula], catalog: &Catalog) -> Self {
        let roles = events.iter().map(|event| metrics::role_of(&event.spec)).collect();
        let mut schema = Self { events: events.to_vec(), metrics: Vec::new(), roles };
        // A metric gets a column if it could be worked out were every supported event counted.
        let all_counted: Vec<_> = events
            .iter()
            .map(|event| (!matches!(event.method, Method::Unsupported(_))).then_some(1.0))
            .collect();
        for (index, event) in events.iter().enumerate() {
            let known = METRICS.iter().filter(|metric| metric.beside == schema.roles[index]);
            let known = known.map(|metric| (metric.name.to_owned(), Derivation::Known(*metric)));
            let column = |(name, derivation)| MetricColumn { name, event: Some(index), derivation };
            let is_possible = |column: &MetricColumn| schema.work_out(column, &all_counted, 1.0).is_some();
            let mut columns: Vec<_> = known.map(column).filter(is_possible).collect();
            if columns.is_empty() && event.spec.scale.is_none() && event.only_on().is_none() {
                columns.extend(
                    Some(column((format!("{}/sec", event.name), Derivation::PerSecond))).filter(is_possible),
                );
            }
            for mut column in columns {
                if schema.metrics.iter().any(|other| other.name == column.name) {
                    column.name = format!("{} of {}", column.name, event.name);
                }
                schema.metrics.push(column);
            }
        }
        for formula in formulas {
            let find = |name: &str| {
                let by_meaning = || {
                    events.iter().position(|event| {
                        catalog
                            .parse(name)
                            .is_ok_and(|groups| is_same_event(&groups[0].members[0], &event.spec))
                    })
                };
                Some((
                    name.to_owned(),
                    events.iter().position(|event| event.spec.name == name).or_else(by_meaning)?,
                ))
            };
            let derivation = Derivation::Own(formula.clone(), formula.events().filter_map(find).collect());
            schema.metrics.push(MetricColumn { name: formula.name.clone(), event: None, derivation });
        }
        schema
    }

    /// (what a count is multiplied by, the unit of the result).
    pub fn unit(&self, event: usize) -> (f64, &str) {
        let spec = &self.events[event].spec;
        match &spec.scale {
            Some((scale, unit)) => (*scale, unit),
            None if spec.unit() == Unit::Nanoseconds => (1e-6, "msec"),
            None => (1.0, ""),
        }
    }

    pub fn decimals(&self, event: usize) -> usize {
        if self.unit(event).1.is_empty() { 0 } else { 2 }
    }

    pub fn work_out(&self, column: &MetricColumn, counts: &[Option<f64>], elapsed_ns: f64) -> Option<f64> {
        // instructions:u over cycles:k would mean nothing, nor would one type of core over all. Time has no privilege.
        let by_role = |role: &str| {
            let own = column.event?;
            let is_partner = |other: &usize| {
                let (a, b) = (&self.events[own], &self.events[*other]);
                self.roles[*other] == role
                    && a.only_on() == b.only_on()
                    && (role == metrics::CLOCK || privilege(&a.spec) == privilege(&b.spec))
            };
            if role == ELAPSED {
                Some(elapsed_ns)
            } else {
                counts[[own].into_iter().chain(0..counts.len()).find(is_partner)?]
            }
        };
        match &column.derivation {
            Derivation::Known(metric) => metric.of(&by_role),
            Derivation::PerSecond => metrics::per_second(counts[column.event?]?, &by_role),
            Derivation::Own(formula, events) => {
                formula.of(&|name| match events.iter().find(|(own, _)| own == name) {
                    Some((_, index)) => Some(
                        counts[*index]?
                            * self.events[*index].spec.scale.as_ref().map_or(1.0, |(scale, _)| *scale),
                    ),
                    None => Some(elapsed_ns).filter(|_| name == ELAPSED),
                })
            }
        }
    }
}

/// Whether two spellings, such as `cs` and `context-switches`, are one event.
pub fn is_same_event(a: &EventSpec, b: &EventSpec) -> bool {
    a.encodings == b.encodings && privilege(a) == privilege(b)
}

fn privilege(spec: &EventSpec) -> [bool; 5] {
    let modifiers = spec.modifiers;
    [modifiers.user, modifiers.kernel, modifiers.hypervisor, modifiers.guest, modifiers.host]
}
