//! Bytes to records. The layouts are those of `include/uapi/linux/perf_event.h`.

use foldhash::HashMap;
use perf_event_open_sys::bindings as abi;
use precord_format::{BuildId, LossKind, Pid, Tid, Timestamp};

use super::reading::take_readings;
use super::{
    Body, Bytes, FileIdentity, Layout, Map, RawSample, Record, SourceId, StackBytes, Switch, Thread,
    UserState, walked,
};

const PROT_EXEC: u32 = 4;
/// simpleperf writes a mapping with this protection for each function that Android's JIT has compiled.
const PROT_SIMPLEPERF_JIT: u32 = 0x4000;

/// Knows the layout of each event, and which source each event id belongs to.
#[derive(Clone, Debug, Default)]
pub struct Parser {
    layouts: Vec<Layout>,
    sources: HashMap<u64, SourceId>,
    source_of_later_events: Option<SourceId>,
}

impl Parser {
    pub fn add_source(&mut self, layout: Layout) -> SourceId {
        self.layouts.push(layout);
        SourceId(self.layouts.len() - 1)
    }

    pub fn add_id(&mut self, id: u64, source: SourceId) {
        if source.0 < self.layouts.len() {
            self.sources.insert(id, source);
        }
    }

    /// Sets the source of samples with an unknown id. Those come from events that are opened after parsing has begun.
    pub fn set_source_of_later_events(&mut self, source: SourceId) {
        self.source_of_later_events = Some(source);
    }

    pub fn source_of(&self, id: u64) -> Option<SourceId> {
        self.sources.get(&id).copied()
    }

    fn source_in(&self, kind: u32, body: &[u8]) -> Option<SourceId> {
        let first = self.layouts.first()?;
        if self.layouts.len() == 1 {
            return Some(SourceId(0));
        }
        match first.id_in(kind, body).and_then(|id| self.source_of(id)) {
            Some(source) => Some(source),
            None if kind == abi::PERF_RECORD_SAMPLE => self.source_of_later_events,
            // The records that perf synthesizes have the id 0. They are given to the first source.
            None => Some(SourceId(0)),
        }
    }

    /// The time that `parse` would find, at less cost.
    pub fn time_of(&self, record: &[u8]) -> Option<Timestamp> {
        let mut bytes = Bytes(record);
        let (kind, _) = (bytes.u32()?, bytes.u32()?);
        if kind != abi::PERF_RECORD_SAMPLE {
            return self.parse(record).map(|record| record.time);
        }
        let layout = &self.layouts[self.source_in(kind, bytes.0)?.0];
        let before_time = abi::PERF_SAMPLE_IDENTIFIER | abi::PERF_SAMPLE_IP | abi::PERF_SAMPLE_TID;
        bytes.take(8 * layout.count_present_fields(before_time) as u64)?;
        bytes.u64_if(layout.has(abi::PERF_SAMPLE_TIME)).map(Timestamp)
    }

    /// `None` if the record is malformed, or is a sample of no known event.
    pub fn parse(&self, record: &[u8]) -> Option<Record> {
        self.parse_reusing(record, Box::default)
    }

    /// Like `parse`, but a sample is written over the one that `spare` gives, which saves allocating.
    pub fn parse_reusing(&self, record: &[u8], spare: impl FnOnce() -> Box<RawSample>) -> Option<Record> {
        self.parse_record(record, spare, |stack| StackBytes::Owned(stack.into()))
    }

    /// Like `parse`, but `keep` decides whether to copy or borrow a sample's stack. It is given the stack copy's valid
    /// part.
    pub fn parse_with_stack_storage(
        &self,
        record: &[u8],
        keep: impl FnOnce(&[u8]) -> StackBytes,
    ) -> Option<Record> {
        self.parse_record(record, Box::default, keep)
    }

