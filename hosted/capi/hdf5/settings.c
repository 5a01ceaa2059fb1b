// The driver's configuration string: KEY=VALUE pairs, with spaces or commas between them.

#include "driver.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char SEPARATORS[] = " \t\r\n,;";

static uint64_t number(const char *key, const char *value, uint64_t most, failure *outcome) {
  errno = 0;
  uint64_t parsed = strtoull(value, NULL, 10);
  if (value[strspn(value, "0123456789")] != '\0' || errno != 0 || parsed < 1 || parsed > most) {
    fail(outcome, "%s needs a whole number from 1 to %llu, not \"%s\"", key,
         (unsigned long long)most, value);
  }
  return parsed;
}

// Whether `value` is `second`. It must be that or `first`.
static bool choice(const char *key, const char *value, const char *first, const char *second,
                   failure *outcome) {
  if (strcasecmp(value, first) != 0 && strcasecmp(value, second) != 0) {
    fail(outcome, "%s is %s or %s, not \"%s\"", key, first, second, value);
  }
  return strcasecmp(value, second) == 0;
}

static void set(settings *parsed, const char *key, const char *value, failure *outcome) {
  if (strcasecmp(key, "subfiles") == 0) {
    parsed->subfile_count = (uint32_t)number(key, value, UINT32_MAX, outcome);
  } else if (strcasecmp(key, "stripe_bytes") == 0) {
    parsed->stripe_bytes = number(key, value, INT64_MAX, outcome);
  } else if (strcasecmp(key, "io") == 0) {
    bool is_direct = choice(key, value, "concentrators", "direct", outcome);
    parsed->io = is_direct ? IO_DIRECT : IO_CONCENTRATORS;
  } else if (strcasecmp(key, "comm") == 0) {
    parsed->comm = choice(key, value, "world", "none", outcome) ? COMM_NONE : COMM_WORLD;
  } else if (strcasecmp(key, "layout") == 0) {
    parsed->is_plain = choice(key, value, "set", "plain", outcome);
  } else if (strcasecmp(key, "sync") == 0) {
    parsed->syncs = choice(key, value, "0", "1", outcome);
  } else if (strcasecmp(key, "offload") == 0) {
    memcpy(parsed->offload, value, strlen(value) + 1);
  } else {
    fail(outcome, "\"%s\" is none of layout, subfiles, stripe_bytes, io, comm, sync and offload",
         key);
  }
}

void parse_settings(const char *text, settings *parsed, failure *outcome) {
  memset(parsed, 0, sizeof *parsed);
  if (text == NULL || text[0] == '\0') {
    const char *variable = getenv("HDF5_DRIVER_CONFIG");
    text = variable == NULL ? "" : variable;
  }
  char pair[sizeof parsed->offload];
  for (text += strspn(text, SEPARATORS); *text != '\0'; text += strspn(text, SEPARATORS)) {
    size_t length = strcspn(text, SEPARATORS);
    const char *sign = memchr(text, '=', length);
    if (sign == NULL || sign == text + length - 1 || length >= sizeof pair) {
      fail(outcome, "the driver's configuration needs KEY=VALUE at \"%.40s\"", text);
      return;
    }
    memcpy(pair, text, length);
    pair[length] = pair[sign - text] = '\0';
    set(parsed, pair, pair + (sign - text) + 1, outcome);
    text += length;
  }
  if (parsed->is_plain && (parsed->subfile_count != 0 || parsed->stripe_bytes != 0)) {
    fail(outcome, "a file with layout=plain has no subfiles and no stripes");
  }
}

void read_settings(hid_t fapl, settings *parsed, failure *outcome) {
  // A list that stems from an open file has that file's settings, and not their text.
  const settings *inherited = NULL;
  H5E_BEGIN_TRY { inherited = H5Pget_driver_info(fapl); }
  H5E_END_TRY
  char text[2 * PATH_MAX] = "";
  if (H5Pget_driver_config_str(fapl, text, sizeof text) >= (ssize_t)sizeof text) {
    fail(outcome, "the driver's configuration is over %zu bytes long", sizeof text - 1);
  }
  if (inherited != NULL) {
    *parsed = *inherited;
  } else {
    parse_settings(text, parsed, outcome);
  }
}
