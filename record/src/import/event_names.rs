//! The names that a file gives to kinds of events. They serve where it has no name for the attr itself.

use foldhash::HashMap;
use perf_event_open_sys::bindings as abi;

use super::header::text;
use crate::kernel::Bytes;

/// A kernel has a few thousand tracepoints.
const MOST_NAMES: usize = 20_000;

/// By the `type` and `config` of an attr.
#[derive(Default)]
pub struct EventNames(HashMap<(u32, u64), String>);

/// A part of the tracing data that starts with its size.
fn sized<'a>(bytes: &mut Bytes<'a>) -> Option<&'a [u8]> {
    let size = bytes.u64()?;
    bytes.take(size)
}

impl EventNames {
    pub fn get(&self, kind: u32, config: u64) -> Option<&str> {
        self.0.get(&(kind, config)).map(String::as_str)
    }

    fn add(&mut self, kind: u32, config: u64, name: &str) {
        if self.0.len() < MOST_NAMES && !name.is_empty() {
            self.0.insert((kind, config), name.into());
        }
    }

    /// Reads perf's tracing data, which has a copy of each recorded tracepoint's `format` file. The layout is that of
    /// `tools/perf/util/trace-event-info.c`. Stops where the data is damaged.
    pub fn add_tracing_data(&mut self, mut bytes: Bytes) -> Option<()> {
        bytes.0 = bytes.0.strip_prefix(b"\x17\x08\x44tracing")?;
        let _version = bytes.take_c_string()?;
        let _byte_order_and_sizes = bytes.take(6)?;
        for _heading in ["header_page", "header_event"] {
            bytes.take_c_string()?;
            sized(&mut bytes)?;
        }
        self.add_formats("ftrace", &mut bytes)?;
        for _ in 0..bytes.u32()? {
            let system = text(bytes.take_c_string()?);
            self.add_formats(&system, &mut bytes)?;
        }
        Some(())
    }

    fn add_formats(&mut self, system: &str, bytes: &mut Bytes) -> Option<()> {
        for _ in 0..bytes.u32()? {
            let mut lines = sized(bytes)?.split(|byte| *byte == b'\n').map(text);
            let (name, id) = (lines.next()?, lines.next()?);
            let name = format!("{system}:{}", name.strip_prefix("name: ")?);
            self.add(abi::PERF_TYPE_TRACEPOINT, id.strip_prefix("ID: ")?.parse().ok()?, &name);
        }
        Some(())
    }

    /// Reads simpleperf's `event_type_info`, which has a line `name,type,config` for each event.
    pub fn add_simpleperf_list(&mut self, list: &[u8]) {
        for line in list.split(|byte| *byte == b'\n').map(text) {
            if let [config, kind, name] = line.rsplitn(3, ',').collect::<Vec<_>>()[..]
                && let (Ok(kind), Ok(config)) = (kind.parse(), config.parse())
            {
                self.add(kind, config, name);
            }
        }
    }
}
