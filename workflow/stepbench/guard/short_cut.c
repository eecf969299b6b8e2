/* A short cut past the supervisor, which every guarded process preloads.
 *
 * The supervisor needs about 0.1 ms for a call, and a loader of small files would feel that. So this library
 * asks it once where a folder really is, and then reaches the folder's files by itself. It passes UNWATCHED in
 * place of a folder's descriptor, which means nothing beside an absolute path and which the filter lets through.
 * Whatever it cannot settle goes the long way, so the user's files are as safe from a program that bypasses libc.
 * It also hides two traces of the guard: calls that a signal interrupts, and a working folder in a layer.
 *
 * short_cut.py compiles it, and defines the names in capitals that are not defined here.
 */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LONGEST 512
#define FOLDERS 4096
#define LONG_WAY (-2)
#define WRITING (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)
/* A signal can interrupt a call that waits for the supervisor. No program expects that of a file, so it is repeated. */
#define UNINTERRUPTED(call, failure) ({ \
    __typeof__(call) outcome; \
    do outcome = call; while (outcome == failure && errno == EINTR); \
    outcome; \
})
/* Calls the function of this name that the program would have called without us, if this libc has one. */
#define ORIGINAL(name, type, failure, ...) ({ \
    static type (*original)(); \
    if (!original) original = dlsym(RTLD_NEXT, #name); \
    original ? UNINTERRUPTED(original(__VA_ARGS__), failure) : (errno = ENOSYS, failure); \
})

struct folder {
    uint64_t changes; /* The count of changes at which it was looked up. */
    char kind;        /* UNTOUCHED, READABLE, WRITABLE or UNKNOWN. */
    char name[LONGEST], place[LONGEST];
};

static struct folder folders[FOLDERS];
static char folders_are_in_use;
static volatile uint64_t *counters;
static __thread char last_shared_memory[LONGEST];

static int raw_open(const char *place, int flags, mode_t mode) {
    return syscall(SYS_openat, UNWATCHED, place, flags, mode);
}

static int raw_lstat(const char *place, void *status) {
    return syscall(SYS_newfstatat, UNWATCHED, place, status, AT_SYMLINK_NOFOLLOW);
}

static int open_ours(const char *name, int flags) {
    char place[4096];
    const char *folder = getenv(GUARD);
    if (!folder || snprintf(place, sizeof place, "%s/%s", folder, name) >= (int)sizeof place) return -1;
    return raw_open(place, flags | O_CLOEXEC, 0);
}

/* A fork server is not guarded, and its ranks are, so this is asked until it holds. */
static int is_guarded(void) {
    int file = counters ? -1 : open_ours("counters", O_RDONLY);
    if (file >= 0) {
        void *shared = mmap(NULL, 64, PROT_READ, MAP_SHARED, file, 0);
        if (shared != MAP_FAILED) counters = shared;
        close(file);
    }
    return counters != NULL;
}

/* It gives up rather than wait for long, since the holder may be the code that a signal has interrupted. */
static int lock(void) {
    for (int tries = 0; tries < 1000; tries++)
        if (!__atomic_test_and_set(&folders_are_in_use, __ATOMIC_ACQUIRE)) return 1;
    return 0;
}

static void unlock(void) { __atomic_clear(&folders_are_in_use, __ATOMIC_RELEASE); }

static int is_plain_name(const char *name, size_t length) {
    return length && strncmp(name, ".", length) && strncmp(name, "..", length);
}

/* Finds the folder that the first `length` characters of a path name. They are none, or end in a slash. */
static char find_folder(const char *path, size_t length, char *place, int climbs) {
    uint64_t changes = counters[CHANGES], hash = 5381;
    for (size_t i = 0; i < length; i++) hash = hash * 33 + (unsigned char)path[i];
    struct folder *known = &folders[hash % FOLDERS];
    char kind = 0;
    if (lock()) {
        if (known->kind && known->changes == changes && !strncmp(known->name, path, length) && !known->name[length]) {
            kind = known->kind;
            strcpy(place, known->place);
        }
        unlock();
    }
    if (kind) return kind;

    /* A plain folder inside an untouched one is untouched too, which spares a dataset's many folders the question. */
    const char *slash = length ? memrchr(path, '/', length - 1) : NULL;
    size_t start = slash ? (size_t)(slash + 1 - path) : 0, own = length ? length - 1 - start : 0;
    if (climbs && is_plain_name(path + start, own) && find_folder(path, start, place, climbs - 1) == UNTOUCHED &&
        strlen(place) + own + 2 < LONGEST) {
        struct stat status;
        strncat(place, path + start, own);
        if (!raw_lstat(place, &status) && S_ISDIR(status.st_mode)) {
            strcat(place, "/");
            kind = UNTOUCHED;
        }
    }
    if (!kind) {
        char question[LONGEST + sizeof WHERE], answer[LONGEST];
        snprintf(question, sizeof question, "%s%.*s", WHERE, (int)length, path);
        long size = UNINTERRUPTED(syscall(SYS_readlinkat, AT_FDCWD, question, answer, sizeof answer), -1);
        kind = size > 0 && size < LONGEST ? answer[0] : UNKNOWN;
        snprintf(place, LONGEST, "%.*s", kind == UNKNOWN ? 0 : (int)size - 1, answer + 1);
    }
    if (lock()) {
        known->changes = changes;
        known->kind = kind;
        snprintf(known->name, LONGEST, "%.*s", (int)length, path);
        strcpy(known->place, place);
        unlock();
    }
    return kind;
}

