"""A diagnosis as tables."""

from uavbench.report.table import UNDEFINED, Row, Table
from uavbench.tools.doctor.findings import Diagnosis, Finding


def tables(diagnosis: Diagnosis) -> list[Table]:
    """Return the tables of the machine, of training and of prediction. The last two may be absent."""
    versions = ", ".join(f"{name} {version}" for name, version in diagnosis.libraries.items())
    facts = [Row([name, value]) for name, value in diagnosis.system.items()]
    machine = Table("This machine", ["What", "Found"], facts, 2, [f"Libraries: {versions}."])
    # The sort is stable, so a model's checks keep their order.
    findings = sorted(diagnosis.findings, key=lambda finding: finding.check.model or "")
    training = Table(
        "Training",
        ["Model", "Precision", "Result", "Input", "Images/s", "Peak MiB", "Loss against CPU"],
        [_training_row(finding) for finding in findings if finding.check.kind == "train"],
        text_columns=3,
    )
    prediction = Table(
        "Prediction",
        ["Model", "Precision", "Back end", "Result", "Input", "FPS", "Peak MiB"],
        [_prediction_row(finding) for finding in findings if finding.check.kind == "predict"],
        text_columns=4,
        notes=["The models are untrained, and the timings are brief."],
    )
    return [table for table in (machine, training, prediction) if table.rows]


def advice(diagnosis: Diagnosis) -> str:
    """Give the cause and the remedy for each check that did not pass, and then count the results."""
    lines = []
    for status in ("skipped", "unfinished", "warning", "failed"):
        for finding in diagnosis.with_status(status):
            lines.append(f"{finding.check.title}: {status}: {finding.message}")
            lines += [f"    {line}" for line in finding.remedy.splitlines()]
    statuses = [finding.status for finding in diagnosis.findings]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    return "\n".join([*lines, f"Checks: {counts}, in {diagnosis.seconds:.0f} seconds."])


def _training_row(finding: Finding) -> Row:
    difference = finding.figures.loss_difference if finding.figures else None
    names = [str(finding.check.model), str(finding.check.precision)]
    return Row([*names, *_result(finding), UNDEFINED if difference is None else f"{difference:.1%}"])


def _prediction_row(finding: Finding) -> Row:
    check = finding.check
    return Row([str(check.model), str(check.precision), str(check.backend), *_result(finding)])


def _result(finding: Finding) -> list[str]:
    if not (figures := finding.figures):
        return [finding.status, UNDEFINED, UNDEFINED, UNDEFINED]
    shape = f"{figures.batch_size} x {figures.image_size} px"
    return [finding.status, shape, f"{figures.images_per_second:.1f}", f"{figures.peak_memory_mib:,}"]
