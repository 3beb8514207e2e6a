//! The tables of one segment: everything is given an id once, and written once.

use std::ops::Range;
use std::rc::Rc;

use foldhash::{HashMap, HashMapExt};
use precord_elf::{Contents, NameRequest};
use precord_format::{
    Chunk, FileOffset, Frame, FrameId, FrameKind, Image, Loss, ModuleId, ModuleKind, Remark, Sample,
    SegmentId, StackEnd, StackId, StackNode, Table, Task, TaskChange, TaskChangeKind, TaskId, Timestamp,
    UnwindMethod, limits,
};

use super::address_space::Region;
use super::binary::Binary;
use super::chains::KnownChains;
use super::mark::Mark;
use crate::kernel::Thread;
use crate::unwind::RuntimeFrame;

/// The segment is closed when its weighted number of rows (see `is_full`) reaches this. The tables then take about 25
/// MB.
const MAX_WEIGHTED_ROWS: usize = 700_000;
/// Keeps a chunk of paths, of up to 4 KiB each, under the limit on its size.
const MODULES_PER_CHUNK: usize = 2048;

/// A thread's previous stack, outermost first. Most samples share nearly all of it.
#[derive(Default)]
pub struct RecentStack {
    /// The segment, the version of the address space and the stack's end. If any changes, `frames` is stale.
    valid_for: Option<(SegmentId, u32, StackEnd)>,
    /// Each frame, with the id of the stack that has it as its innermost frame.
    frames: Vec<(RuntimeFrame, StackId)>,
}

impl RecentStack {
    /// For each frame, the stack that has it as its innermost frame.
    pub fn stacks_from_innermost(&self) -> impl Iterator<Item = StackId> {
        self.frames.iter().rev().map(|(_, stack)| *stack)
    }
}

#[derive(Clone, Copy)]
pub struct StackToIntern<'a> {
    /// Innermost first.
    pub frames: &'a [RuntimeFrame],
    pub end: StackEnd,
    /// The version of the address space that the frames are in.
    pub space_version: u32,
}

/// Rows, and how many of them have been written.
struct Rows<T> {
    all: Vec<T>,
    written: usize,
}

impl<T> Default for Rows<T> {
    fn default() -> Self {
        Self { all: Vec::new(), written: 0 }
    }
}

impl<T> Rows<T> {
    fn add(&mut self, row: T) -> u32 {
        self.all.push(row);
        self.all.len() as u32 - 1
    }

    /// The unwritten rows, in tables of `at_most` rows. They count as written from now on.
    fn take_new<U>(&mut self, at_most: usize, convert: impl Fn(&T) -> U) -> Vec<Table<U>> {
        let first = std::mem::replace(&mut self.written, self.all.len());
        let parts = self.all[first..].chunks(at_most).zip((first as u32..).step_by(at_most));
        parts.map(|(rows, first)| Table { first, rows: rows.iter().map(&convert).collect() }).collect()
    }
}

#[derive(Default)]
pub struct Segment {
    pub id: SegmentId,
    pub start: Timestamp,
    tasks: Rows<Task>,
    modules: Rows<Rc<Binary>>,
    frames: Rows<Frame>,
    nodes: Rows<StackNode>,
    frame_ids: HashMap<Frame, FrameId>,
    /// The ids of the nodes that are not stored right after their parent. Most nodes are, and need no entry here.
    branches: HashMap<StackNode, StackId>,
    /// The nodes that `intern_leaves` has added, by parent. A simulation has millions, and nearly each would miss the
    /// processor's cache in a table as large as `branches`. A node that is in both tables has two ids.
    leaves: HashMap<StackId, HashMap<FrameId, StackId>>,
    /// By module: the addresses that have not been handed over to be named.
    unnamed: Vec<Vec<FileOffset>>,
    changes: Vec<TaskChange>,
    /// The indexes in `changes` of the names that no sample has been taken under yet.
    unused_names: HashMap<TaskId, usize>,
    samples: Vec<Sample>,
    marks: HashMap<Mark, Rc<Binary>>,
    pub chains: KnownChains,
    /// The threads outside the target that have woken one of its threads.
    pub outsiders: HashMap<Thread, TaskId>,
    pub losses: Vec<Loss>,
    pub remarks: Vec<Remark>,
}

