//! Checksums and work near storage, on files in memory. CI runs these on Arm too, so the bytes that
//! they expect show that the wire does not depend on the processor.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use gabion_accel::Kernels;
use gabion_accel::near::{
    self, CASTAGNOLI, EqualBins, FileIndex, Files, Histogram, Scan, Subfile, ValueType, Workspace,
    check_list, fill_list,
};
use gabion_core::driver::io::checksums::{PIECE_BYTES, list_bytes};
use gabion_core::driver::io::{Fault, Target};
use gabion_core::io::v2::{Command, Operation};
use gabion_core::io::{Layout, SubfileIndex};

const DATA: usize = 0;
const CHECKSUMS: usize = 1;
const FULL: Fault = Fault::Storage(28);

fn mix(seed: u64) -> u64 {
    let bits = (seed ^ seed >> 30).wrapping_add(1).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 8
}

fn noise(seed: u64, len: usize) -> Vec<u8> {
    Vec::from_iter((0..len as u64).map(|index| mix(seed << 32 | index) as u8))
}

/// A subfile and its checksum file. A write changes one page at a time, as the kernel does.
#[derive(Clone, Default)]
struct Disk {
    files: RefCell<[Vec<u8>; 2]>,
    /// The changes after which the process is dead, and changes nothing more.
    life_count: Cell<Option<u32>>,
    /// The length at which the subfile's disk is full.
    room_len: Cell<Option<usize>>,
}

impl Disk {
    fn new() -> Self {
        let disk = Self::default();
        ready(disk.subfile().reset_checksums()).unwrap();
        disk
    }

    fn subfile(&self) -> Subfile<'_, Self> {
        Subfile { files: self, data: FileIndex(0), checksums: Some(FileIndex(1)) }
    }

    fn spend_life(&self) -> Result<(), Fault> {
        let Some(count) = self.life_count.get() else { return Ok(()) };
        self.life_count.set(Some(count.checked_sub(1).ok_or(Fault::Outage)?));
        Ok(())
    }

    /// Writes as a client does, with its own list.
    fn put(&self, offset: u64, data: &[u8]) -> Result<(), Fault> {
        let mut list = vec![0; list_bytes(offset, data.len() as u64) as usize];
        fill_list(offset, data, &mut list);
        ready(self.subfile().write(offset, data, &list)).map_err(|(_, fault)| fault)
    }

    /// Reads as a client does, and checks the list.
    fn get(&self, offset: u64, len: usize) -> Result<Vec<u8>, Fault> {
        let (mut data, mut list) = (vec![0; len], vec![0; list_bytes(offset, len as u64) as usize]);
        ready(self.subfile().read_unchecked(offset, &mut data)).unwrap();
        ready(self.subfile().check_read(offset, &data, &mut list))?;
        check_list(offset, &data, &list).map(|()| data)
    }

    fn run(&self, mut command: Command, arguments: &[u8]) -> Result<(u64, Vec<u8>), Fault> {
        let mut workspace = bytemuck::zeroed_box::<Workspace>();
        workspace.arguments[..arguments.len()].copy_from_slice(arguments);
        (command.data.bytes, command.extra.bytes) = (256 << 10, arguments.len() as u32);
        let outcome = ready(workspace.run(&command, &self.subfile(), None));
        outcome.map(|(value, result)| (value, result.into()))
    }

    /// Returns the starts and ends of the damaged ranges.
    fn damage(&self) -> Vec<u64> {
        let bytes = ready(self.subfile().coverage()).unwrap().max(1);
        let (_, ranges) =
            self.run(Command::new(Operation::Verify, Target::default(), 0, bytes), &[]).unwrap();
        Vec::from_iter(ranges.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)))
    }
}

impl Files for Disk {
    async fn read(&self, file: FileIndex, offset: u64, into: &mut [u8]) -> Result<u64, Fault> {
        let files = self.files.borrow();
        let rest = files[file.0 as usize].get(offset as usize..).unwrap_or_default();
        let len = rest.len().min(into.len());
        into[..len].copy_from_slice(&rest[..len]);
        Ok(len as u64)
    }

