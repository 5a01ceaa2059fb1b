//! This test has a process to itself, because it counts what the process holds.

use gabion::World;
use gabion::io::{File, Options};

/// Threads, descriptors, and resident kibibytes.
fn holdings() -> [usize; 3] {
    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let resident = status.split("RssAnon:").nth(1).and_then(|rest| rest.split_whitespace().next());
    [count("/proc/self/task"), count("/proc/self/fd"), resident.unwrap().parse().unwrap()]
}

#[test]
fn ten_thousand_sets_leave_memory_threads_and_descriptors_flat() {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let stub = folder.path().join("set");
    let run = World::builder().ranks(2).ranks_per_node(1).run(|world| {
        let mut samples = Vec::new();
        for round in 0..5000 {
            let file = Options::new().subfiles(3).stripe_bytes(5).create_set(world, &stub)?;
            file.start_write(0, vec![1; 20])?;
            file.close()?;
            File::open(world, &stub)?.close()?;
            if round == 200 || round == 4999 {
                samples.push(world.broadcast(gabion::Rank::HEAD, || Ok(holdings()))?);
            }
        }
        Ok(samples)
    });
    let [[threads, descriptors, kib], after] = run.unwrap()[0][..] else { unreachable!() };
    assert!(
        after[..2] == [threads, descriptors] && after[2] < kib + 400,
        "{after:?} from {kib} KiB"
    );
}
