//! Both strategies, against made-up records and counters. There is one event, and there are two CPUs.

use std::collections::BTreeMap;

use precord_format::{Tid, Timestamp};

use super::*;
use crate::count::counter_set::Counted;
use crate::count::{Count, Method};
use crate::event::{Catalog, Probed};

const ROOT: u32 = 1;
const UNATTRIBUTED: &str = "[unattributed]";

#[derive(Default)]
struct MadeUpCounters {
    opens_counters_on_new_threads: bool,
    own: BTreeMap<Serial, RawCount>,
    /// By `RootId`.
    inherited: [RawCount; 2],
}

impl Counters for MadeUpCounters {
    fn open_own(&mut self, serial: Serial, _: Tid) {
        if self.opens_counters_on_new_threads {
            self.own.insert(serial, RawCount::default());
        }
    }

    fn has_own(&self, serial: Serial) -> bool {
        self.own.contains_key(&serial)
    }

    fn read_own(&self, serial: Serial) -> Option<Vec<RawCount>> {
        self.own.get(&serial).map(|count| vec![*count])
    }

    fn close_own(&mut self, serial: Serial) {
        self.own.remove(&serial);
    }

    fn read_inherited(&self, root: RootId) -> Vec<RawCount> {
        vec![self.inherited[root.0]]
    }
}

/// One event a nanosecond, with no multiplexing.
fn exact(value: u64) -> RawCount {
    RawCount { value, enabled: value, running: value, ..RawCount::default() }
}

/// Like `exact`, but on a counter for only half of the time.
fn multiplexed(estimate: u64) -> RawCount {
    RawCount { enabled: estimate, ..exact(estimate / 2) }
}

/// Tids from 1 to 9 are threads of process 1, those from 10 to 19 of process 10, and so on.
fn thread(tid: u32) -> Thread {
    Thread { pid: Pid((tid / 10 * 10).max(1)), tid: Tid(tid) }
}

fn events() -> Vec<CountedEvent> {
    let groups = Catalog::under("/nonexistent".as_ref()).parse("page-faults").unwrap();
    let spec = &groups[0].members[0];
    vec![CountedEvent::new(spec, 0, Method::Counter, Probed::on_every_cpu(spec.attr()))]
}

/// Simulates the kernel: it sends records and advances counters.
struct Run(PerThreadCounts<MadeUpCounters>);

impl Run {
    fn new(strategy: impl Strategy + 'static, has_own_counters: bool) -> Self {
        let counters =
            MadeUpCounters { opens_counters_on_new_threads: has_own_counters, ..MadeUpCounters::default() };
        let mut run = Self(PerThreadCounts::new(events(), Box::new(strategy), counters));
        run.add_root(ROOT);
        run
    }

    fn with_reports() -> Self {
        Self::new(WithExitReports::new(events(), 4), false)
    }

    fn with_reports_and_own_counters() -> Self {
        Self::new(WithExitReports::new(events(), 4), true)
    }

    fn without_reports() -> Self {
        Self::new(WithoutExitReports::default(), true)
    }

    fn add_root(&mut self, tid: u32) {
        let serial = self.0.add_root(thread(tid), b"app".to_vec());
        self.0.counters.open_own(serial, Tid(tid));
    }

    fn send(&mut self, tid: u32, body: Body) {
        self.0.handle(&Record::synthetic(Timestamp(0), thread(tid), body));
    }

    /// Starts a child of `ROOT`. `first_moments` is what the child counts before its birth record is handled.
    fn fork(&mut self, tid: u32, first_moments: RawCount) {
        self.work_unseen(first_moments);
        self.send(tid, Body::Fork { parent: thread(ROOT) });
    }

    /// Advances only the first root's inherited counter, and no thread's own counter.
    fn work_unseen(&mut self, count: RawCount) {
        self.0.counters.inherited[0] = self.0.counters.inherited[0] + count;
    }

    fn work(&mut self, tid: u32, count: RawCount) {
        let node = self.0.threads.find(Tid(tid)).unwrap();
        let inherited = &mut self.0.counters.inherited[node.state.root.unwrap().0];
        *inherited = *inherited + count;
        if let Some(own) = self.0.counters.own.get_mut(&node.serial) {
            *own = *own + count;
        }
    }

    fn report_of_cpu(&mut self, tid: u32, cpu: u32, count: RawCount) {
        // The enabled time in a counter's exit report is unreliable, so this one is arbitrary.
        let counter = RawCount { enabled: 123_456, ..count };
        for (counted, count) in
            [(Counted::Event(0), counter), (Counted::TimeOnCpu(cpu), exact(count.enabled))]
        {
            self.0.note_exit_report(thread(tid), ExitReport { root: RootId(0), counted, count });
        }
    }

