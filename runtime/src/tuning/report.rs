//! The outcome of tuning one call.

use super::{Key, Timed};
use serde::{Serialize, Serializer, ser::SerializeMap};
use std::fmt;

#[derive(Clone, Debug)]
pub struct Report {
    pub key: Key,
    /// Those that clearly beat the untuned choice, fastest first, and then that choice.
    ranking: Vec<Timed>,
    /// The other finalists.
    also_ran: Vec<Timed>,
    /// How many candidates were checked. It is 0 if a stored result was taken in place of a race.
    pub tried: usize,
    pub rejected: Vec<Rejection>,
    /// Whether the times are real. A device with no clock gives the compiler's estimates, at 1 GHz.
    pub measured: bool,
}

/// A candidate that did not load, or gave a wrong result.
#[derive(Clone, Debug, Serialize)]
pub struct Rejection {
    pub variant: String,
    pub reason: String,
}

impl Report {
    /// `ranking` is not empty.
    pub(super) fn new(key: Key, ranking: Vec<Timed>, also_ran: Vec<Timed>, measured: bool) -> Self {
        Self { key, ranking, also_ran, tried: 0, rejected: Vec::new(), measured }
    }

    /// What launches should use: the fastest if it is clearly faster than the untuned choice, or else that.
    pub fn chosen(&self) -> &Timed {
        &self.ranking[0]
    }

    /// What the estimate selects.
    pub fn untuned(&self) -> &Timed {
        &self.ranking[self.ranking.len() - 1]
    }

    /// The fastest, by however little.
    pub fn best(&self) -> &Timed {
        self.also_ran
            .iter()
            .fold(self.chosen(), |best, other| if other.microseconds < best.microseconds { other } else { best })
    }

    /// The untuned choice's time over the best.
    pub fn speedup(&self) -> f64 {
        self.untuned().microseconds / self.best().microseconds
    }

    pub(super) fn ranking(&self) -> &[Timed] {
        &self.ranking
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("key", &self.key)?;
        map.serialize_entry("untuned", self.untuned())?;
        map.serialize_entry("best", self.best())?;
        map.serialize_entry("chosen", self.chosen())?;
        map.serialize_entry("speedup", &self.speedup())?;
        map.serialize_entry("tried", &self.tried)?;
        map.serialize_entry("rejected", &self.rejected)?;
        map.serialize_entry("measured", &self.measured)?;
        map.end()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.key)?;
        for (label, timed) in [("untuned", self.untuned()), ("best", self.best())] {
            writeln!(f, "  {label:<7} {:>10.1} µs  {}", timed.microseconds, timed.name())?;
        }
        for Rejection { variant, reason } in &self.rejected {
            writeln!(f, "  REJECTED {variant}: {reason}")?;
        }
        write!(f, "  {:.2}×", self.speedup())?;
        match self.tried {
            0 => write!(f, ", as stored")?,
            tried => write!(f, ", {tried} tried")?,
        }
        if self.ranking.len() == 1 {
            write!(f, "; the untuned choice stays")?;
        }
        if self.measured { Ok(()) } else { write!(f, " (estimated, as the device has no clock)") }
    }
}
