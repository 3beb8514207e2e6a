//! One open perf event.
//!
//! Every event is opened, read and closed here, through libc and never by a raw system call: the tests preload
//! models of PMU drivers, which intercept those functions.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use perf_event_open_sys::ioctls;
use precord_format::Tid;

use super::bpf_objects::Program;
use super::check;

/// Whose activity an event measures.
#[derive(Clone, Copy, Debug)]
pub enum Scope<'a> {
    ThisThread,
    Task(Tid),
    AllTasks,
    Cgroup(BorrowedFd<'a>),
}

#[derive(Debug)]
pub struct EventFd {
    file: File,
    read_format: u64,
}

impl EventFd {
    /// Without a CPU, the event follows its task everywhere.
    pub fn open(
        attr: &perf_event_attr,
        scope: Scope,
        cpu: Option<u32>,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        let mut attr = *attr;
        attr.size = size_of::<perf_event_attr>() as u32;
        let (pid, flags) = match scope {
            Scope::ThisThread => (0, 0),
            Scope::Task(tid) => (tid.0 as i32, 0),
            Scope::AllTasks => (-1, 0),
            Scope::Cgroup(directory) => (directory.as_raw_fd(), abi::PERF_FLAG_PID_CGROUP),
        };
        let cpu = cpu.map_or(-1, |cpu| cpu as i32);
        let leader = leader.map_or(-1, |leader| leader.file.as_raw_fd());
        let flags = (flags | abi::PERF_FLAG_FD_CLOEXEC).into();
        // SAFETY: `attr` is a live, writable struct of the size that it states.
        let fd = check(unsafe { perf_event_open_sys::perf_event_open(&mut attr, pid, cpu, leader, flags) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self { file: unsafe { File::from_raw_fd(fd) }, read_format: attr.read_format })
    }

    /// The number that this event's records carry, and those of its inherited copies.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: this ioctl writes one u64 through the pointer.
        check(unsafe { ioctls::ID(self.file.as_raw_fd(), &mut id) })?;
        Ok(id)
    }

    /// Applies to the inherited copies too. A group runs while its leader is enabled.
    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let ioctl = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: both ioctls take a plain integer.
        check(unsafe { ioctl(self.file.as_raw_fd(), 0) }).map(drop)
    }

    /// Discards the event's progress towards its next sample. Inherited copies that exist keep their own period.
    pub fn set_period(&self, period: u64) -> io::Result<()> {
        // SAFETY: this ioctl reads one u64 through the pointer.
        check(unsafe { libc::ioctl(self.file.as_raw_fd(), abi::PERIOD as _, &period) }).map(drop)
    }

    /// Both events must be on the same CPU, and have the same clock.
    pub fn send_records_to(&self, ring_owner: &Self) -> io::Result<()> {
        // SAFETY: this ioctl takes a descriptor, and `ring_owner` keeps it open.
        check(unsafe { ioctls::SET_OUTPUT(self.file.as_raw_fd(), ring_owner.file.as_raw_fd()) }).map(drop)
    }

    /// The program runs at each sample. Only the copies that are inherited later get it too.
    pub fn attach(&self, program: &Program) -> io::Result<()> {
        // SAFETY: this ioctl takes a descriptor, and `program` keeps it open.
        check(unsafe { ioctls::SET_BPF(self.file.as_raw_fd(), program.as_fd().as_raw_fd() as u32) }).map(drop)
    }

    /// The `PERF_FORMAT_*` flags that it was opened with.
    pub fn read_format(&self) -> u64 {
        self.read_format
    }

    /// The event's counts, laid out as its `read_format` says.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let size = (&self.file).read(buffer)?;
        Ok(&buffer[..size])
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
