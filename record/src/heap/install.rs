//! Puts the shim in a file.
//!
//! A descendant can outlive the recording with the shim's path in its environment, and loads that file at each exec. So
//! the file is never removed, and nobody but its owner may be able to put another in its place.

use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use precord_format::HEAP_SHIM_PREFIX;
use rustix::fs::{StatVfsMountFlags, statvfs};

use super::Error;
use crate::sys::system::effective_user;

static SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));

/// Root's children may become other users, who could not read a file in root's home.
const FOLDER_OF_ROOT: &str = "/var/cache/precord";

/// Returns the shim's path.
pub fn install_shim() -> Result<PathBuf, Error> {
    if SHIM.is_empty() {
        return Err(Error::NoShim);
    }
    if effective_user() == 0
        && let Ok(path) = install_in(Path::new(FOLDER_OF_ROOT), 0o755)
    {
        return Ok(path);
    }
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    let folder = cache.ok_or(Error::NoFolder)?.join("precord");
    install_in(&folder, 0o700).map_err(|error| Error::Folder { folder, cause: error.to_string() })
}

/// A new `folder` gets this `mode`.
fn install_in(folder: &Path, mode: u32) -> io::Result<PathBuf> {
    if !folder.exists() {
        // Nothing is created in a place that would be refused.
        let existing = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(folder);
        check_folder(&existing.canonicalize()?)?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(mode))?;
    }
    let folder = folder.canonicalize()?;
    check_folder(&folder)?;

    // Each build of the shim has a name of its own, so that several releases can be used at once.
    let mut hasher = DefaultHasher::new();
    hasher.write(SHIM);
    let path = folder.join(format!("{HEAP_SHIM_PREFIX}-{:08x}.so", hasher.finish() as u32));
    let is_protected = fs::symlink_metadata(&path).is_ok_and(|file| !can_others_write(&file));
    if !(is_protected && fs::read(&path).is_ok_and(|bytes| bytes == SHIM)) {
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(SHIM)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(&path)?;
    }
    Ok(path)
}

/// `folder` must be canonical.
fn check_folder(folder: &Path) -> io::Result<()> {
    for ancestor in folder.ancestors() {
        if can_others_write(&ancestor.metadata()?) {
            return Err(io::Error::other(format!("other users can write to {ancestor:?}")));
        }
    }
    if statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted with noexec"));
    }
    if folder.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)) {
        return Err(io::Error::other("LD_PRELOAD cannot name a path with a space, a colon or a $"));
    }
    Ok(())
}

/// Root does not count. Nor does a group with the user's own number, which by convention has no other member.
fn can_others_write(file: &Metadata) -> bool {
    let user = effective_user();
    let is_open_to_group = file.mode() & 0o020 != 0 && ![0, user].contains(&file.gid());
    ![0, user].contains(&file.uid()) || is_open_to_group || file.mode() & 0o002 != 0
}
