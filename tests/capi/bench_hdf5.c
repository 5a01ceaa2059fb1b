// Times one kind of HDF5 output, from H5Fcreate to the end of H5Fclose, and then checks the file.
// It asks for MPI-IO, unless HDF5_DRIVER names another driver. Usage: bench_hdf5 FILE WORK
//
//   small        Each rank makes 4,096 independent writes of 4 KiB.
//   large        Each rank makes 8 independent writes of 16 MiB.
//   hyperslab    The ranks write a cube of 256^3 words collectively, cut first along its last axis.
//   interleaved  The ranks write 32 MiB collectively, in turns of 32 bytes.
//   empty        The ranks create and close the file 100 times.
//
// It prints the seconds, and the processor seconds and write calls of all ranks.

#include <hdf5.h>

#include "check.h"
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

enum { MAX_AXES = 3, EMPTY_FILE_COUNT = 100 };

// A dataset of 64-bit words, and this rank's writes to it.
typedef struct {
  int axis_count;
  hsize_t shape[MAX_AXES];
  // The first write, as a hyperslab. Each later one starts where the one before has ended.
  hsize_t start[MAX_AXES], stride[MAX_AXES], count[MAX_AXES], block[MAX_AXES];
  hsize_t write_count;
  hsize_t write_word_count;
  bool is_collective;
} work;

static int rank, rank_count;

static work slots(hsize_t write_count, hsize_t write_bytes) {
  hsize_t words = write_bytes / sizeof(uint64_t);
  return (work){.axis_count = 1,
                .shape = {rank_count * write_count * words},
                .start = {rank * write_count * words},
                .stride = {1},
                .count = {1},
                .block = {words},
                .write_count = write_count,
                .write_word_count = words};
}

static work hyperslab(void) {
  enum { SIDE = 256 };
  work made = {.axis_count = 3, .write_count = 1, .write_word_count = 1, .is_collective = true};
  int divisions[MAX_AXES] = {0};
  MPI_Dims_create(rank_count, MAX_AXES, divisions);
  int rest = rank;
  for (int axis = 0; axis < MAX_AXES; axis++) {
    int division_count = divisions[MAX_AXES - 1 - axis];
    made.shape[axis] = SIDE;
    made.stride[axis] = made.count[axis] = 1;
    made.block[axis] = SIDE / division_count;
    made.start[axis] = rest % division_count * made.block[axis];
    made.write_word_count *= made.block[axis];
    rest /= division_count;
  }
  return made;
}

static work interleaved(void) {
  const hsize_t run_words = 32 / sizeof(uint64_t), word_count = (32 << 20) / sizeof(uint64_t);
  hsize_t run_count = word_count / run_words / rank_count;
  return (work){.axis_count = 1,
                .shape = {word_count},
                .start = {rank * run_words},
                .stride = {rank_count * run_words},
                .count = {run_count},
                .block = {run_words},
                .write_count = 1,
                .write_word_count = run_count * run_words,
                .is_collective = true};
}

static work work_named(const char *name) {
  if (strcmp(name, "small") == 0) {
    return slots(4096, 4096);
  }
  if (strcmp(name, "large") == 0) {
    return slots(8, 16 << 20);
  }
  if (strcmp(name, "hyperslab") == 0) {
    return hyperslab();
  }
  CHECK(strcmp(name, "interleaved") == 0);
  return interleaved();
}

static void select_write(const work *chosen, hid_t space, hsize_t index) {
  hsize_t start[MAX_AXES];
  memcpy(start, chosen->start, sizeof start);
  start[0] += index * chosen->write_word_count;
  CHECK(H5Sselect_hyperslab(space, H5S_SELECT_SET, start, chosen->stride, chosen->count,
                            chosen->block) >= 0);
}

// The first word of a write says which it is.
static uint64_t word_at(hsize_t write_index, hsize_t index) {
  return ((uint64_t)rank << 32) + (index == 0 ? write_index : index);
}

