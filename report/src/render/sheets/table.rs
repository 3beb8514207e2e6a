//! The table of `--sort`.

use precord_format::Unit;

use super::{Layout, amount_title};
use crate::query::{Key, Order, Tally, Value, Weight};
use crate::render::table::cell;
use crate::render::{Column, Line, Sheet};
use crate::text::units::{amount, count, percent};
use crate::view::table::{Row, Section, Table, Tables};

/// A section, such as a thread's, shows at least this many rows, however little room there is.
const MIN_ROWS_PER_SECTION: usize = 3;

pub fn key_column(key: &Key) -> Column {
    let column =
        if key.is_only_for_people { Column::for_people(key.title) } else { Column::new(key.name, key.title) };
    column.fitting(key.fit)
}

pub fn sheet(tables: &Tables, tally: &Tally, layout: Layout) -> Sheet {
    let Tables { keys, order, by_measure, .. } = tables;
    let has_totals = !layout.hides_totals && keys.iter().any(Key::has_totals);
    let mut lines = Vec::new();
    for table in by_measure {
        if by_measure.len() > 1 {
            lines.push(Line::Heading(table.measure.name.clone()));
        }
        let layout = Layout { room: layout.room.map(|room| room / by_measure.len()), ..layout };
        let whole = layout.whole(tally, &table.measure);
        TableLines {
            table,
            order: *order,
            whole,
            has_totals,
            has_idle: has_idle_time(tables),
            has_heap: tables.has_heap_sums,
            layout,
        }
        .add_to(&mut lines);
    }
    Sheet { columns: columns(tables, has_totals, layout), lines }
}

fn has_idle_time(tables: &Tables) -> bool {
    let of_waits = tables.by_measure.iter().filter(|table| table.measure.has_blocked_time());
    of_waits.flat_map(Table::rows).any(|row| row.idle > 0)
}

/// The text table has the costs before the keys. CSV and JSON have them after the keys.
fn columns(tables: &Tables, has_totals: bool, layout: Layout) -> Vec<Column> {
    let first = tables.by_measure.first();
    let mut columns = vec![Column::for_people("Self")];
    if has_totals {
        columns.push(Column::for_people("Total"));
    }
    if tables.has_heap_sums {
        let is_all_heap = tables.by_measure.iter().all(|table| table.measure.kind.is_heap());
        columns.extend(
            [if is_all_heap { "Bytes" } else { "Amount" }, "±", "Allocations"].map(Column::for_people),
        );
    } else {
        columns.push(Column::for_people(first.map_or("", |table| amount_title(&table.measure))));
    }
    if layout.shows_samples {
        columns.push(Column::for_people("Samples"));
    }
    columns.push(Column::for_programs("event"));
    for (index, key) in tables.keys.iter().enumerate() {
        let is_in_heading = first.is_some_and(|table| index < table.heading_keys);
        columns.push(if is_in_heading { key_column(key).hidden_from_people() } else { key_column(key) });
    }
    if has_idle_time(tables) {
        columns.push(Column::for_people("Idle"));
    }
    columns.extend(["samples", "period", "self_percent", "total_percent"].map(Column::for_programs));
    if tables.has_heap_sums {
        columns.extend(["period_error", "allocations"].map(Column::for_programs));
    }
    columns
}

/// Lays out one measure's table.
struct TableLines<'a> {
    table: &'a Table,
    order: Order,
    /// The weight that counts as 100%.
    whole: Weight,
    has_totals: bool,
    /// Whether there is an Idle column.
    has_idle: bool,
    /// Whether there are columns for the sampling error and the number of allocations.
    has_heap: bool,
    layout: Layout,
}

