//! Chunks to the model. What a damaged chunk would have defined becomes a placeholder.

use std::fs::File;
use std::io::{Read, Seek};

use foldhash::HashMap;
use precord_format::{
    Chunk, ChunkKind, Decoder, Error, Event, EventId, FileOffset, FrameKind, Item, Loss, Mapping, Module,
    ModuleId, ModuleKind, NameProblem, NameSource, Packed, Pid, Rate, Reader, SegmentId, StackEnd, StackId,
    StackNode, Table, Task, TaskChange, TaskChangeKind, TaskId, Tid, Timestamp, Unit, UnwindMethod, limits,
};

use super::samples::{Block, Stored};
use super::{
    Address, AddressId, Binary, BinaryId, Function, FunctionId, Location, Node, Profile, Recording, Texts,
    Thread,
};

/// The memory that any recording may take, and the more that each byte of it allows. Real ones need under 50.
const FREE_BYTES: u64 = 256 << 20;
const BYTES_A_BYTE: u64 = 1000;
const MAX_EVENTS: usize = 4096;

/// The first row of each of these tables is its placeholder.
pub(super) const UNKNOWN_THREAD: TaskId = TaskId(0);
const UNKNOWN_BINARY: BinaryId = BinaryId(0);
const UNKNOWN_FRAME: FrameRow = (AddressId(0), FrameKind::Exact, UnwindMethod::Other);

type FrameRow = (AddressId, FrameKind, UnwindMethod);

pub enum Input {
    /// Samples are read from it again whenever they are needed.
    File(File),
    /// Samples are kept, compressed.
    Stream(Box<dyn Read + Send>),
}

#[derive(Default)]
pub(super) struct Lookup {
    threads: HashMap<(usize, Task), TaskId>,
    binaries: HashMap<(usize, Module), BinaryId>,
    addresses: HashMap<(BinaryId, FileOffset), AddressId>,
    pub functions: HashMap<Function, FunctionId>,
}

/// From a segment's ids to the profile's.
#[derive(Default)]
pub(super) struct SegmentIds {
    id: SegmentId,
    pub recording: usize,
    pub events: Vec<EventId>,
    pub tasks: Vec<TaskId>,
    modules: Vec<BinaryId>,
    frames: Vec<FrameRow>,
    stacks: Vec<StackId>,
}

impl SegmentIds {
    pub fn stack(&self, id: StackId) -> StackId {
        match id.0.checked_sub(StackId::FIRST_NODE.0) {
            Some(index) => {
                self.stacks.get(index as usize).copied().unwrap_or(StackId::empty(StackEnd::Damaged))
            }
            None => id,
        }
    }

    fn module(&self, id: ModuleId) -> BinaryId {
        self.modules.get(id.0 as usize).copied().unwrap_or(UNKNOWN_BINARY)
    }
}

pub(super) fn check_memory(needed: u64, file_bytes: u64) -> Result<(), Error> {
    match needed > FREE_BYTES + BYTES_A_BYTE * file_bytes {
        true => Err(Error::OverLimit {
            what: "bytes of memory for each byte of the file",
            limit: BYTES_A_BYTE as usize,
        }),
        false => Ok(()),
    }
}

/// Makes room for a table's rows. Ids that were skipped are those of a damaged chunk.
fn skip_to<T: Clone>(ids: &mut Vec<T>, first: u32, placeholder: T) -> Result<(), Error> {
    if (first as usize) < ids.len() {
        return Err(Error::Malformed(
            "it defines an id twice; was it joined from several recordings?".into(),
        ));
    }
    ids.resize(first as usize, placeholder);
    Ok(())
}

impl Default for Profile {
    fn default() -> Self {
        let mut texts = Texts::default();
        let name = texts.intern("[damaged]");
        let (address, kind, method) = UNKNOWN_FRAME;
        let root = |code| Node {
            parent: StackId(code),
            address,
            kind,
            method,
            end: StackEnd::from_code(code.into()),
            depth: 0,
        };
        let module = Module::new(ModuleKind::Other, "[damaged]");
        let (source, problem) = (Some(NameSource::Nothing), Some(NameProblem::Other));
        Self {
            recordings: Vec::new(),
            events: Vec::new(),
            threads: vec![Thread {
                recording: 0,
                pid: Pid(u32::MAX),
                tid: Tid(u32::MAX),
                start: 0,
                exit: None,
                names: Vec::new(),
                fallback: name,
            }],
            binaries: vec![Binary { source, problem, ..Binary::new(0, module, name, Default::default()) }],
            addresses: vec![Address {
                binary: UNKNOWN_BINARY,
                offset: FileOffset(0),
                symbol: None,
                locations: 0..1,
                source,
                is_named: false,
            }],
            nodes: (0..StackId::FIRST_NODE.0).map(root).collect(),
            functions: vec![Function { binary: UNKNOWN_BINARY, name, is_named: false }],
            locations: vec![Location { function: FunctionId(0), file: None, line: 0, is_inlined: false }],
            texts,
            excerpts: Vec::new(),
            lookup: Lookup::default(),
            blocks: Vec::new(),
            segments: Vec::new(),
            spans: Default::default(),
        }
    }
}