    async fn write(&self, file: FileIndex, offset: u64, from: &[u8]) -> Result<u64, Fault> {
        self.spend_life()?;
        let start = offset as usize;
        let room_len =
            self.room_len.get().filter(|_| file.0 as usize == DATA).unwrap_or(usize::MAX);
        let end = (start + from.len()).min((start + 1).next_multiple_of(PIECE_BYTES)).min(room_len);
        if end <= start {
            return Err(FULL);
        }
        let bytes = &mut self.files.borrow_mut()[file.0 as usize];
        bytes.resize(bytes.len().max(end), 0);
        bytes[start..end].copy_from_slice(&from[..end - start]);
        Ok((end - start) as u64)
    }

    async fn truncate(&self, file: FileIndex, bytes: u64) -> Result<(), Fault> {
        self.spend_life()
            .map(|()| self.files.borrow_mut()[file.0 as usize].resize(bytes as usize, 0))
    }

    async fn size(&self, file: FileIndex) -> Result<u64, Fault> {
        Ok(self.files.borrow()[file.0 as usize].len() as u64)
    }

    async fn sync(&self, _: FileIndex) -> Result<(), Fault> {
        Ok(())
    }

    async fn pause(&self, _: u64) {}
}

fn ready<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => panic!("a disk in memory never waits"),
    }
}

#[test]
fn crc32c_is_that_of_another_library_on_every_instruction_set() {
    let bytes = noise(1, 50_000);
    for kernels in Kernels::available() {
        assert_eq!(near::crc32c(kernels, 0, b"123456789"), 0xe306_9283);
        for len in [0, 1, 7, 8, 4095, 4096, 4097, 16_384, 32_768, 40_000, 49_999] {
            let (first, second) = bytes[1..].split_at(len);
            let crcs = [first, second].map(|part| near::crc32c(kernels, 0, part));
            assert_eq!(crcs, [first, second].map(crc32c::crc32c));
            let whole = crc32c::crc32c(&bytes[1..]);
            assert_eq!(near::crc32c(kernels, crcs[0], second), whole);
            assert_eq!(CASTAGNOLI.concatenate(crcs[0], crcs[1], second.len() as u64), whole);
        }
    }
}

/// A seeded write or truncation.
fn change(disk: &Disk, seed: u64) -> Result<(), Fault> {
    let offset = [mix(seed) % 20_000, mix(seed) % 5 * 4096][seed as usize % 2];
    match mix(!seed) % 8 {
        0 | 1 => ready(disk.subfile().truncate(offset)).map(drop),
        size => {
            disk.put(offset, &noise(seed, [1, 100, 4096, 8192, 9000, 13_000][size as usize - 2]))
        }
    }
}

#[test]
fn a_kill_at_any_moment_leaves_no_false_alarm_and_no_false_pass() {
    let (mut disk, mut kill_count) = (Disk::new(), 0);
    for seed in 0..150 {
        let mut survivors = Vec::new();
        for life_count in 0.. {
            let victim = disk.clone();
            victim.life_count.set(Some(life_count));
            let outcome = change(&victim, seed);
            victim.life_count.set(None);
            assert_eq!(victim.damage(), [], "seed {seed}, life {life_count}");
            let data = victim.files.borrow()[DATA].clone();
            if !data.is_empty() {
                assert_eq!(victim.get(0, data.len()).as_ref(), Ok(&data));
                let (flipped, at) = (victim.clone(), mix(seed + 99) as usize % data.len());
                flipped.files.borrow_mut()[DATA][at] ^= 1 << (seed % 8);
                let start = (at - at % PIECE_BYTES) as u64;
                assert_eq!(flipped.damage(), [start, start + PIECE_BYTES as u64]);
                assert_eq!(flipped.get(at as u64, 1), Err(Fault::Checksum(start)));
            }
            survivors.push(victim);
            match outcome {
                Ok(()) => break,
                Err(fault) => assert_eq!(fault, Fault::Outage),
            }
            kill_count += 1;
        }
        // The next change meets what one of these has left, which is often half done.
        disk = survivors.swap_remove(mix(seed + 7) as usize % survivors.len());
    }
    assert!(kill_count > 400, "{kill_count}");
}

