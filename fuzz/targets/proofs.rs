#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    streambook_fuzz::proofs::check(bytes);
});
