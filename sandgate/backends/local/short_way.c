/* Repeats the supervisor's short way, for the folders in which short_way.py has just taken it. Linux only.
 *
 * A call that is not like an earlier one in its folder or package goes back to Python, unanswered. The
 * supervisor has one thread, so nothing else runs meanwhile. compiled_loop.py is the caller.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

/* As in the kernel's headers, which not every system with a compiler has. */
struct notice {
    uint64_t id;
    uint32_t thread, flags, number, architecture;
    uint64_t instruction, arguments[6];
};
struct answer {
    uint64_t id, value;
    uint32_t error, flags;
};
static const unsigned long RECEIVE = 0xC0502100, SEND = 0xC0182101;
enum { CONTINUE = 1, OPENAT2 = 437, NO_LINKS = 0x04, IN_ROOT = 0x10 };

enum { LONGEST = 256, NUMBERS = 512, FOLDERS = 2048, THREADS = 64 };
enum { UNUSUAL, PAUSED, INTERRUPTED };

static struct usual {
    bool known, follows;
    int at, named; /* Which arguments hold the descriptor, or -1, and the name. */
} usual[NUMBERS];

/* A folder displaces an earlier one with the same hash. Those of an earlier generation are forgotten. */
static struct folder {
    uint64_t generation;
    int session, writer, claims;
    size_t package; /* How much of the name is a package that is claimed already, or 0. */
    char name[LONGEST], head[LONGEST + 64];
} folders[FOLDERS];
static uint64_t generation = 1;

/* The last call of each thread that was served. */
struct call {
    int thread, number, writer;
    char claimed[LONGEST];
} calls[THREADS];
int call_count;

void describe(int number, int follows, int at, int named)
{
    if (number < NUMBERS)
        usual[number] = (struct usual){true, follows, at, named};
}

static struct folder *place_of(int session, const char *name, size_t length)
{
    uint32_t hash = session;
    for (size_t index = 0; index < length; index++)
        hash = (hash ^ (unsigned char)name[index]) * 16777619;
    return &folders[hash % FOLDERS];
}

/* A claim on a name in the folder starts with `head`, and is appended to the file `claims`.
 * Without a head, the folder is a package that is claimed already. */
void remember(int session, int writer, const char *name, int claims, const char *head)
{
    struct folder *folder = place_of(session, name, strlen(name));
    if (strlen(name) >= sizeof folder->name || strlen(head) >= sizeof folder->head)
        return;
    *folder = (struct folder){generation, session, writer, claims, *head ? 0 : strlen(name), "", ""};
    strcpy(folder->name, name);
    strcpy(folder->head, head);
}

void forget(void)
{
    generation++;
}

static struct folder *known(int session, const char *name, size_t length)
{
    struct folder *folder = place_of(session, name, length);
    bool same = folder->generation == generation && folder->session == session;
    return same && strlen(folder->name) == length && !memcmp(folder->name, name, length) ? folder : NULL;
}

/* A folder within a known package is treated like it, if no link or ".." is on the way. */
static struct folder *learn(int session, const char *name, size_t length, int root)
{
    struct folder *package = NULL;
    for (size_t end = length; end && !package;)
        if (name[--end] == '/')
            package = known(session, name, end);
    if (!package || !package->package)
        return NULL;
    struct folder inner = *package;
    memcpy(inner.name, name, length);
    inner.name[length] = 0;
    uint64_t how[] = {O_PATH | O_DIRECTORY, 0, IN_ROOT | NO_LINKS};
    int fd = strstr(inner.name, "/..") ? -1 : syscall(OPENAT2, root, inner.name, how, sizeof how);
    if (fd < 0)
        return NULL;
    close(fd);
    return memcpy(place_of(session, name, length), &inner, sizeof inner);
}

