// Reads cgroup quotas. /proc/self/cgroup names this process's group in each hierarchy, and
// /proc/self/mountinfo says where, and from which group down, each hierarchy can be seen.
#include "quota.h"

#include <stdlib.h>
#include <string.h>

#include "files.h"

typedef struct {
  bool unified;      // cgroup v2
  const char *top;   // the group that appears at the mount point
  const char *point; // the mount point
} cgroup_mount;

static int smaller(int a, int b) { return a < b ? a : b; }

static bool open_table(nf_lines *table, const char *root, const char *name) {
  char path[PATH_MAX];
  return nf_format_path(path, "%s/proc/self/%s", root, name) && nf_lines_open(table, path);
}

static bool lists_cpu(char *commas) {
  while (commas)
    if (strcmp(strsep(&commas, ","), "cpu") == 0) return true;
  return false;
}

// mountinfo writes a space or a backslash in a path as a backslash and three octal digits.
static const char *unescape(char *text) {
  char *to = text;
  for (const char *from = text; *from; from++) {
    if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
      *to++ = (char)((from[1] - '0') * 64 + (from[2] - '0') * 8 + (from[3] - '0'));
      from += 3;
    } else {
      *to++ = *from;
    }
  }
  *to = '\0';
  return text;
}

// A line is "id parent device top point options... - type source controllers".
static bool parse_mount(char *line, cgroup_mount *mount) {
  char *rest = strstr(line, " - ");
  if (!rest) return false;
  *rest = '\0';
  rest += 3;
  char *front[5], *back[3];
  for (int i = 0; i < 5; i++) front[i] = strsep(&line, " ");
  for (int i = 0; i < 3; i++) back[i] = strsep(&rest, " ");
  if (!front[4] || !back[2]) return false;
  *mount = (cgroup_mount){strcmp(back[0], "cgroup2") == 0, unescape(front[3]), unescape(front[4])};
  return mount->unified || (strcmp(back[0], "cgroup") == 0 && lists_cpu(back[2]));
}

// A line is "id:controllers:group"; v2's lists no controllers.
static bool find_group(const char *root, bool unified, char group[PATH_MAX]) {
  nf_lines table;
  if (!open_table(&table, root, "cgroup")) return false;
  char line[PATH_MAX];
  bool found = false;
  while (!found && nf_lines_next(&table, line, sizeof line)) {
    char *rest = line;
    strsep(&rest, ":");
    char *controllers = strsep(&rest, ":");
    if (rest && (unified ? !*controllers : lists_cpu(controllers)))
      found = nf_format_path(group, "%s", rest);
  }
  nf_lines_close(&table);
  return found;
}

// The path from `top` down to `group`; empty if it is not below.
static const char *path_below(const char *top, const char *group) {
  size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
  return strncmp(group, top, length) == 0 && group[length] == '/' ? group + length : "";
}

// Number `index` of a control file. Neither "max" nor a missing file gives a positive one.
static long long read_number(const char *folder, const char *name, int index) {
  char path[PATH_MAX], line[64];
  if (!nf_format_path(path, "%s/%s", folder, name) || !nf_read_line(path, line, sizeof line))
    return 0;
  char *rest = line;
  long long number = 0;
  for (int i = 0; i <= index; i++) number = strtoll(rest, &rest, 10);
  return number;
}

// Rounds down: once busy threads have spent the quota, all of them stop until the next period.
static int group_threads(const char *folder, bool unified) {
  long long quota = read_number(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
  if (quota <= 0) return INT_MAX;
  long long period =
      unified ? read_number(folder, "cpu.max", 1) : read_number(folder, "cpu.cfs_period_us", 0);
  if (period <= 0 || quota / period > INT_MAX) return INT_MAX;
  return quota < period ? 1 : (int)(quota / period);
}

static int hierarchy_threads(const char *root, const cgroup_mount *mount) {
  char group[PATH_MAX], folder[PATH_MAX];
  if (!find_group(root, mount->unified, group) ||
      !nf_format_path(folder, "%s%s%s", root, mount->point, path_below(mount->top, group)))
    return INT_MAX;
  char *below = folder + strlen(root) + strlen(mount->point);
  int threads = group_threads(folder, mount->unified);
  for (char *slash; (slash = strrchr(below, '/'));) {
    *slash = '\0';
    threads = smaller(threads, group_threads(folder, mount->unified));
  }
  return threads;
}

int nf_quota_threads(const char *root) {
  nf_lines table;
  if (!open_table(&table, root, "mountinfo")) return INT_MAX;
  int threads = INT_MAX;
  char line[3 * PATH_MAX]; // a cgroup's two paths and its options; other mounts may be cut short
  while (nf_lines_next(&table, line, sizeof line)) {
    cgroup_mount mount;
    if (parse_mount(line, &mount)) threads = smaller(threads, hierarchy_threads(root, &mount));
  }
  nf_lines_close(&table);
  return threads;
}
