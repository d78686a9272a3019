/* The hook and sandbox_exec for the common case, without an interpreter's start. Linux only.
 *
 * The common case is a daemon that is up and answers at once, and a command without input. Everything else
 * is the Python client's: this process becomes it, and it also words the refusals. Nearly always that happens
 * before anything is sent. What shows only later (a silent daemon, a remote backend) is handed over with the
 * open connection, so this program sends a request at most once and no command can run twice.
 *
 * It follows thin.py, sandbox_exec.py, hook_client.py and wire.py, and steps aside as soon as one
 * of them differs from what was installed with it. Memory is never freed: the process is short.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
enum { REQUEST = 'R', BODY = 'B', ACCEPTED = 'A', OUT = 'o', ERR = 'e', SIGNAL = 's', CLOSED = 'c', EXIT = 'x' };
enum { HEADER = 5, CHUNK = 1 << 16, MAX_PAYLOAD = 8 << 20, MAX_FRAME = 16 << 20 };
enum { DEADLINE_SECONDS = 8, SILENT_MS = 1000, CLOSING_MS = 2 };

/* native.py overwrites this in the compiled file, with strings that each end in NUL: those named below, then
 * a path and its stamp for each source, then an empty one. */
char settings[1 << 14] = "sandgate launcher settings";
enum { VERB, VERSION, PYTHON, CODE, HOME, STATE, DATA, CONFIG, SOURCES };
static char *setting[SOURCES + 1];

struct buffer {
    char *data;
    size_t size, room;
};

static const struct {
    int number;
    const char *name;
} forwarded[] = {{SIGINT, "INT"}, {SIGTERM, "TERM"}, {SIGHUP, "HUP"}, {SIGQUIT, "QUIT"}};

static char **arguments;
static int argument_count, daemon_fd = -1;
static bool is_hook;

