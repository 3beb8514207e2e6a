//! The keys that rows can be grouped by (`--sort`). To add a key, add an entry to the `keys!` invocation.
//!
//! A key picks a number from each sample or frame. Costs are added up by those numbers. Only then are the numbers
//! turned into text.

use precord_format::{Field, Sample, SampleFlags, TaskId, WaitReason};

use self::Pick::{OfFrame, OfSample};
use super::{Selection, Value, wakers};
use crate::profile::{LocationId, Profile, TextId};
use crate::text::{Fit, Suggestion, lowercase_words};

pub const NO_STACK: &str = "[no stack]";
/// What a key picks where the sample or frame has no value for that key.
pub const NONE: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub struct Key {
    /// For `--sort`, CSV and JSON. `PartialEq` compares only this name.
    pub name: &'static str,
    aliases: &'static [&'static str],
    /// The heading of its column.
    pub title: &'static str,
    pub(crate) pick: Pick,
    /// Turns the number that `pick` gave into the value of a cell.
    pub(crate) show: fn(&Profile, u64) -> Value,
    /// How a value that is too wide for the column is shortened.
    pub fit: Fit,
    /// Set if the key splits a table into sections when it comes first. It is the noun for one section in the output.
    pub section: Option<&'static str>,
    /// A key whose column is added next to this one's to explain it, such as the thread's name next to a tid.
    pub(crate) label: Option<&'static Key>,
    /// CSV and JSON have no column for it.
    pub is_only_for_people: bool,
    /// The optional field of samples that it reads.
    pub(crate) needs: Option<Need>,
    /// How `preport diff` treats the key.
    pub(crate) in_diff: InDiff,
}

#[derive(Clone, Copy)]
pub enum Pick {
    /// The same for all frames of a sample.
    OfSample(fn(&Selection, &Sample) -> u64),
    /// Differs from frame to frame. Only with such a key can a row's total differ from its own cost.
    OfFrame(fn(&Profile, LocationId) -> u64),
}

/// An optional field of samples that a key needs, and the words for the error if it was not recorded.
#[derive(Clone, Copy)]
pub struct Need {
    pub field: Field,
    /// The field's name for people, in the plural.
    pub name: &'static str,
    /// The option of precord that records it.
    pub option: &'static str,
}

