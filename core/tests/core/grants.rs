use gabion_core::driver::io::{Grants, Target, grant_bytes, needs_grants};
use gabion_core::io::v2::{Command, Operation};

#[test]
fn ten_thousand_clients_take_turns_within_the_room() {
    const ROOM_BYTES: u64 = 4 << 20;
    assert_eq!([64, 65].map(|count| needs_grants(ROOM_BYTES, count)), [false, true]);
    let request = |client: u64| {
        // One of them is larger than the whole room.
        let bytes = if client == 77 { 2 * ROOM_BYTES } else { 1 + client % 5 * 60_000 };
        Command::new(Operation::Write, Target::default(), 0, bytes)
    };
    let mut grants = Grants::new(ROOM_BYTES);
    (0..10_000).for_each(|client| grants.handle_ask(client, grant_bytes(&request(client))));
    let (mut running, mut next) = (std::collections::VecDeque::new(), 0);
    while next < 10_000 {
        while let Some(client) = grants.poll_grant() {
            assert_eq!(client, next);
            running.push_back(request(client));
            next += 1;
        }
        let held_bytes: u64 = running.iter().map(|own| own.bytes + 1024).sum();
        assert!(held_bytes <= ROOM_BYTES || running.len() == 1);
        assert!(next == 10_000 || held_bytes + grant_bytes(&request(next)) > ROOM_BYTES);
        grants.handle_answer(&running.pop_front().unwrap());
    }
}

#[test]
fn grants_fill_the_room_to_its_last_byte() {
    let write = Command::new(Operation::Write, Target::default(), 0, 3000);
    assert_eq!(grant_bytes(&write), 3000 + 1024);
    let mut grants = Grants::new(10);
    for (client, bytes) in [("a", 4), ("b", 6), ("c", 1)] {
        grants.handle_ask(client, bytes);
    }
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| grants.poll_grant())), ["a", "b"]);
}