/// Times are kept to the microsecond. The digits below that are noise, and would be a fifth of a file.
pub fn rounded(time: Timestamp) -> Timestamp {
    Timestamp(time.0 - time.0 % 1000)
}

impl Segment {
    pub fn new(id: SegmentId, start: Timestamp) -> Self {
        Self { id, start, ..Self::default() }
    }

    pub fn is_full(&self) -> bool {
        // Each row is weighted by its rough cost in memory, with a stack node as 1.
        self.nodes.all.len() + 2 * self.frames.all.len() + self.tasks.all.len() + 500 * self.modules.all.len()
            >= MAX_WEIGHTED_ROWS
    }

    pub fn unwritten_samples(&self) -> usize {
        self.samples.len()
    }

    /// The number of buffered samples or of buffered task changes, whichever is larger.
    pub fn unwritten_rows(&self) -> usize {
        self.samples.len().max(self.changes.len())
    }

    pub fn add_task(&mut self, task: Task) -> TaskId {
        TaskId(self.tasks.add(Task { start: rounded(task.start), ..task }))
    }

    pub fn add_change(&mut self, task: TaskId, time: Timestamp, kind: TaskChangeKind, name: Vec<u8>) {
        let name = crate::secrets::mask_text(&name);
        self.unused_names.remove(&task);
        self.changes.push(TaskChange { task, time: rounded(time), kind, name });
    }

    /// Records a rename. A server may rename its thread for each request. To save space, the previous name is
    /// overwritten if it was brief and has no sample.
    pub fn rename(&mut self, task: TaskId, time: Timestamp, name: Vec<u8>) {
        const BRIEF_NS: u64 = 1_000_000;
        let unused = self.unused_names.get(&task).map(|index| &mut self.changes[*index]);
        match unused.filter(|change| time.0.saturating_sub(change.time.0) < BRIEF_NS) {
            Some(change) => change.name = crate::secrets::mask_text(&name),
            None => {
                self.add_change(task, time, TaskChangeKind::Named, name);
                self.unused_names.insert(task, self.changes.len() - 1);
            }
        }
    }

    pub fn add_sample(&mut self, sample: Sample) {
        if !self.unused_names.is_empty() {
            self.unused_names.remove(&sample.task);
        }
        self.samples.push(Sample { time: rounded(sample.time), ..sample });
    }

    pub fn module_id(&mut self, binary: &Rc<Binary>) -> ModuleId {
        if let Some((_, id)) = binary.id.get().filter(|(within, _)| *within == self.id) {
            return id;
        }
        let id = ModuleId(self.modules.add(binary.clone()));
        binary.id.set(Some((self.id, id)));
        self.unnamed.push(Vec::new());
        id
    }

    #[inline]
    pub fn frame_id(&mut self, frame: Frame) -> FrameId {
        *self.frame_ids.entry(frame).or_insert_with(|| {
            self.unnamed[frame.module.0 as usize].push(frame.lookup_offset());
            FrameId(self.frames.add(frame))
        })
    }

    /// The frame for `runtime`, whose address is in `region`.
    #[inline]
    fn frame_in(&mut self, region: &Region, RuntimeFrame { address, kind, method }: RuntimeFrame) -> Frame {
        Frame { module: self.module_id(&region.binary), offset: region.offset_of(address), kind, method }
    }

    pub fn native_frame_id(&mut self, runtime: RuntimeFrame, region: &Region) -> FrameId {
        let frame = self.frame_in(region, runtime);
        self.frame_id(frame)
    }

    fn extend(&mut self, parent: StackId, frame: Frame) -> StackId {
        let frame = self.frame_id(frame);
        self.extend_with(parent, frame)
    }

