//! Image compositing by swap-reduce. Each block renders one translucent layer. The blocks then
//! trade ever smaller parts of the image, until each has one part of all layers blended front to
//! back.
//!
//! `cargo run --example composite -- layers.pgm` writes the picture.

use std::path::Path;

use gabion::blocks::{Link, Master, Pattern, Schedule};
use gabion::io::File;
use gabion::{Error, Result, World};

/// A brightness that is already multiplied by the opacity, and the opacity.
type Pixel = [f32; 2];

const SIDE: usize = 200;
const LAYER_COUNT: u32 = 18;
const HEADER: &str = "P5 200 200 255\n";

/// Returns a pixel of a layer. Each layer is one disc.
fn render(layer: u32, index: usize) -> Pixel {
    let (sin, cos) = (layer as f32 * 0.35).sin_cos();
    let [x, y] = [index % SIDE, index / SIDE].map(|at| at as f32 / SIDE as f32 - 0.5);
    let opacity = if (x - 0.25 * cos).hypot(y - 0.25 * sin) < 0.2 { 0.5 } else { 0.0 };
    [opacity * (layer + 1) as f32 / LAYER_COUNT as f32, opacity]
}

/// Blends two pixels. The order matters, because the front hides the back.
fn over(front: Pixel, back: Pixel) -> Pixel {
    [0, 1].map(|channel| front[channel] + (1.0 - front[1]) * back[channel])
}

fn composite(world: &World, path: &Path) -> Result<()> {
    let mut layers = Master::builder(world).build()?;
    let layer =
        |id: gabion::blocks::BlockId| Ok(Vec::from_iter((0..SIDE * SIDE).map(|i| render(id.0, i))));
    layers.add_all(LAYER_COUNT, |_| Link::new(), layer)?;
    let file = File::create(world, path)?;
    layers.reduce(Pattern::Swap, &Schedule::new(LAYER_COUNT, 3), |image, context, step| {
        let part = step.part(SIDE * SIDE);
        if step.round() > 0 {
            // Messages come in block order, which is front to back.
            image[part.clone()].fill([0.0; 2]);
            context.receive(|_, back: &[Pixel]| {
                for (ours, &back) in image[part.clone()].iter_mut().zip(back) {
                    *ours = over(*ours, back);
                }
            })?;
        }
        if step.is_last() {
            let grey =
                Vec::from_iter(image[part.clone()].iter().map(|pixel| (255.0 * pixel[0]) as u8));
            file.write_at((HEADER.len() + part.start) as u64, &grey)?;
        }
        step.portions(SIDE * SIDE).try_for_each(|(to, portion)| context.send(to, &image[portion]))
    })?;
    if world.rank().0 == 0 {
        file.write_at(0, HEADER.as_bytes())?;
    }
    file.close()
}

fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).ok_or(Error::other("usage: composite OUT.pgm"))?;
    World::from_env()?.run(|world| composite(world, path.as_ref()))
}

#[test]
fn the_picture_is_that_of_blending_one_layer_after_another() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.pgm");
    World::builder().ranks(4).run(|world| composite(world, &path)).unwrap();
    let picture = std::fs::read(path).unwrap().split_off(HEADER.len());
    let grey =
        |i| (255.0 * (0..LAYER_COUNT).map(|layer| render(layer, i)).fold([0.0; 2], over)[0]) as u8;
    assert!(picture.len() == SIDE * SIDE && picture.iter().any(|&grey| grey > 100));
    assert!(picture.iter().enumerate().all(|(index, ours)| ours.abs_diff(grey(index)) <= 1));
}
