//! Particle tracing without rounds. Each block moves its particles through a flow until they stop
//! or leave it, and hands them to the neighbour that holds them then.

use bytemuck::{Pod, Zeroable};
use gabion::blocks::{Bounds, Grid, Master, Progress, Tally};
use gabion::{Error, Result, World};

const PARTICLE_COUNT: u32 = 500;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Particle {
    at: [f64; 2],
    id: u32,
    steps_left: u32,
}

impl Particle {
    fn new(id: u32) -> Self {
        Self {
            at: [0.05 + 0.9 * f64::from(id) / f64::from(PARTICLE_COUNT), 0.3],
            id,
            steps_left: 3 * id,
        }
    }

    /// Takes one step in a vortex that fills the unit square.
    fn advance(&mut self) {
        let [x, y] = self.at;
        let velocity = [x * (1.0 - x) * (1.0 - 2.0 * y), y * (1.0 - y) * (2.0 * x - 1.0)];
        self.at = [x + 0.05 * velocity[0], y + 0.05 * velocity[1]];
        self.steps_left -= 1;
    }
}

/// Returns where each particle stops.
fn trace(world: &World) -> Result<Vec<(u32, [f64; 2])>> {
    let grid = Grid::over(Bounds { min: [0.0; 2], max: [1.0; 2] }).blocks(36).decompose()?;
    let mut blocks = Master::builder(world).build()?;
    blocks.add_all(
        grid.block_count(),
        |id| grid.link_with_patches(id),
        |id| {
            let all = (0..PARTICLE_COUNT).map(Particle::new);
            Ok(Vec::from_iter(all.filter(|particle| grid.block_at(particle.at) == Some(id))))
        },
    )?;
    let ends = Tally::new();
    blocks.iexchange(|particles, context| {
        context.receive(|_, arrived| particles.extend_from_slice(arrived))?;
        let patches = context.link().patches::<f64, 2>().expect("the links have patches");
        for mut particle in particles.drain(..) {
            while particle.steps_left > 0 && patches.own().core.contains(particle.at) {
                particle.advance();
            }
            if particle.steps_left == 0 {
                ends.add(context.id(), (particle.id, particle.at));
            } else {
                let holder = patches.holding(particle.at).next();
                context
                    .send(holder.ok_or(Error::other("a particle left the domain"))?, &[particle])?;
            }
        }
        Ok(Progress::Idle)
    })?;
    let mut ends = Vec::from_iter(ends.all_gather(world)?.into_iter().map(|(_, end)| end));
    ends.sort_by_key(|&(id, _)| id);
    Ok(ends)
}

fn main() -> Result<()> {
    World::from_env()?.run(|world| {
        let ends = trace(world)?;
        if world.rank().0 == 0 {
            for (id, at) in ends.iter().step_by(50) {
                println!("particle {id:3} stops at {at:.4?}");
            }
        }
        Ok(())
    })
}

#[test]
fn each_particle_stops_where_a_plain_loop_leaves_it() {
    let end = |id| {
        let mut particle = Particle::new(id);
        (0..particle.steps_left).for_each(|_| particle.advance());
        (id, particle.at)
    };
    assert_eq!(
        World::builder().ranks(3).run(trace).unwrap()[0],
        Vec::from_iter((0..PARTICLE_COUNT).map(end))
    );
}