#[derive(Clone, Copy)]
pub enum InDiff {
    /// A diff uses the key as it is.
    Same,
    /// A diff rejects the key, because its values differ from run to run.
    Refused,
    /// A diff uses this other key, whose values are comparable between runs.
    Replaced(&'static Key),
}

const DATA_ADDRESSES: Option<Need> =
    Some(Need { field: Field::DataAddress, name: "data addresses", option: "-d" });

const WAITS: Option<Need> = Some(Need { field: Field::Span, name: "waits", option: "--off-cpu" });
const WAKERS: Option<Need> = Some(Need { field: Field::WakerStack, name: "wake-ups", option: "--wakers" });

/// The values of the fields that an entry in `keys!` does not set.
const DEFAULTS: Key = Key {
    name: "",
    aliases: &[],
    title: "",
    pick: OfSample(|_, _| NONE),
    show: text,
    fit: Fit::Whole,
    section: None,
    label: None,
    is_only_for_people: false,
    needs: None,
    in_diff: InDiff::Same,
};

/// Defines a constant for each entry, and lists them all in `Key::ALL`.
macro_rules! keys {
    ($($constant:ident { $($property:ident: $value:expr,)* })*) => {
        impl Key {
            $(pub const $constant: Self = Self { $($property: $value,)* ..DEFAULTS };)*
            pub const ALL: &[Self] = &[$(Self::$constant),*];
        }
    };
}

keys! {
    TID {
        name: "tid", aliases: &["thread"], title: "Tid",
        // Picks the `TaskId` and not the tid, so that two threads with the same tid stay separate.
        pick: OfSample(|_, sample| sample.task.0.into()),
        show: |profile, task| id(profile, profile[TaskId(task as u32)].tid.0.into()),
        section: Some("thread"), label: Some(&LAST_COMM), in_diff: InDiff::Refused,
    }
    PID {
        name: "pid", aliases: &["tgid", "process"], title: "Pid",
        pick: OfSample(|selection, sample| selection.profile[sample.task].pid.0.into()), show: id,
        section: Some("group"), label: Some(&PROCESS_LABEL), in_diff: InDiff::Refused,
    }
    COMM {
        name: "comm", aliases: &["command"], title: "Thread", fit: Fit::KeepStart,
        pick: OfSample(|selection, sample| selection.profile[sample.task].name_at(sample.time.0).0.into()),
    }
    DSO {
        name: "dso", aliases: &["binary", "module"], title: "Binary", fit: Fit::KeepStart,
        pick: OfFrame(|profile, at| profile[profile.function_at(at).binary].name.0.into()),
    }
    SYM {
        name: "sym", aliases: &["symbol", "function"], title: "Function", fit: Fit::Function,
        pick: OfFrame(|profile, at| profile.function_at(at).name.0.into()), show: function,
        in_diff: InDiff::Replaced(&STABLE_SYM),
    }
    CPU {
        name: "cpu", title: "CPU",
        pick: OfSample(|_, sample| sample.cpu.map_or(NONE, u64::from)), show: id,
    }
    SRCLINE {
        name: "srcline", aliases: &["line"], title: "Line", fit: Fit::KeepEnd,
        pick: OfFrame(pick_source_line), show: source_line,
    }
    SRCFILE {
        name: "srcfile", title: "Source", fit: Fit::KeepEnd,
        pick: OfFrame(|profile, at| profile[at].file.map_or(NONE, |file| file.0.into())),
    }
    TIME {
        name: "time", title: "From",
        pick: OfSample(|selection, sample| sample.time.0 - sample.time.0 % selection.interval),
        show: |_, time| Value::Time(time),
        section: Some("group"),
    }
    ADDR {
        name: "addr", aliases: &["address", "daddr"], title: "Address",
        pick: OfSample(|_, sample| data_address(sample, 1)), show: address,
        needs: DATA_ADDRESSES, in_diff: InDiff::Refused,
    }
    PAGE {
        name: "page", title: "Page",
        pick: OfSample(pick_page), show: address,
        needs: DATA_ADDRESSES, in_diff: InDiff::Refused,
    }
    CACHELINE {
        name: "cacheline", aliases: &["dcacheline"], title: "Cache line",
        pick: OfSample(|_, sample| data_address(sample, CACHE_LINE_BYTES)), show: address,
        needs: DATA_ADDRESSES, in_diff: InDiff::Refused,
    }
    SIZE {
        name: "size", title: "Size up to",
        pick: OfSample(|_, sample| sample.fields.get(Field::Size).and_then(u64::checked_next_power_of_two).unwrap_or(NONE)),
        show: |_, size| if size == NONE { Value::Empty } else { Value::Count(size) },
        needs: Some(Need { field: Field::Size, name: "allocations", option: "--heap" }),
    }
    STATE {
        name: "state", title: "State",
        pick: OfSample(|_, sample| State::of(sample) as u64), show: |_, state| State::picked(state).name().into(),
    }
    REASON {
        name: "reason", title: "Reason",
        pick: OfSample(|selection, sample| selection.profile.wait_reason(sample).map_or(NONE, |reason| reason as u64)),
        show: reason, needs: WAITS,
    }
    WAKER {
        name: "waker", title: "Woken by", fit: Fit::KeepStart,
        pick: OfSample(wakers::pick_waker), show: wakers::show_waker,
        needs: WAKERS, in_diff: InDiff::Refused,
    }
    WAKER_SYM {
        name: "waker_sym", title: "Woken from", fit: Fit::Function,
        pick: OfSample(wakers::pick_waker_function), needs: WAKERS,
    }
    HOST {
        name: "host", title: "Host", fit: Fit::KeepStart,
        pick: OfSample(pick_host),
        show: |profile, index| profile.recordings[index as usize].run.as_ref().map(|run| &run.host[..]).into(),
    }
    FILE {
        name: "file", title: "File", fit: Fit::KeepEnd,
        pick: OfSample(|selection, sample| selection.profile[sample.task].recording as u64),
        show: |profile, index| profile.recordings[index as usize].name[..].into(),
        in_diff: InDiff::Refused,
    }
}

/// A thread's last name, so that a renamed thread still has a single row.
const LAST_COMM: Key = Key {
    pick: OfSample(|selection, sample| selection.profile[sample.task].last_name().0.into()),
    ..Key::COMM
};

/// A process's title, command or name. It picks the `TaskId` of the main thread, which identifies the process.
const PROCESS_LABEL: Key = Key {
    name: "process_label",
    title: "Process",
    fit: Fit::KeepStart,
    pick: OfSample(|selection, sample| selection.profile.process_of(sample.task).thread.0.into()),
    show: |profile, task| {
        let process = profile.process_of(TaskId(task as u32));
        process.short_command().map_or_else(|| Value::Text(process.name(profile).clone()), Value::from)
    },
    is_only_for_people: true,
    ..DEFAULTS
};

/// `SYM` for diffs. Unnamed code is normally identified by its offset, which changes from build to build.
/// This key treats all of a binary's unnamed code as one function instead.
const STABLE_SYM: Key = Key {
    name: "sym",
    title: "Function",
    fit: Fit::Function,
    pick: OfFrame(pick_stable_function),
    show: function,
    ..DEFAULTS
};

const CACHE_LINE_BYTES: u64 = 64;
/// Marks a picked `TextId` as the name of a binary, which stands for its unnamed code.
const UNNAMED_IN_BINARY: u64 = 1 << 32;

fn pick_stable_function(profile: &Profile, at: LocationId) -> u64 {
    let function = profile.function_at(at);
    if function.is_named {
        function.stable_name.0.into()
    } else {
        UNNAMED_IN_BINARY | u64::from(profile[function.binary].name.0)
    }
}

/// The file's `TextId` in the upper 32 bits, and the line number in the lower 32.
fn pick_source_line(profile: &Profile, at: LocationId) -> u64 {
    profile[at].file.map_or(NONE, |file| u64::from(file.0) << 32 | u64::from(profile[at].line))
}

/// Rounded down to a multiple of `alignment`.
fn data_address(sample: &Sample, alignment: u64) -> u64 {
    sample.fields.get(Field::DataAddress).map_or(NONE, |address| address - address % alignment)
}

fn pick_page(selection: &Selection, sample: &Sample) -> u64 {
    const USUAL_PAGE_BYTES: u64 = 4096;
    let recording = &selection.profile.recordings[selection.profile[sample.task].recording];
    let page_bytes = recording.run.as_ref().map(|run| run.page_size.into()).filter(|bytes| *bytes > 0);
    data_address(sample, page_bytes.unwrap_or(USUAL_PAGE_BYTES))
}

/// The index of the first recording from the same host.
fn pick_host(selection: &Selection, sample: &Sample) -> u64 {
    let recordings = &selection.profile.recordings;
    let host = |index: usize| recordings[index].run.as_ref().map(|run| &run.host);
    let own = host(selection.profile[sample.task].recording);
    (0..recordings.len()).position(|index| host(index) == own).unwrap_or(0) as u64
}

fn text(profile: &Profile, picked: u64) -> Value {
    if picked == NONE { Value::Empty } else { Value::Text(profile[TextId(picked as u32)].clone()) }
}

fn id(_: &Profile, picked: u64) -> Value {
    if picked == NONE { Value::Empty } else { Value::Id((picked as i32).into()) }
}

fn reason(_: &Profile, picked: u64) -> Value {
    if picked == NONE { Value::Empty } else { lowercase_words(WaitReason::from_code(picked), '-').into() }
}

fn address(_: &Profile, picked: u64) -> Value {
    if picked == NONE { Value::Empty } else { Value::Address(picked) }
}

fn function(profile: &Profile, picked: u64) -> Value {
    if picked == NONE {
        NO_STACK.into()
    } else if picked & UNNAMED_IN_BINARY != 0 {
        format!("[unnamed in {}]", profile[TextId(picked as u32)]).into()
    } else {
        text(profile, picked)
    }
}

fn source_line(profile: &Profile, picked: u64) -> Value {
    if picked == NONE {
        return Value::Empty;
    }
    format!("{}:{}", profile[TextId((picked >> 32) as u32)], picked as u32).into()
}

impl Key {
    /// Whether a row's total cost can differ from its self cost.
    pub fn has_totals(&self) -> bool {
        matches!(self.pick, OfFrame(_))
    }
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

#[derive(Debug, thiserror::Error)]
#[error("there is no sort key {0:?}{1}")]
pub struct UnknownKey(String, Suggestion);

impl std::str::FromStr for Key {
    type Err = UnknownKey;

