// What the driver's sources share.

#ifndef GABION_DRIVER_H
#define GABION_DRIVER_H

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

typedef struct {
  uint64_t stripe_bytes;
  uint32_t subfile_count;
  io_path io;
  bool is_serial;
  bool syncs;
  char offload[PATH_MAX];
} settings;

typedef struct driver_file {
  H5FD_t base;
  // Both are null in a second handle on an open file, which HDF5 only compares and closes.
  gabion_world *world;
  gabion_file *file;
  // Null in a serial file.
  MPI_Comm comm;
  MPI_Info info;
  int rank;
  int rank_count;
  bool syncs;
  haddr_t eoa;
  haddr_t eof;
  // A write of metadata that failed. Every flush reports it, on all ranks.
  failure deferred;
  // A file of one rank holds its stub open, so that no other file can get that inode.
  int stub;
  dev_t device;
  ino_t inode;
  struct driver_file *next;
} driver_file;

// failure.c. The first failure is kept.
bool has_failed(const failure *outcome);
__attribute__((format(printf, 2, 3))) void fail(failure *outcome, const char *format, ...);
void note(failure *outcome, gabion_status status);
// Collective. Gives all ranks the failure of the lowest that has one, and says whether none has.
bool agree(const driver_file *self, failure *outcome);
// Puts a failure on HDF5's error stack.
herr_t report(const failure *outcome, hid_t kind);

// settings.c
void parse_settings(const char *text, settings *parsed, failure *outcome);

// datatype.c
typedef struct {
  MPI_Aint start;
  MPI_Aint bytes;
} run;

typedef struct {
  run *items;
  size_t count;
  size_t capacity;
} runs;

// Appends the bytes that `count` values of `type` cover from `start` on, in their order.
void flatten(MPI_Datatype type, MPI_Aint start, MPI_Aint count, runs *out, failure *outcome);

// open.c
bool is_mpi_running(void);
H5FD_t *driver_open(const char *name, unsigned flags, hid_t fapl, haddr_t maxaddr);
herr_t driver_close(H5FD_t *file);
int driver_compare(const H5FD_t *first, const H5FD_t *second);
herr_t driver_delete(const char *name, hid_t fapl);

// transfer.c
herr_t driver_read(H5FD_t *file, H5FD_mem_t type, hid_t dxpl, haddr_t address, size_t size,
                   void *buffer);
herr_t driver_write(H5FD_t *file, H5FD_mem_t type, hid_t dxpl, haddr_t address, size_t size,
                    const void *buffer);
herr_t driver_read_vector(H5FD_t *file, hid_t dxpl, uint32_t count, H5FD_mem_t types[],
                          haddr_t addresses[], size_t sizes[], void *buffers[]);
herr_t driver_write_vector(H5FD_t *file, hid_t dxpl, uint32_t count, H5FD_mem_t types[],
                           haddr_t addresses[], size_t sizes[], const void *buffers[]);
herr_t driver_flush(H5FD_t *file, hid_t dxpl, bool is_closing);
herr_t driver_truncate(H5FD_t *file, hid_t dxpl, bool is_closing);

#pragma GCC visibility pop

#endif
