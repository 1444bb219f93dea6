"""Reads `shapes.yaml`: models, and the suites of cases made from them."""

from dataclasses import dataclass, field
from pathlib import Path

from harness.catalog import paths
from harness.catalog.values import Field
from harness.catalog.yamlfile import Node, load_yaml
from harness.errors import InputError, unknown


@dataclass(frozen=True)
class Family:
    required: tuple[str, ...]
    optional: tuple[str, ...]


@dataclass(frozen=True)
class Model:
    name: str
    family: str
    fields: dict[str, Field]


@dataclass
class Shapes:
    families: dict[str, Family] = field(default_factory=dict)
    models: dict[str, Model] = field(default_factory=dict)
    suites: dict[str, dict[str, Node]] = field(default_factory=dict)

    def model(self, name: Field) -> Model:
        if name.text.lower() not in self.models:
            raise InputError(f"{name.place}: {unknown('model', name.text, (m.name for m in self.models.values()))}")
        return self.models[name.text.lower()]

    def family(self, name: Field) -> list[Model]:
        if name.text.lower() not in self.families:
            raise InputError(f"{name.place}: {unknown('family', name.text, self.families)}")
        return [model for model in self.models.values() if model.family == name.text.lower()]


def load_shapes(extra: Path | None = None) -> Shapes:
    """The shipped shapes. Models and suites in `extra` join them, and replace those of the same name."""
    shapes = Shapes()
    for path in filter(None, (paths.SHAPES, extra)):
        sections = load_yaml(path).mapping(("families", "models", "suites"))
        if "families" in sections:
            shapes.families |= {name: _family(node) for name, node in sections["families"].mapping().items()}
        if "models" in sections:
            for name, node in sections["models"].named().items():
                shapes.models[name.lower()] = _model(name, node, shapes.families)
        if "suites" in sections:
            for problem, suites in sections["suites"].mapping().items():
                shapes.suites.setdefault(problem, {}).update(suites.mapping())
    return shapes


def _family(node: Node) -> Family:
    lists = node.mapping(("required", "optional"), required=("required",))
    keys = {kind: tuple(item.text().lower() for item in listing.items()) for kind, listing in lists.items()}
    return Family(keys["required"], keys.get("optional", ()))


def _model(name: str, node: Node, families: dict[str, Family]) -> Model:
    """A model belongs to the family that shares most keys with it, and must then fit that family."""
    if not families:
        node.fail("no `families` are defined")
    given = set(node.mapping())
    closest = max(families, key=lambda family: len(given & {*families[family].required, *families[family].optional}))
    family = families[closest]
    values = node.mapping((*family.required, *family.optional), required=family.required)
    for key, value in values.items():
        # The others are checked by the problems that use them.
        if key in family.required:
            value.integer()
    return Model(name, closest, node.fields())
