//! perf's event syntax.

use perf_event_open_sys::bindings as abi;

use super::modifiers::LETTERS;
use super::pmu::Pmu;
use super::terms::{set_common_term, split_terms};
use super::vendor::Found;
use super::{Catalog, Encoding, EventSpec, Group, Usage, generic, generic_events, tracepoint};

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

impl Catalog {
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
                None if rest.chars().all(|letter| LETTERS.contains(letter)) || name.contains('.') => {
                    return self
                        .by_vendor_name(text)
                        .unwrap_or_else(|| Err(self.unknown_event_message(name)))
                        .map(|spec| vec![spec]);
                }
                // libpfm4's `EVENT:MASK` looks like a tracepoint. Tracepoints are tried first, so that naming one does
                // not load libpfm4.
                None => match self.tracepoints(name, rest) {
                    Ok(found) => found,
                    Err(problem) => {
                        return self.by_vendor_name(text).unwrap_or(Err(problem)).map(|spec| vec![spec]);
                    }
                },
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

    /// `None` if the vendor has no such event.
    fn by_vendor_name(&self, text: &str) -> Option<Result<EventSpec, String>> {
        let found = self.vendor_events().ok()?.find(text)?;
        Some(found.map_err(|problem| problem + &self.vendor_hint(text)).and_then(
            |Found { encodings, letters }| {
                let mut spec = EventSpec { name: text.into(), ..spec_of(encodings) };
                spec.modifiers.add(&letters)?;
                spec.modifiers.are_in_event_name = !letters.is_empty();
                Ok(spec)
            },
        ))
    }

    /// What to try in place of a vendor's event whose unit mask or settings are wrong.
    fn vendor_hint(&self, text: &str) -> String {
        let event = text.split(['.', ':']).next().unwrap_or_default().to_lowercase();
        let names = self.vendor_names();
        let names_known_variant =
            names.iter().any(|name| text.to_lowercase().replace(':', ".").starts_with(&format!("{name}.")));
        let hint = if names_known_variant || event.len() == text.len() {
            String::new()
        } else {
            suggestion(text, names)
        };
        if hint.is_empty() { format!("; --list {event} shows its variants") } else { hint }
    }

    fn vendor_names(&self) -> Vec<String> {
        let events = self.vendor_events().map(|vendor| vendor.list()).unwrap_or_default();
        events.into_iter().map(|event| event.name).collect()
    }

    fn by_name(&self, name: &str) -> Option<Result<EventSpec, String>> {
        if let Some(usage) = Usage::named(name) {
            let dummy = Encoding::new(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into());
            return Some(Ok(EventSpec { usage: Some(usage), ..spec_of(vec![dummy]) }));
        }
        if let Some(encoding) = generic::look_up(name).or_else(|| raw(name)) {
            let cores: Vec<_> = match encoding.kind {
                abi::PERF_TYPE_SOFTWARE => Vec::new(),
                _ => self.pmus().iter().filter(|pmu| pmu.is_core()).collect(),
            };
            let per_core_type = || cores.iter().map(|pmu| on_core_type(pmu, &encoding)).collect();
            return Some(Ok(spec_of(if cores.len() > 1 { per_core_type() } else { vec![encoding.clone()] })));
        }
        let owners: Vec<_> = self.pmus().iter().filter(|pmu| pmu.event(name).is_some()).collect();
        (!owners.is_empty()).then(|| self.on_pmus(&owners, name))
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
            return self.on_pmus(&pmus, terms);
        }
        let by_vendor_name =
            || Some(self.by_vendor_name(name)?.map(|spec| EventSpec { name: String::new(), ..spec }));
        let Some(spec) = self.by_name(name).or_else(by_vendor_name) else {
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

    /// The error message for a name that is no event.
    fn unknown_event_message(&self, name: &str) -> String {
        let generic = generic_events().into_iter().map(|event| event.name);
        let usages = Usage::ALL.map(|usage| usage.name().into());
        let listed = self.pmus().iter().flat_map(Pmu::event_names);
        let hint = suggestion(name, generic.chain(usages).chain(listed).chain(self.vendor_names()));
        let looks_like_vendors = name.contains(['.', '_']);
        match self.vendor_events() {
            Err(why) if looks_like_vendors && hint.is_empty() => format!("no such event; {why}"),
            Ok(_) if looks_like_vendors && hint.is_empty() => {
                "no such event; some of perf's names are not libpfm4's, and --list WORD searches for those"
                    .into()
            }
            _ if hint.is_empty() => "no such event; --list shows the events".into(),
            _ => format!("no such event{hint}"),
        }
    }
}

fn spec_of(encodings: Vec<Encoding>) -> EventSpec {
    EventSpec { encodings, ..EventSpec::default() }
}

/// "; did you mean ...?" with the most similar candidate. Empty if none is similar enough.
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

pub(super) fn number(text: &str) -> Result<u64, String> {
    let hex = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    let parsed = hex.map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
    parsed.map_err(|_| format!("{text:?} is not a number; hexadecimal needs 0x in front"))
}

/// Parses a raw event code, such as `r01c4`.
pub(super) fn raw(name: &str) -> Option<Encoding> {
    let hex = name.strip_prefix('r')?;
    Some(Encoding::new(
        abi::PERF_TYPE_RAW,
        u64::from_str_radix(hex.strip_prefix("0x").unwrap_or(hex), 16).ok()?,
    ))
}

/// Binds a generic or raw event to `pmu`, which is the PMU of one of several types of core.
pub(super) fn on_core_type(pmu: &Pmu, event: &Encoding) -> Encoding {
    let own = pmu.encoding();
    match event.kind {
        abi::PERF_TYPE_RAW => Encoding { config: event.config, ..own },
        kind => Encoding { kind, config: [event.config[0] | u64::from(pmu.kind) << 32, 0, 0, 0], ..own },
    }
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
