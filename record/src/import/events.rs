//! Converts a perf.data's attrs (`perf_event_attr`) into `Event`s and a `Plan`.

use perf_event_open_sys::bindings as abi;
use precord_format::{Arch, CallGraph, Event, EventId, EventKind, Field, Rate, Run, Timestamp};

use super::Error;
use super::event_names::EventNames;
use super::header::{Attr, Header};
use crate::event::name_of;
use crate::perf::{AttrPurpose, Plan};
use crate::recorder::Settings;

// Bits of `Attr::flags`.
const INHERIT: u64 = 1 << 1;
const EXCLUDE_USER: u64 = 1 << 4;
const EXCLUDE_KERNEL: u64 = 1 << 5;
const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
const FREQUENCY: u64 = 1 << 10;
const EXCLUDE_HOST: u64 = 1 << 19;
const EXCLUDE_GUEST: u64 = 1 << 20;

impl Attr {
    fn is(&self, flags: u64) -> bool {
        self.flags & flags != 0
    }

    /// Whether samples carry this `PERF_SAMPLE_*` field.
    fn samples(&self, field: u32) -> bool {
        self.layout.sample_type & u64::from(field) != 0
    }

    /// The attr's `precise_ip`.
    fn precision(&self) -> u8 {
        (self.flags >> 15 & 3) as u8
    }

    fn is_software(&self, configs: &[u32]) -> bool {
        self.kind == abi::PERF_TYPE_SOFTWARE && configs.iter().any(|config| u64::from(*config) == self.config)
    }

    /// What perf calls an event that its file does not name.
    fn derived_name(&self) -> String {
        let included = |choices: &[(u64, char)]| {
            choices
                .iter()
                .filter(|(excluded, _)| !self.is(*excluded))
                .map(|(_, letter)| letter)
                .collect::<String>()
        };
        let has_privilege = self.is(EXCLUDE_USER | EXCLUDE_KERNEL | EXCLUDE_HYPERVISOR);
        let mut letters = if has_privilege {
            included(&[(EXCLUDE_KERNEL, 'k'), (EXCLUDE_USER, 'u'), (EXCLUDE_HYPERVISOR, 'h')])
        } else {
            String::new()
        };
        letters += &"p".repeat(self.precision().into());
        // perf shows `H` and `G` only where the host and guest bits differ from its default for the other letters.
        if self.is(EXCLUDE_HOST) || self.is(EXCLUDE_GUEST) == (has_privilege || self.precision() > 0) {
            letters += &included(&[(EXCLUDE_HOST, 'H'), (EXCLUDE_GUEST, 'G')]);
        }
        let name = name_of(self.kind, self.config).unwrap_or_else(|| match self.kind {
            abi::PERF_TYPE_RAW => format!("r{:x}", self.config),
            kind => format!("type {kind}, config {:#x}", self.config),
        });
        if letters.is_empty() { name } else { format!("{name}:{letters}") }
    }

    pub(super) fn is_clock(&self) -> bool {
        self.is_software(&[abi::PERF_COUNT_SW_CPU_CLOCK, abi::PERF_COUNT_SW_TASK_CLOCK])
    }

    fn name(&self, names: &EventNames) -> String {
        let privilege = match (self.is(EXCLUDE_USER), self.is(EXCLUDE_KERNEL)) {
            (true, false) => ":k",
            (false, true) => ":u",
            _ => "",
        };
        match (&self.name, names.get(self.kind, self.config)) {
            (Some(name), _) => name.clone(),
            (None, Some(name)) if self.kind == abi::PERF_TYPE_TRACEPOINT => name.into(),
            // A generic event keeps perf's name for it, so that it reads the same whoever wrote the file.
            (None, Some(name)) if name_of(self.kind, self.config).is_none() => format!("{name}{privilege}"),
            (None, _) => self.derived_name(),
        }
    }

