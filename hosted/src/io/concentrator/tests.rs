//! A concentrator against a client that breaks the rules. Every request must still be answered.

use std::sync::Arc;

use gabion_core::Rank;
use gabion_core::driver::io::{Credit, Fault, FileId, Op, Reply, Request, Target};
use gabion_core::io::SubfileIndex;
use gabion_core::io::v2::Command;

use super::Concentrator;
use crate::io::packet::{self, Header};
use crate::io::storage::descriptor::Subfile;
use crate::transport::{Buffer, Endpoint, Pool, Transport, threads};

const WRITE: Op = Op::Write { offset: 0, bytes: 1 };

struct Bench {
    concentrator: Concentrator,
    endpoint: Arc<Endpoint>,
    client: Box<dyn Transport>,
}

impl Bench {
    /// Creates a concentrator that serves subfile 0 of file 0, and gives its client credit for 64
    /// requests.
    fn new() -> Self {
        let mut transports = threads::connect(2);
        let client = transports.remove(1);
        let endpoint = Endpoint::new(transports.remove(0), None);
        let concentrator = Concentrator::new(&Pool::new(0), Credit::share(0, 1), None);
        let subfile =
            Subfile::pinned(Arc::new(tempfile::tempfile().unwrap()), Default::default()).unwrap();
        concentrator.host(FileId(0), [(0, subfile)].into_iter().collect(), 2, true);
        Self { concentrator, endpoint, client }
    }

    /// Sends one packet, and returns the outcomes in order of their ids.
    fn ask(
        &self,
        requests: &[[u8; Command::wire_bytes()]],
        payload: &[u8],
    ) -> Vec<Result<u64, Fault>> {
        let mut headers = requests.as_flattened().to_vec();
        headers.resize(packet::data_offset(requests.len(), Command::wire_bytes()), 0);
        let body = Buffer::from_vec([&headers, payload].concat());
        self.concentrator.accept(&self.endpoint, Rank(1), requests.len(), false, body).unwrap();
        while self.concentrator.serve(&self.endpoint, None) {}
        let (mut packets, mut replies) = (Vec::new(), Vec::new());
        self.client.poll(&|_, _| unreachable!(), &mut packets).unwrap();
        for (_, packet) in packets {
            let Ok(Header::Replies(count)) = Header::of(packet.head) else { panic!("not a reply") };
            replies.extend(packet::split(&packet.body, count).unwrap().0.iter().map(Reply::decode));
        }
        replies.sort_by_key(|reply| reply.id);
        assert!(
            replies.iter().map(|reply| reply.id).eq(0..requests.len() as u32),
            "one answer each"
        );
        replies.into_iter().map(|reply| reply.outcome).collect()
    }
}

fn request(id: u32, subfile: u32, op: Op) -> [u8; Command::wire_bytes()] {
    let target = Target { file: FileId(0), subfile: SubfileIndex(subfile) };
    let mut slot = [0; _];
    Command::from(Request::new(id, target, op).unwrap()).encode(&mut slot);
    slot
}

#[test]
fn requests_on_a_closed_file_fail_and_are_answered() {
    let bench = Bench::new();
    bench.concentrator.evict(FileId(0));
    let requests =
        [request(0, 0, WRITE), request(1, 0, Op::Truncate { bytes: 0 }), request(2, 0, Op::Size)];
    assert_eq!(bench.ask(&requests, b"x"), [Err(Fault::NotOpen); 3]);
}

#[test]
fn a_subfile_index_from_the_wire_is_checked() {
    let outcomes = Bench::new().ask(&[request(0, u32::MAX, WRITE), request(1, 0, Op::Size)], b"x");
    assert_eq!(outcomes, [Err(Fault::NoSubfile), Ok(0)]);
}

#[test]
fn an_unknown_request_is_refused_and_the_next_is_served() {
    let mut unknown = request(0, 0, Op::Sync);
    unknown[4] = 99;
    let outcomes = Bench::new().ask(&[unknown, request(1, 0, WRITE), request(2, 0, WRITE)], b"x");
    assert_eq!(outcomes, [Err(Fault::UnknownRequest), Ok(1), Err(Fault::Range)]);
}

#[test]
fn a_client_cannot_make_the_queue_or_its_buffers_outgrow_its_credit() {
    let bench = Bench::new();
    assert_eq!(
        bench.ask(&[request(0, 0, Op::Read { offset: 0, bytes: 1 << 60 })], b""),
        [Err(Fault::NoCredit)]
    );
    let flood: Vec<_> = (0..1000).map(|id| request(id, 0, Op::Size)).collect();
    for _ in 0..2 {
        assert_eq!(
            bench.ask(&flood, b""),
            [&[Ok(0); 64][..], &[Err(Fault::NoCredit); 936]].concat()
        );
    }
    assert_eq!(bench.concentrator.statistics().longest_queue(), 64);
}