impl TableLines<'_> {
    fn add_to(&self, lines: &mut Vec<Line>) {
        let table = self.table;
        let limits = limits(table, self.layout.room);
        let (shown, rest) = table.sections.split_at(limits.sections.min(table.sections.len()));
        for section in shown {
            self.add_section(lines, section, self.layout.top.unwrap_or(limits.rows_per_section));
        }
        if !rest.is_empty() {
            let share = rest.iter().map(|section| section.subtotal).sum::<Weight>().percent_of(self.whole);
            let what = table.keys.first().and_then(|key| key.section).unwrap_or("group");
            lines.extend([Line::Remark(String::new()), left_out(rest.len(), what, share, true)]);
        }
    }

    fn add_section(&self, lines: &mut Vec<Line>, section: &Section, max_rows: usize) {
        /// Under a section heading, the omitted rows get a remark only if they add up to at least this percentage.
        const MIN_OMITTED_PERCENT: f64 = 0.5;
        let Self { table, order, whole, layout, .. } = *self;
        let has_own_cost = |row: &&Row| row.own != Weight::default();
        let is_wanted = |row: &&Row| {
            let is_hidden_caller =
                layout.hides_rows_without_own_cost && order == Order::Own && !has_own_cost(row);
            row.cost(order).percent_of(whole) >= layout.percent_limit && !is_hidden_caller
        };
        let shown: Vec<_> = section.rows.iter().filter(is_wanted).take(max_rows).collect();
        let has_headings = table.heading_keys > 0;
        if has_headings && (!shown.is_empty() || layout.percent_limit == 0.0) {
            lines.push(Line::Heading(heading(table, section, whole)));
        }
        lines.extend(shown.iter().map(|row| self.row(row)));

        let rest = section.rows.iter().filter(has_own_cost).count()
            - shown.iter().copied().filter(has_own_cost).count();
        let shown_weight: Weight = shown.iter().map(|row| row.own).sum();
        let share = section.subtotal.percent_of(whole) - shown_weight.percent_of(whole);
        if rest > 0 && (!has_headings || share >= MIN_OMITTED_PERCENT) {
            lines.push(left_out(rest, "row", share, layout.room.is_some() && !has_headings));
        }
    }

    fn row(&self, row: &Row) -> Line {
        let measure = &self.table.measure;
        let cost = row.cost(self.order);
        let own = Value::Percent(row.own.percent_of(self.whole));
        let total = Value::Percent(row.total.percent_of(self.whole));
        let mut values = vec![own.clone()];
        if self.has_totals {
            values.push(total.clone());
        }
        values.push(Value::Amount(cost.period, measure.unit));
        if self.has_heap {
            let sums = row.heap.map(|heap| if self.order == Order::Total { heap.total } else { heap.own });
            values.push(sums.map(|sums| Value::Amount(sums.error(), measure.unit)).into());
            values.push(sums.map(|sums| Value::Amount(sums.allocations.round() as u64, Unit::Events)).into());
        }
        if self.layout.shows_samples {
            values.push(if measure.is_sampled() { Value::Count(cost.samples) } else { Value::Empty });
        }
        values.push(measure.name[..].into());
        values.extend(row.values.iter().cloned());
        if self.has_idle {
            let share = (100.0 * row.idle as f64 / row.own.period.max(1) as f64).round();
            values.push(if share == 0.0 { Value::Empty } else { format!("{share}%").into() });
        }
        values.extend([Value::Count(row.own.samples), Value::Count(row.own.period), own, total]);
        if self.has_heap {
            values.push(row.heap.map(|heap| Value::Count(heap.own.error())).into());
            values.push(row.heap.map(|heap| Value::Count(heap.own.allocations.round() as u64)).into());
        }
        Line::Row(values)
    }
}

struct Limits {
    sections: usize,
    rows_per_section: usize,
}

/// How many sections and rows fit in `room` lines. `None` means no limit.
fn limits(table: &Table, room: Option<usize>) -> Limits {
    /// The lines around a section's rows: a heading, a blank line and a remark.
    const EXTRA_LINES_PER_SECTION: usize = 3;
    match room {
        None => Limits { sections: usize::MAX, rows_per_section: usize::MAX },
        Some(room) if table.heading_keys == 0 => {
            Limits { sections: 1, rows_per_section: room.max(MIN_ROWS_PER_SECTION) }
        }
        Some(room) => {
            let sections = table
                .sections
                .len()
                .min((room / (MIN_ROWS_PER_SECTION + EXTRA_LINES_PER_SECTION)).max(8))
                .max(1);
            Limits {
                sections,
                rows_per_section: (room / sections)
                    .saturating_sub(EXTRA_LINES_PER_SECTION)
                    .max(MIN_ROWS_PER_SECTION),
            }
        }
    }
}

/// The remark on rows that are not shown. `tells_how_to_see_more` adds the option that shows them.
pub fn left_out(number: usize, what: &str, share: f64, tells_how_to_see_more: bool) -> Line {
    let how = if tells_how_to_see_more { " (--top 0 shows all)" } else { "" };
    Line::Remark(format!(
        "… {} more {what}{}, {}{how}",
        count(number as u64),
        if number == 1 { "" } else { "s" },
        percent(share)
    ))
}

fn heading(table: &Table, section: &Section, whole: Weight) -> String {
    let key = &table.keys[0];
    let what = match &section.rows[0].values[..table.heading_keys] {
        _ if section.subtotal.samples == 0 => "without samples".into(),
        [value, label] => format!("{} ({} {})", cell(label), key.name, cell(value)),
        [value, ..] => format!("{} {}", key.title.to_lowercase(), cell(value)),
        [] => String::new(),
    };
    format!(
        "{what}: {:.2}%, {}",
        section.subtotal.percent_of(whole),
        amount(section.subtotal.period, table.measure.unit)
    )
}