    fn event(&self, names: &EventNames) -> Event {
        let rate = match self.layout.period {
            0 => Rate::Measured,
            frequency if self.is(FREQUENCY) => Rate::Frequency(frequency),
            period => Rate::Period(period),
        };
        let kind = if self.is_clock() { EventKind::CpuTime } else { EventKind::Counter };
        let generic_name = name_of(self.kind, self.config);
        let pmu = if generic_name.is_some() { self.config >> abi::PERF_PMU_TYPE_SHIFT } else { 0 };
        Event {
            generic_name,
            core_type: (pmu != 0).then(|| format!("PMU {pmu}")),
            precision: if self.kind == abi::PERF_TYPE_SOFTWARE { 0 } else { self.precision() },
            user: !self.is(EXCLUDE_USER),
            kernel: !self.is(EXCLUDE_KERNEL),
            fields: if self.samples(abi::PERF_SAMPLE_ADDR) { vec![Field::DataAddress] } else { Vec::new() },
            ..Event::new(self.name(names), kind, rate)
        }
    }
}

pub fn plan(header: &Header, start: Timestamp) -> Result<Plan, Error> {
    let (mut events, mut sources, mut events_by_id) = (Vec::new(), Vec::new(), foldhash::HashMap::default());
    for attr in &header.attrs {
        if attr.is_software(&[abi::PERF_COUNT_SW_DUMMY]) && header.attrs.len() > 1 {
            sources.push(AttrPurpose::Tasks);
            continue;
        }
        let id = EventId(events.len() as u32);
        events.push(attr.event(&header.event_names));
        sources.push(AttrPurpose::Samples(id));
        events_by_id.extend(attr.ids.iter().map(|kernel_id| (*kernel_id, id)));
    }
    if events.is_empty() {
        return Err(Error::Unreadable("without events"));
    }
    let any = |field| header.attrs.iter().any(|attr| attr.samples(field));
    // If perf was killed, the file does not name the architecture. The sampled registers then tell x86-64 from aarch64.
    let registers = header.attrs.iter().fold(0, |all, attr| all | attr.layout.user_registers);
    let arch = match &header.arch[..] {
        "x86_64" => Arch::X86_64,
        "aarch64" | "arm64" => Arch::Aarch64,
        "i386" | "i686" => Arch::X86,
        // Bits 9 to 11 are the flags and two segment registers, which not every writer asks for.
        "" if registers & 0xff_ffff_f1ff == 0xff_01ff => Arch::X86_64,
        "" if registers & 0x1_ffff_ffff == 0x1_ffff_ffff => Arch::Aarch64,
        name if name.starts_with("arm") => Arch::Arm,
        _ => Arch::Other,
    };
    // Arm's drivers accept any precision, and ignore it.
    if matches!(arch, Arch::Aarch64 | Arch::Arm) {
        for event in &mut events {
            event.precision = 0;
        }
    }
    let stack_bytes = header
        .attrs
        .iter()
        .filter(|attr| attr.samples(abi::PERF_SAMPLE_STACK_USER))
        .map(|attr| attr.stack_bytes)
        .max();
    let run = Run {
        recorder: header.writer.as_deref().unwrap_or("perf").trim().into(),
        command: crate::secrets::mask_command(&header.command),
        target: String::new(),
        host: header.host.clone(),
        kernel: header.kernel.clone(),
        boot_id: String::new(),
        arch,
        cpus: header.cpus,
        page_size: 0,
        start,
        start_unix: header.clock.map_or(0, |(unix, own)| unix.wrapping_add(start.0).wrapping_sub(own)),
        call_graph: match stack_bytes {
            Some(_) => CallGraph::Dwarf,
            None if any(abi::PERF_SAMPLE_CALLCHAIN) => CallGraph::FramePointer,
            None => CallGraph::None,
        },
        stack_bytes: stack_bytes.unwrap_or(0),
        properties: header.cpu_model.iter().map(|model| ("processor".into(), model.clone())).collect(),
    };
    let counts_are_per_thread =
        header.attrs.iter().any(|attr| attr.samples(abi::PERF_SAMPLE_READ) && attr.is(INHERIT));
    Ok(Plan {
        settings: Settings::new(run, events),
        sources,
        events_by_id,
        counts_are_per_thread,
        may_sample_twice: false,
    })
}
