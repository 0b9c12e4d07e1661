// Preloaded into a child process, it fails each read of the first block of the file UNREADABLE.

#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pread(int fd, void *buffer, size_t length, off_t offset) {
    struct stat opened, named;
    if (offset == 0 && fstat(fd, &opened) == 0 && stat(getenv("UNREADABLE"), &named) == 0 &&
        opened.st_dev == named.st_dev && opened.st_ino == named.st_ino) {
        errno = EIO;
        return -1;
    }
    return syscall(SYS_pread64, fd, buffer, length, offset);
}

ssize_t pread64(int fd, void *buffer, size_t length, off64_t offset) {
    return pread(fd, buffer, length, offset);
}
