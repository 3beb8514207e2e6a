//! A function's source lines, or its instructions, with their costs.

use std::collections::{BTreeMap, BTreeSet};

use precord_format::{Arch, CodeRange, FileOffset, ModuleKind, Symbol};

use crate::code::{CONTEXT_LINES, CodeFinder, Source};
use crate::note::{Note, NoteKind};
use crate::profile::{Profile, TextId};
use crate::query::{Value, Weight};
use crate::render::disassembly::instructions;
use crate::render::{Column, Line, Sheet};
use crate::text::units::percent;
use crate::text::{Fit, shorten};
use crate::view::annotate::{Annotation, Body, Cost, SourceLine};

/// Puts the source text or the instructions beside an annotation's costs, and notes what it could not find.
pub struct Annotator<'a> {
    profile: &'a Profile,
    annotation: &'a Annotation,
    finder: &'a CodeFinder,
    whole: Weight,
    sources: BTreeMap<TextId, Source>,
    pub notes: Vec<Note>,
}

/// Puts a sheet's `own` columns between the common ones: Self and Total first, and the costs for CSV and JSON last.
fn columns(own: impl IntoIterator<Item = Column>) -> Vec<Column> {
    let costs = ["samples", "period", "self_percent", "total_percent"].map(Column::for_programs);
    ["Self", "Total"].map(Column::for_people).into_iter().chain(own).chain(costs).collect()
}

impl<'a> Annotator<'a> {
    pub fn new(
        profile: &'a Profile,
        annotation: &'a Annotation,
        finder: &'a CodeFinder,
        whole: Weight,
    ) -> Self {
        let mut annotator =
            Self { profile, annotation, finder, whole, sources: BTreeMap::new(), notes: Vec::new() };
        let files: BTreeMap<_, _> =
            annotation.lines.iter().map(|((file, _), (_, binary))| (*file, &profile[*binary])).collect();
        for (file, binary) in files {
            let mut note =
                |kind, text: String, remedy| annotator.notes.push(Note::new(kind, None, text, remedy));
            let name = &profile[binary.name];
            let Some((file, path)) = file.map(|file| (file, &profile[file])) else {
                note(
                    NoteKind::NoLines,
                    format!("{name} has no line information for this function"),
                    "build with -g; --asm shows the instructions without it",
                );
                continue;
            };
            let Some(source) = finder.source(profile, path) else {
                note(
                    NoteKind::NoSource,
                    format!("{path} is not on this machine"),
                    "pass --source-dir, or use a file from `preport pack --with-code`",
                );
                continue;
            };
            if source.modified.zip(binary.module.modified).is_some_and(|(source, binary)| source > binary) {
                note(
                    NoteKind::StaleSource,
                    format!("{path} is newer than {name}, so its lines may have moved"),
                    "rebuild and record again",
                );
            }
            annotator.sources.insert(file, source);
        }
        annotator
    }

    fn text_of(&self, (file, line): SourceLine) -> Option<String> {
        Some(self.sources.get(&file?)?.lines.get(&line)?.replace('\t', "    "))
    }

    fn row(&self, cost: Cost, own: impl IntoIterator<Item = Value>) -> Line {
        let share = |weight: Weight| Value::Percent(weight.percent_of(self.whole));
        let share_or_blank = |weight: Weight| if weight.samples > 0 { share(weight) } else { Value::Empty };
        let mut values = vec![share_or_blank(cost.own), share_or_blank(cost.total)];
        values.extend(own);
        values.extend([
            Value::Count(cost.own.samples),
            Value::Count(cost.own.period),
            share(cost.own),
            share(cost.total),
        ]);
        Line::Row(values)
    }

    pub fn source_sheet(&self) -> Sheet {
        let mut shown = BTreeSet::new();
        for &(file, line) in self.annotation.lines.keys() {
            let around = line.saturating_sub(CONTEXT_LINES)..=line.saturating_add(CONTEXT_LINES);
            shown.extend(
                around
                    .map(|near| (file, near))
                    .filter(|near| near.1 == line || line > 0 && self.text_of(*near).is_some()),
            );
        }
        let (mut lines, mut previous) = (Vec::new(), None::<SourceLine>);
        for source_line @ (file, line) in shown {
            let path = file.map(|file| Value::Text(self.profile[file].clone()));
            match previous.replace(source_line) {
                Some((same, before))
                    if same == file && before + 1 < line && self.text_of(source_line).is_some() =>
                {
                    lines.push(Line::Remark("…".into()))
                }
                Some((same, _)) if same == file => {}
                _ => lines.push(Line::Heading(
                    file.map_or("[no source file]".into(), |file| self.profile[file].to_string()),
                )),
            }
            let cost = self.annotation.lines.get(&source_line).map_or_else(Cost::default, |(cost, _)| *cost);
            lines.push(self.row(
                cost,
                [
                    path.into(),
                    (line > 0).then_some(Value::Id(line.into())).into(),
                    self.text_of(source_line).into(),
                ],
            ));
        }
        Sheet {
            columns: columns([
                Column::for_programs("file"),
                Column::new("line", "Line"),
                Column::new("source", "Source").fitting(Fit::KeepStart),
            ]),
            lines,
        }
    }

