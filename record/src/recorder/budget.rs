//! Keeps reading a running thread from taking more than a quarter of the recorder's time, apart from short bursts.

use precord_format::Timestamp;

#[derive(Default)]
pub struct Budget {
    spent_until: Timestamp,
}

impl Budget {
    const BURST_NS: u64 = 1_000_000_000;

    pub fn allows(&self, now: Timestamp) -> bool {
        self.spent_until.0 <= now.0 + Self::BURST_NS
    }

    pub fn spend(&mut self, began: Timestamp, ended: Timestamp) {
        self.spent_until = Timestamp(self.spent_until.max(began).0 + 4 * ended.0.saturating_sub(began.0));
    }
}
