//! Keeps an output from being redirected by another user's symbolic link.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

/// Fails if `path` goes through an untrusted symbolic link. With such a link, another user could redirect the output to
/// any file or device that this process may write.
pub fn refuse_untrusted_symlinks(path: &Path) -> io::Result<()> {
    let user = rustix::process::geteuid().as_raw();
    let sudo_user = std::env::var("SUDO_UID").ok().and_then(|id| id.parse().ok());
    let mut path = std::path::absolute(path)?;
    // The kernel follows no more links than this.
    for _ in 0..40 {
        let Some(link) = path.ancestors().filter(|part| part.is_symlink()).last() else { break };
        let owner = fs::symlink_metadata(link)?.uid();
        let is_parent_component = link != path;
        // A link that root or the effective user owns is always trusted. Any other link is refused as the last
        // component. As a parent component it is trusted if the effective user is not root, or if its owner is the user
        // who ran sudo.
        let is_trusted =
            owner == 0 || owner == user || is_parent_component && (user != 0 || Some(owner) == sudo_user);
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
