use gabion_core::driver::io::{
    Account, Concentrator, Credit, Fault, FileId, OpenFile, Running, Target,
};
use gabion_core::io::SubfileIndex;
use gabion_core::io::offload::{Outage, Place};
use gabion_core::io::v2::Operation::{self, *};
use gabion_core::io::v2::{Answer, Command, Versions};

type Named = Concentrator<&'static str, 64>;

fn file(identity: u64) -> OpenFile {
    OpenFile { identity, is_writable: true, ..OpenFile::default() }
}

fn command(operation: Operation, offset: u64, bytes: u64) -> Command {
    Command::new(operation, Target::default(), offset, bytes)
}

fn push(own: &mut Named, name: &'static str, command: Command, files: [OpenFile; 2]) {
    let admitted = own.admit(&command, files[0], Some(files[1]), None).unwrap();
    own.enqueue(admitted, name, 0);
}

fn batch(own: &mut Named) -> (Vec<Running>, Vec<&'static str>) {
    let mut started = Vec::new();
    own.poll_batch(usize::MAX, 0, |running, name| started.push((running, name)));
    started.into_iter().unzip()
}

/// Runs batches until nothing short is ready, and returns their names.
fn rounds(own: &mut Named) -> Vec<Vec<&'static str>> {
    let round = || {
        let (running, names) = batch(own);
        for running in running {
            own.handle_done(running, None, 0);
        }
        Some(names).filter(|names| !names.is_empty())
    };
    Vec::from_iter(std::iter::from_fn(round))
}

#[test]
fn commands_are_ordered_by_their_file_and_not_by_their_handle() {
    let mut own = Named::new();
    for (name, handle, identity) in [("first", 0, 7), ("same file", 1, 7), ("other file", 0, 8)] {
        let target = Target { file: FileId(handle), ..Target::default() };
        push(&mut own, name, Command::new(Write, target, 0, 1), [file(identity); 2]);
    }
    assert_eq!(rounds(&mut own), [vec!["first", "other file"], vec!["same file"]]);
}

#[test]
fn with_checksums_writes_to_one_piece_take_turns() {
    let (mut own, checked) = (Named::new(), OpenFile { has_checksums: true, ..file(1) });
    for (name, offset) in [("a", 0), ("same piece", 4095), ("next piece", 4096)] {
        push(&mut own, name, command(Write, offset, 1), [checked; 2]);
    }
    assert_eq!(rounds(&mut own), [vec!["a", "next piece"], vec!["same piece"]]);
}

#[test]
fn long_work_is_ordered_as_a_read_and_short_commands_pass_it() {
    let mut own = Named::new();
    for (name, command) in [
        ("write before", command(Write, 5, 1)),
        ("scan", command(Crc32c, 0, 100)),
        ("second scan", command(Crc32c, 50, 9)),
        ("read", command(Read, 50, 1)),
        ("write after", command(Write, 6, 1)),
        ("write elsewhere", command(Write, 100, 1)),
    ] {
        push(&mut own, name, command, [file(1); 2]);
    }
    assert_eq!(rounds(&mut own), [["write before", "read", "write elsewhere"]]);
    let (second, name) = own.poll_long(1, 0).unwrap();
    assert_eq!(name, "second scan");
    assert!(own.poll_long(1, 0).is_none(), "only one worker is spared");
    own.handle_done(second, None, 0);
    let (scan, _) = own.poll_long(1, 0).unwrap();
    assert!(rounds(&mut own).is_empty());
    own.handle_done(scan, None, 0);
    assert_eq!(rounds(&mut own), [["write after"]]);
}

#[test]
fn a_copy_keeps_its_order_in_both_files_and_two_that_cross_do_not_wait_for_each_other() {
    let mut own = Named::new();
    push(&mut own, "read", command(Read, 0, 1), [file(2); 2]);
    push(&mut own, "there", command(Copy, 0, 9), [file(1), file(2)]);
    push(&mut own, "back", command(Copy, 0, 9), [file(2), file(1)]);
    let (mut read, names) = batch(&mut own);
    assert!(names == ["read"] && !own.has_long_work(9));
    own.handle_done(read.remove(0), None, 0);
    for expected in ["there", "back"] {
        assert!(rounds(&mut own).is_empty());
        let (running, name) = own.poll_long(9, 0).unwrap();
        assert!(name == expected && !own.has_long_work(9));
        own.handle_done(running, None, 0);
    }
    assert!(own.is_empty());
}

#[test]
fn a_client_that_floods_leaves_room_for_each_newcomer() {
    let mut own = Named::new();
    let counts = [(); 4].map(|()| {
        let (mut account, before) = (Account::new(Credit::share(1 << 20, 1)), own.len());
        while own.welcomes(&account) {
            let admitted = own.admit(&command(Read, 0, 1), file(1), None, Some(&mut account));
            own.enqueue(admitted.unwrap(), "", 0);
        }
        own.len() - before
    });
    assert_eq!(counts, [32, 21, 10, 0]);
}

#[test]
fn each_command_that_cannot_run_has_its_fault() {
    let (plain, checked) = (file(1), OpenFile { has_checksums: true, ..file(1) });
    let with_list = |bytes| {
        let mut command = command(Read, 4095, 2);
        command.extra.bytes = bytes;
        command
    };
    let mut overlapping = command(Copy, 0, 9);
    overlapping.destination_offset = 8;
    for (command, file, fault) in [
        (command(Write, 0, 1), OpenFile::default(), Some(Fault::Storage(9))),
        (command(Read, u64::MAX, 1), plain, Some(Fault::Range)),
        (command(Scan, 0, Command::MAX_LONG_BYTES + 1), plain, Some(Fault::BadArguments)),
        (command(Verify, 0, 1), plain, Some(Fault::BadArguments)),
        (command(Open, 0, 0), plain, Some(Fault::UnknownRequest)),
        (overlapping, plain, Some(Fault::Overlap)),
        (with_list(8), plain, Some(Fault::BadArguments)),
        (with_list(4), checked, Some(Fault::BadArguments)),
        (with_list(8), checked, None),
    ] {
        assert_eq!(
            Named::new().admit(&command, file, Some(file), None).err(),
            fault,
            "{command:?}"
        );
    }
}

#[test]
fn version_2_has_these_bytes_and_can_grow() {
    let target = Target { file: FileId(3), subfile: SubfileIndex(4) };
    let mut command = Command::new(Copy, target, 5, 6);
    (command.id, command.flags) = (0x0102, Command::KEEPS_HOLES);
    (command.data, command.extra) = (Place { offset: 7, bytes: 8 }, Place { offset: 9, bytes: 10 });
    (command.destination.file, command.destination_offset) = (FileId(11), 1 << 40);
    let numbers: [u32; 16] = [0x0102, 0x20_000d, 3, 4, 5, 0, 6, 0, 7, 8, 9, 10, 11, 0, 0, 256];
    let mut slot = [0xff; 72];
    command.encode(&mut slot);
    assert_eq!(slot[..64], *numbers.map(u32::to_le_bytes).as_flattened());
    assert_eq!(Command::decode(&slot), Ok(command));
    assert_eq!(Command::decode(&slot[..56]).unwrap().destination_offset, 0);
    // An operation, a flag and a word of some later version.
    for (index, byte) in [(4, 0xff), (7, 0x80), (64, 1)] {
        let mut later = slot;
        later[index] = byte;
        assert_eq!(Command::decode(&later), Err((0x0102, Fault::UnknownRequest)));
    }

    let (answer, mut slot) = (Answer::new(1, Err(Fault::Checksum(8192))), [0xff; 24]);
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
