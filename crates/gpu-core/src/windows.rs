//! Lets a WGSL kernel reach a region that is larger than a binding.
//!
//! The region is bound as consecutive *windows*. Each `name[index]` in the source becomes a call that finds the window,
//! so a kernel is written once, and pays for this only where it needs it.

use std::fmt::Write;

/// From the binding of one window to that of the next. A launch has no more regions than this.
const BINDINGS_APART: u32 = 32;

/// The binding of a `window` of the region with this index.
pub fn window_binding(region: usize, window: u32) -> u32 {
    // Binding 0 is the uniform struct.
    region as u32 + 1 + BINDINGS_APART * window
}

/// `source` with so many `windows` for its `region`, or `None` if it has no such array.
pub(crate) fn spread(source: &str, region: usize, windows: u32) -> Option<String> {
    let code: Vec<_> =
        source.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code)).collect();
    let declaration =
        |window| format!("@group(0) @binding({}) var<storage, read_write> ", window_binding(region, window));
    let code = code.join("\n");
    let (before, rest) = code.split_once(&declaration(0))?;
    let (name, rest) = rest.split_once(": array<")?;
    let (element, after) = rest.split_once(">;")?;
    let mut text = through_calls(&format!("{before}{after}\n"), name)?;
    let (mut load, mut store) = (String::new(), String::new());
    for window in 0..windows {
        let array = format!("{name}_window_{window}");
        writeln!(text, "{}{array}: array<{element}>;", declaration(window)).ok()?;
        let within = |action: String| match window + 1 < windows {
            true => format!("if at < arrayLength(&{array}) {{ {action} }} at -= arrayLength(&{array});\n"),
            false => action,
        };
        load += &within(format!("return {array}[at];"));
        store += &within(format!("{array}[at] = value; return;"));
    }
    writeln!(text, "fn {name}_load(index: u32) -> {element} {{ var at = index;\n{load} }}").ok()?;
    writeln!(text, "fn {name}_store(index: u32, value: {element}) {{ var at = index;\n{store} }}").ok()?;
    Some(text)
}

/// Rewrites each `name[index]`, `name[index] = value;` and `name[index] += value;`. Any other way of writing to
/// it then fails to compile.
fn through_calls(code: &str, name: &str) -> Option<String> {
    let (mut text, mut rest, opening) = (String::new(), code, format!("{name}["));
    while let Some((before, after)) = rest.split_once(&opening) {
        text += before;
        if text.ends_with(|c: char| c.is_alphanumeric() || "_.".contains(c)) {
            (text, rest) = (text + &opening, after);
            continue;
        }
        let (index, after) = up_to_bracket(after)?;
        let (index, next) = (through_calls(index, name)?, after.trim_start());
        let load = format!("{name}_load({index})");
        let (held, value) = match (next.strip_prefix("+="), next.strip_prefix('=')) {
            (Some(value), _) => (format!("{load} + "), value),
            (_, Some(value)) if !value.starts_with('=') => (String::new(), value),
            _ => {
                (text, rest) = (text + &load, after);
                continue;
            }
        };
        let (value, after) = value.split_once(';')?;
        write!(text, "{name}_store({index}, {held}({}));", through_calls(value.trim(), name)?).ok()?;
        rest = after;
    }
    Some(text + rest)
}

/// What comes before and after the first `]` that closes nothing.
fn up_to_bracket(code: &str) -> Option<(&str, &str)> {
    let mut depth = 0;
    let end = code.find(|c| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        depth < 0
    })?;
    Some((&code[..end], &code[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_array_is_rewritten() {
        let pairs = [
            ("x = h[i] + high[h[j[0]]];", "x = h_load(i) + high[h_load(j[0])];"),
            ("h[h[i]] = h[2] * 2;", "h_store(h_load(i), (h_load(2) * 2));"),
            ("h[i] += a - b;", "h_store(i, h_load(i) + (a - b));"),
            ("if h[i] == tile.h[0] + width[1] {}", "if h_load(i) == tile.h[0] + width[1] {}"),
        ];
        for (code, expected) in pairs {
            assert_eq!(through_calls(code, "h").as_deref(), Some(expected));
        }
        assert_eq!(through_calls("h[i", "h"), None);
    }
}
