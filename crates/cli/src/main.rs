//! The `kernwright` command.

fn main() -> std::process::ExitCode {
    kernwright_cli::run(std::env::args_os()).into()
}
