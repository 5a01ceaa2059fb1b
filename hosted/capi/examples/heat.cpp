// Heat spreads around a ring of 16 blocks, of which each rank keeps only two in memory. The result
// is the same on any number of ranks.
//
//     c++ heat.cpp $(pkg-config --cflags --libs gabion) -o heat && mpirun -n 4 ./heat

#include <cstdio>
#include <gabion.h>
#include <memory>
#include <stdexcept>
#include <vector>

namespace {

// Its cells, with a ghost at each end.
using Block = std::vector<double>;

void check(gabion_status status) {
  if (status != GABION_OK) {
    throw std::runtime_error(gabion_last_error());
  }
}

// No exception may leave a callback.
template <class Body> gabion_status guarded(Body body) noexcept {
  try {
    body();
    return GABION_OK;
  } catch (const std::exception &error) {
    return gabion_fail(error.what());
  }
}

Block &cells(void *block) { return *static_cast<Block *>(block); }

gabion_status make(const gabion_cell *cell, void *, void **block) {
  return guarded([&] {
    *block = new Block(cell->bounds_max[0] - cell->bounds_min[0], cell->id == 0 ? 1.0 : 0.0);
  });
}

gabion_status save(void *block, const gabion_saver *saver, void *) {
  return guarded([&] {
    size_t count = cells(block).size();
    check(gabion_saver_write(saver, &count, sizeof count));
    check(gabion_saver_write(saver, cells(block).data(), count * sizeof(double)));
  });
}

gabion_status load(const gabion_loader *loader, void *, void **block) {
  return guarded([&] {
    size_t count = 0;
    check(gabion_loader_read(loader, &count, sizeof count));
    auto loaded = std::make_unique<Block>(count);
    check(gabion_loader_read(loader, loaded->data(), count * sizeof(double)));
    *block = loaded.release();
  });
}

gabion_status send_edges(void *block, const gabion_context *context, void *) {
  return guarded([&] {
    for (size_t index : {0, 1}) {
      gabion_neighbor to;
      check(gabion_context_neighbor(context, index, &to));
      const double &edge = to.direction[0] < 0 ? cells(block)[1] : cells(block).end()[-2];
      check(gabion_context_send(context, &to, &edge, sizeof edge));
    }
  });
}

gabion_status fill_ghost(const gabion_neighbor *from, const void *edge, size_t, void *block) {
  double &ghost = from->direction[0] < 0 ? cells(block).front() : cells(block).back();
  ghost = *static_cast<const double *>(edge);
  return GABION_OK;
}

gabion_status diffuse(void *block, const gabion_context *context, void *) {
  return guarded([&] {
    check(gabion_context_receive(context, fill_ghost, block));
    const Block old = cells(block);
    for (size_t i = 1; i + 1 < old.size(); i++) {
      cells(block)[i] = (old[i - 1] + 2 * old[i] + old[i + 1]) / 4;
    }
  });
}

struct Summary {
  double heat;
  int warm_count;
};

gabion_status summarize(void *block, void *value, void *) {
  Summary own{};
  for (size_t i = 1; i + 1 < cells(block).size(); i++) {
    own = {own.heat + cells(block)[i], own.warm_count + (cells(block)[i] > 0)};
  }
  *static_cast<Summary *>(value) = own;
  return GABION_OK;
}

void combine(void *total, const void *next, void *) {
  static_cast<Summary *>(total)->heat += static_cast<const Summary *>(next)->heat;
  static_cast<Summary *>(total)->warm_count += static_cast<const Summary *>(next)->warm_count;
}

void run_rank(const gabion_world *world) {
  gabion_master_options options{};
  options.size = sizeof options;
  options.resident_block_count = 2;
  options.destroy = [](void *block, void *) { delete &cells(block); };
  options.measure = [](void *block, void *) -> uint64_t { return cells(block).size() * 8; };
  options.save = save;
  options.load = load;
  gabion_master *master = nullptr;
  check(gabion_master_create(world, &options, &master));
  std::unique_ptr<gabion_master, decltype(&gabion_master_destroy)> owner(master,
                                                                         gabion_master_destroy);

  gabion_grid ring{};
  ring.size = sizeof ring;
  ring.axis_count = 1;
  ring.block_count = 16;
  ring.shape[0] = 128;
  ring.ghosts[0] = ring.periodic[0] = 1;
  check(gabion_master_add_grid(master, &ring, make, nullptr));
  for (int step = 0; step < 20; step++) {
    check(gabion_master_for_each(master, send_edges, nullptr));
    check(gabion_master_exchange(master));
    check(gabion_master_for_each(master, diffuse, nullptr));
  }

  Summary total{};
  uint32_t rank = 0;
  check(gabion_master_all_reduce(master, summarize, combine, nullptr, &total, sizeof total));
  check(gabion_world_rank(world, &rank));
  if (rank == 0) {
    std::printf("a heat of %g has spread over %d cells\n", total.heat, total.warm_count);
  }
}

} // namespace

int main() {
  auto work = [](const gabion_world *world, void *) { return guarded([&] { run_rank(world); }); };
  if (gabion_world_run(nullptr, work, nullptr) != GABION_OK) {
    std::fprintf(stderr, "heat: %s\n", gabion_last_error());
    return 1;
  }
}
