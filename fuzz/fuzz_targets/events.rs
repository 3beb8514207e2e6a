#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| precord_fuzz::events(bytes));
