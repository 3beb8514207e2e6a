//! Numbers, times and sizes as people type them.

use std::time::Duration;

/// The number, and the unit after it in lower case.
fn split(text: &str) -> Result<(f64, String), String> {
    let text = text.trim();
    let is_digit = |character: char| character.is_ascii_digit();
    let mut unit = text.trim_start_matches(|character| is_digit(character) || ".,_".contains(character));
    if let Some(exponent) = unit.strip_prefix(['e', 'E'])
        && exponent.starts_with(is_digit)
    {
        unit = exponent.trim_start_matches(is_digit);
    }
    let number = &text[..text.len() - unit.len()];
    if number.contains(',') && !has_commas_between_thousands(number) {
        return Err(format!("the comma is ambiguous; for a fraction, type {}", text.replace(',', ".")));
    }
    let number = number.replace([',', '_'], "").parse().map_err(|_| "it is not a positive number")?;
    Ok((number, unit.trim().to_lowercase()))
}

/// Whether every comma is a thousands separator. Other commas are refused, because in many languages a comma is the
/// decimal point.
fn has_commas_between_thousands(number: &str) -> bool {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut groups = whole.split(',');
    groups.next().is_some_and(|first| !first.is_empty() && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3)
        && !fraction.contains(',')
}

fn whole(value: f64) -> Result<u64, String> {
    if value < 1.0 {
        Err("it must be at least 1".into())
    } else if value >= i64::MAX as f64 {
        Err("it is too large".into())
    } else if (value - value.round()).abs() > 1e-6 {
        Err("it must be a whole number".into())
    } else {
        Ok(value.round() as u64)
    }
}

/// The power of 1000 or 1024 that a prefix stands for: 0 for none, 1 for k, 2 for m and 3 for g.
fn power_of(prefix: &str) -> Option<i32> {
    ["", "k", "m", "g"].iter().position(|known| *known == prefix).map(|power| power as i32)
}

/// `1000`, `1,000`, `10k`, `2.5M`, `1e6`.
pub fn count(text: &str) -> Result<u64, String> {
    let (number, unit) = split(text)?;
    let power =
        power_of(&unit).ok_or_else(|| format!("{unit:?} is not a multiplier; these are k, M and G"))?;
    whole(number * 1000f64.powi(power))
}

/// A count, with or without `Hz`.
pub fn frequency(text: &str) -> Result<u64, String> {
    count(text.trim().to_lowercase().trim_end_matches("hz"))
}

/// `64k`, `8M`, `8MiB`: powers of 1024. A number without a unit is multiplied by `default_unit`, which is in bytes.
pub fn bytes(text: &str, default_unit: u64) -> Result<u64, String> {
    let (number, unit) = split(text)?;
    let power = power_of(unit.trim_end_matches("ib").trim_end_matches('b'));
    let power = power.ok_or_else(|| format!("{unit:?} is not a size; these are B, K, M and G"))?;
    whole(number * if unit.is_empty() { default_unit as f64 } else { 1024f64.powi(power) })
}

/// `500ms`, `1.5s`, `2m`, `1h30m`. A number without a unit is multiplied by `default_unit`.
pub fn time(text: &str, default_unit: Duration) -> Result<Duration, String> {
    /// Ten years. Beyond it, sums of times could overflow.
    const LONGEST_SECONDS: f64 = 315e6;
    let (number, rest) = split(text)?;
    let (unit, rest) = rest.split_at(rest.find(|digit: char| digit.is_ascii_digit()).unwrap_or(rest.len()));
    let seconds = match unit.trim() {
        "" if rest.is_empty() => default_unit.as_secs_f64(),
        "ns" => 1e-9,
        "us" | "µs" | "μs" | "usec" => 1e-6,
        "ms" | "msec" | "msecs" => 1e-3,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => 86400.0,
        _ => return Err(format!("{unit:?} is not a unit of time; these are us, ms, s, m, h and d")),
    };
    if number * seconds > LONGEST_SECONDS {
        return Err("it is too long".into());
    }
    let rest_duration = match rest {
        "" => Duration::ZERO,
        _ if rest.ends_with(|digit: char| digit.is_ascii_digit()) => {
            return Err(format!("{rest} has no unit"));
        }
        _ => time(rest, default_unit)?,
    };
    Ok(Duration::from_nanos((number * seconds * 1e9).round() as u64) + rest_duration)
}

/// A time above zero. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let time = time(text, Duration::from_secs(1))?;
    if time.is_zero() { Err("it must be more than 0".into()) } else { Ok(time) }
}

/// `5` or `5%`.
pub fn percentage(text: &str) -> Result<f64, String> {
    let (number, unit) = split(text)?;
    if unit.is_empty() || unit == "%" { Ok(number) } else { Err("it is not a percentage".into()) }
}

/// Pids, tids or CPUs, as one option gave them.
#[derive(Clone, Debug, Default)]
pub struct Ids(pub Vec<u32>);

/// Parses ids separated by commas, as perf takes them, or by white space, as pidof and pgrep print them.
pub fn ids(text: &str) -> Result<Ids, String> {
    let words = text
        .split(|character: char| character == ',' || character.is_whitespace())
        .filter(|word| !word.is_empty());
    let id = |word: &str| {
        word.parse::<u32>()
            .ok()
            .filter(|id| *id <= i32::MAX as u32)
            .ok_or_else(|| format!("{word:?} is not an id"))
    };
    let ids: Vec<_> = words.map(id).collect::<Result<_, _>>()?;
    if ids.is_empty() { Err("it is empty".into()) } else { Ok(Ids(ids)) }
}

pub fn cpus(text: &str) -> Result<Ids, String> {
    precord_record::target::parse_cpu_list(text).map(Ids)
}

pub fn joined(lists: &[Ids]) -> Vec<u32> {
    lists.iter().flat_map(|ids| &ids.0).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_value_agree() {
        for text in ["10000", " 10k", "10K", "10,000", "10_000", "1e4", "0.01M", "10 kHz"] {
            assert_eq!(frequency(text), Ok(10_000), "{text}");
        }
        for text in ["90", "90s", "1.5m", "1m30s", "1m 30s", "90000MS", "90 seconds"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["256", "1M", "1MiB", "1024kb", "1048576B"] {
            assert_eq!(bytes(text, 4096), Ok(1 << 20), "{text}");
        }
        assert_eq!(ids("1, 2\n3 ").unwrap().0, [1, 2, 3]);
    }

    #[test]
    fn what_is_ambiguous_or_impossible_says_why() {
        assert!(duration("1,5s").unwrap_err().contains("type 1.5s"));
        assert!(duration("0,500").unwrap_err().contains("ambiguous"));
        assert!(duration("1m30").unwrap_err().contains("no unit"));
        assert!(duration("0").unwrap_err().contains("more than 0"));
        assert!(duration("1e30").unwrap_err().contains("too long"));
        assert!(count("1.5").unwrap_err().contains("whole"));
        assert!(count("-3").unwrap_err().contains("positive"));
    }
}
