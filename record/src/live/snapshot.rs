//! Synthesizes records for the threads and mappings that existed before the recording began. The kernel sends none for
//! those.

use foldhash::HashSet;

use crate::kernel::{Body, Map, Record, Switch, Thread, running};
use crate::perf::Plan;
use crate::sys::bpf;
use crate::target::{Target, Who, procfs};

pub fn of(target: &Target, plan: &Plan) -> Vec<Record> {
    let mut records = Vec::new();
    let mut add = |thread, body| records.push(Record::synthetic(plan.settings.run.start, thread, body));
    if plan.settings.events.iter().any(|event| event.kernel) {
        kernel_maps().into_iter().for_each(|map| add(Thread::default(), Body::Map(Box::new(map))));
    }
    if matches!(target.who, Who::Command(_)) {
        return records;
    }
    let mut processes_with_maps = HashSet::default();
    for thread in target.threads() {
        let Some(name) = procfs::name(thread.tid) else { continue };
        add(thread, Body::Name { name, exec: false });
        if !processes_with_maps.contains(&thread.pid)
            && let Some(maps) = procfs::executable_maps(thread.tid)
        {
            processes_with_maps.insert(thread.pid);
            maps.into_iter().for_each(|map| add(thread, Body::Map(Box::new(map))));
        }
        // Mark a sleeping thread as blocked from the start. This is skipped when whole CPUs are watched, because the
        // blocked time of threads that never wake would dominate the profile.
        if plan.settings.blocked_time.is_some()
            && target.is_watched_per_task()
            && matches!(procfs::state(thread.tid), Some('S' | 'D'))
        {
            add(thread, Body::Switch(Switch::Waits));
        }
    }
    records
}

fn kernel_maps() -> Vec<Map> {
    let programs = bpf::code_ranges()
        .into_iter()
        .map(|(start, length)| running::kernel_map("[bpf]".into(), start, length, None));
    [running::core()].into_iter().chain(running::modules()).chain(programs).collect()
}
