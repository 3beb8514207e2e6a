//! A running process's arguments, or the title that it has written over them.

use std::fs::File;
use std::io::Read;

use precord_format::Pid;

use crate::secrets::KnownSecrets;
use crate::target::procfs;

const MOST_BYTES_READ: usize = 64 << 10;
const MOST_BYTES_STORED: usize = 4 << 10;
/// Replaces the arguments that were cut off.
const ELLIPSIS: &[u8] = "…".as_bytes();

/// The bytes of /proc's `cmdline`. `None` if the process is gone. The bytes are empty for a kernel thread, for a
/// zombie, and for a moment during an exec.
pub fn read(pid: Pid) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = File::open(format!("/proc/{}/cmdline", pid.0)).ok()?;
    file.take(MOST_BYTES_READ as u64).read_to_end(&mut bytes).ok()?;
    // If a program has overwritten the NUL after its last argument, the kernel reads on into the environment.
    let is_one_string = !bytes.strip_suffix(b"\0").unwrap_or(&bytes).contains(&0);
    if is_one_string
        && bytes.contains(&b'=')
        && let Some(length) = procfs::length_of_arguments(pid)
        && bytes.get(length..).is_some_and(is_variable)
    {
        bytes.truncate(length);
    }
    Some(bytes)
}

/// Whether the text starts with `NAME=`. Otherwise it is the end of a long title, written over the environment.
fn is_variable(text: &[u8]) -> bool {
    text.iter().find(|byte| !byte.is_ascii_alphanumeric() && **byte != b'_') == Some(&b'=')
}

/// The arguments as a recording stores them. Secrets are masked before the end is cut off, because half of a secret
/// may no longer be recognized.
pub fn arguments_to_store(bytes: &[u8], secrets: &mut KnownSecrets) -> Vec<Vec<u8>> {
    // A title is padded with NULs or spaces to the length of the arguments that it replaced.
    let end = bytes.iter().rposition(|byte| !b"\0 ".contains(byte)).map_or(0, |last| last + 1);
    let mut arguments: Vec<_> = bytes[..end].split(|byte| *byte == 0).map(<[u8]>::to_vec).collect();
    // The read stopped inside an argument. Drop that argument, which may hold a part of a secret.
    if bytes.len() == MOST_BYTES_READ && end == bytes.len() {
        arguments.pop();
        arguments.push(ELLIPSIS.into());
    }
    let mut stored = Vec::new();
    let mut room = MOST_BYTES_STORED;
    for argument in secrets.mask(&arguments) {
        if argument.len() >= room {
            stored.push([&argument[..room], ELLIPSIS].concat());
            break;
        }
        room -= argument.len() + 1;
        stored.push(argument);
    }
    stored
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(text: &str) -> String {
        String::from_utf8(arguments_to_store(text.as_bytes(), &mut KnownSecrets::default()).join(&b'|'))
            .unwrap()
    }

    #[test]
    fn padding_is_removed_and_empty_arguments_are_kept() {
        assert_eq!(stored("app\0\0-v\0"), "app||-v");
        assert_eq!(stored("postgres: checkpointer \0\0\0  \0"), "postgres: checkpointer");
    }

    #[test]
    fn a_secret_at_either_limit_is_not_stored() {
        let url = "\0postgres://me:hunter2hunter2@db\0";
        for limit in [MOST_BYTES_STORED, MOST_BYTES_READ] {
            let text = "x".repeat(limit - 25) + url;
            let stored = stored(&text[..text.len().min(MOST_BYTES_READ)]);
            assert!(
                !stored.contains("hunter") && stored.len() <= MOST_BYTES_STORED + ELLIPSIS.len(),
                "{limit}"
            );
        }
    }
}
