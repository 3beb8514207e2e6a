//! Why a target cannot be watched.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error("there is no process {0}")]
    NoSuchProcess(u32),
    #[error("there is no thread {0}")]
    NoSuchThread(u32),
    #[error("process {0} has exited")]
    ProcessExited(u32),
    #[error("no cgroup hierarchy with perf events is mounted")]
    NoCgroupHierarchy,
    #[error("cannot open the cgroup {path:?}: {error}")]
    Cgroup { path: PathBuf, error: io::Error },
    #[error("cannot read {path}: {problem}; is sysfs mounted?")]
    UnknownCpus { path: &'static str, problem: String },
    #[error("CPU {cpu} is not online; the highest is {highest}")]
    CpuOffline { cpu: u32, highest: u32 },
}
