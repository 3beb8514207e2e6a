//! The uncompressed bytes of each kind of chunk.

use bincode::config::{Config, standard};
use bincode::error::DecodeError;
use bincode::{Decode, Encode};

use crate::columns::Transform::{Delta, Fresh, Plain};
use crate::columns::{ColumnReader, ColumnWriter};
use crate::names::NamesHead;
use crate::{
    AddressName, Chunk, ChunkKind, Error, EventId, Field, Fields, FileOffset, Frame, FrameId, FrameKind,
    HeapUpdate, Location, ModuleId, Names, Sample, SampleFlags, StackId, StackNode, StringId, Symbol, Table,
    TaskId, Timestamp, UnwindMethod, limits, version1,
};

/// Appended to each sized row before it is decoded. A row from an earlier release lacks the fields that were added
/// since, and a zero byte decodes as 0, `None`, `false` or an empty list.
const ABSENT_FIELDS: [u8; 8] = [0; 8];

fn config() -> impl Config {
    standard().with_limit::<{ limits::DECODED_BYTES }>()
}

#[derive(Default)]
pub struct Output {
    pub bytes: Vec<u8>,
    /// The offsets at which the kind of data changes, as between columns. The compressor can start a new block there.
    pub section_ends: Vec<usize>,
}

impl Output {
    /// Appends one value, encoded with bincode.
    pub fn record(&mut self, value: &impl Encode) -> Result<(), Error> {
        bincode::encode_into_std_write(value, &mut self.bytes, config()).map(drop).map_err(Error::malformed)
    }

    /// Each row is prefixed with its length (a "sized row"), so that a later release can add fields to it.
    fn rows(&mut self, rows: &[impl Encode]) -> Result<(), Error> {
        self.record(&rows.len())?;
        let mut encoded = Self::default();
        for row in rows {
            encoded.bytes.clear();
            encoded.record(row)?;
            self.record(&encoded.bytes)?;
        }
        Ok(())
    }

    fn table(&mut self, table: &Table<impl Encode>) -> Result<(), Error> {
        self.record(&table.first)?;
        self.rows(&table.rows)
    }

    pub fn section(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        self.section_ends.push(self.bytes.len());
    }
}

pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn record<T: Decode<()>>(&mut self) -> Result<T, Error> {
        let (value, used) = bincode::decode_from_slice(self.0, config()).map_err(|error| match error {
            DecodeError::LimitExceeded => {
                Error::OverLimit { what: "decoded bytes in a chunk", limit: limits::DECODED_BYTES }
            }
            other => Error::malformed(other),
        })?;
        self.0 = &self.0[used..];
        Ok(value)
    }

    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], Error> {
        self.0.split_off(..count).ok_or_else(|| Error::malformed("a row or a column is cut short"))
    }

    /// `are_sized` says that each row is prefixed with its length. Bytes after such a row's known fields are ignored.
    fn rows<T: Decode<()>>(&mut self, are_sized: bool) -> Result<Vec<T>, Error> {
        if !are_sized {
            return self.record();
        }
        let count: usize = self.record()?;
        Error::check(
            count.saturating_mul(size_of::<T>()),
            limits::DECODED_BYTES,
            "decoded bytes in a chunk",
        )?;
        let mut rows = Vec::new();
        let mut padded = Vec::new();
        for _ in 0..count {
            let length = self.record()?;
            padded.clear();
            padded.extend(self.bytes(length)?);
            padded.extend(ABSENT_FIELDS);
            rows.push(Input(&padded).record()?);
        }
        Ok(rows)
    }

    fn table<T: Decode<()>>(&mut self, has_sized_rows: bool) -> Result<Table<T>, Error> {
        checked(Table { first: self.record()?, rows: self.rows(has_sized_rows)? })
    }
}

