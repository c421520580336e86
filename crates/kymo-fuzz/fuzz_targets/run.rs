//! The entry for libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| _ = kymo_fuzz::run(input));
