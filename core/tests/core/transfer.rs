use gabion_core::driver::io::{Credit, Fault, Op, Request, Step, Target, Transfer, share_outcome};

const EINTR: Fault = Fault::Storage(4);
const EIO: Fault = Fault::Storage(5);

#[test]
fn short_and_interrupted_calls_are_resumed() {
    let mut write = Transfer::write(10);
    let steps = [Ok(4), Err(EINTR), Ok(6)].map(|result| write.handle_result(result));
    assert_eq!(steps, [Step::Resume(0), Step::Resume(0), Step::Done(Ok(()))]);
    assert_eq!(write.done_bytes(), 10);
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
    let end = (0..20_000).position(|_| read.handle_result(Err(EINTR)) == Step::Done(Err(EINTR)));
    assert_eq!(end, Some(10_000));
}

#[test]
fn requests_that_share_a_call_succeed_as_far_as_it_got() {
    let request = |op| Request::new(0, Target::default(), op).unwrap();
    let writes = [0, 4, 8].map(|offset| request(Op::Write { offset, bytes: 4 }));
    assert_eq!(writes.each_ref().map(share_outcome(Ok(0))), [Ok(4); 3]);
    assert_eq!(writes.each_ref().map(share_outcome(Err((8, EIO)))), [Ok(4), Ok(4), Err(EIO)]);
    assert_eq!(share_outcome(Ok(99))(&request(Op::Size)), Ok(99));
    assert_eq!(share_outcome(Err((0, EIO)))(&request(Op::Sync)), Err(EIO));
}

#[test]
fn a_share_of_credit_holds_four_pieces_whatever_the_memory() {
    let pieces = [0, 1 << 20, 3 << 19, u64::MAX].map(|bytes| Credit::share(bytes, 4).piece_bytes());
    assert_eq!(pieces, [16 << 10, 64 << 10, 64 << 10, 256 << 10]);
}

#[test]
fn credit_bounds_both_bytes_and_requests() {
    let mut credit = Credit::share(1 << 20, 4);
    assert!(credit.try_spend(256 << 10) && !credit.try_spend(1));
    credit.refund(256 << 10);
    assert_eq!(credit, Credit::share(1 << 20, 4));
    assert_eq!((0..1000).filter(|_| credit.try_spend(1)).count(), 256);
}
