//! A trial's heats on their way from its child process to the user.

use std::time::Duration;

use kernwright::tuning::Heat;
use serde_json::{Value, json};

pub(crate) fn to_json(heat: Heat) -> Value {
    let Heat { extents, settings, with_unit, without_unit, is_won } = heat;
    let [with_ns, without_ns] = [with_unit, without_unit].map(|time| time.as_nanos() as u64);
    json!({ "extents": extents, "settings": settings, "with_ns": with_ns, "without_ns": without_ns, "is_won": is_won })
}

pub(crate) fn from_json(heat: &Value) -> Option<Heat> {
    Some(Heat {
        extents: serde_json::from_value(heat["extents"].clone()).ok()?,
        settings: heat["settings"].as_str()?.into(),
        with_unit: Duration::from_nanos(heat["with_ns"].as_u64()?),
        without_unit: Duration::from_nanos(heat["without_ns"].as_u64()?),
        is_won: heat["is_won"].as_bool()?,
    })
}

pub(crate) fn described(heat: &Heat) -> String {
    let Heat { extents, settings, with_unit, without_unit, is_won } = heat;
    let outcome = if *is_won { "won" } else { "lost" };
    format!("{outcome} on {extents:?} ({settings}): {with_unit:.1?} against {without_unit:.1?}")
}
