"""Times that others have published for a problem, from the `published.yml` in its folder."""

from dataclasses import dataclass

from harness.catalog.cases import Case, CaseBook
from harness.catalog.yamlfile import load_yaml


@dataclass(frozen=True)
class Published:
    """For several cases, the time is their geometric mean. `like` names the GPU whose projection goes beside it."""

    system: str
    hardware: str
    like: str
    shape: str
    cases: list[Case]
    time_ns: float


def published_results(book: CaseBook) -> list[Published]:
    path = book.problem.folder / "published.yml"
    results = []
    for item in load_yaml(path).items() if path.is_file() else []:
        needed = ("system", "hardware", "shape", "microseconds")
        keys = item.mapping((*needed, "like", "suite", "case"), required=needed)
        if ("suite" in keys) == ("case" in keys):
            item.fail("give a suite or a case")
        cases = book.suite(keys["suite"].text()) if "suite" in keys else book.parse(keys["case"].text(), item.place)
        system, hardware, shape = (keys[name].text() for name in needed[:3])
        like = keys.get("like", keys["hardware"]).text()
        results.append(Published(system, hardware, like, shape, cases, 1e3 * keys["microseconds"].integer(1)))
    return results