/* Writes where a file would really be into `place`, which has room for two names. Returns its folder's kind. */
static char find(const char *path, char *place) {
    size_t length = path ? strnlen(path, LONGEST) : 0;
    if (!length || length == LONGEST || !is_guarded()) return UNKNOWN;
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    if (!is_plain_name(name, strlen(name))) return UNKNOWN;
    char kind = find_folder(path, name - path, place, 2);
    strcat(place, name);
    return kind;
}

static int is_a_true_file(const struct stat *status) {
    return S_ISREG(status->st_mode) && status->st_mode != FILE_STUB;
}

/* An unchanged file of a changed folder is an empty stub. This finds its original, and caches that as a folder's place. */
static int follow_a_stub(const char *path, char *place, struct stat *status) {
    if (status->st_mode != FILE_STUB || status->st_size) return 0;
    return find_folder(path, strlen(path), place, 0) == READABLE && !raw_lstat(place, status) && is_a_true_file(status);
}

static int short_open(const char *path, int flags, mode_t mode) {
    char place[2 * LONGEST], kind = find(path, place);
    struct stat status;
    if (kind == UNKNOWN || flags & O_PATH || (flags & WRITING && kind != WRITABLE)) return LONG_WAY;
    /* The supervisor notes what is read at the start of the run, and of each program, apart from libraries. */
    static int reads;
    if (!(flags & WRITING) && (!counters[READS_ARE_NOTED] || reads < 20) && !strstr(path, "/lib/python")) {
        reads++;
        return LONG_WAY;
    }
    if (kind != UNTOUCHED) {
        int is_missing = raw_lstat(place, &status);
        int is_at_hand = !is_missing && (is_a_true_file(&status) || (!(flags & WRITING) && follow_a_stub(path, place, &status)));
        if (is_missing ? !(flags & O_CREAT) : !is_at_hand) return LONG_WAY;
    }
    int file = raw_open(place, flags | O_NOFOLLOW, mode);
    return file >= 0 || (kind == UNTOUCHED && errno == ENOENT) ? file : LONG_WAY;
}

static int short_stat(const char *path, struct stat *status) {
    char place[2 * LONGEST], kind = find(path, place);
    if (kind == UNKNOWN) return LONG_WAY;
    if (raw_lstat(place, status)) return kind == UNTOUCHED && errno == ENOENT ? -1 : LONG_WAY;
    if (kind == UNTOUCHED ? !S_ISLNK(status->st_mode) : is_a_true_file(status)) return 0;
    if (follow_a_stub(path, place, status)) return 0;
    char folder[LONGEST + 1];
    if (!S_ISDIR(status->st_mode) || snprintf(folder, sizeof folder, "%s/", path) >= LONGEST) return LONG_WAY;
    return find_folder(folder, strlen(folder), place, 0) != UNKNOWN && !raw_lstat(place, status) ? 0 : LONG_WAY;
}

static FILE *short_fopen(const char *path, const char *mode) {
    int flags = *mode == 'r' ? O_RDONLY : O_WRONLY | O_CREAT | (*mode == 'w' ? O_TRUNC : O_APPEND);
    if (!*mode || !strchr("rwa", *mode) || mode[1 + strspn(mode + 1, "be")]) return NULL;
    int file = short_open(path, flags | (strchr(mode, 'e') ? O_CLOEXEC : 0), 0666);
    if (file < 0) return NULL;
    if (*mode == 'a') lseek(file, 0, SEEK_END);
    FILE *stream = fdopen(file, mode);
    if (!stream) close(file);
    return stream;
}

/* A call that works leaves errno as it was. */
#define SHORT_OR_LONG(short_way, long_way) \
    int before = errno, result = short_way; \
    if (result != -1) errno = before; \
    return result == LONG_WAY ? long_way : result;

