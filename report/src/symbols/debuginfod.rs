//! A debuginfod client that shares elfutils' cache. It is the only code that uses the network.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use precord_format::BuildId;

use super::Progress;
use super::file::ElfFile;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server that sends less than this within the time-out counts as hanging.
const LEAST_BYTES: u64 = 16 << 10;
const LARGEST_FILE: u64 = 16 << 30;
/// An empty file in the cache says that no server had it. That is believed for this long.
const MISS_LIFETIME: Duration = Duration::from_secs(600);

struct Server {
    url: String,
    has_failed: AtomicBool,
}

pub struct Debuginfod {
    servers: Vec<Server>,
    cache: PathBuf,
    timeout: Duration,
    agent: OnceLock<ureq::Agent>,
    warnings: Mutex<Vec<String>>,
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
        let caches = || path("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let cache = path("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches()?.join("debuginfod_client")))?;
        let seconds =
            std::env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|seconds| seconds.trim().parse::<u32>().ok());
        let timeout = seconds
            .filter(|seconds| *seconds > 0)
            .map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.into()));
        (!servers.is_empty()).then(|| Self {
            servers,
            cache,
            timeout,
            agent: OnceLock::new(),
            warnings: Mutex::default(),
        })
    }

    pub fn take_warnings(&self) -> Vec<String> {
        let mut warnings = std::mem::take(&mut *self.warnings.lock().unwrap_or_else(PoisonError::into_inner));
        warnings.sort();
        warnings
    }

    /// `what` is `debuginfo` or `executable`.
    pub fn fetch(&self, id: &BuildId, what: &str, progress: &dyn Progress) -> Option<ElfFile> {
        let path = self.cache.join(id.to_string()).join(what);
        let verified = |path: &Path| ElfFile::open(path).ok().filter(|file| file.has_build_id(id));
        let is_fresh = |miss: fs::Metadata| {
            miss.len() == 0
                && miss.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age < MISS_LIFETIME))
        };
        if let Some(file) = verified(&path) {
            return Some(file);
        } else if fs::metadata(&path).is_ok_and(is_fresh) || id.0.is_empty() {
            return None;
        }
        let mut is_missing_everywhere = true;
        for server in &self.servers {
            if server.has_failed.load(Ordering::Relaxed) {
                is_missing_everywhere = false;
                continue;
            }
            let problem = match self.download(&format!("{}/buildid/{id}/{what}", server.url), &path, progress)
            {
                Ok(None) => continue,
                Ok(Some(file)) if verified(file.path()).is_none() => {
                    format!("sent a file that is not of build {id}")
                }
                Ok(Some(file)) => return file.persist(&path).ok().and_then(|_| verified(&path)),
                Err(problem) => problem,
            };
            is_missing_everywhere = false;
            if !server.has_failed.swap(true, Ordering::Relaxed) {
                let warning = format!("debuginfod server {} {problem}, and is not asked again", server.url);
                self.warnings.lock().unwrap_or_else(PoisonError::into_inner).push(warning);
            }
        }
        if is_missing_everywhere {
            // Without the mark, the next report merely asks again.
            let _ = fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(&path, ""));
        }
        None
    }

    /// `None` if the server does not have it.
    fn download(
        &self,
        url: &str,
        to: &Path,
        progress: &dyn Progress,
    ) -> Result<Option<tempfile::NamedTempFile>, String> {
        let hangs = || format!("was silent for {} s (DEBUGINFOD_TIMEOUT sets that)", self.timeout.as_secs());
        let failed = |error: ureq::Error| {
            if matches!(error, ureq::Error::Timeout(_)) { hangs() } else { format!("failed ({error})") }
        };
        let mut body = match self.agent.get_or_init(|| self.new_agent()).get(url).call() {
            Ok(response) => response.into_body().into_reader(),
            Err(ureq::Error::StatusCode(404)) => return Ok(None),
            Err(error) => return Err(failed(error)),
        };
        let unwritable = |error: std::io::Error| {
            format!("has a file that cannot be kept in {} ({error})", self.cache.display())
        };
        let directory = to.with_file_name("");
        let mut file = fs::create_dir_all(&directory)
            .and_then(|()| tempfile::NamedTempFile::new_in(&directory))
            .map_err(unwritable)?;
        let (mut buffer, mut received, mut milestone) = (vec![0; 1 << 16], 0, (Instant::now(), 0));
        while let size @ 1.. = body.read(&mut buffer).map_err(|error| failed(error.into()))? {
            file.write_all(&buffer[..size]).map_err(unwritable)?;
            received += size as u64;
            progress.downloaded(received);
            match received - milestone.1 {
                _ if received > LARGEST_FILE => {
                    return Err(format!("sent more than {} GiB", LARGEST_FILE >> 30));
                }
                LEAST_BYTES.. => milestone = (Instant::now(), received),
                _ if milestone.0.elapsed() > self.timeout => return Err(hangs()),
                _ => {}
            }
        }
        Ok(Some(file))
    }

    fn new_agent(&self) -> ureq::Agent {
        // The alternative, aws-lc, takes minutes to build, and public debug files need no post-quantum secrecy.
        #[allow(deprecated)]
        let tls = ureq::tls::TlsConfig::builder()
            .root_certs(ureq::tls::RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let timeout = Some(self.timeout);
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("preport/", env!("CARGO_PKG_VERSION")));
        config
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_recv_response(timeout)
            .timeout_per_read(timeout)
            .build()
            .into()
    }
}
