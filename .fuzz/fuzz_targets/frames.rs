//! Whatever a sandbox sends in the helper's place, reading it must not panic or exhaust memory.

#![no_main]
#![allow(dead_code)]

#[path = "../../src/helper/frame.rs"]
mod frame;
#[path = "../../src/helper/message.rs"]
mod message;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut rest = bytes;
    while let Ok(Some((header, payload))) = frame::read(&mut rest) {
        let framed = frame::data(header.kind, header.stream, &payload);
        assert!(bytes[..bytes.len() - rest.len()].ends_with(&framed));
        let _ = (frame::decode::<message::FromHelper>(&payload), frame::decode::<message::ToHelper>(&payload));
    }
    let _ = frame::decode::<message::FromHelper>(bytes);
});
