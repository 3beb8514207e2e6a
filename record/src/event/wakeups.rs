//! The tracepoint that fires when a thread is woken.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use perf_event_open_sys::bindings::PERF_TYPE_TRACEPOINT;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::{Catalog, Encoding, EventSpec};
use crate::kernel::WakeupLayout;
use crate::target::PidNamespace;

/// `sched_waking` is used because it fires in the waking thread. `sched_wakeup` may fire on the woken thread's CPU.
const FORMAT_FILE: &str = "events/sched/sched_waking/format";

#[derive(Debug, thiserror::Error)]
pub enum NoWakeups {
    #[error("--wakers needs the kernel's tracepoints, which this user may not read; record with sudo")]
    Forbidden,
    #[error("--wakers does not work inside a container's pid namespace; record from the host with -p")]
    PidNamespace,
    #[error("--wakers needs the tracepoint sched:sched_waking, which this kernel does not have")]
    Missing,
}

impl Catalog {
    pub fn wakeups(&self) -> Result<(EventSpec, WakeupLayout), NoWakeups> {
        // The tracepoint's tids are those of the outermost pid namespace, so they would match no thread in any other.
        if PidNamespace::own().is_some_and(PidNamespace::is_nested) {
            return Err(NoWakeups::PidNamespace);
        }
        let format = read_format(&self.tracefs_mounts).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => NoWakeups::Forbidden,
            _ => NoWakeups::Missing,
        })?;
        let number_after = |words: &str| {
            let rest = format.split_once(words)?.1;
            rest.split(|character: char| !character.is_ascii_digit()).next()?.parse::<u64>().ok()
        };
        let (id, offset) =
            number_after("ID: ").zip(number_after(" pid;\toffset:")).ok_or(NoWakeups::Missing)?;
        let spec = EventSpec {
            name: "sched:sched_waking".into(),
            encodings: vec![Encoding::new(PERF_TYPE_TRACEPOINT, id)],
            ..EventSpec::default()
        };
        Ok((spec, WakeupLayout { woken_offset: offset as usize }))
    }
}

/// Reads the tracepoint's format file. Many machines do not mount tracefs.
/// This function then makes a detached mount of it, which no other process can see.
fn read_format(mounts: &[PathBuf]) -> io::Result<String> {
    if let Some(format) = mounts.iter().find_map(|mount| fs::read_to_string(mount.join(FORMAT_FILE)).ok()) {
        return Ok(format);
    }
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    let mount = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
    fs::read_to_string(Path::new("/proc/self/fd").join(mount.as_raw_fd().to_string()).join(FORMAT_FILE))
}