    fn exit_with_reports(&mut self, tid: u32, count: RawCount) {
        self.report_of_cpu(tid, 0, count);
        self.report_of_cpu(tid, 1, exact(0));
        self.send(tid, Body::Exit);
    }

    /// Takes the rows, and formats each as `name-id=count`. An estimate has `~`, and a lower bound `>=`.
    fn rows(&mut self, breakdown: Breakdown, is_last: bool) -> String {
        let describe = |row: Row| {
            let label = match row.key {
                RowKey::Thread { tid, .. } => format!("{}-{}", row.name, tid.0),
                RowKey::Process { pid, .. } => format!("{}-{}", row.name, pid.0),
                _ => UNATTRIBUTED.into(),
            };
            match row.counts[0].map(Count::from) {
                Some(Count::Exact { value, .. }) => format!("{label}={value}"),
                Some(Count::Scaled { estimate, .. }) => format!("{label}~{estimate}"),
                Some(Count::AtLeast(value)) => format!("{label}>={value}"),
                _ => format!("{label}=missing"),
            }
        };
        self.0.take_rows(breakdown, is_last).into_iter().map(describe).collect::<Vec<_>>().join(" ")
    }

    fn interval(&mut self) -> String {
        self.rows(Breakdown::Thread, false)
    }

    fn end(&mut self) -> String {
        self.rows(Breakdown::Thread, true)
    }
}

#[test]
fn with_reports_a_child_has_the_sum_of_its_cpus_and_the_root_has_the_rest() {
    let mut run = Run::with_reports();
    run.work(ROOT, exact(100));
    run.fork(2, exact(30));
    run.report_of_cpu(2, 0, exact(10));
    run.send(2, Body::Exit);
    assert_eq!(run.interval(), "", "half of the reports are not yet a count");
    run.report_of_cpu(2, 1, exact(20));
    assert_eq!(run.end(), "app-1=100 app-2=30");
    assert_eq!(run.0.remark(false), None);
}

#[test]
fn with_reports_intervals_add_up_to_a_threads_whole_life() {
    let mut run = Run::with_reports_and_own_counters();
    run.work(ROOT, exact(100));
    run.fork(2, exact(5));
    run.work(2, exact(20));
    assert_eq!(run.interval(), "app-1=100 app-2=20");
    run.work(2, exact(10));
    run.exit_with_reports(2, exact(35));
    assert_eq!(run.0.counters.own.len(), 1, "an exited thread's counters are closed at once");
    assert_eq!(run.interval(), "app-1=0 app-2=15");
    run.work(ROOT, exact(7));
    assert_eq!(run.end(), "app-1=7");
}

#[test]
fn with_reports_threads_that_outlive_the_count_share_the_remainder() {
    let mut run = Run::with_reports();
    run.work(ROOT, exact(100));
    run.fork(2, exact(30));
    assert_eq!(run.end(), "app-1=missing app-2=missing [unattributed]=130");
    assert!(run.0.remark(true).unwrap().contains("still running"));
}

#[test]
fn with_reports_a_lost_report_is_not_blamed_on_the_root() {
    let mut run = Run::with_reports();
    run.work(ROOT, exact(100));
    run.fork(2, exact(30));
    run.send(2, Body::Exit);
    assert_eq!(run.end(), "app-1=missing app-2=missing [unattributed]=130");
    assert!(run.0.remark(true).unwrap().contains("too fast to follow"));
}

#[test]
fn with_reports_a_thread_whose_birth_was_lost_keeps_its_counts() {
    let mut run = Run::with_reports_and_own_counters();
    run.work_unseen(exact(30));
    run.exit_with_reports(2, exact(30));
    assert_eq!(run.end(), "app-1=0 ?-2=30");
}

#[test]
fn with_reports_a_multiplexed_estimate_is_stretched_over_the_first_moments() {
    let mut run = Run::with_reports_and_own_counters();
    run.fork(2, multiplexed(20));
    run.work(2, multiplexed(80));
    run.exit_with_reports(2, RawCount { value: 1, ..multiplexed(100) });
    assert_eq!(run.interval(), "app-1=0 app-2~100");
}

#[test]
fn without_reports_the_first_moments_of_exited_threads_are_unattributed() {
    let mut run = Run::without_reports();
    run.work(ROOT, exact(100));
    for tid in [2, 3] {
        run.fork(tid, exact(5));
        run.work(tid, exact(20));
    }
    run.send(2, Body::Exit);
    assert_eq!(run.0.counters.own.len(), 2, "an exited thread's counters are closed at once");
    assert_eq!(run.interval(), "app-1=100 app-2=20 app-3=20");
    run.work(3, exact(1));
    run.send(3, Body::Exit);
    run.send(ROOT, Body::Exit);
    assert_eq!(run.end(), "app-3=1 [unattributed]=10");
    assert!(run.0.remark(true).unwrap().contains("does not report"));
}

