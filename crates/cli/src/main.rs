//! The `kernwright` command.

#[global_allocator]
static ALLOCATOR: kernwright_cli::Allocator = kernwright_cli::Allocator;

fn main() -> std::process::ExitCode {
    kernwright_cli::run(std::env::args_os()).into()
}
