// An MPI program lends Gabion its communicators: the even and the odd ranks each broadcast a word.
//
//     mpicc adopt.c $(pkg-config --cflags --libs gabion) -o adopt && mpirun -n 4 ./adopt

#include <mpi.h>

#include <gabion.h>
#include <stdio.h>
#include <string.h>

enum { GREETING_TAG = 100 };

static void check(gabion_status status) {
  if (status != GABION_OK) {
    fprintf(stderr, "adopt: %s\n", gabion_last_error());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  int rank;
  MPI_Comm half;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);

  gabion_world *world;
  gabion_group *group;
  check(gabion_world_adopt(half, NULL, &world));
  MPI_Comm_free(&half);
  check(gabion_group_join(world, NULL, &group));
  if (rank < 2) {
    const char *word = rank == 0 ? "even" : "odd";
    check(gabion_group_broadcast(group, GREETING_TAG, word, strlen(word)));
  }
  uint32_t sender;
  gabion_bytes *received;
  const void *word;
  size_t bytes;
  check(gabion_group_receive(group, 0, GREETING_TAG, GABION_FOREVER, &sender, &received));
  check(gabion_bytes_get(received, 0, &word, &bytes));
  printf("rank %d is %.*s\n", rank, (int)bytes, (const char *)word);

  check(gabion_bytes_free(received));
  check(gabion_group_leave(group));
  check(gabion_world_close(world));
  return MPI_Finalize();
}
