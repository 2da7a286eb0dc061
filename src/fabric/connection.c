#include "fabric/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/descriptor.h"
#include "base/kept.h"
#include "base/log.h"
#include "base/shortage.h"

enum { EVENTS_PER_DISPATCH = 64, PAUSE_WHEN_STUCK_US = 10000 };

/* A watched descriptor. Two members that call each other at once have two sockets. A peer's pidfd
 * is watched too, since a child that skipped the fork handlers keeps its sockets open. */
struct connection {
    struct list node;
    int fd;
    bool is_pidfd;
    pid_t pid;
    struct peer *peer; /* NULL until a caller has said who it is */
};

/* Takes over `fd` on success. */
static struct connection *watch(struct member *self, int fd)
{
    struct connection *connection = calloc(1, sizeof *connection);
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = connection};
    if (!connection || epoll_ctl(kept_fd(self->epoll), EPOLL_CTL_ADD, fd, &event) != 0) {
        free(connection);
        return NULL;
    }
    connection->fd = fd;
    list_append(&self->connections, &connection->node);
    return connection;
}

/* A peer's first socket stays open for as long as the data path may still send on it. */
static void close_unless_peers(struct connection *connection)
{
    if (!connection->peer || connection->peer->socket != connection->fd)
        kept_close(&connection->fd);
}

static void unwatch(struct member *self, struct connection *connection)
{
    epoll_ctl(kept_fd(self->epoll), EPOLL_CTL_DEL, kept_fd(connection->fd), NULL);
    if (!connection->is_pidfd)
        shutdown(kept_fd(connection->fd), SHUT_RDWR);
    close_unless_peers(connection);
    list_remove(&connection->node);
    free(connection);
}

static void drop_peer(struct member *self, struct peer *peer)
{
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that list_remove() unlinks a node
    LIST_FOR_EACH (node, &self->connections) {
        struct connection *connection = CONTAINER_OF(node, struct connection, node);
        if (connection->peer == peer)
            unwatch(self, connection);
    }
    peer_remove(peer);
}

static void drop(struct member *self, struct connection *connection)
{
    if (connection->peer)
        drop_peer(self, connection->peer);
    else
        unwatch(self, connection);
}

/* Returns the process id at the other end, or -errno. */
static pid_t check_user(int socket)
{
    struct ucred other;
    socklen_t size = sizeof other;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &other, &size) != 0)
        return -errno;
    if (other.uid == geteuid())
        return other.pid;
    log_message("refused a process of another user: a fabric belongs to one user");
    return -EACCES;
}

/* Takes over `socket`, and refuses another user before anything is sent. Returns 0 or -errno. */
static int watch_socket(struct member *self, int socket, struct connection **connection)
{
    pid_t pid = check_user(socket);
    if (pid >= 0 && (*connection = watch(self, socket))) {
        (*connection)->pid = pid;
        return 0;
    }
    kept_close(&socket);
    return pid < 0 ? pid : -ENOMEM;
}

/* Linux counts all of a user's descriptors in flight against the sender's soft limit, which many
 * processes that start together can reach. Needs the member's mutex. */
