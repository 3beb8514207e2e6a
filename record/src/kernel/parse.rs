//! Bytes to records. The layouts are those of `include/uapi/linux/perf_event.h`.

use foldhash::HashMap;
use perf_event_open_sys::bindings as abi;
use precord_format::{BuildId, LossKind, Pid, Tid, Timestamp};

use super::{
    Body, Bytes, FileIdentity, Map, RawSample, Reading, Record, SourceId, StackBytes, Switch, Thread,
    UserState,
};

const PROT_EXEC: u32 = 4;

/// The parts of a `perf_event_attr` that decide what its records look like.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    pub user_registers: u64,
    pub sample_id_all: bool,
    /// For samples that do not state their own.
    pub period: u64,
    /// These two are only for events whose samples come by an interrupt, some instructions late.
    pub is_precise: bool,
    pub excludes_kernel: bool,
}

impl Layout {
    pub fn of(attr: &abi::perf_event_attr) -> Self {
        Self {
            sample_type: attr.sample_type,
            read_format: attr.read_format,
            branch_sample_type: attr.branch_sample_type,
            user_registers: attr.sample_regs_user,
            sample_id_all: attr.sample_id_all() != 0,
            period: attr.sample_period,
            is_precise: Self::has_skid(attr.type_) && attr.precise_ip() > 0,
            excludes_kernel: Self::has_skid(attr.type_) && attr.exclude_kernel() != 0,
        }
    }

    /// Whether the samples of an event with this `type` come by a counter's interrupt.
    pub fn has_skid(kind: u32) -> bool {
        ![abi::PERF_TYPE_SOFTWARE, abi::PERF_TYPE_TRACEPOINT, abi::PERF_TYPE_BREAKPOINT].contains(&kind)
    }

    fn has(&self, field: impl Into<u64>) -> bool {
        self.sample_type & field.into() != 0
    }

    fn words_of(&self, fields: impl Into<u64>) -> usize {
        (self.sample_type & fields.into()).count_ones() as usize
    }

    /// The event's id is at the same place for every event of a recording, or nothing could be parsed.
    fn id_in(&self, kind: u32, body: &[u8]) -> Option<u64> {
        let words = body.as_chunks().0;
        let index = match (kind == abi::PERF_RECORD_SAMPLE, self.has(abi::PERF_SAMPLE_IDENTIFIER)) {
            (false, _) if !self.sample_id_all => return None,
            (_, false) if !self.has(abi::PERF_SAMPLE_ID) => return None,
            (true, true) => 0,
            (true, false) => self.words_of(
                abi::PERF_SAMPLE_IP | abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_ADDR,
            ),
            (false, true) => words.len().checked_sub(1)?,
            (false, false) => words
                .len()
                .checked_sub(1 + self.words_of(abi::PERF_SAMPLE_STREAM_ID | abi::PERF_SAMPLE_CPU))?,
        };
        words.get(index).copied().map(u64::from_le_bytes)
    }
}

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

    /// For the samples of events that are opened while records are being parsed.
    pub fn set_source_of_later_events(&mut self, source: SourceId) {
        self.source_of_later_events = Some(source);
    }

    pub fn source_of(&self, id: u64) -> Option<SourceId> {
        self.sources.get(&id).copied()
    }

    fn source_in(&self, kind: u32, body: &[u8]) -> Option<SourceId> {
        let [first, _, ..] = &self.layouts[..] else { return self.layouts.first().map(|_| SourceId(0)) };
        // The records that perf makes up have the id 0.
        let made_up = (kind != abi::PERF_RECORD_SAMPLE).then_some(SourceId(0));
        first.id_in(kind, body).and_then(|id| self.source_of(id)).or(made_up).or(self.source_of_later_events)
    }

    /// The time that `parse` would find, at less cost.
    pub fn time_of(&self, record: &[u8]) -> Option<Timestamp> {
        let mut bytes = Bytes(record);
        let (kind, _) = (bytes.u32()?, bytes.u32()?);
        if kind != abi::PERF_RECORD_SAMPLE {
            return self.parse(record).map(|record| record.time);
        }
        let layout = &self.layouts[self.source_in(kind, bytes.0)?.0];
        bytes.take(
            8 * layout.words_of(abi::PERF_SAMPLE_IDENTIFIER | abi::PERF_SAMPLE_IP | abi::PERF_SAMPLE_TID)
                as u64,
        )?;
        bytes.u64_if(layout.has(abi::PERF_SAMPLE_TIME)).map(Timestamp)
    }

    /// `None` if the record is malformed, or is a sample of no known event.
    pub fn parse(&self, record: &[u8]) -> Option<Record> {
        self.parse_keeping(record, |stack| StackBytes::Owned(stack.into()))
    }

    /// `keep` is given the valid part of a sample's stack copy.
    pub fn parse_keeping(&self, record: &[u8], keep: impl FnOnce(&[u8]) -> StackBytes) -> Option<Record> {
        let mut bytes = Bytes(record);
        let (kind, misc, _size) = (bytes.u32()?, u32::from(bytes.u16()?), bytes.u16()?);
        let source = self.source_in(kind, bytes.0)?;
        let layout = &self.layouts[source.0];
        let mut record =
            Record { source, ..Record::made_up(Timestamp(0), Thread::default(), Body::Other(kind)) };
        if kind == abi::PERF_RECORD_SAMPLE {
            record.body = Body::Sample(parse_sample(layout, misc, bytes, &mut record, keep)?);
        } else {
            parse_trailer(layout, &mut bytes, &mut record)?;
            record.body = parse_other(layout, kind, misc, bytes, &mut record)?;
        }
        Some(record)
    }
}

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
    record.cpu = Some(field(abi::PERF_SAMPLE_CPU)? as u32).filter(|_| layout.has(abi::PERF_SAMPLE_CPU));
    let period = if layout.has(abi::PERF_SAMPLE_PERIOD) { bytes.u64()? } else { layout.period };

    // Filled in where it will stay: moving it there afterwards took as long as parsing it.
    let mut sample = Box::new(RawSample {
        id,
        ip,
        in_kernel: in_kernel(misc),
        // AMD's IBS events are precise without being asked.
        is_precise: layout.is_precise || misc & abi::PERF_RECORD_MISC_EXACT_IP != 0,
        has_skidded_into_kernel: layout.excludes_kernel && in_kernel(misc),
        period,
        data_address,
        ..Default::default()
    });
    if layout.has(abi::PERF_SAMPLE_READ) {
        sample.readings = take_readings(layout.read_format, &mut bytes)?;
    }
    if layout.has(abi::PERF_SAMPLE_CALLCHAIN) {
        let depth = bytes.u64()?;
        sample.call_chain = bytes.words(depth)?;
    }
    if layout.has(abi::PERF_SAMPLE_REGS_USER) {
        skip_raw_and_branches(layout, &mut bytes)?;
        sample.user = take_user_state(layout, &mut bytes, keep)?;
    }
    Some(sample)
}

