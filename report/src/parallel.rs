//! Runs jobs on all CPUs.

use std::sync::{Mutex, PoisonError};
use std::thread;

/// Demangling and DWARF recurse as deeply as a C++ type nests, so the workers need large stacks.
pub const STACK_BYTES: usize = 32 << 20;
const MAX_THREADS: usize = 16;

pub fn thread_count() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS)
}

/// Runs the jobs on several threads, starting them in order. The results are in the order of the jobs.
pub fn map<J: Send, R: Send>(jobs: Vec<J>, work: impl Fn(J) -> R + Sync) -> Vec<R> {
    let threads = thread_count().min(jobs.len());
    let queue = Mutex::new(jobs.into_iter().enumerate());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let run = || std::iter::from_fn(next).map(|(index, job)| (index, work(job))).collect::<Vec<_>>();
    let mut results: Vec<_> = thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run).ok();
        let workers: Vec<_> = (0..threads).filter_map(spawn).collect();
        let joined = workers
            .into_iter()
            .map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        joined.flatten().collect()
    });
    // There are jobs left only if no thread could be started.
    results.extend(run());
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
