//! Reads whole recordings into a profile.

use std::fs::File;
use std::io::{Read, Seek};

use precord_format::{Error, Names, Reader};

use super::assembler::Assembler;
use super::{Profile, local_names};
use crate::symbols::{Progress, Symbolizer};

pub enum Input {
    /// Samples are read from the file again whenever they are needed.
    File(File),
    /// Samples are kept in memory, compressed.
    Stream(Box<dyn Read + Send>),
}

/// Reads any number of recordings, and combines them into one profile.
pub struct Loader {
    profile: Profile,
}

pub struct Loaded {
    pub profile: Profile,
    /// The names that were found in this machine's files. The `module` field of each holds the number of a `BinaryId`.
    pub added_names: Vec<Names>,
}

impl Default for Loader {
    fn default() -> Self {
        Self { profile: Profile::empty() }
    }
}

impl Loader {
    /// `name` is what reports call the recording.
    pub fn read(mut self, name: &str, input: Input) -> Result<Self, Error> {
        let (source, file): (Box<dyn Read>, _) = match input {
            Input::File(mut file) => {
                file.rewind()?;
                (Box::new(file.try_clone()?), Some(file))
            }
            Input::Stream(stream) => (stream, None),
        };
        let mut reader = Reader::new(source)?;
        let mut assembler = Assembler::new(&mut self.profile, name, file);
        while let Some(item) = reader.next_item()? {
            assembler.accept(&mut self.profile, item)?;
        }
        self.profile.recordings[assembler.recording].bytes = reader.bytes_read();
        Ok(self)
    }

    /// Finishes the profile, using only the function names that are stored in the recordings.
    pub fn finish(mut self) -> Result<Profile, Error> {
        self.profile.finalize()?;
        Ok(self.profile)
    }

    /// Like `finish`, but first searches this machine for the function names that the recordings lack.
    pub fn finish_with_local_names(
        mut self,
        symbolizer: &mut Symbolizer,
        progress: &dyn Progress,
    ) -> Result<Loaded, Error> {
        let added_names = local_names::add(&mut self.profile, symbolizer, progress);
        Ok(Loaded { profile: self.finish()?, added_names })
    }
}
