// Boxes, grids and k-d trees of one to four axes.

#ifndef GABION_GRID_HPP
#define GABION_GRID_HPP

#include "error.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

namespace gabion {

using BlockId = std::uint32_t;

// A box of integer or real coordinates. An integer box leaves out its upper corner.
template <class Coordinate, std::size_t D> struct Box {
  static_assert(D >= 1 && D <= 4, "a box has one to four axes");
  using Point = std::array<Coordinate, D>;

  Point min, max;

  bool contains(const Point &point) const {
    for (std::size_t axis = 0; axis < D; axis++) {
      bool is_at_end = std::is_integral_v<Coordinate> && point[axis] == max[axis];
      if (!(min[axis] <= point[axis] && point[axis] <= max[axis]) || is_at_end) {
        return false;
      }
    }
    return true;
  }

  // The length of an array with one value for each point of an integer box.
  std::size_t point_count() const { return strides()[0] * (max[0] - min[0]); }

  // How far apart the neighbours along each axis are in that array. The last axis runs fastest.
  std::array<std::size_t, D> strides() const {
    static_assert(std::is_integral_v<Coordinate>, "only an integer box has an array");
    std::array<std::size_t, D> steps{};
    steps[D - 1] = 1;
    for (std::size_t axis = D - 1; axis > 0; axis--) {
      steps[axis - 1] = steps[axis] * (max[axis] - min[axis]);
    }
    return steps;
  }

  // Where `point` is in that array.
  std::size_t index_of(const Point &point) const {
    std::size_t index = 0;
    for (std::size_t axis = 0; axis < D; axis++) {
      index = index * (max[axis] - min[axis]) + (point[axis] - min[axis]);
    }
    return index;
  }

  // Calls `visit(point)` for each point of an integer box, in the order of its array.
  template <class Visit> void for_each_point(Visit visit) const {
    Point point = min;
    for (std::size_t left = point_count(); left > 0; left--) {
      visit(std::as_const(point));
      for (std::size_t axis = D; axis > 0 && ++point[axis - 1] == max[axis - 1]; axis--) {
        point[axis - 1] = min[axis - 1];
      }
    }
  }
};

// One block's place in a grid.
template <class Coordinate, std::size_t D> struct BasicCell {
  BlockId id;
  // How many blocks lie before it along each axis.
  std::array<std::uint32_t, D> position;
  // The part that it owns, and that part with its ghosts.
  Box<Coordinate, D> core, bounds;
};

template <std::size_t D> using Cell = BasicCell<std::int64_t, D>;
template <std::size_t D> using RealCell = BasicCell<double, D>;
template <std::size_t D> using RealBox = Box<double, D>;

namespace detail {

template <std::size_t D, class T> std::array<T, D> first_of(const T (&all)[4]) {
  std::array<T, D> first{};
  std::copy_n(all, D, first.begin());
  return first;
}

template <class From, std::size_t D, class To>
void copy_axes(const std::array<From, D> &from, To (&to)[4]) {
  static_assert(D >= 1 && D <= 4, "a domain has one to four axes");
  std::copy(from.begin(), from.end(), to);
}

template <std::size_t D> RealBox<D> convert(const gabion_box &box) {
  return {first_of<D>(box.min), first_of<D>(box.max)};
}

template <std::size_t D> gabion_box convert(const RealBox<D> &box) {
  gabion_box padded{};
  copy_axes(box.min, padded.min);
  copy_axes(box.max, padded.max);
  return padded;
}

template <std::size_t D> Cell<D> convert(const gabion_cell &cell) {
  for (std::size_t axis = D; axis < 4; axis++) {
    if (cell.bounds_max[axis] - cell.bounds_min[axis] != 1) {
      refuse("the grid has more than " + std::to_string(D) + " axes");
    }
  }
  return {cell.id,
          first_of<D>(cell.position),
          {first_of<D>(cell.core_min), first_of<D>(cell.core_max)},
          {first_of<D>(cell.bounds_min), first_of<D>(cell.bounds_max)}};
}

template <std::size_t D> RealCell<D> convert(const gabion_real_cell &cell) {
  return {cell.id, first_of<D>(cell.position), convert<D>(cell.core), convert<D>(cell.bounds)};
}

inline std::optional<BlockId> unless_none(BlockId block) {
  return block == GABION_NO_BLOCK ? std::nullopt : std::optional(block);
}

// The setters that both kinds of grid have. Each returns the grid, so that they chain.
template <class Self, class Options, std::size_t D> class GridSetters {
public:
  Self &blocks(std::uint32_t block_count) {
    options_.block_count = block_count;
    return self();
  }

  // The number of blocks along each axis. The grid chooses where it is 0.
  Self &divisions(const std::array<std::uint32_t, D> &counts) {
    copy_axes(counts, options_.divisions);
    return self();
  }

  Self &periodic(const std::array<bool, D> &axes) {
    copy_axes(axes, options_.periodic);
    return self();
  }

  Self &faces_only() {
    options_.has_faces_only = 1;
    return self();
  }

  const Options &options() const noexcept { return options_; }

protected:
  GridSetters() { options_.axis_count = D; }
  Self &self() { return static_cast<Self &>(*this); }

  Options options_ = defaults<Options>();
};

} // namespace detail

// A domain of voxels, and how to cut it into blocks.
template <std::size_t D> class Grid : public detail::GridSetters<Grid<D>, gabion_grid, D> {
public:
  explicit Grid(const std::array<std::uint64_t, D> &shape,
                const std::array<std::int64_t, D> &origin = {}) {
    detail::copy_axes(shape, this->options_.shape);
    detail::copy_axes(origin, this->options_.origin);
  }

  Grid &ghosts(std::uint32_t width) {
    std::fill_n(this->options_.ghosts, D, width);
    return *this;
  }

  Grid &ghosts_by_axis(const std::array<std::uint32_t, D> &widths) {
    detail::copy_axes(widths, this->options_.ghosts);
    return *this;
  }

  Grid &shared_faces(const std::array<bool, D> &axes) {
    detail::copy_axes(axes, this->options_.shared_faces);
    return *this;
  }

  std::optional<BlockId> block_at(const std::array<std::int64_t, D> &point) const {
    return detail::unless_none(
        detail::get<BlockId>(gabion_grid_block_at, &this->options_, point.data()));
  }
};

// A box of real coordinates, and how to cut it into blocks.
template <std::size_t D>
class RealGrid : public detail::GridSetters<RealGrid<D>, gabion_real_grid, D> {
public:
  explicit RealGrid(const RealBox<D> &domain) { this->options_.domain = detail::convert(domain); }

