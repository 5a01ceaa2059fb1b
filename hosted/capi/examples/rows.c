// An ordinary parallel HDF5 program, which knows nothing of Gabion. Each rank writes one row of a
// dataset through MPI-IO. `docs/how-to/hdf5.md` runs it on Gabion's driver.

#include <hdf5.h>
#include <mpi.h>

enum { COLUMN_COUNT = 1000 };

// HDF5 has already printed the cause of a negative result.
static hid_t checked(hid_t result) {
  if (result < 0) {
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  return result;
}

static void write_row(hid_t file, int rank, int rank_count) {
  hsize_t shape[2] = {(hsize_t)rank_count, COLUMN_COUNT};
  hid_t file_space = checked(H5Screate_simple(2, shape, NULL));
  hid_t dataset = checked(
      H5Dcreate2(file, "rows", H5T_NATIVE_INT, file_space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));

  int row[COLUMN_COUNT];
  for (int column = 0; column < COLUMN_COUNT; column++) {
    row[column] = rank * COLUMN_COUNT + column;
  }
  hsize_t row_start[2] = {(hsize_t)rank, 0};
  hsize_t row_shape[2] = {1, COLUMN_COUNT};
  hid_t row_space = checked(H5Screate_simple(2, row_shape, NULL));
  checked(H5Sselect_hyperslab(file_space, H5S_SELECT_SET, row_start, NULL, row_shape, NULL));
  checked(H5Dwrite(dataset, H5T_NATIVE_INT, row_space, file_space, H5P_DEFAULT, row));

  checked(H5Sclose(row_space));
  checked(H5Sclose(file_space));
  checked(H5Dclose(dataset));
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  int rank;
  int rank_count;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rank_count);

  hid_t access = checked(H5Pcreate(H5P_FILE_ACCESS));
  checked(H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL));
  hid_t file = checked(H5Fcreate("rows.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access));
  write_row(file, rank, rank_count);
  checked(H5Fclose(file));
  checked(H5Pclose(access));

  MPI_Finalize();
  return 0;
}
