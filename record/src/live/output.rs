//! The recording's file. An existing file of the same name is not touched until recording has really started.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, IsTerminal, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

use precord_format::{Item, Reader, SegmentId, Writer};
use tempfile::{NamedTempFile, TempPath};

use crate::recorder::Sink;
use crate::sys::poll::Poller;
use crate::sys::system::effective_user;

pub struct Output {
    file: File,
    /// The final path of a regular file. `None` for a pipe or a device.
    path: Option<PathBuf>,
    /// The file's temporary name, until `commit`. Dropping this removes the file.
    temporary: Option<TempPath>,
}

impl Output {
    /// `-` is standard output.
    pub fn prepare(path: &Path) -> io::Result<Self> {
        let stream = |file: File| {
            if file.is_terminal() {
                return Err(io::Error::other(
                    "it is a terminal, and a recording is not text; redirect it to a file or a pipe",
                ));
            }
            Ok(Self { file, path: None, temporary: None })
        };
        if path == Path::new("-") {
            return stream(io::stdout().as_fd().try_clone_to_owned()?.into());
        }
        let path = match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
            Ok(metadata) if !metadata.is_file() => return stream(File::options().write(true).open(path)?),
            Ok(metadata) => {
                refuse_if_unreplaceable(path, &metadata)?;
                fs::canonicalize(path)?
            }
            Err(error)
                if error.kind() == io::ErrorKind::NotFound
                    && !path.as_os_str().as_encoded_bytes().ends_with(b"/") =>
            {
                std::path::absolute(path)?
            }
            Err(error) => return Err(error),
        };
        let (file, temporary) = create_beside(&path)?.into_parts();
        Ok(Self { file, path: Some(path), temporary: Some(temporary) })
    }

    /// Where the finished recording can be read, if anywhere.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub fn is_standard_output(&self) -> bool {
        let identity = |metadata: io::Result<fs::Metadata>| {
            metadata.ok().map(|metadata| (metadata.dev(), metadata.ino()))
        };
        let metadata = self.file.metadata();
        let is_device = metadata.as_ref().is_ok_and(|metadata| metadata.file_type().is_char_device());
        !is_device && identity(metadata) == identity(fs::metadata("/proc/self/fd/1"))
    }

    /// Whether the output is a pipe whose reader has closed it. A failed write would show that too, but an idle target
    /// causes no writes.
    pub fn has_reader_closed(&self) -> bool {
        let mut poller = Poller::default();
        poller.add(self.file.as_fd());
        poller.wait(std::time::Duration::ZERO).is_ok() && poller.is_empty()
    }

    pub fn sink(&self) -> io::Result<Box<dyn Sink>> {
        Ok(Box::new(FileSink { file: self.file.try_clone()?, path: self.path.clone() }))
    }

    /// Renames the temporary file to its final name. An existing file of that name becomes `NAME.old`.
    pub fn commit(&mut self) -> io::Result<()> {
        let Some((temporary, path)) = self.temporary.take().zip(self.path.as_ref()) else { return Ok(()) };
        let mut old = OsString::from(path);
        old.push(".old");
        let mut temporary = temporary;
        // Another recorder may create the name between the two renames. Loop, so that its file is moved to `NAME.old`
        // too and not overwritten.
        loop {
            let moved = fs::rename(path, &old)
                .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) });
            let (error, unrenamed) = match moved {
                Err(error) => (error, temporary),
                Ok(()) => match temporary.persist_noclobber(path) {
                    Ok(()) => return Ok(()),
                    Err(failure) => (failure.error, failure.path),
                },
            };
            if error.kind() != io::ErrorKind::AlreadyExists {
                // The program is running by now, so carry on under the temporary name.
                self.path = Some(unrenamed.keep()?);
                return Err(error);
            }
            temporary = unrenamed;
        }
    }
}

/// Creates a locked temporary file with mode 0600 in the directory of `path`. Under sudo, the invoking user owns it.
fn create_beside(path: &Path) -> io::Result<NamedTempFile> {
    let directory = path.parent().unwrap_or(Path::new("."));
    // tempfile's errors would name the temporary file, which means nothing to the user.
    let without_path = |error: io::Error| fs::metadata(directory).err().unwrap_or(error.kind().into());
    let file = tempfile::Builder::new().prefix(".precord-").tempfile_in(directory).map_err(without_path)?;
    let id_from_env = |name| std::env::var(name).ok()?.parse().ok();
    if effective_user() == 0 {
        // Some file systems have no owners or locks, and can still hold a recording.
        let _ = fchown(file.as_file(), id_from_env("SUDO_UID"), id_from_env("SUDO_GID"));
    }
    let _ = file.as_file().try_lock();
    Ok(file)
}

fn refuse_if_unreplaceable(path: &Path, metadata: &fs::Metadata) -> io::Result<()> {
    if File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))) {
        return Err(io::Error::other("another recorder is writing to it; choose another name with -o"));
    }
    const STICKY: u32 = 0o1000;
    let directory = fs::metadata(fs::canonicalize(path)?.with_file_name(""))?;
    if directory.mode() & STICKY != 0 && ![0, metadata.uid(), directory.uid()].contains(&effective_user()) {
        return Err(io::Error::other("it belongs to another user; choose another name with -o"));
    }
    Ok(())
}

struct FileSink {
    file: File,
    path: Option<PathBuf>,
}

impl Write for FileSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink for FileSink {
    /// Copies the kept segments to a new file and renames it over the old file, so that the path always holds a valid
    /// recording.
    fn drop_segments_before(&mut self, first_kept: SegmentId) -> io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let mut copy = Writer::new(create_beside(path)?);
        self.file.rewind()?;
        let mut reader = Reader::new(&self.file).map_err(io::Error::other)?;
        while let Some(item) = reader.next_item().map_err(io::Error::other)? {
            if let Item::Chunk(packed) = item
                && packed.segment >= first_kept
            {
                copy.copy(&packed);
                copy.flush().map_err(io::Error::other)?;
            }
        }
        copy.flush().map_err(io::Error::other)?;
        self.file = copy.into_sink().persist(path)?;
        Ok(())
    }
}