#[test]
fn a_write_that_is_done_accepts_the_old_bytes_no_more() {
    let disk = Disk::new();
    disk.put(0, &noise(1, 10_000)).unwrap();
    let old = disk.files.borrow()[DATA].clone();
    disk.put(4000, &noise(2, 200)).unwrap();
    disk.files.borrow_mut()[DATA] = old;
    assert_eq!(disk.damage(), [0, 8192]);
}

#[test]
fn a_partial_write_or_a_cut_does_not_hide_damage_and_a_whole_piece_repairs_it() {
    let disk = Disk::new();
    disk.put(0, &noise(1, 8192)).unwrap();
    disk.files.borrow_mut()[DATA][5000] ^= 1;
    assert_eq!(disk.put(6000, b"x"), Err(Fault::Checksum(4096)));
    assert_eq!(ready(disk.subfile().truncate(6000)), Err(Fault::Checksum(4096)));
    assert_eq!(disk.damage(), [4096, 8192]);
    disk.put(4096, &noise(2, 4096)).unwrap();
    assert_eq!(disk.damage(), []);
    for cut_file in [DATA, CHECKSUMS] {
        let cut = disk.clone();
        let len = cut.files.borrow()[cut_file].len();
        cut.files.borrow_mut()[cut_file].truncate(len - 8);
        assert_eq!(cut.damage(), [4096, 8192]);
    }
}

#[test]
fn bytes_that_change_between_the_client_and_the_storage_are_found() {
    let (disk, mut data, mut list) = (Disk::new(), noise(1, 5000), [0; 8]);
    fill_list(0, &data, &mut list);
    data[4999] ^= 1;
    assert_eq!(ready(disk.subfile().write(0, &data, &list)), Err((0, Fault::Checksum(4096))));
    data.swap(0, 1);
    data[4999] ^= 1;
    ready(disk.subfile().write(0, &data, &list)).unwrap();
    assert_eq!(disk.get(0, 5000), Err(Fault::Checksum(0)));
}

#[test]
fn a_disk_that_fills_up_within_a_piece_leaves_no_false_alarm() {
    let disk = Disk::new();
    disk.room_len.set(Some(5000));
    assert_eq!(disk.put(100, &noise(1, 12_000)), Err(FULL));
    assert_eq!((disk.files.borrow()[DATA].len(), disk.damage()), (5000, vec![]));
}

#[test]
fn a_scan_and_its_result_have_the_same_bytes_on_every_processor() {
    let disk = Disk::new();
    let values = [&[-2.5, f32::NAN, 0.1][..], &[3.0; 200]].concat();
    disk.put(1, Vec::from_iter(values.iter().map(|value| value.to_be_bytes())).as_flattened())
        .unwrap();
    let scan = Scan {
        layout: Layout::PLAIN,
        subfile: SubfileIndex(0),
        origin: 1,
        value_type: ValueType::F32,
        is_big_endian: true,
        center: Some(1.0),
        histogram: Histogram::Equal(EqualBins::new(-4.0, 4.0, 8)),
    };
    let (arguments, _) = scan.encode();
    let [one, low, high] = [1.0, -4.0, 4.0].map(f64::to_bits);
    let words = [1 << 63, 1, 1, 8, 3, one, 1, 8, low, high, 0];
    assert_eq!(arguments, words.map(u64::to_le_bytes).as_flattened());

    let command = Command::new(Operation::Scan, Target::default(), 1, 4 * values.len() as u64);
    let (_, result) = disk.run(command, &arguments).unwrap();
    let head = [202, 1, 0, 0, !(-2.5f32).to_bits(), 3f32.to_bits() ^ 1 << 31, 1].map(u64::from);
    assert_eq!(result[..56], *head.map(u64::to_le_bytes).as_flattened());
    assert_eq!(result[184..], [1, 0, 0, 1, 0, 0, 200, 1]);
    assert_eq!(
        crc32c::crc32c(&result[56..184]),
        3_293_401_921,
        "the two sums, as x86-64 sends them"
    );
    let mut counts = [0; 8];
    let totals = near::Totals::decode(&result, &mut counts).unwrap();
    assert_eq!(
        (totals.sum.value(), counts),
        (597.5 + f64::from(0.1f32), [0, 1, 0, 0, 1, 0, 0, 200])
    );
}