fn skip_raw_and_branches(layout: &Layout, bytes: &mut Bytes) -> Option<()> {
    if layout.has(abi::PERF_SAMPLE_RAW) {
        let size = bytes.u32()?;
        bytes.take(size.into())?;
    }
    if layout.has(abi::PERF_SAMPLE_BRANCH_STACK) {
        let with = |flag: u32| layout.branch_sample_type & u64::from(flag) != 0;
        let branches = bytes.u64()?;
        bytes.u64_if(with(abi::PERF_SAMPLE_BRANCH_HW_INDEX))?;
        bytes.take(branches.checked_mul(if with(abi::PERF_SAMPLE_BRANCH_COUNTERS) { 32 } else { 24 })?)?;
    }
    Some(())
}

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
        user.stack_is_full = valid == size;
    }
    Some(Some(user))
}

pub fn parse_readings(read_format: u64, bytes: &[u8]) -> Option<Vec<Reading>> {
    take_readings(read_format, &mut Bytes(bytes))
}

fn take_readings(read_format: u64, bytes: &mut Bytes) -> Option<Vec<Reading>> {
    let has = |flag: u32| read_format & u64::from(flag) != 0;
    let value_or_members = bytes.u64()?;
    let enabled = bytes.u64_if(has(abi::PERF_FORMAT_TOTAL_TIME_ENABLED))?;
    let running = bytes.u64_if(has(abi::PERF_FORMAT_TOTAL_TIME_RUNNING))?;
    let rest = |value, bytes: &mut Bytes| {
        let (id, lost) = (bytes.u64_if(has(abi::PERF_FORMAT_ID))?, bytes.u64_if(has(abi::PERF_FORMAT_LOST))?);
        Some(Reading { value, enabled, running, id, lost })
    };
    if has(abi::PERF_FORMAT_GROUP) {
        (0..value_or_members).map(|_| rest(bytes.u64()?, bytes)).collect()
    } else {
        Some(vec![rest(value_or_members, bytes)?])
    }
}

