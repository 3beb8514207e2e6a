//! Reads /proc. A task can exit at any moment, so any lookup here can come back empty.

use std::fmt::Display;
use std::fs;
use std::io::{BufRead, BufReader};
use std::str::FromStr;
use std::time::Duration;

use precord_format::{CpuTime, Pid, Tid};

use super::Account;
use crate::kernel::{FileIdentity, Map};
use crate::sys::system::{nanoseconds_per_tick, page_size};

pub fn kernel_setting<T: FromStr>(name: &str) -> Option<T> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// The first CPU's name. On Arm, the kernel gives only the numbers of its maker and design.
pub fn cpu_model() -> Option<String> {
    // Reading on to the other CPUs would be slow on a large machine.
    let lines = BufReader::new(fs::File::open("/proc/cpuinfo").ok()?).lines().map_while(Result::ok);
    let first: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let field = |name: &str| {
        first.iter().find_map(|line| Some(line.strip_prefix(name)?.trim_start().strip_prefix(':')?.trim()))
    };
    if let Some((maker, part)) = field("CPU implementer").zip(field("CPU part")) {
        return Some(format!("implementer {maker}, part {part}"));
    }
    Some(format!("{} (family {}, model {})", field("model name")?, field("cpu family")?, field("model")?))
}

pub fn status_field(task: impl Display, field: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{task}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

/// The number that follows `key` on a line of a file such as /proc/meminfo.
pub fn number_after(text: &str, key: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))?;
    rest.split_whitespace().next()?.parse().ok()
}

fn numbers_in(directory: &str) -> Vec<u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn processes() -> Vec<Pid> {
    numbers_in("/proc").into_iter().map(Pid).collect()
}

/// Oldest first.
pub fn threads(pid: Pid) -> Vec<Tid> {
    numbers_in(&format!("/proc/{}/task", pid.0)).into_iter().map(Tid).collect()
}

pub fn process_of(tid: Tid) -> Option<Pid> {
    status_field(tid.0, "Tgid")?.parse().ok().map(Pid)
}

pub fn name(tid: Tid) -> Option<Vec<u8>> {
    let mut name = fs::read(format!("/proc/{}/comm", tid.0)).ok()?;
    name.pop();
    Some(name)
}

/// Whether this user may attach events to the task. Reading its `exe` link takes the same permission as attaching an
/// event.
pub fn may_inspect(tid: Tid) -> bool {
    let link = fs::read_link(format!("/proc/{}/exe", tid.0));
    !link.is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
}

/// The line in a task's `stat` file.
struct Stat {
    /// The fields that follow the task's name. The name is cut off because it can hold anything, spaces included.
    after_name: String,
}

/// Fields of `stat`, by their numbers in proc(5).
const STATE: usize = 3;
const PARENT: usize = 4;
const CHILDRENS_FAULTS: usize = 11;
const USER_TICKS: usize = 14;
const KERNEL_TICKS: usize = 15;
const CHILDRENS_USER_TICKS: usize = 16;
const CHILDRENS_KERNEL_TICKS: usize = 17;
const START_TICKS: usize = 22;
const RESIDENT_PAGES: usize = 24;
const IGNORED_SIGNALS: usize = 33;
const ARGUMENTS_START: usize = 48;
const ARGUMENTS_END: usize = 49;
const WAIT_STATUS: usize = 52;

impl Stat {
    fn of_process(pid: Pid) -> Option<Self> {
        Self::read(&format!("/proc/{}/stat", pid.0))
    }

    fn of_thread(tid: Tid) -> Option<Self> {
        Self::read(&format!("/proc/{0}/task/{0}/stat", tid.0))
    }

    fn read(path: &str) -> Option<Self> {
        let stat = fs::read(path).ok()?;
        Some(Self { after_name: String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.into() })
    }

    fn field<T: FromStr>(&self, number: usize) -> Option<T> {
        self.after_name.split_ascii_whitespace().nth(number - STATE)?.parse().ok()
    }

