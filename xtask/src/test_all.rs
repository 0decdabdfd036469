//! `cargo xtask test-all-backends`.

use anyhow::{Context, Result, ensure};

use crate::{Ran, execute};

/// The rows that need no GPU, by how their names start.
const WITHOUT_A_GPU: &[&str] = if cfg!(target_os = "linux") {
    &[
        "host",
        "wgpu",
        "cuda (software model)",
        "cuda (compiled only)",
        "hip (software model)",
        "hip (compiled only)",
    ]
} else {
    &["host", "wgpu"]
};

/// A line that a test has added to the table.
struct Row<'a> {
    name: &'a str,
    /// Passed, failed, unsupported and no-device.
    counts: [usize; 4],
    note: &'a str,
}

/// If `strict`, every row that needs no GPU must have run.
pub(crate) fn run(strict: bool) -> Result<Ran> {
    let table = std::env::temp_dir().join(format!("kernwright-tests-{}.tsv", std::process::id()));
    std::fs::write(&table, "")?;
    let mut cargo = crate::cargo();
    cargo
        .current_dir(crate::root())
        .args(["test", "--workspace", "--no-fail-fast"])
        .env("KERNWRIGHT_TEST_TABLE", &table);
    let tested = execute(&mut cargo);
    let text = std::fs::read_to_string(&table)?;
    std::fs::remove_file(&table)?;

    let mut rows = text.lines().map(parse).collect::<Option<Vec<_>>>().context("the table is damaged")?;
    rows.sort_by_key(|row| row.name);
    let width = rows.iter().map(|row| row.name.len()).max().unwrap_or(0);
    println!("\n{:width$}  passed  failed  unsupported  no-device", "");
    for Row { name, counts: [passed, failed, unsupported, absent], note } in &rows {
        println!(
            "{}",
            format!("{name:width$}  {passed:6}  {failed:6}  {unsupported:11}  {absent:9}  {note}").trim_end()
        );
    }
    tested?;
    for start in WITHOUT_A_GPU.iter().filter(|_| strict) {
        let mut matching = rows.iter().filter(|row| row.name.starts_with(start)).peekable();
        ensure!(
            matching.peek().is_some() && matching.all(|row| row.counts[0] > 0),
            "`{start}` did not run, and must here"
        );
    }
    Ok(Ran { on_gpu: rows.iter().any(|row| row.name.contains("(hardware)") && row.counts[0] > 0) })
}

fn parse(line: &str) -> Option<Row<'_>> {
    let [name, passed, failed, unsupported, absent, note] = line.splitn(6, '\t').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let [passed, failed, unsupported, absent] =
        [passed, failed, unsupported, absent].map(|count| count.parse().ok());
    Some(Row { name, counts: [passed?, failed?, unsupported?, absent?], note })
}
