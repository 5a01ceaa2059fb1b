// What a block can do during a pass: look at its place and its neighbours, send and receive.

#ifndef GABION_LINK_HPP
#define GABION_LINK_HPP

#include "grid.hpp"
#include "span.hpp"

namespace gabion {

using Neighbor = gabion_neighbor;
using Range = gabion_range;

// One block's view of the others, for the length of a callback. A message is one value, or the
// values of a vector, an array or a span. It does not know the type that it was sent as.
class Link {
public:
  explicit Link(const gabion_context *handle) noexcept : handle_(handle) {}
  Link(const Link &) = delete;
  Link &operator=(const Link &) = delete;

  BlockId id() const { return detail::get<BlockId>(gabion_context_id, handle_); }

  std::size_t local_index() const {
    return detail::get<std::size_t>(gabion_context_local_index, handle_);
  }

  std::size_t neighbor_count() const {
    return detail::get<std::size_t>(gabion_context_neighbor_count, handle_);
  }

  Neighbor neighbor(std::size_t index) const {
    return detail::get<Neighbor>(gabion_context_neighbor, handle_, index);
  }

  std::vector<Neighbor> neighbors() const {
    std::vector<Neighbor> all(neighbor_count());
    for (std::size_t index = 0; index < all.size(); index++) {
      all[index] = neighbor(index);
    }
    return all;
  }

  template <std::size_t D> Cell<D> cell() const {
    return detail::convert<D>(detail::get<gabion_cell>(gabion_context_cell, handle_));
  }

  template <std::size_t D> RealCell<D> real_cell() const {
    return detail::convert<D>(detail::get<gabion_real_cell>(gabion_context_real_cell, handle_));
  }

  // The box that the block owns in a real grid or a k-d tree.
  template <std::size_t D> RealBox<D> box() const {
    return detail::convert<D>(detail::get<gabion_box>(gabion_context_box, handle_));
  }

  // The neighbours whose box is at most `radius` from `point`.
  template <std::size_t D>
  std::vector<Neighbor> neighbors_near(const std::array<double, D> &point, double radius) const {
    double padded[4] = {};
    detail::copy_axes(point, padded);
    std::vector<Neighbor> found(neighbor_count());
    found.resize(detail::get<std::size_t>(gabion_context_neighbors_near, handle_, padded, radius,
                                          found.data(), found.size()));
    return found;
  }

  template <class Values> void send(const Neighbor &to, const Values &values) {
    auto all = detail::span_of(values);
    detail::check(gabion_context_send(handle_, &to, all.data(), detail::bytes_of(all)));
  }

  template <class Values> void send(BlockId to, const Values &values) {
    auto all = detail::span_of(values);
    detail::check(gabion_context_send_to_block(handle_, to, all.data(), detail::bytes_of(all)));
  }

  template <class Values> void send_to_neighbor(std::size_t index, const Values &values) {
    auto all = detail::span_of(values);
    detail::check(
        gabion_context_send_to_neighbor(handle_, index, all.data(), detail::bytes_of(all)));
  }

  // Cuts `values` into one equal piece for each neighbour, and sends each its own.
  template <class Values> void scatter(const Values &values) {
    auto all = detail::span_of(values);
    if (all.size() % std::max<std::size_t>(neighbor_count(), 1) != 0) {
      detail::refuse(std::to_string(all.size()) + " values are not as many for each neighbour");
    }
    detail::check(gabion_context_scatter(handle_, all.data(), detail::bytes_of(all)));
  }

  // Sends `count` values that `fill(Span<T>)` writes straight into the message.
  template <class T, class Fill> void send_with(const Neighbor &to, std::size_t count, Fill fill) {
    require_message_type<T>();
    Call<Fill> call{fill, nullptr};
    auto on_fill = [](void *data, std::size_t bytes, void *user) noexcept {
      static_cast<Call<Fill> *>(user)->run(Span(static_cast<T *>(data), bytes / sizeof(T)));
    };
    std::size_t bytes = count > SIZE_MAX / sizeof(T) ? SIZE_MAX : count * sizeof(T);
    call.finish(gabion_context_send_with(handle_, &to, bytes, on_fill, &call));
  }

