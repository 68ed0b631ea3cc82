#include "tests/sim/runtime/banks.h"

enum {
    WORD = 4,
    VECTOR = 16,
    MAX_BANKS = 64
};

bool banks_note(struct banks *banks, int lane, struct access access) {
    if (banks->noted[lane] == BANKS_MAX_ACCESSES)
        return false;
    banks->accesses[banks->noted[lane]++][lane] = access;
    return true;
}

static enum sim_banking banking_of(const struct banks *banks, const struct access *access) {
    return access->is_read && access->size == VECTOR ? banks->banking : SIM_BANKS_32;
}

/* Lanes of one phase are served together. */
static int phase_of(enum sim_banking banking, size_t size, int lane) {
    int quad = lane / 4 % 8, crossed = quad < 4 ? quad : (quad - 4) ^ 1;
    switch (banking) {
    case SIM_BANKS_32_CROSSED:
        return lane / 32 * 4 + crossed;
    case SIM_BANKS_64:
        return lane / 16;
    case SIM_BANKS_64_CROSSED:
        return lane / 32 * 2 + (crossed == 1 || crossed == 2);
    default:
        return lane * (int)(size < WORD ? WORD : size) / (32 * WORD);
    }
}

/* The most different words that any one bank must serve. Accesses are aligned, so their first words tell. */
static int passes_of(const struct banks *banks, int nth, int phase) {
    uintptr_t words[MAX_BANKS][BANKS_MAX_LANES];
    int counts[MAX_BANKS] = {0}, most = 0;
    for (int lane = 0; lane < BANKS_MAX_LANES; lane++) {
        const struct access *access = &banks->accesses[nth][lane];
        enum sim_banking banking = banking_of(banks, access);
        if (nth >= banks->noted[lane] || phase_of(banking, access->size, lane) != phase)
            continue;
        uintptr_t word = access->address / WORD;
        size_t bank = word % (banking == SIM_BANKS_64 || banking == SIM_BANKS_64_CROSSED ? 64 : 32);
        int known = 0;
        while (known < counts[bank] && words[bank][known] != word)
            known++;
        if (known == counts[bank])
            words[bank][counts[bank]++] = word;
        most = counts[bank] > most ? counts[bank] : most;
    }
    return most;
}

void banks_count_wave(struct banks *banks) {
    int instructions = 0;
    for (int lane = 0; lane < BANKS_MAX_LANES; lane++)
        instructions = banks->noted[lane] > instructions ? banks->noted[lane] : instructions;
    for (int nth = 0; nth < instructions; nth++) {
        for (int phase = 0; phase < BANKS_MAX_LANES * VECTOR / (32 * WORD); phase++) {
            int passes = passes_of(banks, nth, phase);
            banks->counts.passes += passes > 0;
            banks->counts.conflicts += passes > 0 ? (uint64_t)passes - 1 : 0;
        }
    }
    memset(banks->noted, 0, sizeof banks->noted);
}
