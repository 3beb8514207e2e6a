//! The heap's two events as a query sees them.
//!
//! A recording has samples of `allocated` only. Each one whose block is in use at the query's `Moment` is repeated as a
//! sample of `in-use`, with the same thread, time and stack.

use std::ops::Range;

use precord_format::{EventId, EventKind, Field, Sample};

use super::Selection;
use crate::Error;
use crate::error::NotFound;
use crate::profile::Lifetime;
use crate::text::units::seconds;

/// When the blocks of `in-use` were in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Moment {
    /// When each process exited, or else when the recording ended.
    #[default]
    End,
    /// When the chosen processes together held the most.
    Peak,
    /// In nanoseconds since the start of the recording.
    Time(u64),
}

impl Moment {
    /// The value of `--at`. `None` for the default.
    pub(super) fn as_option(self) -> Option<String> {
        match self {
            Self::End => None,
            Self::Peak => Some("peak".into()),
            Self::Time(time) => Some(seconds(time)),
        }
    }
}

/// What sampled allocations stand for besides their bytes. Both values add up from sample to sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct HeapSums {
    pub allocations: f64,
    /// The variance of the bytes.
    pub variance: f64,
}

impl HeapSums {
    /// A block of size S that had the chance p of being sampled has the period S/p. It stands for 1/p allocations, and
    /// adds (S/p)² (1 - p) to the variance, as in the Horvitz-Thompson estimator. Other samples give zeros.
    pub fn of(sample: &Sample) -> Self {
        let Some(size) = sample.fields.get(Field::Size) else { return Self::default() };
        let (size, period) = (size as f64, sample.period as f64);
        Self { allocations: period / size, variance: period * (period - size).max(0.0) }
    }

    /// Half the width of the 95% confidence interval of the bytes.
    pub fn error(self) -> u64 {
        (1.96 * self.variance.sqrt()).round() as u64
    }
}

impl std::ops::AddAssign for HeapSums {
    fn add_assign(&mut self, other: Self) {
        self.allocations += other.allocations;
        self.variance += other.variance;
    }
}

impl Selection<'_> {
    /// For each recording, the time that the filter's `Moment` stands for. Empty for `Moment::End`.
    pub(super) fn choose_times_in_use(&self) -> Result<Vec<u64>, Error> {
        let profile = self.profile;
        let peak = |recording| {
            let peak = if self.threads.is_all() {
                profile.peak_of_whole_heap(recording)
            } else {
                profile.peak_of_heap(recording, |sample| self.threads.has(sample.task.0))
            };
            Ok(peak?.time)
        };
        match (self.filter.at, profile.duration()) {
            (Moment::End, _) => Ok(Vec::new()),
            _ if !profile.has_heap() => Err(NotFound::Heap.into()),
            (Moment::Peak, _) => (0..profile.recordings.len()).map(peak).collect(),
            (Moment::Time(time), Some(end)) if time > end => Err(Error::AfterTheEnd { time, end }),
            (Moment::Time(time), _) => Ok(vec![time; profile.recordings.len()]),
        }
    }

    /// The moment in words, such as "at the peak (1.250 s)".
    pub fn describe_moment(&self) -> String {
        match (self.filter.at, &self.times_in_use[..]) {
            (Moment::End, _) => "at the end".into(),
            (Moment::Peak, [time]) => format!("at the peak ({:.3} s)", *time as f64 / 1e9),
            (Moment::Peak, _) => "at the peak".into(),
            (Moment::Time(time), _) => format!("at {} s", seconds(time)),
        }
    }

    /// As `Profile::scan`. Allocations are charged to the allocator's caller, and the samples of `in-use` are added.
    pub(crate) fn scan(
        &self,
        blocks: Range<usize>,
        mut visit: impl FnMut(&mut [Sample]) -> Result<(), precord_format::Error>,
    ) -> Result<(), precord_format::Error> {
        let profile = self.profile;
        let Some(in_use) = profile.events.iter().position(|event| event.kind == EventKind::InUse) else {
            return profile.scan(blocks, visit);
        };
        let mut all = Vec::new();
        let mut lifetime = Lifetime::default();
        profile.scan(blocks, |samples| {
            all.clear();
            for sample in &*samples {
                if profile[sample.event].kind != EventKind::Allocated {
                    all.push(*sample);
                    continue;
                }
                let allocated = Sample { stack: profile.allocation_site(sample.stack), ..*sample };
                all.push(allocated);
                profile.find_lifetime(sample, &mut lifetime);
                let time = self.times_in_use.get(profile[sample.task].recording);
                if let period @ 1.. = time.map_or(lifetime.bytes_at_end, |time| lifetime.bytes_at(*time)) {
                    // What is left of a mapping is still one block.
                    let size = sample.fields.get(Field::Size).unwrap_or(period).min(period);
                    let fields = sample.fields.with(Field::Size, size);
                    all.push(Sample { event: EventId(in_use as u32), period, fields, ..allocated });
                }
            }
            visit(&mut all)
        })
    }
}
