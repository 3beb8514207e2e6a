//! Infers the output format from the file name extension of `-o`.

use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;

use super::options::Format;
use crate::cli::usage_error;

/// A format's own name works as an extension. These are the other extensions that select a format.
const OTHER_ENDINGS: [(&str, Format); 6] = [
    (".htm", Format::Html),
    (".pb.gz", Format::Pprof),
    (".pprof.gz", Format::Pprof),
    (".pb", Format::Pprof),
    (".prof", Format::Pprof),
    (".collapsed", Format::Folded),
];

/// Extensions of formats that preport cannot write, each with advice on what to do instead.
const FOREIGN_ENDINGS: [(&[&str], &str); 4] = [
    (&["png", "jpg", "jpeg", "gif", "pdf"], "for a browser, use .html or .svg"),
    (&["xlsx", "xls", "ods", "tsv", "xml", "yaml", "yml", "parquet"], "use .csv or .json"),
    (&["gz", "zst", "xz", "bz2", "zip", "tgz"], "use .pb.gz for pprof, or pipe the output to a compressor"),
    (&["data"], "to copy a recording, use `preport pack`"),
];

fn lowercase_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub fn format_of(path: &Path) -> Option<Format> {
    let name = lowercase_name(path);
    let other = OTHER_ENDINGS.iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, format)| *format);
    other.or_else(|| Format::from_str(name.rsplit_once('.')?.1, true).ok())
}

/// Fails if the extension is in `FOREIGN_ENDINGS`. Otherwise a text table would be written under a misleading name.
pub fn refuse_foreign(path: &Path) -> Result<()> {
    let name = lowercase_name(path);
    let Some((_, ending)) = name.rsplit_once('.').filter(|_| format_of(path).is_none()) else {
        return Ok(());
    };
    match FOREIGN_ENDINGS.iter().find(|(endings, _)| endings.contains(&ending)) {
        Some((_, remedy)) => Err(usage_error(format!("there is no format for a .{ending} file; {remedy}"))),
        None => Ok(()),
    }
}
