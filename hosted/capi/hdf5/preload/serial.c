// The driver for serial files under the preload. It passes every call on: to Gabion's driver if the
// file is a set, and else to HDF5's default driver. An ordinary file so keeps its locks, its handle
// and SWMR, and a virtual dataset or an external link in it can still lead to a set.

#include "preload.h"

#include <gabion.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// The HDF Group keeps the numbers from 256 to 511 for drivers that it has not registered.
enum { DRIVER_NUMBER = 473 };

static hid_t driver_id = H5I_INVALID_HID;
static unsigned long default_features;

typedef struct {
  H5FD_t base;
  H5FD_t *inner;
} serial_file;

static H5FD_t *inner_of(const H5FD_t *file) { return ((const serial_file *)file)->inner; }

// Whether `name` is worth a search for its config, which lists folders. A stub of Gabion's never
// starts as HDF5 does, and one of HDF5's Subfiling driver needs a config with its inode.
static bool may_be_stub(const char *name) {
  static const char SIGNATURE[] = "\211HDF\r\n\032\n";
  struct stat found;
  if (stat(name, &found) != 0 || !S_ISREG(found.st_mode)) {
    return false;
  }
  char start[sizeof SIGNATURE] = "", config[PATH_MAX];
  FILE *file = fopen(name, "rbe");
  if (file != NULL) {
    start[fread(start, 1, sizeof start - 1, file)] = '\0';
    fclose(file);
  }
  snprintf(config, sizeof config, "%s.subfile_%llu.config", name, (unsigned long long)found.st_ino);
  return strcmp(start, SIGNATURE) != 0 || access(config, F_OK) == 0 ||
         getenv("H5FD_SUBFILING_SUBFILE_PREFIX") != NULL ||
         getenv("H5FD_SUBFILING_CONFIG_FILE_PREFIX") != NULL;
}

// A stub that is in doubt counts as a set, so that Gabion's driver says what is wrong.
static bool is_set(const char *name) {
  if (!may_be_stub(name)) {
    return false;
  }
  gabion_bytes *subfiles = NULL;
  if (gabion_list_subfiles(name, NULL, &subfiles) != GABION_OK) {
    return true;
  }
  size_t count = 0;
  gabion_bytes_count(subfiles, &count);
  gabion_bytes_free(subfiles);
  return count > 0;
}

// A copy of `fapl` with Gabion's driver or the default one, or a negative id.
static hid_t inner_list(hid_t fapl, bool is_for_set) {
  hid_t copy = H5Pcopy(fapl);
  if ((is_for_set ? H5Pset_fapl_gabion_serial(copy, NULL) : H5Pset_fapl_sec2(copy)) < 0) {
    close_keeping_errors(copy);
    return H5I_INVALID_HID;
  }
  return copy;
}

static herr_t delete_file(const char *name, hid_t fapl) {
  hid_t list = inner_list(fapl, is_set(name));
  herr_t status = -1;
  if (list >= 0) {
    H5E_BEGIN_TRY { status = H5FDdelete(name, list); }
    H5E_END_TRY
    close_keeping_errors(list);
  }
  return status;
}

static H5FD_t *open_file(const char *name, unsigned flags, hid_t fapl, haddr_t maxaddr) {
  bool is_for_set = is_set(name);
  if (is_for_set && (flags & H5F_ACC_TRUNC)) {
    // A file that a rank creates for itself is an ordinary one, and takes the set's place.
    if (delete_file(name, fapl) < 0) {
      return NULL;
    }
    is_for_set = false;
  }
  hid_t list = inner_list(fapl, is_for_set);
  serial_file *self = calloc(1, sizeof *self);
  if (list >= 0 && self != NULL) {
    H5E_BEGIN_TRY { self->inner = H5FDopen(name, flags, list, maxaddr); }
    H5E_END_TRY
  }
  if (list >= 0) {
    close_keeping_errors(list);
  }
  if (self == NULL || self->inner == NULL) {
    free(self);
    return NULL;
  }
  return &self->base;
}

