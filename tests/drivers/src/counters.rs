//! Models which event groups get hardware counters, and for what share of the time.

/// For each event, a bit mask of the counters that can count it.
pub type Needs = Vec<u64>;

/// Whether each event can have a counter of its own.
pub fn fit(needs: &[u64]) -> bool {
    fn assign(needs: &[u64], taken: u64) -> bool {
        let Some((first, rest)) = needs.split_first() else { return true };
        let free = (0..u64::BITS).map(|counter| 1 << counter).filter(|counter| first & !taken & counter != 0);
        free.into_iter().any(|counter| assign(rest, taken | counter))
    }
    // Fail early if there are more events than counters, because `assign` would try every permutation first.
    // This check covers the events that can use only general counters, which are the low 32 bits of a mask.
    let general = |need: &&u64| **need <= u64::from(u32::MAX);
    let all = needs.iter().filter(general).fold(0, |all, need| all | need);
    needs.iter().filter(general).count() <= all.count_ones() as usize && assign(needs, 0)
}

/// The share of the time that a group is on the counters. Groups that are not pinned are called flexible.
/// The kernel schedules those in order until one does not fit, and rotates that order at each tick.
/// `group` is an index into `flexible`.
pub fn share_of(group: usize, flexible: &[Needs], pinned: &Needs) -> f64 {
    let runs_when_order_starts_at = |first: usize| {
        let mut scheduled = pinned.clone();
        for index in (first..flexible.len()).chain(0..first) {
            scheduled.extend(&flexible[index]);
            if !fit(&scheduled) || index == group {
                break;
            }
        }
        fit(&scheduled)
    };
    (0..flexible.len()).filter(|first| runs_when_order_starts_at(*first)).count() as f64
        / flexible.len() as f64
}
