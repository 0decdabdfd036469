"""Reads rustdoc's JSON, and turns its types back into Rust."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

Json = Any

PACKAGES = ["gpu-core", "kernwright"] + [
    f"kernwright-{name}"
    for name in [
        "cli",
        "conformance",
        "cuda",
        "dense",
        "eigh",
        "hip",
        "mxfp4",
        "qr",
        "tensor-io",
        "tuning",
        "wgpu",
    ]
]
# The version of rustdoc's JSON that Rust 1.95 writes.
FORMAT_VERSION = 57
# Where other crates export their types, if that is not their root.
FOREIGN_MODULES = {"cudarc": "cudarc::driver", "wgpu_types": "wgpu"}


def joined(parts: Iterator[str] | list[str], around: str = "", between: str = ", ") -> str:
    """The parts between the two characters `around`, or nothing if there are no parts."""
    text = between.join(parts)
    return f"{around[:1]}{text}{around[1:]}" if text else ""


def kind_of(tagged: Json) -> tuple[str, Json]:
    """The variant of one of rustdoc's enums, and its content."""
    return (tagged, None) if isinstance(tagged, str) else next(iter(tagged.items()))


@dataclass(frozen=True)
class Crate:
    doc: Json
    # For the definition of each public item of every crate, a path by which users reach it.
    public_paths: dict[tuple[str, ...], str]

    def item(self, number: int) -> Json:
        return self.doc["index"].get(str(number))

    def definition(self, number: int) -> tuple[str, ...]:
        return tuple(self.doc["paths"][str(number)]["path"])

    def exports(self, module: Json, path: str) -> Iterator[tuple[str, int]]:
        """Each public path under `module`, and the number of its item."""
        for number in module["inner"]["module"]["items"]:
            item = self.item(number)
            named = item["inner"].get("use", item)
            yield f"{path}::{named['name']}", named["id"]
            if "module" in (self.item(named["id"]) or {}).get("inner", {}):
                yield from self.exports(self.item(named["id"]), f"{path}::{named['name']}")

    def all_exports(self) -> list[tuple[str, int]]:
        root = self.item(self.doc["root"])
        return list(self.exports(root, root["name"]))

    def path_to(self, number: int) -> str | None:
        """It is None for an item of ours that users cannot name."""
        if str(number) not in self.doc["paths"]:
            return None
        crate, *modules, name = definition = self.definition(number)
        if crate in ("core", "alloc", "std"):
            return f"std::{modules[0]}::{'atomic::' if 'atomic' in modules else ''}{name}"
        if crate.replace("_", "-") in PACKAGES:
            return self.public_paths.get(definition)
        return f"{FOREIGN_MODULES.get(crate, crate)}::{name}"


