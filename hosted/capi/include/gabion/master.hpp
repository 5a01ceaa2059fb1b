// The blocks of one rank, and all that runs on them.
//
// Each method hands Gabion a lambda without captures, which finds the program's own functions
// through the `user` pointer and calls them under the master's catcher.

#ifndef GABION_MASTER_HPP
#define GABION_MASTER_HPP

#include "file.hpp"
#include "link.hpp"
#include "saving.hpp"

#include <functional>

namespace gabion {

// The fields of gabion_master_options, at their defaults. The master sets the callbacks itself.
struct MasterOptions : gabion_master_options {
  MasterOptions() : gabion_master_options(detail::defaults<gabion_master_options>()) {}
};

// How the blocks of a reduction are put into groups. The setters chain.
struct Schedule : gabion_schedule {
  explicit Schedule(std::uint32_t blocks, std::uint32_t group_size = 0)
      : gabion_schedule{sizeof(gabion_schedule), blocks, group_size, 0, 0} {}

  Schedule &distant_first() {
    is_distant_first = 1;
    return *this;
  }

  Schedule &without_barrier() {
    has_no_barrier = 1;
    return *this;
  }
};

enum class Pattern : int {
  merge = GABION_REDUCE_MERGE,
  swap = GABION_REDUCE_SWAP,
  all_reduce = GABION_REDUCE_ALL,
  broadcast = GABION_REDUCE_BROADCAST,
};

// What a block says at the end of its turn in an `iexchange`.
enum class Progress { idle, busy };

using Move = gabion_move;
using Peek = gabion_peek;
using Statistics = gabion_statistics;

// The blocks of one rank, of the type `Block`. To spill, move or checkpoint them, that type must be
// one that gabion/saving.hpp can save. The functions that a method is given run on several threads.
// The master must go before its world.
template <class Block> class Master {
  template <class Array>
  using ItemOf =
      std::decay_t<decltype(std::invoke(std::declval<Array &>(), std::declval<Block &>())[0])>;

public:
  explicit Master(const World &world, MasterOptions options = {})
      : shared_(std::make_unique<Shared>(world.handle())) {
    options.user = shared_.get();
    options.destroy = [](void *block, void *) noexcept { delete static_cast<Block *>(block); };
    if constexpr (detail::can_save<Block>()) {
      allow_saving(options);
    }
    handle_.reset(detail::get<gabion_master *>(gabion_master_create, world.handle(), &options));
  }

  Master(Master &&) noexcept = default;
  Master &operator=(Master &&) = delete;

  void add(BlockId id, Block block, const std::vector<Neighbor> &neighbors = {}) {
    finish(gabion_master_add(handle(), id, new Block(std::move(block)), neighbors.data(),
                             neighbors.size()));
  }

  // Makes this rank's share of the blocks 0 to `block_count` - 1. `link(id)` returns a block's
  // neighbours or their ids, and `make(id)` the block.
  template <class MakeLink, class Make>
  void add_all(std::uint32_t block_count, MakeLink link, Make make) {
    auto call = bind(link, make);
    auto on_link = [](BlockId id, const gabion_link *out, void *user) noexcept {
      return enter<decltype(call)>(user, [&](auto &own_link, auto &) {
        for (const auto &to : own_link(id)) {
          Neighbor neighbor = as_neighbor(to);
          detail::check(gabion_link_push(out, &neighbor));
        }
      });
    };
    auto on_make = [](BlockId id, void *user, void **block) noexcept {
      return enter<decltype(call)>(user, [&](auto &, auto &own) { *block = new_block(own, id); });
    };
    finish(gabion_master_add_all(handle(), block_count, on_link, on_make, &call));
  }

  // The same for blocks without neighbours.
  template <class Make> void add_all(std::uint32_t block_count, Make make) {
    add_all(
        block_count, [](BlockId) { return std::vector<BlockId>(); }, make);
  }

  // Makes this rank's share of a grid's blocks. `make(Cell<D>)` returns one.
  template <std::size_t D, class Make> void add_grid(const Grid<D> &grid, Make make) {
    add_cells<D, gabion_cell>(gabion_master_add_grid, grid.options(), make);
  }

  // The same with `make(RealCell<D>)`.
  template <std::size_t D, class Make> void add_grid(const RealGrid<D> &grid, Make make) {
    add_cells<D, gabion_real_cell>(gabion_master_add_real_grid, grid.options(), make);
  }

  // The number of blocks on this rank.
  std::size_t size() const { return detail::get<std::size_t>(gabion_master_local_count, handle()); }

  BlockId id_at(std::size_t local_index) const {
    return detail::get<BlockId>(gabion_master_id_at, handle(), local_index);
  }

  std::uint32_t rank_of(BlockId id) const {
    return detail::get<std::uint32_t>(gabion_master_rank_of, handle(), id);
  }

  Statistics statistics() const {
    return detail::get<Statistics>(gabion_master_statistics, handle());
  }

  // A block of this rank. The reference lasts until the next call of the master.
  Block &get(BlockId id) {
    void *block = nullptr;
    finish(gabion_master_get(handle(), id, &block));
    return cast(block);
  }

  // Calls `work(Block &, Link &)` on each block.
  template <class Work> void for_each(Work work) {
    auto call = bind(work);
    finish(gabion_master_for_each(handle(), on_work<decltype(call), Block>, &call));
  }

  // The same, but a block for which `skip(Peek)` is true is left out and not loaded.
  template <class Work, class Skip> void for_each(Work work, Skip skip) {
    run_pass<Block>(work, skip);
  }

  // Calls `work(const Block &, Link &)`. A block that was loaded for it is not written again.
  template <class Work> void visit(Work work) {
    run_pass<const Block>(work, [](const Peek &) { return false; });
  }

  void exchange() { finish(gabion_master_exchange(handle())); }

  // Calls `work(Block &, Link &, step)` for each step, without a barrier.
  template <class Work> void iterate(std::uint32_t step_count, Work work) {
    auto call = bind(work);
    auto on_step = [](void *block, const gabion_context *context, std::uint32_t step,
                      void *user) noexcept {
      Link link(context);
      return enter<decltype(call)>(user, [&](auto &own) { own(cast(block), link, step); });
    };
    finish(gabion_master_iterate(handle(), step_count, on_step, &call));
  }

  // Calls `work(Block &, Link &)`, which returns a `Progress`, until all ranks are quiet.
  template <class Work> void iexchange(Work work) {
    auto call = bind(work);
    auto on_turn = [](void *block, const gabion_context *context, void *user,
                      int *is_busy) noexcept {
      Link link(context);
      return enter<decltype(call)>(
          user, [&](auto &own) { *is_busy = own(cast(block), link) == Progress::busy; });
    };
    finish(gabion_master_iexchange(handle(), on_turn, &call));
  }

  // Calls `work(Block &, Link &, Step)` in each round of a reduction.
  template <class Work> void reduce(Pattern pattern, const Schedule &schedule, Work work) {
    auto call = bind(work);
    auto on_step = [](void *block, const gabion_context *context, const gabion_step *step,
                      void *user) noexcept {
      Link link(context);
      return enter<decltype(call)>(user,
                                   [&](auto &own) { own(cast(block), link, Step(*step, link)); });
    };
    finish(gabion_master_reduce_by(handle(), static_cast<int>(pattern), &schedule, on_step, &call));
  }

  // Calls `send(Block &, Link &)` on each block, and delivers what it sends to any block.
  template <class Send> void all_to_all(const Schedule &schedule, Send send) {
    auto call = bind(send);
    finish(gabion_master_all_to_all(handle(), &schedule, on_work<decltype(call), Block>, &call));
  }

  // Folds `contribute(const Block &)` of all ranks' blocks with `combine(a, b)`, in block order.
  // Without any block the result is a value that is made with `{}`.
  template <class Contribute, class Fold> auto all_reduce(Contribute contribute, Fold combine) {
    using T = std::decay_t<std::invoke_result_t<Contribute &, const Block &>>;
    static_assert(detail::is_plain<T> && alignof(T) <= 16, "the value must be trivially copyable");
    auto call = bind(contribute, combine);
    auto on_block = [](void *block, void *value, void *user) noexcept {
      return enter<decltype(call)>(user, [&](auto &own, auto &) {
        new (value) T(std::invoke(own, std::as_const(cast(block))));
      });
    };
    auto on_pair = [](void *total, const void *next, void *user) noexcept {
      enter_or_abort<decltype(call)>(user, [&](auto &, auto &own) {
        *static_cast<T *>(total) = own(*static_cast<T *>(total), *static_cast<const T *>(next));
      });
    };
    T total{};
    finish(gabion_master_all_reduce(handle(), on_block, on_pair, &call, &total, sizeof total));
    return total;
  }

  // Fills the ghosts of these arrays of every block. Each is a pointer to a member, or a function
  // that returns a reference to a block's vector or a span of its values.
  template <class... Arrays> void exchange_halo(Arrays... arrays) {
    auto exchange_all = [&](auto... calls) {
      gabion_field fields[] = {field_of(calls)...};
      finish(gabion_master_exchange_halo(handle(), fields, sizeof...(calls)));
    };
    exchange_all(bind(arrays)...);
  }

  template <class Array> void write_array(const File &file, std::uint64_t offset, Array array) {
    auto call = bind(array);
    gabion_field field = field_of(call);
    finish(gabion_master_write_array(handle(), file.handle(), offset, &field));
  }

  template <class Array> void read_array(const File &file, std::uint64_t offset, Array array) {
    auto call = bind(array);
    gabion_field field = field_of(call);
    finish(gabion_master_read_array(handle(), file.handle(), offset, &field));
  }

  // Sorts the vector `items` of all blocks by `less(a, b)`. Equal items keep their order.
  template <class Array, class Less = std::less<>> void sort(Array items, Less less = {}) {
    auto call = bind(items, less);
    auto on_pair = [](const void *first, const void *second, void *user) noexcept {
      const auto &a = *static_cast<const ItemOf<Array> *>(first);
      const auto &b = *static_cast<const ItemOf<Array> *>(second);
      int order = 0;
      enter_or_abort<decltype(call)>(
          user, [&](auto &, auto &is_less) { order = is_less(a, b) ? -1 : is_less(b, a); });
      return order;
    };
    gabion_field field = items_of(call);
    finish(gabion_master_sort(handle(), &field, on_resize<decltype(call)>, on_pair));
  }

  // Moves the vector `points` of all blocks into a k-d tree. `position(point)` returns a
  // std::array<double, D>.
  template <std::size_t D, class Array, class Position>
  KdTree<D> partition(const Partition<D> &how, Array points, Position position) {
    auto call = bind(points, position);
    auto on_point = [](const void *point, void *user, double *coordinates) noexcept {
      enter_or_abort<decltype(call)>(user, [&](auto &, auto &own) {
        std::array<double, D> at = std::invoke(own, *static_cast<const ItemOf<Array> *>(point));
        std::copy(at.begin(), at.end(), coordinates);
      });
    };
    gabion_field field = items_of(call);
    gabion_tree *tree = nullptr;
    gabion_status status = gabion_master_partition(handle(), &how.options(), &field,
                                                   on_resize<decltype(call)>, on_point, &tree);
    KdTree<D> made(tree);
    finish(status);
    return made;
  }

  void move_blocks(const std::vector<Move> &moves) {
    require_saving();
    finish(gabion_master_move_blocks(handle(), moves.data(), moves.size()));
  }

  // Evens out the time that the ranks' blocks have spent in passes. Returns how many moved.
  std::size_t balance() { return even_out(nullptr, nullptr); }

  // The same for the work that `weigh(const Block &)` returns.
  template <class Weigh> std::size_t balance_by(Weigh weigh) {
    auto call = bind(weigh);
    auto on_block = [](void *block, void *user) noexcept {
      std::uint64_t work = 0;
      enter_or_abort<decltype(call)>(
          user, [&](auto &own) { work = std::invoke(own, std::as_const(cast(block))); });
      return work;
    };
    return even_out(on_block, &call);
  }

  // Writes the blocks, and a `state` of plain values, to a `file` that has just been created.
  template <class State = std::array<char, 0>> void checkpoint(File file, const State &state = {}) {
    write_checkpoint(gabion_master_checkpoint, file, state);
  }

  template <class State = std::array<char, 0>>
  void start_checkpoint(File file, const State &state = {}) {
    write_checkpoint(gabion_master_start_checkpoint, file, state);
  }

  void finish_checkpoint() { finish(gabion_master_finish_checkpoint(handle())); }

  // Fills an empty master from a checkpoint, and returns its state.
  Bytes restore(File file) {
    require_saving();
    gabion_bytes *saved = nullptr;
    gabion_status status = gabion_master_restore(handle(), file.release(), &saved);
    Bytes state(saved);
    finish(status);
    return state;
  }

  const gabion_master *handle() const noexcept { return handle_.get(); }

private:
  // What all callbacks of the master share. Its address stays when the master is moved.
  struct Shared {
    explicit Shared(const gabion_world *own_world) : world(own_world) {}

    // For a callback that can return no status.
    template <class Body> void run_or_abort(Body &&body) noexcept {
      if (catcher.run(body) != GABION_OK) {
        gabion_world_abort(world, gabion_last_error());
      }
    }

    const gabion_world *world;
    detail::Catcher catcher;
  };

  // The `user` of one call: the program's functions for it.
  template <class... Functions> struct Call {
    Shared &shared;
    std::tuple<Functions &...> functions;
  };

  template <class... Functions> Call<Functions...> bind(Functions &...functions) {
    return {*shared_, {functions...}};
  }

  // Calls `body` with the functions of the `Call` at `user`, and returns a callback's status.
  template <class OwnCall, class Body> static gabion_status enter(void *user, Body body) noexcept {
    OwnCall &call = *static_cast<OwnCall *>(user);
    return call.shared.catcher.run([&] { std::apply(body, call.functions); });
  }

  template <class OwnCall, class Body> static void enter_or_abort(void *user, Body body) noexcept {
    OwnCall &call = *static_cast<OwnCall *>(user);
    call.shared.run_or_abort([&] { std::apply(body, call.functions); });
  }

  void finish(gabion_status status) { shared_->catcher.finish(status); }

  // Makes the block in place, so that it need not be movable.
  template <class Make, class Argument> static Block *new_block(Make &make, Argument &&argument) {
    return new Block(make(std::forward<Argument>(argument)));
  }

  static Block &cast(void *block) noexcept { return *static_cast<Block *>(block); }
  static Neighbor as_neighbor(const Neighbor &neighbor) { return neighbor; }
  static Neighbor as_neighbor(BlockId id) { return {id, {}, {}}; }

  static void require_saving() {
    static_assert(detail::can_save<Block>(), "gabion/saving.hpp says which blocks can be saved");
  }

  static void allow_saving(gabion_master_options &options) {
    options.measure = [](void *block, void *user) noexcept {
      std::uint64_t bytes = sizeof(Block);
      static_cast<Shared *>(user)->run_or_abort([&] { bytes += memory_bytes(cast(block)); });
      return bytes;
    };
    options.save = [](void *block, const gabion_saver *saver, void *user) noexcept {
      return static_cast<Shared *>(user)->catcher.run(
          [&] { detail::save_block(Saver(saver), cast(block)); });
    };
    if constexpr (std::is_default_constructible_v<Block>) {
      options.load = [](const gabion_loader *loader, void *user, void **block) noexcept {
        return load_over(loader, nullptr, user, block);
      };
      options.load_over = load_over;
    }
  }

  static gabion_status load_over(const gabion_loader *loader, void *spare, void *user,
                                 void **block) noexcept {
    std::unique_ptr<Block> old(static_cast<Block *>(spare));
    auto load = [&] { *block = detail::load_block(Loader(loader), std::move(old)).release(); };
    return static_cast<Shared *>(user)->catcher.run(load);
  }

  // Calls the first function of a `Call` on a block, as a `Seen`.
  template <class OwnCall, class Seen>
  static gabion_status on_work(void *block, const gabion_context *context, void *user) noexcept {
    Link link(context);
    return enter<OwnCall>(user,
                          [&](auto &own, auto &...) { own(*static_cast<Seen *>(block), link); });
  }

  template <class Seen, class Work, class Skip> void run_pass(Work &work, Skip skip) {
    auto call = bind(work, skip);
    auto pass = detail::defaults<gabion_pass>();
    pass.work = on_work<decltype(call), Seen>;
    pass.skip = [](const Peek *peek, void *user) noexcept {
      int skips = 1;
      enter_or_abort<decltype(call)>(user, [&](auto &, auto &own) { skips = own(*peek) ? 1 : 0; });
      return skips;
    };
    pass.user = &call;
    pass.is_read_only = std::is_const_v<Seen>;
    finish(gabion_master_run(handle(), &pass));
  }

  template <std::size_t D, class CCell, class Add, class Options, class Make>
  void add_cells(Add add_function, const Options &options, Make &make) {
    auto call = bind(make);
    auto on_cell = [](const CCell *cell, void *user, void **block) noexcept {
      return enter<decltype(call)>(
          user, [&](auto &own) { *block = new_block(own, detail::convert<D>(*cell)); });
    };
    finish(add_function(handle(), &options, on_cell, &call));
  }

  // The field whose array the first function of `call` finds.
  template <class Array, class... Others>
  static gabion_field field_of(Call<Array, Others...> &call) {
    using Found = std::invoke_result_t<Array &, Block &>;
    static_assert(std::is_lvalue_reference_v<Found> || std::is_trivially_copyable_v<Found>,
                  "the function must return a reference or a span, and no copy of the array");
    auto on_block = [](void *block, void *user, void **data, std::size_t *count) noexcept {
      return enter<Call<Array, Others...>>(user, [&](auto &find, auto &...) {
        auto &&array = std::invoke(find, cast(block));
        auto values = detail::span_of(array);
        *data = values.data();
        *count = values.size();
      });
    };
    return {sizeof(ItemOf<Array>), on_block, &call};
  }

  template <class Array, class Other> static gabion_field items_of(Call<Array, Other> &call) {
    static_assert(alignof(ItemOf<Array>) <= 8 && sizeof(ItemOf<Array>) <= GABION_MAX_ITEM_BYTES,
                  "an item is aligned to 8 bytes at most, and has 256 bytes at most");
    return field_of(call);
  }

  template <class OwnCall>
  static gabion_status on_resize(void *block, std::size_t count, void *user) noexcept {
    return enter<OwnCall>(user, [&](auto &find, auto &) {
      auto &items = std::invoke(find, cast(block));
      items.resize(count);
      items.shrink_to_fit();
    });
  }

  std::size_t even_out(gabion_weigh_fn weigh, void *user) {
    require_saving();
    std::size_t moved_count = 0;
    finish(gabion_master_balance(handle(), weigh, user, &moved_count));
    return moved_count;
  }

  template <class Write, class State>
  void write_checkpoint(Write write, File &file, const State &state) {
    require_saving();
    auto values = detail::span_of(state);
    finish(write(handle(), file.release(), values.data(), detail::bytes_of(values)));
  }

  std::unique_ptr<Shared> shared_;
  detail::Owner<gabion_master, gabion_master_destroy> handle_;
};

} // namespace gabion

#endif
