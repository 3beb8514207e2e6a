//! What sysfs says of each performance monitoring unit.

use std::fs;
use std::path::{Path, PathBuf};

use perf_event_open_sys::bindings::PERF_TYPE_RAW;

use super::Encoding;
use crate::target::parse_cpu_list;

#[derive(Clone, Debug)]
pub struct Pmu {
    pub name: String,
    /// The number that goes in an attr's `type`.
    pub kind: u32,
    directory: PathBuf,
}

pub(super) fn names_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

impl Pmu {
    pub fn all(devices: &Path) -> Vec<Self> {
        let open = |name: String| {
            let mut pmu = Self { directory: devices.join(&name), name, kind: 0 };
            pmu.kind = pmu.read("type")?.parse().ok()?;
            Some(pmu)
        };
        names_in(devices).into_iter().filter_map(open).collect()
    }

    pub fn read(&self, file: &str) -> Option<String> {
        Some(fs::read_to_string(self.directory.join(file)).ok()?.trim().to_owned())
    }

    /// Whether these are the counters of a processor core.
    pub fn is_core(&self) -> bool {
        self.kind == PERF_TYPE_RAW || self.read("cpus").is_some()
    }

    pub fn is_uncore(&self) -> bool {
        self.read("cpumask").is_some()
    }

    /// An encoding with this PMU's type and CPUs, and no event selected yet.
    pub fn encoding(&self) -> Encoding {
        let cores = self.read("cpus");
        let core_type = cores.is_some().then(|| self.name.clone());
        let cpus = cores.or_else(|| self.read("cpumask")).and_then(|list| parse_cpu_list(&list).ok());
        Encoding { cpus, core_type, ..Encoding::new(self.kind, 0) }
    }

    pub fn event_names(&self) -> Vec<String> {
        // Files such as `energy-pkg.unit` describe the event beside them.
        names_in(&self.directory.join("events")).into_iter().filter(|name| !name.contains('.')).collect()
    }

    /// The terms that a named event stands for, and its (scale factor, unit) if sysfs gives one.
    pub fn event(&self, name: &str) -> Option<(String, Option<(f64, String)>)> {
        let name = self.event_names().into_iter().find(|one| one.eq_ignore_ascii_case(name))?;
        let about = |suffix| self.read(&format!("events/{name}{suffix}"));
        let scale = about(".scale").and_then(|scale| scale.parse().ok());
        Some((about("")?, scale.map(|scale| (scale, about(".unit").unwrap_or_default()))))
    }

    pub fn term_names(&self) -> Vec<String> {
        names_in(&self.directory.join("format"))
    }

    /// Spreads the value over the bits that a format such as `config:0-7,32-35` names. `None` if the PMU
    /// has no such term.
    pub fn set_term(&self, encoding: &mut Encoding, term: &str, value: u64) -> Option<Result<(), String>> {
        let term = self.term_names().into_iter().find(|one| one.eq_ignore_ascii_case(term))?;
        let format = self.read(&format!("format/{term}"))?;
        let (field, bits) = format.split_once(':')?;
        let field = &mut encoding.config[config_index(field)?];
        // A list of bits is written like one of CPUs.
        let bits = parse_cpu_list(bits).ok()?;
        let mut rest = value;
        for bit in bits.iter().filter(|bit| **bit < 64) {
            *field = *field & !(1 << bit) | (rest & 1) << bit;
            rest >>= 1;
        }
        Some(if rest == 0 {
            Ok(())
        } else {
            Err(format!("{value:#x} does not fit the {} bits of {term}", bits.len()))
        })
    }
}

pub(super) fn config_index(field: &str) -> Option<usize> {
    ["config", "config1", "config2", "config3"].iter().position(|name| *name == field)
}
