//! Spans of one place in two threads, which safe code can have.

use std::alloc::{Layout, alloc_zeroed};
use std::ptr::NonNull;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use gabion_accel::rings::{Region, ServiceEnd, Span};
use gabion_core::io::offload::Place;

fn region() -> &'static Region {
    let layout = Layout::from_size_align(Region::BYTES, 4096).unwrap();
    // SAFETY: The memory is zeroed and aligned, is never freed, and has no other user.
    unsafe { Region::at(NonNull::new(alloc_zeroed(layout)).unwrap()) }
}

fn await_byte(span: Span<'_>) -> u8 {
    loop {
        let mut byte = [0];
        span.copy_to(&mut byte);
        if byte != [0] {
            return byte[0];
        }
    }
}

/// A compiler may read memory that no other thread can legally write just once.
#[test]
fn a_thread_that_polls_a_span_sees_another_threads_write() {
    let region = region();
    let span = || ServiceEnd::span(region, 0, Place { offset: 7, bytes: 1 }).unwrap();
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let span = span();
        sender.send(0).unwrap();
        sender.send(await_byte(span)).unwrap();
    });
    receiver.recv().unwrap();
    thread::sleep(Duration::from_millis(50));
    span().copy_from(&[5]);
    assert_eq!(receiver.recv_timeout(Duration::from_secs(30)), Ok(5));
}

#[test]
fn a_span_is_filled_cleared_and_cut_to_the_byte() {
    let region = region();
    let span = |offset, bytes| ServiceEnd::span(region, 1, Place { offset, bytes }).unwrap();
    span(0, 3000).copy_from(&[1; 3000]);
    span(1, 2998).after(1).clear();
    span(0, 3000).after(9999).clear();
    let mut bytes = [9; 3000];
    span(0, 3000).copy_to(&mut bytes);
    assert_eq!(bytes[..], [&[1, 1][..], &[0; 2997], &[1]].concat());
}