/* Also to a descriptor that the caller left non-blocking. */
static bool write_all(int fd, const char *data, size_t size) {
    while (size) {
        ssize_t done = write(fd, data, size);
        if (done >= 0) {
            data += done;
            size -= (size_t)done;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

__attribute__((noreturn, format(printf, 1, 2))) static void stop(const char *format, ...) {
    char cause[PATH_MAX];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    signal(SIGPIPE, SIG_IGN);
    dprintf(2, "sandgate: %s%s\n", is_hook ? "blocked: " : "", cause);
    _exit(is_hook ? 2 : 125);
}

static void *allocated(void *memory) {
    if (!memory) stop("out of memory. Close some programs");
    return memory;
}

/* Where `size` more bytes fit. */
static char *reserve(struct buffer *buffer, size_t size) {
    if (buffer->size + size >= buffer->room) {
        buffer->room = 2 * (buffer->size + size) + 1;
        buffer->data = allocated(realloc(buffer->data, buffer->room));
    }
    return buffer->data + buffer->size;
}

static void append(struct buffer *buffer, const char *data, size_t size) {
    if (size) memcpy(reserve(buffer, size), data, size);
    buffer->size += size;
}

static void append_frame(struct buffer *buffer, char kind, const char *data, size_t size) {
    char header[HEADER] = {kind, (char)(size >> 24), (char)(size >> 16), (char)(size >> 8), (char)size};
    append(buffer, header, HEADER);
    append(buffer, data, size);
}

/* `stage` is how far the request has come: see `thin.take_over`. NULL if nothing at all was done. */
__attribute__((noreturn)) static void become_python(const char *stage) {
    char state[32] = "";
    if (stage) snprintf(state, sizeof state, "%s %d", stage, daemon_fd);
    if (daemon_fd >= 0) fcntl(daemon_fd, F_SETFD, 0);
    char *head[] = {setting[PYTHON], "-IS", "-c", setting[CODE], state};
    char **all = allocated(calloc(COUNT(head) + (size_t)argument_count + 1, sizeof *all));
    memcpy(all, head, sizeof head);
    memcpy(all + COUNT(head), arguments, (size_t)argument_count * sizeof *all);
    execv(all[0], all);
    stop("cannot start %s: %s. Install Sandgate again", all[0], strerror(errno));
}

/* A blocked signal waits through exec, until the Python client has a handler for it. */
static void mask(int how, int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    sigprocmask(how, &set, NULL);
}

static void handle(int number, void (*handler)(int)) {
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
}

static char *after(char *text) { return text + strlen(text) + 1; }

static bool sources_unchanged(void) {
    for (char *path = setting[SOURCES]; *path; path = after(after(path))) {
        struct stat file;
        char stamp[96];
        if (stat(path, &file)) return false;
        snprintf(stamp, sizeof stamp, "%llu %lld %lld.%ld", (unsigned long long)file.st_ino,
                 (long long)file.st_size, (long long)file.st_mtim.tv_sec, (long)file.st_mtim.tv_nsec);
        if (strcmp(stamp, after(path))) return false;
    }
    return true;
}

/* The variable, if it holds an absolute path. */
static const char *path_in(const char *name) {
    const char *value = getenv(name);
    return value && *value == '/' ? value : NULL;
}

static size_t without_last_slashes(const char *path) {
    size_t size = strlen(path);
    while (size && path[size - 1] == '/') size--;
    return size;
}

/* As `thin.use_folders`. */
static bool use_folders(void) {
    const char *home = getenv("HOME") ? getenv("HOME") : setting[HOME];
    size_t size = without_last_slashes(home);
    if (!*setting[HOME] || size != without_last_slashes(setting[HOME]) || memcmp(home, setting[HOME], size))
        return true;
    return !setenv("SANDGATE_STATE", setting[STATE], 0) && !setenv("SANDGATE_DATA", setting[DATA], 0) &&
           (path_in("XDG_CONFIG_HOME") || !setenv("SANDGATE_CONFIG", setting[CONFIG], 0));
}

/* As `thin.connect`: a private folder, a socket of the user's in it, and the user at the other end. */
static bool connect_daemon(void) {
    const char *base, *below;
    if ((base = path_in("SANDGATE_STATE"))) below = "";
    else if ((base = path_in("XDG_STATE_HOME"))) below = "/sandgate";
    else if ((base = path_in("HOME"))) below = "/.local/state/sandgate";
    else return false;
    char path[PATH_MAX], name[48];
    struct utsname machine;
    if (snprintf(path, sizeof path, "%s%s/run", base, below) >= (int)sizeof path || uname(&machine)) return false;
    snprintf(name, sizeof name, "%.40s.sock", machine.nodename);
    for (const char *letter = name; *letter; letter++)
        if (*letter == '/' || *letter & 0x80) return false;

    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0) return false;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", folder, name);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); /* A full queue must not hold it. */
    struct stat file;
    struct ucred peer;
    socklen_t size = sizeof peer;
    uid_t user = geteuid();
    bool connected = fd >= 0 && !fstat(folder, &file) && file.st_uid == user && !(file.st_mode & 077) &&
                     !fstatat(folder, name, &file, AT_SYMLINK_NOFOLLOW) && S_ISSOCK(file.st_mode) &&
                     file.st_uid == user && !connect(fd, (struct sockaddr *)&address, sizeof address) &&
                     !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.uid == user &&
                     !fcntl(fd, F_SETFL, 0);
    close(folder);
    if (connected) daemon_fd = fd;
    else if (fd >= 0) close(fd);
    return connected;
}

/* As Python reads the environment: it needs a `=`, and the first of a name counts. */
static bool counts(char **variable) {
    size_t name = strcspn(*variable, "=");
    for (char **earlier = environ; earlier < variable; earlier++)
        if (!strncmp(*earlier, *variable, name + 1)) return false;
    return (*variable)[name] == '=';
}

static void append_field(struct buffer *fields, const char *text) { append(fields, text, strlen(text) + 1); }

/* False if the daemon did not get all of it. It does nothing with a part. */
static bool send_request(mode_t creation_mask, const char *flags, struct buffer body) {
    static struct buffer fields, frames;
    char cwd[PATH_MAX], mask_text[16], count[16];
    if (!getcwd(cwd, sizeof cwd) || *cwd != '/' || !connect_daemon()) return false;
    snprintf(mask_text, sizeof mask_text, "%u", (unsigned)creation_mask);
    snprintf(count, sizeof count, "%d", argument_count);
    const char *head[] = {setting[VERSION], setting[VERB], cwd, mask_text, flags, count};
    for (size_t at = 0; at < COUNT(head); at++) append_field(&fields, head[at]);
    for (int at = 0; at < argument_count; at++) append_field(&fields, arguments[at]);
    for (char **variable = environ; *variable; variable++)
        if (counts(variable)) append_field(&fields, *variable);
    append_frame(&frames, REQUEST, fields.data, fields.size - 1);
    append_frame(&frames, BODY, body.data, body.size);
    if (send(daemon_fd, frames.data, frames.size, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)frames.size) return true;
    close(daemon_fd);
    daemon_fd = -1;
    return false;
}

/* The kind of the next frame, which stays unread. 0 if the connection has ended. */
static char next_kind(void) {
    char kind = 0;
    while (recv(daemon_fd, &kind, 1, MSG_PEEK) < 0 && errno == EINTR) continue;
    return kind;
}

static bool accepted_at_once(void) {
    return poll(&(struct pollfd){daemon_fd, POLLIN, 0}, 1, SILENT_MS) == 1 && next_kind() == ACCEPTED;
}

__attribute__((noreturn)) static void lost(void) {
    if (is_hook) stop("the daemon died before its verdict. Try again, or run `sandgate doctor`");
    stop("the daemon died, and the command with it. It was not run again: check what it did first");
}

static void receive_all(char *data, size_t size) {
    for (size_t have = 0; have < size;) {
        ssize_t done = read(daemon_fd, data + have, size - have);
        if (done > 0) have += (size_t)done;
        else if (!done || errno != EINTR) lost();
    }
}

/* The payload of the frame that was last received, with a NUL behind it. */
static struct buffer payload;

static char receive(void) {
    unsigned char header[HEADER];
    receive_all((char *)header, HEADER);
    size_t size = 0;
    for (int at = 1; at < HEADER; at++) size = size << 8 | header[at];
    if (size > MAX_FRAME - HEADER) lost();
    payload.size = 0;
    receive_all(reserve(&payload, size + 1), size);
    payload.data[payload.size = size] = 0;
    return (char)header[0];
}

static void overdue(int number) {
    static const char message[] =
        "sandgate: blocked: no verdict within 8 seconds. Try again, or run `sandgate doctor`\n";
    (void)number;
    write_all(2, message, sizeof message - 1);
    _exit(2);
}

/* The Python client finds the call on its standard input, and the deadline still running. */
__attribute__((noreturn)) static void hand_over_hook(const char *stage, struct buffer call) {
    int copy = memfd_create("call", MFD_CLOEXEC);
    if (copy < 0 || !write_all(copy, call.data, call.size) || lseek(copy, 0, SEEK_SET) || dup2(copy, 0))
        stop("the hook failed (%s). Run `sandgate doctor`", strerror(errno));
    mask(SIG_BLOCK, SIGALRM);
    become_python(stage);
}

__attribute__((noreturn)) static void hook(void) {
    static struct buffer call, answer;
    handle(SIGALRM, overdue);
    mask(SIG_UNBLOCK, SIGALRM);
    alarm(DEADLINE_SECONDS);
    for (ssize_t done = 1; done && call.size <= MAX_PAYLOAD; call.size += (size_t)done)
        if ((done = read(0, reserve(&call, CHUNK), CHUNK)) < 0)
            stop("the hook cannot read its input (%s). Run `sandgate doctor`", strerror(errno));
    if (call.size > MAX_PAYLOAD || !send_request(022, "", call)) hand_over_hook("unsent", call);
    if (!accepted_at_once()) hand_over_hook("sent", call);
    for (char kind; (kind = receive()) != EXIT;) {
        if (kind == OUT) append(&answer, payload.data, payload.size); /* Half an answer would let the original run. */
        if (kind == ERR && !write_all(2, payload.data, payload.size)) _exit(2);
    }
    if (!write_all(1, answer.data, answer.size))
        stop("the hook cannot write its answer (%s). Run `sandgate doctor`", strerror(errno));
    _exit(strcmp(payload.data, "0") ? 2 : 0);
}

/* One small write, so that a signal handler's frame cannot land inside another. If it fails, the command has
 * ended and its status is on the way. */
static void tell(char kind, const char *text) {
    char frame[HEADER + 8] = {kind, 0, 0, 0, (char)strlen(text)};
    strcpy(frame + HEADER, text);
    send(daemon_fd, frame, HEADER + strlen(text), MSG_NOSIGNAL);
}

static void forward(int number) {
    int before = errno;
    for (size_t at = 0; at < COUNT(forwarded); at++)
        if (forwarded[at].number == number) tell(SIGNAL, forwarded[at].name);
    errno = before;
}

static bool same_file(const struct stat *one, const struct stat *other) {
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

/* A caller that has no input closes its end just after the start, which may be after this looks. */
static bool pipe_is_finished(void) {
    struct pollfd input = {0, POLLIN, 0};
    return poll(&input, 1, CLOSING_MS) == 1 && input.revents == POLLHUP;
}

__attribute__((noreturn)) static void execute(const struct stat streams[3]) {
    struct stat null;
    bool from_null = !stat("/dev/null", &null) && same_file(&streams[0], &null);
    if (!from_null && !(S_ISFIFO(streams[0].st_mode) && pipe_is_finished())) become_python(NULL);
    char flags[8];
    snprintf(flags, sizeof flags, "r%s%se%s", same_file(&streams[1], &streams[2]) ? "m" : "",
             isatty(2) ? "p" : "", from_null ? "n" : "");
    mode_t creation_mask = umask(0);
    umask(creation_mask);
    if (!send_request(creation_mask, flags, (struct buffer){0})) become_python(NULL);
    if (!accepted_at_once()) become_python("sent");
    receive();
    for (size_t at = 0; at < COUNT(forwarded); at++) {
        struct sigaction given;
        if (!sigaction(forwarded[at].number, NULL, &given) && given.sa_handler != SIG_IGN)
            handle(forwarded[at].number, forward);
    }
    for (char kind; (kind = next_kind()) != EXIT;) {
        if (!kind) lost();
        if (kind != OUT && kind != ERR) {
            for (size_t at = 0; at < COUNT(forwarded); at++) mask(SIG_BLOCK, forwarded[at].number);
            become_python("accepted");
        }
        receive();
        if (write_all(kind == OUT ? 1 : 2, payload.data, payload.size)) continue;
        if (errno != EPIPE)
            stop("the command was stopped: cannot write its standard %s: %s. Send that elsewhere",
                 kind == OUT ? "output" : "error", strerror(errno));
        tell(CLOSED, (char[]){kind, 0});
    }
    receive();
    char *end;
    long status = strtol(payload.data, &end, 10);
    if (end == payload.data || *end) stop("the daemon gave no exit status. Run `sandgate doctor`");
    _exit((int)status);
}

int main(int argc, char **argv) {
    setting[0] = settings;
    for (int at = 1; at <= SOURCES; at++) setting[at] = after(setting[at - 1]);
    is_hook = !strcmp(setting[VERB], "hook");
    argument_count = argc ? argc - 1 : 0;
    arguments = argv + 1;
    struct stat streams[3];
    for (int fd = 0; fd < 3; fd++)
        if (fstat(fd, &streams[fd])) become_python(NULL); /* A closed stream must not become the socket. */
    if (getenv("SANDGATE_DEBUG") || !sources_unchanged() || !use_folders()) become_python(NULL);
    signal(SIGPIPE, SIG_IGN); /* As in Python: a failed write is an error, not the end. */
    signal(SIGXFSZ, SIG_IGN);
    if (is_hook) hook();
    execute(streams);
}
