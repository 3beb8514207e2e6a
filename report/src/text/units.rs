//! Numbers formatted for people, the same in every locale.

use precord_format::Unit;

pub fn count(value: u64) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// A share that is not exactly 0% or 100% is never rounded to either.
pub fn percent(value: f64) -> String {
    match value {
        _ if value > 0.0 && value < 0.05 => "<0.1%".into(),
        _ if (99.95..100.0 - 1e-9).contains(&value) => ">99.9%".into(),
        _ => format!("{value:.1}%"),
    }
}

/// Three significant digits and the largest unit that fits. Each of `units` is `step` times the one before it.
fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    let power = (0..units.len()).rfind(|power| value >= 0.9995 * step.powi(*power as i32)).unwrap_or(0);
    let value = value / step.powi(power as i32);
    let decimals = if power == 0 || value >= 99.95 {
        0
    } else if value >= 9.995 {
        1
    } else {
        2
    };
    format!("{value:.decimals$}{}", units[power])
}

pub fn amount(value: u64, unit: Unit) -> String {
    match unit {
        Unit::Nanoseconds if value == 0 => "0".into(),
        Unit::Nanoseconds => scaled(value as f64, 1000.0, &[" ns", " µs", " ms", " s"]),
        Unit::Bytes => bytes(value),
        _ if value < 1_000_000 => count(value),
        _ => scaled(value as f64, 1000.0, &["", " k", " M", " G", " T", " P"]),
    }
}

pub fn bytes(value: u64) -> String {
    scaled(value as f64, 1000.0, &[" B", " kB", " MB", " GB", " TB"])
}

/// An `error` of 0 is left out.
pub fn bytes_with_error(value: u64, error: u64) -> String {
    if error == 0 { bytes(value) } else { format!("{} ± {}", bytes(value), bytes(error)) }
}

/// An estimate is given with fewer digits.
pub fn allocations(number: u64, is_exact: bool) -> String {
    let noun = if number == 1 { "allocation" } else { "allocations" };
    if is_exact {
        format!("{} {noun}", count(number))
    } else {
        format!("about {} {noun}", amount(number, Unit::Events))
    }
}

/// The heading of a column of amounts.
pub fn amount_title(unit: Unit) -> &'static str {
    match unit {
        Unit::Nanoseconds => "Time",
        Unit::Bytes => "Bytes",
        Unit::Events | Unit::Other => "Events",
    }
}

/// The exact time in seconds, without trailing zeros. `--time` accepts this form.
pub fn seconds(nanoseconds: u64) -> String {
    let text = format!("{}.{:09}", nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000);
    text.trim_end_matches('0').trim_end_matches('.').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_well() {
        assert_eq!([0, 999, 1_234_567].map(count), ["0", "999", "1,234,567"]);
        let times = [12, 1_001_001, 999_999_999, 12_345_000_000].map(|ns| amount(ns, Unit::Nanoseconds));
        assert_eq!(times, ["12 ns", "1.00 ms", "1.00 s", "12.3 s"]);
        assert_eq!(
            [0.0, 0.01, 40.04, 99.99, 100.0].map(percent),
            ["0.0%", "<0.1%", "40.0%", ">99.9%", "100.0%"]
        );
        assert_eq!([0, 10_000_000_000, 1_250_000_000].map(seconds), ["0", "10", "1.25"]);
    }
}
