//! The terms between the slashes of an event such as `cpu/event=0xc4,umask=1/`.

use perf_event_open_sys::bindings as abi;
use precord_format::Rate;

use super::parse::{number, on_core_type, raw, suggestion};
use super::pmu::{Pmu, config_index};
use super::{Catalog, Encoding, EventSpec, generic};

pub(super) fn split_terms(terms: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let terms = terms.split(',').map(str::trim).filter(|term| !term.is_empty());
    terms.map(|term| {
        term.split_once('=').map_or((term, None), |(term, value)| (term.trim(), Some(value.trim())))
    })
}

/// Applies `name=`, `period=` or `freq=`, which every event takes. `None` for any other term.
pub(super) fn set_common_term(
    spec: &mut EventSpec,
    term: &str,
    value: Option<&str>,
) -> Option<Result<(), String>> {
    let value = value?;
    let positive =
        || number(value).and_then(|n| if n == 0 { Err(format!("{term} cannot be 0")) } else { Ok(n) });
    Some(match term {
        "name" => {
            spec.name = value.trim_matches('\'').into();
            Ok(())
        }
        "period" => positive().map(|period| spec.rate = Some(Rate::Period(period))),
        "freq" => positive().map(|frequency| spec.rate = Some(Rate::Frequency(frequency))),
        _ => return None,
    })
}

impl Catalog {
    /// The event that `terms` describe, with one encoding for each of the `pmus`.
    pub(super) fn on_pmus(&self, pmus: &[&Pmu], terms: &str) -> Result<EventSpec, String> {
        let mut spec =
            EventSpec { is_uncore: pmus.iter().any(|pmu| pmu.is_uncore()), ..EventSpec::default() };
        for pmu in pmus {
            let mut encoding = pmu.encoding();
            for (term, value) in split_terms(terms) {
                if let Some(result) = set_common_term(&mut spec, term, value) {
                    result?;
                } else if let Some((terms, scale)) = pmu.event(term).filter(|_| value.is_none()) {
                    spec.scale = scale;
                    // In sysfs, a value of `?` marks a term that the user must supply.
                    for (term, value) in split_terms(&terms).filter(|(_, value)| *value != Some("?")) {
                        self.set_term(pmu, &mut encoding, term, value)?;
                    }
                } else {
                    self.set_term(pmu, &mut encoding, term, value)?;
                }
            }
            spec.encodings.push(encoding);
        }
        Ok(spec)
    }

    fn set_term(
        &self,
        pmu: &Pmu,
        encoding: &mut Encoding,
        term: &str,
        value: Option<&str>,
    ) -> Result<(), String> {
        let number = value.map_or(Ok(1), number)?;
        if let Some(result) = pmu.set_term(encoding, term, number) {
            return result;
        }
        let hardware =
            || generic::look_up(term).filter(|event| event.kind != abi::PERF_TYPE_SOFTWARE && pmu.is_core());
        if let Some(index) = config_index(term) {
            encoding.config[index] = number;
        } else if let Some(event) = raw(term).or_else(hardware).filter(|_| value.is_none()) {
            let event = if encoding.cpus.is_some() || event.kind == abi::PERF_TYPE_RAW {
                on_core_type(pmu, &event)
            } else {
                event
            };
            encoding.kind = event.kind;
            encoding.config[0] = event.config[0];
        } else if let Some(event) = self.vendor_encoding(pmu, term).filter(|_| value.is_none()) {
            encoding.lacks_precision = event.lacks_precision;
            for (field, bits) in encoding.config.iter_mut().zip(event.config) {
                *field |= bits;
            }
        } else {
            let hint = suggestion(term, pmu.event_names());
            return Err(format!(
                "{} has no event or term {term:?} (its terms: {}){hint}",
                pmu.name,
                pmu.term_names().join(", ")
            ));
        }
        Ok(())
    }

    fn vendor_encoding(&self, pmu: &Pmu, name: &str) -> Option<Encoding> {
        let found = self.vendor_events().ok()?.find(name)?.ok().filter(|found| found.letters.is_empty())?;
        found.encodings.into_iter().find(|encoding| encoding.kind == pmu.kind)
    }
}
