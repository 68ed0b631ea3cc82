"""One sequence: its cache, its two programs, and the loop that runs one of them for each token."""

import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import kiln
from kiln.generate.files import ModelError
from kiln.generate.model import Inputs, Transformer
from kiln.generate.weights import Weights

PAGE = 16
CHUNK = 2048


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0  # 0 is greedy
    top_k: int = 0  # 0 is off
    top_p: float = 1
    min_p: float = 0
    seed: int | None = None


GREEDY = Sampling()


class Stream:
    """Holds up to `capacity` tokens, and reads prompts `chunk` tokens at a time.

    With `keep_logits`, `logits` is the array from which the latest token was chosen.
    """

    def __init__(
        self,
        client: kiln.Client,
        weights: Weights,
        capacity: int,
        chunk: int = CHUNK,
        keep_logits: bool = False,
    ) -> None:
        model, pages = weights.architecture, -(-capacity // PAGE)
        self._client = client
        self._weights = weights
        self.capacity = capacity
        self.chunk = min(chunk, capacity)
        self.length = 0
        self.cache = client.device(
            (model.layers, 2, pages, PAGE, model.kv_heads, model.head_size), weights.layout.dtype
        )
        self._logits = client.shared((1, model.vocabulary), "f32") if keep_logits else None
        self.logits = self._logits.numpy()[0] if self._logits else None
        fields = {
            "seeds": ("i64", 1),
            **dict.fromkeys(("temperature", "top_p", "min_p"), ("f32", 1)),
            **dict.fromkeys(("top_k", "kv_lens", "last_row", "chosen"), ("i32", 1)),
            "q_offsets": ("i32", 2),
            "block_table": ("i32", pages),
            **dict.fromkeys(("tokens", "positions", "slots"), ("i32", self.chunk)),
        }
        self._tensors = _share(client, fields)
        self._arrays = {name: tensor.numpy() for name, tensor in self._tensors.items()}
        self._arrays["block_table"][:] = np.arange(pages)  # so a token's slot is its position
        self._seeds = random.Random()
        self._running: kiln.Job | None = None

    def _transformer(self, program: kiln.Program) -> Transformer:
        shared = self._tensors
        by_token = (shared[name].rows() for name in ("tokens", "positions", "slots"))
        inputs = Inputs._make(
            [*by_token, shared["block_table"][None], shared["q_offsets"], shared["kv_lens"]]
        )
        return Transformer(program, self._weights, inputs, self.cache)

    def _choose(self, transformer: Transformer, x: kiln.Tensor) -> None:
        def like_x(tensor: kiln.Tensor) -> kiln.Tensor:
            return tensor.rows() if x.has_rows else tensor

        logits = transformer.logits(x, like_x(self._logits) if self._logits else None)
        options = {
            name: like_x(self._tensors[name]) for name in ("temperature", "top_k", "top_p", "min_p", "seeds")
        }
        transformer.add("sample", logits, out=like_x(self._tensors["chosen"]), **options)

    @cached_property
    def prefill_program(self) -> kiln.Program:
        with self._client.program(self.chunk) as program:
            transformer = self._transformer(program)
            # Only the last row needs logits, and `embedding` picks rows from any matrix.
            last = program.add("embedding", transformer.hidden_states(), self._tensors["last_row"])
            self._choose(transformer, last)
        return program

    @cached_property
    def decode_program(self) -> kiln.Program:
        """All that belongs to a token has ROWS, though there is one: so the daemon can merge processes."""
        with self._client.program(1) as program:
            transformer = self._transformer(program)
            self._choose(transformer, transformer.hidden_states())
        return program

    def start(self, prompt: Sequence[int], sampling: Sampling = GREEDY) -> int:
        """Forgets the sequence so far, reads the prompt, and returns the token that follows it."""
        self._check(prompt)
        self._settle()
        arrays = self._arrays
        self._seeds.seed(sampling.seed)
        arrays["seeds"][0] = self._seeds.getrandbits(63)
        for name in ("temperature", "top_p", "min_p"):
            arrays[name][0] = getattr(sampling, name)
        arrays["top_k"][0] = min(sampling.top_k, self._weights.architecture.vocabulary)
        for start in range(0, len(prompt), self.chunk):
            rows = min(self.chunk, len(prompt) - start)
            arrays["tokens"][:rows] = prompt[start : start + rows]
            arrays["positions"][:rows] = arrays["slots"][:rows] = np.arange(start, start + rows)
            arrays["q_offsets"][1], arrays["last_row"][0], arrays["kv_lens"][0] = rows, rows - 1, start + rows
            self.prefill_program.run(rows)
        arrays["q_offsets"][1] = 1
        self.length = len(prompt)
        return self._chosen()

    def _check(self, prompt: Sequence[int]) -> None:
        vocabulary = self._weights.architecture.vocabulary
        if not 0 < len(prompt) <= self.capacity:
            raise ModelError(f"the prompt has {len(prompt)} tokens, but must have 1 to {self.capacity}")
        for token in (min(prompt), max(prompt)):
            if not 0 <= token < vocabulary:
                raise ModelError(f"the prompt has the token {token}, but the model has only {vocabulary}")

    def _submit(self, token: int) -> None:
        if self.length == self.capacity:
            raise ModelError(f"the stream is full: it holds {self.capacity} tokens")
        self._settle()
        arrays = self._arrays
        arrays["tokens"][0] = token
        arrays["positions"][0] = arrays["slots"][0] = self.length
        arrays["kv_lens"][0] = self.length = self.length + 1
        arrays["seeds"][0] = self._seeds.getrandbits(63)
        self._running = self.decode_program.submit()

    def _settle(self) -> None:
        """The shared arrays are the run's until it ends, even if its generator has been abandoned."""
        running, self._running = self._running, None
        if running:
            running.wait()

    def _chosen(self) -> int:
        self._settle()
        return int(self._arrays["chosen"][0])

    def step(self, token: int) -> int:
        """Appends a token, and returns the one that follows it."""
        self._submit(token)
        return self._chosen()

    def generate(
        self, prompt: Sequence[int], count: int, sampling: Sampling = GREEDY, ends: Collection[int] = ()
    ) -> Iterator[int]:
        """Up to `count` new tokens, without the end token. The caller's work overlaps the next run."""
        token = self.start(prompt, sampling)
        for number in range(1, count + 1):
            if token in ends:
                return
            if 1 < number < count:
                self._submit(token)
            yield token
            if 1 == number < count:  # so the first token did not wait for the decode program's recording
                self._submit(token)
            token = self._chosen()


def _share(client: kiln.Client, fields: dict[str, tuple[str, int]]) -> dict[str, kiln.Tensor]:
    """Vectors, each given as a dtype and a length, in one shared buffer."""
    offsets, size = {}, 0
    for name, (dtype, length) in fields.items():
        offsets[name] = size
        size += -(-length * kiln.numpy_dtype(dtype).itemsize // 16) * 16
    buffer = client.shared_buffer(size)
    return {name: buffer.view(length, dtype, offsets[name]) for name, (dtype, length) in fields.items()}