pub fn encode(chunk: &Chunk, out: &mut Output) -> Result<(), Error> {
    match chunk {
        Chunk::Run(run) => out.record(run),
        Chunk::Events(table) => out.table(table),
        Chunk::Tasks(table) => out.table(table),
        Chunk::TaskChanges(changes) => out.rows(changes),
        Chunk::Modules(table) => out.table(table),
        Chunk::Frames(table) => encode_frames(table, out),
        Chunk::Stacks(table) => encode_stacks(table, out),
        Chunk::Samples(samples) => encode_samples(samples, out),
        Chunk::Losses(losses) => out.rows(losses),
        Chunk::Image(image) => out.record(image),
        Chunk::Names(names) => encode_names(names, out),
        Chunk::Totals(totals) => out.record(totals),
        Chunk::End => Ok(()),
        Chunk::Remark(remark) => out.record(remark),
        Chunk::CounterTimes(times) => out.rows(times),
        Chunk::SampledTotals(sums) => out.record(sums),
        Chunk::Markers(markers) => out.rows(markers),
        Chunk::Processes(facts) => out.rows(facts),
        Chunk::Heap(update) => update.encode(out),
        Chunk::Code(code) => out.record(code),
        Chunk::Excerpt(excerpt) => out.record(excerpt),
    }
}

/// Bytes after the known fields are ignored: that is where a later release adds its own.
pub fn decode(kind: ChunkKind, has_sized_rows: bool, bytes: &[u8]) -> Result<Chunk, Error> {
    let input = &mut Input(bytes);
    Ok(match kind {
        ChunkKind::Run => Chunk::Run(input.record()?),
        ChunkKind::Events if has_sized_rows => Chunk::Events(input.table(true)?),
        ChunkKind::Events => {
            let Table { first, rows } = input.table::<version1::EventRow>(false)?;
            Chunk::Events(Table { first, rows: rows.into_iter().map(Into::into).collect() })
        }
        ChunkKind::Tasks => Chunk::Tasks(input.table(has_sized_rows)?),
        ChunkKind::TaskChanges => Chunk::TaskChanges(input.rows(has_sized_rows)?),
        ChunkKind::Modules => Chunk::Modules(input.table(has_sized_rows)?),
        ChunkKind::Frames => Chunk::Frames(checked(decode_frames(input)?)?),
        ChunkKind::Stacks => Chunk::Stacks(checked(decode_stacks(input)?)?),
        ChunkKind::Samples => Chunk::Samples(decode_samples(input)?),
        ChunkKind::Losses => Chunk::Losses(input.rows(has_sized_rows)?),
        ChunkKind::Image => Chunk::Image(input.record()?),
        ChunkKind::Names => Chunk::Names(decode_names(input)?),
        ChunkKind::Totals => Chunk::Totals(input.record()?),
        ChunkKind::End => Chunk::End,
        ChunkKind::Remark => Chunk::Remark(input.record()?),
        ChunkKind::CounterTimes => Chunk::CounterTimes(input.rows(has_sized_rows)?),
        ChunkKind::SampledTotals => Chunk::SampledTotals(input.record()?),
        ChunkKind::Markers => Chunk::Markers(input.rows(has_sized_rows)?),
        ChunkKind::Processes => Chunk::Processes(input.rows(has_sized_rows)?),
        ChunkKind::Heap => Chunk::Heap(HeapUpdate::decode(input)?),
        ChunkKind::Code => Chunk::Code(input.record()?),
        ChunkKind::Excerpt => Chunk::Excerpt(input.record()?),
        ChunkKind::Other => return Err(Error::malformed("its kind is unknown")),
    })
}

fn checked<T>(table: Table<T>) -> Result<Table<T>, Error> {
    Error::check(table.first as usize + table.rows.len(), limits::SEGMENT_IDS as usize, "ids in a segment")?;
    Ok(table)
}

fn encode_frames(table: &Table<Frame>, out: &mut Output) -> Result<(), Error> {
    out.record(&table.first)?;
    ColumnWriter::new(&table.rows)
        .column(1, Plain, |frame| frame.module.0.into())
        .column(2, Delta, |frame| frame.offset.0)
        .column(3, Plain, |frame| frame.kind as u64 | (frame.method as u64) << 2)
        .write(out)
}