/// Takes who, when and where from the end of a record that is not a sample.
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
    let mut trailer = Bytes(bytes.0.split_off(bytes.0.len().checked_sub(8 * layout.words_of(all))?..)?);
    record.thread = thread(trailer.u64_if(layout.has(abi::PERF_SAMPLE_TID))?);
    record.time = Timestamp(trailer.u64_if(layout.has(abi::PERF_SAMPLE_TIME))?);
    trailer.take(8 * layout.words_of(ids) as u64)?;
    if layout.has(abi::PERF_SAMPLE_CPU) {
        record.cpu = Some(trailer.u32()?);
    }
    Some(())
}

fn parse_other(layout: &Layout, kind: u32, misc: u32, mut bytes: Bytes, record: &mut Record) -> Option<Body> {
    Some(match kind {
        abi::PERF_RECORD_MMAP | abi::PERF_RECORD_MMAP2 => {
            record.thread = thread(bytes.u64()?);
            Body::Map(Box::new(parse_map(kind, misc, bytes)?))
        }
        abi::PERF_RECORD_KSYMBOL => {
            let (start, length, _kind, flags) =
                (bytes.u64()?, bytes.u32()?.into(), bytes.u16()?, bytes.u16()?);
            // The program may be unloaded before names are read, so its name goes with it.
            let path = [b"[bpf]/", bytes.c_string()].concat();
            let map = Map {
                start,
                length,
                offset: 0,
                path,
                identity: FileIdentity::Unknown,
                executable: true,
                in_kernel: true,
            };
            if flags == 0 { Body::Map(Box::new(map)) } else { Body::Other(kind) }
        }
        abi::PERF_RECORD_COMM => {
            record.thread = thread(bytes.u64()?);
            Body::Name { name: bytes.c_string().to_vec(), exec: misc & abi::PERF_RECORD_MISC_COMM_EXEC != 0 }
        }
        // perf makes these up for tasks that were running already, and follows them with their own mappings.
        abi::PERF_RECORD_FORK if misc & abi::PERF_RECORD_MISC_FORK_EXEC != 0 => Body::Tick,
        abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT => {
            let (pid, parent_pid, tid, parent_tid) = (bytes.u32()?, bytes.u32()?, bytes.u32()?, bytes.u32()?);
            record.thread = Thread { pid: Pid(pid), tid: Tid(tid) };
            let parent = Thread { pid: Pid(parent_pid), tid: Tid(parent_tid) };
            if kind == abi::PERF_RECORD_FORK { Body::Fork { parent } } else { Body::Exit }
        }
        abi::PERF_RECORD_SWITCH | abi::PERF_RECORD_SWITCH_CPU_WIDE => Body::Switch(match misc {
            _ if misc & abi::PERF_RECORD_MISC_SWITCH_OUT == 0 => Switch::In,
            _ if misc & abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT == 0 => Switch::Waits,
            _ => Switch::Preempted,
        }),
        abi::PERF_RECORD_READ => {
            record.thread = thread(bytes.u64()?);
            Body::Counts(take_readings(layout.read_format, &mut bytes)?)
        }
        abi::PERF_RECORD_LOST => Body::Lost { kind: LossKind::RingFull, count: bytes.words(2)?[1] },
        abi::PERF_RECORD_LOST_SAMPLES => Body::Lost { kind: LossKind::Skipped, count: bytes.u64()? },
        abi::PERF_RECORD_THROTTLE => Body::Lost { kind: LossKind::Throttled, count: 1 },
        other => Body::Other(other),
    })
}

fn parse_map(kind: u32, misc: u32, mut bytes: Bytes) -> Option<Map> {
    let (start, length, offset) = (bytes.u64()?, bytes.u64()?, bytes.u64()?);
    let (identity, executable) = if kind == abi::PERF_RECORD_MMAP {
        (FileIdentity::Unknown, misc & abi::PERF_RECORD_MISC_MMAP_DATA == 0)
    } else {
        let mut file = Bytes(bytes.take(24)?);
        let identity = if misc & abi::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
            let size = file.u32()? & 0xff;
            FileIdentity::BuildId(BuildId(file.take(size.min(20).into())?.to_vec()))
        } else {
            FileIdentity::Inode { device: (file.u32()?, file.u32()?), inode: file.u64()? }
        };
        let (protection, _flags) = (bytes.u32()?, bytes.u32()?);
        // Early versions of MMAP2 leave the protection at zero.
        (
            identity,
            protection & PROT_EXEC != 0 || protection == 0 && misc & abi::PERF_RECORD_MISC_MMAP_DATA == 0,
        )
    };
    let path = bytes.c_string().to_vec();
    Some(Map { start, length, offset, path, identity, executable, in_kernel: in_kernel(misc) })
}
