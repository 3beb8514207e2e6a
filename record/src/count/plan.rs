//! How each event can be counted here, by this user.

use perf_event_open_sys::bindings as abi;

use super::{Breakdown, accounts};
use crate::event::{Cause, Encoding, EventSpec, Group, MemberRefusal, Probed, Refusal, Request, probe_group};
use crate::sys::event_fd::Scope;
use crate::target::{Target, online_cpus, procfs};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Method {
    /// A perf event counts it.
    Counter,
    /// Context switches, counted from the kernel's record of each switch. Ordinary users get those records, although
    /// they may not open the counters of switches and migrations.
    SwitchRecords,
    /// CPU migrations, counted from the same records.
    MigrationRecords,
    /// From the clock, or from the kernel's accounts of CPU time, memory and I/O.
    Accounts,
    Simulation,
    Unsupported(Cause),
}

#[derive(Clone, Debug)]
pub struct CountedEvent {
    pub spec: EventSpec,
    /// The name to show. It has the type of core if only some cores count the event, and `:u` if the kernel had to be
    /// left out.
    pub name: String,
    pub method: Method,
    /// The event was to count in the kernel too, but this user may not measure the kernel.
    pub kernel_refused: bool,
    /// The attrs to open. There are none unless the method is `Counter`.
    pub(super) probed: Probed,
    /// The index of its group.
    pub(super) group: usize,
}

impl CountedEvent {
    /// The types of core that it counts on, if the target can run on others too.
    pub fn limited_to_core_types(&self) -> Option<&str> {
        self.probed.limited_to_core_types.as_deref()
    }

    pub fn simulated(spec: &EventSpec) -> Self {
        Self::new(spec, 0, Method::Simulation, Probed::default())
    }

    pub(super) fn new(spec: &EventSpec, group: usize, method: Method, probed: Probed) -> Self {
        // `cpu-clock` and `task-clock` count time in the kernel even with `exclude_kernel`, so they lose nothing.
        let kernel_refused = probed.kernel_refused && spec.unit() != precord_format::Unit::Nanoseconds;
        let label = probed.label(spec);
        let name = if kernel_refused { spec.name_with_user_modifier(&label) } else { label };
        Self { spec: spec.clone(), name, method, kernel_refused, probed, group }
    }
}

fn request(spec: &EventSpec) -> Request<'_> {
    let mut attr = spec.attr();
    attr.read_format = (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
    // Precision applies only to samples, and x86 refuses it on an event that is only counted.
    attr.set_precise_ip(0);
    Request { spec, attr }
}

/// The method for an event whose counter was refused. Returns the refusal, which ends the run, unless the hardware
/// lacks the event or it can be counted from switch records.
fn without_counter(spec: &EventSpec, refusal: Refusal, scope: Scope) -> Result<Method, Refusal> {
    let is_only_kernel_denied = matches!(scope, Scope::Task(_) | Scope::ThisThread)
        && matches!(refusal.cause, Cause::Paranoid { needs: 1, .. });
    if is_only_kernel_denied && spec.is_software(&[abi::PERF_COUNT_SW_CONTEXT_SWITCHES]) {
        Ok(Method::SwitchRecords)
    } else if is_only_kernel_denied && spec.is_software(&[abi::PERF_COUNT_SW_CPU_MIGRATIONS]) {
        Ok(Method::MigrationRecords)
    } else if refusal.cause.is_lack_of_hardware() {
        Ok(Method::Unsupported(refusal.cause))
    } else {
        Err(refusal)
    }
}

/// Chooses each member's method. Members that get no counter leave the perf group, and the others stay in it.
fn plan_group(
    specs: &[EventSpec],
    group: usize,
    scope: Scope,
    cpus: &[u32],
) -> Result<Vec<CountedEvent>, Refusal> {
    let mut methods: Vec<_> = specs
        .iter()
        .map(|spec| if spec.usage.is_some() { Method::Accounts } else { Method::Counter })
        .collect();
    let mut probed = loop {
        let members: Vec<_> = (0..specs.len()).filter(|index| methods[*index] == Method::Counter).collect();
        let requests: Vec<_> = members.iter().map(|index| request(&specs[*index])).collect();
        match probe_group(&requests, scope, cpus) {
            Ok(probed) => break probed.into_iter(),
            Err(MemberRefusal { member, refusal }) => {
                methods[members[member]] = without_counter(requests[member].spec, refusal, scope)?;
            }
        }
    };
    let event = |(spec, method)| {
        let own = if method == Method::Counter { probed.next() } else { None };
        CountedEvent::new(spec, group, method, own.unwrap_or_default())
    };
    Ok(specs.iter().zip(methods).map(event).collect())
}

pub(super) fn plan(
    groups: &[Group],
    target: &Target,
    breakdown: Breakdown,
) -> Result<Vec<CountedEvent>, Refusal> {
    let (scope, mut events) = (target.trial_scope(), Vec::new());
    for (index, group) in groups.iter().enumerate() {
        events.extend(plan_group(&group.members, index, scope, &target.cpus)?);
    }
    for event in &mut events {
        if let Some(usage) = event.spec.usage {
            event.method = accounts::method_for(usage, target, breakdown);
        }
    }
    Ok(events)
}

/// Tries to count an event on this thread, or on a whole CPU if it is an uncore event.
pub fn try_counting(spec: &EventSpec) -> Result<CountedEvent, Refusal> {
    let scope = if spec.is_uncore { Scope::AllTasks } else { Scope::ThisThread };
    let cpus = online_cpus().map_err(|error| Refusal::new(&spec.name, Cause::Other(error.to_string())))?;
    Ok(plan_group(std::slice::from_ref(spec), 0, scope, &cpus)?.remove(0))
}

/// Whether a group of hardware events could still be scheduled on the counters with one more member.
pub fn fit_together(members: &[EventSpec], another: &EventSpec) -> bool {
    let mut group = [members, std::slice::from_ref(another)].concat();
    // When the kernel checks a group, it ignores the counter that the NMI watchdog holds. So the trial group gets a
    // `cycles` event to stand for the watchdog's.
    if procfs::kernel_setting::<u32>("nmi_watchdog").is_some_and(|setting| setting > 0) {
        group.push(EventSpec {
            encodings: another.encodings.iter().map(cycles_on_same_pmu).collect(),
            ..another.clone()
        });
    }
    online_cpus().is_ok_and(|cpus| plan_group(&group, 0, Scope::ThisThread, &cpus).is_ok())
}

fn cycles_on_same_pmu(event: &Encoding) -> Encoding {
    let pmu = if event.core_type.is_some() { u64::from(event.kind) << abi::PERF_PMU_TYPE_SHIFT } else { 0 };
    let config = [pmu | u64::from(abi::PERF_COUNT_HW_CPU_CYCLES), 0, 0, 0];
    Encoding { kind: abi::PERF_TYPE_HARDWARE, config, ..event.clone() }
}