#define OPEN(name) int name(const char *path, int flags, ...) { \
    va_list further; \
    va_start(further, flags); \
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(further, mode_t) : 0; \
    va_end(further); \
    SHORT_OR_LONG(short_open(path, flags, mode), ORIGINAL(name, int, -1, path, flags, mode)) \
}
#define CHECKED_OPEN(name) int name(const char *path, int flags) { \
    SHORT_OR_LONG(short_open(path, flags, 0), ORIGINAL(name, int, -1, path, flags)) \
}
#define FOPEN(name) FILE *name(const char *path, const char *mode) { \
    int before = errno; \
    FILE *stream = short_fopen(path, mode); \
    errno = before; \
    return stream ? stream : ORIGINAL(name, FILE *, NULL, path, mode); \
}
/* Before glibc 2.33 a program called these four under other names, with a version first. */
#define STAT(name, old_name, flags) \
    int ours_##name(const char *path, struct stat *status) __asm__(#name); \
    int ours_##name(const char *path, struct stat *status) { \
        SHORT_OR_LONG(short_stat(path, status), UNINTERRUPTED(syscall(SYS_newfstatat, AT_FDCWD, path, status, flags), -1)) \
    } \
    int ours_##old_name(int version, const char *path, struct stat *status) __asm__(#old_name); \
    int ours_##old_name(int version, const char *path, struct stat *status) { return ours_##name(path, status); }

OPEN(open)
OPEN(open64)
CHECKED_OPEN(__open_2)
CHECKED_OPEN(__open64_2)
FOPEN(fopen)
FOPEN(fopen64)
STAT(stat, __xstat, 0)
STAT(stat64, __xstat64, 0)
STAT(lstat, __lxstat, AT_SYMLINK_NOFOLLOW)
STAT(lstat64, __lxstat64, AT_SYMLINK_NOFOLLOW)

/* These have no short cut, and are only repeated. Each argument travels in a register, whatever its type. */
#define REPEATED(name, type, failure) \
    type ours_##name(long a, long b, long c, long d, long e) __asm__(#name); \
    type ours_##name(long a, long b, long c, long d, long e) { return ORIGINAL(name, type, failure, a, b, c, d, e); }
#define STATUS(name) REPEATED(name, int, -1)

STATUS(openat) STATUS(openat64) STATUS(creat) STATUS(creat64) STATUS(statx) STATUS(access) STATUS(faccessat)
STATUS(fstatat) STATUS(fstatat64) STATUS(__fxstatat) STATUS(__fxstatat64) STATUS(statvfs) STATUS(statvfs64)
STATUS(mkdir) STATUS(mkdirat) STATUS(mkfifo) STATUS(rmdir) STATUS(unlink) STATUS(unlinkat) STATUS(remove)
STATUS(rename) STATUS(renameat) STATUS(renameat2) STATUS(link) STATUS(linkat) STATUS(symlink) STATUS(symlinkat)
STATUS(chmod) STATUS(fchmod) STATUS(fchmodat) STATUS(chown) STATUS(fchown) STATUS(lchown) STATUS(fchownat)
STATUS(utimensat) STATUS(futimens) STATUS(truncate) STATUS(truncate64) STATUS(setxattr) STATUS(lsetxattr)
STATUS(chdir) STATUS(fchdir) STATUS(execve) STATUS(execv) STATUS(execvp) STATUS(connect) STATUS(bind)
REPEATED(readlink, long, -1) REPEATED(readlinkat, long, -1) REPEATED(getxattr, long, -1)
REPEATED(listxattr, long, -1) REPEATED(llistxattr, long, -1) REPEATED(opendir, void *, NULL)

/* A folder that only the view has really lies in a layer. The run is told the path by which it knows it. */
char *getcwd(char *buffer, size_t size) {
    char *path = ORIGINAL(getcwd, char *, NULL, buffer, size), *suffix = path ? strstr(path, LAYER_SUFFIX "/") : NULL;
    if (suffix) memmove(path, suffix + strlen(LAYER_SUFFIX), strlen(suffix + strlen(LAYER_SUFFIX)) + 1);
    return path;
}

static int name_shared_memory(const char *name, char *place) {
    name += strspn(name, "/");
    if (is_plain_name(name, strlen(name)) && !strchr(name, '/') && snprintf(place, LONGEST, "/dev/shm/%s", name) < LONGEST)
        return 1;
    errno = EINVAL;
    return 0;
}

/* A loader's worker makes and unlinks one of these for each tensor. A file that is made anew is nobody else's. */
int shm_open(const char *name, int flags, mode_t mode) {
    char entry[1 + LONGEST] = TEMPORARY, *place = entry + 1;
    if (!name_shared_memory(name, place)) return -1;
    flags |= O_NOFOLLOW | O_CLOEXEC;
    int journal = flags & O_CREAT && flags & O_EXCL ? open_ours("journal", O_WRONLY | O_APPEND) : -1;
    if (journal < 0) return UNINTERRUPTED(syscall(SYS_openat, AT_FDCWD, place, flags, mode), -1);
    int file = raw_open(place, flags, mode), error = errno;
    if (file >= 0 && write(journal, entry, strlen(entry) + 1) > 0) strcpy(last_shared_memory, place);
    close(journal);
    errno = error;
    return file;
}

int shm_unlink(const char *name) {
    char place[LONGEST];
    if (!name_shared_memory(name, place)) return -1;
    int is_ours = !strcmp(place, last_shared_memory);
    last_shared_memory[0] = 0;
    return UNINTERRUPTED(syscall(SYS_unlinkat, is_ours ? UNWATCHED : AT_FDCWD, place, 0), -1);
}
