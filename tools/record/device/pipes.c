// The order that pipes, sockets and exits give processes. Each function passes its call on unchanged.
#undef _FORTIFY_SOURCE // which defines some of these functions itself
#include "interpose.h"
#include "processes.h"

#include <errno.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's own names are reserved

// Empty for a file that is no channel.
typedef struct {
    char text[64];
} ChannelName;

// Linux does not tell which socket is the other end of a pair, so each has a link beside the logs that does.
static bool pair_path(char *path, ino_t inode) {
    const char *folder = getenv(RECORD_FOLDER_VARIABLE);
    return folder && snprintf(path, PATH_MAX, "%s/%ju.pair", folder, (uintmax_t)inode) < PATH_MAX;
}

API int socketpair(int domain, int type, int protocol, int ends[2]) {
    int result = REAL(socketpair)(domain, type, protocol, ends), saved = errno;
    struct stat own, other;
    char path[PATH_MAX], target[32];
    for (int i = 0; result == 0 && i < 2; i++) {
        if (fstat(ends[i], &own) != 0 || fstat(ends[1 - i], &other) != 0 || !pair_path(path, own.st_ino))
            break;
        snprintf(target, sizeof target, "%ju", (uintmax_t)other.st_ino);
        UNUSED int linked = symlink(target, path); // without it the ends are told by their processes
    }
    errno = saved;
    return result;
}

static void name_local_socket(ChannelName *name, int file, ino_t inode, bool writes) {
    char path[PATH_MAX], other[32] = {0};
    struct ucred peer;
    if (pair_path(path, inode) && readlink(path, other, sizeof other - 1) > 0) {
        if (writes)
            snprintf(other, sizeof other, "%ju", (uintmax_t)inode);
        snprintf(name->text, sizeof name->text, "socket %s", other);
    } else if (getsockopt(file, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0) {
        snprintf(name->text, sizeof name->text, "process %d to %d", writes ? getpid() : peer.pid,
                 writes ? peer.pid : getpid());
    }
}

// All processes run on one machine, so two ports tell a connection. IPv4 has its port where IPv6 does.
static void name_socket(ChannelName *name, int file, ino_t inode, bool writes) {
    struct sockaddr_in6 own = {0}, peer = {0};
    if (getsockname(file, (struct sockaddr *)&own, &(socklen_t){sizeof own}) != 0)
        return;
    if (own.sin6_family == AF_UNIX)
        name_local_socket(name, file, inode, writes);
    else if ((own.sin6_family == AF_INET || own.sin6_family == AF_INET6) &&
             getpeername(file, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0)
        snprintf(name->text, sizeof name->text, "port %u to %u", (writes ? own : peer).sin6_port,
                 (writes ? peer : own).sin6_port);
}

// The device's own reads and writes are not the program's.
static ChannelName channel_of(int file, bool writes) {
    ChannelName name;
    struct stat status;
    name.text[0] = '\0';
    if (session_is_locked() || !processes_share() || fstat(file, &status) != 0)
        return name;
    if (S_ISFIFO(status.st_mode))
        snprintf(name.text, sizeof name.text, "pipe %ju %ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    else if (S_ISSOCK(status.st_mode))
        name_socket(&name, file, status.st_ino, writes);
    return name;
}

static ChannelName before_write(int file, size_t bytes) {
    int saved = errno;
    ChannelName name = channel_of(file, true);
    if (*name.text && bytes)
        channel_note_write(name.text, bytes);
    errno = saved;
    return name;
}

static ssize_t after_write(const ChannelName *name, size_t bytes, ssize_t written) {
    int saved = errno;
    if (*name->text && written != (ssize_t)bytes)
        channel_note_unwritten(name->text, bytes - (size_t)MAX(written, 0));
    errno = saved;
    return written;
}

static ssize_t after_read(int file, int flags, ssize_t bytes) {
    if (bytes <= 0 || flags & MSG_PEEK)
        return bytes;
    int saved = errno;
    ChannelName name = channel_of(file, false);
    if (*name.text)
        channel_note_read(name.text, (size_t)bytes);
    errno = saved;
    return bytes;
}

static size_t bytes_of(const struct iovec *parts, size_t count) {
    size_t bytes = 0;
    for (size_t i = 0; parts && count <= IOV_MAX && i < count; i++)
        bytes += parts[i].iov_len;
    return bytes;
}

#define WRITES(bytes, call)                                                                                            \
    size_t total = bytes;                                                                                              \
    ChannelName name = before_write(file, total);                                                                      \
    return after_write(&name, total, call)

API ssize_t write(int file, const void *data, size_t bytes) {
    WRITES(bytes, REAL(write)(file, data, bytes));
}

API ssize_t writev(int file, const struct iovec *parts, int count) {
    WRITES(bytes_of(parts, (size_t)count), REAL(writev)(file, parts, count));
}

API ssize_t send(int file, const void *data, size_t bytes, int flags) {
    WRITES(bytes, REAL(send)(file, data, bytes, flags));
}

API ssize_t sendto(int file, const void *data, size_t bytes, int flags, __CONST_SOCKADDR_ARG to, socklen_t length) {
    WRITES(bytes, REAL(sendto)(file, data, bytes, flags, to, length));
}

API ssize_t sendmsg(int file, const struct msghdr *message, int flags) {
    WRITES(bytes_of(message->msg_iov, message->msg_iovlen), REAL(sendmsg)(file, message, flags));
}

API ssize_t read(int file, void *data, size_t room) {
    return after_read(file, 0, REAL(read)(file, data, room));
}

API ssize_t readv(int file, const struct iovec *parts, int count) {
    return after_read(file, 0, REAL(readv)(file, parts, count));
}

API ssize_t recv(int file, void *data, size_t room, int flags) {
    return after_read(file, flags, REAL(recv)(file, data, room, flags));
}

API ssize_t recvfrom(int file, void *data, size_t room, int flags, __SOCKADDR_ARG from, socklen_t *length) {
    return after_read(file, flags, REAL(recvfrom)(file, data, room, flags, from, length));
}

API ssize_t recvmsg(int file, struct msghdr *message, int flags) {
    return after_read(file, flags, REAL(recvmsg)(file, message, flags));
}

// NOLINTBEGIN(bugprone-reserved-identifier): programs that are built with _FORTIFY_SOURCE call these

API ssize_t __read_chk(int file, void *data, size_t room, size_t real_room) {
    return after_read(file, 0, REAL(__read_chk)(file, data, room, real_room));
}

API ssize_t __recv_chk(int file, void *data, size_t room, size_t real_room, int flags) {
    return after_read(file, flags, REAL(__recv_chk)(file, data, room, real_room, flags));
}

// NOLINTEND(bugprone-reserved-identifier)

API pid_t waitpid(pid_t wanted, int *status, int options) {
    pid_t child = REAL(waitpid)(wanted, status, options);
    int saved = errno;
    if (child > 0 && !session_is_locked() && processes_share())
        processes_follow_exit(child);
    errno = saved;
    return child;
}

API pid_t wait(int *status) {
    return waitpid(-1, status, 0);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
