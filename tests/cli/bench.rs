//! `bench blocks` computes what DIY does.

use crate::{Sandbox, json_of};

/// Small forms of the workloads, with the checksums that DIY gives.
const CASES: [(&str, &str); 6] = [
    ("halo-small --blocks 64 --rounds 3", "bdfd9bceb7ef873b"),
    ("halo-large --blocks 27 --rounds 2 --bytes 20000", "ce37e055105926d3"),
    ("swap-reduce --blocks 16 --rounds 2 --bytes 128000", "8f60c963e35bec59"),
    ("all-to-all --blocks 20 --rounds 3", "c25232175cf6c72c"),
    ("iexchange --blocks 27 --rounds 50 --bytes 160", "13391e79eaedc599"),
    ("out-of-core --blocks 27 --bytes 40960", "e2c48d5d70002a62"),
];

#[test]
fn the_workloads_have_diys_checksums_in_every_layout() {
    for (flags, checksum) in CASES {
        for layout in ["", "--threads 3", "--ranks 3 --resident-blocks 3"] {
            let line = format!("bench blocks {flags} {layout}");
            assert_eq!(json_of(&mut Sandbox::new().command(&line))["checksum"], checksum, "{line}");
        }
    }
}

#[test]
fn balancing_and_overlap_change_no_result() {
    for flags in ["balance --rounds 3 --bytes 32768", "overlap --rounds 2 --bytes 1024"] {
        let run = |ranks| {
            json_of(&mut Sandbox::new().command(&format!("bench blocks {flags} --ranks {ranks}")))
        };
        assert_eq!(run(1)["checksum"], run(3)["checksum"]);
    }
}

#[test]
#[ignore = "needs mpirun, the `mpi` feature and the DIY peer"]
fn diy_itself_gives_those_checksums_and_so_does_mpi() {
    let peer = gabion_tests::peers("blocks").join("bin/diy_peer");
    for (flags, checksum) in CASES {
        assert_eq!(
            json_of(gabion_tests::mpirun(2, &peer).args(flags.split(' ')))["checksum"],
            checksum
        );
        let line = format!("bench blocks {flags}");
        assert_eq!(
            json_of(&mut crate::mpi::mpirun(&Sandbox::new(), 2, &line))["checksum"],
            checksum
        );
    }
}
