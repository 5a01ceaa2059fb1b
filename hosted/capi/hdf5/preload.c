// For LD_PRELOAD. A program that asks for MPI-IO overrides HDF5_DRIVER, so this answers in HDF5's
// place.

#include "H5FDgabion.h"

herr_t H5Pset_fapl_mpio(hid_t fapl, MPI_Comm comm, MPI_Info info) {
  return H5Pset_fapl_gabion(fapl, comm, NULL);
}
