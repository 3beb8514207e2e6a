//! How each event can be counted here, by this user.

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::Raw;
use crate::event::{Cause, EventSpec, Group, Refusal, Settled, settle};
use crate::sys::event_fd::Scope;
use crate::target::{Target, online_cpus};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Method {
    Counter,
    /// The kernel denies ordinary users these two counters, and yet tells them of every switch.
    SwitchRecords,
    MigrationRecords,
    Unsupported(Cause),
}

#[derive(Clone, Debug)]
pub struct CountedEvent {
    pub spec: EventSpec,
    /// With `:u` if the kernel had to be left out.
    pub name: String,
    pub method: Method,
    pub kernel_refused: bool,
    pub(super) attr: perf_event_attr,
    /// The index of its group.
    pub(super) group: usize,
    /// It is off the counters whenever its task is on another type of core. Scaling would invent counts.
    is_on_some_cores: bool,
}

impl CountedEvent {
    pub(super) fn unscaled_if_partial(&self, raw: Raw) -> Raw {
        if self.is_on_some_cores && !self.spec.is_uncore { Raw { enabled: raw.running, ..raw } } else { raw }
    }
}

fn decide(spec: &EventSpec, group: usize, scope: Scope, cpu: Option<u32>) -> Result<CountedEvent, Refusal> {
    let mut attr = spec.attr();
    attr.read_format = (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
    attr.set_disabled(1);
    // Precision is about where a sample lands, and x86 refuses it on a counter.
    attr.set_precise_ip(0);
    let is_of_task = matches!(scope, Scope::Task(_) | Scope::ThisThread);
    let settled = match spec.is_uncore && is_of_task {
        true => Err(Refusal::new(&spec.name, Cause::NeedsWholeCpus)),
        false => {
            settle(spec, attr, scope, cpu.map(|cpu| spec.encoding().cpus.as_ref().map_or(cpu, |own| own[0])))
        }
    };
    let (method, Settled { attr, kernel_refused }) = match settled {
        Ok(settled) => (Method::Counter, settled),
        Err(refusal) => {
            let is_only_kernel_denied =
                is_of_task && matches!(refusal.cause, Cause::Paranoid { needs: 1, .. });
            let method = match refusal.cause {
                _ if is_only_kernel_denied && spec.is_software(&[abi::PERF_COUNT_SW_CONTEXT_SWITCHES]) => {
                    Method::SwitchRecords
                }
                _ if is_only_kernel_denied && spec.is_software(&[abi::PERF_COUNT_SW_CPU_MIGRATIONS]) => {
                    Method::MigrationRecords
                }
                cause if cause.is_lack_of_hardware() => Method::Unsupported(cause),
                _ => return Err(refusal),
            };
            (method, Settled { attr, kernel_refused: false })
        }
    };
    // The clocks run on in the kernel whatever is excluded.
    let kernel_refused = kernel_refused && spec.unit() != precord_format::Unit::Nanoseconds;
    let is_on_some_cores = spec.encoding().cpus.is_some()
        && online_cpus().is_ok_and(|all| {
            all.iter().any(|cpu| !spec.encodings.iter().any(|encoding| encoding.works_on(*cpu)))
        });
    let name = if kernel_refused { spec.name_without_kernel() } else { spec.name.clone() };
    Ok(CountedEvent { spec: spec.clone(), name, method, kernel_refused, attr, group, is_on_some_cores })
}

pub(super) fn plan(groups: &[Group], target: &Target) -> Result<Vec<CountedEvent>, Refusal> {
    let (scope, cpu) = (target.trial_scope(), target.cpu_scope().and(target.cpus.first().copied()));
    let members = groups
        .iter()
        .enumerate()
        .flat_map(|(index, group)| group.members.iter().map(move |spec| (spec, index)));
    members.map(|(spec, group)| decide(spec, group, scope, cpu)).collect()
}

/// Tries an event on this thread or, if it knows nothing of threads, on a CPU.
pub fn try_counting(spec: &EventSpec) -> Result<CountedEvent, Refusal> {
    if spec.is_uncore {
        decide(spec, 0, Scope::AllTasks, Some(0))
    } else {
        decide(spec, 0, Scope::ThisThread, None)
    }
}
