//! A cache from the kernel's call chains to stack ids. Most chains come again and again.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use precord_format::StackId;

use super::observation::{Interrupt, KernelStack, UserStack};
use super::tasks::{Process, ThreadState};

/// This many chains take about 6 MB. The cache is then emptied.
const MOST_CHAINS: usize = 220_000;

/// A 128-bit hash of a chain. Comparing whole chains, of hundreds of bytes, would cause cache misses at each lookup.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint([u64; 2]);

#[derive(Default)]
pub struct KnownChains {
    stacks: HashMap<Fingerprint, StackId>,
    hashers: [RandomState; 2],
}

impl KnownChains {
    /// `None` if the sample's stack depends on more than its chain and the process's mappings.
    pub fn fingerprint(
        &self,
        interrupt: &Interrupt,
        thread: &ThreadState,
        process: &Process,
    ) -> Option<Fingerprint> {
        let user_chain = match interrupt.user {
            UserStack::Snapshot(_) => return None,
            UserStack::Chain(chain) => chain,
            UserStack::Missing => &[],
        };
        if process.is_starting || thread.has_exited {
            return None;
        }
        let Interrupt { address, is_precise, kernel, .. } = *interrupt;
        // Hashing costs by the number of parts. So three numbers go in as one, and an absent kernel stack is left out.
        let (pid, version) = (u128::from(thread.task.pid.0), u128::from(process.space.version()));
        let user = (pid << 96 | version << 64 | u128::from(address), is_precise, user_chain);
        let hash = |hasher: &RandomState| match kernel {
            KernelStack::NotInKernel => hasher.hash_one(user),
            _ => hasher.hash_one((user, kernel)),
        };
        Some(Fingerprint(self.hashers.each_ref().map(hash)))
    }

    pub fn find(&self, chain: Fingerprint) -> Option<StackId> {
        self.stacks.get(&chain).copied()
    }

    pub fn remember(&mut self, chain: Fingerprint, stack: StackId) {
        if self.stacks.len() >= MOST_CHAINS {
            self.stacks.clear();
        }
        self.stacks.insert(chain, stack);
    }
}
