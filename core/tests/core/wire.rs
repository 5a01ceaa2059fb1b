use gabion_core::blocks::{BlockId, Neighbor};
use gabion_core::driver::blocks::{Envelope, Notice, Record, Records};
use gabion_core::driver::group::Frames;
use gabion_core::driver::io::{Fault, FileId, Op, Reply, Request, Target};
use gabion_core::io::SubfileIndex;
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
        prop_assert_eq!((from.direction(), from.wrap()), (direction, [direction[2]]));
        prop_assert_eq!(envelope.order(), (u64::from(from.block().0) << 32) + u64::from(sequence));
        prop_assert_eq!(Envelope::from_bytes(&envelope.to_bytes()), envelope);
        let (round, bytes) = (u64::from(to), u64::from(sequence));
        for notice in [
            Notice::Large { round, envelope },
            Notice::Batch { round, record_count: bytes },
            Notice::Receipt { bytes },
        ] {
            prop_assert_eq!(Notice::decode(notice.encode()), Ok(notice));
        }
        let mut batch = [&Record::header(&envelope, payload.len() as u16)[..], &payload].concat();
        batch.resize(Record::size_for(payload.len()), 0);
        let read: Vec<_> = Records::new(&batch).map(|(_, r)| (r.envelope(), r.payload())).collect();
        prop_assert_eq!(read, [(envelope, &payload[..])]);
        let two = batch.repeat(2);
        for (cut_bytes, count) in [(0, 2), (1, 1)] {
            let mut records = Records::new(&two[..two.len() - cut_bytes]);
            let read = Vec::from_iter(records.by_ref().map(|(offset, r)| (offset, r.bytes())));
            prop_assert_eq!(&read[..], &[(0, &batch[..]), (batch.len(), &batch[..])][..count]);
            prop_assert_eq!(records.is_exhausted(), cut_bytes == 0);
        }
    }
}

#[test]
fn a_size_above_two_gibibytes_keeps_every_bit() {
    let op = Op::Write { offset: 1 << 62, bytes: 5 << 30 };
    let target = Target { file: FileId(3), subfile: SubfileIndex(u32::MAX) };
    let request = Request::new(1, Target::default(), op).unwrap().with_id(9).with_target(target);
    let request = Request::decode(&request.encode()).unwrap();
    assert_eq!((request.id(), request.target(), request.op()), (9, target, op));
}

#[test]
fn an_empty_transfer_is_refused() {
    for op in [Op::Read { offset: 1, bytes: 0 }, Op::Write { offset: 1, bytes: 0 }] {
        assert_eq!(Request::new(1, Target::default(), op), Err(Fault::Range));
    }
}

#[test]
fn faults_have_the_numbers_of_layout_version_1() {
    for (status, value, fault) in [
        (1, 28, Fault::Storage(28)),
        (2, 0, Fault::UnknownRequest),
        (6, 0, Fault::NoCredit),
        (12, 0, Fault::Outage),
    ] {
        let (reply, words) = (Reply { id: 7, outcome: Err(fault) }, [status << 32 | 7, value]);
        assert_eq!((reply.to_words(), Reply::from_words(words)), (words, reply));
    }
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
