// Preloaded, it makes the folder $ODD_DISK look like another kind of disk:
//   ODD_DISK_BYTES=N   one of that size, on which only the files at the top count, but for the log
//   ODD_DISK_TYPE=N    one whose type in statfs is N
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int IsOnTheDisk(const char* path) {
  return strncmp(path, getenv("ODD_DISK"), strlen(getenv("ODD_DISK"))) == 0;
}

static int LacksRoom(const char* path, long more) {
  if (getenv("ODD_DISK_BYTES") == NULL || !IsOnTheDisk(path) || more <= 0) return 0;
  DIR* folder = opendir(getenv("ODD_DISK"));
  struct stat file;
  for (struct dirent* entry; (entry = readdir(folder)) != NULL;) {
    if (fstatat(dirfd(folder), entry->d_name, &file, 0) == 0 && S_ISREG(file.st_mode) &&
        strstr(entry->d_name, ".log") == NULL)
      more += file.st_size;
  }
  closedir(folder);
  if (more <= atol(getenv("ODD_DISK_BYTES"))) return 0;
  errno = ENOSPC;
  return 1;
}

static int CannotGrow(int descriptor, long bytes) {
  char link[64];
  char path[4096] = "";
  struct stat file;
  snprintf(link, sizeof(link), "/proc/self/fd/%d", descriptor);
  return readlink(link, path, sizeof(path) - 1) > 0 && fstat(descriptor, &file) == 0 &&
         LacksRoom(path, bytes - file.st_size);
}

ssize_t pwrite64(int descriptor, const void* bytes, size_t count, off64_t offset) {
  return CannotGrow(descriptor, offset + count) ? -1 : NEXT(pwrite64)(descriptor, bytes, count, offset);
}

int posix_fallocate(int descriptor, off_t offset, off_t bytes) {
  return CannotGrow(descriptor, offset + bytes) ? ENOSPC : NEXT(posix_fallocate)(descriptor, offset, bytes);
}

int mkdir(const char* path, mode_t mode) {
  return access(path, F_OK) != 0 && LacksRoom(path, 4096) ? -1 : NEXT(mkdir)(path, mode);
}

int statfs(const char* path, struct statfs* found) {
  const int result = NEXT(statfs)(path, found);
  if (getenv("ODD_DISK_TYPE") != NULL && IsOnTheDisk(path))
    found->f_type = strtol(getenv("ODD_DISK_TYPE"), NULL, 0);
  return result;
}
