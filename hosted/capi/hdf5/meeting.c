// Finds out whether all ranks are opening one file, without a collective call.
//
// A collective call would wait for ever for a rank that never comes, and a message could reach one
// of the program's own receives. So the ranks meet in a hidden folder beside the file. Each makes a
// link there that has its rank as name. The verdict is one more link, and whoever makes that first
// decides: rank 0 once it has seen all ranks, or any rank whose time is up. The last to leave
// removes the folder. What a killed job has left there is known by its age.

#include "driver.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
  WAIT_SECONDS = 5,
  // No live link is this much older than a new one.
  STALE_SECONDS = 3 * WAIT_SECONDS,
  FIRST_NAP_US = 100,
  LONGEST_NAP_US = 50000,
  // Another rank may remove the folder just before this one enters it.
  MAX_ENTRY_TRIES = 100,
};

static const char TOGETHER[] = "together", ALONE[] = "alone";

typedef struct {
  char text[PATH_MAX + 32];
} path;

typedef struct {
  path folder, verdict, own;
  int rank, rank_count;
  // When this rank came, by the file system's clock.
  time_t arrival;
} meeting;

static path link_of(const meeting *here, int rank) {
  path made;
  snprintf(made.text, sizeof made.text, "%.*s/%d", PATH_MAX, here->folder.text, rank);
  return made;
}

static meeting meeting_for(const char *name) {
  meeting made = {0};
  MPI_Comm_rank(MPI_COMM_WORLD, &made.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &made.rank_count);
  const char *slash = strrchr(name, '/');
  const char *base = slash == NULL ? name : slash + 1;
  snprintf(made.folder.text, PATH_MAX, "%.*s.gabion-meeting-%.200s", (int)(base - name), name,
           base);
  snprintf(made.verdict.text, sizeof made.verdict.text, "%.*s/verdict", PATH_MAX, made.folder.text);
  made.own = link_of(&made, made.rank);
  return made;
}

// Whether a rank of this meeting has made `link`. A stale one is removed.
static bool is_live(const meeting *here, const path *link) {
  struct stat found;
  if (lstat(link->text, &found) != 0) {
    return false;
  }
  bool is_stale = found.st_mtime + STALE_SECONDS < here->arrival;
  if (is_stale) {
    unlink(link->text);
  }
  return !is_stale;
}

static bool enter(meeting *here) {
  for (int tries = 0; tries < MAX_ENTRY_TRIES; tries++) {
    if (mkdir(here->folder.text, 0777) != 0 && errno != EEXIST) {
      return false;
    }
    unlink(here->own.text);
    struct stat own;
    if (symlink("here", here->own.text) == 0 && lstat(here->own.text, &own) == 0) {
      here->arrival = own.st_mtime;
      return true;
    }
    if (errno != ENOENT) {
      return false;
    }
  }
  return false;
}

// Waits for the verdict, and says whether all ranks have come.
static bool await_verdict(const meeting *here, const char *name, failure *outcome) {
  double deadline = MPI_Wtime() + WAIT_SECONDS;
  int seen_count = 0;
  for (useconds_t nap_us = FIRST_NAP_US; !is_live(here, &here->verdict);) {
    while (here->rank == 0 && seen_count < here->rank_count) {
      path next = link_of(here, seen_count);
      if (!is_live(here, &next)) {
        break;
      }
      seen_count++;
    }
    bool have_all_come = seen_count == here->rank_count;
    if (have_all_come || MPI_Wtime() > deadline) {
      if (symlink(have_all_come ? TOGETHER : ALONE, here->verdict.text) != 0 && errno != EEXIST) {
        fail(outcome, "cannot meet the other ranks at \"%s\": %s", name, strerror(errno));
        return false;
      }
      break;
    }
    usleep(nap_us);
    nap_us = nap_us < LONGEST_NAP_US ? 2 * nap_us : nap_us;
  }
  char verdict[sizeof TOGETHER] = "";
  return readlink(here->verdict.text, verdict, sizeof verdict - 1) > 0 &&
         strcmp(verdict, TOGETHER) == 0;
}

bool meet(const char *name, failure *outcome) {
  meeting here = meeting_for(name);
  if (!enter(&here)) {
    bool is_missing = errno == ENOENT;
    fail(outcome, "cannot open \"%s\": %s%s", name, strerror(errno),
         is_missing ? "" : "; to write there, set HDF5_DRIVER_CONFIG to comm=world or comm=none");
    return false;
  }
  bool have_all_come = await_verdict(&here, name, outcome);
  unlink(here.own.text);
  if (have_all_come) {
    // No rank may miss this verdict.
    MPI_Barrier(MPI_COMM_WORLD);
  }
  // Rank 0 must not miss the other verdict, since it may have counted a rank that has now left. Any
  // other rank that misses it comes to it by itself.
  path head = link_of(&here, 0);
  if (!is_live(&here, &head)) {
    unlink(here.verdict.text);
  }
  rmdir(here.folder.text);
  return have_all_come;
}

// The seconds since this process started, or 0 if Linux does not say.
static double process_age(void) {
  enum { FIELDS_FROM_NAME_TO_START = 20 };
  char line[1024] = "";
  FILE *status = fopen("/proc/self/stat", "r");
  const char *field = NULL;
  if (status != NULL) {
    field = fgets(line, sizeof line, status) == NULL ? NULL : strrchr(line, ')');
    fclose(status);
  }
  for (int i = 0; i < FIELDS_FROM_NAME_TO_START && field != NULL; i++) {
    field = strchr(field + 1, ' ');
  }
  struct timespec since_boot;
  if (field == NULL || clock_gettime(CLOCK_BOOTTIME, &since_boot) != 0) {
    return 0;
  }
  return (double)since_boot.tv_sec - strtod(field, NULL) / (double)sysconf(_SC_CLK_TCK);
}

bool is_written_since_a_meeting(const char *name) {
  struct stat found;
  if (stat(name, &found) != 0) {
    return false;
  }
  // Such a rank has waited for the whole time, and half of that is left for clocks that differ.
  double age = difftime(time(NULL), found.st_mtime);
  if (age > process_age() - WAIT_SECONDS / 2.0) {
    return false;
  }
  gabion_bytes *subfiles = NULL;
  size_t subfile_count = 0;
  if (gabion_list_subfiles(name, NULL, &subfiles) == GABION_OK) {
    gabion_bytes_count(subfiles, &subfile_count);
    gabion_bytes_free(subfiles);
  }
  return found.st_size > 0 || subfile_count > 0;
}
