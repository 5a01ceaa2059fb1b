use gabion_core::driver::io::{Fault, FileId, Op, Request, Target};
use gabion_core::io::SubfileIndex;
use gabion_core::io::offload::{Outage, Place};
use gabion_core::io::v2::Operation::*;
use gabion_core::io::v2::{Answer, Command, Versions};

#[test]
fn version_2_has_these_bytes_and_can_grow() {
    let target = Target { file: FileId(3), subfile: SubfileIndex(4) };
    let mut command = Command::new(Copy, target, 5, 6);
    command.id = 0x0102;
    command.flags = Command::KEEPS_HOLES;
    command.data = Place { offset: 7, bytes: 8 };
    command.extra = Place { offset: 9, bytes: 10 };
    command.destination.file = FileId(11);
    command.destination_offset = 1 << 40;
    let numbers: [u32; 16] = [0x0102, 0x20_000d, 3, 4, 5, 0, 6, 0, 7, 8, 9, 10, 11, 0, 0, 256];
    let mut slot = [0xff; 72];
    command.encode(&mut slot);
    assert_eq!(slot[..64], *numbers.map(u32::to_le_bytes).as_flattened());
    assert_eq!(Command::decode(&slot), Ok(command));
    assert_eq!(Command::decode(&slot[..56]).unwrap().destination_offset, 0);
    // An operation, a flag and a word of some later version.
    for (index, byte) in [(4, 0xff), (6, 0x40), (7, 0x80), (64, 1)] {
        let mut later = slot;
        later[index] = byte;
        assert_eq!(Command::decode(&later), Err((0x0102, Fault::UnknownRequest)));
    }

    assert_eq!((Command::wire_bytes(), Answer::wire_bytes()), (64, 16));
    let answer = Answer::new(1, Err(Fault::Checksum(8192)));
    let mut slot = [0xff; 24];
    answer.encode(&mut slot);
    assert_eq!(slot, *[1u32, 256, 8192, 0, 0, 0].map(u32::to_le_bytes).as_flattened());
    slot[16] = 1;
    assert_eq!(Answer::decode(&slot), answer);
}

#[test]
fn two_ends_speak_the_newest_version_that_they_share() {
    let [old, middle, new] =
        [(1, 2), (2, 4), (4, 5)].map(|(oldest, newest)| Versions { oldest, newest });
    assert_eq!([old.agree(middle), middle.agree(old), middle.agree(new)], [Ok(2), Ok(2), Ok(4)]);
    assert_eq!(old.agree(new), Err(Outage::Version { theirs: 4, ours: 2 }));
    assert_eq!(new.agree(old), Err(Outage::Version { theirs: 2, ours: 4 }));
}

#[test]
fn each_flag_has_its_bit() {
    let flags = [
        Command::WRITABLE,
        Command::SYNCS_EACH_WRITE,
        Command::NEW,
        Command::REPEATED,
        Command::RENEWS,
        Command::KEEPS_HOLES,
    ];
    assert_eq!(flags, [1, 2, 4, 8, 16, 32]);
    let mut command = Command::new(Open, Target::default(), 0, 0);
    command.flags = Command::NEW | Command::RENEWS;
    assert_eq!(flags.map(|flag| command.has(flag)), [false, false, true, false, true, false]);

    let mut slot = [0; Command::wire_bytes()];
    command.flags = flags.iter().sum();
    command.encode(&mut slot);
    assert_eq!(Command::decode(&slot), Ok(command));
}

#[test]
fn an_operation_says_which_way_its_bytes_travel() {
    let operations = [Read, Write, Open, Scan];
    assert_eq!(operations.map(|it| it.sends_data()), [false, true, true, false]);
    assert_eq!(operations.map(|it| it.sends_extra()), [false, true, true, true]);
    let has_list = |operation| {
        let mut command = Command::new(operation, Target::default(), 0, 1);
        command.extra.bytes = 4;
        command.has_checksum_list()
    };
    assert_eq!(operations.map(has_list), [true, true, false, false]);
}

#[test]
fn a_transfer_continues_only_the_same_transfer_that_ends_where_it_starts() {
    let own = Target::default();
    let other = Target { subfile: SubfileIndex(1), ..own };
    let write = Command::new(Write, own, 3, 4);
    assert!(Command::new(Write, own, 7, 1).continues(&write));
    for (operation, target, offset) in [(Read, own, 7), (Write, other, 7), (Write, own, 8)] {
        assert!(!Command::new(operation, target, offset, 1).continues(&write));
    }
    assert!(!Command::new(Scan, own, 7, 1).continues(&Command::new(Scan, own, 3, 4)));
}

#[test]
fn each_request_of_version_1_is_a_command_and_comes_back() {
    let target = Target { file: FileId(3), subfile: SubfileIndex(4) };
    for op in [
        Op::Read { offset: 5, bytes: 6 },
        Op::Write { offset: 5, bytes: 6 },
        Op::Truncate { bytes: 5 },
        Op::Size,
        Op::Sync,
    ] {
        let request = Request::new(7, target, op).unwrap();
        assert_eq!(Command::from(request).to_request(), Some(request));
    }
    assert_eq!(Command::new(Scan, target, 5, 6).to_request(), None);
}
