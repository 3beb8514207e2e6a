//! Context switches and migrations, where they are counted from the kernel's records.

use super::{CountedEvent, Method, Raw};

#[derive(Clone, Copy, Debug, Default)]
pub struct Switches {
    pub switches: u64,
    pub migrations: u64,
}

impl Switches {
    /// Fills in the events that are counted from records.
    pub fn put_into(self, raws: &mut [Option<Raw>], events: &[CountedEvent]) {
        let time = raws.iter().flatten().map(|raw| raw.enabled).max().unwrap_or(0);
        let exact = |value| Raw { value, enabled: time, running: time, ..Raw::default() };
        for (raw, event) in raws.iter_mut().zip(events) {
            match event.method {
                Method::SwitchRecords => *raw = Some(exact(self.switches)),
                Method::MigrationRecords => *raw = Some(exact(self.migrations)),
                Method::Counter | Method::Unsupported(_) => {}
            }
        }
    }
}
