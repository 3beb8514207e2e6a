//! Whether the kernel that runs here is the recorded one, so that its symbols can name the recording's addresses.

use std::fs;

use object::NativeEndian;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;
use precord_elf::is_same_build;
use precord_format::BuildId;

pub fn has_boot_id(recorded: &str) -> bool {
    let running = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    !recorded.is_empty() && recorded == running.trim()
}

pub fn has_build_id(recorded: &BuildId) -> bool {
    let notes = fs::read("/sys/kernel/notes").unwrap_or_default();
    build_id_in(&notes).is_some_and(|running| is_same_build(&running, recorded))
}

fn build_id_in(notes: &[u8]) -> Option<BuildId> {
    const ALIGNMENT: u64 = 4;
    let mut notes = NoteIterator::<FileHeader64<NativeEndian>>::new(NativeEndian, ALIGNMENT, notes).ok()?;
    while let Some(note) = notes.next().ok()? {
        if note.name() == ELF_NOTE_GNU && note.n_type(NativeEndian) == NT_GNU_BUILD_ID {
            return Some(BuildId(note.desc().to_vec()));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(name: &[u8; 4], kind: u32, contents: [u8; 8]) -> Vec<u8> {
        [&4u32.to_ne_bytes()[..], &8u32.to_ne_bytes(), &kind.to_ne_bytes(), name, &contents].concat()
    }

    #[test]
    fn the_build_id_is_found_among_other_notes() {
        let notes = [note(b"Xen\0", 3, [1; 8]), note(b"GNU\0", 3, [2; 8])].concat();
        assert_eq!(build_id_in(&notes), Some(BuildId(vec![2; 8])));
        assert_eq!(build_id_in(&notes[..notes.len() - 1]), None);
    }
}
