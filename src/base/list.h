/* Intrusive circular lists. A node that is on no list points at itself. */
#pragma once

#include <stdbool.h>

struct list {
    struct list *next, *previous;
};

/* The body may remove `node`, and no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): `node` is being declared
#define LIST_FOR_EACH(node, head)                                                                  \
    for (struct list *node = (head)->next, *node##_after = (node)->next; (node) != (head);         \
         (node) = node##_after, node##_after = (node)->next)
// NOLINTEND(bugprone-macro-parentheses)

static inline void list_init(struct list *node)
{
    node->next = node->previous = node;
}

static inline bool list_is_empty(const struct list *head)
{
    return head->next == head;
}

static inline bool list_is_linked(const struct list *node)
{
    return node->next != node;
}

static inline void list_append(struct list *head, struct list *node)
{
    node->previous = head->previous;
    node->next = head;
    head->previous->next = node;
    head->previous = node;
}

/* Harmless for a node that is on no list. */
static inline void list_remove(struct list *node)
{
    node->previous->next = node->next;
    node->next->previous = node->previous;
    list_init(node);
}

/* Moves every node of `from` to the end of `to`. */
static inline void list_splice(struct list *to, struct list *from)
{
    if (list_is_empty(from))
        return;
    from->next->previous = to->previous;
    to->previous->next = from->next;
    from->previous->next = to;
    to->previous = from->previous;
    list_init(from);
}
