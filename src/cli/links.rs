//! Keeps an output from being redirected by another user's symbolic link.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

/// A link that another user has planted could point an output of root's at any file or device.
pub fn refuse_foreign_links(path: &Path) -> io::Result<()> {
    let user = rustix::process::geteuid().as_raw();
    let sudo_user = std::env::var("SUDO_UID").ok().and_then(|id| id.parse().ok());
    let mut path = std::path::absolute(path)?;
    // The kernel follows no more links than this.
    for _ in 0..40 {
        let Some(link) = path.ancestors().filter(|part| part.is_symlink()).last() else { break };
        let owner = fs::symlink_metadata(link)?.uid();
        let is_directory = link != path;
        // A link is trusted if it is ours or root's. A link to a directory on the way may be anyone's, unless we are
        // root: then it must belong to the user who ran sudo.
        let is_trusted =
            owner == 0 || owner == user || is_directory && (user != 0 || Some(owner) == sudo_user);
        if !is_trusted {
            return Err(io::Error::other(format!(
                "{link:?} is a symbolic link of another user ({owner}); name the real path"
            )));
        }
        let rest = path.strip_prefix(link).map_err(io::Error::other)?;
        path = link
            .with_file_name("")
            .join(fs::read_link(link)?)
            .components()
            .chain(rest.components())
            .collect();
    }
    Ok(())
}
