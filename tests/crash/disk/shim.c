// A simulated disk, preloaded into one child process. It journals what a real disk would have to
// keep through a power cut, and injects one fault. Files outside CRASH_DISK are left alone.
//
//   CRASH_DISK     the directory that is simulated
//   CRASH_JOURNAL  the file that gets a line for each sync and truncation
//   CRASH_KEPT     a directory of hard links, by inode, so that synced files outlive their names
//   CRASH_ARMED    the fault starts counting once this file exists
//   CRASH_FAULT    "cut N", "fail-sync N", "fill BYTES REFUSALS", or empty
//   CRASH_ONLY     a pattern: the fault counts and hits only the paths that match it
//   CRASH_LIES     a pattern: syncs of the paths that match it do nothing, and report success
//   CRASH_CLOCK    a file with the seconds to add to the wall clock, as a native 64-bit integer

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const char *disk, *kept, *armed, *only, *lies;
static int journal, clock_offset = -1;
static int (*real_clock)(clockid_t, struct timespec *);
static enum { NONE, CUT, FAIL_SYNC, FILL } fault;
// The calls or bytes that are left before the fault, and the calls that a full disk will refuse.
static long left, refusals;
// This lock makes each call and its line in the journal one step.
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static void require(bool holds, const char *what) {
    if (!holds) {
        perror(what);
        _exit(70);
    }
}

__attribute__((constructor)) static void start(void) {
    const char *plan = getenv("CRASH_FAULT");
    if (sscanf(plan, "cut %ld", &left) == 1) fault = CUT;
    if (sscanf(plan, "fail-sync %ld", &left) == 1) fault = FAIL_SYNC;
    if (sscanf(plan, "fill %ld %ld", &left, &refusals) == 2) fault = FILL;
    int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC;
    journal = syscall(SYS_openat, AT_FDCWD, getenv("CRASH_JOURNAL"), flags, 0600);
    require(journal >= 0, "open the journal");
    if (getenv("CRASH_CLOCK")) {
        clock_offset = syscall(SYS_openat, AT_FDCWD, getenv("CRASH_CLOCK"), O_RDONLY | O_CLOEXEC);
        require(clock_offset >= 0, "open the clock");
    }
    real_clock = dlsym(RTLD_NEXT, "clock_gettime");
    kept = getenv("CRASH_KEPT");
    armed = getenv("CRASH_ARMED");
    only = getenv("CRASH_ONLY");
    lies = getenv("CRASH_LIES");
    disk = getenv("CRASH_DISK");
}

static bool is_simulated(const char *path) {
    if (!disk || strncmp(path, disk, strlen(disk)) != 0) return false;
    return path[strlen(disk)] == '/' || path[strlen(disk)] == '\0';
}

static bool is_open_on_disk(int fd, char path[PATH_MAX]) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = '\0';
    return is_simulated(path);
}

static bool matches(const char *pattern, const char *path) {
    return pattern && fnmatch(pattern, path + strlen(disk), 0) == 0;
}

static bool is_armed(void) { return access(armed, F_OK) == 0; }

static bool is_due(const char *path) { return matches(only, path) && is_armed() && --left == 0; }

// Starts a call that changes the disk, unless the power is cut first.
static void begin(const char *path) {
    pthread_mutex_lock(&turn);
    if (fault == CUT && is_due(path)) raise(SIGKILL);
}

static long end(long result) {
    pthread_mutex_unlock(&turn);
    return result;
}

static long refuse(int cause) {
    errno = cause;
    return end(-1);
}

static bool is_filling(const char *path) {
    return fault == FILL && refusals > 0 && matches(only, path) && is_armed();
}

static bool is_full(const char *path) {
    if (!is_filling(path) || left > 0) return false;
    refusals--;
    dprintf(journal, "refused\n");
    return true;
}

static void keep(const char *path, ino_t inode) {
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s/%lu", kept, (unsigned long)inode);
    require(link(path, name) == 0 || errno == EEXIST, path);
}

static void sync_names(const char *path) {
    DIR *dir = opendir(path);
    require(dir, path);
    dprintf(journal, "listed\t.%s", path + strlen(disk));
    for (struct dirent *entry; (entry = readdir(dir));) {
        char child[PATH_MAX + NAME_MAX + 1];
        struct stat status;
        if (entry->d_name[0] == '.') continue;
        snprintf(child, sizeof child, "%s/%s", path, entry->d_name);
        require(stat(child, &status) == 0, child);
        if (S_ISDIR(status.st_mode)) {
            dprintf(journal, "\t%s/dir", entry->d_name);
        } else if (S_ISREG(status.st_mode)) {
            keep(child, status.st_ino);
            dprintf(journal, "\t%s/%lu", entry->d_name, (unsigned long)status.st_ino);
        }
    }
    dprintf(journal, "\n");
    closedir(dir);
}

