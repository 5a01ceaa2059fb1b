use gabion_core::driver::io::status::{BUCKET_COUNT, ClientRow, Summary, Traffic, bucket_of};
use gabion_core::io::Statistics;

/// Returns counters that count up from `first`.
fn traffic(first: u64) -> Traffic {
    Traffic {
        command_count: first,
        error_count: first + 1,
        sent_bytes: first + 2,
        received_bytes: first + 3,
        scanned_bytes: first + 4,
        latency_ns: first + 5,
    }
}

fn summary() -> Summary {
    Summary {
        uptime_ns: 1,
        queue_depth: 2,
        attach_count: 3,
        traffic: traffic(4),
        latency_counts: std::array::from_fn(|bucket| 10 + bucket as u64),
        statistics: Statistics::from_bytes(&[0; Statistics::WIRE_BYTES]),
    }
}

fn row(serial: u64) -> ClientRow {
    ClientRow { serial, process: 7, waiting_count: 8, traffic: traffic(40) }
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}

#[test]
fn a_report_has_these_words() {
    let mut slot = [0xff; Summary::WIRE_BYTES];
    summary().encode(&mut slot);
    assert_eq!(words(&slot)[0], (64 << 32) + 408, "the lengths of a row and of the summary");
    assert_eq!(words(&slot)[1..36], Vec::from_iter(1..36));

    let mut slot = [0xff; ClientRow::WIRE_BYTES];
    row(9).encode(&mut slot);
    assert_eq!(words(&slot), [9, (8 << 32) + 7, 40, 41, 42, 43, 44, 45]);
}

#[test]
fn a_report_is_read_without_the_words_of_a_later_version() {
    for later_bytes in [0, 16] {
        let mut report = vec![0xff; Summary::WIRE_BYTES + later_bytes];
        summary().encode(&mut report[..Summary::WIRE_BYTES]);
        let lengths = [report.len() as u32, (ClientRow::WIRE_BYTES + later_bytes) as u32];
        report[..8].copy_from_slice(lengths.map(u32::to_le_bytes).as_flattened());
        assert!(Summary::decode(&report[..report.len() - 1]).is_none());
        for serial in 0..2 {
            let mut slot = vec![0xff; ClientRow::WIRE_BYTES + later_bytes];
            row(serial).encode(&mut slot[..ClientRow::WIRE_BYTES]);
            report.extend(slot);
        }
        let (decoded, rows) = Summary::decode(&report).unwrap();
        assert_eq!(decoded, summary());
        assert_eq!(Vec::from_iter(rows), [row(0), row(1)]);
    }
}

#[test]
fn traffic_adds_up_counter_by_counter() {
    let mut total = Traffic::ZERO;
    total.add(&traffic(10));
    assert_eq!(total, traffic(10));
    total.add(&traffic(20));
    assert_eq!((total.command_count, total.latency_ns), (30, 40));
}

#[test]
fn a_bucket_counts_latencies_up_to_its_power_of_two() {
    assert_eq!([0, 1000, 1001, 2000, 2001, 8000].map(bucket_of), [0, 0, 1, 1, 2, 3]);
    assert_eq!(bucket_of(u64::MAX), BUCKET_COUNT - 1);
}
