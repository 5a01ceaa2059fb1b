use gabion_core::driver::blocks::{Exchange, ExchangeError, Turn};

#[test]
fn the_window_bounds_bytes_in_flight_but_lets_one_large_packet_through() {
    let mut exchange = Exchange::new(100);
    for (name, bytes) in [("a", 60), ("b", 40), ("large", 500)] {
        exchange.handle_outgoing(name, bytes);
    }
    assert_eq!([(); 3].map(|()| exchange.poll_transmit()), [Some("a"), Some("b"), None]);
    exchange.handle_receipt(60).unwrap();
    assert_eq!(exchange.poll_transmit(), None);
    exchange.handle_receipt(40).unwrap();
    assert!(!exchange.is_drained());
    assert_eq!(exchange.poll_transmit(), Some("large"));
    assert_eq!(exchange.handle_receipt(501), Err(ExchangeError::StrayReceipt { bytes: 501 }));
    exchange.handle_receipt(500).unwrap();
    assert!(exchange.is_drained());
}

#[test]
fn a_sender_may_be_one_round_ahead_and_no_more() {
    let mut exchange = Exchange::<()>::new(1);
    (0..2).for_each(|_| exchange.handle_barrier());
    assert_eq!(exchange.round(), 2);
    let turns = [1, 2, 3, 4].map(|round| exchange.turn_of(round).ok());
    assert_eq!(turns, [None, Some(Turn::Current), Some(Turn::Next), None]);
}

#[test]
fn what_waits_for_the_window_is_offered_for_spilling_newest_first() {
    let mut exchange = Exchange::new(1);
    for name in ["a", "b", "c"] {
        exchange.handle_outgoing(name, 1);
    }
    assert_eq!(exchange.poll_transmit(), Some("a"));
    assert!(exchange.backlog_mut().map(|name| *name).eq(["c", "b"]));
}
