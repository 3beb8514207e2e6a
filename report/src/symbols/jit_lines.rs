//! The line tables of a jitdump, with V8's two faults undone.
//!
//! V8 adds the size of an ELF header to each address, to suit `perf inject`. And the V8 of Node.js 20 writes a
//! script's name after freeing it, so the allocator's own data stands in for the start of that name.

use std::sync::Arc;

use foldhash::HashMap;

use super::jit::{c_string, field};
use crate::v8;

/// What V8 puts in the unused field of the dump's header.
const V8_MARK: u64 = 0xdead_beef;
const ELF_HEADER_BYTES: u64 = 64;
/// How many bytes glibc overwrites at the start of a block that is freed.
const FREED_BYTES: usize = 16;
/// An address, a line and a column.
const ENTRY_BYTES: usize = 16;
/// In place of a name, this stands for the file of the entry before.
const SAME_FILE: &[u8] = &[0xff];
const LONGEST_PATH: usize = 1024;

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub address: u64,
    pub line: u32,
    /// `None` if its name is beyond repair.
    pub file: Option<Arc<str>>,
}

struct FileName {
    file: Option<Arc<str>>,
    /// What it takes in the table, without the NUL.
    bytes: usize,
}

pub struct LineReader {
    is_v8: bool,
    /// The scripts that code has been loaded from, by the part of the name that freeing leaves.
    /// `None` where several end alike.
    scripts: HashMap<Vec<u8>, Option<Arc<str>>>,
}

impl LineReader {
    pub fn new(header: &[u8]) -> Self {
        Self { is_v8: field::<4>(header, 16) == Some(V8_MARK), scripts: HashMap::default() }
    }

    /// Returns the script that V8 names in a piece of code's name, and remembers it for later tables.
    pub fn note_script(&mut self, code_name: &[u8]) -> Option<Arc<str>> {
        const MOST_SCRIPTS: usize = 50_000;
        let (_, script) = v8::parts(str::from_utf8(code_name).ok()?)?;
        if !self.is_v8 || script.len() > LONGEST_PATH {
            return None;
        }
        let script = Arc::<str>::from(script);
        if script.len() > FREED_BYTES && self.scripts.len() < MOST_SCRIPTS {
            let end = script.as_bytes()[FREED_BYTES..].to_vec();
            let known = self.scripts.entry(end).or_insert(Some(script.clone()));
            if known.as_ref() != Some(&script) {
                *known = None;
            }
        }
        Some(script)
    }

    /// `body` is that of a debug-info record, for code from `own_script`. `None` if it is damaged.
    pub fn table(&self, body: &[u8], own_script: Option<&Arc<str>>) -> Option<Vec<Entry>> {
        const MOST_ENTRIES: u64 = 100_000;
        const PADDING: usize = 8;
        let shift = if self.is_v8 { ELF_HEADER_BYTES } else { 0 };
        let count = field::<8>(body, 8).filter(|count| *count <= MOST_ENTRIES)?;
        let mut rest = body.get(16..)?;
        let mut table = Vec::<Entry>::new();
        for _ in 0..count {
            let (address, line) = (field::<8>(rest, 0)?.checked_sub(shift)?, field::<4>(rest, 8)? as u32);
            rest = rest.get(ENTRY_BYTES..)?;
            let name = match table.last() {
                Some(last) if c_string(rest) == SAME_FILE => FileName { file: last.file.clone(), bytes: 1 },
                _ if self.is_v8 => self.repaired_name(rest, own_script, address)?,
                _ => intact_name(rest)?,
            };
            rest = rest.get(name.bytes + 1..)?;
            table.push(Entry { address, line, file: name.file });
        }
        (rest.len() <= PADDING).then_some(table)
    }

