//! What each kind of record does to the recording.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use precord_format::{
    Chunk, Error, Field, Fields, Loss, LossKind, Remark, Run, Sample, SegmentId, Table, Timestamp, Totals,
    limits,
};

use super::binaries::Binaries;
use super::far_callers::Watch;
use super::jit::JitWatch;
use super::journal::Journal;
use super::locator::Locator;
use super::off_cpu::{OffCpu, SwitchStack};
use super::plan::{Plan, Source};
use super::resolver::Resolver;
use super::segment::Segment;
use super::tasks::Tasks;
use crate::kernel::{Body, Map, RawSample, Reading, Record, Thread};
use crate::unwind::{Architecture, UserPosition};

/// `--keep-last` keeps this many whole segments, and the one being written.
const KEPT_SEGMENTS: u32 = 4;
/// So many fit in a core's cache while they are sorted and encoded, and while they are decoded.
const SAMPLES_A_CHUNK: usize = 8192;

pub struct Pipeline {
    plan: Plan,
    tasks: Tasks,
    resolver: Resolver,
    off_cpu: Option<OffCpu>,
    cpu_counts: HashMap<u64, u64>,
    segment: Segment,
    /// (id, end) of those that `--keep-last` has not dropped yet.
    closed: VecDeque<(SegmentId, Timestamp)>,
    journal: Journal,
    /// The time of the latest record.
    now: Timestamp,
    /// The unwritten samples whose outer frames depend on a watch.
    on_trust: Vec<(Range<usize>, Rc<Watch>)>,
    /// Without those of blocked time, whose number means nothing.
    pub samples: u64,
    pub lost_samples: u64,
}

impl Pipeline {
    pub fn new(plan: Plan, locator: Box<dyn Locator>, journal: Journal) -> Result<Self, Error> {
        let pipeline = Self {
            tasks: Tasks::new(Binaries::new(locator, plan.share), plan.share),
            resolver: Resolver::new(plan.run.arch),
            off_cpu: plan
                .off_cpu
                .map(|event| OffCpu::new(event, plan.sources.contains(&Source::SwitchStacks))),
            cpu_counts: HashMap::default(),
            segment: Segment::new(SegmentId(plan.share.index), plan.run.start),
            closed: VecDeque::new(),
            journal,
            now: plan.run.start,
            on_trust: Vec::new(),
            samples: 0,
            lost_samples: 0,
            plan,
        };
        pipeline.write_heading()?;
        Ok(pipeline)
    }

    /// Each segment begins with it, so that it can stand alone.
    fn write_heading(&self) -> Result<(), Error> {
        let Plan { run, events, .. } = &self.plan;
        let (start, elapsed) = (self.segment.start, self.segment.start.0.saturating_sub(run.start.0));
        let run = Run {
            start,
            start_unix: if run.start_unix == 0 { 0 } else { run.start_unix.saturating_add(elapsed) },
            ..run.clone()
        };
        self.journal.write(
            self.segment.id,
            [Chunk::Run(run), Chunk::Events(Table { first: 0, rows: events.clone() })],
        )
    }

