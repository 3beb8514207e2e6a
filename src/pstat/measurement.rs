//! Counts with their shares and metrics, worked out once for whichever output is chosen.

use std::collections::BTreeMap;
use std::time::Duration;

use precord_format::CpuTime;
use precord_record::count::{Count, Method, RawCount, Row, RowKey};
use precord_report::text::{escape_for_terminal, width};

use super::schema::{MetricColumn, Schema};

/// One event's count for one `Line`.
#[derive(Clone, Debug)]
pub struct Figure {
    pub count: Count,
    /// In the event's unit. `None` if it was not counted.
    pub value: Option<f64>,
    /// The standard error of the mean of several runs, as a percentage of the mean.
    pub spread: Option<f64>,
    /// Its share of the event's sum over all lines, in percent.
    pub share: Option<f64>,
}

/// The figures of one thread, CPU or other part of the target.
#[derive(Clone, Debug)]
pub struct Line {
    pub key: RowKey,
    pub label: String,
    /// The number of CPUs that the line covers. It is printed for a core or a socket.
    pub cpus: usize,
    /// Indexed like `Schema::events`.
    pub figures: Vec<Figure>,
    /// Indexed like `Schema::metrics`. `None` where a metric could not be computed.
    pub metrics: Vec<Option<f64>>,
}

pub struct Measurement {
    /// With `-I`, the interval's end, counted from the start of the run. `None` for totals.
    pub time: Option<Duration>,
    /// In seconds.
    pub elapsed: f64,
    /// The standard error of `elapsed` over several runs, in percent of it.
    pub elapsed_spread: Option<f64>,
    pub cpu_time: Option<CpuTime>,
    pub runs: usize,
    /// Lines of threads or processes are sorted by their first counted event, largest first.
    pub lines: Vec<Line>,
}

/// One run, or one interval.
pub struct Run {
    pub rows: Vec<Row>,
    pub elapsed: Duration,
    pub cpu_time: Option<CpuTime>,
}

/// The counts of one line, in each of the runs.
struct Series<'a> {
    /// The line's row in the last run that had one. It supplies the name and the key.
    row: &'a Row,
    /// By run, then by event.
    counts: Vec<Vec<Option<RawCount>>>,
}

impl Schema {
    /// The mean of the runs.
    pub fn measure(&self, runs: &[Run], time: Option<Duration>) -> Measurement {
        let seconds: Vec<_> = runs.iter().map(|run| run.elapsed.as_secs_f64()).collect();
        let (elapsed, elapsed_spread) = mean_and_spread(&seconds);
        let mut lines: Vec<_> =
            self.series_of(runs).iter().map(|series| self.line(series, elapsed)).collect();
        if lines.iter().any(|line| line.key != RowKey::Whole) {
            add_shares(&mut lines, self.events.len());
        }
        if lines.iter().any(Line::is_of_task) {
            let first_count =
                |line: &Line| line.figures.iter().find_map(|figure| figure.value).unwrap_or(0.0);
            lines.sort_by(|a, b| first_count(b).total_cmp(&first_count(a)));
        }
        Measurement { time, elapsed, elapsed_spread, cpu_time: mean_cpu_time(runs), runs: runs.len(), lines }
    }

    fn series_of<'a>(&self, runs: &'a [Run]) -> Vec<Series<'a>> {
        let mut by_line = BTreeMap::new();
        for (index, run) in runs.iter().enumerate() {
            for row in &run.rows {
                // Pids and tids differ from run to run, so with several runs, tasks are matched by name.
                let is_by_name = runs.len() > 1 && !row.name.is_empty();
                let key = if is_by_name { (RowKey::Whole, &row.name[..]) } else { (row.key, "") };
                let zeros = || vec![vec![Some(RawCount::default()); self.events.len()]; runs.len()];
                let series = by_line.entry(key).or_insert_with(|| Series { row, counts: zeros() });
                series.row = row;
                add_counts(&mut series.counts[index], row);
            }
        }
        by_line.into_values().collect()
    }

    fn line(&self, series: &Series, elapsed_seconds: f64) -> Line {
        let mut figures = Vec::new();
        let mut unscaled_counts = Vec::new();
        for event in 0..self.events.len() {
            let by_run: Option<Vec<_>> = series.counts.iter().map(|counts| counts[event]).collect();
            let figure = self.figure(event, by_run.as_deref());
            unscaled_counts.push(figure.value.map(|value| value / self.unit(event).0));
            figures.push(figure);
        }
        let metrics =
            self.metrics.iter().map(|column| self.work_out(column, &unscaled_counts, elapsed_seconds * 1e9));
        let Row { key, cpus, .. } = *series.row;
        Line {
            key,
            label: label(series.row, series.counts.len() > 1),
            cpus,
            figures,
            metrics: metrics.collect(),
        }
    }

    /// `by_run` is `None` if the event is missing from any run.
    fn figure(&self, event: usize, by_run: Option<&[RawCount]>) -> Figure {
        if let Some(by_run) = by_run
            && let Some(values) =
                by_run.iter().map(|count| Count::from(*count).value()).collect::<Option<Vec<_>>>()
        {
            let (mean, spread) = mean_and_spread(&values);
            let value = Some(mean * self.unit(event).0);
            return Figure { count: mean_count(by_run).into(), value, spread, share: None };
        }
        let count = if matches!(self.events[event].method, Method::Unsupported(_)) {
            Count::Unsupported
        } else if let Some(minimum) = by_run.and_then(mean_lower_bound) {
            Count::AtLeast(minimum * self.unit(event).0)
        } else {
            Count::NotCounted
        };
        Figure { count, value: None, spread: None, share: None }
    }
}

