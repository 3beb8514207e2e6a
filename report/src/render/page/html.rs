//! Puts the page's code and data in one file.
//!
//! Text from a recording is only ever in the data, and that is in base64, so it cannot be taken for markup.

use std::io::{self, BufWriter, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value as Json;

/// The text of these files of report/page, one after the other.
macro_rules! page_files {
    ($($name:literal)*) => { concat!($(include_str!(concat!("../../../page/", $name))),*) };
}

const BODY: &str = page_files!("body.html");
const STYLE: &str = page_files!("page.css" "timeline.css" "views.css");
/// main.js starts the page, so it comes last.
const MODULES: &str = page_files!(
    "dom.js" "units.js" "paint.js" "remember.js" "row-list.js" "load.js" "state.js" "tree.js" "answer.js" "costs.js"
    "boxes.js" "frame.js" "activity.js" "marker-lanes.js" "lanes.js" "memory.js" "timeline.js" "flame.js" "table.js"
    "sheets.js" "source.js" "sidebar.js" "keys.js" "main.js"
);

/// The modules as one. They then share a scope, so they need no imports.
fn script() -> String {
    let mut script = String::new();
    let mut is_in_import = false;
    for line in MODULES.lines() {
        if is_in_import || line.starts_with("import ") {
            is_in_import = !line.ends_with(';');
        } else {
            script.extend([line, "\n"]);
        }
    }
    script
}

/// How a content security policy names an inline script or style.
fn hash_source(code: &str) -> String {
    format!(
        "'sha256-{}'",
        BASE64_STANDARD.encode(ring::digest::digest(&ring::digest::SHA256, code.as_bytes()))
    )
}

fn packed(data: &Json) -> io::Result<String> {
    let mut gzip = BufWriter::new(GzEncoder::new(Vec::new(), Compression::default()));
    serde_json::to_writer(&mut gzip, data)?;
    Ok(BASE64_STANDARD.encode(gzip.into_inner()?.finish()?))
}

pub fn write(out: &mut dyn Write, data: &Json) -> io::Result<()> {
    let script = script();
    // The browser runs this script and this style alone, loads nothing, and lets no string become markup.
    let policy = format!(
        "default-src 'none'; script-src {}; style-src {}; base-uri 'none'; form-action 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
        hash_source(&script),
        hash_source(STYLE),
    );
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>preport</title>
<style>{STYLE}</style>
</head>
<body>
{BODY}<script id="data" type="text/plain">{}</script>
<script type="module">{script}</script>
</body>
</html>
"#,
        packed(data)?
    )
}
