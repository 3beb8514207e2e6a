//! Reads the events' own counts: their totals, their lost records, and how long they had a hardware counter.

use precord_format::{Chunk, CounterTime, EventId, EventTotal, LossKind, Remark, Unit};

use super::{Setup, Worker};
use crate::event::why_no_counter;
use crate::live::Error;
use crate::live::open::SourceTotal;
use crate::perf::{AttrPurpose, Decoder};

impl Worker {
    /// Notes new losses in the recording, and returns each sampled event's count.
    ///
    /// Each event counts its own lost records, including those that never reached a ring, such as a timer's missed
    /// ticks. Losses that no ring has reported are written with `unreported_kind`. If that is `None`, those
    /// losses are left for a later call.
    pub(super) fn read_events(&mut self, unreported_kind: Option<LossKind>) -> Vec<Option<EventTotal>> {
        let Setup { events, plan, .. } = &self.setup;
        let (readings, mut unassigned_losses) = (events.read(), std::mem::take(&mut self.unassigned_losses));
        let mut sources: Vec<_> = events.sources.iter().zip(&readings).zip(&mut self.noted_losses).collect();
        // The rings' losses are assigned to the events in this order. The clocks come last, since their losses are the
        // likeliest to have a cause other than a full ring.
        sources.sort_by_key(|((source, _), _)| matches!(source, AttrPurpose::Samples(event) if plan.settings.events[event.0 as usize].unit == Unit::Nanoseconds));
        for ((&source, reading), noted) in sources {
            let new =
                reading.map_or(0, |SourceTotal { lost_records, .. }| lost_records.saturating_sub(*noted));
            let reported = new.min(unassigned_losses);
            unassigned_losses -= reported;
            let mut note = |kind, count| {
                let kind = if source == AttrPurpose::Tasks { LossKind::TaskRecords } else { kind };
                Decoder::note_loss(source, kind, count, &mut self.recorder);
                *noted += count;
            };
            note(LossKind::RingFull, reported);
            if let Some(kind) = unreported_kind {
                note(kind, new - reported);
            }
        }
        // The remaining losses are those of the fast clocks, whose counts of losses are never read.
        if let Some(event) = events.clock_event {
            self.recorder.note_loss(Some(event), LossKind::RingFull, unassigned_losses);
        }
        let mut totals = vec![None; plan.settings.events.len()];
        for (source, reading) in events.sources.iter().zip(readings) {
            if let AttrPurpose::Samples(event) = source {
                totals[event.0 as usize] = reading.map(|reading| reading.total);
            }
        }
        totals
    }

    pub(super) fn write_counter_times(&mut self, totals: &[Option<EventTotal>]) -> Result<(), Error> {
        let time_of = |&event: &EventId| {
            let total = totals[event.0 as usize]?;
            Some(CounterTime { event, wanted_ns: total.enabled_ns, running_ns: total.running_ns })
        };
        let times: Vec<_> = self.setup.events.hardware.iter().filter_map(time_of).collect();
        if !times.is_empty() {
            self.recorder.write(Chunk::CounterTimes(times))?;
        }
        Ok(())
    }

    pub(super) fn remark_on_missing_counters(&mut self, totals: &[Option<EventTotal>]) {
        let (mut never, mut stopped) = (Vec::new(), Vec::new());
        for event in &self.setup.events.hardware {
            let name = &self.setup.plan.settings.events[event.0 as usize].name[..];
            match totals[event.0 as usize] {
                Some(EventTotal { enabled_ns: 1.., running_ns: 0, .. }) => never.push(name),
                // The kernel stops a pinned event permanently when no counter is free.
                None => stopped.push(name),
                Some(_) => {}
            }
        }
        for (names, what) in
            [(never, "never got a hardware counter"), (stopped, "could not stay on a counter")]
        {
            if !names.is_empty() {
                let (cause, remedy) = why_no_counter();
                let text = format!("{} {what}, because {cause}; {remedy}", names.join(", "));
                self.recorder.remark(Remark { is_doubt: true, text });
            }
        }
    }
}
