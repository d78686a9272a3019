/* Takes the supervisor's short way in C, once short_way.py has named a tree for it. Linux only.
 *
 * A tree is a folder below which all paths are treated alike. In a package, one claim serves for each name
 * that comes or goes. In any other tree, each new name is claimed. Every other call goes back to Python,
 * unanswered. The supervisor has one thread, so nothing else runs meanwhile. compiled_loop.py is the caller.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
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

enum { LONGEST = 256, NUMBERS = 512, TREES = 1024, THREADS = 64, SKIPPED = 64, TICKS = 3 };
enum { UNUSUAL, PAUSED, INTERRUPTED };

static struct usual {
    bool known, follows, makes_folder;
    int at, named; /* Which arguments hold the descriptor, or -1, and the name. */
} usual[NUMBERS];

static char skipped[SKIPPED][LONGEST];
static int skipped_count;

/* A tree displaces an earlier one with the same hash. Those of an earlier generation are forgotten. */
static struct tree {
    uint64_t generation, period;
    int session, writer, claims, package;
    size_t length;
    char name[LONGEST], head[LONGEST + 64];
    char last[LONGEST]; /* A name that was free of links in that period, and whose claim is still open. */
} trees[TREES];
static uint64_t generation = 1, period = 1;

/* The last call of each thread that was served. compiled_loop.py repeats these sizes. */
struct call {
    int thread, number, writer;
    char claimed[LONGEST];
} calls[THREADS];
int call_count;

void describe(int number, int follows, int makes_folder, int at, int named)
{
    if (number < NUMBERS)
        usual[number] = (struct usual){true, follows, makes_folder, at, named};
}

/* Python has to name the package that is below a folder of this name, which comes between slashes. */
void skip(const char *name)
{
    if (skipped_count < SKIPPED)
        snprintf(skipped[skipped_count++], LONGEST, "%s", name);
}

static uint32_t mix(uint32_t hash, char letter)
{
    return (hash ^ (unsigned char)letter) * 16777619;
}

/* Claims in the tree start with `head`, and are appended to the file `claims`. `last` was just claimed. */
void remember(int session, int writer, const char *name, int package, int claims, const char *head,
              const char *last)
{
    uint32_t hash = session;
    for (const char *letter = name; *letter; letter++)
        hash = mix(hash, *letter);
    struct tree *tree = &trees[hash % TREES];
    if (strlen(name) >= LONGEST || strlen(head) >= sizeof tree->head || strlen(last) >= LONGEST)
        return;
    *tree = (struct tree){generation, period, session, writer, claims, package, strlen(name), "", "", ""};
    strcpy(tree->name, name);
    strcpy(tree->head, head);
    strcpy(tree->last, last);
}

void forget(void)
{
    generation++;
}

void expect_closing(void)
{
    period++;
}

/* The innermost that holds `name`, or with `or_is` has that name, if no part of it is empty or only dots. */
static struct tree *tree_of(int session, const char *name, bool or_is)
{
    struct tree *found = NULL;
    uint32_t hash = session;
    for (size_t length = 0, end = strlen(name) + or_is; length < end; hash = mix(hash, name[length++])) {
        if (name[length] == '/') {
            const char *next = name + length + 1;
            while (*next == '.')
                next++;
            if (*next == '/' || !*next)
                return NULL;
        } else if (name[length]) {
            continue;
        }
        struct tree *tree = &trees[hash % TREES];
        bool current = tree->generation == generation && tree->session == session;
        if (current && tree->length == length && !memcmp(tree->name, name, length))
            found = tree;
    }
    return found;
}

/* The last thread's link stays open while `serve` runs: finding it in /proc costs more than reading it. */
static uint32_t link_owner;
static int open_link = -1;

