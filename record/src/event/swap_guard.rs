//! Context-swap guards.
//!
//! When the kernel switches between a parent and its child, or two siblings, it may swap their inherited events
//! instead of stopping one set and starting the other. It does so only if both have exactly the same events. So one
//! more event on the parent, which is not inherited, prevents it.

use std::io;
use std::time::{Duration, Instant};

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use precord_format::Tid;

use super::{EventSpec, Probed, Refusal};
use crate::sys::event_fd::{EventFd, Scope};

/// An event that counts nothing and that any user may open. It is used to own a ring, to request task records, or as a
/// guard.
pub fn dummy_attr() -> perf_event_attr {
    let mut attr = perf_event_attr {
        type_: abi::PERF_TYPE_SOFTWARE,
        config: abi::PERF_COUNT_SW_DUMMY.into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attr.set_use_clockid(1);
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr
}

/// Events that are not inherited. The children that a thread starts while it has these never have their events swapped
/// with the thread's.
pub struct SwapGuard {
    _events: Vec<EventFd>,
}

/// What a `SwapGuard` must hold to protect some events.
#[derive(Clone, Debug, Default)]
pub struct SwapGuardPlan {
    /// An attr and a CPU for a second event. Before Linux 6.2, a task's hardware events are swapped separately from its
    /// software events, and need a hardware event to guard them.
    hardware: Option<(perf_event_attr, Option<u32>)>,
}

impl SwapGuardPlan {
    pub fn for_events<'a>(mut events: impl Iterator<Item = (&'a EventSpec, &'a Probed)>) -> Self {
        let hardware =
            events.find_map(|(spec, probed)| probed.variants.first().filter(|_| spec.is_hardware()));
        let hardware = hardware.map(|variant| {
            let mut attr =
                perf_event_attr { type_: variant.attr.type_, config: variant.attr.config, ..dummy_attr() };
            attr.config1 = variant.attr.config1;
            attr.config2 = variant.attr.config2;
            attr.set_exclude_guest(variant.attr.exclude_guest());
            // It is never enabled, and so takes no counter.
            attr.set_disabled(1);
            (attr, variant.cpus.as_ref().and_then(|cpus| cpus.first().copied()))
        });
        Self { hardware }
    }

    pub fn open(&self, scope: Scope) -> Result<SwapGuard, Refusal> {
        let open = |attr, cpu| {
            EventFd::open(&attr, scope, cpu, None)
                .map_err(|error| Refusal::of("a helper event", &attr, scope, &error))
        };
        let mut events = vec![open(dummy_attr(), None)?];
        if let Some((attr, cpu)) = self.hardware {
            events.push(open(attr, cpu)?);
        }
        Ok(SwapGuard { _events: events })
    }

    /// Calls `enable` twice, for events that were opened on these threads. Returns the time after the first call.
    ///
    /// A task that is being born during the first call inherits disabled events, and the second call enables them.
    /// Guards are held in between. Otherwise the parent could get the disabled events in a swap, and pass them on to
    /// its later children.
    pub fn enable_inherited(
        &self,
        threads: impl Iterator<Item = Tid>,
        enable: impl Fn() -> io::Result<()>,
    ) -> io::Result<Instant> {
        /// Long enough for a fork that is under way to finish.
        const LONGEST_FORK: Duration = Duration::from_millis(2);
        let guards: Vec<_> = threads.map(|tid| self.open(Scope::Task(tid))).collect();
        enable()?;
        let enabled = Instant::now();
        // Events on whole CPUs have no threads, and are not inherited.
        if !guards.is_empty() {
            std::thread::sleep(LONGEST_FORK);
            enable()?;
        }
        Ok(enabled)
    }
}
