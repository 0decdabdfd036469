//! What a tuner is asked to do, and what it answers.

use std::fmt;
use std::str::FromStr;

use gpu_core::{Error, Result};

use crate::{Key, Trial};

/// What a [`Tuner`](crate::Tuner) does when it is asked for a candidate. A pin is honoured in every mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Takes the kernel's own best guess.
    Off,
    /// Looks up the cache and the shipped table, and never measures.
    #[default]
    Frozen,
    /// Measures where neither has an answer, and takes up a race that its budget cut short.
    Tune,
    /// Fails where neither has an answer.
    RequireHit,
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let modes = [
            ("off", Self::Off),
            ("frozen", Self::Frozen),
            ("tune", Self::Tune),
            ("require-hit", Self::RequireHit),
        ];
        modes.into_iter().find(|mode| mode.0 == name).map(|mode| mode.1).ok_or_else(|| {
            Error::InvalidArgument(format!(
                "`{name}` is no tuning mode; they are off, frozen, tune and require-hit"
            ))
        })
    }
}

/// Why a candidate was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// The caller named it.
    Pin,
    /// It won a measurement on this device.
    Cache,
    /// It is in the table that ships with the kernel.
    Shipped,
    /// It is the kernel's own best guess.
    Heuristic,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pin => "pin",
            Self::Cache => "cache",
            Self::Shipped => "shipped table",
            Self::Heuristic => "heuristic",
        })
    }
}

/// A candidate, and why it was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choice {
    /// Its place in the [`Space`](crate::Space).
    pub candidate: usize,
    /// Why.
    pub origin: Origin,
}

/// The outcome of [`Tuner::tune`](crate::Tuner::tune).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuned {
    /// What the result is filed under.
    pub key: Key,
    /// The winner.
    pub winner: Trial,
    /// The kernel's own best guess.
    pub default: Trial,
    /// Every candidate, those two included.
    pub trials: Vec<Trial>,
    /// Whether every candidate has had its turn, in this race or in those that it took up. If not, the next race for
    /// this key starts with those that have not.
    pub is_finished: bool,
}
