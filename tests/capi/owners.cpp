// gabion.hpp on three ranks: owners, typed messages, saving, and exceptions.
// Usage: owners CHECKPOINT, where that is a checkpoint of `Tile`s by an earlier version.

#include <gabion.hpp>

#include "check.h"
#include <filesystem>
#include <numeric>

using namespace gabion;

template <class Exception = Error, class Work> static bool throws(const char *cause, Work work) {
  try {
    work();
  } catch (const Exception &error) {
    return std::strstr(error.what(), cause) != nullptr;
  }
  return false;
}

static MasterOptions spilling() {
  MasterOptions options;
  options.resident_block_count = 1;
  options.thread_count = 2;
  options.spill_dir = ".";
  return options;
}

static void collectives_and_groups_work(const World &world) {
  const std::uint32_t rank = world.rank();
  CHECK(world.all_reduce(rank) == 3 && world.all_reduce(-0.5 * rank, Combine::min) == -1);
  CHECK(world.all_reduce(std::vector<short>{1, short(rank)}, Combine::max)[1] == 2);
  CHECK((world.all_gather(char('a' + rank)) == std::vector{'a', 'b', 'c'}));
  std::array<int, 2> pair = {int(rank), 7};
  world.broadcast(1, pair);
  CHECK(pair[0] == 1);

  Group group(world, "linear");
  group.set_attribute("square", rank * rank);
  group.fence();
  CHECK(group.attribute(2, "square").value_or(Bytes(nullptr)).value<std::uint32_t>() == 4);
  CHECK(!group.attribute(2, "cube") && !group.next_departure(0));
  CHECK(group.all_gather(std::string(rank, 'x')).text(2) == "xx");
  if (rank == 1) {
    group.broadcast(3, std::vector{1.5, 2.5});
  }
  Delivery news = group.receive(3);
  CHECK(news.sender == 1 && news.bytes.values<double>()[1] == 2.5);
  CHECK(throws("do not fit", [&] { news.bytes.value<int>(); }));
  world.barrier();
}

static void files_work(const World &world) {
  FileOptions options;
  options.subfile_count = 2;
  options.stripe_bytes = 4;
  File file = File::create_set(world, "ranks", options);
  std::uint32_t rank = world.rank();
  Request request = file.start_write(sizeof rank * rank, rank);
  CHECK(throws("not been waited for", [&] { file.close(); }));
  request.wait();
  file.close();
  std::vector<std::uint32_t> all(3);
  File::open(world, "ranks").read(0, all);
  CHECK(all[2] == 2 && subfiles("ranks").size() == 2);
  File::create(world, "forgotten").write(0, all);
  CHECK(!std::filesystem::exists("forgotten"));
  try {
    File::open(world, "absent");
    CHECK(false);
  } catch (const Error &error) {
    CHECK(error.status() == GABION_ERROR_STORAGE && error.system_error() == ENOENT);
  }
}

// A class that saves itself.
class Label {
public:
  void set(std::string text) { text_ = std::move(text); }
  const std::string &text() const { return text_; }
  void save(Saver &saver) const { saver.put(text_); }
  void load(Loader &loader) { loader.take(text_); }
  std::uint64_t memory_bytes() const { return text_.capacity(); }

private:
  std::string text_;
};

struct Tile {
  std::vector<double> heat;
  std::vector<char> marks;
  std::vector<std::vector<int>> history;
  Label label;

  auto fields() { return std::tie(heat, marks, history, label); }
};

static double heat_at(const std::array<std::int64_t, 2> &point) {
  return double((point[0] + 6) % 6 * 4 + point[1]);
}

static Tile make_tile(const Cell<2> &cell) {
  const std::size_t count = cell.bounds.point_count();
  Tile tile{std::vector<double>(count), std::vector<char>(count), {{}, {int(cell.id)}}, {}};
  tile.label.set("tile " + std::to_string(cell.id));
  cell.core.for_each_point([&](const auto &point) {
    tile.heat[cell.bounds.index_of(point)] = heat_at(point);
    tile.marks[cell.bounds.index_of(point)] = 'x';
  });
  return tile;
}

static void check_tile(const Tile &tile, Link &link) {
  const Cell<2> cell = link.cell<2>();
  CHECK(tile.label.text() == "tile " + std::to_string(cell.id) &&
        tile.history[1][0] == int(cell.id));
  cell.bounds.for_each_point([&](const auto &point) {
    const std::size_t index = cell.bounds.index_of(point);
    CHECK(tile.heat[index] == heat_at(point) && tile.marks[index] == 'x');
  });
}

static void check_checkpoint(const World &world, const std::string &path) {
  Master<Tile> tiles(world, spilling());
  CHECK(tiles.restore(File::open(world, path)).value<int>() == 7);
  tiles.visit(check_tile);
  CHECK(tiles.all_reduce([](const Tile &) { return 1; }, std::plus<>()) == 6);
}

