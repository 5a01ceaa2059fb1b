// How a block leaves memory, for spilling, checkpoints and moves.
//
// A type can be saved if it is one of these:
//   - a struct with a method `fields`, such as `auto fields() { return std::tie(step, cells); }`,
//     whose fields can be saved;
//   - a class with the methods `void save(Saver &) const`, `void load(Loader &)` and
//     `std::uint64_t memory_bytes() const`;
//   - a std::vector or std::string of what can be saved;
//   - trivially copyable.
// A block is loaded into a value that its default constructor has made.
//
// A saved block is BLOCK_TAG and then its value. A plain value is its bytes, a struct its fields in
// their order, and a vector its length in 8 bytes and then its items.

#ifndef GABION_SAVING_HPP
#define GABION_SAVING_HPP

#include "span.hpp"

#include <array>
#include <cstdint>
#include <tuple>

namespace gabion {

class Saver;
class Loader;

namespace detail {

// It ends with the version of the layout.
inline constexpr std::array<char, 8> BLOCK_TAG = {'g', 'a', 'b', 'c', 'p', 'p', '_', '1'};

template <class T, class = void> inline constexpr bool has_fields = false;
template <class T>
inline constexpr bool has_fields<T, std::void_t<decltype(std::declval<T &>().fields())>> = true;

template <class T, class = void> inline constexpr bool has_save = false;
template <class T>
inline constexpr bool
    has_save<T, std::void_t<decltype(std::declval<const T &>().save(std::declval<Saver &>()))>> =
        true;

template <class T, class = void> inline constexpr bool is_vector = false;
template <class T>
inline constexpr bool is_vector<T, std::void_t<decltype(std::declval<T &>().resize(0)),
                                               decltype(std::declval<T &>().capacity())>> =
    is_range<T>;

// Whether a `T` is saved as its bytes.
template <class T>
inline constexpr bool is_saved_raw = is_plain<T> && !has_fields<T> && !has_save<T>;

template <class T> constexpr bool can_save() {
  if constexpr (has_fields<T> || has_save<T>) {
    return true;
  } else if constexpr (is_vector<T>) {
    return can_save<typename T::value_type>();
  } else {
    return is_plain<T>;
  }
}

// `fields` ties the members, which only a method that may change them can do for a load.
template <class T> auto fields_of(const T &value) { return const_cast<T &>(value).fields(); }

// Swaps those vectors of two values that a load fills entirely, so that it can use their memory.
template <class T> void swap_vectors(T &first, T &second) {
  if constexpr (has_fields<T> && !has_save<T>) {
    auto with_first = [&](auto &...ours) {
      std::apply([&](auto &...theirs) { (swap_vectors(ours, theirs), ...); }, second.fields());
    };
    std::apply(with_first, first.fields());
  } else if constexpr (is_vector<T> && !has_save<T>) {
    if constexpr (is_saved_raw<typename T::value_type>) {
      first.swap(second);
    }
  }
}

} // namespace detail

// The memory that `value` holds beyond its own `sizeof`.
template <class T> std::uint64_t memory_bytes(const T &value) {
  if constexpr (detail::has_save<T>) {
    return value.memory_bytes();
  } else if constexpr (detail::has_fields<T>) {
    auto sum = [](const auto &...fields) {
      return (std::uint64_t{0} + ... + memory_bytes(fields));
    };
    return std::apply(sum, detail::fields_of(value));
  } else if constexpr (detail::is_vector<T>) {
    std::uint64_t bytes = value.capacity() * sizeof(typename T::value_type);
    if constexpr (!detail::is_saved_raw<typename T::value_type>) {
      for (const auto &item : value) {
        bytes += memory_bytes(item);
      }
    }
    return bytes;
  } else {
    return 0;
  }
}

// Where a block is saved to.
class Saver {
public:
  explicit Saver(const gabion_saver *handle) noexcept : handle_(handle) {}

  void write(const void *data, std::size_t bytes) {
    detail::check(gabion_saver_write(handle_, data, bytes));
  }

  template <class T> void put(const T &value) {
    static_assert(detail::can_save<T>(), "gabion/saving.hpp says which types can be saved");
    if constexpr (detail::has_save<T>) {
      value.save(*this);
    } else if constexpr (detail::has_fields<T>) {
      std::apply([&](const auto &...fields) { (put(fields), ...); }, detail::fields_of(value));
    } else if constexpr (detail::is_vector<T>) {
      put(std::uint64_t{value.size()});
      if constexpr (detail::is_saved_raw<typename T::value_type>) {
        write(value.data(), detail::bytes_of(detail::span_of(value)));
      } else {
        for (const auto &item : value) {
          put(item);
        }
      }
    } else {
      write(&value, sizeof value);
    }
  }

private:
  const gabion_saver *handle_;
};

// Where a block is loaded from.
class Loader {
public:
  explicit Loader(const gabion_loader *handle) noexcept : handle_(handle) {}

  void read(void *data, std::size_t bytes) {
    detail::check(gabion_loader_read(handle_, data, bytes));
  }

  // Reads what `Saver::put` wrote.
  template <class T> void take(T &value) {
    static_assert(detail::can_save<T>(), "gabion/saving.hpp says which types can be saved");
    if constexpr (detail::has_save<T>) {
      value.load(*this);
    } else if constexpr (detail::has_fields<T>) {
      std::apply([&](auto &...fields) { (take(fields), ...); }, value.fields());
    } else if constexpr (detail::is_vector<T>) {
      take_vector(value);
    } else {
      read(&value, sizeof value);
    }
  }

private:
  template <class Vector> void take_vector(Vector &values) {
    using Item = typename Vector::value_type;
    std::uint64_t count = 0;
    take(count);
    // A length that the rest cannot hold comes from another type, and must get no memory.
    auto limit_bytes = detail::get<std::uint64_t>(gabion_loader_limit, handle_);
    if (count > limit_bytes / (detail::is_saved_raw<Item> ? sizeof(Item) : 1)) {
      detail::refuse("a block is loaded as another type than it was saved as");
    }
    if (count != values.capacity()) {
      Vector(values.get_allocator()).swap(values);
    }
    values.resize(count);
    if constexpr (detail::is_saved_raw<Item>) {
      read(values.data(), detail::bytes_of(detail::span_of(values)));
    } else {
      for (auto &item : values) {
        take(item);
      }
    }
  }

  const gabion_loader *handle_;
};

namespace detail {

template <class Block> void save_block(Saver saver, const Block &block) {
  saver.put(BLOCK_TAG);
  saver.put(block);
}

// Loads a block, into the vectors of a `spare` one if there is any.
template <class Block>
std::unique_ptr<Block> load_block(Loader loader, std::unique_ptr<Block> spare) {
  std::array<char, BLOCK_TAG.size()> tag{};
  loader.take(tag);
  if (tag != BLOCK_TAG) {
    refuse("a block was not saved by this version of gabion.hpp");
  }
  auto block = std::make_unique<Block>();
  if (spare) {
    swap_vectors(*block, *spare);
    spare.reset();
  }
  loader.take(*block);
  return block;
}

} // namespace detail

} // namespace gabion

#endif
