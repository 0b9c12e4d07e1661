#![no_main]

libfuzzer_sys::fuzz_target!(
    // libFuzzer's hook aborts on any panic, even one in a dependency that the reader turns into an
    // error. One that escapes the reader still aborts.
    init: drop(std::panic::take_hook()),
    |bytes: &[u8]| {
        streambook_fuzz::event_file::check(bytes);
    }
);
