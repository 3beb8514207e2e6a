//! The events that a machine has, and the facts about its processor that decide what they mean.

use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};

use super::Processor;
use super::pmu::Pmu;
use super::vendor::{NoVendorNames, VendorEvents};

pub struct Catalog {
    sysfs: PathBuf,
    /// Where tracefs may be: its own mount point, then the one under debugfs. `tracepoint::find` relies on this order.
    pub(super) tracefs_mounts: Vec<PathBuf>,
    pmus: OnceCell<Vec<Pmu>>,
    vendor_events: OnceCell<Result<VendorEvents, NoVendorNames>>,
}

/// The PMU of one type of core.
pub struct CorePmu {
    pub name: String,
    /// The name that Intel's driver has for the processor's design, such as `skylake`. Empty for other makers.
    pub design: String,
    /// The core's MIDR register, which has its maker, part number and revision.
    pub arm_identity: Option<u64>,
    /// How many operations the core can start in a cycle. Only Arm's driver reports it.
    pub slots_per_cycle: Option<u32>,
    event_names: Vec<String>,
}

impl CorePmu {
    /// Whether sysfs lists the event.
    pub fn has_event(&self, name: &str) -> bool {
        self.event_names.iter().any(|listed| listed == name)
    }
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

impl Catalog {
    pub fn of_this_machine() -> Self {
        Self { vendor_events: OnceCell::new(), ..Self::under(Path::new("/sys")) }
    }

    /// Reads another directory in place of /sys, as tests do.
    /// Such a catalog has no vendor event names, because libpfm4 would describe the real machine.
    pub fn under(sysfs: &Path) -> Self {
        Self {
            sysfs: sysfs.into(),
            tracefs_mounts: vec![sysfs.join("kernel/tracing"), sysfs.join("kernel/debug/tracing")],
            pmus: OnceCell::new(),
            vendor_events: Err(NoVendorNames::UnknownProcessor).into(),
        }
    }

    pub(super) fn pmus(&self) -> &[Pmu] {
        self.pmus.get_or_init(|| Pmu::all(&self.sysfs.join("bus/event_source/devices")))
    }

    /// The first call loads libpfm4.
    pub fn vendor_events(&self) -> Result<&VendorEvents, NoVendorNames> {
        let load = || VendorEvents::load(self.pmus().iter().filter(|pmu| pmu.is_core()).cloned().collect());
        self.vendor_events.get_or_init(load).as_ref().map_err(|why| *why)
    }

    pub fn processor(&self) -> Processor {
        Processor::under(&self.sysfs)
    }

    fn read_cpu_sysfs_file(&self, file: &str) -> Option<String> {
        Some(fs::read_to_string(self.sysfs.join("devices/system/cpu").join(file)).ok()?.trim().into())
    }

    /// The CPUID family and model. `None` unless the processor is x86.
    pub fn family_and_model(&self) -> Option<(u64, u64)> {
        // For example: cpu:type:x86,ven0002fam0019mod0011:feature:...
        let identity = self.read_cpu_sysfs_file("modalias")?;
        let number = |key| hexadecimal(identity.split_once(key)?.1.get(..4)?);
        Some((number("fam")?, number("mod")?))
    }

    /// Whether cores run more than one hardware thread.
    pub fn is_smt_active(&self) -> bool {
        self.read_cpu_sysfs_file("smt/active").is_some_and(|active| active == "1")
    }

    pub fn has_hardware_counters(&self) -> bool {
        self.pmus().iter().any(Pmu::is_core)
    }

    pub fn core_pmus(&self) -> Vec<CorePmu> {
        let describe = |pmu: &Pmu| {
            let cpu = pmu.encoding().cpus.and_then(|cpus| cpus.first().copied()).unwrap_or(0);
            let identity = self.read_cpu_sysfs_file(&format!("cpu{cpu}/regs/identification/midr_el1"));
            let slots = pmu.read("caps/slots").as_deref().and_then(hexadecimal);
            CorePmu {
                name: pmu.name.clone(),
                design: pmu.read("caps/pmu_name").unwrap_or_default(),
                arm_identity: identity.as_deref().and_then(hexadecimal),
                slots_per_cycle: slots.filter(|slots| *slots > 0).map(|slots| slots as u32),
                event_names: pmu.event_names(),
            }
        };
        self.pmus().iter().filter(|pmu| pmu.is_core()).map(describe).collect()
    }

    /// The events that sysfs names, as (`pmu/name/`, its terms).
    pub fn named_events(&self) -> Vec<(String, String)> {
        let events_of = |pmu: &Pmu| {
            let event = |name: String| Some((format!("{}/{name}/", pmu.name), pmu.event(&name)?.0));
            pmu.event_names().into_iter().filter_map(event).collect::<Vec<_>>()
        };
        self.pmus().iter().flat_map(events_of).collect()
    }
}
