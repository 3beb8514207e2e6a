//! What both the recorder and the reports need of a binary.
//!
//! `file` opens a binary. `contents` defines a request to name a binary's addresses, and the handle to its bytes.
//! `identity` reads a build id and compares two. `go` reads Go's table of functions.
//!
//! `archive` finds a binary inside another file. `rebuild` makes an ordinary binary from one without section headers, or
//! from a process's memory. Both go by the `program_headers`.

#![forbid(unsafe_code)]

mod archive;
mod contents;
mod file;
mod go;
mod identity;
mod program_headers;
mod rebuild;

pub use archive::{MOST_BYTES_BEFORE_CODE, member_with_code_at};
pub use contents::{Contents, InheritedNames, JitCode, JitFiles, NameRequest};
pub use file::{BinaryFile, FileReader, FileVersion, open_regular};
pub use go::go_functions;
pub use identity::{ElfIdentity, build_id_of, is_same_build};
pub use rebuild::{lacks_section_headers, rebuild_from_file, rebuild_from_memory};
