// Puts Gabion's driver in the place of MPI-IO. A program that asks for MPI-IO overrides
// HDF5_DRIVER, so that variable cannot do this.

#include "preload.h"

herr_t H5Pset_fapl_mpio(hid_t fapl, MPI_Comm comm, MPI_Info info) {
  return gabion_hdf5_stand_in(fapl, comm, info);
}

herr_t H5Pset_driver(hid_t fapl, hid_t driver, const void *info) {
  if (driver == H5FD_MPIO) {
    return gabion_hdf5_set_stand_in_driver(fapl);
  }
  return ORIGINAL(H5Pset_driver)(fapl, driver, info);
}

// Programs and libraries ask this to tell a parallel file from a serial one.
hid_t H5Pget_driver(hid_t fapl) {
  hid_t driver = ORIGINAL(H5Pget_driver)(fapl);
  if (gabion_hdf5_is_stand_in(driver)) {
    return H5FD_MPIO;
  }
  return is_serial_driver(driver) ? H5FD_SEC2 : driver;
}

herr_t H5Pget_fapl_mpio(hid_t fapl, MPI_Comm *comm, MPI_Info *info) {
  hid_t driver = H5I_INVALID_HID;
  H5E_BEGIN_TRY { driver = ORIGINAL(H5Pget_driver)(fapl); }
  H5E_END_TRY
  if (!gabion_hdf5_is_stand_in(driver)) {
    return ORIGINAL(H5Pget_fapl_mpio)(fapl, comm, info);
  }
  MPI_Comm own_comm = MPI_COMM_NULL;
  MPI_Info own_info = MPI_INFO_NULL;
  herr_t status = H5Pget_mpi_params(fapl, &own_comm, &own_info);
  if (comm != NULL) {
    *comm = own_comm;
  } else if (own_comm != MPI_COMM_NULL) {
    MPI_Comm_free(&own_comm);
  }
  if (info != NULL) {
    *info = own_info;
  } else if (own_info != MPI_INFO_NULL) {
    MPI_Info_free(&own_info);
  }
  return status;
}

herr_t H5Fset_mpi_atomicity(hid_t file, hbool_t is_atomic) {
  if (gabion_hdf5_has_file(file)) {
    return H5FDgabion_set_atomicity(file, is_atomic);
  }
  return ORIGINAL(H5Fset_mpi_atomicity)(file, is_atomic);
}

herr_t H5Fget_mpi_atomicity(hid_t file, hbool_t *is_atomic) {
  if (gabion_hdf5_has_file(file)) {
    return H5FDgabion_get_atomicity(file, is_atomic);
  }
  return ORIGINAL(H5Fget_mpi_atomicity)(file, is_atomic);
}