@dataclass(frozen=True)
class Printer:
    """Turns rustdoc's types back into Rust."""

    crate: Crate
    self_type: str = "Self"
    # What an elided lifetime stands for.
    elided: str = "'_"
    # Those of the trait that is being printed.
    trait_arguments: str = ""

    def type(self, tagged: Json) -> str:
        match kind_of(tagged):
            case "resolved_path", path:
                return self.path(path)
            case "generic", "Self":
                return self.self_type
            case ("generic" | "primitive", name):
                return str(name)
            case "borrowed_ref", {"lifetime": lifetime, "is_mutable": is_mutable, "type": inner}:
                target = self.type(inner)
                target = f"({target})" if " + " in target and target.startswith(("dyn", "impl")) else target
                prefix = f"{self.lifetime(lifetime)} ".replace("'_ ", "")
                return f"&{prefix}{'mut ' * is_mutable}{target}"
            case "raw_pointer", {"is_mutable": is_mutable, "type": inner}:
                return f"*{'mut' if is_mutable else 'const'} {self.type(inner)}"
            case "tuple", members:
                return f"({''.join(f'{self.type(member)}, ' for member in members).rstrip()})"
            case "slice", inner:
                return f"[{self.type(inner)}]"
            case "array", {"type": inner, "len": length}:
                return f"[{self.type(inner)}; {length}]"
            case "impl_trait", bounds:
                return f"impl {self.bounds(bounds)}"
            case "dyn_trait", {"traits": traits, "lifetime": lifetime}:
                return "dyn " + " + ".join(
                    [self.path(one["trait"]) for one in traits] + [lifetime] * bool(lifetime)
                )
            case "qualified_path", {"self_type": owner, "trait": trait, "name": name, "args": arguments}:
                # Rustdoc may leave out the arguments of a trait within that trait itself.
                inferred = self.trait_arguments if owner == {"generic": "Self"} and not trait["args"] else ""
                qualified = f"<{self.type(owner)} as {self.path(trait)}{inferred}>"
                return f"{qualified}::{name}{self.arguments(arguments)}"
        raise NotImplementedError(tagged)

    def lifetime(self, name: str | None) -> str:
        return self.elided if name in (None, "'_") else str(name)

    def path(self, path: Json) -> str:
        return f"{self.crate.path_to(path['id'])}{self.arguments(path['args'])}"

    def arguments(self, tagged: Json) -> str:
        match tagged and kind_of(tagged):
            case "angle_bracketed", {"args": arguments, "constraints": constraints}:
                given = [
                    self.type(one["type"]) if "type" in one else self.lifetime(one["lifetime"])
                    for one in arguments
                ]
                fixed = [
                    f"{one['name']} = {self.type(one['binding']['equality']['type'])}" for one in constraints
                ]
                return joined(given + fixed, "<>")
            case "parenthesized", {"inputs": inputs, "output": output}:
                own = replace(self, elided="'_")
                return f"({joined([own.type(one) for one in inputs])})" + (
                    f" -> {own.type(output)}" if output else ""
                )
        return ""

    def bounds(self, bounds: list[Json]) -> str:
        """Those that users can name, which leaves out a seal."""
        texts = []
        for kind, bound in map(kind_of, bounds):
            if kind == "outlives":
                texts.append(self.lifetime(bound))
            elif kind == "trait_bound" and self.crate.path_to(bound["trait"]["id"]):
                texts.append("?" * (bound["modifier"] == "maybe") + self.path(bound["trait"]))
        return " + ".join(texts)

    def generics(self, generics: Json) -> "Generics":
        lifetimes, types, predicates = [], [], []
        for parameter in generics["params"]:
            kind, details = kind_of(parameter["kind"])
            if kind == "lifetime":
                lifetimes.append(parameter["name"])
            elif not details["is_synthetic"]:
                types.append(parameter["name"])
                predicates += [f"{parameter['name']}: {self.bounds(details['bounds'])}"] * bool(
                    details["bounds"]
                )
        for kind, predicate in map(kind_of, generics["where_predicates"]):
            if kind != "bound_predicate":
                raise NotImplementedError(predicate)
            predicates.append(f"{self.type(predicate['type'])}: {self.bounds(predicate['bounds'])}")
        return Generics(tuple(lifetimes), tuple(types), tuple(predicates))


@dataclass(frozen=True)
class Generics:
    lifetimes: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    predicates: tuple[str, ...] = ()

    def __add__(self, other: "Generics") -> "Generics":
        return Generics(
            self.lifetimes + other.lifetimes, self.types + other.types, self.predicates + other.predicates
        )

    def names(self) -> str:
        return joined([*self.lifetimes, *self.types], "<>")

    def clause(self) -> str:
        return f" where {joined(list(self.predicates))}" if self.predicates else ""

    def function(self, inputs: str, output: str, body: str, qualifiers: str = "") -> str:
        """A function with these generics, in a scope of its own."""
        arrow = f" -> {output}" if output else ""
        signature = f"{qualifiers}fn f{self.names()}({inputs}){arrow}{self.clause()}"
        return f"const _: () = {{ {signature} {{ {body} }} }};"
