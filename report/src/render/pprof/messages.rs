//! The messages of `profile.proto`, with the fields that we write. Each row begins with the field's tag.

use prost::Message;

macro_rules! messages {
    ($($name:ident { $($tag:literal $field:ident: $type:ty as ($($kind:tt)+),)* })*) => {$(
        #[derive(Clone, PartialEq, Message)]
        pub struct $name {
            $(#[prost($($kind)+, tag = $tag)] pub $field: $type,)*
        }
    )*};
}

messages! {
    Profile {
        "1" sample_types: Vec<ValueType> as (message, repeated),
        "2" samples: Vec<Sample> as (message, repeated),
        "3" mappings: Vec<Mapping> as (message, repeated),
        "4" locations: Vec<Location> as (message, repeated),
        "5" functions: Vec<Function> as (message, repeated),
        "6" strings: Vec<String> as (string, repeated),
        "9" time_nanos: u64 as (uint64),
        "10" duration_nanos: u64 as (uint64),
        "11" period_type: Option<ValueType> as (message, optional),
        "12" period: u64 as (uint64),
        "13" comments: Vec<u64> as (uint64, repeated),
        "14" default_sample_type: u64 as (uint64),
    }
    ValueType {
        "1" name: u64 as (uint64),
        "2" unit: u64 as (uint64),
    }
    Sample {
        "1" locations: Vec<u64> as (uint64, repeated),
        "2" values: Vec<u64> as (uint64, repeated),
        "3" labels: Vec<Label> as (message, repeated),
    }
    Label {
        "1" key: u64 as (uint64),
        "2" text: u64 as (uint64),
    }
    Mapping {
        "1" id: u64 as (uint64),
        "3" memory_limit: u64 as (uint64),
        "5" path: u64 as (uint64),
        "6" build_id: u64 as (uint64),
        "7" has_functions: bool as (bool),
        "8" has_files: bool as (bool),
        "9" has_lines: bool as (bool),
        "10" has_inline_frames: bool as (bool),
    }
    Location {
        "1" id: u64 as (uint64),
        "2" mapping: u64 as (uint64),
        "3" address: u64 as (uint64),
        "4" lines: Vec<Line> as (message, repeated),
    }
    Line {
        "1" function: u64 as (uint64),
        "2" line: u64 as (uint64),
    }
    Function {
        "1" id: u64 as (uint64),
        "2" name: u64 as (uint64),
        "4" file: u64 as (uint64),
    }
}
