//! What rows can be told apart by. Adding a key is adding a constant, and naming it in `Key::ALL`.

use precord_format::{Sample, SampleFlags, TaskId};

use super::lookup::near_matches;
use super::{Selection, Value};
use crate::profile::{LocationId, Profile, TextId};

#[derive(Clone, Copy)]
pub(super) enum Pick {
    /// The same for all frames of a sample.
    OfSample(fn(&Selection, &Sample) -> u64),
    OfFrame(fn(&Profile, LocationId) -> u64),
}

#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    aliases: &'static [&'static str],
    /// The heading of its column.
    pub title: &'static str,
    pub(super) pick: Pick,
    pub(super) show: fn(&Profile, u64) -> Value,
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl std::fmt::Debug for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

/// What a key picks where the sample or frame has no such thing.
pub(super) const NONE: u64 = u64::MAX;
const CACHE_LINE_BYTES: u64 = 64;

const fn key(
    name: &'static str,
    aliases: &'static [&'static str],
    title: &'static str,
    pick: Pick,
    show: fn(&Profile, u64) -> Value,
) -> Key {
    Key { name, aliases, title, pick, show }
}

fn text(profile: &Profile, id: u64) -> Value {
    if id == NONE { Value::Empty } else { Value::Text(profile[TextId(id as u32)].clone()) }
}

fn id(_: &Profile, id: u64) -> Value {
    if id == NONE { Value::Empty } else { Value::Id((id as i32).into()) }
}

fn address(_: &Profile, address: u64) -> Value {
    if address == NONE { Value::Empty } else { Value::Address(address) }
}

fn data_address(sample: &Sample, granule: u64) -> u64 {
    sample.fields.get(precord_format::Field::DataAddress).map_or(NONE, |address| address - address % granule)
}

fn page(selection: &Selection, sample: &Sample) -> u64 {
    let run = &selection.profile.recordings[selection.profile[sample.task].recording].run;
    data_address(
        sample,
        run.as_ref().map(|run| run.page_size.into()).filter(|size| *size > 0).unwrap_or(4096),
    )
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Waiting,
    Preempted,
}

impl State {
    pub fn of(sample: &Sample) -> Self {
        Self::picked((sample.flags.0 & (SampleFlags::WAITING.0 | SampleFlags::PREEMPTED.0)).into())
    }

    /// From a tally's value for `Key::STATE`.
    pub fn picked(value: u64) -> Self {
        [Self::Running, Self::Waiting, Self::Preempted][value.min(2) as usize]
    }

    pub fn name(self) -> &'static str {
        ["running", "waiting", "preempted"][self as usize]
    }
}

fn source_line(profile: &Profile, location: LocationId) -> u64 {
    profile[location].file.map_or(NONE, |file| u64::from(file.0) << 32 | u64::from(profile[location].line))
}

fn show_source_line(profile: &Profile, line: u64) -> Value {
    (line != NONE).then(|| format!("{}:{}", profile[TextId((line >> 32) as u32)], line as u32)).into()
}

fn host(selection: &Selection, sample: &Sample) -> u64 {
    let recordings = &selection.profile.recordings;
    let host = |index: usize| recordings[index].run.as_ref().map(|run| &run.host);
    let own = host(selection.profile[sample.task].recording);
    (0..recordings.len()).position(|index| host(index) == own).unwrap_or(0) as u64
}

use Pick::{OfFrame, OfSample};

