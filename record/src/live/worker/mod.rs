//! A worker thread: it sorts records by time, unwinds their stacks and writes the recording.
//!
//! `event_totals` adds what only the events' own counts can tell.

mod event_totals;

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use precord_format::{Chunk, CpuTime, LossKind, Pid, Rate, Remark, Totals};

use super::Error;
use super::cpu_avoidance::CpuAvoidance;
use super::drain::Shared;
use super::locate::ProcLocator;
use super::open::Events;
use super::swap_guards::SwapGuards;
use super::waits::WaitReader;
use super::worker_pool::Message;
use crate::kernel::{Body, DetachWatch, Record, Sorter, WHY_DETACHED};
use crate::perf::{AttrPurpose, Decoder, Plan};
use crate::recorder::{ChunkWriter, Recorder, Settings, Share};
use crate::sys::system;
use crate::target::procfs;

/// Short enough that, even after the wait for the next round, a sample is in the file within a second.
const FLUSH_INTERVAL: Duration = Duration::from_millis(850);

/// How long rounds stay frequent after the recorder has last wished for that.
const FREQUENT_ROUNDS_NS: u64 = 50_000_000;

/// The progress of all workers together, for the status line.
#[derive(Default)]
pub struct Counters {
    pub samples: AtomicU64,
    /// Lost samples.
    pub lost: AtomicU64,
    /// Bytes written to the output.
    pub bytes: AtomicU64,
    /// The first few JVMs that were sampled, and that will not name their methods unless they are asked to.
    pub jvms_without_names: Mutex<Vec<Pid>>,
}

/// What every worker starts from.
#[derive(Clone)]
pub struct Setup {
    pub plan: Plan,
    /// Records of the threads and mappings that existed before the recording began.
    pub existing: Arc<[Record]>,
    /// Warnings that are stored in the file, for every report to show.
    pub doubts: Vec<String>,
    pub events: Arc<Events>,
    pub shared: Arc<Shared>,
    pub counters: Arc<Counters>,
    /// Whether the target is a command that the recorder started.
    pub is_launched: bool,
    /// Whether the target is watched task by task, and not CPU by CPU.
    pub is_watched_per_task: bool,
}

struct Worker {
    decoder: Decoder,
    recorder: Recorder,
    setup: Setup,
    /// By `SourceId`, how many lost records have been noted in the recording.
    noted_losses: Vec<u64>,
    /// Lost records that are not yet noted in the recording. A ring reports their number, but not their event.
    unassigned_losses: u64,
    /// Detects when the kernel detaches the events from a task, as it does for a setuid program. Set to `None` after
    /// the first time, because one remark is enough.
    detach_watch: Option<DetachWatch>,
    /// By event, the sum of all periods. Only `--keep-last` needs it, since that drops old samples.
    period_sums: Option<Vec<u64>>,
    /// `None` if there are several workers, because each then sees too little of the target to tell which CPUs are
    /// free.
    cpu_avoidance: Option<CpuAvoidance>,
    swap_guards: Option<SwapGuards>,
    wait_reader: Option<WaitReader>,
    /// How far into the recording the counters' enabled and running times are next written. They let a reader scale the
    /// counts of a file that is still growing, or was truncated. `None` if this worker does not write them.
    counter_times_due: Option<Duration>,
}

pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<JoinHandle<T>> {
    thread::Builder::new().name("unwind".into()).spawn(|| {
        system::request_larger_cpu_share();
        work()
    })
}

pub fn join<T, E: From<io::Error>>(thread: JoinHandle<Result<T, E>>) -> Result<T, E> {
    thread.join().unwrap_or_else(|_| Err(io::Error::other("one of the recorder's threads has failed").into()))
}

/// Runs the first worker, which starts the others and ends the file. Returns whether all names were embedded.
pub fn run_first_worker(
    setup: Setup,
    writer: ChunkWriter,
    mut inboxes: Vec<Receiver<Message>>,
    on_ready: impl FnOnce(),
) -> Result<bool, Error> {
    let count = inboxes.len() as u32;
    let other_inboxes = inboxes.split_off(1);
    let other_writers: Vec<_> = other_inboxes.iter().map(|_| writer.for_another_thread()).collect();
    let mut first = Worker::new(setup.clone(), Share { index: 0, count }, writer)?;
    // Each worker drops its sender once it has handled `Setup::existing`.
    let (starting, all_started) = mpsc::channel::<()>();
    let mut others = Vec::new();
    for ((inbox, writer), index) in other_inboxes.into_iter().zip(other_writers).zip(1..) {
        let (setup, starting) = (setup.clone(), starting.clone());
        others.push(spawn(move || {
            let mut worker = Worker::new(setup, Share { index, count }, writer)?;
            drop(starting);
            let totals = worker.run(&inbox)?;
            Ok::<_, Error>(worker.recorder.close(totals.end)?)
        })?);
    }
    drop((starting, setup));
    let _ = all_started.recv();
    on_ready();
    let totals = first.run(&inboxes[0])?;
    others.into_iter().try_for_each(join)?;
    first.finish(totals)
}

