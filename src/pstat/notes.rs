//! What the user should know before trusting the counts.

use precord_record::count::{Count, CountedEvent, Method, RowKey};
use precord_record::event::why_no_counter;
use precord_report::note::{Note, NoteKind};

use super::measurement::{Figure, Line, Measurement};
use super::schema::{Derivation, Schema};
use super::topdown::Category;

/// `remarks` are the messages in `Counting::remarks`. The result may contain duplicates.
pub fn notes(schema: &Schema, measurement: &Measurement, remarks: &[String]) -> Vec<Note> {
    let mut notes = Vec::new();
    let mut add = |text: String, remedy: &str| notes.push(Note::new(NoteKind::Count, None, text, remedy));
    for event in &schema.events {
        if let Method::Unsupported(cause) = &event.method {
            add(format!("<not supported>: {}", cause.footnote()), "");
        }
    }
    if schema.events.iter().any(|event| event.kernel_refused) {
        add(":u leaves out the kernel, which this user may not count".into(), "run with sudo for that");
    }
    let mut figures = measurement.lines.iter().flat_map(|line| &line.figures);
    if figures.any(|figure| matches!(figure.count, Count::Scaled { .. })) {
        add(
            "Scaled counts are estimates: there are more events than hardware counters".into(),
            "count fewer at a time for exact ones",
        );
    }
    // A thread that exited too soon to be followed has no counts at all. One of the `remarks` already explains that.
    let is_explained = |line: &Line| {
        line.is_of_task() && !remarks.is_empty() && line.figures.iter().all(|figure| figure.value.is_none())
    };
    if measurement.lines.iter().any(|line| lacks_a_hardware_counter(line, schema) && !is_explained(line)) {
        let (cause, remedy) = why_no_counter();
        add(format!("<not counted>: the event got no hardware counter, because {cause}"), remedy);
    }
    for (index, metric) in schema.metrics.iter().enumerate() {
        let is_users_own = matches!(metric.derivation, Derivation::Custom(..));
        if is_users_own && measurement.lines.iter().all(|line| line.metrics[index].is_none()) {
            add(
                format!("{} is left out where an input is missing or it would divide by zero", metric.name),
                "",
            );
        }
    }
    for remark in remarks {
        add(remark.clone(), "");
    }
    notes.extend(topdown_advice(schema, measurement));
    notes
}

/// A line on each top-down category that has a value, the largest first.
fn topdown_advice(schema: &Schema, measurement: &Measurement) -> Vec<Note> {
    let mut shares = Vec::new();
    // The first line that has values decides the order. With lines by thread, that is the busiest thread's line.
    for line in &measurement.lines {
        for (column, value) in schema.metrics.iter().zip(&line.metrics) {
            if let (Derivation::Topdown(share, _), Some(value)) = (&column.derivation, value) {
                shares.push((share.category, *value));
            }
        }
        if !shares.is_empty() {
            break;
        }
    }
    shares.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let note = |(category, _): (Category, f64)| {
        let (meaning, remedy) = category.advice();
        Note::new(NoteKind::Count, None, format!("{}: {meaning}", category.label()), remedy)
    };
    shares.into_iter().map(note).collect()
}

fn lacks_a_hardware_counter(line: &Line, schema: &Schema) -> bool {
    let is_missing = |(figure, event): (&Figure, &CountedEvent)| {
        // An event of one type of core has no counts on the CPUs of another.
        let may_be_other_type = event.limited_to_core_types().is_some()
            && matches!(line.key, RowKey::Cpu(_) | RowKey::Core { .. });
        figure.count == Count::NotCounted
            && !may_be_other_type
            && (event.spec.is_hardware() || event.spec.is_uncore)
    };
    line.figures.iter().zip(&schema.events).any(is_missing)
}