static void grids_work(const World &world) {
  const auto grid = Grid<2>({6, 4}).blocks(6).ghosts(1).periodic({true, false});
  CHECK(grid.block_at({0, 0}) == 0U && !grid.block_at({0, 4}));
  Master<Tile> tiles(world, spilling());
  tiles.add_grid(grid, make_tile);
  tiles.exchange_halo(
      &Tile::heat, [](Tile & tile) -> auto & { return tile.marks; });
  tiles.visit(check_tile);
  tiles.checkpoint(File::create(world, "tiles"), 7);
  check_checkpoint(world, "tiles");

  File file = File::create(world, "heat");
  tiles.write_array(file, 0, &Tile::heat);
  tiles.for_each([](Tile &tile, Link &) { tile.heat.assign(tile.heat.size(), -1); });
  tiles.read_array(file, 0, &Tile::heat);
  file.close();
  tiles.iterate(2, [](Tile &tile, Link &link, std::uint32_t step) {
    step == 0 ? link.send_halo(tile.heat) : link.receive_halo(tile.heat);
  });
  tiles.move_blocks({{0, 2}});
  CHECK(tiles.rank_of(0) == 2 && tiles.balance_by([](const Tile &) { return 1; }) == 1);
  tiles.visit(check_tile);
  CHECK(tiles.size() == 2 && tiles.statistics().load_count > 0);
}

// Padding would be saved too, and Valgrind would report it.
struct Particle {
  std::array<double, 2> at;
  std::int64_t id;
};

static void particles_work(const World &world) {
  using Particles = std::vector<Particle>;
  const RealBox<2> domain = {{0, 0}, {1, 1}};
  Master<Particles> blocks(world, spilling());
  blocks.add_grid(RealGrid<2>(domain).divisions({2, 2}), [](const RealCell<2> &cell) {
    Particles own;
    for (int id = int(cell.id); id < 400; id += 4) {
      own.push_back({{id * 7 % 400 / 400.0, id * 13 % 400 / 400.0}, id});
    }
    return own;
  });
  auto all = [](Particles &own) -> Particles & { return own; };
  blocks.sort(all, [](const Particle &a, const Particle &b) { return a.id > b.id; });
  blocks.visit([](const Particles &own, Link &link) {
    CHECK(own.front().id - own.back().id + 1 == int(own.size()));
    CHECK((own.front().id == 399) == (link.id() == 0));
  });
  const KdTree<2> tree = blocks.partition(Partition<2>(domain).ghosts(0.1), all, &Particle::at);
  blocks.for_each([&](Particles &own, Link &link) {
    for (const Particle &particle : own) {
      CHECK(link.box<2>().contains(particle.at) && tree.block_at(particle.at) == link.id());
      for (const Neighbor &near : link.neighbors_near(particle.at, 0.05)) {
        link.send(near, particle);
      }
    }
  });
  blocks.exchange();
  auto take_ghosts = [&](Particles &own, Link &link) {
    link.receive_each<Particle>([&](const Neighbor &from, const Particle &ghost) {
      CHECK(tree.block_at(ghost.at) == from.block);
      own.push_back(ghost);
    });
  };
  blocks.for_each(take_ghosts, [](const Peek &peek) { return peek.message_count == 0; });
  CHECK(blocks.all_reduce([](const Particles &own) { return own.size(); }, std::plus<>()) > 420);
}

struct Mishap : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A block that cannot be copied or saved.
using Unique = std::unique_ptr<int>;

// Block 1 throws in the place that `where` names, while the other ranks go on.
static void throw_in(const World &world, const std::string &where) {
  auto mishap = [&](const char *here, bool is_due) {
    if (is_due && where == here) {
      throw Mishap(where + " went wrong");
    }
  };
  Master<Unique> blocks(world);
  blocks.add_all(3, [&](BlockId id) {
    mishap("make", id == 1);
    return std::make_unique<int>(id);
  });
  blocks.for_each([&](Unique &, Link &link) {
    link.send_with<char>(1, where == "type" ? 3 : 4, [&](Span<char> out) {
      std::fill(out.begin(), out.end(), 0);
      mishap("fill", world.rank() == 1);
    });
  });
  blocks.exchange();
  blocks.for_each(
      [&](Unique &, Link &link) { link.receive<int>([&](auto, auto) { mishap("each", true); }); });
  Master<std::vector<int>> lists(world);
  lists.add_all(3, [](BlockId id) { return std::vector<int>{int(id), 9}; });
  lists.sort(
      [](auto &own) -> auto & { return own; },
      [&](int a, int b) {
        mishap("compare", world.rank() == 1);
        return a < b;
      });
  world.barrier();
}

int main(int argc, char **argv) try {
  CHECK(argc == 2);
  WorldOptions options;
  options.rank_count = 3;
  std::uint32_t rank = 1;
  World::run(options, [&](const World &world) {
    if (gabion_has_mpi() != 0) {
      rank = world.rank();
    }
    collectives_and_groups_work(world);
    files_work(world);
    grids_work(world);
    check_checkpoint(world, argv[1]);
    particles_work(world);
  });
  for (std::string where : {"make", "fill", "each", "compare"}) {
    auto run = [&] { World::run(options, [&](const World &world) { throw_in(world, where); }); };
    const std::string cause = where + " went wrong";
    CHECK(rank == 1 ? throws<Mishap>(cause.c_str(), run) : throws(cause.c_str(), run));
  }
  CHECK(throws("3 bytes do not fit values of 4",
               [&] { World::run(options, [](const World &world) { throw_in(world, "type"); }); }));
  CHECK(throws("another type", [&] {
    World::run(options, [](const World &world) {
      Master<std::vector<std::array<double, 99>>>(world).restore(File::open(world, "tiles"));
      world.barrier();
    });
  }));
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
