//! Translates perf's records into calls of the recorder.

use foldhash::HashMap;
use perf_event_open_sys::bindings as abi;
use precord_format::{Error, EventId, Field, Fields, LossKind, Task, Tid, limits};

use super::plan::{AttrPurpose, Plan};
use crate::kernel::{Body, RawSample, Record, SourceId};
use crate::recorder::{Interrupt, KernelStack, Observation, Recorder, StackInput, UserStack, Value, Wakeup};

const FEWEST_THREADS_TO_SWEEP: usize = 1024;

pub struct Decoder {
    plan: Plan,
    /// The latest count under each of the kernel's ids, where the counts are those of a CPU.
    cpu_counts: HashMap<u64, u64>,
    threads: HashMap<Tid, ThreadHistory>,
    /// When `threads` reaches this size, the threads that the recorder has forgotten are dropped.
    sweep_at: usize,
    /// Reused from sample to sample.
    values: Vec<Value>,
}

/// State from a thread's earlier samples that is needed to decode its later ones.
struct ThreadHistory {
    /// Tells this thread from a later one with the same tid.
    task: Task,
    /// For each attr and CPU, the kernel's id of the one event whose samples count. See `Plan::may_sample_twice`.
    accepted_ids: HashMap<(SourceId, Option<u32>), u64>,
    /// The latest count under each of the kernel's ids.
    counts: HashMap<u64, u64>,
}

impl Decoder {
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            cpu_counts: HashMap::default(),
            threads: HashMap::default(),
            sweep_at: FEWEST_THREADS_TO_SWEEP,
            values: Vec::new(),
        }
    }

    /// Announces the next records, which makes it quicker to decode them.
    pub fn prefetch(records: &[Record], recorder: &Recorder) {
        recorder.prefetch(records.iter().filter_map(|record| match &record.body {
            Body::Sample(sample) => Some((record.thread.pid, interrupt_of(sample))),
            _ => None,
        }));
    }

    /// Records must come in order of time.
    pub fn decode(&mut self, record: &Record, recorder: &mut Recorder) -> Result<(), Error> {
        let Record { time, thread, .. } = *record;
        let source = self.plan.sources.get(record.source.0).copied().unwrap_or(AttrPurpose::Tasks);
        recorder.advance_to(time);
        match &record.body {
            Body::Sample(sample) => self.decode_sample(record, source, sample, recorder),
            Body::Map(map) if map.in_kernel => recorder.map_kernel(map, time),
            Body::Map(map) => recorder.map(thread, map, time),
            Body::Name { name, exec } => recorder.rename(thread, name.clone(), *exec, time),
            Body::Fork { parent } => recorder.fork(thread, *parent, time),
            Body::Exit => recorder.exit(thread, time),
            Body::Process(facts) => recorder.note_process((**facts).clone()),
            Body::Heap(_) => recorder.note_heap(record),
            Body::Switch(switch) => recorder.switch(thread, *switch, time),
            Body::Blocked(blocked) => recorder.note_blocked_thread(thread, time, blocked),
            Body::Unreadable(why) => recorder.note_unreadable_thread(thread, why),
            Body::SwitchGap { until } => recorder.note_lost_switches(time, *until),
            Body::Paused(is_paused) => recorder.set_paused(*is_paused),
            Body::Lost { kind, count } => Self::note_loss(source, *kind, *count, recorder),
            Body::Gap => recorder.note_lost_task_records(),
            Body::Tick => recorder.tick()?,
            Body::Counts(_) | Body::Other(_) => {}
        }
        recorder.write_if_due()
    }

    pub fn note_loss(source: AttrPurpose, kind: LossKind, count: u64, recorder: &mut Recorder) {
        match source {
            AttrPurpose::Samples(event) => recorder.note_loss(Some(event), kind, count),
            AttrPurpose::Tasks => recorder.note_loss(None, kind, count),
            // Losing a switch's stack loses no time: the time is charged to `[no stack]`.
            AttrPurpose::SwitchStacks | AttrPurpose::Wakeups { .. } => {}
        }
    }

    fn decode_sample(
        &mut self,
        record: &Record,
        source: AttrPurpose,
        sample: &RawSample,
        recorder: &mut Recorder,
    ) {
        // A repeated wake-up does no harm, and its thread may be outside the target.
        let is_wakeup = matches!(source, AttrPurpose::Wakeups { .. });
        if self.plan.may_sample_twice && !is_wakeup && self.is_duplicate(record, sample, recorder) {
            return;
        }
        let Record { time, thread, cpu, .. } = *record;
        let interrupt = interrupt_of(sample);
        match source {
            AttrPurpose::Samples(event) => {
                self.read_values(record, event, sample, recorder);
                let fields = Fields::default().with(Field::DataAddress, sample.data_address);
                let stack = StackInput::Interrupt(interrupt);
                recorder.observe(&Observation { thread, time, cpu, values: &self.values, fields, stack });
            }
            AttrPurpose::SwitchStacks => recorder.note_stack_of_wait(thread, time, interrupt),
            AttrPurpose::Wakeups { layout, is_machine_wide } => {
                let is_interrupt = layout.is_in_interrupt(&sample.tracepoint_data) || thread.tid == Tid(0);
                if let Some(woken) = layout.woken(&sample.tracepoint_data) {
                    recorder.note_wakeup(Wakeup {
                        woken,
                        waker: (!is_interrupt).then_some(thread),
                        time,
                        stack: interrupt,
                        is_machine_wide,
                    });
                }
            }
            AttrPurpose::Tasks => {}
        }
    }

    /// Fills `values` with the sample's period or, if counts were read with it, with each count's growth.
    fn read_values(&mut self, record: &Record, event: EventId, sample: &RawSample, recorder: &mut Recorder) {
        self.values.clear();
        if sample.readings.is_empty() {
            self.values.push(Value { event, amount: sample.period });
        }
        for reading in &sample.readings {
            let counts = if self.plan.counts_are_per_thread {
                &mut self.history(record, recorder).counts
            } else {
                &mut self.cpu_counts
            };
            let before = counts.insert(reading.id, reading.value).unwrap_or(0);
            if reading.value > before {
                let event = self.plan.events_by_id.get(&reading.id).copied().unwrap_or(event);
                self.values.push(Value { event, amount: reading.value - before });
            }
        }
    }

    fn is_duplicate(&mut self, record: &Record, sample: &RawSample, recorder: &mut Recorder) -> bool {
        let accepted_ids = &mut self.history(record, recorder).accepted_ids;
        *accepted_ids.entry((record.source, record.cpu)).or_insert(sample.id) != sample.id
    }

    fn history(&mut self, record: &Record, recorder: &mut Recorder) -> &mut ThreadHistory {
        if self.threads.len() >= self.sweep_at {
            self.threads.retain(|_, history| recorder.remembers(history.task));
            self.sweep_at = FEWEST_THREADS_TO_SWEEP.max(2 * self.threads.len());
        }
        let task = recorder.task(record.thread, record.time);
        let new = || ThreadHistory { task, accepted_ids: HashMap::default(), counts: HashMap::default() };
        let history = self.threads.entry(task.tid).or_insert_with(new);
        if history.task != task {
            *history = new();
        }
        history
    }
}