static void release(int *descriptor)
{
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

static ssize_t read_current_folder(uint32_t thread, char name[LONGEST])
{
    ssize_t size = open_link >= 0 && link_owner == thread ? readlinkat(open_link, "", name, LONGEST) : -1;
    if (size >= 0)
        return size;
    release(&open_link);
    snprintf(name, LONGEST, "/proc/%u/cwd", link_owner = thread);
    open_link = open(name, O_PATH | O_NOFOLLOW);
    return readlinkat(open_link, "", name, LONGEST);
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
    if (at == AT_FDCWD) {
        size = read_current_folder(notice->thread, name);
    } else {
        snprintf(link, sizeof link, "/proc/%u/fd/%d", notice->thread, at);
        size = readlink(link, name, LONGEST);
    }
    const char *rest = strncmp(given, "./", 2) ? given : given + 2;
    if (size <= 0 || size + 1 + strlen(rest) >= LONGEST)
        return false;
    name[size] = '/';
    return strcpy(name + size + 1, rest);
}

/* The folder that the last names were made in. It is found again each millisecond, as the host may move it. */
static int open_folder = -1;
static uint64_t folder_opened;

static int open_plain(int root, const char *name, int flags)
{
    uint64_t how[] = {O_PATH | flags, 0, IN_ROOT | NO_LINKS};
    return syscall(OPENAT2, root, name, how, sizeof how);
}

/* When it says no, errno is ENOENT only if no link is on the way. `beside` means that the last call made a
 * name in the same folder. */
static bool is_there(int root, char *name, bool beside, uint64_t moment)
{
    char *slash = strrchr(name, '/');
    if (!beside || moment - folder_opened >= 1000000)
        release(&open_folder);
    if (!beside) {
        int found = open_plain(root, name, O_NOFOLLOW);
        return found >= 0 && !close(found);
    }
    if (open_folder < 0) {
        *slash = 0;
        open_folder = open_plain(root, name, O_DIRECTORY);
        *slash = '/';
        folder_opened = moment;
    }
    return open_folder >= 0 && !fstatat(open_folder, slash + 1, &(struct stat){0}, AT_SYMLINK_NOFOLLOW);
}

/* As `claims.line` and `claims.append`, for a name that JSON takes as it is. */
static bool append_claim(const struct tree *tree, const char *name, uint64_t moment)
{
    const char *rest = tree->package ? "" : name + tree->length;
    for (int index = 0; index < skipped_count && *rest; index++)
        if (strstr(name + (strrchr(tree->name, '/') - tree->name), skipped[index]))
            return false;
    for (const unsigned char *letter = (const unsigned char *)rest; *letter; letter++)
        if (*letter < ' ' || *letter > '~' || *letter == '"' || *letter == '\\')
            return false;
    char line[sizeof tree->head + LONGEST + 64], digits[24] = "", *first = digits + sizeof digits - 1;
    do /* snprintf would take a twentieth of the call's time. */
        *--first = '0' + moment % 10;
    while (moment /= 10);
    char *end = stpcpy(stpcpy(stpcpy(stpcpy(line, tree->head), rest), "\","), first);
    ssize_t size = stpcpy(end, tree->package ? ",null,\"\",true]" : ",[],\"\",false]") - line;
    if (flock(tree->claims, LOCK_EX))
        return false;
    bool written = write(tree->claims, line, size) == size;
    flock(tree->claims, LOCK_UN);
    return written;
}

/* The last caller's session is kept while `serve` runs, since a `setsid` ends that. */
static uint32_t session_owner;

static int session_of(uint32_t thread)
{
    static int session;
    return session = thread == session_owner ? session : getsid(session_owner = thread);
}

/* As `ShortWay.claim`. `root` is the sandbox's `/`. */
int claim(const struct notice *notice, int root)
{
    char name[LONGEST];
    if (notice->number >= NUMBERS || !usual[notice->number].known)
        return false;
    if (!read_name(notice, &usual[notice->number], name))
        return false;
    const struct usual *call = &usual[notice->number];
    struct tree *tree = tree_of(session_of(notice->thread), name, call->makes_folder);
    if (!tree)
        return false;
    bool top = !name[tree->length], current = tree->period == period, exists = false;
    bool must_be_new = call->follows || !tree->package || top;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t moment = now.tv_sec * 1000000000LL + now.tv_nsec;
    static char previous[LONGEST];
    size_t length = strrchr(name, '/') + 1 - name;
    bool beside = call->follows && !strncmp(previous, name, length) && !strchr(previous + length, '/');
    strcpy(previous, call->follows ? name : "");
    if (must_be_new || !current || strncmp(tree->last, name, length)) {
        exists = is_there(root, name, beside, moment);
        if (exists ? must_be_new && !call->makes_folder : errno != ENOENT || top)
            return false;
    }
    int index = 0;
    while (index < call_count && calls[index].thread != (int)notice->thread)
        index++;
    if (index == THREADS)
        return false;
    /* `mkdir -p` tries each folder on its way, and changes nothing where one exists. */
    bool idle = exists && must_be_new;
    if (!idle) {
        bool claimed = current && (tree->package || !strcmp(tree->last, name));
        if (!claimed && !append_claim(tree, name, moment))
            return false;
        tree->period = period;
        strcpy(tree->last, name);
    }
    call_count += index == call_count;
    calls[index] = (struct call){notice->thread, notice->number, tree->writer, ""};
    strcpy(calls[index].claimed, idle ? "" : tree->package ? tree->name : name);
    return true;
}

static volatile sig_atomic_t woken;

static void wake(int signal)
{
    woken = signal;
}

/* A `poll` before each call would cost a tenth of its time, so this waits in the receiving call itself.
 * A signal ends the wait, at each request and each tick. One that comes just too early is made up by a tick. */
static int receive(struct notice *notice, int root, int listener, int requests)
{
    woken = SIGALRM; /* A request may be waiting already. */
    for (int idle = -1; idle < TICKS;) {
        memset(notice, 0, sizeof *notice);
        if (woken) {
            woken = 0;
            idle++;
            if (poll(&(struct pollfd){requests, POLLIN, 0}, 1, 0))
                return INTERRUPTED;
        } else if (syscall(SYS_ioctl, listener, RECEIVE, notice)) {
            if (errno != EINTR)
                return INTERRUPTED;
        } else if (claim(notice, root)) {
            idle = 0;
            while (syscall(SYS_ioctl, listener, SEND, &(struct answer){notice->id, 0, 0, CONTINUE}))
                if (errno != EINTR)
                    break;
        } else {
            return UNUSUAL;
        }
    }
    return PAUSED;
}

/* Serves calls until one is UNUSUAL, which is then in `notice`, none comes in time, or the daemon speaks. */
int serve(struct notice *notice, int root, int listener, int requests, int milliseconds)
{
    static sigset_t alarm;
    if (!sigismember(&alarm, SIGALRM)) {
        sigaddset(&alarm, SIGALRM);
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = wake}, NULL);
        fcntl(requests, F_SETSIG, SIGALRM);
        fcntl(requests, F_SETOWN, getpid());
        fcntl(requests, F_SETFL, fcntl(requests, F_GETFL) | O_ASYNC);
    }
    struct timeval tick = {0, milliseconds * 1000 / TICKS};
    call_count = 0;
    if (setitimer(ITIMER_REAL, &(struct itimerval){tick, tick}, NULL))
        return INTERRUPTED;
    sigprocmask(SIG_UNBLOCK, &alarm, NULL);
    int outcome = receive(notice, root, listener, requests);
    sigprocmask(SIG_BLOCK, &alarm, NULL); /* Python must not be interrupted while it answers a call. */
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    release(&open_link);
    release(&open_folder);
    session_owner = 0;
    return outcome;
}
