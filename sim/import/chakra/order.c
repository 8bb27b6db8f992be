// A rank runs one CPU node, one compute node and one other node at a time, the ready one of lowest id first. A receive
// takes nothing, and a send does not wait for it. If ranks pair different collectives or stall that way, which nominal
// speeds may cause where real ones would not, the workload is played again with collectives in the order of their ids.
#include "sim/import/chakra/order.h"

#include "sim/base/idmap.h"
#include "sim/base/queue.h"
#include "sim/import/chakra/link.h"

#include <string.h>

static const double FLOPS_PER_NS = 5e5, HBM_BYTES_PER_NS = 2500, LINK_BYTES_PER_NS = 100, LATENCY_NS = 10000;

typedef enum { RESOURCE_CPU, RESOURCE_COMPUTE, RESOURCE_COMM, RESOURCE_COUNT } Resource;

typedef struct {
    const Crew *crew;
    uint32_t index;
    uint32_t *unmet, *chain; // for each node; the chain may be NULL
    Queue ready[RESOURCE_COUNT];
    bool busy[RESOURCE_COUNT];
    bool woken;
} Player;

typedef struct {
    uint32_t from, to;
    uint64_t tag, bytes;
} Address;

// Messages that have come, or else receives that wait: the turns of the one, or the nodes of the other.
typedef struct {
    Address address;
    GQueue sent, posted;
} Mailbox;

typedef struct {
    EtJob *job;
    Player *players;
    GArray *turns;
    Queue events;      // by time and turn
    Queue woken;       // players that may be able to start something
    GArray **meetings; // for each clique, the Turns that wait in it
    GHashTable *mailboxes;
    GPtrArray *mail; // the same, in the order that they were made
    uint64_t now;
    bool faulty;
} Play;

static guint hash_address(const void *data) {
    const Address *address = data;
    return (guint)id_hash(id_hash(id_pair(address->from, address->to) + address->bytes) + address->tag);
}

static gboolean equal_addresses(const void *a, const void *b) {
    return !memcmp(a, b, sizeof(Address));
}

static void free_mailbox(void *data) {
    Mailbox *mailbox = data;
    g_queue_clear(&mailbox->sent);
    g_queue_clear(&mailbox->posted);
    g_free(mailbox);
}

static Mailbox *find_mailbox(Play *play, uint32_t from, uint32_t to, const EtNode *node) {
    Address address = {from, to, node->tag, node->comm_size};
    Mailbox *mailbox = g_hash_table_lookup(play->mailboxes, &address);
    if (!mailbox) {
        mailbox = g_new(Mailbox, 1);
        *mailbox = (Mailbox){address, G_QUEUE_INIT, G_QUEUE_INIT};
        g_hash_table_add(play->mailboxes, mailbox);
        g_ptr_array_add(play->mail, mailbox);
    }
    return mailbox;
}

// RESOURCE_COUNT for none.
static Resource resource_of(TaskKind kind) {
    if (kind == TASK_NOTHING || kind == TASK_RECEIVE)
        return RESOURCE_COUNT;
    return kind == TASK_HOST ? RESOURCE_CPU : kind == TASK_KERNEL ? RESOURCE_COMPUTE : RESOURCE_COMM;
}

static uint64_t nominal_ns(const EtNode *node, TaskKind kind) {
    if (resource_of(kind) == RESOURCE_COUNT)
        return 0;
    if (node->us || kind == TASK_HOST || kind == TASK_REPLAY)
        return MAX(node->us * 1000, 1);
    if (kind == TASK_KERNEL)
        return 1 + (uint64_t)MAX((double)node->flops / FLOPS_PER_NS, (double)node->tensor_size / HBM_BYTES_PER_NS);
    uint64_t bytes = kind == TASK_COPY ? node->tensor_size : node->comm_size;
    return (uint64_t)(LATENCY_NS + (bytes == ET_ABSENT ? 0 : (double)bytes / LINK_BYTES_PER_NS));
}