impl Profile {
    /// Reads a whole recording. Call `settle` once all are in.
    pub fn load(&mut self, name: &str, input: Input) -> Result<(), Error> {
        let (source, file): (Box<dyn Read>, _) = match input {
            Input::File(mut file) => {
                file.rewind()?;
                (Box::new(file.try_clone()?), Some(file))
            }
            Input::Stream(stream) => (stream, None),
        };
        let mut reader = Reader::new(source)?;
        let mut assembler = Assembler::new(self, name, file);
        while let Some(item) = reader.next_item()? {
            assembler.accept(self, item)?;
        }
        self.recordings[assembler.recording].bytes = reader.bytes_read();
        Ok(())
    }

    pub(super) fn address_id(&mut self, binary: BinaryId, offset: FileOffset) -> AddressId {
        *self.lookup.addresses.entry((binary, offset)).or_insert_with(|| {
            self.addresses.push(Address {
                binary,
                offset,
                symbol: None,
                locations: 0..0,
                source: None,
                is_named: false,
            });
            AddressId(self.addresses.len() as u32 - 1)
        })
    }

    fn add_event(&mut self, recording: usize, event: Event) -> Result<EventId, Error> {
        // One recording can have two events of one name, which must not be added up.
        let twins =
            self.recordings[recording].events.iter().filter(|(other, _)| other.name == event.name).count();
        let name = if twins > 0 { format!("{}#{}", event.name, twins + 1) } else { event.name.clone() };
        let known = self.events.iter().position(|known| known.name == name && known.unit == event.unit);
        let id = EventId(known.unwrap_or(self.events.len()) as u32);
        if id.0 as usize >= MAX_EVENTS {
            return Err(Error::OverLimit { what: "events", limit: MAX_EVENTS });
        }
        self.events.extend(known.is_none().then(|| Event { name, ..event.clone() }));
        self.recordings[recording].events.push((event, id));
        Ok(id)
    }

    fn add_thread(&mut self, recording: usize, task: Task) -> TaskId {
        *self.lookup.threads.entry((recording, task)).or_insert_with(|| {
            let (start, fallback) = (
                self.recordings[recording].since_start(task.start),
                self.texts.intern(&format!(":{}", task.tid.0 as i32)),
            );
            self.threads.push(Thread {
                recording,
                pid: task.pid,
                tid: task.tid,
                start,
                exit: None,
                names: Vec::new(),
                fallback,
            });
            TaskId(self.threads.len() as u32 - 1)
        })
    }

    fn change_thread(&mut self, thread: TaskId, change: &TaskChange) {
        let thread = &mut self.threads[thread.0 as usize];
        let time = self.recordings[thread.recording].since_start(change.time);
        match change.kind {
            TaskChangeKind::Exited => thread.exit = Some(time),
            TaskChangeKind::Named | TaskChangeKind::Exec => {
                let name = self.texts.intern(&String::from_utf8_lossy(&change.name));
                let since = time.max(thread.names.last().map_or(0, |(last, _)| *last));
                thread.names.push((since, name));
            }
            TaskChangeKind::Other => {}
        }
    }

    fn add_binary(&mut self, recording: usize, module: Module, home: (SegmentId, ModuleId)) -> BinaryId {
        *self.lookup.binaries.entry((recording, module.clone())).or_insert_with(|| {
            let name = self.texts.intern(&String::from_utf8_lossy(&module.path));
            self.binaries.push(Binary::new(recording, module, name, home));
            BinaryId(self.binaries.len() as u32 - 1)
        })
    }

    fn add_stacks(&mut self, ids: &mut SegmentIds, table: Table<StackNode>) -> Result<(), Error> {
        skip_to(
            &mut ids.stacks,
            table.first.saturating_sub(StackId::FIRST_NODE.0),
            StackId::empty(StackEnd::Damaged),
        )?;
        for row in table.rows {
            let parent = ids.stack(row.parent);
            let (address, kind, method) =
                ids.frames.get(row.frame.0 as usize).copied().unwrap_or(UNKNOWN_FRAME);
            let Node { end, depth, .. } = self.nodes[parent.0 as usize];
            if usize::from(depth) >= limits::STACK_DEPTH {
                return Err(Error::OverLimit { what: "frames in a stack", limit: limits::STACK_DEPTH });
            }
            ids.stacks.push(StackId(self.nodes.len() as u32));
            self.nodes.push(Node { parent, address, kind, method, end, depth: depth + 1 });
        }
        Ok(())
    }
}

