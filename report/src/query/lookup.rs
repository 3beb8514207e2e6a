//! Resolves the names that the user typed to a profile's ids. The errors suggest similar names.

use regex::Regex;

use super::{Filter, Selection};
use crate::error::NotFound;
use crate::profile::{Profile, TextId, Thread};
use crate::text::{Suggestion, bare_name};
use crate::{Error, v8};

/// For each `FunctionId`, whether its name matches.
pub fn matching(profile: &Profile, regex: &Regex) -> Vec<bool> {
    profile.functions.iter().map(|function| regex.is_match(&profile[function.name])).collect()
}

/// The error for a function that is in the profile, but not in the selection.
pub fn not_in_samples(profile: &Profile, name: &str) -> Error {
    Error::NotInSamples { function: name.into(), has_other_events: profile.events.len() > 1 }
}

/// The names of the functions that the selection can show.
fn function_names(selection: &Selection) -> impl Iterator<Item = TextId> {
    let functions = selection.profile.functions.iter();
    functions
        .filter(|function| selection.transforms.my_code || !function.is_stand_in)
        .map(|function| function.name)
}

pub fn similar_functions(selection: &Selection, name: &str) -> Suggestion {
    // Function 0 is the placeholder for damaged frames.
    let names = function_names(selection).skip(1).map(|name| &*selection.profile[name]);
    Suggestion::new(name, names).or_hint("`preport --children` lists the functions")
}

/// The name `wanted`, if a function has exactly that name. Otherwise, the names that equal it when their scope,
/// template arguments and parameters are ignored.
pub fn functions_named(selection: &Selection, wanted: &str) -> Result<Vec<TextId>, NotFound> {
    let profile = selection.profile;
    let mut names: Vec<_> = function_names(selection).collect();
    names.sort_unstable();
    names.dedup();
    if let Some(exact) = profile.texts.find(wanted).filter(|exact| names.contains(exact)) {
        return Ok(vec![exact]);
    }
    let bare = bare_name(wanted);
    names.retain(|name| is_short_for(&profile[*name], wanted, &bare));
    if names.is_empty() {
        return Err(NotFound::Function(wanted.into(), similar_functions(selection, wanted)));
    }
    Ok(names)
}

/// Whether `wanted` is a short way to type `name`. `bare` is `wanted` without arguments and parameters.
fn is_short_for(name: &str, wanted: &str, bare: &str) -> bool {
    if v8::stable_name(name).is_some_and(|stable| stable == wanted) {
        return true;
    }
    // In a Java name, a space separates the return type from the qualified name.
    let is_scope = |scope: &str| {
        scope.is_empty()
            || scope.ends_with("::")
            || scope.ends_with('.')
            || scope.ends_with(' ') && wanted.contains('.')
    };
    let name = v8::parts(name).map_or(name, |(function, _)| function);
    let ends_with = |name: &str, end: &str| name.strip_suffix(end).is_some_and(is_scope);
    ends_with(&bare_name(name), bare)
        || ends_with(name, wanted)
        || without_go_types(name).is_some_and(|name| ends_with(&name, wanted))
}

/// `main.Gen[go.shape.int]` to `main.Gen`.
fn without_go_types(name: &str) -> Option<String> {
    let (start, _) = name.split_once('[')?;
    let (_, end) = name.rsplit_once(']')?;
    name.contains('.').then(|| [start, end].concat())
}

/// Which of a profile's threads, stacks, binaries or names pass a filter. The flags are indexed by id.
#[derive(Clone)]
pub enum Kept {
    All,
    Only(Vec<bool>),
}

impl Kept {
    pub fn has(&self, id: u32) -> bool {
        match self {
            Self::All => true,
            Self::Only(kept) => kept.get(id as usize).copied().unwrap_or(true),
        }
    }

    pub fn is_all(&self) -> bool {
        matches!(self, Self::All)
    }
}

/// A name matches a binary if it is the whole path, or a suffix of the path that starts after a slash.
pub fn choose_binaries(profile: &Profile, wanted: &[String]) -> Result<Kept, NotFound> {
    if wanted.is_empty() {
        return Ok(Kept::All);
    }
    let mut kept = vec![false; profile.binaries.len()];
    for name in wanted {
        let name = if name == "[kernel.kallsyms]" { "[kernel]" } else { name };
        let mut is_found = false;
        for (binary, is_kept) in profile.binaries.iter().zip(&mut kept) {
            if let Some([] | [.., b'/']) = binary.module.path.strip_suffix(name.as_bytes()) {
                *is_kept = true;
                is_found = true;
            }
        }
        if !is_found {
            let names = profile.binaries.iter().skip(1).map(|binary| &*profile[binary.name]);
            return Err(NotFound::Binary(name.into(), Suggestion::new(name, names)));
        }
    }
    Ok(Kept::Only(kept))
}

