//! Finds attrs for a group of events that this kernel lets this user open, on each type of core. They are as close as
//! possible to the wanted attrs.

use std::io;

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::{Cause, Encoding, EventSpec, Precision, Refusal};
use crate::sys::event_fd::{EventFd, Scope};

/// An event, and the attr that is wanted for it. The attr's precision is the level to try first.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub spec: &'a EventSpec,
    pub attr: perf_event_attr,
}

/// An attr that the kernel accepts for one type of core, or for all CPUs.
#[derive(Clone, Debug)]
pub struct Variant {
    pub attr: perf_event_attr,
    /// The CPUs that can count it, if not all can.
    pub cpus: Option<Vec<u32>>,
    /// The attr does not say which PMU it is for, so the kernel can tell only from the CPU that it is opened on.
    pub needs_cpu: bool,
}

impl Variant {
    pub fn works_on(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }
}

/// The result of probing one event.
#[derive(Clone, Debug, Default)]
pub struct Probed {
    /// One variant for each type of core. In a group, every member's variants are in the same order, for the same CPUs.
    pub variants: Vec<Variant>,
    /// The event was to count in the kernel too, but this user may not measure the kernel.
    pub kernel_refused: bool,
    /// The types of core that it counts on, if some of the target's CPUs are of another type.
    pub limited_to_core_types: Option<String>,
}

impl Probed {
    /// For an attr that needs no probing.
    pub fn on_every_cpu(attr: perf_event_attr) -> Self {
        Self { variants: vec![Variant { attr, cpus: None, needs_cpu: false }], ..Self::default() }
    }

    pub fn on(&self, cpu: u32) -> Option<&Variant> {
        self.variants.iter().find(|variant| variant.works_on(cpu))
    }

    /// The event's name, with the type of core if it counts on only some.
    pub fn label(&self, spec: &EventSpec) -> String {
        match &self.limited_to_core_types {
            Some(cores) if !spec.name.contains('/') => {
                let (name, modifiers) = spec
                    .name
                    .rsplit_once(':')
                    .filter(|_| spec.modifiers.are_in_event_name)
                    .unwrap_or((&spec.name, ""));
                format!("{cores}/{name}/{modifiers}")
            }
            _ => spec.name.clone(),
        }
    }

    /// A warning if the event counts on only some types of core, unless the user asked for exactly that.
    pub fn remark_on_cores(&self, spec: &EventSpec) -> Option<String> {
        let cores = self.limited_to_core_types.as_ref().filter(|cores| !spec.name.starts_with(&cores[..]))?;
        Some(format!(
            "{} is counted only while the program is on the {cores} cores: the others lack it, or an event of its group",
            spec.name
        ))
    }
}

#[derive(Debug)]
pub struct MemberRefusal {
    /// An index into the group.
    pub member: usize,
    pub refusal: Refusal,
}

/// Where a group is tried.
#[derive(Clone, Copy)]
struct Trial<'a> {
    scope: Scope<'a>,
    cpu: u32,
}

struct Opened {
    fd: EventFd,
    attr: perf_event_attr,
    kernel_refused: bool,
    needs_cpu: bool,
}

enum Outcome {
    Opened(Vec<Opened>),
    /// This type of core lacks these members.
    Lacks(Vec<MemberRefusal>),
    /// This member opens alone, but not in a group with the members before it.
    DoesNotFit(usize),
}

