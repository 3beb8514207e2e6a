//! perf's event syntax.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use perf_event_open_sys::bindings as abi;
use precord_format::Rate;

use super::modifiers::LETTERS;
use super::pmu::{Pmu, config_index};
use super::{Encoding, EventSpec, Group, Processor, generic, generic_events, tracepoint};

const MAX_TEXT_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
#[error("event {text:?}: {problem}")]
pub struct ParseError {
    text: String,
    problem: String,
}

impl ParseError {
    fn new(text: &str, problem: String) -> Self {
        Self { text: text.chars().take(200).collect(), problem }
    }
}

/// The events that a machine has.
pub struct Catalog {
    sysfs: PathBuf,
    /// Where tracefs may be: its own mount point, then the one under debugfs. `tracepoint::find` relies on this order.
    tracefs_mounts: Vec<PathBuf>,
    pmus: OnceCell<Vec<Pmu>>,
}

impl Catalog {
    pub fn of_this_machine() -> Self {
        Self::under(Path::new("/sys"))
    }

    pub fn under(sysfs: &Path) -> Self {
        let tracefs_mounts = vec![sysfs.join("kernel/tracing"), sysfs.join("kernel/debug/tracing")];
        Self { sysfs: sysfs.into(), tracefs_mounts, pmus: OnceCell::new() }
    }

    fn pmus(&self) -> &[Pmu] {
        self.pmus.get_or_init(|| Pmu::all(&self.sysfs.join("bus/event_source/devices")))
    }

    pub fn processor(&self) -> Processor {
        Processor::under(&self.sysfs)
    }

    pub fn has_hardware_counters(&self) -> bool {
        self.pmus().iter().any(Pmu::is_core)
    }

    /// The events that sysfs names, as (`pmu/name/`, its terms).
    pub fn named_events(&self) -> Vec<(String, String)> {
        let of = |pmu: &Pmu| {
            let event = |name: String| Some((format!("{}/{name}/", pmu.name), pmu.event(&name)?.0));
            pmu.event_names().into_iter().filter_map(event).collect::<Vec<_>>()
        };
        self.pmus().iter().flat_map(of).collect()
    }

    /// A list such as `cycles:u, {branches,branch-misses}, cpu/event=0x3c/`.
    pub fn parse(&self, list: &str) -> Result<Vec<Group>, ParseError> {
        if list.len() > MAX_TEXT_BYTES {
            return Err(ParseError::new(
                list,
                format!("the list is over the limit of {MAX_TEXT_BYTES} bytes"),
            ));
        }
        let mut groups = Vec::new();
        for item in split_list(list).map_err(|problem| ParseError::new(list, problem))? {
            let Some((inside, after)) = item.strip_prefix('{').and_then(|rest| rest.rsplit_once('}')) else {
                let specs = self.event(item).map_err(|problem| ParseError::new(item, problem))?;
                groups.extend(specs.into_iter().map(|spec| Group { members: vec![spec] }));
                continue;
            };
            let mut members = Vec::new();
            for member in split_list(inside).map_err(|problem| ParseError::new(item, problem))? {
                members.extend(self.event(member).map_err(|problem| ParseError::new(member, problem))?);
            }
            let letters = after.trim().trim_start_matches(':');
            for (index, member) in members.iter_mut().enumerate() {
                member.modifiers.add(letters).map_err(|problem| ParseError::new(item, problem))?;
                // The kernel accepts `pinned` and `exclusive` only on a group's leader.
                member.modifiers.pinned &= index == 0;
                member.modifiers.exclusive &= index == 0;
            }
            groups.push(Group { members });
        }
        Ok(groups)
    }

    /// Parses one event. A tracepoint with `*` in its name can stand for several.
    fn event(&self, text: &str) -> Result<Vec<EventSpec>, String> {
        let (mut specs, letters) = if let Some(rest) = text.strip_prefix("mem:") {
            let (encoding, letters) = breakpoint(rest)?;
            (vec![spec_of(vec![encoding])], letters)
        } else if let Some((name, rest)) = text.split_once('/') {
            let (terms, letters) = rest.split_once('/').ok_or("it lacks its closing /")?;
            (vec![self.with_terms(name.trim(), terms)?], letters.trim_start_matches(':'))
        } else {
            let (name, rest) = text.split_once(':').unwrap_or((text, ""));
            match self.by_name(name) {
                Some(spec) => (vec![spec?], rest),
                None if rest.chars().all(|letter| LETTERS.contains(letter)) => return Err(self.unknown(name)),
                None => self.tracepoints(name, rest)?,
            }
        };
        for spec in &mut specs {
            spec.modifiers.add(letters)?;
            if spec.name.is_empty() {
                spec.name = text.into();
                spec.modifiers.are_in_event_name = !letters.is_empty();
            }
        }
        Ok(specs)
    }