    fn nanoseconds(&self, number: usize) -> Option<u64> {
        Some(self.field::<u64>(number)? * nanoseconds_per_tick())
    }

    fn cpu_time(&self) -> Option<CpuTime> {
        Some(CpuTime { user_ns: self.nanoseconds(USER_TICKS)?, kernel_ns: self.nanoseconds(KERNEL_TICKS)? })
    }

    fn cpu_time_with_children(&self) -> Option<CpuTime> {
        let own = self.cpu_time()?;
        Some(CpuTime {
            user_ns: own.user_ns + self.nanoseconds(CHILDRENS_USER_TICKS)?,
            kernel_ns: own.kernel_ns + self.nanoseconds(CHILDRENS_KERNEL_TICKS)?,
        })
    }
}

/// `R` if it runs or could, `Z` if it has exited and not been waited for, and so on.
pub fn state(tid: Tid) -> Option<char> {
    Stat::of_thread(tid)?.field(STATE)
}

pub fn is_alive(tid: Tid) -> bool {
    state(tid).is_some_and(|state| !matches!(state, 'Z' | 'X'))
}

/// The calling thread's tid as /proc knows it. In a pid namespace, `gettid` may give another.
pub fn own_tid() -> std::io::Result<Tid> {
    let link = std::fs::read_link("/proc/thread-self")?;
    let tid = link.file_name().and_then(|name| name.to_str()?.parse().ok());
    Ok(Tid(tid.ok_or(std::io::ErrorKind::InvalidData)?))
}

pub fn has_living_thread(pid: Pid) -> bool {
    is_alive(Tid(pid.0)) || threads(pid).into_iter().any(is_alive)
}

pub fn parent_of(pid: Pid) -> Option<Pid> {
    Stat::of_process(pid)?.field(PARENT).map(Pid)
}

/// The bytes that the arguments took at the exec. `None` if this user may not inspect the process.
pub fn length_of_arguments(pid: Pid) -> Option<usize> {
    let stat = Stat::of_process(pid)?;
    stat.field::<usize>(ARGUMENTS_END)?.checked_sub(stat.field(ARGUMENTS_START)?).filter(|length| *length > 0)
}

/// For a process that has ended and has not been waited for: its status, in the form that `wait` gives.
pub fn wait_status_of_zombie(pid: Pid) -> Option<i32> {
    let stat = Stat::of_process(pid).filter(|stat| stat.field(STATE) == Some('Z'))?;
    // To a user who may not inspect the process, the kernel shows a status of 0. And the main thread is a zombie while
    // others still run.
    let is_final = may_inspect(Tid(pid.0)) && threads(pid).len() == 1;
    stat.field(WAIT_STATUS).filter(|_| is_final)
}

/// When the process started, in nanoseconds since boot.
pub fn start_since_boot(pid: Pid) -> Option<u64> {
    Stat::of_process(pid)?.nanoseconds(START_TICKS)
}

pub fn age(pid: Pid) -> Option<Duration> {
    let started = Duration::from_nanos(start_since_boot(pid)?);
    let uptime = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    Some(Duration::try_from_secs_f64(uptime).ok()?.saturating_sub(started))
}

/// The process's CPU time, including that of the children that it has waited for.
pub fn process_cpu_time(pid: Pid) -> Option<CpuTime> {
    Stat::of_process(pid)?.cpu_time_with_children()
}

pub fn thread_cpu_time(tid: Tid) -> Option<CpuTime> {
    Stat::of_thread(tid)?.cpu_time()
}

/// A task's account, with what is needed to follow it from one reading to the next.
#[derive(Clone, Copy)]
pub struct TaskState {
    pub account: Account,
    pub parent: Pid,
    /// When the task started, in clock ticks since boot. This distinguishes it from a later task with the same id.
    pub start_ticks: u64,
    /// The minor page faults of the children that it has waited for.
    pub childrens_faults: u64,
    /// It ignores SIGCHLD, so the kernel throws its children's accounts away.
    pub discards_children: bool,
}

