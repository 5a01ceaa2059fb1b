use gabion_core::io::{Credit, Fault, Step, Transfer};

const EINTR: Fault = Fault::Storage(4);
const EIO: Fault = Fault::Storage(5);

#[test]
fn short_and_interrupted_calls_are_resumed() {
    let mut write = Transfer::write(10);
    let steps = [Ok(4), Err(EINTR), Ok(6)].map(|result| write.handle_result(result));
    assert_eq!(steps, [Step::Resume(0), Step::Resume(0), Step::Done(Ok(()))]);
}

#[test]
fn the_end_of_a_subfile_ends_a_read_with_zeros_and_fails_a_write() {
    assert_eq!(Transfer::read(10).handle_result(Ok(0)), Step::ZeroRest);
    assert_eq!(Transfer::write(10).handle_result(Ok(0)), Step::Done(Err(Fault::WriteZero)));
}

#[test]
fn a_passing_read_error_is_retried_ten_times_from_100_microseconds() {
    let mut read = Transfer::read(10);
    for retry in 0..10 {
        assert_eq!(read.handle_result(Err(EIO)), Step::Resume(100 << retry));
    }
    assert_eq!(read.handle_result(Err(EIO)), Step::Done(Err(EIO)));
}

#[test]
fn failed_writes_and_lasting_errors_are_not_retried() {
    assert_eq!(Transfer::write(1).handle_result(Err(EIO)), Step::Done(Err(EIO)));
    let bad_descriptor = Fault::Storage(9);
    assert_eq!(
        Transfer::read(1).handle_result(Err(bad_descriptor)),
        Step::Done(Err(bad_descriptor))
    );
}

#[test]
fn endless_interruptions_end_in_an_error() {
    let mut read = Transfer::read(1);
    assert!((0..20_000).any(|_| read.handle_result(Err(EINTR)) == Step::Done(Err(EINTR))));
}

#[test]
fn credit_bounds_both_bytes_and_requests() {
    let mut credit = Credit::share(1 << 20, 4);
    assert!(credit.try_spend(256 << 10) && !credit.try_spend(1));
    credit.refund(256 << 10);
    assert_eq!(credit, Credit::share(1 << 20, 4));
    assert_eq!((0..1000).filter(|_| credit.try_spend(1)).count(), 256);
}
