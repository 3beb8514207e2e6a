use std::sync::Arc;

use precord_format::Unit;

/// One cell of an answer. Each format has its own way to write each kind.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub enum Value {
    Empty,
    /// A pid, a CPU or a line: a name that happens to be a number.
    Id(i64),
    Address(u64),
    /// Nanoseconds since the start of the recording.
    Time(u64),
    Text(Arc<str>),
    Count(u64),
    Amount(u64, Unit),
    /// A difference between amounts.
    Change(f64, Unit),
    Percent(f64),
    Ratio(f64),
    Flag(bool),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Empty, Into::into)
    }
}

/// The end of a message about a name that was not found: those that are like it or, failing that, some
/// that there are. `candidates` should come most important first.
pub fn near_matches<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 5;
    const LONGEST: usize = 60;
    let lower = |text: &str| text.chars().take(4 * LONGEST).collect::<String>().to_lowercase();
    let wrong = lower(wrong);
    let mut seen = foldhash::HashSet::default();
    let score = |candidate: &'a str| {
        let short = lower(&crate::render::shorten(candidate, LONGEST));
        let bare = short.split('(').next().and_then(|name| name.rsplit("::").next()).unwrap_or(&short);
        let likeness = [&short[..], bare].map(|name| strsim::normalized_damerau_levenshtein(&wrong, name));
        (likeness[0].max(likeness[1]).max(if short.contains(&wrong) { 0.7 } else { 0.0 }), candidate)
    };
    let mut scored: Vec<_> =
        candidates.into_iter().filter(|candidate| seen.insert(*candidate)).map(score).collect();
    let is_near = scored.iter().any(|(score, _)| *score >= 0.6);
    if is_near {
        scored.retain(|(score, _)| *score >= 0.6);
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    }
    let shown = if is_near { SHOWN } else { 3 * SHOWN };
    let names: Vec<_> =
        scored.iter().take(shown).map(|(_, name)| crate::render::shorten(name, LONGEST)).collect();
    let more = if scored.len() > shown { ", ..." } else { "" };
    match (is_near, names.join(", ")) {
        (_, list) if list.is_empty() => String::new(),
        (true, list) => format!("; did you mean {list}{more}?"),
        (false, list) => format!("; there are: {list}{more}"),
    }
}
