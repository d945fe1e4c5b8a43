//! The ops that parse strings. An input's first byte picks one, and the rest is its strings, with a byte 0xFE between them.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    graphstate_fuzz::text::run(input);
});