  RealGrid &ghosts(double width) {
    std::fill_n(this->options_.ghosts, D, width);
    return *this;
  }

  std::optional<BlockId> block_at(const std::array<double, D> &point) const {
    return detail::unless_none(
        detail::get<BlockId>(gabion_real_grid_block_at, &this->options_, point.data()));
  }
};

// How a domain is cut into a k-d tree.
template <std::size_t D> class Partition {
public:
  explicit Partition(const RealBox<D> &domain) {
    options_.axis_count = D;
    options_.domain = detail::convert(domain);
  }

  Partition &periodic(const std::array<bool, D> &axes) {
    detail::copy_axes(axes, options_.periodic);
    return *this;
  }

  Partition &ghosts(double width) {
    options_.ghost_width = width;
    return *this;
  }

  Partition &histogram(std::uint32_t bin_count) {
    options_.bin_count = bin_count;
    options_.sample_count = 0;
    return *this;
  }

  Partition &sampling(std::uint32_t sample_count) {
    options_.sample_count = sample_count;
    return *this;
  }

  const gabion_partition &options() const noexcept { return options_; }

private:
  gabion_partition options_ = detail::defaults<gabion_partition>();
};

// The boxes into which a partition has cut its domain.
template <std::size_t D> class KdTree {
public:
  explicit KdTree(gabion_tree *handle) noexcept : handle_(handle) {}

  RealBox<D> box(BlockId block) const {
    return detail::convert<D>(detail::get<gabion_box>(gabion_tree_box, handle_.get(), block));
  }

  std::optional<BlockId> block_at(const std::array<double, D> &point) const {
    return detail::unless_none(
        detail::get<BlockId>(gabion_tree_block_at, handle_.get(), point.data()));
  }

private:
  detail::Owner<gabion_tree, gabion_tree_free> handle_;
};

} // namespace gabion

#endif
