//! A cache from the kernel's call chains to stack ids. Most chains come again and again.
//!
//! The cache is larger than a core's own caches, so a lookup mostly waits for memory. It is laid out so that a lookup
//! reads one cache line, which `prefetch` can ask for early.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use precord_format::{Pid, StackId};

use super::Recorder;
use super::observation::{Interrupt, KernelStack, UserStack};
use super::tasks::{Process, ThreadState};

/// This many buckets take 4 MiB.
const BUCKETS: usize = 1 << 16;
/// How many chains `prefetch` takes at once. A core can wait for about this many cache lines together.
pub const CHAINS_PER_PREFETCH: usize = 16;

/// A 112-bit hash of a chain. Comparing whole chains, of hundreds of bytes, would cause cache misses at each lookup.
#[derive(Clone, Copy)]
pub struct Fingerprint {
    /// Does not depend on the process's mappings, so it is known before the earlier records have been handled.
    bucket: usize,
    tag: Tag,
}

type Tag = [u32; 3];

#[derive(Clone, Copy, Default)]
struct Entry {
    tag: Tag,
    stack: StackId,
}

/// One cache line of entries, newest first.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bucket([Entry; 4]);

#[derive(Default)]
pub struct KnownChains {
    /// Empty until the first chain is remembered.
    buckets: Vec<Bucket>,
    bucket_hasher: RandomState,
    tag_hasher: RandomState,
}

/// Hashes the sample's chain, and `context` with it. `None` if the sample's stack comes in another form.
#[inline]
fn hash(hasher: &RandomState, interrupt: &Interrupt, context: u64) -> Option<u64> {
    let user_chain = match interrupt.user {
        UserStack::Snapshot(_) | UserStack::Walked { .. } => return None,
        UserStack::Chain(chain) => chain,
        UserStack::Missing => &[],
    };
    // Hashing costs by the number of parts. So two numbers go in as one, and what is usual is left out.
    let user = (u128::from(context) << 64 | u128::from(interrupt.address), user_chain);
    Some(match (interrupt.kernel, interrupt.is_precise) {
        (KernelStack::NotInKernel, false) => hasher.hash_one(user),
        unusual => hasher.hash_one((user, unusual)),
    })
}

impl Recorder {
    /// Announces the next samples, which makes it quicker to observe them.
    pub fn prefetch<'a>(&self, samples: impl Iterator<Item = (Pid, Interrupt<'a>)>) {
        self.segment.chains.prefetch(samples);
    }
}

impl KnownChains {
    /// `None` if the sample's stack depends on more than its chain and the process's mappings.
    pub fn fingerprint(
        &self,
        interrupt: &Interrupt,
        thread: &ThreadState,
        process: &Process,
    ) -> Option<Fingerprint> {
        // The same native frames can run different interpreted ones.
        if process.is_starting || thread.has_exited || process.runtime.is_some() {
            return None;
        }
        let pid = u64::from(thread.task.pid.0);
        let first = hash(&self.bucket_hasher, interrupt, pid)?;
        let second = hash(&self.tag_hasher, interrupt, pid << 32 | u64::from(process.space.version()))?;
        let tag = [(first >> 32) as u32, (second >> 32) as u32, second as u32];
        Some(Fingerprint { bucket: first as usize % BUCKETS, tag })
    }

    /// Brings the buckets of the next samples into the core's cache together.
    fn prefetch<'a>(&self, samples: impl Iterator<Item = (Pid, Interrupt<'a>)>) {
        let hashes = samples.filter_map(|(pid, chain)| hash(&self.bucket_hasher, &chain, pid.0.into()));
        let mut indexes = [0; CHAINS_PER_PREFETCH];
        for (index, hash) in indexes.iter_mut().zip(hashes) {
            *index = hash as usize % BUCKETS;
        }
        // The reads overlap only if little work lies between them, so they have a loop of their own.
        let buckets = indexes.iter().filter_map(|index| self.buckets.get(*index));
        std::hint::black_box(buckets.fold(0, |all, bucket| all | bucket.0[0].stack.0));
    }

    pub fn find(&self, chain: Fingerprint) -> Option<StackId> {
        let Bucket(entries) = self.buckets.get(chain.bucket)?;
        entries.iter().find(|entry| entry.tag == chain.tag).map(|entry| entry.stack)
    }

    /// Drops the oldest chain of the same bucket.
    pub fn remember(&mut self, chain: Fingerprint, stack: StackId) {
        self.buckets.resize(BUCKETS, Bucket::default());
        let Bucket(entries) = &mut self.buckets[chain.bucket];
        *entries = [Entry { tag: chain.tag, stack }, entries[0], entries[1], entries[2]];
    }

    /// Under a new seed, no chain has its old tag. That is quicker than emptying the buckets.
    pub fn forget_all(&mut self) {
        self.tag_hasher = RandomState::default();
    }
}
