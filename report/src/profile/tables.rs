//! Fills the profile's tables. An id whose definition was in a damaged chunk maps to a placeholder row.

use foldhash::HashMap;
use precord_format::{
    Error, Event, EventId, FileOffset, Module, ModuleId, ModuleKind, NameProblem, NameSource, Pid, SegmentId,
    StackEnd, StackId, StackNode, Table, Task, TaskChange, TaskChangeKind, TaskId, Tid, UnwindMethod, limits,
};

use super::{
    Address, AddressId, Binary, BinaryId, Function, FunctionId, Location, Node, Profile, Texts, Thread,
};

/// The memory that any recording may take, however small its file is.
const BASE_MEMORY_BYTES: u64 = 256 << 20;
/// The further bytes of memory that each byte of the file allows. Real recordings need under 50.
const MEMORY_PER_FILE_BYTE: u64 = 1000;
const MAX_EVENTS: usize = 4096;

/// Row 0 of the tables of threads, binaries and addresses is the placeholder.
pub(super) const UNKNOWN_THREAD: TaskId = TaskId(0);
pub(super) const UNKNOWN_BINARY: BinaryId = BinaryId(0);
pub(super) const UNKNOWN_FRAME: FrameRow = (AddressId(0), UnwindMethod::Other);

type FrameRow = (AddressId, UnwindMethod);

/// From a row's contents to its id, so that each row is stored once. The `usize` in a key is the recording's index.
#[derive(Default)]
pub(super) struct Lookup {
    threads: HashMap<(usize, Task), TaskId>,
    binaries: HashMap<(usize, Module), BinaryId>,
    addresses: HashMap<(BinaryId, FileOffset), AddressId>,
    pub functions: HashMap<Function, FunctionId>,
}

/// Translates one segment's ids to the profile's. Each `Vec` is indexed by the id in the segment.
#[derive(Default)]
pub(super) struct SegmentIds {
    pub id: SegmentId,
    pub recording: usize,
    pub events: Vec<EventId>,
    pub tasks: Vec<TaskId>,
    pub modules: Vec<BinaryId>,
    pub frames: Vec<FrameRow>,
    pub stacks: Vec<StackId>,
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

    pub(super) fn module(&self, id: ModuleId) -> BinaryId {
        self.modules.get(id.0 as usize).copied().unwrap_or(UNKNOWN_BINARY)
    }
}

pub(super) fn check_memory(needed: u64, file_bytes: u64) -> Result<(), Error> {
    if needed > BASE_MEMORY_BYTES + MEMORY_PER_FILE_BYTE * file_bytes {
        return Err(Error::OverLimit {
            what: "bytes of memory for each byte of the file",
            limit: MEMORY_PER_FILE_BYTE as usize,
        });
    }
    Ok(())
}

/// Pads `ids` with placeholders up to `first`, the id of a chunk's first row. There is a gap only if an earlier chunk
/// was damaged.
pub(super) fn skip_to<T: Clone>(ids: &mut Vec<T>, first: u32, placeholder: T) -> Result<(), Error> {
    if (first as usize) < ids.len() {
        return Err(Error::Malformed(
            "it defines an id twice; was it joined from several recordings?".into(),
        ));
    }
    ids.resize(first as usize, placeholder);
    Ok(())
}

impl Profile {
    /// A profile with only the placeholder rows.
    pub(super) fn empty() -> Self {
        let mut texts = Texts::default();
        let name = texts.intern("[damaged]");
        let (address, method) = UNKNOWN_FRAME;
        let root = |code| Node {
            parent: StackId(code),
            address,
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
                is_outsider: false,
                last_exec: None,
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
            functions: vec![Function {
                binary: UNKNOWN_BINARY,
                name,
                stable_name: name,
                is_named: false,
                is_stand_in: false,
            }],
            locations: vec![Location { function: FunctionId(0), file: None, line: 0, is_inlined: false }],
            texts,
            excerpts: Vec::new(),
            lookup: Lookup::default(),
            blocks: Vec::new(),
            segments: Vec::new(),
            waits: Default::default(),
            allocation_sites: Vec::new(),
            processes: Default::default(),
            jit_versions: Default::default(),
            closures: Default::default(),
            roles: Vec::new(),
        }
    }

