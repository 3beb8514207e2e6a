//! What both the recorder and the reports need of a binary.
//!
//! `file` opens one, and `contents` is how it is handed from the recorder to whoever names its addresses.
//! `identity` reads its build id and says whether two ids match. `go` reads Go's table of functions.

#![forbid(unsafe_code)]

mod contents;
mod file;
mod go;
mod identity;

pub use contents::{Contents, JitFiles, NameRequest};
pub use file::{BinaryFile, FileReader, FileVersion, open_regular};
pub use go::go_functions;
pub use identity::{ElfIdentity, build_id_of, is_same_build};
