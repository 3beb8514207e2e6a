//! Stacks for the waits that ended before they could be read.
//!
//! The stack of a thread with short waits is read at random times, so each kind of wait is read in proportion to its
//! time. A wait whose stack was read is an *example*. Any other wait gets the stack of the thread's latest example of
//! about the same length. Long waits are always read, so without the test of length their stacks would be given to too
//! many short waits.

use precord_format::{Sample, StackId, WaitReason};

/// Where a thread waited, and for what.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    pub stack: StackId,
    pub reason: Option<WaitReason>,
}

/// Lengths are grouped in classes, two for each doubling.
fn class_of(length_ns: u64) -> u32 {
    u128::from(length_ns.max(1)).pow(2).ilog2()
}

/// One thread's examples.
#[derive(Default)]
pub struct Estimates {
    /// The latest example for each class of lengths, as (class, site).
    examples: Vec<(u32, Site)>,
    /// Waits for which there is no example yet. The random readings start only some milliseconds after a thread's
    /// first short wait.
    held: Vec<Sample>,
}

impl Estimates {
    pub fn add_example(&mut self, length_ns: u64, site: Site) {
        let class = class_of(length_ns);
        self.examples.retain(|(other, _)| *other != class);
        self.examples.push((class, site));
    }

    /// The example that is nearest in length, if it is within a factor of about two.
    pub fn site_for(&self, length_ns: u64) -> Option<Site> {
        const MOST_CLASSES_APART: u32 = 2;
        let distance = |class: u32| class.abs_diff(class_of(length_ns));
        let (class, site) = self.examples.iter().min_by_key(|(class, _)| distance(*class))?;
        (distance(*class) <= MOST_CLASSES_APART).then_some(*site)
    }

    /// Keeps a wait until `take_held`, by when there may be an example. Returns false if too many are held.
    pub fn hold(&mut self, wait: Sample) -> bool {
        const MOST_HELD: usize = 256;
        let has_room = self.held.len() < MOST_HELD;
        if has_room {
            self.held.push(wait);
        }
        has_room
    }

    pub fn take_held(&mut self) -> Vec<Sample> {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_takes_the_latest_example_of_about_its_length_and_no_other() {
        let site = |stack| Site { stack: StackId(stack), reason: None };
        let mut estimates = Estimates::default();
        for (length_ns, stack) in [(200_000, 1), (210_000, 2), (5_000_000, 3)] {
            estimates.add_example(length_ns, site(stack));
        }
        assert_eq!(estimates.site_for(205_000), Some(site(2)));
        assert_eq!(estimates.site_for(3_000_000), Some(site(3)));
        assert_eq!(estimates.site_for(20_000), None);
    }
}
