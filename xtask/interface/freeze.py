"""Writes a Rust program that uses the whole public interface of the checkout that it is run in.

It is run once for each release, and CI then compiles every such program against the crates as they are.
So the compiler itself decides what is a break, and an item that has moved to another crate, or has become an
alias or gained a defaulted parameter, is none. docs/compatibility.md has the command.

The program is read off rustdoc's JSON, which leaves out what is `#[doc(hidden)]`.
"""

import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rustdoc import FORMAT_VERSION, PACKAGES, Crate, Generics, Json, Printer, joined, kind_of

# Those of tests/released. The rest only bring other libraries' types, and have tests of their own.
FEATURES = "kernwright/hip,kernwright/tensor-io"
# These have a required method that is hidden, so that users do not implement them.
PARTLY_HIDDEN_TRAITS = {"kernwright_dense::Operation"}
# Of the traits that the compiler implements by itself, these are promised.
AUTO_TRAITS = {"Send", "Sync"}
UNNAMEABLE_TRAITS = {"Drop", "StructuralPartialEq", "TrivialClone"}


def call(printer: Printer, outer: Generics, path: str, function: Json) -> str:
    """Calls a function with the types that it took, for the type that it gave."""
    own, signature = printer.generics(function["generics"]), function["sig"]
    generics, inputs, returning = outer + own, [printer.type(one) for _, one in signature["inputs"]], printer
    name, receiver = (signature["inputs"] or [("", {})])[0]
    if name == "self" and "borrowed_ref" in receiver and not receiver["borrowed_ref"]["lifetime"]:
        # In a free function, `self` is no longer what an elided lifetime in the result means.
        generics, returning = Generics(("'this",)) + generics, replace(printer, elided="'this")
        inputs[0] = "&'this " + inputs[0][1:]
    elif not any(
        "&" in one or "'_" in one
        for _, raw in signature["inputs"]
        if (one := Printer(printer.crate).type(raw))
    ):
        returning = replace(printer, elided="'static")
    output = returning.type(signature["output"]) if signature["output"] else ""
    names = [f"a{index}" for index in range(len(inputs))]
    body = f"{path}{'::' * bool(own.types)}{joined(list(own.types), '<>')}({joined(names)})"
    body = f"unsafe {{ {body} }}" if function["header"]["is_unsafe"] else body
    declared = joined([f"{name}: {one}" for name, one in zip(names, inputs, strict=True)])
    return generics.function(declared, output, body, "const " * function["header"]["is_const"])


def member(printer: Printer, outer: Generics, owner: str, item: Json) -> Iterator[str]:
    """Uses a function, a constant or an associated type of `owner`."""
    path = f"{owner}::{item['name']}"
    match kind_of(item["inner"]):
        case "function", function:
            yield call(printer, outer, path, function)
        case "assoc_const", constant:
            yield outer.function(
                "", replace(printer, elided="'static").type(constant["type"]), path, "const "
            )
        case "assoc_type", associated:
            own = printer.generics(associated["generics"])
            bounds = printer.bounds(associated["bounds"]) or "Sized"
            yield (outer + own).function(f"x: {path}{own.names()}", f"impl {bounds}", "x")


