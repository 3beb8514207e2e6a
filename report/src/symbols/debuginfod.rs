//! A debuginfod client that shares elfutils' cache, and its settings as in debuginfod-client-config(7).
//! With `download`, it is the only code that uses the network.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use precord_format::BuildId;
use tempfile::NamedTempFile;

use super::download::{Download, Part, new_agent};
use super::file::ElfFile;

/// A server that sends less than this within the time-out counts as hanging.
const MIN_PROGRESS_BYTES: u64 = 100 << 10;
const DEFAULT_MAX_FILE_BYTES: u64 = 16 << 30;
/// An empty file in the cache says that no server had it. The servers are not asked again for this long.
const MISS_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Debug, PartialEq)]
struct Limits {
    /// How long a server may take to send each `MIN_PROGRESS_BYTES`.
    timeout: Option<Duration>,
    retries: u64,
    /// The time limit for downloading one whole file.
    most_time: Option<Duration>,
    most_bytes: u64,
}

impl Limits {
    fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        // Zero or less turns a limit off.
        let limit = |name, default: i64| {
            let value = variable(name).and_then(|text| text.trim().parse().ok()).unwrap_or(default);
            (value > 0).then_some(value as u64)
        };
        Self {
            timeout: limit("DEBUGINFOD_TIMEOUT", 90).map(Duration::from_secs),
            retries: limit("DEBUGINFOD_RETRY_LIMIT", 2).unwrap_or(0),
            most_time: limit("DEBUGINFOD_MAXTIME", 0).map(Duration::from_secs),
            most_bytes: limit("DEBUGINFOD_MAXSIZE", 0).unwrap_or(DEFAULT_MAX_FILE_BYTES),
        }
    }
}

/// Why a server gave no file. Each string is the rest of a warning that starts with "debuginfod server URL".
enum Failure {
    NotFound,
    /// The user pressed Ctrl-C.
    Skipped,
    /// The file is too large or too slow. The server is still asked for other files.
    OverLimit(String),
    /// A retry may succeed.
    Transient(String),
    Permanent(String),
}

struct Server {
    url: String,
    has_failed: AtomicBool,
}

/// The state of the downloads on all threads, for showing progress.
#[derive(Clone, Default)]
pub struct Activity {
    /// The server of each request that is under way, the oldest first.
    pub servers: Vec<String>,
    /// The total since the client was created.
    pub received_bytes: u64,
}

