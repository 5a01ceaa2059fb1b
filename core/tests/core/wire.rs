use gabion_core::blocks::{BlockId, Envelope, Neighbor, Notice, Record, Records};
use gabion_core::group::Frames;
use gabion_core::io::{Fault, Op, Reply, Request, Target};
use proptest::prelude::*;

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn any_bytes_decode_to_a_request_or_to_a_fault_with_its_id(
        id: u32,
        kind in 0..8u32,
        rest: [u8; 24],
    ) {
        let bytes = [&id.to_le_bytes()[..], &kind.to_le_bytes(), &rest].concat();
        match Request::decode(bytes.as_array().unwrap()) {
            Ok(request) => {
                prop_assert_eq!(request.id(), id);
                prop_assert_eq!(Request::decode(&request.encode()), Ok(request));
            }
            Err(refusal) if (1..=5).contains(&kind) => prop_assert_eq!(refusal, (id, Fault::Range)),
            Err(refusal) => prop_assert_eq!(refusal, (id, Fault::UnknownRequest)),
        }
    }

    #[test]
    fn any_bytes_decode_to_a_reply(status in 0..12u8, value: u16, high in 0..2u8) {
        let [a, b] = value.to_le_bytes();
        let reply = Reply::decode(&[7, 0, 0, 0, status, 0, 0, 0, a, b, high, 0, 0, 0, 0, 0]);
        prop_assert_eq!(reply.outcome.is_ok(), status == 0);
        prop_assert_eq!(Reply::decode(&reply.encode()), reply);
    }

    #[test]
    fn envelopes_survive_both_ways_of_travel(
        (from, to, sequence) in any::<(u32, u32, u32)>(),
        direction in [-1..=1i8, -1..=1, -1..=1, -1..=1],
        payload: Vec<u8>,
    ) {
        let from = Neighbor::new(BlockId(from)).with_direction(direction).with_wrap([direction[2]]);
        let envelope = Envelope { from, to: BlockId(to), sequence };
        let notice = Notice::Parcel { round: 3, envelope };
        prop_assert_eq!(Notice::decode(notice.encode()), Ok(notice));
        let mut chunk = [&Record::header(&envelope, payload.len() as u16)[..], &payload].concat();
        chunk.resize(Record::size_for(payload.len()), 0);
        let read: Vec<_> = Records::new(&chunk).map(|(_, r)| (r.envelope(), r.payload())).collect();
        prop_assert_eq!(read, [(envelope, &payload[..])]);
        prop_assert_eq!(Records::new(&chunk[..chunk.len() - 1]).count(), 0);
    }
}

#[test]
fn a_size_above_two_gibibytes_keeps_every_bit() {
    let op = Op::Write { offset: 1 << 62, bytes: 5 << 30 };
    let request = Request::new(1, Target::default(), op).unwrap();
    assert_eq!(Request::decode(&request.encode()).unwrap().op(), op);
}

#[test]
fn damaged_frames_are_refused() {
    let frame = [&2u64.to_le_bytes()[..], &3u64.to_le_bytes(), b"abc"].concat();
    let sorted = |bytes: Vec<u8>, count| Frames(bytes.into()).sorted(count);
    assert!(sorted(frame.clone(), 3).unwrap().iter().eq([&b""[..], b"", b"abc"]));
    assert!(sorted(frame.clone(), 2).is_none(), "an unknown participant");
    assert!(sorted(frame.repeat(2), 3).is_none(), "a repeated participant");
    assert!(sorted(frame[..18].to_vec(), 3).is_none(), "a short frame");
}
