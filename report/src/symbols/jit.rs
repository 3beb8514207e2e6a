//! Names for generated code, from a perf map or a jitdump.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use precord_elf::{FileReader, JitCode, JitFiles, NameRequest};
use precord_format::{FileOffset, NameProblem, NameSource, Names, Symbol, Timestamp, limits};

use super::demangle::truncate_for_recording;
use super::embed::{Embedder, Link};
use super::jit_lines::LineReader;

/// The limit on the earlier spans that are kept for one address. The oldest are dropped first.
const MAX_SPANS: usize = 1000;

/// The code that was at an address from some time on.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub since: Timestamp,
    pub symbol: Symbol,
    pub name: String,
    pub line: Option<(String, u32)>,
}

/// For each requested address, the pieces of code that occupied it over time. Nothing else is kept, however large the
/// files are.
pub struct History<'a> {
    /// The requested addresses, sorted.
    offsets: &'a [FileOffset],
    /// One list for each of `offsets`, sorted by time.
    pub spans: Vec<Vec<Span>>,
}

impl<'a> History<'a> {
    pub fn new(offsets: &'a [FileOffset]) -> Self {
        Self { offsets, spans: vec![Vec::new(); offsets.len()] }
    }

    fn wants(&self, start: u64, size: u64) -> bool {
        let first = self.offsets.partition_point(|offset| offset.0 < start);
        self.offsets.get(first).is_some_and(|offset| offset.0 - start < size)
    }

    fn add(
        &mut self,
        since: Timestamp,
        start: u64,
        size: u64,
        name: &[u8],
        line_at: impl Fn(u64) -> Option<(String, u32)>,
    ) {
        let first = self.offsets.partition_point(|offset| offset.0 < start);
        for (offset, spans) in self.offsets[first..]
            .iter()
            .zip(&mut self.spans[first..])
            .take_while(|(offset, _)| offset.0 - start < size)
        {
            let (name, line) =
                (truncate_for_recording(&String::from_utf8_lossy(name)), line_at(offset.0 - start));
            if spans.last().is_some_and(|last| last.name == name && last.line == line) {
                continue;
            }
            // If two pieces of code have the same time, the one that was written later replaces the other.
            spans.truncate(spans.partition_point(|span| span.since < since));
            spans.drain(..spans.len().saturating_sub(MAX_SPANS));
            spans.push(Span { since, symbol: Symbol { start: FileOffset(start), size }, name, line });
        }
    }

    /// Reads a perf map: lines of `START SIZE name`, with hexadecimal numbers. The lines have no timestamps, so
    /// `lengths` gives the file's size in bytes at various times during the recording. A line applies from the last of
    /// those times at which it had not been written yet.
    pub fn read_map(&mut self, mut map: impl BufRead, lengths: &[(Timestamp, u64)]) {
        let (mut line, mut position) = (Vec::new(), 0);
        while let Ok(size @ 1..) =
            map.by_ref().take(2 * limits::NAME_BYTES as u64).read_until(b'\n', &mut line)
        {
            let rest = if line.ends_with(b"\n") { 0 } else { map.skip_until(b'\n').unwrap_or(0) };
            let since = lengths[..lengths.partition_point(|(_, length)| *length <= position)]
                .last()
                .map_or(Timestamp(0), |(time, _)| *time);
            let mut text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            let mut hex = || {
                let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
                text = rest.trim_ascii_start();
                u64::from_str_radix(str::from_utf8(word).ok()?.trim_start_matches("0x"), 16).ok()
            };
            if let (Some(start), Some(size)) = (hex(), hex()) {
                self.add(since, start, size, text, |_| None);
            }
            position += (size + rest) as u64;
            line.clear();
        }
    }

