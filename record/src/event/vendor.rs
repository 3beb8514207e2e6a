//! The vendors' own names for events, such as `mem_load_retired.l3_miss`. They come from the system's libpfm4.

use perf_event_open_sys::bindings::PERF_TYPE_RAW;

use super::Encoding;
use super::modifiers::LETTERS;
use super::pmu::Pmu;
use crate::sys::libpfm::{Event, Libpfm, UnitMask};

/// libpfm4's equivalents of the modifiers u, k, h, G and H. They are refused: we take only the config fields from
/// libpfm4's attr, so these settings would have no effect.
const PRIVILEGE_SETTINGS: [&str; 5] = ["u", "k", "h", "mg", "mh"];

/// Why there are no vendor names here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoVendorNames {
    #[error("vendors' event names need hardware counters, and this machine exposes none")]
    NoPmu,
    #[error("vendors' event names need libpfm4; type: sudo apt install libpfm4, or: sudo dnf install libpfm")]
    NotInstalled,
    #[error("vendors' event names need libpfm4, which a static build cannot load; build with cargo install")]
    StaticBuild,
    #[error("this libpfm4 is too old to know this processor's event names; give a code, such as r01c4")]
    UnknownProcessor,
}

/// An event or one of its variants, as `--list` shows it.
pub struct VendorEvent {
    /// In perf's spelling.
    pub name: String,
    pub description: String,
}

pub struct VendorEvents {
    events: Vec<Event>,
    core_pmus: Vec<Pmu>,
}

/// An event that the user named by a vendor's name.
pub(super) struct Found {
    /// One for each type of core that has the event. Never empty.
    pub encodings: Vec<Encoding>,
    /// The letters of its modifiers.
    pub letters: String,
}

impl VendorEvents {
    pub(super) fn load(core_pmus: Vec<Pmu>) -> Result<Self, NoVendorNames> {
        if core_pmus.is_empty() {
            return Err(NoVendorNames::NoPmu);
        }
        if cfg!(target_feature = "crt-static") {
            return Err(NoVendorNames::StaticBuild);
        }
        let events = Libpfm::get().ok_or(NoVendorNames::NotInstalled)?.core_events();
        if events.is_empty() { Err(NoVendorNames::UnknownProcessor) } else { Ok(Self { events, core_pmus }) }
    }

    /// In order of name. An event that several types of core have is listed once.
    pub fn list(&self) -> Vec<VendorEvent> {
        let mut list = Vec::new();
        for event in &self.events {
            let name = event.name.to_lowercase();
            if event.unit_masks.is_empty() {
                list.push(VendorEvent { name: name.clone(), description: event.description.clone() });
            }
            for mask in &event.unit_masks {
                list.push(VendorEvent {
                    name: format!("{name}.{}", mask.name.to_lowercase()),
                    description: format!("{}: {}", event.description.trim_end_matches('.'), mask.description),
                });
            }
        }
        list.sort_by(|a, b| a.name.cmp(&b.name));
        list.dedup_by(|a, b| a.name == b.name);
        list
    }

    /// Reads perf's spelling, `event.mask:u`, or libpfm4's, `[table::]EVENT:MASK:c=1:u`. `None` if no table has an
    /// event of that name.
    pub(super) fn find(&self, text: &str) -> Option<Result<Found, String>> {
        let (table, text) = text.split_once("::").map_or((None, text), |(table, rest)| (Some(table), rest));
        let (name, suffix) = text.split_at(text.find(['.', ':']).unwrap_or(text.len()));
        let is_named = |event: &&Event| {
            event.name.eq_ignore_ascii_case(name)
                && table.is_none_or(|table| event.table.eq_ignore_ascii_case(table))
        };
        let mut found = Found { encodings: Vec::new(), letters: String::new() };
        let mut problem = None;
        for event in self.events.iter().filter(is_named) {
            match SplitEvent::of(event, suffix).and_then(|spelling| Ok((self.encode(&spelling)?, spelling))) {
                Ok((encoding, spelling)) => {
                    // Several of libpfm4's tables can have the event for the same PMU. The first table's code is used.
                    if found.encodings.iter().all(|other| other.kind != encoding.kind) {
                        found.encodings.push(encoding);
                        found.letters = spelling.letters;
                    }
                }
                Err(error) => problem = Some(error),
            }
        }
        if found.encodings.is_empty() { problem.map(Err) } else { Some(Ok(found)) }
    }

    fn encode(&self, spelling: &SplitEvent) -> Result<Encoding, String> {
        let library = Libpfm::get().ok_or_else(|| NoVendorNames::NotInstalled.to_string())?;
        let attr = library.attr_of(&spelling.for_libpfm).map_err(|error| format!("libpfm4 says: {error}"))?;
        // For Arm, libpfm4 may name no PMU. Its event table then describes CPU 0, so that CPU's PMU is used.
        let named = self.core_pmus.iter().map(Pmu::encoding).find(|pmu| pmu.kind == attr.type_);
        let of_first_cpu = || self.core_pmus.iter().map(Pmu::encoding).find(|pmu| pmu.works_on(0));
        let pmu = named.or_else(of_first_cpu).unwrap_or_else(|| Encoding::new(PERF_TYPE_RAW, 0));
        Ok(Encoding {
            config: [attr.config, attr.config1, attr.config2, 0],
            lacks_precision: !spelling.can_be_precise,
            ..pmu
        })
    }
}

/// An event's text, divided into the part that libpfm4 parses and the modifiers that we parse.
struct SplitEvent {
    for_libpfm: String,
    /// The letters of our modifiers.
    letters: String,
    can_be_precise: bool,
}

impl SplitEvent {
    /// `suffix` is what follows the event's name.
    fn of(event: &Event, suffix: &str) -> Result<Self, String> {
        let mut for_libpfm = format!("{}::{}", event.table, event.name);
        let mut letters = String::new();
        let mut parts = suffix.split(':');
        if let Some(mask) = parts.next().and_then(|first| first.strip_prefix('.')) {
            for_libpfm += &format!(":{}", unit_mask_for_libpfm(event, mask));
        }
        for part in parts {
            // Some unit masks look like modifiers, such as `S` for a shared cache line.
            let is_unit_mask = event.unit_masks.iter().any(|mask| mask.name == part);
            let setting = part.split('=').next().unwrap_or_default().to_lowercase();
            if !is_unit_mask && part.chars().all(|letter| LETTERS.contains(letter)) {
                letters += part;
            } else if !is_unit_mask && PRIVILEGE_SETTINGS.contains(&&setting[..]) {
                return Err(format!("in place of {part}, use the modifiers u, k, h, G and H, as in :u"));
            } else {
                for_libpfm += &format!(":{part}");
            }
        }
        let is_chosen =
            |mask: &&UnitMask| for_libpfm.split(':').any(|part| part.eq_ignore_ascii_case(&mask.name));
        let can_be_precise =
            event.can_be_precise && event.unit_masks.iter().filter(is_chosen).all(|mask| mask.can_be_precise);
        Ok(Self { for_libpfm, letters, can_be_precise })
    }
}

/// Translates the unit masks that perf spells differently.
fn unit_mask_for_libpfm(event: &Event, mask: &str) -> String {
    let mask = mask.to_lowercase();
    let is_known = |name: &str| event.unit_masks.iter().any(|known| known.name.eq_ignore_ascii_case(name));
    let joined = mask.replace('.', "_");
    if is_known(&joined) {
        joined
    } else if let Some(cycles) = mask.strip_prefix("load_latency_gt_") {
        format!("load_latency:ldlat={cycles}")
    } else {
        mask
    }
}
