//! `kernwright cache`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use kernwright::tuning::{Key, Records, Store, accy, replace_file};
use kernwright::{gpu_core, mxfp4, qr};
use serde_json::{Value, json};

use crate::session::{Session, Usage};

/// One long cell widens its column of the table no further than this.
const MOST_PADDED_WIDTH: usize = 60;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the records of Kernwright's caches or tiny.accy's artifacts
    Show {
        /// The files; by default, your own cache
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Add the records of some files to another, keeping the better of each
    Merge {
        /// The files to take records from, all of one format
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        /// The file to add them to; by default, your own cache
        #[arg(short, long, value_name = "OUT")]
        output: Option<PathBuf>,
    },
    /// Drop the records of kernels that this release no longer has
    Prune {
        /// The files; by default, your own cache
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Also drop every record of this operation
        #[arg(long, value_name = "NAME")]
        operation: Vec<String>,
        /// Also drop every record of devices whose name contains this
        #[arg(long, value_name = "TEXT")]
        device_name: Vec<String>,
    },
}

enum Content {
    Ours(Records),
    Accy(accy::Artifact, u64),
}

fn own_cache() -> Result<PathBuf> {
    Ok(Store::in_folder(gpu_core::cache_dir().context("there is no cache folder; set KERNWRIGHT_CACHE_DIR")?)
        .path()
        .into())
}

fn read(path: &Path) -> Result<Content> {
    let content = || -> Result<_> {
        let bytes = std::fs::read(path)?;
        Ok(match accy::is_artifact(&bytes) {
            true => Content::Accy(accy::decode(&bytes)?, accy::fingerprint(&bytes)),
            false => Content::Ours(Records::decode(&bytes)?),
        })
    };
    content().with_context(|| format!("cannot read {}", path.display()))
}

/// Each of `files`, or else the user's own cache, which need not exist yet.
fn read_each(files: Vec<PathBuf>) -> Result<Vec<(PathBuf, Content)>> {
    if !files.is_empty() {
        return files.into_iter().map(|path| read(&path).map(|content| (path, content))).collect();
    }
    let path = own_cache()?;
    let content = if path.exists() { read(&path)? } else { Content::Ours(Records::default()) };
    Ok(vec![(path, content)])
}

fn is_stale(key: &Key) -> bool {
    [
        qr::Tuning::space(),
        kernwright::eigh::Tuning::space(),
        mxfp4::Tuning::space(),
        mxfp4::experts::Tuning::space(),
    ]
    .iter()
    .any(|space| space.outdates(key))
}

impl Command {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        let reports: Vec<Value> = match self {
            Self::Show { files } => {
                read_each(files)?.iter().map(|(path, content)| show(session, path, content)).collect()
            }
            Self::Merge { files, output } => vec![merge(session, files, output)?],
            Self::Prune { files, operation, device_name } => {
                let files = read_each(files)?;
                if let Some((path, _)) =
                    files.iter().find(|(_, content)| matches!(content, Content::Accy(..)))
                {
                    bail!(
                        "{} is tiny.accy's, and only Kernwright's own records can be pruned",
                        path.display()
                    );
                }
                let prune = |records: &mut Records| {
                    let before = records.len();
                    records.retain(|key, record| {
                        let named = operation.contains(&key.operation)
                            || device_name.iter().any(|text| record.device.contains(text));
                        !(named || is_stale(key))
                    });
                    (before - records.len(), records.len())
                };
                let prune_file = |(path, _): &(PathBuf, Content)| {
                    let (dropped, kept) = Store::at(path).update(prune)?;
                    session.say(format_args!("{}: dropped {dropped} records, kept {kept}", path.display()));
                    Ok(json!({ "file": path.to_string_lossy(), "dropped": dropped, "kept": kept }))
                };
                files.iter().map(prune_file).collect::<Result<_>>()?
            }
        };
        session.say_json(reports);
        Ok(())
    }
}