    fn parse_record(
        &self,
        record: &[u8],
        spare: impl FnOnce() -> Box<RawSample>,
        keep: impl FnOnce(&[u8]) -> StackBytes,
    ) -> Option<Record> {
        let mut bytes = Bytes(record);
        let (kind, misc, _size) = (bytes.u32()?, u32::from(bytes.u16()?), bytes.u16()?);
        let source = self.source_in(kind, bytes.0)?;
        let layout = &self.layouts[source.0];
        let source = layout.stands_for.unwrap_or(source);
        let mut record =
            Record { source, ..Record::synthetic(Timestamp(0), Thread::default(), Body::Other(kind)) };
        if kind == abi::PERF_RECORD_SAMPLE {
            record.body = Body::Sample(parse_sample(layout, misc, bytes, &mut record, spare(), keep)?);
        } else {
            parse_trailer(layout, &mut bytes, &mut record)?;
            record.body = parse_side_band(layout, kind, misc, bytes, &mut record)?;
        }
        Some(record)
    }
}

/// A pid and a tid, read as one word.
fn thread(word: u64) -> Thread {
    Thread { pid: Pid(word as u32), tid: Tid((word >> 32) as u32) }
}

fn in_kernel(misc: u32) -> bool {
    misc & abi::PERF_RECORD_MISC_CPUMODE_MASK == abi::PERF_RECORD_MISC_KERNEL
}

fn parse_sample(
    layout: &Layout,
    misc: u32,
    mut bytes: Bytes,
    record: &mut Record,
    mut sample: Box<RawSample>,
    keep: impl FnOnce(&[u8]) -> StackBytes,
) -> Option<Box<RawSample>> {
    let mut field = |field| bytes.u64_if(layout.has(field));
    let identifier = field(abi::PERF_SAMPLE_IDENTIFIER)?;
    let ip = field(abi::PERF_SAMPLE_IP)?;
    record.thread = thread(field(abi::PERF_SAMPLE_TID)?);
    record.time = Timestamp(field(abi::PERF_SAMPLE_TIME)?);
    let data_address = field(abi::PERF_SAMPLE_ADDR)?;
    let id = identifier | field(abi::PERF_SAMPLE_ID)?;
    field(abi::PERF_SAMPLE_STREAM_ID)?;
    if layout.has(abi::PERF_SAMPLE_CPU) {
        record.cpu = Some(bytes.u64()? as u32);
    }
    let period = if layout.has(abi::PERF_SAMPLE_PERIOD) { bytes.u64()? } else { layout.period };

    // Filled in inside its box, because moving the finished struct costs as much as parsing it.
    sample.call_chain.clear();
    *sample = RawSample {
        call_chain: std::mem::take(&mut sample.call_chain),
        id,
        ip,
        in_kernel: in_kernel(misc),
        // AMD's IBS events are precise without being asked.
        is_precise: layout.is_precise || misc & abi::PERF_RECORD_MISC_EXACT_IP != 0,
        has_skidded_into_kernel: layout.excludes_kernel && in_kernel(misc),
        period,
        data_address,
        ..Default::default()
    };
    if layout.has(abi::PERF_SAMPLE_READ) {
        sample.readings = take_readings(layout.read_format, &mut bytes)?;
    }
    if layout.has(abi::PERF_SAMPLE_CALLCHAIN) {
        let depth = bytes.u64()?;
        sample.call_chain.extend(bytes.each_word(depth)?);
    }
    if layout.has(abi::PERF_SAMPLE_RAW) {
        let size = bytes.u32()?;
        let raw = bytes.take(size.into())?;
        if layout.stands_for.is_some() {
            walked::parse(Bytes(raw), &mut sample)?;
        } else {
            sample.tracepoint_data = raw.into();
        }
    }
    if layout.has(abi::PERF_SAMPLE_REGS_USER) {
        skip_branches(layout, &mut bytes)?;
        sample.user = take_user_state(layout, &mut bytes, keep)?;
    }
    Some(sample)
}

