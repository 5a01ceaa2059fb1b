//! `gabion-volume` as a program uses it: with a source, a step and a sink of its own, and with one
//! world for many jobs.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gabion::{Result, World};
use gabion_volume::{Axis, Dtype, Input, Label, LocalStep, Metadata, Mode, Output, Runtime};
use gabion_volume::{Sink, Smooth, Source, Stats, Stencil, Tile, Volume, VolumeError, Window};
use parking_lot::Mutex;

use crate::Sandbox;

const SHAPE: [u64; 4] = [2, 21, 50, 90];

/// Returns the index in the whole array of each voxel of a box.
fn indices(ranges: &[Range<u64>]) -> Vec<u64> {
    let mut indices = vec![0];
    for (range, len) in ranges.iter().zip(SHAPE) {
        let widen = |&outer: &u64| range.clone().map(move |inner| outer * len + inner);
        indices = indices.iter().flat_map(widen).collect();
    }
    indices
}

/// Each voxel is its own index.
struct Ramp(Metadata);

impl Source for Ramp {
    fn metadata(&self) -> &Metadata {
        &self.0
    }

    fn read(&self, ranges: &[Range<u64>], bytes: &mut [u8]) -> Result<()> {
        bytemuck::cast_slice_mut(bytes).copy_from_slice(&indices(ranges));
        Ok(())
    }
}

/// Takes the voxel that lies two planes on, one row back and three columns on, and wraps around.
#[derive(Debug)]
struct Shift;

impl LocalStep for Shift {
    fn name(&self) -> &str {
        "shift"
    }

    fn stencil(&self, input: &Metadata) -> Result<Stencil> {
        Ok(Stencil::new(input.dtype()).halo([2, 1, 3]).modes([Mode::Wrap; 3]))
    }

    fn apply(&self, inputs: &[Window<'_>], output: &mut Tile<'_>, _: &mut [u8]) -> Result<()> {
        let [depth, height, _] = output.shape();
        for z in 0..depth {
            for y in 0..height {
                output.row_mut::<u64>(z, y).copy_from_slice(&inputs[0].row(z + 4, y)[6..]);
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Collector {
    /// The index and the value of each voxel that has come.
    voxels: Mutex<Vec<(u64, u64)>>,
    is_committed: AtomicBool,
}

impl Sink for Collector {
    fn chunk_shape(&self, _: &Metadata) -> Option<Vec<u64>> {
        Some(vec![1, 5, 16, 20])
    }

    fn start(&self, metadata: &Metadata) -> Result<()> {
        assert_eq!((metadata.shape(), metadata.dtype()), (&SHAPE[..], Dtype::U64));
        Ok(())
    }

    fn write(&self, ranges: &[Range<u64>], bytes: &[u8]) -> Result<()> {
        let values: Vec<u64> = bytemuck::pod_collect_to_vec(bytes);
        assert_eq!(ranges[3].start % 20, 0);
        self.voxels.lock().extend(indices(ranges).into_iter().zip(values));
        Ok(())
    }

    fn commit(&self) -> Result<()> {
        self.is_committed.store(true, Relaxed);
        Ok(())
    }
}

#[test]
fn a_source_a_step_and_a_sink_of_the_users_own_fuse() {
    let [_, depth, height, width] = SHAPE;
    let shifted_twice = |index: u64| {
        let (channel, z) = (index / width / height / depth, (index / width / height + 4) % depth);
        let (y, x) = ((index / width + height - 2) % height, (index + 6) % width);
        (index, ((channel * depth + z) * height + y) * width + x)
    };
    let expected = Vec::from_iter((0..SHAPE.iter().product()).map(shifted_twice));
    let metadata = Metadata::new(SHAPE, Dtype::U64).unwrap();
    let metadata = metadata.with_axes([Axis::C, Axis::Z, Axis::Y, Axis::X]).unwrap();
    let volume = Volume::from_source(Ramp(metadata)).then(Shift).then(Shift);
    for (rank_count, block_count) in [(1, 1), (3, 100)] {
        let sink = Arc::new(Collector::default());
        let write = |world: &World| {
            volume.write_to(&Runtime::new(world).blocks(block_count), sink.clone()).map(drop)
        };
        World::builder().ranks(rank_count).run(write).unwrap();
        sink.voxels.lock().sort_unstable();
        assert!(*sink.voxels.lock() == expected && sink.is_committed.load(Relaxed));
    }
}

#[test]
fn the_world_stands_after_a_wrong_argument_or_path() {
    let sandbox = Sandbox::with_brain();
    sandbox.write("text.npy", "no volume");
    let (input, out) = (Input::new(sandbox.path("in.npy")), sandbox.path("out.npy"));
    let jobs = |world: &World| {
        let (runtime, smooth) = (Runtime::new(world), Smooth::new([1.0]));
        let label = Label::new(100.0);
        let errors = [
            smooth.run(&runtime, &Input::new(sandbox.path("none.npy")), &out).err(),
            smooth.run(&runtime, &Input::new(sandbox.path("text.npy")), &out).err(),
            smooth.run(&runtime, &input, sandbox.path("none/out.npy")).err(),
            smooth.run(&runtime, &input, sandbox.path("none/out.zarr")).err(),
            smooth.run(&runtime, &input.clone().channel(3), &out).err(),
            smooth.run(&runtime.clone().memory_bytes(100), &input, &out).err(),
            Smooth::new([1.0, 2.0]).run(&runtime, &input, &out).err(),
            label.clone().table(sandbox.path("none/a.csv")).run(&runtime, &input, &out).err(),
            label.run(&runtime.clone().spill_dir(sandbox.path("none")), &input, &out).err(),
            Stats::new().bins(0).run(&runtime, &input).err(),
        ];
        assert!(errors.iter().all(Option::is_some), "{errors:?}");
        label.run(&runtime, &input, &out).map(|components| components.count)
    };
    let counts = World::builder().ranks(3).run(jobs).unwrap();
    assert_eq!(sandbox.names(), ["in.npy", "out.npy", "text.npy"]);
    assert_eq!(sandbox.figures("label in.npy out.npy --threshold 100")["count"], counts[0]);
}

#[test]
fn a_cancelled_job_leaves_the_world_and_the_old_output() {
    let sandbox = Sandbox::with_brain();
    let smooth = Volume::open(Input::new(sandbox.path("in.npy"))).then(Smooth::new([1.0]));
    let label = smooth.clone().then(Label::new(100.0));
    sandbox.write("out.npy", "old");
    for (volume, part) in [(&smooth, 0.1), (&label, 0.1), (&label, 0.4), (&label, 0.7)] {
        let flag = Arc::new(AtomicBool::new(false));
        let jobs = |world: &World| {
            let (runtime, raised) = (Runtime::new(world).blocks(60), flag.clone());
            let cancel = move |done: f64| {
                raised.fetch_or(done > part, Relaxed);
            };
            let doomed = runtime.clone().cancel_on(flag.clone()).progress(cancel);
            let error = volume.write(&doomed, &Output::new(sandbox.path("out.npy"))).unwrap_err();
            assert_eq!(error.to_string(), VolumeError::Cancelled.to_string());
            volume.write(&runtime, &Output::new(sandbox.path("next.npy"))).map(drop)
        };
        World::builder().ranks(3).run(jobs).unwrap();
        assert_eq!(sandbox.names(), ["in.npy", "next.npy", "out.npy"]);
        assert_eq!(sandbox.read("out.npy"), b"old");
    }
}