impl Worker {
    fn new(mut setup: Setup, share: Share, writer: ChunkWriter) -> Result<Self, Error> {
        let settings = Settings { share, ..setup.plan.settings.clone() };
        let mut recorder = Recorder::new(settings, Box::<ProcLocator>::default(), writer)?;
        if let Some(unwinder) = &setup.events.kernel_unwinder {
            recorder.share_rules_through(unwinder.walks.clone());
        }
        let mut decoder = Decoder::new(setup.plan.clone());
        for record in std::mem::take(&mut setup.existing).iter() {
            decoder.decode(record, &mut recorder)?;
        }
        let noted_losses = vec![0; setup.events.sources.len()];
        let cpu_avoidance = (share.count == 1).then(CpuAvoidance::default);
        let swap_guards = (share.index == 0 && setup.is_watched_per_task)
            .then(|| SwapGuards::new(setup.events.swap_guard_plan.clone()));
        let detach_watch = (share.index == 0 && setup.is_watched_per_task).then(DetachWatch::default);
        // In a group with `:S`, a sample's weight comes from the counts that it holds, and not from its period.
        let has_own_periods = setup.events.sources.iter().all(|source| {
            !matches!(source, AttrPurpose::Samples(event) if setup.plan.settings.events[event.0 as usize].rate == Rate::Measured)
        });
        let period_sums = (setup.plan.settings.keep_last.is_some() && has_own_periods)
            .then(|| vec![0; setup.plan.settings.events.len()]);
        let may_multiplex = share.index == 0 && setup.events.hardware.len() > 1;
        if share.index == 0 {
            for text in std::mem::take(&mut setup.doubts) {
                recorder.remark(Remark { is_doubt: true, text });
            }
        }
        if share.index == 0 && !setup.is_watched_per_task && setup.plan.settings.blocked_time.is_some() {
            let text =
                "On whole CPUs, waits that began before the recording are left out; -p has them".into();
            recorder.remark(Remark { is_doubt: true, text });
        }
        Ok(Self {
            wait_reader: setup.plan.settings.blocked_time.map(|_| WaitReader::spawn()).transpose()?,
            decoder,
            recorder,
            setup,
            noted_losses,
            cpu_avoidance,
            swap_guards,
            counter_times_due: may_multiplex.then_some(Duration::ZERO),
            unassigned_losses: 0,
            detach_watch,
            period_sums,
        })
    }

    fn run(&mut self, messages: &Receiver<Message>) -> Result<Totals, Error> {
        let mut sorter = Sorter::default();
        let started = Instant::now();
        let mut flushed = started;
        let (mut published_samples, mut published_lost) = (0, 0);
        loop {
            match messages.recv().map_err(|_| Error::Abandoned)? {
                Message::Extra(record) => sorter.push(record),
                Message::Round(begun, records) => {
                    if let Some(avoidance) = &mut self.cpu_avoidance {
                        avoidance.move_off_busy_cpu(begun, &records);
                    }
                    for record in records {
                        sorter.push(record);
                    }
                    for reading in self.wait_reader.iter_mut().flat_map(|reader| reader.take_until(begun)) {
                        sorter.push(reading);
                    }
                    self.recorder.set_present(system::now());
                    sorter.end_round_begun_at(begun).try_for_each(|record| self.handle(&record))?;
                    if self.recorder.take_wish_for_frequent_reads() {
                        let until = system::now().0 + FREQUENT_ROUNDS_NS;
                        self.setup.shared.frequent_rounds_until.store(until, Ordering::Relaxed);
                    }
                    if let Some(unwinder) = &self.setup.events.kernel_unwinder {
                        unwinder.load_walker_if_wanted();
                    }
                    self.publish_new_jvms();
                    if let Some(reader) = &mut self.wait_reader {
                        reader.request(self.recorder.wanted_readings());
                    }
                }
                Message::Finish(totals) => {
                    sorter.finish().try_for_each(|record| self.handle(&record))?;
                    return Ok(totals);
                }
            }
            if flushed.elapsed() >= FLUSH_INTERVAL {
                flushed = Instant::now();
                if self.counter_times_due.is_some_and(|due| started.elapsed() >= due) {
                    // The interval doubles each time: a read interrupts every running thread, and the ratio of running
                    // to enabled time changes less and less.
                    self.counter_times_due = Some(2 * started.elapsed());
                    let totals = self.read_events(None);
                    self.write_counter_times(&totals)?;
                } else if self.unassigned_losses > 0 {
                    self.read_events(None);
                }
                self.recorder.flush()?;
                self.setup.counters.bytes.store(self.recorder.bytes_written(), Ordering::Relaxed);
            }
            let Counters { samples, lost, .. } = &*self.setup.counters;
            samples.fetch_add(self.recorder.samples - published_samples, Ordering::Relaxed);
            lost.fetch_add(self.recorder.lost_samples - published_lost, Ordering::Relaxed);
            (published_samples, published_lost) = (self.recorder.samples, self.recorder.lost_samples);
        }
    }