fn skip_branches(layout: &Layout, bytes: &mut Bytes) -> Option<()> {
    if layout.has(abi::PERF_SAMPLE_BRANCH_STACK) {
        let with = |flag: u32| layout.branch_sample_type & u64::from(flag) != 0;
        let branches = bytes.u64()?;
        bytes.u64_if(with(abi::PERF_SAMPLE_BRANCH_HW_INDEX))?;
        // A branch is three words (from, to, flags), and one more with counters.
        let bytes_per_branch = if with(abi::PERF_SAMPLE_BRANCH_COUNTERS) { 32 } else { 24 };
        bytes.take(branches.checked_mul(bytes_per_branch)?)?;
    }
    Some(())
}

/// `Some(None)` for a kernel thread, which has no user state.
fn take_user_state(
    layout: &Layout,
    bytes: &mut Bytes,
    keep: impl FnOnce(&[u8]) -> StackBytes,
) -> Option<Option<UserState>> {
    let abi = bytes.u64()?;
    if abi == abi::PERF_SAMPLE_REGS_ABI_NONE.into() {
        return Some(None);
    }
    let mut user = UserState {
        is_32_bit: abi == abi::PERF_SAMPLE_REGS_ABI_32.into(),
        register_mask: layout.user_registers,
        registers: bytes.words(layout.user_registers.count_ones().into())?,
        ..Default::default()
    };
    let size = bytes.u64_if(layout.has(abi::PERF_SAMPLE_STACK_USER))?;
    if size != 0 {
        let (room, valid) = (bytes.take(size)?, bytes.u64()?);
        user.stack = keep(Bytes(room).take(valid)?);
        user.stack_copy_reached_limit = valid == size;
    }
    Some(Some(user))
}

/// Takes the thread, time and CPU from the `sample_id` at the end of a record that is not a sample.
fn parse_trailer(layout: &Layout, bytes: &mut Bytes, record: &mut Record) -> Option<()> {
    if !layout.sample_id_all {
        return Some(());
    }
    let ids = abi::PERF_SAMPLE_ID | abi::PERF_SAMPLE_STREAM_ID;
    let all = abi::PERF_SAMPLE_TID
        | abi::PERF_SAMPLE_TIME
        | ids
        | abi::PERF_SAMPLE_CPU
        | abi::PERF_SAMPLE_IDENTIFIER;
    let start = bytes.0.len().checked_sub(8 * layout.count_present_fields(all))?;
    let mut trailer = Bytes(bytes.0.split_off(start..)?);
    record.thread = thread(trailer.u64_if(layout.has(abi::PERF_SAMPLE_TID))?);
    record.time = Timestamp(trailer.u64_if(layout.has(abi::PERF_SAMPLE_TIME))?);
    trailer.take(8 * layout.count_present_fields(ids) as u64)?;
    if layout.has(abi::PERF_SAMPLE_CPU) {
        record.cpu = Some(trailer.u32()?);
    }
    Some(())
}

