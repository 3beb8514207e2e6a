//! Adds the contents of one recording's chunks to the tables of a `Profile`.

use std::fs::File;

use foldhash::HashMap;
use precord_format::{
    Chunk, ChunkKind, CounterTime, Decoder, Error, Event, EventKind, Item, Loss, ModuleId, Packed, Rate,
    SegmentId, Table, Timestamp,
};

use super::samples::{Block, Stored};
use super::tables::{SegmentIds, UNKNOWN_BINARY, UNKNOWN_FRAME, UNKNOWN_THREAD, check_memory, skip_to};
use super::{Profile, Recording};

/// Adds one recording's chunks to a profile, one at a time.
pub struct Assembler {
    /// An index into `Profile::recordings`.
    pub(super) recording: usize,
    /// Each value is an index into `Profile::segments`.
    segments: HashMap<SegmentId, usize>,
    decoder: Decoder,
    /// A generous estimate of the memory that the recording's chunks take in the profile, in bytes.
    memory_used: u64,
}

impl Assembler {
    /// If `file` is given, samples are not kept in memory but read from the file again when needed.
    pub fn new(profile: &mut Profile, name: &str, file: Option<File>) -> Self {
        profile.recordings.push(Recording::new(name, file));
        Self {
            recording: profile.recordings.len() - 1,
            segments: HashMap::default(),
            decoder: Decoder::default(),
            memory_used: 0,
        }
    }

    pub fn accept(&mut self, profile: &mut Profile, item: Item) -> Result<(), Error> {
        let recording = &mut profile.recordings[self.recording];
        let packed = match item {
            Item::Chunk(packed) => packed,
            Item::Damage { bytes } => {
                recording.damaged_bytes += bytes as u64;
                recording.heap.note_damage();
                return Ok(());
            }
        };
        recording.bytes = packed.position + packed.size_in_file() as u64;
        recording.bytes_in_complete_chunks = recording.bytes;
        if matches!(packed.kind, ChunkKind::Names | ChunkKind::Image) {
            recording.bytes_of_names += packed.size_in_file() as u64;
        }
        if packed.kind == ChunkKind::Run && recording.run.is_none() {
            recording.is_trimmed = packed.segment > SegmentId(0);
        }
        let segment = *self.segments.entry(packed.segment).or_insert_with(|| {
            profile.segments.push(SegmentIds {
                id: packed.segment,
                recording: self.recording,
                ..SegmentIds::default()
            });
            profile.segments.len() - 1
        });
        let mut ids = std::mem::take(&mut profile.segments[segment]);
        let result = match packed.kind {
            ChunkKind::Samples => self
                .count_memory(profile, &packed, &Chunk::Samples(Vec::new()), &ids)
                .and_then(|()| self.add_samples(profile, segment, &mut ids, packed)),
            _ => self.decoder.decode(&packed).and_then(|chunk| {
                self.count_memory(profile, &packed, &chunk, &ids)?;
                self.add(profile, &mut ids, chunk)
            }),
        };
        profile.segments[segment] = ids;
        result
    }

    /// Refuses a small file that would take a vast amount of memory. In the `match`, each factor is the rough size of
    /// one row, in units of 32 bytes.
    fn count_memory(
        &mut self,
        profile: &Profile,
        packed: &Packed,
        chunk: &Chunk,
        ids: &SegmentIds,
    ) -> Result<(), Error> {
        let new_rows =
            |first: u32, count: usize, existing: usize| (first as usize + count).saturating_sub(existing);
        let units = match chunk {
            Chunk::Tasks(table) => 4 * new_rows(table.first, table.rows.len(), ids.tasks.len()),
            Chunk::Modules(table) => 10 * new_rows(table.first, table.rows.len(), ids.modules.len()),
            Chunk::Frames(table) => 4 * new_rows(table.first, table.rows.len(), ids.frames.len()),
            Chunk::Stacks(table) => new_rows(table.first, table.rows.len(), ids.stacks.len()),
            Chunk::Names(names) => 4 * names.addresses.len() + names.locations.len(),
            Chunk::TaskChanges(rows) => rows.len(),
            Chunk::Losses(rows) => rows.len(),
            Chunk::Markers(rows) => 2 * rows.len(),
            Chunk::Processes(rows) => rows.iter().map(|facts| 2 * facts.size_in_memory() / 32).sum(),
            Chunk::Heap(update) => update.frees.len() + update.resident.len(),
            Chunk::Excerpt(excerpt) => 2 * excerpt.lines.len(),
            _ => 0,
        };
        self.memory_used += (32 * units + packed.decompressed_size()) as u64;
        check_memory(self.memory_used, profile.recordings[self.recording].bytes)
    }

