// What the driver's sources share.

#ifndef GABION_DRIVER_H
#define GABION_DRIVER_H

#include "version.h"

#include <hdf5.h>

#include <gabion.h>
#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#pragma GCC visibility push(hidden)

// Why a step failed. It is empty if it did not.
typedef struct {
  char text[512];
} failure;

typedef enum { IO_AUTOMATIC, IO_DIRECT, IO_CONCENTRATORS } io_path;

// Who opens a file whose property list has no communicator.
typedef enum { COMM_AUTOMATIC, COMM_WORLD, COMM_NONE } default_comm;

typedef struct {
  uint64_t stripe_bytes;
  uint32_t subfile_count;
  io_path io;
  default_comm comm;
  // Whether the caller opens the file alone, even if the property list has a communicator.
  bool is_serial;
  bool is_plain;
  bool syncs;
  char offload[PATH_MAX];
} settings;

typedef struct driver_file {
  H5FD_t base;
  // HDF5 takes every parallel file for one of MPI-IO when it gets or sets atomicity, and hands the
  // field in this place to MPI. It is always MPI_FILE_NULL, which MPI refuses.
  MPI_File no_mpi_file;
  settings settings;
  // Absolute, if this rank can see the file.
  char *path;
  // Null in a second handle on an open file, which HDF5 only compares and closes.
  gabion_file *file;
  // The world of all the file's ranks, if they need one. Otherwise each works for itself.
  gabion_world *shared_world;
  // Null in a serial file.
  MPI_Comm comm;
  MPI_Info info;
  int rank;
  int rank_count;
  bool is_writable;
  haddr_t eoa;
  haddr_t eof;
  // A write of metadata that failed. Every flush reports it, on all ranks.
  failure deferred;
  // In atomic mode each transfer holds a lock on this window, unless the file has one rank.
  bool is_atomic;
  MPI_Win lock;
  // What H5Fget_vfd_handle has given out, in a parallel file and in a serial one.
  MPI_File mpi_handle;
  int posix_handle;
  // A file that HDF5 may share holds its stub open, so that no other file can get that inode.
  int stub;
  dev_t device;
  ino_t inode;
  struct driver_file *next;
} driver_file;

// failure.c. The first failure is kept.
static inline bool has_failed(const failure *outcome) { return outcome->text[0] != '\0'; }
__attribute__((format(printf, 2, 3))) void fail(failure *outcome, const char *format, ...);
void note(failure *outcome, gabion_status status);
// Collective. Gives all ranks the failure of the lowest that has one, and says whether none has.
bool agree(const driver_file *self, failure *outcome);
// Puts a failure on HDF5's error stack.
herr_t report(const failure *outcome, hid_t kind);
// Gives `*memory`, which has `*capacity` bytes, at least `bytes`. It keeps the contents.
bool reserve(void *memory, size_t *capacity, size_t bytes, failure *outcome);

// settings.c
// Parses `text`, or HDF5_DRIVER_CONFIG if that is null or empty.
void parse_settings(const char *text, settings *parsed, failure *outcome);
void read_settings(hid_t fapl, settings *parsed, failure *outcome);

// datatype.c
typedef struct {
  MPI_Aint start;
  MPI_Aint bytes;
} run;

typedef struct {
  run *items;
  size_t count;
  size_t capacity_bytes;
} runs;

// Appends the bytes that `count` values of `type` cover from `start` on, in their order.
void flatten(MPI_Datatype type, MPI_Aint start, MPI_Aint count, runs *out, failure *outcome);

// ranks.c
bool is_mpi_running(void);
// Finds out which ranks open `name` together, and gives `self` their communicator.
void choose_ranks(driver_file *self, const char *name, unsigned flags, hid_t fapl,
                  failure *outcome);
// Takes note that the program names the communicator of every file that it opens in parallel.
void expect_named_communicators(void);
// Whether the driver has had to guess that this rank writes its files alone.
bool has_guessed_alone(void);

// meeting.c
// Waits a short while for all ranks of MPI_COMM_WORLD to call it for the same `name`, and says
// whether they have. All that wait together get the same answer.
bool meet(const char *name, failure *outcome);
// Whether a rank of this job may have written `name` since it gave up waiting for a meeting.
bool is_written_since_a_meeting(const char *name);

// storage.c. All three are collective.
void attach(driver_file *self, const char *name, unsigned flags, failure *outcome);
void detach(driver_file *self, failure *outcome);
void remove_file(const driver_file *self, const char *name, failure *outcome);

// open.c
H5FD_t *driver_open(const char *name, unsigned flags, hid_t fapl, haddr_t maxaddr);
H5FD_t *driver_open_or_share(const char *name, unsigned flags, hid_t fapl, haddr_t maxaddr);
herr_t driver_close(H5FD_t *file);
int driver_compare(const H5FD_t *first, const H5FD_t *second);
herr_t driver_delete(const char *name, hid_t fapl);
// The open file with this id, or null after a failure.
driver_file *find_file(hid_t id, failure *outcome);

// handles.c
herr_t driver_get_handle(H5FD_t *file, hid_t fapl, void **handle);
void close_handles(driver_file *self);

// atomicity.c. Outside atomic mode these do nothing.
void lock_file(const driver_file *self, bool is_write);
void unlock_file(const driver_file *self);
// Collective.
void free_lock(driver_file *self);

// transfer.c
herr_t driver_read(H5FD_t *file, H5FD_mem_t type, hid_t dxpl, haddr_t address, size_t size,
                   void *buffer);
herr_t driver_write(H5FD_t *file, H5FD_mem_t type, hid_t dxpl, haddr_t address, size_t size,
                    const void *buffer);
herr_t driver_read_vector(H5FD_t *file, hid_t dxpl, uint32_t count, H5FD_mem_t types[],
                          haddr_t addresses[], size_t sizes[], void *buffers[]);
herr_t driver_write_vector(H5FD_t *file, hid_t dxpl, uint32_t count, H5FD_mem_t types[],
                           haddr_t addresses[], size_t sizes[], const void *buffers[]);
herr_t driver_read_selection(H5FD_t *file, H5FD_mem_t type, hid_t dxpl, size_t count,
                             hid_t memory_spaces[], hid_t file_spaces[], haddr_t addresses[],
                             size_t value_sizes[], void *buffers[]);
herr_t driver_write_selection(H5FD_t *file, H5FD_mem_t type, hid_t dxpl, size_t count,
                              hid_t memory_spaces[], hid_t file_spaces[], haddr_t addresses[],
                              size_t value_sizes[], const void *buffers[]);

// flush.c
herr_t driver_flush(H5FD_t *file, hid_t dxpl, bool is_closing);
herr_t driver_truncate(H5FD_t *file, hid_t dxpl, bool is_closing);

#pragma GCC visibility pop

#endif
