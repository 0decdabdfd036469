//! Makes one text of a declared kernel's files, for compilers that have no file system.
//!
//! It follows `#include "path"`, which is relative to the including file and takes each file once. It also decides
//! an `#if` or `#elif` of `NAME` or `!NAME`, where that is one of the kernel's constants, so that an include can depend on
//! one, in WGSL too. `SPECIALISED` is such a constant, and is 1. Every other directive is left to the compiler.
//!
//! WGSL cannot ask for a loop to be unrolled, which an array needs to stay in registers. So the lines from `#for i in NAME`
//! to `#endfor` are repeated, each time in a block that has the constant `i`. These do not nest, and `NAME` must be one of
//! the kernel's constants.
//!
//! A mistake becomes an `#error` line. WGSL has no such directive, so its compiler refuses that line too.

use std::borrow::Cow;

use super::declaration::{Declaration, Source};
use crate::ArtifactFormat;

/// Says where the following lines come from. WGSL has no such directive, and gets it as a comment.
const LINE: &str = "#line";

impl Declaration {
    /// The whole text of `source`, where its constants have these `values`.
    pub(crate) fn expand(&self, source: &Source, values: &[i32]) -> String {
        let names = self.constants.iter().map(|constant| constant.name.to_uppercase());
        let constants: Vec<_> = names.zip(values.iter().copied()).collect();
        let is_wgsl = source.format == ArtifactFormat::Wgsl;
        let definitions = constants.iter().map(|(name, value)| match is_wgsl {
            true => format!("const {name} = {value};\n"),
            false => format!("#define {name} {value}\n"),
        });
        let definitions: String = definitions.collect();
        let mut expansion = Expansion::new(self, source, constants);
        expansion.include(source.path());
        if !is_wgsl {
            return definitions + &expansion.text;
        }
        // WGSL's directives must come first.
        expansion.mark(1, &format!("the declaration of {}", self.entry));
        expansion.text + &definitions + &self.bindings()
    }

    /// The text of its sources, each with every file that it may include. A change to the kernel changes these.
    ///
    /// They are not for a compiler: no constant is known in them, so each use that needs one leaves an `#error`.
    pub fn texts(&self) -> impl Iterator<Item = String> {
        self.sources.iter().map(|source| {
            let mut expansion = Expansion::new(self, source, Vec::new());
            expansion.include(source.path());
            expansion.text + &self.bindings()
        })
    }
}

/// The file and line that a `line` of a declared kernel's [`source`](crate::Kernel::source) comes from. Both count
/// from 1.
pub fn locate(source: &str, line: usize) -> Option<(&str, usize)> {
    let earlier: Vec<_> = source.lines().take(line.checked_sub(1)?).collect();
    earlier.iter().rev().enumerate().find_map(|(distance, text)| {
        let (first, path) = text.trim_start_matches("// ").strip_prefix(LINE)?.trim().split_once(' ')?;
        Some((path.trim_matches('"'), first.parse::<usize>().ok()? + distance))
    })
}

struct Expansion<'a> {
    declaration: &'a Declaration,
    source: &'a Source,
    constants: Vec<(String, i32)>,
    included: Vec<String>,
    text: String,
}

/// An open `#if`.
#[derive(Clone, Copy, PartialEq)]
enum Branch {
    Taken,
    /// No branch has been taken yet.
    Skipped,
    /// An earlier branch was taken.
    Past,
    /// The compiler decides it.
    Undecided,
}

impl<'a> Expansion<'a> {
    fn new(declaration: &'a Declaration, source: &'a Source, mut constants: Vec<(String, i32)>) -> Self {
        constants.push(("SPECIALISED".into(), 1));
        Self { declaration, source, constants, included: Vec::new(), text: String::new() }
    }

    fn include(&mut self, path: String) {
        if self.included.contains(&path) {
            return;
        }
        self.included.push(path.clone());
        if path == self.source.header_path() {
            return self.append(&path, 1, &self.declaration.header(self.source));
        }
        match (self.source.read)(&path) {
            Some(text) => self.append(&path, 1, text),
            None => self.text += &format!("#error there is no file {path}\n"),
        }
    }