/// One result for each member. A group counts only on the types of core that have all its members.
pub fn probe_group(group: &[Request], scope: Scope, cpus: &[u32]) -> Result<Vec<Probed>, MemberRefusal> {
    let refuse = |member: usize, cause| MemberRefusal {
        member,
        refusal: Refusal::new(&group[member].spec.name, cause),
    };
    let is_of_task = matches!(scope, Scope::Task(_) | Scope::ThisThread);
    if let Some(member) = group.iter().position(|request| request.spec.is_uncore && is_of_task) {
        return Err(refuse(member, Cause::NeedsWholeCpus));
    }
    if let Some(member) = group.iter().position(|request| request.spec.usage.is_some()) {
        return Err(refuse(member, Cause::OnlyCounted));
    }
    // The member with the most types of core decides which are tried.
    let with_most_core_types = group
        .iter()
        .map(|request| request.spec)
        .max_by_key(|spec| (spec.encodings.len(), spec.encoding().cpus.is_some()));
    let Some(with_most_core_types) = with_most_core_types else { return Ok(Vec::new()) };

    let mut probed = vec![Probed::default(); group.len()];
    let (mut core_types, mut missing_members) = (Vec::new(), Vec::new());
    for (index, pmu) in with_most_core_types.encodings.iter().enumerate() {
        let Some(&cpu) = cpus.iter().find(|cpu| pmu.works_on(**cpu)) else { continue };
        let encodings: Vec<_> = group.iter().map(|request| encoding_for(request.spec, index, cpu)).collect();
        match open_as_precisely_as_fits(group, &encodings, Trial { scope, cpu })? {
            Outcome::Opened(members) => {
                let needs_cpu = members.iter().any(|member| member.needs_cpu);
                for (probed, member) in probed.iter_mut().zip(members) {
                    probed.variants.push(Variant { attr: member.attr, cpus: pmu.cpus.clone(), needs_cpu });
                    probed.kernel_refused |= member.kernel_refused;
                }
                if let Some(core_type) = &pmu.core_type {
                    core_types.push(core_type.as_str());
                }
            }
            Outcome::Lacks(members) => missing_members.push(members),
            Outcome::DoesNotFit(member) => {
                let is_precise = group.iter().any(|request| is_precision_fixed(request.spec));
                return Err(refuse(
                    member,
                    if is_precise { Cause::PreciseGroup } else { Cause::GroupTooLarge },
                ));
            }
        }
    }

    if probed[0].variants.is_empty() {
        // Blame a member that every type of core lacks. If there is none, it is the combination that fails.
        let Some(last) = missing_members.pop() else { return Err(refuse(0, Cause::UnsupportedByProcessor)) };
        let has_member = |others: &[MemberRefusal], member| others.iter().any(|other| other.member == member);
        let lacking_everywhere =
            last.into_iter().find(|one| missing_members.iter().all(|others| has_member(others, one.member)));
        return Err(lacking_everywhere.unwrap_or_else(|| refuse(group.len() - 1, Cause::GroupTooLarge)));
    }
    if !core_types.is_empty() && cpus.iter().any(|&cpu| probed[0].on(cpu).is_none()) {
        for member in &mut probed {
            member.limited_to_core_types = Some(core_types.join("+"));
        }
    }
    Ok(probed)
}

/// `index` tells apart the PMUs that share a CPU, such as two memory controllers.
fn encoding_for(spec: &EventSpec, index: usize, cpu: u32) -> Option<&Encoding> {
    spec.encodings.get(index).into_iter().chain(&spec.encodings).find(|encoding| encoding.works_on(cpu))
}

fn is_precision_fixed(spec: &EventSpec) -> bool {
    matches!(spec.modifiers.precision, Some(Precision::Exactly(_)))
}

/// Opens the group, and lowers its precision until it fits. A precise leader can take the one counter that a member
/// needs, or be handled by a PMU that has no other events, such as AMD's IBS.
fn open_as_precisely_as_fits(
    group: &[Request],
    encodings: &[Option<&Encoding>],
    trial: Trial,
) -> Result<Outcome, MemberRefusal> {
    let mut group = group.to_vec();
    loop {
        let outcome = open_together(&group, encodings, trial)?;
        let mut has_lowered = false;
        for request in &mut group {
            if request.attr.precise_ip() > 0 && !is_precision_fixed(request.spec) {
                request.attr.set_precise_ip(request.attr.precise_ip() - 1);
                has_lowered = true;
            }
        }
        if !has_lowered || !matches!(outcome, Outcome::DoesNotFit(_)) {
            return Ok(outcome);
        }
    }
}

fn open_together(
    group: &[Request],
    encodings: &[Option<&Encoding>],
    trial: Trial,
) -> Result<Outcome, MemberRefusal> {
    let (mut opened, mut missing_members) = (Vec::<Opened>::new(), Vec::new());
    for (member, (request, encoding)) in group.iter().zip(encodings).enumerate() {
        let open = |leader| match encoding {
            Some(encoding) => open_on_core_type(*request, encoding, trial, leader),
            None => Err(Refusal::new(&request.spec.name, Cause::UnsupportedByProcessor)),
        };
        let leader = opened.first().map(|leader| &leader.fd);
        let refusal = match open(leader) {
            Ok(one) => {
                opened.push(one);
                continue;
            }
            Err(refusal) if leader.is_none() => refusal,
            Err(_) => match open(None) {
                Ok(_) => return Ok(Outcome::DoesNotFit(member)),
                Err(refusal) => refusal,
            },
        };
        if !refusal.cause.is_lack_of_hardware() {
            return Err(MemberRefusal { member, refusal });
        }
        missing_members.push(MemberRefusal { member, refusal });
    }
    Ok(if missing_members.is_empty() { Outcome::Opened(opened) } else { Outcome::Lacks(missing_members) })
}

