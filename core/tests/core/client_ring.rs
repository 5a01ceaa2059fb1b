use std::ops::Range;

use gabion_core::driver::io::window::{
    ARENA, DEPTH, SPARE, answer_offset, command_offset, slots_to_end,
};
use gabion_core::driver::io::{ClientRing, Target};
use gabion_core::io::offload::{Outage, Place};
use gabion_core::io::v2::Command;
use gabion_core::io::v2::Operation::{self, *};
use proptest::prelude::*;

const ARENA_BYTES: u32 = ARENA.end - ARENA.start;

fn transfer(operation: Operation, data_bytes: u32, extra_bytes: u32) -> Command {
    let mut command = Command::new(operation, Target::default(), 0, data_bytes.into());
    command.data.bytes = data_bytes;
    command.extra.bytes = extra_bytes;
    command
}

fn range_of(place: Place) -> Range<u32> {
    place.offset..place.offset + place.bytes
}

#[test]
fn the_rings_of_a_window_wrap_around() {
    let indices = [0, 3, 512 + 3, u32::MAX];
    assert_eq!(indices.map(command_offset), [4096, 4288, 4288, 36_864 - 64]);
    assert_eq!(indices.map(answer_offset), [36_864, 36_912, 36_912, 45_056 - 16]);
    assert_eq!(indices.map(slots_to_end), [512, 509, 509, 1]);
}

#[test]
fn the_spare_bytes_and_the_arena_follow_the_rings() {
    assert_eq!([SPARE, ARENA], [57_344..65_536, 65_536..65_536 + 1280 * 1024]);
}

#[test]
fn the_arena_fills_to_its_last_byte_and_comes_free_in_order() {
    let mut ring = ClientRing::default();
    let quarter = transfer(Write, ARENA_BYTES / 4 - 8, 8);
    let start_of = |index| ARENA.start + index * (ARENA_BYTES / 4);
    for id in 0..4 {
        let sent = ring.push(quarter, ()).unwrap();
        assert_eq!((sent.id, sent.data.offset), (id, start_of(id)));
        assert_eq!(range_of(sent.extra), start_of(id + 1) - 8..start_of(id + 1));
    }
    ring.handle_answer(1).unwrap();
    assert!(ring.push(transfer(Write, 1, 0), ()).is_err(), "the oldest command holds the arena");
    ring.handle_answer(0).unwrap();
    for index in 0..2 {
        assert_eq!(ring.push(quarter, ()).unwrap().data.offset, start_of(index));
    }
    assert!(ring.push(transfer(Write, 1, 0), ()).is_err());
}

#[test]
fn a_lent_buffer_takes_no_room_in_the_arena() {
    let mut ring = ClientRing::default();
    let mut lent = transfer(Write, 2 * ARENA_BYTES, 4);
    lent.data.offset = ARENA.end;
    let sent = ring.push(lent, ()).unwrap();
    assert_eq!((sent.data, sent.extra.offset), (lent.data, ARENA.start));
}

#[test]
fn a_full_ring_gives_the_note_back() {
    let mut ring = ClientRing::default();
    let refused = (0..=DEPTH).find_map(|note| ring.push(transfer(Size, 0, 0), note).err());
    assert_eq!(refused, Some(DEPTH));
}

#[test]
fn a_restart_repeats_the_unanswered_commands_in_order() {
    let mut ring = ClientRing::default();
    let mut command = transfer(Open, 1, 0);
    command.flags = Command::NEW | Command::REPEATED;
    ring.push(command, "a").unwrap();
    command.flags = Command::NEW;
    ring.push(command, "b").unwrap();
    ring.push(command, "c").unwrap();
    assert_eq!(ring.handle_answer(1).unwrap().1, "b");
    for id in [1, 3] {
        assert_eq!(ring.handle_answer(id), Err(Outage::Garbled));
    }
    let flags = Command::NEW | Command::REPEATED;
    assert!(ring.repeats().map(|sent| (sent.id, sent.flags)).eq([(0, flags), (2, flags)]));
    assert!(std::iter::from_fn(|| ring.abandon_one()).map(|(_, note)| note).eq(["a", "c"]));
}

#[test]
fn long_commands_leave_room_for_short_ones() {
    let mut ring = ClientRing::default();
    let scan = |bytes| Command::new(Scan, Target::default(), 0, bytes);
    // The runs of a gather may cover any length.
    let gather = Command::new(Gather, Target::default(), 0, u64::MAX);
    for command in [gather, scan(Command::MAX_LONG_BYTES), scan(Command::MAX_LONG_BYTES)] {
        assert!(ring.welcomes(&command));
        ring.push(command, ()).unwrap();
    }
    assert!(!ring.welcomes(&scan(1)) && ring.welcomes(&transfer(Read, 9, 0)));
    ring.handle_answer(1).unwrap();
    assert!(ring.welcomes(&gather));
}

#[test]
fn a_client_wakes_for_each_512_kib_that_it_must_check() {
    let sleep_counts = |command| {
        let mut ring = ClientRing::default();
        for _ in 0..4 {
            ring.push(command, ()).unwrap();
        }
        [0, 1, 2].map(|id| {
            let count = ring.max_sleep_count();
            ring.handle_answer(id).unwrap();
            count
        })
    };
    assert_eq!(sleep_counts(transfer(Read, 256 << 10, 256)), [2, 2, 2]);
    assert_eq!(sleep_counts(transfer(Read, 256 << 10, 0)), [4, 3, 2]);
    assert_eq!(sleep_counts(transfer(Write, 256 << 10, 256)), [4, 3, 2]);
}

proptest! {
    #![proptest_config(crate::seeded(50))]

    #[test]
    fn unanswered_commands_never_share_a_byte(
        steps in prop::collection::vec((1..300_000u32, 0..300u32, any::<usize>()), 100),
    ) {
        let mut ring = ClientRing::default();
        let mut unanswered = Vec::<Command>::new();
        for (data_bytes, extra_bytes, choice) in steps {
            let Ok(sent) = ring.push(transfer(Write, data_bytes, extra_bytes), ()) else {
                let answered = unanswered.remove(choice % unanswered.len());
                prop_assert_eq!(ring.handle_answer(answered.id), Ok((answered, ())));
                continue;
            };
            let own = sent.data.offset..range_of(sent.extra).end;
            prop_assert_eq!(own.len() as u32, data_bytes + extra_bytes);
            prop_assert!(ARENA.start <= own.start && own.end <= ARENA.end);
            for other in &unanswered {
                let theirs = other.data.offset..range_of(other.extra).end;
                prop_assert!(theirs.end <= own.start || own.end <= theirs.start);
            }
            unanswered.push(sent);
            prop_assert_eq!(ring.unanswered_count() as usize, unanswered.len());
        }
    }
}
