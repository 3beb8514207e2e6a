//! The table for people: one line a count, laid out as perf stat's.

use std::io::{self, Write};

use precord_record::count::{Count, Method, RowKey};
use precord_report::render::text::{safe, width};
use precord_report::render::units;

use super::measurement::{Entry, Figure, Measurement};
use super::schema::Schema;

/// With commas in the whole part, if it is a number.
pub fn grouped(number: &str) -> String {
    let (whole, fraction) = number.split_at(number.find('.').unwrap_or(number.len()));
    whole.parse().map_or(number.into(), |whole| units::count(whole) + fraction)
}

pub fn for_people(figure: &Figure, decimals: usize) -> String {
    match figure.lower_bound(decimals) {
        Some(least) => format!(">={}", grouped(&least)),
        None => grouped(&figure.text(decimals)),
    }
}

pub fn write(
    out: &mut dyn Write,
    schema: &Schema,
    measurement: &Measurement,
    target: &str,
) -> io::Result<()> {
    if measurement.time.is_none() {
        let runs = if measurement.runs > 1 {
            format!(", the mean of {} runs", measurement.runs)
        } else {
            String::new()
        };
        writeln!(out, "\n Counts for {}{runs}:\n", safe(target))?;
    }
    let is_broken_down = measurement.lines.iter().any(|line| line.key != RowKey::Whole);
    let labels = measurement.label_width();
    let names = schema.events.iter().map(|event| width(&safe(&event.name))).max().unwrap_or(0);
    let units = (0..schema.events.len()).map(|event| width(schema.unit(event).1)).max().unwrap_or(0);
    let pad =
        |text: &str, columns: usize| format!("{text}{}", " ".repeat(columns.saturating_sub(width(text))));

    let mut previous = None;
    for Entry { line, event, metric } in measurement.entries(schema) {
        let figure = event.map(|event| &line.figures[event]);
        let is_unsupported = figure.is_some_and(|figure| figure.count == Count::Unsupported);
        let is_new_event = event.is_some() && std::mem::replace(&mut previous, event) != event;
        // Once is enough for all threads, and not at all for each interval.
        if is_unsupported
            && (is_broken_down && !is_new_event && !line.has_cpu_count()
                || measurement.time.is_some()
                    && schema.events.iter().any(|event| event.method == Method::Counter))
        {
            continue;
        }
        if is_new_event
            && event != Some(0)
            && line.is_of_task()
            && !is_unsupported
            && measurement.time.is_none()
        {
            writeln!(out)?;
        }
        let mut text =
            measurement.time.map(|time| format!("{:9.3} s ", time.as_secs_f64())).unwrap_or_default();
        if is_broken_down {
            text += &format!(
                " {}",
                pad(&safe(if is_unsupported && !line.has_cpu_count() { "" } else { &line.label }), labels)
            );
        }
        let (value, unit, name) = event.zip(figure).map_or_else(Default::default, |(event, figure)| {
            (
                for_people(figure, schema.decimals(event)),
                if figure.value.is_some() || figure.lower_bound(0).is_some() {
                    schema.unit(event).1
                } else {
                    ""
                },
                &schema.events[event].name[..],
            )
        });
        text += &format!(" {value:>15} {} {}", pad(&safe(unit), units), pad(&safe(name), names));
        if is_broken_down {
            text += &figure
                .and_then(|figure| figure.share)
                .map_or(" ".repeat(7), |share| format!(" {share:5.1}%"));
        }
        let meaning = metric.map(|(column, value)| {
            let (number, unit, is_percent) = column.shown(value);
            format!("# {:>8} {}", number + if is_percent { "%" } else { "" }, safe(unit))
        });
        text += &format!("  {}", pad(&meaning.unwrap_or_default(), 26));
        if let Some(spread) = figure.and_then(|figure| figure.spread) {
            text += &format!(" ± {spread:.2}%");
        }
        if let Some(Count::Scaled { share, .. }) = figure.map(|figure| figure.count) {
            text += &format!(" (scaled from {:.2}%)", 100.0 * share);
        }
        writeln!(out, "{}", text.trim_end())?;
    }
    if measurement.time.is_none() { write_times(out, measurement) } else { Ok(()) }
}

pub fn write_times(out: &mut dyn Write, measurement: &Measurement) -> io::Result<()> {
    let spread = measurement.elapsed_spread.map(|spread| format!(" ± {spread:.2}%")).unwrap_or_default();
    writeln!(out, "\n {:15.6} seconds time elapsed{spread}", measurement.elapsed)?;
    if let Some(time) = measurement.cpu_time {
        writeln!(
            out,
            " {:15.6} seconds user\n {:15.6} seconds sys",
            time.user_ns as f64 / 1e9,
            time.kernel_ns as f64 / 1e9
        )?;
    }
    writeln!(out)
}
