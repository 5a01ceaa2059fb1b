// What the driver exports for the preload library alone.

#ifndef GABION_STAND_IN_H
#define GABION_STAND_IN_H

#include <hdf5.h>
#include <stdbool.h>

// Does for Gabion's driver what H5Pset_fapl_mpio does for MPI-IO.
herr_t gabion_hdf5_stand_in(hid_t fapl, MPI_Comm comm, MPI_Info info);

// Gives `fapl` the same driver, and leaves its communicator as it is.
herr_t gabion_hdf5_set_stand_in_driver(hid_t fapl);

// Whether `driver` is the one that those two set.
bool gabion_hdf5_is_stand_in(hid_t driver);

// Whether `file` is open through Gabion's driver.
bool gabion_hdf5_has_file(hid_t file);

#endif