fn open_on_core_type(
    mut request: Request,
    encoding: &Encoding,
    trial: Trial,
    leader: Option<&EventFd>,
) -> Result<Opened, Refusal> {
    encoding.apply_to(&mut request.attr);
    let result = open_with_fallbacks(request, trial, leader);
    let is_generic = [abi::PERF_TYPE_HARDWARE, abi::PERF_TYPE_HW_CACHE].contains(&encoding.kind);
    let names_its_pmu = is_generic && request.attr.config >> abi::PERF_PMU_TYPE_SHIFT != 0;
    match result {
        // In Linux 6.1, Arm's driver refuses a generic event that names a PMU.
        Err(refusal) if names_its_pmu && refusal.cause == Cause::UnsupportedByProcessor => {
            request.attr.config &= u64::from(u32::MAX);
            Ok(Opened { needs_cpu: true, ..open_with_fallbacks(request, trial, leader)? })
        }
        result => result,
    }
}

/// Opens the event. After a refusal it retries with the kernel excluded, with lower precision or with guests excluded,
/// but never overrides the user's modifiers.
fn open_with_fallbacks(request: Request, trial: Trial, leader: Option<&EventFd>) -> Result<Opened, Refusal> {
    let Request { spec, mut attr } = request;
    let mut denial = None;
    loop {
        if attr.exclude_kernel() != 0 {
            // The kernel checks this flag separately from `exclude_kernel`, and refuses an ordinary user's event unless
            // it is set.
            attr.set_exclude_callchain_kernel(1);
        }
        let error = match try_open(attr, trial, leader) {
            Ok(_) if attr.exclude_kernel() != 0 && spec.happens_only_in_kernel() => {
                return Err(Refusal::new(&spec.name, Cause::only_in_kernel(denial.is_some())));
            }
            Ok(fd) => return Ok(Opened { fd, attr, kernel_refused: denial.is_some(), needs_cpu: false }),
            Err(error) => error,
        };
        let is_unsupported = matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EOPNOTSUPP));
        let may_drop_kernel = !spec.modifiers.names_privilege_levels() && attr.exclude_kernel() == 0;
        if error.kind() == io::ErrorKind::PermissionDenied && may_drop_kernel {
            denial = Some((error, attr));
            attr.set_exclude_kernel(1);
            attr.set_exclude_hv(1);
        } else if attr.precise_ip() > 0 && !is_precision_fixed(spec) {
            attr.set_precise_ip(attr.precise_ip() - 1);
        } else if is_unsupported && spec.is_hardware() && attr.exclude_guest() == 0 && !spec.modifiers.guest {
            // Apple's cores cannot count in guests, and their driver requires `exclude_guest`.
            attr.set_exclude_guest(1);
        } else if attr.precise_ip() > 0 && opens_without_precision(attr, trial, leader) {
            // Precision is the cause. The errno would not show that: AMD's driver answers as if the event did not
            // exist.
            return Err(Refusal::new(&spec.name, Cause::Precision));
        } else if is_unsupported && spec.needs_slots_leader() {
            return Err(Refusal::new(&spec.name, Cause::NeedsSlotsLeader));
        } else {
            // Some PMUs reject `exclude_kernel`. The real cause is then the earlier denial of permission.
            let cannot_exclude = is_unsupported && attr.type_ >= abi::PERF_TYPE_MAX && !spec.is_hardware();
            let (error, attr) = denial.filter(|_| cannot_exclude).unwrap_or((error, attr));
            return Err(Refusal::of(&spec.name, &attr, trial.scope, &error));
        }
    }
}

fn opens_without_precision(mut attr: perf_event_attr, trial: Trial, leader: Option<&EventFd>) -> bool {
    attr.set_precise_ip(0);
    try_open(attr, trial, leader).is_ok()
}

fn try_open(mut attr: perf_event_attr, trial: Trial, leader: Option<&EventFd>) -> io::Result<EventFd> {
    // When Arm's driver checks whether a group fits, it ignores disabled events unless they have `enable_on_exec`.
    attr.set_disabled(leader.is_none().into());
    attr.set_enable_on_exec(leader.is_none().into());
    EventFd::open(&attr, trial.scope, Some(trial.cpu), leader)
}
