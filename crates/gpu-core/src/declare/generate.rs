//! Writes a declaration in a kernel's own language, laid out as [`Launch`](crate::Launch) describes.

use heck::ToShoutySnakeCase;

use super::declaration::{Choices, Declaration, Field, Group, Kind, Source};
use crate::window_binding;

/// In a source's folder: the builtins that the real compiler has, for an editor's.
const EDITOR_HEADER: &str = "editor.cuh";

impl Declaration {
    /// The header that a CUDA or HIP `source` includes for its `Arguments`.
    ///
    /// The copy at [`Source::header_path`] serves editors. The compiler is always given a fresh one.
    pub fn header(&self, source: &Source) -> String {
        let include =
            |file| format!("#include \"{}{file}\"", "../".repeat(source.file.matches('/').count() + 1));
        let mut lines = vec![
            format!("// The constants and arguments of `{}`, written by `cargo xtask headers`.", self.entry),
            "#pragma once".into(),
            String::new(),
            "#if !SPECIALISED".into(),
            include(EDITOR_HEADER),
        ];
        for constant in self.constants {
            lines.extend(comment(constant.doc, ""));
            lines.push(format!("#define {} {}", constant.name.to_uppercase(), (constant.example)()));
        }
        lines.extend(["#endif".into(), String::new(), include(source.types), String::new()]);
        let (choices, groups) = self.nested();
        for Choices { name, variants } in choices {
            let variants: Vec<_> = variants.iter().map(variant).collect();
            lines.extend([format!("enum {name} : i64 {{ {} }};", variants.join(", ")), String::new()]);
        }
        for group in groups {
            lines.extend(cuda_struct(group.name, group));
        }
        lines.extend(cuda_struct("Arguments", self.arguments));
        lines.join("\n")
    }

    /// The enums, the `Arguments` struct and the bindings of a WGSL source.
    pub(super) fn bindings(&self) -> String {
        let variants = self.nested().0.into_iter().flat_map(|choices| choices.variants);
        let mut lines: Vec<_> = variants.map(|one| format!("const {};", variant(one))).collect();
        lines.push("struct Arguments {".into());
        let starts = self.arguments.regions().map(|region| region.name.to_owned());
        lines.extend(starts.chain(self.arguments.scalars()).map(|name| format!("    {name}: u32,")));
        lines.extend(["}".into(), "@group(0) @binding(0) var<uniform> args: Arguments;".into()]);
        lines.extend(self.arguments.regions().enumerate().map(|(index, region)| {
            let (binding, name, element) = (window_binding(index, 0), region.name, element(region, "wgsl"));
            format!("@group(0) @binding({binding}) var<storage, read_write> {name}: array<{element}>;")
        }));
        lines.join("\n") + "\n"
    }

    /// The enums and structs that it uses, each once and after those that it is made of.
    fn nested(&self) -> (Vec<&'static Choices>, Vec<&'static Group>) {
        fn visit(kind: Kind, choices: &mut Vec<&'static Choices>, groups: &mut Vec<&'static Group>) {
            match kind {
                Kind::Choice(new) if choices.iter().all(|known| known.name != new.name) => choices.push(new),
                Kind::Group(new) if groups.iter().all(|known| known.name != new.name) => {
                    new.fields.iter().for_each(|field| visit(field.kind, choices, groups));
                    groups.push(new);
                }
                _ => {}
            }
        }
        let (mut choices, mut groups) = (Vec::new(), Vec::new());
        let constants = self.constants.iter().map(|constant| constant.kind).chain(self.enums.iter().copied());
        for kind in constants.chain(self.arguments.fields.iter().map(|field| field.kind)) {
            visit(kind, &mut choices, &mut groups);
        }
        (choices, groups)
    }
}

fn cuda_struct(name: &str, group: &Group) -> Vec<String> {
    let mut lines = vec![format!("struct {name} {{")];
    let mut add = |doc: &[&str], member: String| {
        lines.extend(comment(doc, "    "));
        lines.push(format!("    {member};"));
    };
    for map in group.tensor_maps() {
        add(map.doc, format!("TensorMap {}", map.name));
    }
    for region in group.regions() {
        add(region.doc, format!("Region<{}> {}", element(region, "cuda"), region.name));
    }
    for Field { name, doc, kind, .. } in group.fields {
        match kind {
            Kind::TensorMap | Kind::Region => {}
            Kind::OptionalRegion => add(&[], format!("i64 has_{name}")),
            Kind::Integer => add(doc, format!("i64 {name}")),
            Kind::Choice(choices) => add(doc, format!("{} {name}", choices.name)),
            Kind::Group(nested) => add(doc, format!("{} {name}", nested.name)),
        }
    }
    lines.extend(["};".into(), String::new()]);
    lines
}

fn comment(doc: &[&str], indent: &str) -> Vec<String> {
    doc.iter().map(|line| format!("{indent}//{line}")).collect()
}

fn variant((name, value): &(&str, i32)) -> String {
    format!("{} = {value}", name.to_shouty_snake_case())
}

/// Without one, the compiler's error names what is missing.
fn element(region: &Field, language: &str) -> &'static str {
    let declared = region.elements.iter().find(|(key, _)| *key == language);
    declared.map_or("UndeclaredElementType", |(_, element)| element)
}
