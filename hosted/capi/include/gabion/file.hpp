// Parallel files.

#ifndef GABION_FILE_HPP
#define GABION_FILE_HPP

#include "world.hpp"

namespace gabion {

// The fields of gabion_file_options, at their defaults.
struct FileOptions : gabion_file_options {
  FileOptions() : gabion_file_options(detail::defaults<gabion_file_options>()) {}
};

// A read or write under way. It must end before its file and its values, and waits when it goes.
class [[nodiscard]] Request {
public:
  explicit Request(gabion_request *handle) noexcept : handle_(handle) {}

  bool is_done() const { return detail::get<int>(gabion_request_test, handle_.get()) != 0; }
  void wait() { detail::check(gabion_request_wait(handle_.release())); }

private:
  detail::Owner<gabion_request, gabion_request_wait> handle_;
};

// A plain file or a striped set that all ranks have open. One that goes without `close` waits for
// no other rank, and what was created then vanishes.
class File {
public:
  // `mode` is a GABION_OPEN_ constant.
  File(const World &world, const std::string &path, int mode, const FileOptions &options = {})
      : handle_(detail::get<gabion_file *>(gabion_file_open, world.handle(), path.c_str(), mode,
                                           &options)) {}

  static File open(const World &world, const std::string &path, const FileOptions &options = {}) {
    return {world, path, GABION_OPEN_READ, options};
  }

  static File create(const World &world, const std::string &path, const FileOptions &options = {}) {
    return {world, path, GABION_OPEN_CREATE, options};
  }

  static File create_set(const World &world, const std::string &path,
                         const FileOptions &options = {}) {
    return {world, path, GABION_OPEN_CREATE_SET, options};
  }

  // Fills a value, or a container of values, from the byte at `offset` on.
  template <class Values> void read(std::uint64_t offset, Values &&values) const {
    auto all = detail::span_of(values);
    detail::check(gabion_file_read(handle(), offset, all.data(), detail::bytes_of(all)));
  }

  template <class Values> void write(std::uint64_t offset, const Values &values) const {
    auto all = detail::span_of(values);
    detail::check(gabion_file_write(handle(), offset, all.data(), detail::bytes_of(all)));
  }

  template <class Values> Request start_read(std::uint64_t offset, Values &values) const {
    auto all = detail::span_of(values);
    return Request(detail::get<gabion_request *>(gabion_file_start_read, handle(), offset,
                                                 all.data(), detail::bytes_of(all)));
  }

  template <class Values> Request start_write(std::uint64_t offset, Values &values) const {
    auto all = detail::span_of(values);
    return Request(detail::get<gabion_request *>(gabion_file_start_write, handle(), offset,
                                                 all.data(), detail::bytes_of(all)));
  }

  std::uint64_t size() const { return detail::get<std::uint64_t>(gabion_file_size, handle()); }
  void set_size(std::uint64_t bytes) const { detail::check(gabion_file_set_size(handle(), bytes)); }
  void sync() const { detail::check(gabion_file_sync(handle())); }

  // Gives a created file its name. `mode` is a GABION_CLOSE_ constant.
  void close(int mode = GABION_CLOSE_KEEP) {
    if (mode < GABION_CLOSE_KEEP || mode > GABION_CLOSE_DISCARD) {
      detail::refuse(std::to_string(mode) + " is no GABION_CLOSE_ constant");
    }
    detail::check(gabion_file_close(release(), mode));
  }

  const gabion_file *handle() const noexcept { return handle_.get(); }

  // Gives up the handle, for a call that frees it.
  gabion_file *release() {
    if (detail::get<std::size_t>(gabion_file_request_count, handle()) > 0) {
      detail::refuse("a request on the file has not been waited for");
    }
    return handle_.release();
  }

private:
  detail::Owner<gabion_file, gabion_file_drop> handle_;
};

// The paths of the subfiles that a reader of `path` gets. A plain file has none.
inline std::vector<std::string> subfiles(const std::string &path, const FileOptions &options = {}) {
  Bytes list(detail::get<gabion_bytes *>(gabion_list_subfiles, path.c_str(), &options));
  std::vector<std::string> paths(list.part_count());
  for (std::size_t index = 0; index < paths.size(); index++) {
    paths[index] = list.text(index);
  }
  return paths;
}

} // namespace gabion

#endif