/* As `CallPaths.short_name`. */
static bool read_name(const struct notice *notice, const struct usual *call, char name[LONGEST])
{
    char given[LONGEST], link[64];
    struct iovec ours = {given, LONGEST}, theirs = {(void *)notice->arguments[call->named], LONGEST};
    ssize_t size = process_vm_readv(notice->thread, &ours, 1, &theirs, 1, 0);
    if (size <= 0 || !memchr(given, 0, size))
        return false;
    if (given[0] == '/')
        return strcpy(name, given);
    int at = call->at < 0 ? AT_FDCWD : (int)notice->arguments[call->at];
    if (at == AT_FDCWD)
        snprintf(link, sizeof link, "/proc/%u/cwd", notice->thread);
    else
        snprintf(link, sizeof link, "/proc/%u/fd/%d", notice->thread, at);
    const char *rest = strncmp(given, "./", 2) ? given : given + 2;
    size = readlink(link, name, LONGEST);
    if (size <= 0 || size + 1 + strlen(rest) >= LONGEST)
        return false;
    name[size] = '/';
    return strcpy(name + size + 1, rest);
}

/* As `claims.line` and `claims.append`, for a name that JSON takes as it is. */
static bool append_claim(const struct folder *folder, const char *last)
{
    for (const unsigned char *letter = (const unsigned char *)last; *letter; letter++)
        if (*letter < ' ' || *letter > '~' || *letter == '"' || *letter == '\\')
            return false;
    char line[sizeof folder->head + LONGEST + 64];
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    long long moment = now.tv_sec * 1000000000LL + now.tv_nsec;
    int size = snprintf(line, sizeof line, "%s%s\",%lld,[],\"\",false]", folder->head, last, moment);
    if (flock(folder->claims, LOCK_EX))
        return false;
    bool written = write(folder->claims, line, size) == size;
    flock(folder->claims, LOCK_UN);
    return written;
}

/* As `ShortWay.claim`. `root` is the sandbox's `/`. */
int claim(const struct notice *notice, int root)
{
    char name[LONGEST];
    if (notice->number >= NUMBERS || !usual[notice->number].known)
        return false;
    if (!read_name(notice, &usual[notice->number], name))
        return false;
    const char *slash = strrchr(name, '/');
    if (!slash || !slash[1])
        return false;
    size_t length = slash - name;
    int session = getsid(notice->thread);
    const struct folder *folder = known(session, name, length);
    if (!folder && !(folder = learn(session, name, length, root)))
        return false;
    struct stat info;
    if (usual[notice->number].follows || !folder->package)
        if (!fstatat(root, name + 1, &info, AT_SYMLINK_NOFOLLOW) || errno != ENOENT)
            return false;
    int index = 0;
    while (index < call_count && calls[index].thread != (int)notice->thread)
        index++;
    if (index == THREADS || (!folder->package && !append_claim(folder, slash + 1)))
        return false;
    call_count += index == call_count;
    calls[index] = (struct call){notice->thread, notice->number, folder->writer, ""};
    memcpy(calls[index].claimed, name, folder->package ? folder->package : strlen(name));
    return true;
}

/* Serves calls until one is UNUSUAL, which is then in `notice`, none comes in time, or the daemon speaks. */
int serve(struct notice *notice, int root, int listener, int requests, int milliseconds)
{
    struct pollfd waiting[] = {{listener, POLLIN, 0}, {requests, POLLIN, 0}};
    call_count = 0;
    for (;;) {
        int ready = poll(waiting, 2, milliseconds);
        if (ready == 0)
            return PAUSED;
        if (ready < 0 || waiting[1].revents || !(waiting[0].revents & POLLIN))
            return INTERRUPTED;
        memset(notice, 0, sizeof *notice);
        if (syscall(SYS_ioctl, listener, RECEIVE, notice))
            return INTERRUPTED;
        if (!claim(notice, root))
            return UNUSUAL;
        syscall(SYS_ioctl, listener, SEND, &(struct answer){notice->id, 0, 0, CONTINUE});
    }
}