fn merge(session: &Session, files: Vec<PathBuf>, output: Option<PathBuf>) -> Result<Value> {
    let (mut ours, mut theirs) = (None::<Records>, None::<accy::Artifact>);
    let target = output.clone().map_or_else(own_cache, Ok)?;
    let mut add = |content, records_too: bool| match content {
        Content::Ours(records) => {
            ours.get_or_insert_default().merge(if records_too { records } else { Records::default() })
        }
        Content::Accy(artifact, _) => theirs.get_or_insert_default().merge(artifact),
    };
    // Everything is read and checked before anything is written. A named output must be a tuning
    // file too; if it is one of ours, its records are taken later, under the lock.
    read_each(files)?.into_iter().for_each(|(_, content)| add(content, true));
    if let Some(existing) = output.as_ref().filter(|path| path.exists()) {
        add(read(existing)?, false);
    }
    let records = match (ours, theirs) {
        (Some(records), None) => Store::at(&target).update(|held| {
            held.merge(records);
            held.len()
        })?,
        (None, Some(artifact)) if output.is_some() => {
            replace_file(&target, &accy::encode(&artifact)).map(|()| artifact.len())?
        }
        _ => {
            bail!(Usage("tiny.accy's artifacts merge only with each other, into a file named with -o".into()))
        }
    };
    session.say(format_args!("{}: {records} records", target.display()));
    Ok(json!({ "file": target.to_string_lossy(), "records": records }))
}

fn show(session: &Session, path: &Path, content: &Content) -> Value {
    // The columns of the table, which come first in each row. JSON has them all.
    let (format, columns, rows): (_, &[&str], Vec<Value>) = match content {
        Content::Ours(records) => (
            "Kernwright, version 1".into(),
            &["operation", "settings", "bucket", "device", "candidate", "median_ns", "samples", "generation", "stale"],
            (records.iter())
                .map(|(key, record)| {
                    json!({
                        "operation": key.operation, "settings": key.settings, "bucket": key.shape(),
                        "device": record.device, "architecture": key.architecture, "compiler": key.compiler,
                        "multiprocessors": key.multiprocessors, "l2_bytes": key.l2_bytes,
                        "candidate": record.candidate, "median_ns": record.measurement.median_ns,
                        "samples": record.measurement.samples, "generation": record.generation, "stale": is_stale(key),
                    })
                })
                .collect(),
        ),
        Content::Accy(artifact, fingerprint) => (
            format!("tiny.accy, version 6, fingerprint {fingerprint:016x}"),
            &["backend", "format", "device", "tile", "kernel", "candidate", "candidates", "median_ns", "samples"],
            (artifact.iter())
                .map(|(accy::Key { identity, tile, candidates, work, .. }, result)| {
                    json!({
                        "backend": format!("{:?}", identity.backend), "format": format!("{:?}", identity.format),
                        "device": format!("{:016x}", identity.name_hash), "elements": work.elements,
                        "tile": format!("{:?} {}x{}x{}", tile.kind, tile.m, tile.n, tile.k),
                        "kernel": result.kernel, "candidate": result.candidate, "candidates": candidates,
                        "median_ns": result.median_ns, "samples": result.samples,
                    })
                })
                .collect(),
        ),
    };
    session.say(format_args!("{}: {format}, {} records", path.display(), rows.len()));
    let text = |value: &Value| {
        value.as_str().map_or_else(|| value.to_string(), |text| text.escape_debug().to_string())
    };
    let mut table = vec![columns.iter().map(|&name| name.to_owned()).collect::<Vec<_>>()];
    table.extend(rows.iter().map(|row| columns.iter().map(|&name| text(&row[name])).collect()));
    let widths: Vec<_> = (0..columns.len())
        .map(|at| table.iter().map(|row| row[at].chars().count()).fold(0, usize::max).min(MOST_PADDED_WIDTH))
        .collect();
    for row in table.iter().filter(|_| !rows.is_empty()) {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        session.say(cells.join("  ").trim_end());
    }
    json!({ "file": path.to_string_lossy(), "format": format, "records": rows })
}
