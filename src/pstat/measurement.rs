//! Counts with their shares and metrics, worked out once for whichever output is chosen.

use std::collections::BTreeMap;
use std::time::Duration;

use precord_format::{CpuTime, Unit};
use precord_record::count::metrics::{self, ELAPSED, METRICS, Metric};
use precord_record::count::{Count, CountedEvent, Formula, Method, Place, Raw, Row};
use precord_record::event::Catalog;

use super::options::{is_same_event, privilege};

#[derive(Clone, Debug)]
pub struct Figure {
    pub count: Count,
    /// In the event's unit. `None` if it was not counted.
    pub value: Option<f64>,
    /// The standard error of the mean of several runs, in percent of it.
    pub spread: Option<f64>,
    /// Of all places, in percent.
    pub share: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub place: Place,
    pub label: String,
    pub cpus: usize,
    /// By event.
    pub figures: Vec<Figure>,
    /// By `Schema::metrics`.
    pub metrics: Vec<Option<f64>>,
}

pub struct Measurement {
    /// The end of the interval, if this is one.
    pub time: Option<Duration>,
    pub elapsed: f64,
    pub elapsed_spread: Option<f64>,
    pub cpu_time: Option<CpuTime>,
    pub runs: usize,
    /// Tasks come busiest first.
    pub lines: Vec<Line>,
}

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

