//! From the names that the user typed to a profile's ids, or to an error with the names that come near.

use precord_format::{EventId, Rate, TaskId, Unit};
use regex::Regex;

use super::{Error, Filter, Measure};
use crate::profile::{Profile, TextId, v8};
use crate::render::{bare_name, shorten};

pub const OFF_CPU: &str = "off-cpu";
const WALL: &str = "wall";
const SUGGESTED: usize = 5;
const LONGEST_NAME: usize = 60;

pub fn unanswerable<T>(message: String) -> Result<T, Error> {
    Err(Error::Unanswerable(message))
}

/// By function.
pub fn matching(profile: &Profile, regex: &Regex) -> Vec<bool> {
    profile.functions.iter().map(|function| regex.is_match(&profile[function.name])).collect()
}

/// For a function that is in the profile.
pub fn not_in_samples<T>(profile: &Profile, name: &str) -> Result<T, Error> {
    let hint = if profile.events.len() > 1 { "; --event chooses another event" } else { "" };
    unanswerable(format!("{name} is in none of the chosen samples{hint}"))
}

pub fn near_functions(profile: &Profile, name: &str) -> String {
    let names = profile.functions.iter().skip(1).map(|function| &*profile[function.name]);
    suggestion(name, names).unwrap_or_else(|| "; `preport --children` lists the functions".into())
}

/// The function with exactly this name or else those that have it apart from their scope, template
/// arguments and parameters.
pub fn functions_called(profile: &Profile, wanted: &str) -> Result<Vec<TextId>, Error> {
    let mut names: Vec<_> = profile.functions.iter().map(|function| function.name).collect();
    names.sort_unstable();
    names.dedup();
    if let Some(exact) = profile.texts.find(wanted).filter(|exact| names.contains(exact)) {
        return Ok(vec![exact]);
    }
    let bare = bare_name(wanted);
    names.retain(|name| is_short_for(&profile[*name], wanted, &bare));
    if names.is_empty() {
        return unanswerable(format!("no function is called {wanted:?}{}", near_functions(profile, wanted)));
    }
    Ok(names)
}

fn is_short_for(name: &str, wanted: &str, bare: &str) -> bool {
    if v8::stable_name(name).is_some_and(|stable| stable == wanted) {
        return true;
    }
    // A space ends Java's return type.
    let is_scope = |scope: &str| {
        scope.is_empty()
            || scope.ends_with("::")
            || scope.ends_with('.')
            || scope.ends_with(' ') && wanted.contains('.')
    };
    let name = v8::parts(name).map_or(name, |(function, _)| function);
    let without_go_types =
        name.split_once('[').zip(name.rsplit_once(']')).map(|((start, _), (_, end))| [start, end].concat());
    [
        (Some(bare_name(name)), bare),
        (Some(name.into()), wanted),
        (without_go_types.filter(|_| name.contains('.')), wanted),
    ]
    .iter()
    .any(|(name, end)| name.as_deref().and_then(|name| name.strip_suffix(end)).is_some_and(is_scope))
}

pub fn choose_binaries(profile: &Profile, wanted: &[String]) -> Result<Vec<bool>, Error> {
    let mut kept = vec![false; if wanted.is_empty() { 0 } else { profile.binaries.len() }];
    for name in wanted {
        let name = if name == "[kernel.kallsyms]" { "[kernel]" } else { name };
        let is_it = |path: &[u8]| {
            path.strip_suffix(name.as_bytes()).is_some_and(|directory| matches!(directory, [] | [.., b'/']))
        };
        let mut found = profile
            .binaries
            .iter()
            .zip(&mut kept)
            .filter(|(binary, _)| is_it(&binary.module.path))
            .peekable();
        if found.peek().is_none() {
            let names = profile.binaries.iter().skip(1).map(|binary| &*profile[binary.name]);
            return unanswerable(format!("no binary is called {name:?}{}", near_matches(name, names)));
        }
        found.for_each(|(_, kept)| *kept = true);
    }
    Ok(kept)
}

pub fn choose_threads(profile: &Profile, filter: &Filter) -> Result<Vec<bool>, Error> {
    type Id = fn(&crate::profile::Thread) -> u32;
    let kinds: [(_, _, Id); 2] =
        [("thread", &filter.tids, |thread| thread.tid.0), ("process", &filter.pids, |thread| thread.pid.0)];
    for (what, wanted, id) in kinds {
        if let Some(&missing) =
            wanted.iter().find(|wanted| !profile.threads.iter().any(|thread| id(thread) == **wanted))
        {
            let mut near: Vec<_> = profile.threads.iter().skip(1).collect();
            near.sort_by_key(|thread| (id(thread).abs_diff(missing), id(thread)));
            near.dedup_by_key(|thread| id(thread));
            let near: Vec<_> = near
                .iter()
                .take(5)
                .map(|thread| format!("{} ({})", id(thread), profile[thread.last_name()]))
                .collect();
            return unanswerable(format!(
                "there is no {what} {missing}; the nearest are: {}",
                near.join(", ")
            ));
        }
    }
    let is_kept =
        |thread| kinds.iter().all(|(_, wanted, id)| wanted.is_empty() || wanted.contains(&id(thread)));
    Ok(if filter.tids.is_empty() && filter.pids.is_empty() {
        Vec::new()
    } else {
        profile.threads.iter().map(is_kept).collect()
    })
}