fn decode_frames(input: &mut Input) -> Result<Table<Frame>, Error> {
    let first = input.record()?;
    let columns = ColumnReader::read(input)?;
    let (module, offset, kind_and_method) = (columns.u32_column(1)?, columns.column(2)?, columns.column(3)?);
    let rows = (0..columns.rows()).map(|row| Frame {
        module: ModuleId(module[row]),
        offset: FileOffset(offset[row]),
        kind: FrameKind::from_code(kind_and_method[row] & 3),
        method: UnwindMethod::from_code(kind_and_method[row] >> 2),
    });
    Ok(Table { first, rows: rows.collect() })
}

fn encode_stacks(table: &Table<StackNode>, out: &mut Output) -> Result<(), Error> {
    out.record(&table.first)?;
    // A parent is stored as its id plus one. Most nodes directly follow their parent, which is stored as zero.
    let mut id = u64::from(table.first);
    let parent = |node: &StackNode| {
        let stored = u64::from(node.parent.0) + 1;
        id += 1;
        if stored + 1 == id { 0 } else { stored }
    };
    ColumnWriter::new(&table.rows)
        .column(1, Plain, parent)
        .column(2, Fresh, |node| node.frame.0.into())
        .write(out)
}

fn decode_stacks(input: &mut Input) -> Result<Table<StackNode>, Error> {
    let first: u32 = input.record()?;
    let columns = ColumnReader::read(input)?;
    let (parent, frame) = (columns.u32_column(1)?, columns.u32_column(2)?);
    let rows = (0..columns.rows()).map(|row| {
        let id = first.saturating_add(row as u32);
        if id < StackId::FIRST_NODE.0 || parent[row] > id {
            return Err(Error::malformed("a stack comes before its parent"));
        }
        let parent = StackId(if parent[row] == 0 { id } else { parent[row] } - 1);
        Ok(StackNode { parent, frame: FrameId(frame[row]) })
    });
    Ok(Table { first, rows: rows.collect::<Result<_, _>>()? })
}

fn encode_samples(samples: &[Sample], out: &mut Output) -> Result<(), Error> {
    // In a simulation nearly every sample has a new stack, so the ids count upward.
    let successive = samples.windows(2).filter(|pair| pair[1].stack.0.wrapping_sub(pair[0].stack.0) == 1);
    let stack_transform = if successive.count() > samples.len() / 2 { Delta } else { Plain };
    let mut columns = ColumnWriter::new(samples)
        .column(1, Plain, |sample| sample.event.0.into())
        .column(2, Delta, |sample| sample.task.0.into())
        .column(3, Plain, |sample| sample.cpu.map_or(0, |cpu| u64::from(cpu) + 1))
        .column(4, Delta, |sample| sample.time.0)
        .column(5, Delta, |sample| sample.period)
        .column(6, stack_transform, |sample| sample.stack.0.into())
        .mostly_zero_column(7, Plain, |sample| sample.flags.0.into());
    // Most samples have no fields. One pass finds that out, instead of one for each field.
    if samples.iter().all(|sample| sample.fields == Fields::default()) {
        return columns.write(out);
    }
    for field in Field::ALL {
        // Neighbouring samples mostly touch neighbouring addresses, and have neighbouring blocks.
        let transform = if matches!(field, Field::DataAddress | Field::Block) { Delta } else { Plain };
        columns = columns
            .mostly_zero_column(field as u8, transform, |sample| sample.fields.get(field).unwrap_or(0));
    }
    columns.write(out)
}

