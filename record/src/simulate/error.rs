//! Why a command cannot be simulated.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "--simulate needs valgrind, which is not in PATH; type: sudo apt install valgrind (or, without root: \
         conda install -c conda-forge valgrind)"
    )]
    NoValgrind,
    #[error("{name} cannot be simulated; the events that can are {}", super::events::names().join(", "))]
    Event { name: String },
    #[error("{name} cannot be simulated: a simulation does not see the kernel")]
    Kernel { name: String },
    #[error("this machine does not describe its caches; give their sizes, as in --caches LLC=32M")]
    NoHostCaches,
    #[error("cannot make a folder for valgrind's files in {0:?}: {1}; set TMPDIR to choose another")]
    Folder(std::path::PathBuf, io::Error),
    /// `problem` is a whole clause, such as "app was killed".
    #[error("nothing was counted: {problem}")]
    NothingCounted { problem: String },
    #[error("cannot read valgrind's files: {0}")]
    Read(#[from] io::Error),
    #[error("cannot write the recording: {0}")]
    Write(#[from] precord_format::Error),
}