def implementations(crate: Crate, numbers: list[int]) -> Iterator[str]:
    """Uses the methods of some impl blocks, and relies on their traits."""
    traits: dict[tuple[Generics, str], list[str]] = defaultdict(list)
    for block in (crate.item(number)["inner"]["impl"] for number in numbers):
        trait = block["trait"]
        if block["blanket_impl"] or block["is_negative"] or (trait and not crate.path_to(trait["id"])):
            continue
        name = trait and crate.definition(trait["id"])[-1]
        if name in UNNAMEABLE_TRAITS or (block["is_synthetic"] and name not in AUTO_TRAITS):
            continue
        printer = Printer(crate, Printer(crate).type(block["for"]))
        generics, items = (
            printer.generics(block["generics"]),
            [crate.item(number) for number in block["items"]],
        )
        if block["is_synthetic"]:
            # Rustdoc leaves out the bounds of the type itself.
            declared = kind_of(crate.item(block["for"]["resolved_path"]["id"])["inner"])[1]
            generics += Generics(predicates=printer.generics(declared["generics"]).predicates)
        if not trait:
            for item in items:
                yield from member(printer, generics, f"<{printer.self_type}>", item)
            continue
        traits[generics, printer.self_type].append(printer.path(trait))
        for item in items:
            associated = item["inner"].get("assoc_type")
            named = associated and associated["type"].get("resolved_path")
            if associated and (not named or crate.path_to(named["id"])):
                own = printer.generics(associated["generics"])
                found = f"<{printer.self_type} as {printer.path(trait)}>::{item['name']}{own.names()}"
                yield (generics + own).function(f"x: {found}", printer.type(associated["type"]), "x")
    for (generics, owner), names in traits.items():
        yield generics.function(f"x: {owner}", f"impl {' + '.join(names)}", "x")


def fields(printer: Printer, holder: Json) -> tuple[dict[str, str], bool]:
    """The types of the public fields of a struct or a variant, and whether it may never gain others."""
    kind, content = kind_of(kind_of(holder["inner"])[1]["kind"])
    numbers = content if kind == "tuple" else content["fields"] if content else []
    is_whole = None not in numbers and not (isinstance(content, dict) and content["has_stripped_fields"])
    items = [printer.crate.item(number) for number in numbers if number is not None]
    types = {item["name"]: printer.type(item["inner"]["struct_field"]) for item in items}
    return types, is_whole and "non_exhaustive" not in holder["attrs"]


def data_type(crate: Crate, path: str, item: Json) -> Iterator[str]:
    """Reads each field of a struct or an enum, and builds and matches whatever is exhaustive."""
    kind, content = kind_of(item["inner"])
    printer = Printer(crate)
    generics = printer.generics(content["generics"])
    whole = path + generics.names()
    variants = [crate.item(number) for number in content.get("variants", [])]
    holders = (
        {f"{path}::{variant['name']}": variant for variant in variants} if kind == "enum" else {path: item}
    )
    for name, holder in holders.items():
        types, is_exhaustive = fields(replace(printer, self_type=whole), holder)
        pattern = joined([f"{field}: a{field}" for field in types] + [".."] * (not is_exhaustive))
        checks = "".join(f"let _: &{one} = a{field}; " for field, one in types.items())
        if types or kind == "enum":
            yield generics.function(f"x: &{whole}", "", f"if let {name} {{ {pattern} }} = x {{ {checks}}}")
        if is_exhaustive:
            inputs = joined([f"a{field}: {one}" for field, one in types.items()])
            yield generics.function(inputs, whole, f"{name} {{ {pattern} }}")
    if kind == "enum" and "non_exhaustive" not in item["attrs"]:
        arms = " | ".join(f"{name} {{ .. }}" for name in holders)
        yield generics.function(f"x: {whole}", "", f"match x {{ {arms} => () }}")
    yield from implementations(crate, content["impls"])


def trait(crate: Crate, path: str, content: Json) -> Iterator[str]:
    """Uses a trait's items and supertraits, and implements it unless it is sealed."""
    printer = Printer(crate, "This")
    own = printer.generics(content["generics"])
    printer = replace(printer, trait_arguments=own.names())
    bound, items = path + own.names(), [crate.item(number) for number in content["items"]]
    generics, supertraits = (
        own + Generics((), ("This",), (f"This: {bound}",)),
        printer.bounds(content["bounds"]),
    )
    if supertraits:
        yield generics.function("x: This", f"impl {supertraits}", "x")
    for item in items:
        yield from member(printer, generics, f"<This as {bound}>", item)
    yield from implementations(crate, content["implementations"])
    if is_sealed(crate, content) or path in PARTLY_HIDDEN_TRAITS:
        return
    for with_provided in (False, True):
        inside = replace(printer, self_type="Self")
        body = "".join(text for item in items if (text := definition(inside, bound, item, with_provided)))
        wrapper = generics + Generics(predicates=(f"Own<This>: {supertraits}",) * bool(supertraits))
        header = f"impl{generics.names()} {bound} for Own<This>{wrapper.clause()}"
        yield f"const _: () = {{ struct Own<This>(This); {header} {{ {body}}} }};"


