// How a short kernel begins a tile: with all its addresses ready, and then one round of loads.
#pragma once

#include "kernels/gpu/portable/gate.h"

struct StartWords {
    uint32_t is_stopped, spare;
};

// Before the wait, for a launch that is all latency. Otherwise ptxas moves the arithmetic of these addresses,
// and the first reading of the arguments behind it, to after the wait.
DEVICE void get_ready(uint64_t first, uint64_t second, uint64_t third) {
    tile::prefetch(first);
    tile::prefetch(second);
    tile::prefetch(third);
}

// For every thread of a block, around its first loads, whose values may be garbage. Only one thread reads the
// flag, since thousands of waves would queue for that one word.
class Start {
  public:
    DEVICE void wait(const gate &gate) {
        tile::start_next_kernel();
        if (tile::thread() == 0)
            tile::prefetch(gate.words);
        tile::wait_for_inputs();
        if (tile::thread() == 0)
            stopped_by = load_stopped_by(gate);
    }

    // It is also a barrier.
    DEVICE bool may_go_on(const gate &gate, StartWords &words) const {
        if (tile::thread() == 0)
            tile::store_shared<uint32_t>(&words.is_stopped, is_earlier_stop(gate, stopped_by));
        tile::barrier();
        return !tile::load_shared<uint32_t>(&words.is_stopped);
    }

  private:
    uint32_t stopped_by = 0;
};

// An i32 or an i64, with no branch. Its words are put together only when it is needed.
struct Index {
    int32_t low = 0, high = 0;

    DEVICE void load(uint64_t address, int size) {
        low = tile::load<int32_t>(address);
        high = tile::load<int32_t>(address + size - 4);
    }

    DEVICE int64_t value(int size) const {
        return int64_t(uint64_t(size == 8 ? high : low >> 31) << 32 | uint32_t(low));
    }
};
