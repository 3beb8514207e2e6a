//! The parts of an attr that decide which records an event sends, and how they are stamped.

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

/// Makes every record carry its thread, its CPU, and its time on the clock of `system::now`.
pub fn ask_for_thread_cpu_and_time(attr: &mut perf_event_attr) {
    attr.sample_type = (abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_CPU).into();
    attr.clockid = libc::CLOCK_MONOTONIC;
    attr.set_use_clockid(1);
    attr.set_sample_id_all(1);
}

/// Asks for a record of each birth, exit, exec, change of name and mapping of code.
pub fn ask_for_task_records(attr: &mut perf_event_attr) {
    attr.set_task(1);
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_mmap(1);
}
