// An item's new token: its queries, key and value go to shared memory, rotated, and the last two to the
// cache. A thread keeps to one pair of columns, so it needs one angle.
#pragma once

#include "kernels/core/sine.h"
#include "kernels/gpu/decode/item.h"

// The group's queries, then the key, then the value.
template <int SIZE> struct TokenLines { alignas(16) uint16_t lines[DECODE_MAX_GROUP + 2][SIZE + 8]; };

template <int SIZE, kiln_dtype D> class Token {
  public:
    // Reads nothing that the launch ahead writes.
    DEVICE Token(const decode_args &args, const Item &item) : args(args), problem(args.problem), item(item) {
        const int pair = tile::thread() % PAIRS;
        is_rotated = pair < problem.rope_pairs;
        const bool is_split = is_rotated && !problem.interleaved;
        columns[0] = is_split ? pair : 2 * pair;
        columns[1] = columns[0] + (is_split ? problem.rope_pairs : 1);
        page = item.sees(item.newest) ? item.page_from(args, item.newest & -DECODE_LEAST_PAGE) : 0;
        frequency = is_rotated ? tile::load<float>(problem.frequencies + pair * sizeof(float)) : 0;
    }

    DEVICE void find_angle() {
        const turn turned = turn_by(float(item.position) * frequency);
        sine = turned.sine * problem.rope_scale;
        cosine = turned.cosine * problem.rope_scale;
    }

    // After wait_for_inputs. Returns false behind a stop.
    DEVICE bool bring(const gate &gate, TokenLines<SIZE> &token) const {
        int line = tile::thread() / PAIRS;
        Pairs pairs;
        if (is_behind_a_stop(gate, [&] { pairs = load(line); }))
            return false;
#pragma unroll 1
        for (;; pairs = load(line)) {
#pragma unroll
            for (int i = 0; i < EACH; i++, line += LINES)
                if (line < args.group + 2)
                    place(line, pairs.halves[i], token);
            if (line >= args.group + 2)
                return true;
        }
    }

  private:
    static constexpr int PAIRS = SIZE / 2, LINES = DECODE_THREADS / PAIRS, EACH = 8 / LINES;

    struct Pairs {
        uint16_t halves[EACH][2];
    };

    DEVICE Pairs load(int line) const {
        Pairs pairs = {};
#pragma unroll
        for (int i = 0; i < EACH; i++, line += LINES) {
            const uint64_t from = line < args.group
                                      ? head_address(problem.q, item.row, item.kv_head * args.group + line)
                                  : line == args.group ? head_address(problem.k, item.row, item.kv_head)
                                                       : head_address(problem.v, item.row, item.kv_head);
#pragma unroll
            for (int half = 0; half < 2; half++)
                if (columns[1] < problem.size)
                    pairs.halves[i][half] = tile::load<uint16_t>(from + columns[half] * ELEMENT_BYTES);
        }
        return pairs;
    }

    DEVICE void place(int line, const uint16_t (&halves)[2], TokenLines<SIZE> &token) const {
        uint32_t pair = halves[0] | uint32_t{halves[1]} << 16;
        if (is_rotated && line <= args.group) {
            const float a = tile::widen<D>(halves[0]), b = tile::widen<D>(halves[1]);
            pair = tile::narrow<D>(__builtin_fmaf(a, cosine, -b * sine), __builtin_fmaf(b, cosine, a * sine));
        }
        const bool appends = line >= args.group && item.sees(item.newest) && columns[1] < problem.size;
        const uint64_t to = line == args.group
                                ? item.keys + cache_offset(problem, problem.k_cache, page, item.newest)
                                : item.values + cache_offset(problem, problem.v_cache, page, item.newest);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            tile::store_shared(&token.lines[line][columns[half]], uint16_t(pair >> 16 * half));
            if (appends)
                tile::store(to + columns[half] * ELEMENT_BYTES, uint16_t(pair >> 16 * half));
        }
    }

    const decode_args &args;
    const decode_problem &problem;
    const Item &item;
    int columns[2], page;
    bool is_rotated;
    float frequency, sine, cosine;
};
