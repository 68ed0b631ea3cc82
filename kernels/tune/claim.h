/* Finding the region that one ladder should claim: as many of its wins as one row can cover, and none of its
 * losses. */
#ifndef KILN_TUNE_CLAIM_H
#define KILN_TUNE_CLAIM_H

#include "kernels/tune/judge.h"

/* A family's units, and how they stand to the starting table. */
struct terrain {
    struct units units;
    double *gains;       /* that each unit has from the regions claimed so far */
    struct region *rows; /* the starting table's, of this family */
    int row_count;
    struct footing *footings;
};

struct terrain terrain_of(const struct evidence *evidence, const struct family *family);
void terrain_free(struct terrain *terrain);

struct claim {
    struct region region;
    double gain; /* over terrain.gains; 0 if there is nothing to claim */
};

/* `judgements` has the ladder's on each unit. The region holds no unit that refuses the ladder, and takes
 * nothing from a starting row that none of its units match. */
struct claim claim_best(const struct terrain *terrain, const struct judgement *judgements);

/* Adds margins, which hold no further unit. */
void claim_widen(const struct terrain *terrain, const struct judgement *judgements, struct region *region);

#endif