fn parse_side_band(
    layout: &Layout,
    kind: u32,
    misc: u32,
    mut bytes: Bytes,
    record: &mut Record,
) -> Option<Body> {
    Some(match kind {
        abi::PERF_RECORD_MMAP | abi::PERF_RECORD_MMAP2 => {
            record.thread = thread(bytes.u64()?);
            Body::Map(Box::new(parse_map(kind, misc, bytes)?))
        }
        abi::PERF_RECORD_KSYMBOL => parse_kernel_symbol(bytes)?,
        abi::PERF_RECORD_COMM => {
            record.thread = thread(bytes.u64()?);
            Body::Name { name: bytes.c_string().to_vec(), exec: misc & abi::PERF_RECORD_MISC_COMM_EXEC != 0 }
        }
        // perf synthesizes these for tasks that were running already, and follows them with their own mappings.
        abi::PERF_RECORD_FORK if misc & abi::PERF_RECORD_MISC_FORK_EXEC != 0 => Body::Tick,
        abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT => {
            let (pid, parent_pid, tid, parent_tid) = (bytes.u32()?, bytes.u32()?, bytes.u32()?, bytes.u32()?);
            record.thread = Thread { pid: Pid(pid), tid: Tid(tid) };
            let parent = Thread { pid: Pid(parent_pid), tid: Tid(parent_tid) };
            if kind == abi::PERF_RECORD_FORK { Body::Fork { parent } } else { Body::Exit }
        }
        abi::PERF_RECORD_SWITCH | abi::PERF_RECORD_SWITCH_CPU_WIDE => Body::Switch(switch(misc)),
        abi::PERF_RECORD_READ => {
            record.thread = thread(bytes.u64()?);
            Body::Counts(take_readings(layout.read_format, &mut bytes)?)
        }
        abi::PERF_RECORD_LOST => {
            let _id = bytes.u64()?;
            Body::Lost { kind: LossKind::RingFull, count: bytes.u64()? }
        }
        abi::PERF_RECORD_LOST_SAMPLES => Body::Lost { kind: LossKind::Skipped, count: bytes.u64()? },
        abi::PERF_RECORD_THROTTLE => Body::Lost { kind: LossKind::Throttled, count: 1 },
        other => Body::Other(other),
    })
}

fn switch(misc: u32) -> Switch {
    if misc & abi::PERF_RECORD_MISC_SWITCH_OUT == 0 {
        Switch::In
    } else if misc & abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT == 0 {
        Switch::Waits
    } else {
        Switch::Preempted
    }
}

/// The kernel has loaded or unloaded a piece of code, such as a BPF program.
fn parse_kernel_symbol(mut bytes: Bytes) -> Option<Body> {
    let start = bytes.u64()?;
    let length = bytes.u32()?.into();
    let _symbol_type = bytes.u16()?;
    let is_unloaded = bytes.u16()? != 0;
    if is_unloaded {
        return Some(Body::Other(abi::PERF_RECORD_KSYMBOL));
    }
    // The program may be gone before kallsyms is read, so its name is kept in the path.
    let path = [b"[bpf]/", bytes.c_string()].concat();
    let identity = FileIdentity::Unknown;
    Some(Body::Map(Box::new(Map {
        start,
        length,
        offset: 0,
        path,
        identity,
        executable: true,
        in_kernel: true,
    })))
}

fn parse_map(kind: u32, misc: u32, mut bytes: Bytes) -> Option<Map> {
    let (start, length, offset) = (bytes.u64()?, bytes.u64()?, bytes.u64()?);
    let mut identity = FileIdentity::Unknown;
    let mut executable = misc & abi::PERF_RECORD_MISC_MMAP_DATA == 0;
    let mut is_generated = false;
    if kind == abi::PERF_RECORD_MMAP2 {
        // A union: either a size byte, 3 reserved bytes and 20 for the build id, or device, inode and generation.
        let mut file = Bytes(bytes.take(24)?);
        identity = if misc & abi::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
            let size = file.u32()? & 0xff;
            FileIdentity::BuildId(BuildId(file.take(size.min(20).into())?.to_vec()))
        } else {
            FileIdentity::Inode { device: (file.u32()?, file.u32()?), inode: file.u64()? }
        };
        let (protection, _flags) = (bytes.u32()?, bytes.u32()?);
        // Early versions of MMAP2 leave the protection at zero.
        if protection != 0 {
            executable = protection & (PROT_EXEC | PROT_SIMPLEPERF_JIT) != 0;
        }
        is_generated = protection & PROT_SIMPLEPERF_JIT != 0;
    }
    let path = if is_generated { b"//anon".to_vec() } else { bytes.c_string().to_vec() };
    Some(Map { start, length, offset, path, identity, executable, in_kernel: in_kernel(misc) })
}