    /// Records must come in order of time.
    pub fn handle(&mut self, record: &Record) -> Result<(), Error> {
        let Record { time, thread, .. } = *record;
        self.now = self.now.max(time);
        let source = self.plan.sources.get(record.source.0).copied().unwrap_or(Source::Tasks);
        let (tasks, segment) = (&mut self.tasks, &mut self.segment);
        match &record.body {
            Body::Sample(sample) => self.sample(record, source, sample),
            Body::Map(map) if map.in_kernel => self.map_kernel(map, time),
            Body::Map(map) if map.executable => tasks.map(thread, map, time),
            Body::Name { name, exec } => tasks.rename(thread, name.clone(), *exec, time, segment),
            Body::Fork { parent } => tasks.fork(thread, *parent, time, segment),
            Body::Exit => {
                if let Some(off_cpu) = &mut self.off_cpu {
                    off_cpu.exit(thread.tid, segment);
                }
                tasks.exit(thread, time, segment);
            }
            Body::Switch(switch) => {
                if let Some(off_cpu) = &mut self.off_cpu {
                    off_cpu.switch(thread, *switch, time, tasks, segment);
                }
            }
            Body::SwitchGap { until } => {
                if let Some(off_cpu) = &mut self.off_cpu {
                    off_cpu.note_loss(time, *until, tasks, segment);
                }
            }
            Body::Paused(is_paused) => {
                self.flush_off_cpu();
                self.off_cpu.iter_mut().for_each(|off_cpu| off_cpu.set_paused(*is_paused));
            }
            Body::Lost { kind, count } => self.note_loss(source, *kind, *count),
            Body::Gap => tasks.note_gap(),
            Body::Tick => {
                tasks.tick(self.now, segment);
                if let Some(off_cpu) = &mut self.off_cpu {
                    off_cpu.tick(self.now, tasks);
                }
                self.close_unused_binaries()?;
            }
            Body::Map(_) | Body::Counts(_) | Body::Other(_) => {}
        }
        let age = Duration::from_nanos(self.now.0.saturating_sub(self.segment.start.0));
        if self.segment.is_full() || self.plan.keep_last.is_some_and(|kept| age >= kept / KEPT_SEGMENTS) {
            self.start_next_segment()
        } else if self.segment.unwritten_rows() >= self.most_unwritten() {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Their addresses are named now, because their files may be gone by the end.
    fn close_unused_binaries(&mut self) -> Result<(), Error> {
        let open = &mut self.tasks.binaries.open;
        open.copy_small_files();
        let unused = open.take_unused(self.now);
        if unused.is_empty() {
            return Ok(());
        }
        for jit in unused.iter().filter_map(|binary| binary.jit.as_ref()) {
            jit.borrow_mut().look_for_map();
        }
        let requests = self.segment.take_requests_of(&unused);
        if !requests.is_empty() {
            self.journal.write(self.segment.id, self.segment.take_modules())?;
            self.journal.name(self.segment.id, requests);
        }
        unused.iter().for_each(|binary| binary.close());
        Ok(())
    }

    fn most_unwritten(&self) -> usize {
        // A flush would judge far callers on less evidence, add a sample for every blocked thread, or start naming.
        let is_flush_costly =
            !self.on_trust.is_empty() || self.off_cpu.is_some() || self.plan.names_at_each_flush;
        if is_flush_costly { limits::CHUNK_ROWS } else { SAMPLES_A_CHUNK }
    }

    pub fn note_loss(&mut self, source: Source, kind: LossKind, count: u64) {
        let event = match source {
            Source::Samples(event) => Some(event),
            Source::Tasks => None,
            // No time is lost with these: it is charged to `[no stack]`.
            Source::SwitchStacks => return,
        };
        self.lost_samples = self.lost_samples.saturating_add(if kind.counts_samples() { count } else { 0 });
        match self.segment.losses.iter_mut().find(|loss| (loss.kind, loss.event) == (kind, event)) {
            Some(loss) => (loss.time, loss.count) = (self.now, loss.count.saturating_add(count)),
            None if count > 0 => self.segment.losses.push(Loss { time: self.now, kind, event, count }),
            None => {}
        }
    }

    /// For a chunk that uses no ids but those of events.
    pub fn write(&self, chunk: Chunk) -> Result<(), Error> {
        self.journal.write(self.segment.id, [chunk])
    }

    pub fn remark(&mut self, remark: Remark) {
        self.segment.remarks.push(remark);
    }

    fn map_kernel(&mut self, map: &Map, time: Timestamp) {
        self.segment.chains = Default::default();
        if let Some(binary) = self.tasks.binaries.for_map(Thread::default(), map, time) {
            self.resolver.map_kernel(binary, map, time);
        }
    }

    fn sample(&mut self, record: &Record, source: Source, raw: &RawSample) {
        if self.plan.may_sample_twice && self.is_duplicate(record, raw) {
            return;
        }
        let Record { time, thread, cpu, .. } = *record;
        self.tasks.repair(thread, Some(raw.ip).filter(|_| !raw.in_kernel), time, &mut self.segment);
        let mut sampled = self.tasks.sampled(thread, time);
        // Blocked time is added up by stack at once, so its callers could not be taken back.
        let is_final = source == Source::SwitchStacks;
        let (stack, watch) = self.resolver.resolve((raw, time), &mut sampled, is_final, &mut self.segment);
        match (source, &mut self.off_cpu) {
            (Source::Samples(event), _) => {
                let (first, task) = (self.segment.unwritten_samples(), sampled.state.id(&mut self.segment));
                let (period, fields) =
                    (raw.period, Fields::default().with(Field::DataAddress, raw.data_address));
                let sample = Sample { event, task, cpu, time, period, stack, fields, ..Sample::default() };
                if raw.readings.is_empty() {
                    self.segment.add_sample(sample);
                } else {
                    self.add_readings(thread, sample, &raw.readings);
                }
                let added = first..self.segment.unwritten_samples();
                self.samples += added.len() as u64;
                self.on_trust.extend(watch.map(|watch| (added, watch)));
            }
            (Source::SwitchStacks, Some(off_cpu)) => {
                let registers = Architecture::of(self.plan.run.arch).zip(raw.user.as_ref());
                let position =
                    registers.and_then(|(architecture, user)| UserPosition::sampled(architecture, user));
                off_cpu.note_stack(thread.tid, SwitchStack { stack, position });
            }
            _ => {}
        }
    }

    /// A sample for each count that was read with this one, and has grown.
    fn add_readings(&mut self, thread: Thread, sample: Sample, readings: &[Reading]) {
        let state = self.tasks.get(thread, sample.time).0;
        for reading in readings {
            let last = if self.plan.reads_per_thread {
                let known = state.last_counts.iter().position(|(id, _)| *id == reading.id);
                let index = known.unwrap_or(state.last_counts.len());
                state.last_counts.extend(known.is_none().then_some((reading.id, 0)));
                &mut state.last_counts[index].1
            } else {
                self.cpu_counts.entry(reading.id).or_default()
            };
            let period = reading.value.saturating_sub(std::mem::replace(last, reading.value));
            if period > 0 {
                let event = self.plan.events_by_id.get(&reading.id).copied().unwrap_or(sample.event);
                self.segment.add_sample(Sample { event, period, ..sample });
            }
        }
    }

    fn is_duplicate(&mut self, record: &Record, raw: &RawSample) -> bool {
        let accepted = &mut self.tasks.get(record.thread, record.time).0.accepted;
        let known =
            accepted.iter().find(|(source, cpu, _)| (*source, *cpu) == (record.source, record.cpu)).copied();
        accepted.extend(known.is_none().then_some((record.source, record.cpu, raw.id)));
        known.is_some_and(|(_, _, id)| id != raw.id)
    }

    /// For a running target, whose files and memory are ahead of the records in hand.
    pub fn set_present(&mut self, present: Timestamp) {
        self.resolver.present = present;
        self.tasks.binaries.open.each_jit(|jit| {
            if jit.is_new() {
                jit.look_for_map();
            }
            jit.note_growth(present);
        });
    }

    fn flush_off_cpu(&mut self) {
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.flush(self.now, &mut self.tasks, &mut self.segment);
        }
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        for (samples, watch) in self.on_trust.drain(..).filter(|(_, watch)| !watch.holds()) {
            samples.for_each(|sample| self.segment.drop_far_callers(sample, watch.end));
        }
        self.flush_off_cpu();
        self.tasks.binaries.open.each_jit(JitWatch::look_for_map);
        self.journal.write(self.segment.id, self.segment.take_chunks())?;
        if self.plan.names_at_each_flush {
            self.journal.name(self.segment.id, self.segment.take_requests());
        }
        Ok(())
    }

    /// Writes all that there is, and has its addresses named.
    pub fn flush_and_name(&mut self) -> Result<(), Error> {
        self.flush()?;
        self.journal.name(self.segment.id, self.segment.take_requests());
        Ok(())
    }

    fn close_segment(&mut self) -> Result<(), Error> {
        self.flush_and_name()?;
        let Some(kept) = self.plan.keep_last else { return Ok(()) };
        self.closed.push_back((self.segment.id, self.now));
        let is_expired = |end: Timestamp| Duration::from_nanos(self.now.0 - end.0) >= kept;
        let expired = self.closed.iter().take_while(|(_, end)| is_expired(*end)).count();
        match self.closed.drain(..expired).next_back() {
            Some((last, _)) => Ok(self.journal.drop_segments_before(SegmentId(last.0 + 1))?),
            None => Ok(()),
        }
    }

    fn start_next_segment(&mut self) -> Result<(), Error> {
        self.close_segment()?;
        let mut next = Segment::new(SegmentId(self.segment.id.0 + self.plan.share.count), self.now);
        self.off_cpu.iter_mut().for_each(|off_cpu| off_cpu.move_to(&mut next, &self.segment));
        self.segment = next;
        self.write_heading()
    }

    pub fn living_threads(&self) -> impl Iterator<Item = precord_format::Tid> {
        self.tasks.living()
    }

    /// How much work the records of mappings and threads have taken.
    pub fn steps(&self) -> u64 {
        self.tasks.steps
    }

    pub fn memory_for_tasks(&self) -> usize {
        self.tasks.memory()
    }

    pub fn bytes_written(&self) -> u64 {
        self.journal.bytes_written()
    }

    pub fn close(&mut self, end: Timestamp) -> Result<(), Error> {
        self.now = self.now.max(end);
        self.close_segment()
    }

    /// All that remains is to finish the journal, with this last segment.
    pub fn finish(mut self, totals: Totals) -> Result<(Journal, SegmentId), Error> {
        self.close(totals.end)?;
        self.journal.write(self.segment.id, [Chunk::Totals(totals)])?;
        Ok((self.journal, self.segment.id))
    }
}
