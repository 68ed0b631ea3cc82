/* What the host does for the members of a pass: it bounds and packs their inputs, lists the shuttles' pieces,
 * and hands out their outputs. The dispatcher's thread only. */
#ifndef KILN_SERVER_MERGE_MEMBER_H
#define KILN_SERVER_MERGE_MEMBER_H

#include "server/merge/role.h"

struct member {
    struct role *role;
    struct error *error;
    int first_row, rows;
    const struct script *script; /* NULL unless some op runs for each member */
    bool faulted;                /* its rows hold anything, so none of them may reach its memory */
};

/* The keys of the role's longest sequence as they stand, or 0 if it has none. -1 if one cannot merge. */
int member_keys(const struct role *role);

/* Copies its shared inputs into the stage. *pages counts the pages that are listed there so far. False if an
 * index is bad or its sequence is irregular, and then another member may take its place. */
bool member_pack(struct stage *stage, const struct member *member, size_t *pages);

/* Makes the rows after the last member's harmless, and writes the list of the gathering shuttle. */
void members_list_gather(struct stage *stage, const struct member *members, int count, size_t pages);

/* Leaves out those that have faulted. */
void members_list_scatter(struct stage *stage, const struct member *members, int count);

/* Has the gathering shuttle, when it runs again, do nothing but take the member out of later steps. */
void member_list_withdrawal(struct stage *stage, const struct member *member);

/* Other threads may do this for the dispatcher, while it waits. */
void member_unpack(const struct stage *stage, const struct member *member);

#endif
