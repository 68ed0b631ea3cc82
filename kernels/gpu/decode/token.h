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

    // The prefetch keeps the compiler from putting this arithmetic off until after the wait.
    DEVICE void find_places() {
#pragma unroll
        for (int i = 0; i < EACH; i++)
            tile::prefetch(sources[i] = source_of(first_line() + i * LINES));
    }

    // After wait_for_inputs. Returns false behind a stop.
    DEVICE bool bring(const gate &gate, TokenLines<SIZE> &token) const {
        uint32_t pairs[EACH];
        if (is_behind_a_stop(gate, [&] {
#pragma unroll
                for (int i = 0; i < EACH; i++)
                    pairs[i] = load(sources[i]);
            }))
            return false;
#pragma unroll
        for (int i = 0; i < EACH; i++)
            place(first_line() + i * LINES, pairs[i], token);
        if (const int line = first_line() + EACH * LINES; line < args.group + 2)
            place(line, load(source_of(line)), token);
        return true;
    }

    // After a barrier, and when the block's own result is on its way.
    DEVICE void append(const TokenLines<SIZE> &token) const {
        const decode_problem &problem = tile::afresh(args).problem;
        const int side = tile::thread() / (SIZE / 8), column = tile::thread() % (SIZE / 8) * 8;
        if (side >= 2 || column >= problem.size || !item.sees(item.newest))
            return;
        const uint64_t to = side ? item.values + cache_offset(problem, problem.v_cache, page, item.newest)
                                 : item.keys + cache_offset(problem, problem.k_cache, page, item.newest);
        tile::store(to + column * ELEMENT_BYTES,
                    tile::load_shared<tile::Vector>(&token.lines[args.group + side][column]));
    }

  private:
    static constexpr int PAIRS = SIZE / 2, LINES = DECODE_THREADS / PAIRS, EACH = 8 / LINES;
    static_assert((EACH + 1) * LINES >= DECODE_MAX_GROUP + 2, "one more round brings the largest group");

    static DEVICE int first_line() {
        return tile::thread() / PAIRS;
    }

    DEVICE uint64_t source_of(int line) const {
        const decode_problem &problem = tile::afresh(args).problem;
        const uint64_t head = line < args.group
                                  ? head_address(problem.q, item.row, item.kv_head * args.group + line)
                              : line == args.group ? head_address(problem.k, item.row, item.kv_head)
                                                   : head_address(problem.v, item.row, item.kv_head);
        return head + columns[0] * ELEMENT_BYTES;
    }

    DEVICE uint32_t load(uint64_t from) const {
        if (columns[1] >= problem.size)
            return 0;
        return tile::load<uint16_t>(from) |
               uint32_t{tile::load<uint16_t>(from + (columns[1] - columns[0]) * ELEMENT_BYTES)} << 16;
    }

    DEVICE void place(int line, uint32_t pair, TokenLines<SIZE> &token) const {
        if (is_rotated && line <= args.group) {
            const float a = tile::widen<D>(uint16_t(pair)), b = tile::widen<D>(uint16_t(pair >> 16));
            pair = tile::narrow<D>(__builtin_fmaf(a, cosine, -b * sine), __builtin_fmaf(b, cosine, a * sine));
        }
#pragma unroll
        for (int half = 0; half < 2; half++)
            tile::store_shared(&token.lines[line][columns[half]], uint16_t(pair >> 16 * half));
    }

    const decode_args &args;
    const decode_problem &problem;
    const Item &item;
    uint64_t sources[EACH];
    int columns[2], page;
    bool is_rotated;
    float frequency, sine, cosine;
};