static const EtNode *node_of(const Play *play, Turn turn) {
    return et_node(((const Crew *)play->job->crews->pdata[turn.crew])->graph, turn.node);
}

static void start(Play *play, Turn turn) {
    uint64_t ns =
        nominal_ns(node_of(play, turn), ((const Crew *)play->job->crews->pdata[turn.crew])->tasks[turn.node].kind);
    queue_push(&play->events, (QueueEntry){play->now + MIN(ns, UINT64_MAX - play->now), play->turns->len, NULL});
    g_array_append_val(play->turns, turn);
}

static void wake(Play *play, Player *player) {
    if (!player->woken)
        queue_push(&play->woken, (QueueEntry){player->index, 0, player});
    player->woken = true;
}

static void make_ready(Play *play, Player *player, uint32_t node) {
    Task task = player->crew->tasks[node];
    if (task.kind == TASK_NOTHING) {
        start(play, (Turn){player->index, node, NO_TURN});
    } else if (task.kind == TASK_RECEIVE) {
        Mailbox *mailbox = find_mailbox(play, task.other, crew_gpu(player->crew), et_node(player->crew->graph, node));
        if (mailbox->sent.length)
            start(play, (Turn){player->index, node, GPOINTER_TO_UINT(g_queue_pop_head(&mailbox->sent))});
        else
            g_queue_push_tail(&mailbox->posted, GUINT_TO_POINTER(node));
    } else {
        queue_push(&player->ready[resource_of(task.kind)], (QueueEntry){.major = node});
        wake(play, player);
    }
}

static void finish(Play *play, uint32_t index) {
    Turn turn = g_array_index(play->turns, Turn, index);
    Player *player = &play->players[turn.crew];
    Task task = player->crew->tasks[turn.node];
    if (resource_of(task.kind) != RESOURCE_COUNT) {
        player->busy[resource_of(task.kind)] = false;
        wake(play, player);
    }
    if (task.kind == TASK_SEND) {
        Mailbox *mailbox = find_mailbox(play, crew_gpu(player->crew), task.other, node_of(play, turn));
        if (mailbox->posted.length)
            start(play,
                  (Turn){play->job->crew_of[task.other], GPOINTER_TO_UINT(g_queue_pop_head(&mailbox->posted)), index});
        else
            g_queue_push_tail(&mailbox->sent, GUINT_TO_POINTER(index));
    }
    const EtLists *after = &player->crew->graph->after;
    for (uint32_t i = after->first[turn.node]; i < after->first[turn.node + 1]; i++)
        if (!--player->unmet[after->nodes[i]])
            make_ready(play, player, after->nodes[i]);
    uint32_t chained = player->chain ? player->chain[turn.node] : 0;
    if (chained && !--player->unmet[chained - 1])
        make_ready(play, player, chained - 1);
}

static void open_meeting(Play *play, GArray *meeting) {
    uint32_t first = play->turns->len;
    const EtNode *model = node_of(play, g_array_index(meeting, Turn, 0));
    for (guint i = 0; i < meeting->len; i++) {
        Turn turn = g_array_index(meeting, Turn, i);
        const EtNode *node = node_of(play, turn);
        play->faulty |= node->collective != model->collective || node->comm_size != model->comm_size;
        start(play, (Turn){turn.crew, turn.node, first});
    }
    g_array_set_size(meeting, 0);
}

static void issue(Play *play, Player *player) {
    player->woken = false;
    for (Resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        if (player->busy[resource] || !queue_peek(&player->ready[resource]))
            continue;
        player->busy[resource] = true;
        Turn turn = {player->index, queue_pop(&player->ready[resource]).major, NO_TURN};
        Task task = player->crew->tasks[turn.node];
        if (task.kind != TASK_COLLECTIVE) {
            start(play, turn);
            continue;
        }
        GArray *meeting = g_array_append_val(play->meetings[task.other], turn);
        if (meeting->len == ((Clique *)play->job->cliques->pdata[task.other])->crews)
            open_meeting(play, meeting);
    }
}

