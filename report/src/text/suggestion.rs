//! What to offer in place of a name that was not found.

use std::fmt;

use strsim::normalized_damerau_levenshtein;

use super::shorten;

const MAX_SIMILAR_NAMES: usize = 5;
const MAX_EXISTING_NAMES: usize = 15;
const MAX_NAME_COLUMNS: usize = 60;
/// Similarity runs from 0 to 1.
const MIN_SIMILARITY: f64 = 0.6;
const SIMILARITY_OF_A_SUBSTRING: f64 = 0.7;

/// Its `Display` text starts with a semicolon, so that it can be appended to an error message.
#[derive(Debug)]
pub enum Suggestion {
    /// The most similar first.
    Similar(Vec<String>),
    /// No name is similar, so this lists the names that exist.
    Existing(Vec<String>),
    /// No name is similar, and there are too many to list. The text says how to find them.
    Hint(&'static str),
}

impl Suggestion {
    /// `candidates` should be in descending order of importance.
    pub fn new<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        let mut seen = foldhash::HashSet::default();
        let candidates: Vec<_> = candidates.into_iter().filter(|name| seen.insert(*name)).collect();
        let wrong = lowercase_start(wrong);
        let mut similar: Vec<_> = candidates.iter().map(|name| (similarity(&wrong, name), *name)).collect();
        similar.retain(|(similarity, _)| *similarity >= MIN_SIMILARITY);
        similar.sort_by(|a, b| b.0.total_cmp(&a.0));
        if similar.is_empty() {
            Self::Existing(candidates.into_iter().map(String::from).collect())
        } else {
            Self::Similar(similar.into_iter().map(|(_, name)| name.into()).collect())
        }
    }

    /// Replaces the suggestion with `hint`, unless some name is similar.
    pub fn or_hint(self, hint: &'static str) -> Self {
        if let Self::Similar(_) = self { self } else { Self::Hint(hint) }
    }
}

/// The start of `text`, in lower case. Long names are cut because edit distance takes time proportional to the product
/// of the two lengths.
fn lowercase_start(text: &str) -> String {
    text.chars().take(4 * MAX_NAME_COLUMNS).collect::<String>().to_lowercase()
}

fn similarity(wrong: &str, candidate: &str) -> f64 {
    let short = lowercase_start(&shorten(candidate, MAX_NAME_COLUMNS));
    let unscoped = short.split('(').next().and_then(|name| name.rsplit("::").next()).unwrap_or(&short);
    let by_spelling =
        normalized_damerau_levenshtein(wrong, &short).max(normalized_damerau_levenshtein(wrong, unscoped));
    if short.contains(wrong) { by_spelling.max(SIMILARITY_OF_A_SUBSTRING) } else { by_spelling }
}

fn listed(names: &[String], most: usize) -> String {
    let shown: Vec<_> = names.iter().take(most).map(|name| shorten(name, MAX_NAME_COLUMNS)).collect();
    format!("{}{}", shown.join(", "), if names.len() > most { ", ..." } else { "" })
}

impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Similar(names) => write!(f, "; did you mean {}?", listed(names, MAX_SIMILAR_NAMES)),
            Self::Existing(names) if names.is_empty() => Ok(()),
            Self::Existing(names) => write!(f, "; there are: {}", listed(names, MAX_EXISTING_NAMES)),
            Self::Hint(hint) => write!(f, "; {hint}"),
        }
    }
}