fn mean_count(by_run: &[RawCount]) -> RawCount {
    let sum = by_run.iter().fold(RawCount::default(), |sum, count| sum + *count);
    let runs = by_run.len() as u64;
    RawCount { value: sum.value / runs, enabled: sum.enabled / runs, running: sum.running / runs, ..sum }
}

fn mean_lower_bound(by_run: &[RawCount]) -> Option<f64> {
    let mut sum = 0.0;
    for count in by_run {
        sum += match Count::from(*count) {
            Count::AtLeast(value) => value,
            count => count.value()?,
        };
    }
    Some(sum / by_run.len() as f64)
}

fn mean_cpu_time(runs: &[Run]) -> Option<CpuTime> {
    let mut sum = CpuTime::default();
    for run in runs {
        sum.user_ns += run.cpu_time?.user_ns;
        sum.kernel_ns += run.cpu_time?.kernel_ns;
    }
    Some(CpuTime { user_ns: sum.user_ns / runs.len() as u64, kernel_ns: sum.kernel_ns / runs.len() as u64 })
}

/// Adds the row's counts to `sums`, event by event. A sum becomes `None` if either operand is `None`.
pub fn add_counts(sums: &mut [Option<RawCount>], row: &Row) {
    for (sum, count) in sums.iter_mut().zip(&row.counts) {
        *sum = sum.zip(*count).map(|(sum, count)| sum + count);
    }
}

/// The spread is the standard error in percent of the mean. One value has none.
fn mean_and_spread(values: &[f64]) -> (f64, Option<f64>) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    if values.len() < 2 {
        return (mean, None);
    }
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let error = (variance / count).sqrt();
    (mean, Some(if mean > 0.0 { 100.0 * error / mean } else { 0.0 }))
}

fn add_shares(lines: &mut [Line], events: usize) {
    for event in 0..events {
        let total: f64 = lines.iter().filter_map(|line| line.figures[event].value).sum();
        if total > 0.0 {
            for line in lines.iter_mut() {
                let figure = &mut line.figures[event];
                figure.share = figure.value.map(|value| 100.0 * value / total);
            }
        }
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

    /// Whether perf prints the number of CPUs on such a line.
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

impl Entry<'_> {
    pub fn figure(&self) -> Option<&Figure> {
        self.event.map(|event| &self.line.figures[event])
    }

    pub fn is_unsupported(&self) -> bool {
        self.figure().is_some_and(|figure| figure.count == Count::Unsupported)
    }
}

impl Measurement {
    pub fn is_broken_down(&self) -> bool {
        self.lines.iter().any(|line| line.key != RowKey::Whole)
    }

    pub fn label_width(&self) -> usize {
        /// The least width for a thread's name and tid, so that intervals with different threads line up.
        const TASK_LABEL_WIDTH: usize = 23;
        let minimum =
            if self.time.is_some() && self.lines.iter().any(Line::is_of_task) { TASK_LABEL_WIDTH } else { 0 };
        self.lines.iter().map(|line| width(&escape_for_terminal(&line.label))).fold(minimum, usize::max)
    }

    /// In perf's order: by event, except that a core or socket keeps its events together.
    pub fn entries<'a>(&'a self, schema: &'a Schema) -> Vec<Entry<'a>> {
        // `None` stands for the metrics that belong to no event, which come last.
        let mut order = Vec::new();
        for event in (0..schema.events.len()).map(Some).chain([None]) {
            let mut lines: Vec<_> = self.lines.iter().collect();
            if let Some(event) = event
                && self.lines.iter().any(Line::is_of_task)
            {
                let value = |line: &Line| line.figures[event].value.unwrap_or(0.0);
                lines.sort_by(|a, b| value(b).total_cmp(&value(a)));
            }
            order.extend(lines.into_iter().map(|line| (line, event)));
        }
        if self.lines.iter().any(Line::has_cpu_count) {
            order.sort_by_key(|(line, _)| line.key);
        }
        let mut entries = Vec::new();
        for (line, event) in order {
            let of_event =
                schema.metrics.iter().zip(&line.metrics).filter(|(column, _)| column.event == event);
            let mut metrics = of_event.filter_map(|(column, value)| Some((column, (*value)?)));
            if event.is_some() {
                entries.push(Entry { line, event, metric: metrics.next() });
            }
            entries.extend(metrics.map(|metric| Entry { line, event: None, metric: Some(metric) }));
        }
        entries
    }
}

/// How long an event was on a counter.
#[derive(Clone, Copy)]
pub struct Running {
    pub nanoseconds: u64,
    /// As a percentage of the time that the event was enabled.
    pub percent: f64,
}

impl Figure {
    pub fn text(&self, decimals: usize) -> String {
        match (self.value, self.count) {
            (Some(value), _) => format!("{value:.decimals$}"),
            (None, Count::Unsupported) => "<not supported>".into(),
            (None, _) => "<not counted>".into(),
        }
    }

    /// The value of a partial count. `text` leaves it out, so that it appears only where it is marked as a lower bound.
    pub fn lower_bound(&self, decimals: usize) -> Option<String> {
        if let Count::AtLeast(value) = self.count { Some(format!("{value:.decimals$}")) } else { None }
    }

    pub fn running(&self) -> Running {
        match self.count {
            Count::Exact { running, .. } => Running { nanoseconds: running, percent: 100.0 },
            Count::Scaled { running, share, .. } => Running { nanoseconds: running, percent: 100.0 * share },
            Count::AtLeast(_) | Count::NotCounted => Running { nanoseconds: 0, percent: 0.0 },
            // perf prints 100% for an unsupported event.
            Count::Unsupported => Running { nanoseconds: 0, percent: 100.0 },
        }
    }
}
