//! The part of a profile that the user asks about. Every view and export sees it through this.

use std::ops::Range;

use precord_format::{EventId, Rate, Sample, StackId, TaskId, Unit};
use regex::Regex;

use super::{Error, State, near_matches};
use crate::profile::{AddressId, Function, LocationId, Profile, TextId};

pub(super) const OFF_CPU: &str = "off-cpu";
const WALL: &str = "wall";

/// An empty list lets everything through.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub events: Vec<String>,
    pub tids: Vec<u32>,
    pub pids: Vec<u32>,
    pub comms: Vec<String>,
    pub cpus: Vec<u32>,
    pub time: Option<Range<u64>>,
    /// These two are about the innermost frame.
    pub dsos: Vec<String>,
    pub symbols: Vec<String>,
    pub focus: Option<Regex>,
    pub ignore: Option<Regex>,
    pub hide: Option<Regex>,
    pub no_inline: bool,
}

/// What is added up: one event or, for `wall`, time on and off the CPU.
#[derive(Clone, Debug, PartialEq)]
pub struct Measure {
    pub name: String,
    pub unit: Unit,
    pub rate: Rate,
    pub events: Vec<EventId>,
    pub has_off_cpu: bool,
}

pub struct Selection<'a> {
    pub profile: &'a Profile,
    pub filter: Filter,
    pub measures: Vec<Measure>,
    /// The length of the `time` key's steps.
    pub interval: u64,
    /// The blocks of samples to look at.
    pub blocks: Range<usize>,
    /// Each of these is by id, and empty if it keeps everything.
    threads: Vec<bool>,
    comms: Vec<bool>,
    stacks: Vec<bool>,
    /// By stack: whether its innermost function is wanted.
    leaves: Vec<bool>,
    hidden_functions: Vec<bool>,
}

fn unanswerable<T>(message: String) -> Result<T, Error> {
    Err(Error::Unanswerable(message))
}

impl<'a> Selection<'a> {
    pub fn new(profile: &'a Profile, filter: Filter) -> Result<Self, Error> {
        let mut selection = Self {
            profile,
            measures: measures(profile, &filter.events)?,
            interval: 100_000_000,
            blocks: 0..profile.block_count(),
            threads: choose_threads(profile, &filter)?,
            comms: choose_comms(profile, &filter.comms)?,
            stacks: Vec::new(),
            leaves: Vec::new(),
            hidden_functions: filter.hide.as_ref().map(|hide| matching(profile, hide)).unwrap_or_default(),
            filter,
        };
        selection.stacks = selection.choose_stacks()?;
        selection.leaves = selection.choose_leaves()?;
        Ok(selection)
    }

    /// Whether it can leave out samples of its events.
    pub fn is_narrowed(&self) -> bool {
        [&self.threads, &self.comms, &self.stacks, &self.leaves].iter().any(|kept| !kept.is_empty())
            || !self.filter.cpus.is_empty()
            || self.filter.time.is_some()
    }

    /// The period that counts, if the sample is kept.
    pub fn keeps(&self, sample: &Sample) -> Option<u64> {
        let allows = |kept: &[bool], id: u32| kept.get(id as usize).copied().unwrap_or(true);
        let is_kept = allows(&self.threads, sample.task.0)
            && allows(&self.stacks, sample.stack.0)
            && (self.leaves.is_empty()
                || allows(&self.leaves, self.charged(sample.stack, State::of(sample)).0))
            && (self.comms.is_empty()
                || allows(&self.comms, self.profile[sample.task].name_at(sample.time.0).0))
            && (self.filter.cpus.is_empty() || sample.cpu.is_some_and(|cpu| self.filter.cpus.contains(&cpu)));
        match &self.filter.time {
            _ if !is_kept => None,
            // Time off the CPU is a stretch, of which only a part may be wanted.
            Some(time) if State::of(sample) != State::Running => {
                let end = sample.time.0.saturating_add(sample.period).min(time.end);
                end.checked_sub(sample.time.0.max(time.start)).filter(|period| *period > 0)
            }
            Some(time) => time.contains(&sample.time.0).then_some(sample.period),
            None => Some(sample.period),
        }
    }

    /// The samples that are kept, with the periods that count, in order of time within each block.
    pub fn each_in_order(&self, mut each: impl FnMut(&Sample) -> std::io::Result<()>) -> std::io::Result<()> {
        let scanned = self.profile.scan(self.blocks.clone(), |samples| {
            samples.sort_by_key(|sample| sample.time);
            let wanted = samples
                .iter()
                .filter(|sample| self.measures.iter().any(|measure| measure.events.contains(&sample.event)));
            Ok(wanted
                .filter_map(|sample| Some(Sample { period: self.keeps(sample)?, ..*sample }))
                .try_for_each(|sample| each(&sample))?)
        });
        scanned.map_err(|error| {
            if let precord_format::Error::Io(error) = error { error } else { std::io::Error::other(error) }
        })
    }

    /// The functions that are shown for an address, outermost first.
    pub fn locations(&self, address: AddressId) -> impl DoubleEndedIterator<Item = LocationId> {
        let is_shown = |at: &LocationId| {
            !self.hidden_functions.get(self.profile[*at].function.0 as usize).is_some_and(|hidden| *hidden)
        };
        self.unhidden_locations(address).filter(is_shown)
    }

