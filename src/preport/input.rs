//! Opens the recordings and loads them into a symbolized profile.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use flate2::read::MultiGzDecoder;
use precord_record::import::{self, Source};
use precord_record::recorder::ChunkWriter;
use precord_report::code::CodeFinder;
use precord_report::profile::{Input, Loaded, Loader, Profile};
use precord_report::symbols::{Search, Symbolizer};

use super::options::Options;
use super::views::View;
use super::waiting::{let_ctrl_c_skip, with_progress};
use crate::cli::progress::NamingBar;
use crate::precord::DEFAULT_FILE;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The files named anywhere on the command line. `after_view` are those that follow the subcommand.
pub fn named_files(options: &Options, after_view: &[PathBuf]) -> Vec<PathBuf> {
    let after_g = options.table.call_graph.as_ref().map_or(&[][..], |tree| tree.file.as_slice());
    [after_g, &options.files.files, after_view, &options.input.input].concat()
}

/// The files named on the command line, or else the default.
pub fn paths(options: &Options, after_view: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let named = named_files(options, after_view);
    if !named.is_empty() {
        return Ok(named);
    }
    match [DEFAULT_FILE, "perf.data"].into_iter().map(PathBuf::from).find(|path| path.exists()) {
        Some(path) => Ok(vec![path]),
        None => bail!(
            "there is no {DEFAULT_FILE} or perf.data here; record one with `precord ./app`, or name a file"
        ),
    }
}

/// Where to look for binaries and debug files. It is created once, and shared by later calls.
pub fn search(options: &Options) -> Result<Arc<Search>> {
    let input = &options.input;
    for path in input.debug_dir.iter().chain(&input.symfs).chain(&input.source_dir) {
        std::fs::metadata(path).with_context(|| format!("cannot read {path:?}"))?;
    }
    let perf_cache = || {
        std::env::var_os("PERF_BUILDID_DIR")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".debug")))
    };
    if let Some(search) = input.search.get() {
        return Ok(search.clone());
    }
    let search = Search::new(input.symfs.clone(), input.debug_dir.clone(), perf_cache());
    if let Some(client) = &search.debuginfod {
        let_ctrl_c_skip(client).context("cannot handle Ctrl-C")?;
    }
    Ok(input.search.get_or_init(|| Arc::new(search)).clone())
}

pub fn code_finder(options: &Options) -> Result<CodeFinder> {
    Ok(CodeFinder { search: search(options)?, source_directories: options.input.source_dir.clone() })
}

/// Opens a recording. A perf.data is first converted to precord's format, in a temporary file.
pub fn open(options: &Options, path: &Path) -> Result<Input> {
    let search = search(options)?;
    let opened = open_bytes(path).and_then(|(start, input)| match input {
        _ if !import::is_perf_data(&start) => Ok(input),
        Input::File(file) => convert(options, search, Source::File(file)),
        Input::Stream(stream) => convert(options, search, Source::Stream(stream)),
    });
    opened.with_context(|| format!("cannot read {path:?}"))
}

/// Opens `path`, where `-` is standard input, and unpacks gzip. Also returns the first 8 bytes, which identify the
/// format.
fn open_bytes(path: &Path) -> Result<(Vec<u8>, Input)> {
    let file = (path != Path::new("-")).then(|| File::open(path)).transpose()?;
    let metadata = file.as_ref().map(File::metadata).transpose()?;
    if metadata.as_ref().is_some_and(|metadata| metadata.is_dir()) {
        bail!("it is a directory");
    } else if file.is_none() && io::stdin().is_terminal() {
        bail!("standard input is a terminal; pipe a recording into it");
    }
    let stream: Box<dyn Read + Send> = match &file {
        Some(file) => Box::new(file.try_clone()?),
        None => Box::new(io::stdin()),
    };
    let (start, stream) = peek(stream)?;
    if start.starts_with(&GZIP_MAGIC) {
        let (start, unpacked) = peek(Box::new(UntilCut(MultiGzDecoder::new(stream))))?;
        return Ok((start, Input::Stream(unpacked)));
    }
    Ok(match file.filter(|_| metadata.is_some_and(|metadata| metadata.is_file())) {
        Some(file) => (start, Input::File(file)),
        None => (start, Input::Stream(stream)),
    })
}

/// Ends where a truncated gzip file ends, so that it opens as any truncated recording does.
struct UntilCut<Decoder>(Decoder);

impl<Decoder: Read> Read for UntilCut<Decoder> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
            result => result,
        }
    }
}

/// Returns the first 8 bytes, and a stream that still begins with them.
fn peek(mut stream: Box<dyn Read + Send>) -> io::Result<(Vec<u8>, Box<dyn Read + Send>)> {
    let mut start = Vec::new();
    stream.by_ref().take(8).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(io::Cursor::new(start).chain(stream))))
}

fn convert(options: &Options, search: Arc<Search>, source: Source) -> Result<Input> {
    let converted = tempfile::tempfile().context("cannot create a temporary file")?;
    let (bar, mut symbolizer) = (NamingBar::new(), Symbolizer::new(search.clone()).keeping_binaries_loaded());
    let progress = bar.clone();
    let namer = Box::new(move |requests| symbolizer.name(requests, &progress));
    let writer = ChunkWriter::new(Box::new(converted.try_clone()?), Some(namer))?;
    let is_for_pack = matches!(options.view, Some(View::Pack(_)));
    let writer = if is_for_pack { writer } else { writer.compressing_lightly() };
    let finder = search.clone();
    let work = || import::import(source, Box::new(move |module| finder.open_binary(module)), writer);
    with_progress(options, &search, &bar, work)?;
    Ok(Input::File(converted))
}

pub fn load(options: &Options, paths: &[PathBuf]) -> Result<Profile> {
    let mut loader = Loader::default();
    for path in paths {
        loader = read(loader, path, open(options, path)?)?;
    }
    Ok(finish(options, loader)?.profile)
}

pub fn read(loader: Loader, path: &Path, input: Input) -> Result<Loader> {
    loader.read(&path.to_string_lossy(), input).with_context(|| format!("cannot read {path:?}"))
}

/// Finishes loading, and symbolizes the unnamed addresses from this machine's binaries. Shows a progress bar.
pub fn finish(options: &Options, loader: Loader) -> Result<Loaded> {
    let search = search(options)?;
    let bar = NamingBar::new();
    let work = || loader.finish_with_local_names(&mut Symbolizer::new(search.clone()), &bar);
    Ok(with_progress(options, &search, &bar, work)?)
}
