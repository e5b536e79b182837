# Maximum flow on a grid, by the two search trees of Boykov and Kolmogorov (2004).
#
# Arcs are implicit: a node has a residual capacity in each of four directions, and its neighbours
# lie at offsets that depend only on which borders it touches. Only the source forest has to end
# closed, so the sink forest grows just where a node has been set free.

from libc.stdint cimport int32_t, int64_t, uint8_t

from bayescore._native.pacing cimport pace

cdef enum:
    # These stand in for a parent's direction, which lattice.pxd numbers from 0 to 3.
    ROOT = 4
    ORPHAN = 5

cdef enum:
    FREE = 0
    SOURCE = 1
    SINK = 2

cdef enum:
    FAR = 0x7fffffff

ctypedef struct Node:
    double residual[4]
    double excess  # Residual capacity from the source if positive, and to the sink if negative.
    int64_t stamp  # The augmentation at which `depth` was last known to be right.
    int32_t depth
    int32_t next_active
    int32_t next_orphan
    uint8_t tree
    uint8_t parent
    uint8_t borders  # Bit d is set if direction d leads off the grid, and so wraps round.
    uint8_t active

ctypedef struct Flow:
    Node* nodes
    Py_ssize_t offsets[16][4]  # In bytes, by borders and direction.
    int32_t first_active, last_active, first_orphan, last_orphan
    int64_t clock
    Py_ssize_t effort


cdef inline Node* beside(const Flow* f, Node* v, int d) noexcept nogil:
    if v.borders:
        return <Node*>(<char*>v + f.offsets[v.borders][d])
    return <Node*>(<char*>v + f.offsets[0][d])


cdef inline void activate(Flow* f, Node* v) noexcept nogil:
    if v.active:
        return
    v.active, v.next_active = True, -1
    if f.first_active < 0:
        f.first_active = v - f.nodes
    else:
        f.nodes[f.last_active].next_active = v - f.nodes
    f.last_active = v - f.nodes


cdef inline void orphan_first(Flow* f, Node* v) noexcept nogil:
    """Orphans nearer the root are found later, and adopting them first may spare the rest."""
    v.parent, v.next_orphan = ORPHAN, f.first_orphan
    if f.first_orphan < 0:
        f.last_orphan = v - f.nodes
    f.first_orphan = v - f.nodes


cdef inline void orphan_last(Flow* f, Node* v) noexcept nogil:
    v.parent, v.next_orphan = ORPHAN, -1
    if f.first_orphan < 0:
        f.first_orphan = v - f.nodes
    else:
        f.nodes[f.last_orphan].next_orphan = v - f.nodes
    f.last_orphan = v - f.nodes


cdef inline double* link(Node* child, Node* parent, int d, int tree) noexcept nogil:
    """The residual capacity, with the flow, between a node and a parent in its direction d."""
    return &parent.residual[d ^ 2] if tree == SOURCE else &child.residual[d]


cdef inline double bottleneck(Flow* f, Node* v, int tree, double amount) noexcept nogil:
    cdef Node* u
    cdef int64_t steps = 0
    while v.parent != ROOT:
        u = beside(f, v, v.parent)
        amount = min(amount, link(v, u, v.parent, tree)[0])
        v = u
        steps += 1
    f.effort += steps
    return min(amount, v.excess if tree == SOURCE else -v.excess)


cdef inline void carry(Flow* f, Node* v, int tree, double amount) noexcept nogil:
    """Move flow between v and its root. The narrowest capacity becomes exactly zero."""
    cdef Node* u
    cdef double* forward
    cdef int d
    while v.parent != ROOT:
        d = v.parent
        u = beside(f, v, d)
        forward = link(v, u, d, tree)
        forward[0] -= amount
        link(v, u, d, SOURCE + SINK - tree)[0] += amount
        if forward[0] <= 0:
            orphan_first(f, v)
        v = u
    v.excess += -amount if tree == SOURCE else amount
    if v.excess == 0:
        orphan_first(f, v)


