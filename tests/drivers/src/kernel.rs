//! The modelled hardware events that one process has open.
//!
//! Each is backed by a real cpu-clock event, called its stand-in.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use libc::{EINVAL, c_int};
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use crate::counters::{Needs, fit, share_of};
use crate::driver::{self, HardwareEvent};
use crate::machines::{Driver, MACHINES, Machine};
use crate::{interpose, sysfs};

/// The arguments of `perf_event_open`.
#[derive(Clone, Copy)]
pub struct Call {
    pub attr: perf_event_attr,
    pub pid: c_int,
    pub cpu: Option<u32>,
    pub leader: Option<c_int>,
    pub flags: libc::c_long,
}

struct Event {
    call: Call,
    hardware: HardwareEvent,
    /// Its leader's descriptor, or its own if it has no leader.
    group: c_int,
}

impl Event {
    /// The CPU that the stand-in is bound to. An event for one type of core runs only on that type's CPU.
    fn cpu(&self) -> Option<u32> {
        self.call.cpu.or(self.hardware.core_type.cpu)
    }

    /// Whether the event is enabled or will be. The model does not see the ioctl that enables an event.
    /// The programs use that ioctl only for whole CPUs, which count as enabled here, and for targets that are already
    /// running.
    fn will_run(&self) -> bool {
        self.call.attr.disabled() == 0 || self.call.attr.enable_on_exec() != 0 || self.call.pid == -1
    }
}

pub struct Kernel {
    machine: &'static Machine,
    pub folder: PathBuf,
    /// By descriptor.
    events: BTreeMap<c_int, Event>,
}

impl Kernel {
    pub fn from_environment() -> Self {
        let name = std::env::var("MODEL").expect("MODEL is set");
        let machine = MACHINES.iter().find(|machine| machine.name == name).expect("MODEL names a machine");
        let folder = PathBuf::from(std::env::var_os("MODEL_FOLDER").expect("MODEL_FOLDER is set"));
        sysfs::write(machine, &folder);
        Self { machine, folder, events: BTreeMap::new() }
    }

    pub fn open(&mut self, call: Call) -> Result<c_int, c_int> {
        let leader = call.leader.and_then(|leader| self.events.get(&leader));
        let mut stand_in = Call { cpu: call.cpu.or(leader.and_then(Event::cpu)), ..call };
        let Some(initialized) = driver::init(self.machine, &call.attr, call.cpu) else {
            return interpose::real_perf_event_open(stand_in);
        };
        stand_in.attr.type_ = abi::PERF_TYPE_SOFTWARE;
        stand_in.attr.config = abi::PERF_COUNT_SW_CPU_CLOCK.into();
        stand_in.attr.set_precise_ip(0);
        if std::env::var_os("MODEL_SKID").is_some() {
            stand_in.attr.set_exclude_kernel(0);
        }
        if let Ok(hardware) = &initialized {
            stand_in.cpu = stand_in.cpu.or(hardware.core_type.cpu);
        }
        // Permissions are checked before the driver is asked.
        let fd = interpose::real_perf_event_open(stand_in)?;
        let event = match initialized.and_then(|hardware| self.join_group(call, hardware, fd)) {
            Ok(event) => event,
            Err(errno) => {
                interpose::close_real(fd);
                return Err(errno);
            }
        };
        let (group, is_starved) = (event.group, event.hardware.is_starved);
        if !event.will_run() && call.attr.inherit() == 0 {
            self.log(&format!("idle {}", event.hardware.name));
        }
        self.events.insert(fd, event);
        if is_starved || !fit(&[self.watchdog(&self.events[&fd]), self.needs_of(group)].concat()) {
            for (member, _) in self.members_of(group) {
                interpose::stop_samples(member);
            }
        }
        Ok(fd)
    }

    fn join_group(&self, call: Call, hardware: HardwareEvent, fd: c_int) -> Result<Event, c_int> {
        let event = Event { call, hardware, group: call.leader.unwrap_or(fd) };
        if self.is_valid_in_group(&event) { Ok(event) } else { Err(EINVAL) }
    }

    pub fn close(&mut self, fd: c_int) {
        self.events.remove(&fd);
    }