impl TaskState {
    /// The account includes the children that the process has waited for.
    pub fn of_process(pid: Pid) -> Option<Self> {
        let stat = Stat::of_process(pid)?;
        let discards_children = stat.field::<u64>(IGNORED_SIGNALS)? & 1 << (libc::SIGCHLD - 1) != 0;
        let mut state = Self::new(&stat, stat.cpu_time_with_children()?, &format!("/proc/{}/io", pid.0))?;
        // A main thread that has exited shows no memory, although the other threads still hold it.
        if stat.field(STATE) == Some('Z') {
            let living = threads(pid).into_iter().find(|tid| is_alive(*tid)).and_then(Self::of_thread);
            state.account.resident_bytes = living.unwrap_or(state).account.resident_bytes;
        }
        Some(Self { discards_children, ..state })
    }

    pub fn of_thread(tid: Tid) -> Option<Self> {
        let stat = Stat::of_thread(tid)?;
        Self::new(&stat, stat.cpu_time()?, &format!("/proc/{0}/task/{0}/io", tid.0))
    }

    fn new(stat: &Stat, time: CpuTime, io_path: &str) -> Option<Self> {
        let io = fs::read_to_string(io_path).unwrap_or_default();
        Some(Self {
            account: Account {
                user_ns: Some(time.user_ns),
                system_ns: Some(time.kernel_ns),
                read_bytes: number_after(&io, "read_bytes:"),
                written_bytes: number_after(&io, "write_bytes:"),
                resident_bytes: Some(stat.field::<u64>(RESIDENT_PAGES)? * page_size() as u64),
            },
            parent: Pid(stat.field(PARENT)?),
            start_ticks: stat.field(START_TICKS)?,
            childrens_faults: stat.field(CHILDRENS_FAULTS)?,
            discards_children: false,
        })
    }
}

/// The executable mappings of the thread's process. Pass a living thread: an exited one shows none, even the main one.
pub fn executable_maps(tid: Tid) -> Option<Vec<Map>> {
    let maps = fs::read(format!("/proc/{}/maps", tid.0)).ok().filter(|maps| !maps.is_empty())?;
    let mut maps: Vec<_> = parse_maps(&maps).collect();
    for index in 1..maps.len().saturating_sub(1) {
        if let Some(of_file) = as_moved_code(&maps[index - 1], &maps[index], &maps[index + 1]) {
            maps[index] = of_file;
        }
    }
    maps.retain(|map| map.executable);
    Some(maps)
}

/// Anonymous code that fills a hole in a file's mappings has been copied from that file, to get it onto huge pages.
/// Returns the mapping that it has replaced.
fn as_moved_code(before: &Map, map: &Map, after: &Map) -> Option<Map> {
    let ends_where_file_resumes = map.start + map.length == after.start;
    let is_one_file = !after.is_anonymous() && before.identity == after.identity;
    let offset = after.offset.checked_sub(map.length)?;
    // Some linkers shift each segment against its offset, so only the rest of the same segment tells the offset then.
    let is_offset_known = after.executable
        || after.start.wrapping_sub(after.offset) == before.start.wrapping_sub(before.offset);
    (map.executable && map.is_anonymous() && ends_where_file_resumes && is_one_file && is_offset_known)
        .then(|| Map { start: map.start, length: map.length, offset, executable: true, ..after.clone() })
}

pub fn parse_maps(text: &[u8]) -> impl Iterator<Item = Map> {
    text.split(|byte| *byte == b'\n').filter_map(|line| {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let (range, permissions, offset, device, inode) = (field()?, field()?, field()?, field()?, field()?);
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
        Some(Map {
            start: hex(start)?,
            length: hex(end)?.checked_sub(hex(start)?)?,
            offset: hex(offset)?,
            path: fields.next().unwrap_or_default().trim_ascii_start().to_vec(),
            identity: FileIdentity::Inode {
                device: (hex(major)? as u32, hex(minor)? as u32),
                inode: inode.parse().ok()?,
            },
            executable: permissions.contains('x'),
            in_kernel: false,
        })
    })
}
