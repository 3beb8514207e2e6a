//! Keeps the recorder's threads off the CPUs that the target is running on, while there is another.
//!
//! The scheduler does not: it leaves a real-time thread where it last ran, and finds no idle CPU for a worker
//! while the thread that wakes it is still running on the only one.

use precord_format::{Pid, Tid, Timestamp};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::kernel::{Body, Record};

/// Where the target's threads hop about, following them would cost more than it saves.
const REST_NS: u64 = 100_000_000;

pub struct CpuAvoidance {
    recorder: Pid,
    next_try: Timestamp,
}

impl Default for CpuAvoidance {
    fn default() -> Self {
        Self { recorder: Pid(std::process::id()), next_try: Timestamp(0) }
    }
}

impl CpuAvoidance {
    /// Moves the calling thread once, and leaves it free to run anywhere afterwards.
    pub fn move_off_busy_cpu(&mut self, now: Timestamp, round: &[Record]) {
        let is_targets = |record: &&Record| {
            matches!(record.body, Body::Sample(_))
                && record.thread.tid != Tid(0)
                && record.thread.pid != self.recorder
        };
        let busy = round.iter().filter(is_targets).filter_map(|record| Some(record.cpu? as usize));
        let here = sched_getcpu();
        if now < self.next_try || !busy.clone().any(|cpu| cpu == here) {
            return;
        }
        let Ok(allowed) = sched_getaffinity(None) else { return };
        let mut free = allowed;
        busy.filter(|cpu| *cpu < CpuSet::MAX_CPU).for_each(|cpu| free.unset(cpu));
        if free.count() > 0 {
            let _ = sched_setaffinity(None, &free).and_then(|()| sched_setaffinity(None, &allowed));
            self.next_try = Timestamp(now.0 + REST_NS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::Thread;

    #[test]
    fn a_thread_that_has_stepped_aside_may_still_run_anywhere() {
        let allowed = sched_getaffinity(None).unwrap();
        let sample =
            Record::made_up(Timestamp(0), Thread { pid: Pid(0), tid: Tid(1) }, Body::Sample(Box::default()));
        for _ in 0..10 {
            let cpu = Some(sched_getcpu() as u32);
            CpuAvoidance::default().move_off_busy_cpu(Timestamp(0), &[Record { cpu, ..sample.clone() }]);
            assert_eq!(sched_getaffinity(None).unwrap(), allowed);
        }
    }
}