def is_sealed(crate: Crate, content: Json) -> bool:
    supertraits = [
        bound["trait_bound"]["trait"]["id"] for bound in content["bounds"] if "trait_bound" in bound
    ]
    return any(
        not crate.path_to(number)
        or (crate.item(number) and is_sealed(crate, crate.item(number)["inner"]["trait"]))
        for number in supertraits
    )


def definition(printer: Printer, bound: str, item: Json, with_provided: bool) -> str:
    """An item of an impl of the trait `bound`, or nothing if it may be left out."""
    kind, content = kind_of(item["inner"])
    if kind == "assoc_const":
        return f"const {item['name']}: {printer.type(content['type'])} = This::{item['name']}; "
    own = printer.generics(content["generics"])
    name = item["name"] + own.names()
    if kind == "assoc_type":
        return f"type {name} = <This as {bound}>::{name}; "
    if content["has_body"] and not with_provided:
        return ""
    inputs = [
        f"{'self' if name == 'self' else '_'}: {printer.type(one)}" for name, one in content["sig"]["inputs"]
    ]
    output = f" -> {printer.type(content['sig']['output'])}" if content["sig"]["output"] else ""
    return f"fn {name}({joined(inputs)}){output}{own.clause()} {{ loop {{}} }} "


def uses(crate: Crate, path: str, number: int) -> Iterator[str]:
    yield f"use {path} as _;"
    item, printer = crate.item(number), Printer(crate, elided="'static")
    match item and kind_of(item["inner"]):
        case "function", function:
            yield call(Printer(crate), Generics(), path, function)
        case ("struct" | "enum", _):
            yield from data_type(crate, path, item)
        case "trait", content:
            yield from trait(crate, path, content)
        case ("constant" | "static", content):
            yield Generics().function("", printer.type(content["type"]), path, "const ")
        case "type_alias", content:
            generics, target = printer.generics(content["generics"]), Printer(crate).type(content["type"])
            if any(parameter["name"] == "B" for parameter in content["generics"]["params"]):
                # An alias states no bounds.
                generics += Generics(predicates=("B: gpu_core::Backend",))
            yield generics.function(f"x: Box<{path}{generics.names()}>", f"Box<{target}>", "x")


def documentation() -> Path:
    packages = [f"--package={package}" for package in PACKAGES]
    unstable = {"RUSTC_BOOTSTRAP": "1", "RUSTDOCFLAGS": "-Z unstable-options --output-format json"}
    command = [
        "cargo",
        "doc",
        "--no-deps",
        f"--features={FEATURES}",
        "--target-dir=target/interface",
        *packages,
    ]
    subprocess.run(command, env=os.environ | unstable, check=True)
    return Path("target/interface/doc")


def main() -> None:
    folder = Path(sys.argv[1]) if sys.argv[1:] else documentation()
    public_paths: dict[tuple[str, ...], str] = {}
    files = [folder / f"{package.replace('-', '_')}.json" for package in PACKAGES]
    crates = [Crate(json.loads(file.read_text()), public_paths) for file in files]
    for crate in crates:
        if crate.doc["format_version"] != FORMAT_VERSION:
            sys.exit(
                f"this reads version {FORMAT_VERSION} of rustdoc's JSON, not {crate.doc['format_version']}"
            )
        for path, number in crate.all_exports():
            if crate.item(number):
                public_paths.setdefault(crate.definition(number), path)
    version = crates[0].doc["crate_version"]
    print(
        f"//! Uses all that version {version} made public. xtask/interface/freeze.py wrote it; never edit it."
    )
    for crate in crates:
        lines = (line for path, number in sorted(crate.all_exports()) for line in uses(crate, path, number))
        print("", *dict.fromkeys(lines), sep="\n")


if __name__ == "__main__":
    main()
