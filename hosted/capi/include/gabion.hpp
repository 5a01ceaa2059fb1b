// Gabion for C++17: worlds, files, groups and blocks. It is a header-only layer over gabion.h,
// whose comments say what each call does and which calls are collective.
//
// - Each class frees its handle when it goes. A collective end, such as `File::close`, is a method,
//   since a destructor can report no failure.
// - A call that fails throws gabion::Error.
// - A callback may throw. The exception is caught before it reaches Gabion, ends the world with its
//   message, and is thrown again by the call that ran the callback.
// - A value that is sent, stored or reduced must be trivially copyable.
// - Include <mpi.h> first to get `World::adopt`.

#ifndef GABION_HPP
#define GABION_HPP

#include "gabion/error.hpp"
#include "gabion/file.hpp"
#include "gabion/grid.hpp"
#include "gabion/group.hpp"
#include "gabion/link.hpp"
#include "gabion/master.hpp"
#include "gabion/saving.hpp"
#include "gabion/span.hpp"
#include "gabion/world.hpp"

#endif