/// Adds one recording's chunks to a profile, one at a time.
pub struct Assembler {
    recording: usize,
    segments: HashMap<SegmentId, usize>,
    decoder: Decoder,
    /// A generous estimate of the memory that its chunks have taken.
    spent: u64,
}

impl Assembler {
    /// With a file, samples are left in it and read again when needed.
    pub fn new(profile: &mut Profile, name: &str, file: Option<File>) -> Self {
        profile.recordings.push(Recording {
            name: name.into(),
            run: None,
            events: Vec::new(),
            totals: None,
            losses: Vec::new(),
            mappings: Vec::new(),
            remarks: Vec::new(),
            is_finished: false,
            is_trimmed: false,
            damaged_bytes: 0,
            segments: 0,
            bytes: 0,
            whole_bytes: 0,
            bytes_of_names: 0,
            is_live: false,
            origin: None,
            file: file.map(Into::into),
        });
        Self {
            recording: profile.recordings.len() - 1,
            segments: HashMap::default(),
            decoder: Decoder::default(),
            spent: 0,
        }
    }

    pub fn accept(&mut self, profile: &mut Profile, item: Item) -> Result<(), Error> {
        let recording = &mut profile.recordings[self.recording];
        let packed = match item {
            Item::Chunk(packed) => packed,
            Item::Damage { bytes } => {
                recording.damaged_bytes += bytes as u64;
                return Ok(());
            }
        };
        recording.bytes = packed.position + packed.size_in_file() as u64;
        recording.whole_bytes = recording.bytes;
        if matches!(packed.kind, ChunkKind::Names | ChunkKind::Image) {
            recording.bytes_of_names += packed.size_in_file() as u64;
        }
        if packed.kind == ChunkKind::Run && recording.run.is_none() {
            recording.is_trimmed = packed.segment > SegmentId(0);
        }
        let segment = *self.segments.entry(packed.segment).or_insert_with(|| {
            profile.segments.push(SegmentIds {
                id: packed.segment,
                recording: self.recording,
                ..SegmentIds::default()
            });
            profile.segments.len() - 1
        });
        let mut ids = std::mem::take(&mut profile.segments[segment]);
        let result = match packed.kind {
            ChunkKind::Samples => self
                .spend(profile, &packed, &Chunk::Samples(Vec::new()), &ids)
                .and_then(|()| self.add_samples(profile, segment, &mut ids, packed)),
            _ => self.decoder.decode(&packed).and_then(|chunk| {
                self.spend(profile, &packed, &chunk, &ids)?;
                self.add(profile, &mut ids, chunk)
            }),
        };
        profile.segments[segment] = ids;
        result
    }

    fn spend(
        &mut self,
        profile: &Profile,
        packed: &Packed,
        chunk: &Chunk,
        ids: &SegmentIds,
    ) -> Result<(), Error> {
        let rows = |first: u32, count: usize, known: usize| (first as usize + count).saturating_sub(known);
        let rows = match chunk {
            Chunk::Tasks(table) => 4 * rows(table.first, table.rows.len(), ids.tasks.len()),
            Chunk::Modules(table) => 10 * rows(table.first, table.rows.len(), ids.modules.len()),
            Chunk::Frames(table) => 4 * rows(table.first, table.rows.len(), ids.frames.len()),
            Chunk::Stacks(table) => rows(table.first, table.rows.len(), ids.stacks.len()),
            Chunk::Names(names) => 4 * names.addresses.len() + names.locations.len(),
            Chunk::TaskChanges(rows) => rows.len(),
            Chunk::Losses(rows) => rows.len(),
            Chunk::Excerpt(excerpt) => 2 * excerpt.lines.len(),
            Chunk::Mappings(rows) => 2 * rows.len(),
            _ => 0,
        };
        self.spent += (32 * rows + packed.decompressed_size()) as u64;
        check_memory(self.spent, profile.recordings[self.recording].bytes)
    }

