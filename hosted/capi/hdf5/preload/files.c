// Gives the files that a program opens with HDF5's default driver one that knows sets too.

#include "preload.h"

void close_keeping_errors(hid_t list) {
  hid_t errors = H5Eget_current_stack();
  H5Pclose(list);
  H5Eset_current_stack(errors);
}

// A copy of `fapl` with the serial driver, if it has HDF5's default one. Otherwise `fapl` itself.
static hid_t replace_default_driver(hid_t fapl) {
  hid_t original = fapl == H5P_DEFAULT ? H5P_FILE_ACCESS_DEFAULT : fapl, driver = H5I_INVALID_HID;
  H5E_BEGIN_TRY { driver = ORIGINAL(H5Pget_driver)(original); }
  H5E_END_TRY
  if (driver != H5FD_SEC2) {
    return fapl;
  }
  hid_t copy = H5Pcopy(original);
  ORIGINAL(H5Pset_driver)(copy, serial_driver(), NULL);
  return copy;
}

static void close_if_copied(hid_t used, hid_t given) {
  if (used != given) {
    close_keeping_errors(used);
  }
}

hid_t H5Fopen(const char *name, unsigned flags, hid_t fapl) {
  hid_t used = replace_default_driver(fapl);
  hid_t file = ORIGINAL(H5Fopen)(name, flags, used);
  close_if_copied(used, fapl);
  return file;
}

hid_t H5Fcreate(const char *name, unsigned flags, hid_t fcpl, hid_t fapl) {
  hid_t used = replace_default_driver(fapl);
  hid_t file = ORIGINAL(H5Fcreate)(name, flags, fcpl, used);
  close_if_copied(used, fapl);
  return file;
}

htri_t H5Fis_accessible(const char *name, hid_t fapl) {
  hid_t used = replace_default_driver(fapl);
  htri_t is_accessible = ORIGINAL(H5Fis_accessible)(name, used);
  close_if_copied(used, fapl);
  return is_accessible;
}

htri_t H5Fis_hdf5(const char *name) { return H5Fis_accessible(name, H5P_DEFAULT); }

herr_t H5Fdelete(const char *name, hid_t fapl) {
  hid_t used = replace_default_driver(fapl);
  herr_t status = ORIGINAL(H5Fdelete)(name, used);
  close_if_copied(used, fapl);
  return status;
}