    /// A line that is dropped leaves an empty one, so that the rest keep their numbers.
    fn append(&mut self, path: &str, first_line: usize, text: &str) {
        let (mut branches, mut lines) = (Vec::new(), (first_line..).zip(text.lines()));
        self.mark(first_line, path);
        while let Some((number, line)) = lines.next() {
            let (directive, operand) = line.split_once(' ').unwrap_or((line, ""));
            let mut kept = Cow::Borrowed(line);
            let is_consumed = match directive {
                "#if" | "#ifdef" | "#ifndef" => {
                    let branch = if directive == "#if" { self.decide(operand) } else { Branch::Undecided };
                    branches.push(branch);
                    branch != Branch::Undecided
                }
                "#else" | "#elif" => match branches.last_mut() {
                    Some(Branch::Undecided) | None => false,
                    Some(branch) => {
                        *branch = match branch {
                            Branch::Skipped if directive == "#elif" => self.decide(operand),
                            Branch::Skipped => Branch::Taken,
                            _ => Branch::Past,
                        };
                        // The compiler has not seen the branches before it.
                        kept = Cow::Owned(format!("#if {operand}"));
                        *branch != Branch::Undecided
                    }
                },
                "#endif" => branches.pop().is_some_and(|branch| branch != Branch::Undecided),
                _ => line == "#pragma once",
            };
            if is_consumed || branches.iter().any(|branch| matches!(branch, Branch::Skipped | Branch::Past)) {
                self.text.push('\n');
            } else if let Some(relative) = operand.split('"').nth(1).filter(|_| directive == "#include") {
                if branches.contains(&Branch::Undecided) {
                    // The file would count as included, though the compiler might leave it out.
                    self.text += "#error an include may depend only on a constant that the kernel declares\n";
                }
                self.include(resolve(path, relative));
                self.mark(number + 1, path);
            } else if let Some((name, count)) = operand.split_once(" in ").filter(|_| directive == "#for") {
                let body: Vec<_> =
                    lines.by_ref().map(|(_, line)| line).take_while(|&line| line != "#endfor").collect();
                let turns = self.constant(count);
                if turns.is_none() {
                    self.text += &format!("#error {count} is no constant that the kernel declares\n");
                }
                // The body appears even then, since `texts` must have every line.
                for value in 0..turns.unwrap_or(1) {
                    self.text += &format!("{{ const {name} = {value}u;\n");
                    self.append(path, number + 1, &body.join("\n"));
                    self.text += "}\n";
                }
                self.mark(number + body.len() + 2, path);
            } else {
                self.text.extend([&kept, "\n"]);
            }
        }
    }

    fn constant(&self, name: &str) -> Option<i32> {
        self.constants.iter().find(|(known, _)| known == name).map(|&(_, value)| value)
    }

    fn decide(&self, condition: &str) -> Branch {
        let (name, wanted) = condition.strip_prefix('!').map_or((condition, true), |name| (name, false));
        match self.constant(name) {
            Some(value) if (value != 0) == wanted => Branch::Taken,
            Some(_) => Branch::Skipped,
            None => Branch::Undecided,
        }
    }

    fn mark(&mut self, line: usize, path: &str) {
        let comment = if self.source.format == ArtifactFormat::Wgsl { "// " } else { "" };
        self.text += &format!("{comment}{LINE} {line} \"{path}\"\n");
    }
}