    pub(super) fn address_id(&mut self, binary: BinaryId, offset: FileOffset) -> AddressId {
        *self.lookup.addresses.entry((binary, offset)).or_insert_with(|| {
            self.addresses.push(Address::unnamed(binary, offset));
            AddressId(self.addresses.len() as u32 - 1)
        })
    }

    pub(super) fn add_event(&mut self, recording: usize, event: Event) -> Result<EventId, Error> {
        // One recording can have two events of one name, which must not be added up.
        let same_name_count =
            self.recordings[recording].events.iter().filter(|(other, _)| other.name == event.name).count();
        let name = if same_name_count > 0 {
            format!("{}#{}", event.name, same_name_count + 1)
        } else {
            event.name.clone()
        };
        let existing =
            self.events.iter().position(|existing| existing.name == name && existing.unit == event.unit);
        let id = EventId(existing.unwrap_or(self.events.len()) as u32);
        if id.0 as usize >= MAX_EVENTS {
            return Err(Error::OverLimit { what: "events", limit: MAX_EVENTS });
        }
        if existing.is_none() {
            self.events.push(Event { name, ..event.clone() });
        }
        self.recordings[recording].events.push((event, id));
        Ok(id)
    }

    pub(super) fn add_thread(&mut self, recording: usize, task: Task) -> TaskId {
        *self.lookup.threads.entry((recording, task)).or_insert_with(|| {
            let start = self.recordings[recording].since_start(task.start);
            let fallback = self.texts.intern(&format!(":{}", task.tid.0 as i32));
            self.threads.push(Thread {
                recording,
                pid: task.pid,
                tid: task.tid,
                start,
                exit: None,
                is_outsider: false,
                last_exec: None,
                names: Vec::new(),
                fallback,
            });
            TaskId(self.threads.len() as u32 - 1)
        })
    }

    pub(super) fn change_thread(&mut self, thread: TaskId, change: &TaskChange) {
        let thread = &mut self.threads[thread.0 as usize];
        let time = self.recordings[thread.recording].since_start(change.time);
        match change.kind {
            TaskChangeKind::Exited => thread.exit = Some(time),
            TaskChangeKind::Named | TaskChangeKind::Exec | TaskChangeKind::Outsider => {
                thread.is_outsider |= change.kind == TaskChangeKind::Outsider;
                let name = self.texts.intern(&String::from_utf8_lossy(&change.name));
                let since = time.max(thread.names.last().map_or(0, |(last, _)| *last));
                thread.names.push((since, name));
                if change.kind == TaskChangeKind::Exec {
                    thread.last_exec = Some(time);
                    self.recordings[thread.recording].heap.execs.push((thread.pid, time));
                }
            }
            TaskChangeKind::Other => {}
        }
    }

    pub(super) fn add_binary(
        &mut self,
        recording: usize,
        module: Module,
        home: (SegmentId, ModuleId),
    ) -> BinaryId {
        *self.lookup.binaries.entry((recording, module.clone())).or_insert_with(|| {
            let name = self.texts.intern(&String::from_utf8_lossy(&module.path));
            self.binaries.push(Binary::new(recording, module, name, home));
            BinaryId(self.binaries.len() as u32 - 1)
        })
    }

    pub(super) fn add_stacks(&mut self, ids: &mut SegmentIds, table: Table<StackNode>) -> Result<(), Error> {
        skip_to(
            &mut ids.stacks,
            table.first.saturating_sub(StackId::FIRST_NODE.0),
            StackId::empty(StackEnd::Damaged),
        )?;
        for row in table.rows {
            let parent = ids.stack(row.parent);
            let (address, method) = ids.frames.get(row.frame.0 as usize).copied().unwrap_or(UNKNOWN_FRAME);
            let Node { end, depth, .. } = self.nodes[parent.0 as usize];
            if usize::from(depth) >= limits::STACK_DEPTH {
                return Err(Error::OverLimit { what: "frames in a stack", limit: limits::STACK_DEPTH });
            }
            ids.stacks.push(StackId(self.nodes.len() as u32));
            self.nodes.push(Node { parent, address, method, end, depth: depth + 1 });
        }
        Ok(())
    }
}
