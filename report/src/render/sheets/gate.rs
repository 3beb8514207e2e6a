//! The first lines of a diff: the elapsed time, each event's total, and the verdict of `--fail-above`.

use precord_format::Unit;
use serde_json::{Value as Json, json};

use crate::render::table::cell;
use crate::text::units::amount;
use crate::view::diff::{Excess, Means, Subject, Total, Verdict};

fn old_and_new(means: Means, unit: Unit) -> String {
    format!("{} → {}", amount(means.old.round() as u64, unit), amount(means.new.round() as u64, unit))
}

pub fn elapsed_line(elapsed: Means) -> String {
    let change = 100.0 * (elapsed.new - elapsed.old) / elapsed.old.max(1.0);
    format!("elapsed: {} ({change:+.1}%)", old_and_new(elapsed, Unit::Nanoseconds))
}

pub fn total_line(total: &Total) -> String {
    /// The cost that has no samples is mentioned only above this fraction of the total. Less is within sampling noise.
    const MIN_UNSAMPLED_FRACTION: f64 = 0.02;
    let Total { name, is_simulated, unit, difference, unsampled } = total;
    let simulated = if *is_simulated { " (simulated)" } else { "" };
    let mut line = format!(
        "{name}{simulated}: {}",
        old_and_new(Means { old: difference.old, new: difference.new }, *unit)
    );
    if difference.old > 0.0 {
        let percent = |change: f64| 100.0 * change / difference.old;
        let change = percent(difference.change());
        let low = percent(difference.low);
        let high = percent(difference.high);
        if low == high {
            line += &format!(" ({change:+.3}%)");
        } else {
            line += &format!(" ({change:+.1}%, between {low:+.1}% and {high:+.1}%)");
        }
    }
    if unsampled.old.max(unsampled.new) > MIN_UNSAMPLED_FRACTION * difference.old.max(difference.new) {
        line += &format!(", of which {} has no samples", old_and_new(*unsampled, *unit));
    }
    line
}

pub fn total_json(total: &Total) -> Json {
    let Total { name, difference, unsampled, .. } = total;
    let rounded = |value: f64| value.round() as i64;
    json!({
        "event": name, "old_period": rounded(difference.old), "new_period": rounded(difference.new),
        "old_unsampled": rounded(unsampled.old), "new_unsampled": rounded(unsampled.new),
        "change": rounded(difference.change()), "change_low": rounded(difference.low), "change_high": rounded(difference.high),
        "significant": difference.is_significant(),
    })
}

fn subject(excess: &Excess) -> String {
    match excess.subject {
        Subject::Total(name) => format!("the total of {name}"),
        Subject::Row(values) => values.iter().map(cell).collect::<Vec<_>>().join(" "),
    }
}

/// The verdict as one line. `event` names the event that the diff's rows measure.
pub fn verdict_line(verdict: &Verdict, event: &str) -> String {
    let limit = verdict.limit_percent;
    let Some((first, others)) = verdict.excesses.split_first() else {
        let totals: String =
            verdict.totals.iter().map(|total| format!("the total of {}, and ", total.name)).collect();
        return format!(
            "passed: nothing surely grew by more than {limit}% of the old total; judged {totals}{event} in each row that both sides have"
        );
    };
    let in_event = if let Subject::Row(_) = first.subject { format!(" of {event}") } else { String::new() };
    let more = if others.is_empty() { String::new() } else { format!("; {} more above it", others.len()) };
    format!(
        "failed: {} grew by at least {}{in_event}, and {limit}% of the old total is {}{more}",
        subject(first),
        amount(first.growth as u64, first.unit),
        amount(first.allowed as u64, first.unit)
    )
}

pub fn verdict_json(verdict: &Verdict, event: &str) -> Json {
    json!({
        "event": event,
        "limit_percent": verdict.limit_percent,
        "judged_totals": verdict.totals.iter().map(|total| &total.name).collect::<Vec<_>>(),
        "passed": verdict.excesses.is_empty(),
        "above_limit": verdict.excesses.iter().map(subject).collect::<Vec<_>>(),
    })
}