    pub fn assembly_sheet(&mut self) -> Sheet {
        let (interpreted, mut bodies): (Vec<_>, Vec<_>) = self
            .annotation
            .bodies
            .iter()
            .partition(|((id, _), _)| self.profile[*id].module.kind == ModuleKind::Interpreted);
        if !interpreted.is_empty() {
            self.notes.push(Note::new(
                NoteKind::NoCode,
                None,
                "A Python function has no machine code",
                "leave out --asm",
            ));
        }
        bodies.sort_by_key(|(_, body)| {
            std::cmp::Reverse(body.addresses.values().map(|(cost, _)| cost.total).sum::<Weight>())
        });
        let mut lines = Vec::new();
        for (&(id, start), body) in bodies {
            let binary = &self.profile[id];
            let bias = CodeRange::bias_at(&binary.module.code, start).unwrap_or(0);
            let arch =
                self.profile.recordings[binary.recording].run.as_ref().map_or(Arch::Other, |run| run.arch);
            let code = self.finder.machine_code(self.profile, id, Symbol { start, size: body.size });
            let decoded = code
                .and_then(|code| instructions(arch, &code, start.0.wrapping_add(bias)))
                .unwrap_or_default();
            let name = &self.profile[binary.name];
            let (text, remedy) = match binary.module.build_id {
                None if binary.module.kind == ModuleKind::File => (
                    format!("{name} has no build id, so no file is sure to be its code"),
                    "link it with -Wl,--build-id",
                ),
                _ => (
                    format!("The code of {name} is not on this machine"),
                    "pass --debug-dir with the binary, or use a file from `preport pack --with-code`",
                ),
            };
            if decoded.is_empty() && self.notes.iter().all(|note| note.text != text) {
                self.notes.push(Note::new(NoteKind::NoCode, None, text, remedy));
            }
            let name = body.name.map_or("", |name| &self.profile[name]);
            lines.push(Line::Heading(format!("{}: {name}", self.profile[binary.name])));
            self.add_instructions(&mut lines, body, start, bias, decoded);
        }
        let instruction = Column::new("instruction", "Instruction").fitting(Fit::KeepStart);
        Sheet {
            columns: columns([
                Column::new("address", "Address"),
                instruction,
                Column::for_programs("file"),
                Column::for_programs("line"),
            ]),
            lines,
        }
    }

    fn add_instructions(
        &self,
        lines: &mut Vec<Line>,
        body: &Body,
        start: FileOffset,
        bias: u64,
        decoded: Vec<(usize, String)>,
    ) {
        /// An instruction is left out if it is more than this many instructions away from every sampled one.
        const CONTEXT: usize = 12;
        let mut last_line = None;
        let mut has_skipped = false;
        let rows = instruction_rows(body, start, decoded);
        for (index, row) in rows.iter().enumerate() {
            let around = &rows[index.saturating_sub(CONTEXT)..rows.len().min(index + CONTEXT + 1)];
            if around.iter().all(|near| near.source_line.is_none()) {
                if !has_skipped {
                    lines.push(Line::Remark("…".into()));
                }
                has_skipped = true;
                continue;
            }
            has_skipped = false;
            let mut file_cell = Value::Empty;
            let mut line_cell = Value::Empty;
            if let Some(source_line @ (Some(file), line)) = row.source_line {
                let path = &self.profile[file];
                if last_line != Some(source_line) {
                    last_line = Some(source_line);
                    let name = path.rsplit('/').next().unwrap_or(path);
                    let text = self.text_of(source_line).unwrap_or_default();
                    lines.push(Line::Remark(format!("{name}:{line}  {}", text.trim())));
                }
                file_cell = Value::Text(path.clone());
                line_cell = Value::Id(line.into());
            }
            let address = Value::Address(row.offset.wrapping_add(bias));
            lines.push(self.row(row.cost, [address, row.text.as_deref().into(), file_cell, line_cell]));
        }
    }
}

struct InstructionRow {
    offset: u64,
    /// `None` if the machine code was not found.
    text: Option<String>,
    cost: Cost,
    /// `None` if the instruction is in no sample.
    source_line: Option<SourceLine>,
}

/// `decoded` has the size and the text of each instruction from `start` on.
fn instruction_rows(body: &Body, start: FileOffset, decoded: Vec<(usize, String)>) -> Vec<InstructionRow> {
    let row = |offset, text| InstructionRow { offset, text, cost: Cost::default(), source_line: None };
    let mut rows = Vec::new();
    let mut end = start.0;
    for (size, text) in decoded {
        rows.push(row(end, Some(text)));
        end = end.saturating_add(size as u64);
    }
    // Without the code, the sampled addresses are still worth showing.
    rows.extend(body.addresses.keys().filter(|offset| offset.0 >= end).map(|offset| row(offset.0, None)));
    for (offset, (cost, line)) in &body.addresses {
        let after = rows.partition_point(|row| row.offset <= offset.0);
        if let Some(row) = rows[..after].last_mut() {
            row.cost.own += cost.own;
            row.cost.total += cost.total;
            row.source_line = Some(*line);
        }
    }
    rows
}

/// The heading line that names the function, with its shares of `whole`.
pub fn heading(annotation: &Annotation, whole: Weight) -> String {
    let own = percent(annotation.cost.own.percent_of(whole));
    let total = percent(annotation.cost.total.percent_of(whole));
    let others = match annotation.names.len() - 1 {
        0 => String::new(),
        more => format!(" and {more} more of that name"),
    };
    format!("{}{others}: {own} self, {total} total", shorten(&annotation.names[0], 100))
}
