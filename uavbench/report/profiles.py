"""What `profile` prints."""

from typing import Any

from uavbench.report.notes import FLOP_RULE
from uavbench.report.table import Row, Table
from uavbench.report.timing_notes import describe_spread, describe_timing
from uavbench.store.profile_records import Profiled, Timing


def profile_document(item: Profiled) -> dict[str, Any]:
    """Return one entry of `profile --json`. What was not timed is null."""
    record, timing = item.record, item.record.timing
    document: dict[str, Any] = {"model": item.model}
    if item.dataset:
        document |= {"dataset": item.dataset, "seed": item.seed}
    document |= {"classes": item.classes, "image_size": record.image_size.written()}
    document |= {"trained": record.weights is not None, **record.counts.model_dump()}
    document |= dict.fromkeys(("fps", "latency_ms", "spread", "backend", "precision"))
    if not timing:
        return document | dict.fromkeys(("device", "hardware", "threads", "tf32"))
    document |= timing.model_dump(exclude={"inference", "environment", "exported_as"})
    document |= timing.inference.model_dump() | {"precision": timing.precision, "spread": timing.spread}
    document["fps_by_backend"] = {other.backend: other.fps for other in (timing, *item.others)}
    return document | timing.environment.model_dump()


def profile_tables(items: list[Profiled], *, detail: bool) -> list[Table]:
    """Return the table of counts, and one of latency for each set of conditions."""
    alike: dict[str, list[tuple[Profiled, Timing]]] = {}
    for item in items:
        if timing := item.record.timing:
            alike.setdefault(str(timing.conditions()), []).append((item, timing))
    tables = [_counts(items), *map(_latency, alike.values())]
    if detail:
        counts = [item.record.counts for item in items]
        tables.append(_breakdown(items, "operator", [own.gflops_by_operator for own in counts]))
        tables.append(_breakdown(items, "module", [own.gflops_by_module for own in counts]))
    return tables


def _name(item: Profiled) -> str:
    seed = f", seed {item.seed}" if item.seed is not None and item.record.weights else ""
    return f"{item.model} on {item.dataset}{seed}" if item.dataset else item.model


def _counts(items: list[Profiled]) -> Table:
    rows, notes = [], [FLOP_RULE]
    for item in items:
        counts = item.record.counts
        whole = (f"{n:,}" for n in (counts.params, counts.params_fused))
        gflops = (f"{n:.2f}" for n in (counts.gflops, counts.gflops_conv_linear))
        rows.append(Row([_name(item), f"{item.classes:,}", str(item.record.image_size), *whole, *gflops]))
        if counts.uncounted_operators:
            notes.append(f"{_name(item)}: no counting rule for {', '.join(counts.uncounted_operators)}.")
    headers = ["Model", "Classes", "Size", "Params", "Fused params", "GFLOPs", "Conv and linear"]
    return Table("Parameters and GFLOPs", headers, rows, notes=notes)


def _latency(timed: list[tuple[Profiled, Timing]]) -> Table:
    timings = [timing for _, timing in timed]
    rows, notes = [], [describe_timing(timings), " ".join(describe_spread(timings))]
    if len({timing.sitting for timing in timings}) > 1:
        notes.append("Only rows that share a table and a dataset were timed side by side.")
    for item, timing in timed:
        figures = (f"{n:.1f}" for n in (timing.fps, *timing.latency_ms.model_dump().values()))
        weights = "trained" if item.record.weights else "untrained"
        rows.append(Row([_name(item), weights, *figures, f"{timing.spread:.0%}"]))
        if others := ", ".join(f"{other.backend} {other.fps:.1f}" for other in item.others):
            notes.append(f"{_name(item)}, FPS under other back ends: {others}.")
    headers = ["Model", "Weights", "FPS", "Median", "p95", "Preprocess", "Network", "Postprocess", "Spread"]
    title = f"Latency (ms): {timed[0][1].backend}, {timed[0][1].precision}"
    return Table(title, headers, rows, text_columns=2, notes=notes)


def _breakdown(items: list[Profiled], kind: str, gflops: list[dict[str, float]]) -> Table:
    names = dict.fromkeys(name for parts in gflops for name in parts)
    rows = [
        Row([name, *(f"{parts[name]:.3f}" if name in parts else "" for parts in gflops)]) for name in names
    ]
    return Table(f"GFLOPs by {kind}", [kind.capitalize(), *map(_name, items)], rows)
