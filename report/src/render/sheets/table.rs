//! The table of `--sort`.

use super::{Layout, amount_title};
use crate::render::table::cell;
use crate::render::units::{amount, count, percent};
use crate::render::{Audience, Column, Fit, Line, Sheet};
use crate::view::table::{Order, Row, Section, Table};
use crate::view::{Key, Tally, Value, Weight};

/// Even on a crowded screen, a thread shows this many rows.
const FEWEST_ROWS: usize = 3;

pub fn key_column(key: &Key) -> Column {
    let fit = match key {
        _ if *key == Key::SYM => Fit::Function,
        _ if [Key::SRCLINE, Key::SRCFILE, Key::FILE].contains(key) => Fit::KeepEnd,
        _ if [Key::COMM, Key::DSO, Key::HOST].contains(key) => Fit::KeepStart,
        _ => Fit::Whole,
    };
    Column::new(key.name, key.title).fitting(fit)
}

/// The tables must have the same keys.
pub fn sheet(tables: &[Table], keys: &[Key], tally: &Tally, order: Order, layout: Layout) -> Sheet {
    let heading_keys = tables.first().map_or(0, |table| table.heading_keys);
    let shown_if = |is_shown: bool, title: &str| is_shown.then(|| Column::for_people(title));
    let has_totals = !layout.hides_totals
        && keys.iter().any(|key| [Key::SYM, Key::DSO, Key::SRCLINE, Key::SRCFILE].contains(key));
    // People read the numbers first, and programs find them last.
    let mut columns = vec![Column::for_people("Self")];
    columns.extend(shown_if(has_totals, "Total"));
    columns.push(Column::for_people(tables.first().map_or("", |table| amount_title(&table.measure))));
    columns.extend(shown_if(layout.shows_samples, "Samples"));
    columns.push(Column::for_programs("event"));
    columns.extend(keys.iter().enumerate().map(|(index, key)| Column {
        audience: if index < heading_keys { Audience::Programs } else { Audience::All },
        ..key_column(key)
    }));
    columns.extend(["samples", "period", "self_percent", "total_percent"].map(Column::for_programs));

    let mut lines = Vec::new();
    for table in tables {
        let (whole, unit) = (layout.whole(tally, &table.measure), table.measure.unit);
        let cost = |row: &Row| if order == Order::Total { row.total } else { row.own };
        let row = |row: &Row| {
            let (own, total) =
                (Value::Percent(row.own.percent_of(whole)), Value::Percent(row.total.percent_of(whole)));
            let mut values = vec![own.clone()];
            values.extend(has_totals.then(|| total.clone()));
            values.push(Value::Amount(cost(row).period, unit));
            let samples =
                if table.measure.has_off_cpu { Value::Empty } else { Value::Count(cost(row).samples) };
            values.extend(layout.shows_samples.then_some(samples));
            values.push(table.measure.name[..].into());
            values.extend(row.values.iter().cloned());
            values.extend([Value::Count(row.own.samples), Value::Count(row.own.period), own, total]);
            Line::Row(values)
        };
        lines.extend((tables.len() > 1).then(|| Line::Heading(table.measure.name.clone())));
        let is_wanted = |row: &&Row| {
            let is_caller_only = row.own == Weight::default() && order == Order::Own;
            cost(row).percent_of(whole) >= layout.percent_limit && !(is_caller_only && layout.hides_callers)
        };
        let (sections, rows) = limits(table, layout.room.map(|room| room / tables.len()));
        for section in table.sections.iter().take(sections) {
            let shown: Vec<_> =
                section.rows.iter().filter(is_wanted).take(layout.top.unwrap_or(rows)).collect();
            if heading_keys > 0 && (!shown.is_empty() || layout.percent_limit == 0.0) {
                lines.push(Line::Heading(heading(table, section, whole)));
            }
            lines.extend(shown.iter().map(|shown| row(shown)));
            let rest = section.rows.iter().filter(|row| row.own != Weight::default()).count()
                - shown.iter().filter(|row| row.own != Weight::default()).count();
            let shown: Weight = shown.iter().map(|row| row.own).sum();
            let share = section.subtotal.percent_of(whole) - shown.percent_of(whole);
            if rest > 0 && (heading_keys == 0 || share >= 0.5) {
                lines.push(left_out(rest, "row", share, layout.room.is_some() && heading_keys == 0));
            }
        }
        if let Some(rest @ [_, ..]) = table.sections.get(sections..) {
            let share = rest.iter().map(|section| section.subtotal).sum::<Weight>().percent_of(whole);
            let what = if keys[0] == Key::TID { "thread" } else { "group" };
            lines.extend([Line::Remark(String::new()), left_out(rest.len(), what, share, true)]);
        }
    }
    Sheet { columns, lines }
}

/// (sections, rows in each) that fit the room.
fn limits(table: &Table, room: Option<usize>) -> (usize, usize) {
    /// A heading, a blank line and a remark.
    const AROUND: usize = 3;
    match room {
        None => (usize::MAX, usize::MAX),
        Some(room) if table.heading_keys == 0 => (1, room.max(FEWEST_ROWS)),
        Some(room) => {
            let sections = table.sections.len().min((room / (FEWEST_ROWS + AROUND)).max(8)).max(1);
            (sections, (room / sections).saturating_sub(AROUND).max(FEWEST_ROWS))
        }
    }
}

pub fn left_out(number: usize, what: &str, share: f64, tells_how: bool) -> Line {
    let how = if tells_how { " (--top 0 shows all)" } else { "" };
    Line::Remark(format!(
        "… {} more {what}{}, {}{how}",
        count(number as u64),
        if number == 1 { "" } else { "s" },
        percent(share)
    ))
}

fn heading(table: &Table, section: &Section, whole: Weight) -> String {
    let values = &section.rows[0].values;
    let what = match table.heading_keys {
        _ if section.subtotal.samples == 0 => "without samples".into(),
        2 => format!("{} (tid {})", cell(&values[1]), cell(&values[0])),
        _ => format!("{} {}", table.keys[0].title.to_lowercase(), cell(&values[0])),
    };
    format!(
        "{what}: {:.2}%, {}",
        section.subtotal.percent_of(whole),
        amount(section.subtotal.period, table.measure.unit)
    )
}
