"""Prints saved results: each scenario's figures, and each ratio beside its target."""

from collections.abc import Iterator
from typing import Any

from sharing.common import Figures
from sharing.workload import CROWD, PROCESSES

Lines = Iterator[str]


def _judge(what: str, ratio: float, least: float | None = None, most: float | None = None) -> str:
    if least is None and most is None:
        return f"{what}: {ratio:.3f}x"
    met = (least is None or ratio >= least) and (most is None or ratio <= most)
    bounds = [f"{sign} {bound:.3g}" for sign, bound in ((">=", least), ("<=", most)) if bound is not None]
    return f"{what}: {ratio:.3f}x, target {' and '.join(bounds)}: {'met' if met else 'MISSED'}"


def _rate(figures: Figures, unit: str = "steps") -> str:
    line = f"{figures['rate']:8.1f} {unit}/s"
    line += f" in {figures['mib']:5} MiB" if "mib" in figures else ""
    return line + (f", {figures['merge_size']:.1f} runs a pass" if "merge_size" in figures else "")


def _decode(sides: Figures, results: Figures) -> Lines:
    yield f"{PROCESSES} processes on one decode step of {results['step_bytes'] / 1e9:.2f} GB"
    for side, figures in sides.items():
        yield f"{side:11}  one: {_rate(figures['one'])};  all: {_rate(figures['many'])}"
    ours = sides["kiln"]
    yield _judge("all over one", ours["many"]["rate"] / ours["one"]["rate"], _on_cpu(results, 3))
    if "MPS" in sides:
        theirs = sides["MPS"]["many"]
        yield _judge("rate over MPS's", ours["many"]["rate"] / theirs["rate"], 6)
        yield _judge("memory over MPS's", ours["many"]["mib"] / theirs["mib"], most=1 / 6)
    yield f"every step had the same bits as alone, within {ours['error']:.2%} of numpy in f32"


def _generate(sides: Figures, results: Figures) -> Lines:
    ours = sides["kiln"]
    yield (
        f"{results['streams']} processes generating with a random {results['model']} shape, "
        f"at contexts up to {results['context']}"
    )
    for key, title in (("decoding", "decoding only"), ("with_prompts", "with prompts")):
        one, many = ours[key]["one"], ours[key]["many"]
        yield f"{title:13}  one: {_rate(one, 'tokens')};  all: {_rate(many, 'tokens')}"
        yield _judge(f"{title}, all over one", many["rate"] / one["rate"], _on_cpu(results, 3) or 18)
    yield f"all logits had the same bits alone and at {ours['checked_merge_size']:.1f} runs a pass"


def _distinct(sides: Figures, results: Figures) -> Lines:
    yield f"{PROCESSES} processes, each with its own {results['step_bytes'] / 1e9:.2f} GB of weights"
    for side, figures in sides.items():
        yield f"{side:11}  {_rate(figures)}"
    if "MPS" in sides:
        yield _judge("rate over MPS's", sides["kiln"]["rate"] / sides["MPS"]["rate"], 0.95)


def _hog(sides: Figures, results: Figures) -> Lines:
    yield "An interactive tenant beside a batch hog; p50 / p99"
    for side, figures in sides.items():
        alone, beside = figures["alone"], figures["beside"]
        yield (
            f"{side:11}  alone {alone['p50_ms']:.2f} / {alone['p99_ms']:.2f} ms;  beside it "
            f"{beside['p50_ms']:.2f} / {beside['p99_ms']:.2f} ms in {beside['steps']} steps "
            f"({beside['p99_ms'] / alone['p99_ms']:.2f}x);  the hog {figures['hog_rate']:.1f} of "
            f"{figures['hog_rate_alone']:.1f} steps/s, {figures['hog_share']:.1%} of the time left over"
        )
    ours = sides["kiln"]
    tail = ours["beside"]["p99_ms"] / ours["alone"]["p99_ms"]
    yield _judge("p99 over p99 alone", tail, most=_on_gpu(results, 1.25))
    yield _judge("the hog's part of the time left over", ours["hog_share"], _on_gpu(results, 0.95))


def _shares(sides: Figures, _: Figures) -> Lines:
    ours = sides["kiln"]
    weights, kept = ours["weights"], ours["rate_over_alone"]
    yield f"Saturating tenants weighted {':'.join(map(str, weights))}, with ops of different sizes"
    for weight, counted, rate in zip(weights, ours["counted"], kept, strict=True):
        due = weight / sum(weights)
        yield _judge(
            f"weight {weight}, {counted:.1%} of device time, over its due", counted / due, 0.95, 1.05
        )
        yield _judge(f"weight {weight}, {rate:.1%} of its rate alone, over its due", rate / due, 0.95, 1.05)
    yield f"the rates over those alone add up to {sum(kept):.1%}"
    # Alone, a large product runs into the power limit and a small one does not. Together they have one clock.
    rested = ours["rate_over_rested"]
    for weight, steady, rate in zip(weights, kept, rested, strict=True):
        share = rate / sum(rested)
        yield f"weight {weight} alone runs {steady / rate:.2f}x as fast in bursts after a rest"
        yield _judge(
            f"weight {weight}, {share:.1%} of the work at those speeds, over its due",
            share * sum(weights) / weight,
            0.95,
            1.05,
        )


def _alone(sides: Figures, _: Figures) -> Lines:
    now, baseline = sides["kiln"]["now"], sides["kiln"].get("baseline")
    yield "One tenant's single products" + (
        "" if baseline else " (--baseline compares them with another build)"
    )
    for key, value in now.items():
        line = f"{key} {value:.2f} µs"
        if baseline:
            line = _judge(
                f"{line}, speed over the baseline's {baseline[key]:.2f} µs", baseline[key] / value, 0.98
            )
        yield line


def _crowd(sides: Figures, _: Figures) -> Lines:
    alone, among = sides["kiln"]["alone_us"], sides["kiln"]["among_us"]
    yield f"A tiny product's median latency among {CROWD} mostly idle tenants"
    yield _judge(f"{among:.1f} µs over {alone:.1f} alone", among / alone, most=1.1)


def _on_cpu(results: Figures, target: float) -> float | None:
    return target if results["device"] == "cpu" else None


def _on_gpu(results: Figures, target: float) -> float | None:
    return None if results["device"] == "cpu" else target


_SECTIONS = {
    "decode": _decode,
    "generate": _generate,
    "distinct": _distinct,
    "hog": _hog,
    "shares": _shares,
    "alone": _alone,
    "crowd": _crowd,
}


def sides_of(results: Figures, scenario: str) -> dict[str, Any]:
    return {side: figures[scenario] for side, figures in results["sides"].items() if scenario in figures}


def print_report(results: Figures) -> None:
    print(f"\nSharing {results['name']}")
    for scenario, lines in _SECTIONS.items():
        sides = sides_of(results, scenario)
        if "kiln" in sides:
            print(f"\n{scenario}: " + "\n  ".join(lines(sides, results)))
        elif sides:
            print(f"\n{scenario}, without kiln: {sides}")
