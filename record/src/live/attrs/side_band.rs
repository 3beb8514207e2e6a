//! The events whose records come beside the samples: those of tasks, mappings, context switches and wake-ups.

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use precord_format::{Event, EventId, EventKind, Field, Rate};

use super::{Builder, Member};
use crate::event::{Catalog, Cause, Encoding, EventSpec, Probed, Refusal, Request, dummy_attr};
use crate::live::Error;
use crate::perf::AttrPurpose;
use crate::rings::{RingKind, ask_for_task_records};
use crate::sys::event_fd::{EventFd, Scope};

impl Builder<'_> {
    fn add_dummy(&mut self, attr: perf_event_attr, ring: RingKind) {
        let spec = EventSpec {
            name: "the event for task records".into(),
            encodings: vec![Encoding::new(attr.type_, attr.config)],
            ..Default::default()
        };
        self.attrs.groups.push(vec![Member {
            spec,
            probed: Probed::on_every_cpu(attr),
            source: AttrPurpose::Tasks,
            ring,
            clock_role: None,
        }]);
    }

    pub(super) fn add_task_records(&mut self) {
        let opens = |attr: &perf_event_attr| EventFd::open(attr, Scope::ThisThread, None, None).is_ok();
        let mut attr = self.with_basics(dummy_attr(), false);
        ask_for_task_records(&mut attr);
        attr.set_mmap2(1);
        // Under -t, threads that start later are not sampled, but their mapping records are still needed.
        attr.set_inherit(self.target.is_watched_per_task().into());

        // Kernel symbols came with Linux 5.1, build ids with 5.12, and counts of losses with 6.0.
        attr.set_ksymbol(1);
        if !opens(&attr) {
            attr.set_ksymbol(0);
        }
        attr.set_build_id(1);
        if !opens(&attr) {
            attr.set_build_id(0);
        }
        attr.read_format |= u64::from(abi::PERF_FORMAT_LOST);
        self.attrs.kernel_counts_losses = opens(&attr);
        if self.attrs.kernel_counts_losses {
            self.read_format = attr.read_format;
        }
        attr.read_format = self.read_format;
        self.add_dummy(attr, RingKind::Tasks);
    }

    pub(super) fn add_off_cpu(&mut self, switches: &EventSpec) -> Result<(), Error> {
        let mut attr = self.with_basics(dummy_attr(), false);
        attr.set_context_switch(1);
        self.add_dummy(attr, RingKind::Switches);

        let request = Request { spec: switches, attr: self.sampling_attr(switches, Rate::Period(1))? };
        let has_stacks = match self.probe(&[request]) {
            Ok(mut probed) => {
                let member = Member {
                    spec: switches.clone(),
                    probed: probed.remove(0),
                    source: AttrPurpose::SwitchStacks,
                    ring: RingKind::SwitchStacks,
                    clock_role: None,
                };
                self.attrs.groups.push(vec![member]);
                true
            }
            // The user may not sample the kernel. The stacks are then read through /proc.
            Err(Refusal { cause: Cause::Paranoid { .. }, .. }) => false,
            Err(refusal) => return Err(refusal.into()),
        };
        self.attrs.off_cpu = Some(EventId(self.attrs.events.len() as u32));
        self.attrs.events.push(Event {
            kernel: has_stacks,
            fields: vec![Field::Span, Field::Reason],
            ..Event::new("off-cpu", EventKind::BlockedTime, Rate::Measured)
        });
        Ok(())
    }

    /// Call this after `add_off_cpu`.
    pub(super) fn add_wakeups(&mut self, catalog: &Catalog) -> Result<(), Error> {
        let (spec, layout) = catalog.wakeups()?;
        let mut in_target = self.sampling_attr(&spec, Rate::Period(1))?;
        in_target.sample_type |= u64::from(abi::PERF_SAMPLE_RAW);
        let probed = self.probe(&[Request { spec: &spec, attr: in_target }])?.remove(0);
        let source = AttrPurpose::Wakeups { layout, is_machine_wide: false };
        let member = Member { spec, probed, source, ring: RingKind::SwitchStacks, clock_role: None };

        // `in_target` fires only while one of the target's threads runs. `machine_wide` also sees wake-ups by
        // interrupts and other programs. It fires for every wake-up on the machine, so to stay cheap it takes no user
        // stack.
        let mut machine_wide = in_target;
        machine_wide.sample_type &= !u64::from(abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER);
        machine_wide.set_exclude_callchain_user(1);
        machine_wide.set_inherit(0);
        machine_wide.set_disabled(0);
        machine_wide.set_enable_on_exec(0);
        let source = AttrPurpose::Wakeups { layout, is_machine_wide: true };
        self.attrs.groups.push(vec![Member {
            probed: Probed::on_every_cpu(machine_wide),
            source,
            ..member.clone()
        }]);
        self.attrs.groups.push(vec![member]);
        if let Some(off_cpu) = self.attrs.events.last_mut() {
            off_cpu.fields.extend([Field::Waker, Field::WakerStack]);
        }
        Ok(())
    }
}
