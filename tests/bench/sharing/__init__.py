"""The parts of sharing_bench.py."""
