//! `kernwright devices`.

use anyhow::Result;
use kernwright::{BackendChoice, Device, Error};
use serde_json::{Value, json};

use crate::session::Session;

pub(crate) fn run(session: &Session) -> Result<()> {
    let mut rows = Vec::new();
    for &backend in
        BackendChoice::ALL.iter().filter(|&&backend| session.backend.is_none_or(|only| only == backend))
    {
        let devices = match backend.device_count() {
            Ok(count) => (0..count).map(|index| (Some(index), Device::open(backend, index))).collect(),
            Err(error) => vec![(None, Err(error))],
        };
        for (index, device) in devices {
            let (text, mut row) = device.as_ref().map_or_else(absent, describe);
            let number = index.map_or("-".into(), |index| index.to_string());
            session.say(format_args!("{backend:<5} {number:<2} {text}"));
            (row["backend"], row["index"]) = (backend.to_string().into(), index.into());
            rows.push(row);
        }
    }
    session.say_json(rows);
    Ok(())
}

fn absent(error: &Error) -> (String, Value) {
    let reason = match error {
        Error::NoDevice { reason, .. } => reason.clone(),
        other => other.to_string(),
    };
    (format!("unavailable: {reason}"), json!({ "available": false, "reason": reason }))
}

fn describe(device: &Device) -> (String, Value) {
    let Some(caps) = device.capabilities() else {
        return (device.to_string(), json!({ "available": true, "name": "host" }));
    };
    let identity = &caps.identity;
    let text = format!("{device}: {}, {}, {}", identity.architecture, identity.driver, identity.compiler);
    let row = json!({
        "available": true,
        "name": identity.name,
        "software": identity.software,
        "architecture": identity.architecture,
        "driver": identity.driver,
        "compiler": identity.compiler,
        "multiprocessors": caps.multiprocessors,
        "clusters_at_once": (1..=caps.limits.cluster as usize).map(|size| [1, 2].map(|blocks| caps.clusters_at_once(size, blocks))).collect::<Vec<_>>(),
        "last_level_cache_bytes": caps.last_level_cache_bytes(),
        "shared_bytes": caps.limits.shared_bytes,
        "matrix_units": caps.matrix_units.iter().map(|unit| format!("{unit:?}")).collect::<Vec<_>>(),
    });
    (text, row)
}
