//! What both the recorder and the reports need of a binary.
//!
//! `file` opens a binary. `contents` defines a request to name a binary's addresses, and the handle to its bytes.
//! `identity` reads a build id and compares two. `go` reads Go's table of functions.

#![forbid(unsafe_code)]

mod contents;
mod file;
mod go;
mod identity;

pub use contents::{Contents, JitFiles, NameRequest};
pub use file::{BinaryFile, FileReader, FileVersion, open_regular};
pub use go::go_functions;
pub use identity::{ElfIdentity, build_id_of, is_same_build};
