/* The specimens of the glue ops, which are all sliced by rows. */
#include "kernels/ops/specimen.h"

#define SPREADS(...) .spreads = ((const struct named_spread[]){__VA_ARGS__, {0}})
#define EVEN(operand, least, most)                                                                           \
    {                                                                                                        \
        operand, .spread = {.low = (least), .high = (most) }                                                 \
    }

const struct specimen NORM_SPECIMEN = {.weights = "weight bias", SPREADS(EVEN("weight", 0.5, 1.5))};
const struct specimen EMBEDDING_SPECIMEN = {.weights = "weight"};
const struct specimen WHERE_SPECIMEN = {SPREADS(EVEN("condition", 0, 1))};
const struct specimen POSITIVE_SPECIMEN = {
    SPREADS(EVEN("x", 0.25, 4), EVEN("a", 0.25, 4), EVEN("b", 0.25, 2))};

const struct specimen ROPE_SPECIMEN = {.weights = "frequencies",
                                       SPREADS(EVEN("positions", 0, 8191), EVEN("frequencies", 1e-4, 1)),
                                       .row_axes = 2};

const struct specimen SAMPLE_SPECIMEN = {
    SPREADS({"logits", .spread.deviation = 3}, EVEN("temperature", 0.6, 1), EVEN("top_k", 20, 64),
            EVEN("top_p", 0.8, 0.95), EVEN("min_p", 0.01, 0.1), EVEN("seeds", 0, 1e15))};
