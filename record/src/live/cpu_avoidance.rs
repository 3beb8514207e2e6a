//! Keeps the recorder's threads off the CPUs that the target is running on, as long as some other CPU is free.
//!
//! The scheduler does not do this for us. It leaves the real-time drain thread where it last ran. And when that thread
//! runs on the only free CPU, the scheduler finds no idle CPU for the worker that it wakes.

use precord_format::{Pid, Tid, Timestamp};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::kernel::{Body, Record};

/// Limits the rate of moves. If the target's threads change CPUs all the time, a move after each change would cost more
/// than it saves.
const LEAST_NS_BETWEEN_MOVES: u64 = 100_000_000;

pub struct CpuAvoidance {
    recorder: Pid,
    /// The earliest time for another move.
    next_move: Timestamp,
}

impl Default for CpuAvoidance {
    fn default() -> Self {
        Self { recorder: Pid(std::process::id()), next_move: Timestamp(0) }
    }
}

impl CpuAvoidance {
    /// Moves the calling thread if the target was sampled on its CPU. The thread's original affinity is then restored.
    pub fn move_off_busy_cpu(&mut self, now: Timestamp, round: &[Record]) {
        let allowed = || sched_getaffinity(None).ok();
        if let Some(chosen) = self.choose_move(now, round, sched_getcpu(), allowed) {
            let _ =
                sched_setaffinity(None, &chosen.free).and_then(|()| sched_setaffinity(None, &chosen.allowed));
        }
    }

    /// `allowed` takes a system call, so it is called only if the target was sampled on `current_cpu`.
    fn choose_move(
        &mut self,
        now: Timestamp,
        round: &[Record],
        current_cpu: usize,
        allowed: impl FnOnce() -> Option<CpuSet>,
    ) -> Option<Move> {
        let busy_cpus = || round.iter().filter_map(|record| self.busy_cpu(record));
        if now < self.next_move || !busy_cpus().any(|cpu| cpu == current_cpu) {
            return None;
        }
        let allowed = allowed()?;
        let mut free = allowed;
        for cpu in busy_cpus().filter(|cpu| *cpu < CpuSet::MAX_CPU) {
            free.unset(cpu);
        }
        if free.count() == 0 {
            return None;
        }
        self.next_move = Timestamp(now.0 + LEAST_NS_BETWEEN_MOVES);
        Some(Move { free, allowed })
    }

    /// The CPU of a sample, unless the sample is of the idle task or of the recorder itself.
    fn busy_cpu(&self, record: &Record) -> Option<usize> {
        let belongs_to_target = record.thread.tid != Tid(0) && record.thread.pid != self.recorder;
        if belongs_to_target && matches!(record.body, Body::Sample(_)) {
            Some(record.cpu? as usize)
        } else {
            None
        }
    }
}

struct Move {
    /// The CPUs to move to.
    free: CpuSet,
    /// The affinity to restore afterwards.
    allowed: CpuSet,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::Thread;

    const TARGET: Thread = Thread { pid: Pid(u32::MAX), tid: Tid(u32::MAX) };

    fn sample(thread: Thread, cpu: u32) -> Record {
        Record { cpu: Some(cpu), ..Record::synthetic(Timestamp(0), thread, Body::Sample(Box::default())) }
    }

    /// The CPUs that a thread on CPU 0 moves to, if it may run on CPUs 0 to 2.
    fn destinations(avoidance: &mut CpuAvoidance, now: u64, round: &[Record]) -> Vec<usize> {
        let mut allowed = CpuSet::new();
        for cpu in 0..3 {
            allowed.set(cpu);
        }
        let Some(chosen) = avoidance.choose_move(Timestamp(now), round, 0, || Some(allowed)) else {
            return Vec::new();
        };
        assert_eq!(chosen.allowed, allowed);
        (0..CpuSet::MAX_CPU).filter(|cpu| chosen.free.is_set(*cpu)).collect()
    }

    #[test]
    fn a_thread_on_the_targets_cpu_moves_to_those_that_are_allowed_and_free() {
        let round = [sample(TARGET, 0), sample(TARGET, 2), sample(TARGET, 100_000)];
        assert_eq!(destinations(&mut CpuAvoidance::default(), 0, &round), [1]);
    }

    #[test]
    fn a_thread_stays_if_the_target_is_elsewhere_or_no_cpu_is_free() {
        let mut avoidance = CpuAvoidance::default();
        let idle = Thread::default();
        let recorder = Thread { pid: avoidance.recorder, ..TARGET };
        assert_eq!(
            destinations(&mut avoidance, 0, &[sample(TARGET, 1), sample(idle, 0), sample(recorder, 0)]),
            []
        );
        assert_eq!(
            destinations(&mut avoidance, 0, &[sample(TARGET, 0), sample(TARGET, 1), sample(TARGET, 2)]),
            []
        );
    }

    #[test]
    fn a_thread_waits_between_two_moves() {
        let mut avoidance = CpuAvoidance::default();
        let round = [sample(TARGET, 0)];
        assert_eq!(destinations(&mut avoidance, 0, &round), [1, 2]);
        assert_eq!(destinations(&mut avoidance, LEAST_NS_BETWEEN_MOVES - 1, &round), []);
        assert_eq!(destinations(&mut avoidance, LEAST_NS_BETWEEN_MOVES, &round), [1, 2]);
    }
}
