#include "kernels/ops/near_ops.h"

#include <ctype.h>
#include <string.h>

#include "kernels/ops/op.h"

enum {
    WORD_SIZE = 40,
    LEAST_SHARED = 3 /* the letters that make one name a telling part of another */
};

/* Lower case, without underscores and the like. */
struct word {
    size_t length;
    char text[WORD_SIZE];
};

/* The better guesses come first. */
enum nearness {
    SAME,
    ONE_SLIP,
    PART,
    FAR
};

static const struct {
    const char *foreign, *op;
} SYNONYMS[] = {
    {"matmul", "gemm"},
    {"mm", "gemm"},
    {"bmm", "gemm"},
    {"addmm", "gemm"},
    {"dot", "gemm"},
    {"sdpa", "attention"},
    {"clip", "clamp"},
    {"swish", "silu"},
    {"swiglu", "gated_act"},
    {"geglu", "gated_act"},
    {"to", "copy"},
    {"cast", "copy"},
    {"cat", "copy"},
    {"contiguous", "copy"},
    {"multinomial", "sample"},
    {"indexselect", "embedding"},
    {"takealongdim", "gather"},
    {"argsort", "top_k"},
    {"sort", "top_k"},
    {"maskedfill", "where"},
    {"scaleddotproductattention", "attention"},
};

static struct word word_of(const char *name) {
    struct word word = {0};
    for (; *name && word.length + 1 < WORD_SIZE; name++)
        if (isalnum((unsigned char)*name))
            word.text[word.length++] = (char)tolower((unsigned char)*name);
    return word;
}

/* Whether two different words are one letter, or one swap of neighbours, apart. */
static bool differ_by_one_slip(const char *a, const char *b) {
    while (*a == *b) {
        a++;
        b++;
    }
    return (*a && strcmp(a + 1, b) == 0) || (*b && strcmp(a, b + 1) == 0) ||
           (*a && *b &&
            (strcmp(a + 1, b + 1) == 0 || (a[0] == b[1] && a[1] == b[0] && !strcmp(a + 2, b + 2))));
}

static enum nearness nearness_of(const struct word *asked, const char *op_name) {
    struct word op = word_of(op_name);
    if (strcmp(asked->text, op.text) == 0)
        return SAME;
    if (differ_by_one_slip(asked->text, op.text))
        return ONE_SLIP;
    bool part =
        asked->length >= LEAST_SHARED && (strstr(asked->text, op.text) || strstr(op.text, asked->text));
    return part ? PART : FAR;
}

struct name_list near_ops(const char *name) {
    struct word asked = word_of(name);
    struct name_list near = {0};
    for (size_t i = 0; i < sizeof SYNONYMS / sizeof *SYNONYMS; i++)
        if (strcmp(asked.text, SYNONYMS[i].foreign) == 0)
            name_list_add(&near, SYNONYMS[i].op);
    for (enum nearness wanted = SAME; wanted < FAR && !near.length; wanted++)
        for (const struct op *const *each = OPS; *each; each++)
            if (nearness_of(&asked, (*each)->name) == wanted)
                name_list_add(&near, (*each)->name);
    return near;
}
