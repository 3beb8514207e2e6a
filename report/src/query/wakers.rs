//! The sort keys `waker` and `waker_sym`: who ended a wait, and from which function.

use precord_format::{Sample, StackId, TaskId};

use super::keys::NONE;
use super::{Selection, Value};
use crate::profile::{LocationId, Profile};

/// What `pick_waker` returns when no thread did the waking. Both values are above every `TaskId`.
const TIMER: u64 = 1 << 32;
const INTERRUPT: u64 = TIMER + 1;

/// The stack's functions, innermost first.
fn locations(profile: &Profile, stack: StackId) -> impl Iterator<Item = LocationId> {
    profile.frames(stack).flat_map(|node| profile[node.address].locations().rev())
}

fn is_in_kernel(profile: &Profile, at: LocationId) -> bool {
    profile[profile.function_at(at).binary].module.kind.is_kernel()
}

fn name_at(profile: &Profile, at: LocationId) -> &str {
    &profile[profile.function_at(at).name]
}

/// The thread that did the waking. `None` if an interrupt did it, whichever thread happened to be running then.
fn waking_thread(profile: &Profile, sample: &Sample) -> Option<TaskId> {
    // A softirq that runs under `irq_exit` is part of an interrupt. A softirq can also run in a thread that sends on a
    // local socket, and then that thread is the waker.
    let ends_interrupt = |at| name_at(profile, at).contains("irq_exit");
    let mut in_kernel =
        locations(profile, sample.fields.waker_stack()?).take_while(|at| is_in_kernel(profile, *at));
    sample.fields.waker().filter(|_| !in_kernel.any(ends_interrupt))
}

pub fn pick_waker(selection: &Selection, sample: &Sample) -> u64 {
    let profile = selection.profile;
    let Some(stack) = sample.fields.waker_stack() else { return NONE };
    let is_timer =
        |at| ["hrtimer_run_queues", "call_timer_fn"].iter().any(|name| name_at(profile, at).contains(name));
    match waking_thread(profile, sample) {
        Some(task) => task.0.into(),
        None if locations(profile, stack).any(is_timer) => TIMER,
        None => INTERRUPT,
    }
}

pub fn show_waker(profile: &Profile, picked: u64) -> Value {
    match picked {
        NONE => Value::Empty,
        TIMER => "[timer]".into(),
        INTERRUPT => "[interrupt]".into(),
        task => {
            let thread = &profile[TaskId(task as u32)];
            format!("{}-{}", profile[thread.last_name()], thread.tid.0 as i32).into()
        }
    }
}

/// The `TextId` of the name of the waker's function. The innermost functions of a wake-up are always the same, so they
/// are skipped. This picks the user's innermost function, or else the function that called the C library, or else the
/// kernel function that called the scheduler's wake-up code.
pub fn pick_waker_function(selection: &Selection, sample: &Sample) -> u64 {
    let profile = selection.profile;
    let Some(stack) = sample.fields.waker_stack() else { return NONE };
    let is_mine = |at: &LocationId| selection.ownership().is_mine(profile[*at].function);
    let is_outside_kernel_and_libc = |at: &LocationId| {
        !is_in_kernel(profile, *at)
            && !profile[profile[profile.function_at(*at).binary].name].starts_with("libc.so")
    };
    let is_outside_wakeup_code = |at: &LocationId| {
        !["wake", "wakin", "sched_", "trace"].iter().any(|part| name_at(profile, *at).contains(part))
    };
    let in_program = || {
        locations(profile, stack)
            .find(is_mine)
            .or_else(|| locations(profile, stack).find(is_outside_kernel_and_libc))
    };
    let found = waking_thread(profile, sample)
        .and_then(|_| in_program())
        .or_else(|| locations(profile, stack).find(is_outside_wakeup_code));
    found.map_or(NONE, |at| profile.function_at(profile.outside_closure(at)).name.0.into())
}
