//! Wires up a small job as a launcher would. The head tells the job to start; each process opens an
//! endpoint, publishes it, enters a fence, looks up its right-hand peer, and greets it.
//!
//! `cargo run --example wireup` runs six ranks on three nodes, as threads. With `--features mpi`
//! it runs under `mpirun` on one host.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use gabion::group::{Process, Tag};
use gabion::{Error, Result, World};

const START: Tag = Tag(2);

fn wire_up(world: &World) -> Result<String> {
    let process = Process::builder(world).join()?;
    let own = process.name();
    let head = process.daemons().process(0);
    if let Some(daemon) = process.daemon().filter(|daemon| daemon.name() == head) {
        daemon.xcast(own.job, START, "127.0.0.1:0")?;
    }
    let address = process.receive(head, START)?.bytes;
    let listener = TcpListener::bind(&*String::from_utf8_lossy(&address))?;

    process.set_attribute("endpoint", listener.local_addr()?.to_string());
    // If a process dies or hangs, this fails on all the others, and names it.
    process.job()?.fence().modex().timeout(Duration::from_secs(60)).wait()?;

    let peer = own.job.process((own.vpid + 1) % world.rank_count());
    let endpoint = process.attribute(peer, "endpoint").ok_or(Error::other("no endpoint"))?;
    write!(TcpStream::connect(&*String::from_utf8_lossy(&endpoint))?, "{own}")?;
    let mut greeter = String::new();
    listener.accept()?.0.read_to_string(&mut greeter)?;
    Ok(format!("{own} was greeted by {greeter}"))
}

fn run() -> Result<Vec<String>> {
    World::builder().ranks(6).ranks_per_node(2).run(wire_up)
}

fn main() -> Result<()> {
    for line in run()? {
        println!("{line}");
    }
    Ok(())
}

#[test]
fn each_process_is_greeted_by_its_left_hand_peer() {
    let line = |vpid| {
        format!("process {vpid} of job 1 was greeted by process {} of job 1", (vpid + 5) % 6)
    };
    assert_eq!(run().unwrap(), Vec::from_iter((0..6).map(line)));
}