#[inline]
fn interrupt_of(sample: &RawSample) -> Interrupt<'_> {
    let kernel = if sample.has_skidded_into_kernel {
        KernelStack::Skidded
    } else if sample.in_kernel {
        KernelStack::Chain(part_of(&sample.call_chain, abi::PERF_CONTEXT_KERNEL))
    } else {
        KernelStack::NotInKernel
    };
    let user = match (part_of(&sample.call_chain, abi::PERF_CONTEXT_USER), &sample.user, &sample.walked) {
        (_, copy, Some(walked)) => UserStack::Walked { walked, copy: copy.as_ref() },
        ([], Some(snapshot), None) => UserStack::Snapshot(snapshot),
        ([], None, None) => UserStack::Missing,
        (chain, ..) => UserStack::Chain(chain),
    };
    Interrupt { address: sample.ip, is_precise: sample.is_precise, kernel, user }
}

/// The addresses of a call chain that follow a context marker, up to the next marker.
fn part_of(chain: &[u64], context: u64) -> &[u64] {
    let Some(marker) = chain.iter().position(|entry| *entry == context) else { return &[] };
    let after = &chain[marker + 1..];
    let end = after.iter().position(|entry| *entry >= abi::PERF_CONTEXT_MAX).unwrap_or(after.len());
    // A chain has a kernel part and a user part. This cap keeps the two together well under the file's limit.
    &after[..end.min(limits::STACK_DEPTH / 10)]
}
