//! `preport diff`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use precord_report::render::flamegraph::Picture;
use precord_report::render::page::write_diff;
use precord_report::render::sheets::{self, gate};
use precord_report::view::Answer;
use precord_report::view::diff::{Diff, Verdict};

use super::options::{DiffOptions, Format, Options};
use super::{input, page};
use crate::cli::destination::write_to;
use crate::cli::{is_closed_pipe, usage_error};

/// The exit status when `--fail-above` fails.
const SLOWER: u8 = 3;

/// `a.data,b.data` is two files, unless a file has that name.
fn split_paths_at_commas(paths: &[PathBuf]) -> Vec<PathBuf> {
    let split = |path: &PathBuf| match path.to_str().filter(|_| !path.exists()) {
        Some(list) => list.split(',').map(|name| name.trim().into()).collect(),
        None => vec![path.clone()],
    };
    paths.iter().flat_map(split).collect()
}

/// The verdict must still set the exit status when the reader of the table has gone, as with `| head`.
fn ignore_closed_pipe(error: anyhow::Error) -> Result<()> {
    if is_closed_pipe(&error) { Ok(()) } else { Err(error) }
}

struct Files {
    old: Vec<PathBuf>,
    new: Vec<PathBuf>,
}

impl Files {
    fn new(options: &Options, diff_options: &DiffOptions) -> Result<Self> {
        let named = input::named_files(options, &diff_options.files);
        if diff_options.vs.is_empty() && (1..named.len()).contains(&options.input.input.len()) {
            return Err(usage_error("which is the old recording? Name both with -i, or neither"));
        }
        match (&named[..], &diff_options.vs[..]) {
            ([], []) => Ok(Self { old: vec!["precord.data.old".into()], new: vec!["precord.data".into()] }),
            ([_, _], []) => {
                Ok(Self { old: split_paths_at_commas(&named[..1]), new: split_paths_at_commas(&named[1..]) })
            }
            ([_, ..], [_, ..]) => {
                Ok(Self { old: split_paths_at_commas(&named), new: split_paths_at_commas(&diff_options.vs) })
            }
            _ => Err(usage_error(
                "name two recordings, or several a side as in `preport diff old1 old2 --vs new1 new2`",
            )),
        }
    }
}

pub fn run(options: &Options, diff_options: &DiffOptions) -> Result<u8> {
    if options.output.reverse || options.input.follow {
        return Err(usage_error("diff has no --reverse or --follow"));
    }
    let files = Files::new(options, diff_options)?;
    let profile = input::load(options, &[&files.old[..], &files.new].concat())?;
    let query = options.query_for(&profile)?;
    if diff_options.fail_above.is_some() && query.filter.events.len() > 1 {
        return Err(usage_error("--fail-above judges one event; run it once for each"));
    }
    let answer = query.diff(&profile, files.old.len(), diff_options.normalize)?;
    let verdict = diff_options.fail_above.map(|limit| Verdict::new(&answer.view, limit));

    if let Some(path) = options.picture_path() {
        draw(options, &answer, path).or_else(ignore_closed_pipe)?;
    }
    if options.format() == Format::Html {
        let page = query.diff_page(&answer)?;
        let line = verdict.as_ref().map(|verdict| gate::verdict_line(verdict, &answer.measure().name));
        page::deliver(options, |out| write_diff(out, &page, line.as_deref())).or_else(ignore_closed_pipe)?;
    } else if options.wants_text() {
        /// The lines of the screen that are reserved for the rows within noise and for the section headings.
        const RESERVED_LINES: usize = 12;
        let mut document = sheets::diff::document(&answer, verdict.as_ref());
        document.sheet =
            sheets::diff::sheet(&answer, options.layout(options.lines_of(&document) + RESERVED_LINES));
        options.emit(&document).or_else(ignore_closed_pipe)?;
    }
    let Some(verdict) = verdict else { return Ok(0) };
    let line = gate::verdict_line(&verdict, &answer.measure().name);
    if verdict.excesses.is_empty() {
        options.say(line);
        Ok(0)
    } else {
        say!("preport: {line}");
        Ok(SLOWER)
    }
}

fn draw(options: &Options, answer: &Answer<Diff>, path: &Path) -> Result<()> {
    let picture = Picture::of_diff(answer)?;
    write_to(Some(path), |out| picture.write(out))?;
    options.announce_picture(path);
    Ok(())
}
