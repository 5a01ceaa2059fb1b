// Worlds, and their collective calls.

#ifndef GABION_WORLD_HPP
#define GABION_WORLD_HPP

#include "span.hpp"

#include <cstdint>

namespace gabion {

// The fields of gabion_world_options, at their defaults.
struct WorldOptions : gabion_world_options {
  WorldOptions() : gabion_world_options(detail::defaults<gabion_world_options>()) {}
};

enum class Combine : int {
  sum = GABION_COMBINE_SUM,
  min = GABION_COMBINE_MIN,
  max = GABION_COMBINE_MAX,
};

namespace detail {

// The GABION_VALUE_ constant of `T`.
template <class T> constexpr std::uint32_t value_type() {
  static_assert(std::is_arithmetic_v<T> && !std::is_same_v<T, bool> && sizeof(T) <= 8,
                "the values must be integers, floats or doubles");
  if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == sizeof(float) ? GABION_VALUE_F32 : GABION_VALUE_F64;
  } else {
    constexpr std::uint32_t doublings = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
    return (std::is_signed_v<T> ? GABION_VALUE_I8 : GABION_VALUE_U8) + doublings;
  }
}

} // namespace detail

// One rank's handle on all ranks. If an exception unwinds a world that is open, the other ranks'
// calls fail and do not wait for this one.
class World {
public:
  // Joins the MPI job that started this process, or else makes a world of one rank.
  explicit World(const WorldOptions &options = {})
      : World(detail::get<gabion_world *>(gabion_world_create, &options), true) {}

#ifdef MPI_VERSION
  // A world of the ranks of `communicator`. It must go before MPI_Finalize.
  static World adopt(MPI_Comm communicator, const WorldOptions &options = {}) {
    return {detail::get<gabion_world *>(gabion_world_adopt, communicator, &options), true};
  }
#endif

  // Calls `work(world)` on every rank of a new world, whose ranks are threads or MPI's processes.
  template <class Work> static void run(const WorldOptions &options, Work work) {
    struct Call {
      Work &work;
      detail::Catcher catcher;
    } call{work, {}};
    auto on_rank = [](const gabion_world *lent, void *user) {
      Call &own = *static_cast<Call *>(user);
      World world(const_cast<gabion_world *>(lent), false);
      return own.catcher.run([&] { own.work(world); });
    };
    call.catcher.finish(gabion_world_run(&options, on_rank, &call));
  }

  World(World &&other) noexcept : World(std::exchange(other.handle_, nullptr), other.is_owned_) {}
  World &operator=(World &&) = delete;

  ~World() {
    if (handle_ == nullptr || !is_owned_) {
      return;
    }
    if (std::uncaught_exceptions() > exception_count_) {
      gabion_world_abort(handle_, "an exception has ended the program's work");
    }
    gabion_world_close(handle_);
  }

  // Waits for all ranks, and throws if one has failed. The destructor waits too, but cannot throw.
  void close() {
    detail::check(gabion_world_close(is_owned_ ? std::exchange(handle_, nullptr) : handle_));
  }

  std::uint32_t rank() const { return detail::get<std::uint32_t>(gabion_world_rank, handle_); }

  std::uint32_t rank_count() const {
    return detail::get<std::uint32_t>(gabion_world_rank_count, handle_);
  }

  void barrier() const { detail::check(gabion_world_barrier(handle_)); }
  void check() const { detail::check(gabion_world_check(handle_)); }

  void abort(const std::string &message) const {
    detail::check(gabion_world_abort(handle_, message.c_str()));
  }

  // Returns a number, or a container of numbers, combined over all ranks.
  template <class Values> Values all_reduce(Values values, Combine how = Combine::sum) const {
    auto all = detail::span_of(values);
    constexpr auto type = detail::value_type<std::remove_reference_t<decltype(all[0])>>();
    detail::check(
        gabion_world_all_reduce(handle_, all.data(), all.size(), type, static_cast<int>(how)));
    return values;
  }

  // Replaces a value, or a container of as many values as the root's, by the root's.
  template <class Values> void broadcast(std::uint32_t root, Values &&values) const {
    auto all = detail::span_of(values);
    detail::check(gabion_world_broadcast(handle_, root, all.data(), detail::bytes_of(all)));
  }

  // Every rank's value, or equally many values, in rank order.
  template <class Values> auto all_gather(const Values &values) const {
    auto own = detail::span_of(values);
    std::vector<std::decay_t<decltype(own[0])>> all(own.size() * rank_count());
    detail::check(gabion_world_all_gather(handle_, own.data(), detail::bytes_of(own), all.data(),
                                          detail::bytes_of(detail::span_of(all))));
    return all;
  }

  const gabion_world *handle() const noexcept { return handle_; }

private:
  World(gabion_world *handle, bool is_owned) noexcept : handle_(handle), is_owned_(is_owned) {}

  gabion_world *handle_;
  bool is_owned_;
  int exception_count_ = std::uncaught_exceptions();
};

} // namespace gabion

#endif
