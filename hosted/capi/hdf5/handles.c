// What a program can learn of where an open file lies: its subfiles, or a handle on a plain file.

#include "H5FDgabion.h"
#include "driver.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

// Returns the list, which the caller frees, or null after a failure.
static gabion_bytes *list_subfiles(const driver_file *self, size_t *count, failure *outcome) {
  gabion_bytes *list = NULL;
  if (self->path == NULL) {
    fail(outcome, "this rank cannot see the file");
  } else {
    note(outcome, gabion_list_subfiles(self->path, NULL, &list));
  }
  if (list != NULL) {
    gabion_bytes_count(list, count);
  }
  return list;
}

// Copies `list` into one allocation, which has the pointers first and then the texts.
static char **copy_paths(const gabion_bytes *list, size_t count, failure *outcome) {
  const void *text;
  size_t length, total_bytes = (count + 1) * sizeof(char *);
  for (size_t i = 0; i < count; i++) {
    gabion_bytes_get(list, i, &text, &length);
    total_bytes += length + 1;
  }
  char **paths = H5allocate_memory(total_bytes, true);
  if (paths == NULL) {
    fail(outcome, "no memory for the paths of %zu subfiles", count);
    return NULL;
  }
  char *next = (char *)(paths + count + 1);
  for (size_t i = 0; i < count; i++) {
    gabion_bytes_get(list, i, &text, &length);
    paths[i] = memcpy(next, text, length);
    next += length + 1;
  }
  return paths;
}

herr_t H5FDgabion_get_subfiles(hid_t file, char ***paths, size_t *count) {
  failure outcome = {""};
  if (paths == NULL || count == NULL) {
    fail(&outcome, "`paths` or `count` is null");
    return report(&outcome, H5E_BADVALUE);
  }
  *paths = NULL;
  *count = 0;
  const driver_file *self = find_file(file, &outcome);
  gabion_bytes *list = self == NULL ? NULL : list_subfiles(self, count, &outcome);
  if (list != NULL) {
    *paths = copy_paths(list, *count, &outcome);
    gabion_bytes_free(list);
  }
  return report(&outcome, H5E_CANTGET);
}

static void require_plain(const driver_file *self, failure *outcome) {
  size_t subfile_count = 0;
  gabion_bytes *list = list_subfiles(self, &subfile_count, outcome);
  if (list != NULL) {
    gabion_bytes_free(list);
  }
  if (subfile_count > 0) {
    fail(outcome, "\"%s\" is a set, and so has no one handle; layout=plain gives a file one",
         self->path);
  }
}

// A single rank may ask for the handle, so it is opened for that rank alone.
static void open_mpi_handle(driver_file *self, failure *outcome) {
  int mode = self->is_writable ? MPI_MODE_RDWR : MPI_MODE_RDONLY;
  if (MPI_File_open(MPI_COMM_SELF, self->path, mode, self->info, &self->mpi_handle) !=
      MPI_SUCCESS) {
    self->mpi_handle = MPI_FILE_NULL;
    fail(outcome, "MPI cannot open \"%s\"", self->path);
  }
}

static void open_posix_handle(driver_file *self, failure *outcome) {
  self->posix_handle = open(self->path, (self->is_writable ? O_RDWR : O_RDONLY) | O_CLOEXEC);
  if (self->posix_handle < 0) {
    fail(outcome, "cannot open \"%s\": %s", self->path, strerror(errno));
  }
}

// Gives an MPI_File as MPI-IO does, or for a serial file a descriptor as HDF5's default driver
// does.
herr_t driver_get_handle(H5FD_t *file, hid_t fapl, void **handle) {
  driver_file *self = (driver_file *)file;
  bool is_serial = self->comm == MPI_COMM_NULL;
  failure outcome = {""};
  if (self->mpi_handle == MPI_FILE_NULL && self->posix_handle < 0) {
    require_plain(self, &outcome);
    if (!has_failed(&outcome)) {
      (is_serial ? open_posix_handle : open_mpi_handle)(self, &outcome);
    }
  }
  if (!has_failed(&outcome)) {
    *handle = is_serial ? (void *)&self->posix_handle : (void *)&self->mpi_handle;
  }
  return report(&outcome, H5E_CANTGET);
}

void close_handles(driver_file *self) {
  if (self->mpi_handle != MPI_FILE_NULL) {
    MPI_File_close(&self->mpi_handle);
  }
  if (self->posix_handle >= 0) {
    close(self->posix_handle);
  }
}
