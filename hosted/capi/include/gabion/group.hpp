// Broadcasts, fences, attributes and departures.

#ifndef GABION_GROUP_HPP
#define GABION_GROUP_HPP

#include "world.hpp"

#include <optional>

namespace gabion {

// The fields of gabion_fence_options, at their defaults.
struct FenceOptions : gabion_fence_options {
  FenceOptions() : gabion_fence_options(detail::defaults<gabion_fence_options>()) {}
};

using Departure = gabion_departure;

// A broadcast that has arrived.
struct Delivery {
  std::uint32_t sender;
  Bytes bytes;
};

// One rank's member of a group of all ranks. It leaves when it goes.
class Group {
public:
  // `mode` names the tree, as in gabion_group_options.
  explicit Group(const World &world, const char *mode = nullptr) {
    auto options = detail::defaults<gabion_group_options>();
    options.mode = mode;
    handle_.reset(detail::get<gabion_group *>(gabion_group_join, world.handle(), &options));
  }

  void leave() { detail::check(gabion_group_leave(handle_.release())); }

  template <class Values> void broadcast(std::uint32_t tag, const Values &values) const {
    auto all = detail::span_of(values);
    detail::check(gabion_group_broadcast(handle(), tag, all.data(), detail::bytes_of(all)));
  }

  Delivery receive(std::uint32_t tag, std::uint32_t from = GABION_ANY_RANK,
                   std::uint32_t timeout_ms = GABION_FOREVER) const {
    std::uint32_t sender = 0;
    Bytes bytes(detail::get<gabion_bytes *>(gabion_group_receive, handle(), from, tag, timeout_ms,
                                            &sender));
    return {sender, std::move(bytes)};
  }

  void barrier(const FenceOptions &options = {}) const {
    detail::check(gabion_group_barrier(handle(), &options));
  }

  // One part for each rank.
  template <class Values>
  Bytes all_gather(const Values &values, const FenceOptions &options = {}) const {
    auto own = detail::span_of(values);
    return Bytes(detail::get<gabion_bytes *>(gabion_group_allgather, handle(), &options, own.data(),
                                             detail::bytes_of(own)));
  }

  void fence(const FenceOptions &options = {}) const {
    detail::check(gabion_group_fence(handle(), &options));
  }

  template <class Values> void set_attribute(const std::string &key, const Values &values) const {
    auto all = detail::span_of(values);
    detail::check(
        gabion_group_set_attribute(handle(), key.c_str(), all.data(), detail::bytes_of(all)));
  }

  void commit() const { detail::check(gabion_group_commit(handle())); }

  std::optional<Bytes> attribute(std::uint32_t rank, const std::string &key,
                                 std::uint32_t timeout_ms = 0) const {
    auto *found = detail::get<gabion_bytes *>(gabion_group_get_attribute, handle(), rank,
                                              key.c_str(), timeout_ms);
    return found == nullptr ? std::nullopt : std::optional<Bytes>(found);
  }

  std::optional<Departure> next_departure(std::uint32_t timeout_ms = GABION_FOREVER) const {
    auto next = detail::get<Departure>(gabion_group_next_departure, handle(), timeout_ms);
    return next.kind == GABION_DEPARTURE_NONE ? std::nullopt : std::optional(next);
  }

  const gabion_group *handle() const noexcept { return handle_.get(); }

private:
  detail::Owner<gabion_group, gabion_group_leave> handle_;
};

} // namespace gabion

#endif