    fn add(&mut self, profile: &mut Profile, ids: &mut SegmentIds, chunk: Chunk) -> Result<(), Error> {
        let index = self.recording;
        // The chunk may change the processes, so drop their cached table.
        profile.processes.take();
        let recording = &mut profile.recordings[index];
        match chunk {
            Chunk::Run(run) => {
                recording.segments += 1;
                recording.origin.get_or_insert(run.start);
                recording.run.get_or_insert(run);
            }
            Chunk::Events(table) => add_events(profile, index, ids, table)?,
            Chunk::Tasks(table) => {
                recording.origin = recording.origin.or(table.rows.first().map(|task| task.start));
                skip_to(&mut ids.tasks, table.first, UNKNOWN_THREAD)?;
                ids.tasks.extend(table.rows.into_iter().map(|task| profile.add_thread(index, task)));
            }
            Chunk::TaskChanges(changes) => {
                for change in &changes {
                    if let Some(&thread) = ids.tasks.get(change.task.0 as usize)
                        && thread != UNKNOWN_THREAD
                    {
                        profile.change_thread(thread, change);
                    }
                }
            }
            Chunk::Modules(table) => {
                skip_to(&mut ids.modules, table.first, UNKNOWN_BINARY)?;
                let rows = table.rows.into_iter().zip(table.first..);
                ids.modules.extend(
                    rows.map(|(module, id)| profile.add_binary(index, module, (ids.id, ModuleId(id)))),
                );
            }
            Chunk::Frames(table) => {
                skip_to(&mut ids.frames, table.first, UNKNOWN_FRAME)?;
                for frame in table.rows {
                    let row = match ids.module(frame.module) {
                        UNKNOWN_BINARY => UNKNOWN_FRAME,
                        binary => (profile.address_id(binary, frame.lookup_offset()), frame.method),
                    };
                    ids.frames.push(row);
                }
            }
            Chunk::Stacks(table) => profile.add_stacks(ids, table)?,
            Chunk::Losses(losses) => {
                let event = |loss: &Loss| ids.events.get(loss.event?.0 as usize).copied();
                recording.losses.extend(losses.iter().map(|loss| Loss { event: event(loss), ..*loss }));
            }
            Chunk::Image(image) => {
                profile.binaries[ids.module(image.module).0 as usize].image = Some(image.bytes.into())
            }
            Chunk::Names(names) if ids.module(names.module) != UNKNOWN_BINARY => {
                profile.add_names(ids.module(names.module), &names)
            }
            Chunk::Code(code) => profile.binaries[ids.module(code.module).0 as usize].code.push(code),
            Chunk::Excerpt(excerpt) => profile.excerpts.push(excerpt),
            Chunk::Totals(totals) => recording.totals = Some(totals),
            Chunk::CounterTimes(times) => {
                let renumbered = |time: &CounterTime| {
                    Some(CounterTime { event: *ids.events.get(time.event.0 as usize)?, ..*time })
                };
                recording.counter_times =
                    times.iter().take(ids.events.len()).filter_map(renumbered).collect();
            }
            Chunk::SampledTotals(sums) => recording.sampled_totals = sums,
            Chunk::Markers(markers) => recording.markers.extend(markers),
            Chunk::Processes(facts) => recording.process_facts.extend(facts),
            Chunk::Heap(update) => recording.heap.add(update),
            Chunk::Remark(remark) => recording.remarks.push(remark),
            Chunk::End => recording.is_finished = true,
            Chunk::Names(_) | Chunk::Samples(_) => {}
        }
        Ok(())
    }

    fn add_samples(
        &mut self,
        profile: &mut Profile,
        segment: usize,
        ids: &mut SegmentIds,
        packed: Packed,
    ) -> Result<(), Error> {
        let recording = &mut profile.recordings[self.recording];
        if recording.damaged_bytes > 0
            && let Chunk::Samples(samples) = self.decoder.decode(&packed)?
        {
            recording.origin = recording.origin.or(samples.iter().map(|sample| sample.time).min());
            // The chunk that defined the events may be the damaged one. All segments have the same events, so another
            // segment's list will do.
            for missing in
                ids.events.len()..=samples.iter().map(|sample| sample.event.0 as usize).max().unwrap_or(0)
            {
                let id = match profile.recordings[self.recording].events.get(missing) {
                    Some((_, id)) => *id,
                    None => profile.add_event(self.recording, unknown_event(missing))?,
                };
                ids.events.push(id);
            }
        }
        let recording = &mut profile.recordings[self.recording];
        recording.origin.get_or_insert(Timestamp(0));
        let stored = match recording.file {
            Some(_) => Stored::InFile { position: packed.position, size: packed.size_in_file() },
            None => Stored::Held(packed),
        };
        profile.blocks.push(Block { segment, stored, replaced_stacks: Vec::new() });
        Ok(())
    }
}

fn unknown_event(index: usize) -> Event {
    Event::new(format!("[damaged event {}]", index + 1), EventKind::Other, Rate::Measured)
}

/// Each segment repeats the recording's events, and an event that an earlier segment defined keeps its id.
fn add_events(
    profile: &mut Profile,
    recording: usize,
    ids: &mut SegmentIds,
    table: Table<Event>,
) -> Result<(), Error> {
    if table.first as usize != ids.events.len() {
        return Err(Error::Malformed(
            "its events are out of order; was it joined from several recordings?".into(),
        ));
    }
    for event in table.rows {
        let id = match profile.recordings[recording].events.get(ids.events.len()) {
            Some((known, id)) if *known == event => *id,
            _ => profile.add_event(recording, event)?,
        };
        ids.events.push(id);
    }
    Ok(())
}
