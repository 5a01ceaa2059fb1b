use gabion_core::driver::io::{
    Account, Concentrator, Credit, Fault, FileId, OpenFile, Running, Target,
};
use gabion_core::io::Kind;
use gabion_core::io::v2::Command;
use gabion_core::io::v2::Operation::{self, *};

type Named = Concentrator<&'static str, 64>;

const BATCH_BYTES: u64 = 256 << 10;
const SLOW_BATCH_NS: u64 = 1_000_000;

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

/// Queues a command of the client with this `account`.
fn push_charged(own: &mut Named, command: Command, account: &mut Account) {
    let admitted = own.admit(&command, file(1), None, Some(account)).unwrap();
    own.enqueue(admitted, "", 0);
}

/// Returns an account with 1 MiB of credit.
fn account() -> Account {
    Account::new(Credit::share(1 << 20, 1))
}

/// Sends short reads for as long as they are welcome, and returns their number.
fn flood(own: &mut Named, account: &mut Account) -> usize {
    let before = own.len();
    while own.welcomes(account) {
        push_charged(own, command(Read, 0, 1), account);
    }
    own.len() - before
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
    let mut own = Named::new();
    let checked = OpenFile { has_checksums: true, ..file(1) };
    for (name, offset) in [("a", 8192), ("same piece", 12_287), ("next piece", 12_288)] {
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
fn a_copy_within_a_file_keeps_its_order_in_both_ranges() {
    let mut own = Named::new();
    let mut copy = command(Copy, 0, 9);
    copy.destination_offset = 9;
    push(&mut own, "copy", copy, [file(1); 2]);
    for (name, offset) in [("source", 0), ("destination", 17), ("behind", 18)] {
        push(&mut own, name, command(Write, offset, 1), [file(1); 2]);
    }
    assert_eq!(rounds(&mut own), [["behind"]]);
    let (running, _) = own.poll_long(1, 0).unwrap();
    own.handle_done(running, None, 0);
    assert_eq!(rounds(&mut own), [["source", "destination"]]);
    assert_eq!(own.statistics().bytes(Kind::Write), 9 + 3, "a copy counts as a write");
}

#[test]
fn a_copy_waits_for_its_source_too() {
    let mut own = Named::new();
    push(&mut own, "write", command(Write, 0, 1), [file(1); 2]);
    push(&mut own, "copy", command(Copy, 0, 9), [file(1), file(2)]);
    let (mut write, _) = batch(&mut own);
    assert!(!own.has_long_work(1) && !own.is_empty());
    own.handle_done(write.remove(0), None, 0);
    assert!(own.has_candidates());
    batch(&mut own);
    assert!(!own.has_candidates());
    assert_eq!(own.poll_long(1, 0).unwrap().1, "copy");
}

#[test]
fn a_batch_ends_at_256_kib_or_after_a_sync() {
    let sizes = |commands: &[Command]| {
        let mut own = Named::new();
        for (identity, &command) in (0..).zip(commands) {
            push(&mut own, "", command, [file(identity); 2]);
        }
        Vec::from_iter(rounds(&mut own).iter().map(Vec::len))
    };
    assert_eq!(sizes(&[command(Read, 0, BATCH_BYTES / 4); 6]), [4, 2]);
    assert_eq!(sizes(&[Size, Sync, Size, Truncate, Size].map(|it| command(it, 0, 0))), [2, 2, 1]);
}

#[test]
fn on_slow_storage_a_batch_is_a_quarter_of_what_waits_and_what_is_adjacent() {
    let first_size = |last_batch_ns, max_count| {
        let mut own = Named::new();
        own.handle_batch_time(last_batch_ns);
        for offset in [10, 20, 21, 30, 40, 50, 60, 70] {
            push(&mut own, "", command(Write, offset, 1), [file(1); 2]);
        }
        let mut count = 0;
        own.poll_batch(max_count, 0, |_, _| count += 1);
        count
    };
    assert_eq!(first_size(SLOW_BATCH_NS, 99), 3);
    assert_eq!(first_size(SLOW_BATCH_NS - 1, 99), 8);
    assert_eq!(first_size(0, 5), 5);
}

#[test]
fn little_work_is_one_batch_on_fast_storage() {
    let is_little = |commands: &[Command]| {
        let mut own = Named::new();
        for &command in commands {
            push_charged(&mut own, command, &mut account());
        }
        own.has_little_work()
    };
    let half = command(Read, 0, BATCH_BYTES / 2);
    assert!(is_little(&[half, half]));
    assert!(!is_little(&[half, half, command(Read, 0, 1)]));
    assert!(!is_little(&[command(Read, 0, BATCH_BYTES + 1)]));
    assert!(!is_little(&[command(Sync, 0, 0)]));
}

#[test]
fn served_work_no_longer_counts_but_on_slow_storage_no_work_is_little() {
    let half = command(Read, 0, BATCH_BYTES / 2);
    let long = command(Read, 0, BATCH_BYTES + 1);
    for commands in [&[half, half, half][..], &[long], &[command(Sync, 0, 0)]] {
        let mut own = Named::new();
        for &command in commands {
            push_charged(&mut own, command, &mut account());
        }
        rounds(&mut own);
        assert!(own.has_little_work());
        own.handle_batch_time(SLOW_BATCH_NS);
        assert!(!own.has_little_work());
    }
}

#[test]
fn a_client_that_floods_leaves_room_for_each_newcomer() {
    let mut own = Named::new();
    let counts = [(); 4].map(|()| flood(&mut own, &mut account()));
    assert_eq!(counts, [32, 21, 10, 0]);
}

#[test]
fn a_client_whose_commands_are_done_has_its_share_and_its_credit_again() {
    let mut own = Named::new();
    let mut account = account();
    let finish = |own: &mut Named, account: &mut Account| {
        while !own.is_empty() {
            for running in batch(own).0 {
                own.handle_done(running, Some(account), 0);
            }
        }
    };
    for _ in 0..2 {
        for _ in 0..4 {
            assert!(own.welcomes(&account));
            push_charged(&mut own, command(Read, 0, 256 << 10), &mut account);
        }
        assert!(!own.welcomes(&account));
        let refused = own.admit(&command(Read, 0, 1), file(1), None, Some(&mut account));
        assert_eq!(refused.err(), Some(Fault::NoCredit));
        finish(&mut own, &mut account);
        assert_eq!(flood(&mut own, &mut account), 32);
        finish(&mut own, &mut account);
    }
}

#[test]
fn each_command_that_cannot_run_has_its_fault() {
    let plain = file(1);
    let checked = OpenFile { has_checksums: true, ..plain };
    let with_list = |bytes| {
        let mut command = command(Read, 4095, 2);
        command.extra.bytes = bytes;
        command
    };
    let with_result = |operation, range_bytes, result_bytes: usize| {
        let mut command = command(operation, 0, range_bytes);
        command.data.bytes = result_bytes as u32;
        command
    };
    let mut overlapping = command(Copy, 0, 9);
    overlapping.destination_offset = 8;
    for (command, file, fault) in [
        (command(Write, 0, 1), OpenFile::default(), Some(Fault::Storage(9))),
        (command(Read, u64::MAX, 1), plain, Some(Fault::Range)),
        (command(Scan, 0, (32 << 20) + 1), plain, Some(Fault::BadArguments)),
        (command(Verify, 0, 1), plain, Some(Fault::BadArguments)),
        (command(Open, 0, 0), plain, Some(Fault::UnknownRequest)),
        (overlapping, plain, Some(Fault::Overlap)),
        (with_list(8), plain, Some(Fault::BadArguments)),
        (with_list(4), checked, Some(Fault::BadArguments)),
        (with_list(8), checked, None),
        (command(Read, 0, 256 << 10), checked, None),
        (command(Read, 0, (256 << 10) + 1), checked, Some(Fault::BadArguments)),
        (command(Verify, 0, 1), checked, None),
        (command(Size, 0, 1), plain, Some(Fault::BadArguments)),
        (with_result(Scan, 32 << 20, 256 << 10), plain, None),
        (with_result(Scan, 1, (256 << 10) + 1), plain, Some(Fault::BadArguments)),
        (with_result(Gather, 1 << 40, 256 << 10), plain, None),
        (with_result(Gather, 1, (256 << 10) + 1), plain, Some(Fault::BadArguments)),
    ] {
        assert_eq!(
            Named::new().admit(&command, file, Some(file), None).err(),
            fault,
            "{command:?}"
        );
    }
}

#[test]
fn work_near_storage_pays_for_its_longest_result_but_at_most_a_whole_account() {
    let costs = |credit: Credit| [Read, Scan, Sync].map(|it| credit.cost_bytes(&command(it, 0, 9)));
    assert_eq!(costs(Credit::share(1 << 20, 1)), [9, 256 << 10, 0]);
    assert_eq!(costs(Credit::share(64 << 10, 1)), [9, 64 << 10, 0]);
}

#[test]
fn the_least_credit_covers_64_commands() {
    let mut own = Concentrator::<(), 256>::new();
    let mut account = Account::new(Credit::share(0, 1));
    let mut count = 0;
    while own.welcomes(&account) {
        own.admit(&command(Size, 0, 0), file(1), None, Some(&mut account)).unwrap();
        count += 1;
    }
    assert_eq!(count, 64);
}
