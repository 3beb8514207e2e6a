//! A directory to run the programs in, as the current user or as an ordinary (unprivileged) user.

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

use crate::machine::is_root;

/// A sandbox for a test that opens perf events. It skips the test if the machine does not allow that.
///
/// `sandbox!()` runs commands as the current user, `sandbox!(root)` as root, and `sandbox!(user)` as an ordinary user.
macro_rules! sandbox {
    () => {{
        needs!(
            $crate::machine::is_root() || $crate::machine::paranoid() <= 2,
            "root or perf_event_paranoid <= 2"
        );
        $crate::sandbox::Sandbox::new()
    }};
    (root) => {{
        needs!($crate::machine::is_root(), "root");
        $crate::sandbox::Sandbox::new()
    }};
    (user) => {{
        needs!($crate::machine::paranoid() == 2, "perf_event_paranoid = 2");
        $crate::sandbox::Sandbox::new().for_ordinary_user()
    }};
}

/// A sandbox for an ordinary user and, if the tests run as root, another for root.
macro_rules! user_and_root {
    () => {{
        let mut sandboxes = vec![sandbox!(user)];
        if $crate::machine::is_root() {
            sandboxes.push($crate::sandbox::Sandbox::new());
        }
        sandboxes
    }};
}

pub fn testdata(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata").join(name)
}

/// Polls until the condition holds. Tests use this instead of fixed sleeps. The timeout only ends a broken test.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The write end of a pipe whose read end is closed.
pub fn closed_pipe() -> std::io::PipeWriter {
    let (_reader, writer) = std::io::pipe().unwrap();
    writer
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

    /// Waits for the command to end. Returns its exit status, or `None` if a signal killed it.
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
    /// The uid and gid that commands run with. `None` means the current user.
    user: Option<u32>,
    /// Another user may lack access to the build directory. So `.bin` links to the programs through these
    /// descriptors, which every command inherits.
    _programs: Vec<File>,
    /// Tests that run as one user share that user's allowance of locked memory.
    /// Each sandbox holds a shared lock on this file. A test that needs the whole allowance locks it exclusively.
    allowance: File,
    /// Replaces the cache folder in `directory`.
    private_cache: Option<tempfile::TempDir>,
}

impl Sandbox {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
        let bin = directory.path().join(".bin");
        fs::create_dir(&bin).unwrap();
        let mut programs = Vec::new();
        for path in
            [env!("CARGO_BIN_EXE_precord"), env!("CARGO_BIN_EXE_preport"), env!("CARGO_BIN_EXE_pstat")]
        {
            let file = File::open(path).unwrap();
            rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty()).unwrap();
            let link = bin.join(Path::new(path).file_name().unwrap());
            std::os::unix::fs::symlink(format!("/proc/self/fd/{}", file.as_raw_fd()), link).unwrap();
            programs.push(file);
        }
        let allowance = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("allowance")).unwrap();
        allowance.lock_shared().unwrap();
        Self { directory, user: None, _programs: programs, allowance, private_cache: None }
    }

    /// Waits until no other test uses this user's allowance of locked memory.
    pub fn with_the_whole_allowance(self) -> Self {
        if self.user.is_none() {
            self.allowance.unlock().unwrap();
            self.allowance.lock().unwrap();
        }
        self
    }

    /// If the tests run as root, each sandbox gets a user of its own, and so its own allowance of locked memory.
    pub fn for_ordinary_user(self) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(61_000);
        Self { user: is_root().then(|| NEXT.fetch_add(1, Ordering::Relaxed)), ..self }
    }

    /// Replaces the links to the programs with copies. A simulation runs its program again by path, and another user
    /// may lack access to the build directory.
    pub fn with_copies_of_the_programs(self) -> Self {
        let programs = [env!("CARGO_BIN_EXE_precord"), env!("CARGO_BIN_EXE_pstat")];
        let copied =
            Command::new("cp").arg("--remove-destination").args(programs).arg(self.path(".bin")).status();
        assert!(copied.unwrap().success());
        self
    }

    /// Gives its user a cache folder that nobody else can write to, as `precord --heap` demands.
    pub fn with_private_cache(self) -> Self {
        let parent = if is_root() { "/var/cache".into() } else { std::env::var_os("HOME").unwrap() };
        let cache = tempfile::Builder::new()
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .unwrap();
        std::os::unix::fs::chown(&cache, self.user, self.user).unwrap();
        Self { private_cache: Some(cache), ..self }
    }

    /// Whether its commands run as root.
    pub fn is_root(&self) -> bool {
        is_root() && self.user.is_none()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// A file that does not exist yet reads as empty.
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

    /// Builds a workload into the sandbox as `name`. The result is cached between tests and runs.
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
            let status = Command::new("sh").args(["-c", &script]).args([&source, &partial]).status().unwrap();
            assert!(status.success(), "`{compiler}` cannot build {source:?}");
            fs::rename(partial, &built).unwrap();
        }
        // If this process wrote the copy, another test's fork could inherit the open file. Running the copy would
        // then fail with "Text file busy".
        assert!(Command::new("cp").arg(built).arg(self.path(name)).status().unwrap().success());
    }

    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        let path = format!("{}:{}", self.path(".bin").display(), std::env::var("PATH").unwrap());
        command.args(["-c", script]).current_dir(&self.directory).env("PATH", path).stdin(Stdio::null());
        for variable in ["DEBUGINFOD_URLS", "COLUMNS", "NO_COLOR", "SUDO_UID", "SUDO_GID"] {
            command.env_remove(variable);
        }
        command
            .env(
                "XDG_CACHE_HOME",
                self.private_cache.as_ref().map_or(self.path("cache"), |cache| cache.path().into()),
            )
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

    /// Checks that the script succeeds, and returns its standard output.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        let outcome = self.run(script);
        assert_eq!(outcome.status, 0, "{script}: {outcome:?}");
        outcome.out
    }

    /// Checks that the script succeeds, and returns its standard error.
    #[track_caller]
    pub fn stderr(&self, script: &str) -> String {
        let outcome = self.run(script);
        assert_eq!(outcome.status, 0, "{script}: {outcome:?}");
        outcome.err
    }

    /// Checks that the script exits with `status`, and prints only one line, on standard error, with all the phrases.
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

    #[track_caller]
    pub fn wait_for_file(&self, name: &str) {
        wait_until(&format!("there is a file {name}"), || self.path(name).exists());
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