    fn tracepoints<'a>(&self, system: &str, rest: &'a str) -> Result<(Vec<EventSpec>, &'a str), String> {
        let (event, letters) = rest.split_once(':').unwrap_or((rest, ""));
        let spec = |(name, id)| EventSpec {
            name: if letters.is_empty() { name } else { format!("{name}:{letters}") },
            ..spec_of(vec![Encoding::new(abi::PERF_TYPE_TRACEPOINT, id)])
        };
        Ok((tracepoint::find(&self.tracefs_mounts, system, event)?.into_iter().map(spec).collect(), letters))
    }

    fn by_name(&self, name: &str) -> Option<Result<EventSpec, String>> {
        if let Some(encoding) = generic::look_up(name).or_else(|| raw(name)) {
            let cores: Vec<_> = match encoding.kind {
                abi::PERF_TYPE_SOFTWARE => Vec::new(),
                _ => self.pmus().iter().filter(|pmu| pmu.is_core()).collect(),
            };
            let per_core_type = || cores.iter().map(|pmu| on_core_type(pmu, &encoding)).collect();
            return Some(Ok(spec_of(if cores.len() > 1 { per_core_type() } else { vec![encoding.clone()] })));
        }
        let owners: Vec<_> = self.pmus().iter().filter(|pmu| pmu.event(name).is_some()).collect();
        (!owners.is_empty()).then(|| on_pmus(&owners, name))
    }

    fn with_terms(&self, name: &str, terms: &str) -> Result<EventSpec, String> {
        // `uncore_imc` stands for `uncore_imc_0`, `uncore_imc_1` and so on.
        let is_instance = |pmu: &&Pmu| {
            let number = pmu.name.strip_prefix(name).and_then(|rest| rest.strip_prefix('_'));
            pmu.name.eq_ignore_ascii_case(name)
                || number.is_some_and(|number| number.parse::<u32>().is_ok())
                || name == "cpu" && pmu.is_core()
        };
        let pmus: Vec<_> = self.pmus().iter().filter(is_instance).collect();
        if !pmus.is_empty() {
            return on_pmus(&pmus, terms);
        }
        let Some(spec) = self.by_name(name) else {
            let names: Vec<_> = self.pmus().iter().map(|pmu| pmu.name.as_str()).collect();
            return Err(format!("this machine exposes no PMU called {name:?}; it has: {}", names.join(", ")));
        };
        let mut spec = spec?;
        for (term, value) in split_terms(terms) {
            set_common_term(&mut spec, term, value)
                .ok_or_else(|| format!("{name} takes no term {term:?}"))??;
        }
        Ok(spec)
    }

    fn unknown(&self, name: &str) -> String {
        let generic = generic_events().into_iter().map(|event| event.name);
        let hint = suggestion(name, generic.chain(self.pmus().iter().flat_map(Pmu::event_names)));
        format!("no such event{}", if hint.is_empty() { "; --list shows the events" } else { &hint })
    }
}

fn spec_of(encodings: Vec<Encoding>) -> EventSpec {
    EventSpec { encodings, ..EventSpec::default() }
}

/// "; did you mean ...?" for the nearest candidate, if one is near.
pub(super) fn suggestion(wrong: &str, candidates: impl IntoIterator<Item = String>) -> String {
    let wrong: String = wrong.to_lowercase().chars().take(100).collect();
    let scored = candidates
        .into_iter()
        .map(|one| (strsim::normalized_damerau_levenshtein(&wrong, &one.to_lowercase()), one));
    let best = scored.filter(|(score, _)| *score >= 0.6).min_by(|a, b| b.0.total_cmp(&a.0));
    best.map(|(_, name)| format!("; did you mean {name}?")).unwrap_or_default()
}

/// Splits at the commas that are outside `{...}` and `/.../`.
fn split_list(list: &str) -> Result<Vec<&str>, String> {
    let mut items = Vec::new();
    // `start` is where the current item began, and `member` where its current event did. They differ inside a group.
    let (mut start, mut member) = (0, 0);
    let (mut in_group, mut in_terms) = (false, false);
    for (at, character) in list.char_indices() {
        match character {
            // In mem:ADDR/LEN the slash does not open a list of terms.
            '/' if !list[member..].trim_start().starts_with("mem:") => in_terms = !in_terms,
            _ if in_terms => {}
            '{' if in_group => return Err("groups cannot be nested".into()),
            '{' => {
                in_group = true;
                member = at + 1;
            }
            '}' if !in_group => {
                return Err("it has a } without a {; the shell may need the group in quotes".into());
            }
            '}' => in_group = false,
            ',' => {
                member = at + 1;
                if !in_group {
                    items.push(list[start..at].trim());
                    start = member;
                }
            }
            _ => {}
        }
    }
    if in_group {
        return Err("it lacks its closing }".into());
    }
    items.push(list[start..].trim());
    items.retain(|item| !item.is_empty());
    if items.is_empty() { Err("it names no event".into()) } else { Ok(items) }
}

fn split_terms(terms: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let terms = terms.split(',').map(str::trim).filter(|term| !term.is_empty());
    terms.map(|term| {
        term.split_once('=').map_or((term, None), |(term, value)| (term.trim(), Some(value.trim())))
    })
}

