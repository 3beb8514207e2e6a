//! Counts with their shares and metrics, worked out once for whichever output is chosen.

use std::collections::BTreeMap;
use std::time::Duration;

use precord_format::CpuTime;
use precord_record::count::{Count, Method, RawCount, Row, RowKey};
use precord_report::render::text::{safe, width};

use super::schema::{MetricColumn, Schema};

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
    pub key: RowKey,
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

/// One run, or one interval.
pub struct Run {
    pub rows: Vec<Row>,
    pub elapsed: Duration,
    pub cpu_time: Option<CpuTime>,
}

impl Schema {
    /// The mean of the runs.
    pub fn measure(&self, runs: &[Run], time: Option<Duration>) -> Measurement {
        // Ids differ from run to run, so then tasks go by their names.
        let mut by_place = BTreeMap::<_, (&Row, Vec<Vec<Option<RawCount>>>)>::new();
        for (index, row) in
            runs.iter().enumerate().flat_map(|(index, run)| run.rows.iter().map(move |row| (index, row)))
        {
            let key = if runs.len() > 1 && !row.name.is_empty() {
                (RowKey::Whole, &row.name[..])
            } else {
                (row.key, "")
            };
            let (last, by_run) = by_place.entry(key).or_insert_with(|| {
                (row, vec![vec![Some(RawCount::default()); self.events.len()]; runs.len()])
            });
            *last = row;
            add_counts(&mut by_run[index], row);
        }
        let (elapsed, elapsed_spread) =
            mean_and_spread(&runs.iter().map(|run| run.elapsed.as_secs_f64()).collect::<Vec<_>>());
        let line = |(row, by_run): (&Row, Vec<Vec<Option<RawCount>>>)| {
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
            Line { key: row.key, label: label(row, runs.len() > 1), cpus: row.cpus, figures, metrics }
        };
        let mut lines: Vec<_> = by_place.into_values().map(line).collect();
        if lines.iter().any(|line| !matches!(line.key, RowKey::Whole)) {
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

    fn figure(&self, event: usize, by_run: impl Iterator<Item = Option<RawCount>>) -> Figure {
        let raws: Option<Vec<_>> = by_run.collect();
        let values: Option<Vec<_>> =
            raws.as_ref().and_then(|raws| raws.iter().map(|raw| Count::from(*raw).value()).collect());
        let Some((raws, values)) = raws.as_ref().zip(values) else {
            let least = |raw: &RawCount| match Count::from(*raw) {
                Count::AtLeast(value) => Some(value),
                count => count.value(),
            };
            let least: Option<Vec<_>> = raws.and_then(|raws| raws.iter().map(least).collect());
            let count = match (&self.events[event].method, least) {
                (Method::Unsupported(_), _) => Count::Unsupported,
                (_, Some(least)) => Count::AtLeast(mean_and_spread(&least).0 * self.unit(event).0),
                (_, None) => Count::NotCounted,
            };
            return Figure { count, value: None, spread: None, share: None };
        };
        let (mean, spread) = mean_and_spread(&values);
        let (sum, runs) = (raws.iter().fold(RawCount::default(), |sum, raw| sum + *raw), raws.len() as u64);
        let count = RawCount {
            value: sum.value / runs,
            enabled: sum.enabled / runs,
            running: sum.running / runs,
            ..sum
        }
        .into();
        Figure { count, value: Some(mean * self.unit(event).0), spread, share: None }
    }
}

/// A sum with a part that was not counted is not counted either.
pub fn add_counts(sums: &mut [Option<RawCount>], row: &Row) {
    sums.iter_mut().zip(&row.counts).for_each(|(sum, raw)| *sum = sum.zip(*raw).map(|(sum, raw)| sum + raw));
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
    match row.key {
        RowKey::Whole => String::new(),
        RowKey::Thread { .. } | RowKey::Process { .. } if is_by_name => row.name.clone(),
        RowKey::Thread { tid, .. } => format!("{}-{}", row.name, tid.0),
        RowKey::Process { pid, .. } => format!("{}-{}", row.name, pid.0),
        RowKey::Unattributed => "[unattributed]".into(),
        RowKey::Cpu(cpu) => format!("CPU{cpu}"),
        RowKey::Core { socket, die, core } => format!("S{socket}-D{die}-C{core}"),
        RowKey::Socket(socket) => format!("S{socket}"),
    }
}

impl Line {
    pub fn is_of_task(&self) -> bool {
        matches!(self.key, RowKey::Thread { .. } | RowKey::Process { .. } | RowKey::Unattributed)
    }

    pub fn has_cpu_count(&self) -> bool {
        matches!(self.key, RowKey::Core { .. } | RowKey::Socket(_))
    }
}

/// One line of the long formats: a count with its first metric, or a further metric alone.
pub struct Entry<'a> {
    pub line: &'a Line,
    pub event: Option<usize>,
    pub metric: Option<(&'a MetricColumn, f64)>,
}

impl Measurement {
    pub fn label_width(&self) -> usize {
        /// A thread's name and tid. Intervals must line up with each other, whichever threads they have.
        const OF_A_TASK: usize = 23;
        let least =
            if self.time.is_some() && self.lines.iter().any(Line::is_of_task) { OF_A_TASK } else { 0 };
        self.lines.iter().map(|line| width(&safe(&line.label))).fold(least, usize::max)
    }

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
        order.sort_by_key(|(line, _)| line.has_cpu_count().then_some(line.key));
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

    /// A count that is known to be too low is shown only where it can be marked.
    pub fn lower_bound(&self, decimals: usize) -> Option<String> {
        if let Count::AtLeast(value) = self.count { Some(format!("{value:.decimals$}")) } else { None }
    }

    /// (nanoseconds on a counter, that in percent of the time enabled).
    pub fn running(&self) -> (u64, f64) {
        match self.count {
            Count::Exact { running, .. } => (running, 100.0),
            Count::Scaled { running, share, .. } => (running, 100.0 * share),
            Count::AtLeast(_) | Count::NotCounted => (0, 0.0),
            Count::Unsupported => (0, 100.0),
        }
    }
}
