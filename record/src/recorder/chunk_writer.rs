//! Writes the recording's chunks. Addresses are named on a separate thread, so naming never delays sampling.

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use precord_elf::NameRequest;
use precord_format::{Chunk, Error, Names, SegmentId, Writer};

/// Resolves the requested addresses to function names and source lines.
pub type Namer = Box<dyn FnMut(Vec<NameRequest>) -> Vec<Names> + Send>;

pub trait Sink: Write + Send {
    /// Discards the segments before `first_kept`, if the sink supports that. It is called between whole chunks.
    fn drop_segments_before(&mut self, _first_kept: SegmentId) -> io::Result<()> {
        Ok(())
    }
}

impl Sink for std::fs::File {}

/// `None` once the end mark is written.
type SharedWriter = Arc<Mutex<Option<Writer<Box<dyn Sink>>>>>;

pub struct ChunkWriter {
    writer: SharedWriter,
    to_naming_thread: Option<mpsc::Sender<(SegmentId, Vec<NameRequest>)>>,
    /// Receives the naming thread's error. The channel disconnects when that thread is done.
    naming_failure: Option<mpsc::Receiver<Error>>,
    writer_thread: Option<WriterThread>,
}

/// The thread that encodes and writes. Name requests pass through it, so that a binary's Names chunk
/// is written after the chunk that defines the binary.
struct WriterThread {
    jobs: mpsc::SyncSender<(SegmentId, Job)>,
    thread: JoinHandle<Result<(), Error>>,
}

enum Job {
    Write(Vec<Chunk>),
    Name(Vec<NameRequest>),
}

fn lock(writer: &SharedWriter) -> MutexGuard<'_, Option<Writer<Box<dyn Sink>>>> {
    writer.lock().unwrap_or_else(PoisonError::into_inner)
}

fn write(
    writer: &SharedWriter,
    segment: SegmentId,
    chunks: impl IntoIterator<Item = Chunk>,
) -> Result<(), Error> {
    let Some(writer) = &mut *lock(writer) else { return Ok(()) };
    for mut chunk in chunks {
        if let Chunk::Samples(samples) = &mut chunk {
            // Sorted samples compress better: within one thread, times rise evenly and the other columns hardly change.
            samples.sort_by_key(|sample| (sample.event, sample.task));
        }
        writer.write(segment, &chunk)?;
    }
    writer.flush()
}

impl ChunkWriter {
    pub fn new(sink: Box<dyn Sink>, namer: Option<Namer>) -> io::Result<Self> {
        let writer = Arc::new(Mutex::new(Some(Writer::new(sink))));
        let Some(mut namer) = namer else {
            return Ok(Self { writer, to_naming_thread: None, naming_failure: None, writer_thread: None });
        };
        let (to_naming_thread, queue) = mpsc::channel();
        let (failure_sender, naming_failure) = mpsc::channel();
        let shared = writer.clone();
        std::thread::Builder::new().name("names".into()).spawn(move || {
            let name =
                |(segment, requests)| write(&shared, segment, namer(requests).into_iter().map(Chunk::Names));
            if let Err(error) = queue.into_iter().try_for_each(name) {
                let _ = failure_sender.send(error);
            }
            // Unblock `finish` first, because dropping the namer is slow after it has loaded a large binary.
            drop(failure_sender);
        })?;
        Ok(Self {
            writer,
            to_naming_thread: Some(to_naming_thread),
            naming_failure: Some(naming_failure),
            writer_thread: None,
        })
    }

    /// A second handle to the same file. Drop that handle before calling `finish` on the original.
    pub fn for_another_thread(&self) -> Self {
        Self {
            writer: self.writer.clone(),
            to_naming_thread: self.to_naming_thread.clone(),
            naming_failure: None,
            writer_thread: None,
        }
    }

    /// Moves encoding and writing to a thread, for imports, where only throughput counts. `finish` reports any failure.
    pub(crate) fn writing_in_background(self) -> io::Result<Self> {
        const WAITING_JOBS: usize = 4;
        let (direct, (jobs, queue)) = (self.for_another_thread(), mpsc::sync_channel(WAITING_JOBS));
        let thread = std::thread::Builder::new().name("write".into()).spawn(move || {
            for (segment, job) in queue {
                match job {
                    Job::Write(chunks) => direct.write(segment, chunks)?,
                    Job::Name(requests) => direct.name(segment, requests),
                }
            }
            Ok(())
        })?;
        Ok(Self { writer_thread: Some(WriterThread { jobs, thread }), ..self })
    }

    /// For a source that gives millions of samples at once, while the user waits.
    pub fn compressing_lightly(self) -> Self {
        if let Some(writer) = &mut *lock(&self.writer) {
            writer.compress_lightly();
        }
        self
    }

    pub(super) fn write(
        &self,
        segment: SegmentId,
        chunks: impl IntoIterator<Item = Chunk>,
    ) -> Result<(), Error> {
        match (self.naming_failure.as_ref().map(mpsc::Receiver::try_recv), &self.writer_thread) {
            (Some(Ok(error)), _) => Err(error),
            (_, Some(writer_thread)) => {
                let _ = writer_thread.jobs.send((segment, Job::Write(chunks.into_iter().collect())));
                Ok(())
            }
            _ => write(&self.writer, segment, chunks),
        }
    }

    pub(super) fn name(&self, segment: SegmentId, requests: Vec<NameRequest>) {
        if let Some(writer_thread) = &self.writer_thread {
            let _ = writer_thread.jobs.send((segment, Job::Name(requests)));
        } else if let Some(to_naming_thread) = self.to_naming_thread.as_ref().filter(|_| !requests.is_empty())
        {
            // If the thread has failed, the next write says so.
            let _ = to_naming_thread.send((segment, requests));
        }
    }

    pub(super) fn drop_segments_before(&self, first_kept: SegmentId) -> io::Result<()> {
        lock(&self.writer).as_mut().map_or(Ok(()), |writer| writer.sink().drop_segments_before(first_kept))
    }

    pub fn bytes_written(&self) -> u64 {
        lock(&self.writer).as_ref().map_or(0, Writer::bytes_written)
    }

    /// Waits for the naming thread, unless `give_up` returns true first. Returns whether all names were written.
    ///
    /// `last` is the segment that gets the end mark. If it is `None`, readers will treat the file as truncated.
    pub fn finish(self, last: Option<SegmentId>, mut give_up: impl FnMut() -> bool) -> Result<bool, Error> {
        if let Some(WriterThread { jobs, thread }) = self.writer_thread {
            drop(jobs);
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        let mut has_names = true;
        drop(self.to_naming_thread);
        if let Some(naming_failure) = self.naming_failure {
            while has_names {
                match naming_failure.recv_timeout(Duration::from_millis(50)) {
                    Ok(error) => return Err(error),
                    Err(RecvTimeoutError::Disconnected) => break,
                    Err(RecvTimeoutError::Timeout) => has_names = !give_up(),
                }
            }
        }
        if let Some((mut writer, last)) = lock(&self.writer).take().zip(last) {
            writer.write(last, &Chunk::End)?;
            writer.flush()?;
        }
        Ok(has_names)
    }
}