pub fn choose_threads(profile: &Profile, filter: &Filter) -> Result<Kept, NotFound> {
    if filter.tids.is_empty() && filter.pids.is_empty() {
        return Ok(Kept::All);
    }
    check_ids(profile, &filter.tids, "thread", |thread| thread.tid.0)?;
    check_ids(profile, &filter.pids, "process", |thread| thread.pid.0)?;
    let allows = |wanted: &[u32], id: u32| wanted.is_empty() || wanted.contains(&id);
    let is_kept = |thread: &Thread| allows(&filter.tids, thread.tid.0) && allows(&filter.pids, thread.pid.0);
    Ok(Kept::Only(profile.threads.iter().map(is_kept).collect()))
}

fn check_ids(
    profile: &Profile,
    wanted: &[u32],
    owner: &'static str,
    id_of: fn(&Thread) -> u32,
) -> Result<(), NotFound> {
    let exists = |id: u32| profile.threads.iter().any(|thread| id_of(thread) == id);
    let Some(&missing) = wanted.iter().find(|id| !exists(**id)) else { return Ok(()) };
    let mut threads: Vec<_> = profile.threads.iter().skip(1).collect();
    threads.sort_by_key(|thread| (id_of(thread).abs_diff(missing), id_of(thread)));
    threads.dedup_by_key(|thread| id_of(thread));
    let nearest =
        threads.iter().take(5).map(|thread| format!("{} ({})", id_of(thread), profile[thread.last_name()]));
    Err(NotFound::Id { owner, id: missing, nearest: nearest.collect() })
}

/// The result is indexed by `TextId`.
pub fn choose_comms(profile: &Profile, wanted: &[String]) -> Result<Kept, NotFound> {
    /// The kernel truncates thread names to this length.
    const COMM_BYTES: usize = 15;
    if wanted.is_empty() {
        return Ok(Kept::All);
    }
    let mut kept = vec![false; profile.texts.count()];
    let all = || profile.threads.iter().skip(1).flat_map(Thread::names);
    for name in wanted {
        let cut = String::from_utf8_lossy(&name.as_bytes()[..name.len().min(COMM_BYTES)]);
        let mut found: Vec<_> =
            all().filter(|comm| *profile[*comm] == **name || *profile[*comm] == *cut).collect();
        if found.is_empty()
            && let Some(pattern) = thread_pattern(name)
        {
            found = all().filter(|comm| pattern.is_match(&profile[*comm])).collect();
        }
        if found.is_empty() {
            let similar = Suggestion::new(name, all().map(|comm| &*profile[comm]));
            return Err(NotFound::ThreadName(name.clone(), similar));
        }
        for comm in found {
            kept[comm.0 as usize] = true;
        }
    }
    Ok(Kept::Only(kept))
}

/// Reads `text` as a regular expression if it has syntax that globs lack. Otherwise reads it as a glob that must match
/// the whole name.
fn thread_pattern(text: &str) -> Option<Regex> {
    if text.contains(['^', '$', '|', '+', '(', '\\']) || text.contains(".*") {
        return Regex::new(text).ok();
    }
    let translated = text.replace('.', r"\.").replace('*', ".*").replace('?', ".").replace("[!", "[^");
    Regex::new(&format!("^{translated}$")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_found_as_people_would_type_it() {
        for (name, fitting, others) in [
            ("app::Parser<T>::next(int)", &["next", "Parser::next"][..], &["ext", "Parser", "int"][..]),
            ("operator new(unsigned long)", &["operator new"], &["new"]),
            ("main.(*T).Work", &["Work", "(*T).Work"], &["ork", "main"]),
            ("main.Gen[go.shape.int_0]", &["Gen", "main.Gen"], &["int_0"]),
            ("long a.J.beta(int, long[])", &["beta", "J.beta", "a.J.beta"], &["long"]),
            ("JS:*alpha /app/n.js:1:15", &["alpha", "alpha /app/n.js"], &["js", "15"]),
        ] {
            let fits = |wanted: &&str| is_short_for(name, wanted, &bare_name(wanted));
            assert!(fitting.iter().all(fits) && !others.iter().any(fits), "{name}");
        }
    }
}
