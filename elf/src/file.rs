//! A binary's file. It is read and not mapped, because access to a mapping of a truncated file raises SIGBUS.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Opens only a regular file: opening a device can have side effects, and opening a pipe can block.
pub fn open_regular(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

#[derive(Clone, Debug)]
pub struct BinaryFile {
    /// `None` if too many files are open. The file is then opened by `path` for each read.
    pub handle: Option<Arc<File>>,
    /// Where the recorder found it, which for a container is not the module's path.
    pub path: PathBuf,
    pub version: FileVersion,
    /// Where the binary starts in the file. It is 0 unless the file is an archive. All positions count from here.
    pub start: u64,
}

impl BinaryFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = open_regular(path)?;
        let version = FileVersion::of(&file.metadata()?);
        Ok(Self { handle: Some(Arc::new(file)), path: path.into(), version, start: 0 })
    }

    pub fn reader_at(&self, position: u64) -> io::Result<FileReader> {
        let file = match &self.handle {
            Some(handle) => handle.clone(),
            None => Arc::new(open_regular(&self.path)?),
        };
        Ok(FileReader { file, start: self.start, position })
    }

    pub fn size(&self) -> u64 {
        self.version.size.saturating_sub(self.start)
    }

    pub fn read_all(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.size() as usize];
        self.reader_at(0)?.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Whether it has not been written to or replaced since it was opened.
    pub fn is_unchanged(&self) -> bool {
        let metadata = match &self.handle {
            Some(handle) => handle.metadata(),
            None => fs::metadata(&self.path),
        };
        metadata.is_ok_and(|now| FileVersion::of(&now) == self.version)
    }
}

/// Changes when a file is written to or replaced, and not when it is renamed or deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileVersion {
    pub inode: u64,
    pub size: u64,
    /// Since 1970.
    pub modified_ns: u64,
}

impl FileVersion {
    pub fn of(metadata: &Metadata) -> Self {
        let modified_ns = metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec());
        Self { inode: metadata.ino(), size: metadata.len(), modified_ns: modified_ns as u64 }
    }
}

/// Reads with `pread`, so the file offset that all users of the handle share does not move.
pub struct FileReader {
    file: Arc<File>,
    /// See `BinaryFile::start`.
    start: u64,
    position: u64,
}

impl FileReader {
    pub fn new(file: Arc<File>) -> Self {
        Self { file, start: 0, position: 0 }
    }

    /// Another reader of the same open file.
    pub fn at(&self, position: u64) -> Self {
        Self { file: self.file.clone(), start: self.start, position }
    }
}

impl Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.start.saturating_add(self.position))?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for FileReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(offset) => {
                self.file.metadata()?.len().saturating_sub(self.start).saturating_add_signed(offset)
            }
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}
