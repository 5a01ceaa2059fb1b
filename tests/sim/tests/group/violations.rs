//! Packets that no correct peer sends. `core/src/group/protocol/wire.rs` has their words.

use gabion_core::Head;

use super::*;

const CAST: u64 = 1;
const RELEASE: u64 = 2;
const CHECKPOINT: u64 = 3;
const ACK: u64 = 6;
const ARRIVAL: u64 = 7;
const CONFIRM: u64 = 8;
const COMMIT: u64 = 10;
const FETCH: u64 = 11;
const LAST: u64 = 1 << 4;
const PACKED: u64 = 1 << 5;
/// Makes a packet entry 1, or gives it the number 1.
const ONE: u64 = 1 << 8;
const JOB_A: u64 = (A.0 as u64) << 32;
const LIST: u64 = (JobId::INVALID.0 as u64) << 32;

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn refuses(from: Name, to: Name, packets: &[(Head, &[u8])]) -> bool {
    let mut launch = Launch::small(Mode::Linear, 0);
    launch.enter(A.process(0), &Scope::job(A), FenceKind::Modex, &[]);
    for &(head, body) in packets {
        assert_eq!(launch.processes[&to].check(), Ok(()), "only the last is wrong");
        launch.act(to, |process| process.handle_packet(from, head, Bytes::copy_from_slice(body)));
    }
    launch.processes[&to].check() == Err(GroupError::Protocol { name: from })
}

#[test]
fn the_head_refuses_what_no_member_may_say() {
    let member = A.process(0);
    for (from, head, body) in [
        (member, [CHECKPOINT | ONE, 0, 0, 0], vec![]),
        (member, [ACK | ONE, 0, 0, 0], vec![]),
        (member, [RELEASE | LAST, 0, 0, JOB_A], vec![]),
        (member, [CONFIRM | ONE, 0, 0, 0], vec![]),
        (member, [FETCH, JOB_A | 1, 0, 0], vec![]),
        (A.process(1), [COMMIT, 0, 0, 0], vec![]),
        (member, [ARRIVAL | (1024 * ONE), JOB_A, 0, JOB_A], vec![]),
        (member, [ARRIVAL, JOB_A, 0, LIST], words(&[0, JOB_A])),
        (member, [ARRIVAL, JOB_A, 0, LIST], words(&[9, JOB_A, 0])),
        (member, [ARRIVAL, JOB_A, 0, LIST], words(&[16, JOB_A])),
    ] {
        assert!(refuses(from, HEAD, &[(head, &body)]), "{head:x?} {body:?}");
    }
}

#[test]
fn a_member_refuses_pieces_that_do_not_add_up() {
    let cast = |flags, total_bytes| [CAST | ONE | flags, 0, total_bytes, JOB_A];
    // One literal byte, in LZ4.
    let packed = [0x10, 7];
    for piece in [
        (cast(LAST, 3), &[7; 2][..]),
        (cast(LAST, 3), &[7; 4]),
        (cast(0, 3), &[7; 3]),
        (cast(LAST | PACKED, 2), &packed),
    ] {
        assert!(refuses(HEAD, A.process(0), &[piece]), "{piece:x?}");
    }
    assert!(!refuses(HEAD, A.process(0), &[(cast(LAST | PACKED, 1), &packed)]));
    let again = (cast(LAST | (2 * ONE), 3), &[7; 3][..]);
    assert!(refuses(HEAD, A.process(0), &[(cast(0, 3), &[7]), again]));
}

#[test]
fn a_member_refuses_a_release_that_repeats_runs_ahead_or_names_a_stranger() {
    let release = |number, round, bytes| [RELEASE | LAST | (number * ONE), round, bytes, JOB_A];
    assert!(refuses(HEAD, A.process(0), &[(release(1, 0, 0), &[]), (release(2, 0, 0), &[])]));
    assert!(refuses(HEAD, A.process(0), &[(release(1, 1024, 0), &[])]));
    let frame = |vpid| refuses(HEAD, A.process(0), &[(release(1, 0, 16), &words(&[vpid, 0]))]);
    assert_eq!([5, 6].map(frame), [false, true]);
}

#[test]
fn arbitrary_packets_end_a_process_or_are_ignored_but_never_panic() {
    for seed in 0..3000 {
        let mut launch = Launch::small(Mode::Radix(2), seed);
        let names = Vec::from_iter(launch.processes.keys().copied());
        launch
            .names(A)
            .into_iter()
            .for_each(|name| _ = launch.enter(name, &Scope::job(A), FenceKind::Modex, &[]));
        for _ in 0..20 {
            let mut draw = |bound| launch.network.draw(bound) as u64;
            let mut word =
                || [draw(4), draw(3) << 32 | draw(7), u64::MAX << 32, u64::MAX][draw(4) as usize];
            let [a, b, c, d, e, f, g, h] = std::array::from_fn(|_| word());
            let body = [d, e, f, g, h].map(u64::to_le_bytes).as_flattened()
                [..draw(11) as usize * 4]
                .to_vec();
            let (head, [from, to]) =
                ([draw(1 << 10), a, b, c], [0; 2].map(|_| names[draw(names.len()) as usize]));
            launch.act(to, |process| process.handle_packet(from, head, body.into()));
            while let Some((from, to, packet)) = launch.network.next() {
                if names.contains(&to) {
                    launch.act(to, |process| process.handle_packet(from, packet.head, packet.body));
                }
            }
        }
    }
}