// HDF5 also closes a file that it has failed to open, and the errors of that must stay.
static herr_t close_file(H5FD_t *file) {
  hid_t earlier = H5Eget_num(H5E_DEFAULT) > 0 ? H5Eget_current_stack() : H5I_INVALID_HID;
  herr_t status = -1;
  H5E_BEGIN_TRY { status = H5FDclose(inner_of(file)); }
  H5E_END_TRY
  if (earlier >= 0) {
    H5Eset_current_stack(earlier);
  }
  free(file);
  return status;
}

static int compare(const H5FD_t *first, const H5FD_t *second) {
  const H5FD_t *a = inner_of(first), *b = inner_of(second);
  return a->cls->value == b->cls->value ? a->cls->cmp(a, b) : a->cls->value - b->cls->value;
}

static herr_t query(const H5FD_t *file, unsigned long *flags) {
  *flags = file == NULL ? default_features : inner_of(file)->feature_flags;
  return 0;
}

static haddr_t get_eoa(const H5FD_t *file, H5FD_mem_t type) {
  return inner_of(file)->cls->get_eoa(inner_of(file), type);
}

static herr_t set_eoa(H5FD_t *file, H5FD_mem_t type, haddr_t address) {
  return inner_of(file)->cls->set_eoa(inner_of(file), type, address);
}

static haddr_t get_eof(const H5FD_t *file, H5FD_mem_t type) {
  return inner_of(file)->cls->get_eof(inner_of(file), type);
}

static herr_t get_handle(H5FD_t *file, hid_t fapl, void **handle) {
  return inner_of(file)->cls->get_handle(inner_of(file), fapl, handle);
}

static herr_t read_bytes(H5FD_t *file, H5FD_mem_t type, hid_t dxpl, haddr_t address, size_t size,
                         void *buffer) {
  return inner_of(file)->cls->read(inner_of(file), type, dxpl, address, size, buffer);
}

static herr_t write_bytes(H5FD_t *file, H5FD_mem_t type, hid_t dxpl, haddr_t address, size_t size,
                          const void *buffer) {
  return inner_of(file)->cls->write(inner_of(file), type, dxpl, address, size, buffer);
}

static herr_t flush(H5FD_t *file, hid_t dxpl, bool is_closing) {
  H5FD_t *inner = inner_of(file);
  return inner->cls->flush == NULL ? 0 : inner->cls->flush(inner, dxpl, is_closing);
}

static herr_t set_length(H5FD_t *file, hid_t dxpl, bool is_closing) {
  return inner_of(file)->cls->truncate(inner_of(file), dxpl, is_closing);
}

static herr_t lock(H5FD_t *file, bool is_write) {
  H5FD_t *inner = inner_of(file);
  return inner->cls->lock == NULL ? 0 : inner->cls->lock(inner, is_write);
}

static herr_t unlock(H5FD_t *file) {
  H5FD_t *inner = inner_of(file);
  return inner->cls->unlock == NULL ? 0 : inner->cls->unlock(inner);
}

static herr_t forget_driver(void) {
  driver_id = H5I_INVALID_HID;
  return 0;
}

static const H5FD_class_t DRIVER = {
    .version = H5FD_CLASS_VERSION,
    .value = DRIVER_NUMBER,
    .name = "gabion_serial",
    .maxaddr = INT64_MAX,
    .fc_degree = H5F_CLOSE_WEAK,
    .terminate = forget_driver,
    .open = open_file,
    .close = close_file,
    .cmp = compare,
    .query = query,
    .get_eoa = get_eoa,
    .set_eoa = set_eoa,
    .get_eof = get_eof,
    .get_handle = get_handle,
    .read = read_bytes,
    .write = write_bytes,
    .flush = flush,
    .truncate = set_length,
    .lock = lock,
    .unlock = unlock,
    .del = delete_file,
    .fl_map = H5FD_FLMAP_DICHOTOMY,
};

hid_t serial_driver(void) {
  if (driver_id < 0) {
    H5FDdriver_query(H5FD_SEC2, &default_features);
    driver_id = H5FDregister(&DRIVER);
  }
  return driver_id;
}

bool is_serial_driver(hid_t driver) { return driver >= 0 && driver == driver_id; }