static void write_file(const char *name, hid_t fapl, const work *chosen, uint64_t *words) {
  hid_t space = H5Screate_simple(chosen->axis_count, chosen->shape, NULL);
  hid_t memory = H5Screate_simple(1, &chosen->write_word_count, NULL);
  hid_t dxpl = H5Pcreate(H5P_DATASET_XFER);
  CHECK(!chosen->is_collective || H5Pset_dxpl_mpio(dxpl, H5FD_MPIO_COLLECTIVE) >= 0);
  hid_t file = H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, fapl);
  hid_t dataset =
      H5Dcreate2(file, "data", H5T_NATIVE_UINT64, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
  for (hsize_t index = 0; index < chosen->write_count; index++) {
    words[0] = word_at(index, 0);
    select_write(chosen, space, index);
    CHECK(H5Dwrite(dataset, H5T_NATIVE_UINT64, memory, space, dxpl, words) >= 0);
  }
  CHECK(H5Dclose(dataset) >= 0 && H5Fclose(file) >= 0);
}

static void check_file(const char *name, hid_t fapl, const work *chosen, uint64_t *words) {
  hid_t file = H5Fopen(name, H5F_ACC_RDONLY, fapl);
  hid_t dataset = H5Dopen2(file, "data", H5P_DEFAULT);
  hid_t space = H5Dget_space(dataset);
  hid_t memory = H5Screate_simple(1, &chosen->write_word_count, NULL);
  for (hsize_t index = 0; index < chosen->write_count; index += chosen->write_count / 4 + 1) {
    memset(words, 0xff, chosen->write_word_count * sizeof *words);
    select_write(chosen, space, index);
    CHECK(H5Dread(dataset, H5T_NATIVE_UINT64, memory, space, H5P_DEFAULT, words) >= 0);
    for (hsize_t at = 0; at < chosen->write_word_count; at++) {
      CHECK(words[at] == word_at(index, at));
    }
  }
  CHECK(H5Dclose(dataset) >= 0 && H5Fclose(file) >= 0);
}

typedef struct {
  double seconds, processor_seconds, write_call_count;
} cost;

// Collective. The process's clocks and counter, once all ranks have arrived.
static cost cost_so_far(void) {
  MPI_Barrier(MPI_COMM_WORLD);
  cost now = {.seconds = MPI_Wtime(), .processor_seconds = (double)clock() / CLOCKS_PER_SEC};
  FILE *counters = fopen("/proc/self/io", "r");
  CHECK(counters != NULL);
  for (char line[64]; fgets(line, sizeof line, counters) != NULL;) {
    if (strncmp(line, "syscw:", 6) == 0) {
      now.write_call_count = strtod(line + 6, NULL);
    }
  }
  fclose(counters);
  return now;
}

static void print_cost_since(cost start) {
  cost end = cost_so_far();
  double sums[] = {end.processor_seconds - start.processor_seconds,
                   end.write_call_count - start.write_call_count};
  MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  if (rank == 0) {
    printf("%.9f %.9f %.0f\n", end.seconds - start.seconds, sums[0], sums[1]);
  }
}

static void time_work(const char *name, hid_t fapl, work chosen) {
  uint64_t *words = malloc(chosen.write_word_count * sizeof *words);
  CHECK(words != NULL);
  for (hsize_t at = 0; at < chosen.write_word_count; at++) {
    words[at] = word_at(0, at);
  }
  cost start = cost_so_far();
  write_file(name, fapl, &chosen, words);
  print_cost_since(start);
  check_file(name, fapl, &chosen, words);
  free(words);
}

static void time_empty_files(const char *name, hid_t fapl) {
  cost start = cost_so_far();
  for (int index = 0; index < EMPTY_FILE_COUNT; index++) {
    CHECK(H5Fclose(H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, fapl)) >= 0);
  }
  print_cost_since(start);
  CHECK(H5Fclose(H5Fopen(name, H5F_ACC_RDONLY, fapl)) >= 0);
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  bool has_driver = getenv("HDF5_DRIVER") != NULL;
  MPI_Init_thread(&argc, &argv, has_driver ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &(int){0});
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
  hid_t fapl = H5Pcreate(H5P_FILE_ACCESS);
  if (has_driver) {
    CHECK(H5Pset_mpi_params(fapl, MPI_COMM_WORLD, MPI_INFO_NULL) >= 0);
  } else {
    CHECK(H5Pset_fapl_mpio(fapl, MPI_COMM_WORLD, MPI_INFO_NULL) >= 0);
  }
  if (strcmp(argv[2], "empty") == 0) {
    time_empty_files(argv[1], fapl);
  } else {
    time_work(argv[1], fapl, work_named(argv[2]));
  }
  return MPI_Finalize();
}
