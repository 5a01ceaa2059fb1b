// Opens, closes and deletes files. Each has a world of its own.

#include "driver.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// The open files of one rank. HDF5 lets one thread at a time into a driver.
static driver_file *lone_files;

bool is_mpi_running(void) {
  int is_started = 0, has_ended = 0;
  MPI_Initialized(&is_started);
  MPI_Finalized(&has_ended);
  return is_started && !has_ended;
}

static int close_hdf5(MPI_Comm comm, int key, void *value, void *state) {
  H5close();
  return MPI_SUCCESS;
}

// HDF5 closes forgotten files during MPI_Finalize, but only after Gabion has stopped calling MPI.
// Attributes are deleted last to first, so one that is set after the first world goes before both.
static void close_hdf5_before_finalize(void) {
  static int key = MPI_KEYVAL_INVALID;
  if (key == MPI_KEYVAL_INVALID) {
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, close_hdf5, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
  }
}

static void read_settings(hid_t fapl, settings *parsed, failure *outcome) {
  char text[2 * PATH_MAX] = "";
  const char *variable = getenv("HDF5_DRIVER_CONFIG");
  if (H5Pget_driver_config_str(fapl, text, sizeof text) >= (ssize_t)sizeof text) {
    fail(outcome, "the driver's configuration is over %zu bytes long", sizeof text - 1);
  }
  parse_settings(text[0] == '\0' && variable != NULL ? variable : text, parsed, outcome);
}

// Finds out which ranks open `name` together. As in HDF5's own drivers, that is all by default.
static void gather(driver_file *self, const char *name, hid_t fapl, const settings *chosen,
                   failure *outcome) {
  *self = (driver_file){.comm = MPI_COMM_NULL, .info = MPI_INFO_NULL, .rank_count = 1, .stub = -1};
  if (!is_mpi_running()) {
    return;
  }
  if (H5Pget_mpi_params(fapl, &self->comm, &self->info) < 0) {
    fail(outcome, "the access property list has no MPI parameters");
  }
  bool is_guessed = self->comm == MPI_COMM_NULL;
  if (is_guessed && chosen->is_serial) {
    return;
  }
  if (is_guessed) {
    MPI_Comm_dup(MPI_COMM_WORLD, &self->comm);
  }
  if (self->info == MPI_INFO_NULL) {
    MPI_Info_create(&self->info);
  }
  MPI_Comm_rank(self->comm, &self->rank);
  MPI_Comm_size(self->comm, &self->rank_count);
  char first[PATH_MAX] = "";
  snprintf(first, sizeof first, "%s", name);
  MPI_Bcast(first, sizeof first, MPI_CHAR, 0, self->comm);
  if (strncmp(first, name, sizeof first - 1) != 0) {
    fail(outcome, "the ranks open different files together, \"%s\" and \"%s\"%s", first, name,
         is_guessed ? "; for a file on each rank, set HDF5_DRIVER_CONFIG=comm=none" : "");
  }
}