// The real disk is never synced: only the journal decides what survives.
static int sync_through(long call, int fd) {
    char path[PATH_MAX];
    struct stat status;
    if (!is_open_on_disk(fd, path)) return syscall(call, fd);
    begin(path);
    // The path is read again, because the file may have been renamed during the wait.
    require(is_open_on_disk(fd, path) && fstat(fd, &status) == 0, path);
    if (status.st_nlink == 0 || strstr(path, " (deleted)") || matches(lies, path)) return end(0);
    if (S_ISREG(status.st_mode)) keep(path, status.st_ino);
    if (fault == FAIL_SYNC && is_due(path)) {
        dprintf(journal, "refused\n");
        if (S_ISREG(status.st_mode)) dprintf(journal, "failed\t%lu\n", (unsigned long)status.st_ino);
        return refuse(EIO);
    }
    if (S_ISDIR(status.st_mode)) {
        sync_names(path);
    } else {
        dprintf(journal, "synced\t%lu\t%ld\n", (unsigned long)status.st_ino, (long)status.st_size);
    }
    return end(0);
}

int fsync(int fd) { return sync_through(SYS_fsync, fd); }

int fdatasync(int fd) { return sync_through(SYS_fdatasync, fd); }

ssize_t write(int fd, const void *bytes, size_t count) {
    char path[PATH_MAX];
    if (!is_open_on_disk(fd, path)) return syscall(SYS_write, fd, bytes, count);
    begin(path);
    if (is_full(path)) return refuse(ENOSPC);
    if (is_filling(path)) {
        if (count > (size_t)left) count = left;
        left -= count;
    }
    return end(syscall(SYS_write, fd, bytes, count));
}

// Reserved space would only hide the moment at which the disk fills.
int fallocate(int fd, int mode, off_t offset, off_t length) {
    char path[PATH_MAX];
    if (mode == FALLOC_FL_KEEP_SIZE && is_open_on_disk(fd, path)) return 0;
    return syscall(SYS_fallocate, fd, mode, offset, length);
}

// This is journalled before the truncation, so that the journal never promises bytes that are gone.
static void note_truncation(const char *path, off_t length) {
    struct stat status;
    if (stat(path, &status) != 0) return;
    dprintf(journal, "truncated\t%lu\t%ld\n", (unsigned long)status.st_ino, (long)length);
}

int ftruncate(int fd, off_t length) {
    char path[PATH_MAX];
    if (!is_open_on_disk(fd, path)) return syscall(SYS_ftruncate, fd, length);
    begin(path);
    note_truncation(path, length);
    return end(syscall(SYS_ftruncate, fd, length));
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    bool has_mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (!(flags & (O_CREAT | O_TRUNC)) || !is_simulated(path)) {
        return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
    }
    begin(path);
    if (access(path, F_OK) != 0 && is_full(path)) return refuse(ENOSPC);
    if (flags & O_TRUNC) note_truncation(path, 0);
    return end(syscall(SYS_openat, AT_FDCWD, path, flags, mode));
}

int ftruncate64(int fd, off64_t length) __attribute__((alias("ftruncate")));
int open64(const char *path, int flags, ...) __attribute__((alias("open")));

int mkdir(const char *path, mode_t mode) {
    if (!is_simulated(path) || access(path, F_OK) == 0) {
        return syscall(SYS_mkdirat, AT_FDCWD, path, mode);
    }
    begin(path);
    if (is_full(path)) return refuse(ENOSPC);
    // It inherits no names from an earlier directory at this path.
    dprintf(journal, "listed\t.%s\n", path + strlen(disk));
    return end(syscall(SYS_mkdirat, AT_FDCWD, path, mode));
}

int rename(const char *from, const char *to) {
    if (!is_simulated(to)) return renameat(AT_FDCWD, from, AT_FDCWD, to);
    begin(to);
    return end(renameat(AT_FDCWD, from, AT_FDCWD, to));
}

int unlinkat(int dir, const char *name, int flags) {
    char path[PATH_MAX];
    if (!is_simulated(name) && !is_open_on_disk(dir, path)) {
        return syscall(SYS_unlinkat, dir, name, flags);
    }
    begin(is_simulated(name) ? name : path);
    return end(syscall(SYS_unlinkat, dir, name, flags));
}

int unlink(const char *path) { return unlinkat(AT_FDCWD, path, 0); }

// Only the wall clock jumps, as when it is set. Timeouts go by the monotonic one.
int clock_gettime(clockid_t clock, struct timespec *now) {
    // Another library's constructor may ask before this one's has run.
    int result = real_clock ? real_clock(clock, now) : syscall(SYS_clock_gettime, clock, now);
    int64_t seconds;
    if (result != 0 || clock != CLOCK_REALTIME || clock_offset < 0) return result;
    if (pread(clock_offset, &seconds, sizeof seconds, 0) == sizeof seconds) now->tv_sec += seconds;
    return result;
}
