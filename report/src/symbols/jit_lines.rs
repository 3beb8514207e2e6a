//! Parses the line tables of a jitdump, and works around two quirks of V8.
//!
//! V8 adds the size of an ELF header to each address, to suit `perf inject`. Also, the V8 of Node.js 20 has a
//! use-after-free: it writes a script's name to the dump after freeing the string. By then the allocator's metadata has
//! overwritten the start of the name.

use std::sync::Arc;

use foldhash::HashMap;

use super::jit::{c_string, field};
use crate::v8;

/// What V8 puts in the unused field of the dump's header.
const V8_HEADER_MAGIC: u64 = 0xdead_beef;
const ELF_HEADER_BYTES: u64 = 64;
/// How many bytes glibc overwrites at the start of a block that is freed.
const BYTES_OVERWRITTEN_BY_FREE: usize = 16;
/// The part of an entry before its file name: an address (8 bytes), a line (4) and a column (4).
const ENTRY_HEADER_BYTES: usize = 16;
/// A file name that means "the same file as in the previous entry".
const SAME_FILE: &[u8] = &[0xff];
const MAX_PATH_BYTES: usize = 1024;

#[derive(Debug, PartialEq)]
/// A row of a line table: the code from `address` up to the next entry comes from this line.
pub struct Entry {
    pub address: u64,
    pub line: u32,
    /// `None` if the file's name was overwritten and could not be recovered.
    pub file: Option<Arc<str>>,
}

struct FileName {
    file: Option<Arc<str>>,
    /// The name's length in the record, in bytes, without the NUL.
    length: usize,
}

pub struct LineReader {
    is_v8: bool,
    /// The names of the scripts seen so far, keyed by the suffix that `free` does not overwrite.
    /// The value is `None` if several scripts have that suffix.
    scripts_by_suffix: HashMap<Vec<u8>, Option<Arc<str>>>,
}

impl LineReader {
    pub fn new(header: &[u8]) -> Self {
        Self { is_v8: field::<4>(header, 16) == Some(V8_HEADER_MAGIC), scripts_by_suffix: HashMap::default() }
    }

    /// Extracts the script's path from the name in a code-load record, such as `JS:*run /app/main.js:3:4`. Also
    /// remembers the path, to repair file names in later line tables.
    pub fn note_script(&mut self, code_name: &[u8]) -> Option<Arc<str>> {
        const MAX_SCRIPTS: usize = 50_000;
        let (_, script) = v8::parts(str::from_utf8(code_name).ok()?)?;
        if !self.is_v8 || script.len() > MAX_PATH_BYTES {
            return None;
        }
        let script = Arc::<str>::from(script);
        if script.len() > BYTES_OVERWRITTEN_BY_FREE && self.scripts_by_suffix.len() < MAX_SCRIPTS {
            let suffix = script.as_bytes()[BYTES_OVERWRITTEN_BY_FREE..].to_vec();
            let existing = self.scripts_by_suffix.entry(suffix).or_insert(Some(script.clone()));
            if existing.as_ref() != Some(&script) {
                *existing = None;
            }
        }
        Some(script)
    }

    /// Parses the body of a debug-info record. `own_script` is the script that defines the function which the record
    /// describes. Returns `None` if the record is damaged.
    pub fn table(&self, body: &[u8], own_script: Option<&Arc<str>>) -> Option<Vec<Entry>> {
        const MAX_ENTRIES: u64 = 100_000;
        const MAX_PADDING_BYTES: usize = 8;
        let address_bias = if self.is_v8 { ELF_HEADER_BYTES } else { 0 };
        // The body has the code's address at byte 0, the number of entries at 8, and the entries from 16.
        let count = field::<8>(body, 8).filter(|count| *count <= MAX_ENTRIES)?;
        let mut rest = body.get(16..)?;
        let mut table = Vec::<Entry>::new();
        for _ in 0..count {
            let (address, line) =
                (field::<8>(rest, 0)?.checked_sub(address_bias)?, field::<4>(rest, 8)? as u32);
            rest = rest.get(ENTRY_HEADER_BYTES..)?;
            let name = match table.last() {
                Some(last) if c_string(rest) == SAME_FILE => FileName { file: last.file.clone(), length: 1 },
                _ if self.is_v8 => self.repaired_name(rest, own_script, address)?,
                _ => intact_name(rest)?,
            };
            rest = rest.get(name.length + 1..)?;
            table.push(Entry { address, line, file: name.file });
        }
        (rest.len() <= MAX_PADDING_BYTES).then_some(table)
    }

    /// Reads the file name at the start of `bytes`, for the entry at `address`. If the name was freed, its length and
    /// suffix are still intact, and are used to identify the script.
    fn repaired_name(&self, bytes: &[u8], own_script: Option<&Arc<str>>, address: u64) -> Option<FileName> {
        const MAX_CODE_BYTES: u64 = 1 << 28;
        // The allocator's metadata starts with a pointer, whose eighth byte is 0. A freed name therefore reads as a C
        // string of under 8 bytes, and a string of 8 or more is intact.
        if let Some(name) = intact_name(bytes)
            && (name.length >= size_of::<u64>() || name.file.as_deref().is_some_and(is_built_in))
        {
            return Some(name);
        }
        if let Some(script) = own_script {
            let overwritten = BYTES_OVERWRITTEN_BY_FREE.min(script.len());
            // A short name is overwritten entirely, which leaves no suffix to compare. So also check the length: the
            // name must be followed by the end of the table, or by an entry with a nearby address.
            let next_address = field::<8>(bytes, script.len() + 1);
            if bytes.get(overwritten..).map(c_string) == Some(&script.as_bytes()[overwritten..])
                && next_address.is_none_or(|next_address| next_address.abs_diff(address) < MAX_CODE_BYTES)
            {
                return Some(FileName { file: Some(script.clone()), length: script.len() });
            }
        }
        // The name is not `own_script`, so the line belongs to a function that was inlined from another script.
        let suffix = c_string(bytes.get(BYTES_OVERWRITTEN_BY_FREE..)?);
        Some(FileName {
            file: self.scripts_by_suffix.get(suffix).cloned().flatten(),
            length: BYTES_OVERWRITTEN_BY_FREE + suffix.len(),
        })
    }
}

/// Whether the script is built into Node.js, as `node:fs` is.
fn is_built_in(script: &str) -> bool {
    script.starts_with("node:")
}

fn intact_name(bytes: &[u8]) -> Option<FileName> {
    let text = str::from_utf8(c_string(bytes)).ok().filter(|text| !text.contains(char::is_control))?;
    Some(FileName { file: Some(text[..text.floor_char_boundary(MAX_PATH_BYTES)].into()), length: text.len() })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The body of a debug-info record with these file names. Entry `n` is for line `n` at address `0x1040 + n`.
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
        LineReader::new(&[0, 0, V8_HEADER_MAGIC].map(u64::to_le_bytes).concat())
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