pub fn choose_comms(profile: &Profile, wanted: &[String]) -> Result<Vec<bool>, Error> {
    /// The kernel keeps no more of a name.
    const COMM_BYTES: usize = 15;
    let mut kept = vec![false; if wanted.is_empty() { 0 } else { profile.texts.count() }];
    let all = || (1..profile.threads.len()).flat_map(|index| profile[TaskId(index as u32)].names());
    for name in wanted {
        let cut = String::from_utf8_lossy(&name.as_bytes()[..name.len().min(COMM_BYTES)]);
        match all().find(|comm| *profile[*comm] == **name || *profile[*comm] == *cut) {
            Some(comm) => kept[comm.0 as usize] = true,
            None => {
                return unanswerable(format!(
                    "no thread is called {name:?}{}",
                    near_matches(name, all().map(|comm| &*profile[comm]))
                ));
            }
        }
    }
    Ok(kept)
}

pub fn measures(profile: &Profile, wanted: &[String]) -> Result<Vec<Measure>, Error> {
    let measure = |(event, id): (&precord_format::Event, u32)| Measure {
        name: event.name.clone(),
        unit: event.unit,
        rate: event.rate,
        events: vec![EventId(id)],
        has_off_cpu: event.name == OFF_CPU,
    };
    let all: Vec<_> = profile.events.iter().zip(0..).map(measure).collect();
    let find = |name: &String| {
        let without_modifiers = |measure: &&Measure| {
            // An event that only one type of core has is called `cpu_core/NAME/`.
            let bases = [measure.name.rsplit_once(':').map(|(base, _)| base), measure.name.split('/').nth(1)];
            bases.into_iter().flatten().any(|base| base.eq_ignore_ascii_case(name))
        };
        let alike: Vec<_> = all.iter().filter(without_modifiers).collect();
        match all
            .iter()
            .find(|measure| measure.name.eq_ignore_ascii_case(name))
            .or(alike.first().copied().filter(|_| alike.len() == 1))
        {
            Some(measure) => Ok(measure.clone()),
            None if name.eq_ignore_ascii_case(WALL) => wall(&all),
            None if name.eq_ignore_ascii_case(OFF_CPU) => {
                unanswerable("blocked time was not recorded; record with --off-cpu".into())
            }
            None => unanswerable(format!(
                "no event is called {name:?}{}",
                near_matches(name, all.iter().map(|measure| &measure.name[..]))
            )),
        }
    };
    if wanted.is_empty() { Ok(all) } else { wanted.iter().map(find).collect() }
}

fn wall(all: &[Measure]) -> Result<Measure, Error> {
    let Some(off) = all.iter().find(|measure| measure.has_off_cpu) else {
        return unanswerable(
            "wall time needs blocked time, which was not recorded; record with --off-cpu".into(),
        );
    };
    let Some(on) = all.iter().find(|measure| !measure.has_off_cpu && measure.unit == Unit::Nanoseconds)
    else {
        return unanswerable(format!(
            "{} is not in nanoseconds, so it cannot be added to blocked time; record with -e cpu-clock --off-cpu",
            all[0].name
        ));
    };
    Ok(Measure {
        name: WALL.into(),
        events: [&on.events[..], &off.events].concat(),
        rate: Rate::Measured,
        ..off.clone()
    })
}

/// The end of a message about a name that was not found: those that are like it or, failing that, some
/// that there are. `candidates` should come most important first.
pub fn near_matches<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let candidates: Vec<_> = distinct(candidates).collect();
    match suggestion(wrong, candidates.iter().copied()) {
        Some(suggestion) => suggestion,
        None if candidates.is_empty() => String::new(),
        None => format!("; there are: {}", listed(&candidates, 3 * SUGGESTED)),
    }
}

fn distinct<'a>(names: impl IntoIterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    let mut seen = foldhash::HashSet::default();
    names.into_iter().filter(move |name| seen.insert(*name))
}

fn suggestion<'a>(wrong: &str, candidates: impl Iterator<Item = &'a str>) -> Option<String> {
    let lower = |text: &str| text.chars().take(4 * LONGEST_NAME).collect::<String>().to_lowercase();
    let wrong = lower(wrong);
    let score = |candidate: &'a str| {
        let short = lower(&shorten(candidate, LONGEST_NAME));
        let bare = short.split('(').next().and_then(|name| name.rsplit("::").next()).unwrap_or(&short);
        let likeness = [&short[..], bare].map(|name| strsim::normalized_damerau_levenshtein(&wrong, name));
        (likeness[0].max(likeness[1]).max(if short.contains(&wrong) { 0.7 } else { 0.0 }), candidate)
    };
    let mut near: Vec<_> = distinct(candidates).map(score).filter(|(score, _)| *score >= 0.6).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    let near: Vec<_> = near.into_iter().map(|(_, name)| name).collect();
    (!near.is_empty()).then(|| format!("; did you mean {}?", listed(&near, SUGGESTED)))
}

fn listed(names: &[&str], most: usize) -> String {
    let shown: Vec<_> = names.iter().take(most).map(|name| shorten(name, LONGEST_NAME)).collect();
    format!("{}{}", shown.join(", "), if names.len() > most { ", ..." } else { "" })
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
