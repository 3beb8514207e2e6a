//! From file names to a profile with names.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use precord_report::profile::{Input, Profile};
use precord_report::symbols::{Search, Symbolizer};

use super::options::Options;
use crate::cli::progress::NamingBar;
use crate::precord::DEFAULT_FILE;

/// The files named anywhere on the command line, or else the default.
pub fn paths(options: &Options, after_view: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let named = [&options.files.files[..], after_view, &options.input.input].concat();
    match named.is_empty() {
        true if Path::new(DEFAULT_FILE).exists() => Ok(vec![DEFAULT_FILE.into()]),
        true => bail!("there is no {DEFAULT_FILE} here; record one with `precord ./app`, or name a file"),
        false => Ok(named),
    }
}

pub fn search(options: &Options) -> Result<Arc<Search>> {
    for path in options.input.debug_dir.iter().chain(&options.input.symfs) {
        std::fs::metadata(path).with_context(|| format!("cannot read {path:?}"))?;
    }
    let perf_cache = std::env::var_os("PERF_BUILDID_DIR")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".debug")));
    Ok(Arc::new(Search::new(options.input.symfs.clone(), options.input.debug_dir.clone(), perf_cache)))
}

pub fn open(path: &Path) -> Result<Input> {
    if path == Path::new("-") {
        if io::stdin().is_terminal() {
            bail!("standard input is a terminal; pipe a recording into it");
        }
        return Ok(Input::Stream(Box::new(io::stdin())));
    }
    let file = File::open(path)?;
    match file.metadata()? {
        metadata if metadata.is_dir() => bail!("it is a directory"),
        metadata if metadata.is_file() => Ok(Input::File(file)),
        _ => Ok(Input::Stream(Box::new(file))),
    }
}

pub fn load(options: &Options, paths: &[PathBuf]) -> Result<Profile> {
    let mut symbolizer = Symbolizer::new(search(options)?);
    let mut profile = Profile::default();
    for path in paths {
        let loaded = open(path).and_then(|input| Ok(profile.load(&path.to_string_lossy(), input)?));
        loaded.with_context(|| format!("cannot read {path:?}"))?;
    }
    let bar = NamingBar::new();
    let mut find = || profile.find_names(&mut symbolizer, &bar);
    if options.output.quiet {
        find()
    } else {
        bar.during(find)
    };
    profile.settle()?;
    Ok(profile)
}