    /// Reads a jitdump, as specified in Linux's `tools/perf/Documentation/jitdump-specification.txt`. Stops at the end
    /// of the file or at the first incomplete record. The result is always `None`; its type only allows `?`.
    pub fn read_dump(&mut self, mut dump: impl Read) -> Option<()> {
        const MAGIC: u32 = 0x4a69_5444;
        /// Set if the dump's timestamps come from the CPU's counter, such as the TSC. Those cannot be compared with the
        /// recording's times.
        const ARCH_TIMESTAMP_FLAG: u64 = 1;
        const CODE_LOAD: u64 = 0;
        const CODE_MOVE: u64 = 1;
        const DEBUG_INFO: u64 = 2;
        const MAX_RECORD_BYTES: u64 = 16 << 20;
        let mut take = |keep: u64, skip: u64| {
            let mut bytes = Vec::new();
            let kept = dump.by_ref().take(keep).read_to_end(&mut bytes).ok()? as u64;
            (kept == keep && std::io::copy(&mut dump.by_ref().take(skip), &mut std::io::sink()).ok()? == skip)
                .then_some(bytes)
        };
        // The file header is 40 bytes: the magic number is at 0, the header's size at 8, and the flags at 32.
        let header = take(40, 0).filter(|header| field::<4>(header, 0) == Some(MAGIC.into()))?;
        take(0, field::<4>(&header, 8)?.checked_sub(40)?)?;
        let uses_recording_clock = field::<8>(&header, 32)? & ARCH_TIMESTAMP_FLAG == 0;

        // A debug-info record comes just before the code-load record that it describes, and is held in `lines` until
        // then. A code-move record identifies code only by index, so `names` maps each index to a name.
        let (mut line_reader, mut lines) = (LineReader::new(&header), Vec::new());
        let mut names = foldhash::HashMap::default();
        loop {
            // Each record starts with 16 bytes: its kind at 0, its total size at 4, and its timestamp at 8.
            let prefix = take(16, 0)?;
            let (kind, size) = (field::<4>(&prefix, 0)?, field::<4>(&prefix, 4)?.checked_sub(16)?);
            let since = Timestamp(field::<8>(&prefix, 8).filter(|_| uses_recording_clock).unwrap_or(0));
            let kept =
                size.min(if kind == DEBUG_INFO { MAX_RECORD_BYTES } else { 40 + limits::NAME_BYTES as u64 });
            let body = take(kept, size - kept)?;
            match kind {
                // The body has the code's address at 16, its size at 24, its index at 32, and its name from 40.
                CODE_LOAD => {
                    let (start, size, name) =
                        (field::<8>(&body, 16)?, field::<8>(&body, 24)?, c_string(body.get(40..)?));
                    let script = line_reader.note_script(name);
                    let has_lines = field::<8>(&lines, 0) == Some(start) && self.wants(start, size);
                    let table = if has_lines { line_reader.table(&lines, script.as_ref()) } else { None };
                    let line_at = |offset: u64| {
                        let address = start.wrapping_add(offset);
                        let entry = table.as_ref()?.iter().rfind(|entry| entry.address <= address)?;
                        Some((entry.file.as_deref()?.into(), entry.line))
                    };
                    self.add(since, start, size, name, line_at);
                    let index = field::<8>(&body, 32)?;
                    names.insert(index, name.to_vec());
                    lines.clear();
                }
                // The body has the code's new address at 24, its size at 32, and its index at 40.
                CODE_MOVE => {
                    let index = field::<8>(&body, 40)?;
                    if let Some(name) = names.get(&index) {
                        let (start, size) = (field::<8>(&body, 24)?, field::<8>(&body, 32)?);
                        self.add(since, start, size, name, |_| None);
                    }
                }
                DEBUG_INFO => lines = body,
                _ => {}
            }
        }
    }
}

