//! The pid namespace that this process is in.

use std::os::unix::fs::MetadataExt;

/// The identity of a namespace's file in /proc.
#[derive(Clone, Copy)]
pub struct PidNamespace {
    pub device: u64,
    pub inode: u64,
}

impl PidNamespace {
    /// `None` if /proc does not tell.
    pub fn own() -> Option<Self> {
        let file = std::fs::metadata("/proc/self/ns/pid").ok()?;
        Some(Self { device: file.dev(), inode: file.ino() })
    }

    /// Whether it is inside another, as a container's is. Its tids then differ from the kernel's own.
    pub fn is_nested(self) -> bool {
        const PROC_PID_INIT_INO: u64 = 0xefff_fffc;
        self.inode != PROC_PID_INIT_INO
    }
}