/// One run, or one interval.
pub struct Run {
    pub rows: Vec<Row>,
    pub elapsed: Duration,
    pub cpu_time: Option<CpuTime>,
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
            if columns.is_empty() && event.spec.scale.is_none() {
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

    fn work_out(&self, column: &MetricColumn, counts: &[Option<f64>], elapsed_ns: f64) -> Option<f64> {
        // instructions:u over cycles:k would mean nothing. Time has no privilege.
        let by_role = |role: &str| {
            let own = column.event?;
            let is_partner = |other: &usize| {
                let (a, b) = (&self.events[own].spec, &self.events[*other].spec);
                self.roles[*other] == role
                    && (role == metrics::CLOCK
                        || privilege(a) == privilege(b) && a.encoding().cpus == b.encoding().cpus)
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

    /// The mean of the runs.
    pub fn measure(&self, runs: &[Run], time: Option<Duration>) -> Measurement {
        // Ids differ from run to run, so then tasks go by their names.
        let mut by_place = BTreeMap::<_, (&Row, Vec<Vec<Option<Raw>>>)>::new();
        for (index, row) in
            runs.iter().enumerate().flat_map(|(index, run)| run.rows.iter().map(move |row| (index, row)))
        {
            let key = if runs.len() > 1 && !row.name.is_empty() {
                (Place::Whole, &row.name[..])
            } else {
                (row.place, "")
            };
            let (last, by_run) = by_place
                .entry(key)
                .or_insert_with(|| (row, vec![vec![Some(Raw::default()); self.events.len()]; runs.len()]));
            *last = row;
            by_run[index]
                .iter_mut()
                .zip(&row.raws)
                .for_each(|(sum, raw)| *sum = sum.zip(*raw).map(|(sum, raw)| sum + raw));
        }
        let (elapsed, elapsed_spread) =
            mean_and_spread(&runs.iter().map(|run| run.elapsed.as_secs_f64()).collect::<Vec<_>>());
        let line = |(row, by_run): (&Row, Vec<Vec<Option<Raw>>>)| {
            let figures: Vec<_> = (0..self.events.len())
                .map(|event| self.figure(event, by_run.iter().map(|raws| raws[event])))
                .collect();
            let counts: Vec<_> = figures
                .iter()
                .enumerate()
                .map(|(event, figure)| Some(figure.value? / self.unit(event).0))
                .collect();
            let metrics =
                self.metrics.iter().map(|column| self.work_out(column, &counts, elapsed * 1e9)).collect();
            Line { place: row.place, label: label(row, runs.len() > 1), cpus: row.cpus, figures, metrics }
        };
        let mut lines: Vec<_> = by_place.into_values().map(line).collect();
        if lines.iter().any(|line| !matches!(line.place, Place::Whole)) {
            add_shares(&mut lines, self.events.len());
        }
        let mean = |part: fn(CpuTime) -> u64| {
            Some(runs.iter().map(|run| run.cpu_time.map(part)).sum::<Option<u64>>()? / runs.len() as u64)
        };
        let cpu_time = mean(|time| time.user_ns)
            .zip(mean(|time| time.kernel_ns))
            .map(|(user_ns, kernel_ns)| CpuTime { user_ns, kernel_ns });
        Measurement { time, elapsed, elapsed_spread, cpu_time, runs: runs.len(), lines }
    }

    fn figure(&self, event: usize, by_run: impl Iterator<Item = Option<Raw>>) -> Figure {
        let raws: Option<Vec<_>> = by_run.collect();
        let values: Option<Vec<_>> =
            raws.as_ref().and_then(|raws| raws.iter().map(|raw| Count::from(*raw).value()).collect());
        let Some((raws, values)) = raws.zip(values) else {
            let count = if matches!(self.events[event].method, Method::Unsupported(_)) {
                Count::Unsupported
            } else {
                Count::NotCounted
            };
            return Figure { count, value: None, spread: None, share: None };
        };
        let (mean, spread) = mean_and_spread(&values);
        let (sum, runs) = (raws.iter().fold(Raw::default(), |sum, raw| sum + *raw), raws.len() as u64);
        let count =
            Raw { value: sum.value / runs, enabled: sum.enabled / runs, running: sum.running / runs }.into();
        Figure { count, value: Some(mean * self.unit(event).0), spread, share: None }
    }
}

fn mean_and_spread(values: &[f64]) -> (f64, Option<f64>) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let error =
        (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0) / count).sqrt();
    (mean, (values.len() > 1).then_some(if mean > 0.0 { 100.0 * error / mean } else { 0.0 }))
}

fn add_shares(lines: &mut [Line], events: usize) {
    for event in 0..events {
        let all: f64 = lines.iter().filter_map(|line| line.figures[event].value).sum();
        for figure in lines.iter_mut().map(|line| &mut line.figures[event]).filter(|_| all > 0.0) {
            figure.share = figure.value.map(|value| 100.0 * value / all);
        }
    }
    let busyness = |line: &Line| line.figures.iter().find_map(|figure| figure.value).unwrap_or(0.0);
    if lines.iter().any(Line::is_of_task) {
        lines.sort_by(|a, b| busyness(b).total_cmp(&busyness(a)));
    }
}

fn label(row: &Row, is_by_name: bool) -> String {
    match row.place {
        Place::Whole => String::new(),
        Place::Thread { .. } | Place::Process { .. } if is_by_name => row.name.clone(),
        Place::Thread { tid, .. } => format!("{}-{}", row.name, tid.0),
        Place::Process { pid, .. } => format!("{}-{}", row.name, pid.0),
        Place::Unattributed => "[unattributed]".into(),
        Place::Cpu(cpu) => format!("CPU{cpu}"),
        Place::Core { socket, die, core } => format!("S{socket}-D{die}-C{core}"),
        Place::Socket(socket) => format!("S{socket}"),
    }
}

impl Line {
    pub fn is_of_task(&self) -> bool {
        matches!(self.place, Place::Thread { .. } | Place::Process { .. } | Place::Unattributed)
    }

    pub fn has_cpu_count(&self) -> bool {
        matches!(self.place, Place::Core { .. } | Place::Socket(_))
    }
}

/// One line of the long formats: a count with its first metric, or a further metric alone.
pub struct Entry<'a> {
    pub line: &'a Line,
    pub event: Option<usize>,
    pub metric: Option<(&'a MetricColumn, f64)>,
}

impl Measurement {
    /// In perf's order: by event, except that a core or socket keeps its events together.
    pub fn entries<'a>(&'a self, schema: &'a Schema) -> Vec<Entry<'a>> {
        let mut order = Vec::new();
        for event in (0..schema.events.len()).map(Some).chain([None]) {
            let mut lines: Vec<_> = self.lines.iter().collect();
            if let Some(event) = event.filter(|_| lines.iter().any(|line| line.is_of_task())) {
                let value = |line: &Line| line.figures[event].value.unwrap_or(0.0);
                lines.sort_by(|a, b| value(b).total_cmp(&value(a)));
            }
            order.extend(lines.into_iter().map(|line| (line, event)));
        }
        order.sort_by_key(|(line, _)| line.has_cpu_count().then_some(line.place));
        let mut entries = Vec::new();
        for (line, event) in order {
            let own = schema.metrics.iter().zip(&line.metrics).filter(|(column, _)| column.event == event);
            let mut metrics = own.filter_map(|(column, value)| Some((column, (*value)?)));
            entries.extend(event.is_some().then(|| Entry { line, event, metric: metrics.next() }));
            entries.extend(metrics.map(|metric| Entry { line, event: None, metric: Some(metric) }));
        }
        entries
    }
}

impl Figure {
    pub fn text(&self, decimals: usize) -> String {
        match (self.value, self.count) {
            (Some(value), _) => format!("{value:.decimals$}"),
            (None, Count::Unsupported) => "<not supported>".into(),
            (None, _) => "<not counted>".into(),
        }
    }

    /// (nanoseconds on a counter, that in percent of the time enabled).
    pub fn running(&self) -> (u64, f64) {
        match self.count {
            Count::Exact { running, .. } => (running, 100.0),
            Count::Scaled { running, share, .. } => (running, 100.0 * share),
            Count::NotCounted => (0, 0.0),
            Count::Unsupported => (0, 100.0),
        }
    }
}

impl Schema {
    pub fn decimals(&self, event: usize) -> usize {
        if self.unit(event).1.is_empty() { 0 } else { 2 }
    }
}
