"""Published figures, from `baselines/`."""

from gate.config.catalog import shipped
from gate.config.yamlfile import read_yaml


def published_figures(workload: str, gpu: str, nodes: int) -> dict[str, float]:
    """tok/s/GPU by variant."""
    file = shipped("baselines") / f"{workload}.yaml"
    if not file.exists():
        return {}
    return {
        figure["variant"]: float(figure["tokens_per_s_per_gpu"])
        for figure in read_yaml(file).data["figures"]
        if figure["gpu"] == gpu.upper() and int(figure["nodes"]) == nodes
    }
