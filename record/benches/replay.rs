//! How many samples a second the thread that unwinds, interns and writes can take.
//!
//! usage: cargo bench --bench replay -- PERF_DATA...    (from `perf record --call-graph dwarf,65528` on this machine)

use std::error::Error;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use precord_record::import::{Source, read_whole};
use precord_record::sample::Journal;

fn main() -> Result<(), Box<dyn Error>> {
    for path in std::env::args().skip(1).filter(|argument| argument != "--bench") {
        let find = Box::new(|module: &precord_format::Module| Ok(OsStr::from_bytes(&module.path).into()));

        let journal = Journal::new(Box::new(File::create("/dev/null")?), None)?;
        let (records, mut pipeline) = read_whole(Source::File(File::open(&path)?), find, journal)?;
        let start = Instant::now();
        records.iter().try_for_each(|record| pipeline.handle(record))?;
        pipeline.flush()?;
        println!("{:.0}", pipeline.samples as f64 / start.elapsed().as_secs_f64());
    }
    Ok(())
}