    fn publish_new_jvms(&mut self) {
        /// A build can start hundreds of JVMs.
        const MOST_JVMS: usize = 3;
        for pid in self.recorder.new_jvms.drain(..) {
            // The JVM takes options from its environment too.
            let has_option = |file: &str| {
                let text = std::fs::read(format!("/proc/{}/{file}", pid.0)).unwrap_or_default();
                String::from_utf8_lossy(&text).contains("-XX:+DumpPerfMapAtExit")
            };
            if !has_option("cmdline")
                && !has_option("environ")
                && let Ok(mut jvms) = self.setup.counters.jvms_without_names.lock()
                && jvms.len() < MOST_JVMS
                && !jvms.contains(&pid)
            {
                jvms.push(pid);
            }
        }
    }

    fn handle(&mut self, record: &Record) -> Result<(), precord_format::Error> {
        self.setup.shared.queued_bytes.fetch_sub(record.size_in_memory(), Ordering::Relaxed);
        if let Some(guards) = &mut self.swap_guards {
            guards.watch(record);
        }
        if let Some(name) = self.detach_watch.as_mut().and_then(|watch| watch.handle(record)) {
            let text =
                format!("Sampling of {name} stopped as it started: {WHY_DETACHED}; use sudo precord -a");
            self.recorder.remark(Remark { is_doubt: true, text });
            self.detach_watch = None;
        }
        if let AttrPurpose::Samples(event) = self.setup.events.sources[record.source.0]
            && let (Body::Sample(sample), Some(sums)) = (&record.body, &mut self.period_sums)
        {
            sums[event.0 as usize] += sample.period;
        }
        if let Body::Lost { kind: LossKind::RingFull, count } = record.body
            && self.setup.shared.kernel_counts_losses
        {
            self.unassigned_losses += count;
            return Ok(());
        }
        self.decoder.decode(record, &mut self.recorder)
    }

    /// Ends the file. Returns whether all names were embedded.
    fn finish(mut self, totals: Totals) -> Result<bool, Error> {
        let was_full = self.setup.shared.has_unreported_overflow.load(Ordering::Acquire);
        let events = self.read_events(Some(if was_full { LossKind::RingFull } else { LossKind::Skipped }));
        self.write_counter_times(&events)?;
        self.remark_on_missing_counters(&events);
        for remark in self.setup.events.kernel_unwinder.iter().flat_map(|unwinder| unwinder.remarks()) {
            self.recorder.remark(remark);
        }
        if let Some(sums) = self.period_sums.take() {
            self.recorder.write(Chunk::SampledTotals(sums))?;
        }
        let survivors = self
            .recorder
            .living_threads()
            .filter(|tid| self.setup.is_launched && totals.exit.is_some() && procfs::is_alive(*tid));
        if let Some(name) = survivors.min().and_then(procfs::name) {
            let text = format!(
                "Recording ended with the command, while {} that it started ran on",
                String::from_utf8_lossy(&name)
            );
            self.recorder.remark(Remark { is_doubt: true, text });
        }
        let cpu_time = totals.cpu_time.or(self.setup.is_watched_per_task.then(CpuTime::default));
        let (writer, last) = self.recorder.finish(Totals { events, cpu_time, ..totals })?;
        Ok(writer.finish(Some(last), || self.setup.shared.has_given_up_naming.load(Ordering::Relaxed))?)
    }
}
