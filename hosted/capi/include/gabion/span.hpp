// Views of plain values, and bytes that Gabion has received.

#ifndef GABION_SPAN_HPP
#define GABION_SPAN_HPP

#include "error.hpp"

#include <cstddef>
#include <cstring>
#include <iterator>
#include <type_traits>
#include <vector>

namespace gabion {

// Values that lie side by side, and that somebody else owns.
template <class T> class Span {
public:
  Span(T *data, std::size_t size) noexcept : data_(data), size_(size) {}

  T *data() const noexcept { return data_; }
  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  T *begin() const noexcept { return data_; }
  T *end() const noexcept { return data_ + size_; }
  T &operator[](std::size_t index) const noexcept { return data_[index]; }

private:
  T *data_;
  std::size_t size_;
};

namespace detail {

template <class T, class = void> inline constexpr bool is_range = false;
template <class T>
inline constexpr bool is_range<T, std::void_t<decltype(std::data(std::declval<T &>())),
                                              decltype(std::size(std::declval<T &>()))>> = true;

// Whether the bytes of a `T` mean the same in another process.
template <class T>
inline constexpr bool is_plain = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>;

// The values of a vector, an array or a span, or else `values` as a single one.
template <class Values> auto span_of(Values &values) {
  if constexpr (is_range<Values>) {
    Span all(std::data(values), std::size(values));
    static_assert(is_plain<std::remove_reference_t<decltype(all[0])>>,
                  "the values must be trivially copyable, and no pointers");
    return all;
  } else {
    static_assert(is_plain<Values>, "the value must be trivially copyable, and no pointer");
    return Span(&values, 1);
  }
}

template <class T> std::size_t bytes_of(Span<T> values) { return values.size() * sizeof(T); }

[[noreturn]] inline void refuse_length(std::size_t bytes, std::size_t value_bytes) {
  refuse(std::to_string(bytes) + " bytes do not fit values of " + std::to_string(value_bytes));
}

} // namespace detail

// Bytes that Gabion has received, in one part or in several.
class Bytes {
public:
  explicit Bytes(gabion_bytes *handle) noexcept : handle_(handle) {}

  std::size_t part_count() const {
    return detail::get<std::size_t>(gabion_bytes_count, handle_.get());
  }

  Span<const char> part(std::size_t index = 0) const {
    const void *data = nullptr;
    auto bytes = detail::get<std::size_t>(gabion_bytes_get, handle_.get(), index, &data);
    return {static_cast<const char *>(data), bytes};
  }

  std::string text(std::size_t index = 0) const {
    Span<const char> bytes = part(index);
    return {bytes.begin(), bytes.end()};
  }

  // A copy of a part, as values of type `T`.
  template <class T> std::vector<T> values(std::size_t index = 0) const {
    static_assert(detail::is_plain<T>, "the values must be trivially copyable, and no pointers");
    Span<const char> bytes = part(index);
    if (bytes.size() % sizeof(T) != 0) {
      detail::refuse_length(bytes.size(), sizeof(T));
    }
    std::vector<T> copy(bytes.size() / sizeof(T));
    if (!bytes.empty()) {
      std::memcpy(copy.data(), bytes.data(), bytes.size());
    }
    return copy;
  }

  // A copy of a part that is exactly one `T`.
  template <class T> T value(std::size_t index = 0) const {
    if (part(index).size() != sizeof(T)) {
      detail::refuse_length(part(index).size(), sizeof(T));
    }
    return values<T>(index)[0];
  }

private:
  detail::Owner<gabion_bytes, gabion_bytes_free> handle_;
};

} // namespace gabion

#endif
