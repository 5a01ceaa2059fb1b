// Opens and closes Gabion's file for the ranks of an HDF5 file.
//
// With direct I/O the ranks need no world in common, which would cost more than the file itself.
// Rank 0 opens the file in a world of its own, and exports it to the others. Only concentrators and
// an offload service need a world of all the ranks.

#include "driver.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The world of this process alone. It has no thread, and lives as long as the process.
static gabion_world *own_world(failure *outcome) {
  static gabion_world *world;
  if (world == NULL) {
    gabion_world_options alone = {.size = sizeof alone, .is_local = 1};
    note(outcome, gabion_world_create(&alone, &world));
  }
  return world;
}

static int close_hdf5(MPI_Comm comm, int key, void *value, void *state) {
  H5close();
  return MPI_SUCCESS;
}

// Has HDF5 close forgotten files while they can still call MPI. MPI_Finalize deletes attributes
// last to first, so this runs before the one with which Gabion's first world has asked to be
// stopped.
static void close_hdf5_before_finalize(int *key) {
  if (*key == MPI_KEYVAL_INVALID) {
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, close_hdf5, key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, *key, NULL);
  }
}

// Collective.
static int count_hosts(const driver_file *self) {
  MPI_Comm host;
  int host_rank = 0;
  MPI_Comm_split_type(self->comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &host_rank);
  MPI_Comm_free(&host);
  int host_count = host_rank == 0;
  MPI_Allreduce(MPI_IN_PLACE, &host_count, 1, MPI_INT, MPI_SUM, self->comm);
  return host_count;
}

// Collective. A concentrator must answer while its rank waits in one of HDF5's MPI calls, which
// takes a thread.
static bool goes_direct(const driver_file *self, failure *outcome) {
  int level = 0;
  MPI_Query_thread(&level);
  MPI_Allreduce(MPI_IN_PLACE, &level, 1, MPI_INT, MPI_MIN, self->comm);
  if (self->settings.io == IO_CONCENTRATORS && level < MPI_THREAD_MULTIPLE) {
    fail(outcome, "io=concentrators needs MPI_THREAD_MULTIPLE");
  }
  if (self->settings.offload[0] != '\0') {
    return false;
  }
  if (self->settings.io == IO_AUTOMATIC) {
    // Within one host a concentrator would only add a copy.
    return level < MPI_THREAD_MULTIPLE || count_hosts(self) == 1;
  }
  return self->settings.io == IO_DIRECT;
}

// How the file is opened, as a GABION_OPEN_ constant. Only rank 0 may ask.
static int open_mode(const driver_file *self, const char *name, unsigned flags, failure *outcome) {
  bool exists = access(name, F_OK) == 0;
  if (exists && (flags & H5F_ACC_EXCL)) {
    fail(outcome, "cannot create \"%s\": %s", name, strerror(EEXIST));
  }
  if ((flags & H5F_ACC_TRUNC) || (!exists && (flags & H5F_ACC_CREAT))) {
    // What HDF5 has flushed must outlive a crash, so the file gets its name now.
    return self->settings.is_plain ? GABION_OPEN_OVERWRITE : GABION_OPEN_OVERWRITE_SET;
  }
  return self->is_writable ? GABION_OPEN_UPDATE : GABION_OPEN_READ;
}

static gabion_file_options options_of(const settings *chosen) {
  return (gabion_file_options){
      .size = sizeof(gabion_file_options),
      .stripe_bytes = chosen->stripe_bytes,
      .subfile_count = chosen->subfile_count,
      .offload = chosen->offload[0] == '\0' ? NULL : chosen->offload,
  };
}

// Collective over `world`.
static void open_in(driver_file *self, const gabion_world *world, const char *name, int mode,
                    gabion_file_options options, failure *outcome) {
  const settings *chosen = &self->settings;
  bool is_new = mode == GABION_OPEN_OVERWRITE || mode == GABION_OPEN_OVERWRITE_SET;
  if (is_new && chosen->syncs) {
    // The name must be on the medium before a flush can promise that of the data.
    int draft = chosen->is_plain ? GABION_OPEN_CREATE : GABION_OPEN_CREATE_SET;
    gabion_file *empty = NULL;
    note(outcome, gabion_file_open(world, name, draft, &options, &empty));
    if (empty != NULL) {
      note(outcome, gabion_file_close(empty, GABION_CLOSE_SYNC));
    }
    mode = GABION_OPEN_UPDATE;
  }
  if (!has_failed(outcome)) {
    note(outcome, gabion_file_open(world, name, mode, &options, &self->file));
  }
}

static void open_in_shared_world(driver_file *self, const char *name, int mode, failure *outcome) {
  static int key = MPI_KEYVAL_INVALID;
  note(outcome, gabion_world_adopt(self->comm, NULL, &self->shared_world));
  close_hdf5_before_finalize(&key);
  if (agree(self, outcome)) {
    open_in(self, self->shared_world, name, mode, options_of(&self->settings), outcome);
  }
}

