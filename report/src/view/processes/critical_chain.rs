//! Finds the critical chain: the processes that determined when the whole process tree finished, as in a build.
//!
//! The chain is inferred from times, going backwards. A parent is assumed to have waited for its child that ended last.
//! Before that child started, the parent was waiting for the child that had ended last by then, and so on. The same
//! goes for each of those children.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::profile::{Process, Profile};

/// A parent that acts within this many nanoseconds of a child's end was waiting for that child.
const MAX_REACTION_NS: u64 = 20_000_000;

/// One process on the chain.
pub struct Link {
    /// An index into `ProcessTable::all`.
    pub process: usize,
    /// The nanoseconds of its life in which none of its children was on the chain.
    pub own_time: u64,
}

/// `roots` and `children` hold indexes into `ProcessTable::all`. `cpu_of` gives a process's CPU time, if it is known.
pub fn find(
    profile: &Profile,
    roots: &[usize],
    children: &[Vec<usize>],
    cpu_of: impl Fn(usize) -> Option<u64>,
) -> Vec<Link> {
    let all = &profile.processes().all;
    let mut pending = last_roots(profile, roots);
    pending.retain(|root| !children[*root].is_empty());
    let mut chain = Vec::new();
    while let Some(process) = pending.pop() {
        let awaited = awaited_children(all, process, &children[process], cpu_of(process).unwrap_or(0));
        let of_children = awaited.iter().map(|child| lifetime(&all[*child])).fold(0, u64::saturating_add);
        chain.push(Link { process, own_time: lifetime(&all[process]).saturating_sub(of_children) });
        pending.extend(awaited);
    }
    chain
}

fn lifetime(process: &Process) -> u64 {
    process.end.unwrap_or(0).saturating_sub(process.start)
}

/// For each recording in which all the roots ended, the one that ended last.
fn last_roots(profile: &Profile, roots: &[usize]) -> Vec<usize> {
    let all = &profile.processes().all;
    let mut by_recording = BTreeMap::<usize, Vec<usize>>::new();
    for &root in roots.iter().filter(|root| all[**root].belongs_to_target(profile)) {
        by_recording.entry(profile[all[root].thread].recording).or_default().push(root);
    }
    let ended = by_recording.into_values().filter(|roots| roots.iter().all(|root| all[*root].end.is_some()));
    ended.filter_map(|roots| roots.into_iter().max_by_key(|root| all[*root].end)).collect()
}

/// The children that the parent seems to have waited for, one after another. `cpu` is the parent's own CPU time.
fn awaited_children(all: &[Process], parent: usize, children: &[usize], cpu: u64) -> Vec<usize> {
    let mut ended: Vec<_> = children.iter().filter_map(|child| Some((all[*child].end?, *child))).collect();
    ended.sort_by_key(|(end, _)| Reverse(*end));
    // When the parent next did something that we know of: it started a child on the chain, or it ended.
    let mut next_action = all[parent].end.unwrap_or(0);
    let mut idle_time = lifetime(&all[parent]).saturating_sub(cpu);
    let mut awaited = Vec::new();
    for (end, child) in ended {
        let Some(delay) = next_action.checked_sub(end) else { continue };
        // The child ran in the background if the parent did not react promptly to its end, and was also too busy to
        // have waited for even half of its life.
        if delay <= MAX_REACTION_NS || lifetime(&all[child]) / 2 <= idle_time {
            idle_time = idle_time.saturating_sub(lifetime(&all[child]));
            next_action = all[child].start;
            awaited.push(child);
        }
    }
    awaited
}

#[cfg(test)]
mod tests {
    use precord_format::TaskId;

    use super::*;

    const MS: u64 = 1_000_000;

    /// The first of the `lives`, which are in milliseconds, is the parent's. The others are its children's.
    fn awaited(lives: &[(u64, Option<u64>)], cpu_ms: u64) -> Vec<usize> {
        let process = |&(start, end): &(u64, Option<u64>)| Process {
            thread: TaskId(1),
            parent: None,
            parent_pid: None,
            start: start * MS,
            end: end.map(|end| end * MS),
            age: None,
            command: None,
            earlier_command: None,
            has_earlier_children: false,
            title: None,
            exit: None,
        };
        let all: Vec<_> = lives.iter().map(process).collect();
        awaited_children(&all, 0, &Vec::from_iter(1..all.len()), cpu_ms * MS)
    }

    #[test]
    fn each_link_is_the_child_that_ended_last_before_the_next_began() {
        let lives =
            [(0, Some(900)), (1, Some(200)), (1, Some(700)), (201, Some(800)), (801, Some(899)), (5, None)];
        assert_eq!(awaited(&lives, 3), [4, 3, 1]);
    }

    #[test]
    fn a_child_of_a_busy_parent_ran_in_the_background() {
        let lives = [(0, Some(3000)), (1, Some(1000))];
        assert_eq!(awaited(&lives, 2000), [1]);
        assert_eq!(awaited(&lives, 2990), [0; 0]);
    }
}