  template <class T, class Fill> void send_with(BlockId to, std::size_t count, Fill fill) {
    send_with<T>(Neighbor{to, {}, {}}, count, fill);
  }

  // Takes the messages, and calls `each(Neighbor, Span<const T>)` for one after another.
  template <class T, class Each> void receive(Each each) {
    require_message_type<T>();
    auto typed = [&](const Neighbor &from, const void *data, std::size_t bytes) {
      if (bytes % sizeof(T) != 0) {
        detail::refuse_length(bytes, sizeof(T));
      }
      each(from, Span(static_cast<const T *>(data), bytes / sizeof(T)));
    };
    using Typed = Call<decltype(typed)>;
    Typed call{typed, nullptr};
    auto on_message = [](const Neighbor *from, const void *data, std::size_t bytes,
                         void *user) noexcept {
      return static_cast<Typed *>(user)->run(*from, data, bytes);
    };
    call.finish(gabion_context_receive(handle_, on_message, &call));
  }

  // As `receive`, for messages of exactly one value: `each(Neighbor, const T &)`.
  template <class T, class Each> void receive_each(Each each) {
    receive<T>([&](const Neighbor &from, Span<const T> values) {
      if (values.size() != 1) {
        detail::refuse("a message has " + std::to_string(values.size()) + " values, and not one");
      }
      each(from, values[0]);
    });
  }

  template <class... Arrays> void send_halo(const Arrays &...arrays) {
    gabion_array all[] = {describe(arrays)...};
    detail::check(gabion_context_send_halo(handle_, all, sizeof...(arrays)));
  }

  template <class... Arrays> void receive_halo(Arrays &...arrays) {
    static_assert(!(std::is_const_v<Arrays> || ...), "the ghosts of the arrays are filled");
    gabion_array all[] = {describe(arrays)...};
    detail::check(gabion_context_receive_halo(handle_, all, sizeof...(arrays)));
  }

  const gabion_context *handle() const noexcept { return handle_; }

private:
  // A function that Gabion calls on this thread, and the exception that has ended it.
  template <class Function> struct Call {
    Function &function;
    std::exception_ptr exception;

    template <class... Arguments> gabion_status run(Arguments &&...arguments) noexcept {
      try {
        function(arguments...);
        return GABION_OK;
      } catch (...) {
        exception = std::current_exception();
        return GABION_ERROR_CALLBACK;
      }
    }

    void finish(gabion_status status) const {
      if (exception) {
        std::rethrow_exception(exception);
      }
      detail::check(status);
    }
  };

  template <class T> static void require_message_type() {
    static_assert(detail::is_plain<T> && alignof(T) <= 16,
                  "the values must be trivially copyable, and aligned to 16 bytes at most");
  }

  template <class Array> static gabion_array describe(const Array &array) {
    auto all = detail::span_of(array);
    return {const_cast<void *>(static_cast<const void *>(all.data())), all.size(), sizeof all[0]};
  }

  const gabion_context *handle_;
};

// One block's part in one round of a reduction.
class Step {
public:
  Step(const gabion_step &step, const Link &link) noexcept : step_(step), link_(link) {}

  std::uint32_t round() const noexcept { return step_.round; }
  bool is_last() const noexcept { return step_.is_last != 0; }
  Span<const BlockId> incoming() const noexcept { return {step_.incoming, step_.incoming_count}; }
  Span<const BlockId> outgoing() const noexcept { return {step_.outgoing, step_.outgoing_count}; }

  // In a swap of an array of `count` items, the part that this block has been sent.
  Range part(std::size_t count) const {
    return detail::get<Range>(gabion_context_part, link_.handle(), count);
  }

  // The slice of that part that goes to the outgoing block `to`.
  Range portion(std::size_t count, BlockId to) const {
    return detail::get<Range>(gabion_context_portion, link_.handle(), count, to);
  }

private:
  const gabion_step &step_;
  const Link &link_;
};

} // namespace gabion

#endif