    fn unhidden_locations(&self, address: AddressId) -> impl DoubleEndedIterator<Item = LocationId> + use<> {
        self.profile[address].locations().take(if self.filter.no_inline { 1 } else { usize::MAX })
    }

    /// The part of a stack that its cost is charged to. Every thread leaves the CPU in the scheduler, so what
    /// tells waits apart is the call that entered the kernel.
    pub(super) fn charged(&self, stack: StackId, state: State) -> StackId {
        let profile = self.profile;
        let is_charged = |stack: &StackId| {
            state == State::Running
                || profile.node(*stack).is_some_and(|node| !profile.module_at(node.address).kind.is_kernel())
        };
        let mut outward = std::iter::successors(Some(stack), |stack| Some(profile.node(*stack)?.parent));
        outward.find(is_charged).unwrap_or(stack)
    }

    pub fn innermost(&self, stack: StackId) -> Option<LocationId> {
        self.profile.frames(stack).find_map(|node| self.locations(node.address).next_back())
    }

    fn choose_stacks(&self) -> Result<Vec<bool>, Error> {
        let Self { profile, filter, .. } = self;
        if filter.focus.is_none() && filter.ignore.is_none() {
            return Ok(Vec::new());
        }
        let mut kept = vec![true; profile.nodes.len()];
        for (regex, is_wanted) in [(&filter.focus, true), (&filter.ignore, false)] {
            let Some(regex) = regex else { continue };
            let matches = matching(profile, regex);
            if is_wanted && !matches.contains(&true) {
                return unanswerable(format!(
                    "no function matches --focus {:?}{}",
                    regex.as_str(),
                    near_functions(profile, regex.as_str())
                ));
            }
            let mut passes_through = vec![false; kept.len()];
            for (index, node) in profile.nodes.iter().enumerate().skip(StackId::FIRST_NODE.0 as usize) {
                let here =
                    self.unhidden_locations(node.address).any(|at| matches[profile[at].function.0 as usize]);
                passes_through[index] = here || passes_through[node.parent.0 as usize];
            }
            kept.iter_mut().zip(passes_through).for_each(|(kept, passes)| *kept &= passes == is_wanted);
        }
        Ok(kept)
    }

    fn choose_leaves(&self) -> Result<Vec<bool>, Error> {
        let Self { profile, filter, .. } = self;
        if filter.dsos.is_empty() && filter.symbols.is_empty() {
            return Ok(Vec::new());
        }
        let mut symbols = Vec::new();
        for name in &filter.symbols {
            symbols.extend(functions_called(profile, name)?);
        }
        let binaries = choose_binaries(profile, &filter.dsos)?;
        let is_wanted = |Function { binary, name, .. }: &Function| {
            (symbols.is_empty() || symbols.contains(name))
                && binaries.get(binary.0 as usize).copied().unwrap_or(true)
        };
        let is_kept =
            |stack| self.innermost(StackId(stack)).is_some_and(|at| is_wanted(profile.function_at(at)));
        Ok((0..profile.nodes.len() as u32).map(is_kept).collect())
    }
}

/// By function.
fn matching(profile: &Profile, regex: &Regex) -> Vec<bool> {
    profile.functions.iter().map(|function| regex.is_match(&profile[function.name])).collect()
}

fn near_functions(profile: &Profile, name: &str) -> String {
    let near = near_matches(name, profile.functions.iter().skip(1).map(|function| &*profile[function.name]));
    if near.starts_with("; did") { near } else { "; `preport --children` lists the functions".into() }
}

/// The function with exactly this name or else those that have it apart from their scope, template
/// arguments and parameters.
pub(super) fn functions_called(profile: &Profile, wanted: &str) -> Result<Vec<TextId>, Error> {
    let mut names: Vec<_> = profile.functions.iter().map(|function| function.name).collect();
    names.sort_unstable();
    names.dedup();
    if let Some(exact) = profile.texts.find(wanted).filter(|exact| names.contains(exact)) {
        return Ok(vec![exact]);
    }
    let bare = crate::render::bare_name(wanted);
    let is_it = |name: &TextId| {
        crate::render::bare_name(&profile[*name])
            .strip_suffix(&bare)
            .is_some_and(|scope| scope.is_empty() || scope.ends_with("::"))
    };
    names.retain(is_it);
    if names.is_empty() {
        return unanswerable(format!("no function is called {wanted:?}{}", near_functions(profile, wanted)));
    }
    Ok(names)
}

fn choose_binaries(profile: &Profile, wanted: &[String]) -> Result<Vec<bool>, Error> {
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

fn choose_threads(profile: &Profile, filter: &Filter) -> Result<Vec<bool>, Error> {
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

fn choose_comms(profile: &Profile, wanted: &[String]) -> Result<Vec<bool>, Error> {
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

fn measures(profile: &Profile, wanted: &[String]) -> Result<Vec<Measure>, Error> {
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
            measure.name.rsplit_once(':').is_some_and(|(base, _)| base.eq_ignore_ascii_case(name))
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