    fn members_of(&self, group: c_int) -> impl Iterator<Item = (c_int, &Event)> {
        self.events.iter().filter(move |(_, event)| event.group == group).map(|(fd, event)| (*fd, event))
    }

    fn needs_of(&self, group: c_int) -> Needs {
        let on_counters = self.members_of(group).filter(|(_, event)| !event.hardware.is_ibs);
        on_counters.map(|(_, event)| event.hardware.counters).collect()
    }

    /// The counter needs of the NMI watchdog on the type of core that `event` runs on.
    fn watchdog(&self, event: &Event) -> Needs {
        let cycles = driver::without_precision(event.hardware.core_type, "cycles".into());
        if self.machine.has_nmi_watchdog { vec![cycles.counters] } else { Vec::new() }
    }

    /// Models the kernel's `validate_group`, which ignores the counters that other groups and the watchdog hold.
    /// A top-down metric also needs a leader that counts `slots`, and does not sample them.
    fn is_valid_in_group(&self, new: &Event) -> bool {
        let is_counting_slots =
            |leader: &Event| leader.hardware.is_slots() && leader.call.attr.sample_period == 0;
        if new.hardware.is_topdown_metric() && !self.events.get(&new.group).is_some_and(is_counting_slots) {
            return false;
        }
        let mut needs = vec![new.hardware.counters];
        for (_, member) in self.members_of(new.group) {
            let is_same_pmu = member.hardware.core_type.kind == new.hardware.core_type.kind;
            if !is_same_pmu || member.hardware.is_ibs || new.hardware.is_ibs {
                return false;
            }
            if member.will_run() || self.machine.driver != Driver::Arm {
                needs.push(member.hardware.counters);
            }
        }
        fit(&needs)
    }

    /// The share of the time that the event is on a counter. `None` means that its group is pinned and does not fit.
    fn share_of(&self, event: &Event) -> Option<f64> {
        let is_competing_leader = |fd: c_int, other: &Event| {
            fd == other.group
                && other.will_run()
                && other.call.pid == event.call.pid
                && other.cpu() == event.cpu()
        };
        let (mut pinned, mut flexible, mut own) = (self.watchdog(event), Vec::new(), None);
        for (&group, leader) in self.events.iter().filter(|(fd, other)| is_competing_leader(**fd, other)) {
            if leader.call.attr.pinned() == 0 {
                if group == event.group {
                    own = Some(flexible.len());
                }
                flexible.push(self.needs_of(group));
                continue;
            }
            let pinned_with_group = [pinned.clone(), self.needs_of(group)].concat();
            if group == event.group {
                return fit(&pinned_with_group).then_some(1.0);
            }
            if fit(&pinned_with_group) {
                pinned = pinned_with_group;
            }
        }
        Some(own.map_or(1.0, |own| share_of(own, &flexible, &pinned)))
    }

    /// Rewrites the words read from the stand-in as the hardware event would give them. Returns how many words the read
    /// yields: 0 for a pinned group that does not fit.
    pub fn adjust_reading(&self, fd: c_int, words: &mut [u64]) -> usize {
        let Some(event) = self.events.get(&fd) else { return words.len() };
        if fd == event.group {
            let name = |(_, member): (c_int, &Event)| match member.hardware.precision {
                0 => member.hardware.name.clone(),
                level => format!("{}:{}", member.hardware.name, "p".repeat(level as usize)),
            };
            let names: Vec<_> = self.members_of(fd).map(name).collect();
            self.log(&format!("{} {}", event.hardware.core_type.pmu, names.join("+")));
        }
        let Some(share) = self.share_of(event) else { return 0 };
        // The programs always use a read format with times. A single event reads as [count, enabled, running].
        // A group reads as [size, enabled, running], and then its members' counts, which are left unchanged.
        let scale = |word: u64| (word as f64 * share) as u64;
        words[2] = scale(words[2]);
        if event.call.attr.read_format & u64::from(abi::PERF_FORMAT_GROUP) == 0 {
            words[0] = (scale(words[0]) as f64 * event.hardware.rate()) as u64;
        }
        words.len()
    }

    fn log(&self, line: &str) {
        let log = File::options().create(true).append(true).open(self.folder.join("log"));
        log.and_then(|mut log| log.write_all(format!("{line}\n").as_bytes()))
            .expect("the log can be written");
    }
}