    fn from_str(typed: &str) -> Result<Self, UnknownKey> {
        let is_typed = |name: &&str| name.eq_ignore_ascii_case(typed.trim());
        match Self::ALL.iter().find(|key| is_typed(&key.name) || key.aliases.iter().any(is_typed)) {
            Some(key) => Ok(*key),
            None => {
                Err(UnknownKey(typed.into(), Suggestion::new(typed, Self::ALL.iter().map(|key| key.name))))
            }
        }
    }
}

/// Whether a thread was on a CPU, blocked, or ready to run and waiting for a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Waiting,
    Preempted,
}

impl State {
    pub fn of(sample: &Sample) -> Self {
        if sample.flags.0 & SampleFlags::PREEMPTED.0 != 0 {
            Self::Preempted
        } else if sample.flags.0 & SampleFlags::WAITING.0 != 0 {
            Self::Waiting
        } else {
            Self::Running
        }
    }

    /// From the number that `Key::STATE` picked.
    pub(super) fn picked(picked: u64) -> Self {
        match picked {
            0 => Self::Running,
            1 => Self::Waiting,
            _ => Self::Preempted,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Preempted => "preempted",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_and_alias_leads_to_its_own_key() {
        for key in Key::ALL {
            assert!(!key.title.is_empty(), "{key:?}");
            for name in key.aliases.iter().chain([&key.name]) {
                assert_eq!(name.to_uppercase().parse::<Key>().ok(), Some(*key));
            }
        }
    }
}