fn decode_samples(input: &mut Input) -> Result<Vec<Sample>, Error> {
    let columns = ColumnReader::read(input)?;
    let (event, task, cpu) = (columns.u32_column(1)?, columns.u32_column(2)?, columns.column(3)?);
    let (time, period, stack) = (columns.column(4)?, columns.column(5)?, columns.u32_column(6)?);
    let flags = columns.u32_column(7)?;
    let rows = (0..columns.rows()).map(|row| Sample {
        event: EventId(event[row]),
        task: TaskId(task[row]),
        cpu: u32::try_from(cpu[row].wrapping_sub(1)).ok(),
        time: Timestamp(time[row]),
        period: period[row],
        stack: StackId(stack[row]),
        flags: SampleFlags(flags[row]),
        fields: Fields::default(),
    });
    let mut samples: Vec<_> = rows.collect();
    for field in Field::ALL {
        for (sample, value) in samples.iter_mut().zip(columns.mostly_zero_column(field as u8)?) {
            sample.fields = sample.fields.with(field, value);
        }
    }
    Ok(samples)
}

fn encode_names(names: &Names, out: &mut Output) -> Result<(), Error> {
    check_names(names)?;
    out.record(&NamesHead {
        module: names.module,
        source: names.source,
        origin: names.origin.clone(),
        problem: names.problem,
        detail: names.detail.clone(),
        strings: names.strings.clone(),
    })?;
    // End the section here, so that the strings are compressed apart from the columns.
    out.section(&[]);
    ColumnWriter::new(&names.addresses)
        .column(1, Delta, |address| address.offset.0)
        .column(2, Delta, |address| address.since.0)
        .column(3, Delta, |address| address.symbol.map_or(0, |symbol| symbol.start.0))
        .column(4, Plain, |address| address.symbol.map_or(0, |symbol| symbol.size))
        .column(5, Plain, |address| address.locations.len() as u64)
        .write(out)?;
    ColumnWriter::new(&names.locations)
        .column(1, Fresh, |location| location.function.0.into())
        .column(2, Plain, |location| location.file.map_or(0, |file| u64::from(file.0) + 1))
        .column(3, Plain, |location| location.line.into())
        .write(out)
}

fn decode_names(input: &mut Input) -> Result<Names, Error> {
    let NamesHead { module, source, origin, problem, detail, strings } = input.record()?;

    let columns = ColumnReader::read(input)?;
    let (offset, since, start) = (columns.column(1)?, columns.column(2)?, columns.column(3)?);
    let (size, depth) = (columns.column(4)?, columns.u32_column(5)?);
    let mut end = 0u32;
    let addresses = (0..columns.rows()).map(|row| {
        let locations = end..end.saturating_add(depth[row]);
        end = locations.end;
        let symbol = (size[row] != 0).then_some(Symbol { start: FileOffset(start[row]), size: size[row] });
        AddressName { offset: FileOffset(offset[row]), since: Timestamp(since[row]), symbol, locations }
    });
    let addresses = addresses.collect();

    let columns = ColumnReader::read(input)?;
    let (function, file, line) = (columns.u32_column(1)?, columns.u32_column(2)?, columns.u32_column(3)?);
    let locations = (0..columns.rows()).map(|row| Location {
        function: StringId(function[row]),
        file: file[row].checked_sub(1).map(StringId),
        line: line[row],
    });

    let names =
        Names { module, source, origin, problem, detail, strings, addresses, locations: locations.collect() };
    check_names(&names)?;
    Ok(names)
}

fn check_names(names: &Names) -> Result<(), Error> {
    for string in &names.strings {
        Error::check(string.len(), limits::NAME_BYTES, "bytes in a name")?;
    }
    let mut end = 0;
    for address in &names.addresses {
        Error::check(address.locations.len(), limits::INLINE_DEPTH, "functions inlined at one address")?;
        if std::mem::replace(&mut end, address.locations.end) != address.locations.start {
            return Err(Error::malformed("inline chains are out of order"));
        }
    }
    let mut used =
        names.locations.iter().flat_map(|location| [Some(location.function), location.file]).flatten();
    if end as usize != names.locations.len() || used.any(|id| id.0 as usize >= names.strings.len()) {
        return Err(Error::malformed("a name refers to something that is not there"));
    }
    Ok(())
}