pub struct Debuginfod {
    servers: Vec<Server>,
    cache: PathBuf,
    limits: Limits,
    agent: OnceLock<ureq::Agent>,
    activity: Mutex<Activity>,
    warnings: Mutex<Vec<String>>,
    /// Set by the handler of Ctrl-C. Downloads then end, and no server is asked again.
    pub is_skipped: Arc<AtomicBool>,
    /// True while no request is under way. Ctrl-C then ends the program, instead of skipping downloads.
    pub is_idle: Arc<AtomicBool>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Debuginfod {
    /// `None` unless DEBUGINFOD_URLS names a server.
    pub fn from_environment() -> Option<Self> {
        let urls = std::env::var("DEBUGINFOD_URLS").ok()?;
        let server = |url: &str| {
            let url = if url.contains("://") { url.into() } else { format!("http://{url}") };
            Server { url: url.trim_end_matches('/').into(), has_failed: AtomicBool::new(false) }
        };
        let servers: Vec<_> =
            urls.split_whitespace().filter(|word| !word.starts_with("ima:")).map(server).collect();
        let path = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let cache_home = || path("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let cache =
            path("DEBUGINFOD_CACHE_PATH").or_else(|| Some(cache_home()?.join("debuginfod_client")))?;
        (!servers.is_empty()).then(|| Self {
            servers,
            cache,
            limits: Limits::new(|name| std::env::var(name).ok()),
            agent: OnceLock::new(),
            activity: Mutex::default(),
            warnings: Mutex::default(),
            is_skipped: Arc::default(),
            is_idle: Arc::new(true.into()),
        })
    }

    pub fn activity(&self) -> Activity {
        lock(&self.activity).clone()
    }

    pub fn take_warnings(&self) -> Vec<String> {
        let mut warnings = std::mem::take(&mut *lock(&self.warnings));
        warnings.sort();
        warnings.dedup();
        warnings
    }

    /// `what` is `debuginfo` or `executable`.
    pub fn fetch(&self, id: &BuildId, what: &str) -> Option<ElfFile> {
        let path = self.cache.join(id.to_string()).join(what);
        let verified = |path: &Path| ElfFile::open(path).ok().filter(|file| file.has_build_id(id));
        let is_recent_miss = |miss: fs::Metadata| {
            miss.len() == 0
                && miss.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age < MISS_LIFETIME))
        };
        if let Some(file) = verified(&path) {
            return Some(file);
        } else if fs::metadata(&path).is_ok_and(is_recent_miss) || id.0.is_empty() {
            return None;
        }
        let mut misses = 0;
        for server in self.servers.iter().filter(|server| !server.has_failed.load(Ordering::Relaxed)) {
            if self.is_skipped.load(Ordering::Relaxed) {
                return None;
            }
            match self.ask(server, &format!("{}/buildid/{id}/{what}", server.url), &path) {
                Ok(file) if verified(file.path()).is_none() => {
                    self.give_up_on(server, &format!("sent a file that is not of build {id}"));
                }
                Ok(file) => return file.persist(&path).ok().and_then(|_| verified(&path)),
                Err(Failure::NotFound) => misses += 1,
                Err(Failure::Skipped) => {
                    lock(&self.warnings).push("skipped debuginfod, so some names may be missing".into());
                }
                Err(Failure::OverLimit(problem)) => {
                    lock(&self.warnings).push(format!("debuginfod server {} {problem}", server.url));
                }
                Err(Failure::Transient(problem) | Failure::Permanent(problem)) => {
                    self.give_up_on(server, &problem);
                }
            }
        }
        if misses == self.servers.len() {
            // Cache the miss as an empty file. If that fails, the next report merely asks again.
            let _ = fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(&path, ""));
        }
        None
    }

    fn give_up_on(&self, server: &Server, problem: &str) {
        if !server.has_failed.swap(true, Ordering::Relaxed) {
            let warning = format!("debuginfod server {} {problem}, and is not asked again", server.url);
            lock(&self.warnings).push(warning);
        }
    }

    fn ask(&self, server: &Server, url: &str, destination: &Path) -> Result<NamedTempFile, Failure> {
        self.change_activity(|servers| servers.push(server.url.clone()));
        let mut result = self.download(url, destination);
        for _ in 0..self.limits.retries {
            if !matches!(result, Err(Failure::Transient(_))) || server.has_failed.load(Ordering::Relaxed) {
                break;
            }
            result = self.download(url, destination);
        }
        self.change_activity(|servers| {
            if let Some(index) = servers.iter().position(|url| *url == server.url) {
                servers.remove(index);
            }
        });
        result
    }

    fn change_activity(&self, change: impl FnOnce(&mut Vec<String>)) {
        let mut activity = lock(&self.activity);
        change(&mut activity.servers);
        self.is_idle.store(activity.servers.is_empty(), Ordering::SeqCst);
    }

    fn download(&self, url: &str, destination: &Path) -> Result<NamedTempFile, Failure> {
        const POLL_INTERVAL: Duration = Duration::from_millis(50);
        let unwritable = |error: std::io::Error| {
            Failure::Permanent(format!(
                "has a file that cannot be kept in {} ({error})",
                self.cache.display()
            ))
        };
        let directory = destination.with_file_name("");
        let mut file = fs::create_dir_all(&directory)
            .and_then(|()| NamedTempFile::new_in(&directory))
            .map_err(unwritable)?;
        let download = Download::start(self.agent.get_or_init(new_agent).clone(), url.into())
            .map_err(|error| Failure::Transient(format!("could not be asked ({error})")))?;
        let started = Instant::now();
        let (mut announced, mut received) = (0, 0);
        // Both are updated each time that another `MIN_PROGRESS_BYTES` have arrived.
        let (mut last_progress, mut received_at_last_progress) = (started, 0);
        loop {
            match download.next(POLL_INTERVAL) {
                Some(Part::Length(length)) => announced = length,
                Some(Part::Bytes(bytes)) => {
                    file.write_all(&bytes).map_err(unwritable)?;
                    received += bytes.len() as u64;
                    lock(&self.activity).received_bytes += bytes.len() as u64;
                }
                Some(Part::End) => return Ok(file),
                Some(Part::NotFound) => return Err(Failure::NotFound),
                Some(Part::Failed(error)) => return Err(Failure::Transient(format!("failed ({error})"))),
                None => {}
            }
            if received - received_at_last_progress >= MIN_PROGRESS_BYTES {
                last_progress = Instant::now();
                received_at_last_progress = received;
            }
            self.check_limits(announced.max(received), started, last_progress)?;
        }
    }

    fn check_limits(&self, bytes: u64, started: Instant, last_progress: Instant) -> Result<(), Failure> {
        let Limits { timeout, most_time, most_bytes, .. } = self.limits;
        if self.is_skipped.load(Ordering::Relaxed) {
            Err(Failure::Skipped)
        } else if bytes > most_bytes {
            Err(Failure::OverLimit(format!(
                "has a file of over {most_bytes} bytes (DEBUGINFOD_MAXSIZE sets that)"
            )))
        } else if let Some(seconds) = exceeded_limit_seconds(started, most_time) {
            Err(Failure::OverLimit(format!(
                "took over {seconds} s for a file (DEBUGINFOD_MAXTIME sets that)"
            )))
        } else if let Some(seconds) = exceeded_limit_seconds(last_progress, timeout) {
            Err(Failure::Transient(format!("stalled for {seconds} s (DEBUGINFOD_TIMEOUT sets that)")))
        } else {
            Ok(())
        }
    }
}

/// Returns the limit in seconds, if more time than that has elapsed.
fn exceeded_limit_seconds(since: Instant, limit: Option<Duration>) -> Option<u64> {
    limit.filter(|limit| since.elapsed() > *limit).map(|limit| limit.as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_are_those_of_elfutils_and_zero_is_no_limit() {
        let timeout = Some(Duration::from_secs(90));
        let unset = Limits { timeout, retries: 2, most_time: None, most_bytes: DEFAULT_MAX_FILE_BYTES };
        assert_eq!(Limits::new(|_| None), unset);
        for off in ["0", "-1"] {
            assert_eq!(Limits::new(|_| Some(off.into())), Limits { timeout: None, retries: 0, ..unset });
        }
    }
}
