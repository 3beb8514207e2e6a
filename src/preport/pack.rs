//! `preport pack`: copies a recording, adding the function names that this machine's binaries provide.

use std::io::{self, IsTerminal, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use precord_format::{Chunk, Names, Writer};
use precord_report::note::NoteKind;
use precord_report::profile::{BinaryId, Input, Loaded, Loader, Profile};
use precord_report::text::units::bytes;

use super::input;
use super::options::{Options, PackOptions};
use super::waiting::with_progress;
use crate::cli::links::refuse_untrusted_symlinks;
use crate::cli::progress::NamingBar;
use crate::cli::usage_error;

pub fn run(options: &Options, pack_options: &PackOptions) -> Result<()> {
    let Some(target) = options.output.output.as_deref() else {
        return Err(usage_error("name the file to write with -o"));
    };
    let [path] = &input::paths(options, &pack_options.files.files)?[..] else {
        return Err(usage_error("pack takes one recording"));
    };
    if target == Path::new("-") && io::stdout().is_terminal() {
        bail!("a recording is not text; redirect it, or name a file with -o");
    }
    let mut original = match input::open(options, path)? {
        Input::File(file) => file,
        Input::Stream(mut stream) => {
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut stream, &mut copy)?;
            copy
        }
    };
    let loader = input::read(Loader::default(), path, Input::File(original.try_clone()?))?;
    let Loaded { profile, added_names } = input::finish(options, loader)?;
    let query = options.query_for(&profile)?;
    if query.select(&profile)?.has_sample_filter() {
        return Err(usage_error("pack keeps every sample; leave out the filters"));
    }

    // The original chunks are copied unchanged, so that kinds of chunk that only a newer precord knows are preserved.
    let mut additions = Writer::without_file_header(Vec::new());
    for names in added_names {
        let (segment, module) = profile[BinaryId(names.module.0)].home;
        additions.write(segment, &Chunk::Names(Names { module, ..names }))?;
    }
    if pack_options.with_code {
        add_code(options, &profile, &mut additions)?;
    }
    additions.flush()?;
    let additions = additions.into_sink();
    original.rewind()?;
    let mut all = original.take(profile.recordings[0].bytes_in_complete_chunks).chain(&additions[..]);
    let size = write(target, &mut all).with_context(|| format!("cannot write {target:?}"))?;

    let mut notes = query.notes(&profile)?;
    notes.retain(|note| note.kind == NoteKind::Unnamed);
    options.print_notes(&notes);
    options.say(format!("wrote {} ({})", target.display(), bytes(size)));
    Ok(())
}

fn add_code(options: &Options, profile: &Profile, additions: &mut Writer<Vec<u8>>) -> Result<()> {
    let finder = input::code_finder(options)?;
    let (mut sources, mut functions) = (std::collections::BTreeSet::new(), 0);
    for (binary, id) in profile.binaries.iter().zip(0..) {
        let (segment, module) = binary.home;
        let find = || finder.chunks(profile, BinaryId(id), module);
        let Some(chunks) = with_progress(options, &finder.search, &NamingBar::new(), find) else {
            options.say(format!(
                "{} is not on this machine, so its code and sources are left out",
                profile[binary.name]
            ));
            continue;
        };
        for chunk in chunks {
            if let Chunk::Excerpt(excerpt) = &chunk {
                sources.insert(excerpt.path.clone());
            } else {
                functions += 1;
            }
            additions.write(segment, &chunk)?;
        }
    }
    if let Some(advice) = finder.advice_on_scripts(profile) {
        options.say(advice.into());
    }
    options.say(format!(
        "embedded the code of {functions} functions, and lines from {} source files",
        sources.len()
    ));
    Ok(())
}

/// Returns the number of bytes written. An existing file is replaced only once the new one is complete, so the output
/// may be the input.
fn write(target: &Path, contents: &mut dyn Read) -> io::Result<u64> {
    if target == Path::new("-") {
        return io::copy(contents, &mut io::stdout().lock())
            .and_then(|size| io::stdout().flush().map(|()| size));
    }
    refuse_untrusted_symlinks(target)?;
    let mut output = precord_record::live::Output::prepare(target)?;
    let size = io::copy(contents, &mut output.sink()?)?;
    output.commit().map(|()| size)
}