#[test]
fn without_reports_a_lone_thread_has_everything() {
    let mut run = Run::without_reports();
    run.work(ROOT, exact(100));
    run.work_unseen(exact(2));
    run.send(ROOT, Body::Exit);
    assert_eq!(run.end(), "app-1=102");
}

#[test]
fn without_reports_the_remainder_goes_to_a_child_only_if_there_was_no_other() {
    let mut run = Run::without_reports();
    run.fork(2, exact(5));
    run.work(2, exact(20));
    assert_eq!(run.end(), "app-1=0 app-2=25");

    let mut run = Run::without_reports();
    run.fork(2, exact(5));
    run.fork(3, exact(6));
    assert_eq!(run.end(), "app-1=0 app-2=0 app-3=0 [unattributed]=11");

    let mut run = Run::without_reports();
    run.fork(2, exact(5));
    run.0.note_lost_records();
    assert_eq!(run.end(), "app-1=0 app-2=0 [unattributed]=5");
}

#[test]
fn without_reports_a_thread_that_left_before_it_had_counters_is_missing_and_not_zero() {
    let mut run = Run::without_reports();
    run.0.counters.opens_counters_on_new_threads = false;
    run.fork(2, exact(5));
    run.send(2, Body::Exit);
    assert_eq!(run.end(), "app-1=0 app-2=missing [unattributed]=5");
}

#[test]
fn without_reports_the_difference_of_multiplexed_counters_is_left_out() {
    let mut run = Run::without_reports();
    run.fork(2, multiplexed(10));
    run.work(2, multiplexed(80));
    assert_eq!(run.end(), "app-1=0 app-2~80");
}

#[test]
fn without_reports_each_root_has_a_remainder_of_its_own() {
    let mut run = Run::without_reports();
    run.add_root(2);
    run.fork(3, exact(5));
    run.work(3, exact(20));
    run.send(3, Body::Exit);
    run.send(4, Body::Fork { parent: thread(2) });
    run.0.counters.inherited[1] = exact(7);
    assert_eq!(run.end(), "app-1=0 app-2=0 app-3=20 app-4=7 [unattributed]=5");
}

#[test]
fn a_tid_that_is_used_again_has_a_second_row() {
    let mut run = Run::without_reports();
    for count in [20, 30] {
        run.fork(2, exact(0));
        run.work(2, exact(count));
        run.send(2, Body::Exit);
    }
    assert_eq!(run.interval(), "app-1=0 app-2=20 app-2=30");
}

#[test]
fn a_process_is_named_after_its_main_thread() {
    let mut run = Run::without_reports();
    run.fork(10, exact(0));
    run.send(10, Body::Name { name: b"cc".to_vec(), exec: true });
    run.send(11, Body::Fork { parent: thread(10) });
    run.send(11, Body::Name { name: b"pool".to_vec(), exec: false });
    run.work(11, exact(20));
    assert_eq!(run.rows(Breakdown::Process, false), "app-1=0 cc-10=0 cc-10=20");
    assert_eq!(run.interval(), "app-1=0 cc-10=0 pool-11=0");
}

#[test]
fn a_thread_that_calls_exec_keeps_its_counters_under_the_main_threads_tid() {
    let mut run = Run::without_reports();
    run.work(ROOT, exact(100));
    run.fork(2, exact(0));
    run.work(2, exact(20));
    run.send(ROOT, Body::Exit);
    run.send(ROOT, Body::Name { name: b"next".to_vec(), exec: true });
    run.work(ROOT, exact(3));
    assert_eq!(run.end(), "app-1=100 next-1=23");
}

#[test]
fn a_detached_program_has_only_a_lower_bound() {
    let mut run = Run::without_reports();
    run.work(ROOT, exact(100));
    run.0.note_detached(thread(ROOT));
    run.send(ROOT, Body::Exit);
    assert_eq!(run.end(), "app-1>=100");
}

#[test]
fn threads_that_exited_before_counting_began_are_not_waited_for() {
    let mut run = Run::with_reports_and_own_counters();
    run.fork(2, exact(0));
    run.send(2, Body::Exit);
    run.0.forget_exited_threads();
    run.work(ROOT, exact(100));
    assert_eq!(run.end(), "app-1=100");
    assert_eq!(run.0.counters.own.len(), 1);
}

#[test]
fn the_children_of_chosen_threads_get_no_rows() {
    let mut run = Run::without_reports();
    run.0.ignore_descendants();
    run.work(ROOT, exact(100));
    run.fork(2, exact(0));
    run.send(2, Body::Name { name: b"pool".to_vec(), exec: false });
    assert_eq!(run.end(), "app-1=100");
}
