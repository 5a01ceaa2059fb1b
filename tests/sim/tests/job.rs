#[test]
fn whole_jobs_keep_every_promise_under_every_fault() {
    let tally = gabion_sim::sweep(0..1500).unwrap();
    let notes = [
        "a broken disk",
        "a dead head",
        "a dead node",
        "a dead rank",
        "a full disk",
        "a full request queue",
        "a full window",
        "a missed deadline",
        "a passing disk error",
        "a rank a round ahead",
        "a short transfer",
        "a slow node",
        "a spilled block",
        "a stalled link",
        "ended with named errors",
        "ended with the result",
        "no credit left",
    ];
    assert!(notes.iter().all(|note| tally.get(note) > Some(&10)), "{tally:#?}");
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    assert_eq!(gabion_sim::sweep(5000..5100), gabion_sim::sweep(5000..5100));
}