// A concentrator must answer while its rank waits in one of HDF5's MPI calls, which takes a thread.
static bool goes_direct(const driver_file *self, const settings *chosen, failure *outcome) {
  if (self->rank_count == 1) {
    return false;
  }
  int level = 0;
  MPI_Query_thread(&level);
  MPI_Allreduce(MPI_IN_PLACE, &level, 1, MPI_INT, MPI_MIN, self->comm);
  if (chosen->io == IO_CONCENTRATORS && level < MPI_THREAD_MULTIPLE) {
    fail(outcome, "io=concentrators needs MPI_THREAD_MULTIPLE");
  }
  // Within one host it would only add a copy.
  MPI_Comm host;
  int host_rank_count = 0;
  MPI_Comm_split_type(self->comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_size(host, &host_rank_count);
  MPI_Comm_free(&host);
  if (chosen->io == IO_AUTOMATIC) {
    return level < MPI_THREAD_MULTIPLE || host_rank_count == self->rank_count;
  }
  return chosen->io == IO_DIRECT;
}

static void join(driver_file *self, failure *outcome) {
  if (self->rank_count == 1) {
    gabion_world_options alone = {.size = sizeof alone, .is_local = 1};
    note(outcome, gabion_world_create(&alone, &self->world));
  } else {
    note(outcome, gabion_world_adopt(self->comm, NULL, &self->world));
    close_hdf5_before_finalize();
  }
}

// Puts an empty set or plain file in the place of whatever has `name`.
static void replace(driver_file *self, const char *name, int mode,
                    const gabion_file_options *options, failure *outcome) {
  gabion_file *file = NULL;
  note(outcome, gabion_file_open(self->world, name, mode, options, &file));
  if (file != NULL) {
    note(outcome, gabion_file_close(file, self->syncs ? GABION_CLOSE_SYNC : GABION_CLOSE_KEEP));
  }
}

static void attach(driver_file *self, const char *name, unsigned flags,
                   const gabion_file_options *options, failure *outcome) {
  int exists = self->rank == 0 && access(name, F_OK) == 0;
  if (self->rank_count > 1) {
    MPI_Bcast(&exists, 1, MPI_INT, 0, self->comm);
  }
  if (exists && (flags & H5F_ACC_EXCL)) {
    fail(outcome, "cannot create \"%s\": %s", name, strerror(EEXIST));
  } else if ((flags & H5F_ACC_TRUNC) || (!exists && (flags & H5F_ACC_CREAT))) {
    // What HDF5 has flushed must outlive a crash, so the set gets its name now and changes in
    // place.
    replace(self, name, GABION_OPEN_CREATE_SET, options, outcome);
  }
  if (!agree(self, outcome)) {
    return;
  }
  int mode = (flags & H5F_ACC_RDWR) ? GABION_OPEN_UPDATE : GABION_OPEN_READ;
  uint64_t bytes = 0;
  note(outcome, gabion_file_open(self->world, name, mode, options, &self->file));
  if (self->file != NULL && self->rank == 0) {
    note(outcome, gabion_file_size(self->file, &bytes));
  }
  if (agree(self, outcome) && self->rank_count > 1) {
    MPI_Bcast(&bytes, 1, MPI_UINT64_T, 0, self->comm);
  }
  self->eof = bytes;
}

// Notes which file `name` is now, and says whether this process has it open already.
static bool identify(driver_file *self, const char *name) {
  struct stat found;
  if (self->stub >= 0) {
    close(self->stub);
  }
  self->stub = self->rank_count == 1 ? open(name, O_PATH | O_CLOEXEC) : -1;
  if (self->stub < 0 || fstat(self->stub, &found) != 0) {
    return false;
  }
  self->device = found.st_dev;
  self->inode = found.st_ino;
  const driver_file *other = lone_files;
  while (other != NULL && driver_compare(&self->base, &other->base) != 0) {
    other = other->next;
  }
  return other != NULL;
}

static void release(driver_file *self, failure *outcome) {
  driver_file **place = &lone_files;
  while (*place != NULL && *place != self) {
    place = &(*place)->next;
  }
  if (*place != NULL) {
    *place = self->next;
  }
  if (self->file != NULL) {
    int mode = self->syncs ? GABION_CLOSE_SYNC : GABION_CLOSE_KEEP;
    note(outcome, gabion_file_close(self->file, mode));
  }
  if (self->world != NULL) {
    note(outcome, gabion_world_close(self->world));
  }
  if (self->comm != MPI_COMM_NULL) {
    MPI_Comm_free(&self->comm);
  }
  if (self->info != MPI_INFO_NULL) {
    MPI_Info_free(&self->info);
  }
  if (self->stub >= 0) {
    close(self->stub);
  }
}

H5FD_t *driver_open(const char *name, unsigned flags, hid_t fapl, haddr_t maxaddr) {
  failure outcome = {""};
  settings chosen;
  driver_file opened;
  driver_file *self = malloc(sizeof *self);
  if (self == NULL) {
    fail(&outcome, "no memory to open \"%s\"", name);
  }
  read_settings(fapl, &chosen, &outcome);
  gather(&opened, name, fapl, &chosen, &outcome);
  opened.syncs = chosen.syncs && (flags & H5F_ACC_RDWR);
  gabion_file_options options = {
      .size = sizeof options,
      .stripe_bytes = chosen.stripe_bytes,
      .subfile_count = chosen.subfile_count,
      .placement = goes_direct(&opened, &chosen, &outcome) ? GABION_PLACE_DIRECT : 0,
      .offload = chosen.offload[0] == '\0' ? NULL : chosen.offload,
  };
  if (agree(&opened, &outcome) && !identify(&opened, name)) {
    join(&opened, &outcome);
    if (agree(&opened, &outcome)) {
      attach(&opened, name, flags, &options, &outcome);
      identify(&opened, name);
    }
  }
  if (self == NULL || has_failed(&outcome)) {
    release(&opened, &outcome);
    free(self);
    report(&outcome, H5E_CANTOPENFILE);
    return NULL;
  }
  *self = opened;
  if (self->stub >= 0 && self->file != NULL) {
    self->next = lone_files;
    lone_files = self;
  }
  return &self->base;
}

herr_t driver_close(H5FD_t *file) {
  driver_file *self = (driver_file *)file;
  failure outcome = self->deferred;
  agree(self, &outcome);
  release(self, &outcome);
  free(self);
  return report(&outcome, H5E_CANTCLOSEFILE);
}

// As with HDF5's MPI-IO driver, a file that several ranks have opened equals no other.
int driver_compare(const H5FD_t *first, const H5FD_t *second) {
  const driver_file *a = (const driver_file *)first, *b = (const driver_file *)second;
  if (a->stub < 0 || b->stub < 0) {
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
  }
  if (a->device != b->device) {
    return a->device > b->device ? 1 : -1;
  }
  return (a->inode > b->inode) - (a->inode < b->inode);
}

herr_t driver_delete(const char *name, hid_t fapl) {
  failure outcome = {""};
  settings chosen;
  driver_file all, head = {.rank_count = 1};
  read_settings(fapl, &chosen, &outcome);
  gather(&all, name, fapl, &chosen, &outcome);
  if (agree(&all, &outcome) && all.rank == 0) {
    // A plain file in the stub's place takes the set away, and then is easy to remove.
    join(&head, &outcome);
    replace(&head, name, GABION_OPEN_CREATE, NULL, &outcome);
    note(&outcome, gabion_world_close(head.world));
    if (!has_failed(&outcome) && unlink(name) != 0) {
      fail(&outcome, "cannot remove \"%s\": %s", name, strerror(errno));
    }
  }
  agree(&all, &outcome);
  release(&all, &outcome);
  return report(&outcome, H5E_CANTDELETEFILE);
}
