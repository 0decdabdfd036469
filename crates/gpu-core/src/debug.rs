//! `KERNWRIGHT_DEBUG`: what backends and the tuner show of their work. docs/debugging.md is its manual.
//!
//! All of it goes to standard error and not to `log`, so that the variable works in a program with no logger.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::{Kernel, cache_dir};

static SWITCHES: LazyLock<Switches> = LazyLock::new(|| {
    let text = std::env::var_os("KERNWRIGHT_DEBUG").unwrap_or_default();
    let usual_folder = cache_dir().unwrap_or_default().join("dumps");
    let (switches, unknown) = Switches::parse(&text.to_string_lossy(), &usual_folder);
    for word in unknown {
        say(format_args!(
            "KERNWRIGHT_DEBUG has no `{word}`; it takes lines, dump, dump=FOLDER, choices and all"
        ));
    }
    switches
});

#[derive(Debug, Default, PartialEq)]
struct Switches {
    line_info: bool,
    dump_folder: Option<PathBuf>,
    choices: bool,
}

impl Switches {
    /// Reads words between commas, and returns those that it does not know too.
    fn parse(text: &str, usual_folder: &Path) -> (Self, Vec<String>) {
        let (mut switches, mut unknown) = (Self::default(), Vec::new());
        for word in text.split(',').map(str::trim) {
            match word {
                "" | "0" => {}
                "lines" => switches.line_info = true,
                "choices" => switches.choices = true,
                "dump" => _ = switches.dump_folder.get_or_insert(usual_folder.into()),
                "all" | "1" => {
                    (switches.line_info, switches.choices) = (true, true);
                    switches.dump_folder.get_or_insert(usual_folder.into());
                }
                _ => match word.strip_prefix("dump=") {
                    Some(folder) => switches.dump_folder = Some(folder.into()),
                    None => unknown.push(word.into()),
                },
            }
        }
        (switches, unknown)
    }
}

/// Whether kernels are to be compiled with the source line of each instruction.
pub fn wants_line_info() -> bool {
    SWITCHES.line_info
}

/// Whether [`log_choice`] prints, for a caller whose message is costly to put together.
pub fn wants_choices() -> bool {
    SWITCHES.choices
}

/// Prints which candidate was chosen and why, if that is asked for.
pub fn log_choice(message: fmt::Arguments<'_>) {
    if wants_choices() {
        say(message);
    }
}

/// Writes one form of `kernel`, such as its source or its machine code, if that is asked for. The forms of one
/// kernel differ only in their `extension`.
pub fn dump(kernel: &Kernel, architecture: &str, extension: &str, content: &[u8]) {
    let Some(folder) = SWITCHES.dump_folder.as_ref().map(|folder| folder.join(architecture)) else { return };
    let mut hasher = DefaultHasher::new();
    kernel.artifact().hash(&mut hasher);
    let path = folder.join(format!("{}-{:08x}.{extension}", kernel.entry(), hasher.finish() as u32));
    match std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&path, content)) {
        Ok(()) => say(format_args!("{kernel} is in {}", path.display())),
        Err(error) => say(format_args!("cannot write {}: {error}", path.display())),
    }
}

fn say(message: fmt::Arguments<'_>) {
    // A closed terminal is no reason to stop.
    let _ = writeln!(std::io::stderr(), "kernwright: {message}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_word_sets_its_own_switch_and_a_misspelt_one_is_named() {
        let parse = |text| Switches::parse(text, Path::new("usual"));
        let switches = |line_info, folder: Option<&str>, choices| Switches {
            line_info,
            dump_folder: folder.map(PathBuf::from),
            choices,
        };
        assert_eq!(parse(""), (Switches::default(), vec![]));
        assert_eq!(parse("lines, dump"), (switches(true, Some("usual"), false), vec![]));
        assert_eq!(parse("dump=/a b,all"), (switches(true, Some("/a b"), true), vec![]));
        assert_eq!(parse("line,choices"), (switches(false, None, true), vec!["line".into()]));
    }
}
