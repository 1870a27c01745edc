"""`dcgmi health --check`, as JSON or as a table."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from hostbench.errors import Unreadable
from hostbench.text import excerpt
from hostbench.tools.safe_json import laid_out_as, parse_object

_GRADES = ("Healthy", "Warning", "Failure")


@dataclass
class Incident:
    gpu: int | None
    system: str
    grade: str
    text: str


@dataclass(frozen=True)
class Health:
    overall: str
    incidents: list[Incident]


def looks_like(head: str) -> bool:
    return "Overall Health" in head or "Health Monitor Report" in head


@laid_out_as("`dcgmi health` prints it")
def parse(text: str) -> Health:
    health = _from_table(text) if "| Overall Health" in text else _from_json(parse_object(text))
    if health.overall not in _GRADES:
        raise ValueError(health.overall)
    for each in health.incidents:
        each.system, each.text = excerpt(each.system), excerpt(each.text, 1000)
    return health


def facts(health: Health) -> dict[str, object]:
    return {"overall": health.overall}


def _from_json(document: dict[str, Any]) -> Health:
    body, incidents = document["body"], []
    for kind, group in body.items():
        for name, entity in (group.get("children") or {}).items():
            gpu = int(name) if kind == "GPU" else None
            for system, error in entity["children"]["Errors"]["children"].items():
                text = " ".join(error.get("overflow") or ())
                incidents.append(Incident(gpu, system, excerpt(error["value"]), text))
    return Health(body["Overall Health"]["value"], incidents)


def _from_table(text: str) -> Health:
    lines = [line.strip() for line in text.splitlines() if line.lstrip().startswith(("|", "+"))]
    if not re.fullmatch(r"\+-+\+-+\+", lines[-1]):
        raise Unreadable("DCGM's table is cut short.")
    overall, kind, gpu = "", "", None
    incidents: list[Incident] = []
    for cells in (line.split("|")[1:-1] for line in lines if line.count("|") == 3):
        label, value = cells[0].replace("->", "").strip(), cells[1].strip()
        if label == "Overall Health":
            overall = value
        elif label.isdecimal():
            gpu = int(label) if kind == "GPU" else None
        elif label and value in _GRADES:
            incidents.append(Incident(gpu, label, value, ""))
        elif not label and incidents and len(incidents[-1].text) < 2000:
            incidents[-1].text += f" {value}"
        elif label and "->" not in cells[0]:
            kind = label
    return Health(overall, incidents)
