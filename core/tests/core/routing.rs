use gabion_core::Rank;
use gabion_core::group::{DaemonIndex, JobId, Mode, ModeRule, Name, Tag, Tree};

const MODES: [Mode; 8] = [
    Mode::Direct,
    Mode::Linear,
    Mode::Chain,
    Mode::Binomial,
    Mode::Radix(1),
    Mode::Radix(2),
    Mode::Radix(3),
    Mode::Radix(64),
];

fn drawn(mode: Mode, count: u32) -> String {
    let children = |v| {
        Vec::from_iter(Tree::new(mode, count).children(DaemonIndex(v)).map(|c| c.0.to_string()))
    };
    let parents = (0..count).filter(|&v| !children(v).is_empty());
    Vec::from_iter(parents.map(|v| format!("{v}>{}", children(v).join(",")))).join("; ")
}

#[test]
fn the_trees_are_those_of_the_specification() {
    for (count, linear, binomial, depth) in [
        (1, "", "", 0),
        (2, "0>1", "0>1", 1),
        (5, "0>1,2,3,4", "0>1,2,4; 1>3", 2),
        (8, "0>1,2,3,4,5,6,7", "0>1,2,4; 1>3,5; 2>6; 3>7", 3),
        (13, "0>1,2,3,4,5,6,7,8,9,10,11,12", "0>1,2,4,8; 1>3,5,9; 2>6,10; 3>7,11; 4>12", 3),
    ] {
        let chain = Vec::from_iter((1..count).map(|v| format!("{}>{v}", v - 1))).join("; ");
        let all = [Mode::Linear, Mode::Chain, Mode::Binomial].map(|mode| drawn(mode, count));
        assert_eq!(all, [linear, &chain, binomial]);
        let tree = Tree::new(Mode::Binomial, count);
        assert_eq!((0..count).map(|v| tree.depth(DaemonIndex(v))).max(), Some(depth));
    }
    assert_eq!(drawn(Mode::Radix(2), 7), "0>1,2; 1>3,5; 2>4,6");
}

#[test]
fn every_daemon_but_the_head_is_the_child_of_its_parent_alone() {
    for (count, mode) in (1..=300).flat_map(|count| MODES.map(|mode| (count, mode))) {
        let tree = Tree::new(mode, count);
        let mut parents = vec![None; count as usize];
        for daemon in (0..count).map(DaemonIndex) {
            assert_eq!(tree.parent(daemon), parents[daemon.0 as usize]);
            for child in tree.children(daemon) {
                assert_eq!(parents[child.0 as usize].replace(daemon), None);
                assert_eq!(tree.depth(child), tree.depth(daemon) + 1);
            }
        }
        assert_eq!(parents.iter().flatten().count() as u32, count - 1);
    }
}

#[test]
fn next_hops_follow_the_only_path() {
    for tree in MODES.map(|mode| Tree::new(mode, 40)) {
        for [from, to] in (0..40 * 40).map(|pair| [pair / 40, pair % 40].map(DaemonIndex)) {
            let up = |start| Vec::from_iter([start].into_iter().chain(tree.ancestors(start)));
            let (mut path, mut down) = (up(from), up(to));
            while path.len() > 1 && down.iter().rev().nth(1) == path.iter().rev().nth(1) {
                (_, _) = (path.pop(), down.pop());
            }
            path.extend(down.iter().rev().skip(1));
            let hops = std::iter::successors(Some(from), |&at| tree.next_hop(at, to));
            assert_eq!(Vec::from_iter(hops.take(100)), path);
        }
    }
}

#[test]
fn the_largest_trees_do_not_overflow() {
    let last = DaemonIndex(u32::MAX - 1);
    for tree in MODES.into_iter().chain([Mode::Radix(u32::MAX)]).map(|m| Tree::new(m, u32::MAX)) {
        assert_eq!(tree.children(last).count(), 0);
        assert_eq!(tree.depth(tree.parent(last).unwrap()) + 1, tree.depth(last));
    }
}

#[test]
fn the_first_rule_that_fits_picks_the_mode() {
    let rule = ModeRule::default();
    let picks = |rule: ModeRule| [1, 2, 15, 16].map(|count| rule.select(count, false));
    let (direct, linear, binomial) = (Mode::Direct, Mode::Linear, Mode::Binomial);
    assert_eq!(picks(rule), [direct, linear, linear, binomial]);
    assert_eq!(picks(rule.linear_crossover(16)), [direct, direct, direct, binomial]);
    assert_eq!(
        picks(rule.binomial_crossover(0).linear_crossover(0)),
        [direct, binomial, binomial, binomial]
    );
    assert_eq!(picks(Mode::Chain.into()), [direct, Mode::Chain, Mode::Chain, Mode::Chain]);
    assert_eq!(ModeRule::from(binomial).select(100, true), direct);
}

#[test]
fn a_misspelt_mode_is_an_error() {
    for mode in MODES.into_iter().filter(|&mode| mode != Mode::Radix(1)) {
        assert_eq!(mode.to_string().parse(), Ok(mode));
    }
    assert!(["binomal", "", "radix-1", "radix-"].iter().all(|word| word.parse::<Mode>().is_err()));
}

#[test]
fn names_have_the_bits_of_the_specification() {
    let job = JobId::new(0x1234, 2);
    assert_eq!((job.0, JobId::ANY.0, JobId::INVALID.0), (0x1234_0002, u32::MAX - 1, u32::MAX));
    assert!(JobId::new(7, 0).is_daemons() && !job.is_daemons());
    assert!(
        Name::ANY.matches(job.process(3)) && job.process(Name::ANY_VPID).matches(job.process(3))
    );
    assert!(!job.process(2).matches(job.process(3)) && !Name::INVALID.matches(job.process(3)));
}

#[test]
fn a_wildcard_covers_every_job_but_the_daemons() {
    let (daemons, job) = (JobId::new(7, 0), JobId::new(7, 2));
    assert_eq!([daemons, job].map(|other| JobId::ANY.covers(other)), [false, true]);
    assert_eq!(
        [daemons, job, JobId::new(7, 3)].map(|other| job.covers(other)),
        [false, true, false]
    );
    assert_eq!([daemons, job].map(|job| job.process(4).daemon()), [Some(DaemonIndex(4)), None]);
    assert!((0..99).filter(|&tag| Tag(tag).is_reserved()).eq(14..=17));
}

#[test]
fn names_read_as_words() {
    let names =
        [Name::ANY, JobId::new(7, 0).process(3), JobId::new(7, 2).process(3), JobId(1).process(0)];
    let words = [
        "any process of any job",
        "daemon 3",
        "process 3 of job 2 of launch 7",
        "process 0 of job 1",
    ];
    assert_eq!(names.map(|name| name.to_string()), words);
    assert_eq!(Rank(3).to_string(), "3");
}
