//! Opens the file or stream that a report or pstat's counts are written to.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use anyhow::Context;
use flate2::read::GzDecoder;
use precord_elf::open_regular;

use super::links::refuse_untrusted_symlinks;

/// Fails if `path` is a recording. `--flamegraph precord.data` is an easy mistake, and would overwrite the recording.
fn refuse_recording(path: &Path) -> io::Result<()> {
    let is_recording = open_regular(path).is_ok_and(starts_like_recording)
        || open_regular(path).map(GzDecoder::new).is_ok_and(starts_like_recording);
    if is_recording { Err(io::Error::other("it is a recording, which this would overwrite")) } else { Ok(()) }
}

fn starts_like_recording(mut file: impl Read) -> bool {
    let mut start = [0; 8];
    file.read_exact(&mut start).is_ok() && [&precord_format::MAGIC, b"PERFILE2"].contains(&&start)
}

pub fn open(path: &Path, appends: bool) -> anyhow::Result<File> {
    let open = || File::options().create(true).write(true).append(appends).truncate(!appends).open(path);
    refuse_untrusted_symlinks(path)
        .and_then(|()| refuse_recording(path))
        .and_then(|()| open())
        .with_context(|| format!("cannot write {path:?}"))
}

/// No path, or `-`, is standard output.
pub fn write_to(
    path: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(64 << 10, out);
        write(&mut out).and_then(|()| out.flush())
    };
    match path.filter(|path| *path != Path::new("-")) {
        Some(path) => buffered(&mut open(path, false)?).with_context(|| format!("cannot write {path:?}")),
        None => buffered(&mut io::stdout().lock()).context("cannot write to standard output"),
    }
}
