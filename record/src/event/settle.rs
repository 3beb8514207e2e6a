//! Finds the nearest thing to an event that this kernel lets this user open.

use std::io;

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::{Cause, EventSpec, Precision, Refusal};
use crate::sys::event_fd::{EventFd, Scope};

pub struct Settled {
    pub attr: perf_event_attr,
    /// The kernel's share was wanted, and had to be left out.
    pub kernel_refused: bool,
}

/// An event that counts nothing and that any user may open. It owns a ring, or carries task records.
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

/// Gives up only what the user did not ask for by name.
pub fn settle(
    spec: &EventSpec,
    mut attr: perf_event_attr,
    scope: Scope,
    cpu: Option<u32>,
) -> Result<Settled, Refusal> {
    let mut denial = None;
    let wanted_precision = attr.precise_ip();
    loop {
        if attr.exclude_kernel() != 0 {
            // The kernel checks this flag by itself, and refuses ordinary users without it.
            attr.set_exclude_callchain_kernel(1);
        }
        let error = match EventFd::open(&attr, scope, cpu, None) {
            Ok(_) if attr.exclude_kernel() != 0 && spec.happens_only_in_kernel() => {
                return Err(Refusal::new(&spec.name, Cause::only_in_kernel(denial.is_some())));
            }
            Ok(_) => return Ok(Settled { attr, kernel_refused: denial.is_some() }),
            Err(error) => error,
        };
        let is_unsupported = matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EOPNOTSUPP));
        let may_choose = !spec.modifiers.choose_privilege() && attr.exclude_kernel() == 0;
        let may_be_less_precise = !matches!(spec.modifiers.precision, Some(Precision::Exactly(_)));
        if error.kind() == io::ErrorKind::PermissionDenied && may_choose {
            denial = Some((error, attr));
            attr.set_exclude_kernel(1);
            attr.set_exclude_hv(1);
        } else if attr.precise_ip() > 0 && may_be_less_precise {
            attr.set_precise_ip(attr.precise_ip() - 1);
        } else if is_unsupported && spec.is_hardware() && attr.exclude_guest() == 0 && !spec.modifiers.guest {
            // Apple's cores cannot count in guests, and insist on being told not to.
            attr.set_exclude_guest(1);
            attr.set_precise_ip(wanted_precision);
        } else {
            // Some PMUs cannot leave the kernel out. Then the denial is the real cause.
            let cannot_exclude = is_unsupported && attr.type_ >= abi::PERF_TYPE_MAX && !spec.is_hardware();
            let (error, attr) = denial.filter(|_| cannot_exclude).unwrap_or((error, attr));
            return Err(Refusal::of(&spec.name, &attr, scope, &error));
        }
    }
}
