//! What a perf.data says of its events and its machine.

use foldhash::HashMap;
use precord_format::BuildId;

use super::event_names::EventNames;
use crate::kernel::{Bytes, Layout, Parser, SourceId};

const MAX_EVENTS: usize = 4096;
const MOST_LATER_IDS: usize = 1 << 20;
// The numbers of perf's `HEADER_*` features.
const TRACING_DATA: u64 = 1;
const BUILD_IDS: u64 = 2;
const HOSTNAME: u64 = 3;
const OS_RELEASE: u64 = 4;
const VERSION: u64 = 5;
const ARCH: u64 = 6;
const CPU_COUNT: u64 = 7;
const CPU_MODEL: u64 = 8;
const COMMAND_LINE: u64 = 11;
const EVENT_NAMES: u64 = 12;
const DIRECTORY: u64 = 24;
const CLOCK_DATA: u64 = 29;
const SIMPLEPERF_META_INFO: u64 = 129;

/// What is used of one `perf_event_attr`.
pub struct Attr {
    /// The attr's `type`.
    pub kind: u32,
    pub config: u64,
    /// The bit fields, from `disabled` on.
    pub flags: u64,
    pub stack_bytes: u32,
    pub layout: Layout,
    /// The kernel's ids of the events that were opened with this attr.
    pub ids: Vec<u64>,
    pub name: Option<String>,
}

#[derive(Default)]
pub struct Header {
    pub attrs: Vec<Attr>,
    pub parser: Parser,
    pub event_names: EventNames,
    pub build_ids: HashMap<Vec<u8>, BuildId>,
    pub host: String,
    pub kernel: String,
    /// The program that wrote the file, and its version.
    pub writer: Option<String>,
    pub arch: String,
    pub cpus: u32,
    pub cpu_model: Option<String>,
    pub command: Vec<Vec<u8>>,
    /// One moment, as (nanoseconds since 1970, the recording's clock).
    pub clock: Option<(u64, u64)>,
    /// The file is part of a directory that `perf record --threads` wrote.
    pub is_directory: bool,
    /// How many ids `add_simpleperf_ids` has read.
    later_ids: usize,
}

fn string<'a>(bytes: &mut Bytes<'a>) -> Option<&'a [u8]> {
    let size = bytes.u32()?;
    Some(Bytes(bytes.take(size.into())?).c_string())
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(1024)]).into_owned()
}

impl Header {
    /// Adds a `struct perf_event_attr`, given as bytes. An older perf wrote a shorter struct, whose missing fields
    /// count as zero. The shortest has 64 bytes.
    pub fn add_attr(&mut self, bytes: &[u8], ids: &[u8]) -> Option<()> {
        const EXCLUDE_KERNEL: u64 = 1 << 5;
        const PRECISION: u64 = 3 << 15;
        const SAMPLE_ID_ALL: u64 = 1 << 18;
        // `word` takes a byte offset in the struct: `type` is at 0, and the bit fields are at 40.
        let word = |at: usize| Bytes(bytes.get(at..).unwrap_or_default()).u64().unwrap_or(0);
        let layout = Layout {
            sample_type: word(24),
            read_format: word(32),
            branch_sample_type: word(72),
            user_registers: word(80),
            sample_id_all: word(40) & SAMPLE_ID_ALL != 0,
            period: word(16),
            is_precise: Layout::has_skid(word(0) as u32) && word(40) & PRECISION != 0,
            excludes_kernel: Layout::has_skid(word(0) as u32) && word(40) & EXCLUDE_KERNEL != 0,
            stands_for: None,
        };
        let ids = Bytes(ids)
            .words(ids.len() as u64 / 8)
            .filter(|_| bytes.len() >= 64 && self.attrs.len() < MAX_EVENTS)?;
        let source = self.parser.add_source(layout);
        for id in &ids {
            self.parser.add_id(*id, source);
        }
        self.attrs.push(Attr {
            kind: word(0) as u32,
            config: word(8),
            flags: word(40),
            stack_bytes: word(88) as u32,
            layout,
            ids,
            name: None,
        });
        Some(())
    }

    pub fn is_simpleperfs(&self) -> bool {
        self.writer.as_ref().is_some_and(|writer| writer.starts_with("simpleperf"))
    }

