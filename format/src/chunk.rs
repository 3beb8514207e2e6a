use crate::{
    Code, CounterTime, Event, Excerpt, Frame, HeapUpdate, Image, Loss, Marker, Module, Names, ProcessFacts,
    Remark, Run, Sample, StackNode, Task, TaskChange, Totals,
};

/// Rows with the consecutive ids `first`, `first + 1`, ...
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table<T> {
    pub first: u32,
    pub rows: Vec<T>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Chunk {
    Run(Run),
    Events(Table<Event>),
    Tasks(Table<Task>),
    TaskChanges(Vec<TaskChange>),
    Modules(Table<Module>),
    Frames(Table<Frame>),
    Stacks(Table<StackNode>),
    Samples(Vec<Sample>),
    Losses(Vec<Loss>),
    Image(Image),
    Names(Names),
    Totals(Totals),
    /// Marks the recording as complete. A file without it was cut short.
    End,
    Code(Code),
    Excerpt(Excerpt),
    Remark(Remark),
    /// A later chunk of this kind replaces an earlier one.
    CounterTimes(Vec<CounterTime>),
    /// For each event, the sum of the periods of all samples, including those of dropped segments.
    SampledTotals(Vec<u64>),
    Markers(Vec<Marker>),
    Processes(Vec<ProcessFacts>),
    Heap(HeapUpdate),
}

codes! {
    ChunkKind {
        Run = 1,
        Events = 2,
        Tasks = 3,
        TaskChanges = 4,
        Modules = 5,
        Frames = 6,
        Stacks = 7,
        Samples = 8,
        Losses = 9,
        Image = 11,
        Names = 12,
        Totals = 13,
        End = 14,
        Code = 15,
        Excerpt = 16,
        Remark = 17,
        CounterTimes = 18,
        SampledTotals = 19,
        Markers = 20,
        Processes = 21,
        Heap = 22,
    }
}

impl ChunkKind {
    /// Whether a reader that skipped it would report wrong numbers, and not merely fewer details.
    pub(crate) fn is_required(self) -> bool {
        !matches!(
            self,
            Self::Image
                | Self::Names
                | Self::Totals
                | Self::Code
                | Self::Excerpt
                | Self::Remark
                | Self::CounterTimes
                | Self::SampledTotals
                | Self::Markers
                | Self::Processes
        )
    }
}

impl Chunk {
    pub fn kind(&self) -> ChunkKind {
        match self {
            Self::Run(_) => ChunkKind::Run,
            Self::Events(_) => ChunkKind::Events,
            Self::Tasks(_) => ChunkKind::Tasks,
            Self::TaskChanges(_) => ChunkKind::TaskChanges,
            Self::Modules(_) => ChunkKind::Modules,
            Self::Frames(_) => ChunkKind::Frames,
            Self::Stacks(_) => ChunkKind::Stacks,
            Self::Samples(_) => ChunkKind::Samples,
            Self::Losses(_) => ChunkKind::Losses,
            Self::Image(_) => ChunkKind::Image,
            Self::Names(_) => ChunkKind::Names,
            Self::Totals(_) => ChunkKind::Totals,
            Self::End => ChunkKind::End,
            Self::Code(_) => ChunkKind::Code,
            Self::Excerpt(_) => ChunkKind::Excerpt,
            Self::Remark(_) => ChunkKind::Remark,
            Self::CounterTimes(_) => ChunkKind::CounterTimes,
            Self::SampledTotals(_) => ChunkKind::SampledTotals,
            Self::Markers(_) => ChunkKind::Markers,
            Self::Processes(_) => ChunkKind::Processes,
            Self::Heap(_) => ChunkKind::Heap,
        }
    }
}