    fn add(&mut self, profile: &mut Profile, ids: &mut SegmentIds, chunk: Chunk) -> Result<(), Error> {
        let index = self.recording;
        let recording = &mut profile.recordings[index];
        match chunk {
            Chunk::Run(run) => {
                recording.segments += 1;
                recording.origin.get_or_insert(run.start);
                recording.run.get_or_insert(run);
            }
            Chunk::Events(table) => {
                if table.first as usize != ids.events.len() {
                    return Err(Error::Malformed(
                        "its events are out of order; was it joined from several recordings?".into(),
                    ));
                }
                for event in table.rows {
                    let known = profile.recordings[index]
                        .events
                        .get(ids.events.len())
                        .filter(|(known, _)| *known == event);
                    let id = known.map(|(_, id)| *id).map_or_else(|| profile.add_event(index, event), Ok)?;
                    ids.events.push(id);
                }
            }
            Chunk::Tasks(table) => {
                recording.origin = recording.origin.or(table.rows.first().map(|task| task.start));
                skip_to(&mut ids.tasks, table.first, UNKNOWN_THREAD)?;
                ids.tasks.extend(table.rows.into_iter().map(|task| profile.add_thread(index, task)));
            }
            Chunk::TaskChanges(changes) => {
                let known = changes
                    .iter()
                    .filter_map(|change| Some((*ids.tasks.get(change.task.0 as usize)?, change)));
                known
                    .filter(|(thread, _)| *thread != UNKNOWN_THREAD)
                    .for_each(|(thread, change)| profile.change_thread(thread, change));
            }
            Chunk::Modules(table) => {
                skip_to(&mut ids.modules, table.first, UNKNOWN_BINARY)?;
                let rows = table.rows.into_iter().zip(table.first..);
                ids.modules.extend(
                    rows.map(|(module, id)| profile.add_binary(index, module, (ids.id, ModuleId(id)))),
                );
            }
            Chunk::Frames(table) => {
                skip_to(&mut ids.frames, table.first, UNKNOWN_FRAME)?;
                for frame in table.rows {
                    let row = match ids.module(frame.module) {
                        UNKNOWN_BINARY => UNKNOWN_FRAME,
                        binary => {
                            (profile.address_id(binary, frame.lookup_offset()), frame.kind, frame.method)
                        }
                    };
                    ids.frames.push(row);
                }
            }
            Chunk::Stacks(table) => profile.add_stacks(ids, table)?,
            Chunk::Losses(losses) => {
                let event = |loss: &Loss| ids.events.get(loss.event?.0 as usize).copied();
                recording.losses.extend(losses.iter().map(|loss| Loss { event: event(loss), ..*loss }));
            }
            Chunk::Mappings(mappings) => {
                let global = |mapping: &Mapping| Mapping {
                    module: ModuleId(ids.module(mapping.module).0),
                    ..*mapping
                };
                recording.mappings.extend(mappings.iter().map(global));
            }
            Chunk::Image(image) => {
                profile.binaries[ids.module(image.module).0 as usize].image = Some(image.bytes.into())
            }
            Chunk::Names(names) if ids.module(names.module) != UNKNOWN_BINARY => {
                profile.add_names(ids.module(names.module), &names)
            }
            Chunk::Code(code) => profile.binaries[ids.module(code.module).0 as usize].code.push(code),
            Chunk::Excerpt(excerpt) => profile.excerpts.push(excerpt),
            Chunk::Totals(totals) => recording.totals = Some(totals),
            Chunk::Remark(remark) => recording.remarks.push(remark),
            Chunk::End => recording.is_finished = true,
            Chunk::Names(_) | Chunk::Samples(_) => {}
        }
        Ok(())
    }

    fn add_samples(
        &mut self,
        profile: &mut Profile,
        segment: usize,
        ids: &mut SegmentIds,
        packed: Packed,
    ) -> Result<(), Error> {
        let recording = &mut profile.recordings[self.recording];
        if recording.damaged_bytes > 0
            && let Chunk::Samples(samples) = self.decoder.decode(&packed)?
        {
            recording.origin = recording.origin.or(samples.iter().map(|sample| sample.time).min());
            // Every segment has the same events, so another's will do.
            for missing in
                ids.events.len()..=samples.iter().map(|sample| sample.event.0 as usize).max().unwrap_or(0)
            {
                let known = profile.recordings[self.recording].events.get(missing).map(|(_, id)| *id);
                ids.events.push(
                    known.map_or_else(|| profile.add_event(self.recording, unknown_event(missing)), Ok)?,
                );
            }
        }
        let recording = &mut profile.recordings[self.recording];
        recording.origin.get_or_insert(Timestamp(0));
        let stored = match recording.file {
            Some(_) => Stored::InFile { position: packed.position, size: packed.size_in_file() },
            None => Stored::Held(packed),
        };
        profile.blocks.push(Block { segment, stored, replaced_stacks: Vec::new() });
        Ok(())
    }
}

fn unknown_event(index: usize) -> Event {
    Event {
        name: format!("[damaged event {}]", index + 1),
        unit: Unit::Other,
        rate: Rate::Measured,
        attr_type: u32::MAX,
        attr_config: (0, 0, 0),
        precision: 0,
        user: true,
        kernel: true,
        kernel_refused: false,
        has_data_addresses: false,
        fallback: None,
    }
}