    pub fn uses_feature(feature: u64) -> bool {
        matches!(
            feature,
            TRACING_DATA
                ..=CPU_MODEL | COMMAND_LINE | EVENT_NAMES | DIRECTORY | CLOCK_DATA | SIMPLEPERF_META_INFO
        )
    }

    /// A feature is perf's word for a section that describes the recording. A damaged one is left out.
    pub fn add_feature(&mut self, feature: u64, mut bytes: Bytes) {
        let one_string = string(&mut { bytes }).map(text).unwrap_or_default();
        match feature {
            TRACING_DATA => self.event_names.add_tracing_data(bytes).unwrap_or(()),
            SIMPLEPERF_META_INFO => self.add_simpleperf_meta_info(bytes),
            BUILD_IDS => self.add_build_ids(bytes),
            HOSTNAME => self.host = one_string,
            OS_RELEASE => self.kernel = one_string,
            VERSION => self.writer = Some(format!("perf {one_string}")),
            ARCH => self.arch = one_string,
            CPU_COUNT => self.cpus = bytes.u32().unwrap_or(0),
            CPU_MODEL => self.cpu_model = Some(one_string),
            COMMAND_LINE => {
                let words = bytes.u32().unwrap_or(0).min(1000);
                self.command = (0..words)
                    .map_while(|_| Some(string(&mut bytes)?.iter().copied().take(4096).collect()))
                    .collect();
            }
            EVENT_NAMES => self.add_names(bytes).unwrap_or(()),
            DIRECTORY => self.is_directory = true,
            // The three 64-bit words are: a version and the clock's id; the wall time; the recording clock's time.
            CLOCK_DATA => self.clock = bytes.words(3).map(|words| (words[1], words[2])),
            _ => {}
        }
    }

    fn add_simpleperf_meta_info(&mut self, mut bytes: Bytes) {
        while let Some((key, value)) = bytes.take_c_string().zip(bytes.take_c_string()) {
            match key {
                b"event_type_info" => self.event_names.add_simpleperf_list(value),
                b"simpleperf_version" => self.writer = Some(format!("simpleperf {}", text(value))),
                _ => {}
            }
        }
    }

    /// Reads simpleperf's list of the events that it opened after it had written the header.
    pub fn add_simpleperf_ids(&mut self, mut bytes: Bytes) -> Option<()> {
        for _ in 0..bytes.u64()? {
            let (attr, id) = (usize::try_from(bytes.u64()?).ok()?, bytes.u64()?);
            self.later_ids += 1;
            self.attrs.get_mut(attr).filter(|_| self.later_ids <= MOST_LATER_IDS)?.ids.push(id);
            self.parser.add_id(id, SourceId(attr));
        }
        Some(())
    }

    fn add_names(&mut self, mut bytes: Bytes) -> Option<()> {
        let (count, attr_size) = (bytes.u32()?, bytes.u32()?);
        for index in 0..count as usize {
            bytes.take(attr_size.into())?;
            let (ids, name) = (bytes.u32()?, string(&mut bytes)?);
            let by_id = bytes.words(ids.into())?.first().and_then(|id| self.parser.source_of(*id));
            self.attrs.get_mut(by_id.map_or(index, |source| source.0))?.name = Some(text(name));
        }
        Some(())
    }

    pub fn update_event(&mut self, mut bytes: Bytes) {
        const NAME: u64 = 2;
        if let (Some(NAME), Some(source)) =
            (bytes.u64(), bytes.u64().and_then(|id| self.parser.source_of(id)))
        {
            self.attrs[source.0].name = Some(text(bytes.c_string()));
        }
    }

    pub fn add_build_ids(&mut self, mut bytes: Bytes) {
        const MISC_BUILD_ID_SIZE: u16 = 1 << 15;
        let mut next = || {
            let (_kind, misc, size) = (bytes.u32()?, bytes.u16()?, bytes.u16()?);
            let mut entry = Bytes(bytes.take(u64::from(size).checked_sub(8)?)?);
            let (_pid, id) = (entry.u32()?, entry.take(24)?);
            // The id's field has 20 bytes for the id, then a byte for its length.
            let size = if misc & MISC_BUILD_ID_SIZE != 0 { id[20].min(20) } else { 20 };
            Some((entry.c_string().to_vec(), BuildId(id[..size.into()].to_vec())))
        };
        self.build_ids
            .extend(std::iter::from_fn(&mut next).filter(|(_, id)| id.0.iter().any(|byte| *byte != 0)));
    }
}