// Collective. Gives the other ranks the file that rank 0 has open.
static void share_from_head(driver_file *self, failure *outcome) {
  gabion_bytes *exported = NULL;
  const void *data = NULL;
  size_t bytes = 0;
  if (self->file != NULL) {
    note(outcome, gabion_file_export(self->file, &exported));
  }
  if (exported != NULL) {
    gabion_bytes_get(exported, 0, &data, &bytes);
  }
  MPI_Bcast(&bytes, sizeof bytes, MPI_BYTE, 0, self->comm);
  void *copy = NULL;
  size_t capacity = 0;
  if (bytes > INT_MAX) {
    fail(outcome, "the set has too many subfiles for io=direct");
  } else if (self->rank != 0) {
    reserve(&copy, &capacity, bytes, outcome);
  }
  if (agree(self, outcome)) {
    MPI_Bcast(self->rank == 0 ? (void *)data : copy, (int)bytes, MPI_BYTE, 0, self->comm);
    if (self->rank != 0) {
      note(outcome, gabion_file_import(own_world(outcome), copy, bytes, &self->file));
    }
  }
  free(copy);
  if (exported != NULL) {
    gabion_bytes_free(exported);
  }
}

static void open_directly(driver_file *self, const char *name, int mode, failure *outcome) {
  gabion_file_options options = options_of(&self->settings);
  options.placement = GABION_PLACE_DIRECT;
  if (mode == GABION_OPEN_OVERWRITE_SET && options.subfile_count == 0) {
    options.subfile_count = count_hosts(self);
  }
  if (self->rank == 0) {
    open_in(self, own_world(outcome), name, mode, options, outcome);
  }
  share_from_head(self, outcome);
}

// Opens the file for several ranks. The settings and the `mode` of rank 0 count.
static void open_together(driver_file *self, const char *name, int mode, failure *outcome) {
  MPI_Bcast(&self->settings, sizeof self->settings, MPI_BYTE, 0, self->comm);
  MPI_Bcast(&mode, 1, MPI_INT, 0, self->comm);
  bool is_direct = goes_direct(self, outcome);
  if (has_failed(outcome)) {
    return;
  }
  if (is_direct) {
    open_directly(self, name, mode, outcome);
  } else {
    open_in_shared_world(self, name, mode, outcome);
  }
}

void attach(driver_file *self, const char *name, unsigned flags, failure *outcome) {
  static int key = MPI_KEYVAL_INVALID;
  if (self->comm != MPI_COMM_NULL) {
    close_hdf5_before_finalize(&key);
  }
  int mode = self->rank == 0 ? open_mode(self, name, flags, outcome) : 0;
  if (!agree(self, outcome)) {
    return;
  }
  if (self->rank_count == 1) {
    open_in(self, own_world(outcome), name, mode, options_of(&self->settings), outcome);
  } else {
    open_together(self, name, mode, outcome);
  }
  uint64_t bytes = 0;
  if (self->file != NULL && self->rank == 0) {
    note(outcome, gabion_file_size(self->file, &bytes));
  }
  if (agree(self, outcome) && self->rank_count > 1) {
    MPI_Bcast(&bytes, 1, MPI_UINT64_T, 0, self->comm);
  }
  self->eof = bytes;
}

static void close_own(driver_file *self, failure *outcome) {
  if (self->file != NULL) {
    bool syncs = self->settings.syncs && self->is_writable;
    note(outcome, gabion_file_close(self->file, syncs ? GABION_CLOSE_SYNC : GABION_CLOSE_KEEP));
    self->file = NULL;
  }
}

void detach(driver_file *self, failure *outcome) {
  // Rank 0 records a set's length, so it closes an exported file last.
  if (self->shared_world != NULL || self->rank != 0) {
    close_own(self, outcome);
  }
  if (self->shared_world != NULL) {
    note(outcome, gabion_world_close(self->shared_world));
  }
  agree(self, outcome);
  close_own(self, outcome);
  agree(self, outcome);
}

void remove_file(const driver_file *self, const char *name, failure *outcome) {
  if (agree(self, outcome) && self->rank == 0) {
    // A plain file in the stub's place takes the set away, and then is easy to remove.
    gabion_file *plain = NULL;
    note(outcome, gabion_file_open(own_world(outcome), name, GABION_OPEN_CREATE, NULL, &plain));
    if (plain != NULL) {
      note(outcome, gabion_file_close(plain, GABION_CLOSE_KEEP));
    }
    if (!has_failed(outcome) && unlink(name) != 0) {
      fail(outcome, "cannot remove \"%s\": %s", name, strerror(errno));
    }
  }
  agree(self, outcome);
}
