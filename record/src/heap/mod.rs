//! Heap profiles: the recorder's side of the shim, whose C code is in record/shim.
//!
//! - `program` refuses a command whose heap cannot be followed.
//! - `install` puts the shim where the command and its descendants can load it.
//! - `channel` is the shared memory that the shim writes to.
//! - The `reader` turns the shim's messages into records, on the drain thread. It adds readings of `resident` memory,
//!   and sets the `pace` of sampling.
//!
//! `recorder::heap` then writes those records to the file.

mod channel;
mod install;
mod pace;
mod program;
mod reader;
mod resident;

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use precord_format::{Event, EventKind, Field, Module, Rate};

use self::channel::{Channel, Intervals, State};
pub(crate) use self::reader::HeapReader;
use crate::kernel::HeapObstacle;

const DEFAULT_INTERVALS: Intervals = Intervals { first: pace::FIRST_INTERVAL, last: pace::USUAL_CEILING };

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--heap works on x86-64 and aarch64 only")]
    NoShim,
    #[error("cannot record the heap of {program:?}, because {}; {}", obstacle.cause(), obstacle.remedy())]
    Program { program: OsString, obstacle: HeapObstacle },
    #[error(
        "cannot keep the library that --heap preloads in {folder:?}, because {cause}; set XDG_CACHE_HOME to a folder \
         of your own"
    )]
    Folder { folder: PathBuf, cause: String },
    #[error("--heap needs a folder for the library that it preloads; set HOME or XDG_CACHE_HOME")]
    NoFolder,
    #[error("cannot make the shared memory that --heap needs: {0}")]
    SharedMemory(io::Error),
}

/// The shim is installed, and the channel is open for it.
#[derive(Clone)]
pub struct HeapProfiler {
    shim: PathBuf,
    channel: Arc<Channel>,
    /// The mean bytes between samples, if the user chose them.
    interval: Option<u64>,
}

impl std::fmt::Debug for HeapProfiler {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "HeapProfiler({:?})", self.shim)
    }
}

impl HeapProfiler {
    pub fn prepare(program: &OsStr, interval: Option<u64>) -> Result<Self, Error> {
        if let Some(obstacle) = program::obstacle_in(program) {
            return Err(Error::Program { program: program.into(), obstacle });
        }
        let shim = install::install_shim()?;
        let intervals = interval.map_or(DEFAULT_INTERVALS, |bytes| Intervals { first: bytes, last: bytes });
        let channel = Channel::new(intervals).map_err(Error::SharedMemory)?;
        Ok(Self { shim, channel: Arc::new(channel), interval })
    }

    /// The variables to set for the command.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        // The shim comes first, so that it is in front of an allocator that the user preloads.
        let mut preload = self.shim.clone().into_os_string();
        let of_user = std::env::var_os("LD_PRELOAD").unwrap_or_default();
        for library in of_user.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes) {
            if !library.is_empty() && !Module::is_path_of_heap_shim(library.as_bytes()) {
                preload.extend([OsStr::new(":"), library]);
            }
        }
        // AddressSanitizer would otherwise abort a descendant, because its library is not the first.
        let mut for_sanitizer = OsString::from("verify_asan_link_order=0:");
        for_sanitizer.extend(std::env::var_os("ASAN_OPTIONS"));
        vec![
            ("LD_PRELOAD".into(), preload),
            ("ASAN_OPTIONS".into(), for_sanitizer),
            (channel::VARIABLE.into(), self.channel.address().into()),
        ]
    }

    /// `allocated`, and `in-use`. The second has no samples in the file: a report derives them from the first.
    pub(crate) fn events(&self) -> [Event; 2] {
        let rate = self.interval.map_or(Rate::Measured, Rate::Period);
        [("allocated", EventKind::Allocated), ("in-use", EventKind::InUse)].map(|(name, kind)| Event {
            kernel: false,
            fields: vec![Field::Size, Field::Block, Field::Lifetime],
            ..Event::new(name, kind, rate)
        })
    }

    /// Frees are still reported during a pause.
    pub(crate) fn set_paused(&self, is_paused: bool) {
        self.channel.set_state(if is_paused { State::Paused } else { State::Sampling });
    }

    pub(crate) fn reader(&self) -> HeapReader {
        HeapReader::new(self.channel.clone(), self.interval.is_none())
    }
}