cdef inline int32_t rooted_depth(Flow* f, Node* start) noexcept nogil:
    """The depth of a node, or FAR if it hangs from an orphan. Stamps shorten later walks."""
    cdef Node* v = start
    cdef int32_t depth = 0, left
    cdef int64_t clock = f.clock
    while v.stamp != clock:
        if v.parent == ROOT:
            v.stamp, v.depth = clock, 0
            break
        if v.parent == ORPHAN:
            f.effort += depth
            return FAR
        v = beside(f, v, v.parent)
        depth += 1
    f.effort += depth
    left = depth = depth + v.depth
    v = start
    while v.stamp != clock:
        v.stamp, v.depth = clock, left
        left -= 1
        v = beside(f, v, v.parent)
    return depth


cdef inline void adopt(Flow* f, Node* v, int tree) noexcept nogil:
    """Give an orphan the shallowest parent that still has a root, or set it free."""
    cdef Node* u
    cdef int d, best = ORPHAN
    cdef int32_t depth, least = FAR
    for d in range(4):
        u = beside(f, v, d)
        if u.tree == tree and u.parent != d ^ 2 and link(v, u, d, tree)[0] > 0:
            depth = rooted_depth(f, u)
            if depth < least:
                best, least = d, depth
    if best != ORPHAN:
        v.parent, v.stamp, v.depth = best, f.clock, least + 1
        return
    v.tree = FREE
    for d in range(4):
        u = beside(f, v, d)
        if u.tree == tree:
            if link(v, u, d, tree)[0] > 0:
                activate(f, u)
            if u.parent == d ^ 2:
                orphan_last(f, u)


cdef inline int augment(Flow* f, Node* tail, Node* head, int d) except -1 nogil:
    """Saturate the path through the arc in direction d between the forests, and mend them."""
    cdef double amount = bottleneck(f, head, SINK, bottleneck(f, tail, SOURCE, tail.residual[d]))
    cdef Node* v
    tail.residual[d] -= amount
    head.residual[d ^ 2] += amount
    carry(f, tail, SOURCE, amount)
    carry(f, head, SINK, amount)
    f.clock += 1
    while f.first_orphan >= 0:
        v = f.nodes + f.first_orphan
        f.first_orphan = v.next_orphan
        if v.tree == SOURCE:
            adopt(f, v, SOURCE)
        else:
            adopt(f, v, SINK)
        pace(&f.effort, 1)
    return pace(&f.effort, 0)


cdef inline int grow(Flow* f, Node* v, int tree) except -1 nogil:
    """Claim v's free neighbours, and augment through it until it no longer meets the other tree."""
    cdef Node* u
    cdef int d = 0
    while d < 4:
        u = beside(f, v, d)
        if link(u, v, d ^ 2, tree)[0] > 0:
            if u.tree == FREE:
                u.tree, u.parent, u.stamp, u.depth = tree, d ^ 2, v.stamp, v.depth + 1
                activate(f, u)
            elif u.tree != tree:
                if tree == SOURCE:
                    augment(f, v, u, d)
                else:
                    augment(f, u, v, d ^ 2)
                if v.tree != tree:
                    break
                continue
            elif u.depth > v.depth + 1 and u.stamp <= v.stamp:
                u.parent, u.stamp, u.depth = d ^ 2, v.stamp, v.depth + 1
        d += 1
    return 0


cdef inline int drain(Flow* f) except -1 nogil:
    """Grow from every active node, until none is left."""
    cdef Node* v
    while f.first_active >= 0:
        v = f.nodes + f.first_active
        f.first_active, v.active = v.next_active, False
        if v.tree == SOURCE:
            grow(f, v, SOURCE)
        elif v.tree == SINK:
            grow(f, v, SINK)
        pace(&f.effort, 1)
    return 0
