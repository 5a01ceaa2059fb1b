// Every rank makes independent H5Dwrite calls on its own slots of one dataset, through the driver
// that HDF5_DRIVER names. Prints the seconds from H5Fcreate to the end of H5Fclose, and then checks
// the file. Usage: bench_hdf5 FILE WRITES BYTES

#include <hdf5.h>

#include "check.h"
#include <string.h>

static void select_slot(hid_t space, hsize_t slot, hsize_t bytes) {
  CHECK(H5Sselect_hyperslab(space, H5S_SELECT_SET, &(hsize_t){slot * bytes}, NULL, &bytes, NULL) >=
        0);
}

int main(int argc, char **argv) {
  CHECK(argc == 4);
  int rank, rank_count;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &(int){0});
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
  hsize_t count = strtoul(argv[2], NULL, 10), bytes = strtoul(argv[3], NULL, 10);
  hsize_t first = rank * count, total = rank_count * count * bytes;
  unsigned char *data = malloc(bytes);
  CHECK(data != NULL && bytes > sizeof(hsize_t));
  memset(data, 7, bytes);
  hid_t fapl = H5Pcreate(H5P_FILE_ACCESS), space = H5Screate_simple(1, &total, NULL);
  hid_t memory = H5Screate_simple(1, &bytes, NULL);
  CHECK(H5Pset_mpi_params(fapl, MPI_COMM_WORLD, MPI_INFO_NULL) >= 0);

  MPI_Barrier(MPI_COMM_WORLD);
  double start = MPI_Wtime();
  hid_t file = H5Fcreate(argv[1], H5F_ACC_TRUNC, H5P_DEFAULT, fapl);
  hid_t dataset =
      H5Dcreate2(file, "data", H5T_NATIVE_UCHAR, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
  for (hsize_t slot = first; slot < first + count; slot++) {
    memcpy(data, &slot, sizeof slot);
    select_slot(space, slot, bytes);
    CHECK(H5Dwrite(dataset, H5T_NATIVE_UCHAR, memory, space, H5P_DEFAULT, data) >= 0);
  }
  CHECK(H5Dclose(dataset) >= 0 && H5Fclose(file) >= 0);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) {
    printf("%.9f\n", MPI_Wtime() - start);
  }

  file = H5Fopen(argv[1], H5F_ACC_RDONLY, fapl);
  dataset = H5Dopen2(file, "data", H5P_DEFAULT);
  for (hsize_t slot = first; slot < first + count; slot += count / 8 + 1) {
    memset(data, 0, bytes);
    select_slot(space, slot, bytes);
    CHECK(H5Dread(dataset, H5T_NATIVE_UCHAR, memory, space, H5P_DEFAULT, data) >= 0);
    CHECK(memcmp(data, &slot, sizeof slot) == 0 && data[bytes - 1] == 7);
  }
  free(data);
  CHECK(H5Dclose(dataset) >= 0 && H5Fclose(file) >= 0);
  return MPI_Finalize();
}
