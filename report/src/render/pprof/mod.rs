//! pprof's `profile.proto`, gzipped.
//!
//! Concatenated protocol buffer messages are parsed as one merged message. Each sample is therefore written
//! immediately, as a `Profile` of its own. The tables that the samples refer to come last.
//!
//! `messages` has the format's types.

mod messages;

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use precord_format::{EventKind, ModuleKind, Unit};
use prost::Message;

use self::messages::{Function, Label, Line, Location, Mapping, Profile, Sample, ValueType};
use super::sheets::shown_command;
use crate::note::Note;
use crate::profile::{TextId, Texts};
use crate::query::{self, Entry, Group, Measure, Selection, State, Tally};
use crate::text::escape_for_terminal;
use crate::view::Answer;
use crate::view::heap::AllocationCounts;
use crate::view::stacks::missing_frames_label;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Frame {
    Code(query::Frame),
    /// A placeholder frame, such as `[truncated]`.
    Remark(&'static str),
}

struct Builder<'a> {
    selection: &'a Selection<'a>,
    columns: &'a [Column<'a>],
    out: Profile,
    strings: Texts,
    /// Function ids, keyed by the string indexes of (name, file).
    functions: HashMap<(u64, u64), u64>,
    /// Each frame's location id. It is 0 for an address whose functions are all hidden.
    locations: HashMap<Frame, u64>,
    /// The index in `strings` of each of the profile's texts that has been used.
    texts: HashMap<TextId, u64>,
}

impl Builder<'_> {
    /// Returns the text's index in the string table. Control characters are escaped first, because pprof prints strings
    /// on terminals as they are.
    fn string(&mut self, text: &str) -> u64 {
        self.strings.intern(&escape_for_terminal(text)).0.into()
    }

    fn text(&mut self, id: TextId) -> u64 {
        if let Some(index) = self.texts.get(&id) {
            return *index;
        }
        let profile = self.selection.profile;
        let index = self.string(&profile[id]);
        self.texts.insert(id, index);
        index
    }

    /// `name` and `file` are indexes of strings.
    fn line(&mut self, name: u64, file: u64, line: u32) -> Line {
        let function = *self.functions.entry((name, file)).or_insert_with(|| {
            let id = self.out.functions.len() as u64 + 1;
            self.out.functions.push(Function { id, name, file });
            id
        });
        Line { function, line: line.into() }
    }

    /// Adds the frame's location if it is new, and returns its id. The id is 0 if all its functions are hidden.
    fn location(&mut self, frame: Frame) -> u64 {
        if let Some(id) = self.locations.get(&frame) {
            return *id;
        }
        let (selection, profile) = (self.selection, self.selection.profile);
        let mut location = Location { id: self.out.locations.len() as u64 + 1, ..Location::default() };
        match frame {
            Frame::Remark(remark) => {
                let name = self.string(remark);
                location.lines.push(self.line(name, 0, 0));
            }
            Frame::Code(code) => {
                let address = code.address;
                location.mapping = u64::from(profile[address].binary.0) + 1;
                if profile.module_at(address).kind.has_addresses() {
                    location.address = profile[address].offset.0;
                }
                for at in selection.locations(code).rev() {
                    let name = self.text(profile.function_at(at).name);
                    let file = profile[at].file.map_or(0, |file| self.text(file));
                    location.lines.push(self.line(name, file, profile[at].line));
                }
            }
        }
        let id = if location.lines.is_empty() { 0 } else { location.id };
        if id != 0 {
            self.out.locations.push(location);
        }
        *self.locations.entry(frame).or_insert(id)
    }

    fn label(&mut self, key: &str, text: &str) -> Label {
        Label { key: self.string(key), text: self.string(text) }
    }

    fn sample(&mut self, group: Group, entry: &Entry, allocations: u64) -> Sample {
        let (selection, profile) = (self.selection, self.selection.profile);
        let thread = &profile[group.thread()];
        let mut labels = vec![
            self.label("thread", selection.thread_name(group.comm())),
            self.label("tid", &(thread.tid.0 as i32).to_string()),
            self.label("pid", &(thread.pid.0 as i32).to_string()),
        ];
        if group.state() != State::Running {
            labels.push(self.label("state", group.state().name()));
        }
        let code = selection.frames(selection.shown(entry.stack)).map(Frame::Code);
        let frames = code.chain(missing_frames_label(profile, entry.stack).map(Frame::Remark));
        let locations = frames.map(|frame| self.location(frame)).filter(|id| *id != 0).collect();
        let value = |column: &Column| match column.measure.includes(entry.event) {
            true if column.counts_allocations => allocations,
            true => entry.weight.period,
            false => 0,
        };
        let values = self.columns.iter().map(|column| value(column).min(i64::MAX as u64));
        Sample { locations, values: values.collect(), labels }
    }

    fn add_types(&mut self, tally: &Tally) {
        let measures = &self.selection.measures;
        let first = measures.get(tally.index_of_first_sampled(measures));
        for Column { measure, name, unit, counts_allocations } in self.columns {
            let value_type = ValueType { name: self.string(name), unit: self.string(unit) };
            if first == Some(measure) && !counts_allocations {
                let whole = tally.unfiltered_weight(measure);
                self.out.default_sample_type = value_type.name;
                self.out.period_type = Some(if measure.kind.is_heap() {
                    ValueType { name: self.string("space"), ..value_type.clone() }
                } else {
                    value_type.clone()
                });
                self.out.period = (whole.period / whole.samples.max(1)).min(i64::MAX as u64);
            }
            self.out.sample_types.push(value_type);
        }
    }

    fn add_mappings(&mut self) {
        let profile = self.selection.profile;
        let mut binaries: Vec<_> = profile.binaries.iter().zip(1..).collect();
        // pprof assumes that the first mapping is the main program.
        binaries.sort_by_key(|(binary, _)| {
            (binary.module.kind != ModuleKind::File, profile[binary.name].contains(".so"))
        });
        // Mapping 1 is the placeholder for a damaged part of the recording.
        let is_placeholder_used = self.out.locations.iter().any(|location| location.mapping == 1);
        binaries.retain(|(_, id)| *id > 1 || is_placeholder_used);
        for (binary, id) in binaries {
            let path = self.string(&String::from_utf8_lossy(&binary.module.path));
            let build_id =
                self.string(&binary.module.build_id.as_ref().map(ToString::to_string).unwrap_or_default());
            self.out.mappings.push(Mapping {
                id,
                memory_limit: u64::MAX,
                path,
                build_id,
                // With these set, pprof does not go looking for the binaries.
                has_functions: true,
                has_files: true,
                has_lines: true,
                has_inline_frames: true,
            });
        }
    }
}

