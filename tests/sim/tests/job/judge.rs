//! Runs one plan, and judges how it has ended.

use std::io;
use std::path::Path;

use gabion::io::{File, Placement};
use gabion::{Result, World, simulation};

use super::disk::{EIO, ENOSPC, subfile_disk};
use super::model;
use super::network::{Network, Record};
use super::plan::Plan;
use super::program::{GIVING_UP, Program, set_path};

const ENOENT: i32 = 2;

/// The digests of all blocks. An I/O server has none.
type Outcome = Result<Option<Vec<u64>>>;

pub(super) fn run(plan: &Plan, is_traced: bool) -> Record {
    if is_traced {
        println!("{plan:#?}");
    }
    let (folder, network) = (tempfile::tempdir().unwrap(), Network::new(plan, is_traced));
    let builder =
        World::builder().ranks_per_node(plan.ranks_per_node).io_servers(plan.server_count);
    let run_process = |process| {
        network.run(process, |host| {
            simulation::set_disk(subfile_disk(&host, plan));
            let program = Program { plan, folder: folder.path(), host: &host };
            simulation::run_rank(&builder, Box::new(host.clone()), |world| program.run(world))
        })
    };
    let (mut record, sets, outcomes) = std::thread::scope(|scope| {
        let start = |process| scope.spawn(move || run_process(process));
        let threads = Vec::from_iter((0..plan.rank_count as usize).map(start));
        let (record, sets) = network.finish(|| read_sets(plan, folder.path()));
        (record, sets, Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap())))
    });
    assert!(!record.has_hung, "the job hangs: {outcomes:?}");
    let end = judge(plan, &record, &outcomes, &sets.unwrap());
    record.notes.extend([end, "runs"]);
    record
}

/// Returns the kind of end.
fn judge(plan: &Plan, record: &Record, outcomes: &[Outcome], sets: &[Vec<u8>]) -> &'static str {
    let (expected, causes) = (model::run(plan), true_causes(plan, record));
    let (mut has_result, mut has_error) = (false, false);
    for (process, outcome) in outcomes.iter().enumerate() {
        match outcome {
            _ if record.dead.contains(&process) => {}
            Ok(None) => {}
            Ok(Some(digests)) => {
                assert!(*digests == expected.digests, "process {process} has a wrong result");
                has_result = true;
            }
            Err(error) => {
                let message = error.to_string();
                let is_true = causes.iter().any(|cause| message.contains(cause));
                assert!(is_true, "process {process} blames {message:?}, after {:?}", record.notes);
                has_error = true;
            }
        }
    }
    // A set is whole or absent. One rank's success vouches for the last, whatever befalls the
    // others.
    assert!(sets.iter().all(|set| expected.sets.contains(set)), "a set is wrong");
    assert!(!has_result || sets.last() == expected.sets.last(), "the last set is missing");
    let is_unharmed = causes.is_empty();
    assert!(has_result || !is_unharmed, "a job without a fault has no result");
    match (has_error, has_result) {
        (true, _) => "ended with named errors",
        (false, true) => "ended with the result",
        (false, false) => "ended with all dead",
    }
}

/// Returns what an error may say, after what has really happened.
fn true_causes(plan: &Plan, record: &Record) -> Vec<String> {
    let text = |errno| io::Error::from_raw_os_error(errno).to_string();
    let by_note = [
        ("a failing program", GIVING_UP.into()),
        ("a broken disk", text(EIO)),
        ("a full disk", text(ENOSPC)),
        ("a damaged spill", "checksum".into()),
    ];
    let mut causes = Vec::new();
    for (note, cause) in by_note {
        causes.extend(record.notes.contains(note).then_some(cause));
    }
    if !record.dead.is_empty() {
        causes.extend(["has died".into(), "another rank has closed the world".into()]);
    }
    // A head that has failed removes its draft, and a direct rank may find that out before the
    // cause.
    if !causes.is_empty() && plan.placement == Some(Placement::Direct) {
        causes.push(text(ENOENT));
    }
    causes
}

/// Returns the set of each world that has written one, the first world's first.
fn read_sets(plan: &Plan, folder: &Path) -> Result<Vec<Vec<u8>>> {
    let stubs = (1..=plan.rank_count).rev().map(|count| set_path(folder, count));
    let read = |stub| {
        let file = File::open(&World::builder().local().build()?, stub)?;
        let mut bytes = vec![0; file.size()? as usize];
        file.read_at(0, &mut bytes).map(|()| bytes)
    };
    stubs.filter(|stub| stub.exists()).map(read).collect()
}
