// Collective writes and reads of random selections, against an array in memory. Each rank writes
// values that only it has, and what nobody writes must stay. Usage: selections FIRST_SEED END_SEED

#include <H5FDgabion.h>

#include "check.h"
#include <stdbool.h>

// The dataset spans several of the driver's windows, and starts within one.
enum { ROWS = 700, COLUMNS = 2000, VALUE_COUNT = ROWS * COLUMNS, MAX_POINT_COUNT = 3000 };

static int rank, rank_count;
static uint32_t model[VALUE_COUNT], values[VALUE_COUNT], expected[VALUE_COUNT];

// SplitMix64.
static hsize_t below(uint64_t *state, hsize_t bound) {
  uint64_t bits = *state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return (bits ^ bits >> 31) % bound;
}

// Points in no order, some of them twice, in rows that only `owner` has.
static void select_points(hid_t space, uint64_t *state, int owner) {
  static hsize_t points[MAX_POINT_COUNT][2];
  hsize_t count = 1 + below(state, MAX_POINT_COUNT), width = 1 + below(state, COLUMNS);
  for (hsize_t i = 0; i < count; i++) {
    points[i][0] = below(state, ROWS / rank_count) * rank_count + owner;
    points[i][1] = below(state, width);
  }
  MUST(H5Sselect_elements(space, H5S_SELECT_SET, count, &points[0][0]));
}

// The selection of `owner`. Along one axis the ranks take turns, with or without gaps.
static hid_t selection_of(uint64_t seed, int owner) {
  hsize_t shape[] = {ROWS, COLUMNS}, start[2], stride[2], count[2], block[2];
  hid_t space = MUST(H5Screate_simple(2, shape, NULL));
  uint64_t state = seed, own_state = seed * 31 + owner;
  if (below(&state, 5) == 0) {
    select_points(space, &own_state, owner);
    return space;
  }
  hsize_t shared_axis = below(&state, 2);
  for (hsize_t axis = 0; axis < 2; axis++) {
    hsize_t turn_count = axis == shared_axis ? rank_count : 1;
    block[axis] = 1 + below(&state, below(&state, 2) ? 8 : shape[axis] / 8);
    stride[axis] = block[axis] * turn_count + below(&state, 2) * below(&state, shape[axis] / 8);
    start[axis] = below(&state, 2) * below(&state, shape[axis] / 8);
    count[axis] = (shape[axis] - start[axis]) / stride[axis];
    start[axis] += axis == shared_axis ? owner * block[axis] : 0;
  }
  bool is_idle = below(&own_state, 6) == 0;
  MUST(is_idle ? H5Sselect_none(space)
               : H5Sselect_hyperslab(space, H5S_SELECT_SET, start, stride, count, block));
  return space;
}

static herr_t give_values(const void **source, size_t *bytes, void *space) {
  *source = expected;
  *bytes = H5Sget_select_npoints(*(hid_t *)space) * sizeof(uint32_t);
  return 0;
}

static void write_collectively(hid_t dataset, hid_t dxpl, uint64_t seed) {
  for (uint32_t i = 0; i < VALUE_COUNT; i++) {
    values[i] = i * 2654435761U + (uint32_t)seed;
  }
  hid_t space = selection_of(seed, rank);
  MUST(H5Dwrite(dataset, H5T_NATIVE_UINT32, space, space, dxpl, values));
  MUST(H5Sclose(space));
  for (int owner = 0; owner < rank_count; owner++) {
    space = selection_of(seed, owner);
    if (H5Sget_select_npoints(space) > 0) {
      MUST(H5Dgather(space, values, H5T_NATIVE_UINT32, sizeof expected, expected, NULL, NULL));
      MUST(H5Dscatter(give_values, &space, H5T_NATIVE_UINT32, space, model));
    }
    MUST(H5Sclose(space));
  }
}

// Pairs of ranks read the same selection, into packed memory.
static void read_collectively(hid_t dataset, hid_t dxpl, uint64_t seed) {
  hid_t space = selection_of(seed, rank / 2);
  hsize_t count = H5Sget_select_npoints(space);
  hid_t memory = MUST(H5Screate_simple(1, &count, NULL));
  MUST(H5Dread(dataset, H5T_NATIVE_UINT32, memory, space, dxpl, values));
  MUST(H5Dgather(space, model, H5T_NATIVE_UINT32, sizeof expected, expected, NULL, NULL));
  CHECK(memcmp(values, expected, count * sizeof(uint32_t)) == 0);
  MUST(H5Sclose(memory));
  MUST(H5Sclose(space));
}

static void run_seeds(const char *config, bool is_chunked, uint64_t first_seed, uint64_t end_seed) {
  hid_t fapl = MUST(H5Pcreate(H5P_FILE_ACCESS)), dxpl = MUST(H5Pcreate(H5P_DATASET_XFER));
  hid_t fcpl = MUST(H5Pcreate(H5P_FILE_CREATE)), dcpl = MUST(H5Pcreate(H5P_DATASET_CREATE));
  MUST(H5Pset_fapl_gabion(fapl, MPI_COMM_WORLD, config));
  MUST(H5Pset_dxpl_mpio(dxpl, H5FD_MPIO_COLLECTIVE));
  MUST(H5Pset_userblock(fcpl, 1 << 20));
  CHECK(!is_chunked || H5Pset_chunk(dcpl, 2, (hsize_t[]){300, 700}) >= 0);
  hid_t file = MUST(H5Fcreate("random.h5", H5F_ACC_TRUNC, fcpl, fapl));
  hid_t space = MUST(H5Screate_simple(2, (hsize_t[]){ROWS, COLUMNS}, NULL));
  hid_t dataset =
      MUST(H5Dcreate2(file, "data", H5T_NATIVE_UINT32, space, H5P_DEFAULT, dcpl, H5P_DEFAULT));
  memset(model, 0, sizeof model);
  for (uint64_t seed = first_seed; seed < end_seed; seed++) {
    fprintf(stderr, "seed %llu\n", (unsigned long long)seed);
    write_collectively(dataset, dxpl, seed);
    read_collectively(dataset, dxpl, seed + 1);
    MUST(H5Dread(dataset, H5T_NATIVE_UINT32, H5S_ALL, H5S_ALL, H5P_DEFAULT, values));
    CHECK(memcmp(values, model, sizeof model) == 0);
  }
  // Outside the preload HDF5 asks MPI itself about atomicity, and that must fail cleanly.
  H5E_BEGIN_TRY {
    CHECK(H5Fget_mpi_atomicity(file, &(hbool_t){false}) < 0 &&
          H5Fset_mpi_atomicity(file, true) < 0);
  }
  H5E_END_TRY
  MUST(H5Dclose(dataset));
  MUST(H5Fclose(file));
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &(int){0});
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
  uint64_t first = strtoull(argv[1], NULL, 10), end = strtoull(argv[2], NULL, 10);
  uint64_t third = (end - first) / 3;
  run_seeds("layout=plain", false, first, first + third);
  run_seeds("subfiles=3 stripe_bytes=100000", true, first + third, end - third);
  run_seeds("subfiles=2 stripe_bytes=1000000 io=concentrators", false, end - third, end);
  return MPI_Finalize();
}