    /// A freed name keeps its length and its end, which tell the script that it was.
    fn repaired_name(&self, bytes: &[u8], own_script: Option<&Arc<str>>, address: u64) -> Option<FileName> {
        const LARGEST_CODE: u64 = 1 << 28;
        // The allocator's data starts with a pointer, whose last byte is 0. So longer text is a real name.
        if let Some(name) = intact_name(bytes)
            && (name.bytes >= size_of::<u64>() || name.file.as_deref().is_some_and(is_built_in))
        {
            return Some(name);
        }
        if let Some(script) = own_script {
            let kept = FREED_BYTES.min(script.len());
            // Nothing is left of a short name, so what follows has to be the next entry, or the table's end.
            let next = field::<8>(bytes, script.len() + 1);
            if bytes.get(kept..).map(c_string) == Some(&script.as_bytes()[kept..])
                && next.is_none_or(|next| next.abs_diff(address) < LARGEST_CODE)
            {
                return Some(FileName { file: Some(script.clone()), bytes: script.len() });
            }
        }
        // The line is of a function that was inlined from another script.
        let end = c_string(bytes.get(FREED_BYTES..)?);
        Some(FileName { file: self.scripts.get(end).cloned().flatten(), bytes: FREED_BYTES + end.len() })
    }
}

/// Such as `node:fs`.
fn is_built_in(script: &str) -> bool {
    script.starts_with("node:")
}

fn intact_name(bytes: &[u8]) -> Option<FileName> {
    let text = str::from_utf8(c_string(bytes)).ok().filter(|text| !text.contains(char::is_control))?;
    Some(FileName { file: Some(text[..text.floor_char_boundary(LONGEST_PATH)].into()), bytes: text.len() })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Entry `n` is for line `n` at address `0x1040 + n`.
    fn body(names: &[&[u8]]) -> Vec<u8> {
        let mut body = [0x1000, names.len() as u64].map(u64::to_le_bytes).concat();
        for (name, n) in names.iter().zip(0u64..) {
            body.extend([&(0x1040 + n).to_le_bytes(), &n.to_le_bytes(), *name, b"\0"].concat());
        }
        body
    }

    fn freed(name: &str) -> Vec<u8> {
        let mut name = name.as_bytes().to_vec();
        for (byte, junk) in name.iter_mut().zip(b"2L\0\0\0\0\0\0\xa8I\x9f1\0\xa5\t\x8a") {
            *byte = *junk;
        }
        name
    }

    fn v8_reader() -> LineReader {
        LineReader::new(&[0, 0, V8_MARK].map(u64::to_le_bytes).concat())
    }

    #[test]
    fn only_v8s_addresses_are_shifted() {
        let first = |reader: LineReader| reader.table(&body(&[b"/app/a.js"]), None).unwrap().remove(0);
        assert_eq!(first(v8_reader()), Entry { address: 0x1000, line: 0, file: Some("/app/a.js".into()) });
        assert_eq!(first(LineReader::new(&[0; 40])).address, 0x1040);
    }

    #[test]
    fn freed_names_are_restored_from_the_names_of_code() {
        for own in ["/a.js", "/srv/application/main.js"] {
            let mut reader = v8_reader();
            reader.note_script(b"JS:^add /srv/application/lib/sum.js:1:2");
            let script = reader.note_script(format!("JS:*run {own}:3:4").as_bytes());
            let [inlined, unknown] = ["/srv/application/lib/sum.js", "/srv/application/never.js"].map(freed);
            let names = [&freed(own)[..], SAME_FILE, &inlined, b"node:fs", &unknown];
            let table = reader.table(&body(&names), script.as_ref()).unwrap();
            let files: Vec<_> = table.iter().map(|entry| entry.file.as_deref()).collect();
            assert_eq!(
                files,
                [Some(own), Some(own), Some("/srv/application/lib/sum.js"), Some("node:fs"), None]
            );
        }
    }

    #[test]
    fn another_runtimes_table_with_junk_for_a_file_is_dropped() {
        let table = |name: &[u8]| LineReader::new(&[0; 40]).table(&body(&[name]), None);
        assert_eq!([table(b"\x7f\x01\xc8"), table(b"2L\0\0and more junk")], [None, None]);
    }
}