static int send_with_descriptors(int socket, struct message message,
                                 const struct enclosures *enclosures)
{
    struct rlimit limit;
    int error = message_send(kept_fd(socket), message, enclosures);
    if (error != -ETOOMANYREFS || getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return error;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    error = message_send(kept_fd(socket), message, enclosures);
    setrlimit(RLIMIT_NOFILE, &limit);
    return error;
}

static int greet(struct member *self, int socket, uint64_t to_incarnation)
{
    struct message hello = {
        .kind = MESSAGE_HELLO,
        .member = self->roster.member,
        .incarnation = self->roster.incarnation,
        .to_incarnation = to_incarnation,
    };
    for (int i = 0; i < ENCLOSURE_COUNT; i++)
        if (kept_fd(self->for_peers.fds[i]) != self->for_peers.fds[i])
            return -EBADF;
    return send_with_descriptors(socket, hello, &self->for_peers);
}

static int call(struct member *self, uint32_t member)
{
    uint64_t incarnation = roster_incarnation(&self->roster, member);
    int socket = roster_connect(&self->roster, member);
    if (socket < 0)
        return socket;
    struct connection *connection;
    int error = watch_socket(self, socket, &connection);
    if (error)
        return error;
    error = greet(self, socket, incarnation);
    if (!error && !(connection->peer = peer_create(self, member, incarnation, socket)))
        error = -ENOMEM;
    if (error)
        unwatch(self, connection);
    return error == -EPIPE || error == -ECONNRESET ? -EHOSTUNREACH : error;
}

int connection_reach(struct member *self, uint32_t member, struct peer **peer)
{
    mutex_lock(&self->mutex);
    int error = kept_vital_is_lost() ? -EBADF : self->peers[member] ? 0 : call(self, member);
    if (!error) {
        *peer = self->peers[member];
        peer_hold(*peer);
    }
    mutex_unlock(&self->mutex);
    return error;
}

int connection_offer_ring(struct peer *peer, unsigned from_shard, unsigned to_shard, int ring)
{
    struct message offer = {
        .kind = MESSAGE_OFFER,
        .from_shard = (uint8_t)from_shard,
        .to_shard = (uint8_t)to_shard,
    };
    struct enclosures enclosures;
    enclosures_init(&enclosures);
    enclosures.fds[ENCLOSED_RING] = ring;
    mutex_lock(&peer->self->mutex);
    int error = send_with_descriptors(peer->socket, offer, &enclosures);
    mutex_unlock(&peer->self->mutex);
    return error == -EPIPE || error == -ECONNRESET ? -EHOSTUNREACH : error;
}

void connection_hang_up(struct peer *peer)
{
    shutdown(kept_fd(peer->socket), SHUT_RDWR);
}

static int identify_caller(struct member *self, struct connection *connection,
                           const struct message *hello)
{
    if (hello->member < FIRST_MEMBER || hello->member > LAST_MEMBER)
        return -EPROTO;
    uint32_t member = (uint32_t)hello->member;
    struct peer *known = self->peers[member];
    if (known && known->incarnation > hello->incarnation)
        return -EPIPE;
    if (known && known->incarnation < hello->incarnation)
        drop_peer(self, known);

    connection->peer = self->peers[member];
    if (!connection->peer)
        connection->peer = peer_create(self, member, hello->incarnation, connection->fd);
    if (!connection->peer)
        return -ENOMEM;
    /* A caller that has already gone may have offered a ring, which is still to be read. */
    int error = greet(self, connection->fd, hello->incarnation);
    return error == -EPIPE || error == -ECONNRESET ? 0 : error;
}

static int on_hello(struct member *self, struct connection *connection, const struct message *hello,
                    struct enclosures *enclosures)
{
    /* It was meant for an earlier holder of our number. */
    if (hello->to_incarnation != self->roster.incarnation)
        return -EPIPE;
    int error = connection->peer ? 0 : identify_caller(self, connection, hello);
    if (error || peer_state(connection->peer) != PEER_GREETING)
        return error;

    int pidfd = kept_add(descriptor_take(&enclosures->fds[ENCLOSED_PIDFD]), KEPT_VITAL);
    struct connection *death = pidfd >= 0 ? watch(self, pidfd) : NULL;
    if (death) {
        death->is_pidfd = true;
        death->peer = connection->peer;
    } else {
        kept_close(&pidfd);
    }
    return peer_accept_greeting(connection->peer, connection->pid, enclosures);
}

static int on_message(struct member *self, struct connection *connection,
                      const struct message *message, struct enclosures *enclosures)
{
    if (message->kind == MESSAGE_HELLO)
        return on_hello(self, connection, message, enclosures);
    if (!connection->peer || peer_state(connection->peer) != PEER_READY)
        return -EPROTO;
    if (message->kind == MESSAGE_WAKE)
        return 0;
    if (message->kind != MESSAGE_OFFER || message->from_shard >= SHARD_COUNT ||
        message->to_shard >= SHARD_COUNT)
        return -EPROTO;
    return self->ring_offered(self->ring_offered_context, connection->peer, message->from_shard,
                              message->to_shard, enclosures->fds[ENCLOSED_RING]);
}

/* A caller hears our format too, so that both can say why. Each does so once, since every retry
 * calls again. */
static void refuse_release(const struct connection *connection, uint32_t format)
{
    static uint32_t explained = SHARED_FORMAT;
    if (!connection->peer)
        message_send(kept_fd(connection->fd), (struct message){.kind = MESSAGE_HELLO}, NULL);
    if (explained != format)
        log_message("refused a process that runs another release of anyverbs (its shared-memory "
                    "format is %u, ours is %u); give each release its own --fabric",
                    format, SHARED_FORMAT);
    explained = format;
}

/* Returns 0, -EAGAIN when nothing waits, or why the connection is over. */
static int read_message(struct member *self, struct connection *connection)
{
    struct message message;
    struct enclosures enclosures;
    int error = message_receive(kept_fd(connection->fd), &message, &enclosures);
    if (!error)
        error = on_message(self, connection, &message, &enclosures);
    enclosures_close(&enclosures);

    if (error == -EPROTONOSUPPORT)
        refuse_release(connection, message.format);
    else if (error && error != -EAGAIN && error != -EPIPE && error != -ECONNRESET &&
             error != -EBADF)
        log_failure(error, "disconnected from a process of the fabric");
    return error;
}

/* A ring that a peer offered just before its end may hold datagrams that it saw complete. */
static void read_last_words(struct member *self, const struct peer *peer)
{
    LIST_FOR_EACH (node, &self->connections) {
        struct connection *connection = CONTAINER_OF(node, struct connection, node);
        if (connection->peer == peer && !connection->is_pidfd)
            while (read_message(self, connection) == 0)
                continue;
    }
}

static void on_readable(struct member *self, struct connection *connection)
{
    int error = connection->is_pidfd ? -EPIPE : read_message(self, connection);
    if (error == 0 || error == -EAGAIN)
        return;
    if (error == -EPIPE && connection->peer)
        read_last_words(self, connection->peer);
    drop(self, connection);
}

static bool take_spare(struct member *self)
{
    self->spare_fd = kept_add(fcntl(kept_fd(self->epoll), F_DUPFD_CLOEXEC, 0), KEPT_VITAL);
    return self->spare_fd >= 0;
}

static int accept_caller(const struct member *self)
{
    return accept4(kept_fd(self->roster.listener), NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

/* Returns false if the caller is still waiting, which keeps the listener readable. */
static bool on_caller(struct member *self)
{
    int socket = kept_add(accept_caller(self), KEPT_VITAL);
    struct connection *connection;
    if (socket >= 0) {
        watch_socket(self, socket, &connection);
        return true;
    }
    if (errno != EMFILE && errno != ENFILE)
        return errno == EAGAIN;
    /* Left waiting, the caller would hang. */
    if (self->spare_fd >= 0)
        log_failure(-errno, "refused a process of the fabric");
    kept_close(&self->spare_fd);
    socket = accept_caller(self);
    bool refused = socket >= 0;
    descriptor_close(&socket);
    take_spare(self);
    return refused;
}

void connections_dispatch(struct member *self)
{
    mutex_lock(&self->mutex);
    /* One at a time, since handling an event may free the connection of the next. */
    struct epoll_event event;
    bool is_stuck = false;
    for (int i = 0; i < EVENTS_PER_DISPATCH && !is_stuck && !kept_vital_is_lost() &&
                    epoll_wait(kept_fd(self->epoll), &event, 1, 0) == 1;
         i++) {
        if (event.data.ptr)
            on_readable(self, event.data.ptr);
        else
            is_stuck = !on_caller(self);
    }
    mutex_unlock(&self->mutex);
    if (is_stuck)
        usleep(PAUSE_WHEN_STUCK_US);
}

int connections_open(struct member *self)
{
    struct epoll_event caller = {.events = EPOLLIN, .data.ptr = NULL};
    if ((self->epoll = kept_add(epoll_create1(EPOLL_CLOEXEC), KEPT_VITAL)) < 0 ||
        epoll_ctl(self->epoll, EPOLL_CTL_ADD, self->roster.listener, &caller) != 0 ||
        !take_spare(self))
        return -errno;
    return 0;
}

void connections_close(struct member *self)
{
    LIST_FOR_EACH (node, &self->connections)
        unwatch(self, CONTAINER_OF(node, struct connection, node));
    for (uint32_t member = 0; member < MEMBER_SLOTS; member++)
        if (self->peers[member])
            peer_remove(self->peers[member]);
}

void connections_abandon(struct member *self)
{
    LIST_FOR_EACH (node, &self->connections)
        close_unless_peers(CONTAINER_OF(node, struct connection, node));
    LIST_FOR_EACH (node, &self->all_peers)
        peer_close_descriptors(CONTAINER_OF(node, struct peer, node));
    kept_close(&self->spare_fd);
    kept_close(&self->epoll);
}