/// Reads the little-endian number of `BYTES` bytes at byte offset `at`.
pub(super) fn field<const BYTES: usize>(bytes: &[u8], at: usize) -> Option<u64> {
    Some(bytes.get(at..at + BYTES)?.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

pub(super) fn c_string(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}

/// For each address, the code that the files list there over time. The jitdump is preferred, because it has times.
fn spans_in(files: &JitFiles, addresses: &[FileOffset]) -> Vec<Vec<Span>> {
    // Several processes' requests can read one file at once, so they must not share its position.
    let from_start = |file: &Arc<File>| BufReader::with_capacity(1 << 16, FileReader::new(file.clone()));
    let (mut by_dump, mut by_map) = (History::new(addresses), History::new(addresses));
    if let Some(dump) = files.dump.as_ref().map(from_start) {
        by_dump.read_dump(dump);
    }
    if let Some(map) = files.map.as_ref().map(from_start) {
        by_map.read_map(map, &files.map_lengths);
    }
    let both = by_dump.spans.into_iter().zip(by_map.spans);
    both.map(|(by_dump, by_map)| if by_dump.is_empty() { by_map } else { by_dump }).collect()
}

/// Like `spans_in`, with the code that the process has inherited before its own.
fn spans_with_inherited(code: &JitCode, addresses: &[FileOffset]) -> Vec<Vec<Span>> {
    let mut all = spans_in(&code.files, addresses);
    for ancestor in &code.inherited {
        for (spans, mut inherited) in all.iter_mut().zip(spans_in(&ancestor.files, addresses)) {
            let until = spans.first().map_or(ancestor.until, |own| own.since.min(ancestor.until));
            // Code may be listed only after the fork, as when the map is written at exit.
            let fewest = usize::from(spans.is_empty());
            inherited.truncate(inherited.partition_point(|span| span.since < until).max(fewest));
            spans.splice(..0, inherited);
        }
    }
    all
}

pub fn name(request: &NameRequest, code: &JitCode) -> Vec<Names> {
    // The runtime's files have addresses, which for a mapped file differ from its offsets.
    let base = request.module.base;
    let to_offset = |address: u64| FileOffset(address.wrapping_sub(base));
    let mut addresses: Vec<_> =
        request.offsets.iter().map(|offset| FileOffset(offset.0.wrapping_add(base))).collect();
    addresses.sort_unstable();

    let mut embedder = Embedder::new(request.id);
    for (FileOffset(address), spans) in addresses.iter().zip(spans_with_inherited(code, &addresses)) {
        if spans.is_empty() {
            // Where its functions start is not known, so all unnamed code of a region counts as one.
            let region = code.regions.get(code.regions.partition_point(|region| region.end <= *address));
            let symbol = region
                .map(|region| Symbol { start: to_offset(region.start), size: region.end - region.start });
            embedder.add(to_offset(*address), symbol, &[]);
        }
        for (index, span) in spans.iter().enumerate() {
            // Nothing can have run at an address before its first code, so the first name applies from time 0.
            let since = if index == 0 { Timestamp(0) } else { span.since };
            let (file, line) = span.line.as_ref().map_or((None, 0), |(file, line)| (Some(&file[..]), *line));
            let symbol = Symbol { start: to_offset(span.symbol.start.0), ..span.symbol };
            embedder.add_since(
                to_offset(*address),
                since,
                Some(symbol),
                &[Link { function: &span.name, file, line }],
            );
        }
    }
    let all_files = code.inherited.iter().map(|ancestor| &ancestor.files).chain([&code.files]);
    let source = all_files.map(source_of).max().unwrap_or(NameSource::Nothing);
    let is_unlisted = source != NameSource::Nothing && code.problem == NameProblem::NoJitMap;
    embedder.finish(source, "", if is_unlisted { NameProblem::Stripped } else { code.problem }, "")
}

fn source_of(files: &JitFiles) -> NameSource {
    match (&files.dump, &files.map) {
        (Some(_), _) => NameSource::JitDump,
        (None, Some(_)) => NameSource::PerfMap,
        (None, None) => NameSource::Nothing,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WANTED: [FileOffset; 3] = [FileOffset(0x1010), FileOffset(0x1020), FileOffset(0x2008)];

    fn spans(history: &History) -> Vec<Vec<(u64, String)>> {
        history
            .spans
            .iter()
            .map(|spans| spans.iter().map(|span| (span.since.0, span.name.clone())).collect())
            .collect()
    }

    #[test]
    fn a_map_reads_the_same_however_it_was_saved() {
        for map in [
            "1000 20 a b\n2000 10 c\n",
            "\u{feff}0x1000  0x20\ta b\r\n\r\nnonsense\r\n2000 10 c",
            "1000 20 old\n1000 20 a b\n2000 10 c\n3000",
        ] {
            let mut history = History::new(&WANTED);
            history.read_map(map.as_bytes(), &[]);
            assert_eq!(spans(&history), [vec![(0, "a b".into())], vec![], vec![(0, "c".into())]], "{map:?}");
        }
    }

    #[test]
    fn lines_that_were_added_to_a_map_later_hold_from_then() {
        let mut history = History::new(&WANTED[..1]);
        history.read_map(&b"1000 20 old\n1008 10 new\n"[..], &[(Timestamp(77), 12)]);
        assert_eq!(spans(&history), [[(0, "old".into()), (77, "new".into())]]);
    }

    #[test]
    fn a_dump_follows_code_that_moves_and_is_replaced() {
        let record = |kind: u64, time: u64, words: &[u64], rest: &[u8]| {
            let size = (16 + 8 * words.len() + rest.len()) as u64;
            [kind | size << 32, time]
                .iter()
                .chain(words)
                .flat_map(|word| word.to_le_bytes())
                .chain(rest.iter().copied())
                .collect::<Vec<_>>()
        };
        let dump = [
            [0x1_4a69_5444, 40, 0, 0, 0].map(u64::to_le_bytes).concat(),
            record(2, 9, &[0x1000, 1, 0x1008, 42], b"a.js\0"),
            record(0, 10, &[0, 0, 0x1000, 0x18, 1], b"first\0code"),
            record(1, 20, &[0, 0, 0x1000, 0x2000, 0x18, 1], b""),
            record(0, 30, &[0, 0, 0x1010, 0x18, 2], b"second\0"),
            record(0, 40, &[0, 0, 0x1010, 0x18, 3], b"cut\0")[..30].to_vec(),
        ];
        let mut history = History::new(&WANTED);
        history.read_dump(&dump.concat()[..]);
        assert_eq!(
            spans(&history),
            [
                vec![(10, "first".into()), (30, "second".into())],
                vec![(30, "second".into())],
                vec![(20, "first".into())]
            ]
        );
        assert_eq!(history.spans[0][0].line, Some(("a.js".into(), 42)));
    }
}