fn number(text: &str) -> Result<u64, String> {
    let hex = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    let parsed = hex.map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
    parsed.map_err(|_| format!("{text:?} is not a number; hexadecimal needs 0x in front"))
}

fn raw(name: &str) -> Option<Encoding> {
    let hex = name.strip_prefix('r')?;
    Some(Encoding::new(
        abi::PERF_TYPE_RAW,
        u64::from_str_radix(hex.strip_prefix("0x").unwrap_or(hex), 16).ok()?,
    ))
}

/// A generic or raw event for one of several types of core.
fn on_core_type(pmu: &Pmu, event: &Encoding) -> Encoding {
    let own = pmu.encoding();
    match event.kind {
        abi::PERF_TYPE_RAW => Encoding { config: event.config, ..own },
        kind => Encoding { kind, config: [event.config[0] | u64::from(pmu.kind) << 32, 0, 0, 0], ..own },
    }
}

/// `None` if it is not one of the terms that every event takes.
fn set_common_term(spec: &mut EventSpec, term: &str, value: Option<&str>) -> Option<Result<(), String>> {
    let value = value?;
    let positive =
        || number(value).and_then(|n| if n == 0 { Err(format!("{term} cannot be 0")) } else { Ok(n) });
    Some(match term {
        "name" => {
            spec.name = value.trim_matches('\'').into();
            Ok(())
        }
        "period" => positive().map(|period| spec.rate = Some(Rate::Period(period))),
        "freq" => positive().map(|frequency| spec.rate = Some(Rate::Frequency(frequency))),
        _ => return None,
    })
}

fn on_pmus(pmus: &[&Pmu], terms: &str) -> Result<EventSpec, String> {
    let mut spec = EventSpec { is_uncore: pmus.iter().any(|pmu| pmu.is_uncore()), ..EventSpec::default() };
    for pmu in pmus {
        let mut encoding = pmu.encoding();
        for (term, value) in split_terms(terms) {
            if let Some(result) = set_common_term(&mut spec, term, value) {
                result?;
            } else if let Some((terms, scale)) = pmu.event(term).filter(|_| value.is_none()) {
                spec.scale = scale;
                // A value of `?` is left for the user to give.
                for (term, value) in split_terms(&terms).filter(|(_, value)| *value != Some("?")) {
                    set_term(pmu, &mut encoding, term, value)?;
                }
            } else {
                set_term(pmu, &mut encoding, term, value)?;
            }
        }
        spec.encodings.push(encoding);
    }
    Ok(spec)
}

fn set_term(pmu: &Pmu, encoding: &mut Encoding, term: &str, value: Option<&str>) -> Result<(), String> {
    let number = value.map_or(Ok(1), number)?;
    if let Some(result) = pmu.set_term(encoding, term, number) {
        return result;
    }
    let hardware =
        || generic::look_up(term).filter(|event| event.kind != abi::PERF_TYPE_SOFTWARE && pmu.is_core());
    if let Some(index) = config_index(term) {
        encoding.config[index] = number;
    } else if let Some(event) = raw(term).or_else(hardware).filter(|_| value.is_none()) {
        let event = if encoding.cpus.is_some() || event.kind == abi::PERF_TYPE_RAW {
            on_core_type(pmu, &event)
        } else {
            event
        };
        encoding.kind = event.kind;
        encoding.config[0] = event.config[0];
    } else {
        let hint = suggestion(term, pmu.event_names());
        return Err(format!(
            "{} has no event or term {term:?} (its terms: {}){hint}",
            pmu.name,
            pmu.term_names().join(", ")
        ));
    }
    Ok(())
}

/// ADDR[/LEN][:ACCESS][:MODIFIERS]
fn breakpoint(text: &str) -> Result<(Encoding, &str), String> {
    let (location, rest) = text.split_once(':').unwrap_or((text, ""));
    let (access, letters) = match rest.split_once(':') {
        Some(both) => both,
        None if rest.chars().all(|letter| "rwx".contains(letter)) => (rest, ""),
        None => ("", rest),
    };
    let access = access.chars().try_fold(0, |all, letter| match letter {
        'r' => Ok(all | abi::HW_BREAKPOINT_R),
        'w' => Ok(all | abi::HW_BREAKPOINT_W),
        'x' => Ok(all | abi::HW_BREAKPOINT_X),
        _ => Err(format!("{letter:?} is not an access; these are r, w and x")),
    })?;
    let (address, length) =
        location.split_once('/').map_or((location, None), |(address, length)| (address, Some(length)));
    // x86 requires an execution breakpoint to be as long as a `long`.
    let usual_length = if access == abi::HW_BREAKPOINT_X && cfg!(target_arch = "x86_64") { 8 } else { 4 };
    let encoding = Encoding {
        kind: abi::PERF_TYPE_BREAKPOINT,
        config: [0, number(address)?, length.map_or(Ok(usual_length), number)?, 0],
        breakpoint_access: if access == 0 { abi::HW_BREAKPOINT_RW } else { access },
        ..Encoding::default()
    };
    Ok((encoding, letters))
}