    /// The id of the stack in which `parent` calls `frame`.
    #[inline]
    pub fn extend_with(&mut self, parent: StackId, frame: FrameId) -> StackId {
        let node = StackNode { parent, frame };
        let add = |nodes: &mut Rows<_>| StackId(StackId::FIRST_NODE.0 + nodes.add(node));
        match parent.0.checked_sub(StackId::FIRST_NODE.0).map(|index| self.nodes.all.get(index as usize + 1))
        {
            // The parent is the newest node, so it has no child yet.
            Some(None) => add(&mut self.nodes),
            Some(Some(next)) if *next == node => StackId(parent.0 + 1),
            _ => *self.branches.entry(node).or_insert_with(|| add(&mut self.nodes)),
        }
    }

    /// `region_of` is given a frame's index. It is asked only about the frames that `recent` does not share.
    pub fn intern_stack<'a>(
        &mut self,
        StackToIntern { frames, end, space_version }: StackToIntern,
        recent: &mut RecentStack,
        region_of: impl Fn(usize) -> &'a Region,
    ) -> StackId {
        let valid_for = Some((self.id, space_version, end));
        if recent.valid_for != valid_for {
            recent.valid_for = valid_for;
            recent.frames.clear();
        }
        let shared =
            frames.iter().rev().zip(&recent.frames).take_while(|(new, (old, _))| *new == old).count();
        recent.frames.truncate(shared);
        let mut stack = recent.frames.last().map_or(StackId::empty(end), |(_, stack)| *stack);
        for (index, &runtime) in frames[..frames.len() - shared].iter().enumerate().rev() {
            let frame = self.frame_in(region_of(index), runtime);
            stack = self.extend(stack, frame);
            recent.frames.push((runtime, stack));
        }
        stack
    }

    /// For each of `frames`, the id of the stack in which `parent` calls it.
    pub fn intern_leaves<'a>(
        &mut self,
        parent: StackId,
        frames: impl Iterator<Item = (&'a Region, RuntimeFrame)>,
    ) -> Vec<StackId> {
        let frames: Vec<_> = frames
            .map(|(region, runtime)| {
                let frame = self.frame_in(region, runtime);
                self.frame_id(frame)
            })
            .collect();
        let known = self.leaves.entry(parent).or_insert_with(|| HashMap::with_capacity(frames.len()));
        let mut add = |frame| StackId(StackId::FIRST_NODE.0 + self.nodes.add(StackNode { parent, frame }));
        frames.into_iter().map(|frame| *known.entry(frame).or_insert_with(|| add(frame))).collect()
    }

    /// The stack's root in the prefix tree, which encodes its `StackEnd`, and its frames, outermost first.
    fn path_to(&self, mut stack: StackId) -> (StackId, impl Iterator<Item = Frame> + use<>) {
        let mut frames = Vec::new();
        while let Some(index) = stack.0.checked_sub(StackId::FIRST_NODE.0) {
            let node = self.nodes.all[index as usize];
            frames.push(self.frames.all[node.frame.0 as usize]);
            stack = node.parent;
        }
        (stack, frames.into_iter().rev())
    }

    /// The stack in which `callers` calls the outermost frame of `callees`.
    pub fn append_stack(&mut self, callers: StackId, callees: StackId) -> StackId {
        self.path_to(callees).1.fold(callers, |parent, frame| self.extend(parent, frame))
    }

    /// `callers`, followed by the one frame of a module that is a mark.
    pub fn add_mark(&mut self, callers: StackId, mark: Mark) -> StackId {
        let binary = self.marks.entry(mark).or_insert_with(|| mark.binary()).clone();
        let module = self.module_id(&binary);
        let frame =
            Frame { module, offset: FileOffset(0), kind: FrameKind::Exact, method: UnwindMethod::Given };
        self.extend(callers, frame)
    }

    /// Gives another stack to the unwritten samples at these indexes.
    pub fn replace_stack(&mut self, samples: Range<usize>, stack: StackId) {
        for sample in &mut self.samples[samples] {
            sample.stack = stack;
        }
    }

    /// The same stack, but with another method for its innermost frame.
    pub fn with_innermost_method(&mut self, stack: StackId, method: UnwindMethod) -> StackId {
        let Some(index) = stack.0.checked_sub(StackId::FIRST_NODE.0) else { return stack };
        let node = self.nodes.all[index as usize];
        self.extend(node.parent, Frame { method, ..self.frames.all[node.frame.0 as usize] })
    }

    /// Copies a stack of an earlier segment into this segment, and returns its new id.
    pub fn copy_stack_from(&mut self, earlier: &Self, stack: StackId) -> StackId {
        let (root, frames) = earlier.path_to(stack);
        frames.fold(root, |parent, frame| {
            let module = self.module_id(&earlier.modules.all[frame.module.0 as usize]);
            self.extend(parent, Frame { module, ..frame })
        })
    }

    /// The modules that have been added since the last call. Once they are written, their `Names` may be written at any
    /// time.
    pub fn take_modules(&mut self) -> Vec<Chunk> {
        let mut images = Vec::new();
        for (binary, id) in self.modules.all.iter().zip(0..).skip(self.modules.written) {
            if let (ModuleKind::Vdso, Contents::Image(image)) = (binary.module().kind, binary.contents()) {
                images.push(Chunk::Image(Image { module: ModuleId(id), bytes: image.to_vec() }));
            }
        }
        let tables = self.modules.take_new(MODULES_PER_CHUNK, |binary| binary.module().clone());
        tables.into_iter().map(Chunk::Modules).chain(images).collect()
    }

    /// What has been added since the last call, tables before the rows that use them.
    pub fn take_chunks(&mut self) -> Vec<Chunk> {
        const ROWS: usize = limits::CHUNK_ROWS;

        let mut chunks = Vec::new();
        chunks.extend(self.tasks.take_new(ROWS, Task::clone).into_iter().map(Chunk::Tasks));
        chunks.extend(self.changes.chunks(ROWS).map(|rows| Chunk::TaskChanges(rows.to_vec())));
        chunks.extend(self.take_modules());
        chunks.extend(self.frames.take_new(ROWS, Frame::clone).into_iter().map(Chunk::Frames));
        let stacks = self.nodes.take_new(ROWS, StackNode::clone).into_iter();
        chunks.extend(
            stacks.map(|table| Chunk::Stacks(Table { first: table.first + StackId::FIRST_NODE.0, ..table })),
        );
        chunks.extend(self.samples.chunks(ROWS).map(|rows| Chunk::Samples(rows.to_vec())));
        chunks.extend(self.losses.chunks(ROWS).map(|rows| Chunk::Losses(rows.to_vec())));
        chunks.extend(self.remarks.drain(..).map(Chunk::Remark));
        self.changes.clear();
        self.unused_names.clear();
        self.samples.clear();
        self.losses.clear();
        chunks
    }

    /// The addresses that have been hit since they were last taken, by module.
    pub fn take_name_requests(&mut self) -> Vec<NameRequest> {
        self.take_name_requests_of(&self.modules.all.clone())
    }

    pub fn take_name_requests_of(&mut self, binaries: &[Rc<Binary>]) -> Vec<NameRequest> {
        let with_id = binaries.iter().filter_map(|binary| {
            binary.id.get().filter(|(within, _)| *within == self.id).map(|(_, id)| (binary, id))
        });
        let with_id: Vec<_> = with_id.collect();
        // All addresses of a JIT whose files have grown are named again.
        let mut is_stale = vec![false; self.modules.all.len()];
        for (binary, id) in &with_id {
            is_stale[id.0 as usize] =
                binary.jit.as_ref().is_some_and(|jit| jit.borrow_mut().has_grown_since_named());
        }
        if is_stale.contains(&true) {
            for frame in self.frames.all.iter().filter(|frame| is_stale[frame.module.0 as usize]) {
                self.unnamed[frame.module.0 as usize].push(frame.lookup_offset());
            }
        }
        let mut requests = Vec::new();
        for (binary, id) in with_id {
            let mut offsets = std::mem::take(&mut self.unnamed[id.0 as usize]);
            offsets.sort_unstable();
            offsets.dedup();
            if !offsets.is_empty() {
                requests.push(binary.request(id, offsets));
            }
        }
        requests
    }
}