impl Key {
    /// A reused tid is another thread.
    pub const TID: Self =
        key("tid", &["thread"], "Tid", OfSample(|_, sample| sample.task.0.into()), |profile, task| {
            id(profile, profile[TaskId(task as u32)].tid.0.into())
        });
    pub const PID: Self = key(
        "pid",
        &["tgid", "process"],
        "Pid",
        OfSample(|of, sample| of.profile[sample.task].pid.0.into()),
        id,
    );
    pub const COMM: Self = key(
        "comm",
        &["command"],
        "Thread",
        OfSample(|of, sample| of.profile[sample.task].name_at(sample.time.0).0.into()),
        text,
    );
    /// What `tid` brings with it: one name for each thread, even if it has had several.
    pub(super) const LAST_COMM: Self =
        Self { pick: OfSample(|of, sample| of.profile[sample.task].last_name().0.into()), ..Self::COMM };
    pub const DSO: Self = key(
        "dso",
        &["binary", "module"],
        "Binary",
        OfFrame(|profile, at| profile[profile.function_at(at).binary].name.0.into()),
        text,
    );
    pub const SYM: Self = key(
        "sym",
        &["symbol", "function"],
        "Function",
        OfFrame(|profile, at| profile.function_at(at).name.0.into()),
        text,
    );
    /// An offset means nothing in another build, so a binary's unnamed code is one function.
    pub(super) const STABLE_SYM: Self = Self {
        pick: OfFrame(|profile, at| match profile.function_at(at) {
            function if function.is_named => function.stable_name.0.into(),
            function => 1 << 32 | u64::from(profile[function.binary].name.0),
        }),
        show: |profile, id| {
            if id >> 32 == 0 {
                text(profile, id)
            } else {
                format!("[unnamed in {}]", profile[TextId(id as u32)]).into()
            }
        },
        ..Self::SYM
    };
    pub const CPU: Self =
        key("cpu", &[], "CPU", OfSample(|_, sample| sample.cpu.map_or(NONE, u64::from)), id);
    pub const SRCLINE: Self = key("srcline", &["line"], "Line", OfFrame(source_line), show_source_line);
    pub const SRCFILE: Self = key(
        "srcfile",
        &[],
        "Source",
        OfFrame(|profile, at| profile[at].file.map_or(NONE, |file| file.0.into())),
        text,
    );
    pub const TIME: Self = key(
        "time",
        &[],
        "From",
        OfSample(|of, sample| sample.time.0 - sample.time.0 % of.interval),
        |_, time| Value::Time(time),
    );
    pub const ADDR: Self =
        key("addr", &["address", "daddr"], "Address", OfSample(|_, sample| data_address(sample, 1)), address);
    pub const PAGE: Self = key("page", &[], "Page", OfSample(page), address);
    pub const CACHELINE: Self = key(
        "cacheline",
        &["dcacheline"],
        "Cache line",
        OfSample(|_, sample| data_address(sample, CACHE_LINE_BYTES)),
        address,
    );
    pub const STATE: Self =
        key("state", &[], "State", OfSample(|_, sample| State::of(sample) as u64), |_, state| {
            State::picked(state).name().into()
        });
    pub const HOST: Self = key("host", &[], "Host", OfSample(host), |profile, index| {
        profile.recordings[index as usize].run.as_ref().map(|run| &run.host[..]).into()
    });
    pub const FILE: Self = key(
        "file",
        &[],
        "File",
        OfSample(|of, sample| of.profile[sample.task].recording as u64),
        |profile, index| profile.recordings[index as usize].name[..].into(),
    );

    #[rustfmt::skip]
    pub const ALL: [Self; 15] = [
        Self::TID, Self::PID, Self::COMM, Self::DSO, Self::SYM, Self::CPU, Self::SRCLINE, Self::SRCFILE, Self::TIME,
        Self::ADDR, Self::PAGE, Self::CACHELINE, Self::STATE, Self::HOST, Self::FILE,
    ];

    pub(super) fn needs_data_addresses(&self) -> bool {
        [Self::ADDR, Self::PAGE, Self::CACHELINE].contains(self)
    }
}

impl std::str::FromStr for Key {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_it = |key: &Self| {
            key.aliases.iter().chain([&key.name]).any(|one| one.eq_ignore_ascii_case(name.trim()))
        };
        let unknown =
            || format!("there is no sort key {name:?}{}", near_matches(name, Self::ALL.map(|key| key.name)));
        Self::ALL.into_iter().find(is_it).ok_or_else(unknown)
    }
}
