//! Numbers, times and sizes as people type them.

use std::time::Duration;

/// The number, and the unit after it in lower case.
fn split(text: &str) -> Result<(f64, String), String> {
    let text = text.trim();
    let is_digit = |character: char| character.is_ascii_digit() || ".,_".contains(character);
    let mut end = text.find(|character| !is_digit(character)).unwrap_or(text.len());
    if let Some(exponent) = text[end..]
        .strip_prefix(['e', 'E'])
        .filter(|rest| rest.starts_with(|digit: char| digit.is_ascii_digit()))
    {
        end = text.len() - exponent.trim_start_matches(|digit: char| digit.is_ascii_digit()).len();
    }
    let (number, unit) = text.split_at(end);
    let mut groups = number.split('.').next().unwrap_or_default().split(',');
    let is_grouped = groups.next().is_some_and(|first| !first.is_empty() && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3);
    if number.contains(',') && (!is_grouped || number.rfind(',') > number.find('.').or(Some(usize::MAX))) {
        return Err(format!("the comma is ambiguous; for a fraction, type {}", text.replace(',', ".")));
    }
    let number = number.replace([',', '_'], "").parse().map_err(|_| "it is not a positive number")?;
    Ok((number, unit.trim().to_lowercase()))
}

fn whole(value: f64) -> Result<u64, String> {
    match value {
        _ if value < 1.0 => Err("it must be at least 1".into()),
        _ if value >= i64::MAX as f64 => Err("it is too large".into()),
        _ if (value - value.round()).abs() > 1e-6 => Err("it must be a whole number".into()),
        _ => Ok(value.round() as u64),
    }
}

/// `1000`, `1,000`, `10k`, `2.5M`, `1e6`.
pub fn count(text: &str) -> Result<u64, String> {
    let (number, unit) = split(text)?;
    let power = ["", "k", "m", "g"].iter().position(|known| *known == unit);
    whole(
        number
            * 1000f64
                .powi(power.ok_or_else(|| format!("{unit:?} is not a multiplier; these are k, M and G"))?
                    as i32),
    )
}

/// A count, with or without `Hz`.
pub fn frequency(text: &str) -> Result<u64, String> {
    count(text.trim().to_lowercase().trim_end_matches("hz"))
}

/// `64k`, `8M`, `8MiB`: powers of 1024. A bare number is in units of `bare` bytes.
pub fn bytes(text: &str, bare: u64) -> Result<u64, String> {
    let (number, unit) = split(text)?;
    let power = ["", "k", "m", "g"]
        .iter()
        .position(|known| *known == unit.trim_end_matches("ib").trim_end_matches('b'));
    let power = power.ok_or_else(|| format!("{unit:?} is not a size; these are B, K, M and G"))?;
    whole(number * if unit.is_empty() { bare as f64 } else { 1024f64.powi(power as i32) })
}

/// `500ms`, `1.5s`, `2m`, `1h30m`. A bare number is in units of `bare`.
pub fn time(text: &str, bare: Duration) -> Result<Duration, String> {
    /// Ten years. Beyond it, sums of times could overflow.
    const LONGEST_SECONDS: f64 = 315e6;
    let (number, rest) = split(text)?;
    let (unit, rest) = rest.split_at(rest.find(|digit: char| digit.is_ascii_digit()).unwrap_or(rest.len()));
    let seconds = match unit.trim() {
        "" if rest.is_empty() => bare.as_secs_f64(),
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
    let smaller = match rest {
        "" => Duration::ZERO,
        _ if rest.ends_with(|digit: char| digit.is_ascii_digit()) => {
            return Err(format!("{rest} has no unit"));
        }
        _ => time(rest, bare)?,
    };
    Ok(Duration::from_nanos((number * seconds * 1e9).round() as u64) + smaller)
}

/// A time above zero. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    Some(time(text, Duration::from_secs(1))?)
        .filter(|time| !time.is_zero())
        .ok_or_else(|| "it must be more than 0".into())
}

/// `5` or `5%`.
pub fn percentage(text: &str) -> Result<f64, String> {
    let (number, unit) = split(text)?;
    if unit.is_empty() || unit == "%" { Ok(number) } else { Err("it is not a percentage".into()) }
}

#[derive(Clone, Debug, Default)]
pub struct Ids(pub Vec<u32>);

/// With commas, as perf has them, or spaces and new lines, as pidof and pgrep print them.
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
