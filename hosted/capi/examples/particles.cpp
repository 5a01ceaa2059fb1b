// Clustered particles are spread evenly over a k-d tree of blocks, and saved in a checkpoint. A
// second master restores them, as a later run on any number of ranks would.

#include <gabion.hpp>

#include <iostream>

struct Particle {
  std::array<double, 3> position;
  double mass;
};

struct Cloud {
  std::vector<Particle> particles;

  // This is all that spilling, moving and checkpoints need.
  auto fields() { return std::tie(particles); }
};

static Cloud make_cloud(gabion::BlockId id) {
  Cloud cloud;
  for (int index = 0; index < 1000; index++) {
    double along = (index * 8 + id) / 8000.0;
    cloud.particles.push_back({{along * along, along, 1 - along}, 0.5});
  }
  return cloud;
}

int main() try {
  gabion::World world;
  gabion::MasterOptions options;
  options.memory_bytes = 64 << 20;

  gabion::Master<Cloud> clouds(world, options);
  clouds.add_all(8, make_cloud);
  gabion::Partition<3> cube({{0, 0, 0}, {1, 1, 1}});
  clouds.partition(cube, &Cloud::particles, &Particle::position);
  clouds.checkpoint(gabion::File::create(world, "particles.checkpoint"));

  gabion::Master<Cloud> restored(world, options);
  restored.restore(gabion::File::open(world, "particles.checkpoint"));
  auto count = [](const Cloud &cloud) { return cloud.particles.size(); };
  std::size_t total = restored.all_reduce(count, std::plus<>());
  std::size_t most = restored.all_reduce(count, [](auto a, auto b) { return std::max(a, b); });
  if (world.rank() == 0) {
    std::cout << total << " particles, at most " << most << " in a block\n";
  }
} catch (const std::exception &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
