//! A directory to run the programs in, as ourselves or as an ordinary user.

use std::collections::hash_map::DefaultHasher;
use std::fs::{self, File};
use std::hash::{Hash, Hasher};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

/// Ends a test that this machine cannot run, and says so past the harness's capture of output.
macro_rules! needs {
    ($is_met:expr, $($what:tt)+) => {
        let is_met: bool = $is_met;
        if !is_met {
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            let line = format!("SKIPPED {test}: needs {}\n", format!($($what)+));
            std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
            return;
        }
    };
}

/// A sandbox for a test that opens perf events.
macro_rules! sandbox {
    () => {{
        needs!(
            $crate::sandbox::is_root() || $crate::sandbox::paranoid() <= 2,
            "root or perf_event_paranoid <= 2"
        );
        $crate::sandbox::Sandbox::new()
    }};
    (root) => {{
        needs!($crate::sandbox::is_root(), "root");
        $crate::sandbox::Sandbox::new()
    }};
    (user) => {{
        needs!($crate::sandbox::paranoid() == 2, "perf_event_paranoid = 2");
        $crate::sandbox::Sandbox::new().for_ordinary_user()
    }};
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn paranoid() -> i32 {
    fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")
        .map_or(4, |level| level.trim().parse().unwrap())
}

pub fn has_pmu() -> bool {
    precord_record::event::Catalog::of_this_machine().has_hardware_counters()
}

pub fn has(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .any(|directory| directory.join(program).is_file())
}

pub fn testdata(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata").join(name)
}

/// Waits for a state, never for a time. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub out: String,
    pub err: String,
}

/// A command in a process group of its own, which is killed when this is dropped.
pub struct Background(pub Child);

impl Background {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn wait(&mut self) -> Option<i32> {
        wait_until("it exits", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process_group(
            rustix::process::Pid::from_child(&self.0),
            rustix::process::Signal::KILL,
        );
        let _ = self.0.wait();
    }
}

pub struct Sandbox {
    directory: tempfile::TempDir,
    user: Option<u32>,
    /// The programs are reached through these, since another user may not get into the build directory.
    programs: Vec<File>,
    /// Under a shared lock. Unless root runs them, all tests draw on one user's allowance of locked memory.
    allowance: File,
}

impl Sandbox {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
        fs::create_dir(directory.path().join(".bin")).unwrap();
        let link = |path: &str| {
            let (path, file) = (Path::new(path), File::open(path).unwrap());
            rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty()).unwrap();
            let link = directory.path().join(".bin").join(path.file_name().unwrap());
            std::os::unix::fs::symlink(format!("/proc/self/fd/{}", file.as_raw_fd()), link).unwrap();
            file
        };
        let programs =
            [env!("CARGO_BIN_EXE_precord"), env!("CARGO_BIN_EXE_preport"), env!("CARGO_BIN_EXE_pstat")]
                .map(link)
                .into();
        let allowance = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("allowance")).unwrap();
        allowance.lock_shared().unwrap();
        Self { directory, user: None, programs, allowance }
    }

    pub fn with_the_whole_allowance(self) -> Self {
        if self.user.is_none() {
            self.allowance.unlock().and_then(|()| self.allowance.lock()).unwrap();
        }
        self
    }

    /// Each gets a user of its own, because the allowance of locked memory is by user.
    pub fn for_ordinary_user(self) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(61_000);
        Self { user: is_root().then(|| NEXT.fetch_add(1, Ordering::Relaxed)), ..self }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn copy(&self, testdata_name: &str) {
        let from = testdata(testdata_name);
        self.write(from.file_name().unwrap().to_str().unwrap(), fs::read(&from).unwrap());
    }

    /// Builds a workload as most people would: optimized, with debug information and no frame pointers.
    pub fn build(&self, source: &str) {
        let (name, extension) = source.split_once('.').unwrap();
        let compiler = if extension == "c" { "cc" } else { "c++" };
        self.build_with(
            source,
            name,
            &format!("{compiler} -O2 -g -fomit-frame-pointer -pthread -Wl,--build-id"),
        );
    }

    /// The result is kept between tests and runs.
    pub fn build_with(&self, source: &str, name: &str, compiler: &str) {
        static BUILDING: Mutex<()> = Mutex::new(());
        let source = testdata("workloads").join(source);
        let mut key = DefaultHasher::new();
        (fs::read(&source).unwrap(), &source, compiler).hash(&mut key);
        let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{:x}", key.finish()));
        let _one_at_a_time = BUILDING.lock();
        if !built.exists() {
            let partial = built.with_extension(std::process::id().to_string());
            let script = format!("{compiler} -o \"$1\" \"$0\"");
            assert!(
                Command::new("sh")
                    .args(["-c", &script])
                    .args([&source, &partial])
                    .status()
                    .unwrap()
                    .success()
            );
            fs::rename(partial, &built).unwrap();
        }
        // A file that this process had open for writing could be held by another test's fork, and not run.
        assert!(Command::new("cp").arg(built).arg(self.path(name)).status().unwrap().success());
    }

    pub fn command(&self, script: &str) -> Command {
        assert!(!self.programs.is_empty());
        let mut command = Command::new("sh");
        let path = format!("{}:{}", self.path(".bin").display(), std::env::var("PATH").unwrap());
        command.args(["-c", script]).current_dir(&self.directory).env("PATH", path).stdin(Stdio::null());
        for variable in ["DEBUGINFOD_URLS", "COLUMNS", "NO_COLOR", "SUDO_UID", "SUDO_GID"] {
            command.env_remove(variable);
        }
        command
            .env("XDG_CACHE_HOME", self.path("cache"))
            .env("PERF_BUILDID_DIR", self.path("perf-cache"))
            .env("TERM", "xterm");
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    pub fn run(&self, script: &str) -> Outcome {
        let output = self.command(script).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Outcome {
            status: output.status.code().unwrap_or(-1),
            out: text(&output.stdout),
            err: text(&output.stderr),
        }
    }

    /// Its standard output.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        let outcome = self.run(script);
        assert_eq!(outcome.status, 0, "{script}: {outcome:?}");
        outcome.out
    }

    /// Checks that it fails with one line that holds each of the phrases.
    #[track_caller]
    pub fn fails(&self, script: &str, status: i32, phrases: &[&str]) {
        let outcome = self.run(script);
        let is_clear =
            outcome.err.lines().count() == 1 && phrases.iter().all(|phrase| outcome.err.contains(phrase));
        assert!(outcome.status == status && is_clear && outcome.out.is_empty(), "{script}: {outcome:?}");
    }

    pub fn start(&self, command: &str) -> Background {
        Background(self.command(&format!("exec {command}")).process_group(0).spawn().unwrap())
    }

    /// Waits until a growing recording holds this many samples.
    pub fn wait_for_samples(&self, file: &str, samples: u64) {
        wait_until("there are samples", || {
            let info = serde_json::from_str::<serde_json::Value>(
                &self.run(&format!("preport info --format json {file}")).out,
            );
            info.is_ok_and(|info| info["samples"].as_u64() >= Some(samples))
        });
    }
}
