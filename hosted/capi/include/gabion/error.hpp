// Exceptions, on their way out of C calls and into them, and the owners of C handles.

#ifndef GABION_ERROR_HPP
#define GABION_ERROR_HPP

#include "../gabion.h"

#include <exception>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

namespace gabion {

// The failure of a call.
class Error : public std::runtime_error {
public:
  Error(gabion_status status, const std::string &message, int system_error = 0)
      : std::runtime_error(message), status_(status), system_error_(system_error) {}

  // A GABION_ERROR_ constant.
  gabion_status status() const noexcept { return status_; }
  // The system's error number behind it, or 0.
  int system_error() const noexcept { return system_error_; }

private:
  gabion_status status_;
  int system_error_;
};

namespace detail {

[[noreturn]] inline void throw_last_error(gabion_status status) {
  throw Error(status, gabion_last_error(), gabion_last_errno());
}

[[noreturn]] inline void refuse(const std::string &problem) {
  throw Error(GABION_ERROR_USAGE, problem);
}

inline void check(gabion_status status) {
  if (status != GABION_OK) {
    throw_last_error(status);
  }
}

// Returns what `function` stores in its last argument.
template <class Result, class Function, class... Arguments>
Result get(Function function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

// An options struct with its defaults.
template <class Options> Options defaults() {
  Options options{};
  options.size = sizeof options;
  return options;
}

template <auto release> struct Releaser {
  template <class Handle> void operator()(Handle *handle) const noexcept { release(handle); }
};

template <class Handle, auto release> using Owner = std::unique_ptr<Handle, Releaser<release>>;

// Keeps the first exception of the callbacks of one call, which may run on many threads.
class Catcher {
public:
  // Runs `body`, and returns the status for a callback to return.
  template <class Body> gabion_status run(Body &&body) noexcept {
    try {
      body();
      return GABION_OK;
    } catch (const Error &error) {
      return keep(error.what(), error.status() != GABION_ERROR_RANK_FAILED);
    } catch (const std::exception &error) {
      return keep(error.what(), true);
    } catch (...) {
      return keep("a callback threw something that is no std::exception", true);
    }
  }

  // Throws the exception that is kept, or else the error of `status`, if there is either.
  void finish(gabion_status status) {
    std::exception_ptr kept;
    {
      std::lock_guard<std::mutex> guard(mutex_);
      kept = std::exchange(first_, nullptr);
      has_cause_ = false;
    }
    if (kept) {
      std::rethrow_exception(kept);
    }
    check(status);
  }

private:
  // The news that the world has ended gives way to the exception that has ended it.
  gabion_status keep(const char *message, bool is_cause) noexcept {
    std::lock_guard<std::mutex> guard(mutex_);
    if (!first_ || (is_cause && !has_cause_)) {
      first_ = std::current_exception();
      has_cause_ = is_cause;
    }
    return gabion_fail(message);
  }

  std::mutex mutex_;
  std::exception_ptr first_;
  bool has_cause_ = false;
};

} // namespace detail
} // namespace gabion

#endif
