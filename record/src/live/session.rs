//! A recording, from opening the events to finishing the file.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use precord_format::{CallGraph, CpuTime, Exit, Totals};

use super::drain::{self, Shared};
use super::open::Events;
use super::processes::ProcessWatcher;
use super::ring_sizes::RingSizes;
use super::worker::{self, Counters, Setup, join};
use super::worker_pool::{self, Message, WorkerPool};
use super::{Error, Options, attrs, machine, snapshot};
use crate::event::{Catalog, Refusal};
use crate::heap::HeapProfiler;
use crate::kernel::{Body, Record, Thread};
use crate::perf::{AttrPurpose, Plan};
use crate::recorder::{BlockedTime, ChunkWriter, Namer, Settings, Sink};
use crate::rings::{CpuRing, DrainThread};
use crate::sys::system;
use crate::target::{Target, online_cpus};

/// The events are open, and nothing is sampled yet.
pub struct Prepared {
    plan: Plan,
    events: Events,
    rings: Vec<CpuRing>,
    heap: Option<HeapProfiler>,
    kernel_counts_losses: bool,
    start_paused: bool,
    pub unwind_threads: u32,
    /// Messages to print at the start, about how the events were opened.
    pub remarks: Vec<String>,
    /// Warnings that are stored in the file, for every report to show.
    doubts: Vec<String>,
}

impl Prepared {
    pub fn open(options: &Options, target: &Target, catalog: &Catalog) -> Result<Self, Error> {
        system::raise_limits()?;
        let mut attrs = attrs::choose(options, target, catalog)?;
        let cpus = online_cpus()?;
        let rings = RingSizes::wanted(options, &attrs, cpus.len())?.open(&cpus)?;
        let ring_bytes = rings[0].ring.capacity();
        if options.ring_bytes.is_some_and(|wanted| ring_bytes < wanted) {
            attrs
                .remarks
                .push(format!("each ring has only {} KiB, as much as ulimit -l allows", ring_bytes >> 10));
        }
        let mut events = Events::open(&attrs, target, &rings).map_err(|error| match error {
            // Name what the user asked for, not our helper event, which happens to be opened first.
            Error::Refused(refusal) if refusal.event == attrs.groups[0][0].spec.name => {
                Refusal::new(&attrs.events[0].name, refusal.cause).into()
            }
            other => other,
        })?;
        let unwind_threads = worker_pool::worker_count(options, &attrs, cpus.len());
        if options.unwind_threads > Some(unwind_threads) {
            attrs.remarks.push(
                "one thread unwinds, because :S, --wakers and --heap need all samples in one order".into(),
            );
        }
        if target.descendant_count() > 0 {
            attrs.remarks.push(format!("watching {}", target.describe()));
        }
        attrs.doubts.extend(target.warning_about_forbidden_descendants());
        let mut run = machine::describe_sampling(options, target, ring_bytes);
        if options.call_graph == CallGraph::Dwarf {
            let outcome = events.unwind_in_kernel(options, &attrs, target, &rings);
            let text = outcome.map_or_else(|why| format!("off, because {why}"), |()| "on".into());
            run.properties.push(("BPF".into(), text));
        }
        run.properties.extend(attrs.event_descriptions);
        let blocked_time = attrs.off_cpu.map(|event| BlockedTime {
            event,
            has_stacks: events.sources.contains(&AttrPurpose::SwitchStacks),
            has_wakers: options.wakers,
        });
        attrs.events.extend(options.heap.iter().flat_map(HeapProfiler::events));
        let plan = Plan {
            settings: Settings {
                blocked_time,
                names_at_each_flush: options.names_at_each_flush,
                keep_last: options.keep_last,
                reads_interpreters: options.reads_interpreters,
                ..Settings::new(run, attrs.events)
            },
            sources: events.sources.clone(),
            events_by_id: events.by_id.clone(),
            counts_are_per_thread: target.is_watched_per_task(),
            may_sample_twice: events.may_sample_twice,
        };
        Ok(Self {
            plan,
            events,
            rings,
            heap: options.heap.clone(),
            kernel_counts_losses: attrs.kernel_counts_losses,
            start_paused: options.start_paused,
            unwind_threads,
            remarks: attrs.remarks,
            doubts: attrs.doubts,
        })
    }

