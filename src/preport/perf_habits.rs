//! Compatibility with `perf report` and `perf script`: translates their subcommands and options into preport's.

use std::ffi::OsString;
use std::path::Path;

#[derive(clap::Args, Debug)]
pub struct PerfOptions {
    /// The table is always plain text
    #[arg(long = "stdio", hide = true, global = true)]
    _stdio: bool,

    /// Always refused, with a message that says what to do instead
    #[arg(short = 'k', long = "vmlinux", hide = true, global = true, value_name = "FILE", value_parser = refuse_vmlinux)]
    _vmlinux: Option<()>,
}

fn refuse_vmlinux(_: &str) -> Result<(), &'static str> {
    Err("preport takes the kernel's names from /proc/kallsyms, so leave out -k; \
        for another machine's perf.data, run `preport pack perf.data -o named.data` there")
}

/// The command line, with perf's subcommands and `--header-only` replaced.
pub fn command_line() -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    // A recording may be called `report` or `script` too.
    match words.get(1).filter(|word| !is_recording(word.as_ref())).and_then(|word| word.to_str()) {
        Some("report") => drop(words.remove(1)),
        Some("script") => words[1] = "--format=script".into(),
        _ => {}
    }
    for (option, view) in [("--header-only", "info"), ("--tui", "tui")] {
        if let Some(index) = words.iter().position(|word| word == option) {
            words.remove(index);
            words.insert(1, view.into());
        }
    }
    words
}

fn is_recording(path: &Path) -> bool {
    use std::io::Read;
    let mut start = [0; 8];
    let is_read =
        path.is_file() && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    is_read && (start.starts_with(&precord_format::MAGIC) || precord_record::import::is_perf_data(&start))
}

/// Whether a key of `--sort` is perf's name for a column of costs.
/// Such keys are ignored, because tables always show costs and are sorted by them.
pub fn is_cost_column(key: &str) -> bool {
    ["overhead", "period", "sample"].iter().any(|column| key.eq_ignore_ascii_case(column))
}