// Lets all that waits for a partner go without it. False if nothing waits.
static bool force(Play *play) {
    uint32_t turns = play->turns->len;
    for (guint i = 0; i < play->job->cliques->len; i++)
        if (play->meetings[i]->len)
            open_meeting(play, play->meetings[i]);
    for (guint i = 0; i < play->mail->len; i++) {
        Mailbox *mailbox = play->mail->pdata[i];
        while (mailbox->posted.length)
            start(play, (Turn){play->job->crew_of[mailbox->address.to],
                               GPOINTER_TO_UINT(g_queue_pop_head(&mailbox->posted)), NO_TURN});
    }
    // After a stall the run cannot end, so what the mailboxes hold no longer matters.
    g_hash_table_remove_all(play->mailboxes);
    g_ptr_array_set_size(play->mail, 0);
    play->faulty |= play->turns->len > turns;
    return play->turns->len > turns;
}

static void seat(Play *play, uint32_t index, bool chained) {
    const Crew *crew = play->job->crews->pdata[index];
    const EtGraph *graph = crew->graph;
    uint32_t count = graph->nodes->len;
    Player *player = &play->players[index];
    *player = (Player){.crew = crew,
                       .index = index,
                       .unmet = g_new0(uint32_t, count),
                       .chain = chained ? et_chain_collectives(graph) : NULL};
    for (uint32_t node = 0; node < count; node++) {
        player->unmet[node] += graph->before.first[node + 1] - graph->before.first[node];
        if (chained && player->chain[node])
            player->unmet[player->chain[node] - 1]++;
    }
    for (uint32_t node = 0; node < count; node++)
        if (!player->unmet[node])
            make_ready(play, player, node);
}

static void run(Play *play) {
    do {
        for (const QueueEntry *next; (next = queue_peek(&play->events)) && next->major == play->now;)
            finish(play, queue_pop(&play->events).minor);
        while (queue_peek(&play->woken))
            issue(play, queue_pop(&play->woken).item);
        const QueueEntry *next = queue_peek(&play->events);
        play->now = next ? next->major : play->now;
    } while (queue_peek(&play->events) || force(play));
}

static GArray *play_once(EtJob *job, bool chained, bool *faulty) {
    Play play = {job,
                 g_new0(Player, job->crews->len),
                 g_array_new(false, false, sizeof(Turn)),
                 .meetings = g_new0(GArray *, job->cliques->len),
                 .mailboxes = g_hash_table_new(hash_address, equal_addresses),
                 .mail = g_ptr_array_new_with_free_func(free_mailbox)};
    for (guint i = 0; i < job->cliques->len; i++)
        play.meetings[i] = g_array_new(false, false, sizeof(Turn));
    for (guint i = 0; i < job->crews->len; i++)
        seat(&play, i, chained);
    run(&play);
    for (guint i = 0; i < job->crews->len; i++) {
        for (Resource resource = 0; resource < RESOURCE_COUNT; resource++)
            queue_clear(&play.players[i].ready[resource]);
        g_free(play.players[i].unmet);
        g_free(play.players[i].chain);
    }
    for (guint i = 0; i < job->cliques->len; i++)
        g_array_unref(play.meetings[i]);
    queue_clear(&play.events);
    queue_clear(&play.woken);
    g_hash_table_unref(play.mailboxes);
    g_ptr_array_unref(play.mail);
    g_free((void *)play.meetings);
    g_free(play.players);
    *faulty = play.faulty;
    return play.turns;
}

GArray *order_turns(EtJob *job) {
    bool faulty;
    GArray *turns = play_once(job, false, &faulty);
    if (!faulty)
        return turns;
    g_array_unref(turns);
    turns = play_once(job, true, &faulty);
    if (!faulty)
        et_job_say(job, job->assumptions,
                   "Collectives run in the order of their ids, as the ranks do not agree on any other.");
    return turns;
}
