"""A second process on a resident model."""

import math
import time

import kiln
from kiln.generate import Stream

from models.random_model import load_random, random_prompt
from models.worker import serve

PROMPT, CAPACITY = 32, 512


def main(shape: str) -> None:
    prompt, kept = random_prompt(shape, PROMPT), []

    def first_token(_: object) -> object:
        start = time.perf_counter()
        client = kiln.connect()
        weights = load_random(client, shape)
        stream = Stream(client, weights, CAPACITY, PROMPT)
        token = stream.start(prompt)
        seconds = time.perf_counter() - start
        stream.step(token)
        kept.append(stream)  # its memory is measured next
        return {
            "seconds": seconds,
            "attached": weights.was_resident,
            "cache": 2 * math.prod(stream.cache.shape),
        }

    serve(first_token)
