use gabion_core::driver::io::{Fault, FileId, Op, Request, Target};
use gabion_core::io::SubfileIndex;
use gabion_core::io::offload::{Access, Action, Command, Name, Outage, Place, Watchdog};

fn access(flags: u64, mode: u16) -> Access {
    let mut access = Access::default();
    (access.is_writable, access.syncs_each_write) = (flags & 1 != 0, flags & 2 != 0);
    access.new_mode = (flags & 4 != 0).then_some(mode);
    access
}

#[test]
fn commands_have_the_words_of_layout_version_1() {
    let target = Target { file: FileId(3), subfile: SubfileIndex(1) };
    let write = Request::new(7, target, Op::Write { offset: 100, bytes: 9 }).unwrap();
    let open = |flags| (Action::Open(3, access(flags, 0o640)), [16, 3, flags, flags / 4 * 0o640]);
    for (action, [code, b, c, d]) in (0..8).map(open).chain([
        (Action::Request(write), [2, 1 << 32 | 3, 100, 9]),
        (Action::Close(3), [17, 3, 0, 0]),
        (Action::Statistics, [18, 0, 0, 0]),
    ]) {
        let command = Command { id: 7, action, place: Place { offset: 5, bytes: 9 } };
        let words = [code << 32 | 7, b, c, d, 9 << 32 | 5];
        assert_eq!((command.encode(), Command::decode(words)), (words, Ok(command)));
    }
    assert_eq!(Command::decode([2 << 32 | 7, 0, 0, 9, 8 << 32]), Err((7, Fault::BadPlace)));
}

#[test]
fn a_new_file_gets_no_bits_but_those_to_read_and_write() {
    let command = Command::decode([16 << 32, 0, 4, 0o6755, 0]).unwrap();
    assert_eq!(command.action, Action::Open(0, access(4, 0o644)));
}

#[test]
fn a_name_is_a_plain_path_below_the_root() {
    let name = Name::new(b"run/1/out.h5").unwrap();
    assert!(name.folders().eq([&b"run"[..], b"1"]) && name.file() == b"out.h5");
    assert!(Name::new(&[b'a'; 1024]).is_ok());
    for name in ["", "/a", "..", "a/../b", "a//b", "a/", "./a", "a\0b", &"a".repeat(1025)] {
        assert_eq!(Name::new(name.as_bytes()), Err(Fault::BadName));
    }
}

#[test]
fn the_watchdog_tells_a_dead_service_from_dead_storage() {
    let first = |beats: bool, answers: bool| {
        let mut watchdog = Watchdog::default();
        let look = |second: u32| {
            watchdog
                .handle_look(
                    second * u32::from(beats),
                    second * u32::from(answers),
                    1000 * u64::from(second),
                )
                .err()
                .map(|outage| (second, outage))
        };
        (0..1000).find_map(look)
    };
    assert_eq!(first(false, false), Some((5, Outage::Stalled)));
    assert_eq!(first(true, false), Some((300, Outage::Stuck)));
    assert_eq!(first(true, true), None);
}