    /// Starts the recorder's threads. Sampling of a launched command begins at its exec. Sampling of any other target
    /// has begun when this returns. With `start_paused`, neither happens.
    pub fn start(self, target: &Target, sink: Box<dyn Sink>, namer: Option<Namer>) -> Result<Session, Error> {
        let Self {
            mut plan,
            events,
            rings,
            heap,
            kernel_counts_losses,
            start_paused,
            unwind_threads,
            doubts,
            ..
        } = self;
        let events = Arc::new(events);
        let is_launched = target.is_launched();
        if !is_launched {
            // Task records start before /proc is read, so that no new thread or mapping is missed by both.
            events.set_task_records_enabled(true)?;
        }
        machine::set_start_time(&mut plan.settings.run);
        let mut existing = snapshot::of(target, &plan);
        existing.insert(0, Record::synthetic(plan.settings.run.start, Thread::default(), Body::Paused(true)));

        let writer = ChunkWriter::new(sink, namer)?;
        // 24 MiB, or half a MiB for each CPU if that is more.
        let queue_limit = (24 << 20).max((plan.settings.run.cpus as usize) << 19);
        let shared = Arc::new(Shared { kernel_counts_losses, queue_limit, ..Shared::default() });
        let counters = Arc::<Counters>::default();
        let (workers, inboxes) = WorkerPool::new(unwind_threads);
        let processes =
            ProcessWatcher::spawn(&existing, &plan.settings.run, workers.clone(), shared.clone())?;
        let (ready, worker_state) = mpsc::channel::<()>();
        let setup = Setup {
            plan,
            existing: existing.into(),
            doubts,
            events: events.clone(),
            shared: shared.clone(),
            counters: counters.clone(),
            is_launched,
            is_watched_per_task: target.is_watched_per_task(),
        };
        let worker =
            worker::spawn(move || worker::run_first_worker(setup, writer, inboxes, || _ = ready.send(())))?;

        let heap_reader = heap.as_ref().map(HeapProfiler::reader);
        let drain =
            drain::spawn(rings, heap_reader, events.clone(), shared.clone(), workers.clone(), processes)?;
        if worker_state.recv().is_err() {
            return Err(join(worker).err().unwrap_or(Error::DidNotStart));
        }
        let session = Session { events, heap, shared, counters, workers, drain, worker, worker_state };
        if start_paused {
            return Ok(session);
        }
        if is_launched {
            // The kernel enables the events at the exec.
            session.note_paused(false);
        } else {
            session.set_paused(false)?;
        }
        Ok(session)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub samples: u64,
    /// Lost samples.
    pub lost: u64,
    /// Bytes written to the output.
    pub bytes: u64,
}

pub struct Session {
    events: Arc<Events>,
    heap: Option<HeapProfiler>,
    shared: Arc<Shared>,
    counters: Arc<Counters>,
    workers: WorkerPool,
    drain: DrainThread,
    /// The first worker, which joins the others. It returns whether all names were embedded.
    worker: JoinHandle<Result<bool, Error>>,
    /// Receives one message when the workers are ready, and is disconnected when they are done.
    worker_state: mpsc::Receiver<()>,
}

impl Session {
    pub fn progress(&self) -> Progress {
        let Counters { samples, lost, bytes, .. } = &*self.counters;
        Progress {
            samples: samples.load(Ordering::Relaxed),
            lost: lost.load(Ordering::Relaxed),
            bytes: bytes.load(Ordering::Relaxed),
        }
    }

    /// The first few JVMs that were sampled, and whose methods will be unnamed unless the user has each JVM write a
    /// perf map.
    pub fn jvms_without_names(&self) -> Vec<precord_format::Pid> {
        self.counters.jvms_without_names.lock().map(|jvms| jvms.clone()).unwrap_or_default()
    }

    /// Whether a worker or the drain thread has ended early. `stop` then returns the error.
    pub fn has_failed(&self) -> bool {
        self.worker.is_finished() || self.drain.has_ended()
    }

    /// Pauses or resumes sampling. Mappings and tasks are still followed during a pause.
    pub fn set_paused(&self, is_paused: bool) -> io::Result<()> {
        self.events.set_sampling_enabled(!is_paused)?;
        self.note_paused(is_paused);
        Ok(())
    }

    fn note_paused(&self, is_paused: bool) {
        if let Some(heap) = &self.heap {
            heap.set_paused(is_paused);
        }
        let record = Record::synthetic(system::now(), Thread::default(), Body::Paused(is_paused));
        self.workers.broadcast(|| Message::Extra(record.clone()));
    }

    /// Stops sampling and finishes the file. `cpu_time` is what the target used while it was recorded.
    /// Returns whether all names were embedded. `give_up` is called several times a second, and ends the naming early
    /// by returning true.
    pub fn stop(
        mut self,
        exit: Option<Exit>,
        cpu_time: Option<CpuTime>,
        mut give_up: impl FnMut() -> bool,
    ) -> Result<bool, Error> {
        /// How long to wait for the workers after `give_up` has returned true. It is enough to write the samples,
        /// unless the output is blocked.
        const WRITE_TIMEOUT: Duration = Duration::from_secs(3);
        self.set_paused(true)?;
        self.events.set_task_records_enabled(false)?;
        let end = system::now();
        let drained = self.drain.stop();
        self.workers.broadcast(|| Message::Finish(Totals { end, events: Vec::new(), cpu_time, exit }));
        let mut given_up_at: Option<Instant> = None;
        while self.worker_state.recv_timeout(Duration::from_millis(50))
            == Err(mpsc::RecvTimeoutError::Timeout)
        {
            if given_up_at.is_none() && give_up() {
                given_up_at = Some(Instant::now());
                self.shared.has_given_up_naming.store(true, Ordering::Relaxed);
            }
            if given_up_at.is_some_and(|since| since.elapsed() > WRITE_TIMEOUT) {
                return Err(Error::OutputStalled);
            }
        }
        let has_names = join(self.worker)?;
        drained?;
        Ok(has_names)
    }
}
