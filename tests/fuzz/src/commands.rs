//! Version 2 of the wire between a client and a concentrator.

use gabion_accel::near::{Counter, EqualBins, Histogram, KeyInterval, Scan, Totals, ValueType};
use gabion_core::driver::io::status::Summary;
use gabion_core::driver::io::{Concentrator, Gather, OpenFile, Strided, Target};
use gabion_core::io::v2::{Answer, Command, Operation};
use gabion_core::io::{Layout, SubfileIndex};

pub(crate) fn command_samples() -> Vec<Vec<u8>> {
    let encode = |operation| {
        let mut command = Command::new(operation, Target::default(), 9, 99);
        let mut slot = [0; 64];
        command.destination_offset = 4000;
        command.encode(&mut slot);
        slot
    };
    vec![
        [Operation::Write, Operation::Copy, Operation::Read, Operation::Verify]
            .map(encode)
            .concat(),
    ]
}

/// Fuzzes the commands of a service. Whatever is admitted must run to its end.
pub(crate) fn commands(input: &[u8]) -> bool {
    let mut concentrator = Concentrator::<(), 128>::new();
    let file = |target: Target| OpenFile {
        identity: (target.file.0 % 2).into(),
        is_writable: true,
        syncs_each_write: false,
        has_checksums: target.file.0.is_multiple_of(2),
    };
    let mut admitted_count = 0;
    for command in input.chunks(Command::wire_bytes()).take(64).flat_map(Command::decode) {
        let destination = Some(file(command.destination));
        if let Ok(admitted) = concentrator.admit(&command, file(command.target), destination, None)
        {
            concentrator.enqueue(admitted, (), 0);
            admitted_count += 1;
        }
    }
    while !concentrator.is_empty() {
        let mut running = Vec::new();
        concentrator.poll_batch(8, 0, |own, ()| running.push(own));
        running.extend(concentrator.poll_long(1, 0).map(|(own, ())| own));
        assert!(!running.is_empty(), "the concentrator is stuck");
        for own in running {
            concentrator.handle_done(own, None, 0);
        }
    }
    Answer::decode(input);
    admitted_count == input.len().div_ceil(Command::wire_bytes())
}

pub(crate) fn argument_samples() -> Vec<Vec<u8>> {
    let layout = Layout::new(100, 3).unwrap();
    let subfile = SubfileIndex(1);
    let intervals = [(0, 255), (1 << 30, 1 << 31)];
    let intervals = intervals.map(|(first, last)| KeyInterval { first, last, shift: 28 }.encode());
    let scan = |histogram| {
        let value_type = ValueType::F32;
        let center = Some(0.5);
        let scan =
            Scan { layout, subfile, origin: 3, value_type, is_big_endian: true, center, histogram };
        [&scan.encode().0, scan.encode().1].concat()
    };
    let runs = Strided::new(5, 7).and_then(|runs| runs.repeat(9, 30)?.repeat(4, 1000)).unwrap();
    vec![
        scan(Histogram::Equal(EqualBins::new(-1.0, 1.0, 9))),
        scan(Histogram::Keys { intervals: &intervals, part_count: 8 }),
        Gather { runs, part: 3..200, layout, subfile }.encode().into(),
    ]
}

/// Fuzzes work near storage. The input is the arguments of a scan or a gather. It also stands for
/// the values, and for what a service returns.
pub(crate) fn arguments(input: &[u8]) -> bool {
    let scan = Scan::decode(input).inspect(|scan| {
        let mut counters = vec![0; scan.histogram.counter_count()];
        let mut counter = Counter::new(*scan, &mut counters);
        counter.feed(input.as_chunks::<8>().0.as_flattened());
        let finite_count = counter.totals().finite_count;
        assert!(counters.iter().map(|&count| u64::from(count)).sum::<u64>() <= finite_count);
    });
    let gather = Gather::decode(input).inspect(|gather| {
        assert!(gather.ranges().is_sorted_by(|a, b| a.end <= b.start));
    });
    Totals::decode(input, &mut [0; 16]).inspect(|totals| _ = totals.sum.value());
    Summary::decode(input).map(|(_, rows)| rows.count());
    scan.is_some() || gather.is_ok()
}
