#![no_main]

use waypost_sim::parsers;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match input {
        [0, frames @ ..] => parsers::link_frames(frames),
        [1, frames @ ..] => parsers::client_frames(frames),
        [2, junk @ ..] => parsers::log_frames(junk),
        _ => {}
    }
});