/// One of the values that each sample has. pprof calls it a sample type.
struct Column<'a> {
    measure: &'a Measure,
    name: String,
    unit: &'static str,
    /// The value is the number of allocations, and not the period.
    counts_allocations: bool,
}

/// The heap's events get the names that Go's heap profiles have. The other names are in a form that Pyroscope accepts.
/// Pyroscope refuses a name with `-`, splits its selectors at `:`, and expects CPU time to be called `cpu`.
fn columns(measures: &[Measure]) -> Vec<Column<'_>> {
    let mut columns = Vec::<Column>::new();
    for (index, measure) in measures.iter().enumerate() {
        let mut add = |mut name: String, unit, counts_allocations| {
            while columns.iter().any(|column| column.name == name) {
                name = format!("{name}_{}", index + 1);
            }
            columns.push(Column { measure, name, unit, counts_allocations });
        };
        if measure.kind.is_heap() {
            let prefix = if measure.kind == EventKind::InUse { "inuse" } else { "alloc" };
            add(format!("{prefix}_objects"), "count", true);
            add(format!("{prefix}_space"), "bytes", false);
            continue;
        }
        let words = measure.name.split(|character: char| !character.is_ascii_alphanumeric());
        let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
        if measure.unit == Unit::Nanoseconds && !measure.has_blocked_time() {
            name = "cpu".into();
        } else if !name.starts_with(char::is_alphabetic) {
            name.insert_str(0, "event_");
        }
        add(name, if measure.unit == Unit::Nanoseconds { "nanoseconds" } else { "count" }, false);
    }
    columns
}

/// `answer` must come from `Query::stacks_by_thread`.
pub fn write(out: &mut dyn Write, answer: &Answer<Option<AllocationCounts>>) -> io::Result<()> {
    let Answer { selection, tally, notes, view: counts } = answer;
    let profile = selection.profile;
    let mut builder = Builder {
        selection,
        columns: &columns(&selection.measures),
        out: Profile::default(),
        strings: Texts::default(),
        functions: HashMap::default(),
        locations: HashMap::default(),
        texts: HashMap::default(),
    };
    // The format requires string 0 to be empty.
    builder.string("");
    builder.add_types(tally);
    let mut gzip = BufWriter::with_capacity(64 << 10, GzEncoder::new(out, Compression::default()));
    let mut allocations = counts.iter().flat_map(AllocationCounts::rounded);
    for entry in &tally.entries {
        let samples = vec![builder.sample(tally.group(entry.group), entry, allocations.next().unwrap_or(0))];
        gzip.write_all(&Profile { samples, ..Profile::default() }.encode_to_vec())?;
    }
    builder.add_mappings();
    let commands = profile.recordings.iter().map(|recording| shown_command(selection, recording));
    let comments = commands.chain(notes.iter().map(Note::to_string));
    builder.out.comments = comments.map(|comment| builder.string(&comment)).collect();
    builder.out.time_nanos = profile
        .recordings
        .iter()
        .find_map(|recording| recording.run.as_ref())
        .map_or(0, |run| run.start_unix);
    builder.out.duration_nanos = profile.duration().unwrap_or(tally.end);
    builder.out.strings =
        (0..builder.strings.count() as u32).map(|id| builder.strings.get(TextId(id)).to_string()).collect();

    gzip.write_all(&builder.out.encode_to_vec())?;
    gzip.into_inner()?.try_finish()
}