/// The path that `relative` means in the file `from`. Both use `/` on every system.
fn resolve(from: &str, relative: &str) -> String {
    let mut parts: Vec<_> = from.split('/').collect();
    parts.pop();
    for part in relative.split('/') {
        if part == ".." {
            parts.pop();
        } else {
            parts.push(part);
        }
    }
    parts.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::declare::Specialise;
    use crate::{Kernel, Plan, Region, profiles};

    fn read(path: &str) -> Option<&'static str> {
        Some(match path {
            "src/a/main.cu" => {
                "#include \"arguments/main.cuh\"\n#if WIDE\n#include \"wide.cuh\"\n#else\nnarrow\n#endif\nbody"
            }
            "src/a/main.wgsl" => "#if !WIDE\nnarrow\n#endif\n#include \"../common.cuh\"\nbody",
            "src/a/wide.cuh" => "#include \"../common.cuh\"\n#if OTHER\nwide\n#else\n#endif",
            "src/common.cuh" => "#pragma once\ncommon",
            _ => return None,
        })
    }

    crate::choices! {
        enum Stage { First, SecondPass = 4 }
    }

    crate::arguments! {
        struct Pair { stage: Stage, count: usize }
    }

    crate::arguments! {
        struct MainArguments {
            n: usize,
            bias: Option<Region> as { cuda: "const float", wgsl: "f32" },
            pair: Pair,
            out: Region as { cuda: "float", wgsl: "f32" },
        }
    }

    crate::kernel! {
        struct Main { wide: bool = true }
        entry: "main",
        sources: [
            Source::new(ArtifactFormat::CudaSource, "src/", "a/main.cu", read).with_types("common.cuh"),
            Source::new(ArtifactFormat::Wgsl, "src/", "a/main.wgsl", read),
        ],
        arguments: MainArguments,
    }

    fn source(wide: bool, caps: crate::Capabilities) -> String {
        Kernel::from(Main { wide }.on(&caps)).source().unwrap()
    }

    fn origins<'a>(source: &'a str, line: &str) -> Vec<(&'a str, usize)> {
        let found = source.lines().enumerate().filter(|(_, text)| *text == line);
        found.map(|(index, _)| locate(source, index + 1).unwrap()).collect()
    }

    #[test]
    fn each_line_comes_once_and_knows_its_file() {
        let wide = source(true, profiles::h100());
        assert_eq!(origins(&wide, "common"), [("src/common.cuh", 2)]);
        assert_eq!(origins(&wide, "#if OTHER"), [("src/a/wide.cuh", 2)]);
        assert_eq!(origins(&wide, "body"), [("src/a/main.cu", 7)]);
        assert_eq!(origins(&wide, "narrow"), []);
        assert_eq!(origins(&source(false, profiles::h100()), "narrow"), [("src/a/main.cu", 5)]);
        let wgsl = source(false, profiles::webgpu_minimum());
        assert_eq!(origins(&wgsl, "narrow"), [("src/a/main.wgsl", 2)]);
        assert_eq!(origins(&wgsl, "body"), [("src/a/main.wgsl", 5)]);
    }

    /// What becomes of `text`, as a file called `file`.
    fn expanded(text: &str, constants: &[(&str, i32)]) -> String {
        let constants = constants.iter().map(|&(name, value)| (name.into(), value)).collect();
        let mut expansion = Expansion::new(Main::DECLARATION, &Main::DECLARATION.sources[1], constants);
        expansion.append("file", 1, text);
        expansion.text
    }

    #[test]
    fn a_chain_of_branches_keeps_the_first_that_holds() {
        let kept = |chain: &str| {
            let text = expanded(&chain.replace("; ", "\n"), &[("YES", 1), ("NO", 0)]);
            text.lines().skip(1).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("; ")
        };
        assert_eq!(kept("#if YES; a; #elif YES; b; #else; c; #endif; d"), "a; d");
        assert_eq!(kept("#if NO; a; #elif YES; b; #else; c; #endif; d"), "b; d");
        assert_eq!(kept("#if NO; a; #elif !YES; b; #else; c; #endif; d"), "c; d");
        assert_eq!(kept("#if YES; a; #elif OTHER; b; #else; c; #endif"), "a");
        assert_eq!(kept("#if NO; a; #elif OTHER; b; #else; c; #endif"), "#if OTHER; b; #else; c; #endif");
        assert_eq!(kept("#if OTHER; a; #elif YES; b; #endif"), "#if OTHER; a; #elif YES; b; #endif");
    }

    #[test]
    fn a_loop_repeats_its_lines_with_a_constant_for_each_turn() {
        let text = expanded("before\n#for i in COUNT\nbody\n#endfor\nafter", &[("COUNT", 2)]);
        let code: Vec<_> = text.lines().filter(|line| !line.contains(LINE)).collect();
        assert_eq!(code.join(" "), "before { const i = 0u; body } { const i = 1u; body } after");
        assert_eq!(origins(&text, "body"), [("file", 3); 2]);
        assert_eq!(origins(&text, "after"), [("file", 5)]);
    }

    #[test]
    fn a_misspelt_count_is_an_error_at_its_line() {
        let text = expanded("before\n#for i in CUONT\nbody\n#endfor", &[("COUNT", 2)]);
        assert_eq!(origins(&text, "#error CUONT is no constant that the kernel declares"), [("file", 2)]);
    }

    #[test]
    fn without_constants_a_loops_count_and_body_still_change_the_text() {
        let text = |count, body| expanded(&format!("#for i in {count}\n{body}\n#endfor"), &[]);
        assert_ne!(text("ROWS", "a"), text("COLUMNS", "a"));
        assert_ne!(text("ROWS", "a"), text("ROWS", "b"));
    }

    #[test]
    fn both_languages_list_the_arguments_as_a_launch_passes_them() {
        let words = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let cuda = "enum Stage : i64 { FIRST = 0, SECOND_PASS = 4 }; struct Pair { Stage stage; i64 count; }; \
                    struct Arguments { Region<const float> bias; Region<float> out; i64 n; i64 has_bias; Pair pair; };";
        assert!(words(source(true, profiles::h100())).contains(cuda));
        let wgsl = "{ bias: u32, out: u32, n: u32, has_bias: u32, pair_stage: u32, pair_count: u32, }";
        assert!(words(source(true, profiles::webgpu_minimum())).contains(wgsl));

        let (mut plan, caps) = (Plan::default(), profiles::h100());
        let out = plan.output("out", 400, 4).region(40, 360);
        let arguments =
            MainArguments { n: 7, bias: None, pair: Pair { stage: Stage::SecondPass, count: 9 }, out };
        let launch = plan.call(Main { wide: true }.on(&caps), arguments, [1; 3], 32);
        assert_eq!(launch.regions, [out.slot.region(40, 16), out]);
        assert_eq!(launch.scalars, [7, 0, 4, 9]);
    }
}
